package agentbox

/*
#include <agentbox.h>

void agentboxOnEvent(abx_event *event, uintptr_t handle);

static void on_event(const abx_event *event, void *handle) {
  agentboxOnEvent((abx_event *)event, (uintptr_t)handle);
}
static void listen_op(abx_op *op, uintptr_t handle) { abx_op_listen(op, on_event, (void *)handle); }
static void listen_box(abx_box *box, uintptr_t handle) {
  abx_box_listen(box, on_event, (void *)handle);
}
*/
import "C"

import "runtime/cgo"

func listenToOperation(op *C.abx_op, to listener) cgo.Handle {
	handle := cgo.NewHandle(to)
	C.listen_op(op, C.uintptr_t(handle))
	return handle
}

func listenToBox(box *C.abx_box, to listener) cgo.Handle {
	handle := cgo.NewHandle(to)
	C.listen_box(box, C.uintptr_t(handle))
	return handle
}
