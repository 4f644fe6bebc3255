"""What goes into a box's workspace, and how its changes are found, capped and kept."""
import os
import signal
import time

import pytest

from sandbox import AGENTBOX, Box, is_alive, wait_until, write_files, written_parts

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nCANARY\n-----END OPENSSH PRIVATE KEY-----\n"
BUSYBOX = ("--image", "busybox")


def changes(box, *paths):
    return {item["path"]: item["change"] for item in box.sandbox.json("diff", box.name, *paths)}


def listing(sandbox, *options, **how):
    result = sandbox("run", "--rm", *BUSYBOX, *options, "--", "sh", "-c",
                     "find . -name .git -prune -o ! -type d -print", **how)
    return sorted(line[2:] for line in result.stdout.splitlines()), result.stderr


def state_holds(sandbox, text):
    return any(text in part for disk in sandbox.state.glob("data/boxes/*/workspace/disk")
               for part in written_parts(disk))


@pytest.fixture(scope="module")
def shared(module_sandbox):
    sandbox = module_sandbox
    sandbox.commit({".gitignore": "node_modules/\nout/\n*.log\n.env.local\n", "a.txt": "one\n",
                    "same-size.txt": "aaaa\n", "left/x": "1\n", "right/x": "2\n",
                    ".npmrc": "_password=1\n",
                    "poem.txt": "".join(f"line {n}\n" for n in range(20)), "watched/old": "old\n",
                    "watched/edit": "before\n", "tool.sh": "#!/bin/sh\n",
                    "large": os.urandom(700000)})
    sandbox.write({"forced.log": "tracked\n"})
    sandbox.git("add", "-f", "forced.log")
    sandbox.write({".env": "CANARY", ".env.local": "CANARY", ".env.example": "A=\n", "empty": "",
                   "deploy/id_ed25519": KEY, "deploy/server.pem": KEY, "deploy/ca.pem": "public\n",
                   ".aws/config": "CANARY", "node_modules/host.js": "host\n", "debug.log": "log\n",
                   "out/host.js": "host\n", "locked.txt": "locked\n", "odd \n\udcff name": "odd\n"})
    (sandbox.project / "tool.sh").chmod(0o755)
    (sandbox.project / "locked.txt").chmod(0)
    (sandbox.project / "link").symlink_to("/etc/passwd")
    os.mkfifo(sandbox.project / "pipe")
    said = sandbox("run", "-d", "--name", "shared").stderr
    box = Box(sandbox, "shared")
    box.said = said
    box.sh("cp -a /workspace /tmp/clean")
    return box


@pytest.fixture
def box(shared):
    """The shared box, put back afterwards with new stamps on every file."""
    yield shared
    shared.sh("find . -mindepth 1 -delete; cp -a /tmp/clean/. .", user="root")
    assert changes(shared) == {}


def test_what_git_would_track_goes_in_and_nothing_has_changed(shared):
    found = shared.sh("pwd; cat empty forced.log .env.example deploy/ca.pem odd*; readlink link; "
                      "test -x tool.sh -a -O a.txt -a ! -e pipe -a ! -e out "
                      "-a ! -e debug.log").stdout
    assert found == f"{shared.sandbox.project}\ntracked\nA=\npublic\nodd\n/etc/passwd\n"
    assert shared.sh("sha1sum large").stdout == shared.sandbox.host("sha1sum", "large").stdout
    assert changes(shared) == {}


def test_credentials_are_left_out_and_named(shared):
    left_out = next(line for line in shared.said.splitlines() if "as credentials" in line)
    for path in (".env", ".env.local", "deploy/id_ed25519", "deploy/server.pem", ".aws/config"):
        assert path in left_out
    assert state_holds(shared.sandbox, b"line 19\n") and not state_holds(shared.sandbox, b"CANARY")
    tracked = next(line for line in shared.said.splitlines() if "git tracks" in line)
    assert ".npmrc" in tracked and "exclude" in tracked


