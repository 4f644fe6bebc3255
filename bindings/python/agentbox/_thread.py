"""The thread that runs the blocking interface's boxes, so that their network, mounts and ports
work while the program does something else."""
import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from ._context import Observer, close_abandoned, log
from ._native import Error

T = TypeVar("T")

_MAX_HOOKS_AT_ONCE = 64
_MAX_WAITING_EVENTS = 10_000

_lock = threading.Lock()
_running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None


def _loop() -> asyncio.AbstractEventLoop:
    global _running
    with _lock:
        if not _running:
            loop = asyncio.SelectorEventLoop()
            _running = loop, threading.Thread(target=loop.run_forever, name="agentbox", daemon=True)
            _running[1].start()
        if _running[1] is threading.current_thread() or not _running[1].is_alive():
            raise Error("EBUSY", "a blocking call cannot be made on agentbox's thread or at exit")
        return _running[0]


def wait(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs it on the thread. KeyboardInterrupt cancels it."""
    try:
        future = asyncio.run_coroutine_threadsafe(coroutine, _loop())
    except Error:
        coroutine.close()
        raise
    try:
        return future.result()
    finally:
        future.cancel()


def call(function: Callable[..., T], *arguments: object) -> T:
    async def there() -> T:
        return function(*arguments)
    return wait(there())


def hook_runner() -> Callable[..., Coroutine[Any, Any, Any]]:
    """Runs each call of a hook on a thread of a pool, where it may block and may use boxes."""
    pool = ThreadPoolExecutor(_MAX_HOOKS_AT_ONCE, "agentbox-hook")

    def contained(function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return function(*arguments)
        except (SystemExit, KeyboardInterrupt, StopIteration) as error:  # asyncio cannot carry them
            raise RuntimeError("the hook tried to exit") from error

    async def run(function: Callable[..., Any], *arguments: object) -> Any:
        return await asyncio.wrap_future(pool.submit(contained, function, *arguments))

    return run


def in_order(observer: Observer) -> Observer:
    """Calls `observer` on a thread of its own. What it falls too far behind on is dropped."""
    pool = ThreadPoolExecutor(1, "agentbox-events")
    room = threading.Semaphore(_MAX_WAITING_EVENTS)

    def deliver(kind: str, value: dict[str, Any]) -> None:
        room.release()
        try:
            observer(kind, value)
        except Exception:
            log.exception("on_event failed")

    return lambda kind, value: room.acquire(blocking=False) and pool.submit(deliver, kind, value)


@atexit.register
def _close_all() -> None:
    if _running:
        loop, thread = _running
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
    close_abandoned()


def _forget_in_child() -> None:
    global _lock, _running
    _lock, _running = threading.Lock(), None


os.register_at_fork(after_in_child=_forget_in_child)
