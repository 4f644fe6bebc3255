"""snapshot, restore and fork."""
import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request

import pytest

import oci
from sandbox import AGENTBOX, PATIENCE, SOURCE, TIMEOUT, Box, free_port, wait_until

BUSYBOX = ("--image", "busybox")
KEY = "sk-made-up-key-that-no-snapshot-may-hold"
HEADER_SIZE = 28

# A process whose only state is in its memory: it tells how often it has been asked.
COUNTER = ("mkfifo /tmp/ask /tmp/answer; "
           "(n=0; while read -r _ </tmp/ask; do n=$((n + 1)); echo $n >/tmp/answer; done) "
           ">/dev/null 2>&1 &")
ASK = "echo >/tmp/ask; cat /tmp/answer"

PRELUDE = f"""local agentbox = require "agentbox"
local COUNTER, ASK = {json.dumps(COUNTER)}, {json.dumps(ASK)}
local function fails(code, f, ...)
  local ok, err = pcall(f, ...)
  assert(not ok and err.code == code, tostring(err))
  return tostring(err)
end
local function sh(box, script)
  local result = box:exec(script)
  assert(result.status == 0, result.stderr)
  return (result.stdout:gsub("\\n$", ""))
end
local function same(actual, expected)
  if actual ~= expected then error(("%s is not %s"):format(actual, expected), 2) end
end
"""


def script(sandbox, source, **options):
    return sandbox(sandbox.policy(PRELUDE + source, "script.lua"), **options)


def ask(box):
    return int(box.sh(ASK).stdout)


def fork(box, name, *options, **how):
    box.sandbox("fork", *options, box.name, name, **how)
    return Box(box.sandbox, name)


def changed(box):
    return sorted(file["path"] for file in box.sandbox.json("diff", box.name))


def unpacked(sandbox, path):
    return sandbox.host("zstd", "-dc", text=False, input=path.read_bytes()[HEADER_SIZE:]).stdout


@pytest.fixture(scope="module")
def saved(module_sandbox):
    """A box of the host image whose snapshot `one` has work.txt, and a counter that stands at 1."""
    sandbox = module_sandbox
    sandbox.commit({"README": "hello\n"})
    shared = sandbox.root / "shared"
    shared.mkdir()
    (shared / "old").write_text("old\n")
    box = sandbox.start("saved", "--mount", f"{shared}:/shared", "--secret", "KEY@api.test",
                        env={"KEY": KEY})
    box.sh(f"echo one >work.txt; echo one >~/layer; cat /shared/old; {COUNTER}")
    assert ask(box) == 1
    assert sandbox("snapshot", "saved", "one").stdout == "one\n"
    assert ask(box) == 2
    return box


def test_restore_guards_new_work_and_brings_processes_back(saved):
    sandbox = saved.sandbox
    saved.sh("echo two >new.txt; echo two >~/layer")
    refusal = sandbox("restore", "saved", "one", status=125).stderr
    assert "1 changed file (new.txt)" in refusal and "restore --force" in refusal
    assert ask(saved) > 2

    # The snapshot has work.txt too, so that is not lost.
    saved.sh("rm new.txt")
    (sandbox.root / "shared/new").write_text("new\n")
    sandbox("restore", "saved", "one")
    assert saved.inspect()["resumed"] and ask(saved) == 2
    before = time.time()
    seen = saved.sh("cat work.txt ~/layer /shared/old /shared/new; date +%s").stdout.split()
    assert seen[:4] == ["one", "one", "old", "new"]
    assert before - 3 <= int(seen[4]) <= time.time() + 3
    assert changed(saved) == ["work.txt"]
    assert [record["tag"] for record in saved.audit("box") if "tag" in record] == ["one", "one"]


