"""The user's commits go into a box, and git there answers as it does on the host or in a clone."""
import pytest

from sandbox import wait_until

LINES = "".join(f"{n}\n" for n in range(1, 13))
VIEW = """git for-each-ref --format='%(objectname) %(refname)' | grep -v refs/remotes/host/
    git log --format='%H %s'; git status --short; git ls-files -s; cat a"""
OBJECTS = "git cat-file --batch-all-objects --batch | tr -d '\\0' | tr -c ' -~\\n' '?'"


def host(sandbox, script):
    return sandbox.host("sh", "-ec", script).stdout


def test_a_box_without_commits_of_its_own_follows_whatever_the_user_does(sandbox):
    sandbox.commit({"a": LINES, "folder/b": "1\n", "gone": "1\n"})
    host(sandbox, "git branch old; git branch moved; git tag v0; git clone -q . ../upstream;"
                  "git remote add origin ../upstream; git fetch -q")
    box = sandbox.start("box")
    assert sandbox("refresh").stdout == "Nothing to send.\n"
    for script in [
        "echo 1 > new; git rm -q gone; git add -A; git commit -qm Two; echo dirty >> a;"
        "git tag -am Note v1; git branch -f moved; git branch -qD old; git branch old/new",
        "git rm -qr folder; echo file > folder; chmod +x new; git add -A;"
        "git commit -q --amend -m 2",
        "git -C ../upstream commit -q --allow-empty -m Theirs; git pull -q --rebase origin main;"
        "git tag -d v0; git gc -q",
        "git reset -q --hard HEAD~2; git tag -f v1",
    ]:
        host(sandbox, script)
        sandbox("refresh")
        assert box.sh(VIEW).stdout == host(sandbox, VIEW), script
    box.sh("git fsck --strict; git fetch -q host; git pull -q --ff-only host main")
    assert sandbox.json("diff") == [] and sandbox("refresh").stdout == "Nothing to send.\n"
    sandbox("rm")


def test_commits_on_both_sides_meet_through_the_remote(sandbox):
    sandbox.commit({"a": LINES, "b": "1\n"})
    box = sandbox.start("box")
    box.sh("sed -i 1s/1/box/ a; git commit -qam Box; echo kept > b; git stash -q")
    host(sandbox, "sed -i 12s/12/host/ a; echo x > .envrc; git add -A; git commit -qm Host;"
                  "echo 1 > loose")
    assert "merge or rebase on host/main" in sandbox("refresh").stderr
    assert box.sh("git status -s; git log -1 --format=%s host/main").stdout == "?? loose\nHost\n"
    box.sh("git merge -q --no-edit host/main")
    host(sandbox, "sed -i s/host/later/ a")
    assert sandbox("refresh").stderr == ""
    assert box.sh("git diff | grep '^[-+][a-z]'").stdout == "-host\n+later\n"
    sandbox("export", "--branch", "got")

    host(sandbox, "git stash -q; git merge -q got; sed -i s/box/mine/ a; git commit -qam Mine")
    sandbox("refresh")
    assert box.sh("git rev-parse HEAD; git status --short; cat a").stdout == host(
        sandbox, "git rev-parse HEAD; git status --short; cat a")
    assert box.sh("git show stash:b").stdout == "kept\n"


def test_a_rebase_in_the_box_drops_the_commit_that_the_user_amended(sandbox):
    sandbox.commit({"a": "1\n"})
    sandbox.commit({"a": "wrong\n"}, "Two")
    box = sandbox.start("box")
    box.sh("echo 1 > b; git add b; git commit -qm Box; git branch idea")
    sandbox("export", "--branch", "idea")
    host(sandbox, "echo right > a; git commit -qa --amend -m Amended")
    sandbox("refresh")
    sandbox.git("branch", "-qD", "idea")
    sandbox("refresh")
    said = box.sh("git pull -q --rebase host main; git log --format=%s -3; cat a;"
                  "git branch -l idea")
    assert said.stdout == "Box\nAmended\nAdd files\nright\n  idea\n"


