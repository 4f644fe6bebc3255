"""A box's life: its processes, its owner, and a guest that turns on it."""
import json
import os
import signal
import stat
import subprocess
import time

import pytest

from sandbox import AGENTBOX, BUILD, is_alive, wait_until

BUSYBOX = ("--image", "busybox")

# Guest root takes the agent's end of the channel and speaks in its place.
TAKE_CHANNEL = """
import ctypes, os, struct, _socket
def take(name):
    return ctypes.CDLL(None).syscall(438, os.pidfd_open(1), int(name), 0)
def is_channel(name):
    target = os.readlink('/proc/1/fd/' + name)
    if not target.startswith('socket:'): return 'vport' in target
    end = _socket.socket(fileno=take(name))
    return (end.family == _socket.AF_VSOCK and end.getsockname()[1] == 1
            and not end.getsockopt(_socket.SOL_SOCKET, _socket.SO_ACCEPTCONN))
channel = take(next(filter(is_channel, os.listdir('/proc/1/fd'))))
os.set_blocking(channel, True)
"""


@pytest.fixture(scope="module")
def box(module_sandbox):
    return module_sandbox.start("shared", *BUSYBOX, "--no-workspace")


def test_the_library_is_a_good_guest_in_its_process(sandbox):
    result = sandbox.host(BUILD / "tests" / "embedder")
    assert (result.stdout, result.stderr) == ("", "")
    assert sandbox.json("ls") == []


def test_binary_input_and_output_pass_whole(box):
    data = os.urandom(8 << 20)
    assert box.exec("cat", input=data, text=False).stdout == data


def test_a_command_ends_with_its_first_process(box):
    assert box.sh("(sleep 1000 & echo $! > /tmp/left); echo done").stdout == "done\n"
    box.sh("kill $(cat /tmp/left)")


def test_programs_can_reopen_their_standard_streams(box):
    result = box.sh("cat /dev/stdin > /dev/stderr", input="there")
    assert result.stderr == "there"


def wait_for_end(box, pid):
    assert int(pid) > 1
    wait_until(lambda: box.sh(f"test -d /proc/{int(pid)}", status=None).returncode == 1)


def test_a_deadline_ends_the_whole_tree(box):
    script = "setsid sh -c 'trap \"\" TERM HUP; echo $$; sleep 1000' & wait"
    result = box.sandbox("exec", "--timeout", "5s", box.name, "--", "sh", "-c", script, status=124)
    wait_for_end(box, result.stdout)


def test_a_client_that_dies_takes_its_command_along(box):
    client = box.sandbox.spawn(AGENTBOX, "exec", box.name, "--", "sh", "-c", "echo $$; sleep 1000",
                               stdout=subprocess.PIPE)
    pid = client.stdout.readline()
    client.kill()
    wait_for_end(box, pid)


def resident_kb(pid):
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("RssAnon"))


def test_output_that_nobody_reads_holds_the_guest_back(box):
    owner = box.inspect()["pid"]
    before = resident_kb(owner)
    client = box.sandbox.spawn(AGENTBOX, "exec", box.name, "--", "sh", "-c",
                               "head -c 300000000 /dev/zero; touch /tmp/sent",
                               stdout=subprocess.PIPE)
    client.stdout.read(1)
    time.sleep(3)
    box.sh("test ! -e /tmp/sent")
    assert resident_kb(owner) - before < 32 * 1024
    assert resident_kb(client.pid) < 100 * 1024
    client.kill()


def test_the_clock_is_put_right(box):
    box.sh(f"date -s @{int(time.time()) - 2 * 86400}", user="root")
    wait_until(lambda: abs(int(box.exec("date", "+%s").stdout) - time.time()) < 60)


def test_only_the_user_can_reach_a_box(box):
    assert stat.S_IMODE(box.folder.stat().st_mode) == 0o700
    assert stat.S_IMODE((box.folder / "control").stat().st_mode) == 0o600


def test_the_log_numbers_its_records_and_has_each_command(box):
    box.exec("sh", "-c", "exit 9", status=9)
    records = box.audit()
    assert records[0]["version"] == 1 and len(records[0]["policy"]) == 64
    assert [record["seq"] for record in records] == list(range(1, len(records) + 1))
    assert {"argv": ["sh", "-c", "exit 9"], "exit": 9}.items() <= box.audit("exec")[-1].items()


