"""A box's command on the user's terminal: notices, job control, terminfo and logs."""
import random
import shlex

import pytest

from sandbox import AGENTBOX, need, wait_until
from terminal import Terminal
from tmux import Tmux

BLOCKED = "wget -q http://blocked.test/ 2>/dev/null"


@pytest.fixture(scope="module")
def box(module_sandbox):
    return module_sandbox.start("shared", "--image", "busybox", "--no-workspace")


class Shell(Terminal):
    """The user's own shell, with job control."""

    def __init__(self, sandbox):
        super().__init__(sandbox, "--norc", "-i", program="bash",
                         env={"PS1": "HOST> ", "HISTFILE": "/dev/null"})
        self.expect(b"HOST> ")

    def enter(self, keys, then):
        self.seen = b""
        self.type(keys.encode())
        self.expect(then.encode())

    def agentbox(self, *args, then):
        self.enter(shlex.join([AGENTBOX, *args]) + "\n", then)


@pytest.mark.parametrize("name, drawing", [
    ("alternate", r"\033[?1049h"), ("hidden", r"\033[?25l"), ("moved", r"a\nb\033[1A")])
def test_a_notice_waits_until_a_program_has_stopped_drawing(box, name, drawing):
    host = f"{name}.test".encode()
    terminal = Terminal(box.sandbox, "exec", "--", "sh", "-c",
                        f"printf '{drawing}ready'; read x; wget -q http://{name}.test/ 2>/dev/null;"
                        "read x; printf over")
    terminal.expect(b"ready")
    terminal.type(b"\r")
    terminal.expect(b"\x1b\\\a")
    terminal.type(b"\r")
    assert terminal.finish() == 0
    during, after = terminal.seen.split(b"over")
    alerts = [part.split(b"\x1b\\")[0] for part in during.split(b"\x1b]")[1:]]
    assert during.count(host) == sum(alert.count(host) for alert in alerts) > 0
    assert b"\r\n" in after.split(b"agentbox:")[0]
    assert b"agentbox allow shared " + host + b"\r\n" in after


def test_an_alert_never_splits_a_command_of_the_program(box):
    terminal = Terminal(box.sandbox, "exec", "--", "sh", "-c",
                        rf"stty -echo; printf '\033[?1049h\033[3'; read x; {BLOCKED}; sleep 1;"
                        "printf 1m; read x")
    terminal.expect(b"\x1b[3")
    terminal.type(b"\r")
    terminal.expect(b"\x1b]2;agentbox: ")
    terminal.type(b"\r")
    assert terminal.finish() == 0
    assert b"\x1b[31m" in terminal.seen


def test_ctrl_z_stops_the_command_and_fg_continues_it(box):
    shell = Shell(box.sandbox)
    script = r"printf '\033[?25l'; echo $((6 * 7)); read line; echo got $line; exit 7"
    shell.agentbox("exec", "--", "sh", "-c", script, then="42\r\n")
    shell.enter("\x1a", "HOST> ")
    assert b"Stopped" in shell.seen and b"\x1b[?25h" in shell.seen
    assert "T" in box.sh("cut -d ' ' -f 3 /proc/[0-9]*/stat", status=None).stdout.split()
    shell.enter("fg\n", "\x1b[?25l")
    shell.enter("this\r", "HOST> ")
    assert b"got this" in shell.seen
    shell.enter("echo status $?\n", "status 7")
    wait_until(lambda: "job-control" not in box.sh("cat /proc/*/comm", status=None).stdout)


def test_ctrl_z_stops_a_command_that_has_no_terminal(box):
    def states():
        return box.sh("cut -d ' ' -f 3 /proc/[0-9]*/stat", status=None).stdout.split()

    shell = Shell(box.sandbox)
    shell.agentbox("exec", "-T", "--", "sh", "-c", "echo $((6 * 7)); read line; echo got $line",
                   then="42\r\n")
    shell.enter("\x1a", "HOST> ")
    wait_until(lambda: "T" in states())
    shell.enter("fg\n", "read line")
    shell.enter("this\n", "got this")


def test_a_command_that_stops_itself_cannot_suspend_a_script(box):
    result = box.sandbox("exec", "-t", "--", "sh", "-c", "kill -TSTP 0; kill -STOP $$; echo on")
    assert "on" in result.stdout


