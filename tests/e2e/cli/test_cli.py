"""The command line: its options and mistakes, and the verbs for a running box."""
import json
import os
import re
from pathlib import Path

import pytest

from sandbox import AGENTBOX, PIPES, SOURCE, WebServer, free_port

SMALL = ("--image", "busybox")
BARE = (*SMALL, "--no-workspace")


@pytest.fixture(scope="module")
def box(module_sandbox):
    module_sandbox.write({"a.txt": "one\n"})
    return module_sandbox.start("shared", *SMALL)


@pytest.mark.isolated
def test_the_main_job(sandbox):
    sandbox.commit({"README.md": "A project\n"})
    server = WebServer(b"<h1>Docs</h1>\n", ("127.0.0.1", 8000))
    env = {"PATH": f"{Path(AGENTBOX).parent}:{sandbox.env['PATH']}"}
    try:
        run = sandbox.host("sh", "-c", """
            agentbox run --name demo --allow docs.test:80=127.0.0.1:8000 -- sh -c \
'curl -s http://docs.test/ > notes.html; curl -s http://other.test/; git status --short'
        """, env=env)
    finally:
        server.close()
    assert run.stdout == "?? notes.html\n"
    assert re.search(r"blocked other\.test.*agentbox allow demo other\.test", run.stderr)
    assert sandbox.git("status", "--short") == ""

    rest = sandbox.host("sh", "-c", """
        agentbox diff demo && agentbox export demo --yes && agentbox rm demo
    """, env=env)
    assert "+<h1>Docs</h1>" in rest.stdout
    assert (sandbox.project / "notes.html").read_text() == "<h1>Docs</h1>\n"
    assert sandbox.names() == []


# ---- Arguments ----

def test_every_verb_has_help_and_its_options_are_documented(sandbox):
    verbs = re.findall(r"^  ([\w-]+) ", sandbox("--help").stdout, re.M)
    modules = (SOURCE / "lua/agentbox/cli/verbs").rglob("*.lua")
    assert sorted(verbs) == sorted(module.stem for module in modules)
    docs = "".join(page.read_text() for page in (SOURCE / "docs").rglob("*.md"))
    for verb in verbs:
        text = sandbox(verb, "--help").stdout
        assert text.startswith(f"Usage: agentbox {verb}")
        assert text == sandbox("help", verb).stdout
        assert max(map(len, text.splitlines())) <= 80, verb
        for option in re.findall(r"^  (?:-\w,|   ) (--[\w-]+)", text, re.M):
            assert option in docs, f"{verb} {option}"
    assert re.fullmatch(r"agentbox \d+\.\d+\.\d+\n", sandbox("--version").stdout)


@pytest.mark.parametrize("args, message", [
    ("rnu", "did you mean 'run'?"),
    ("run --alow x.test", "did you mean --allow?"),
    ("run --name", "--name needs a value"),
    ("run --name -- true", "--name needs a value"),
    ("run --offline=no", "--offline takes no value"),
    ("run make test", "a command goes after --"),
    ("run ls -la", "a command goes after --"),
    ("run --learn x.lua --offline", "--learn and --offline exclude each other"),
    ("run --learn no/such/x.lua", "cannot write no/such/x.lua"),
    ("run -v /tmp:/data:rw", "--sync"),
    ("run -v /tmp", "HOST_DIR:GUEST_DIR"),
    ("run --secret KEY", "NAME@HOST"),
    ("run --no-workspace --sync", "needs a workspace"),
    ("run -C nowhere", "cannot use nowhere"),
    ("run --timeout 10mins -- true", "agentbox: --timeout: must be"),
    ("run --memory lots -- true", "--memory"),
    ("run --allow bad_scheme://x -- true", "--allow"),
    ("run --patch nowhere/out.patch -- true", "--patch: cannot write"),
    ("run -d --result - -- true", "needs a file"),
    ("run --name ../up -- true", "name"),
    ("exec --timeout soon nobody -- true", "--timeout must be a duration"),
    ("exec nobody -- true", "no box called nobody"),
    ("stop", "this folder has no box"),
    ("allow", "needs a rule"),
    ("ls extra", "unexpected argument 'extra'"),
    ("\x1b[2J", "unknown verb"),
])
def test_a_mistake_is_explained_and_starts_nothing(sandbox, args, message):
    result = sandbox(*args.split(), status=125)
    assert message in result.stderr and result.stderr.startswith("agentbox: ")
    assert result.stdout == "" and "\x1b" not in result.stderr
    assert sandbox.names() == [] and os.listdir(sandbox.project) == []


def test_a_value_given_to_secret_is_not_repeated(sandbox):
    assert "hunter2" not in sandbox("run", "--secret", "KEY=hunter2@x.test", status=125).stderr


