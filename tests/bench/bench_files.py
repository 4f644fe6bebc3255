"""Copy-in beside `cp -a`, and `diff` beside `git status`, on trees of two sizes."""
import itertools
import random
import re
import statistics
import time
from pathlib import Path

from harness import report_ratio, timed
from sandbox import BUILD, write_files


def make_tree(sandbox, count):
    """Source-like files of about 3 KiB, a hundred to a folder, in a packed repository."""
    folder = sandbox.root / f"tree-{count}"
    chance = random.Random(count)
    words = [chance.randbytes(4).hex() for _ in range(500)]
    lines = [" ".join(chance.choices(words, k=6)) + "\n" for _ in range(5000)]
    write_files(folder, {f"part{n // 1000}/folder{n // 100}/file{n}.c":
                         "".join(chance.choices(lines, k=chance.randrange(1, 110)))
                         for n in range(count)})
    sandbox.host("sh", "-ec", "git init -q; git -c core.bigFileThreshold=1 add -A; "
                 "git -c gc.auto=0 commit -qm Start", cwd=folder)
    return folder


def copy_in(sandbox, folder, store):
    """Runs copy-in alone, and returns its peak memory in MiB."""
    return int(sandbox.host(BUILD / "tests" / "copy_in", folder, store).stdout) / 1024


def measure_copy(sandbox, folder, count):
    targets = (sandbox.root / f"copy-{count}-{n}" for n in itertools.count())
    runs = 3 if count <= 5000 else 1  # making and deleting large copies takes most of the time
    ours = timed(lambda: copy_in(sandbox, folder, next(targets)), runs=runs, warm_up=0)
    theirs = timed(lambda: sandbox.host("cp", "-a", folder, next(targets)), runs=runs, warm_up=0)
    report_ratio(f"copy-in of {count} files", ours, "cp -a", theirs, "s", at_most=2)
    return statistics.median(ours)


def measure_diff(sandbox, folder, count):
    box = sandbox.start(f"tree-{count}", cwd=folder)
    ours, theirs = [], []
    for _ in range(4):
        # Timed in the guest, so the baseline does not pay for `exec`.
        said = box.exec("bash", "-c", "echo edit >> part0/folder0/file0.c; TIMEFORMAT=%R; "
                        "time git status --short")
        theirs.append(float(said.stderr))
        started = time.perf_counter()
        patch = sandbox("diff", box.name).stdout
        ours.append(time.perf_counter() - started)
        assert said.stdout == " M part0/folder0/file0.c\n" and patch.count("diff --git") == 1
    report_ratio(f"diff of one edit in {count} files", ours[1:], "git status", theirs[1:], "s",
                 at_most=1.5)
    sandbox("rm", "--force", box.name)
    return statistics.median(ours[1:])


def measure_memory(sandbox):
    peaks = []
    for size in (8, 256):
        folder = sandbox.root / f"large-{size}"
        write_files(folder, {"file": random.Random(1).randbytes(1 << 20) * size})
        copied = copy_in(sandbox, folder, sandbox.root / f"copy-large-{size}")
        box = sandbox.start(folder.name, "--image", "busybox", cwd=folder)
        box.sh("echo >> file")
        assert sandbox.json("diff", box.name)[0]["size"] == (size << 20) + 1
        status = Path(f"/proc/{box.inspect()['pid']}/status").read_text()
        peaks.append((copied, int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024))
        sandbox("rm", "--force", box.name)
    for index, name in enumerate(("copy-in", "the owner, after diff,")):
        report_ratio(f"peak memory of {name} with a file of 256 MiB", peaks[1][index], "8 MiB",
                     peaks[0][index], "MiB", at_most=1.5)


def main(sandbox):
    per_file = {}
    for count in (5000, 50000):
        folder = make_tree(sandbox, count)
        per_file[count] = [measure(sandbox, folder, count) / count * 1e6
                           for measure in (measure_copy, measure_diff)]
    for index, name in enumerate(("copy-in", "diff")):
        report_ratio(f"{name} per file of 50000", per_file[50000][index], "5000",
                     per_file[5000][index], "us", at_most=1.5)
    measure_memory(sandbox)