def test_a_command_that_stops_itself_cannot_hand_typing_to_the_users_shell(box):
    shell = Shell(box.sandbox)
    script = ("echo $((6 * 7)); read x; kill -TSTP 0; kill -STOP $$; echo $((7 * 8)); read line;"
              "echo got $line")
    shell.agentbox("exec", "--", "sh", "-c", script, then="42\r\n")
    shell.enter("\x1b[1;1R any key\r", "56\r\n")
    assert b"Stopped" not in shell.seen
    shell.enter("this\r", "got this")


def test_the_terminals_description_goes_in(sandbox):
    need("tic")
    sandbox.write({"entry": "made-up|a new terminal,\n\tcolors#88, use=xterm,\n"})
    folder = str(sandbox.root / "terminfo")
    sandbox.host("tic", "-x", "-o", folder, "entry")
    result = sandbox("run", "-t", "--no-workspace", "--", "sh", "-c",
                     "tput colors; env -u TERMINFO tput colors",
                     env={"TERM": "made-up", "TERMINFO": folder})
    assert result.stdout.split() == ["88", "88"]


def test_logs_show_what_a_full_screen_program_showed(sandbox):
    script = (r"printf plain; sleep 0.2; printf '\n\033[?25lworking 1\r\nbox';"
              r"printf '\033[2K\033[1A\033[2K\rdone\r\n';"
              r"printf '\033[?1049h\033[3;5Hthird\033[1;1Hfirst\033[?1049l'")
    sandbox("run", "-dt", "--name", "screen", "--image", "busybox", "--no-workspace", "--",
            "sh", "-c", script)
    sandbox("wait", "screen")
    assert sandbox("logs", "screen").stdout == "plain\ndone\n\nfirst\n\n    third\n"
    assert sandbox("logs", "-n", "1", "screen").stdout == "    third\n"
    assert "\x1b[?1049h" in sandbox("logs", "--raw", "screen").stdout


def transcripts(sandbox, samples, size):
    sandbox.write({"render.lua": """
        for hex in io.lines() do
          local data = hex:gsub("..", function(pair) return string.char(tonumber(pair, 16)) end)
          local drawing = require("agentbox.cli.transcript").new()
          for at = 1, #data, SIZE do drawing:add(data:sub(at, at + SIZE - 1)) end
          io.write(drawing:take(), "\\0")
        end""".replace("SIZE", str(size))})
    lines = "".join(sample.hex() + "\n" for sample in samples)
    return sandbox("render.lua", input=lines).stdout.split("\0")[:-1]


def test_a_transcript_has_the_text_that_tmux_shows(sandbox):
    need("tmux")
    parts = ["word", "two words", "é", "\r\n", "\r", "\x1b[1;31m", "\x1b[K", "\x1b[1K", "\x1b[2K",
             "\x1b[2A", "\x1b[3C", "\x1b[2D", "\x1b[7G", "\x1b[4;9H", "\x1b[2P", "\x1b[2X",
             "\x1b[M", "\x1b]0;title\a"]
    generator = random.Random(2)
    sample = "".join(f"\x1b[{row};1H" + "".join(generator.choices(parts, k=12))
                     for row in range(3, 20, 2)) + "\x1b[24;1Hend"
    sandbox.write({"draw.lua": 'io.write(io.open("sample"):read("a"), " "); io.flush(); io.read()',
                   "sample": sample})
    with Tmux(sandbox, "draw.lua") as tmux:
        shown = tmux.expect("end")
    [text] = transcripts(sandbox, [sample.encode()], 3)
    assert list(filter(None, text.splitlines())) == list(filter(None, shown.splitlines()))


def test_no_output_breaks_a_transcript_or_leaves_a_control_in_it(sandbox):
    parts = [b"\x1b", b"\x1b[", b"\x1b[", b"\x1b]", b"\x1b[?1049h", b"9" * 30, b"3", b"2", b";",
             b"\n", b"\r", b"\b", b"\t", b"\a", b"\xff", "丝\u0301".encode(), b"\xc2\x9b", b"text",
             *(bytes([final]) for final in b"ABCDEFGHJKLMPSTX@dfrsu78c")]
    generator = random.Random(3)
    samples = [b"".join(generator.choices(parts, k=150)) for _ in range(300)]
    whole = transcripts(sandbox, samples, 9999)
    assert whole == transcripts(sandbox, samples, 1)
    assert not {c for text in whole for c in text if c < " " or "\x7f" <= c <= "\x9f"} - {"\n"}
