"""What counts as a box's work, and what is said of the rest."""
import os
import signal

import pytest

from sandbox import Box, is_alive, wait_until

BUSYBOX = ("--image", "busybox")
IGNORED = "your ignore rules cover it, but git tracks it in the box"


def listed(box, *paths):
    """{path: whether it has the risk of an ignored file}"""
    return {file["path"]: IGNORED in file["risks"]
            for file in box.sandbox.json("diff", box.name, *paths)}


def crash(box):
    owner = box.inspect()["pid"]
    os.kill(owner, signal.SIGKILL)
    wait_until(lambda: not is_alive(owner))


@pytest.fixture(scope="module")
def shared(module_sandbox):
    module_sandbox.commit({".gitignore": "lib/\n*.log\n", "a": "1\n"})
    policy = module_sandbox.policy(
        'return { workspace = { exclude = { "private/" }, limits = { files = 20 } } }')
    box = module_sandbox.start("shared", "--policy", policy)
    box.sh("cp -a /workspace /tmp/clean")
    return box


@pytest.fixture
def box(shared):
    yield shared
    shared.sh("find . -mindepth 1 -delete; cp -a /tmp/clean/. .")


def test_every_kind_of_index_is_read_as_git_reads_it(box):
    box.sh("""set -e
        for kind in sha1-2 sha1-3 sha1-4 sha1-split sha256-2 sha256-4 sha256-split; do (
          git init -q --object-format=${kind%-*} $kind; cd $kind
          git config splitIndex.maxPercentChange 100
          blob=$(git hash-object -w /dev/null)
          seq -f "100644 $blob\t$(printf %0150d 0)/%g" 200 | git update-index --index-info
          touch kept.log dropped.log late.log never.log; git add kept.log dropped.log
          case $kind in
            *-4) git update-index --index-version 4;;
            *-split) git update-index --split-index; git rm -rq --cached 0*;;
          esac
          git rm -q --cached dropped.log; git update-index --chmod=+x kept.log
          case $kind in *-3) git add -N late.log;; *) git add late.log;; esac
        ) done; ls sha*-split/.git/sharedindex.*""")
    tracked = box.sh("for d in sha*; do git -C $d ls-files '*.log' | sed s,^,$d/,; done")
    assert len(tracked.stdout.split()) == 14
    assert listed(box) == dict.fromkeys(tracked.stdout.split(), True)


def test_a_tracked_file_is_work_for_as_long_as_it_is_tracked(box):
    box.sh("""mkdir -p lib/made lib/fetched private; touch lib/added lib/other private/key
        git add -f lib/added private/key; git commit -qm more; git mv a a.log
        cd lib/made; git init -q; touch staged loose; git add staged
        cd ../fetched; git init -q; git remote add origin /nowhere; touch dep; git add dep""")
    assert listed(box) == {"a.log": True, "lib/added": True, "lib/made/staged": True}
    held = box.sandbox.json("export", box.name, "--branch", "b", status=1)["held"]
    assert [file["path"] for file in held if IGNORED in file["reason"]] == ["lib/added"]
    box.sh("git mv a.log a; git rm -q --cached lib/added; rm -rf lib/made/.git")
    assert listed(box) == {}


def test_what_the_guests_own_rules_hide_is_one_line_until_it_is_named(box):
    box.sh("mkdir -p app/node_modules/dep; touch app/main app/node_modules/dep/1")
    assert listed(box).keys() == {"app/main", "app/node_modules/dep/1"}
    box.sh("""printf 'node_modules\\n*.o\\n!kept.o\\n' > app/.gitignore
        mkdir venv; echo '*' > venv/.gitignore; touch venv/cfg app/kept.o app/forced.o app/x.o
        git add -f app/forced.o; cd app/node_modules; seq 50 | xargs touch""")
    usual = dict.fromkeys(["app/.gitignore", "app/main", "app/kept.o", "app/forced.o"], False)
    assert listed(box) == usual and listed(box, "app") == usual
    [line] = box.sandbox("diff", box.name, "--stat").stderr.splitlines()
    assert "venv/, app/node_modules/, app/x.o" in line
    assert listed(box, "app/node_modules/dep").keys() == {"app/node_modules/dep/1"}
    assert listed(box, "venv").keys() == {"venv/.gitignore", "venv/cfg"}
    assert listed(box) == usual
    taken = box.sandbox.json("export", box.name, "--yes", "app/x.o")["applied"]
    assert [file["path"] for file in taken] == ["app/x.o"] and listed(box) == usual
    box.sandbox("undo")


