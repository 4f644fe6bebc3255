package agentbox

// #include <agentbox.h>
import "C"

import "sync"

// A loop is a context of the library and the one goroutine that may touch it or its handles. A box
// shares one with its forks. The user's code never runs on it, and so can never stall a box.
type loop struct {
	ctx   *C.abx_ctx
	freed chan struct{}

	mu    sync.Mutex
	tasks []func()
	holds int // at 0 it ends, and takes no more tasks
}

func newLoop(home Home) (*loop, error) {
	var s scratch
	defer s.free()
	s.text(string(home))
	options := s.value(struct {
		Home Home `json:"home"`
	}{home})
	if s.err != nil {
		return nil, s.err
	}
	var ctx *C.abx_ctx
	if err := failure(C.abx_ctx_new(nil, options, &ctx), nil); err != nil {
		return nil, err
	}
	l := &loop{ctx: ctx, freed: make(chan struct{}), holds: 1}
	go l.run()
	return l, nil
}

func (l *loop) run() {
	for {
		l.mu.Lock()
		tasks, held := l.tasks, l.holds > 0
		l.tasks = nil
		l.mu.Unlock()
		for _, task := range tasks {
			task()
		}
		if !held {
			break
		}
		C.abx_ctx_run(l.ctx, -1)
	}
	C.abx_ctx_free(l.ctx)
	close(l.freed)
}

// post queues a task. It is false once the loop has ended.
func (l *loop) post(task func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holds == 0 {
		return false
	}
	l.tasks = append(l.tasks, task)
	C.abx_ctx_wake(l.ctx)
	return true
}

// do runs a task on the loop, and waits for it.
func (l *loop) do(task func(*scratch) error) error {
	done := make(chan error, 1)
	if !l.post(func() {
		var s scratch
		defer s.free()
		done <- task(&s)
	}) {
		return errClosed
	}
	return <-done
}

// hold keeps the loop until release. It is false once the loop has ended.
func (l *loop) hold() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holds > 0 {
		l.holds++
	}
	return l.holds > 0
}

// release, if it is the last, waits until the context has gone with all its descriptors.
func (l *loop) release() {
	l.mu.Lock()
	l.holds--
	last := l.holds == 0
	C.abx_ctx_wake(l.ctx)
	l.mu.Unlock()
	if last {
		<-l.freed
	}
}
