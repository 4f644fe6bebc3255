"""The command line: its options, the life of a box, streams, signals and reports."""
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from sandbox import AGENTBOX, SOURCE, TIMEOUT, Box, WebServer, free_port, is_alive, wait_until

SMALL = ("--image", "busybox")
BARE = (*SMALL, "--no-workspace")
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
WAITS = "echo ready; while :; do sleep 0.1; done"


@pytest.fixture(scope="module")
def box(module_sandbox):
    module_sandbox.write({"a.txt": "one\n"})
    return module_sandbox.start("shared", *SMALL)


def names(sandbox, *options):
    return [entry["name"] for entry in sandbox.json("ls", *options)]


def spawn_ready(sandbox, *args):
    """Starts agentbox, and waits for its command to print "ready"."""
    child = sandbox.spawn(AGENTBOX, *args, **PIPES)
    assert child.stdout.readline() == b"ready\n"
    return child


def pids(sandbox, name):
    info = Box(sandbox, name).inspect()
    return info["pid"], info["machine"]["pid"]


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
    assert names(sandbox) == []


# ---- Arguments ----

def test_every_verb_has_help_and_its_options_are_documented(sandbox):
    verbs = re.findall(r"^  ([\w-]+) ", sandbox("--help").stdout, re.M)
    modules = (SOURCE / "lua/agentbox/cli/verbs").glob("*.lua")
    assert sorted(verbs) == sorted(module.stem for module in modules)
    docs = "".join(page.read_text() for page in (SOURCE / "docs").glob("*.md"))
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
    assert names(sandbox) == [] and os.listdir(sandbox.project) == []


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
    sandbox("trust")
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
    assert re.search(r"^shared +running +busybox +.* /.*project$", box.sandbox("ls").stdout, re.M)


# ---- Streams and statuses ----

def test_output_and_status_are_the_command_s(box):
    result = box.sh("echo out; echo err >&2; exit 7", status=7)
    assert (result.stdout, result.stderr) == ("out\n", "err\n")
    assert "nothing" in box.exec("nothing", status=127).stderr
    box.exec("./a.txt", status=126)
    box.sh("kill -SEGV $$", status=128 + signal.SIGSEGV)
    assert "deadline" in box.sandbox("exec", "--timeout", "200ms", "--", "sleep", "99",
                                     status=124).stderr


def test_bytes_pass_unchanged_both_ways(box):
    data = b"\x1b]52;c;?\x07\x9d\r\n" + os.urandom(3 << 20)
    assert box.exec("cat", input=data, text=False).stdout == data
    word = b"\xff '\n\"$x"
    assert box.exec("printf", "%s", word, text=False).stdout == word


def test_exec_sets_variables_user_and_folder(box):
    result = box.sandbox("exec", "-e", "A=1", "-e", "MY_TOKEN", "-u", "root", "-w", "/tmp", "--",
                         "sh", "-c", "echo $A $MY_TOKEN $OTHER $(id -u) $PWD",
                         env={"MY_TOKEN": "t", "OTHER": "leak"})
    assert result.stdout == "1 t 0 /tmp\n"
    assert "--secret MY_TOKEN" in result.stderr


def test_input_that_never_ends_does_not_delay_the_exit(box):
    assert box.sandbox.host("sh", "-c", f"yes | {AGENTBOX} exec -- head -n1").stdout == "y\n"


@pytest.mark.parametrize("command", ["yes", "trap '' PIPE; while :; do echo y; sleep 0.1; done"])
def test_a_closed_stdout_ends_the_command(box, command):
    child = box.sandbox.spawn(AGENTBOX, "exec", "--", "sh", "-c", command, **PIPES)
    assert child.stdout.readline() == b"y\n"
    child.stdout.close()
    assert child.wait(TIMEOUT) == 128 + signal.SIGPIPE


def test_a_full_stdout_is_an_error(box):
    result = box.sandbox.host("sh", "-c", f"{AGENTBOX} exec -- echo x >/dev/full", status=125)
    assert "No space left" in result.stderr


def test_a_slow_reader_holds_the_command_back_and_loses_nothing(box):
    size = 16 << 20
    child = spawn_ready(box.sandbox, "exec", "--", "sh", "-c",
                        f"echo ready; head -c {size} /dev/zero; touch /tmp/written")
    box.sh("sleep 2; test ! -e /tmp/written")
    assert len(child.stdout.read()) == size and child.wait(TIMEOUT) == 0


