"""What goes into a box is what git itself does not ignore, on generated trees."""
import os
import random
import shutil

import pytest

from sandbox import SOURCE, write_files

FOLDERS = ["", "a/", "B/", "a/a/", "a/B/", "B/a/"]
NAMES = ["x", "X.c", "y.C", "z ", "ab"]
PARTS = ["a", "A", "b", "B", "x", "*.c", "*.C", "?", "[a-b]", "[x-y].[c]", "a*", "**", "z\\ ", "z"]


def rules(chance):
    lines = [chance.choice(["", "", "", "/", "!", "#"]) +
             "/".join(chance.choices(PARTS, k=chance.choice([1, 1, 2, 3]))) +
             chance.choice(["\n", "\n", "/\n", "  \n", "\r\n"]) for _ in range(3)]
    return chance.choice(["", "\ufeff"]) + "".join(lines)


# Each runs in a repository with one commit. $RULES is a file of the user's that only it names.
SETTINGS = {
    "plain": "",
    "any-case": "git config core.ignoreCase true",
    "conditional": 'git config -f "$RULES.inc" core.excludesFile "$RULES"; git config --global '
                   '"includeIf.gitdir:$PWD/.path" "$RULES.inc"',
    "by-remote": 'git config -f "$RULES.inc" core.excludesFile "$RULES"; '
                 'git remote add origin "file://$PWD"; git config --global '
                 '"includeIf.hasconfig:remote.*.url:file://$PWD.path" "$RULES.inc"',
    "worktree": "git config extensions.worktreeConfig true; "
                'cp "$RULES" .git/ignore; git config --worktree core.excludesFile .git/ignore',
    "none": "git config core.excludesFile ''",
    "split": "git update-index --split-index --index-version 4; git rm -qr --cached a/a",
    "sparse": "git sparse-checkout set --no-cone '/*' '!.gitignore'",
}


def generate(sandbox, chance, top, setting="", init=()):
    """Makes a repository in which some tracked files match a rule."""
    files = [folder + name for folder in FOLDERS for name in NAMES]
    write_files(top, {name: "" for name in files})
    write_files(top, {folder + ".gitignore": rules(chance) for folder in FOLDERS[:3]})
    own = sandbox.home / f"{top.name}.rules"
    own.write_text(rules(chance))
    sandbox.host("sh", "-ec", f"""git init -q {' '.join(init)}; git add -f "$@"; git commit -qm one
        {setting}""", "sh", "a/a/x", ".gitignore", "a/.gitignore", *chance.sample(files, 4),
                 cwd=top, env={"RULES": str(own)})
    write_files(top, {".git/info/exclude": rules(chance)})


def kept_by_git(sandbox, folder):
    def listed(*args, **options):
        return set(sandbox.git(*args, "-z", cwd=folder, **options).split("\0")) - {""}

    present = {str(path.relative_to(folder)) for path in folder.rglob("*")
               if path.is_file() and ".git" not in path.parts}
    kept = listed("ls-files", "--cached", "--others", "--exclude-standard") & present
    ignored = listed("check-ignore", "--stdin", input="\0".join(present), status=None)
    assert present - kept == ignored
    return kept


def in_box(sandbox, folder):
    said = sandbox("run", "--rm", "--image", "busybox", "--", "find", ".", "-name", ".git",
                   "-prune", "-o", "-type", "f", "-print", cwd=folder).stdout
    return {line[2:] for line in said.splitlines()}


def compare_all(sandbox, formats):
    chance = random.Random(1)
    write_files(sandbox.home, {".config/git/ignore": "ab\n"})
    expected = set()
    for number, init in enumerate(formats):
        for name, setting in SETTINGS.items():
            top = sandbox.project / f"{name}-{number}"
            generate(sandbox, chance, top, setting, init)
            expected |= {f"{top.name}/{path}" for path in kept_by_git(sandbox, top)}
    assert 0.2 < len(expected) / (len(formats) * len(SETTINGS) * len(FOLDERS) * len(NAMES)) < 0.9
    assert in_box(sandbox, sandbox.project) == expected