def test_a_damaged_snapshot_is_refused_and_the_box_left_as_it_was(saved):
    sandbox, good = saved.sandbox, (saved.folder / "snapshots/one").read_bytes()
    machine, count = saved.inspect()["machine"], ask(saved)
    late = len(good) - 1000
    flipped = bytes(byte ^ 255 for byte in good[late:late + 16])  # one bit may unpack the same
    for content, message in [
        (good[:late] + flipped + good[late + 16:], "is damaged"),
        (good[:-1] + bytes([good[-1] ^ 1]), "is damaged"),
        (good[:100000], "cut short"),
        (b"", "not a snapshot's"),
    ]:
        (saved.folder / "snapshots/bad").write_bytes(content)
        refusal = sandbox("restore", "--force", "saved", "bad", status=125).stderr
        assert "the snapshot 'bad'" in refusal and message in refusal
    assert "is damaged" in sandbox("fork", "--snapshot", "bad", "saved", "no", status=125).stderr
    assert (saved.inspect()["machine"], ask(saved)) == (machine, count + 1)
    assert [box["name"] for box in sandbox.json("ls")] == ["saved"]

    one, bad = sandbox.json("snapshots", "saved")
    assert (one["tag"], one["memory"], one["size"]) == ("one", True, len(good))
    assert "damaged" in bad["error"]
    assert sandbox.json("snapshots", "saved", "--remove", "bad") == [one]
    wait_until(lambda: not os.listdir(sandbox.state / "data/staging"))


@pytest.mark.parametrize("words, message", [
    (["snapshot", "saved", "one"], "has a snapshot 'one' already"),
    (["snapshot", "saved", "../up"], "cannot name a snapshot"),
    (["snapshots", "saved", "--remove", "../box.json"], "cannot name a snapshot"),
    (["restore", "saved", "none"], "has no snapshot 'none'"),
    (["restore", "saved"], "needs a box and a tag"),
    (["fork", "saved", "saved"], "'saved' is running already"),
    (["fork", "saved", "a/b"], "cannot name a box"),
    (["fork", "savd", "other"], "did you mean saved"),
])
def test_mistakes_are_named(saved, words, message):
    assert message in saved.sandbox(*words, status=125).stderr


def test_forks_are_independent(saved, web):
    sandbox, how = saved.sandbox, {"env": {"KEY": KEY}}
    rule = f"api.test:80=127.0.0.1:{web.port}"
    sandbox("allow", "saved", rule)
    identity = "getent hosts api.test; echo $KEY; md5sum </etc/ssl/certs/ca-certificates.crt"
    original, count = saved.sh(identity).stdout, ask(saved)
    now = fork(saved, "now", **how)
    then = fork(saved, "then", "--snapshot", "one", "--deny", "api.test", **how)
    try:
        assert (ask(now), ask(now), ask(then), ask(saved)) == (count + 1, count + 2, 2, count + 1)
        assert now.inspect()["forked_from"] == "saved" and now.sh(identity).stdout == original
        draw = "head -c 16 /dev/urandom | md5sum"
        assert len({box.sh(draw).stdout for box in (saved, now, then)}) == 3

        # No guest has looked this program up yet, and another process serves it now.
        fetch = "wget -qO- http://api.test/"
        assert now.sh(f"{fetch} | tee fetched").stdout == "hello\n"
        assert then.sh(fetch, status=None).returncode != 0
        assert changed(now) == ["fetched", "work.txt"] and changed(saved) == ["work.txt"]
    finally:
        sandbox("rm", "--force", "now", "then")


def test_a_snapshot_holds_no_secret(saved):
    content = unpacked(saved.sandbox, saved.folder / "snapshots/one")
    assert saved.sh("echo $KEY").stdout.strip().encode() in content
    authority = json.loads((saved.folder / "http.json").read_text())["ca"]
    assert KEY.encode() not in content and authority["key"][-60:].encode() not in content


