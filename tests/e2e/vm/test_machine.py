"""The VM itself: kernel, templates, QEMU and what happens when they fail."""
import hashlib
import json
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sandbox import AGENTBOX, TIMEOUT, VMM, Sandbox, is_alive, wait_until, write_files
from skips import expected_skip, expected_skip_if

BARE = ("--image", "busybox", "--no-workspace")
KERNEL = Path(os.environ["AGENTBOX_CACHE"]) / "kernels" / "default"


def run(sandbox, script, *options, **how):
    return sandbox("run", *BARE, *options, "--", "sh", "-c", script, **how)


def use_own_cache(sandbox):
    """A cache with the kernel and no template. Returns the folder of its templates."""
    cache = sandbox.root / "cache, with a comma and \udcff" / ("long" * 40)
    kernel = cache / "kernels" / "default"
    kernel.mkdir(parents=True)
    shutil.copy(KERNEL / "kernel.json", kernel)
    (kernel / "vmlinux").symlink_to(KERNEL / "vmlinux")
    (kernel / "modules").symlink_to(KERNEL / "modules")
    sandbox.env["AGENTBOX_CACHE"] = str(cache)
    return cache / "templates"


def use_fake_qemu(sandbox, script):
    write_files(sandbox.root, {"bin/qemu-system-x86_64": f"#!/bin/sh\n{script}\n"})
    (sandbox.root / "bin/qemu-system-x86_64").chmod(0o755)
    return {"PATH": f"{sandbox.root}/bin:{sandbox.env['PATH']}"}


def only_busybox_in_path(sandbox):
    (sandbox.root / "bin").mkdir()
    (sandbox.root / "bin/busybox").symlink_to(shutil.which("busybox"))
    return {"PATH": str(sandbox.root / "bin")}


def checks(sandbox, *options, **how):
    return {check["name"]: check for check in sandbox.json("doctor", *options, **how)}


@pytest.fixture(scope="module")
def box(module_sandbox):
    return module_sandbox.start("shared", *BARE)


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """A user whose first three boxes started at once, on a cache with no template."""
    sandbox = Sandbox(tmp_path_factory.mktemp("s"))
    sandbox.templates = use_own_cache(sandbox)
    sandbox.env["AGENTBOX_HOME"] = str(sandbox.root / "state,file=x" / ("deep" * 40))

    def first_start(_):
        run(sandbox, "true")
        return [path.stat().st_ino for path in sandbox.templates.glob("template-*")]

    with ThreadPoolExecutor() as pool:
        sandbox.seen = list(pool.map(first_start, range(3)))
    yield sandbox
    sandbox.close()


def template_of(sandbox):
    [template] = sandbox.templates.glob("template-*")
    return template


def test_clones_have_their_own_randomness_and_the_time(sandbox):
    script = ("dd if=/dev/random iflag=nonblock bs=16 count=1 of=/tmp/r && md5sum </tmp/r &&"
              "cat /proc/sys/kernel/random/boot_id && date +%s")
    seen = []
    for _ in range(3):
        before = time.time()
        *secrets, now = run(sandbox, script, "--image", "host").stdout.splitlines()
        assert before - 2 <= int(now) <= time.time() + 1
        seen += secrets
    assert len(set(seen)) == 6


def test_the_machine_is_as_asked(sandbox, box):
    def size(output):
        cpus, _, kilobytes, _ = output.stdout.split()
        return int(cpus), int(kilobytes) / 1024

    script = "nproc; grep MemTotal /proc/meminfo"
    assert size(run(sandbox, script, "--cpus", "2", "--memory", "2G")) == (
        2, pytest.approx(2048, abs=128))
    assert size(run(sandbox, script, "--cpus", "1", "--memory", "256M")) == (
        1, pytest.approx(256, abs=64))
    assert box.sh("cd /sys/class/net/eth0; cat address mtu").stdout == "52:54:00:ab:00:02\n65520\n"


def test_every_disk_slot_works_and_keeps_its_order(sandbox):
    def policy(names):
        volumes = ", ".join(f'["/v/{name}"] = "{name}"' for name in names)
        return sandbox.policy(f"return {{ volumes = {{ {volumes} }} }}")

    names = [f"v{number:02}" for number in range(15)]
    run(sandbox, "cd /v; for v in *; do echo $v > $v/name; done; sync", "--policy", policy(names))
    result = run(sandbox, "cat /v/*/name", "--policy", policy(names[1::2]))
    assert result.stdout.split() == names[1::2]


