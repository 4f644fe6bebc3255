"""How long a warm start takes beside a cold boot, and what an idle box costs."""
import os
import re
import shutil
import time
from pathlib import Path

from harness import report, report_ratio, timed
from sandbox import helpers_of

IDLE_SECONDS = 10
ROUNDS = 9


def bare_qemu(sandbox, accel):
    """Boots the same vmlinux on the same machine to a static busybox, with no drivers."""
    shutil.copy(shutil.which("busybox"), sandbox.root / "echo")
    initramfs = sandbox.root / "initramfs"
    initramfs.write_bytes(sandbox.host("busybox", "cpio", "-o", "-H", "newc", input=b"echo\n",
                                       text=False, cwd=sandbox.root).stdout)
    options = "console=ttyS0 quiet panic=-1 reboot=t pci=off cryptomgr.notests"
    if accel == "tcg":
        megahertz = re.search(r"cpu MHz\s*: (\d+)", Path("/proc/cpuinfo").read_text())[1]
        options += f" tsc_early_khz={megahertz}000 tsc=reliable no_timer_check"
    machine = sandbox.json("explain")["settings"]
    argv = ["qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none", "-M", "microvm",
            "-accel", accel, "-cpu", "host" if accel == "kvm" else "max,-la57,-erms,-fsrm",
            "-smp", str(machine["cpus"]), "-m", f"{machine['memory'] >> 20}M",
            "-serial", "stdio", "-initrd", initramfs,
            "-kernel", Path(sandbox.env["AGENTBOX_CACHE"]) / "kernels/default/vmlinux",
            "-append", f"{options} rdinit=/echo -- booted"]

    def boot():
        """The seconds that it took. QEMU before 8.1 panics such a guest now and then."""
        for _ in range(3):
            started = time.perf_counter()
            if "booted" in sandbox.host(*argv, timeout=60).stdout:
                return time.perf_counter() - started
        raise AssertionError("bare QEMU boots no guest")

    return boot


def private_megabytes(pid):
    """Pages that only this process can use. Those of a file, such as the template, are shared by
    all boxes, and the host can drop them."""
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return sum(map(int, re.findall(r"(?:Pss_Anon|Pss_Shmem|SwapPss): +(\d+)", rollup))) * 1024 / 1e6


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure_idle(sandbox):
    """Returns the accelerator."""
    box = sandbox.start("idle", "--no-workspace")
    box.exec("true")
    state = box.inspect()
    pids = state["pid"], state["machine"]["pid"], *helpers_of(state["pid"])
    time.sleep(3)
    before = sum(map(cpu_seconds, pids))
    time.sleep(IDLE_SECONDS)
    used = sum(map(cpu_seconds, pids)) - before
    report("idle box, private memory", sum(map(private_megabytes, pids)), "MB", at_most=64)
    report("idle box, processor", 100 * used / IDLE_SECONDS, "% of a core", at_most=1)
    sandbox("rm", "--force", "idle")
    return state["machine"]["accel"]


def main(sandbox):
    boot = bare_qemu(sandbox, measure_idle(sandbox))
    targets = {"busybox": 0.15, "host": 0.4}
    cold, warm = [], {image: [] for image in targets}
    # In turns, so that a drift of the host's speed touches all alike.
    for _ in range(ROUNDS):
        cold.append(boot())
        for image, samples in warm.items():
            argv = "run", "--image", image, "--no-workspace", "--", "true"
            samples += timed(lambda: sandbox(*argv), runs=2, warm_up=not samples)
    for image, target in targets.items():
        report_ratio(f"warm start, {image}", warm[image], "bare QEMU's cold boot", cold, "s",
                     at_most=target)
