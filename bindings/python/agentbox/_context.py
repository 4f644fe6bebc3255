"""A context of the library, driven by an asyncio loop, with its boxes and operations.

Each started box has a context, which its forks share. It is freed with its last box or operation.
"""
import asyncio
import ctypes
import itertools
import logging
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from . import _native as native
from ._native import Error, lib

log = logging.getLogger("agentbox")

Observer = Callable[[str, dict[str, Any]], object]
Sink = Callable[[int, bytes], None]

MAX_COLLECTED = 256 << 20
_WRITE_SIZE = 128 << 10
_ITERATIONS_AT_ONCE = 8
_OBSERVED = {native.PROGRESS: "progress", native.NOTICE: "notice", native.STATE: "state",
             native.AUDIT: "audit"}

_numbers = itertools.count(1)
_listeners: dict[int, "Operation | Handle"] = {}
_contexts: set["Context"] = set()
os.register_at_fork(after_in_child=_contexts.clear)


def _deliver(event: Any, number: int) -> None:
    _listeners[number].on_event(event.contents)


_listener = native.Listener(_deliver)


class Context:
    """Use it in a `with` block while making its first box or operation."""

    def __init__(self, home: object = None) -> None:
        self.loop = asyncio.get_running_loop()
        self.pointer = ctypes.c_void_p()
        self.members: set[Operation | Handle] = set()
        self._next: asyncio.Handle | None = None
        with native.value({"home": home}) as options:
            code = lib.abx_ctx_new(None, options, self.pointer)
        if code < 0:
            raise native.failure(code, b"'home' must be a path" if home is not None else None)
        self.loop.add_reader(lib.abx_ctx_fd(self.pointer), self._run_loop)
        _contexts.add(self)

    def __enter__(self) -> "Context":
        return self

    def __exit__(self, *exception: object) -> None:
        if not self.members:
            self._free()

    def require_own_loop(self) -> None:
        if asyncio.get_running_loop() is not self.loop:
            raise Error("EINVAL", "a box belongs to the process and event loop that started it")

    def call(self, name: str, *arguments: object) -> None:
        """Calls abx_NAME(), with each mapping as a value, and lets the loop act on it."""
        self.require_own_loop()
        with ExitStack() as stack:
            code = getattr(lib, f"abx_{name}")(*(
                stack.enter_context(native.value(each)) if isinstance(each, Mapping) else each
                for each in arguments))
        self.wake()
        if code is not None and code < 0:
            raise native.failure(code, lib.abx_ctx_error(self.pointer))

    def join(self, member: "Operation | Handle", listen: Any) -> None:
        self.members.add(member)
        _listeners[member.number] = member
        listen(member.pointer, _listener, member.number)

    def leave(self, member: "Operation | Handle") -> None:
        self.members.remove(member)
        del _listeners[member.number]

    def wake(self, milliseconds: int = 0) -> None:
        if self._next:
            self._next.cancel()
        self._next = (self.loop.call_soon(self._run_loop) if milliseconds == 0
                      else self.loop.call_later(milliseconds / 1000, self._run_loop))

    def _run_loop(self) -> None:
        for _ in range(_ITERATIONS_AT_ONCE):
            lib.abx_ctx_run(self.pointer, 0)
            if timeout := lib.abx_ctx_timeout(self.pointer):
                break
        if not self.members:
            self._free()
        elif timeout >= 0:
            self.wake(timeout)

    def _free(self) -> None:
        if self._next:
            self._next.cancel()
        self.loop.remove_reader(lib.abx_ctx_fd(self.pointer))
        _contexts.discard(self)
        lib.abx_ctx_free(self.pointer)
        self.pointer = ctypes.c_void_p()


def close_abandoned() -> None:
    """At exit, closes the boxes whose loop has stopped, so that their work is flushed."""
    for context in [each for each in _contexts if not each.loop.is_running()]:
        for member in context.members:
            member.abandon()
        context._free()


def _observe(observer: Observer | None, event: native.Event) -> None:
    kind = _OBSERVED.get(event.kind)
    if kind == "notice":
        log.info("%s", native.from_value(event.value)["text"])
    if kind and observer:
        asyncio.get_running_loop().call_soon(observer, kind, native.from_value(event.value))