def test_a_read_only_disk_stays_so_for_the_guests_root(sandbox):
    sandbox.write({"file": "content"})
    box = sandbox.start("frozen", "--image", "busybox", "--read-only")
    disk = box.sh("awk '$2 == \"/workspace\" { print $1 }' /proc/mounts").stdout.strip()
    script = f"blockdev --setrw {disk}; dd if=/dev/zero of={disk} bs=4k count=1 conv=fsync"
    assert box.sh(script, user="root", status=None).returncode != 0
    assert box.exec("cat", "file").stdout == "content"


def test_the_guest_knows_to_flush_its_disks(box):
    assert box.sh("cat /sys/block/vda/queue/write_cache").stdout == "write back\n"


@expected_skip_if(VMM == "firecracker", "Firecracker has no discard")
def test_discarding_frees_space_on_the_host(box):
    def used():
        return sum(path.stat().st_blocks * 512 for path in box.folder.rglob("*") if path.is_file())

    box.sh("dd if=/dev/zero of=/big bs=1M count=32 conv=fsync", user="root")
    full = used()
    box.sh("rm /big; sync; mkdir /l; mount /dev/vda /l; fstrim /l", user="root")
    assert used() < full - (24 << 20)


@pytest.mark.qemu
def test_qemu_is_confined_and_cannot_write_the_template(box):
    process = Path(f"/proc/{box.inspect()['machine']['pid']}")
    assert (process / "environ").read_bytes() == b""
    status = (process / "status").read_text()
    assert "NoNewPrivs:\t1" in status and "Seccomp:\t2" in status
    assert b"-sandbox\0on," in (process / "cmdline").read_bytes()
    maps = [line for line in (process / "maps").read_text().splitlines() if "/template-" in line]
    assert maps and all(line.split()[1].endswith("p") for line in maps)
    held = [fd for fd in (process / "fd").iterdir() if "/template-" in os.readlink(fd)]
    assert held and not any(fd.lstat().st_mode & 0o200 for fd in held)


def test_emulation_is_announced_once_unless_asked_for(sandbox, box):
    emulated = box.inspect()["machine"]["accel"] == "tcg"
    cache = sandbox.root / "cache"
    cache.mkdir()
    for name in "kernels", "templates":
        (cache / name).symlink_to(Path(sandbox.env["AGENTBOX_CACHE"]) / name)
    sandbox.env["AGENTBOX_CACHE"] = str(cache)
    if emulated:
        assert run(sandbox, "true", "--accel", "tcg").stderr == ""
    assert run(sandbox, "true").stderr.count("emulation") == emulated
    assert run(sandbox, "true").stderr == ""


def test_starts_at_once_share_one_build_whatever_the_paths(private):
    assert len(private.seen[0]) == 1
    assert private.seen == [private.seen[0]] * 3


def test_a_box_leaves_the_template_as_it_was(private):
    def digest():
        with open(template_of(private), "rb") as file:
            return hashlib.md5(file.read(256 << 20)).hexdigest(), os.fstat(file.fileno()).st_ino

    before = digest()
    run(private, "dd if=/dev/zero of=/dev/shm/x bs=1M count=20")
    assert digest() == before


def test_each_new_box_has_a_blank_layer_of_its_own_which_it_keeps(sandbox):
    """Under emulation the layer is a copy of one that the template has mounted."""
    first = sandbox.start("first", *BARE)
    first.sh("echo mine > ~/mark; echo nameserver 192.0.2.1 | sudo tee /etc/resolv.conf")
    assert run(sandbox, "ls ~").stdout == ""
    sandbox("stop", "first")
    sandbox("start", "first")
    assert first.sh("cat ~/mark; grep -c 192.0.2.1 /etc/resolv.conf; true").stdout == "mine\n0\n"


def test_a_first_command_is_like_any_other(sandbox):
    """Under emulation its process comes from the template, unless its request is too long."""
    script = "cat; readlink /proc/self/fd/0 | cut -c1-4; id -u; umask; ulimit -n; ls /proc/$$/fd"
    for how in {}, {"input": "typed\n"}:
        first = run(sandbox, script, **how).stdout
        assert first.startswith(how.get("input", "")) and "\n1000\n" in first
        assert run(sandbox, script + " #" * 20000, **how).stdout == first


def cut_short(template):
    os.truncate(template, 1 << 20)


