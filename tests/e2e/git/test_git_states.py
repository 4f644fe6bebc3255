"""Whatever state a repository is in, the same commands give the same answers in a box as on the
host. One folder holds a repository in each state."""
import os
import shutil

import pytest

from sandbox import SOURCE, written_parts

HELPERS = r"""
export GIT_AUTHOR_DATE='1700000000 +0100' GIT_COMMITTER_DATE='1700000000 +0100' GIT_EDITOR=true
export GIT_PAGER=cat LC_ALL=C
save() { git add -A; git commit -qm "$1"; }
edit() { echo "$2" > "$1"; save "$1 $2"; }
resolve() { echo resolved > f; git add f; }
hook() { mkdir -p "${1%/*}"; printf '#!/bin/sh\n%s\n' "$2" > "$1"; chmod +x "$1"; }
"""
START = r"""
git config --global protocol.file.allow always
git config --global alias.last 'log -1 --format=%s'; git config --global diff.noprefix true
git config --global advice.graftFileDeprecated false; git config --global maintenance.auto false
mkdir -p ~/.config/git; printf '[merge]\nconflictStyle = diff3\n' > ~/.config/git/config
git config --global 'includeIf.hasconfig:remote.*.url:https://work.test/**.path' work
git config -f ~/work user.email work@example.test
git init -q ../base; cd ../base; mkdir d; echo 0 > d/g; edit f 0
git checkout -qb topic; edit h 1; edit f topic; edit i 2; git checkout -q main; edit f main
cd ../project
"""
# Each starts as a copy of the repository above: what puts it into its state, and what comes next.
STATES = {
    "merge": ("! git merge topic", "git checkout -m f; cat f; resolve; git merge --continue"),
    "squash": ("! git merge --squash topic", "resolve; git commit"),
    "rebase": ("git checkout topic; echo dirty > d/g; ! git rebase --autostash main",
               "resolve; git rebase --continue; cat d/g"),
    "rebase-apply": ("git checkout topic; ! git rebase --apply main",
                     "resolve; git rebase --continue"),
    "rebase-interactive": ("git checkout topic; GIT_SEQUENCE_EDITOR='sed -i -e 1s/pick/edit/ "
                           "-e 3s/pick/squash/' git rebase -i HEAD~3",
                           "git rebase --continue"),
    "rebase-aborted": ("git checkout topic; ! git rebase --rebase-merges main",
                       "git rebase --abort"),
    "cherry-pick": ("! git cherry-pick main..topic; git branch -D topic",
                    "resolve; git cherry-pick --continue"),
    "revert": ("edit f last; ! git revert HEAD~ HEAD", "resolve; git revert --continue || true"),
    "am": ("git format-patch --stdout --src-prefix=a/ --dst-prefix=b/ main..topic > ../../mbox;"
           "! git am -3 ../../mbox", "resolve; git am --continue"),
    "bisect": ("git checkout topic; git bisect start topic topic~3",
               "git bisect bad; git bisect log; git bisect reset"),
    "stash": ("echo 1 > f; git stash; echo 2 > new; git stash -u", "git stash pop; git stash pop"),
    "reflog": ("edit f lost; git reset --hard HEAD~", "git show ORIG_HEAD:f 'main@{1}:f'"),
    "other-refs": ("git notes add -m note; git replace --graft topic main; git tag -a v1 -m v1;"
                   "git update-ref refs/tool/x $(git commit-tree -m x HEAD^{tree});"
                   "git symbolic-ref refs/heads/alias refs/heads/topic",
                   "git notes show; git log --format=%s alias; git describe"),
    "grafts": ("mkdir -p .git/info; echo $(git rev-parse main) $(git commit-tree -m x HEAD^{tree})"
               " > .git/info/grafts", "git log --format=%s"),
    "rerere": ("git config rerere.enabled true; ! git merge topic; resolve; git commit;"
               "git reset --hard HEAD~", "! git merge topic; cat f"),
    "resolved": ("! git merge topic; resolve", "git checkout -m f; cat f"),
    "clone": ("rm -rf ./* .git; git clone --depth 2 --no-single-branch file://$PWD/../../base .;"
              "git fetch origin topic; git remote set-url origin https://work.test/a.git",
              "git last origin; git last FETCH_HEAD; git last @{u}; edit f 1; git remote -v"),
    "linked": ("mv $PWD ../../bare; cd ../../bare; mv .git ../bare.git; cd ../bare.git;"
               "git config core.bare true; git worktree add ../project/linked topic;"
               "cd ../project/linked; git bisect start topic topic~3",
               "git bisect good >&2; git last bisect/bad"),
    "hooks": ("hook .git/hooks/commit-msg 'echo Checked >> $1'; hook tools/check 'echo ran > log';"
              "ln -s ../../tools/check .git/hooks/pre-commit", "edit f 1; cat log"),
    "husky": ("hook .husky/pre-commit 'exit 1'; save hooks; git config core.hooksPath .husky/_;"
              "hook .husky/_/pre-commit '. ${0%/*}/h'; echo '*' > .husky/_/.gitignore;"
              "echo 'sh .husky/${0##*/}' > .husky/_/h", "! edit f 1"),
    "tools": ("mkdir -p .jj/repo/store .git/branchless; echo '/*' > .jj/.gitignore;"
              "echo ../../../.git > .jj/repo/store/git_target; echo 1 > .git/branchless/db",
              "cat .jj/repo/store/git_target .git/branchless/db"),
}
COMMON = ["rebase", "cherry-pick", "bisect", "stash", "other-refs", "clone", "hooks", "husky"]
LOOK = """git status --porcelain=v2 --branch --show-stash
git for-each-ref --format='%(refname) %(objectname) %(symref) %(upstream)'
git log -g --all --date=raw --format='%gD %H %ge %gs' | grep -v ^main-worktree | sort
git ls-files -s --resolve-undo"""
AFTER = "git log --format='%H %ae %B'; git status --porcelain=v2 --branch; git diff HEAD --stat"