def test_a_script_snapshots_restores_and_forks(sandbox):
    sandbox.write({"README": "hello\n"})
    script(sandbox, """
local lookups = 0
local box = agentbox.start { image = "busybox", workspace = { path = "." },
  secrets = { KEY = { hosts = { "api.test" }, from = { env = "UNSET" }, optional = true } },
  on_dns = function() lookups = lookups + 1 return "deny" end }
sh(box, COUNTER .. " mkfifo /tmp/go")
local function begin(script)
  local started = false
  local task = agentbox.spawn(pcall, box.exec, box, "echo; " .. script,
    { on_stdout = function() started = true end })
  while not started do agentbox.sleep(0.02) end
  return task
end
local old = begin("read -r word </tmp/go; echo $word >&2; exit 7")
same(box:snapshot().tag, "1")
local young = begin("sleep 1000")
sh(box, ASK .. "; echo new >new.txt")
box:set_secret("KEY", "made-up-value")
fails("EUNSAVED", box.restore, box, "1")
assert(box:restore("1", { force = true }).resumed)
same(sh(box, ASK .. "; ls"), "1\\nREADME")
assert(sh(box, "echo $KEY") ~= "")

-- The command that ran at the snapshot is still ours; the other is gone.
same(select(2, young:wait()).code, "ESTALE")
sh(box, "echo again >/tmp/go")
local result = select(2, old:wait())
same(result.status .. result.stderr, "7again\\n")

fails("EINVAL", box.fork, box, { image = "busybox" })
fails("EPOLICY", box.fork, box, { inherit = false, image = "busybox" })
fails("ENOENT", box.fork, box, { snapshot = "none" })
box:remove_snapshot("1")
same(#box:snapshots(), 0)

-- A fork outlives its source, even one that is closed while it is being copied.
local forking = agentbox.spawn(box.fork, box)
agentbox.sleep(0)
box:close()
local fork <close> = forking:wait()
same(sh(fork, ASK), "2")
fork:exec("nslookup example.test")
assert(lookups > 0)
""")
    assert sandbox.json("ls") == []


def test_best_of_exports_the_smallest_fix_that_passes(sandbox):
    sandbox.write({"answer": "41\n"})
    result = sandbox(SOURCE / "examples/best-of.lua", "echo 42 >/dev/shm/wanted",
                     "cmp answer /dev/shm/wanted",
                     "echo 43 >answer", "echo 42 >answer; seq 9 >extra", "echo 42 >answer")
    assert "echo 43 >answer: fails" in result.stdout
    assert result.stdout.endswith("taking echo 42 >answer\nexported answer\n")
    assert os.listdir(sandbox.project) == ["answer"]
    assert (sandbox.project / "answer").read_text() == "42\n"
    assert sandbox.json("ls") == []


def rewrite(sandbox, path, old, new):
    """Changes a snapshot's content and leaves it sound, as if it had been saved that way."""
    header, content = path.read_bytes()[:HEADER_SIZE], unpacked(sandbox, path)
    assert old in content and len(old) == len(new)
    path.write_bytes(header + sandbox.host("zstd", "-1c", text=False,
                                           input=content.replace(old, new)).stdout)


@pytest.mark.slow
def test_memory_that_no_longer_fits_leaves_the_disks(sandbox):
    box = sandbox.start("old", *BUSYBOX)
    box.sh("echo kept >work.txt; echo kept >~/layer; touch /dev/shm/memory")
    sandbox("snapshot", "old")
    rewrite(sandbox, box.folder / "snapshots/1", b"template-", b"upgraded-")
    assert "without the processes" in sandbox("restore", "old", "1").stderr
    assert not box.inspect()["resumed"]
    assert box.sh("cat work.txt ~/layer; ls /dev/shm").stdout == "kept\nkept\n"


