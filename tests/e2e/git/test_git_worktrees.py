"""A linked worktree that the agent makes in the workspace shows only what differs in it."""

TREE = ".claude/worktrees/w1"


def test_a_worktrees_unchanged_files_are_not_listed_and_its_work_is_guarded(sandbox):
    names = "dirty edited staged committed mode touched src/plain".split()
    sandbox.commit({"empty": "", **{name: "old\n" for name in names}})
    sandbox.write({"dirty": "the user's\n"})
    box = sandbox.start("box")

    def listed(*paths):
        return [file["path"].removeprefix(TREE + "/") for file in sandbox.json("diff", *paths)]

    box.sh(f"""set -e; git worktree add -q {TREE} -b w1; cd {TREE}; sleep 1
        echo new > committed; git commit -qam One; echo new > staged; git add staged
        echo new | tee edited added; chmod +x mode; touch touched empty""")
    assert listed() == listed(TREE) == ["added", "committed", "edited", "mode", "staged"]
    refusal = sandbox("rm", status=125).stderr
    assert "5 changed files" in refusal and "branch w1" in refusal
    assert listed(TREE + "/src/plain") == ["src/plain"]

    box.sh(f"cd {TREE}; git reset -q --hard main; git clean -fq")
    box.sh(f"cd {TREE}; sleep 1; git status -s; git commit -q --allow-empty -m Two")
    assert listed() == []
    assert "branch w1" in sandbox("rm", status=125).stderr
    sandbox("export", "--branch", "out", "--ref", "w1")
    assert f"also held {TREE}/" in sandbox("rm").stderr


def test_an_edit_in_a_worktree_shows_as_its_lines_and_still_applies(sandbox):
    lines = [f"{number}\n" for number in range(100)]
    sandbox.commit({"long": "".join(lines)})
    sandbox("run", "--name", "box", "--", "sh", "-ec", f"""git worktree add -q {TREE} -b w1
        sed -i -e s/^10$/ten/ -e s/^90$/ninety/ {TREE}/long; sed -i s/^50$/fifty/ long""")
    assert [(file["added"], file["removed"]) for file in sandbox.json("diff")] == [(2, 2), (1, 1)]
    lines[10], lines[90] = "ten\n", "ninety\n"
    sandbox.git("apply", input=sandbox("diff").stdout)
    assert (sandbox.project / TREE / "long").read_text() == "".join(lines)
    sandbox.host("sh", "-ec", "git checkout -q .; rm -r .claude")
    sandbox("export", "--yes", "--risky", TREE)
    assert (sandbox.project / TREE / "long").read_text() == "".join(lines)
