"""Exports to a branch that exists: fast-forward, replace, undo, sign, review and a moved folder."""
import pytest

from terminal import Terminal


def commit(box, subject, path="a"):
    box.sh(f"echo {subject} >> {path}; git add -A; git commit -qm {subject}")


def subjects(sandbox, span):
    return sandbox.git("log", "--format=%s", span).split()


@pytest.mark.parametrize("policy", ["{}", "{ workspace = { exclude = { 'secret' } } }"])
def test_a_branch_is_fast_forwarded_replaced_when_asked_and_undone(sandbox, policy):
    sandbox.commit({"a": "1\n", "secret": "x\n"})
    box = sandbox.start("box", "--policy", sandbox.policy("return " + policy))
    commit(box, "One")
    sandbox("export", "--branch", "got")
    commit(box, "Two")
    assert "--branch got --ref main" in sandbox("diff", "--stat").stderr
    assert "1 commit onto" in sandbox("export", "--branch", "got").stdout
    assert "up to date" in sandbox("export", "--branch", "got").stdout
    assert subjects(sandbox, "main..got") == ["Two", "One"]
    before = sandbox.git("rev-parse", "got")

    box.sh("git commit -q --amend -m Other")
    assert "--force" in sandbox("export", "--branch", "got", status=125).stderr
    sandbox("export", "--branch", "got", "--force", "--dry-run")
    assert sandbox.git("rev-parse", "got") == before
    assert "agentbox undo" in sandbox("export", "--branch", "got", "--force").stdout
    assert subjects(sandbox, "main..got") == ["Other", "One"]
    assert sandbox.git("show", "got:secret") == "x\n"
    sandbox("undo")
    assert sandbox.git("rev-parse", "got") == before
    assert "branch main" in sandbox("rm", status=125).stderr

    sandbox("export", "--branch", "got", "--force")
    box.sh("echo dirty >> a")
    assert "1 changed file (a)" in sandbox("rm", status=125).stderr
    box.sh("git checkout -q a")
    sandbox("stop")
    sandbox("rm")
    for _ in range(2):
        sandbox("undo")
    assert subjects(sandbox, "main..got") == ["One"]
    sandbox("undo", status=1)
    sandbox.git("fsck", "--strict")


def test_a_branch_that_the_user_is_on_or_has_added_to_is_left_alone(sandbox):
    sandbox.commit({"a": "1\n"})
    sandbox.git("branch", "theirs")
    box = sandbox.start("box")
    commit(box, "One")
    refusal = sandbox("export", "--branch", "theirs", "--force", status=125).stderr
    assert "this box did not make" in refusal
    sandbox("export", "--branch", "got")
    commit(box, "Two")
    sandbox("export", "--branch", "got")
    commit(box, "Three")
    other = str(sandbox.root / "other")
    sandbox.git("worktree", "add", "-q", "--detach", other)
    for top, start, end in [(".", "rebase -x false main", "rebase --abort"),
                            (other, "rebase -x false main", "rebase --abort"),
                            (".", "bisect start got main", "bisect reset")]:
        sandbox.git("-C", top, "switch", "-q", "got")
        sandbox.git("-C", top, *start.split(), status=None)
        assert sandbox.git("-C", top, "branch", "--show-current") == ""
        assert "checked out" in sandbox("export", "--branch", "got", status=125).stderr
        sandbox.git("-C", top, *end.split())
        sandbox.git("-C", top, "switch", "-q", "--detach")
    sandbox.git("switch", "-q", "got")
    assert "checked out" in sandbox("export", "--branch", "got", status=125).stderr
    assert "branch got" in sandbox("undo", status=1).stderr
    sandbox.git("commit", "-q", "--allow-empty", "-m", "Mine")
    sandbox.git("switch", "-q", "main")
    refusal = sandbox("export", "--branch", "got", "--force", status=125).stderr
    assert "you have changed the branch" in refusal
    assert subjects(sandbox, "main..got") == ["Mine", "Two", "One"]