@pytest.mark.slow
@pytest.mark.qemu
@pytest.mark.parametrize("cause", ["upgrade", "refusal"])
def test_another_qemu_opens_a_snapshot_from_its_disks(sandbox, cause):
    box = sandbox.start("old", *BUSYBOX)
    box.sh("echo kept >work.txt; touch /dev/shm/memory")
    sandbox("snapshot", "old")
    sandbox("stop", "old")
    if cause == "upgrade":
        real = shutil.which("qemu-system-x86_64")
        (sandbox.root / "bin").mkdir()
        (sandbox.root / "share").symlink_to(os.path.dirname(real) + "/../share")
        wrapper = sandbox.root / "bin/qemu-system-x86_64"
        wrapper.write_text(f'#!/bin/sh\nexec {real} "$@"\n')
        wrapper.chmod(0o755)
        sandbox.env["PATH"] = f"{wrapper.parent}:{sandbox.env['PATH']}"
    else:
        rewrite(sandbox, box.folder / "snapshots/1", b"\x0acpu_common", b"\x0acpu_absent")
    assert "without the processes" in sandbox("restore", "old", "1").stderr
    assert box.sh("cat work.txt; ls /dev/shm").stdout == "kept\n"


@pytest.mark.slow
def test_a_stopped_box_is_restored_snapshotted_and_forked(sandbox):
    box = sandbox.start("box", *BUSYBOX, "--", "sh", "-c", COUNTER + " touch ready; sleep 1000")
    wait_until(lambda: box.sh("test -e ready", status=None).returncode == 0)
    sandbox("snapshot", "box", "live")
    box.sh("echo later >later.txt")
    sandbox("stop", "box")
    assert not sandbox.json("snapshot", "box", "still")["memory"]
    assert fork(box, "copy").sh("cat later.txt").stdout == "later\n"

    assert "later.txt" in sandbox("restore", "box", "live", status=125).stderr
    sandbox("restore", "--force", "box", "live")
    assert ask(box) == 1 and changed(box) == ["ready"]

    # The main command of this run is not in the snapshot, and the box stays up without it.
    sandbox("stop", "box")
    sandbox.start("box", *BUSYBOX, "--", "sleep", "1000")
    sandbox("restore", "box", "live")
    assert ask(box) == 1
    sandbox("restore", "box", "still")
    assert box.sh("cat later.txt").stdout == "later\n" and not box.inspect()["resumed"]


@pytest.mark.slow
def test_a_snapshot_of_a_box_that_is_restored_and_not_started_has_its_changes_and_memory(sandbox):
    sandbox.write({"README": "hello\n"})
    script(sandbox, """
local box = agentbox.start { image = "busybox", workspace = { path = "." }, name = "box" }
sh(box, COUNTER .. " echo kept >work.txt")
box:snapshot("live")
box:stop()
box:restore("live")
assert(box:snapshot("again").memory)
""")
    box = Box(sandbox, "box")
    sandbox("start", "box")
    assert (ask(box), ask(box)) == (1, 2)
    sandbox("restore", "box", "again")
    assert ask(box) == 1 and changed(box) == ["work.txt"]


@pytest.mark.slow
def test_a_guest_that_never_flushes_its_volume_cannot_hold_up_a_forced_restore(sandbox):
    policy = sandbox.policy('return { volumes = { ["/cache"] = "cache" } }')
    patience = {"AGENTBOX_HANG_TIMEOUT_MS": str(10000 * PATIENCE)}
    box = sandbox.start("box", *BUSYBOX, "--policy", policy, env=patience)
    box.sh(COUNTER)
    sandbox("snapshot", "box")
    assert ask(box) == 1
    box.sh("""set -e
        mkdir /groups; mount -t cgroup2 none /groups; cd /groups
        echo +io +memory >cgroup.subtree_control; mkdir slow
        echo "$(grep " /cache " /proc/self/mountinfo | cut -d " " -f 3) wbps=2" >slow/io.max
        echo $$ >slow/cgroup.procs; head -c 1m /dev/zero >/cache/stuck""", user="root")
    assert "did not flush its volumes" in sandbox("restore", "--force", "box", "1").stderr
    assert ask(box) == 1