def rot_unseen(template):
    """Wipes the guest's memory, and keeps the rest of the file, its size and its time."""
    before = template.stat()
    memory = before.st_size >> 30 << 30
    with open(template, "r+b") as file:
        file.seek(memory)
        rest = file.read()
        file.truncate(0)
        file.seek(memory)
        file.write(rest)
    os.utime(template, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("damage", [pytest.param(cut_short, marks=pytest.mark.slow), rot_unseen])
def test_a_damaged_template_is_rebuilt_silently(private, damage):
    template = template_of(private)
    template.chmod(0o600)
    damage(template)
    result = run(private, "echo fine")
    assert result.stdout == "fine\n"
    assert [line for line in result.stderr.splitlines() if "emulation" not in line] == []
    assert template.stat().st_mode & 0o777 == 0o400


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_only_slows_the_start(sandbox):
    use_own_cache(sandbox).write_text("in the way")
    result = run(sandbox, "echo fine", "--cpus", "1", "--memory", "256M")
    assert result.stdout == "fine\n" and "starts will be slow" in result.stderr


@pytest.mark.slow
def test_a_prepared_cache_has_the_first_template_and_serves_when_read_only(sandbox):
    templates = use_own_cache(sandbox)
    sandbox("doctor", "--prepare", status=None)
    prepared = sorted(templates.parent.rglob("*"))
    sandbox("run", "--no-workspace", "--", "true")
    assert sorted(templates.parent.rglob("*")) == prepared
    folders = templates, templates.parent / "kernels", templates.parent / "kernels/default"
    for folder in folders:
        folder.chmod(0o500)
    assert run(sandbox, "echo fine").stdout == "fine\n"


@pytest.mark.qemu
def test_missing_qemu_names_the_package(sandbox):
    env = only_busybox_in_path(sandbox)
    assert "install the package qemu-system-x86" in run(sandbox, "true", env=env, status=125).stderr
    found = checks(sandbox, env=env, status=1)["qemu"]
    assert found["status"] == "error" and "qemu-system-x86" in found["fix"]


def test_a_missing_kernel_names_the_package(sandbox):
    if any(Path("/lib/modules").glob("*/modules.builtin")):
        expected_skip("this host has a kernel of its own")
    env = {"AGENTBOX_CACHE": str(sandbox.root / "cache"), **only_busybox_in_path(sandbox)}
    assert "linux-image-cloud-amd64" in run(sandbox, "true", env=env, status=125).stderr


def test_wrong_machine_options_are_named(sandbox):
    assert "hvf" in run(sandbox, "true", "--accel", "hvf", status=125).stderr
    assert "xen" in run(sandbox, "true", "--vmm", "xen", status=125).stderr
    result = run(sandbox, "true", env={"AGENTBOX_KERNEL": "/etc/passwd"}, status=125)
    assert "/etc/passwd: it is not an x86-64 Linux kernel" in result.stderr


@pytest.mark.qemu
def test_a_failing_vmm_gives_its_stderr_tail(sandbox):
    env = use_fake_qemu(sandbox, r"printf 'out of \033[31mcheese\n' >&2; exit 3")
    result = run(sandbox, "true", env=env, status=125)
    assert r"QEMU failed with status 3; QEMU said: out of \x1b[31mcheese" in result.stderr


def test_a_guest_panic_ends_the_box_with_its_reason(sandbox):
    result = run(sandbox, "echo c > /proc/sysrq-trigger", "--user", "root", status=125)
    assert "kernel panicked" in result.stderr and "sysrq triggered crash" in result.stderr


@pytest.mark.parametrize("how", ["poweroff -f", "reboot -f", "halt -f"])
def test_a_guest_that_shuts_down_ends_the_box(sandbox, how):
    assert "shut itself down" in run(sandbox, how, "--user", "root", status=125).stderr


def test_killing_the_owner_leaves_no_vmm(sandbox):
    box = sandbox.start("orphan", *BARE)
    state = box.inspect()
    os.kill(state["machine"]["pid"], signal.SIGSTOP)  # so that it cannot end by itself
    os.kill(state["pid"], signal.SIGKILL)
    wait_until(lambda: not is_alive(state["machine"]["pid"]), what="the VMM's end")
    sandbox("start", "orphan")
    box.sh("true")


def with_small_disk(sandbox, filler, *command):
    """The command line that runs `command` with agentbox's state on 64 MiB, `filler` of it used."""
    namespace = ["unshare", "--user", "--map-current-user", "--keep-caps", "--mount"]
    if sandbox.host(*namespace, "true", status=None).returncode != 0:
        pytest.skip("this kernel allows no user namespaces")
    sandbox.state.mkdir(exist_ok=True)
    fill = f'mount -t tmpfs -o size=64m none "$0" && fallocate -l {filler} "$0/filler" && exec "$@"'
    return *namespace, "sh", "-c", fill, sandbox.state, *command


@pytest.mark.slow
def test_a_crashed_box_exports_on_a_host_disk_that_is_nearly_full(sandbox):
    script = """set -e
        crash='echo kept >work.txt; sync; echo c >/proc/sysrq-trigger'
        "$0" run -d --name box --image busybox
        "$0" exec --user root box -- sh -c "$crash" || "$0" wait box || true
        free=$(df -k --output=avail "$AGENTBOX_HOME" | tail -1)
        fallocate -l $((free - 6144))K "$AGENTBOX_HOME/more"
        "$0" export box --yes"""
    sandbox.host(*with_small_disk(sandbox, "1M", "sh", "-c", script, AGENTBOX))
    assert (sandbox.project / "work.txt").read_text() == "kept\n"


def test_a_full_host_disk_pauses_the_box_and_loses_nothing(sandbox):
    script = "cd; yes | head -c 28m > big && sync big && dd if=big iflag=direct bs=1M | md5sum"
    command = with_small_disk(sandbox, "40M", AGENTBOX, "run", *BARE, "--", "sh", "-c", script)
    child = sandbox.spawn(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert any(b"the host's disk is full" in line for line in child.stderr)
    os.unlink(f"/proc/{child.pid}/root{sandbox.state}/filler")
    output, _ = child.communicate(timeout=TIMEOUT)
    assert output.split()[0].decode() == hashlib.md5(b"y\n" * (14 << 20)).hexdigest()


@pytest.mark.qemu
def test_doctor_reports_on_the_host(sandbox):
    found = checks(sandbox, "--prepare")
    assert set(found) - {"cloud-hypervisor", "firecracker"} == {
        "qemu", "kvm", "landlock", "kernel", "boot", "busybox", "git", "data", "cache", "tls",
        "ping"}
    assert {found[name]["status"] for name in ("qemu", "kernel", "boot")} == {"ok"}
    assert json.loads((KERNEL / "kernel.json").read_text())["release"] in found["kernel"]["detail"]

    env = use_fake_qemu(sandbox, "echo QEMU emulator version 6.2.0")
    found = checks(sandbox, "--prepare", env=env, status=1)
    assert "7.2 or newer" in found["qemu"]["detail"] and found["boot"]["status"] == "error"


# Fails under KVM. Otherwise it plays QEMU and its guest, as far as a start goes.
QEMU_WITHOUT_KVM = r"""#!/usr/bin/python3 -IS
import os, re, socket, sys
words = " ".join(sys.argv)
if "--version" in words:
    sys.exit(print("QEMU emulator version 9.0.0"))
if "-accel kvm" in words:
    sys.exit(1)
qmp, agent = (socket.socket(fileno=int(re.search(name + r",fd=(\d+)", words)[1]))
              for name in ("qmp", "agent"))
agent.sendall(b"abx:redy" if "-incoming" in words else b"abx:park")
qmp.sendall(b'{"QMP": {"version": {"qemu": {"major": 9}}}}\n')
while True:
    command, passed, _, _ = socket.recv_fds(qmp, 4096, 1)
    list(map(os.close, passed))
    qmp.sendall(b'{"return": {"status": "completed"}}\n{"event": "RESUME"}\n')
"""


@pytest.mark.slow
@pytest.mark.qemu
def test_kvm_works_and_its_failure_is_remembered(sandbox):
    """An emulated guest has working KVM on any host, so agentbox runs inside one."""
    kit = sandbox.root / "kit"
    sandbox("doctor", "--prepare")
    shutil.copytree(KERNEL, kit / "kernels/default")
    shutil.copy(AGENTBOX, kit)
    write_files(kit, {"bin/qemu-system-x86_64": QEMU_WITHOUT_KVM})
    (kit / "bin/qemu-system-x86_64").chmod(0o755)
    outer = sandbox.start("outer", "--no-workspace", "--accel", "tcg", "--user", "root",
                          "--cpus", "1", "-v", f"{kit}:/kit")
    outer.sh("""
        for name in irqbypass ccp kvm kvm-amd; do
          find /kit -name "$name.ko*" -exec busybox insmod {} ';'
        done
        test -c /dev/kvm && mkdir -p /state/cache && ln -s /kit/kernels /state/cache
    """)

    def nested(*args, path="/usr/bin"):
        return outer.exec("env", f"PATH={path}", "AGENTBOX_HOME=/state", "/kit/agentbox", *args)

    def verdicts(*options):
        found = json.loads(nested("doctor", "--json", *options, path="/kit/bin").stdout)
        return {check["name"]: check["detail"] for check in found}

    assert "usable" in verdicts()["kvm"]
    assert "a VM came up" in verdicts("--prepare")["boot"]
    assert "did not boot under KVM" in verdicts()["kvm"]

    result = nested("run", *BARE, "--accel", "kvm", "--cpus", "1", "--memory", "256M", "--",
                    "sh", "-c", "cat /sys/bus/clocksource/devices/*/available*")
    assert "kvm-clock" in result.stdout and "emulation" not in result.stderr