def test_a_signal_gets_past_a_stalled_reader(box):
    child = spawn_ready(box.sandbox, "exec", "--", "sh", "-c", "echo ready; yes")
    box.sh("sleep 0.5")
    child.terminate()
    assert child.wait(TIMEOUT) == 128 + signal.SIGTERM


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "USR1"])
def test_signals_reach_the_command(box, name):
    child = spawn_ready(box.sandbox, "exec", "--", "sh", "-c", f"trap 'exit 9' {name}; {WAITS}")
    child.send_signal(signal.Signals["SIG" + name])
    assert child.wait(TIMEOUT) == 9


def test_the_third_interrupt_ends_a_command_that_ignores_it(box):
    child = spawn_ready(box.sandbox, "exec", "--", "sh", "-c",
                        f"echo $$ >/tmp/pid; trap 'echo no' INT; {WAITS}")
    for _ in range(2):
        child.send_signal(signal.SIGINT)
        assert child.stdout.readline() == b"no\n"
    child.send_signal(signal.SIGINT)
    assert child.wait(TIMEOUT) == 130
    box.sh("while kill -0 $(cat /tmp/pid); do sleep 0.1; done")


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


# ---- The life of a box ----

def test_an_unnamed_box_is_kept_only_for_its_changes(sandbox):
    sandbox.write({"a.txt": "one\n"})
    assert sandbox("run", *SMALL, "--", "sh", "-c", "echo x >~/note; cat a.txt").stdout == "one\n"
    assert names(sandbox) == [] and names(sandbox, "--removed") == ["project"]
    assert "note" in sandbox("audit").stdout
    assert "agentbox recover project" in sandbox("inspect", "project", status=125).stderr
    sandbox("recover")
    assert sandbox("exec", "--", "sh", "-c", "cat ~/note").stdout == "x\n"

    result = sandbox("run", *SMALL, "--", "touch", "new")
    assert "kept box project-2" in result.stderr and result.stdout == ""
    assert "project, project-2" in sandbox("stop", status=125).stderr
    assert "did you mean project-2?" in sandbox("stop", "porject-2", status=125).stderr
    sandbox("run", "--rm", *SMALL, "--", "touch", "new")

    refusal = sandbox("rm", "project-2", "project", status=125).stderr
    assert "--force" in refusal and names(sandbox) == ["project-2"]
    sandbox("rm", "--force")
    assert names(sandbox) == [] and os.listdir(sandbox.project) == ["a.txt"]


def test_a_named_box_stops_starts_and_resumes(sandbox):
    box = Box(sandbox, "kept")
    sandbox("run", "--name", "kept", *SMALL, "-e", "A=1", "--", "sh", "-c", "echo 1 >f")
    assert box.sh("cat f; echo $A").stdout == "1\n1\n"
    assert box.inspect()["state"] == "stopped"
    for verb, state in (("start", "running"), ("stop", "stopped")):
        for _ in range(2):
            sandbox(verb)
            assert box.inspect()["state"] == state
    assert "exists" in sandbox("run", "--name", "kept", "--new", *SMALL, status=125).stderr
    assert sandbox("run", "--name", "kept", *SMALL, "-e", "A=2", "--",
                   "sh", "-c", "cat f; echo $A").stdout == "1\n2\n"


def test_a_detached_box_shares_nothing_with_its_caller(sandbox):
    read_end, write_end = os.pipe()
    child = sandbox.spawn(AGENTBOX, "run", "-d", *BARE, "-e", "A=hunter2", "--result", "r.json",
                          "--", "sh", "-c", "until test -e /tmp/go; do sleep 0.1; done; exit 3",
                          pass_fds=[write_end], **PIPES)
    os.close(write_end)
    assert child.communicate(timeout=TIMEOUT)[0] == b"project\n"
    owner, _ = pids(sandbox, "project")
    os.set_blocking(read_end, False)
    assert os.read(read_end, 1) == b""
    os.close(read_end)
    assert b"hunter2" not in Path(f"/proc/{owner}/cmdline").read_bytes()
    assert os.getsid(owner) == owner
    sandbox("exec", "--", "touch", "/tmp/go", status=None)
    wait_until(lambda: not is_alive(owner))
    assert json.loads((sandbox.project / "r.json").read_text())["status"] == 3


