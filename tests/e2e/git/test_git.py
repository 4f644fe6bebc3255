"""Git in a box, and its commits coming back. One folder holds a repository of each kind."""
import hashlib
import shutil

import pytest

from sandbox import Box, write_files

SETUP = r"""
git config --global protocol.file.allow always
git config --global core.excludesFile '~/ignored'; echo '*.swp' > ~/ignored
new() { git init -q "$1"; cd "$1"; }
save() { git add -A; git commit -qm "$1"; }

(new ../library; echo 1 > lib.c; save one; echo 2 > lib.c; save two)
(new ../main; echo 1 > a; save one; git worktree add -q -b side ../project/linked)
git clone -q --depth 1 "file://$PWD/../library" shallow
git clone -q --shared ../library borrowing
(new split; echo 1 > a; save one; git update-index --split-index
 git config core.repositoryFormatVersion 1; git config extensions.worktreeConfig true)
(new guarded; echo 1 > a; save one; echo x > .envrc; save two)
(new unborn; echo 1 > a; git add a)
(new super; git submodule -q add "$PWD/../../library" module; save one)
(new merging; echo 1 > a; save one; git checkout -qb other; echo 2 > a; save two
 git checkout -q main; echo 3 > a; save three; git merge -q other || rm .git/AUTO_MERGE)
(new lfs; git lfs install >/dev/null; git lfs track '*.bin'; seq 1000 > data.bin; save one
 touch data.bin)
(new app; seq 2000 > long; echo CANARY-OLD > .pypirc; echo 1 > a; echo 1 > gone; save one
 git rm -q .pypirc; seq 2001 > long; save two; git tag -a v1 -m v1; git branch kept HEAD~
 { seq 2100; echo CANARY; } > .env; git stash -qu; git gc -q
 echo CANARY-LOOSE > .env; git add .env; git reset -q
 echo staged > a; git add a; echo dirty >> a; git rm -q gone; echo new > untracked; touch x.swp
 git remote add origin https://user:CANARY@example.test/app.git
 git config http.extraHeader 'Authorization: CANARY'; git config user.email work@example.test
 git config core.fsmonitor "touch $HOME/ran"; git config filter.mark.clean "touch $HOME/ran"
 echo 'long filter=mark' > .git/info/attributes
 for hook in post-commit reference-transaction; do
   printf '#!/bin/sh\ntouch %s 2>/dev/null || :\n' "$HOME/ran" > .git/hooks/$hook
   chmod +x .git/hooks/$hook
 done)
"""


def tree_digest(folder):
    return {path: hashlib.sha1(path.read_bytes()).digest()
            for path in folder.rglob("*") if path.is_file()}


def git(sandbox, folder, *args, **options):
    return sandbox.git("-C", folder, "-c", "core.fsmonitor=false", *args, **options)


def export(box, branch, *options, status=0):
    result = box.sandbox("export", box.name, "--branch", branch, *options, status=status)
    return result.stdout + result.stderr


def removal(box):
    result = box.sandbox("rm", box.name, status=None)
    assert result.returncode != 0
    return result.stderr


@pytest.fixture(scope="module")
def shared(module_sandbox):
    sandbox = module_sandbox
    assert shutil.which("git-lfs", path=sandbox.env["PATH"]), "these tests need git-lfs"
    sandbox.host("sh", "-ec", SETUP)
    before = tree_digest(sandbox.root)
    policy = sandbox.policy("""return { on_export = function(f)
        if f.path:find("private") then return "deny", "stays private" end end }""")
    sandbox("run", "--rm", "--image", "busybox", "--", "true")
    (question,) = sandbox.json("approve")
    assert "borrowing" in question["question"]
    sandbox("approve", question["id"])
    said = sandbox("run", "-d", "--name", "repos", "--policy", policy).stderr
    box = Box(sandbox, "repos")
    box.said, box.before = said, before
    yield box
    assert not (sandbox.home / "ran").exists(), "a hook or a configured command ran on the host"


def test_the_first_status_reads_no_file(shared):
    # diff-files trusts the index's times and inodes alone.
    assert shared.sh("for r in app linked shallow super/module lfs; do "
                     "git -C $r diff-files --name-only; done").stdout == "a\n"


def test_a_dirty_tree_arrives_as_it_is(shared):
    said = shared.sh("cd app; touch y.swp; git status --short; git show :a; git log --format=%s; "
                     "git for-each-ref --format='%(refname)'; git config user.email; "
                     "git -C ../linked config user.name").stdout
    assert said.splitlines() == [
        "MM a", "D  gone", "?? untracked", "staged", "two", "one", "refs/heads/kept",
        "refs/heads/main", "refs/tags/v1", "work@example.test", "Test"]


