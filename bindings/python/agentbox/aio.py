"""Boxes for asyncio. They run on the caller's event loop, and cancelling a call ends its work."""
import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, Generic, Literal, Self, TypeVar, Unpack, cast, overload

from . import _native as native
from ._context import MAX_COLLECTED, Context, Handle, Observer, Operation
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
    run_on_loop,
)
from ._native import Error
from ._records import (
    Applied,
    Change,
    Command,
    Data,
    ExecOptions,
    Exported,
    ExportOptions,
    Held,
    Port,
    Reply,
    Result,
    Snapshot,
    StrPath,
)
from ._settings import METHODS, BaseSettings, Plan

__all__ = ["Box", "Changes", "File", "Input", "Opening", "Process", "Request", "Settings",
           "call", "list_boxes", "open", "start"]

_STREAM_LIMIT = 1 << 20


class Request(BaseRequest):
    async def body(self, limit: int = MAX_BODY) -> tuple[bytes, bool]:
        """The first `limit` bytes, and whether they are all. Test that before trusting a search."""
        return await self._call.body(limit)


class File(BaseFile):
    async def content(self, limit: int = MAX_BODY) -> tuple[bytes, bool]:
        """The first `limit` bytes, and whether they are all."""
        return await self._call.body(limit)


_Reply = Answer | Awaitable[Answer]


class Settings(BaseSettings, total=False):
    on_dns: Callable[[Lookup], _Reply] | None
    on_connect: Callable[[Connection], _Reply] | None
    on_request: Callable[[Request], _Reply] | None
    on_response: Callable[[Request, Response], _Reply] | None
    on_export: Callable[[File], _Reply] | None
    on_ask: Callable[[Question], _Reply] | None


_Resource = TypeVar("_Resource", "Box", "Process")


class Opening(Coroutine[Any, Any, _Resource], Generic[_Resource]):
    """Await it, or use it in `async with`, which closes what it gives."""

    def __init__(self, coroutine: Coroutine[Any, Any, _Resource]) -> None:
        self._coroutine: Coroutine[Any, Any, _Resource] = coroutine

    def __await__(self) -> Generator[Any, None, _Resource]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> _Resource:
        self._resource: _Resource = await self._coroutine
        return self._resource

    async def __aexit__(self, *exception: object) -> None:
        await self._resource.close()


class Input:
    """A running command's stdin."""

    def __init__(self, operation: Operation) -> None:
        self._operation = operation
        self._lock = asyncio.Lock()

    async def write(self, data: Data) -> None:
        """Waits until there is room. BrokenPipeError if the command has ended."""
        data = native.to_bytes(data, "input")
        async with self._lock:
            if not await self._operation.write(data):
                raise BrokenPipeError("the command has ended")

    def close(self) -> None:
        self._operation.control("end_input")


class _Valve:
    """What a StreamReader needs of a transport. The command is held while any reader is full."""

    def __init__(self, operation: Operation, full: set["_Valve"]) -> None:
        self._operation, self._full = operation, full

    def pause_reading(self) -> None:
        self._full.add(self)
        if not (self._operation.owner and self._operation.owner.closing):
            self._operation.control("pause", 1)

    def resume_reading(self) -> None:
        self._full.discard(self)
        self._operation.control("pause", bool(self._full))


