"""The set-up phase and its cache."""
import json

import pytest

from sandbox import need, write_files
from unnamed import SMALL

POLICY = """local to = "127.0.0.1:%d"
return {
  allow = { { "agent.test:80", to = to } },
  secrets = { AGENT_KEY = { hosts = { "agent.test" } } },
  volumes = { ["/notes"] = "notes" },
  setup = {
    allow = { { "registry.test:80", to = to } },
    secrets = { TOKEN = { hosts = { "registry.test" } } },
    run = {
      "mkdir -p 'deps/a b' && wget -qO 'deps/a b/pkg' http://registry.test/pkg",
      [[test -z "$AGENT_KEY" && test ! -e /notes && ! wget -qO- http://agent.test/]],
      [[echo "$TOKEN" >~/token; setsid sleep 999 >/dev/null 2>&1 &]],
    },
  },
}"""
ENV = {"TOKEN": "made-up-token", "AGENT_KEY": "made-up-key"}


def run(sandbox, policy, script, *options, **how):
    return sandbox("run", *SMALL, "--policy", policy, *options, "--", "sh", "-c", script, env=ENV,
                   **how)


def downloads(web):
    return sum(path == "/pkg" for _, path, _, _ in web.requests)


def test_setup_has_its_own_network_and_secrets_and_is_cached(sandbox, web):
    sandbox.write({"go.sum": "one", ".gitignore": "deps\n"})
    policy = sandbox.policy(POLICY % web.port)
    first = run(sandbox, policy, """set -e
      cat 'deps/a b/pkg'; test -z "$TOKEN"; test -n "$AGENT_KEY"; test -d /notes
      grep -q . ~/token; cat ~/token; ps >/tmp/ps; if grep 'sleep 99[9]' /tmp/ps; then exit 1; fi
      wget -qO- http://agent.test/; if wget -qO- http://registry.test/pkg; then exit 1; fi
      echo poison >'deps/a b/pkg'; touch ~/poison""", "--name", "first")
    package, placeholder, answer = first.stdout.split()
    assert package == answer == "hello" and placeholder != ENV["TOKEN"] and downloads(web) == 1
    stored = (sandbox.state / "data/boxes/first/http.json").read_text()
    assert list(json.loads(stored)["placeholders"]) == ["AGENT_KEY"] and placeholder not in stored

    second = run(sandbox, policy, """set -e; cat 'deps/a b/pkg'; touch 'deps/a b/mine'
      test -s ~/token; test ! -e ~/poison; test ! -e /.agentbox-setup""")
    assert second.stdout == "hello\n" and "cached result" in second.stderr and downloads(web) == 1


def test_a_result_is_reused_only_while_what_the_setup_read_is_unchanged(sandbox):
    sandbox.write({"go.sum": "one", "src/read": "1\n", "src/unread": "a", "other/file": "a"})
    policy = sandbox.policy("""return { volumes = { ["/workspace/kept"] = "kept" },
      setup = { run = {
      "cat src/read >out; [ ! -e src/extra ] || echo extra >>out; echo ran >>~/runs" } } }""")

    def start(changes):
        sandbox.write(changes)
        result = run(sandbox, policy, "cat out ~/runs", "--rm")
        return result.stdout.split(), "using the cached result" in result.stderr

    assert start({}) == (["1", "ran"], False)
    assert start({"src/read": "2\n"}) == (["2", "ran"], False)
    assert start({"src/unread": "b", "other/new": "b"}) == (["2", "ran"], True)
    assert start({"src/extra": ""}) == (["2", "extra", "ran"], False)