def test_no_credential_program_or_stray_object_goes_in(shared):
    said = shared.sh("cd app; cat .git/config; "
                     "git cat-file --batch-all-objects --batch | grep -a CANARY").stdout
    assert "https://example.test/app.git" in said and "touch" not in said
    assert [line for line in said.splitlines() if "CANARY" in line] == ["CANARY-OLD"]
    warning = next(line for line in shared.said.splitlines() if "history that was copied" in line)
    assert ".pypirc" in warning and "history = false" in warning


def test_each_kind_of_repository_is_sound_and_the_hosts_are_unchanged(shared):
    said = shared.sh("for r in app linked shallow borrowing unborn super super/module merging; do "
                     "git -C $r fsck --full --strict 2>&1 || echo BROKEN $r; done; "
                     "for r in shallow borrowing linked; do git -C $r rev-list --count HEAD; done; "
                     "for r in unborn super merging lfs linked split; do "
                     "git -C $r status -s; done; "
                     "git -C merging log -1 --format=%s MERGE_HEAD; "
                     "git -C linked branch --show-current")
    lines = [line for line in said.stdout.splitlines() if not line.startswith("notice")]
    assert lines == ["1", "2", "1", "A  a", "UU a", "two", "side"]
    assert shared.sandbox.json("diff", shared.name) == []
    now = tree_digest(shared.sandbox.root / "main") | tree_digest(shared.sandbox.project)
    assert all(shared.before.get(path) == digest for path, digest in now.items())


def test_commits_come_back_on_a_new_branch(shared):
    sandbox = shared.sandbox
    assert "no commits that you lack" in export(shared, "none", status=125)
    shared.sh("cd app; git commit -qm 'First of two'; git gc -q; git commit -qam 'Second of two';"
              "cd ../linked; echo 2 > a; git commit -qam Linked;"
              "cd ../shallow; echo 3 > lib.c; git commit -qam Shallow;"
              "cd ../unborn; git commit -qm Born")
    assert "branch main in app" in removal(shared)
    files = {path: digest for path, digest in tree_digest(sandbox.project).items()
             if ".git" not in path.parts or path.name in ("index", "HEAD", "config")}
    assert "cannot be the name" in export(shared, "a..b", status=125)
    assert "choose a new name" in export(shared, "kept", status=125)
    assert "5 commits" in export(shared, "agent/work")
    assert git(sandbox, "app", "log", "--format=%s %ae", "main..agent/work") == (
        "Second of two work@example.test\nFirst of two work@example.test\n")
    for folder in ("app", "linked", "shallow", "unborn"):
        assert git(sandbox, folder, "rev-parse", "agent/work") == shared.sh(
            f"git -C {folder} rev-parse HEAD").stdout
        git(sandbox, folder, "fsck", "--full", "--strict")
    assert all(hashlib.sha1(path.read_bytes()).digest() == files[path] for path in files)
    shared.sh("echo uncommitted > linked/a")
    said = removal(shared)
    assert "commits" not in said and "1 changed file (linked/a)" in said


def test_a_stash_or_another_branch_is_unexported_work(shared):
    shared.sh("cd borrowing; echo x > lib.c; git stash -q; git checkout -qb idea; "
              "git commit -q --allow-empty -m Idea; git checkout -q main; git pack-refs --all")
    said = removal(shared)
    assert "the stash in borrowing" in said and "branch idea in borrowing" in said
    shared.sh("cd borrowing; git stash clear; git branch -qD idea")
    assert "borrowing" not in removal(shared)


def test_every_commits_files_pass_the_hook_and_the_risk_checks(shared):
    sandbox = shared.sandbox
    shared.sh("cd borrowing; echo x > private.txt; git add -A; git commit -qm Add; "
              "git rm -q private.txt; git commit -qm Remove")
    before = tree_digest(sandbox.project / "borrowing")
    assert "stays private" in export(shared, "held", "--risky", "borrowing", status=1)
    shared.sh("cd borrowing; git reset -q --hard origin/main; echo x > .envrc; git add -A; "
              "git commit -qm Risky")
    assert "borrowing/.envrc" in export(shared, "held", status=1)
    assert tree_digest(sandbox.project / "borrowing") == before
    export(shared, "held", "--risky", "borrowing/.envrc")
    assert git(sandbox, "borrowing", "show", "held:.envrc") == "x\n"


