"""Who may connect to a published port."""
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from sandbox import AGENTBOX, free_port, wait_until

SERVER = "echo ready; exec nc -ll -p 3000 -e sh -c 'read -r line; echo $line >>/tmp/got; echo ok'"


def closed_for_good(port):
    """Whether the kernel has only a remnant of the socket, without its user."""
    with open("/proc/net/tcp") as table:
        rows = [line.split() for line in table]
    return any(row[1].endswith(f":{port:04X}") and row[5].startswith("03") for row in rows[1:])


@pytest.mark.parametrize("shared", [False, True])
def test_only_a_known_user_connects_unless_ports_are_shared(sandbox, shared):
    port = free_port()
    policy = sandbox.policy(f"return {{ share_ports = {str(shared).lower()} }}")
    run = sandbox.spawn(AGENTBOX, "run", "--name", "web", "--image", "busybox", "--no-workspace",
                        "--policy", policy, "-p", f"{port}:3000", "--", "sh", "-c", SERVER,
                        stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert run.stdout.readline() == b"ready\n"

    def answers(host):
        with socket.create_connection((host, port), timeout=120) as peer:
            peer.sendall(b"mine\n")
            try:
                return peer.recv(2) == b"ok"
            except ConnectionResetError:
                return False
    for host in ("127.0.0.1", "::1", "::ffff:127.0.0.1"):
        wait_until(lambda host=host: answers(host))

    # The tests have one user, so the stranger is a client that has gone before it is looked up.
    with socket.socket(socket.AF_UNIX) as control:
        control.connect(str(next(filter(Path.is_socket, sandbox.state.rglob("control*")))))
        owner = control.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)  # its first field
    os.kill(owner, signal.SIGSTOP)
    with socket.create_connection(("127.0.0.1", port)) as peer:
        peer.sendall(b"stranger\n")
        source = peer.getsockname()[1]
    wait_until(lambda: closed_for_good(source))
    os.kill(owner, signal.SIGCONT)

    def arrived():
        return "stranger" in sandbox("exec", "web", "--", "cat", "/tmp/got").stdout
    assert answers("127.0.0.1")
    assert wait_until(arrived) if shared else not arrived()
    sandbox("stop", "web")
    assert (b"share_ports = true" in run.communicate(timeout=120)[1]) != shared
