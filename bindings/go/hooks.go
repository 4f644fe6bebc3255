package agentbox

// #include <agentbox.h>
import "C"

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
)

// Verdict is a hook's answer.
type Verdict uint32

// The verdicts. The zero Verdict denies.
const (
	Deny  Verdict = C.ABX_DENY
	Allow Verdict = C.ABX_ALLOW
	Ask   Verdict = C.ABX_ASK
	Pass  Verdict = C.ABX_PASS // leave it to the rules
)

// Hook judges one action of the guest, which waits meanwhile. Each call has a goroutine of its own,
// so it may block, use the box or close it. ctx ends when the question is gone. An error or a panic
// denies and is logged; the guest learns only that the hook failed.
type Hook func(ctx context.Context, q *Question) (Verdict, error)

// Question is what a hook is asked. Its fields come from the guest.
type Question struct {
	Kind    string `json:"kind"`    // "dns", "connect", "request", "response" or "export"
	Default string `json:"default"` // the rules' verdict: "allow", "deny" or "ask"
	Reason  string `json:"reason"`  // for OnAsk: why a hook said to ask

	Name string `json:"name"` // of a lookup
	Type string `json:"type"`

	Protocol string `json:"protocol"` // of a connection
	Host     string `json:"host"`     // of a connection or a request
	Address  string `json:"address"`  // in place of Host, where the guest used no name
	Port     int    `json:"port"`

	Method   string    `json:"method"` // of a request
	Scheme   string    `json:"scheme"`
	Path     string    `json:"path"` // of a request or a file
	Query    string    `json:"query"`
	Tool     string    `json:"tool"` // in a call to an MCP server
	Headers  Headers   `json:"headers"`
	Response *Response `json:"response"` // for OnResponse

	Change string   `json:"change"` // of a file
	Size   int64    `json:"size"`
	Risks  []string `json:"risks"`

	box    *Box
	id     C.uint64_t
	answer struct {
		Reason     string         `json:"reason"`
		SetHeaders map[string]any `json:"set_headers"`
		Respond    *Response      `json:"respond"`
	}
}

// Headers has lower-case names. Repeated fields are joined.
type Headers map[string]string

// Get ignores letter case.
func (h Headers) Get(name string) string { return h[strings.ToLower(name)] }

// Response is a server's, without its body, or the one that Respond gives in its place.
type Response struct {
	Status  int     `json:"status"`
	Headers Headers `json:"headers"`
	Body    []byte  `json:"body"`
}

// Box is the box that asks.
func (q *Question) Box() *Box { return q.box }

// SetReason gives the verdict a reason, which is logged and which the guest can read.
func (q *Question) SetReason(reason string) { q.answer.Reason = reason }

// SetHeader replaces a header of the request or, in OnResponse, of the response.
func (q *Question) SetHeader(name, value string) { q.editHeader(name, value) }

// DelHeader removes one.
func (q *Question) DelHeader(name string) { q.editHeader(name, false) }

func (q *Question) editHeader(name string, value any) {
	if q.answer.SetHeaders == nil {
		q.answer.SetHeaders = map[string]any{}
	}
	for earlier := range q.answer.SetHeaders {
		if strings.EqualFold(earlier, name) {
			delete(q.answer.SetHeaders, earlier)
		}
	}
	q.answer.SetHeaders[name] = value
}

// Respond answers a request in place of the server, unless a hook denies it.
func (q *Question) Respond(response Response) { q.answer.Respond = &response }

// Body waits for up to limit bytes of the request's body or the file's content. Test whole before
// trusting a search of them.
func (q *Question) Body(ctx context.Context, limit uint64) (data []byte, whole bool, err error) {
	if limit > math.MaxInt64 {
		limit = math.MaxInt64
	}
	op, err := q.box.begin(ctx, "question_body", map[string]any{"question": q.id, "max": limit})
	if err != nil {
		return nil, false, err
	}
	var body collector
	result, err := op.wait([2]io.Writer{&body, io.Discard})
	return body.data, decode[map[string]bool](result)["whole"], err
}

// ask and forget run on the loop.
func (box *Box) ask(id C.uint64_t, about any) {
	if box.callbacks == nil {
		return // the question is left to the box's owner and to `agentbox watch`
	}
	name := decode[map[string]string](about)["hook"]
	q := decode[Question](about)
	q.box, q.id = box, id
	hook := box.callbacks.hooks[name]
	if hook == nil {
		q.SetReason("there is nobody to ask")
		go q.decide(Deny)
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	box.forget(id)
	box.questions[id] = cancel
	go q.judge(ctx, name, hook)
}

func (box *Box) forget(id C.uint64_t) {
	if cancel := box.questions[id]; cancel != nil {
		delete(box.questions, id)
		cancel()
	}
}

func (q *Question) judge(ctx context.Context, name string, hook Hook) {
	failed := Question{box: q.box, id: q.id}
	failed.SetReason(name + " failed")
	err := errors.New("its goroutine exited")
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
		if err == nil {
			return
		}
		if ctx.Err() == nil {
			logFailure(name, err)
		}
		_ = failed.decide(Deny) // silence would deny too
	}()
	var verdict Verdict
	verdict, err = hook(ctx, q)
	if err == nil {
		err = q.decide(verdict)
	}
}

// decide takes a question that is gone for answered.
func (q *Question) decide(verdict Verdict) error {
	box := q.box
	err := box.loop.do(func(s *scratch) error {
		if box.raw == nil {
			return errClosed
		}
		options := s.value(q.answer)
		return s.call(box.loop, func() C.int32_t {
			return C.abx_box_decide(box.raw, q.id, C.uint32_t(verdict), options)
		})
	})
	if err != nil && !errors.Is(err, ErrStale) {
		return err
	}
	box.loop.post(func() { box.forget(q.id) })
	return nil
}
