"""All that depends on the VMM, in few starts, and how one is chosen. tests/nested runs these."""
import hashlib
import os
import random
import shutil
import urllib.request
from pathlib import Path

import pytest

from sandbox import VMM, Box, WebServer, free_port, write_files
from skips import expected_skip_if

# With two CPUs, a guest inside an emulated one can stall for minutes.
MACHINE = ("--image", "busybox", "--cpus", "1")
BARE = (*MACHINE, "--no-workspace")
DATA = random.Random(1).randbytes(3 << 20)
DIGEST = hashlib.md5(DATA).hexdigest()
OLD = {"cloud-hypervisor": "cloud-hypervisor v41.0", "firecracker": "Firecracker v1.7.0"}
NEW = {"cloud-hypervisor": "cloud-hypervisor v99.0", "firecracker": "Firecracker v9.0.0"}


def smoke(test):
    return pytest.mark.smoke(pytest.mark.slow(test))


needs_kvm = expected_skip_if(os.environ.get("AGENTBOX_ACCEL") != "kvm",
                             "this needs KVM: see ./dev test --nested")


def fake_vmms(sandbox, versions):
    """Programs that tell their version, and fail at anything else."""
    for name, version in versions.items():
        script = (f'#!/bin/sh\n[ "$1" != --version ] || exec echo {version}\n'
                  "echo out of cheese >&2; exit 3\n")
        write_files(sandbox.root, {f"bin/{name}": script})
        (sandbox.root / "bin" / name).chmod(0o755)
    return {"PATH": f"{sandbox.root}/bin:{sandbox.env['PATH']}"}


@pytest.fixture(scope="module")
def server():
    made = WebServer(DATA)
    yield made
    made.close()


@pytest.fixture(scope="module")
def box(module_sandbox, server):
    module_sandbox.write({"file": "from the host\n"})
    write_files(module_sandbox.root, {"shared/data": DATA})
    return module_sandbox.start("main", *MACHINE, "-v", f"{module_sandbox.root}/shared:/shared",
                                "--allow", f"http://data.test=127.0.0.1:{server.port}")


def download(box):
    return box.sh("wget -qO- http://data.test/ | md5sum").stdout.split()[0]


@smoke
def test_the_box_runs_on_the_vmm_in_its_jail(box):
    machine = box.inspect()["machine"]
    assert machine["vmm"] == VMM
    assert machine["accel"] == os.environ.get("AGENTBOX_ACCEL", machine["accel"])
    process = Path(f"/proc/{machine['pid']}")
    assert VMM in (process / "exe").readlink().name
    assert (process / "environ").read_bytes() == b""
    assert "Seccomp:\t2" in (process / "status").read_text()
    maps = [line for line in (process / "maps").read_text().splitlines() if "/template-" in line]
    assert maps and all(line.split()[1].endswith("p") for line in maps)


@smoke
def test_the_channel_carries_commands_and_mounts(box):
    assert box.exec("cat", input=DATA, text=False).stdout == DATA
    assert box.sh("cat file; md5sum < /shared/data").stdout == f"from the host\n{DIGEST}  -\n"


@smoke
def test_frames_go_both_ways_whatever_the_guests_root_kills(box):
    port = free_port()
    box.sh("kill -9 -1; httpd -p 8080 -h /shared", user="root")
    box.sandbox("port", box.name, f"{port}:8080")
    assert download(box) == DIGEST
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/data") as answer:
        assert answer.read() == DATA


@smoke
def test_a_fork_has_the_processes_and_both_go_on(box):
    pid = box.sh("echo old > /tmp/state; sleep 9999 >/dev/null 2>&1 & echo $!").stdout.strip()
    box.sandbox("fork", box.name, "copy")
    copy = Box(box.sandbox, "copy")
    copy.sh(f"kill -0 {pid} && echo new > /tmp/state && sync")
    assert box.sh(f"kill -0 {pid} && cat /tmp/state").stdout == "old\n"
    assert download(box) == download(copy) == DIGEST
    assert not any(os.access(each.folder / "vmm", os.W_OK) for each in (box, copy))
    assert "shut itself down" in copy.exec("poweroff", "-f", user="root", status=125).stderr


