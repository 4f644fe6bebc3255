"""The network helper of a real guest: its jail, its memory, and what follows its end."""
import base64
import json
import os
import re
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from peers import TcpServer, echo, says
from sandbox import AGENTBOX, helpers_of, is_alive, wait_until

BUSYBOX = ("--image", "busybox", "--no-workspace")
KEY = "sk-canary-9d41e7b2c0a85f36"


def helper_of(owner, other_than=None):
    return wait_until(lambda: next(iter(set(helpers_of(owner, "agentbox-net")) - {other_than}), 0))


def memory_of(pid):
    """All that it can write and has touched. A sanitizer's shadow is too large to be data."""
    found, maps = b"", Path(f"/proc/{pid}/maps").read_text()
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end in re.findall(r"^(\w+)-(\w+) rw", maps, re.M):
            if (size := int(end, 16) - int(start, 16)) < 1 << 28:
                found += os.pread(memory.fileno(), size, int(start, 16))
    return found


def reports(box):
    return [each["error"] for each in box.audit("box") if each["event"] == "helper"]


def test_its_memory_holds_no_secret_that_was_used(sandbox, authority, origin):
    """The owner is this test's child, since some hosts let only an ancestor read a process."""
    policy = sandbox.policy(f"""return {{ ca = {{ "{authority.root}" }},
      allow = {{ {{ "api.site.test:443", to = "{origin.to['h1']}" }} }},
      secrets = {{ KEY = {{ hosts = {{ "api.site.test" }} }} }} }}""")
    script = 'echo $(curl -sSi -H "Authorization: $KEY" https://api.site.test/reflect); read go'
    run = sandbox.spawn(AGENTBOX, "run", "--name", "canary", "--no-workspace", "--policy", policy,
                        "--", "sh", "-c", script, env={"KEY": KEY}, stdin=subprocess.PIPE,
                        stdout=subprocess.PIPE)
    assert b"*" * len(KEY) in run.stdout.readline()
    assert [seen["headers"]["authorization"] for seen in origin.seen()] == [KEY]
    owner = sandbox.json("inspect", "canary")["pid"]
    helper = helper_of(owner)
    memory = memory_of(helper)
    stored = json.loads((sandbox.state / "data/boxes/canary/http.json").read_text())["ca"]["key"]
    ca_key = base64.b64decode(stored)[7:39]
    assert b"api.site.test" in memory and KEY.encode() in memory_of(owner)
    for secret in KEY.encode(), stored.encode(), ca_key, ca_key[::-1]:
        assert secret not in memory

    status = Path(f"/proc/{helper}/status").read_text()
    assert "Seccomp:\t2" in status and "NoNewPrivs:\t1" in status
    assert Path(f"/proc/{helper}/environ").read_bytes() == b""
    assert "libslirp" not in Path(f"/proc/{owner}/maps").read_text()
    for path in Path(f"/proc/{helper}/fd").iterdir():
        assert re.match(r"socket:|pipe:|anon_inode:|/memfd:|/dev/null", os.readlink(path))
    os.kill(owner, signal.SIGKILL)
    wait_until(lambda: not is_alive(helper))
    run.communicate()


def test_the_guest_gets_the_cipher_that_suits_its_accelerator(sandbox, authority, origin):
    box = sandbox.start("cipher", "--no-workspace", "--ca", authority.root,
                        "--allow", f"api.site.test:443={origin.to['h1']}")
    wanted = {"kvm": "GCM", "tcg": "CHACHA20"}[box.inspect()["machine"]["accel"]]
    said = box.exec("curl", "-sSv", "https://api.site.test/").stderr
    assert wanted in re.search("SSL connection using .*", said)[0]


@pytest.mark.parametrize("number, words", [
    pytest.param(signal.SIGKILL, "was killed by signal 9", id="killed"),
    pytest.param(signal.SIGSTOP, "stopped answering", id="stalled", marks=pytest.mark.slow)])
def test_its_end_is_reported_and_resets_both_sides(sandbox, number, words):
    opened, ends = threading.Event(), []

    def hold(peer):
        opened.set()
        try:
            ends.append(peer.recv(1))
        except ConnectionResetError:
            ends.append("reset")

    with TcpServer(hold) as held, TcpServer(says("again")) as next_one:
        box = sandbox.start("box", *BUSYBOX, f"--allow=tcp://held.test:7=127.0.0.1:{held.port}",
                            f"--allow=tcp://next.test:7=127.0.0.1:{next_one.port}")
        command = sandbox.spawn_ready("exec", "box", "--", "sh", "-c",
                                      "echo ready; nc held.test 7 -e cat; echo over")
        wait_until(lambda: opened.is_set() and "ESTABLISHED" in box.sh("netstat -tn").stdout)
        os.kill(helper_of(box.inspect()["pid"]), number)
        output, said = command.communicate(timeout=120)
        assert output == b"over\n" and words.encode() in said
        assert wait_until(lambda: ends) == ["reset"]
        assert box.exec("nc", "next.test", 7).stdout == "again"
    assert [words in report for report in reports(box)] == [True]


def test_the_network_outlasts_an_end_in_the_middle_of_frames(sandbox):
    """While the VMM is stopped, the helper can write only a part of what it has."""
    moved = []

    def flood(peer):
        threading.Thread(target=lambda: swallow(peer), daemon=True).start()
        while True:
            peer.sendall(bytes(1 << 20))
            moved.append(1)

    def swallow(peer):
        try:
            while peer.recv(1 << 16):
                pass
        except OSError:
            pass

    with TcpServer(flood) as loud, TcpServer(echo) as quiet:
        box = sandbox.start("box", *BUSYBOX, f"--allow=tcp://loud.test:7=127.0.0.1:{loud.port}",
                            f"--allow=tcp://echo.test:7=127.0.0.1:{quiet.port}")
        state = box.inspect()
        for turn in range(3):
            moved.clear()
            command = sandbox.spawn(
                AGENTBOX, "exec", "box", "--", "sh", "-c",
                "for i in 1 2 3 4; do nc loud.test 7 </dev/zero >/dev/null 2>&1 & done; wait")
            wait_until(lambda: len(moved) > 40)
            helper = helper_of(state["pid"])
            os.kill(state["machine"]["pid"], signal.SIGSTOP)
            os.kill(helper, signal.SIGKILL)
            helper_of(state["pid"], other_than=helper)
            os.kill(state["machine"]["pid"], signal.SIGCONT)
            command.wait(timeout=120)
            assert box.sh(f"echo {turn} | nc echo.test 7").stdout == f"{turn}\n"
    assert len(reports(box)) == 3