def test_uncommitted_work_in_the_box_is_kept_and_never_reverts_a_commit(sandbox):
    sandbox.commit({"a": LINES, "b": "1\n", "c": "1\n"})
    box = sandbox.start("box")
    box.sh("sed -i 1s/1/box/ a; echo 2 > b; git add b")
    host(sandbox, "sed -i 12s/12/host/ a; git commit -qam Apart")
    sandbox("refresh")
    assert box.sh("git log -1 --format=%s; git status -s; git diff --shortstat").stdout == (
        "Apart\n M a\nM  b\n 1 file changed, 1 insertion(+), 1 deletion(-)\n")

    host(sandbox, "sed -i 1s/1/mine/ a; echo 2 > c; git commit -qam Overlapping")
    assert "uncommitted changes to a" in sandbox("refresh", status=1).stderr
    assert box.sh("git log -1 --format=%s; head -1 a; cat c").stdout == "Apart\nbox\n1\n"
    box.sh("git checkout -q a; echo staged > c; git add c; echo 1 > c")
    assert "staged changes to c" in sandbox("refresh", status=1).stderr
    box.sh("git reset -q c; touch .git/index.lock")
    assert "lock file" in sandbox("refresh", status=1).stderr
    box.sh("rm .git/index.lock")
    sandbox("refresh")
    assert box.sh("git log -1 --format=%s; git status -s").stdout == "Overlapping\nM  b\n"


@pytest.mark.parametrize("first", ["secret/old", "other"])
def test_excluded_files_and_tokens_stay_out_of_new_commits(sandbox, first):
    token = "npm_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6"
    sandbox.commit({"a": LINES, first: "1\n"})
    box = sandbox.start("box", "--policy",
                        sandbox.policy("return { workspace = { exclude = { 'secret/' } } }"))
    sandbox.commit({"secret/key": "hidden-1\n", "b": "1\n",
                    ".npmrc": f"//registry.example.test/:_authToken={token}\n"}, "Mixed")
    sandbox.commit({"secret/key": "hidden-2\n"}, "hidden-3")
    host(sandbox, "git tag blob HEAD:secret/key; git tag -am Note v1")
    sandbox("refresh")
    assert box.sh("git log -1 --format=%s; git status --short").stdout == "Mixed\n"

    box.sh("echo box > c; git add c; git commit -qm Box")
    sandbox.commit({"secret/key": "hidden-4\n", "b": "2\n"}, "Later")
    sandbox("refresh")
    box.sh("git merge -q --no-edit host/main; git fsck --strict")
    objects = box.sh(OBJECTS).stdout
    assert "Later" in objects and "hidden" not in objects and token not in objects
    sandbox("export", "--branch", "got")
    assert host(sandbox, "git merge -q --ff-only got; git diff --name-only ORIG_HEAD") == "c\n"
    sandbox("refresh")
    assert box.sh("git status --short; git diff host/main").stdout == ""
    sandbox("rm")


def test_a_subfolder_gets_its_part_of_each_commit(sandbox):
    sandbox.commit({"app/a": "1\n", "other": "1\n"})
    box = sandbox.start("box", cwd=sandbox.project / "app")
    host(sandbox, "echo 2 > app/a; git commit -qa --amend -m Amended;"
                  "echo 3 > app/a; echo hidden > other; git commit -qam Both")
    sandbox("refresh", "box")
    assert box.sh("git log -1 --format=%s; git status -s; git show HEAD:a").stdout == "Both\n3\n"
    assert "hidden" not in box.sh(OBJECTS).stdout
    box.sh("echo 4 > a; git commit -qam Box")
    sandbox("export", "box", "--branch", "got")
    assert host(sandbox, "git log --format=%s main..got; git diff --name-only main got") == (
        "Box\napp/a\n")


