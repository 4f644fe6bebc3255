"""diff, export, undo, cp and --sync, with real boxes."""
import ctypes
import json
import os
import shutil
import struct
from pathlib import Path

import pytest

from exporting import LINES, POLICY, edited, snapshot, start_shared_box
from sandbox import AGENTBOX, wait_until

FILES = {
    ".gitignore": "node_modules/\ndist/\n",
    "kinds/text": LINES, "kinds/crlf": "a\r\nb\r\n", "kinds/binary": b"\0\1\2", "kinds/gone": "x\n",
    "kinds/moved": LINES.upper(), "kinds/script": "run\n", "kinds/file": "f\n",
    "kinds/folder/inner": "i\n", "kinds/emptied": "e\n", "kinds/to-link": "t\n",
    "frozen/a": "0\n", "parts/a": "a\n", "parts/b": "b\n", "stale/a": LINES,
    "both/merged": LINES, "both/clash": LINES, "both/deleted": "d\n", "both/old": LINES.title(),
    "risks/package.json": '{"scripts": {}}\n', "hook/locked-old": "kept\n", "undo/a": "1\n",
    "back/package.json": '{"scripts": {"postinstall": "x"}}\n',
    "copied/a": "old\n", "ignored/keep": "", "closed/sub/a": "a\n", "closed/unreadable": "u\n",
}


@pytest.fixture(scope="module")
def box(module_sandbox):
    return start_shared_box(module_sandbox, FILES)


@pytest.fixture
def agentbox(box):
    return box.sandbox


def changes(agentbox, *args):
    return {file["path"]: file for file in agentbox.json("diff", "work", *args)}


def export(agentbox, *args, status=0):
    return agentbox.json("export", "work", "--yes", *args, status=status)


def held(result):
    return {file["path"]: file["why"] for file in result["held"]}


def read(agentbox, path):
    return (agentbox.project / path).read_text()


def test_the_patch_gives_the_same_tree_as_export(agentbox, box):
    box.sh(r"""cd kinds
        sed -i 's/^line 3$/three/' text; printf 'a\r\nc' > crlf; printf '\0\377' >> binary
        rm gone; mkdir sub; mv moved sub/renamed; chmod 6755 script; : > empty; : > emptied
        rm file; mkdir file; echo in > file/in; rm -r folder; echo now > folder
        ln -s text link; ln -sf text to-link; mkfifo pipe; head -c 9000000 /dev/zero > large
        echo odd > "$(printf 'a b\t"\\\n\377\033[31m')" """)
    before = snapshot(agentbox.project)
    listed = changes(agentbox, "kinds")
    assert {name: listed["kinds/" + name]["change"] for name in (
        "text", "gone", "sub/renamed", "script", "empty")} == {
        "text": "modified", "gone": "deleted", "sub/renamed": "renamed", "script": "mode",
        "empty": "added"}
    assert all(file["risks"] == [] and file["conflict"] is False for file in listed.values())
    assert "\x1b" not in agentbox("diff", "work", "--stat").stdout

    copy = agentbox.root / "copy"
    shutil.copytree(agentbox.project, copy, symlinks=True)
    patch = agentbox("diff", "work", "kinds", text=False).stdout
    agentbox.host("git", "apply", cwd=copy, input=patch, text=False)
    assert snapshot(agentbox.project) == before

    result = export(agentbox, "kinds")
    after = snapshot(agentbox.project)
    assert after == snapshot(copy)
    assert after[b'kinds/a b\t"\\\n\377\033[31m'] == ("file", b"odd\n")
    assert after[b"kinds/link"] == ("link", b"text") and b"kinds/pipe" not in after
    assert (agentbox.project / "kinds/script").stat().st_mode & 0o7777 == 0o755
    assert Path(result["patch"]).read_bytes() == patch
    assert changes(agentbox, "kinds") == {}
    assert {"path": "kinds/text", "verdict": "allow"}.items() <= next(
        record for record in box.audit("export") if record.get("path") == "kinds/text").items()