def test_a_path_that_was_misread_gets_the_spelling_that_works(sandbox):
    sandbox.write({".gitignore": "coverage\n", "lib/a": "1\n"})
    sandbox("run", "--name", "box", *BUSYBOX, "--", "sh", "-c",
            "echo 2 > lib/a; mkdir coverage; echo 1 > coverage/out")
    assert "write coverage/\n" in sandbox("export", "--yes", "coverage", status=125).stderr
    assert [file["path"] for file in sandbox.json("diff", "coverage/")] == ["coverage/out"]
    below = {"cwd": sandbox.project / "lib"}
    assert "as in lib/a\n" in sandbox("diff", "./a", **below).stderr
    assert "as in lib/a\n" in sandbox("export", "--yes", "a", status=125, **below).stderr
    assert sandbox("diff", "lib/a", **below).stderr == sandbox("diff", "lib/b").stderr == ""


def test_a_named_path_comes_out_of_a_stopped_box_that_is_over_its_cap(sandbox):
    sandbox.write({"a": "1\n", "b": "1\n"})
    policy = sandbox.policy("return { workspace = { limits = { files = 3 } } }")
    sandbox("run", "--name", "big", *BUSYBOX, "--policy", policy, "--",
            "sh", "-c", "echo 2 | tee a b; seq 9 | xargs touch")
    assert listed(Box(sandbox, "big"), "a") == {"a": False}
    sandbox("export", "big", "--yes", "a")
    assert [path.read_text() for path in sorted(sandbox.project.iterdir())] == ["2\n", "1\n"]
    assert "the limit is 3" in sandbox("rm", "big", status=125).stderr


def test_files_from_a_reproducible_archive_are_work(sandbox):
    sandbox("run", "--name", "dated", *BUSYBOX, "--", "touch", "-d", "@0", "__init__.py")
    assert listed(Box(sandbox, "dated")) == {"__init__.py": False}


def test_one_named_path_comes_out_although_it_is_itself_over_the_caps(sandbox):
    policy = sandbox.policy("return { workspace = { limits = { files = 3, size = '1M' } } }")
    sandbox("run", "--name", "big", *BUSYBOX, "--policy", policy, "--", "sh", "-c",
            "mkdir out; seq 9 | (cd out; xargs touch); head -c 2000000 /dev/urandom >model")
    assert "the limit is" in sandbox("export", "big", "--yes", "out", "model", status=125).stderr
    for path in "out", "model":
        sandbox("export", "big", "--yes", path)
    assert (sandbox.project / "model").stat().st_size == 2000000
    assert len(list((sandbox.project / "out").iterdir())) == 9
    sandbox("rm", "big")


def test_a_rescue_vm_finds_tracked_files_and_rm_guards_them(sandbox):
    sandbox.commit({".gitignore": "lib/\n"})
    box = sandbox.start("crash")
    box.sh("mkdir lib; echo code | tee lib/a lib/b; git add -f lib; sync")
    crash(box)
    assert "(lib/a, lib/b)" in sandbox("rm", "crash", status=125).stderr
    assert IGNORED in sandbox("export", "crash", "--yes", status=1).stderr
    sandbox("export", "crash", "--yes", "lib/a")
    sandbox("export", "crash", "--yes", "--risky", "lib/b")
    assert (sandbox.project / "lib/b").read_text() == "code\n"
    sandbox("rm", "crash")


def test_an_undo_reaches_earlier_snapshots_and_forks(sandbox):
    sandbox.write({"a": "0\n"})
    box = sandbox.start("source", *BUSYBOX)
    for script, tag in ("echo 1 > a; echo 1 > b", "first"), ("echo 2 > a", "second"):
        box.sh(script)
        sandbox("export", "source", "--yes")
        sandbox("snapshot", "source", tag)
    sandbox("fork", "source", "copy", "--snapshot", "first")
    copy = Box(sandbox, "copy")
    sandbox("undo")
    assert listed(box).keys() == {"a"} and listed(copy) == {}
    sandbox("undo")
    assert listed(box).keys() == {"a", "b"}
    assert "(a, b)" in sandbox("rm", "copy", status=125).stderr
    sandbox("restore", "source", "second", "--force")
    assert "-0\n+2\n" in sandbox("diff", "source").stdout
    sandbox("export", "copy", "--yes", "--latest")
    assert (sandbox.project / "a").read_text() == "1\n" and listed(copy) == {}