def test_another_branch_pauses_until_the_box_joins_it(sandbox):
    sandbox.commit({"a": "1\n"})
    box = sandbox.start("box")
    host(sandbox, "git switch -qc feature; echo 2 > a; git commit -qam Feature; echo 1 > loose")
    assert "switched to the branch feature" in sandbox("refresh", status=1).stderr
    assert box.sh("git status --short; cat a").stdout == "1\n"
    box.sh("git switch -q feature")
    sandbox("refresh")
    assert box.sh(VIEW).stdout == host(sandbox, VIEW)
    host(sandbox, "git switch -q --detach main")
    assert "detached HEAD" in sandbox("refresh", status=1).stderr
    box.sh("git switch -q --detach host/HEAD")
    sandbox("refresh")
    host(sandbox, "echo 3 > a; git commit -qam Detached")
    sandbox("refresh")
    assert box.sh(VIEW).stdout == host(sandbox, VIEW) and sandbox.json("diff") == []


def test_sync_brings_commits_and_carries_no_file_across_a_switch(sandbox):
    sandbox.commit({"a": "1\n"})
    box = sandbox.start("box", "--sync")
    box.sh("echo 2 > a")
    wait_until(lambda: (sandbox.project / "a").read_text() == "2\n")
    host(sandbox, "git commit -qam Two")
    wait_until(lambda: box.sh("git log -1 --format=%s; git status -s").stdout == "Two\n")
    host(sandbox, "git switch -qc feature; echo 3 > a; git commit -qam Three")
    box.sh("echo 1 > b")
    # The second commit can arrive only after a whole round has seen the file.
    for name in ("one", "two"):
        sandbox.git("tag", name)
        wait_until(lambda name=name: name in box.sh("git tag").stdout)
    assert box.sh("cat a").stdout == "2\n" and not (sandbox.project / "b").exists()
    sandbox.git("switch", "-q", "main")
    wait_until((sandbox.project / "b").exists)


def test_a_stopped_box_without_git_gets_commits_in_each_kind_of_repository(sandbox):
    sandbox.commit({"a": "1\n"})
    host(sandbox, """git init -q ../lib; git -C ../lib commit -q --allow-empty -m Lib
        git -c protocol.file.allow=always submodule add -q ../lib; git commit -qm Submodule
        printf 'sha\\nunborn\\n' > .git/info/exclude; git init -q unborn
        git init -q --object-format=sha256 sha; git -C sha commit -q --allow-empty -m One""")
    policy = sandbox.policy("return { workspace = { include = { '/sha/', '/unborn/' } } }")
    sandbox("run", "--name", "box", "--image", "busybox", "--policy", policy, "--", "true")
    each = 'for r in lib sha unborn .; do (cd $r; {}); done'
    host(sandbox, "git -C lib switch -q --detach;"
         + each.format("echo 2 > a; git add -A; git commit -qm Two"))
    assert sandbox("refresh").stdout.startswith("Sent 4 commits")
    view = each.format("git rev-parse HEAD; git status --short; git fsck --strict")
    said = sandbox("run", "--name", "box", "--policy", policy, "--", "sh", "-ec", view)
    assert said.stdout == host(sandbox, view)
    sandbox("rm")


def test_shallow_sparse_and_filtered_repositories_stay_whole_through_a_snapshot(sandbox):
    host(sandbox, """git init -q ../upstream; cd ../upstream; mkdir in out
        echo '*.key filter=rot' > .gitattributes; echo 1 > a
        for n in 1 2 3; do
          echo $n | tee in/a out/a; git add -A; git commit -qm $n; git tag v$n
        done
        cd ../project; git clone -q --depth 1 --no-tags "file://$PWD/../upstream" .
        git config filter.rot.clean 'tr a-y b-z'; git config filter.rot.smudge 'tr b-z a-y'
        echo abc > in/a.key; git add -A; git commit -qm Key; git sparse-checkout set in""")
    box = sandbox.start("box")
    host(sandbox, """git fetch -q --unshallow --tags; git sparse-checkout disable
        echo 4 | tee out/a out/new; echo defg > in/a.key; git add -A; git commit -qm More
        git sparse-checkout set in""")
    sandbox("refresh")
    view = "git rev-parse HEAD v1; git status -s; git ls-files -st; git show v1:in/a; cat in/a.key"
    assert box.sh(view + "; git fsck --strict").stdout == host(sandbox, view)
    sandbox("stop")
    sandbox("snapshot", "box", "early")
    for subject in ("Lost", "Last"):
        host(sandbox, f"echo {subject} > a; git commit -qam {subject}")
        sandbox("restore", "box", "early")
        sandbox("refresh")
    assert sandbox("exec", "box", "--", "sh", "-c", view).stdout == host(sandbox, view)


