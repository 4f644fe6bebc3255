"""Each writer on a disk that is full, or fills: it names the cause, and loses nothing."""
import json
import os
import random
import subprocess
from pathlib import Path

import pytest

import oci
from logins import CALL, SIGN_IN, expire, install_profile, store
from sandbox import AGENTBOX, Sandbox, wait_until

PAGE = 4096
SMALL = ("--image", "busybox", "--disk", "64M")
NOISE = random.Random(1).randbytes(300_000)


class SmallDisk(Sandbox):
    """All of it lies on a small file system, which is mounted in a namespace of its own."""

    def __init__(self, real):
        hold = ('mount -t tmpfs -o size=128m small "$0" && '
                "exec setpriv --inh-caps=-all --ambient-caps=-all sh -c 'echo mounted; exec cat'")
        self.holder = subprocess.Popen(
            ["unshare", "--user", "--map-current-user", "--keep-caps", "--mount", "sh", "-c", hold,
             real], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not self.holder.stdout.readline():
            pytest.skip("this kernel allows the tests no namespaces of their own")
        super().__init__(f"/proc/{self.holder.pid}/root{real}")
        self.env.update(HOME=f"{real}/home", AGENTBOX_HOME=f"{real}/state")
        self.filler = os.open(self.root / "filler", os.O_WRONLY | os.O_CREAT)

    def host(self, *argv, cwd=None, **options):
        return super().host("nsenter", "-t", self.holder.pid, "-U", "-m", "--preserve-credentials",
                            "sh", "-c", 'cd -P "$0" && exec "$@"', cwd or self.project, *argv,
                            **options)

    def leave(self, room):
        """Fills the disk but for `room` bytes."""
        size = os.fstat(self.filler).st_size + os.fstatvfs(self.filler).f_bavail * PAGE - room
        os.ftruncate(self.filler, size)
        os.posix_fallocate(self.filler, 0, size)

    def make_room(self):
        os.ftruncate(self.filler, 0)

    def refusals(self, *args):
        """Runs agentbox with more and more room until it succeeds. Yields after each failure."""
        room = 0
        while True:
            self.leave(room)
            result = self(*args, status=None)
            self.make_room()
            if result.returncode == 0:
                assert room > 0, "it wrote nothing"
                return
            assert result.returncode == 125 and "No space left" in result.stderr, result.stderr
            assert not [path for path in self.root.rglob("*") if ".tmp" in path.name]
            yield
            room += max(PAGE, room // 2 // PAGE * PAGE)

    def close(self):
        os.close(self.filler)
        (self.root / "filler").unlink()
        super().close()
        self.holder.communicate()


@pytest.fixture
def disk(tmp_path_factory):
    made = SmallDisk(tmp_path_factory.mktemp("s"))
    yield made
    made.close()


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_trust_and_saved_rules_stay_as_they_were(disk):
    disk.write({"agentbox.lua": 'return { allow = { "old.test" } }'})
    disk("trust", "--yes")
    disk.write({"agentbox.lua": 'return { allow = { "new.test" } }'})
    for _ in disk.refusals("trust", "--yes"):
        assert "trust" in disk("check", "https://new.test", status=125).stderr
        disk.write({"agentbox.lua": 'return { allow = { "old.test" } }'})
        disk("check", "https://old.test")
        disk.write({"agentbox.lua": 'return { allow = { "new.test" } }'})
    disk("check", "https://new.test")

    disk("run", "--name", "b", *SMALL, "--", "true")
    disk("allow", "--save", "b", "first.test")
    for _ in disk.refusals("allow", "--save", "b", "second.test"):
        disk("check", "https://first.test")
    disk("check", "https://second.test")


def test_init_leaves_no_file_that_would_stop_the_next_try(disk):
    for _ in disk.refusals("init"):
        assert not files_of(disk.project)
    disk("explain")


def test_an_import_stores_all_or_nothing(disk):
    layout = oci.Layout(disk.root / "app", [oci.layer(oci.entry("noise", NOISE))]).path
    for _ in disk.refusals("import", layout, "app"):
        assert disk.json("images") == []
        disk("prune")
        assert oci.stored_files(disk) == []
    assert len(disk.json("images")) == 1


@pytest.mark.slow
def test_a_box_that_cannot_be_made_leaves_nothing_in_the_way(disk):
    disk.commit({"noise": NOISE})
    for _ in disk.refusals("run", "-d", "--name", "b", *SMALL):
        assert all(box["state"] == "stopped" for box in disk.json("ls"))
    assert disk("exec", "b", "--", "cat", "noise", text=False).stdout == NOISE


@pytest.mark.slow
def test_changes_outlast_a_full_disk_at_each_step_out_and_back(disk):
    disk.commit({"noise": NOISE, "a": "old\n"})
    old = files_of(disk.project)
    new = {"a": b"new\n", "noise": NOISE[::-1]}
    box = disk.start("b", *SMALL)
    box.sh("echo new >a; cat >noise; sync", input=new["noise"], text=False)
    for _ in disk.refusals("diff", "b"):
        assert box.inspect()["state"] == "running"
    disk("stop", "b")
    for _ in disk.refusals("export", "b", "--yes"):
        assert files_of(disk.project) in (old, new)
    assert files_of(disk.project) == new
    for _ in disk.refusals("undo"):
        assert files_of(disk.project) == new
    assert files_of(disk.project) == old
    disk("export", "b", "--yes")
    assert files_of(disk.project) == new


@pytest.mark.slow
def test_a_stop_that_cannot_save_the_changes_does_not_lose_them(disk):
    box = disk.start("b", *SMALL)
    box.sh("cat >noise; sync", input=NOISE, text=False)
    disk.leave(0)
    disk("stop", "b", status=None)
    disk("rm", "b", status=125)
    disk.make_room()
    disk("export", "b", "--yes")
    assert files_of(disk.project) == {"noise": NOISE}


@pytest.mark.slow
def test_a_restore_or_a_snapshot_that_does_not_fit_changes_nothing(disk):
    disk("run", "--name", "b", *SMALL, "--", "sh", "-c", "echo early >a")
    for _ in disk.refusals("snapshot", "b", "early"):
        assert disk.json("snapshots", "b") == []
    disk("run", "--name", "b", *SMALL, "--", "sh", "-c", "echo late >a")
    for _ in disk.refusals("restore", "--force", "b", "early"):
        assert "+late" in disk("diff", "b").stdout
    assert "+early" in disk("diff", "b").stdout


@pytest.mark.slow
def test_logs_lose_only_what_did_not_fit(disk):
    box = disk.start("b", *SMALL, "--", "sh", "-c",
                     "mkfifo /dev/shm/say; while cat /dev/shm/say; do :; done")

    def say(word):
        box.exec("sh", "-c", "until test -p $0; do sleep 0.1; done; echo $1 >$0; sleep 1",
                 "/dev/shm/say", word)

    say("before")
    box.sh("sync")
    disk.leave(0)
    for letter in "xy":
        say(letter * 2 * PAGE)
    disk.make_room()
    say("after")
    assert disk("logs", "b").stdout.split() == ["before", "after"]
    log = disk.state / "data/logs" / Path(box.inspect()["log"]).name
    records = [json.loads(line) for line in log.read_text().splitlines()]
    assert records[-1]["argv"][-1] == "after" and records[-1]["seq"] > len(records)


@pytest.mark.slow
def test_a_template_that_does_not_fit_only_slows_the_start(disk):
    cache = disk.root / "cache"
    cache.mkdir()
    (cache / "kernels").symlink_to(Path(disk.env["AGENTBOX_CACHE"], "kernels"))
    disk.env["AGENTBOX_CACHE"] = disk.env["HOME"].replace("/home", "/cache")
    disk.leave(8 << 20)
    result = disk("run", "--rm", *SMALL, "--", "echo", "ran")
    assert result.stdout == "ran\n" and "No space left" in result.stderr
    assert not [path for path in (cache / "templates").iterdir() if path.stat().st_size]


@pytest.mark.slow
def test_a_login_is_not_renewed_while_its_new_tokens_could_not_be_kept(disk):
    service = install_profile(disk)
    disk("login", "mock", "--", SIGN_IN % "right")
    box = disk.start("b", "--use", "mock", "--no-workspace")
    box.sh(CALL + "; sync")
    service.grants.clear()
    expire(disk)
    stored = store(disk).read_bytes()
    disk.leave(0)
    assert '"known": true' not in box.sh(CALL).stdout
    assert service.grants == [] and store(disk).read_bytes() == stored
    disk.make_room()
    wait_until(lambda: '"known": true' in box.sh(CALL).stdout, what="the renewal")
    service.shutdown()


@pytest.mark.slow
def test_a_box_can_be_removed_from_a_disk_with_no_room(sandbox):
    if sandbox.host("unshare", "-Urm", "true", status=None).returncode:
        pytest.skip("this kernel allows the tests no namespaces of their own")
    sandbox.state.mkdir(exist_ok=True)
    script = f"""mount -t tmpfs -o nr_inodes=100 tmpfs $AGENTBOX_HOME &&
        {AGENTBOX} run --name full --image busybox -- touch a || exit
        i=0; while touch $AGENTBOX_HOME/$i; do i=$((i + 1)); done
        {AGENTBOX} rm --force full && ls $AGENTBOX_HOME/data/boxes"""
    assert sandbox.host("unshare", "-Urm", "sh", "-c", script).stdout == ""