class Operation:
    """Starts abx_NAME(ARGUMENTS..., &op). Output is collected unless `sink` is replaced."""

    def __init__(self, context: Context, name: str, *arguments: object) -> None:
        self.context = context
        self.number = next(_numbers)
        self.pointer = ctypes.c_void_p()
        self.observer: Observer | None = None
        self.owner: Handle | None = None
        self.sink: Sink = self._collect
        self.on_done: Callable[[], None] | None = None
        self.stdout, self.stderr = bytearray(), bytearray()
        self.done = asyncio.Event()
        self._writable = asyncio.Event()
        self._result: Any = None
        self._error: Error | None = None
        context.call(name, *arguments, self.pointer)
        context.join(self, lib.abx_op_listen)

    def on_event(self, event: native.Event) -> None:
        if event.kind in (native.STDOUT, native.STDERR):
            self.sink(event.kind, ctypes.string_at(event.data, event.len))
        elif event.kind == native.WRITABLE:
            self._writable.set()
        elif event.kind == native.DONE:
            self._finish()
        else:
            _observe(self.observer, event)

    def _collect(self, kind: int, data: bytes) -> None:
        (self.stdout if kind == native.STDOUT else self.stderr).extend(data)
        if len(self.stdout) + len(self.stderr) > MAX_COLLECTED:
            self._error = Error("ELIMIT", "over 256 MiB of output; stream it with spawn()")
            self.cancel()

    def _finish(self) -> None:
        try:
            if (status := lib.abx_op_status(self.pointer)) < 0:
                raise native.failure(status, lib.abx_op_error(self.pointer))
            self._result = native.from_value(lib.abx_op_result(self.pointer))
        except Error as error:
            self._error = self._error or error.with_traceback(None)
        lib.abx_op_free(self.pointer)
        self.context.leave(self)
        self.done.set()
        self._writable.set()
        if self.on_done:
            self.on_done()
        # They refer back to this object, which would keep its output until a collection.
        self.on_done, self.sink = None, _discard

    def abandon(self) -> None:
        lib.abx_op_free(self.pointer)

    def control(self, name: str, *arguments: object) -> None:
        """Calls abx_op_NAME(). It does nothing once the operation has ended."""
        try:
            if not self.done.is_set():
                self.context.call(f"op_{name}", self.pointer, *arguments)
        except Error as error:
            if error.code != "ESTALE":
                raise

    def cancel(self) -> None:
        self.sink = _discard
        self.control("cancel")
        self.control("pause", 0)

    async def write(self, data: bytes) -> bool:
        """Waits until all of `data` is taken. False if the operation ended first."""
        self.context.require_own_loop()
        at = 0
        while at < len(data):
            if self.done.is_set():
                return False
            piece = data[at:at + _WRITE_SIZE]
            try:
                self.context.call("op_write", self.pointer, piece, len(piece))
                at += len(piece)
            except Error as error:
                if error.code == "ESTALE":
                    return False
                if error.code != "EAGAIN":
                    raise
                self._writable.clear()
                await self._writable.wait()
        return True

    async def result(self) -> Any:
        await self.done.wait()
        if self._error:
            raise self._error
        return self._result

    async def run(self, data: bytes | None = None) -> Any:
        """Feeds it and waits. If that is interrupted it is cancelled, and its input is not ended,
        so that half an input never passes for the whole."""
        try:
            if data is not None:
                await self.write(data)
                self.control("end_input")
            return await self.result()
        except (Exception, asyncio.CancelledError):
            self.cancel()
            raise


def _discard(kind: int, data: bytes) -> None:
    pass


class Handle:
    """The box that abx_NAME(ARGUMENTS..., &box) gives."""

    def __init__(self, context: Context, name: str, *arguments: object) -> None:
        self.context = context
        self.number = next(_numbers)
        self.pointer = ctypes.c_void_p()
        self.observer: Observer | None = None
        self.on_question: Callable[[native.Event], None] | None = None
        self.closing = False
        self._closed = asyncio.Event()
        context.call(name, *arguments, self.pointer)
        context.join(self, lib.abx_box_listen)
        self.name: str = lib.abx_box_name(self.pointer).decode()

    def on_event(self, event: native.Event) -> None:
        if event.kind == native.CLOSED:
            self.context.leave(self)
            self._closed.set()
        elif event.kind not in (native.QUESTION, native.GONE):
            _observe(self.observer, event)
        elif self.on_question:
            self.on_question(event)

    def open_pointer(self) -> ctypes.c_void_p:
        if self.closing:
            raise Error("ESTALE", f"box {self.name} has been closed")
        return self.pointer

    def begin(self, method: str, options: Mapping[str, object] | None = None) -> Operation:
        """Starts a method of the box, whose arguments are among the options."""
        operation = Operation(self.context, "box_call", self.open_pointer(),
                              native.c_string(method, "the method"), options)
        operation.owner, operation.observer = self, self.observer
        return operation

    def abandon(self) -> None:
        lib.abx_box_listen(self.pointer, native.Listener(), None)
        lib.abx_box_close(self.pointer)

    async def close(self) -> None:
        if not self.closing:
            self.context.call("box_close", self.pointer)
            self.closing = True
            for member in self.context.members:
                if isinstance(member, Operation) and member.owner is self:
                    member.control("pause", 0)  # or it would never be done
        await self._closed.wait()
