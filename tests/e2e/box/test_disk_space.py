"""What removed boxes keep, how they come back, and what `df` and `prune` make of the rest."""
import os
import shutil
import time

import pytest

from sandbox import AGENTBOX, PIPES, Box, is_alive, wait_until

BUSYBOX = ("--image", "busybox")
EMBEDDER = """
local agentbox = require "agentbox"
local function start(workspace)
  return agentbox.start { image = "busybox", workspace = workspace }
end
local bare, idle, busy = start(), start({ path = "." }), start({ path = "." })
busy:exec { "sh", "-c", "echo kept >work; sync" }
print(busy.name) io.stdout:flush()
agentbox.sleep(600)
"""


def discard_work(sandbox, text, **how):
    return sandbox("run", "--rm", *BUSYBOX, "--", "sh", "-c", f"echo {text} >work", **how)


def removed_ids(sandbox):
    return [box["id"] for box in sandbox.json("ls", "--removed")]


def age(paths, days):
    for path in paths:
        os.utime(path, (time.time() - days * 86400,) * 2)


def du(sandbox, *folders):
    lines = sandbox.host("du", "-sc", "--block-size=1", *folders).stdout.splitlines()
    return int(lines[-1].split()[0])


def test_a_box_with_no_work_leaves_only_its_log(sandbox):
    sandbox.write({"a.txt": "one\n"})
    sandbox("run", "--rm", *BUSYBOX, "--", "echo", "first")
    sandbox("run", *BUSYBOX, "--", "echo", "second")
    assert not [path for kind in ("boxes", "removed", "held")
                for path in sandbox.state.glob(f"data/{kind}/*")]

    first, second = sandbox.json("audit", "--list", "project")
    assert "echo first" in sandbox("audit", "--list").stdout
    assert "echo first" in sandbox("audit", first["id"][:8]).stdout
    assert "echo second" in sandbox("audit").stdout
    assert sandbox.json("prune")["logs"] == 0
    age([first["path"]], 31)
    age([second["path"]], 3)
    assert sandbox.json("prune", "--dry-run")["logs"] == 1 and os.path.exists(first["path"])
    assert sandbox.json("prune")["logs"] == 1 and not os.path.exists(first["path"])
    assert sandbox.json("prune", "--older-than", "4d")["logs"] == 0
    assert sandbox.json("prune", "--older-than", "2d")["logs"] == 1


def test_each_removed_box_can_be_recovered_or_deleted(sandbox):
    for text in "first", "second", "third":
        discard_work(sandbox, text)
    first, second, third = removed_ids(sandbox)
    assert "--yes" in sandbox("prune", "--older-than", "0").stderr
    assert sandbox.json("prune", "--yes", "--dry-run")["freed"] > 0
    assert sandbox.json("prune", "--yes", "--older-than", "1h")["deleted"] == []
    assert "--force" in sandbox("rm", second, status=125).stderr
    assert removed_ids(sandbox) == [first, second, third]

    sandbox("recover", first[:8])
    assert "as project-2" in sandbox("recover", "project").stderr
    assert "+first" in sandbox("diff", "project").stdout
    assert Box(sandbox, "project-2").sh("cat work").stdout == "third\n"
    assert "echo third" in sandbox("audit", "project-2").stdout
    sandbox("rm", "--force", "--removed", "project")
    assert removed_ids(sandbox) == [] and sandbox.names() == ["project", "project-2"]

    sandbox("export", "project", "--yes")
    assert "kept project-2" in sandbox("rm", "--all", status=125).stderr
    assert sandbox.names() == ["project-2"]
    sandbox("rm", "--all", "--force")
    assert sandbox.names() == []
    sandbox("rm", "--all")


