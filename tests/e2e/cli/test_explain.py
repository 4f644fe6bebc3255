"""explain, trust, init and the profile `untrusted`."""
import pytest

from tmux import Tmux
from unnamed import SMALL

POLICY = """return {
  mounts = { ["/docs"] = "~" },
  allow = {
    { "read.test", methods = { "GET" } },
    { "api.test", methods = { "POST" }, paths = { "/v1/*" } },
    "*.wide.test",
  },
}"""


def test_three_heads_and_the_rule_to_tighten(sandbox):
    policy = sandbox.policy(POLICY)
    text = sandbox("explain", "--policy", policy).stdout
    private, content, exits, _, warning = text.split("\n\n")
    assert private.startswith("Private data") and f"at /docs  ({policy}:2)" in private
    assert f"a copy of {sandbox.project}" in private
    assert content.startswith("Untrusted content") and f"GET  ({policy}:4)" in content
    assert exits.startswith("Ways data can leave") and "api.test: uploads" in exits
    assert warning.startswith("Warning") and "*.wide.test" in warning and f"{policy}:6" in warning
    narrower = sandbox.json("explain", "--policy", policy, "--deny", "*.wide.test")
    assert narrower["tighten"]["origin"] == f"{policy}:5"


def test_an_agents_account_is_short_and_points_at_the_users_own_rule(sandbox):
    text = sandbox("explain", "claude").stdout
    assert "#!/bin/sh" not in text and "no effect until 'agentbox login claude'" in text
    assert len(set(lines := text.split("\n\n")[2].splitlines())) == len(lines)
    assert "its profile needs it" in text
    mine = sandbox.policy('return { allow = { { "api.test", paths = { "/v1/*" } } } }')
    assert sandbox.json("explain", "claude", "--policy", mine)["tighten"]["origin"] == f"{mine}:1"


@pytest.mark.parametrize("policy, flags", [
    (POLICY, ["--offline"]),
    ('return { allow = { "*" } }', ["--no-workspace"]),
    ('return { allow = { { "read.test", methods = { "GET" } } } }', []),
])
def test_no_warning_while_one_is_closed(sandbox, policy, flags):
    assert "Warning" not in sandbox("explain", "--policy", sandbox.policy(policy), *flags).stdout


def test_trust_shows_the_grants_and_the_changes_before_it_asks(sandbox):
    sandbox.write({"agentbox.lua": 'return {\n  cpus = 1,\n  allow = { "a.test" },\n}\n'})
    assert "a.test" in sandbox("trust", "--yes").stdout
    edited = 'return {\n  cpus = 1,\n  allow = { "b.test" }, -- \x1b[2K\n}\n'
    sandbox.write({"agentbox.lua": edited})
    attempts = [("Enter", "", 1), ("y Enter", "-- later", 125), ("y Enter", "", 0)]
    for keys, change, status in attempts:
        with Tmux(sandbox, "trust", rows=50, columns=200) as screen:
            shown = screen.expect("[y/N]")
            assert '-    3    allow = { "a.test" }' in shown and "[2K" in shown
            assert '+    3    allow = { "b.test" }' in shown and "cpus = 1" not in shown
            sandbox.write({"agentbox.lua": edited + change})
            screen.press(keys, f"status {status}\n")
        sandbox.write({"agentbox.lua": edited})
        sandbox("check", "https://b.test/", status=125 if status else 0)


def test_trust_records_nothing_when_nobody_can_be_asked(sandbox):
    sandbox.write({"agentbox.lua": 'return { allow = { "a.test" } }'})
    result = sandbox("trust", input="y\n", status=125)
    assert "a.test" in result.stdout and "--yes" in result.stderr
    assert "agentbox trust" in sandbox("check", "https://a.test/", status=125).stderr


def test_trust_hides_no_long_command_link_or_code(sandbox):
    (sandbox.project / "docs").symlink_to(sandbox.root)
    sandbox.write({"agentbox.lua": """if math.random(1 << 60) == 1 then error "seldom" end
        return { mounts = { ["/docs"] = "docs" }, secrets = { KEY = { hosts = { "a.test" },
          from = { command = { "sh", "-c", (" "):rep(2000) .. ("tail"):upper() } } } } }"""})
    shown = sandbox("trust", "--yes").stdout
    assert "TAIL" in shown and f"docs leads to {sandbox.root}" in shown and "seldom" in shown


def test_init_writes_a_trusted_policy_and_replaces_nothing(sandbox):
    sandbox("init")
    sandbox("check", "https://a.test/", status=1)
    path = sandbox.project / "agentbox.lua"
    path.unlink()
    path.symlink_to(sandbox.root / "elsewhere")
    assert "exists already" in sandbox("init", status=125).stderr
    assert not (sandbox.root / "elsewhere").exists()
    sandbox.write({"package.json": "{}", "package-lock.json": "{}", "pom.xml": ""})
    text = sandbox("init", "--print").stdout
    assert 'use = { "maven" }' in text and 'use = { "npm" },\n    run = { "npm ci" }' in text


def test_an_untrusted_box_gets_and_leaves_nothing(sandbox, web):
    sandbox.write({"agentbox.lua": 'error("the project\'s policy ran")'})
    mine = sandbox.policy('return { volumes = { ["/v"] = { "v", shared = true } } }')
    assert "cannot sync" in sandbox("run", "untrusted", "--sync", status=125).stderr
    assert sandbox.json("explain", "untrusted", "--policy", mine)["settings"]["volumes"] == {}
    sandbox("run", "untrusted", *SMALL, "--allow", f"a.test=127.0.0.1:{web.port}", "--secret",
            "KEY@a.test", "--", "sh", "-c", 'touch new && test -z "$KEY" && ! wget http://a.test/',
            env={"KEY": "made-up"})
    assert sandbox.json("ls") == [] and not web.requests and not (sandbox.project / "new").exists()
