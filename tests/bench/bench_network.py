"""Open connections in one box, and tcp:// throughput beside the guest's own loopback."""
import json
import re
import resource
from pathlib import Path

from harness import report, report_ratio
from peers import TcpServer, echo

CONNECTIONS = 1000
MEGABYTES = 128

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

# The same two functions serve on the host and, for the baseline, in the guest.
TRANSFER = f"""
def send(peer):
    block = bytes(1 << 20)
    for _ in range({MEGABYTES}):
        peer.sendall(block)
    peer.shutdown(1)
    peer.recv(1)

def receive(peer):
    block, total = bytearray(1 << 20), 0
    while count := peer.recv_into(block):
        total += count
    assert total == {MEGABYTES} << 20
    peer.close()
"""

MEASURE = TRANSFER + f"""
import json, os, socket, time

def rate(address, action):
    started = time.perf_counter()
    action(socket.create_connection(address))
    return {MEGABYTES} / (time.perf_counter() - started)

local = socket.create_server(("127.0.0.1", 0))
if os.fork() == 0:
    for _ in range(3):
        receive(local.accept()[0])
    os._exit(0)
runs = {{"up": (("up.test", 7), send), "down": (("down.test", 7), receive),
        "local": (local.getsockname(), send)}}
print(json.dumps({{name: [rate(*run) for _ in range(3)] for name, run in runs.items()}}))
"""


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def main(sandbox):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    ends = {}
    exec(TRANSFER, ends)
    with TcpServer(echo) as echoes, TcpServer(ends["receive"]) as up, \
            TcpServer(ends["send"]) as down:
        box = sandbox.start("bench", "--no-workspace", *(
            f"--allow=tcp://{name}.test:7=127.0.0.1:{server.port}"
            for name, server in {"echo": echoes, "up": up, "down": down}.items()))
        rates = json.loads(box.exec("python3", "-Ic", MEASURE).stdout)
        for name in ("up", "down"):
            report_ratio(f"tcp:// {name}load", rates[name], "the guest's loopback", rates["local"],
                         "MiB/s")

        owner = box.inspect()["pid"]
        before = peak_megabytes(owner)
        working, took = json.loads(box.exec("python3", "-Ic", HOLD, user="root").stdout)
        report("connections open at once", working, "", at_least=CONNECTIONS)
        report("time to open each", took * 1000 / CONNECTIONS, "ms")
        report("the owner's growth for them", peak_megabytes(owner) - before, "MiB")