@pytest.mark.slow
def test_a_restore_takes_the_baseline_back_too(sandbox):
    sandbox.commit({"a": "1\n", "b": "1\n"})
    box = sandbox.start("box")
    box.sh("echo 2 >a; git commit -qam two")
    sandbox("snapshot", "box")
    sandbox("export", "box", "--yes")
    sandbox.write({"b": "the user's\n"})
    sandbox("refresh", "box")
    box.sh("git commit -qam three")
    assert "commits (branch main)" in sandbox("restore", "box", "1", status=125).stderr
    box.sh("git reset -q HEAD~")
    sandbox("restore", "box", "1")
    assert changed(box) == []  # the host has that edit already
    sandbox.write({"a": "1\n"})
    assert changed(box) == ["a"]
    sandbox("export", "box", "--yes")
    assert [(sandbox.project / name).read_text() for name in "ab"] == ["2\n", "the user's\n"]


def test_an_undo_does_not_outlive_a_forced_restore(sandbox):
    sandbox.write({"a": "old\n"})
    box = sandbox.start("box", *BUSYBOX)
    sandbox("snapshot", "box")
    sandbox.write({"a": "the user's\n"})
    sandbox("refresh", "box")
    box.sh("echo box >a")
    sandbox("export", "box", "--yes")
    sandbox("undo")
    sandbox("restore", "--force", "box", "1")
    assert changed(box) == []


def test_a_copy_offers_what_was_undone_before_it_was_made(sandbox):
    box = sandbox.start("box", *BUSYBOX)
    box.sh("echo 1 >a")
    sandbox("export", "box", "--yes")
    sandbox("undo")
    sandbox("snapshot", "box")
    sandbox("fork", "box", "copy")
    assert changed(Box(sandbox, "copy")) == changed(box) == ["a"]
    sandbox("restore", "--force", "box", "1")
    assert changed(box) == ["a"]


def test_a_restored_box_keeps_its_processes_through_a_diff_before_its_start(sandbox):
    sandbox.write({"README": "old"})
    box = sandbox.start("box", *BUSYBOX)
    box.sh(COUNTER + " echo work >new.txt")
    assert ask(box) == 1
    sandbox("snapshot", "box", "one")
    sandbox("stop", "box")
    script(sandbox, 'agentbox.open("box"):restore("one", { force = true })')
    assert "new.txt" in sandbox("diff", "box").stdout
    sandbox("export", "--yes", "box")
    assert (sandbox.project / "new.txt").read_text() == "work\n"
    sandbox.write({"README": "new"})
    assert "start it, and then refresh" in sandbox("refresh", "box", status=125).stderr
    sandbox("start", "box")
    assert ask(box) == 2
    sandbox("refresh", "box")
    assert box.sh("cat README new.txt").stdout == "newwork\n"
    assert sandbox("diff", "box").stdout == ""


@pytest.mark.slow
def test_volumes_become_copies_and_never_go_back(sandbox):
    script(sandbox, """
local policy = { image = "busybox", volumes = { ["/cache"] = "cache" } }
local box = agentbox.start(policy)
sh(box, "echo 1 >/cache/n")
box:snapshot("one")
sh(box, "echo 2 >/cache/n")
local fork = box:fork()
assert(fork:inspect().resumed)
same(sh(fork, "cat /cache/n; echo fork >/cache/n"), "2")
fork:close()
local other = box:fork { inherit = false, image = "busybox", volumes = { ["/cache"] = "other" } }
same(sh(other, "ls /cache | grep -v lost; echo end"), "end")
other:close()
box:restore("one")
same(sh(box, "cat /cache/n; echo restored >/cache/n"), "1")
box:stop()
local of_stopped = box:fork()
sh(of_stopped, "echo fork >/cache/n")
of_stopped:close()
box:close()
same(sh(agentbox.start(policy), "cat /cache/n"), "2")
""")


