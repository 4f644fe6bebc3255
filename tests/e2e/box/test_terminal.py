"""`run` and `exec` on a terminal."""
import os
import random
import signal
import termios

import pytest

from sandbox import Box
from terminal import Terminal

SMALL = ("--image", "busybox")
READ, WRITE = b"\x1b]52;c;?\x07", b"\x1b]52;c;aGk=\x07"


@pytest.fixture(scope="module")
def box(module_sandbox):
    return module_sandbox.start("shared", *SMALL, "--no-workspace")


def on_terminal(box, script, *options):
    return Terminal(box.sandbox, "exec", *options, "--", "sh", "-c", script)


def test_the_size_is_right_at_first_and_after_a_resize(box):
    terminal = on_terminal(box, "trap 'stty size; exit 0' WINCH; stty size; sleep 99 & wait")
    terminal.expect(b"\n")
    terminal.resize(20, 70)
    assert terminal.finish() == 0
    assert terminal.seen == b"33 111\r\n20 70\r\n"


def test_without_a_command_there_is_a_shell_and_keys_reach_it(box):
    terminal = Terminal(box.sandbox, "exec")
    terminal.expect(b"$ ")
    terminal.type(b"sh -c 'echo $((6 * 7)); sleep 600'\r")
    terminal.expect(b"42\r\n")
    terminal.seen = b""
    terminal.type(b"\x03")
    terminal.expect(b"$ ")
    terminal.type(b"exit $?\r")
    assert terminal.finish() == 130


def test_a_terminal_is_given_only_to_those_who_have_or_ask_for_one(box):
    assert on_terminal(box, "test -t 0 -a -t 1").finish() == 0
    assert on_terminal(box, "test -t 1", "-T").finish() == 1
    box.sh("test -t 1", status=1)
    box.sandbox("exec", "-it", "--", "test", "-t", "1")


def test_a_notice_starts_and_ends_a_line_on_a_raw_terminal(box):
    terminal = on_terminal(box, "wget -q http://blocked.test/ 2>/dev/null; read line")
    terminal.expect(b"agentbox allow shared blocked.test\r\n")
    terminal.type(b"\r")
    assert terminal.finish() == 0


@pytest.mark.parametrize("options, expected", [
    ((), b"abc"), (("-T",), b"abc"), (("--clipboard",), b"ab" + WRITE + b"c")])
def test_the_clipboard_is_never_read_and_written_only_by_leave(box, options, expected):
    script = r"printf 'a\033]5'; sleep 0.2; printf '2;c;?\007b\033]52;c;aGk=\007c'"
    terminal = on_terminal(box, script, *options)
    assert terminal.finish() == 0
    assert terminal.seen.replace(b"\x1b[0m", b"") == expected


@pytest.mark.parametrize("stream", ["/dev/stderr", "/dev/fd/1"])
def test_a_patch_on_the_terminal_cannot_reach_the_clipboard(sandbox, stream):
    sandbox.write({"a": ""})
    terminal = Terminal(sandbox, "run", *SMALL, "--rm", "--patch", stream, "--", "sh", "-c",
                        r"printf 'x\033]52;c;?\007y\n' > a")
    assert terminal.finish() == 0
    assert b"+xy" in terminal.seen and b"]52" not in terminal.seen


def filtered(sandbox, cases):
    """What the filter passes of each (output, size of the pieces that it comes in)."""
    sandbox.write({"filter.lua": """
        for line in io.lines() do
          local size, hex = line:match("(%d+) (%x*)")
          local data = hex:gsub("..", function(pair) return string.char(tonumber(pair, 16)) end)
          local screen = require("agentbox.cli.screen").new()
          for at = 1, #data, size + 0 do
            local passed = screen:filter(data:sub(at, at + size - 1))
            io.write((passed:gsub(".", function(byte) return ("%02x"):format(byte:byte()) end)))
          end
          print()
        end"""})
    lines = "".join(f"{size} {data.hex()}\n" for data, size in cases)
    return [bytes.fromhex(line) for line in sandbox("filter.lua", input=lines).stdout.splitlines()]


def test_ordinary_output_passes_the_filter_however_it_is_split(sandbox):
    data = ("\x1b[1;31mÝ丝😝\x1b[0m\r\n\x1b]0;title\x07\x1b]8;;http://x.test\x1b\\link\x1b]8;;\x1b\\"
            "\x1b]11;?\x07\x1b]112\x07\x1b(B\x1b[?1049h\x1bP+q544e\x1b\\").encode()
    assert filtered(sandbox, [(data, size) for size in (1, 2, 3, 999)]) == [data] * 4


def test_no_spelling_of_a_clipboard_command_passes_the_filter(sandbox):
    parts = [b"\x1b", b"\x1b]", b"]", b"\x9d", b"\xc2", b"\xc2\x9d", b"52", b"5", b"2", b"0", b";",
             b"5522;", b"1337;", b"c;?", b"\x07", b"\x1b\\", b"\x00", b"\n", b"\x7f", b"\x18",
             b"\x1bPtmux;", READ, WRITE]
    generator = random.Random(1)
    samples = [b"".join(generator.choices(parts, k=12)) for _ in range(3000)]
    whole = filtered(sandbox, [(sample, 999) for sample in samples])
    assert whole == filtered(sandbox, [(sample, 1) for sample in samples])
    for passed in whole:
        text = passed.decode()
        assert "\x9d" not in text
        for command in text.split("\x1b")[1:]:
            assert " " <= command[:1] <= "~"
            assert command[0] != "]" or command.split(";")[0] in ("]0", "]2", "]22")


@pytest.mark.parametrize("victim", ["vmm", "owner", "run"])
def test_the_terminal_is_restored_when_a_process_is_killed(sandbox, victim):
    terminal = Terminal(sandbox, "run", *SMALL, "--no-workspace", "--", "sh", "-c",
                        r"printf '\033[?1049h\033[?25lready'; sleep 600")
    terminal.expect(b"ready")
    assert termios.tcgetattr(terminal.slave) != terminal.modes
    info = Box(sandbox, "project").inspect()
    if victim == "run":
        terminal.child.terminate()
    else:
        os.kill(info["pid"] if victim == "owner" else info["machine"]["pid"], signal.SIGKILL)
    assert terminal.finish() == (143 if victim == "run" else 125)
    assert b"\x1b[?1049l" in terminal.seen and b"\x1b[?25h" in terminal.seen


def test_run_offers_a_review_and_keeps_the_box_if_it_is_declined(sandbox):
    terminal = Terminal(sandbox, "run", *SMALL, "--", "sh", "-c", "echo x >new")
    terminal.expect(b"Review now? [Y/n]")
    assert b"1 file changed" in terminal.seen
    terminal.type(b"n\r")
    assert terminal.finish() == 0
    assert b"kept box project" in terminal.seen and os.listdir(sandbox.project) == []


def test_no_color_is_respected(box):
    colored, plain = Terminal(box.sandbox, "ls"), Terminal(box.sandbox, "ls", env={"NO_COLOR": "1"})
    assert colored.finish() == plain.finish() == 0
    assert b"\x1b[" in colored.seen and b"\x1b" not in plain.seen and b"shared" in plain.seen
