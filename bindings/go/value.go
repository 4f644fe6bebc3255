package agentbox

// #include <agentbox.h>
// #include <stdlib.h>
import "C"

import (
	"math"
	"reflect"
	"sort"
	"strings"
	"unicode/utf8"
	"unsafe"
)

// A deeper value is taken to contain itself.
const maxDepth = 64

func address(data []byte) unsafe.Pointer {
	if len(data) == 0 {
		return nil
	}
	return unsafe.Pointer(&data[0])
}

// scratch holds the C memory of one call's arguments, and the first mistake among them.
type scratch struct {
	releases []func()
	err      error
}

func (s *scratch) free() {
	for _, release := range s.releases {
		release()
	}
}

func (s *scratch) refuse(format string, args ...any) {
	if s.err == nil {
		s.err = fail(ErrInvalid, format, args...)
	}
}

// call makes a call of the library, unless an argument was wrong.
func (s *scratch) call(l *loop, call func() C.int32_t) error {
	if s.err != nil {
		return s.err
	}
	status := call()
	return failure(status, C.abx_ctx_error(l.ctx))
}

func (s *scratch) text(text string) *C.char {
	if strings.ContainsRune(text, 0) {
		s.refuse("%q contains a NUL", text)
	}
	copied := C.CString(text)
	s.releases = append(s.releases, func() { C.free(unsafe.Pointer(copied)) })
	return copied
}

// value converts maps, slices, scalars and structs. A struct's zero fields are left out.
func (s *scratch) value(value any) *C.abx_value {
	made := s.encode(reflect.ValueOf(value), 0)
	s.releases = append(s.releases, func() { C.abx_value_free(made) })
	if value == nil {
		return nil
	}
	return made
}

func (s *scratch) encode(v reflect.Value, depth int) *C.abx_value {
	switch kind := v.Kind(); {
	case s.err != nil:
	case depth > maxDepth:
		s.refuse("a value is nested too deeply, or contains itself")
	case kind == reflect.Invalid:
		return C.abx_value_null()
	case kind == reflect.Interface || kind == reflect.Pointer:
		return s.encode(v.Elem(), depth+1)
	case kind == reflect.Bool && v.Bool():
		return C.abx_value_bool(1)
	case kind == reflect.Bool:
		return C.abx_value_bool(0)
	case v.CanInt():
		return C.abx_value_int(C.int64_t(v.Int()))
	case v.CanUint() && v.Uint() <= math.MaxInt64:
		return C.abx_value_int(C.int64_t(v.Uint()))
	case v.CanFloat() && v.Float() == math.Trunc(v.Float()) && math.Abs(v.Float()) < 1<<53:
		return C.abx_value_int(C.int64_t(v.Float())) // as encoding/json gives whole numbers
	case v.CanFloat() && !math.IsNaN(v.Float()) && !math.IsInf(v.Float(), 0):
		return C.abx_value_float(C.double(v.Float()))
	case kind == reflect.String:
		return C.abx_value_bytes(address([]byte(v.String())), C.size_t(v.Len()))
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return C.abx_value_bytes(address(v.Bytes()), C.size_t(v.Len()))
	case kind == reflect.Slice || kind == reflect.Array:
		list := C.abx_value_list()
		for i := 0; i < v.Len(); i++ {
			s.check(C.abx_value_append(list, s.encode(v.Index(i), depth+1)))
		}
		return list
	case kind == reflect.Struct || kind == reflect.Map && v.Type().Key().Kind() == reflect.String:
		return s.encodeMap(entries(v), depth)
	case v.CanUint() || v.CanFloat():
		s.refuse("the number %v is out of range", v)
	default:
		s.refuse("a %s cannot be a setting or an option", v.Type())
	}
	return nil
}