def test_an_unreadable_file_is_named(shared):
    assert "cannot be read: locked.txt" in shared.said


def test_resetting_a_timestamp_or_swapping_folders_hides_nothing(box):
    box.sh("cp -p same-size.txt /tmp/was; echo bbbb > same-size.txt;"
           "touch -r /tmp/was same-size.txt;"
           "mv left t; mv right left; mv t right; touch a.txt; chmod -x tool.sh")
    assert changes(box) == {"same-size.txt": "modified", "left/x": "modified",
                            "right/x": "modified", "tool.sh": "mode"}


def test_the_users_ignore_rules_count_whatever_the_guests_say(box):
    box.sh("echo 'other*' > .gitignore; echo '*' >> .git/info/exclude; echo x > hidden.txt;"
           "mkdir out; echo x > out/new.js; echo x > new.log;"
           "echo x >> forced.log")
    usual = {".gitignore": "modified", "hidden.txt": "added", "forced.log": "modified"}
    assert changes(box) == usual
    assert changes(box, "out") == {"out/new.js": "added"}
    assert changes(box) == usual


def test_git_folders_special_files_and_set_id_bits_stay_in_the_box(box):
    box.sh("mkdir -p sub/.GiT deep/.git/hooks; echo x > sub/.GiT/config;"
           "echo x > deep/.git/hooks/a;"
           "echo y > deep/file; mknod device c 1 3; mkfifo fifo; echo x > suid; chmod 6755 suid;"
           "rm a.txt; mkfifo a.txt", user="root")
    found = {item["path"]: item for item in box.sandbox.json("diff", box.name)}
    assert sorted(found) == ["a.txt", "deep/file", "suid"]
    assert found["a.txt"]["change"] == "deleted"
    assert "new file mode 100755" in box.sandbox("diff", box.name, "suid").stdout


def test_a_mount_over_the_workspace_is_no_deletion(box):
    box.sh("mount -t tmpfs none left; echo x > left/other", user="root")
    found = changes(box)
    box.sh("umount left", user="root")
    assert found == {}


def test_a_folder_that_became_a_link_is_not_followed(box):
    box.sh("rm -r left; ln -s right left")
    assert changes(box) == {"left": "added", "left/x": "deleted"}


def test_a_set_keeps_its_id_until_its_changes_differ(box):
    def set_after(script):
        box.sh(script)
        return box.sandbox.json("diff", box.name)[0]["set"]
    first = set_after("echo two > a.txt")
    assert set_after("echo two > a.txt; touch poem.txt") == first
    assert set_after("echo TWO > a.txt") != first


def test_a_set_over_a_cap_is_refused_with_the_numbers(box):
    box.sh("truncate -s 1T sparse")
    said = box.sandbox("diff", box.name, status=125).stderr
    assert "1 TiB" in said and "4 GiB" in said and "sparse" in said and "limits.size" in said
    assert "limits.size" in box.sandbox("rm", box.name, status=None).stderr
    box.sh("rm sparse; p=$(printf 'd/%.0s' $(seq 70)); mkdir -p $p; echo x > $p/f")
    assert "71 levels deep, and the limit is 64" in box.sandbox("diff", box.name, status=125).stderr


WATCHER = """
import ctypes, os, struct
libc = ctypes.CDLL(None)
fd = libc.inotify_init()
libc.inotify_add_watch(fd, b"watched", 0x302)
open("/tmp/watching", "w").close()
with open("/tmp/events", "w", buffering=1) as log:
    while True:
        data = os.read(fd, 65536)
        while data:
            _, mask, _, size = struct.unpack("iIII", data[:16])
            name, data = data[16:16 + size].rstrip(b"\\0").decode(), data[16 + size:]
            print({2: "modify", 0x100: "create", 0x200: "delete"}.get(mask), name, file=log)
"""


