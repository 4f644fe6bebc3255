"""A process that holds a box and does not answer holds nobody up in silence, or for good."""
import fcntl
import os
import signal
import subprocess
from pathlib import Path

import pytest

from sandbox import AGENTBOX, PIPES, TIMEOUT, Box, is_alive, wait_until

BUSYBOX = ("--image", "busybox")
EMBEDDER = """
local agentbox = require "agentbox"
local stalled = agentbox.start { name = "stalled", image = "busybox", workspace = { path = "." } }
local other = agentbox.start { name = "other", image = "busybox" }
print("ready") io.stdout:flush()
io.read()  -- which keeps its loop from turning
print(select(2, pcall(stalled.exec, stalled, { "true" })))
stalled:remove { force = true }
stalled:close()
print(other:exec { "echo", "alive" }.stdout)
"""


def spawn(sandbox, *words):
    return sandbox.spawn(AGENTBOX, *words, text=True, **PIPES)


def suspend(sandbox, name):
    info = Box(sandbox, name).inspect()
    os.kill(info["pid"], signal.SIGSTOP)
    wait_until(lambda: any(box.get("stalled") for box in sandbox.json("ls")))
    return info["pid"], info["machine"]["pid"]


def says_that_it_waits(child):
    return any("waiting for" in line for line in child.stderr)


def test_commands_say_what_they_wait_for_and_obey_a_signal_or_a_deadline(sandbox):
    sandbox.start("box", *BUSYBOX, "--", "sleep", "600")
    joined = sandbox.spawn_ready("exec", "box", "--", "sh", "-c", "echo ready; sleep 600")
    owner, vmm = suspend(sandbox, "box")
    assert "running (stalled)" in sandbox("ls").stdout
    assert "box" in sandbox("--complete", "stop", "").stdout
    assert "already running" in sandbox("run", "--name", "box", *BUSYBOX, status=125).stderr

    lines = ("inspect box", "exec box -- true", "attach box", "diff box", "export box --yes",
             "stop box", "rm box", "wait box", "logs -f box", "snapshot box", "start box")
    children = [spawn(sandbox, *line.split()) for line in lines]
    endings = [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT] * 3
    for child, ending in zip(children, endings):
        assert says_that_it_waits(child), child.args
        child.send_signal(ending)
    joined.terminate()
    assert sandbox("exec", "--timeout", "1s", "box", "--", "true", status=124)
    for child, ending in [*zip(children, endings), (joined, signal.SIGTERM)]:
        assert child.wait(TIMEOUT) == 128 + ending, child.args

    # What was given up is not done later.
    os.kill(owner, signal.SIGCONT)
    assert Box(sandbox, "box").sh("echo up").stdout == "up\n"
    assert sandbox.json("snapshots", "box") == []

    suspend(sandbox, "box")
    sandbox("rm", "--force", "box")
    assert not is_alive(owner) and not is_alive(vmm)
    assert sandbox.names() == [] and not list(sandbox.state.glob("data/[rh]*/*"))


@pytest.mark.parametrize("options, status", [
    ((), 143), pytest.param(("--timeout", "5s"), 124, marks=pytest.mark.slow)])
def test_a_run_ends_although_its_owner_is_suspended(sandbox, options, status):
    run = sandbox.spawn_ready("run", "--name", "box", *BUSYBOX, *options, "--",
                              "sh", "-c", "echo ready; exec sleep 600")
    [info] = sandbox.json("ls")
    if "pid" in info:  # unless a loaded host has let the deadline pass already
        os.kill(info["pid"], signal.SIGSTOP)
    if not options:
        run.terminate()
    assert run.wait(TIMEOUT) == status
    wait_until(lambda: sandbox.json("ls")[0]["state"] == "stopped")


def test_a_forced_removal_spares_an_embedder_and_a_later_box_of_that_name(sandbox):
    embedder = sandbox.spawn(AGENTBOX, sandbox.policy(EMBEDDER, "embedder.lua"), text=True,
                             stdin=subprocess.PIPE, **PIPES)
    assert embedder.stdout.readline() == "ready\n"
    vmms = {box["name"]: box["machine"]["pid"] for box in sandbox.json("ls")}
    sandbox("rm", "--force", "stalled")
    assert not is_alive(vmms["stalled"]) and is_alive(vmms["other"])

    later = sandbox.start("stalled", *BUSYBOX)
    later.sh("echo kept >work")
    output, errors = embedder.communicate("\n", TIMEOUT)
    assert embedder.returncode == 0, errors
    assert "removed" in output and "alive" in output
    assert later.sh("cat work").stdout == "kept\n"
    assert {box["name"]: box["state"] for box in sandbox.json("ls")}["stalled"] == "running"


def test_a_wait_for_a_lock_names_its_holder_and_can_be_ended(sandbox):
    sandbox("run", "--name", "box", *BUSYBOX, "--", "touch", "new")
    sandbox("export", "box", "--yes")
    [journal] = sandbox.state.glob("data/journals/*/lock")
    with open(journal) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        undo = spawn(sandbox, "undo")
        late = sandbox("run", "--timeout", "1s", *BUSYBOX, "--", "true", status=124)
        assert f"refresh in {sandbox.project} (process {os.getpid()})" in late.stderr
        assert says_that_it_waits(undo)
        undo.terminate()
        assert undo.wait(TIMEOUT) == 143

    sandbox("images")
    store = os.open(sandbox.state / "data/images", os.O_RDONLY)
    pruner = sandbox.spawn("sh", "-c", f"flock {store}; kill -STOP $$", pass_fds=[store])
    os.close(store)
    wait_until(lambda: " T " in Path(f"/proc/{pruner.pid}/stat").read_text())
    images = spawn(sandbox, "images")
    assert says_that_it_waits(images)
    images.terminate()
    assert images.wait(TIMEOUT) == 143

    holder = sandbox.spawn("flock", "--no-fork", Box(sandbox, "box").folder / "lock",
                           "sh", "-c", "echo held; exec sleep 600", **PIPES)
    assert holder.stdout.readline() == b"held\n"
    holder.send_signal(signal.SIGSTOP)
    diff = spawn(sandbox, "diff", "box")
    assert f"process {holder.pid}, which is suspended" in diff.stderr.readline()
    diff.terminate()
    assert diff.wait(TIMEOUT) == 143
    sandbox("rm", "--force", "box")
    assert sandbox.names() == [] and holder.poll() is None
