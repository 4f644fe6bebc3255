package agentbox

// #include <agentbox.h>
import "C"

import (
	"context"
	"io"
)

// Method describes one of the library's methods, as abx_methods() does.
type Method struct {
	On        string            `json:"on"`        // "context" or "box"
	Config    bool              `json:"config"`    // it takes a Config
	Operation bool              `json:"operation"` // it can be called by name
	Options   map[string]string `json:"options"`   // the type of each
	Required  []string          `json:"required"`
}

// Methods describes each method that the library has.
func Methods() map[string]Method {
	all := C.abx_methods()
	defer C.abx_value_free(all)
	return decode[map[string]Method](fromC(all))
}

// Reply is what a call by name gives.
type Reply struct {
	Result any    // nil, bool, int64, float64, string, []any or map[string]any
	Output []byte // what the method yielded, up to 256 MiB
}

// Call calls any method that needs no box by its name, with its arguments among the options. config
// gives the layers of policy to a method that takes them, and is otherwise nil.
func Call(ctx context.Context, method string, config *Config, options map[string]any) (Reply, error) {
	return Home("").Call(ctx, method, config, options)
}

// Call is the function Call, in this home.
func (home Home) Call(ctx context.Context, method string, config *Config, options map[string]any) (Reply, error) {
	l, err := newLoop(home)
	if err != nil {
		return Reply{}, err
	}
	defer l.release()
	return replyOf(l.begin(ctx, nil, func(s *scratch, out **C.abx_op) error {
		var layers *C.abx_config
		if config != nil {
			layers = s.config(config)
		}
		name, given := s.text(method), s.value(options)
		return s.call(l, func() C.int32_t { return C.abx_call(l.ctx, name, layers, given, out) })
	}))
}

// Call calls any method of a box by its name, with its arguments among the options.
func (box *Box) Call(ctx context.Context, method string, options map[string]any) (Reply, error) {
	given := map[string]any{"no_input": true}
	for key, value := range options {
		given[key] = value
	}
	return replyOf(box.begin(ctx, method, given))
}

func replyOf(op *operation, err error) (Reply, error) {
	if err != nil {
		return Reply{}, err
	}
	var output collector
	result, err := op.wait([2]io.Writer{&output, io.Discard})
	if err != nil {
		return Reply{}, err
	}
	return Reply{result, output.data}, nil
}