def test_refresh_sends_edits_merges_and_raises_events(shared):
    sandbox, project = shared.sandbox, shared.sandbox.project
    sandbox.spawn(AGENTBOX, "exec", shared.name, "--", "/usr/bin/python3", "-c", WATCHER)
    shared.sh("sed -i 's/line 1$/guest/' poem.txt; echo guest > a.txt;"
              "until [ -e /tmp/watching ]; do sleep 0.2; done")
    poem = (project / "poem.txt").read_text()
    sandbox.write({"watched/new": "new\n", "watched/edit": "after\n", "a.txt": "host\n",
                   "poem.txt": poem.replace("line 18", "host"), "fresh/deep/file": "x\n",
                   "fresh/.env": "CANARY", ".gitignore": "node_modules/\n*.log\n*.tmp\n"})
    (project / "watched/old").unlink()
    (project / "tool.sh").unlink()
    (project / "tool.sh").symlink_to("a.txt")
    result = sandbox("refresh", shared.name, status=None)
    assert "a.txt" in result.stdout + result.stderr
    found = shared.sh("cat watched/* a.txt; grep -v line poem.txt; readlink tool.sh; ls -A fresh;"
                      "test -O fresh/deep -a -O fresh/deep/file && touch new.tmp").stdout
    assert found == "after\nnew\nguest\nguest\nhost\na.txt\ndeep\n"
    wanted = {"create new", "modify edit", "delete old"}
    wait_until(lambda: wanted <= set(shared.sh("cat /tmp/events").stdout.splitlines()))
    assert changes(shared) == {"a.txt": "modified", "poem.txt": "modified"}
    assert not state_holds(sandbox, b"CANARY")


def test_a_stopped_box_needs_no_vm_and_guards_its_work(sandbox):
    sandbox.write({"a": "1\n", "b": "2\n", ".gitignore": "out/\n"})
    sandbox("run", "--name", "kept", *BUSYBOX, "--", "sh", "-c",
            "echo x >> a; rm b; mkdir out; echo built > out/file")
    box = Box(sandbox, "kept")
    disk = box.folder / "workspace" / "disk"
    disk.rename(disk.with_name("away"))
    assert changes(box) == {"a": "modified", "b": "deleted"}
    said = sandbox("rm", "kept", status=None).stderr
    assert "2 changed files (a, b)" in said
    sandbox("export", "kept", "--yes")
    assert changes(box) == {}
    sandbox("undo")
    assert "2 changed files" in sandbox("rm", "kept", status=None).stderr

    disk.with_name("away").rename(disk)
    assert changes(box, "out") == {"out/file": "added"}
    sandbox.write({"c": "3\n"})
    sandbox("refresh", "kept")
    assert sandbox("run", "--name", "kept", *BUSYBOX, "--", "cat", "c", "out/file").stdout == (
        "3\nbuilt\n")
    sandbox("export", "kept", "--yes", "--latest")
    sandbox("rm", "kept")


def test_work_survives_a_killed_owner(sandbox):
    sandbox.write({"a": "1\n"})
    box = sandbox.start("crash", *BUSYBOX)
    box.sh("echo 2 > a; sync")
    owner = box.inspect()["pid"]
    os.kill(owner, signal.SIGKILL)
    wait_until(lambda: not is_alive(owner))
    assert "1 changed file (a)" in sandbox("rm", "crash", status=None).stderr
    sandbox("export", "crash", "--yes")
    assert (sandbox.project / "a").read_text() == "2\n"


def test_exclude_include_and_the_count_cap(sandbox):
    sandbox.write({"a": "", "data/big": "", ".env": "", ".env.test": "", ".gitignore": "build/\n",
                   "build/config.h": "", "build/main.o": ""})
    policy = sandbox.policy("""return { workspace = { at = "/src/app", exclude = { "data/" },
        include = { ".env.test", "build/config.h" }, limits = { files = 3 } } }""")
    box = sandbox.start("lists", *BUSYBOX, "--policy", policy)
    assert box.sh("pwd; find . -type f | sort").stdout.split() == [
        "/src/app", "./.env.test", "./.gitignore", "./a", "./build/config.h"]
    box.sh("mkdir data; touch data/new 1 2 3 4")
    assert "4 files have changed, and the limit is 3" in sandbox("diff", "lists", status=125).stderr
    box.sh("rm 2 3 4")
    assert changes(box) == {"1": "added"}


