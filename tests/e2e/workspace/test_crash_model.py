"""Whenever a box dies, and whatever its disk loses, nothing that reached the host goes back."""
import contextlib
import os
import random
import signal
import subprocess
import time

import pytest

from sandbox import AGENTBOX, Box, is_alive, wait_until

BUSYBOX = ("--image", "busybox")
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def end_box(box, victim="owner"):
    info = box.inspect()
    pids = info["pid"], info["machine"]["pid"]
    if victim == "kernel":
        box.sh("echo c >/proc/sysrq-trigger", user="root", status=None)
    else:
        os.kill(pids[victim == "vmm"], signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, pids)))


def copy_disk(box, source, target):
    box.sandbox.host("cp", "--sparse=always", source, target)


@contextlib.contextmanager
def writes_are_lost(box):
    """As with a guest that never really flushes: its disk goes back to how it is now."""
    disk, earlier = box.folder / "workspace/disk", box.sandbox.root / "earlier"
    copy_disk(box, disk, earlier)
    yield
    copy_disk(box, earlier, disk)


def changes(box):
    return {file["path"]: file["change"] for file in box.sandbox.json("diff", box.name)}


class Model:
    """Each file holds a number that only grows, and a file that was deleted never comes back."""

    def __init__(self, sandbox, seed):
        self.sandbox, self.random, self.clock = sandbox, random.Random(seed), 0
        self.files = {"guest": [f"guest{n}" for n in range(3)], "host": ["host0", "host1"]}
        self.reached = {name: 0 for names in self.files.values() for name in names}
        sandbox.write(dict.fromkeys(self.reached, "0\n"))

    def call(self, *words, **options):
        print(*words, self.sandbox(*words, **options).stderr)

    def pick(self, side):
        """A file and its next number, which is None to delete it."""
        self.clock += 1
        names, draw = self.files[side], self.random.random()
        if draw < 0.25 or len(names) < 2:
            names.append(f"{side}-new{self.clock}")
            return names[-1], self.clock
        if draw < 0.4:
            return names.pop(self.random.randrange(len(names))), None
        return self.random.choice(names), self.clock

    def write_in_guest(self, box):
        name, number = self.pick("guest")
        ways = [f"echo {number} >>{name}", f"echo {number} >.git/new; mv .git/new {name}"]
        self.call("exec", box.name, "--", "sh", "-c",
                  self.random.choice(ways) if number else f"rm -f {name}")

    def write_on_host(self):
        name, number = self.pick("host")
        if number:
            self.sandbox.write({".git/new": f"{number}\n"})
            (self.sandbox.project / ".git/new").rename(self.sandbox.project / name)
        else:
            (self.sandbox.project / name).unlink()

    def check(self):
        for name in {*self.reached, *(path.name for path in self.sandbox.project.glob("[gh]*"))}:
            try:
                text = (self.sandbox.project / name).read_text()
                assert "\0" not in text or "new" in name and not self.reached.get(name)
                now = max(map(int, text.replace("\0", "").split()), default=0)
            except FileNotFoundError:
                assert name not in self.files["guest"] + self.files["host"], f"{name} is gone"
                now = float("inf")
            assert now >= self.reached.get(name, 0), f"{name} went back"
            self.reached[name] = now

    def work(self, box):
        for _ in range(self.random.randint(3, 7)):
            step = self.random.choice([*["guest"] * 3, "host", "export", "refresh", "diff", "wait"])
            if step == "guest":
                self.write_in_guest(box)
            elif step == "host":
                self.write_on_host()
            elif step == "wait":
                time.sleep(0.4)
            else:
                self.call(step, box.name, *["--yes"] * (step == "export"), status=None)
            self.check()

    def crash(self, box, victim):
        self.write_in_guest(box)
        words = self.random.choice([["export", "--yes", "--latest"], ["refresh"]])
        command = self.sandbox.spawn(AGENTBOX, *words, box.name, **QUIET)
        time.sleep(self.random.random() * 0.05)
        end_box(box, victim)
        print("killed the", victim, "during", *words)
        command.wait()

    def run(self, rounds):
        self.sandbox.git("init", "-q")
        box = Box(self.sandbox, "box")
        for number in range(rounds):
            self.call("run", "-d", "--name", "box", *BUSYBOX, *["--sync"] * (number % 2))
            with writes_are_lost(box) if number % 4 >= 2 else contextlib.nullcontext():
                self.work(box)
                self.crash(box, ("owner", "vmm", "kernel")[number % 3])
            self.call("export", "box", "--yes", status=None)
            self.check()
        self.sandbox("run", "--name", "box", *BUSYBOX, "--sync", "--", "true")
        self.check()
        self.sandbox("refresh", "box")
        for file in self.sandbox.json("diff", "box"):
            assert "a crash" in file["risks"][0]
            box.sh(f"rm {file['path']}")
            (self.sandbox.project / file["path"]).unlink(missing_ok=True)
        listing = "md5sum [gh]* | LC_ALL=C sort"
        assert box.sh(listing).stdout == self.sandbox.host("sh", "-c", listing).stdout


def test_nothing_that_reached_the_host_goes_back(sandbox):
    Model(sandbox, seed=1).run(rounds=8)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2, 6))
