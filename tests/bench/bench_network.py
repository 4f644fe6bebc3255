"""tcp:// throughput beside passt and QEMU's user network, and open connections in one box."""
import json
import resource
import shutil
import socket
import subprocess
from functools import partial

from bare_guest import BareGuest
from harness import chosen, in_turns, report, report_ratio, skip
from http_peers import memory_kib
from peers import TcpServer, echo
from sandbox import free_port

CONNECTIONS = 1000

HOLD = f"""
import resource, socket, sys, time
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
address = socket.gethostbyname("echo.test")
started = time.perf_counter()
held = [socket.socket() for _ in range({CONNECTIONS})]
for each in held:
    each.connect((address, 7))
took = time.perf_counter() - started
for number, each in enumerate(held):
    each.send(b"%d" % number)
print([sum(each.recv(9) == b"%d" % number for number, each in enumerate(held)), took])
"""


def start_passt(sandbox):
    """Returns the socket for QEMU. The gateway's address leads to this host's loopback."""
    ours, theirs = socket.socketpair()
    with theirs:
        sandbox.spawn("passt", "--foreground", "--quiet", "--ipv4-only", "--fd", theirs.fileno(),
                      "--log-file", sandbox.root / "passt.log", "--interface", "lo",
                      "--address", "10.0.1.15", "--netmask", "24", "--gateway", "10.0.1.2",
                      "--mac-addr", "52:54:00:00:01:02", pass_fds=[theirs.fileno()])
    return ours


def rate(sandbox, shell, host, port, flags):
    """What arrived in one second, in Mbit/s. A server takes one test, so none is ever busy."""
    server = sandbox.spawn("iperf3", "--server", "--one-off", "--forceflush", "--bind", "127.0.0.1",
                           "--port", port, stdout=subprocess.PIPE)
    server.stdout.readline()
    result = json.loads(shell(f"iperf3 --json --client {host} --port {port} --time 1 {flags}"))
    server.communicate()
    return result["end"]["sum_received"]["bits_per_second"] / 1e6


def measure_throughput(sandbox):
    """Each network has the largest MTU that it can: QEMU's is fixed at 1500."""
    missing = [program for program in ("iperf3", "passt") if not shutil.which(program)]
    if missing:
        return skip("tcp:// throughput", f"{missing[0]} is not installed")
    port = free_port()
    box = sandbox.start("throughput", "--no-workspace",
                        f"--allow=tcp://peer.test:{port}=127.0.0.1:{port}")
    with start_passt(sandbox) as passt:
        guest = BareGuest(box, ["iperf3"], pass_fds=[passt.fileno()], networks=[
            (f"socket,fd={passt.fileno()}", "10.0.1.15/24", 65520),
            ("user,ipv6=off", "10.0.2.15/24", 1500)])
    paths = {"ours": (lambda script: box.sh(script).stdout, "peer.test"),
             "passt": (guest.sh, "10.0.1.2"), "user": (guest.sh, "10.0.2.2")}
    for name, flags in ("tcp:// upload", ""), ("tcp:// download", "--reverse"):
        rates = in_turns({key: partial(rate, sandbox, *path, port, flags)
                          for key, path in paths.items()})
        report_ratio(name, rates["ours"], "passt", rates["passt"], "Mbit/s", at_least=0.75)
        report_ratio(name, rates["ours"], "-netdev user", rates["user"], "Mbit/s", at_least=1)
    guest.close()


def measure_connections(sandbox):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with TcpServer(echo) as server:
        box = sandbox.start("connections", "--no-workspace",
                            f"--allow=tcp://echo.test:7=127.0.0.1:{server.port}")
        owner = box.inspect()["pid"]
        before = memory_kib(owner)
        working, took = json.loads(box.exec("python3", "-Ic", HOLD, user="root").stdout)
        report("connections open at once", working, "", at_least=CONNECTIONS)
        report("time to open each", took * 1000 / CONNECTIONS, "ms")
        report("the host's growth for them", (memory_kib(owner) - before) / 1024, "MiB")


def main(sandbox, *names):
    for measure in chosen({"throughput": measure_throughput, "connections": measure_connections},
                          names):
        measure(sandbox)