def test_every_format_and_setting(sandbox):
    compare_all(sandbox, [[], ["--object-format=sha256"]] * 2)


@pytest.mark.slow
def test_reftables_and_an_index_without_a_checksum(sandbox):
    sandbox.env["PATH"] = f"{SOURCE}/build-tools/git/bin{os.pathsep}{sandbox.env['PATH']}"
    if "--ref-format" not in sandbox.git("init", "-h", status=None):
        pytest.skip("this git has no reftables")
    sandbox.git("config", "--global", "index.skipHash", "true")
    compare_all(sandbox, [[], ["--ref-format=reftable"],
                          ["--ref-format=reftable", "--object-format=sha256"]])


@pytest.mark.parametrize("seed, variables", list(enumerate([
    {"XDG_CONFIG_HOME": "{}"},
    {"GIT_CONFIG_GLOBAL": "{}/other"},
    {"GIT_CONFIG_SYSTEM": "{}/other"},
    {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "core.excludesFile",
     "GIT_CONFIG_VALUE_0": "{}/git/ignore"},
])))
def test_a_subfolder_under_gits_variables(sandbox, seed, variables):
    generate(sandbox, random.Random(seed), sandbox.project,
             init=["--object-format=sha256"] * (seed % 2))
    folder = sandbox.root / "settings"
    write_files(folder, {"git/ignore": "/a/mine\n",
                         "other": f"[core]\nexcludesFile = {folder}/git/ignore\n"})
    sandbox.write({"a/mine": ""})
    sandbox.env.update({name: value.format(folder) for name, value in variables.items()})
    kept = kept_by_git(sandbox, sandbox.project / "a")
    assert "mine" not in kept and in_box(sandbox, sandbox.project / "a") == kept


def test_an_ignored_subfolder_gives_only_what_is_tracked(sandbox):
    sandbox.commit({"out/app/tracked": "", "out/app/.gitignore": "!*\n"})
    sandbox.write({".gitignore": "out/\n", "out/app/private": ""})
    folder = sandbox.project / "out/app"
    assert in_box(sandbox, folder) == kept_by_git(sandbox, folder) == {"tracked", ".gitignore"}


@pytest.mark.parametrize("with_git", [True, False])
def test_an_unknown_extension_hides_no_rule_and_no_command_runs(sandbox, with_git):
    generate(sandbox, random.Random(5), sandbox.project, SETTINGS["worktree"])
    sandbox.write({".git/ignore": "mine\n", "a/mine": "", "a/.gitignore": "",
                   ".gitignore": "x\n", ".git/info/exclude": "ab\n"})
    kept = kept_by_git(sandbox, sandbox.project / "a")
    for key in ("core.fsmonitor", "core.pager", "pager.config"):
        sandbox.git("config", key, f"touch {sandbox.home}/ran")
    sandbox.git("config", "core.repositoryFormatVersion", "1")
    sandbox.git("config", "extensions.unheardOf", "true")
    if not with_git:
        write_files(sandbox.root, {"bin/git": ""})
        shutil.copy("/bin/false", sandbox.root / "bin/git")
        sandbox.env["PATH"] = f"{sandbox.root}/bin{os.pathsep}{sandbox.env['PATH']}"
    assert "mine" not in kept and in_box(sandbox, sandbox.project / "a") == kept
    assert not (sandbox.home / "ran").exists()


def test_a_new_gitignore_over_one_that_is_only_staged_is_a_risk(sandbox):
    sandbox.commit({"app/.gitignore": "private\n", "app/a": "", "other/a": ""})
    sandbox.git("sparse-checkout", "set", "--no-cone", "a")
    sandbox.write({"app/private": ""})
    seen = sandbox("run", "--name", "sparse", "--image", "busybox", "--", "sh", "-c",
                   "ls -A app; echo x | tee app/.gitignore > other/.gitignore").stdout
    assert seen == "a\n"
    assert {file["path"]: file["risks"] for file in sandbox.json("diff", "sparse")} == {
        "app/.gitignore": ["it may stop ignoring files of yours"], "other/.gitignore": []}