def test_removed_boxes_share_a_cap_that_spares_the_newest(sandbox):
    sandbox.write({"blob": os.urandom(4 << 20)})
    discard_work(sandbox, "first")
    [first] = sandbox.json("ls", "--removed")
    room_for_two = {"AGENTBOX_REMOVED_MAX_MIB": str(first["size"] * 5 // 2 >> 20)}
    discard_work(sandbox, "second", env=room_for_two)
    oldest, second = removed_ids(sandbox)
    assert oldest == first["id"]
    assert oldest in discard_work(sandbox, "third", env=room_for_two).stderr
    assert len(removed_ids(sandbox)) == 2 and removed_ids(sandbox)[0] == second
    discard_work(sandbox, "fourth", env={"AGENTBOX_REMOVED_MAX_MIB": "1"})
    [newest] = removed_ids(sandbox)
    assert "fourth" in sandbox("audit", newest).stdout

    usage = sandbox.json("df")
    kinds = {kind["kind"]: kind for kind in usage["kinds"]}
    assert usage["size"] == sum(kind["size"] for kind in usage["kinds"])
    assert kinds["removed"]["size"] == du(sandbox, sandbox.state / "data/removed")
    assert kinds["removed"]["how"] == "agentbox prune --only removed --yes"
    own_cache = {"AGENTBOX_CACHE": str(sandbox.state / "data/cache")}
    assert sandbox.json("df", env=own_cache)["size"] == du(
        sandbox, *filter(os.path.exists, [sandbox.state / "data", sandbox.state / "config"]))
    freed = sandbox.json("prune", "--yes", env=own_cache)["freed"]
    assert freed == kinds["removed"]["reclaimable"] > 8 << 20 and removed_ids(sandbox) == []


def test_the_advice_of_df_frees_its_own_row_and_no_other(sandbox):
    sandbox("run", "--rm", *BUSYBOX, "--", "true")
    discard_work(sandbox, "precious")
    cache = sandbox.root / "cache"
    for name in "templates/new", "setup/new":
        (cache / name).parent.mkdir(parents=True)
        (cache / name).write_text("cached")
    own = {"env": {"AGENTBOX_CACHE": str(cache)}}
    rows = [row for row in sandbox.json("df", **own)["kinds"] if "how" in row]
    assert {"logs", "removed", "templates", "setup"} <= {row["kind"] for row in rows}
    for row in sorted(rows, key=lambda row: row["kind"] == "removed"):
        assert len(removed_ids(sandbox)) == 1
        result = sandbox.json(*row["how"].split()[1:], **own)
        assert {entry["kind"] for entry in result["deleted"]} == {row["kind"]}
        assert result["freed"] == row["reclaimable"]
    assert "no kind 'log'" in sandbox("prune", "--only", "log", status=125).stderr


def test_ignored_output_does_not_push_out_removed_work(sandbox):
    sandbox.write({".gitignore": "out\n", "blob": os.urandom(4 << 20)})
    discard_work(sandbox, "first")
    [first] = sandbox.json("ls", "--removed")
    room_for_two = {"AGENTBOX_REMOVED_MAX_MIB": str(first["size"] * 5 // 2 >> 20)}
    discard_work(sandbox, "second", env=room_for_two)
    sandbox("run", "--rm", *BUSYBOX, "--", "sh", "-c", "head -c 9000000 /dev/urandom >out",
            env=room_for_two)
    assert len(removed_ids(sandbox)) == 3


@pytest.mark.slow
def test_a_box_in_doubt_stays_recoverable(sandbox):
    sandbox.write({"a.txt": "one\n"})
    for name in "crashed", "saved":
        run = sandbox.spawn_ready("run", "--rm", "--name", name, *BUSYBOX, "--",
                                  "sh", "-c", "echo ready; exec sleep 600")
        if name == "crashed":
            os.kill(Box(sandbox, name).inspect()["machine"]["pid"], 9)
        else:
            sandbox("snapshot", name)
            run.terminate()
        run.wait()
    assert sandbox.names("--removed") == ["crashed", "saved"]


@pytest.mark.slow
def test_the_boxes_of_a_killed_embedder_go_once_they_hold_no_work(sandbox):
    embedder = sandbox.spawn(AGENTBOX, sandbox.policy(EMBEDDER, "embedder.lua"), text=True, **PIPES)
    busy = embedder.stdout.readline().strip()
    vmms = [box["machine"]["pid"] for box in sandbox.json("ls")]
    sandbox("prune")
    assert len(sandbox.names()) == 3
    embedder.kill()
    wait_until(lambda: embedder.poll() and not any(map(is_alive, vmms)))

    assert len(sandbox.json("prune", "--dry-run")["deleted"]) == 2 and len(sandbox.names()) == 3
    sandbox("prune", "--yes")
    assert sandbox.names() == [busy] and removed_ids(sandbox) == []
    sandbox("export", busy, "--yes")
    assert (sandbox.project / "work").read_text() == "kept\n"
    # Any new box does it too.
    sandbox.start("later", *BUSYBOX)
    wait_until(lambda: sandbox.names() == ["later"])


def test_prune_takes_what_old_caches_and_deleted_projects_left(sandbox):
    policy = sandbox.policy('return { volumes = { ["/data"] = "data" } }')
    sandbox("run", "--name", "box", *BUSYBOX, "--policy", policy, "--", "touch", "new")
    sandbox("export", "box", "--yes")
    sandbox("rm", "box")
    cache = sandbox.root / "cache"
    for name in "templates/old", "templates/new", "setup/old", "setup/new", "lookups/old":
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cache / name).write_text("cached")
    age(cache.glob("*/old"), 40)

    def prune(*options):
        result = sandbox.json("prune", *options, env={"AGENTBOX_CACHE": str(cache)},
                              cwd=sandbox.home)
        return sorted(entry["kind"] for entry in result["deleted"] if entry["kind"] != "logs")

    assert prune() == ["lookups", "setup", "templates"]
    assert prune("--yes", "--older-than", "0") == []
    assert prune("--cache") == ["setup", "templates"]
    shutil.rmtree(sandbox.project)
    assert prune("--yes") == []
    assert prune("--older-than", "0") == ["journals"]
    assert prune("--older-than", "0", "--yes") == ["volumes"]
