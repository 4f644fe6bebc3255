"""Run untrusted programs in microVMs, under a policy.

    with agentbox.start(workspace=".", use=["pip"]) as box:
        if box.exec(["pytest"]).status == 0:
            box.export()

`agentbox.aio` has the same for asyncio, and `agentbox.ray` maps tasks over a Ray cluster.
"""
from . import aio
from ._blocking import Box, Changes, File, Process, Request, Settings, call, list_boxes, open, start
from ._hooks import Answer, Connection, Headers, Lookup, Question, Response, Verdict
from ._native import Error, escape, methods
from ._native import lib as _lib
from ._records import Applied, Change, Exported, Held, Port, Reply, Result, Snapshot

__version__: str = _lib.abx_version().decode()
__all__ = [
    "Answer", "Applied", "Box", "Change", "Changes", "Connection", "Error", "Exported", "File",
    "Headers", "Held", "Lookup", "Port", "Process", "Question", "Reply", "Request", "Response",
    "Result", "Settings", "Snapshot", "Verdict", "aio", "call", "escape", "list_boxes", "methods",
    "open", "start",
]
