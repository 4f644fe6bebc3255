"""The host's loopback from a box, and the box's from the host."""
import json
import random
import socket
import struct

import pytest

from peers import TcpServer, echo, says
from profile_user import User
from sandbox import free_port, wait_until

BUSYBOX = ("--image", "busybox", "--no-workspace")
TOKEN, VENDORS = "gateway-token-4f9a81c2d7", "vendor-key-0b3e55a1c9"


def test_a_host_port_answers_at_localhost_and_is_judged(sandbox):
    data = random.Random(1).randbytes(1 << 20)
    with TcpServer(echo) as server, TcpServer(says("reached")) as other:
        box = sandbox.start("ports", *BUSYBOX, "--host-port", server.port,
                            "--host-port", f"{other.port}:5432")
        assert box.exec("nc", "localhost", server.port, input=data, text=False).stdout == data
        for name in ("127.0.0.1", "::1"):
            assert box.exec("nc", name, 5432).stdout == "reached"
        assert box.exec("nc", "localhost", other.port, status=1).stdout == ""
        sandbox("deny", "ports", "tcp://localhost:5432")
        assert box.exec("nc", "localhost", 5432, status=None).stdout == ""
        sandbox("allow", "ports", f"tcp://localhost:6379=127.0.0.1:{other.port}")
        assert box.exec("nc", "localhost", 6379).stdout == "reached"
        assert other.count == 3
    verdicts = [(each["host"], each["port"], each["verdict"]) for each in box.audit("connect")
                if "verdict" in each]
    assert verdicts[-2:] == [("localhost", 5432, "deny"), ("localhost", 6379, "allow")]


def test_a_rule_for_localhost_is_inspected_and_hooks_see_it(sandbox, web):
    policy = sandbox.policy("""return {
      allow = { { "localhost:8080", to = "127.0.0.1:%d", paths = { "/open" } } },
      host_ports = { "%d:9090" },
      on_connect = function(c)
        if c.host == "localhost" and c.port == 9090 then return "deny" end
      end,
    }""" % (web.port, web.port))
    script = ("for url in localhost:8080/open 127.0.0.1:8080/open localhost:8080/shut "
              "localhost:9090/; do wget -qO- http://$url; done; true")
    assert sandbox("run", *BUSYBOX, "--policy", policy, "--", "sh", "-c", script).stdout \
        == "hello\n" * 2
    assert len(web.requests) == 2
    assert "tcp://localhost:9090" in sandbox("explain", "--policy", policy).stdout


def test_auto_publishes_each_listener_but_never_on_a_port_that_a_rule_dials(sandbox):
    port, dialled = free_port(), free_port()
    box = sandbox.start("auto", *BUSYBOX, "-p", "auto", "--host-port", f"{dialled}:5432")
    for each in (port, dialled):
        box.sh(f"nc -ll -p {each} -e echo {each} >/dev/null 2>&1 &")

    def published():
        return {each["port"]: each["host_port"] for each in sandbox.json("port", "auto")}

    wait_until(lambda: len(published()) >= 2)
    ports = published()
    assert set(ports) == {port, dialled} and ports[port] == port and ports[dialled] != dialled
    for guest_port, host_port in ports.items():
        with socket.create_connection(("127.0.0.1", host_port)) as client:
            assert client.makefile().readline() == f"{guest_port}\n"


