"""`--sync` with a guest that edits the ignore rules, or that dies."""
import fcntl
import os
import signal
import subprocess

import pytest

from sandbox import AGENTBOX, wait_until

pytestmark = pytest.mark.slow

BUSYBOX = ("--image", "busybox")


def test_sync_does_not_let_the_box_unignore_the_users_files(sandbox):
    sandbox.write({".gitignore": "*.db\n", "users.db": "private\n"})
    box = sandbox.start("work", *BUSYBOX, "--sync")
    box.sh(": > .gitignore; echo 1 > out")
    wait_until((sandbox.project / "out").exists)
    sandbox.write({"in": "1\n"})
    wait_until(lambda: "in" in box.sh("ls").stdout.split())
    assert box.sh("ls").stdout.split() == ["in", "out"]
    assert (sandbox.project / ".gitignore").read_text() == "*.db\n"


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
