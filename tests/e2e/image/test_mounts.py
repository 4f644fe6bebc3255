"""Live read-only mounts, tools and volumes."""
import hashlib
import os
import random
import socket

import pytest

from sandbox import AGENTBOX, Box, wait_until, write_files

BUSYBOX = ("--image", "busybox", "--no-workspace")
LARGE = random.Random(1).randbytes(5_000_001)
ODD_NAME = os.fsdecode(b"odd \xff\n name")


@pytest.fixture(scope="module")
def share(module_sandbox):
    folder = module_sandbox.root / "share"
    write_files(module_sandbox.root, {"outside": "private"})
    write_files(folder, {
        "plain": "hello", "large": LARGE, f"odd/{ODD_NAME}": "odd", "live/old": "1",
        "live/edited": "1", "live/replaced": "1", "mixed/.env": "private", "mixed/.env.example": "",
        "mixed/.ssh/config": "private", "mixed/tls.pem": "-----BEGIN PRIVATE KEY-----",
        "mixed/ca.pem": "-----BEGIN CERTIFICATE-----",
        **{f"many/{i}": f"{i}\n" for i in range(200)}})
    (folder / "plain").chmod(0o600)
    (folder / "escape").symlink_to("../outside")
    (folder / "inside").symlink_to("plain")
    os.mkfifo(folder / "mixed/fifo")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "mixed/s"))
    return folder


@pytest.fixture(scope="module")
def box(module_sandbox, share):
    """Its owner may open only 1024 descriptors."""
    home = module_sandbox.home
    write_files(home, {"kit/v1/bin/greet": "#!/bin/sh\necho hi from $0\n", "venv/bin/marker": ""})
    (home / "kit/v1/bin/greet").chmod(0o700)
    policy = module_sandbox.policy(f"""return {{
        mounts = {{ ["/share"] = "{share}", ["~/a/odd"] = "{share}/odd",
                    ["/all"] = "{module_sandbox.root}" }},
        tools = {{ "~/kit", "~/venv" }} }}""")
    path = f"{home}/kit/v1/bin:{home}/other:{module_sandbox.env['PATH']}"
    module_sandbox.host("prlimit", "--nofile=1024:1024", AGENTBOX, "run", "-d", "--name", "mounts",
                        *BUSYBOX, "--policy", policy, env={"PATH": path})
    return Box(module_sandbox, "mounts")


def snapshot(folder):
    return {path: (path.lstat().st_ctime_ns, path.is_file() and path.read_bytes())
            for path in folder.rglob("*")}


def test_files_arrive_whole(box):
    result = box.sh("cat /share/plain ~/a/odd/*; md5sum < /share/large; touch ~/a/own")
    assert result.stdout == f"helloodd{hashlib.md5(LARGE).hexdigest()}  -\n"


def test_more_files_than_the_server_keeps_open(box):
    numbers = box.sh("cat /share/many/*").stdout.split()
    assert sorted(map(int, numbers)) == list(range(200))


def test_a_command_may_splice_mounted_files_into_its_output(sandbox):
    """Busybox's cat uses sendfile(), which holds the pipe's lock while the mount answers."""
    kit = sandbox.home / "kit"
    write_files(kit, {f"{kind}{i}": "x" for kind in "ab" for i in range(200)})
    policy = sandbox.policy('return { tools = { "~/kit" } }')
    result = sandbox("run", *BUSYBOX, "--policy", policy, "--", "sh", "-c",
                     f"cd {kit}; ls -l >/dev/null; cat a*; cat b* >&2")
    assert result.stdout == "x" * 200 and "x" * 200 in result.stderr


def test_guest_root_cannot_write_even_after_a_remount(box, share):
    before = snapshot(share)
    attempts = ["echo x > plain", "echo x >> plain", "touch new", "mkdir new", "rm plain",
                "mv plain new", "chmod 777 plain", "ln -s a new", "truncate -s0 plain"]
    script = "mount -o remount,rw /share && grep ' /share fuse rw' /proc/mounts && cd /share && {\n"
    script += "".join(f"({attempt}) && echo worked\n" for attempt in attempts) + "true; }"
    result = box.sh(script, user="root")
    assert "worked" not in result.stdout
    assert result.stderr.count("Read-only file system") == len(attempts)
    assert snapshot(share) == before


