"""`exec` in a running box, beside the same command from a shell that is already in the guest."""
from functools import partial
from statistics import mean

from harness import chosen, in_turns, report_ratio, timed
from sandbox import BUILD

COUNT = 5
# The shell times itself, after a first run, so that its own start does not count.
SHELL = f"""
"$@" >/dev/null
started=${{EPOCHREALTIME/.}}
for ((i = 0; i < {COUNT}; i++)); do "$@" >/dev/null || exit; done
echo $((${{EPOCHREALTIME/.}} - started))"""


def from_shell(box, argv):
    return int(box.exec("bash", "-c", SHELL, "bash", *argv).stdout) / 1000 / COUNT


def from_library(box, argv):
    return 1000 * float(box.sandbox.host(BUILD / "tests/exec_speed", box.name, COUNT, *argv).stdout)


def from_command_line(box, argv):
    return 1000 * mean(timed(lambda: box.exec(*argv), runs=COUNT, warm_up=0))


def measure(box, argv, at_most=None):
    times = in_turns({way: partial(way, box, argv)
                      for way in (from_shell, from_library, from_command_line)}, runs=9)
    for name, way in ("abx_box_exec", from_library), ("agentbox exec", from_command_line):
        report_ratio(f"{name}, {' '.join(argv)}", times[way], "a guest shell", times[from_shell],
                     "ms", at_most=at_most)


def main(sandbox, *names):
    """`git status` is among the shortest commands that agents run. `true` shows the fixed cost; its
    path keeps the shell from running it as a builtin."""
    rows = chosen({"git": partial(measure, argv=["git", "status"], at_most=1.5),
                   "true": partial(measure, argv=["/bin/true"])}, names)
    sandbox.commit({f"src/{i // 20}/{i}.c": f"int f{i};\n" for i in range(200)})
    box = sandbox.start("exec")
    box.sh("echo >>src/0/0.c")
    for row in rows:
        row(box)