def test_commits_are_signed_with_the_users_key_and_stay_signed(sandbox):
    sandbox.commit({"a": "1\n"})
    key, signers = sandbox.root / "key", sandbox.root / "signers"
    sandbox.host("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", str(key))
    signers.write_text("* " + key.with_suffix(".pub").read_text())
    box = sandbox.start("box")
    for name, value in {"gpg.format": "ssh", "user.signingkey": "/missing",
                        "commit.gpgsign": "true",
                        "gpg.ssh.allowedSignersFile": str(signers)}.items():
        sandbox.git("config", name, value)
    box.sh("echo 2 > a; git commit -qam One --author 'Agent <agent@example.test>'")
    advice = sandbox("export", "--branch", "got").stderr.split("with: agentbox ")[1].split()
    assert "still unsigned" in sandbox("export", "--branch", "got", "--sign").stderr
    assert "cannot sign" in sandbox(*advice, status=125).stderr
    sandbox.git("config", "user.signingkey", str(key))
    commit(box, "Two")
    sandbox(*advice)
    assert subjects(sandbox, "main..got") == ["One"]  # the advice signs only what was listed
    first = sandbox.git("rev-parse", "got")
    assert sandbox("export", "--branch", "got", "--sign").stderr == ""
    assert sandbox.git("rev-parse", "got~") == first
    assert sandbox.git("log", "--format=%G?%s", "main..got").split() == ["GTwo", "GOne"]
    assert sandbox.git("log", "-1", "--format=%an", "got~") == "Agent\n"
    sandbox("rm")


def test_review_takes_commits_up_to_the_first_that_is_left(sandbox):
    sandbox.commit({"a": "1\n"})
    box = sandbox.start("box")
    box.sh("git switch -qc idea")
    for subject, path in [("One", "a"), ("Two", ".envrc"), ("Three", "a")]:
        commit(box, subject, path)
    box.sh("git switch -q main")
    terminal = Terminal(sandbox, "review")
    assert terminal.finish() == 0 and b"review box --commits" in terminal.seen
    assert b'idea has 3 commits that you lack ("Three", "Two", "One")' in terminal.seen
    terminal = Terminal(sandbox, "review", "--commits")
    for shown, key in [("+One", "y"), ("risky: .envrc", "y"), ("Press !", "!"), ("+Three", "n")]:
        terminal.expect(shown.encode())
        terminal.type(key.encode())
    assert terminal.finish() == 0 and b"Left 1 commit" in terminal.seen
    assert subjects(sandbox, "main..agentbox/box/idea") == ["Two", "One"]


def test_review_shows_where_a_commit_points_a_submodule(sandbox):
    sandbox.commit({"a": "1\n"})
    sandbox.start("box").sh(f"git update-index --add --cacheinfo 160000,{'1' * 40},module; "
                            "git commit -qm Innocent")
    terminal = Terminal(sandbox, "review", "--commits")
    terminal.expect(b"+Subproject commit " + b"1" * 40)
    terminal.type(b"q")
    assert terminal.finish() == 0 and b"risky: module" in terminal.seen


@pytest.mark.parametrize("stopped", [False, True])
def test_a_folder_that_has_moved_is_named_once(sandbox, stopped):
    sandbox.commit({"a": "1\n"})
    box = sandbox.start("box")
    commit(box, "One")
    sandbox("export", "--branch", "got")
    commit(box, "Two")
    if stopped:
        sandbox("stop")
    moved, other = sandbox.root / "moved", sandbox.root / "other"
    other.mkdir()
    assert "still there" in sandbox("diff", "box", "-C", str(other), status=125).stderr
    sandbox.project.rename(moved)
    sandbox.project = moved
    assert "-C DIR" in sandbox("export", "box", "--branch", "got", status=125).stderr
    assert "lacks most" in sandbox("diff", "box", "-C", str(other), status=125).stderr
    sandbox("export", "-C", ".", "--branch", "got")
    assert subjects(sandbox, "main..got") == ["Two", "One"]
    sandbox("export", "--yes")
    assert (moved / "a").read_text() == "1\nOne\nTwo\n"
    assert len(sandbox.json("undo", "--list")) == 2
    sandbox("exec", "box", "--", "true")
    sandbox("rm")


def test_a_named_run_without_a_terminal_tells_of_its_commits(sandbox):
    sandbox.commit({"a": "1\n"})
    said = sandbox("run", "--name", "box", "--", "sh", "-c", "echo 2 > a; git commit -qam Two")
    assert '("Two"); get it with: agentbox export box --branch' in said.stderr
    assert "kept box" not in said.stderr


def test_saved_rules_approvals_and_trust_follow_a_folder_that_has_moved(sandbox):
    token = "npm_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6"
    sandbox.commit({"agentbox.lua": "return { allow = { '*.example.test' } }",
                    ".npmrc": f"//registry.example.test/:_authToken={token}\n"})
    sandbox("trust", "--yes", "agentbox.lua")
    for name in ("box", "other"):
        sandbox("run", "--name", name, "--", "true")
    sandbox("approve", sandbox.json("approve")[0]["id"])
    sandbox("deny", "box", "bad.example.test", "--save")
    sandbox("allow", "box", "good.test", "--save")
    answers = sandbox.json("approve")
    sandbox.project = sandbox.project.rename(sandbox.root / "moved")
    sandbox("diff", "box", "-C", ".")
    explained = sandbox("explain")
    assert "bad.example.test" in explained.stdout and "good.test" in explained.stdout
    assert "not trusted" not in explained.stderr
    assert sandbox.json("approve") == answers and answers[0]["approved"]

    # What the user has taken back since does not return with the folder's next box.
    sandbox("rules", "--forget", "good.test")
    sandbox("trust", "--revoke", "agentbox.lua")
    sandbox("diff", "other", "-C", ".", "--stat")
    assert "not trusted" in sandbox("explain").stderr
    rules = sandbox("rules").stdout
    assert "bad.example.test" in rules and "good.test" not in rules


