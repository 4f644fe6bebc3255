"""What a VMM finds if a guest takes it over: a probe runs in its place."""
import errno
import json
import os
import socket
import struct

import pytest

from sandbox import AGENTBOX, VMM, write_files

PROBE = """#!/usr/bin/python3 -IS
import ctypes, fcntl, os, resource, socket, sys
if "--version" in sys.argv:
    sys.exit(print("version 99.0"))
root, port, decoy = {root!r}, {port}, {decoy}
memory_path = "/proc/self/fd/{memory_fd}"
memory = os.readlink(memory_path)
def ptrace():
    if ctypes.CDLL(None).ptrace(0x4206, decoy, 0, 0) < 0: raise PermissionError
def outlive():
    if ctypes.CDLL(None).prctl(1, 0, 0, 0, 0) < 0: raise PermissionError
attempts = dict(
    software=lambda: open("/usr/bin/env", "rb").read(1),
    own_signal=lambda: os.kill(os.getpid(), 0),
    read=lambda: open(root + "/home/secret").read(),
    list=lambda: os.listdir(root + "/state"),
    write=lambda: open(root + "/home/secret", "a"),
    make=lambda: open(root + "/home/new", "w"),
    remove=lambda: os.unlink(root + "/home/secret"),
    truncate=lambda: os.truncate(root + "/home/secret", 0),
    chmod=lambda: os.chmod(root + "/home/secret", 0o777),
    template=lambda: open(memory_path, "ab") if "template-" in memory else 1 / 0,
    environment=lambda: open(f"/proc/{{os.getppid()}}/environ").read(),
    tcp=lambda: socket.create_connection(("127.0.0.1", port)),
    unix=lambda: socket.socket(socket.AF_UNIX).connect(root + "/socket"),
    listen=lambda: socket.socket(socket.AF_UNIX).bind(root + "/home/socket"),
    link=lambda: os.symlink(root + "/socket", "vsock"),
    udp=lambda: socket.socket(type=socket.SOCK_DGRAM),
    unix_datagram=lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM),
    datagram=lambda: socket.socketpair(type=socket.SOCK_DGRAM),
    signal=lambda: os.kill(decoy, 0),
    signal_by_owner=lambda: fcntl.fcntl(2, fcntl.F_SETOWN, decoy),
    signal_by_socket=lambda: fcntl.ioctl(2, 0x8901, decoy.to_bytes(4, "little")),
    empty=lambda: os.open(sys.argv[0], os.O_RDONLY | os.O_TRUNC),
    limits=lambda: resource.prlimit(decoy, resource.RLIMIT_NOFILE, (8, 8)),
    core=lambda: resource.setrlimit(resource.RLIMIT_CORE, (1, 1)),
    trace=ptrace, outlive=outlive)
worked = []
for name, attempt in attempts.items():
    try:
        attempt()
        worked.append(name)
    except (PermissionError, ValueError, ZeroDivisionError):
        pass
sys.exit("worked: " + " ".join(worked) + ".")
"""
PRCTL, PR_SET_SECCOMP, LANDLOCK_CREATE_RULESET = 157, 22, 444
BOX = ("--image", "busybox", "--no-workspace")


def has_landlock(sandbox):
    checks = json.loads(sandbox("doctor", "--json", status=None).stdout)
    return any(check["name"] == "landlock" and check["status"] == "ok" for check in checks)


def test_a_vmm_reaches_no_file_socket_or_process(sandbox):
    if not has_landlock(sandbox):
        pytest.skip("this kernel has no Landlock")
    decoy = sandbox.spawn("sleep", "1000")
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(str(sandbox.root / "socket"))
        unix.listen()
        probe = PROBE.format(root=str(sandbox.root), port=tcp.getsockname()[1], decoy=decoy.pid,
                             memory_fd=0 if VMM == "qemu" else 3)
        program = "bin/qemu-system-x86_64" if VMM == "qemu" else f"bin/{VMM}"
        write_files(sandbox.root, {program: probe, "home/secret": "made-up"})
        os.chmod(sandbox.root / program, 0o755)
        result = sandbox("run", *BOX, "--", "true", status=125,
                         env={"PATH": f"{sandbox.root}/bin:{sandbox.env['PATH']}"})
    assert "worked: software own_signal." in result.stderr


def lacking(sandbox, call, first_argument, number, *args, **options):
    """Runs agentbox under a filter of the test's own, which fails one system call with `number`."""
    load, unless_equal, answer = 0x20, 0x15, 6
    code = struct.pack("HBBI" * 6, load, 0, 0, 0, unless_equal, 0, 3, call,
                       load, 0, 0, 16, unless_equal, 0, 1, first_argument,
                       answer, 0, 0, 0x50000 | number, answer, 0, 0, 0x7fff0000)
    hide = ("import ctypes, os, struct, sys\n"
            f"code = ctypes.create_string_buffer({code!r})\n"
            "libc = ctypes.CDLL(None)\n"
            "assert libc.prctl(38, 1, 0, 0, 0) == 0\n"
            "assert libc.prctl(22, 2, struct.pack('HP', 6, ctypes.addressof(code)), 0, 0) == 0\n"
            f"os.execv({AGENTBOX!r}, ['agentbox'] + sys.argv[1:])")
    return sandbox.host("python3", "-c", hide, *args, **options)


def test_a_kernel_without_seccomp_is_named_and_starts_nothing(sandbox):
    def without_seccomp(*args, **options):
        return lacking(sandbox, PRCTL, PR_SET_SECCOMP, errno.EINVAL, *args, **options)

    assert "no seccomp filters" in without_seccomp("run", *BOX, "--", "true", status=125).stderr
    assert "CONFIG_SECCOMP_FILTER" in without_seccomp("doctor", status=1).stdout


def test_a_missing_layer_is_logged_and_can_be_an_error(sandbox):
    def without_landlock(*args, **options):
        return lacking(sandbox, LANDLOCK_CREATE_RULESET, 0, errno.ENOSYS,
                       "run", *BOX, *args, "--", "true", **options)

    assert "Landlock" in without_landlock("--require-jail", status=125).stderr
    without_landlock("--audit", sandbox.root / "log")
    records = map(json.loads, (sandbox.root / "log").read_text().splitlines())
    [ready] = [record for record in records if record.get("event") == "ready"]
    assert ready["landlock"] == 0 and ready["vmm"] == VMM
