"""What boxes write on copies of a volume is kept."""
import os
import signal

import pytest

from unnamed import SMALL

LIST = "cd /v; find . -type f | sort | while read -r f; do echo $f=$(cat $f); done"


def flags(sandbox, volumes='["/v"] = "history"'):
    return (*SMALL, "--no-workspace", "--policy",
            sandbox.policy(f"return {{ volumes = {{ {volumes} }} }}"))


def run(sandbox, script, *more):
    return sandbox("run", "--rm", *flags(sandbox), *more, "--", "sh", "-ec", script).stdout


def files(sandbox, *more):
    """The volume's files, with the number left out of a conflict's name."""
    lines = run(sandbox, LIST, *more).splitlines()
    return {line[2:].translate({digit: None for digit in b"0123456789"}) for line in lines}


def copies(sandbox):
    return list(sandbox.state.glob("data/volumes/*/*.copies/*"))


def test_boxes_that_run_at_once_each_keep_what_they_wrote(sandbox):
    writer = sandbox.start("writer", *flags(sandbox))
    writer.sh("cd /v; mkdir d; for f in log both d/old a.db; do echo one >$f; done; sync")
    run(sandbox, "cd /v; echo two >>log; echo second >both; mv d e; echo second >a.db-wal")
    # This one has a copy too, which takes the last one in.
    assert run(sandbox, "cd /v; echo third >third; cat log") == "one\ntwo\n"
    assert len(copies(sandbox)) == 2  # a disk and its lock
    writer.sh("cd /v; echo first >both; echo first >mine; echo first >a.db")
    sandbox("stop", "writer")
    assert files(sandbox) >= {
        "log=one two", "both=first", "conflict-.both=second", "e/old=one", "third=third",
        "mine=first", "a.db=first", "conflict-.a.db=one", "conflict-.a.db-wal=second"}
    assert not copies(sandbox)
    assert run(sandbox, "test ! -e /v/a.db-wal; echo more >>/v/third; touch /v/e/mine") == ""


@pytest.mark.slow
def test_a_fork_and_a_restored_box_keep_what_they_wrote_and_a_stranger_writes_nothing(sandbox):
    box = sandbox.start("box", *flags(sandbox))
    box.sh("echo old >/v/state")
    sandbox("snapshot", "box", "one")
    box.sh("echo new >/v/state")
    sandbox("fork", "box", "twin")
    sandbox("exec", "twin", "--", "sh", "-c", "echo yes >/v/forked")
    sandbox("rm", "--force", "twin")
    run(sandbox, "mkdir -p /v; echo yes >/v/planted", "--use", "untrusted", "--user", "root")
    sandbox("restore", "--force", "box", "one")
    box.sh("echo yes >/v/restored")
    sandbox("stop", "box")
    assert files(sandbox) - {"conflict-.state=old"} == {"state=new", "forked=yes", "restored=yes"}


@pytest.mark.slow
def test_no_copy_is_dropped_however_many_wait_or_if_its_owner_is_killed(sandbox):
    box = sandbox.start("box", *flags(sandbox))
    sandbox("fork", "box", "first")
    sandbox("exec", "first", "--", "sh", "-c", "echo yes >/v/first")
    sandbox("rm", "--force", "first")
    oldest = next(path for path in copies(sandbox) if path.suffix == ".img")
    sandbox("fork", "box", "killed")
    sandbox("exec", "killed", "--", "sh", "-c", "echo yes >/v/killed; sync")
    (killed,) = {path for path in copies(sandbox) if path.suffix == ".img"} - {oldest}
    os.kill(sandbox.json("inspect", "killed")["pid"], signal.SIGKILL)
    for number in range(70):
        sandbox.host("cp", killed, killed.with_name(f"{killed.stem}{number}.img"))
    sandbox("fork", "box", "last")
    assert oldest.exists()
    sandbox("rm", "--force", "last")
    sandbox("stop", box.name)
    assert files(sandbox) >= {"first=yes", "killed=yes"} and not copies(sandbox)


@pytest.mark.slow
def test_a_damaged_copy_stops_no_box_and_goes_with_its_volume(sandbox):
    run(sandbox, "echo kept >/v/file")
    folder = next(sandbox.state.glob("data/volumes/*/history.img")).with_suffix(".copies")
    folder.mkdir()
    (folder / "1-0-0.img").write_bytes(bytes(1 << 20))
    result = sandbox("run", "--rm", *flags(sandbox), "--", "cat", "/v/file")
    assert result.stdout == "kept\n" and "not merged yet" in result.stderr and copies(sandbox)
    sandbox("volumes", "--remove", "history")
    assert not copies(sandbox)


@pytest.mark.slow
def test_a_box_that_starts_during_a_listing_gets_the_volume_itself(sandbox):
    """A listing locks each volume for a moment, to see whether it is in use."""
    run(sandbox, "true")
    [lock] = sandbox.state.glob("data/volumes/*/history.lock")
    armed = sandbox.root / "armed"
    armed.touch()
    sandbox.start("box", *flags(sandbox), env={
        **sandbox.preload("busy_lock"), "BUSY_LOCK": str(lock), "BUSY_LOCK_ARMED": str(armed)})
    assert not armed.exists() and not copies(sandbox)
