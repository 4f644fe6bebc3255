"""A path that the user's git filters never lands on a branch unfiltered, and no filter is run."""
import pytest

from sandbox import Box

SETUP = r"""
git config --global filter.users.clean base64; git config --global filter.users.smudge 'base64 -d'
mkdir -p ~/.config/git; echo '*.user filter=users' > ~/.config/git/attributes
git init -q; mkdir secret; echo 1 > a
git config extensions.worktreeConfig true
git config --worktree filter.crypt.clean 'touch "$HOME/ran"; base64'
git config --worktree filter.crypt.smudge 'touch "$HOME/ran"; base64 -d'
git lfs install >/dev/null
printf '%s\n' '[attr]locked filter=crypt -diff' 'vault locked' '*.bin filter=lfs' \
  '*.other filter=undefined' > .gitattributes
printf '%s\n' '* filter=crypt' '.gitattributes !filter' 'open -filter' > secret/.gitattributes
echo '"by info" filter=crypt' > .git/info/attributes
for name in vault secret/key secret/open 'by info' my.user data.bin; do
  echo "PLAIN $name" > "$name"
done
git add -A; git commit -qm one; touch secret/key; rm ~/ran
"""


@pytest.fixture(scope="module")
def shared(module_sandbox):
    module_sandbox.host("sh", "-ec", SETUP)
    yield module_sandbox.start("filters")
    assert not (module_sandbox.home / "ran").exists(), "a filter ran on the host"


def export(box, script, branch, *options, status):
    box.exec("sh", "-ec", "git checkout -qf --detach main; git clean -fdq; " + script)
    return box.sandbox("export", box.name, "--branch", branch, *options, status=status).stderr


def test_untouched_files_keep_their_blobs_and_their_content(shared):
    export(shared, """touch vault secret/* 'by info' my.user; test -z "$(git status -s)"
        rm vault; git checkout -q vault; grep -q PLAIN vault
        for name in a secret/open x.other; do echo 2 > $name; done
        git add --renormalize .; git add -A; git commit -qm two""", "fine", status=0)
    assert shared.sandbox.git("diff", "--name-only", "--no-textconv", "main", "fine").split() == [
        "a", "secret/open", "x.other"]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


COMMIT = "; git add -A; git commit -qm change"


@pytest.mark.parametrize("script, path", [
    ("echo PLAIN >> vault", "vault"),
    slow("echo PLAIN >> 'by info'", "by info"),
    slow("echo PLAIN >> my.user", "my.user"),
    slow("echo PLAIN > secret/new", "secret/new"),
    slow("git mv a secret/a", "secret/a"),
    slow("git mv vault secret/vault", "secret/vault"),
    ("git rm -q .gitattributes; touch vault", "vault"),
    slow("echo 'new filter=crypt' >> .gitattributes; echo PLAIN > new", "new"),
    slow(f"echo PLAIN >> vault{COMMIT}; git checkout -q main vault", "vault"),
    slow("echo raw > data.bin; git -c filter.lfs.clean=cat commit -qam raw; echo 2 > a",
         "data.bin"),
])
def test_unfiltered_content_is_held_back_whatever_is_accepted(shared, script, path):
    said = export(shared, script + COMMIT, "held", "--risky", path, "--risky", ".gitattributes",
                  status=1)
    assert f"held back {path} (denied): it has not passed through your git filter" in said
    assert "export it as a file" in said
    assert shared.sandbox.git("branch", "--list", "held") == ""


@pytest.mark.parametrize("script, reason", [
    ("cp vault copy", "copy (risky): it is the content of vault"),
    slow("mv vault moved; echo more >> moved", "vault (risky): it has a git filter and is deleted"),
    slow("git rm -q secret/.gitattributes secret/key", "without their filter"),
    slow("echo 'none -filter' >> .gitattributes", "without their filter"),
])
def test_a_way_round_a_filter_is_a_risk(shared, script, reason):
    assert reason in export(shared, script + COMMIT, "risky", status=1)


@pytest.mark.slow
def test_an_image_without_git_lfs_still_commits_pointers(shared):
    export(shared, """mkdir /tmp/bin; export PATH=/tmp/bin
        for name in git sh cat mktemp rm head grep sha256sum cut sed mkdir cp wc touch; do
          /bin/ln -s /usr/bin/$name /tmp/bin; done
        touch data.bin; echo new > new.bin""" + COMMIT, "pointers", status=0)
    git = shared.sandbox.git
    assert git("diff", "--name-only", "main", "pointers") == "new.bin\n"
    assert git("show", "pointers:new.bin") == git("lfs", "clean", input="new\n")


def test_a_filter_from_above_counts_even_once_it_is_removed(sandbox):
    sandbox.git("init", "-q")
    sandbox.git("config", "filter.crypt.clean", "base64")
    sandbox.commit({".gitattributes": "app/*.key filter=crypt\n", "app/my.key": "PLAIN\n",
                    "app/a": "1\n"})
    sandbox("run", "-d", "--name", "part", cwd=sandbox.project / "app")
    box = Box(sandbox, "part")
    sandbox.git("config", "--unset", "filter.crypt.clean")
    export(box, "touch my.key; echo 2 > a" + COMMIT, "fine", status=0)
    assert sandbox.git("diff", "--name-only", "main", "fine") == "app/a\n"
    assert "held back my.key" in export(box, "echo more >> my.key" + COMMIT, "held", status=1)


def test_an_edit_that_keeps_a_filtered_files_size_is_named_and_never_lost(sandbox):
    sandbox.git("init", "-q")
    sandbox.git("config", "filter.crypt.clean", "base64")
    sandbox.commit({".gitattributes": "*.v filter=crypt\n", "edited.v": "old\n", "same.v": "old\n"})
    sandbox.write({"edited.v": "new\n"})
    said = sandbox("run", "-d", "--name", "box").stderr
    assert "any edit of yours: edited.v   " in said
    box = Box(sandbox, "box")
    box.sh("set -e; echo 1 > a; git add -A; git commit -qm two; rm edited.v; git reset -q --hard")
    assert [file["path"] for file in sandbox.json("diff")] == ["a"]
    sandbox("export", "--branch", "out")
    assert sandbox.git("diff", "--name-only", "main", "out") == "a\n"
    box.sh("echo more >> edited.v")
    sandbox("export", "--yes", "--latest")
    assert (sandbox.project / "edited.v").read_text() == "new\nmore\n"
