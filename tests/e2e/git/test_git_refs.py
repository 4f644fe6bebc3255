"""Commits that no changed file shows: each command names them, with advice that works."""
import re
import shlex

from terminal import Terminal

SCATTER = """set -e
    git switch -qc idea; echo idea > b; git add b; git commit -qm Idea; git switch -q main
    git worktree add -q --detach /tmp/tree; git -C /tmp/tree commit -q --allow-empty -m Detached
    echo stashed > a; git stash -q"""


def test_following_the_advice_brings_back_a_branch_a_worktrees_head_and_the_stash(sandbox):
    sandbox.commit({"a": "1\n"})
    box = sandbox.start("box")
    box.sh(SCATTER)
    notes = sandbox("diff", "--stat").stderr
    assert notes == sandbox("export", "--yes").stderr and len(notes.splitlines()) == 3
    refusal = sandbox("export", "--branch", "idea", status=125).stderr
    assert "--ref" in refusal and "branch idea" in refusal
    for _ in range(4):
        advice = re.search("'agentbox (.*?)'", sandbox("rm", status=125).stderr)[1]
        assert advice in notes or advice == "export box"
        words = shlex.split(advice)
        sandbox(*words, *["--yes"] * (advice == "export box"))
    sandbox("rm")
    subjects = sandbox.git("for-each-ref", "--format=%(subject)", "refs/heads/agentbox/box")
    assert sorted(subjects.split()) == ["Detached", "Idea"]
    assert (sandbox.project / "a").read_text() == "stashed\n"


def test_heads_commits_are_named_whether_or_not_files_show_them_and_a_name_stays_text(sandbox):
    sandbox.commit({"a": "1\n"})
    box = sandbox.start("box")
    box.sh("echo 2 > a; git commit -qam Two")
    note = 'has 1 commit that you lack ("Two"); get it with: agentbox export box --branch '
    assert note + "agentbox/box/main --ref main\n" in sandbox("diff", "--stat").stderr
    sandbox("export", "--yes")
    shown = sandbox("diff", "--stat")
    assert note in shown.stderr and "the box has commits" in shown.stdout
    box.sh("git branch -m 'x;reboot'")
    assert "--branch agentbox/box/REF --ref REF\n" in sandbox("diff", "--stat").stderr


def test_run_says_that_it_kept_a_box_for_its_commits(sandbox):
    sandbox.commit({"a": "1\n"})
    terminal = Terminal(sandbox, "run", "--", "git", "commit", "--allow-empty", "-qm", "One")
    assert terminal.finish() == 0
    assert b"kept box project, which has commits" in terminal.seen
    assert b"agentbox export project --branch agentbox/project/main --ref main" in terminal.seen


def test_older_entries_of_the_stash_are_guarded_when_the_newest_is_exported(sandbox):
    sandbox.commit({"a": "1\n"})
    sandbox.start("box").sh("for n in 2 3; do echo $n > a; git stash -q; done")
    sandbox("export", "--branch", "newest", "--ref", "stash")
    assert sandbox.git("show", "newest:a") == "3\n"
    assert "the stash" in sandbox("rm", status=125).stderr


def test_what_a_merge_has_brought_is_neither_listed_nor_counted_again(sandbox):
    sandbox.commit({"a": "1\n", "gone": "2\n", "old": "3\n", "both": "1\n2\n3\n4\n5\n6\n"})
    box = sandbox.start("box")
    box.sh("""set -e; echo 4 > a; echo 5 > .envrc; sed -i 1d both; git rm -q gone; git mv old new
        git add -A; git commit -qm Two; echo 6 > later""")
    assert len(sandbox.json("diff")) == 6 and "6 changed files" in sandbox("rm", status=125).stderr
    sandbox("export", "--branch", "out", "--risky", ".envrc")
    sandbox.git("merge", "-q", "out")
    assert [file["path"] for file in sandbox.json("diff")] == ["later"]
    terminal = Terminal(sandbox, "diff")
    assert terminal.finish() == 0 and b"+6" in terminal.seen and b"envrc" not in terminal.seen
    sandbox.host("sh", "-c", "echo mine >> both")
    assert sandbox("export", "--yes").stdout.startswith("Exported 1 file.")
    sandbox("rm")
