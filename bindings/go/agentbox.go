// Package agentbox runs untrusted programs in microVMs ("boxes") under a policy. It calls
// libagentbox, which it finds with pkg-config.
//
//	box, err := agentbox.Start(ctx, agentbox.Config{Workspace: "."})
//	if err != nil {
//		return err
//	}
//	defer box.Close()
//	result, err := box.Run(ctx, "make", "test")
//
// A Box, a Process and a Changes may be used from many goroutines at once. Whatever comes from a
// guest is untrusted bytes: pass it through Escape before it reaches a terminal.
package agentbox

// #cgo pkg-config: agentbox
// #include <agentbox.h>
import "C"

import (
	"context"
	"unsafe"
)

// Version is that of the library that is loaded, as "MAJOR.MINOR.PATCH".
func Version() string { return C.GoString(C.abx_version()) }

// Escape makes text safe on a terminal: control characters, bidirectional marks and invalid UTF-8
// become visible escapes.
func Escape(text string) string {
	escaped := C.abx_escape(address([]byte(text)), C.size_t(len(text)))
	defer C.abx_free(unsafe.Pointer(escaped))
	return C.GoString(escaped)
}

// Home is a folder for all of agentbox's state. The empty Home, which the functions of this package
// use, is $AGENTBOX_HOME or else the XDG folders.
type Home string

// Start starts a box that this process owns, and returns once it runs. ctx limits only the start.
func Start(ctx context.Context, config Config) (*Box, error) { return Home("").Start(ctx, config) }

// Open opens a box that exists, running or stopped. Closing it leaves it as it is.
func Open(name string) (*Box, error) { return Home("").Open(name) }

// List describes every box.
func List(ctx context.Context) ([]Info, error) { return Home("").List(ctx) }

// Start is the function Start, in this home.
func (home Home) Start(ctx context.Context, config Config) (*Box, error) {
	l, err := newLoop(home)
	if err != nil {
		return nil, err
	}
	defer l.release()
	return l.startBox(ctx, config.callbacks(), func(s *scratch, out **C.abx_box) error {
		layers, options := s.config(&config), s.value(config.startOptions())
		return s.call(l, func() C.int32_t { return C.abx_box_start(l.ctx, layers, options, out) })
	})
}

// Open is the function Open, in this home.
func (home Home) Open(name string) (*Box, error) {
	l, err := newLoop(home)
	if err != nil {
		return nil, err
	}
	defer l.release()
	return l.newBox(nil, func(s *scratch, out **C.abx_box) error {
		text := s.text(name)
		return s.call(l, func() C.int32_t { return C.abx_box_open(l.ctx, text, out) })
	})
}

// List is the function List, in this home.
func (home Home) List(ctx context.Context) ([]Info, error) {
	reply, err := home.Call(ctx, "list", nil, nil)
	return decode[[]Info](reply.Result), err
}
