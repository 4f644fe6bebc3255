"""Policies as a user meets them: errors, trust, hooks on live traffic, and rules that change."""
import json

import pytest

from sandbox import WebServer

SMALL = ("--image", "busybox", "--no-workspace")

POLICY = """print("loaded")
local to, seen = "127.0.0.1:%d", 0
return {
  allow = {
    { "*.test:80", to = to, methods = { "GET" }, paths = { "/open/**" } },
    { "hooked.test:80", to = to },
  },
  deny = { "banned.test", { "hooked.test", paths = { "/admin/**" } } },
  on_dns = function(q) if q.name == "hidden.test" then return "deny" end end,
  on_connect = function(c) if c.host == "closed.test" then return "deny", "not today" end end,
  on_request = function(r)
    if r.host ~= "hooked.test" then return end
    if r.path == "/spin" then r.query:rep(40):find(("a*"):rep(40) .. "b") end
    if r.path == "/typo" then return r.methd end
    if r.path == "/mock" then return r:respond { status = 201, body = "made up" } end
    if r:body(100):find("password") then return "deny", "that looks private" end
    seen = seen + 1
    r:set_header("X-Seen", seen)
  end,
  on_response = function(r, s) s:set_header("X-Asked", r.path) end,
}
"""


@pytest.fixture(scope="module")
def live(module_sandbox):
    web = WebServer()
    policy = module_sandbox.policy(POLICY % web.port)
    yield module_sandbox.start("live", "--no-workspace", "--policy", policy), web, policy
    web.close()


def fetch(box, url, *options):
    return box.exec("curl", "-si", "--path-as-is", *options, url, status=None).stdout


def test_check_agrees_with_the_live_proxy(live):
    box, web, policy = live
    cases = [("GET", "a.test/open/x", True), ("POST", "a.test/open/x", False),
             ("GET", "a.test/open/../shut", False), ("GET", "a.test/open/%2e%2e/shut", False),
             ("GET", "a.test/open/..%2fshut", False), ("GET", "a.test/open/@scope%2fname", True),
             ("GET", "banned.test/open/", False), ("GET", "hidden.test/open/", False),
             ("GET", "closed.test/open/", False), ("GET", "a.test:81/open/", False),
             ("PUT", "hooked.test/x", True), ("GET", "hooked.test//Admin/x", False),
             ("GET", "other.example/", False)]
    for method, url, allowed in cases:
        before = len(web.requests)
        fetch(box, f"http://{url}", "-X", method)
        assert len(web.requests) - before == allowed, url
        assert not allowed or url.endswith(web.requests[-1][1])
        box.sandbox("check", "--policy", policy, "--method", method, f"http://{url}",
                    status=0 if allowed else 1)


def test_hooks_edit_read_and_answer(live):
    box, web, _ = live
    assert "x-asked: /a" in fetch(box, "http://hooked.test/a", "-d", "harmless").lower()
    fetch(box, "http://hooked.test/b")
    first, second = web.requests[-2:]
    assert first[3] == b"harmless" and int(second[2]["X-Seen"]) == int(first[2]["X-Seen"]) + 1
    before = len(web.requests)
    assert "that looks private" in fetch(box, "http://hooked.test/c", "-d", "my password")
    reply = fetch(box, "http://hooked.test/mock")
    assert reply.startswith("HTTP/1.1 201") and reply.endswith("made up")
    assert len(web.requests) == before


def test_a_broken_or_slow_hook_denies_and_the_box_goes_on(live):
    box, web, policy = live
    before = len(web.requests)
    for path, reason in (("spin?a", "time budget"),
                         ("typo", 'policy.lua:14: unknown field "methd"; did you mean "method"?')):
        reply = fetch(box, f"http://hooked.test/{path}")
        assert reply.startswith("HTTP/1.1 403") and reason not in reply and policy not in reply
        assert any(reason in record.get("reason", "") for record in box.audit("request"))
    assert len(web.requests) == before
    assert "hello" in fetch(box, "http://hooked.test/")


def test_print_goes_to_the_audit_log(live):
    printed = [record for record in live[0].audit("policy") if record.get("event") == "print"]
    assert [(line["source"], line["text"]) for line in printed] == [("policy.lua:1", "loaded")]


def test_rules_change_while_it_runs_and_can_be_saved(live):
    box, web, _ = live
    sandbox, rule = box.sandbox, f"late.example:80=127.0.0.1:{web.port}"
    assert "hello" not in fetch(box, "http://late.example/")
    sandbox("allow", box.name, rule)
    assert "hello" in fetch(box, "http://late.example/")
    sandbox("check", "http://late.example/", status=1)
    sandbox("deny", box.name, "late.example:80")
    assert "hello" not in fetch(box, "http://late.example/")
    sandbox("allow", box.name, rule, "--save")
    assert "hello" in fetch(box, "http://late.example/")
    sandbox("check", "http://late.example/")
    assert not list(sandbox.project.iterdir())
    changes = [record["verdict"] for record in box.audit("policy") if record.get("event") == "rule"]
    assert changes == ["allow", "deny", "allow"]
    refused = sandbox("allow", box.name, "banned.test", status=None)
    assert refused.returncode and "would still win" in refused.stderr


