"""The data folder does not grow with each export, refresh or sync, and holes stay holes."""
import hashlib
import json
import os
import random
from pathlib import Path

import pytest

from exporting import LINES, edited
from sandbox import wait_until

MIB = 1 << 20
BUSYBOX = ("--image", "busybox")


def used(*paths):
    """The disk space of these files and of all beneath these folders."""
    blocks = {}
    for top in paths:
        for folder, _, names in os.walk(top) if top.is_dir() else [(top.parent, [], [top.name])]:
            for name in names:
                try:
                    status = os.lstat(os.path.join(folder, name))
                except FileNotFoundError:
                    continue
                blocks[status.st_ino] = status.st_blocks
    return sum(blocks.values()) * 512


def put(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def get(path, offset, length):
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(length)


def put_in_box(box, path, offset, text):
    box.sh(f"printf {text} | dd of={path} bs=1 seek={offset} conv=notrunc")


def test_sync_of_a_large_file_does_not_pile_up(sandbox):
    database = sandbox.project / "db"
    database.write_bytes(random.Random(1).randbytes(4 * MIB))
    box = sandbox.start("work", *BUSYBOX, "--sync")

    def rounds(numbers):
        for number in numbers:
            text = f"{number:04}"
            put_in_box(box, "db", 0, text)
            wait_until(lambda text=text: get(database, 0, 4) == text.encode())
        return used(sandbox.state / "data")

    early = rounds(range(3))
    assert rounds(range(3, 12)) < early + 3 * 4 * MIB
    [log] = sandbox.state.glob("data/logs/*.jsonl")
    assert log.read_text().count('"path":"db"') == 1
    [patch] = sandbox.state.glob("data/logs/*.patch")
    assert set(patch.read_text().splitlines()) == {"# Left out for its size: db"}


def test_exports_and_refreshes_do_not_pile_up_and_all_can_be_undone(sandbox):
    database = sandbox.project / "db"
    database.write_bytes(random.Random(1).randbytes(4 * MIB))
    box = sandbox.start("work", *BUSYBOX)
    for number in range(10):
        put(database, 2 * MIB, b"%04d" % number)
        assert sandbox.json("refresh", "work")["sent"]
        if number == 1:
            early = used(sandbox.state / "data")
    wait_until(lambda: box.sh("sync") and used(sandbox.state / "data") < early + 3 * 4 * MIB)

    versions = []
    for number in range(10):
        versions.append(database.read_bytes())
        box.sh(f"printf {number} | dd of=db bs=1 seek=100 conv=notrunc; echo {number} >> db")
        sandbox("export", "work", "--yes")
        if number == 1:
            early = used(sandbox.state / "data")
    assert used(sandbox.state / "data") < early + 3 * 4 * MIB
    for version in reversed(versions):
        sandbox("undo")
        assert database.read_bytes() == version


def test_binary_deltas_apply_both_ways_and_large_patches_do_not_pile_up(sandbox):
    noise = random.Random(1).randbytes(9 * MIB)
    before = {"edited": noise, "grown": noise[:200_001], "shrunk": noise[:300_000]}
    sandbox.write(before)
    sandbox.git("init")
    box = sandbox.start("work", *BUSYBOX)
    put_in_box(box, "edited", 9 * MIB - 5000, "new")
    box.sh("head -c 9999 /dev/urandom >> grown; truncate -s 250000 shrunk")
    small = Path(sandbox.json("export", "work", "--yes")["patch"])
    after = {name: (sandbox.project / name).read_bytes() for name in before}
    assert small.stat().st_size < 100_000
    for options, expected in (["-R"], before), ([], after):
        sandbox.git("apply", *options, small)
        assert {name: (sandbox.project / name).read_bytes() for name in before} == expected

    for number in range(3):
        box.sh(f"cp edited copy-{number}")
        sandbox("export", "work", "--yes")
    kept = [export.get("patch") is not None for export in sandbox.json("undo", "--list")]
    assert kept == [True, True, False, True] and small.exists()


def test_holes_stay_holes(sandbox):
    image, size = sandbox.project / "image", 40 << 30
    image.touch()
    os.truncate(image, size)
    marks = {number * 123_456_789: b"%d" % number for number in range(1, 10)}
    for offset, text in marks.items():
        put(image, offset, text)
    tail = LINES * 40
    (sandbox.project / "text").write_text(LINES + tail.upper())
    os.truncate(sandbox.project / "text", 4 * MIB)
    (sandbox.project / "dense").write_bytes(bytes(2 * MIB))
    box = sandbox.start("work", *BUSYBOX)

    def assert_image(path):
        assert path.stat().st_size == size and used(path) < MIB
        assert {offset: get(path, offset, len(text)) for offset, text in marks.items()} == marks

    put_in_box(box, "image", 30 << 30, "box")
    put_in_box(box, "text", 0, "LINE")
    put_in_box(box, "dense", 0, "box")
    put(sandbox.project / "text", LINES.index("line 30"), b"HOST 30")
    box.sh("truncate -s 5G empty")
    sandbox("export", "work", "--yes")
    marks[30 << 30] = b"box"
    assert_image(image)
    assert (sandbox.project / "empty").stat().st_size == 5 << 30
    merged = (edited(LINES, l1="LINE 1", l30="HOST 30") + tail.upper()).encode()
    assert (sandbox.project / "text").read_bytes() == merged.ljust(4 * MIB, b"\0")
    assert used(sandbox.project / "empty", sandbox.project / "text") < MIB
    assert used(sandbox.project / "dense") >= 2 * MIB

    marks[7 << 30] = b"host"
    put(image, 7 << 30, b"host")
    assert not sandbox.json("refresh", "work")["conflicts"]
    sandbox("cp", image, "work:/tmp/image")
    for number, path in enumerate(["image", "/tmp/image"]):
        sandbox("cp", f"work:{path}", sandbox.root / f"copy-{number}")
        assert_image(sandbox.root / f"copy-{number}")
    assert int(box.sh("du -k text").stdout.split()[0]) < 1024

    marks[7 << 30] = bytes(4)
    put(image, 7 << 30, bytes(4))
    sandbox("undo")
    marks[30 << 30] = bytes(3)
    assert_image(image)
    assert used(sandbox.state / "data") < 40 * MIB


@pytest.mark.parametrize("stage", ["0000000001.export", "swapping"])
def test_a_record_of_version_1_with_large_files_can_be_taken_back(sandbox, stage):
    old, new = b"old" * MIB, b"new" * MIB

    def state(content):
        return ["file", False, 0o644, len(content), hashlib.sha256(content).hexdigest()]

    key = hashlib.sha256(bytes(sandbox.project.resolve())).hexdigest()[:32]
    record = sandbox.state / "data/journals" / key / stage
    record.mkdir(parents=True)
    (record / state(old)[-1]).write_bytes(old)
    edits = [{"path": path, "anchor": 0, "before": state(old), "after": state(new),
              "base": state(old)} for path in "ab"]
    (record / "record.json").write_text(json.dumps(
        {"version": 1, "token": "00", "time": 1, "box": "gone", "box_id": "01", "edits": edits}))
    if stage == "swapping":
        sandbox.write({"a": new, ".agentbox-tmp-00-0": old, "b": old, ".agentbox-tmp-00-1": new})
        sandbox("undo", "--list")
    else:
        sandbox.write({"a": new, "b": new})
        sandbox("undo")
    assert {path.name: path.read_bytes() for path in sandbox.project.iterdir()} == {
        "a": old, "b": old}
