package agentbox

// #include <agentbox.h>
import "C"

import (
	"context"
	"fmt"
	"io/fs"
)

// Code is the kind of an Error. Test for one with errors.Is.
type Code int32

// The codes of agentbox.h.
const (
	ErrInvalid      Code = C.ABX_EINVAL     // a wrong argument or option
	ErrNoMemory     Code = C.ABX_ENOMEM     // out of memory
	ErrNotSupported Code = C.ABX_ENOTSUP    // not possible with this version or on this host
	ErrBusy         Code = C.ABX_EBUSY      // in use, or not possible in this state
	ErrLimit        Code = C.ABX_ELIMIT     // past a documented cap
	ErrProtocol     Code = C.ABX_EPROTO     // a peer or a stored file broke its format
	ErrStale        Code = C.ABX_ESTALE     // it was there, but has ended, changed or been closed
	ErrPolicy       Code = C.ABX_EPOLICY    // a policy is wrong, or it refused
	ErrSystem       Code = C.ABX_ESYS       // the operating system refused
	ErrNotFound     Code = C.ABX_ENOENT     // no such thing; also fs.ErrNotExist
	ErrExists       Code = C.ABX_EEXIST     // the name is taken; also fs.ErrExist
	ErrTimedOut     Code = C.ABX_ETIMEDOUT  // a deadline of the library's passed
	ErrCanceled     Code = C.ABX_ECANCELED  // cancelled
	ErrGuest        Code = C.ABX_EGUEST     // the guest hung, crashed or broke the protocol
	ErrUntrusted    Code = C.ABX_EUNTRUSTED // a policy inside the workspace has not been trusted
	ErrUnsaved      Code = C.ABX_EUNSAVED   // it would lose work that has not been exported
)

func (code Code) Error() string { return C.GoString(C.abx_strerror(C.int32_t(code))) }

// Name is the code's name in agentbox.h without ABX_, such as "ENOENT".
func (code Code) Name() string { return C.GoString(C.abx_error_name(C.int32_t(code))) }

// Error is a failure of agentbox. A call that its context ends returns the context's error instead.
type Error struct {
	Code    Code
	Message string
}

func (e *Error) Error() string { return "agentbox: " + e.Message }

// Unwrap gives the Code.
func (e *Error) Unwrap() error { return e.Code }

// Is matches the standard library's errors of the same meaning.
func (e *Error) Is(target error) bool {
	return e.Code == ErrNotFound && target == fs.ErrNotExist ||
		e.Code == ErrExists && target == fs.ErrExist ||
		e.Code == ErrCanceled && target == context.Canceled
}

func fail(code Code, format string, args ...any) error {
	return &Error{code, fmt.Sprintf(format, args...)}
}

// failure is nil for a status that is no error. The message may be nil or empty.
func failure(status C.int32_t, message *C.char) error {
	if status >= 0 {
		return nil
	}
	if text := C.GoString(message); text != "" {
		return &Error{Code(status), text}
	}
	return &Error{Code(status), Code(status).Error()}
}

var errClosed = fail(ErrStale, "the box has been closed")
