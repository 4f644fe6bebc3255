"""A process that waits in splice() holds its pipe's lock, which must hold up nothing else."""
import subprocess

import pytest

from sandbox import AGENTBOX, TIMEOUT, wait_until

PREPARE = """
import os, socket, sys, time
near, far = socket.socketpair()
def splice(name, source, sink):
    open("/proc/self/comm", "w").write(name)
    while True:
        os.splice(source, sink, 1 << 16)
def leave_splicing(name, source, sink):
    if (pid := os.fork()) == 0:
        splice(name, source, sink)
    while "unix_stream" not in open(f"/proc/{pid}/wchan").read():
        time.sleep(0.01)
"""


@pytest.fixture(scope="module")
def box(module_sandbox):
    return module_sandbox.start("splicing", "--no-workspace")


def test_a_command_ends_while_what_it_left_splices_an_idle_socket_into_its_output(box):
    script = PREPARE + """
leave_splicing("left", near.fileno(), 1)
print("last words", file=sys.stderr)
sys.exit(3)"""
    assert box.exec("python3", "-c", script, status=3).stderr == "last words\n"


def test_other_commands_run_while_one_splices_its_input_into_a_full_socket(box):
    script = PREPARE + """
near.setblocking(False)
try:
    while True:
        near.send(bytes(4096))
except BlockingIOError:
    near.setblocking(True)
splice("stuck", 0, near.fileno())"""
    stuck = box.sandbox.spawn(AGENTBOX, "exec", box.name, "--", "python3", "-c", script,
                              stdin=subprocess.PIPE)
    waits = "grep -lx stuck /proc/*/comm | sed s/comm/wchan/ | xargs -r cat"
    for _ in range(2):
        stuck.stdin.write(bytes(128 << 10))
        stuck.stdin.flush()
        wait_until(lambda: "sock" in box.sh(waits).stdout, what="a splice that waits")
    stuck.stdin.close()
    assert box.exec("cat", input="still here").stdout == "still here"
    stuck.terminate()
    assert stuck.wait(TIMEOUT) != 0