def test_read_only_holds_against_root(sandbox):
    sandbox.write({"a": "1\n"})
    box = sandbox.start("fixed", *BUSYBOX, "--read-only")
    box.sh("mount -o remount,rw /workspace; echo 2 > a", user="root", status=None)
    assert box.sh("cat a").stdout == "1\n"
    assert changes(box) == {}
    sandbox("rm", "fixed")


@pytest.mark.slow
def test_another_user_takes_the_workspace_over(sandbox):
    sandbox.write({"folder/a": "1\n"})
    policy = sandbox.policy('return { user = "root" }')
    sandbox("run", "--name", "owned", *BUSYBOX, "--policy", policy, "--", "true")
    sandbox("run", "--name", "owned", *BUSYBOX, "--", "sh", "-c", "echo 2 >> folder/a")
    assert changes(Box(sandbox, "owned")) == {"folder/a": "modified"}


def test_the_home_folder_needs_saying_twice_and_state_never_goes_in(sandbox):
    for folder in (sandbox.home, sandbox.root, "/"):
        said = sandbox("run", *BUSYBOX, "--", "true", cwd=folder, status=125).stderr
        assert "--allow-broad-workspace" in said
    assert sandbox.json("ls") == []
    write_files(sandbox.state, {"config/profiles/mine.lua": "return {}"})
    sandbox.write({"a": ""})
    files, _ = listing(sandbox, "--allow-broad-workspace", cwd=sandbox.root)
    assert files == ["home/.gitconfig", "project/a"]


def test_a_copy_that_fails_or_is_killed_leaves_no_half_box(sandbox):
    (sandbox.project / "huge").write_bytes(bytes(15 << 20))
    for number in range(1023):
        os.link(sandbox.project / "huge", sandbox.project / f"huge-{number}")
    said = sandbox("run", *BUSYBOX, "--disk", "1G", "--", "true", status=125).stderr
    assert "15 GiB" in said and "workspace.exclude" in said
    write_files(sandbox.root, {"start.lua": """
        local agentbox = require "agentbox"
        agentbox.start { name = "half", image = "busybox", workspace = { path = "." } }"""})
    owner = sandbox.spawn(AGENTBOX, sandbox.root / "start.lua")
    wait_until(lambda: list(sandbox.state.glob("data/**/workspace.new/pack")))
    time.sleep(0.1)
    owner.kill()
    owner.wait()
    for link in sandbox.project.glob("huge-*"):
        link.unlink()
    (sandbox.project / "huge").write_text("small\n")
    assert sandbox("run", "--name", "half", *BUSYBOX, "--", "cat", "huge").stdout == "small\n"


@pytest.mark.slow
def test_ignored_dependencies_stay_out_of_review_and_in_the_box(sandbox):
    sandbox.commit({".gitignore": "node_modules\n"})
    sandbox.write({"node_modules/host.js": "host\n"})
    policy = sandbox.policy("return { workspace = { limits = { files = 10 } } }")
    options = ("run", "--name", "deps", *BUSYBOX, "--policy", policy, "--", "sh", "-c")
    sandbox(*options, "echo x > a; mkdir node_modules; cd node_modules; seq 50000 | xargs touch")
    assert changes(Box(sandbox, "deps")) == {"a": "added"}
    sandbox("export", "deps", "--yes")
    assert os.listdir(sandbox.project / "node_modules") == ["host.js"]
    assert sandbox(*options, "find node_modules -name '[0-9]*' | wc -l").stdout == "50000\n"