@pytest.mark.slow
def test_a_fork_with_another_policy_gets_no_more_than_that(sandbox):
    sandbox.write({"README": "hello\n", "shared/file": "shared\n"})
    result = script(sandbox, """
local workspace = { path = ".", read_only = true }
local box = agentbox.start { image = "busybox", workspace = workspace,
  mounts = { ["/shared"] = "shared" } }
sh(box, "cat /shared/file; touch /dev/shm/memory; echo kept >~/layer")
local offline = box:fork { offline = true }
same(sh(offline, "cat README /shared/file; ls /dev/shm"), "hello\\nshared\\nmemory")
same(sh(offline:fork(), "ls /dev/shm"), "memory")
local bare = box:fork { inherit = false, image = "busybox", workspace = workspace }
assert(not bare:inspect().resumed)
same(sh(bare, "cat README ~/layer; ls /dev/shm; cat /shared/file || true"), "hello\\nkept")
""")
    assert "the policy's mounts has changed" in result.stderr


@pytest.mark.slow
def test_a_busy_guest_loses_nothing(sandbox):
    """Requests to the mounts, output and writes to the disk are all under way at each capture."""
    script(sandbox, """
local box = agentbox.start { workspace = { path = "." } }
local SUM = "find /usr/include/linux/netfilter -type f | sort | xargs cat | md5sum"
local lines, pending = 0, ""
local work = agentbox.spawn(box.exec, box, { "sh", "-c", [[
  while [ ! -e /tmp/stop ]; do
    echo 3 >/proc/sys/vm/drop_caches; (]] .. SUM .. [[) >>sums 2>&1
  done & i=0
  while [ ! -e /tmp/stop ]; do i=$((i + 1)); echo $i; done; wait; touch /tmp/done]], user = "root",
  on_stdout = function(data)
    pending = (pending .. data):gsub("(%d+)\\n", function(number)
      lines = lines + 1
      same(tonumber(number), lines)
      return ""
    end)
  end })
while lines == 0 do agentbox.sleep(0.05) end
local boxes = { box }
for i = 1, 3 do boxes[i + 1] = boxes[i]:fork() sh(boxes[i], "touch /tmp/stop") end
sh(boxes[4], "touch /tmp/stop")
same(work:wait().status, 0)
local expected = sh(box, SUM)
for _, each in ipairs(boxes) do
  same(sh(each, "until [ -e /tmp/done ]; do sleep 0.2; done; sort -u sums"), expected)
end
""")