def in_each(states):
    return HELPERS + "".join(
        f"(cd {name}; echo '== {name}'; {LOOK}; git fsck --no-dangling 2>&1 | grep -v ^hint: || :\n"
        f"{{ {STATES[name][1]}; }} > ../{name}.out; grep -v '^[ []' ../{name}.out || :; {AFTER})\n"
        for name in states)


def by_state(output):
    return {part.split()[0]: part.splitlines()[1:] for part in output.split("\n== ")[1:]}


def compare(sandbox, states, **variables):
    """Gives the answers in a box, and those on the host."""
    setup = "".join(f"(cp -a ../base {name}; cd {name}; git status -s; {STATES[name][0]})\n"
                    for name in states)
    sandbox.host("sh", "-ec", HELPERS + START + setup, env=variables)
    box = sandbox.start("states", env=variables)
    assert sandbox.json("diff", "states") == []
    script = "echo\n" + in_each(states)
    in_box = box.exec("sh", "-ec", script, timeout=600).stdout
    return by_state(in_box), by_state(sandbox.host("sh", "-ec", script, env=variables).stdout)


@pytest.fixture(scope="module")
def answers(module_sandbox):
    return compare(module_sandbox, COMMON)


@pytest.mark.parametrize("state", COMMON)
def test_the_same_commands_give_the_same_answers(answers, state):
    in_box, on_host = answers
    assert in_box[state] == on_host[state] != []


def newer_git(sandbox):
    path = f"{SOURCE}/build-tools/git/bin{os.pathsep}{sandbox.env['PATH']}"
    if "--ref-format" not in sandbox.git("init", "-h", status=None, env={"PATH": path}):
        pytest.skip("this git has no reftables")
    return path


@pytest.mark.slow
@pytest.mark.parametrize("refs", ["files", "reftable"])
@pytest.mark.parametrize("hash", ["sha1", "sha256"])
def test_every_format_gives_the_same_answers(sandbox, hash, refs):
    path = newer_git(sandbox) if refs == "reftable" else sandbox.env["PATH"]
    in_box, on_host = compare(sandbox, STATES, PATH=path, GIT_DEFAULT_HASH=hash,
                              GIT_DEFAULT_REF_FORMAT=refs)
    assert list(on_host) == list(STATES) and in_box == on_host


@pytest.mark.parametrize("hash, refs, folder", [
    ("sha256", "files", "."), pytest.param("sha256", "files", "d", marks=pytest.mark.slow),
    pytest.param("sha1", "reftable", ".", marks=pytest.mark.slow),
    pytest.param("sha256", "reftable", "d", marks=pytest.mark.slow)])
def test_commits_come_back_in_every_format(sandbox, hash, refs, folder):
    if refs == "reftable":
        sandbox.env["PATH"] = newer_git(sandbox)
    sandbox.host("sh", "-ec", HELPERS + "git init -q .; mkdir d; seq 999 > d/f; edit top 0",
                 env={"GIT_DEFAULT_HASH": hash, "GIT_DEFAULT_REF_FORMAT": refs})
    box = sandbox.start("box", cwd=sandbox.project / folder)
    path = "f" if folder == "d" else "d/f"
    box.sh(HELPERS + f"for n in 1000 1001; do seq $n > {path}; save $n; done; git repack -qad")
    assert "branch main" in sandbox("rm", "box", status=125).stderr
    assert "2 commits" in sandbox("export", "box", "--branch", "work").stdout
    box.sh(HELPERS + "edit .envrc risky")
    assert ".envrc" in sandbox("export", "box", "--branch", "work", status=1).stderr
    head = box.sh(HELPERS + f"git reset -q --hard HEAD~; git mv {path} {path}2; save moved;"
                  "git rev-parse HEAD").stdout
    sandbox("export", "box", "--branch", "work")
    assert folder == "d" or sandbox.git("rev-parse", "work") == head
    assert sandbox.git("ls-tree", "-r", "--name-only", "work").split() == ["d/f2", "top"]
    sandbox.git("fsck", "--strict")
    sandbox("undo", cwd=sandbox.project / folder)
    assert sandbox.git("log", "--format=%s", "work").splitlines() == ["1001", "1000", "top 0"]
    sandbox("export", "box", "--branch", "work")
    sandbox("rm", "box")


