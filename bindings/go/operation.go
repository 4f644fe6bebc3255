package agentbox

// #include <agentbox.h>
import "C"

import (
	"bytes"
	"context"
	"io"
	"runtime/cgo"
	"sync"
	"unsafe"
)

const (
	maxUnread    = 1 << 20 // of one stream; beyond it the guest is held back
	maxCollected = 256 << 20
	pieceSize    = 128 << 10
)

// The streams of an operation.
const (
	stdout = iota
	stderr
)

// An operation is an abx_op, as other goroutines than the loop's see it.
type operation struct {
	loop *loop
	box  *Box // or nil
	done chan struct{}

	// The loop's own.
	raw    *C.abx_op // nil once it is done
	handle cgo.Handle

	mu      sync.Mutex
	changed sync.Cond
	unread  [2]bytes.Buffer
	paused  bool
	full    bool // it takes no input just now
	ended   bool
	result  any
	err     error
}

// begin starts an operation, which ctx cancels.
func (l *loop) begin(ctx context.Context, box *Box, start func(*scratch, **C.abx_op) error) (*operation, error) {
	if ctx == nil {
		return nil, fail(ErrInvalid, "the context is nil")
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	op := &operation{loop: l, box: box, done: make(chan struct{})}
	op.changed.L = &op.mu
	err := l.do(func(s *scratch) error {
		var raw *C.abx_op
		if box != nil && box.raw == nil {
			return errClosed
		}
		if err := start(s, &raw); err != nil {
			return err
		}
		op.raw, op.handle = raw, listenToOperation(raw, op)
		if box != nil {
			box.operations[op] = true
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if ctx.Done() != nil {
		go func() {
			select {
			case <-ctx.Done():
				op.abort(ctx.Err())
			case <-op.done:
			}
		}()
	}
	return op, nil
}

func (op *operation) onEvent(event *C.abx_event) {
	switch event.kind {
	case C.ABX_EVENT_STDOUT, C.ABX_EVENT_STDERR:
		op.mu.Lock()
		unread := &op.unread[event.kind-C.ABX_EVENT_STDOUT]
		unread.Write(unsafe.Slice((*byte)(event.data), event.len))
		if unread.Len() > maxUnread {
			op.paused = true
			C.abx_op_pause(op.raw, 1)
		}
		op.mu.Unlock()
		op.changed.Broadcast()
	case C.ABX_EVENT_WRITABLE:
		op.setFull(false)
	case C.ABX_EVENT_DONE:
		op.end(fromC(C.abx_op_result(op.raw)), failure(C.abx_op_status(op.raw), C.abx_op_error(op.raw)))
	case C.ABX_EVENT_NOTICE, C.ABX_EVENT_PROGRESS:
		if op.box != nil {
			op.box.report(event)
		}
	}
}

func (op *operation) setFull(full bool) {
	op.mu.Lock()
	op.full = full
	op.mu.Unlock()
	op.changed.Broadcast()
}

// end runs on the loop. It cancels an operation that is not done.
func (op *operation) end(result any, err error) {
	if op.raw == nil {
		return
	}
	C.abx_op_free(op.raw)
	op.raw = nil
	op.handle.Delete()
	if op.box != nil {
		delete(op.box.operations, op)
	}
	op.mu.Lock()
	op.ended, op.result, op.err = true, result, err
	op.mu.Unlock()
	op.changed.Broadcast()
	close(op.done)
}

func (op *operation) abort(why error) { op.loop.post(func() { op.end(nil, why) }) }

var errEnded = fail(ErrStale, "the operation has ended")

// control makes a call on the operation.
func (op *operation) control(call func(*C.abx_op) C.int32_t) error {
	return op.loop.do(func(s *scratch) error {
		if op.raw == nil {
			return errEnded
		}
		return s.call(op.loop, func() C.int32_t { return call(op.raw) })
	})
}

// resumeIfRead needs the lock.
func (op *operation) resumeIfRead() {
	if !op.paused || op.unread[stdout].Len() > maxUnread/2 || op.unread[stderr].Len() > maxUnread/2 {
		return
	}
	op.paused = false
	op.loop.post(func() { C.abx_op_pause(op.raw, 0) })
}

// output reads one stream. It ends with the operation's error, so a part never passes for the whole.
type output struct {
	op     *operation
	stream int
}

func (o output) Read(into []byte) (int, error) {
	op, unread := o.op, &o.op.unread[o.stream]
	op.mu.Lock()
	defer op.mu.Unlock()
	for unread.Len() == 0 && !op.ended && len(into) > 0 {
		op.changed.Wait()
	}
	if unread.Len() == 0 && op.err != nil {
		return 0, op.err
	}
	defer op.resumeIfRead()
	return unread.Read(into)
}

// input feeds an operation. Close ends the input.
type input struct{ op *operation }

func (in input) Write(data []byte) (written int, err error) {
	op := in.op
	for written < len(data) {
		op.mu.Lock()
		for op.full && !op.ended {
			op.changed.Wait()
		}
		op.mu.Unlock()
		piece := data[written:]
		if len(piece) > pieceSize {
			piece = piece[:pieceSize]
		}
		err = op.control(func(raw *C.abx_op) C.int32_t {
			status := C.abx_op_write(raw, address(piece), C.size_t(len(piece)))
			if status == C.ABX_EAGAIN {
				op.setFull(true)
				piece = nil
				return 0
			}
			return status
		})
		if err != nil {
			break
		}
		written += len(piece)
	}
	return written, err
}

func (in input) Close() error {
	return in.op.control(func(raw *C.abx_op) C.int32_t { return C.abx_op_end_input(raw) })
}

// feed copies from into the operation. If from fails, the operation is cancelled and its input is
// not ended, so that a part never passes for the whole.
func (op *operation) feed(from io.Reader) {
	defer func() {
		if cause := recover(); cause != nil {
			op.abort(fail(ErrInvalid, "the input's reader panicked: %v", cause))
		}
	}()
	piece := make([]byte, pieceSize)
	for {
		n, err := from.Read(piece)
		if _, refused := (input{op}).Write(piece[:n]); refused != nil {
			return // wait says why
		}
		if err == io.EOF {
			_ = input{op}.Close() // likewise
			return
		}
		if err != nil {
			op.abort(err)
			return
		}
	}
}

// wait copies each stream that has a sink until the operation is done, and gives its result.
func (op *operation) wait(sinks [2]io.Writer) (any, error) {
	done := false
	defer func() {
		if !done { // a sink has failed or panicked
			op.abort(fail(ErrCanceled, "the output could not be written"))
		}
	}()
	for !done {
		var pieces [2][]byte
		pieces, done = op.take(sinks)
		for stream, piece := range pieces {
			if len(piece) == 0 {
				continue
			}
			if _, err := sinks[stream].Write(piece); err != nil {
				return nil, err
			}
		}
	}
	return op.result, op.err
}

func (op *operation) take(sinks [2]io.Writer) (pieces [2][]byte, done bool) {
	op.mu.Lock()
	defer op.mu.Unlock()
	for {
		for stream, sink := range sinks {
			if sink != nil {
				pieces[stream], op.unread[stream] = op.unread[stream].Bytes(), bytes.Buffer{}
			}
		}
		if op.ended || len(pieces[stdout])+len(pieces[stderr]) > 0 {
			op.resumeIfRead()
			return pieces, op.ended
		}
		op.changed.Wait()
	}
}

// collector is a sink that a guest cannot grow without end.
type collector struct{ data []byte }

func (c *collector) Write(piece []byte) (int, error) {
	if len(c.data)+len(piece) > maxCollected {
		return 0, fail(ErrLimit, "over %d MiB of output; stream it instead", maxCollected>>20)
	}
	c.data = append(c.data, piece...)
	return len(piece), nil
}

// These take what begin returned.

func resultOf[T any](op *operation, err error) (T, error) {
	var result any
	if err == nil {
		result, err = op.wait([2]io.Writer{io.Discard, io.Discard})
	}
	return decode[T](result), err
}

func errorOf(op *operation, err error) error {
	_, err = resultOf[any](op, err)
	return err
}

func outputOf(op *operation, err error) ([]byte, error) {
	reply, err := replyOf(op, err)
	return reply.Output, err
}
