"""Python functions as a box's hooks. Only "allow" allows: an exception or another value denies."""
import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal

from . import _native as native
from ._context import Handle, log
from ._native import Error
from ._records import Data

Verdict = Literal["allow", "deny", "ask"]
Answer = Verdict | tuple[Verdict, str] | None
"""A verdict, with or without a reason that the guest may read. None leaves it to the rules."""

NAMES = ("on_dns", "on_connect", "on_request", "on_response", "on_export")
MAX_BODY = 1 << 20
_VERDICTS = {"deny": 0, "allow": 1, "ask": 2, None: 3}


class Headers(Mapping[str, str]):
    """By name, in any letter case. Repeated fields are joined."""

    def __init__(self, fields: dict[str, str]) -> None:
        self._fields = fields

    def __getitem__(self, name: str) -> str:
        return self._fields[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return repr(self._fields)


class Call:
    """One call of a hook."""

    def __init__(self, handle: Handle, question: int) -> None:
        self.handle, self.question = handle, question
        self.options: dict[str, Any] = {}

    async def body(self, limit: int) -> tuple[bytes, bool]:
        if not 0 <= limit < 1 << 63:
            raise ValueError("limit must be a number of bytes")
        operation = self.handle.begin("question_body", {"question": self.question, "max": limit})
        result = await operation.run()
        return bytes(operation.stdout), result["whole"]

    def decide(self, verdict: Verdict | None, options: Mapping[str, object]) -> None:
        self.handle.context.call("box_decide", self.handle.open_pointer(), self.question,
                                 _VERDICTS[verdict], options)


class Subject:
    """What a hook is asked about. All of its fields come from the guest."""

    default: Verdict
    """The rules' verdict."""

    def __init__(self, call: Call, fields: Mapping[str, Any]) -> None:
        vars(self).update(fields)
        if "headers" in fields:
            self.headers = Headers(fields["headers"])
        self._call = call

    def __repr__(self) -> str:
        shown = (f"{name}={item!r}" for name, item in vars(self).items() if name != "_call")
        return f"{type(self).__name__}({', '.join(shown)})"


class Lookup(Subject):
    name: str
    type: str


class Connection(Subject):
    protocol: Literal["tcp", "udp", "icmp"]
    port: int
    host: str | None = None
    address: str | None = None


class Question(Subject):
    """An action whose verdict was "ask". It also has the fields of that action's hook."""

    kind: Literal["dns", "connect", "request", "response", "export"]
    reason: str | None = None


class _Message(Subject):
    headers: Headers

    def set_header(self, name: str, value: str | None) -> None:
        """Replaces a header, or with None removes it."""
        self._call.options.setdefault("set_headers", {})[name] = False if value is None else value


class Response(_Message):
    status: int


class BaseRequest(_Message):
    method: str
    scheme: Literal["http", "https"]
    host: str
    port: int
    path: str
    query: str
    tool: str | None = None

    def respond(self, status: int = 200, headers: Mapping[str, str] | None = None,
                body: Data = b"") -> None:
        """Answers in place of the server, unless a hook denies."""
        self._call.options["respond"] = {
            "status": status, "headers": headers, "body": native.to_bytes(body, "body")}


class BaseFile(Subject):
    path: str
    change: str
    size: int
    risks: list[str]


class Hooks:
    """A box's hooks, by name. `run` calls one; `request` and `file` are what they are given."""

    def __init__(self, functions: Mapping[str, Callable[..., Any]], request: type[BaseRequest],
                 file: type[BaseFile], run: Callable[..., Awaitable[Any]]) -> None:
        self.functions = dict(functions)
        self._run = run
        self._subjects: dict[str, type[Subject]] = {
            "on_dns": Lookup, "on_connect": Connection, "on_request": request,
            "on_response": request, "on_export": file, "on_ask": Question}

    def inherit(self, source: "Hooks | None", asked: bool | None, keys: list[str]) -> bool:
        """Asks the library whether a fork inherits, and if so adds its source's hooks."""
        theirs = source.functions if source else {}
        inherits = native.fork_inherits(inherit=asked, keys=keys,
                                        hooks=list(self.functions), source_hooks=list(theirs))
        if inherits:
            self.functions.update(theirs)
        return inherits

    def serve(self, handle: Handle) -> None:
        tasks: dict[int, asyncio.Task[None]] = {}

        def on_question(event: native.Event) -> None:
            call = Call(handle, event.id)
            if event.kind == native.GONE:
                task = tasks.get(event.id)
                if task and not handle.closing:  # a hook may be what closes it
                    task.cancel()
                return
            try:
                fields = native.from_value(event.value)
            except Error as error:
                call.decide("deny", {"reason": error.message})
                return
            tasks[event.id] = task = asyncio.create_task(self._answer(call, fields))
            task.add_done_callback(lambda _: tasks.pop(call.question, None))

        handle.on_question = on_question

    async def _answer(self, call: Call, fields: dict[str, Any]) -> None:
        name = fields.pop("hook")
        name = "on_ask" if name == "ask" else name
        try:
            call.decide(*await self._consult(name, call, fields))
        except (Exception, asyncio.CancelledError) as error:
            # The guest can read the reason, and an exception may hold anything the program knows.
            with suppress(Error):
                call.decide("deny", {"reason": f"{name} failed"})
            is_gone = isinstance(error, Error) and error.code == "ESTALE"
            if isinstance(error, Exception) and not is_gone:
                log.error("%s failed, so it denies", name, exc_info=error)

    async def _consult(self, name: str, call: Call,
                       fields: dict[str, Any]) -> tuple[Verdict | None, Mapping[str, object]]:
        if name not in self.functions:
            return "deny", {"reason": "the policy says to ask, and there is nobody to ask"}
        arguments = [self._subjects[name](call, fields)]
        if name == "on_response":
            arguments.append(Response(call, {"default": fields["default"], **fields["response"]}))
        answer = await self._run(self.functions[name], *arguments)
        verdict, reason = answer if isinstance(answer, tuple) else (answer, None)
        if verdict not in _VERDICTS:
            raise TypeError(f'{name} returned {answer!r}, not "allow", "deny", "ask" or None')
        return verdict, {**call.options, "reason": reason}


async def run_on_loop(function: Callable[..., Any], *arguments: object) -> object:
    answer = function(*arguments)
    return await answer if inspect.isawaitable(answer) else answer
