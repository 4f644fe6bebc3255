"""Whatever is killed, and whichever commands race, a kept box still starts and exports."""
import os
import shutil
import signal
import subprocess
import time

import pytest

from sandbox import AGENTBOX, TIMEOUT, Box, is_alive, wait_until

BUSYBOX = ("--image", "busybox")


def start_with_work(sandbox, name="box"):
    box = sandbox.start(name, *BUSYBOX)
    box.sh("echo kept >work.txt; echo kept >~/layer; sync")
    return box


def states(sandbox):
    return {box["name"]: (box["state"], box.get("ended")) for box in sandbox.json("ls")}


def kill(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, pids)))


def assert_whole(box):
    sandbox = box.sandbox
    sandbox("prune")
    assert not list(sandbox.state.glob("data/staging/*"))
    assert "work.txt" in sandbox("rm", box.name, status=125).stderr
    assert box.sh("cat work.txt ~/layer").stdout == "kept\nkept\n"
    sandbox("export", box.name, "--yes")
    assert (sandbox.project / "work.txt").read_text() == "kept\n"
    (sandbox.project / "work.txt").unlink()


def spawn(sandbox, *words):
    return sandbox.spawn(AGENTBOX, *words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE,
                         text=True)


def test_after_a_reboot_a_box_is_listed_as_crashed_and_is_whole(sandbox):
    box = start_with_work(sandbox)
    info = box.inspect()
    os.kill(info["pid"], signal.SIGSTOP)
    kill(info["machine"]["pid"], info["pid"])
    # The socket is left behind, and what was never synced comes back empty.
    assert (box.folder / "control").is_socket()
    for name in "state.json", "http.json", "names":
        (box.folder / name).write_bytes(b"")
    assert states(sandbox) == {"box": ("stopped", "crashed")}
    assert_whole(box)


@pytest.mark.slow
def test_a_snapshot_of_a_crashed_box_knows_its_changes(sandbox):
    box = start_with_work(sandbox)
    kill(box.inspect()["pid"])
    sandbox("snapshot", "box", "crashed")
    sandbox("restore", "box", "crashed")
    assert_whole(box)


@pytest.mark.slow
def test_a_box_whose_vmm_is_killed_is_listed_as_failed_and_is_whole(sandbox):
    box = start_with_work(sandbox)
    kill(box.inspect()["machine"]["pid"])
    wait_until(lambda: states(sandbox) == {"box": ("stopped", "failed")})
    assert_whole(box)


def await_staging(sandbox, command, pattern):
    """Returns while `command` is at work, unless it is too quick for us."""
    while command.poll() is None:
        try:
            if list(sandbox.state.glob(f"data/staging/*/{pattern}")):
                return
        except FileNotFoundError:
            return
        time.sleep(0.002)


@pytest.mark.slow
@pytest.mark.parametrize("words, pattern, victim", [
    (["snapshot", "box", "new"], "state/resume/memory", "owner"),
    (["snapshot", "box", "new"], "state/resume/memory", "vmm"),
    (["snapshot", "box", "new"], "snapshot", "command"),
    (["restore", "box", "old"], "state/layer.img", "owner"),
    (["restore", "box", "old"], "state/layer.img", "vmm"),
    (["fork", "box", "copy"], "state/resume/memory", "owner"),
    (["fork", "box", "copy"], "state/resume/memory", "command"),
], ids=lambda value: value[0] if isinstance(value, list) else os.path.basename(value))
def test_a_kill_in_the_middle_leaves_the_box_and_its_snapshots_whole(sandbox, words, pattern,
                                                                     victim):
    box = start_with_work(sandbox)
    sandbox("snapshot", "box", "old")
    wait_until(lambda: not list(sandbox.state.glob("data/staging/*")))
    info, command = box.inspect(), spawn(sandbox, *words)
    await_staging(sandbox, command, pattern)
    if victim == "command":
        command.kill()
    else:
        pid = info["pid"] if victim == "owner" else info["machine"]["pid"]
        if is_alive(pid):
            kill(pid)
    command.wait(TIMEOUT)
    if victim == "command":
        assert box.sh("echo on").stdout == "on\n"
    # A snapshot waits for whatever is still being abandoned.
    sandbox("snapshot", "box", "after")
    wait_until(lambda: {state for state, _ in states(sandbox).values()} <= {"running", "stopped"})
    assert not any("error" in snapshot for snapshot in sandbox.json("snapshots", "box"))
    sandbox("restore", "box", "old")
    sandbox("stop", *states(sandbox))
    assert_whole(box)


@pytest.mark.slow
def test_a_restore_that_was_cut_short_is_completed(sandbox):
    box = start_with_work(sandbox)
    sandbox("stop", "box")
    incoming = sandbox.root / "incoming"
    incoming.mkdir()
    sandbox.host("cp", "-a", "--sparse=always", box.folder / "workspace", box.folder / "layer.img",
                 incoming)
    box.sh("rm work.txt ~/layer")
    # The layer is in place, and the old workspace is out of the way.
    shutil.move(incoming, box.folder)
    (box.folder / "incoming/layer.img").rename(box.folder / "layer.img")
    (box.folder / "workspace").rename(box.folder / "incoming/old-workspace")
    assert_whole(box)
    assert not (box.folder / "incoming").exists()


@pytest.mark.slow
@pytest.mark.parametrize("state", ["running", "stopped"])
def test_racing_commands_leave_every_box_whole(sandbox, state):
    box = start_with_work(sandbox)
    sandbox("snapshot", "box", "old")
    if state == "stopped":
        sandbox("stop", "box")
    racers = [spawn(sandbox, *words.split()) for words in (
        "snapshot box", "restore box old", "fork box copy", "diff box", "snapshot box", "prune",
        "exec box -- true", "restore box old", "fork box copy", "rm box", "start box", "stop box")]
    for racer in racers:
        complaint = racer.communicate(timeout=TIMEOUT)[1]
        assert racer.returncode in (0, 125, 137) and "internal" not in complaint, racer.args
    assert sorted(racer.returncode for racer in racers if "fork" in racer.args) == [0, 125]
    sandbox("stop", "box", "copy")
    for snapshot in sandbox.json("snapshots", "box"):
        sandbox("restore", "box", snapshot["tag"])
    sandbox("stop", "box")
    assert_whole(box)
    assert_whole(Box(sandbox, "copy"))


@pytest.mark.slow
def test_prune_leaves_unexported_work_wherever_it_is(sandbox):
    running, stopped = start_with_work(sandbox, "running"), start_with_work(sandbox, "stopped")
    sandbox("snapshot", "stopped")
    stopped.sh("rm work.txt")
    sandbox("stop", "stopped")
    sandbox("run", *BUSYBOX, "--", "sh", "-c", "echo kept >work.txt; echo kept >~/layer")
    [unnamed] = set(states(sandbox)) - {"running", "stopped"}
    sandbox("prune", "--builds")
    sandbox("restore", "stopped", "1")
    for box in running, stopped, Box(sandbox, unnamed):
        assert_whole(box)
