"""A project's git files lead to no other repository's data without the user's yes."""
import struct

import pytest

from sandbox import written_parts
from terminal import Terminal

PRIVATE = r"""
git config --global protocol.file.allow always
new() { git init -q "$1"; cd "$1"; echo "$1" > a; }
save() { git add -A; git commit -qm "$1"; }
P=$(dirname "$PWD")/private; G=$P/.git
(new "$P"; echo CANARY > CANARY-NAME; save CANARY; git gc -q; git branch CANARY-BRANCH
 git remote add origin https://example.test/CANARY; git worktree add -q ../elsewhere
 echo CANARY > .git/info/exclude; echo 'CANARY text' > .git/info/attributes)
echo 'CANARY text' > ~/token
borrow() { cp "$G/packed-refs" .git; }
swap() { rm -rf ".git/$1"; ln -s "$G/$1" ".git/$1"; }
"""
WAYS = {
    "gitfile": 'rm -rf .git; echo "gitdir: $G" > .git',
    "link": 'rm -rf .git; ln -s "$G" .git',
    "others-worktree": 'rm -rf .git; cp "$P/../elsewhere/.git" .git',
    "link-to-worktree": 'rm -rf .git; ln -s "$P/../elsewhere/.git" .git',
    "commondir": 'echo "$G" > .git/commondir; echo "$PWD/.git" > .git/gitdir',
    "own-link-back": 'git config core.worktree "$PWD"; mv .git held; echo "$G" > held/commondir;'
                     'echo "gitdir: held" > .git',
    "alternates": 'echo "$G/objects" > .git/objects/info/alternates; borrow',
    "nested-alternates": 'mkdir -p o/info; echo "$G/objects" > o/info/alternates; borrow;'
                         'echo ../../o > .git/objects/info/alternates',
    "link-in-alternate": 'mkdir o; ln -s "$G/objects/pack" o/pack; borrow;'
                         'echo ../../o > .git/objects/info/alternates',
    "objects": "swap objects; borrow",
    "packs": 'ln -s "$G"/objects/pack/* .git/objects/pack; borrow',
    "refs": "swap refs",
    "packed-refs": "swap packed-refs",
    "index": "swap index",
    "config": "swap config",
    "info": "swap info",
    "logs": "swap logs",
    "include": 'git config include.path "$G/config"',
    "excludes": "git config core.excludesFile '~/token'",
    "excludes-link": "ln -sf ~/token .git/info/exclude",
    "excludes-credential": "echo CANARY > .env; git config core.excludesFile .env",
    "attributes": 'git config core.attributesFile "$G/info/attributes"',
    "lfs-storage": 'git config lfs.storage "$G/lfs"',
    "lfs-link": 'ln -s "$G" .git/lfs',
}
OWN = r"""
(new ../main; save one; git worktree add -q ../project/linked)
(new super; git submodule -q add "$PWD/../../main" module
 git submodule -q add "$PWD/../../main" sparse; save one; git -C sparse sparse-checkout set none)
(new inside; save one; mv .git .store; echo 'gitdir: .store' > .git)
(new hooked; save one; rm -r .git/hooks; ln -s "$G/hooks" .git/hooks
 git config -f ~/unused http.proxy none; git config include.path '~/unused')
(new other-tree; save one; git config core.worktree "$P")
"""


def test_nothing_leads_outside_unasked_and_own_folders_need_no_yes(sandbox):
    ways = "".join(f"(new {name}; save one; {how})\n" for name, how in WAYS.items())
    sandbox.host("sh", "-ec", PRIVATE + ways + OWN)
    result = sandbox("run", "--name", "ways", "--image", "busybox", "--", "find", "-name", ".git")
    assert sorted(result.stdout.split()) == [f"./{name}/.git" for name in (
        "hooked", "inside", "linked", "other-tree", "super", "super/module", "super/sparse")]
    assert "for yes: agentbox approve " in result.stderr
    for path in (sandbox.state / "data/boxes/ways/workspace").iterdir():
        assert not (path.is_file() and any(b"CANARY" in part for part in written_parts(path))), path


@pytest.fixture
def borrower(sandbox):
    sandbox.host("sh", "-ec", PRIVATE + 'git clone -q --reference "$P" "file://$P" .')
    return sandbox


LOOK = ("--image", "busybox", "--", "sh", "-c", "test -d .git && echo with-git || echo no-git")


def test_a_terminal_is_asked_once(borrower):
    terminal = Terminal(borrower, "run", "--rm", *LOOK)
    terminal.expect(b"private/.git/objects")
    terminal.expect(b"[y/N]")
    terminal.type(b"y\n")
    terminal.expect(b"with-git")
    assert terminal.finish() == 0
    result = borrower("run", "--rm", *LOOK)
    assert result.stdout == "with-git\n" and "approve" not in result.stderr


