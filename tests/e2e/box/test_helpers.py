"""The helpers that serve mounts: their jail, and what follows when they die or stall."""
import os
import signal
from pathlib import Path

import pytest

from sandbox import BUILD, Box, helpers_of, is_alive, wait_until, write_files

BUSYBOX = ("--image", "busybox", "--no-workspace")


def signal_all(pids, number):
    assert pids
    for pid in pids:
        os.kill(pid, number)


@pytest.fixture
def share(sandbox):
    write_files(sandbox.root, {"share/a/first": "first\n", "share/a/second": "second\n",
                               "share/b/third": "third\n", "lone": "old\n"})
    return sandbox.root / "share"


def start(sandbox, share, **how):
    policy = sandbox.policy(f"""return {{
        mounts = {{ ["/share"] = "{share}", ["/lone"] = "{sandbox.root}/lone" }} }}""")
    box = sandbox.start("box", *BUSYBOX, "--policy", policy, **how)
    return box, box.inspect()["pid"]


def test_a_mount_server_is_jailed_and_ends_with_its_owner(sandbox, share):
    box, owner = start(sandbox, share, env={"CANARY": "in the owner"})
    assert box.sh("cat /share/a/first").stdout == "first\n"
    servers = helpers_of(owner, "agentbox-mount")
    assert len(servers) >= 2
    for pid in servers:
        status = Path(f"/proc/{pid}/status").read_text()
        assert "Seccomp:\t2" in status and "NoNewPrivs:\t1" in status
        assert Path(f"/proc/{pid}/environ").read_bytes() == b""
        assert "libcurl" not in Path(f"/proc/{pid}/maps").read_text()
    os.kill(owner, signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, servers)))


@pytest.mark.parametrize("number", [
    pytest.param(signal.SIGKILL, id="killed"),
    pytest.param(signal.SIGSTOP, id="stalled", marks=pytest.mark.slow)])
def test_open_files_outlast_their_server(sandbox, share, number):
    box, owner = start(sandbox, share, env={"AGENTBOX_HANG_TIMEOUT_MS": "8000"})
    command = sandbox.spawn_ready(
        "exec", "box", "--", "sh", "-c",
        'cd /share/a; exec 3<first; echo ready; read go; sed "" - second ../b/third <&3')
    signal_all(helpers_of(owner, "agentbox-mount"), number)
    output, said = command.communicate(b"\n", timeout=120)
    assert output == b"first\nsecond\nthird\n" and b"and was started again" in said
    assert box.inspect()["state"] == "running"


def test_a_server_that_keeps_dying_is_reported_and_ends_only_its_box(sandbox):
    other = sandbox.start("other", *BUSYBOX)
    run = sandbox.spawn_ready("run", "--name", "box", *BUSYBOX, "--", "sh", "-c",
                              "echo ready; sleep 600")
    owner, killed = Box(sandbox, "box").inspect()["pid"], set()

    def kill_new_servers():
        for pid in set(helpers_of(owner, "agentbox-mount")) - killed:
            killed.add(pid)
            os.kill(pid, signal.SIGKILL)
        return run.poll() is not None

    wait_until(kill_new_servers, timeout=20)
    said = run.stderr.read().decode()
    assert "the mount server was killed by signal 9, and was started again" in said
    assert "once too often" in said
    assert other.sh("echo fine").stdout == "fine\n"


def test_a_mounted_file_or_folder_may_be_replaced_any_number_of_times(sandbox, share):
    box, _ = start(sandbox, share)
    for turn in range(8):
        write_files(sandbox.root, {"next": f"{turn}\n", f"next-share/{turn}": "here\n"})
        (sandbox.root / "next").rename(sandbox.root / "lone")
        share.rename(sandbox.root / f"old-{turn}")
        (sandbox.root / "next-share").rename(share)
        assert box.sh(f"cat /lone /share/{turn}").stdout == f"{turn}\nhere\n"


def test_files_that_appear_beside_hidden_ones_are_served_and_searched(sandbox, share):
    policy = sandbox.policy(f"""return {{ mounts = {{ ["/all"] = "{sandbox.root}" }}, secrets = {{
        KEY = {{ hosts = {{ "a.test" }}, from = {{ file = "{share}/a/first" }} }} }} }}""")
    box = sandbox.start("box", *BUSYBOX, "--policy", policy)
    assert box.sh("cd /all/share; ls a; cat a/* b/*").stdout == "second\nsecond\nthird\n"
    for turn in range(8):
        write_files(sandbox.root, {f"share/a/{turn}": "a\n", f"share/{turn}/new": "b\n",
                                   "next": f"{turn}\n"})
        (sandbox.root / "next").rename(sandbox.root / "lone")
        assert box.sh(f"cd /all; cat share/a/{turn} share/{turn}/new").stdout == "a\nb\n"
        wait_until(lambda turn=turn: box.sh("cat /all/lone").stdout == f"{turn}\n")
    write_files(share, {"a/notes": "ghp_" + "a1B2c3D4e5F6" * 3})
    assert box.sh("cat /all/share/a/notes /all/share/a/first", status=1).stdout == ""
    assert not [each for each in box.audit("box") if each["event"] == "helper"]


def test_a_server_that_talks_nonsense_cannot_harm_its_owner(sandbox):
    result = sandbox.host(BUILD / "tests/agentbox-swapped", "run", *BUSYBOX, "--", "true",
                          status=125, env={"SWAP_HELPER_mount": str(BUILD / "tests/lying_mount")})
    assert "the mount server gave an answer that makes no sense" in result.stderr