def test_nothing_goes_back_in_longer_runs(sandbox, seed):
    Model(sandbox, seed).run(rounds=24)


def test_an_edit_that_came_after_the_export_outlasts_a_crash(sandbox):
    sandbox.write({"a": "one\n", "b": "one\n"})
    box = sandbox.start("box", *BUSYBOX)
    box.sh("echo two >a; echo two >b; echo two >c")
    sandbox("export", "box", "--yes")
    box.sh("echo three >a; echo one >b; rm c; sync")
    end_box(box)
    assert changes(box) == {"a": "modified", "b": "modified", "c": "deleted"}


def test_a_disk_that_went_back_after_a_clean_stop_is_repaired(sandbox):
    sandbox.write({"edited": "one\n", "deleted": "one\n", "mine": "one\n"})
    box = sandbox.start("box", *BUSYBOX)
    with writes_are_lost(box):
        box.sh("echo two >edited; rm deleted; mkdir new; ln -s ../edited new/link")
        sandbox("export", "box", "--yes")
        box.sh("echo two >unexported")
        sandbox("stop", "box")
    result = box.sh("cat edited new/link unexported; ls")
    assert result.stdout.split() == ["two"] * 3 + ["edited", "mine", "new", "unexported"]
    assert "lost recent writes" in result.stderr
    assert changes(box) == {"unexported": "added"}


def test_a_deleted_file_that_the_disk_brings_back_is_held(sandbox):
    box = sandbox.start("box", *BUSYBOX)
    box.sh("echo one >passing")
    sandbox("export", "box", "--yes")
    with writes_are_lost(box):
        for script in "rm passing", "echo one >later":
            box.sh(script)
            sandbox("export", "box", "--yes")
        end_box(box)
    assert "a crash may have left" in sandbox("export", "box", "--yes", status=1).stderr
    assert not (sandbox.project / "passing").exists()


def test_a_refresh_that_the_disk_lost_is_not_taken_for_an_edit(sandbox):
    sandbox.write({"mine": "one\n"})
    box = sandbox.start("box", *BUSYBOX)
    with writes_are_lost(box):
        sandbox.write({"mine": "two\n", "new": "two\n"})
        sandbox("refresh", "box")
        end_box(box)
    assert changes(box) == {}
    assert box.sh("cat mine new").stdout == "two\ntwo\n"


def test_a_deletion_that_the_disk_lost_does_not_bring_the_file_back(sandbox):
    box = sandbox.start("box", *BUSYBOX)
    sandbox.write({"passing": "one\n"})
    sandbox("refresh", "box")
    with writes_are_lost(box):
        (sandbox.project / "passing").unlink()
        sandbox("refresh", "box")
        end_box(box)
    assert changes(box) == {}


def test_a_file_that_a_crash_left_blank_does_not_replace_the_users(sandbox):
    sandbox.write({"empty": "one\n", "zeros": "one\n", "meant": "one\n"})
    box = sandbox.start("box", *BUSYBOX)
    box.sh(": >meant")
    assert changes(box) == {"meant": "modified"}
    box.sh(": >empty; head -c 9000 /dev/zero >zeros; sync")
    end_box(box)
    assert changes(box) == {"meant": "modified"}


def test_an_append_that_a_crash_tore_is_held_back(sandbox):
    sandbox.write({"text": "one\n", "binary": b"\0\1"})
    box = sandbox.start("box", *BUSYBOX)
    box.sh("printf 'two\\n\\0\\0' | tee -a text binary; sync")
    end_box(box)
    assert [file["path"] for file in sandbox.json("export", "box", "--yes", status=1)["held"]] == [
        "text"]


def test_damage_on_a_full_disk_is_held_back(sandbox):
    sandbox.write({".gitignore": "filler*\n", "a": "one\n" * 100_000})
    box = sandbox.start("box", *BUSYBOX, "--disk", "64M")
    box.sh(": >a; for n in 1 2 3; do cat /dev/zero >filler$n; sync; done; true", user="root")
    end_box(box)
    assert "a crash may have left" in sandbox("export", "box", "--yes", status=1).stderr
    assert (sandbox.project / "a").read_text() == "one\n" * 100_000
    box.sh("rm filler*")


@pytest.mark.parametrize("completed", [True, False])
def test_an_export_that_was_cut_short_is_listed_again_only_if_it_did_not_happen(sandbox, completed):
    sandbox.write({"merged": "one\n\n\n\n\ntwo\n", "old": "a file that moves\n"})
    sandbox("run", "--name", "box", *BUSYBOX, "--", "sh", "-c",
            "sed -i s/one/box/ merged; mv old moved; echo new >new")
    sandbox.write({"merged": "one\n\n\n\n\nhost\n"})
    box = Box(sandbox, "box")
    listed = changes(box)
    kill = {**sandbox.preload("kill_at_rename"),
            "KILL_AT_RENAME": "/workspace/moved" if completed else "/finishing"}
    sandbox("export", "box", "--yes", env=kill, status=-signal.SIGKILL)
    assert changes(box) == ({} if completed else listed)
    assert (sandbox.project / "new").exists() == completed
