#!/usr/bin/env python3
"""A small coding agent. The model's loop and its key stay on the host, and each command that it
asks for runs in a box with a copy of the current folder and no network.

usage: harness.py TASK [TEST_COMMAND]
with MODEL_URL (https://HOST/v1/chat/completions), MODEL_NAME and MODEL_KEY set.

The changes are exported if TEST_COMMAND passes. Otherwise they are printed as a patch.
"""
import json
import os
import sys
import urllib.request
from typing import Any

import agentbox

MAX_TURNS = 30
MAX_OUTPUT = 8000
SHELL = {"type": "function", "function": {
    "name": "shell", "description": "Runs a shell command in the project.",
    "parameters": {"type": "object", "properties": {"command": {"type": "string"}},
                   "required": ["command"]}}}


def ask_model(messages: list[Any]) -> Any:
    """Any server with the chat-completions interface."""
    request = urllib.request.Request(
        os.environ["MODEL_URL"],
        json.dumps({"model": os.environ["MODEL_NAME"], "messages": messages,
                    "tools": [SHELL]}).encode(),
        {"Authorization": "Bearer " + os.environ["MODEL_KEY"], "Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=600) as response:
        return json.load(response)["choices"][0]["message"]


def run_tool(box: agentbox.Box, arguments: str) -> str:
    try:
        command = json.loads(arguments)["command"]
        print("$", agentbox.escape(command), file=sys.stderr)
        result = box.exec(command, timeout=120)
    except (ValueError, KeyError, TypeError, agentbox.Error) as error:
        return f"that call failed: {error!r}"
    output = (result.stdout + result.stderr)[-MAX_OUTPUT:].decode(errors="replace")
    return f"status {result.status}\n{output}"


def main(task: str, test: str = "true") -> int:
    messages: list[Any] = [{"role": "user", "content": task}]
    with agentbox.start(workspace=".") as box:
        for _ in range(MAX_TURNS):
            messages.append(reply := ask_model(messages))
            if not reply.get("tool_calls"):
                print(agentbox.escape(reply.get("content") or ""), file=sys.stderr)
                break
            for call in reply["tool_calls"]:
                messages.append({"role": "tool", "tool_call_id": call["id"],
                                 "content": run_tool(box, call["function"]["arguments"])})

        changes = box.changes()
        if box.exec(test, timeout=600).status != 0:
            patch = changes.patch()
            if sys.stdout.isatty():
                patch = "\n".join(map(agentbox.escape, patch.split(b"\n"))).encode()
            sys.stdout.buffer.write(patch)
            return 1
        exported = changes.export()
        for file in exported.applied:
            print("exported", agentbox.escape(file.path))
        for held in exported.held:
            print("held back", agentbox.escape(f"{held.path}: {held.reason}"))
        return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else __doc__)
