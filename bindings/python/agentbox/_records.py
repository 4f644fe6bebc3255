"""What calls take and give, for both the blocking and the asyncio interface."""
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, Self, TypedDict

StrPath = str | os.PathLike[str]
Data = str | bytes | bytearray | memoryview
Command = str | Sequence[StrPath | bytes]
"""A program and its arguments, or one string for `sh -c`."""


class ExecOptions(TypedDict, total=False):
    env: Mapping[str, str] | None
    cwd: StrPath | None
    user: str | None
    timeout: float | str | None
    """Seconds, after which the command and its children end with status 124."""
    tty: bool
    rows: int
    columns: int
    entrypoint: bool


class ExportOptions(TypedDict, total=False):
    paths: Sequence[StrPath] | None
    risky: Sequence[StrPath] | None
    """Take these despite their risks."""
    overwrite: Sequence[StrPath] | None
    """In a conflict, take the box's version of these."""
    dry_run: bool


@dataclass(frozen=True)
class Record:
    @classmethod
    def of(cls, values: Mapping[str, Any], **more: Any) -> Self:
        """Leaves out the keys that a newer library has added."""
        known = {field.name: values[field.name] for field in fields(cls) if field.name in values}
        return cls(**{**known, **more})


@dataclass(frozen=True)
class Result(Record):
    """How a command ended. A status other than 0 is a result, not an error."""

    status: int
    ended: Literal["exit", "signal", "deadline", "not_started"]
    stdout: bytes = b""
    stderr: bytes = b""
    signal: int | None = None
    error: str | None = None
    oom_killed: bool = False
    """A process in the box was killed for lack of memory meanwhile."""


@dataclass(frozen=True)
class Reply:
    """What a call by name gives: the method's result, and the bytes that it yielded."""

    result: Any
    output: bytes


@dataclass(frozen=True)
class Change(Record):
    path: str
    change: Literal["added", "modified", "deleted", "renamed", "mode"]
    type: Literal["file", "link"]
    size: int
    binary: bool
    added: int
    removed: int
    risks: list[str]
    conflict: bool
    old_path: str | None = None
    conflict_reason: str | None = None


@dataclass(frozen=True)
class Applied(Record):
    path: str
    change: str
    merged: bool
    old_path: str | None = None


@dataclass(frozen=True)
class Held(Record):
    path: str
    change: str
    why: Literal["risk", "conflict", "policy", "stale"]
    reason: str


@dataclass(frozen=True)
class Exported(Record):
    applied: list[Applied]
    held: list[Held]


@dataclass(frozen=True)
class Port(Record):
    host_port: int
    port: int


@dataclass(frozen=True)
class Snapshot(Record):
    tag: str
    created: int
    size: int
    memory: bool