def test_check_and_explain_take_the_flags_of_run(sandbox):
    policy = sandbox.policy('return { allow = { { "api.test", methods = { "GET" } } } }')
    flags = ("--policy", policy, "--allow", "b.test:80=127.0.0.1:1", "--memory", "1G")
    assert sandbox("check", *flags, "https://api.test/x").stdout.startswith("allow")
    assert "deny" in sandbox("check", *flags, "-XPOST", "https://api.test/x", status=1).stdout
    assert sandbox.json("check", *flags, "http://b.test/")["verdict"] == "allow"
    sandbox("check", *flags, "--deny", "b.test", "http://b.test/", status=1)
    sandbox("check", *flags, "--offline", "http://b.test/", status=1)

    text = sandbox("explain", *flags).stdout
    assert re.search(r"api\.test.*policy\.lua", text) and re.search(r"b\.test.*--allow", text)
    settings = sandbox.json("explain", *flags, "-v", f"{sandbox.home}:/h:ro", "-p8080:80",
                            "-e", "A=b=c", "--read-only", "--timeout=2m")["settings"]
    assert settings["memory"] == 1 << 30 and settings["timeout"] == 120000
    assert settings["mounts"] == {"/h": str(sandbox.home)} and settings["env"]["A"] == "b=c"
    assert settings["ports"] == [{"host_port": 8080, "port": 80}]
    assert settings["workspace"]["path"] == str(sandbox.project)
    assert settings["workspace"]["read_only"]


def test_a_project_policy_waits_for_trust(sandbox):
    sandbox.write({"agentbox.lua": 'return { env = { FROM = "policy" } }'})
    command = (*SMALL, "--", "sh", "-c", "echo $FROM")
    refusal = sandbox("run", *command, status=125).stderr
    assert "trust" in refusal and "--no-project-policy" in refusal
    assert sandbox("run", "--no-project-policy", *command).stdout == "\n"
    sandbox("trust", "--yes")
    assert sandbox("run", *command).stdout == "policy\n"
    sandbox("trust", "--revoke")
    sandbox("run", *command, status=125)


def test_words_are_added_to_a_profile_s_command(sandbox):
    profiles = sandbox.state / "config" / "profiles"
    profiles.mkdir(parents=True)
    (profiles / "greet.lua").write_text('return { command = { "echo", "hello" } }')
    other = sandbox.policy('return { command = { "false" } }')
    assert sandbox("run", *BARE, "--policy", other, "greet", "--", "you").stdout == "hello you\n"
    assert sandbox("run", *BARE, "--use", "greet", "--", "echo", "mine").stdout == "mine\n"
    assert "greet" in sandbox("profiles").stdout


def test_every_listing_has_json(box):
    for verb in ("ls", "ps", "profiles", "volumes", "doctor", "port"):
        assert isinstance(box.sandbox.json(verb), list), verb
        assert "\x1b" not in box.sandbox(verb).stdout
    assert json.loads(box.sandbox("inspect").stdout) == box.inspect()
    assert re.search(r"^shared +running .* busybox .* /.*project$", box.sandbox("ls").stdout, re.M)


# ---- A running box ----

def test_allow_deny_and_audit(box, web):
    fetch = ("wget", "-qO-", "http://live.test/page")
    assert "agentbox allow shared live.test" in box.exec(*fetch, status=1).stderr
    follower = box.sandbox.spawn(AGENTBOX, "audit", "-f", **PIPES)
    box.sandbox("allow", f"live.test:80=127.0.0.1:{web.port}")
    assert box.exec(*fetch).stdout == "hello\n"
    assert any(b"GET live.test:80/page -> 200" in line for line in follower.stdout)
    box.sandbox("deny", "shared", "live.test")
    box.exec(*fetch, status=1)
    assert len(web.requests) == 1
    denied = box.sandbox("audit", "--denied").stdout.splitlines()
    assert denied and all(" deny " in line for line in denied)
    assert "needs a rule" in box.sandbox("allow", "shared", status=125).stderr


def test_the_log_is_escaped(box):
    box.exec("true", "\x1b]0;title\x07\u202e")
    text = box.sandbox("audit").stdout
    assert "title" in text and not re.search("[\x1b\x07\u202e]", text)


def test_ports_are_added_and_removed(box):
    port = free_port()
    assert box.sandbox("port", f"{port}:80").stdout == f"localhost:{port} -> 80\n"
    assert box.sandbox.json("port", "--remove", "shared", f"{port}:80") == []


def test_run_refuses_a_running_box(box):
    result = box.sandbox("run", "--name", "shared", *SMALL, "--", "true", status=125)
    assert "already running" in result.stderr and "agentbox exec shared" in result.stderr
    box.exec("true")