def test_an_edit_made_after_diff_is_not_applied(agentbox, box):
    box.sh("echo seen > frozen/a")
    agentbox("diff", "work")
    box.sh("echo unseen > frozen/a; echo unseen > frozen/b")
    assert "--latest" in agentbox("export", "work", "--yes", "frozen/b", status=125).stderr
    result = agentbox("export", "work", "--yes", "frozen", status=1)
    assert "2 newer changes" in result.stderr
    assert read(agentbox, "frozen/a") == "seen\n" and not (agentbox.project / "frozen/b").exists()

    assert len(export(agentbox, "frozen")["applied"]) == 2
    assert read(agentbox, "frozen/a") == "unseen\n"


def test_an_empty_diff_exports_nothing_that_came_after_it(sandbox):
    box = sandbox.start("work", "--image", "busybox")
    assert changes(sandbox) == {}
    box.sh("echo unseen > later")
    result = export(sandbox, status=1)
    assert result["applied"] == [] and result["newer"] == 1
    assert not (sandbox.project / "later").exists()
    assert list(changes(sandbox)) == ["later"] and len(export(sandbox)["applied"]) == 1


def test_a_shown_set_lasts_until_it_is_used_up(agentbox, box):
    box.sh("echo seen | tee parts/a parts/b")
    agentbox("diff", "work")
    assert "--yes" in agentbox("export", "work", "parts", status=125).stderr
    assert len(export(agentbox, "--dry-run", "parts")["applied"]) == 2
    assert read(agentbox, "parts/a") == "a\n"
    export(agentbox, "./parts//a")
    box.sh("echo unseen > parts/b")
    assert export(agentbox, "parts/b", status=1)["newer"] == 1
    assert read(agentbox, "parts/b") == "seen\n"
    export(agentbox, "--latest", "parts")


def test_an_old_set_cannot_take_a_file_backwards(agentbox, box):
    box.sh("sed -i 's/^line 2$/first/' stale/a")
    old = changes(agentbox)["stale/a"]["set"]
    box.sh("sed -i 's/^first$/line 2/; s/^line 30$/second/' stale/a")
    export(agentbox, "--latest", "stale")
    assert held(export(agentbox, "--set", old, "stale", status=1)) == {"stale/a": "stale"}
    assert read(agentbox, "stale/a") == edited(LINES, l30="second")


def test_edits_on_both_sides(agentbox, box):
    agentbox.write({"both/merged": edited(LINES, l2="mine"), "both/deleted": "mine\n",
                    "both/clash": edited(LINES, l2="mine"), "both/old": LINES.title() + "mine\n"})
    box.sh("cd both; sed -i 's/^line 30$/box/' merged; sed -i 's/^line 2$/box/' clash;"
           "rm deleted; mv old new")
    listed = changes(agentbox, "both")
    assert [path for path in listed if listed[path]["conflict"]] == ["both/clash", "both/deleted"]
    result = agentbox("export", "work", "--yes", "both", status=1)
    assert "--theirs" in result.stderr
    assert read(agentbox, "both/merged") == edited(LINES, l2="mine", l30="box")
    assert read(agentbox, "both/new") == LINES.title() + "mine\n"
    assert read(agentbox, "both/clash") == edited(LINES, l2="mine")
    assert read(agentbox, "both/deleted") == "mine\n"

    box.sh("sed -i 's/^line 20$/again/' both/merged")
    result = export(agentbox, "--latest", "both", "--theirs", "both/clash", status=1)
    assert [file["path"] for file in result["applied"]] == ["both/clash", "both/merged"]
    assert read(agentbox, "both/merged") == edited(LINES, l2="mine", l20="again", l30="box")
    assert read(agentbox, "both/clash") == edited(LINES, l2="box")
    agentbox("undo")
    assert read(agentbox, "both/clash") == edited(LINES, l2="mine")


