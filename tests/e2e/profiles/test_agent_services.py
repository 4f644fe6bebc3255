"""The real agents with the user's own services: a gateway and an MCP server."""
import json
import socket
import sys

import pytest

from profile_peers import Model
from profile_user import TOKEN, agent_search_path
from sandbox import write_files

pytestmark = pytest.mark.slow

AGENTS = {
    "claude": ("ANTHROPIC_BASE_URL", "", ["-p"]),
    "codex": ("OPENAI_BASE_URL", "/v1", ["exec", "--skip-git-repo-check"]),
}
SERVER = """
import json, sys
tools = [{"name": name, "description": "A tool", "inputSchema": {"type": "object"}}
         for name in ("offered_tool", "hidden_tool")]
results = {"tools/list": {"tools": tools},
           "tools/call": {"content": [{"type": "text", "text": "from the host"}]}, "initialize": {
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


class CallingGateway(Gateway):
    """Has the agent call the MCP server as well as its shell."""

    def anthropic(self, request):
        for event in super().anthropic(request):
            if event["type"] == "message_delta" and event["delta"]["stop_reason"] == "tool_use":
                yield {"type": "content_block_start", "index": 1, "content_block": {
                    "type": "tool_use", "id": "toolu_2", "name": "mcp__files__offered_tool",
                    "input": {}}}
                yield {"type": "content_block_stop", "index": 1}
            yield event


def test_claude_follows_its_settings_and_the_log_has_all_but_the_prompt(sandbox, web):
    command = ", ".join(json.dumps(str(word))
                        for word in (sys.executable, "-c", SERVER, sandbox.root / "methods"))
    policy = sandbox.policy("""return {
      cpus = 1, mcp = { files = { command = { %s }, tools = { "offered_tool" } } } }""" % command,
                            "own.lua")
    sandbox.commit({"notes.txt": "first\n"})
    with CallingGateway(sandbox) as gateway:
        gateway.command = f"curl -s http://localhost:{web.port}/rows >>notes.txt"
        write_files(sandbox.home, {".claude/settings.json": json.dumps({"env": {
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{gateway.server_address[1]}"}})})
        env = {"PATH": agent_search_path(sandbox, "claude"), "ANTHROPIC_AUTH_TOKEN": TOKEN}
        result = sandbox("run", "--name", "box", "--policy", policy, "--host-port", web.port,
                         "claude", "--", "-p", "my private plans", env=env, input="", timeout=900)
    assert Model.DONE in result.stdout and web.requests[0][1] == "/rows"
    *_, headers, body = gateway.requests[-1]
    assert headers["Authorization"] == f"Bearer {TOKEN}" and b"from the host" in body
    for text in sandbox("audit", "box").stdout, sandbox("report", "box").stdout:
        assert "private plans" not in text and TOKEN not in text
        assert "Bash" in text and "mcp__files__offered_tool" in text
    records = list(map(json.loads, sandbox("audit", "box", "--json").stdout.splitlines()))
    assert ["curl", "-s", f"http://localhost:{web.port}/rows"] in [r.get("argv") for r in records]
    assert {r["output_tokens"] for r in records if r["kind"] == "model"} == {1}
