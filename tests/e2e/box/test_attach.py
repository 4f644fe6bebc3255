"""Commands in the background: `run -d`, `attach`, `logs` and `wait`."""
import json
import os
import signal
import subprocess
import time

from sandbox import AGENTBOX, Box, wait_until
from terminal import Terminal

SMALL = ("--image", "busybox", "--no-workspace")
DETACH = b"\x1c"
UNTIL_GO = "until [ -e /tmp/go ]; do sleep 0.05; done"


def test_logs_and_wait_follow_a_command_and_outlive_its_box(sandbox):
    script = f"printf 'one\\n\\377\\n'; echo oops >&2; {UNTIL_GO}; echo two; echo three; exit 7"
    box = Box(sandbox, sandbox("run", "-d", *SMALL, "--", "sh", "-c", script).stdout.strip())
    follower, waiter = (sandbox.spawn(AGENTBOX, *words, box.name, stdout=subprocess.PIPE)
                        for words in (["logs", "-f"], ["wait"]))
    assert follower.stdout.readline() == b"one\n"
    assert waiter.poll() is None
    box.exec("touch", "/tmp/go", status=None)
    assert follower.communicate()[0] == b"\xff\ntwo\nthree\n"
    assert waiter.communicate()[0] == b"7\n" and waiter.returncode == 7

    assert sandbox.json("ls") == []
    assert sandbox.json("wait", box.name, status=7) == {"status": 7, "ended": "exit"}
    logs = sandbox("logs", box.name, text=False)
    assert (logs.stdout, logs.stderr) == (b"one\n\xff\ntwo\nthree\n", b"oops\n")
    assert sandbox("logs", "-n", "2", box.name).stdout == "two\nthree\n"
    assert sandbox("logs", "-n", "0", box.name).stdout == ""
    records = map(json.loads, sandbox("logs", "--json", box.name).stdout.splitlines())
    assert [record["data"] for record in records if record["kind"] == "stderr"] == ["oops\n"]
    sandbox("prune", "--older-than", "0")
    assert "no log" in sandbox("logs", box.name, status=125).stderr
    assert not list(sandbox.state.glob("data/logs/*"))


def test_the_log_of_a_flood_keeps_its_end_and_stays_bounded(sandbox):
    sandbox.start("loud", *SMALL, "--", "sh", "-c",
                  "dd if=/dev/zero bs=64k count=64 2>/dev/null; echo last")
    sandbox("wait", "loud")
    assert sandbox("logs", "loud").stdout.endswith("\0last\n")
    sizes = [path.stat().st_size for path in sandbox.state.glob("data/logs/*.output*")]
    assert len(sizes) == 2 and max(sizes) < 9 << 20


def test_wait_tells_a_stop_from_a_crash(sandbox):
    box = sandbox.start("job", *SMALL, "--", "sleep", "999")
    sandbox("stop", "job")
    assert sandbox.json("wait", "job", status=137)["ended"] == "signal"
    assert "not running" in sandbox("attach", "job", status=125).stderr
    sandbox("start", "job")
    assert "agentbox exec job" in sandbox("attach", "job", status=125).stderr
    os.kill(box.inspect()["pid"], signal.SIGKILL)
    assert sandbox.json("wait", "job", status=125)["ended"] == "crashed"


def test_a_run_is_left_and_redrawn_on_a_terminal_of_another_size(sandbox):
    script = ("printf '\\033[?1049h\\033[?2004h'; yes padding | head -n 40000; "
              "printf '\\033[6n\\033]11;?\\007\\033[1mdrawn\\n'; trap 'stty size' WINCH; "
              "until [ \"$line\" = end ]; do read line && echo \"got $line\"; done; exit 3")
    first = Terminal(sandbox, "run", "--name", "work", *SMALL, "--", "sh", "-c", script)
    first.expect(b"drawn")
    first.type(b"before\n" + DETACH)
    assert first.finish() == 0
    assert b"agentbox attach work" in first.seen and b"\x1b[?1049l" in first.seen

    second = Terminal(sandbox, "attach", "--detach-key", "ctrl-q", size=(20, 70))
    second.expect(b"got before")

    def is_resized():
        second.type(b"\n")  # the shell may leave a signal that comes just before `read` until then
        second.read_until(lambda ended: True)
        return b"20 70" in second.seen

    wait_until(is_resized, what="the new size")
    replay = second.seen
    assert b"\x1b[?1049h\x1b[?2004h" in replay and b"\x1b[1mdrawn" in replay
    assert b"\x1b[6n" not in replay and b"11;?" not in replay and len(replay) < 270_000
    second.type(b"between\n\x1b[113;5u")
    assert second.finish() == 0

    hung_up = Terminal(sandbox, "attach", "work")
    hung_up.expect(b"got between")
    hung_up.child.send_signal(signal.SIGHUP)
    assert hung_up.finish() == 129

    last = Terminal(sandbox, "attach", "work")
    last.expect(b"33 111")
    last.type(b"end\n")
    assert last.finish() == 3
    assert "got end" in sandbox("logs", "work").stdout
    sandbox("wait", "work", status=3)


def test_a_detached_command_takes_input_through_pipes_and_its_log_stays_text(sandbox):
    box = sandbox.start("piped", "-i", *SMALL, "--", "sh", "-c",
                        "read line; printf '\\033]52;c;aGk=\\007\\033[31m\\033c%s\\n' $line")
    assert box.inspect()["main"] == {"tty": False}
    assert sandbox("attach", "piped", input="hello\n").stdout.endswith("hello\n")
    wait_until(lambda: box.inspect()["state"] == "stopped")
    shown = Terminal(sandbox, "logs", "piped")
    assert shown.finish() == 0
    assert b"hello" in shown.seen and b"\x1b" not in shown.seen


def test_a_wrong_key_is_refused_before_a_box_starts(sandbox):
    assert "ctrl-" in sandbox("run", "--detach-key", "q", status=125).stderr
    assert sandbox.json("ls") == []


def test_an_attached_terminal_outlasts_an_idle_hour(sandbox):
    skipped = sandbox.root / "skipped"
    sandbox.env.update(sandbox.preload("skip_time"), SKIP_TIME=str(skipped))
    box = sandbox.start("idle", *SMALL, "-t", "--", "sh", "-c", "echo ready; read a; echo got $a")
    terminal = Terminal(sandbox, "attach", "idle")
    terminal.expect(b"ready")
    skipped.write_bytes(bytes(3600))
    wait_until(lambda: int(box.exec("date", "+%s").stdout) > time.time() + 3000, what="a heartbeat")
    terminal.type(b"this\r")
    assert terminal.finish() == 0 and b"got this" in terminal.seen
