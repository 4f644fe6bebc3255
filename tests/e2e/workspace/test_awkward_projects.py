"""Work stays within reach, and the host's files stay out of it, when things go wrong."""
import fcntl
import os
import signal
import subprocess

import pytest

from sandbox import AGENTBOX, wait_until, write_files

BUSYBOX = ("--image", "busybox")


def test_a_moved_folder_a_lost_policy_and_a_damaged_record(sandbox):
    sandbox.write({"a": "old\n"})
    policy = sandbox.policy("return {}")
    sandbox("run", "--name", "kept", *BUSYBOX, "--policy", policy, "--",
            "sh", "-c", "echo new > a; echo x > .envrc")
    moved = sandbox.project.rename(sandbox.root / "moved")
    assert "diff kept | git apply" in sandbox("export", "kept", "--yes", cwd=moved,
                                              status=125).stderr
    shown = sandbox("diff", "kept", cwd=moved)
    assert "has moved or gone" in shown.stderr and ".envrc (risky)" in shown.stderr
    sandbox.host("git", "apply", input=shown.stdout, cwd=moved)
    assert (moved / "a").read_text() == "new\n"
    moved.rename(sandbox.project)

    os.unlink(policy)
    refused = sandbox("diff", "kept", status=125)
    assert "on_export has not seen" in refused.stderr and not refused.stdout
    assert "M a" in sandbox("diff", "kept", "--stat").stdout
    assert sandbox("diff", "kept", "--unchecked").stdout == shown.stdout
    script = sandbox.policy("""local box <close> = require("agentbox").open("kept")
        print(box:changes():patch { allowed_only = true })""", "script.lua")
    refused = sandbox(script, status=None)
    assert "until its policy loads" in refused.stderr and not refused.stdout

    (sandbox.state / "data/boxes/kept/box.json").write_text("")
    assert "rm --force kept" in sandbox("rm", "kept", status=125).stderr
    sandbox("rm", "--force", "kept")
    assert sandbox.json("ls") == []


@pytest.mark.parametrize("flags", [[], pytest.param(["--no-secrets"], marks=pytest.mark.slow)])
def test_the_file_of_a_secret_is_neither_copied_nor_mounted(sandbox, flags):
    sandbox.write({"conf/token [1].txt": "CANARY-one", "conf/other": "CANARY-plain\n"})
    write_files(sandbox.root, {"shared/token": "CANARY-two", "shared/other": "CANARY-shared\n"})
    (sandbox.root / "link").symlink_to("shared/token")
    policy = sandbox.policy("""return { mounts = { ["/shared"] = "shared" }, secrets = {
        A = { hosts = { "a.test" }, from = { file = "project/conf/token [1].txt" } },
        B = { hosts = { "b.test" }, from = { file = "link" } } } }""")
    found = sandbox("run", *BUSYBOX, "--policy", policy, *flags, "--",
                    "grep", "-rh", "CANARY", ".", "/shared")
    assert found.stdout.split() == ["CANARY-plain", "CANARY-shared"]


@pytest.mark.slow
def test_sync_does_not_let_the_box_unignore_the_users_files(sandbox):
    sandbox.write({".gitignore": "*.db\n", "users.db": "private\n"})
    box = sandbox.start("work", *BUSYBOX, "--sync")
    box.sh(": > .gitignore; echo 1 > out")
    wait_until((sandbox.project / "out").exists)
    sandbox.write({"in": "1\n"})
    wait_until(lambda: "in" in box.sh("ls").stdout.split())
    assert box.sh("ls").stdout.split() == ["in", "out"]
    assert (sandbox.project / ".gitignore").read_text() == "*.db\n"


@pytest.mark.slow
def test_a_guest_that_dies_during_the_last_sync_does_not_hang_the_stop(sandbox):
    policy = sandbox.policy("return { workspace = { limits = { files = 2 } } }")
    box = sandbox.start("work", *BUSYBOX, "--sync", "--policy", policy)
    box.sh("echo 1 > out")
    wait_until((sandbox.project / "out").exists)
    vmm = box.inspect()["machine"]["pid"]
    with open(next(sandbox.state.glob("data/journals/*/lock"))) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # holds the last round of sync before it needs the guest
        box.sh("touch 1 2 3")  # too many, so the last freeze fails
        stop = sandbox.spawn(AGENTBOX, "stop", "work", stderr=subprocess.PIPE, text=True)
        assert any("the limit is 2" in line for line in stop.stderr)
        os.kill(vmm, signal.SIGKILL)
        wait_until(lambda: not os.path.exists(f"/proc/{vmm}"))
    stop.wait(60)
    assert box.inspect()["state"] == "stopped"


@pytest.mark.slow
def test_a_box_can_be_removed_from_a_disk_with_no_room(sandbox):
    if sandbox.host("unshare", "-Urm", "true", status=None).returncode:
        pytest.skip("this kernel allows the tests no namespaces of their own")
    sandbox.state.mkdir(exist_ok=True)
    script = f"""mount -t tmpfs -o nr_inodes=100 tmpfs $AGENTBOX_HOME &&
        {AGENTBOX} run --name full --image busybox -- touch a || exit
        i=0; while touch $AGENTBOX_HOME/$i; do i=$((i + 1)); done
        {AGENTBOX} rm --force full && ls $AGENTBOX_HOME/data/boxes"""
    assert sandbox.host("unshare", "-Urm", "sh", "-c", script).stdout == ""


@pytest.mark.slow
def test_a_copy_that_takes_long_reports_progress(sandbox):
    sandbox.write({"a": "1\n"})
    sandbox("undo", status=1)  # makes the journal, whose lock then delays the copy
    script = sandbox.policy("""io.stdout:setvbuf("line")
        require("agentbox.api").report_to(function(kind, value)
          if value then print(kind, value.what or value.text) end
        end)
        require("agentbox").start { image = "busybox", workspace = { path = "%s" } }:close()
        """ % sandbox.project, "script.lua")
    with open(next(sandbox.state.glob("data/journals/*/lock"))) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        child = sandbox.spawn(AGENTBOX, script, stdout=subprocess.PIPE, text=True)
        assert any("waiting for another export" in line for line in child.stdout)
    assert "progress\tlooking through the workspace" in child.stdout.read()
    assert child.wait(60) == 0