class Process:
    """A running command. As with pipes, it stalls when either output is left unread for long."""

    def __init__(self, operation: Operation) -> None:
        self._operation = operation
        self.stdin = Input(operation)
        self.stdout = asyncio.StreamReader(_STREAM_LIMIT)
        self.stderr = asyncio.StreamReader(_STREAM_LIMIT)
        readers = {native.STDOUT: self.stdout, native.STDERR: self.stderr}
        full: set[_Valve] = set()
        for reader in readers.values():
            reader.set_transport(cast(asyncio.Transport, _Valve(operation, full)))

        def end() -> None:
            for reader in readers.values():
                reader.feed_eof()

        operation.sink = lambda kind, data: readers[kind].feed_data(data)
        operation.on_done = end

    async def wait(self) -> Result:
        """Waits for its end. The output stays in the streams."""
        return Result.of(await self._operation.result())

    async def communicate(self, input: Data = b"") -> Result:
        """Sends the last input, and waits. The result has the output that was not yet read."""
        data = native.to_bytes(input, "input")
        result, stdout, stderr = await asyncio.gather(
            self._operation.run(data), self._rest(self.stdout), self._rest(self.stderr))
        return Result.of(result, stdout=stdout, stderr=stderr)

    async def _rest(self, reader: asyncio.StreamReader) -> bytes:
        rest = bytearray()
        while data := await reader.read(_STREAM_LIMIT):
            rest += data
            if len(rest) > MAX_COLLECTED:
                self._operation.cancel()
                raise Error("ELIMIT", "over 256 MiB of output; read it in pieces")
        return bytes(rest)

    def send_signal(self, signal: int) -> None:
        """Signals its process group."""
        self._operation.control("signal", _in_range(signal, 1, 64, "a signal"))

    def resize(self, rows: int, columns: int) -> None:
        self._operation.control("resize", _in_range(rows, 0, 65535, "rows"),
                                _in_range(columns, 0, 65535, "columns"))

    async def close(self) -> None:
        """Kills it if it still runs."""
        self._operation.cancel()
        await self._operation.done.wait()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


def _in_range(number: int, lowest: int, highest: int, what: str) -> int:
    if not isinstance(number, int) or not lowest <= number <= highest:
        raise ValueError(f"{what} must be a whole number from {lowest} to {highest}")
    return number


class BaseChanges(Sequence[Change]):
    """One frozen set of changes. `set` is its id; `added` and `removed` count lines."""

    def __init__(self, handle: Handle, result: Mapping[str, Any]) -> None:
        self._handle, self._result = handle, result
        self._files = [Change.of(each) for each in result["files"]]
        self.set: str = result["set"]
        self.added: int = result["added"]
        self.removed: int = result["removed"]

    @overload
    def __getitem__(self, index: int) -> Change: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Change]: ...
    def __getitem__(self, index: int | slice) -> Change | Sequence[Change]:
        return self._files[index]

    def __len__(self) -> int:
        return len(self._files)

    def __repr__(self) -> str:
        return f"<Changes {self.set}: {len(self)} files, +{self.added} -{self.removed}>"


async def _output(operation: Operation) -> bytes:
    await operation.run()
    return bytes(operation.stdout)


async def _reply(operation: Operation) -> Reply:
    return Reply(await operation.run(), bytes(operation.stdout))


class Changes(BaseChanges):
    async def patch(self, paths: Sequence[StrPath] | None = None, *,
                    allowed_only: bool = False) -> bytes:
        """A patch for `git apply`. With `allowed_only`, it lacks what on_export denies."""
        return await _output(self._handle.begin(
            "patch", {"set": self.set, "paths": paths, "allowed_only": allowed_only}))

    async def content(self, path: StrPath, side: Literal["new", "old", "host"] = "new") -> bytes:
        return await _output(self._handle.begin(
            "content", {"set": self.set, "path": path, "side": side}))

    async def export(self, **options: Unpack[ExportOptions]) -> Exported:
        """Applies the set to the workspace, less risks, conflicts and what on_export denies."""
        result = await self._handle.begin("export", {**options, "set": self.set}).run()
        return Exported([Applied.of(each) for each in result["applied"]],
                        [Held.of(each) for each in result["held"]])