@pytest.mark.parametrize("victim, how, status, ended", [
    ("run", signal.SIGINT, 130, "signal"),
    ("run", signal.SIGKILL, -9, "interrupted"),
    ("owner", signal.SIGTERM, 143, "stopped"),
    ("owner", signal.SIGKILL, 125, "crashed"),
    ("vmm", signal.SIGKILL, 125, "failed"),
])
def test_whatever_dies_the_work_is_reported_and_no_vmm_stays(sandbox, victim, how, status, ended):
    patch, result = sandbox.root / "out.patch", sandbox.root / "result.json"
    child = spawn_ready(sandbox, "run", *SMALL, "--patch", patch, "--result", result, "--",
                        "sh", "-c", f"echo work >f; sync; {WAITS}")
    owner, vmm = pids(sandbox, "project")
    os.kill({"run": child.pid, "owner": owner, "vmm": vmm}[victim], how)
    assert child.wait(TIMEOUT) == status
    wait_until(lambda: not is_alive(owner) and not is_alive(vmm))
    assert "+work" in patch.read_text()
    report = json.loads(result.read_text())
    assert (report["ended"], report["kept"], report["box"]) == (ended, True, "project")


def test_an_interrupted_start_leaves_nothing(sandbox):
    policy = sandbox.policy("""return { secrets = { K = { hosts = { "x.test" },
        from = { command = { "sh", "-c", "echo $$ >pid; exec sleep 600" } } } } }""")
    child = sandbox.spawn(AGENTBOX, "run", *BARE, "--policy", policy, "--", "true")
    pid = sandbox.root / "pid"
    wait_until(lambda: pid.exists() and pid.read_text())
    child.send_signal(signal.SIGINT)
    assert child.wait(TIMEOUT) == 130
    wait_until(lambda: not is_alive(int(pid.read_text())))
    assert names(sandbox) == []


def test_stop_ends_a_run_and_keeps_its_box(sandbox):
    child = spawn_ready(sandbox, "run", *BARE, "--", "sh", "-c", WAITS)
    sandbox("stop")
    assert child.wait(TIMEOUT) == 125 and b"was stopped" in child.stderr.read()
    assert names(sandbox) == ["project"]


def test_reports_are_written_at_the_deadline(sandbox):
    policy = sandbox.policy("""return { on_export = function(f)
        if f.path == "private" then return "deny", "not this one" end end }""")
    audit, result = sandbox.root / "audit.jsonl", sandbox.root / "result.json"
    for seconds in (2, 10, 60):  # a loaded host may not have started the command in time
        run = sandbox("run", *SMALL, "--rm", "--policy", policy, "--timeout", f"{seconds}s",
                      "--audit", audit, "--patch", "-", "--result", result, "--",
                      "sh", "-c", "echo a >private; echo b >public; sleep 600", status=124)
        if run.stdout:
            break
    sandbox.host("git", "apply", input=run.stdout)
    assert os.listdir(sandbox.project) == ["public"]
    report = json.loads(result.read_text())
    assert (report["version"], report["status"], report["ended"]) == (1, 124, "deadline")
    assert [change["path"] for change in report["changes"]] == ["private", "public"]
    assert [file["path"] for file in report["withheld"]] == ["private"]
    assert any(json.loads(line).get("exit") == 124 for line in audit.read_text().splitlines())
    assert names(sandbox) == []


def test_a_failed_start_replaces_old_reports(sandbox):
    patch, result = sandbox.root / "out.patch", sandbox.root / "result.json"
    patch.write_text("old")
    policy = sandbox.policy("return { alow = {} }")
    sandbox("run", "--policy", policy, "--patch", patch, "--result", result, status=125)
    report = json.loads(result.read_text())
    assert report["status"] == 125 and "policy.lua:1" in report["error"]
    assert patch.read_text() == ""


def test_rm_spares_work_that_the_patch_could_not_hold(sandbox):
    result = sandbox("run", *SMALL, "--rm", "--patch", "/dev/full", "--", "touch", "f", status=125)
    assert "No space left" in result.stderr and names(sandbox) == ["project"]