// The keys are sorted, so that equal settings make an equal policy.
func (s *scratch) encodeMap(items map[string]reflect.Value, depth int) *C.abx_value {
	keys := make([]string, 0, len(items))
	for key := range items {
		keys = append(keys, key)
	}
	sort.Strings(keys)
	made := C.abx_value_map()
	for _, key := range keys {
		if !utf8.ValidString(key) {
			s.refuse("the key %q is not UTF-8", key)
		}
		s.check(C.abx_value_set(made, s.text(key), s.encode(items[key], depth+1)))
	}
	return made
}

func (s *scratch) check(status C.int32_t) {
	if s.err == nil {
		s.err = failure(status, nil)
	}
}

func keyOf(field reflect.StructField) string {
	key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	if key == "-" || !field.IsExported() {
		return ""
	}
	if key == "" {
		return field.Name
	}
	return key
}

func entries(v reflect.Value) map[string]reflect.Value {
	items := map[string]reflect.Value{}
	if v.Kind() == reflect.Map {
		for _, key := range v.MapKeys() {
			items[key.String()] = v.MapIndex(key)
		}
		return items
	}
	for i := 0; i < v.NumField(); i++ {
		if key := keyOf(v.Type().Field(i)); key != "" && !v.Field(i).IsZero() {
			items[key] = v.Field(i)
		}
	}
	return items
}

// merged is a struct or a map of options with one more.
func merged(options any, key string, value any) map[string]any {
	all := map[string]any{key: value}
	for name, item := range entries(reflect.ValueOf(options)) {
		all[name] = item.Interface()
	}
	return all
}

// fromC copies a value. Unlike JSON, it keeps the bytes of a name that is not UTF-8.
func fromC(value *C.abx_value) any {
	switch C.abx_value_kind(value) {
	case C.ABX_VALUE_BOOL:
		return C.abx_value_as_int(value) != 0
	case C.ABX_VALUE_INT:
		return int64(C.abx_value_as_int(value))
	case C.ABX_VALUE_FLOAT:
		return float64(C.abx_value_as_float(value))
	case C.ABX_VALUE_STRING:
		var length C.size_t
		text := C.abx_value_as_string(value, &length)
		return string(unsafe.Slice((*byte)(unsafe.Pointer(text)), length))
	case C.ABX_VALUE_LIST:
		list := make([]any, C.abx_value_count(value))
		for i := range list {
			list[i] = fromC(C.abx_value_at(value, C.size_t(i)))
		}
		return list
	case C.ABX_VALUE_MAP:
		items := map[string]any{}
		for key := C.abx_value_next_key(value, nil); key != nil; key = C.abx_value_next_key(value, key) {
			items[C.GoString(key)] = fromC(C.abx_value_get(value, key))
		}
		return items
	}
	return nil
}

// decode fills a T from what fromC gave. What T has no place for is left out.
func decode[T any](value any) (result T) {
	assign(reflect.ValueOf(&result).Elem(), value)
	return result
}

func assign(to reflect.Value, value any) {
	from := reflect.ValueOf(value)
	list, isList := value.([]any)
	items, isMap := value.(map[string]any)
	switch kind := to.Kind(); {
	case value == nil:
	case from.Type().AssignableTo(to.Type()):
		to.Set(from)
	case kind == reflect.Pointer:
		to.Set(reflect.New(to.Type().Elem()))
		assign(to.Elem(), value)
	case to.CanInt() && from.CanInt():
		to.SetInt(from.Int())
	case kind == reflect.Slice && isList:
		to.Set(reflect.MakeSlice(to.Type(), len(list), len(list)))
		for i, item := range list {
			assign(to.Index(i), item)
		}
	case kind == reflect.Map && isMap:
		to.Set(reflect.MakeMap(to.Type()))
		for key, item := range items {
			slot := reflect.New(to.Type().Elem()).Elem()
			assign(slot, item)
			to.SetMapIndex(reflect.ValueOf(key), slot)
		}
	case kind == reflect.Struct && isMap:
		for i := 0; i < to.NumField(); i++ {
			if key := keyOf(to.Type().Field(i)); key != "" {
				assign(to.Field(i), items[key])
			}
		}
	}
}