@pytest.mark.slow
def test_npm_ci_stays_cached_after_an_edit_with_its_changes_to_git(sandbox):
    need("npm")
    prepare = "git config core.hooksPath .hooks && mkdir -p .git/hooks && echo hi >.git/hooks/mine"
    package = {"name": "app", "version": "1.0.0"}
    sandbox.write({"package.json": json.dumps({**package, "scripts": {"prepare": prepare}}),
                   "package-lock.json": json.dumps({"lockfileVersion": 3,
                                                    "packages": {"": package}}),
                   "index.js": "1", "src/app.js": "1"})
    sandbox.git("init", "-q")
    sandbox.git("add", ".")
    sandbox.git("commit", "-qm", "First")
    policy = sandbox.policy('return { setup = { run = { "npm ci --offline --no-audit" } } }')
    start = ("run", "--rm", "--policy", policy, "--", "sh", "-c",
             "git config core.hooksPath; cat .git/hooks/mine index.js")
    assert sandbox(*start).stdout == ".hooks\nhi\n1"
    sandbox.write({"index.js": "2", "src/app.js": "2", "src/new.js": ""})
    second = sandbox(*start)
    assert second.stdout == ".hooks\nhi\n2" and "using the cached result" in second.stderr


@pytest.mark.slow
def test_reads_are_known_after_the_kernel_has_forgotten_names(sandbox):
    sandbox.write({"go.sum": "one", "src/read": "1", "src/unread": "1"})
    policy = sandbox.policy("""return { user = "root", setup = { run = {
      "cat src/read >out; sync; echo 2 >/proc/sys/vm/drop_caches" } } }""")
    run(sandbox, policy, "true", "--rm")
    sandbox.write({"src/unread": "2"})
    assert "using the cached result" in run(sandbox, policy, "true", "--rm").stderr
    sandbox.write({"src/read": "2"})
    assert run(sandbox, policy, "cat out", "--rm").stdout == "2"


@pytest.mark.slow
def test_a_read_only_workspace_is_compared_too(sandbox):
    sandbox.write({"go.sum": "one", "read": "1", "unread": "1"})
    policy = sandbox.policy("""return { workspace = { path = "project", read_only = true },
      setup = { run = { "cp read ~" } } }""")
    run(sandbox, policy, "true", "--rm")
    sandbox.write({"unread": "2"})
    assert "using the cached result" in run(sandbox, policy, "true", "--rm").stderr
    sandbox.write({"read": "2"})
    assert run(sandbox, policy, "cat ~/read", "--rm").stdout == "2"


def test_an_untrusted_box_leaves_nothing_in_the_cache(sandbox):
    sandbox.write({"go.sum": "one"})
    policy = sandbox.policy('return { setup = { run = { "cp who ~" } } }')
    sandbox.write({"who": "stranger"})
    assert run(sandbox, policy, "cat ~/who", "--use", "untrusted").stdout == "stranger"
    sandbox.write({"who": "me"})
    assert run(sandbox, policy, "cat ~/who", "--rm").stdout == "me"


def test_a_change_deep_in_a_mount_runs_setup_again(sandbox):
    sandbox.write({"go.sum": "one"})
    write_files(sandbox.root / "lib", {"src/version": "1"})
    policy = sandbox.policy('return { mounts = { ["/lib2"] = "%s" }, setup = { run = { "cat '
                            '/lib2/src/version /proc/sys/kernel/random/uuid >~/got" } } }' %
                            (sandbox.root / "lib"))
    first = run(sandbox, policy, "cat ~/got", "--rm").stdout
    assert first[0] == "1" and run(sandbox, policy, "cat ~/got", "--rm").stdout == first
    (sandbox.root / "lib/src/version").write_text("2")
    assert run(sandbox, policy, "cat ~/got", "--rm").stdout[0] == "2"


@pytest.mark.slow
def test_what_runs_setup_again_and_what_never_does(sandbox, web):
    sandbox.write({"go.sum": "one"})
    policy = sandbox.policy(POLICY % web.port)
    run(sandbox, policy, "true", "--name", "kept")
    write_files(sandbox.root / "other", {"go.sum": "one"})
    run(sandbox, policy, "true", "--rm", "-C", sandbox.root / "other")
    assert downloads(web) == 2
    sandbox.write({"go.sum": "two"})
    run(sandbox, policy, "test -s 'deps/a b/pkg'", "--name", "kept")
    assert downloads(web) == 2
    run(sandbox, policy, "true", "--rm")
    assert downloads(web) == 3