def test_a_submodules_files_and_commits_come_back_and_a_dangling_pointer_is_flagged(shared):
    sandbox = shared.sandbox
    shared.sh("cd super; echo 3 > module/lib.c; git -C module commit -qam Inner; "
              "git commit -qam Outer")
    export(shared, "both")
    assert git(sandbox, "super", "rev-parse", "both:module") == git(
        sandbox, "super/module", "rev-parse", "both")
    sandbox("export", shared.name, "super/module/lib.c", "--yes", "--latest", status=None)
    assert (sandbox.project / "super/module/lib.c").read_text() == "3\n"
    shared.sh(f"cd super; git update-index --cacheinfo 160000,{'1' * 40},module;"
              "git commit -qm Lost")
    assert "a commit that the host lacks" in export(shared, "lost", status=1)
    shared.sh("git -C super reset -q HEAD~")


def test_lfs_files_come_back_with_their_commits(shared):
    shared.sh("cd lfs; seq 5000 > data.bin; git commit -qam More")
    export(shared, "more")
    assert "git-lfs" in git(shared.sandbox, "lfs", "show", "more:data.bin")
    assert git(shared.sandbox, "lfs", "cat-file", "--filters", "more:data.bin").endswith("\n5000\n")


@pytest.mark.parametrize("name, extra", [("script", "echo hidden"), (".gitignore", "")])
def test_an_lfs_pointer_hides_nothing_from_the_checks(shared, name, extra):
    shared.sh(f"cd lfs; {{ git show HEAD:data.bin; printf '{extra}'; }} > {name}; git add {name};"
              "git commit -qm Hide")
    said = export(shared, "hidden", status=1)
    shared.sh("git -C lfs reset -q --hard HEAD~")
    assert "may hide what the file does" in said


def test_a_merge_hides_no_deletion_from_the_checks(shared):
    shared.sh("cd guarded; git checkout -qb back HEAD~; git merge -q -s ours --no-ff -m Back main")
    said = export(shared, "back", status=1)
    shared.sh("cd guarded; git checkout -q main; git branch -qD back")
    assert "guarded/.envrc" in said


COMMIT = "git reset -q --soft $(git commit-tree -p HEAD -m Bad $t)"
BAD_COMMITS = {
    "called .git": "t=$(printf '100644 blob %s\\t.GIT\\n' $(git rev-parse HEAD:a) | git mktree);"
                   + COMMIT,
    "missing or damaged": "b=$(echo fake | git hash-object -w --stdin);"
                          "f=$(echo $b | sed 's,..,&/,');"
                          "o=$(echo other | git hash-object -w --stdin | sed 's,..,&/,');"
                          "cp -f .git/objects/$o .git/objects/$f;"
                          "t=$(printf '100644 blob %s\\ta\\n' $b | git mktree);" + COMMIT,
    "limits.files": "t=$(git rev-parse HEAD^{tree}); for n in 1 2 3 4 5 6 7 8 9; do t=$(for m in "
                    "0 1 2 3 4 5 6 7 8 9; do printf '40000 tree %s\\t%s\\n' $t $m; done |"
                    "git mktree); done;" + COMMIT,
    "limits.expansion": "b=$(head -c 66M /dev/zero | git hash-object -w --stdin);"
                        "t=$(printf '100644 blob %s\\ta\\n' $b | git mktree);" + COMMIT,
}


@pytest.mark.parametrize("problem", [
    pytest.param(name, marks=[pytest.mark.slow] * ("limits" in name)) for name in BAD_COMMITS])
def test_bad_commits_are_refused_and_write_nothing(shared, problem):
    before = tree_digest(shared.sandbox.root / "main")
    shared.sh("cd linked; " + BAD_COMMITS[problem])
    said = export(shared, "bad", status=125)
    shared.sh("git -C linked reset -q --soft HEAD~")
    assert problem in said
    assert tree_digest(shared.sandbox.root / "main") == before


def test_a_subfolder_gets_a_made_up_commit_and_its_commits_land_on_the_real_history(sandbox):
    sandbox.commit({"secret.txt": "CANARY", ".gitignore": "/pkg/app/out\n*.o\n", "pkg/app/a": "1\n",
                    "pkg/app/data/big": "CANARY", "pkg/app/src/keep": "1\n", "pkg/app/f": "1\n"})
    sandbox.git("gc", "-q")
    sandbox.write({"pkg/app/out": "", "pkg/app/x.o": "", "pkg/app/a": "dirty\n"})
    policy = sandbox.policy('return { workspace = { exclude = { "data/" } } }')
    result = sandbox("run", "--name", "part", "--policy", policy, "--", "sh", "-ec", """
        ls; touch out y.o; git status --short; git rev-list --count HEAD; git fsck --strict
        git cat-file --batch-all-objects --batch | grep -ac CANARY || true
        git commit -qam One; rm f; mkdir f; echo 2 > f/g; git add -A; git commit -qm Two""",
                     cwd=sandbox.project / "pkg/app")
    assert result.stdout.splitlines() == ["a", "f", "src", " M a", "1", "0"]
    assert "workspace.history = true" in result.stderr
    box = Box(sandbox, "part")
    assert box.inspect()["state"] == "stopped" and "branch main" in removal(box)
    assert "2 commits" in export(box, "work")
    assert sandbox.git("log", "--format=%s", "work") == "Two\nOne\nAdd files\n"
    assert sandbox.git("diff", "--name-status", "--no-renames", "main", "work").split() == [
        "M", "pkg/app/a", "D", "pkg/app/f", "A", "pkg/app/f/g"]
    sandbox.git("fsck", "--strict")
    sandbox("export", "part", "--yes")
    sandbox("rm", "part")


