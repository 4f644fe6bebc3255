"""What the user's own dependencies, toolchains and settings cost a start and a test run."""
import shutil

from harness import chosen, in_turns, report_ratio, timed
from sandbox import write_files

PACKAGES, FILES_EACH, LOADED = 2000, 25, 40
TEST = "for (let i = 0; i < %d; i++) require('p' + i)" % LOADED


def install(sandbox):
    sandbox.commit({".gitignore": "node_modules/\n", "test.js": TEST})
    index = "".join(f"require('./m{i}');" for i in range(1, FILES_EACH))
    for package in range(PACKAGES):
        write_files(sandbox.project / f"node_modules/p{package}", {
            "index.js": index,
            **{f"m{i}.js": f"exports.value = {i}; // {'x' * 2000}" for i in range(1, FILES_EACH)}})


def measure_start(sandbox):
    """Both use an agent's profile. Only one has a home with toolchains and settings in it."""
    bare, empty_home = sandbox.root / "bare", sandbox.root / "empty"
    shutil.copytree(sandbox.project, bare, ignore=shutil.ignore_patterns("node_modules"))
    empty_home.mkdir()
    folders = [".nvm/versions/node/v22.0.0/bin", ".pyenv/versions/3.12.0/bin", ".local/bin"]
    programs = {f"{folder}/tool{i}": "#!/bin/sh\n" for folder in folders for i in range(10)}
    write_files(sandbox.home, {
        **programs, ".claude/CLAUDE.md": "Be brief.", ".claude/settings.json": '{"model": "opus"}',
        **{f"{folder}/../lib/file": "" for folder in folders[:2]},
        **{f".claude/skills/skill{i}/SKILL.md": "A skill." for i in range(20)}})
    for name in programs:
        (sandbox.home / name).chmod(0o755)
    path = ":".join([*(str(sandbox.home / folder) for folder in folders), "/usr/bin:/bin"])

    def start(cwd, **env):
        return timed(lambda: sandbox("run", "--use", "claude", "--", "true", cwd=cwd,
                                     env={"ANTHROPIC_API_KEY": "made-up-key-5f1c09d2", **env}),
                     runs=1, warm_up=0)[0]

    seconds = in_turns({"with": lambda: start(sandbox.project, PATH=path),
                        "without": lambda: start(bare, PATH="/usr/bin:/bin", HOME=str(empty_home))},
                       runs=15)
    report_ratio("start with 50,000 dependency files, toolchains and settings", seconds["with"],
                 "without them", seconds["without"], "s", at_most=1.2)


def measure_tests(sandbox):
    copied = sandbox.policy('return { workspace = { include = { "node_modules/" } } }')
    boxes = {"borrowed": sandbox.start("borrowed"),
             "copied": sandbox.start("copied", "--policy", copied)}
    seconds = in_turns({
        name: lambda box=box: timed(lambda: box.exec("node", "test.js"), runs=1, warm_up=0)[0]
        for name, box in boxes.items()})
    report_ratio("test run over borrowed dependencies", seconds["borrowed"], "on the guest's disk",
                 seconds["copied"], "s", at_most=1.25)


def main(sandbox, *names):
    install(sandbox)
    for measure in chosen({"start": measure_start, "tests": measure_tests}, names):
        measure(sandbox)