def test_risks_are_never_taken_by_yes_alone(agentbox, box):
    (agentbox.home / "work.cfg").write_text("[core]\nhooksPath = risks/tools\n")
    agentbox.git("config", "--global", "includeIf.gitdir:project/.path", agentbox.home / "work.cfg")
    outside = agentbox.root / "outside"
    outside.mkdir()
    box.sh(f"""cd risks; mkdir -p tools deploy .VSCode nested/.git/hooks nested/.git/refs
        for f in tools/pre-commit deploy/x .VSCode/tasks.json .envrc .env nested/a \
            nested/.git/hooks/post-checkout plain; do echo "touch {outside}/$f" > $f; done
        mkdir nested/.git/objects; echo 'ref: refs/heads/main' > nested/.git/HEAD
        echo '{{"scripts": {{"postinstall": "x"}}}}' > package.json
        echo '* filter=x' > .gitattributes
        echo "key=$API_KEY" > config; ln -s {outside} out""")
    risky = {"tools/pre-commit": "hooks", "deploy/x": "production", ".VSCode/tasks.json": "editor",
             ".envrc": "shell", ".env": "credentials", "nested/a": "nested repository",
             "package.json": "postinstall", ".gitattributes": "filter", "config": "API_KEY",
             "out": "outside"}
    listed = changes(agentbox, "risks")
    for name, word in risky.items():
        assert word in " ".join(listed["risks/" + name]["risks"]), name

    result = export(agentbox, "risks", status=1)
    assert held(result) == {"risks/" + name: "risk" for name in risky}
    assert [file["path"] for file in result["applied"]] == ["risks/plain"]
    assert held(export(agentbox, "risks", "--risky", "risks/.envrc", status=1)).keys() == {
        "risks/" + name for name in risky if name != ".envrc"}
    export(agentbox, "risks", "--risky", "risks")
    assert not (agentbox.project / "risks/nested/.git").exists()

    box.sh("rm risks/out; mkdir risks/out; echo x > risks/out/file")
    assert held(export(agentbox, "risks/out/file", status=1)) == {"risks/out/file": "conflict"}
    export(agentbox, "risks")
    assert read(agentbox, "risks/out/file") == "x\n" and not list(outside.iterdir())


def test_on_export_holds_back_and_nothing_clears_it(agentbox, box):
    box.sh("cd hook; mv locked-old renamed; echo a SECRET > scanned-1; echo fine > scanned-2")
    assert changes(agentbox, "hook")["hook/scanned-1"]["denied"] == "a secret"
    patch = agentbox("diff", "work", "hook")
    assert "SECRET" not in patch.stdout and "left out hook/scanned-1" in patch.stderr
    result = export(agentbox, "hook", "--risky", ".", "--theirs", ".", status=1)
    assert {file["path"]: file["reason"] for file in result["held"]} == {
        "hook/renamed": "locked deleted", "hook/scanned-1": "a secret"}
    assert sorted(path.name for path in (agentbox.project / "hook").iterdir()) == [
        "locked-old", "scanned-2"]
    assert any(record.get("verdict") == "deny" and record["path"] == "hook/scanned-1"
               for record in box.audit("export"))


def test_undone_changes_are_offered_again(agentbox, box):
    for content in ("2", "3"):
        box.sh(f"echo {content} > undo/a; echo {content} > undo/new-{content}")
        export(agentbox, "--latest", "undo")
    agentbox.write({"undo/a": "mine\n"})
    assert "undo/a" in agentbox("undo", status=1).stderr
    assert read(agentbox, "undo/new-3") == "3\n"
    agentbox.write({"undo/a": "3\n"})
    agentbox("undo")
    agentbox("undo")
    assert snapshot(agentbox.project / "undo") == {b"a": ("file", b"1\n")}

    agentbox("refresh", "work", status=None)
    assert box.sh("cat undo/a").stdout == "3\n"
    assert changes(agentbox, "undo").keys() == {"undo/a", "undo/new-2", "undo/new-3"}
    export(agentbox, "undo")
    assert read(agentbox, "undo/a") == "3\n"


def test_a_credential_file_from_the_box_is_not_sent_back_once_it_is_filled_in(agentbox, box):
    box.sh("mkdir keys; echo 'put it here' > keys/deploy.pem")
    export(agentbox, "--latest", "keys")
    agentbox.write({"keys/deploy.pem": "-----BEGIN PRIVATE KEY-----\n"})
    agentbox("refresh", "work", status=None)
    assert box.sh("cd keys; mv deploy.pem notes; cat notes").stdout == "put it here\n"
    assert export(agentbox, "--latest", "keys", status=1)["applied"] == []


