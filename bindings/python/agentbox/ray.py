"""Maps tasks over a Ray cluster, each in a box of its own. Ray does the scheduling."""
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, Unpack

import ray

from ._blocking import Box, Settings, start
from ._records import Change

__all__ = ["Outcome", "map"]

Item = TypeVar("Item")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Outcome(Generic[Value]):
    """What one task gave: its value and changes, or else an error."""

    value: Value | None = None
    patch: bytes = b""
    """For `git apply`. It lacks what on_export denies, but not what `changes` marks as risky."""
    changes: tuple[Change, ...] = ()
    node: str | None = None
    """The id of the Ray node that ran it."""
    error: Exception | None = None


def _run(task: Callable[[Box, Item], Value], item: Item, settings: Settings) -> Outcome[Value]:
    node = ray.get_runtime_context().get_node_id()
    with start(**settings) as box:
        value = task(box, item)
        if not (box.inspect()["settings"].get("workspace") or {}).get("path"):
            return Outcome(value, node=node)
        changes = box.changes()
        return Outcome(value, changes.patch(allowed_only=True), tuple(changes), node)


def _outcome(reference: Any) -> Outcome[Any]:
    try:
        outcome: Outcome[Any] = ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        return Outcome(error=error.cause)
    except ray.exceptions.RayError as error:
        return Outcome(error=error)
    return outcome


def map(task: Callable[[Box, Item], Value], items: Iterable[Item], *, retries: int = 3,
        settings_for: Callable[[Item], Settings] | None = None,
        ray_options: Mapping[str, Any] | None = None,
        **settings: Unpack[Settings]) -> list[Outcome[Value]]:
    """Calls task(box, item) for each item, on some node and in a fresh box, and gives the outcomes
    in order. A task whose worker or node is lost starts again, up to `retries` times; one that
    raises does not. Paths and secrets in the settings are those of the worker."""
    remote = ray.remote(_run)
    references = []
    try:
        for item in items:
            own: Settings = {**settings, **(settings_for(item) if settings_for else {})}
            if own.get("name"):
                raise ValueError("a task's box cannot have a name, since a retry would resume it")
            options = {"num_cpus": own.get("cpus", 1), "max_retries": retries}
            options.update(ray_options or {})
            references.append(remote.options(**options).remote(task, item, own))
        return [_outcome(reference) for reference in references]
    except BaseException:
        for reference in references:
            ray.cancel(reference)
        raise