@pytest.mark.parametrize("ids", ["sha1", "sha256"])
def test_commits_that_git_has_packed_are_listed_and_their_merges_noticed(sandbox, ids):
    sandbox.git("init", "-qb", "main", f"--object-format={ids}")
    sandbox.commit({"a": LINES})
    sandbox.commit({"b": "wrong\n"}, "Two")
    box = sandbox.start("box")
    box.sh("git gc -q")
    host(sandbox, "echo right > b; git commit -qa --amend -m Amended")
    sandbox("refresh")
    assert box.sh(VIEW).stdout == host(sandbox, VIEW)

    # Long messages that are alike make git store commits as deltas.
    box.sh("""for n in One Two Three; do
          echo $n > c; git add c; git commit -qm $n -m "$(seq 400)"
        done; git gc -q""")
    assert '3 commits that you lack ("Three", "Two", "One")' in sandbox("diff", "--stat").stderr
    host(sandbox, "sed -i 12s/12/host/ a; git commit -qam Host")
    assert "commits of its own" in sandbox("refresh").stderr
    box.sh("git merge -q --no-edit host/main; git gc -q")
    said = sandbox("refresh")
    assert (said.stdout, said.stderr) == ("Nothing to send.\n", "")
    host(sandbox, "sed -i s/host/later/ a")
    sandbox("refresh")
    assert box.sh("git diff | grep '^[-+][a-z]'").stdout == "-host\n+later\n"


def test_a_branch_follows_with_a_split_index_but_not_once_it_was_reset(sandbox):
    sandbox.commit({name: "1\n" for name in "abcdefg"})
    box = sandbox.start("box")
    staging = "echo 2 | tee b bb f z; git add b bb f z; git rm -q d"
    box.sh("git config splitIndex.maxPercentChange 100; git update-index --split-index;"
           + staging + "; git rev-parse --shared-index-path | grep sharedindex")
    host(sandbox, "echo 3 | tee a cc; git rm -q e; git add -A; git commit -qm Two")
    sandbox("refresh")
    host(sandbox, "git clone -q . ../clone")
    assert box.sh("git status -s; git ls-files -s").stdout == host(
        sandbox, f"cd ../clone; ({staging}) >&2; git status -s; git ls-files -s")
    box.sh("git reset -q --hard HEAD~")
    sandbox.commit({"g": "2\n"})
    assert "reset to an earlier commit" in sandbox("refresh").stderr


def test_remotes_and_upstreams_follow_unless_the_box_has_changed_them(sandbox):
    view = r"git config --local --get-regexp '^(remote|branch)\.' | grep -v remote.host | sort"
    sandbox.commit({"a": "1\n"})
    host(sandbox, "for n in old gone both; do git remote add $n https://example.test/$n; done")
    box = sandbox.start("box")
    host(sandbox, "git remote add new https://me:hunter22@example.test/new")
    assert sandbox("refresh").stdout == "Sent 1 git setting.\n"
    assert box.sh("git remote get-url new").stdout == "https://example.test/new\n"
    host(sandbox, """git remote set-url new ../new; git remote rename old renamed
        git remote remove gone; git update-ref refs/remotes/new/x HEAD
        git switch -qc topic new/x; git switch -q main""")
    sandbox("refresh")
    assert box.sh(view).stdout == host(sandbox, view)
    change = "git remote set-url both {0}; git remote add twice {0}"
    box.sh(change.format("box"))
    host(sandbox, change.format("user"))
    assert sandbox("refresh").stdout == "Nothing to send.\n"
    assert box.sh("git remote get-url --all both; git remote get-url --all twice").stdout == (
        "box\nbox\n")