def test_the_question_names_every_place_that_a_yes_would_open(sandbox):
    sandbox.commit({"a": ""})
    places = [sandbox.root / f"lender-{number}" for number in range(9)]
    for place in places:
        place.mkdir()
    sandbox.write({".git/objects/info/alternates": "".join(f"{place}\n" for place in places)})
    assert sandbox("run", "--rm", *LOOK).stdout == "no-git\n"
    (question,) = sandbox.json("approve")
    assert all(str(place) in question["question"] for place in places)


def test_a_refused_repository_still_keeps_its_ignored_files_out(sandbox):
    sandbox.git("init", "-q", "--separate-git-dir", sandbox.root / "store")
    (sandbox.root / "store/info/exclude").write_text("private\n")
    sandbox.write({"private": "", "a": ""})
    assert sandbox("run", "--rm", "--image", "busybox", "--", "ls", "-A").stdout == "a\n"


def test_a_way_out_that_appears_after_the_copy_needs_a_yes_too(sandbox):
    sandbox.host("sh", "-ec", PRIVATE + "new .; save one")
    box = sandbox.start("later")
    box.sh("git commit -q --allow-empty -m two")
    sandbox.write({".git/objects/info/alternates": f"{sandbox.root}/private/.git/objects\n"})
    said = sandbox("export", "later", "--branch", "work", status=125).stderr
    (question,) = sandbox.json("approve")
    assert f"agentbox approve {question['id']}" in said
    sandbox("approve", question["id"])
    sandbox("export", "later", "--branch", "work")
    sandbox("rm", "later")


@pytest.mark.parametrize("name", ["index", "config", "HEAD", "objects/info/alternates"])
def test_a_fifo_among_gits_files_is_an_error_and_no_hang(sandbox, name):
    sandbox.commit({"a": ""})
    sandbox.host("sh", "-c", f"rm -f .git/{name}; mkfifo .git/{name}")
    said = sandbox("run", "--rm", *LOOK, status=125).stderr
    assert f".git/{name} is neither a file nor a folder" in said


@pytest.mark.parametrize("config", [
    "[include]\n\tpath = ../pipe\n",
    '[IncludeIf "gitdir:**/[.]git"] Path="../pi"\\\npe  ; a comment\n',
    "[include]\npath = /dev/null\npath = missing\npath = ../shared\n"])
def test_an_included_fifo_is_an_error_and_no_hang(sandbox, config):
    sandbox.commit({"shared": "[include]\r\npath = pipe\r\n", "pipe": "[a]\nb = read\n"})
    with open(sandbox.project / ".git/config", "a") as file:
        file.write(config)
    assert sandbox.git("config", "a.b") == "read\n"
    sandbox.host("sh", "-c", "rm pipe; mkfifo pipe")
    said = sandbox("run", "--rm", *LOOK, status=125).stderr
    assert "/pipe is neither a file nor a folder" in said


def test_a_fifo_in_a_mounted_git_folder_hides_its_objects_and_is_no_hang(sandbox):
    sandbox.host("sh", "-ec", """for name in whole index included; do
        git init -q $name; echo 1 > $name/a; git -C $name add a; done
        rm index/.git/index; mkfifo index/.git/index included/pipe
        git -C included config include.path ../pipe""")
    found = sandbox("run", "--rm", "--no-workspace", "--image", "busybox", "--mount",
                    f"{sandbox.project}:/m", "--", "sh", "-c", "find /m/*/.git/objects -type f")
    assert [path.split("/")[2] for path in found.stdout.split()] == ["whole"]


def test_a_small_index_cannot_fill_the_hosts_memory_with_names(sandbox):
    sandbox.commit({"a": ""})
    # In version 4, each entry says how much of the name before it to drop, and what to add.
    head = struct.pack(">24xI12x20xH", 0o100644, 0xfff)
    entries = [head + b"\0" + b"n" * 16000 + b"\0"] + [head + b"\1n\0"] * 40000
    sandbox.write({".git/index": struct.pack(">4sII", b"DIRC", 4, len(entries)) + b"".join(entries)
                   + bytes(20)})
    result = sandbox("run", "--rm", *LOOK)
    assert result.stdout == "no-git\n" and "names in its index take more than" in result.stderr


def test_a_fifo_that_is_included_after_the_start_makes_changes_risky_and_is_no_hang(sandbox):
    sandbox.commit({"a": ""})
    sandbox("run", "--image", "busybox", "--", "sh", "-c", "echo 1 > a")
    sandbox.host("sh", "-c", "git config include.path pipe; mkfifo .git/pipe")
    said = sandbox("diff")
    assert "+1" in said.stdout and "configuration cannot be read" in said.stderr