def test_a_stopped_box_takes_only_saved_rules(sandbox):
    sandbox("run", "--name", "b", *SMALL, "--", "true")
    refused = sandbox("allow", "b", "a.test", status=None)
    assert refused.returncode and "--save" in refused.stderr
    sandbox("allow", "b", "a.test", "--save")
    sandbox("check", "https://a.test/")
    sandbox("check", "--offline", "https://a.test/", status=1)


def test_a_rule_is_saved_without_a_box(sandbox):
    assert "agentbox allow --save a.test" in sandbox("allow", "a.test", status=125).stderr
    assert "no box called b" in sandbox("allow", "--save", "b", "a.test", status=125).stderr
    assert "future boxes" in sandbox("allow", "--save", "--read-only", "a.test").stderr
    sandbox("check", "https://a.test/")
    sandbox("check", "--method", "POST", "https://a.test/", status=1)
    sandbox("check", "https://a.test/", cwd=sandbox.home / "..", status=1)
    sandbox("allow", "--save", "a.test")
    sandbox("check", "--method", "POST", "https://a.test/")
    sandbox("allow", "--save", "--read-only", "a.test")
    sandbox("check", "--method", "POST", "https://a.test/", status=1)
    sandbox("deny", "--save", "a.test")
    assert sandbox.json("explain")["settings"]["allow"] == []
    refused = sandbox("allow", "--save", "--read-only", "tcp://a.test:22", status=125)
    assert "are for HTTP rules" in refused.stderr


def test_a_rule_is_saved_for_the_project_of_a_removed_box(sandbox):
    sandbox("run", "--image", "busybox", "--", "true")
    assert sandbox.names() == []
    sandbox("allow", "--save", "project", "a.test", cwd=sandbox.home)
    sandbox("check", "https://a.test/")


@pytest.mark.parametrize("source, message", [
    ("return {\n  alow = {} }", 'policy.lua:2: alow: unknown key; did you mean "allow"?'),
    ("", "must return a table"),
    ("error('boom')", "policy.lua:1: boom"),
    ("while true do end", "time budget"),
])
def test_a_bad_policy_starts_nothing(sandbox, source, message):
    result = sandbox("run", *SMALL, "--policy", sandbox.policy(source), "--", "true", status=125)
    assert message in result.stderr
    assert sandbox.json("ls") == []


def test_a_project_policy_is_used_only_as_it_was_trusted(sandbox):
    run = ("run", "--image", "busybox", "--", "sh", "-c", "echo $WORD")
    sandbox.write({"agentbox.lua": 'return { env = { WORD = "one" } }'})
    refusal = sandbox(*run, status=125).stderr
    assert "agentbox trust" in refusal and "--no-project-policy" in refusal
    assert sandbox(run[0], "--no-project-policy", *run[1:]).stdout == "\n"
    sandbox("trust", "--yes")
    assert sandbox(run[0], "--name", "kept", *run[1:]).stdout == "one\n"
    sandbox.write({"agentbox.lua": 'return { env = { WORD = "two" } }', "other.lua": "return {}"})
    assert "has changed" in sandbox(*run, status=125).stderr
    refusal = sandbox("start", "kept", status=125).stderr
    assert "agentbox trust" in refusal and "--no-project-policy" not in refusal
    refusal = sandbox(run[0], "--policy", "other.lua", *run[1:], status=125).stderr
    assert "other.lua" in refusal and "--no-project-policy" not in refusal
    sandbox("trust", "--yes")
    sandbox("trust", "--revoke")
    sandbox(*run, status=125)


def test_explain_says_where_each_rule_came_from(sandbox):
    policy = sandbox.policy('return {\n use = { "github" },\n allow = {\n  "a.test" },\n'
                            ' secrets = { KEY = { hosts = { "key.test" } } } }')
    account = sandbox.json("explain", "--policy", policy, "--deny", "b.test", env={"KEY": "canary"})
    origins = {(grant["kind"], grant["text"].split()[0]): grant["origin"]
               for grant in account["grants"]}
    assert origins["allow", "a.test"] == f"{policy}:4"
    assert origins["allow", "github.com:443"] == "built-in profile github"
    assert origins["allow", "key.test:443"] == "implied by a secret"
    assert "--deny" in origins["deny", "b.test"]
    assert "canary" not in json.dumps(account)
    assert {"github", "risks"} <= {profile["name"] for profile in sandbox.json("profiles")}


def test_a_script_is_a_hook(sandbox, web):
    script = sandbox.policy("""
        local box <close> = require("agentbox").start {
          image = "busybox",
          allow = { "*.test:80=127.0.0.1:%d" },
          on_connect = function(c) if c.host == "no.test" then return "deny" end end,
          on_request = function(r) r:set_header("X-Body", (r:body(4))) end,
        }
        print(box:exec({ "wget", "-qO-", "http://no.test/" }).status)
        io.write(box:exec({ "wget", "-qO-", "--post-data=abcdef", "http://yes.test/" }).stdout)
    """ % web.port, "script.lua")
    assert sandbox(script).stdout == "1\nhello\n"
    [(_, _, headers, body)] = web.requests
    assert (headers["X-Body"], body) == ("abcd", b"abcdef")