@pytest.mark.isolated
def test_srv_and_txt_are_answered_only_for_names_that_a_rule_would_look_up(sandbox, resolver):
    service = "_mongodb._tcp.db.test"
    # The targets end in a pointer to "db.test" in the question.
    resolver.others[service, 33] = [struct.pack("!3H", 0, 0, 27017) + b"\x02" + name + b"\xc0\x1a"
                                    for name in (b"s1", b"s2")]
    resolver.others["db.test", 16] = resolver.others["a.wild.test", 16] = [b"\x0dreplicaSet=rs"]
    box = sandbox.start("dns", *BUSYBOX, "--ask", "--allow", "tcp://db.test:27017", "--allow",
                        "*.wild.test", "--allow", "*.mapped.test=127.0.0.1:9", "--deny",
                        "no.wild.test")

    def look_up(kind, name):
        return box.exec("nslookup", f"-type={kind}", name, status=None).stdout

    answer = look_up("SRV", service)
    assert "27017 s1.db.test" in answer and "27017 s2.db.test" in answer
    assert "replicaSet=rs" in look_up("TXT", "db.test")
    assert "replicaSet=rs" in look_up("TXT", "a.wild.test")
    for name in ("_secret._tcp.db.test", "secret.db.test", "secret.mapped.test", "no.wild.test",
                 "_mongodb._tcp.secret.test"):
        look_up("SRV", name)
        look_up("TXT", name)
    look_up("MX", "db.test")
    assert resolver.asked == [service, "db.test", "a.wild.test"]


@pytest.mark.parametrize("name, variable, path", [
    ("claude", "ANTHROPIC_BASE_URL", "/v1/messages"), ("codex", "OPENAI_BASE_URL", "/responses"),
    ("gemini", "GOOGLE_GEMINI_BASE_URL", "/v1beta/models/m:generateContent"),
    ("opencode", "OPENAI_BASE_URL", "/chat/completions"),
    ("aider", "OPENAI_API_BASE", "/chat/completions")])
def test_a_local_gateway_is_limited_to_inference(sandbox, name, variable, path):
    user = User(sandbox)
    for address, seen in (("127.0.0.1", "localhost"), ("[::1]", "localhost"), ("gpu.test",) * 2):
        user.env[variable] = f"http://{address}:11434"
        assert user.may(f'"{name}"', f"http://{seen}:11434{path}", "POST")
    assert not user.may(f'"{name}"', "http://gpu.test:11434/api/pull", "POST")


def test_only_the_gateways_own_token_goes_to_it_in_plain_http(sandbox, web):
    env = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{web.port}", "ANTHROPIC_AUTH_TOKEN": TOKEN,
           "ANTHROPIC_API_KEY": VENDORS, "OTHER": VENDORS}
    script = """env
      for key in $ANTHROPIC_AUTH_TOKEN $OTHER; do
        wget -qO- --post-data {} --header "Authorization: Bearer $key" \
          $ANTHROPIC_BASE_URL/v1/messages
      done; true"""
    policy = sandbox.policy('return { use = { { "claude", install = true } } }')
    output = sandbox("run", *BUSYBOX, "--policy", policy, "--secret", f"OTHER@localhost:{web.port}",
                     "--", "sh", "-c", script, env=env).stdout
    assert TOKEN not in output and VENDORS not in output
    assert [headers["Authorization"] for _, _, headers, _ in web.requests] == [f"Bearer {TOKEN}"]


def test_a_token_in_claudes_settings_goes_to_the_cloud_gateway_beside_it(sandbox):
    user = User(sandbox)
    user.env["ANTHROPIC_BEDROCK_BASE_URL"] = "https://other.test"
    (user.home / ".claude").mkdir()
    (user.home / ".claude/settings.json").write_text(json.dumps({"env": {
        "CLAUDE_CODE_USE_BEDROCK": "1", "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1",
        "ANTHROPIC_BEDROCK_BASE_URL": "https://gateway.test", "ANTHROPIC_AUTH_TOKEN": TOKEN}}))
    secret = user.settings('"claude"')["secrets"]["ANTHROPIC_AUTH_TOKEN"]
    assert set(secret["hosts"]) == {"gateway.test:443"}


def test_a_word_that_stands_for_no_key_is_no_secret(sandbox):
    user = User(sandbox)
    user.env.update(ANTHROPIC_BASE_URL="http://localhost:11434", ANTHROPIC_AUTH_TOKEN="ollama",
                    ANTHROPIC_API_KEY=VENDORS)
    settings = user.settings('"claude"')
    assert not settings["secrets"] and "AUTH_TOKEN:-ollama" in json.dumps(settings["files"])
