"""The keywords of start(), sorted into policy layers, hooks and options of abx_box_start()."""
import ctypes
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict

from . import _hooks
from . import _native as native
from ._context import Observer
from ._native import lib
from ._records import StrPath

METHODS = native.methods()
_START_OPTIONS = {**METHODS["start"]["options"], **METHODS["fork"]["options"]}


class BaseSettings(TypedDict, total=False):
    # Layers of policy, in the order in which they apply.
    project: StrPath | None
    policy: StrPath | None
    lua: str | None
    # The last layer: the keys of a policy's table.
    use: Sequence[str | Mapping[str, Any]]
    image: str | Mapping[str, Any]
    entrypoint: Sequence[str]
    command: Sequence[str]
    user: str
    cpus: int
    memory: int | str
    disk: int | str
    timeout: float | str
    docker: bool
    env: Mapping[str, str]
    files: Mapping[str, str]
    workspace: StrPath | Mapping[str, Any] | bool | None
    mounts: Mapping[str, StrPath]
    tools: Sequence[StrPath]
    volumes: Mapping[str, str | Mapping[str, Any]]
    ports: Sequence[str]
    allow: Sequence[str | Mapping[str, Any]]
    deny: Sequence[str | Mapping[str, Any]]
    default: str
    toolchains: bool
    offline: bool
    no_secrets: bool
    untrusted: bool
    setup: Mapping[str, Any]
    ca: Sequence[StrPath]
    proxy: str | bool
    secrets: Mapping[str, Mapping[str, Any]]
    logins: Mapping[str, Mapping[str, Any]]
    risks: Mapping[str, str | bool]
    # How the box is started.
    home: StrPath | None
    name: str | None
    new: bool
    name_hint: str
    keep: bool
    dedicated: bool
    folder: StrPath
    allow_broad_workspace: bool
    await_approval: bool
    audit: StrPath
    pcap: StrPath
    sync: bool
    learn: bool
    vmm: str
    accel: str
    require_jail: bool
    kernel: StrPath
    login: str
    hang_timeout_ms: int
    on_event: Observer | None


def _check(code: int, what: str) -> None:
    if code < 0:
        raise native.failure(code, f"{what}: ".encode() + lib.abx_strerror(code))


class Plan:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        table = {key: item for key, item in settings.items() if item is not None}
        self.home = table.pop("home", None)
        self.options = {key: table.pop(key) for key in _START_OPTIONS if key in table}
        self.functions: dict[str, Callable[..., Any]] = {
            key: table.pop(key) for key in (*_hooks.NAMES, "on_ask", "on_event") if key in table}
        for key, function in self.functions.items():
            if not callable(function):
                raise TypeError(f"{key} must be a function")
        for key, item in table.items():
            if callable(item):
                raise TypeError(f"'{key}' is not a hook; those are {', '.join(_hooks.NAMES)}")
        self.observer: Observer | None = self.functions.pop("on_event", None)
        self.keys = list(table)
        self._project, self._file, self._lua = (
            table.pop(key, None) for key in ("project", "policy", "lua"))
        if isinstance(table.get("workspace"), str | os.PathLike):
            table["workspace"] = {"path": table["workspace"]}
        self._table = table

    @contextmanager
    def config(self) -> Iterator[ctypes.c_void_p]:
        config = ctypes.c_void_p()
        _check(lib.abx_config_new(config), "the policy")
        try:
            self._add_layers(config)
            yield config
        finally:
            lib.abx_config_free(config)

    def _add_layers(self, config: ctypes.c_void_p) -> None:
        if self._project is not None:
            folder = native.c_string(self._project, "project")
            _check(lib.abx_config_add_project(config, folder, None), "project")
        if self._file is not None:
            _check(lib.abx_config_add_file(config, native.c_string(self._file, "policy")), "policy")
        if self._lua is not None:
            source = native.to_bytes(self._lua, "lua")
            _check(lib.abx_config_add_lua(config, b"lua", source, len(source)), "lua")
        with native.value(self._table) as table:
            _check(lib.abx_config_add(config, b"agentbox.start", table), "the settings")
        for name in _hooks.NAMES:
            if name in self.functions:
                _check(lib.abx_config_add_hook(config, name.encode()), name)
