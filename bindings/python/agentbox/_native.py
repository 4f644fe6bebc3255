"""libagentbox through ctypes: its signatures, errors and values."""
import ctypes
import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

STDOUT, STDERR, WRITABLE, DONE, PROGRESS, NOTICE = range(1, 7)
STATE, AUDIT, QUESTION, GONE, CLOSED = range(7, 12)


class Error(Exception):
    """A failure of agentbox. `code` is an ABX_E* name without the prefix, such as "ENOENT"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


Error.__module__ = "agentbox"


class Event(ctypes.Structure):
    _fields_ = (("size", c_uint32), ("kind", c_uint32), ("id", c_uint64), ("data", c_void_p),
                ("len", c_size_t), ("value", c_void_p))


Listener = ctypes.CFUNCTYPE(None, POINTER(Event), c_void_p)

_HANDLE, _OUT = c_void_p, POINTER(c_void_p)
# Function names without "abx_": (the result, the arguments...)
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "strerror error_name": (c_char_p, c_int32),
    "escape value_from_json": (c_void_p, c_char_p, c_size_t),
    "value_to_json": (c_void_p, _HANDLE, c_int32),
    "free value_free config_free box_close op_free": (None, _HANDLE),
    "parse_duration": (c_int32, c_char_p, POINTER(c_uint64)),
    "value_error ctx_error op_error box_name": (c_char_p, _HANDLE),
    "ctx_free ctx_fd op_status op_end_input op_cancel": (c_int32, _HANDLE),
    "ctx_run": (c_int32, _HANDLE, c_int64),
    "ctx_timeout": (c_int64, _HANDLE),
    "op_listen box_listen": (c_int32, _HANDLE, Listener, c_void_p),
    "op_result": (c_void_p, _HANDLE),
    "op_write": (c_int32, _HANDLE, c_char_p, c_size_t),
    "op_pause op_signal": (c_int32, _HANDLE, c_int32),
    "op_resize": (c_int32, _HANDLE, c_uint32, c_uint32),
    "config_new": (c_int32, _OUT),
    "config_add config_add_project": (c_int32, _HANDLE, c_char_p, _HANDLE),
    "config_add_lua": (c_int32, _HANDLE, c_char_p, c_char_p, c_size_t),
    "config_add_file config_add_hook": (c_int32, _HANDLE, c_char_p),
    "box_start box_fork": (c_int32, _HANDLE, _HANDLE, _HANDLE, _OUT),
    "box_open": (c_int32, _HANDLE, c_char_p, _OUT),
    "ctx_new": (c_int32, _HANDLE, _HANDLE, _OUT),
    "call": (c_int32, _HANDLE, c_char_p, _HANDLE, _HANDLE, _OUT),
    "box_call": (c_int32, _HANDLE, c_char_p, _HANDLE, _OUT),
    "methods": (c_void_p,),
    "fork_inherits": (c_int32, _HANDLE, _OUT),
    "box_decide": (c_int32, _HANDLE, c_uint64, c_uint32, _HANDLE),
}


def _load() -> ctypes.CDLL:
    """The wheel's own copy. A source tree has none, and uses the system's."""
    carried = Path(__file__).with_name("libagentbox.so.0")
    try:
        library = ctypes.CDLL(str(carried) if carried.exists() else carried.name)
    except OSError as error:
        raise ImportError(f"agentbox cannot load its library: {error}") from None
    for names, (result, *arguments) in _SIGNATURES.items():
        for name in names.split():
            function = getattr(library, f"abx_{name}")
            function.restype, function.argtypes = result, arguments
    return library


lib = _load()


def failure(code: int, message: bytes | None = None) -> Error:
    text = message or lib.abx_strerror(code)
    return Error(lib.abx_error_name(code).decode(), text.decode(errors="backslashreplace"))


def to_bytes(data: object, what: str) -> bytes:
    if isinstance(data, str):
        return data.encode(errors="surrogateescape")
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    raise TypeError(f"{what} must be str or bytes, not {type(data).__name__}")


def c_string(text: object, what: str) -> bytes:
    encoded = to_bytes(os.fspath(text) if isinstance(text, os.PathLike) else text, what)
    if b"\0" in encoded:
        raise ValueError(f"{what} must not hold a NUL")
    return encoded


def _take_text(pointer: int | None) -> str:
    if not pointer:
        raise Error("EPROTO", "the library could not give a value as text")
    try:
        return ctypes.string_at(pointer).decode()
    finally:
        lib.abx_free(pointer)


def escape(text: str | bytes) -> str:
    """Makes a guest's text safe to print on a terminal."""
    data = to_bytes(text, "text")
    return _take_text(lib.abx_escape(data, len(data)))


def _plain(item: object, where: str) -> object:
    """`item` in the library's lossless JSON."""
    if isinstance(item, os.PathLike):
        item = os.fspath(item)
    if item is None or isinstance(item, int | float) or isinstance(item, str) and item.isascii():
        return item
    if isinstance(item, str | bytes | bytearray):
        return {"$bytes": to_bytes(item, where).hex()}
    if isinstance(item, Mapping):
        return {key: _plain(each, f"'{key}'") for key, each in item.items() if each is not None}
    if isinstance(item, list | tuple):
        return [_plain(each, f"an item of {where}") for each in item]
    raise TypeError(f"{where} cannot be a {type(item).__name__}")


@contextmanager
def value(options: Mapping[str, object]) -> Iterator[int]:
    """An abx_value for the time of a call. Keys whose value is None are left out."""
    text = json.dumps(_plain(options, "the options"), allow_nan=False).encode()
    pointer = lib.abx_value_from_json(text, len(text))
    try:
        if lib.abx_value_error(pointer):
            raise ValueError(
                "the options hold a number that is too large, or a key that is not text")
        yield pointer
    finally:
        lib.abx_value_free(pointer)


def milliseconds(duration: object, what: str) -> int:
    """`duration` is a number of seconds, or a string such as "10min"."""
    parsed = c_uint64()
    if isinstance(duration, int | float) and 0 < duration < math.inf:
        return math.ceil(duration * 1000)
    if isinstance(duration, str) and duration.isprintable() and lib.abx_parse_duration(
            duration.encode(), ctypes.byref(parsed)) == 0:
        return parsed.value
    raise ValueError(f'{what} must be a positive number of seconds, or such as "10min"')


def _revive(fields: dict[str, Any]) -> object:
    if len(fields) == 1 and "$bytes" in fields:
        return bytes.fromhex(fields["$bytes"]).decode(errors="surrogateescape")
    return fields


_decoder = json.JSONDecoder(object_hook=_revive)


def from_value(pointer: int | None) -> Any:
    """Bytes that are not UTF-8 become surrogate escapes, as in os.listdir()."""
    return _decoder.decode(_take_text(lib.abx_value_to_json(pointer, 1))) if pointer else None


def methods() -> dict[str, dict[str, Any]]:
    """Describes each method that the library has, as abx_methods() does."""
    pointer = lib.abx_methods()
    try:
        return dict(from_value(pointer))
    finally:
        lib.abx_value_free(pointer)


def fork_inherits(**options: object) -> bool:
    problem = c_void_p()
    with value(options) as given:
        code = lib.abx_fork_inherits(given, problem)
    if code < 0:
        raise failure(code, _take_text(problem.value).encode())
    return bool(code)
