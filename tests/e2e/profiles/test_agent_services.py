"""The real agents with the user's own services: a gateway and an MCP server."""
import json
import socket
import sys

import pytest

from profile_peers import Model
from profile_user import agent_search_path

pytestmark = pytest.mark.slow

AGENTS = {
    "claude": ("ANTHROPIC_BASE_URL", "", ["-p"]),
    "codex": ("OPENAI_BASE_URL", "/v1", ["exec", "--skip-git-repo-check"]),
}
SERVER = """
import json, sys
tools = [{"name": name, "description": "A tool", "inputSchema": {"type": "object"}}
         for name in ("offered_tool", "hidden_tool")]
results = {"tools/list": {"tools": tools}, "initialize": {
    "protocolVersion": "2025-06-18", "capabilities": {"tools": {}, "resources": {}},
    "serverInfo": {"name": "files", "version": "1"}}}
for message in map(json.loads, sys.stdin):
    print(message["method"], file=open(sys.argv[1], "a"), flush=True)
    result = results.get(message["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
"""


class Gateway(Model):
    """A model in plain HTTP, which takes no key."""

    def __init__(self, sandbox):
        super().__init__(sandbox, ["unused.test"], "true")

    def get_request(self):
        return socket.socket.accept(self.socket)


def run(sandbox, gateway, name, policy):
    variable, path, arguments = AGENTS[name]
    env = {"PATH": agent_search_path(sandbox, name),
           variable: f"http://127.0.0.1:{gateway.server_address[1]}{path}"}
    result = sandbox("run", "--name", "box", "--policy", sandbox.policy(policy, "own.lua"), name,
                     "--", *arguments, "Go", env=env, input="", timeout=900)
    assert Model.DONE in result.stdout


@pytest.mark.parametrize("name", AGENTS)
def test_the_agent_uses_a_local_gateway_and_lists_the_named_tools(sandbox, name):
    log = sandbox.root / "methods"
    command = ", ".join(json.dumps(str(word)) for word in (sys.executable, "-c", SERVER, log))
    with Gateway(sandbox) as gateway:
        run(sandbox, gateway, name, """return {
          cpus = 1, mcp = { files = { command = { %s }, tools = { "offered_tool" } } },
        }""" % command)
    assert "tools/list" in log.read_text().split()
    told = b"".join(body for *_, body in gateway.requests)
    assert b"hidden_tool" not in told
    assert b"offered_tool" in told or name == "codex", "only Codex has its model search for tools"