def test_commits_that_the_box_has_merged_are_not_its_changes(sandbox):
    sandbox.commit({"a": LINES, "b": "1\n", "gone": "1\n"})
    box = sandbox.start("box")
    box.sh("sed -i 1s/1/box/ a; git commit -qam Box; git tag own")
    host(sandbox, "sed -i 12s/12/host/ a; echo 2 | tee b new; git rm -q gone; git add -A;"
                  "git commit -qm Host")
    sandbox("refresh")
    own = sandbox("diff").stdout
    host(sandbox, "git revert --no-edit HEAD")
    for script in ["git merge -q --no-edit host/main", "git reset -q --hard own"]:
        box.sh(script)
        changed = [line for line in sandbox("diff").stdout.splitlines() if line[0] in "+-"]
        assert changed == [line for line in own.splitlines() if line[0] in "+-"], script
    box.sh("git rebase -q host/main")
    sandbox("stop")
    sandbox("export", "--latest", "--yes")
    assert host(sandbox, "git status -s; git diff | grep '^[-+][0-9a-z]'") == " M a\n-1\n+box\n"


def test_a_refresh_knows_merged_commits_that_the_user_has_dropped(sandbox):
    sandbox.commit({"a": "1\n", "b": "1\n"})
    box = sandbox.start("box")
    box.sh("echo 2 > a; git commit -qam Box")
    sandbox.commit({"b": "2\n"})
    sandbox("refresh")
    box.sh("git merge -q --no-edit host/main")
    host(sandbox, "git reset -q --hard HEAD~")
    sandbox("refresh")
    assert [each["path"] for each in sandbox.json("diff")] == ["a"]


def conflicting_branches(sandbox):
    sandbox.commit({"a": "1\n"})
    host(sandbox, "git switch -qc topic; echo topic > a; git commit -qam Topic; git switch -q main;"
                  "echo main > a; git commit -qam Main")


def test_an_unfinished_operation_on_the_host_pauses(sandbox):
    conflicting_branches(sandbox)
    box = sandbox.start("box")
    sandbox.commit({"b": "1\n"})
    for start, name, end in [("merge topic", "a merge", "merge --abort"),
                             ("rebase topic", "a rebase", "rebase --abort"),
                             ("rebase --apply topic", "a rebase", "rebase --abort"),
                             ("cherry-pick topic", "a cherry-pick", "cherry-pick --abort"),
                             ("merge --squash topic", "resolving conflicts", "reset --hard")]:
        sandbox.git(*start.split(), status=1)
        assert f"in the middle of {name}," in sandbox("refresh", status=1).stderr
        assert box.sh("git status -s; cat a").stdout == "main\n"
        sandbox.git(*end.split())
        sandbox("refresh")
        assert box.sh(VIEW).stdout == host(sandbox, VIEW), start


def test_sync_pauses_for_a_merge_unless_the_box_was_started_in_it(sandbox):
    conflicting_branches(sandbox)
    sandbox.git("merge", "topic", status=1)
    box = sandbox.start("box", "--sync")
    box.sh("echo resolved > a")
    wait_until(lambda: (sandbox.project / "a").read_text() == "resolved\n")
    host(sandbox, "git commit -qam Merged; git switch -qc other HEAD~; echo other > a;"
                  "git commit -qam Other; git switch -q main; ! git merge other")
    box.sh("echo 1 > b")
    for name in ("one", "two"):
        sandbox.git("tag", name)
        wait_until(lambda name=name: name in box.sh("git tag").stdout)
    assert box.sh("cat a").stdout == "resolved\n" and not (sandbox.project / "b").exists()
    sandbox.git("merge", "--abort")
    wait_until((sandbox.project / "b").exists)
