"""What each binding adds to an exec, and whether boxes leave memory or descriptors behind.

`./dev bench bindings:CYCLES:NAME,NAME` sets the number of cycles and the programs. By default C
does 1,000 cycles and each other program 100.

A program answers each line of its input with "ok". `exec N` runs `true` N times in a busybox box
that it keeps. `cycle N` starts a box, runs `true` and closes it, N times.
"""
import os
import re
import statistics
import subprocess
import sys
from pathlib import Path

from bindings import python_environment
from harness import report, report_ratio, timed
from sandbox import BUILD, SOURCE

HERE = Path(__file__).parent / "programs"
LIBRARY = {"LD_LIBRARY_PATH": str(BUILD)}
PROGRAMS = {
    "c": ([BUILD / "tests/binding_baseline"], {}),
    "go": ([BUILD / "tests/go/bench"], LIBRARY),
    "rust": ([BUILD / "tests/rust/bench"], LIBRARY),
    "python": ([sys.executable, HERE / "bench.py", "blocking"], python_environment()),
    "asyncio": ([sys.executable, HERE / "bench.py", "asyncio"], python_environment()),
    "node": (["node", "--expose-gc", HERE / "bench.mjs", BUILD / "node"], {}),
    "lua": (["lua5.4", HERE / "bench.lua"],
            {"LUA_PATH": f"{SOURCE}/lua/?.lua;{SOURCE}/lua/?/init.lua",
             "LUA_CPATH": f"{BUILD}/lua/?.so"}),
}
ROUNDS, EXECS_IN_A_ROUND = 15, 20
READINGS = 20


class Program:
    def __init__(self, sandbox, name):
        argv, env = PROGRAMS[name]
        self.process = sandbox.spawn(*argv, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                     text=True)

    def do(self, verb, count):
        print(verb, count, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "ok\n"

    def megabytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"RssAnon:\s+(\d+)", status)[1]) * 1024 / 1e6

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def close(self):
        self.process.stdin.close()
        assert self.process.wait() == 0


def measure_exec(sandbox, name):
    """The two alternate, so that changes in the machine's speed affect both."""
    pair = Program(sandbox, name), Program(sandbox, "c")
    samples = [], []
    for turn in range(1 + ROUNDS):
        for program, times in zip(pair, samples):
            [seconds] = timed(lambda it=program: it.do("exec", EXECS_IN_A_ROUND), runs=1, warm_up=0)
            if turn:
                times.append(seconds * 1000 / EXECS_IN_A_ROUND)
    for program in pair:
        program.close()
    report_ratio(f"exec, {name}", samples[0], "C", samples[1], "ms", at_most=1.2)


def measure_cycles(sandbox, name, cycles):
    """Compares the last quarter with the second, since allocators take a while to settle."""
    program = Program(sandbox, name)
    step = max(1, cycles // READINGS)
    megabytes, descriptors = [], []
    for _ in range(READINGS):
        program.do("cycle", step)
        megabytes.append(program.megabytes())
        descriptors.append(program.descriptors())
    program.close()
    quarter = READINGS // 4
    early, late = slice(quarter, 2 * quarter), slice(-quarter, None)
    title = f"{step * READINGS} cycles, {name}"
    print(f"{title}: {megabytes[0]:.1f} MB at first, {megabytes[-1]:.1f} MB at last")
    sys.stdout.flush()
    growth = statistics.median(megabytes[late]) - statistics.median(megabytes[early])
    report(f"{title}, growth of memory", growth, "MB", at_most=2)
    report(f"{title}, growth of descriptors", min(descriptors[late]) - min(descriptors[early]), "",
           at_most=0)


def main(sandbox, cycles="", names=""):
    names = names.split(",") if names else list(PROGRAMS)
    if set(names) - set(PROGRAMS) or not re.fullmatch("[0-9]*", cycles):
        sys.exit(f"usage: bindings:CYCLES:NAME,NAME with names among {', '.join(PROGRAMS)}")
    for name in names:
        if name != "c":
            measure_exec(sandbox, name)
    for name in names:
        measure_cycles(sandbox, name, int(cycles or (1000 if name == "c" else 100)))
