"""Profiles that are written from a box's traffic."""
import json

import pytest

from tmux import Tmux
from unnamed import SMALL, AnyHost

WORK = """set -e
wget -qO- http://docs.test/guide/intro; wget -qO- http://docs.test/items/17/notes
wget -qO- --post-data x http://api.test/v1/events
"""


@pytest.fixture(scope="module")
def learned(module_sandbox):
    """The sandbox after one learning run, the mock, the profile's path and the run's stderr."""
    sandbox, internet = module_sandbox, AnyHost()
    sandbox.write({"private.txt": "x"})
    policy = sandbox.policy("""return {
      allow = { { "read.test", methods = { "GET" } } }, deny = { "banned.test" } }""")
    path = sandbox.root / "learned.lua"
    script = WORK + """test ! -e /workspace/private.txt
      if wget -qO- --post-data x http://read.test/; then exit 1; fi
      if wget -qO- http://banned.test/; then exit 1; fi"""
    result = sandbox("run", *SMALL, "--name", "pupil", "--policy", policy, "--learn", path, "--",
                     "sh", "-c", script, env=internet.env)
    yield sandbox, internet, path, result.stderr
    internet.close()


def allows(sandbox, path, url, method="GET"):
    return sandbox("check", "--policy", path, "-X", method, url, status=None).returncode == 0


def replace_log(sandbox, *records):
    log = sandbox.json("inspect", "pupil")["log"]
    with open(log, "w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def request(host, path, method="GET", verdict="allow", rule="learn"):
    return {"kind": "request", "verdict": verdict, "rule": rule, "host": host, "port": 443,
            "method": method, "path": path}


def test_learning_is_loud_and_widens_no_rule(learned):
    sandbox, internet, path, stderr = learned
    assert "WARNING: LEARNING" in stderr and f"wrote {path}" in stderr
    assert set(internet.hosts()) == {"docs.test", "api.test"}
    assert allows(sandbox, path, "http://docs.test/items/99/notes")
    assert allows(sandbox, path, "http://api.test/v1/events", "POST")
    for url, method in [("docs.test/guide/intro", "POST"), ("docs.test/admin", "GET"),
                        ("read.test/", "POST"), ("banned.test/", "GET")]:
        assert not allows(sandbox, path, "http://" + url, method)
    assert sandbox("learn", "pupil").stdout == path.read_text()


def test_the_same_work_passes_and_an_unseen_host_does_not(learned):
    sandbox, internet, path, _ = learned
    sandbox("run", *SMALL, "--no-workspace", "--name", "again", "--policy", path, "--", "sh", "-c",
            WORK + "wget -qO- http://unseen.test/", env=internet.env, status=1)
    denied = sandbox("audit", "again", "--denied", "--json").stdout.splitlines()
    assert {json.loads(line)["host"] for line in denied} == {"unseen.test"}

    output = sandbox.root / "asked.lua"
    with Tmux(sandbox, "learn", "again", "-o", str(output)) as screen:
        screen.expect("Blocked (1 of 1): unseen.test")
        screen.press("a Enter", "status 0")
    assert allows(sandbox, output, "http://unseen.test/")
    assert '-- "unseen.test", -- was blocked' in sandbox("learn", "again").stdout


@pytest.mark.parametrize("before", [
    '-- mine\nreturn { cpus = 3, deny = { "no.test" } }',
    '\ufeffreturn {\r\n  allow = { -- "}"\r\n    "mine.test"\r\n  }, cpus = 3,\r\n'
    '  deny = { "no.test" }, setup = { run = { "return { allow = {" }, allow = {} },\r\n}\r\n',
    'local function f() return { allow = {} } end\n--[[ return { ]]\n'
    'return { ["allow"] = {"mine.test"}, cpus = 3, deny = { "no.test" } }',
])
def test_merging_keeps_the_users_edits(learned, before):
    sandbox = learned[0]
    replace_log(sandbox, request("new.test", "/a"), request("no.test", "/"))
    path = sandbox.root / "mine.lua"
    path.write_bytes(before.encode())
    path.chmod(0o600)
    sandbox("learn", "pupil", "-o", path)
    assert path.stat().st_mode & 0o777 == 0o600
    after = path.read_bytes()
    remaining = iter(after)
    assert all(byte in remaining for byte in before.encode())
    assert allows(sandbox, path, "https://new.test/a") and after.count(b"no.test") == 1
    assert sandbox.json("explain", "--policy", path)["settings"]["cpus"] == 3
    assert "already allows" in sandbox("learn", "pupil", "-o", path).stderr
    assert path.read_bytes() == after


@pytest.mark.parametrize("before", ["local t = {}\nreturn t", "return { alow = {} }"])
def test_a_file_that_cannot_be_added_to_is_left_alone(learned, before):
    sandbox = learned[0]
    path = sandbox.policy(before, "odd.lua")
    assert "cannot add to" in sandbox("run", "--learn", path, "--", "true", status=125).stderr
    assert open(path).read() == before


def test_the_guests_text_stays_data(learned):
    sandbox = learned[0]
    paths = ['/a"},},mounts={x="y"}--', "/b/]]\\", "/c/**", "/d/\u202e"]
    replace_log(sandbox, *[request("odd.test", path) for path in paths], request("*", "/"),
                request("x.test=127.0.0.1", "/"), request("y.test", "/", method='GET"'))
    text = sandbox("learn", "pupil").stdout
    path = sandbox.policy(text, "data.lua")
    assert text.isascii()
    settings = sandbox.json("explain", "--policy", path)["settings"]
    assert settings["allow"] == ["odd.test:443"] and settings["mounts"] == {}
    assert all(allows(sandbox, path, "https://odd.test" + each) for each in paths)
    assert not allows(sandbox, path, "https://odd.test/c/d/e")


def test_profiles_stand_in_for_their_hosts_and_many_paths_stay_short(learned):
    sandbox = learned[0]
    replace_log(sandbox, request("github.com", "/acme/app/info/refs"),
                *[request("cdn.test", f"/pkg/name{n}/file") for n in range(500)],
                {"kind": "connect", "verdict": "allow", "rule": "learn", "protocol": "tcp",
                 "host": "db.test", "port": 5432},
                {"kind": "box", "event": "setup"}, request("registry.test", "/"))
    text = sandbox("learn", "pupil").stdout
    assert '"github",' in text and '"/pkg/**"' in text and '"tcp://db.test:5432"' in text
    assert "github.com" not in text and "registry.test" not in text
    assert len(text.splitlines()) < 16


def test_learning_runs_no_tool_of_the_project(learned):
    sandbox = learned[0]
    replace_log(sandbox, request("new.test", "/a"))
    sandbox.write({"bin/npm": f"#!/bin/sh\ntouch {sandbox.root}/ran\n",
                   "agentbox.lua": 'return { use = { "npm" } }'})
    (sandbox.project / "bin/npm").chmod(0o755)
    result = sandbox("learn", "pupil", "-o", sandbox.project / "agentbox.lua", cwd=sandbox.home,
                     env={"PATH": f"{sandbox.project}/bin:{sandbox.env['PATH']}"})
    (sandbox.project / "agentbox.lua").unlink()
    assert "run 'agentbox trust'" in result.stderr and not (sandbox.root / "ran").exists()
