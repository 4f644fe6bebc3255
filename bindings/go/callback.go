package agentbox

// #include <agentbox.h>
import "C"

import "runtime/cgo"

// A listener takes the events of an operation or a box, on the loop.
type listener interface{ onEvent(*C.abx_event) }

// cgo allows no C definitions in a file that exports, so those that register this are in listen.go.
//
//export agentboxOnEvent
func agentboxOnEvent(event *C.abx_event, handle C.uintptr_t) {
	cgo.Handle(handle).Value().(listener).onEvent(event)
}