class Box:
    """A microVM. Get one from start() or open()."""

    def __init__(self, handle: Handle, hooks: Hooks | None = None) -> None:
        self._handle, self._hooks = handle, hooks
        self.name = handle.name

    def __repr__(self) -> str:
        return f"<Box {self.name}>"

    def _begin_command(self, command: Command, stdin: bool, options: ExecOptions) -> Operation:
        if isinstance(command, str):
            command = ["sh", "-c", command]
        if not isinstance(command, list | tuple):
            raise TypeError("a command is a list of words, or a string for sh -c")
        words = [native.c_string(word, "a word of the command") for word in command]
        all_options: dict[str, object] = {**options, "stdin": stdin}
        if "stdin" in options:
            raise TypeError("give a command its stdin with input=, or use spawn()")
        if (timeout := all_options.pop("timeout", None)) is not None:
            all_options["timeout_ms"] = native.milliseconds(timeout, "timeout")
        return self._handle.begin("exec", {**all_options, "argv": words})

    async def exec(self, command: Command, *, input: Data | None = None,
                   **options: Unpack[ExecOptions]) -> Result:
        """Runs a command, and collects up to 256 MiB of its output."""
        data = None if input is None else native.to_bytes(input, "input")
        operation = self._begin_command(command, data is not None, options)
        result = await operation.run(data)
        return Result.of(result, stdout=bytes(operation.stdout), stderr=bytes(operation.stderr))

    def spawn(self, command: Command, **options: Unpack[ExecOptions]) -> Opening[Process]:
        """Starts a command whose input and output are streams."""
        async def begin() -> Process:
            return Process(self._begin_command(command, True, options))
        return Opening(begin())

    async def read(self, path: StrPath, *, user: str | None = None) -> bytes:
        """A file of the box. A relative path starts at the workspace."""
        return await _output(self._handle.begin(
            "read", {"path": native.c_string(path, "path"), "user": user}))

    async def write(self, path: StrPath, content: Data, *, mode: int | None = None,
                    user: str | None = None) -> None:
        """Replaces a file of the box."""
        data = native.to_bytes(content, "content")
        options = {"path": native.c_string(path, "path"), "mode": mode, "user": user}
        await self._handle.begin("write", options).run(data)

    async def changes(self, paths: Sequence[StrPath] | None = None) -> Changes:
        """Freezes what differs in the workspace."""
        return Changes(self._handle, await self._handle.begin("changes", {"paths": paths}).run())

    async def export(self, **options: Unpack[ExportOptions]) -> Exported:
        """Freezes the changes and exports them."""
        return await (await self.changes(options.get("paths"))).export(**options)

    async def refresh(self) -> dict[str, Any]:
        """Sends the user's edits into the box. Gives `sent` and `conflicts`."""
        return dict(await self._handle.begin("refresh").run())

    async def allow(self, rule: str, *, save: bool = False, setup: bool = False,
                    read_only: bool = False) -> None:
        """`save` keeps it for the project, `setup` makes it the set-up's rule, and `read_only`
        allows only GET and HEAD, with no body."""
        options = {"save": save, "setup": setup, "read_only": read_only}
        await self._handle.begin("allow", {"rule": native.c_string(rule, "rule"), **options}).run()

    async def deny(self, rule: str, *, save: bool = False, setup: bool = False) -> None:
        """Also closes the open connections that the rule covers."""
        options = {"save": save, "setup": setup}
        await self._handle.begin("deny", {"rule": native.c_string(rule, "rule"), **options}).run()

    async def _ports(self, **change: str) -> list[Port]:
        return [Port.of(each) for each in await self._handle.begin("ports", change).run()]

    async def ports(self) -> list[Port]:
        return await self._ports()

    async def publish(self, port: int, host_port: int = 0) -> int:
        """Makes a guest's port reachable on the host's loopback, and gives the host's port."""
        ports = await self._ports(add=f"{host_port}:{port}")
        return host_port or [each.host_port for each in ports if each.port == port][-1]

    async def unpublish(self, port: int) -> None:
        for each in await self._ports():
            if each.port == port:
                await self._ports(remove=f"{each.host_port}:{port}")

    async def set_secret(self, name: str, value: str) -> None:
        options = {"name": native.c_string(name, "name"), "value": native.c_string(value, "value")}
        await self._handle.begin("set_secret", options).run()

    async def snapshot(self, tag: str | None = None, *, replace: bool = False) -> Snapshot:
        return Snapshot.of(
            await self._handle.begin("snapshot", {"tag": tag, "replace": replace}).run())

    async def snapshots(self) -> list[Snapshot]:
        return [Snapshot.of(each) for each in await self._handle.begin("snapshots").run()]

    async def remove_snapshot(self, tag: str) -> None:
        await self._handle.begin("remove_snapshot", {"tag": native.c_string(tag, "tag")}).run()

    async def restore(self, tag: str, *, force: bool = False) -> None:
        """Goes back to a snapshot. Without `force`, it refuses to lose unexported work."""
        await self._handle.begin(
            "restore", {"tag": native.c_string(tag, "tag"), "force": force}).run()

    def fork(self, snapshot: str | None = None, *, inherit: bool | None = None,
             **settings: Unpack[Settings]) -> "Opening[Box]":
        """A new box, as this one is now or was at a snapshot. It has this one's policy and hooks.
        The settings go on top of them, or with `inherit=False` replace them all."""
        plan = Plan({**settings, "snapshot": snapshot, "inherit": inherit})
        return Opening(self._fork(plan, _hooks_of(plan)))

    async def _fork(self, plan: Plan, hooks: Hooks) -> "Box":
        if plan.home is not None:
            raise TypeError("a fork lives in the home of its source")
        inherit = hooks.inherit(self._hooks, plan.options.get("inherit"), plan.keys)
        with plan.config() as config:
            handle = Handle(self._handle.context, "box_fork", self._handle.open_pointer(), config,
                            {**plan.options, "inherit": inherit})
        return await _ready(handle, hooks, plan.observer)

    async def call(self, method: str, /, **options: object) -> Reply:
        """Calls any method of a box by its name, with its arguments among the options."""
        return await _reply(self._handle.begin(method, {**options, "no_input": True}))

    async def inspect(self) -> dict[str, Any]:
        """Its state and settings, as `agentbox inspect` prints them."""
        return dict(await self._handle.begin("inspect").run())

    async def stop(self) -> None:
        """Ends the VM. The changes can still be read and exported."""
        await self._handle.begin("stop").run()

    async def remove(self, *, force: bool = False) -> list[str]:
        """Deletes the box. Without `force`, it refuses to lose unexported work.

        Returns the paths of what else it had made, such as ignored files.
        """
        result = await self._handle.begin("remove", {"force": force}).run()
        return list((result or {}).get("leftovers", []))

    async def close(self) -> None:
        """Stops a box that was started here, and discards it unless it has a name."""
        await self._handle.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