@smoke
def test_disks_outlast_the_vm(box):
    box.sh("echo from the guest >> file")
    box.sandbox("stop", box.name)
    assert not (box.folder / "vmm").exists()
    assert "+from the guest" in box.sandbox("diff", box.name).stdout
    box.sandbox("start", box.name)
    assert box.exec("cat", "file").stdout == "from the host\nfrom the guest\n"
    result = box.sh("echo c > /proc/sysrq-trigger", user="root", status=125)
    assert "kernel panicked" in result.stderr and "sysrq triggered crash" in result.stderr


@pytest.mark.slow
def test_a_guest_with_memory_above_four_gibibytes_forks(sandbox):
    source = sandbox.start("large", *BARE, "--memory", "4500M")
    digest = source.sh("head -c 4m /dev/urandom | tee /dev/shm/data | md5sum").stdout
    sandbox("fork", "large", "copy")
    assert sandbox("exec", "copy", "--", "sh", "-c", "md5sum < /dev/shm/data").stdout == digest


# ---- Choosing ----


def test_a_vmm_that_cannot_serve_says_why(sandbox):
    def refusal(*options, env):
        return sandbox("run", *BARE, *options, "--", "true", env=env, status=125).stderr

    env = fake_vmms(sandbox, NEW)
    assert "cannot emulate" in refusal("--vmm", "Cloud-Hypervisor", "--accel", "tcg", env=env)
    assert "at most 32 cpus" in refusal("--cpus", "33", env={**env, "AGENTBOX_VMM": "firecracker"})
    (sandbox.root / "bin/firecracker").unlink()
    (sandbox.root / "bin/busybox").symlink_to(shutil.which("busybox"))
    assert "firecracker is not in PATH" in refusal("--vmm", "firecracker",
                                                   env={"PATH": f"{sandbox.root}/bin"})


def test_doctor_lists_each_installed_vmm(sandbox):
    env = fake_vmms(sandbox, {**NEW, "firecracker": OLD["firecracker"]})
    found = sandbox.json("doctor", env={**env, "AGENTBOX_VMM": "qemu"})
    checks = {check["name"]: (check["status"], check["detail"]) for check in found}
    assert checks["cloud-hypervisor"] == ("ok", NEW["cloud-hypervisor"])
    assert checks["firecracker"] == (
        "warning", 'Firecracker 1.16 or newer is needed, and this is "Firecracker v1.7.0"')
    assert checks["qemu"][1].endswith("boxes run on this")


@smoke
@needs_kvm
@pytest.mark.parametrize("name", NEW)
def test_a_named_vmm_that_is_old_or_fails_gives_its_version(sandbox, name):
    def refusal(versions):
        return sandbox("run", *BARE, "--vmm", name, "--", "true", status=125,
                       env=fake_vmms(sandbox, versions)).stderr

    assert f'or newer is needed, and this is "{OLD[name]}"' in refusal(OLD)
    assert f"said: out of cheese ({NEW[name]})" in refusal(NEW)


@smoke
@needs_kvm
def test_the_best_vmm_that_works_is_chosen(sandbox):
    better = list(NEW)[:[*NEW, "qemu"].index(VMM)]
    versions = {**NEW, "firecracker": OLD["firecracker"]}
    env = fake_vmms(sandbox, {name: versions[name] for name in better})
    result = sandbox("run", "--name", "best", *BARE, "--vmm", "auto", "--", "true", env=env)
    log = Path(sandbox.json("inspect", "best")["log"])
    assert f'"vmm":"{VMM}"' in log.read_text()
    assert ("Cloud Hypervisor does not work here" in result.stderr) == bool(better)
    assert ("out of cheese" in result.stderr) == bool(better)