@pytest.mark.slow
def test_the_advice_to_sign_keeps_a_submodule_and_its_parent_together(sandbox):
    sandbox.commit({"a": "1\n"})
    sandbox.host("sh", "-ec", """
        git init -q ../lib; git -C ../lib commit -q --allow-empty -m First
        git -c protocol.file.allow=always submodule add -q ../lib module; git commit -qm Module
        ssh-keygen -q -t ed25519 -N '' -f ~/key; git config --global user.signingKey ~/key
        git config --global gpg.format ssh; git config --global commit.gpgSign true""")
    sandbox.start("box").sh("git -C module commit -q --allow-empty -m Inner; git commit -qam Outer")
    advice = sandbox("export", "--branch", "got").stderr.split("with: ")[1]
    for command in advice.split(" && "):
        sandbox(*command.split()[1:])
    signed = sandbox.git("-C", "module", "rev-parse", "got")
    assert sandbox.git("rev-parse", "got:module") == signed
    for top in (".", "module"):
        assert "\ngpgsig " in sandbox.git("-C", top, "cat-file", "commit", "got")


@pytest.mark.parametrize("policy", ["{}", "{ workspace = { exclude = { 'secret' } } }"])
def test_commits_that_were_only_fetched_are_checked_as_the_boxs_are(sandbox, policy):
    sandbox.commit({"a": "1\n"})
    sandbox.host("sh", "-ec", "git clone -q . ../upstream; git remote add origin ../upstream")
    box = sandbox.start("box", "--policy", sandbox.policy("return " + policy))
    sandbox.host("sh", "-ec", """cd ../upstream
        save() { echo $1 | tee $2 secret; git add -A; git commit -qm $1; }
        git switch -qc side main; save Side .envrc; git branch decoy/HEAD
        git switch -qc followed main; save Followed .envrc
        git switch -q main; save Default .envrc
        cd ../project; git fetch -q; git remote set-head origin main
        git branch -q mine main; git branch -qu origin/followed mine""")
    sandbox("refresh")

    def export(branch, *options, status=0):
        result = sandbox.json("export", "--branch", branch, *options, status=status)
        return ([each["subject"] for each in result["repositories"][0]["commits"]],
                [each["path"] for each in result["held"]])

    for base in ("main", "followed"):
        box.sh(f"git reset -q --hard origin/{base}")
        commit(box, "Harmless")
        assert export(f"on-{base}") == (["Harmless"], [])
    box.sh("git switch -qc idea origin/side")
    listed, held = export("got", status=1)
    assert listed == ["Side"] and ".envrc" in held
    commit(box, "Harmless")
    listed, held = export("got", status=1)
    assert listed == ["Side", "Harmless"] and ".envrc" in held
    assert sandbox.git("branch", "-l", "got") == ""

    terminal = Terminal(sandbox, "review", "--commits")
    for shown, key in [("risky: .envrc", "y"), ("Press !", "!"), ("+Harmless", "n")]:
        terminal.expect(shown.encode())
        terminal.type(key.encode())
    assert terminal.finish() == 0
    assert sandbox.git("rev-parse", "agentbox/box/idea") == sandbox.git(
        "rev-parse", "origin/side")
    assert export("got") == (["Harmless"], [])


def test_a_submodule_pointer_to_a_commit_that_was_only_fetched_is_a_risk(sandbox):
    sandbox.commit({"a": "1\n"})
    sandbox.host("sh", "-ec", """
        git init -q ../lib; cd ../lib; git commit -q --allow-empty -m First
        git switch -qc side; git commit -q --allow-empty -m Side; git switch -q main; cd ../project
        git -c protocol.file.allow=always submodule add -q ../lib module; git commit -qm Module""")
    side = sandbox.git("-C", "module", "rev-parse", "origin/side").strip()
    sandbox.start("box").sh(f"git update-index --cacheinfo 160000,{side},module; git commit -qm Go")
    assert "none of your branches" in sandbox("export", "--branch", "got", status=1).stderr
    sandbox.git("-C", "module", "branch", "side", side)
    sandbox("export", "--branch", "got")