def _hooks_of(plan: Plan) -> Hooks:
    return Hooks(plan.functions, Request, File, run_on_loop)


async def _ready(handle: Handle, hooks: Hooks, observer: Observer | None) -> Box:
    handle.observer = observer
    hooks.serve(handle)
    try:
        await handle.begin("ready").run()
    except (Exception, asyncio.CancelledError):
        await handle.close()
        raise
    return Box(handle, hooks)


async def _start(plan: Plan, hooks: Hooks) -> Box:
    with Context(plan.home) as context, plan.config() as config:
        handle = Handle(context, "box_start", context.pointer, config, plan.options)
    return await _ready(handle, hooks, plan.observer)


def start(**settings: Unpack[Settings]) -> Opening[Box]:
    """Starts a box. It has no workspace and no network unless the settings name them."""
    plan = Plan(settings)
    return Opening(_start(plan, _hooks_of(plan)))


def open(name: str, *, home: StrPath | None = None) -> Opening[Box]:
    """Opens a box that exists, running or stopped. Closing it leaves it as it is."""
    async def begin() -> Box:
        with Context(home) as context:
            return Box(Handle(context, "box_open", context.pointer, native.c_string(name, "name")))
    return Opening(begin())


async def list_boxes(*, home: StrPath | None = None) -> list[dict[str, Any]]:
    """The boxes, as `agentbox ls --json` prints them."""
    return list((await call("list", home=home)).result)


async def call(method: str, /, *, config: Mapping[str, Any] | None = None,
               home: StrPath | None = None, **options: object) -> Reply:
    """Calls any method that needs no box by its name, with its arguments among the options.

    `config` has layers of policy, as the settings of start() do, for a method that takes them.
    """
    plan = Plan(config or {})
    if plan.options or plan.functions or plan.observer or plan.home:
        raise TypeError("config holds only layers of policy")
    has_config = config is not None or METHODS.get(method, {}).get("config")
    with Context(home) as context, plan.config() if has_config else nullcontext() as layers:
        operation = Operation(context, "call", context.pointer,
                              native.c_string(method, "the method"), layers, options)
    return await _reply(operation)