@pytest.mark.slow
@pytest.mark.parametrize("settings, folder, expected", [
    ('exclude = { "data/" }', ".", ["1", "0"]),
    ('exclude = { "data/" }, history = true', ".", ["2", "1"]),
    ("history = true", "src", ["3", "1"]),
    ("history = false", ".", ["1", "1"]),
])
def test_history_follows_the_policy(sandbox, settings, folder, expected):
    sandbox.commit({"data/big": "CANARY\n", "src/a": "1\n"})
    sandbox.commit({"src/a": "2\n"})
    policy = sandbox.policy(f"return {{ workspace = {{ {settings} }} }}")
    said = sandbox("run", "--rm", "--policy", policy, "--", "sh", "-c",
                   "git status --short; git rev-list --count HEAD;"
                   "git cat-file --batch-all-objects --batch | grep -ac CANARY || true",
                   cwd=sandbox.project / folder)
    assert said.stdout.split() == expected


def test_an_unreadable_repository_is_named_and_its_files_still_go_in(sandbox):
    write_files(sandbox.project, {".git": "gitdir: /nowhere\n", "a": "1\n"})
    result = sandbox("run", "--image", "busybox", "--", "ls", "-A")
    assert result.stdout == "a\n" and "without its git repository" in result.stderr


def test_an_unreadable_repository_keeps_its_ignored_files_out(sandbox):
    sandbox.git("init", "-q")
    sandbox.git("config", "core.repositoryFormatVersion", "1")
    sandbox.git("config", "extensions.future", "true")
    sandbox.write({".git/info/exclude": "private\n", "private": "", "global": "", "a": ""})
    write_files(sandbox.home, {".config/git/ignore": "global\n"})
    result = sandbox("run", "--image", "busybox", "--", "ls", "-A")
    assert result.stdout == "a\n" and "without its git repository" in result.stderr


def test_an_untracked_subfolder_follows_the_rules_above_unless_they_cover_all_of_it(sandbox):
    sandbox.commit({".gitignore": "*.private\nscratch/\n"})
    sandbox.write({"new/a": "", "new/b.private": "", "scratch/deep/c": ""})
    for folder, expected in (("new", ".git\na\n"), ("scratch/deep", "c\n")):
        assert sandbox("run", "--image", "busybox", "--", "ls", "-A",
                       cwd=sandbox.project / folder).stdout == expected


@pytest.mark.slow
def test_unreachable_objects_stay_out_however_many_there_are(sandbox):
    sandbox.commit({"a": "1\n"})
    sandbox.git("fast-import", "--quiet", "--depth=0",
                input="".join(f"blob\ndata 6\n{n:06}\n" for n in range(200001)))
    result = sandbox("run", "--", "sh", "-c",
                     "git status -s; git show HEAD:a; git count-objects -v")
    assert result.stdout.startswith("1\n") and "in-pack: 0\n" in result.stdout


@pytest.mark.parametrize("where, expected", [
    ("past", ["1", "0"]),
    pytest.param("branch", ["1", "0"], marks=pytest.mark.slow),
    pytest.param("untracked", ["3", "0"], marks=pytest.mark.slow),
])
def test_history_does_not_bring_back_a_file_that_head_no_longer_tracks(sandbox, where, expected):
    sandbox.commit({"a": "1\n"})
    sandbox.git("checkout", "-qB", "side" if where == "branch" else "main")
    sandbox.commit({"b" if where == "untracked" else "data/users": f"{where}-CANARY\n"})
    sandbox.git("checkout", "-q", "main")
    sandbox.git("rm", "-rq", "--ignore-unmatch", "data")
    sandbox.commit({"a": "2\n"})
    sandbox.write({"data/users": "now-CANARY\n"})
    policy = sandbox.policy('return { workspace = { exclude = { "data/" } } }')
    said = sandbox("run", "--rm", "--policy", policy, "--", "sh", "-c",
                   "git status --short; git fsck >&2 || exit; git rev-list --count HEAD;"
                   "git cat-file --batch-all-objects --batch | grep -aEc '(past|branch|now)-CANARY'"
                   " || true")
    assert said.stdout.split() == expected