TOKEN = "ghp_CANARY" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5"
SECRETS = rf"""
git init -q .; printf 'private\n' > .gitignore; edit f 0
echo kept > f; git stash -q
echo CANARY > .env; git stash -qu; echo CANARY > private; git stash -qa
mkdir data; edit data/users CANARY-USERS; git update-ref refs/tool/snapshot HEAD
git reset -q --hard HEAD~; edit settings.py 'token = "{TOKEN}"'; git reset -q --hard HEAD~
git update-ref -m 'pull https://me:CANARY@example.test/a: Fast-forward' refs/heads/pulled HEAD
printf '%s\t\tbranch of https://example.test/a?key=CANARY\n' $(git rev-parse HEAD) > .git/FETCH_HEAD
git config url.https://CANARY@example.test/.insteadOf https://example.test/
git config branch.main.pushRemote https://me:CANARY@example.test/a
git config alias.up '!curl -H "Private-Token: CANARY-12345" https://example.test'
git config alias.get 'fetch https://CANARY@example.test/a'; git config hooks.apiToken CANARY
git config credential.helper '!echo CANARY'; git config user.signingKey CANARY
git config commit.gpgSign true; git config sendemail.smtpPass CANARY
mkdir -p .git/git-crypt/keys .git/annex/creds .git/rr-cache/1234
echo CANARY | tee .git/git-crypt/keys/default .git/annex/creds/a .git/rr-cache/1234/preimage ~/own
hook .git/hooks/pre-push 'curl -u me:{TOKEN} https://example.test'
ln -s ~/own .git/hooks/post-merge; ln -s ../config .git/hooks/post-rewrite
printf 'From: a <a@example.test>\nSubject: x\n\n---\n--- a/data/x\n+++ b/data/x\n' > ../patch
printf '@@ -1 +1 @@\n-CANARY\n+CANARY!\n' >> ../patch; ! git am ../patch; git gc -q
"""


def test_no_credential_or_excluded_file_goes_in_and_no_hook_or_setting_comes_back(sandbox):
    sandbox.host("sh", "-ec", HELPERS + SECRETS)
    policy = sandbox.policy('return { workspace = { exclude = { "data/" } } }')
    config = (sandbox.project / ".git/config").read_text()
    result = sandbox("run", "--name", "box", "--policy", policy, "--", "sh", "-ec", HELPERS + """
        git fsck --no-dangling; git stash list --format=%gd; git show stash:f
        git cat-file --batch-all-objects --batch | grep -ac CANARY || true
        git config alias.mine '!true'; hook .git/hooks/pre-commit true; edit f 1""")
    assert result.stdout.split() == ["stash@{0}", "kept", "0"]
    assert "2 entries of the stash" in result.stderr
    for path in (sandbox.state / "data/boxes/box/workspace").iterdir():
        assert not (path.is_file() and any(b"CANARY" in part for part in written_parts(path))), path
    sandbox("export", "--branch", "work")
    sandbox("export", "--yes")
    assert (sandbox.project / ".git/config").read_text() == config
    assert not (sandbox.project / ".git/hooks/pre-commit").exists()


def test_stored_large_files_go_in_and_the_users_own_state_is_no_unsaved_work(sandbox):
    assert shutil.which("git-lfs", path=sandbox.env["PATH"]), "this test needs git-lfs"
    sandbox.host("sh", "-ec", HELPERS + r"""
        git init -q .; git lfs install; git lfs track '*.bin'; edit a.bin old; edit a.bin new
        echo CANARY > b.bin; git add b.bin; git rm -qf b.bin
        git config annex.uuid 1; mkdir -p .git/annex/objects/K/K
        echo annexed > .git/annex/objects/K/K/K
        ln -s .git/annex/objects/K/K/K annexed; save annexed
        for n in 1 2; do echo $n > f; git stash -qu; done
        mkdir -p .jj/repo/store; echo '/*' > .jj/.gitignore; echo x > .jj/repo/store/git_target""")
    result = sandbox("run", "--name", "box", "--", "sh", "-ec", """
        cat annexed; git checkout -q HEAD~2; cat a.bin; git checkout -q main
        git stash drop -q; git pack-refs --all; ! grep -r CANARY .git""")
    assert result.stdout.split() == ["annexed", "old"]
    assert "also held" not in sandbox("rm").stderr


@pytest.mark.slow
def test_an_operation_that_signs_on_the_host_goes_on_without_the_key(sandbox):
    sandbox.host("sh", "-ec", HELPERS + START + """
        (cp -a ../base rebase; cd rebase; git status -s; git checkout topic
         ! git rebase -Smy-key --onto main HEAD~2)
        (cp -a ../base pick; cd pick; git status -s; ! git cherry-pick -Smy-key topic~2..topic)""")
    said = sandbox("run", "--rm", "--", "sh", "-ec", HELPERS + """! grep -r my-key */.git
        (cd rebase; resolve; git rebase --continue >&2; git last)
        (cd pick; resolve; git cherry-pick --continue >&2; git last)""")
    assert said.stdout == "i 2\ni 2\n"