def test_a_binary_patch_applies_in_a_sha256_repository(sandbox):
    sandbox.git("init", "-q", "--object-format=sha256")
    sandbox.commit({"old": b"\0one", "gone": b"\0gone"})
    sandbox("run", "--name", "wide", *BUSYBOX, "--", "sh", "-c",
            "echo more >> old; printf '\\0new' > new; rm gone")
    patch = sandbox("diff", "wide").stdout
    moved = sandbox.project.rename(sandbox.root / "moved")
    assert sandbox("diff", "wide", cwd=moved).stdout == patch
    moved.rename(sandbox.project)
    sandbox.git("apply", input=patch)
    assert (sandbox.project / "old").read_bytes() == b"\0onemore\n"
    sandbox.git("apply", "--reverse", input=patch)
    sandbox.git("apply", "--reverse", sandbox.json("export", "wide", "--yes")["patch"])
    assert sandbox.git("status", "--short") == ""


def test_a_rename_is_checked_against_the_ignore_rules_of_today(sandbox):
    lines = "".join(f"line {number}\n" for number in range(20))
    sandbox.write({"notes": lines, "plain": lines.upper()})
    sandbox("run", "--name", "mover", *BUSYBOX, "--", "sh", "-c", "mv notes shown; mv plain moved")
    sandbox.write({".gitignore": "notes\n", "notes": lines + "private\n",
                   "plain": lines.upper() + "public\n"})
    result = sandbox.json("export", "mover", "--yes", status=1)
    assert [file["path"] for file in result["applied"]] == ["moved"]
    assert [(file["path"], file["why"]) for file in result["held"]] == [("shown", "risk")]


def said(result):
    return [line for line in result.stderr.splitlines() if "slow emulation" not in line]


def test_a_removal_is_quiet_about_what_tools_keep_for_themselves(sandbox):
    sandbox.commit({".gitignore": "dist/\n"})
    policy = sandbox.policy("""return { files = { ["~/AGENTS.md"] = "be brief" },
        setup = { run = { "mkdir dist; echo 1 | tee dist/dep ~/tool" } } }""")
    ran = sandbox("run", *BUSYBOX, "--policy", policy, "--", "sh", "-c",
                  "mkdir -p ~/.cache/x dist/empty; echo 1 | tee ~/.cache/x/y ~/.history $(mktemp)")
    assert [line for line in said(ran) if "setup" not in line] == []
    assert sandbox.names() == sandbox.names("--removed") == []


def test_the_caches_of_a_test_run_keep_no_copy_and_crowd_out_nothing(sandbox):
    sandbox.commit({".gitignore": "__pycache__/\n*.log\n"})
    caches = """mkdir .pytest_cache; echo '*' > .pytest_cache/.gitignore
        seq -f %g/__pycache__ 1100 | xargs mkdir -p
        seq -f %g/__pycache__/a.pyc 1100 | xargs touch"""
    assert said(sandbox("run", "--", "sh", "-ec", caches)) == []
    assert sandbox.names() == sandbox.names("--removed") == []
    sandbox("run", "--name", "box", "--", "sh", "-ec", caches + "; mkdir -p a/b; touch a/b/c.log")
    assert said(sandbox("diff")) == []
    [line] = said(sandbox("rm"))
    assert "also held a/b/c.log; " in line


@pytest.mark.parametrize("options", [(), ("--rm",)])
def test_an_automatic_removal_names_what_the_guest_hid_and_can_be_taken_back(sandbox, options):
    sandbox.write({"a": "1\n"})
    [line] = said(sandbox("run", *BUSYBOX, *options, "--", "sh", "-c",
                          "echo '*' > .gitignore; echo work > 'new\033'"))
    assert "also held .gitignore, new\\x1b; 'agentbox recover project'" in line
    sandbox("recover", "project")
    sandbox("export", "project", "--yes", "new\033")
    assert (sandbox.project / "new\033").read_text() == "work\n"


@pytest.mark.parametrize("how", ["stopped", "crashed"])
def test_rm_names_ignored_output_and_what_is_outside_the_workspace(sandbox, how):
    sandbox.commit({".gitignore": "dist/\n"})
    box = sandbox.start("maker")
    box.sh("mkdir dist; echo 1 | tee dist/app ~/report; git worktree add -q --detach ~/.tool/tree;"
           "sync")
    if how == "crashed":
        crash(box)
    else:
        sandbox("stop", "maker")
        for disk in box.folder / "layer.img", box.folder / "workspace/disk":
            disk.unlink()
    [line] = said(sandbox("rm", "maker"))
    assert "also held /home/agent/.tool/tree/, /home/agent/report, dist/; " in line
    assert sandbox.names("--removed") == ["maker"]
