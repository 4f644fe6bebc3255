"""`agentbox mcp`, MCP servers inside a box, and the policy that filters tool calls."""
import concurrent.futures
import json
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest

from bindings import tool
from http_peers import Proxy, Scripted, is_sanitized, memory_kib, read_all
from sandbox import AGENTBOX, SOURCE, TIMEOUT, free_port, is_alive, wait_until
from tmux import Tmux

PEER = SOURCE / "tests/e2e/support/mcp_peer.py"
TOOLS = ["run_command", "read_file", "write_file", "list_files", "show_changes"]
META = {"io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {}}


def official_client(sandbox, mode, command, calls, **env):
    result = sandbox.host(sys.executable, PEER, "client", mode, *command, input=json.dumps(calls),
                          env={"PYTHONPATH": str(tool("python-test")), **env})
    return json.loads(result.stdout)


class Session:
    """Speaks to `agentbox mcp` line by line."""

    def __init__(self, sandbox, *args):
        self.child = sandbox.spawn(AGENTBOX, "mcp", *args, stdin=subprocess.PIPE,
                                   stdout=subprocess.PIPE)

    def send(self, message):
        line = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.child.stdin.write(line + b"\r\n")
        self.child.stdin.flush()

    def ask(self, message):
        self.send(message)
        return json.loads(self.child.stdout.readline())

    def call(self, tool, **arguments):
        result = self.ask(call(0, tool, **arguments))["result"]
        return result["isError"], result["content"][0]["text"]


def request(id, method, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": {"_meta": META, **params}}


def call(id, tool, **arguments):
    return request(id, "tools/call", name=tool, arguments=arguments)


@pytest.fixture(scope="module")
def box(module_sandbox):
    module_sandbox.write({"a.txt": "one\n"})
    return module_sandbox.start("served", "--image", "busybox")


@pytest.fixture
def session(box):
    made = Session(box.sandbox, box.name)
    yield made
    made.child.stdin.close()
    assert made.child.wait(TIMEOUT) == 0 and made.child.stdout.read() == b""
    assert box.inspect()["state"] == "running"


def test_the_official_client_works_in_a_box_and_the_user_exports(sandbox, web):
    sandbox.write({"a.txt": "one\n"})
    rule = f"docs.test:80=127.0.0.1:{web.port}"
    command = [AGENTBOX, "mcp", "--image", "busybox", "--allow", rule]
    report = official_client(sandbox, "auto", command, [
        ["run_command", {"command": "cat >>a.txt; wget -qO- docs.test; echo -n no >&2; exit 3",
                         "stdin": "two\n"}],
        ["write_file", {"path": "src/é.txt", "content": "new\n"}],
        ["read_file", {"path": "a.txt"}],
        ["list_files", {}],
        ["show_changes", {}],
        ["run_command", {"command": "wget -qO- other.test"}],
        ["read_file", {"path": str(sandbox.home / ".gitconfig")}],
        ["export", {}],
    ])
    assert (report["version"], report["tools"]) == ("2026-07-28", TOOLS)
    ran, wrote, read, listed, shown, blocked, outside, export = report["results"]
    assert ran == [False, "exit status 3\nstdout:\nhello\nstderr:\nno"]
    assert (wrote[0], read, listed) == (False, [False, "one\ntwo\n"], [False, "a.txt\nsrc/\n"])
    assert shown[1].startswith("modified a.txt +1 -0\nadded src/é.txt +1 -0\n")
    assert "+two" in shown[1]
    assert "bad address" in blocked[1] and outside[0] is True and export[0] == "refused"
    assert (sandbox.project / "a.txt").read_text() == "one\n"
    wait_until(lambda: sandbox.json("ls")[0]["state"] == "stopped")
    sandbox("export", "--yes")
    assert (sandbox.project / "src/é.txt").read_text() == "new\n"


@pytest.mark.slow
def test_the_official_client_with_the_handshake(box):
    report = official_client(box.sandbox, "legacy", [AGENTBOX, "mcp", box.name],
                             [["run_command", {"command": "true"}]])
    assert report == {"version": "2025-11-25", "tools": TOOLS,
                      "results": [[False, "exit status 0\n"]]}


def test_versions(session):
    bare = {"jsonrpc": "2.0", "id": "a", "method": "tools/list"}
    assert session.ask(bare)["error"]["code"] == -32602
    future = {**META, "io.modelcontextprotocol/protocolVersion": "2999-01-01"}
    error = session.ask(request(1, "tools/list", _meta=future))["error"]
    assert error["code"] == -32022 and error["data"]["requested"] == "2999-01-01"
    found = session.ask(request(1, "server/discover"))["result"]
    assert found["supportedVersions"] == error["data"]["supported"]
    assert (found["resultType"], found["capabilities"]) == ("complete", {"tools": {}})
    for asked, agreed in {"2025-03-26": "2025-03-26", "1999-01-01": "2025-11-25"}.items():
        hello = {**bare, "method": "initialize", "params": {"protocolVersion": asked}}
        assert session.ask(hello)["result"]["protocolVersion"] == agreed
    session.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
    listed, pong = session.ask([bare, {**bare, "id": 2, "method": "ping"}])
    assert [each["name"] for each in listed["result"]["tools"]] == TOOLS
    assert pong == {"jsonrpc": "2.0", "id": 2, "result": {}}


def test_wrong_messages_get_errors(session):
    for message, code in [
        (b"{", -32700), (b'"\xff"', -32700), (b"[]", -32600), (b"7", -32600),
        (b" " * (33 << 20), -32600), ({"id": 1, "method": "ping"}, -32600),
        (request(1.5, "ping"), -32600), (request(1, "resources/list"), -32601),
        ({**request(1, "ping"), "params": [1]}, -32602), (request(1, "tools/call"), -32602),
        (request(1, "tools/call", name="list_files", arguments=[]), -32602),
    ]:
        assert session.ask(message)["error"]["code"] == code
    for arguments, words in [
        ({}, "'command' is required"), ({"command": ["ls"]}, "must be a string"),
        ({"command": "a\0b"}, "NUL"), ({"command": "id", "user": "root"}, "no argument 'user'"),
        ({"command": "id", "timeout_seconds": 0}, "from 1 to"),
    ]:
        failed, text = session.call("run_command", **arguments)
        assert failed and words in text
    assert session.call("list_files", path="-missing")[0]
    assert session.call("read_file", path="missing")[0]


def test_long_and_odd_output_is_cut_and_marked(session):
    _, text = session.call("run_command", command="seq 200000; printf '\\033[2J\\377'")
    assert len(text) < 50_000 and "bytes left out" in text
    assert text.endswith("200000\n\x1b[2J\ufffd\n")
    content = "a" + "é" * 40_000
    session.call("write_file", path="/tmp/long", content=content)
    first, _, note = session.call("read_file", path="/tmp/long")[1].partition("\n")
    offset = int(note.strip("]").split()[-1])
    assert first + session.call("read_file", path="/tmp/long", offset=offset)[1] == content
    assert "not text" in session.call("read_file", path="/bin/busybox")[1]
    _, text = session.call("run_command", command="sleep 600", timeout_seconds=1)
    assert "ended after 1 s" in text


def test_a_cancelled_call_is_ended_and_never_answered(session):
    def sleeps():
        return "status 0" in session.call("run_command", command="pidof sleep")[1]

    session.send(call("slow", "run_command", command="sleep 600"))
    wait_until(sleeps)
    session.send({"jsonrpc": "2.0", "method": "notifications/cancelled",
                  "params": {"requestId": "slow"}})
    wait_until(lambda: not sleeps())


def test_the_model_cannot_change_the_set_that_the_user_saw(box, session):
    session.call("write_file", path="a.txt", content="seen\n")
    box.sandbox("diff", box.name)
    for number in range(12):
        session.call("write_file", path="a.txt", content=f"unseen {number}\n")
        assert f"+unseen {number}" in session.call("show_changes")[1]
    box.sandbox("export", box.name, "--yes", status=1)
    assert (box.sandbox.project / "a.txt").read_text() == "seen\n"


def test_a_box_that_cannot_be_served_ends_the_server(box, sandbox):
    assert "--offline cannot apply" in box.sandbox("mcp", "--offline", box.name, status=125).stderr
    assert "no box called" in sandbox("mcp", "nothing", status=125).stderr
    sandbox.write({"agentbox.lua": "return {}"})
    assert "trust" in sandbox("mcp", status=125).stderr
    assert Session(sandbox).child.wait(TIMEOUT) == 125
    assert sandbox.json("ls") == []


@pytest.mark.slow
def test_work_outlives_a_killed_server_and_is_served_again(sandbox):
    session = Session(sandbox, "--image", "busybox")
    session.call("write_file", path="a.txt", content="kept")
    session.child.send_signal(signal.SIGKILL)
    wait_until(lambda: sandbox.json("ls")[0]["state"] == "stopped")
    result = sandbox("mcp", "project", input=json.dumps(call(1, "read_file", path="a.txt")))
    assert json.loads(result.stdout)["result"]["content"][0]["text"] == "kept"
    assert sandbox.json("ls")[0]["state"] == "stopped"


@pytest.mark.slow
def test_an_untrusted_stdio_server_sees_only_its_box(sandbox):
    sandbox.write({"a.txt": "one\n", "server.py": PEER.read_text()})
    command = [AGENTBOX, "run", "--rm", "--offline", "-i", "-v", f"{tool('python-test')}:/sdk",
               "-e", "PYTHONPATH=/sdk", "--", "python3", "server.py", "stdio"]
    report = official_client(sandbox, "legacy", command, [
        ["read", {"path": "a.txt"}], ["read", {"path": str(sandbox.home / ".gitconfig")}],
        ["delete", {"path": "a.txt"}]])
    read, outside, deleted = report["results"]
    assert (read, outside[0], deleted) == ([False, "one\n"], True, [False, "deleted"])
    assert (sandbox.project / "a.txt").exists()


def filtering(sandbox, port):
    return sandbox.policy("""return {
      mcp = { files = { url = "http://MCP.test/mcp", tools = { "read" } } },
      allow = { { "mcp.test:80", to = "127.0.0.1:%d", paths = { "/mcp" } } },
    }""" % port)


def tunnel_to(sandbox, host, policy, **how):
    """The SDK is slow to load under emulation, so it stays on the host, and its connections are
    carried through a box."""
    port = free_port()
    box = sandbox.start("tunnel", "--image", "busybox", "--policy", policy, "-p", f"{port}:8000",
                        **how)
    box.sh(f"nc -ll -p 8000 -e nc {host} 80 >/dev/null 2>&1 & "
           "until netstat -tln | grep -q :8000; do sleep 0.1; done")
    return box, f"http://127.0.0.1:{port}"


def test_the_filter_is_not_fooled_by_spelling(sandbox, web):
    head = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":'
    allowed = [head + '{"name":"read"}}', head + '{"n\\u0061me":"re\\u0061d"}}']
    denied = [
        head + '{"name":"delete","arguments":{"name":"read"}}}',
        head + '{"name":"delete","name":"read"}}',
        head + '{"name":"read","Name":"delete"}}',
        head + '{"name":"read"}}' + head + '{"name":"delete"}}',
        '[' + head + '{"name":"delete"}}]',
        '{"jsonrpc":"2.0","id":1,"method":"resources/read"}',
        head + '{"name":"read"}}' + " " * (1 << 20),
        "[" * 100_000, "null", '{"jsonrpc":"2.0","id":1,"result":{"roots":[]}}',
    ]
    sandbox.write({f"{number:02}": body for number, body in enumerate(allowed + denied)})
    post = (r"post() { { printf 'POST /mcp HTTP/1.1\r\nHost: mcp.test\r\nConnection: close\r\n'"
            r"'Content-Type: application/json\r\nContent-Length: %d\r\n%b\r\n' $(wc -c <$1) "
            '"$2"; cat $1; } | nc mcp.test 80 ; }')
    script = rf"{post}; for f in *; do post $f; done; post 00 'Mcp-Name: delete\r\n'"
    result = sandbox("run", "--image", "busybox", "--policy", filtering(sandbox, web.port), "--",
                     "sh", "-c", script)
    assert result.stdout.count("agentbox: ") >= len(denied)
    assert [body.decode() for _, _, _, body in web.requests] == allowed, result.stdout


@pytest.fixture
def filtered(sandbox):
    server = Scripted()
    proxy = Proxy(sandbox, """return {
      mcp = { files = { url = "http://mcp.test/mcp", tools = { "read" }, ask = { "write" } } },
      allow = { { "mcp.test:80", to = "%s", paths = { "/mcp" } } },
    }""" % server.to, ["mcp.test:80"])

    def post(message):
        client = proxy.client("mcp.test", 80)
        client.request("POST", "/mcp", json.dumps(message, separators=",:"),
                       {"Content-Type": "application/json"})
        return client
    yield proxy, server, post
    proxy.close()


@pytest.mark.parametrize("message, why", [
    (request(1, "tools/call", name="write", arguments='{"path": "unseen"}'), "must be a map"),
    ({**request(1, "ping"), "result": {"roots": []}}, "both a request and a response")])
def test_a_message_that_could_be_taken_for_another_is_refused(filtered, message, why):
    _, _, post = filtered
    assert why in json.load(post(message).getresponse())["error"]["message"]


def test_calls_that_wait_are_not_held_parsed(filtered):
    proxy, server, post = filtered
    arrived, clients, peaks = threading.Semaphore(0), [], []
    server.script = lambda peer: arrived.release() or read_all(peer)
    for number in range(8):
        many = [{}] * 300_000
        clients.append(post(call(many, "read") if number % 2 else call(1, "read", items=many)))
        assert arrived.acquire(timeout=TIMEOUT)
        peaks.append(memory_kib(proxy.process.pid))
    assert is_sanitized() or peaks[-1] < 2 * peaks[0]


@pytest.mark.slow
def test_the_filter_stands_between_the_official_client_and_server(sandbox):
    port, sdk = free_port(), tool("python-test")
    sandbox.write({"a.txt": "one\n"})
    sandbox.spawn(sys.executable, PEER, "http", port, env={"PYTHONPATH": str(sdk)})

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(listens)
    _, proxy = tunnel_to(sandbox, "mcp.test", filtering(sandbox, port))
    check_only_reading(sandbox, "http://mcp.test/mcp", proxy)


def check_only_reading(sandbox, url, proxy):
    path = {"path": str(sandbox.project / "a.txt")}
    for mode in ("auto", "legacy"):
        report = official_client(sandbox, mode, [url], [["read", path], ["delete", path]],
                                 http_proxy=proxy)
        assert report["tools"] == ["read"]
        assert report["results"] == [
            [False, "one\n"],
            ["refused", "agentbox: the policy does not offer the MCP tool delete"]]
    assert (sandbox.project / "a.txt").exists()


@pytest.mark.slow
def test_the_official_client_gets_only_the_named_tools_of_a_server_on_the_host(sandbox):
    sandbox.write({"a.txt": "one\n"})
    policy = sandbox.policy("""return { mcp = { files = {
      command = { %s, %s, "stdio" }, env = { PYTHONPATH = %s }, tools = { "read" },
    } } }""" % tuple(json.dumps(str(each)) for each in (sys.executable, PEER, tool("python-test"))))
    box, proxy = tunnel_to(sandbox, "files.mcp.internal", policy)
    check_only_reading(sandbox, "http://files.mcp.internal/mcp", proxy)
    assert {(each["tool"], each["verdict"]) for each in box.audit("request") if "tool" in each} \
        == {("read", "allow"), ("delete", "deny")}


SMALL_SERVER = """
import json, os, sys
print("starting", flush=True)
for line in sys.stdin:
    message = json.loads(line)
    if message["params"]["name"] == "die":
        sys.exit(3)
    result = {"pid": os.getpid(), "login": os.environ["HOST_LOGIN"]}
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


def test_calls_to_a_host_server_are_decided_and_outlast_its_death(sandbox):
    sandbox.write({"server.py": SMALL_SERVER})
    policy = sandbox.policy("""return {
      mcp = {
        small = { command = { %s, %s }, tools = { "who", "die", "hooked" }, ask = { "risky" } },
        missing = { command = { "no-such-server" }, tools = { "*" } },
      },
      on_request = function(r) if r.tool == "hooked" then return "deny", "not today" end end,
    }""" % (json.dumps(sys.executable), json.dumps(str(sandbox.project / "server.py"))))
    box = sandbox.start("small", "--image", "busybox", "--policy", policy,
                        env={"HOST_LOGIN": "the user"})

    def call(name, server="small"):
        body = json.dumps({"jsonrpc": "2.0", "id": "x", "method": "tools/call",
                           "params": {"name": name}})
        reply = json.loads(box.exec("wget", "-qO-", "--header", "Content-Type: application/json",
                                    "--post-data", body, f"http://{server}.mcp.internal/mcp").stdout)
        assert reply["id"] == "x"
        return reply.get("result") or reply["error"]["message"]

    first = call("who")
    assert first["login"] == "the user" and "the user" not in box.exec("env").stdout
    assert "not today" in call("hooked")
    assert "status 3" in call("die")
    assert "no-such-server" in call("any", "missing")
    second = call("who")
    assert second["pid"] != first["pid"]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        asked = pool.submit(call, "risky")
        with Tmux(sandbox, "watch", "small") as screen:
            screen.expect("it calls risky")
            assert not asked.done()
            time.sleep(0.9)  # a key that comes sooner is not taken for an answer
            screen.press("o", "allowed")
            assert asked.result() == second
    sandbox("stop", "small")
    wait_until(lambda: not is_alive(second["pid"]))


@pytest.mark.parametrize("agent", ["claude", "codex", "copilot", "gemini", "opencode", "pi"])
def test_an_agents_profile_registers_the_policys_servers(sandbox, agent):
    policy = sandbox.policy("""return { use = { "%s" },
      mcp = { files = { command = { "server" }, tools = { "read" } } } }""" % agent)
    for options, registered in (((), True), (("--no-secrets",), False)):
        settings = sandbox.json("explain", "--policy", policy, *options)["settings"]
        assert ("http://files.mcp.internal/mcp" in json.dumps(settings["files"])) == registered


def test_a_token_in_a_servers_address_stays_on_the_host(sandbox, web):
    token, login = "Zq9Kanary4f9c1d7e2b8a60935", "made-up-login-77c1"
    remote = 'remote = { url = "%s", tools = { "who" } }'
    for text in token, "0b1f6c1e-52aa-4c0e-9d3b-6f1f0e7a9c42":
        policy = sandbox.policy("return { mcp = { %s } }" % (remote % f"https://a.test/{text}/mcp"))
        said = sandbox("explain", "--policy", policy, status=125).stderr
        assert 'segment = "TOKEN"' in said and text not in said

    sandbox.write({"server.py": SMALL_SERVER})
    policy = sandbox.policy("""return {
      mcp = { small = { command = { %s, %s }, tools = { "who" } }, %s },
      secrets = { HOST_LOGIN = { hosts = { "other.test" } },
                  TOKEN = { hosts = { "%s" }, plain_http = { "%s" }, segment = "TOKEN" } },
    }""" % (json.dumps(sys.executable), json.dumps(str(sandbox.project / "server.py")),
            remote % f"http://localhost:{web.port}/MyLongServerName2024/TOKEN/mcp",
            f"localhost:{web.port}", f"localhost:{web.port}"))
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call",
                       "params": {"name": "who"}})
    output = sandbox(
        "run", "--name", "box", "--image", "busybox", "--policy", policy, "--", "wget", "-qO-",
        "--header", "Content-Type: application/json", "--post-data", body,
        "http://small.mcp.internal/mcp",
        f"http://localhost:{web.port}/MyLongServerName2024/TOKEN/mcp",
        env={"HOST_LOGIN": login, "TOKEN": token}).stdout
    assert f'"login":"{"*" * len(login)}"' in output, "a host server's reply is masked too"
    assert [path for _, path, *_ in web.requests] == [f"/MyLongServerName2024/{token}/mcp"]
    page = sandbox("report", "box").stdout
    assert token not in output + page + sandbox("audit", "box", "--json").stdout
    assert "/mcp calls who" in page