@pytest.mark.slow
def test_a_setup_that_edits_copied_files_is_not_cached(sandbox):
    sandbox.write({"go.sum": "one", "main.go": "old\n"})
    policy = sandbox.policy('return { setup = { run = { "echo more >>main.go" } } }')
    assert "changed files that were copied in" in run(sandbox, policy, "true", "--rm").stderr
    sandbox.write({"main.go": "new\n"})
    assert run(sandbox, policy, "cat main.go", "--rm").stdout == "new\nmore\n"


def test_a_failed_setup_fails_the_start_also_for_a_script(sandbox):
    script = sandbox.policy("""
      require("agentbox").start { image = "busybox", cpus = 1, name = "broken",
        setup = { run = { [[printf 'no \\033 luck\\n'; exit 7]], "echo later" } } }
      print("ready")""", "script.lua")
    result = sandbox(script, status=None)
    assert result.returncode != 0 and result.stdout == ""
    assert "ended with status 7" in result.stderr and "setup | no " in result.stderr
    assert "\033" not in result.stderr and "later" not in result.stderr
    assert sandbox.json("ls") == []


def test_wait_does_not_give_an_earlier_runs_status_for_a_failed_start(sandbox):
    run = "run", "--name", "job", "--image", "busybox", "--no-workspace"
    sandbox(*run, "--", "true")
    assert sandbox.json("wait", "job")["status"] == 0
    sandbox(*run, "--mount", f"{sandbox.project}:/proc/x", "--", "true", status=125)
    assert sandbox.json("wait", "job", status=125)["ended"] == "failed"


@pytest.mark.parametrize("setup, message", [
    ("{}", "setup needs commands"),
    ('{ run = { "x" }, volumes = {} }', "volumes"),
    ('{ run = { "x" }, use = { "gihtub" } }', "policy.lua:1: setup.use[1]"),
    ('{ run = { "x" }, lockfiles = { "../a" } }', "within the workspace"),
])
def test_mistakes(sandbox, setup, message):
    policy = sandbox.policy(f"return {{ setup = {setup} }}")
    assert message in sandbox("explain", "--policy", policy, status=125).stderr


def test_a_secrets_file_is_withheld_from_both_phases(sandbox):
    policy = sandbox.policy("""
      local function from(name) return { hosts = { "a.test" }, from = { file = name } } end
      return { secrets = { A = from "project/own" },
               setup = { run = { "x" }, secrets = { B = from "project/setups" } } }""")
    account = sandbox.json("explain", "--policy", policy)
    for settings in account["settings"], account["setup"]["settings"]:
        assert settings["workspace"]["exclude"] == ["/own", "/setups"]
        assert len(settings["secret_files"]) == 2


def test_the_two_policies_share_restrictions_but_no_grant(sandbox):
    policy = sandbox.policy("""return { use = { "github" }, deny = { "no.test" }, ports = { 80 },
      setup = { run = { "x" }, use = { "github" }, allow = { "registry.test" },
                secrets = { TOKEN = { hosts = { "registry.test" } } } } }""")
    account = sandbox.json("explain", "--policy", policy, "--allow", "a.test", "--ask")
    own, setup = account["settings"], account["setup"]["settings"]
    assert set(own["allow"]) ^ set(setup["allow"]) == {"a.test", "registry.test"}
    assert "TOKEN" in setup["secrets"] and "TOKEN" not in own["secrets"]
    assert (setup["deny"], setup["default"], setup["ports"]) == (["no.test"], "deny", [])
    setup = sandbox.json("explain", "--policy", policy, "untrusted")["setup"]["settings"]
    assert setup["offline"] and setup["secrets"] == {}
