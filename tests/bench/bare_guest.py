"""A box's guest without agentbox, for its peers: the same QEMU, machine, kernel and options."""
import re
import shutil
import subprocess
from pathlib import Path

from sandbox import write_files

MODULES = "virtio_ring", "virtio", "virtio_mmio", "failover", "net_failover", "virtio_net"
MAC = "52:54:00:00:00:0"
# It runs each line from the console, and marks the end of its output.
INIT = """#!/bin/busybox sh
/bin/busybox mkdir -p /dev /proc /sys /tmp /usr/bin /usr/sbin /sbin
/bin/busybox --install -s
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
stty -echo
for attempt in 1 2; do for module in %s; do insmod /$module.ko 2>/dev/null; done; done
while echo "@done ${status:-0}"; read -r line; do
  out=$(sh -c "$line" 2>&1); status=$?
  echo "$out"
done
"""


def with_libraries(sandbox, programs):
    """The paths of the host's programs, and of all that they load."""
    paths = [shutil.which(program) for program in programs]
    listed = sandbox.host("ldd", *paths, status=None).stdout
    return {*paths, *re.findall(r"(/\S+) \(0x", listed)}


def make_initramfs(sandbox, kernel, programs):
    tree = sandbox.root / "bare"
    files = {path[1:]: Path(path).read_bytes() for path in with_libraries(sandbox, programs)}
    files.update({path.name: path.read_bytes() for path in kernel.glob("modules/**/*.ko")
                  if path.stem in MODULES})
    write_files(tree, {**files, "init": INIT % " ".join(MODULES),
                       "bin/busybox": Path(shutil.which("busybox")).read_bytes()})
    sandbox.host("sh", "-c", "chmod -R 755 . && find . | busybox cpio -o -H newc >../bare.cpio",
                 cwd=tree)
    return sandbox.root / "bare.cpio"


class BareGuest:
    """`networks` are (QEMU's -netdev, the guest's address, its MTU)."""

    def __init__(self, box, programs, networks, pass_fds=()):
        sandbox = box.sandbox
        kernel = Path(sandbox.env["AGENTBOX_CACHE"]) / "kernels/default"
        words = Path(f"/proc/{box.inspect()['machine']['pid']}/cmdline").read_text().split("\0")
        argv = ["qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none"]
        for name in "-machine", "-accel", "-cpu", "-smp", "-m", "-bios":
            argv += name, words[words.index(name) + 1].replace(",memory-backend=ram", "")
        for number, (backend, _, mtu) in enumerate(networks):
            argv += ("-netdev", f"{backend},id=net{number}", "-device",
                     f"virtio-net-device,netdev=net{number},host_mtu={mtu},mac={MAC}{number},"
                     f"bus=virtio-mmio-bus.{number + 1}")
        self.process = sandbox.spawn(
            *argv, "-serial", "stdio", "-kernel", kernel / "vmlinux",
            "-initrd", make_initramfs(sandbox, kernel, programs),
            "-append", box.exec("cat", "/proc/cmdline").stdout.strip(),
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, pass_fds=pass_fds)
        self._read_output()
        for number, (_, address, mtu) in enumerate(networks):
            name = self.sh(f"grep -l {MAC}{number} /sys/class/net/*/address").split("/")[4]
            self.sh(f"ip link set {name} mtu {mtu} up && ip address add {address} dev {name}")

    def _read_output(self):
        output = ""
        for line in self.process.stdout:
            if "@done " in line:
                return int(line.split()[-1]), output
            output += line
        raise AssertionError(f"the bare guest ended:\n{output}")

    def sh(self, script):
        print(script, file=self.process.stdin, flush=True)
        status, output = self._read_output()
        assert status == 0, f"{script} gave {status}\n{output}"
        return output

    def close(self):
        self.process.kill()
        self.process.communicate()
