package agentbox

// #include <agentbox.h>
import "C"

import (
	"context"
	"io"
	"math"
	"sync"
	"syscall"
	"time"
)

// Command is a program to run in a box.
type Command struct {
	// Args has the program and its arguments. Empty means the policy's command, or else a shell.
	Args []string          `json:"-"`
	Env  map[string]string `json:"env"`
	Dir  string            `json:"cwd"` // relative to the workspace
	User string            `json:"user"`

	// Timeout ends the command and all that it started, with status 124. That is no error.
	Timeout time.Duration `json:"-"`

	TTY        bool `json:"tty"`
	Rows       int  `json:"rows"`
	Columns    int  `json:"columns"`
	Entrypoint bool `json:"entrypoint"` // behind the image's ENTRYPOINT, as `docker run` would

	// These are for Exec. As in os/exec, it returns only once a Read of Stdin has, or ctx is done.
	// Output that has no writer is collected in the Result, up to 256 MiB. The two writers are
	// called from the caller's goroutine, and while one blocks the command is held back.
	Stdin          io.Reader `json:"-"`
	Stdout, Stderr io.Writer `json:"-"`
}

// Result says how a command ended. A Status other than 0 is not an error.
type Result struct {
	Status int    `json:"status"` // as a shell gives it: 124 at the deadline, 126, 127, 128 + signal
	Ended  string `json:"ended"`  // "exit", "signal", "deadline" or "not_started"
	Signal int    `json:"signal"`
	Error  string `json:"error"` // why it did not start
	Stdout []byte `json:"stdout"`
	Stderr []byte `json:"stderr"`
	// OOMKilled says that a process in the box was killed for lack of memory meanwhile.
	OOMKilled bool `json:"oom_killed"`
}

// Run is Exec for a command that has only arguments.
func (box *Box) Run(ctx context.Context, args ...string) (Result, error) {
	return box.Exec(ctx, Command{Args: args})
}

// Exec runs a command and waits for it. When ctx is done, the command is killed.
func (box *Box) Exec(ctx context.Context, command Command) (Result, error) {
	op, err := box.launch(ctx, command, command.Stdin != nil)
	if err != nil {
		return Result{}, err
	}
	awaitInput := op.feedMeanwhile(ctx, command.Stdin)
	result, err := finish(op, [2]io.Writer{command.Stdout, command.Stderr}, [2]bool{})
	awaitInput()
	return result, err
}

func (box *Box) launch(ctx context.Context, command Command, hasInput bool) (*operation, error) {
	if command.Timeout < 0 {
		return nil, fail(ErrInvalid, "the timeout is negative")
	}
	options := merged(command, "stdin", hasInput)
	if command.Timeout > 0 {
		options["timeout_ms"] = (command.Timeout-1)/time.Millisecond + 1
	}
	options["argv"] = command.Args
	return box.begin(ctx, "exec", options)
}

// feedMeanwhile returns a function that waits until from is no longer in use.
func (op *operation) feedMeanwhile(ctx context.Context, from io.Reader) func() {
	if from == nil {
		return func() {}
	}
	fed := make(chan struct{})
	go func() {
		defer close(fed)
		op.feed(from)
	}()
	return func() {
		select {
		case <-fed:
		case <-ctx.Done():
		}
	}
}

// finish collects each stream that has no sink and is not read elsewhere.
func finish(op *operation, sinks [2]io.Writer, elsewhere [2]bool) (Result, error) {
	var collected [2]collector
	for stream := range sinks {
		if sinks[stream] == nil && !elsewhere[stream] {
			sinks[stream] = &collected[stream]
		}
	}
	value, err := op.wait(sinks)
	result := decode[Result](value)
	result.Stdout, result.Stderr = collected[stdout].data, collected[stderr].data
	return result, err
}

// Process is a command that runs, from Spawn. As with pipes, it is held back while either stream of
// its output is left unread.
type Process struct {
	op *operation

	mu    sync.Mutex
	taken [2]bool
}

// Spawn starts a command, whose input stays open until Stdin().Close(). When ctx is done, the
// command is killed.
func (box *Box) Spawn(ctx context.Context, command Command) (*Process, error) {
	if command.Stdin != nil || command.Stdout != nil || command.Stderr != nil {
		return nil, fail(ErrInvalid, "Spawn takes no Stdin, Stdout or Stderr; use those of the Process")
	}
	op, err := box.launch(ctx, command, true)
	if err != nil {
		return nil, err
	}
	return &Process{op: op}, nil
}

// Stdin is the command's input.
func (p *Process) Stdin() io.WriteCloser { return input{p.op} }

// Stdout is the command's output. Once this has been called, Wait leaves that stream to the reader.
func (p *Process) Stdout() io.Reader { return p.take(stdout) }

// Stderr is like Stdout.
func (p *Process) Stderr() io.Reader { return p.take(stderr) }

func (p *Process) take(stream int) io.Reader {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.taken[stream] = true
	return output{p.op, stream}
}

// Wait waits for the end, and collects the streams that have no reader.
func (p *Process) Wait() (Result, error) {
	p.mu.Lock()
	taken := p.taken
	p.mu.Unlock()
	return finish(p.op, [2]io.Writer{}, taken)
}

// Signal sends a signal to the command's process group.
func (p *Process) Signal(signal syscall.Signal) error {
	if signal < 0 || signal > math.MaxInt32 {
		return fail(ErrInvalid, "there is no signal %d", int(signal))
	}
	return p.op.control(func(op *C.abx_op) C.int32_t { return C.abx_op_signal(op, C.int32_t(signal)) })
}

// Resize gives the command's terminal a new size.
func (p *Process) Resize(rows, columns uint16) error {
	return p.op.control(func(op *C.abx_op) C.int32_t {
		return C.abx_op_resize(op, C.uint32_t(rows), C.uint32_t(columns))
	})
}

// Close kills the command and all that it started, unless it has ended. Wait then gives ErrCanceled.
func (p *Process) Close() error {
	p.op.abort(fail(ErrCanceled, "the process has been closed"))
	<-p.op.done
	return nil
}