def assert_work_survives(sandbox, name):
    assert "work.txt" in sandbox("rm", name, status=125).stderr
    sandbox("export", name, "--yes")
    assert (sandbox.project / "work.txt").read_text() == "kept\n"
    sandbox("rm", name)


@pytest.mark.parametrize("attack, message", [
    ("os.write(channel, b'nonsense' * 100)", "broke the protocol"),
    ("while True: os.write(channel, struct.pack('>BBHII', 2, 0, 0xab01, 1, 0) * 2000)",
     "broke the protocol"),
    ("ctypes.CDLL(None).ptrace(16, 1, 0, 0); import time; time.sleep(1000)", "has not answered"),
], ids=["nonsense", "flood", "hang"])
def test_a_hostile_guest_ends_its_own_box_and_the_work_survives(sandbox, attack, message):
    sandbox.write({"attack.py": TAKE_CHANNEL + attack})
    result = sandbox("run", "--name", "hostile", "--user", "root", "--", "sh", "-c",
                     "echo kept > work.txt; sync; python3 -IS attack.py", status=125,
                     env={"AGENTBOX_HANG_TIMEOUT_MS": "10000"})
    assert message in result.stderr
    [listed] = sandbox.json("ls")
    assert (listed["state"], listed["ended"]) == ("stopped", "failed")
    assert_work_survives(sandbox, "hostile")


def test_after_the_owner_is_killed_the_list_tells_the_truth(sandbox):
    box = sandbox.start("killed", *BUSYBOX)
    box.sh("echo kept > work.txt; sync")
    info = box.inspect()
    os.kill(info["pid"], signal.SIGKILL)
    wait_until(lambda: not is_alive(info["machine"]["pid"]))

    decoy = sandbox.spawn("sleep", "1000")
    (box.folder / "state.json").write_text(
        json.dumps({"version": 1, "state": "running", "pid": decoy.pid}))
    [listed] = sandbox.json("ls")
    assert (listed["state"], listed["ended"]) == ("stopped", "crashed")
    sandbox("stop", "killed")
    assert_work_survives(sandbox, "killed")
    assert decoy.poll() is None


def test_a_write_just_before_the_stop_is_there_after_the_start(sandbox):
    sandbox("run", "--name", "quick", *BUSYBOX, "--", "sh", "-c", "echo a > a; echo b > ~/b")
    sandbox("start", "quick")
    assert sandbox("exec", "quick", "--", "sh", "-c", "cat a ~/b").stdout == "a\nb\n"
    assert "a" in sandbox("rm", "quick", status=125).stderr
    assert sandbox.json("ls")[0]["state"] == "running"


def test_a_name_belongs_to_its_folder(sandbox):
    sandbox("run", "--name", "mine", *BUSYBOX, "--", "sh", "-c", "echo kept > work.txt")
    other = sandbox.root / "other"
    other.mkdir()
    refused = sandbox("run", "--name", "mine", *BUSYBOX, "--", "true", cwd=other, status=125)
    assert str(sandbox.project) in refused.stderr
    assert "exists" in sandbox("run", "--name", "mine", "--new", "--", "true", status=125).stderr
    assert_work_survives(sandbox, "mine")


def test_commands_that_race_on_one_box_all_get_an_answer(sandbox):
    box = sandbox.start("raced", *BUSYBOX)
    box.sh("echo kept > work.txt")
    racers = [sandbox.spawn(AGENTBOX, verb, "raced", stdout=subprocess.DEVNULL)
              for verb in ("diff", "stop", "diff", "inspect", "stop", "diff")]
    assert [racer.wait(300) for racer in racers] == [0] * len(racers)
    assert_work_survives(sandbox, "raced")


def test_diffs_that_wait_when_a_stop_comes_get_its_last_changes(sandbox):
    box = sandbox.start("stopping", *BUSYBOX)
    box.sh("echo kept > work.txt")
    script = sandbox.policy("""
        local agentbox = require "agentbox"
        local box = agentbox.open "stopping"
        local calls = {}
        for i = 1, 24 do calls[i] = function() assert(#box:changes() == 1) end end
        local first = calls[1]
        calls[1] = function() first(); box:stop() end
        agentbox.all(calls)
        print("done")""", "race.lua")
    assert sandbox(script).stdout == "done\n"


def test_state_may_live_in_a_deep_folder(sandbox):
    sandbox.state = sandbox.root / ("deep," * 40) / "state"
    sandbox.env["AGENTBOX_HOME"] = str(sandbox.state)
    assert sandbox.start("deep", *BUSYBOX).sh("echo here").stdout == "here\n"