@pytest.mark.slow
def test_ports_stay_and_old_connections_are_reset(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(TIMEOUT)
        port, rule = free_port(), f"tcp://db.test:5432=127.0.0.1:{server.getsockname()[1]}"
        box = sandbox.start("box", *BUSYBOX, "--allow", rule)
        sandbox("port", "box", f"{port}:8000")
        box.sh("echo page >/tmp/index.html; httpd -p 8000 -h /tmp; "
               "(nc db.test 5432 -e cat; touch /tmp/ended) >/dev/null 2>&1 &")
        connection = server.accept()[0]
        connection.settimeout(TIMEOUT)
        for word in b"a", b"b":
            connection.sendall(word)
            assert connection.recv(1) == word
            sandbox("snapshot", "--replace", "box", "1")
        sandbox("restore", "box", "1")
        wait_until(lambda: box.sh("test -e /tmp/ended", status=None).returncode == 0)
        connection.close()
    assert urllib.request.urlopen(f"http://127.0.0.1:{port}/", timeout=TIMEOUT).read() == b"page\n"

    taken = sandbox.start("taken", *BUSYBOX, "--publish", f"{free_port()}:8000")
    fork(taken, "second")
    assert sandbox.json("port", "taken") != sandbox.json("port", "second") != []


@pytest.mark.slow
def test_the_main_command_carries_on_after_a_restore_and_in_a_fork(sandbox):
    run = sandbox.spawn(AGENTBOX, "run", "--name", "box", *BUSYBOX, "--", "sh", "-c",
                        "n=0; while read -r _; do n=$((n + 1)); echo $n; done; exit 9",
                        stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)

    def step(viewer=run):
        viewer.stdin.write("\n")
        return int(viewer.stdout.readline())

    assert step() == 1
    sandbox("snapshot", "box")
    assert (step(), step()) == (2, 3)
    sandbox("restore", "box", "1")
    assert step() == 2
    sandbox("fork", "box", "copy")
    attach = sandbox.spawn(AGENTBOX, "attach", "copy", stdin=subprocess.PIPE,
                           stdout=subprocess.PIPE, text=True, bufsize=1)
    assert (step(attach), step(attach), step()) == (3, 4, 3)
    run.stdin.close()
    assert run.wait(TIMEOUT) == 9


@pytest.mark.slow
def test_a_full_disk_fails_the_snapshot_and_not_the_box(sandbox):
    if sandbox.host("unshare", "-Urm", "true", status=None).returncode:
        pytest.skip("this kernel allows the tests no namespaces of their own")
    sandbox.state.mkdir(exist_ok=True)
    source = sandbox.policy(PRELUDE + """
local box = agentbox.start { image = "busybox" }
sh(box, COUNTER)
print(fails("ESYS", box.snapshot, box))
same(sh(box, ASK) .. #box:snapshots(), "10")
""", "script.lua")
    result = sandbox.host("unshare", "-Urm", "sh", "-c",
                          f"mount -t tmpfs -o size=16M tmpfs $AGENTBOX_HOME && {AGENTBOX} {source}")
    assert "No space left" in result.stdout


@pytest.mark.slow
def test_a_fork_keeps_its_stored_image_when_the_source_is_gone(sandbox):
    layers = [oci.busybox_layer(), oci.layer(oci.entry("marker", b"image\n"))]
    sandbox("import", oci.Layout(sandbox.root / "app", layers, {}).path)
    box = sandbox.start("box", "--image", "app:v1")
    box.sh(COUNTER + " echo early >early.txt")
    sandbox("export", "box", "--yes")
    box.sh("echo late >late.txt")
    copy = fork(box, "copy")
    sandbox("rm", "--force", "box")
    sandbox("images", "--remove", "app:v1")
    sandbox("prune")
    sandbox("snapshot", "copy")
    sandbox("restore", "copy", "1")
    assert ask(copy) == 1 and changed(copy) == ["late.txt"]
    assert copy.sh("cat /marker; grep -c BEGIN /etc/agentbox/ca.crt").stdout == "image\n1\n"


def test_a_fork_obeys_a_denial_that_was_saved_since(sandbox, web):
    rule = f"site.test:80=127.0.0.1:{web.port}"
    sandbox.start("first", *BUSYBOX, "--allow", rule)
    sandbox.start("second", *BUSYBOX)
    sandbox("allow", "first", "site.test")
    sandbox("deny", "--save", "second", "site.test")
    sandbox("fork", "first", "copy")
    Box(sandbox, "copy").sh("wget -qO- http://site.test/", status=1)
    assert web.requests == []


def test_a_main_command_that_a_restore_brings_back_is_followed(sandbox):
    box = sandbox.start("w", *BUSYBOX, "--no-workspace", "--", "sh", "-c",
                        "touch /tmp/up; until [ -e /tmp/go ]; do sleep 0.1; done; echo end; exit 4")
    wait_until(lambda: box.sh("test -e /tmp/up", status=None).returncode == 0)
    sandbox("snapshot", "w", "t")
    sandbox("stop", "w")
    sandbox("start", "w")
    sandbox("restore", "w", "t")
    box.exec("touch", "/tmp/go", status=None)
    sandbox("wait", "w", status=4)
    assert sandbox("logs", "w").stdout == "end\n"


def test_a_default_shell_outlasts_a_restore(sandbox):
    box = sandbox.start("shell", "--image", "busybox", "--no-workspace")
    shell = sandbox.spawn(AGENTBOX, "exec", "shell", stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          bufsize=0)
    shell.stdin.write(b"echo up\n")
    assert shell.stdout.readline() == b"up\n"
    sandbox("snapshot", "shell", "one")
    sandbox("restore", "--force", "shell", "one")
    shell.communicate(b"exit 7\n")
    assert shell.returncode == 7
    assert box.audit("exec")[-1]["argv"][0] == "/bin/sh"