def events_during(action, watched):
    """`watched` maps a file to a mask for inotify. Returns the files of the events, in order."""
    libc = ctypes.CDLL(None)
    with os.fdopen(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as queue:
        files = {libc.inotify_add_watch(queue.fileno(), bytes(path), mask): path
                 for path, mask in watched.items()}
        action()
        return [files[event[0]] for event in struct.iter_unpack("iIII", queue.read(65536))]


def test_no_undo_can_come_while_a_refresh_reads_the_users_files(agentbox, box):
    box.sh("echo new > held")
    export(agentbox, "--latest", "held")
    agentbox.write({"held": "mine\n"})
    held, (lock,) = agentbox.project / "held", agentbox.state.glob("data/journals/*/lock")
    opened, closed = 0x20, 0x08
    events = events_during(lambda: agentbox("refresh", "work", status=None),
                           {held: opened, lock: closed})
    assert events[-2:] == [held, lock]
    assert box.sh("cat held").stdout == "mine\n"


def test_the_next_command_rolls_back_an_export_that_was_cut_short(agentbox, box):
    box.sh("mkdir cut; echo new > cut/a")
    export(agentbox, "--latest", "cut")
    record = max(agentbox.state.glob("data/journals/*/*.export"), key=lambda path: path.name)
    record.rename(record.with_name("swapping"))
    assert "rolled back an export" in agentbox("diff", "work").stderr
    assert not (agentbox.project / "cut").exists()


def test_ignored_files_come_only_by_path(agentbox, box):
    box.sh("cd ignored; mkdir dist node_modules; echo 1 > dist/app; echo 2 > node_modules/dep")
    assert not [path for path in changes(agentbox) if path.startswith("ignored/")]
    export(agentbox, "--latest", "ignored/dist")
    assert snapshot(agentbox.project / "ignored").keys() == {b"keep", b"dist", b"dist/app"}


def test_what_the_user_has_closed_is_named_and_kept(agentbox, box):
    box.sh("cd closed; echo new | tee sub/a unreadable fine")
    folder, file = agentbox.project / "closed/sub", agentbox.project / "closed/unreadable"
    folder.chmod(0o555)
    file.chmod(0)
    result = export(agentbox, "--latest", "closed", status=1)
    folder.chmod(0o755)
    file.chmod(0o644)
    reasons = {file["path"]: file["reason"] for file in result["held"]}
    assert "read-only" in reasons["closed/sub/a"]
    assert "Permission denied" in reasons["closed/unreadable"]
    assert (read(agentbox, "closed/unreadable"), read(agentbox, "closed/fine")) == ("u\n", "new\n")


def test_undoing_a_cp_leaves_the_box_its_work(agentbox, box):
    box.sh("echo box > copied/a")
    agentbox("cp", "--force", "work:copied/a", "copied/a")
    agentbox("refresh", "work", status=None)
    agentbox("undo")
    agentbox("refresh", "work", status=None)
    assert (read(agentbox, "copied/a"), box.sh("cat copied/a").stdout) == ("old\n", "box\n")
    assert changes(agentbox, "copied").keys() == {"copied/a"}


def test_cp_cannot_uncover_what_the_user_ignores(agentbox, box):
    agentbox.write({"copied/.gitignore": "private\n", "copied/private": ""})
    box.sh("echo other > /tmp/rules")
    said = agentbox("cp", "--force", "work:/tmp/rules", "copied/.gitignore", status=1).stderr
    assert "stop ignoring" in said


def test_theirs_does_not_bring_back_an_install_script_unflagged(agentbox, box):
    agentbox.write({"back/package.json": '{"scripts": {}}\n'})
    box.sh("sed -i 's/}}/}, \"private\": true}/' back/package.json")
    held, = export(agentbox, "--latest", "--theirs", "back", "back", status=1)["held"]
    assert "postinstall" in held["reason"]


def test_the_guests_list_of_hidden_files_cannot_unfreeze_what_was_shown(agentbox, box):
    # A list that is full may cover any path.
    box.sh("mkdir listed; cd listed; echo '*.o' > .gitignore; echo shown > a;"
           "seq 1001 | sed s/$/.o/ | xargs touch")
    assert "and 994 more" in agentbox("diff", "work").stderr
    box.sh("echo unseen > listed/a")
    for shown in "listed/a", "listed", ".":
        said = agentbox("export", "work", "--yes", shown, "listed/1.o", status=125).stderr
        assert "in the set that diff showed" in said
    agentbox("export", "work", "--yes", "listed/1.o")
    assert [path.name for path in (agentbox.project / "listed").iterdir()] == ["1.o"]
    box.sh("cd listed; rm a .gitignore [02-9]*.o 1?*.o")


def test_cp_goes_through_the_same_checks(agentbox, box):
    source, out = agentbox.root / "tool", agentbox.root / "out"
    source.write_bytes(bytes(range(256)) * 1000)
    source.chmod(0o755)
    out.mkdir()
    agentbox("cp", source, "work:/tmp/")
    box.sh("cd /tmp; echo SECRET > scanned; echo $API_KEY > key; echo 1 > 1; test -x tool")
    agentbox("cp", "work:/tmp/tool", out)
    assert (out / "tool").read_bytes() == source.read_bytes()

    assert "a secret" in agentbox("cp", "--risky", "work:/tmp/scanned", out, status=1).stderr
    assert "API_KEY" in agentbox("cp", "work:/tmp/key", out, status=1).stderr
    assert "shell" in agentbox("cp", "work:/tmp/1", out / ".envrc", status=1).stderr
    assert "--force" in agentbox("cp", "work:/tmp/1", out / "tool", status=1).stderr
    assert ".git" in agentbox("cp", "--risky", "work:/tmp/1", ".git/hooks/x", status=125).stderr
    assert "/tmp/none" in agentbox("cp", "work:/tmp/none", out, status=125).stderr
    assert [path.name for path in out.iterdir()] == ["tool"]
    agentbox("cp", "--force", "work:/tmp/1", out / "tool")
    agentbox("undo", "-C", out)
    assert (out / "tool").read_bytes() == source.read_bytes()


@pytest.mark.parametrize("args, message", [
    (["export", "work", "--yes", "--latest", "no/such"], "no change to no/such"),
    (["export", "work", "--yes", "../x"], "relative to the workspace"),
    (["export", "work", "--yes", "--set", "../../x"], "has no set"),
    (["export", "work", "--set", "a", "--latest"], "not both"),
    (["diff", "wrok"], "did you mean work"),
    (["review", "work"], "needs a terminal"),
    (["cp", "a", "b"], "NAME:PATH"),
])
def test_mistakes_are_named(agentbox, args, message):
    assert message in agentbox(*args, status=125).stderr


def test_a_stopped_box_exports_only_under_its_policy_and_undo_outlives_it(sandbox):
    sandbox.write({"a": "old\n"})
    policy = sandbox.policy("return {}")
    sandbox("run", "--name", "short", "--image", "busybox", "--policy", policy, "--",
            "sh", "-c", "echo new > a")
    sandbox.policy("return {")
    assert not sandbox("diff", "short", status=125).stdout
    assert "+new" in sandbox("diff", "short", "--unchecked").stdout
    assert "policy.lua" in sandbox("export", "short", "--yes", status=125).stderr
    sandbox.policy("return {}")
    sandbox("export", "--yes")
    sandbox("undo")
    sandbox("rm", "short", status=125)
    sandbox("export", "--yes")
    sandbox("rm", "short")

    patch = sandbox.json("undo")["patch"]
    assert read(sandbox, "a") == "old\n"
    assert "no export to undo" in sandbox("undo", status=1).stderr
    sandbox.host("git", "apply", patch)
    assert read(sandbox, "a") == "new\n"


def test_a_full_disk_leaves_no_half_written_file(sandbox):
    if sandbox.host("unshare", "-Urm", "true", status=None).returncode:
        pytest.skip("this kernel allows the tests no namespaces of their own")
    script = f"""mount -t tmpfs -o size=3m tmpfs . && cd "$PWD" && echo old > a && echo old > z
        {AGENTBOX} run --name full --image busybox -- \
            sh -c 'echo new | tee a z; head -c 2000000 /dev/urandom > large' >/dev/null
        head -c 2000000 /dev/zero > filler
        {AGENTBOX} export full --yes; echo $? $(ls -A) $(cat a z)
        rm filler; {AGENTBOX} export full --yes >&2
        echo $? $(ls -A) $(cat a z)"""
    result = sandbox.host("unshare", "-Urm", "sh", "-c", script)
    assert result.stdout == "125 a filler z old old\n0 a large z new new\n", result.stderr
    assert "No space left on device. Nothing was changed" in result.stderr


@pytest.mark.slow
def test_a_submodule_exports_and_its_moved_pointer_is_flagged(sandbox):
    library = sandbox.root / "library"
    sandbox.git("init", "-q", library)
    (library / "code").write_text("old\n")
    sandbox.git("add", "-A", cwd=library)
    sandbox.git("commit", "-qm", "Start", cwd=library)
    sandbox.commit({"a": "a\n"})
    sandbox.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib")
    sandbox.git("commit", "-qm", "Add the library")
    marker = sandbox.root / "ran"
    sandbox("run", "--name", "sub", "--", "sh", "-c", f"""
        cd lib; echo new > code; git commit -qam Change; cd ..
        printf '#!/bin/sh\\ntouch {marker}' > .git/hooks/post-index-change
        chmod +x .git/hooks/*; git config core.fsmonitor 'touch {marker}'""")
    git_before = snapshot(sandbox.project / ".git")
    result = sandbox("diff", "sub", "--json")
    assert [file["path"] for file in json.loads(result.stdout)] == ["lib/code"]
    assert "lib: it points to a commit that the host lacks" in result.stderr
    sandbox("export", "sub", "--yes")
    assert read(sandbox, "lib/code") == "new\n"
    assert snapshot(sandbox.project / ".git") == git_before and not marker.exists()


def test_sync_goes_both_ways_and_holds_back_what_needs_review(sandbox):
    sandbox.commit({"shared": LINES})
    box = sandbox.start("work", "--image", "busybox", "--sync", "--policy", sandbox.policy(POLICY),
                        env={"API_KEY": "made-up-key"})

    def arrives(path, content):
        wait_until(lambda: (sandbox.project / path).exists() and read(sandbox, path) == content)

    box.sh("for f in CMakeLists.txt .envrc locked out; do echo $f > $f; done")
    arrives("out", "out\n")
    sandbox.write({"in": "in\n", "shared": edited(LINES, l2="mine")})
    wait_until(lambda: box.sh("cat in; sed -n 2p shared", status=None).stdout == "in\nmine\n")
    box.sh("sed -i 's/^line 30$/box/' shared")
    arrives("shared", edited(LINES, l2="mine", l30="box"))
    assert changes(sandbox).keys() == {"CMakeLists.txt", ".envrc", "locked"}
    assert len(sandbox.json("undo", "--list")) == 1

    sandbox("undo")
    assert changes(sandbox).keys() == {"CMakeLists.txt", ".envrc", "locked", "out", "shared"}
    assert not (sandbox.project / "out").exists()
    export(sandbox, "out", "CMakeLists.txt")
    box.sh("echo last > out")
    sandbox("stop", "work")
    assert read(sandbox, "out") == "last\n"
    assert not {".envrc", "locked"} & {path.name for path in sandbox.project.iterdir()}


def test_a_box_whose_last_edit_was_synced_is_not_kept(sandbox):
    result = sandbox("run", "--image", "busybox", "--sync", "--", "sh", "-c", "echo last > out")
    assert read(sandbox, "out") == "last\n"
    assert "kept" not in result.stderr and sandbox.json("ls") == []


def test_a_dirty_start_is_no_change_and_a_full_workspace_still_exports(sandbox):
    sandbox.commit({"dirty": "committed\n"})
    sandbox.write({"dirty": "mine\n", "untracked": "mine\n"})
    box = sandbox.start("work", "--image", "busybox", "--disk", "32M")
    box.sh("echo 1 > first")
    assert [file["path"] for file in export(sandbox)["applied"]] == ["first"]
    filled = box.sh("echo 2 > second; cat /dev/zero > large", user="root", status=1)
    assert "No space left" in filled.stderr
    assert [file["path"] for file in export(sandbox)["applied"]] == ["large", "second"]
    assert [read(sandbox, name) for name in ("dirty", "second")] == ["mine\n", "2\n"]
