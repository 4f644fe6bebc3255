"""What each release stored still opens. stored_state.py makes the fixtures."""
import time

import pytest

from sandbox import SOURCE, Box
from stored_state import PinnedSandbox

FIXTURES = sorted((SOURCE / "tests" / "fixtures").glob("*.tar.zst"))
pytestmark = pytest.mark.isolated


@pytest.fixture(params=FIXTURES, ids=lambda path: path.name.removesuffix(".tar.zst"))
def stored(request, tmp_path):
    sandbox = PinnedSandbox(tmp_path / "root")
    sandbox.host("tar", "-xf", request.param, "-C", "/srv")
    yield sandbox
    sandbox.close()


def test_trust_rules_profiles_and_logins(stored):
    for host, status in ("mine", 0), ("a.saved", 0), ("not.saved", 1), ("other", 1):
        stored("check", f"https://{host}.test/", status=status)
    for path, status in ("page", 0), ("other", 1):
        stored("check", "--policy", "/srv/home/learned.lua", f"http://seen.test/{path}",
               status=status)
    assert [login["hosts"] for login in stored.json("login")] == [["api.test"]]


def test_a_stopped_box_with_its_logs_work_and_journal(stored):
    assert {(box["name"], box["state"]) for box in stored.json("ls")} == {
        ("kept", "stopped"), ("built", "stopped")}
    assert stored("logs", "kept").stdout == "printed\n"
    stored("wait", "kept", status=3)
    assert "exported" in stored("audit", "kept").stdout
    assert "seen.test" in stored("learn", "kept").stdout
    assert "unexported" in stored("rm", "kept", status=125).stderr

    stored("export", "kept", "--branch", "work")
    assert stored.git("log", "--format=%s", "work") == "Work\nAdd files\n"
    stored("export", "kept", "--yes")
    assert (stored.project / "unexported").read_text() == "new\n"
    stored("undo")
    stored("undo")
    assert stored.git("status", "--short") == ""


@pytest.mark.parametrize("tag, volume", [("stopped", "volume"), ("running", "early")])
def test_snapshots_volumes_placeholders_and_names(stored, tag, volume):
    assert {entry["name"] for entry in stored.json("volumes")} == {"data", "common"}
    assert {entry["tag"]: entry["memory"] for entry in stored.json("snapshots", "kept")} == {
        "running": True, "stopped": False}
    stored("restore", "--force", "kept", tag)
    said = Box(stored, "kept").sh("""test "$KEY" = "$(cat ~/placeholder)" &&
        cat exported unexported /data/file /common/file && getent hosts 198.18.1.1""").stdout
    assert said.split() == ["new", "old", volume, "early", "198.18.1.1", "seen.test"]


def test_a_box_gets_the_users_commits(stored):
    stored.commit({"mine": "1\n"}, "Mine")
    assert "host/" in stored("refresh", "kept").stderr
    said = stored("exec", "kept", "--", "sh", "-c",
                  "git rebase -q --autostash host/HEAD; git log -2 --format=%s; cat mine")
    assert said.stdout == "Work\nMine\n1\n"


def test_what_was_undone_is_not_synced(stored):
    stored("run", "--name", "kept", "--sync", "--", "true")
    assert (stored.project / "unexported").read_text() == "new\n"
    assert not (stored.project / "undone").exists()


def test_images_and_what_builds_cached(stored):
    script = "cd /; /tools/busybox cat greeting copied created"
    stored("start", "built")
    assert Box(stored, "built").exec("/tools/busybox", "sh", "-c", script).stdout == (
        "hello\ncopied\nonce\n")
    assert "COPY copied / (cached)" in stored("build", "/srv/built").stderr
    assert "remembered" in stored.run_with_a_cache_mount("cat /cache/file")


def test_a_removed_box_its_sync_and_its_setup(stored):
    # Both are kept for a week, so they are made young again.
    [removed] = stored.state.glob("data/removed/*")
    removed.rename(removed.with_name(f"{int(time.time()) + 3600}-{removed.name.split('-')[1]}"))
    [old] = (stored.root / "setups").iterdir()
    for earlier in stored.setups.glob(old.name.split("-")[0] + "-*"):  # the cache outlives a test
        earlier.unlink()
    stored.host("cp", "-rT", "/srv/setups", stored.setups)

    stored("recover", "synced")
    assert Box(stored, "synced").sh("cat ~/note").stdout == "synced\n"
    assert stored.json("undo", "-C", "/srv/synced")["sync"]
    assert not (stored.root / "synced/file").exists()
    again = stored("run", "--rm", "-C", "/srv/synced", "--policy", "/srv/home/setup.lua", "--",
                   "sh", "-c", "cat ~/installed")
    # That result does not say what its set-up read, so it may be stale, and a new one replaces it.
    assert again.stdout == "installed\n" and "cached result" not in again.stderr
    assert not (stored.setups / old.name).exists()
