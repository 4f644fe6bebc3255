"""A command's input, output, signals and status, off a terminal."""
import os
import signal

import pytest

from sandbox import AGENTBOX, PIPES, TIMEOUT

WAITS = "echo ready; while :; do sleep 0.1; done"


@pytest.fixture(scope="module")
def box(module_sandbox):
    module_sandbox.write({"a.txt": "one\n"})
    return module_sandbox.start("shared", "--image", "busybox")


def test_output_and_status_are_the_command_s(box):
    result = box.sh("echo out; echo err >&2; exit 7", status=7)
    assert (result.stdout, result.stderr) == ("out\n", "err\n")
    assert "nothing" in box.exec("nothing", status=127).stderr
    box.exec("./a.txt", status=126)
    box.sh("kill -SEGV $$", status=128 + signal.SIGSEGV)
    assert "deadline" in box.sandbox("exec", "--timeout", "200ms", "--", "sleep", "99",
                                     status=124).stderr


def test_bytes_pass_unchanged_both_ways(box):
    data = b"\x1b]52;c;?\x07\x9d\r\n" + os.urandom(3 << 20)
    assert box.exec("cat", input=data, text=False).stdout == data
    word = b"\xff '\n\"$x"
    assert box.exec("printf", "%s", word, text=False).stdout == word


def test_exec_sets_variables_user_and_folder(box):
    result = box.sandbox("exec", "-e", "A=1", "-e", "MY_TOKEN", "-u", "root", "-w", "/tmp", "--",
                         "sh", "-c", "echo $A $MY_TOKEN $OTHER $(id -u) $PWD",
                         env={"MY_TOKEN": "t", "OTHER": "leak"})
    assert result.stdout == "1 t 0 /tmp\n"
    assert "--secret MY_TOKEN" in result.stderr


def test_input_that_never_ends_does_not_delay_the_exit(box):
    assert box.sandbox.host("sh", "-c", f"yes | {AGENTBOX} exec -- head -n1").stdout == "y\n"


@pytest.mark.parametrize("command", ["yes", "trap '' PIPE; while :; do echo y; sleep 0.1; done"])
def test_a_closed_stdout_ends_the_command(box, command):
    child = box.sandbox.spawn(AGENTBOX, "exec", "--", "sh", "-c", command, **PIPES)
    assert child.stdout.readline() == b"y\n"
    child.stdout.close()
    assert child.wait(TIMEOUT) == 128 + signal.SIGPIPE


def test_a_full_stdout_is_an_error(box):
    result = box.sandbox.host("sh", "-c", f"{AGENTBOX} exec -- echo x >/dev/full", status=125)
    assert "No space left" in result.stderr


def test_a_slow_reader_holds_the_command_back_and_loses_nothing(box):
    size = 16 << 20
    child = box.sandbox.spawn_ready("exec", "--", "sh", "-c",
                        f"echo ready; head -c {size} /dev/zero; touch /tmp/written")
    box.sh("sleep 2; test ! -e /tmp/written")
    assert len(child.stdout.read()) == size and child.wait(TIMEOUT) == 0


def test_a_signal_gets_past_a_stalled_reader(box):
    child = box.sandbox.spawn_ready("exec", "--", "sh", "-c", "echo ready; yes")
    box.sh("sleep 0.5")
    child.terminate()
    assert child.wait(TIMEOUT) == 128 + signal.SIGTERM


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "USR1"])
def test_signals_reach_the_command(box, name):
    child = box.sandbox.spawn_ready("exec", "--", "sh", "-c", f"trap 'exit 9' {name}; {WAITS}")
    child.send_signal(signal.Signals["SIG" + name])
    assert child.wait(TIMEOUT) == 9


def test_the_third_interrupt_ends_a_command_that_ignores_it(box):
    child = box.sandbox.spawn_ready("exec", "--", "sh", "-c",
                        f"echo $$ >/tmp/pid; trap 'echo no' INT; {WAITS}")
    for _ in range(2):
        child.send_signal(signal.SIGINT)
        assert child.stdout.readline() == b"no\n"
    child.send_signal(signal.SIGINT)
    assert child.wait(TIMEOUT) == 130
    box.sh("while kill -0 $(cat /tmp/pid); do sleep 0.1; done")