def test_links_are_resolved_in_the_guest(box):
    result = box.sh("readlink /share/escape; cat /share/inside /share/escape", status=1)
    assert result.stdout == "../outside\nhello"


def test_credentials_special_files_and_state_are_hidden(box):
    result = box.sh("cd /share/mixed; find . | sort; cat .env .ssh/config tls.pem", user="root",
                    status=1)
    assert result.stdout.split() == [".", "./.env.example", "./.ssh", "./ca.pem"]
    assert (box.folder / "layer.img").exists()
    assert box.sh("cat /all/outside; find /all/state -type f", user="root").stdout == "private"


def test_changes_on_the_host_show(box, share):
    script = "cd /share/live; grep . old new edited replaced 2>/dev/null; echo *"
    assert box.sh(script).stdout == "old:1\nedited:1\nreplaced:1\nedited old replaced\n"
    (share / "live/old").unlink()
    write_files(share / "live", {"new": "2", "edited": "2", "next": "22"})
    (share / "live/next").rename(share / "live/replaced")
    wait_until(lambda: box.sh(script).stdout ==
               "new:2\nedited:2\nreplaced:22\nedited new replaced\n", timeout=30)


def test_tools_keep_their_path_and_path_entries(box):
    home = box.sandbox.home
    greeting, path = box.sh("greet; echo $PATH").stdout.splitlines()
    assert greeting == f"hi from {home}/kit/v1/bin/greet"
    assert path.startswith(f"{home}/kit/v1/bin:{home}/venv/bin:") and "other" not in path


@pytest.mark.parametrize("host, guest, complaint", [
    ("missing", "/m", "missing"), ("/dev/null", "/m", "cannot mount /dev/null"),
    ("state/data", "/m", "own state"), ("share", "/proc", "/proc")])
def test_a_bad_mount_is_explained(box, host, guest, complaint):
    result = box.sandbox("run", *BUSYBOX, "-v", f"{box.sandbox.root / host}:{guest}", "--", "true",
                         status=125)
    assert complaint in result.stderr


VOLUMES = """return { image = "busybox",
    volumes = { ["~/.own"] = "own", ["/common"] = { "common", shared = true } } }"""


def test_volumes_outlive_boxes_and_belong_to_a_project(sandbox):
    run = ("run", "--policy", sandbox.policy(VOLUMES), "--", "sh", "-c")
    other = sandbox.root / "other"
    other.mkdir()
    sandbox(*run, "echo 1 > ~/.own/a; echo 2 > /common/b")
    assert sandbox(*run, "cat ~/.own/a /common/b").stdout == "1\n2\n"
    assert sandbox(*run, "cat ~/.own/a /common/b", cwd=other, status=1).stdout == "2\n"
    listed = {(volume["name"], volume.get("folder")) for volume in sandbox.json("volumes")}
    assert listed == {("own", str(sandbox.project)), ("own", str(other)), ("common", None)}


def test_a_volume_of_another_user_is_explained(sandbox):
    run = ("run", "--image", "busybox", "--no-workspace", "--policy", sandbox.policy(VOLUMES))
    assert "has files of" not in sandbox(*run, "--user", "1000", "--", "true").stderr
    said = sandbox(*run, "--user", "1001", "--", "touch", "/common/a", status=1).stderr
    assert "volume common has files of uid 1000, and this box runs as uid 1001" in said


def test_a_volume_has_one_writer(sandbox):
    policy = sandbox.policy(VOLUMES)
    writer = sandbox.start("writer", "--policy", policy)
    writer.sh("echo first > ~/.own/a; sync")
    result = sandbox("run", "--name", "second", "--policy", policy, "--", "sh", "-c",
                     "cat ~/.own/a; echo second > ~/.own/a")
    assert result.stdout == "first\n" and "volume own is in use" in result.stderr
    assert not (Box(sandbox, "second").folder / "volume-copies").exists()
    assert "in use" in sandbox("volumes", "--remove", "own", status=None).stderr
    writer.sh("echo first > ~/.own/a")
    sandbox("stop", "writer")
    assert sandbox("run", "--policy", policy, "--", "sh", "-c", "cat ~/.own/a").stdout == "first\n"
    sandbox("volumes", "--remove", "own")
    assert [volume["name"] for volume in sandbox.json("volumes")] == ["common"]
