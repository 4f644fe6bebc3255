"""The blocking interface: each call waits for its twin in `aio`. Any thread may make it."""
import asyncio
import inspect
import io
from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from . import _thread, aio
from ._hooks import (
    MAX_BODY,
    Answer,
    BaseFile,
    BaseRequest,
    Connection,
    Hooks,
    Lookup,
    Question,
    Response,
)
from ._records import Command, ExecOptions, Reply, StrPath
from ._settings import BaseSettings, Plan
from ._thread import wait

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    @wraps(method)
    def block(self: Any, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return wait(method(self._twin, *arguments, **keywords))
    return block


class Request(BaseRequest):
    def body(self, limit: int = MAX_BODY) -> tuple[bytes, bool]:
        """The first `limit` bytes, and whether they are all. Test that before trusting a search."""
        return wait(self._call.body(limit))


class File(BaseFile):
    def content(self, limit: int = MAX_BODY) -> tuple[bytes, bool]:
        """The first `limit` bytes, and whether they are all."""
        return wait(self._call.body(limit))


class Settings(BaseSettings, total=False):
    on_dns: Callable[[Lookup], Answer] | None
    on_connect: Callable[[Connection], Answer] | None
    on_request: Callable[[Request], Answer] | None
    on_response: Callable[[Request, Response], Answer] | None
    on_export: Callable[[File], Answer] | None
    on_ask: Callable[[Question], Answer] | None


class _Output(io.RawIOBase):
    def __init__(self, twin: asyncio.StreamReader) -> None:
        self._twin = twin

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = wait(self._twin.read(len(buffer)))
        buffer[:len(data)] = data
        return len(data)


class _Input(io.RawIOBase):
    def __init__(self, twin: aio.Input) -> None:
        self._twin = twin

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if self.closed:
            raise ValueError("stdin has been closed")
        data = memoryview(data).tobytes()
        wait(self._twin.write(data))
        return len(data)

    def close(self) -> None:
        if not self.closed:
            super().close()
            _thread.call(self._twin.close)

    def __del__(self) -> None:
        """Collection may come on any thread, and half an input must not pass for the whole."""


class Process:
    """A running command. As with pipes, it stalls when either output is left unread for long."""

    def __init__(self, twin: aio.Process) -> None:
        self._twin = twin
        self.stdin: io.RawIOBase = _Input(twin.stdin)
        self.stdout = io.BufferedReader(_Output(twin.stdout), 1 << 18)
        self.stderr = io.BufferedReader(_Output(twin.stderr), 1 << 18)

    wait = _blocking(aio.Process.wait)
    close = _blocking(aio.Process.close)

    def send_signal(self, signal: int) -> None:
        """Signals its process group."""
        _thread.call(self._twin.send_signal, signal)

    def resize(self, rows: int, columns: int) -> None:
        _thread.call(self._twin.resize, rows, columns)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Changes(aio.BaseChanges):
    def __init__(self, twin: aio.Changes) -> None:
        super().__init__(twin._handle, twin._result)
        self._twin = twin

    patch = _blocking(aio.Changes.patch)
    content = _blocking(aio.Changes.content)
    export = _blocking(aio.Changes.export)


class Box:
    """A microVM. Get one from start() or open()."""

    def __init__(self, twin: aio.Box) -> None:
        self._twin = twin
        self.name = twin.name

    def __repr__(self) -> str:
        return repr(self._twin)

    exec = _blocking(aio.Box.exec)
    read = _blocking(aio.Box.read)
    write = _blocking(aio.Box.write)
    export = _blocking(aio.Box.export)
    refresh = _blocking(aio.Box.refresh)
    allow = _blocking(aio.Box.allow)
    deny = _blocking(aio.Box.deny)
    ports = _blocking(aio.Box.ports)
    publish = _blocking(aio.Box.publish)
    unpublish = _blocking(aio.Box.unpublish)
    set_secret = _blocking(aio.Box.set_secret)
    snapshot = _blocking(aio.Box.snapshot)
    snapshots = _blocking(aio.Box.snapshots)
    remove_snapshot = _blocking(aio.Box.remove_snapshot)
    restore = _blocking(aio.Box.restore)
    call = _blocking(aio.Box.call)
    inspect = _blocking(aio.Box.inspect)
    stop = _blocking(aio.Box.stop)
    remove = _blocking(aio.Box.remove)
    close = _blocking(aio.Box.close)

    def spawn(self, command: Command, **options: Unpack[ExecOptions]) -> Process:
        """Starts a command whose input and output are binary files."""
        return Process(wait(self._twin.spawn(command, **options)))

    def changes(self, paths: Sequence[StrPath] | None = None) -> Changes:
        """Freezes what differs in the workspace."""
        return Changes(wait(self._twin.changes(paths)))

    def fork(self, snapshot: str | None = None, *, inherit: bool | None = None,
             **settings: Unpack[Settings]) -> "Box":
        """A new box, as this one is now or was at a snapshot. It has this one's policy and hooks.
        The settings go on top of them, or with `inherit=False` replace them all."""
        plan, hooks = _plan({**settings, "snapshot": snapshot, "inherit": inherit})
        return Box(wait(self._twin._fork(plan, hooks)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _plan(settings: Mapping[str, Any]) -> tuple[Plan, Hooks]:
    plan = Plan(settings)
    for name, function in plan.functions.items():
        if inspect.iscoroutinefunction(function):
            raise TypeError(f"{name} is a coroutine function, which needs agentbox.aio")
    if plan.observer:
        plan.observer = _thread.in_order(plan.observer)
    return plan, Hooks(plan.functions, Request, File, _thread.hook_runner())


def start(**settings: Unpack[Settings]) -> Box:
    """Starts a box. It has no workspace and no network unless the settings name them."""
    return Box(wait(aio._start(*_plan(settings))))


def open(name: str, *, home: StrPath | None = None) -> Box:
    """Opens a box that exists, running or stopped. Closing it leaves it as it is."""
    return Box(wait(aio.open(name, home=home)))


def list_boxes(*, home: StrPath | None = None) -> list[dict[str, Any]]:
    """The boxes, as `agentbox ls --json` prints them."""
    return wait(aio.list_boxes(home=home))


def call(method: str, /, *, config: Mapping[str, Any] | None = None, home: StrPath | None = None,
         **options: object) -> Reply:
    """Calls any method that needs no box by its name, with its arguments among the options.

    `config` has layers of policy, as the settings of start() do, for a method that takes them.
    """
    return wait(aio.call(method, config=config, home=home, **options))
