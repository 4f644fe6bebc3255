"""`run`: what becomes of its box, and its reports, however it ends."""
import json
import os
import signal
from pathlib import Path

import pytest

from sandbox import AGENTBOX, PIPES, TIMEOUT, Box, is_alive, wait_until

SMALL = ("--image", "busybox")
BARE = (*SMALL, "--no-workspace")
WAITS = "echo ready; while :; do sleep 0.1; done"


def pids(sandbox, name):
    info = Box(sandbox, name).inspect()
    return info["pid"], info["machine"]["pid"]


def test_an_unnamed_box_is_kept_only_for_its_changes(sandbox):
    sandbox.write({"a.txt": "one\n"})
    assert sandbox("run", *SMALL, "--", "sh", "-c", "echo x >~/note; cat a.txt").stdout == "one\n"
    assert sandbox.names() == [] and sandbox.names("--removed") == ["project"]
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
    assert "--force" in refusal and sandbox.names() == ["project-2"]
    sandbox("rm", "--force")
    assert sandbox.names() == [] and os.listdir(sandbox.project) == ["a.txt"]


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
    child = sandbox.spawn_ready("run", *SMALL, "--patch", patch, "--result", result, "--",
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
    assert sandbox.names() == []


def test_stop_ends_a_run_and_keeps_its_box(sandbox):
    child = sandbox.spawn_ready("run", *BARE, "--", "sh", "-c", WAITS)
    sandbox("stop")
    assert child.wait(TIMEOUT) == 125 and b"was stopped" in child.stderr.read()
    assert sandbox.names() == ["project"]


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
    assert sandbox.names() == []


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
    assert "No space left" in result.stderr and sandbox.names() == ["project"]
