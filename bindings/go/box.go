package agentbox

// #include <agentbox.h>
import "C"

import (
	"context"
	"log"
	"runtime/cgo"
	"sync"
)

const maxQueuedEvents = 4096

// Box is a microVM with its policy, from Start, Open or Fork. Close it.
type Box struct {
	loop      *loop
	name      string
	callbacks *callbacks // nil for a box that was only opened
	events    chan Event
	closed    chan struct{}
	closing   sync.Once

	// The loop's own.
	raw        *C.abx_box // nil once it is closing
	handle     cgo.Handle
	operations map[*operation]bool
	questions  map[C.uint64_t]context.CancelFunc
}

// Info describes a box.
type Info struct {
	Name     string         `json:"name"`
	ID       string         `json:"id"`
	State    string         `json:"state"`  // "starting", "running", "stopping" or "stopped"
	Folder   string         `json:"folder"` // the project that it belongs to
	Log      string         `json:"log"`    // the audit log's path
	Ended    string         `json:"ended"`  // "stopped", "deadline", "failed" or "crashed"
	Error    string         `json:"error"`
	Resumed  bool           `json:"resumed"` // after Restore: memory and processes came back
	Machine  map[string]any `json:"machine"`
	Settings map[string]any `json:"settings"` // the merged policy
}

// newBox needs a hold on the loop, and takes one more for the box.
func (l *loop) newBox(callbacks *callbacks, create func(*scratch, **C.abx_box) error) (*Box, error) {
	box := &Box{
		loop: l, callbacks: callbacks, closed: make(chan struct{}),
		operations: map[*operation]bool{}, questions: map[C.uint64_t]context.CancelFunc{},
	}
	err := l.do(func(s *scratch) error {
		var raw *C.abx_box
		if err := create(s, &raw); err != nil {
			return err
		}
		box.raw, box.name, box.handle = raw, C.GoString(C.abx_box_name(raw)), listenToBox(raw, box)
		if callbacks != nil && callbacks.onEvent != nil {
			box.events = make(chan Event, maxQueuedEvents)
			go box.deliverEvents()
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	l.hold()
	return box, nil
}

func (l *loop) startBox(ctx context.Context, callbacks *callbacks, start func(*scratch, **C.abx_box) error) (*Box, error) {
	box, err := l.newBox(callbacks, start)
	if err != nil {
		return nil, err
	}
	err = errorOf(box.begin(ctx, "ready", nil))
	if err != nil {
		box.Close()
		return nil, err
	}
	return box, nil
}

// begin starts a method, whose arguments are among the options.
func (box *Box) begin(ctx context.Context, method string, options any) (*operation, error) {
	if box == nil || box.loop == nil {
		return nil, errNoBox
	}
	return box.loop.begin(ctx, box, func(s *scratch, out **C.abx_op) error {
		name, given := s.text(method), s.value(options)
		return s.call(box.loop, func() C.int32_t { return C.abx_box_call(box.raw, name, given, out) })
	})
}

var errNoBox = fail(ErrInvalid, "this Box did not come from Start, Open or Fork")

func (box *Box) onEvent(event *C.abx_event) {
	switch event.kind {
	case C.ABX_EVENT_QUESTION:
		box.ask(event.id, fromC(event.value))
	case C.ABX_EVENT_QUESTION_GONE:
		box.forget(event.id)
	case C.ABX_EVENT_CLOSED:
		for id := range box.questions {
			box.forget(id)
		}
		box.handle.Delete()
		if box.events != nil {
			close(box.events)
		}
		close(box.closed)
	default:
		box.report(event)
	}
}

var eventKinds = map[C.uint32_t]string{
	C.ABX_EVENT_NOTICE: "notice", C.ABX_EVENT_PROGRESS: "progress",
	C.ABX_EVENT_STATE: "state", C.ABX_EVENT_AUDIT: "audit",
}

func (box *Box) report(event *C.abx_event) {
	if kind := eventKinds[event.kind]; kind != "" && len(box.events) < cap(box.events) {
		box.events <- Event{kind, decode[map[string]any](fromC(event.value))}
	}
}

func (box *Box) deliverEvents() {
	deliver := func(event Event) {
		defer func() {
			if cause := recover(); cause != nil {
				logFailure("OnEvent", cause)
			}
		}()
		box.callbacks.onEvent(event)
	}
	for event := range box.events {
		deliver(event)
	}
}

func logFailure(callback string, cause any) {
	log.Print(Escape(fail(ErrPolicy, "%s failed: %v", callback, cause).Error()))
}

// Name is what the command line and Open know the box by.
func (box *Box) Name() string { return box.name }

// Close releases the box. One that this process started is stopped, and discarded unless it was
// given a name. Calls that are under way, and later ones, fail with ErrStale. It may be called more
// than once, and from a hook.
func (box *Box) Close() error {
	if box == nil || box.loop == nil {
		return errNoBox
	}
	box.closing.Do(func() {
		box.loop.post(func() {
			for op := range box.operations {
				op.end(nil, errClosed)
			}
			C.abx_box_close(box.raw)
			box.raw = nil
		})
		<-box.closed
		box.loop.release()
	})
	return nil
}

// Inspect describes the box as it is now.
func (box *Box) Inspect(ctx context.Context) (Info, error) {
	return resultOf[Info](box.begin(ctx, "inspect", nil))
}

// Stop ends the VM. The changes can still be read and exported.
func (box *Box) Stop(ctx context.Context) error {
	return errorOf(box.begin(ctx, "stop", nil))
}

// RemoveOptions are those of Remove.
type RemoveOptions struct {
	Force       bool `json:"force"`       // even if work would be lost
	Recoverable bool `json:"recoverable"` // keep it a week, for `agentbox recover`
}

// Remove stops and deletes the box. It fails with ErrUnsaved while there is unexported work.
func (box *Box) Remove(ctx context.Context, options RemoveOptions) error {
	return errorOf(box.begin(ctx, "remove", options))
}
