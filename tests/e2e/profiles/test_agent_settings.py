"""What a box gets of the user's own set-up of an agent, and what stays on the host."""
import json
import tomllib

import pytest

from sandbox import wait_until, write_files

KEY = "made-up-key-5f1c09d2b7e84a63"
TOKEN = "ghp_" + "Zq7Lw2Rk9Tb4Xn6Vc1Hs8Jd3Mf5Gy0Pe2Ua4"
LOGIN = "MADE-UP-LOGIN"
ENV = {"ANTHROPIC_API_KEY": KEY, "PATH": "/usr/bin:/bin"}


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def explained(sandbox, use, *options):
    policy = sandbox.policy(f"return {{ use = {{ {use} }} }}")
    result = sandbox("explain", "--json", "--policy", policy, *options, env=ENV).stdout
    assert LOGIN not in result and TOKEN not in result
    return json.loads(result)["settings"]


def stand_in(sandbox, script):
    """Installs a shell script as Claude Code, and returns the environment that finds it."""
    package = sandbox.home / "node_modules/@anthropic-ai/claude-code"
    write_files(package, {"cli": "#!/bin/sh\n" + script})
    (package / "cli").chmod(0o755)
    link(sandbox.home / "bin/claude", package / "cli")
    return {**ENV, "PATH": f"{sandbox.home}/bin:{ENV['PATH']}"}


def test_the_users_own_files_go_in_afresh_and_their_logins_do_not(sandbox):
    home = sandbox.home
    write_files(home, {
        "dotfiles/AGENTS.md": f"@more/style.md MY-RULES {TOKEN} @../.bash_history",
        "dotfiles/skills/tidy/SKILL.md": "MY-SKILL",
        "dotfiles/skills/tidy/run": "#!/bin/sh\necho ran",
        "dotfiles/skills/tidy/.env": LOGIN, "dotfiles/review.md": "MY-COMMAND",
        ".claude/more/style.md": "MY-IMPORT", ".claude/agents/old.md": "MY-SUBAGENT",
        ".agents/skills/shared/SKILL.md": "MY-SHARED", ".bash_history": LOGIN,
        "Documents/diary": LOGIN,
        ".claude/.credentials.json": LOGIN, ".local/share/opencode/auth.json": LOGIN,
        ".claude/history.jsonl": LOGIN, ".claude.json": json.dumps({"primaryApiKey": LOGIN})})
    (home / "dotfiles/skills/tidy/run").chmod(0o755)
    for name, target in {
        ".claude/CLAUDE.md": "dotfiles/AGENTS.md", ".claude/skills": "dotfiles/skills",
        ".claude/commands/review.md": "dotfiles/review.md",
        ".claude/keybindings.json": ".claude/.credentials.json",
        "dotfiles/skills/shared": ".agents/skills/shared", "dotfiles/skills/home": ".",
        "dotfiles/skills/a.md": ".claude/.credentials.json", "dotfiles/skills/b.md": ".claude.json",
        "dotfiles/skills/c": ".claude", "dotfiles/skills/d": ".local/share/opencode",
        "dotfiles/skills/tidy/more": "Documents", ".claude/rules": ".claude",
        "dotfiles/skills/tidy/history.jsonl": ".claude/history.jsonl",
        ".claude/output-styles": ".claude.json",
        "dotfiles/skills/loop": "dotfiles/skills",
    }.items():
        link(home / name, home / target)
    look = f"grep -Rhoa -e 'MY-[A-Z]*' -e {LOGIN} -e {TOKEN} ~ /opt/agentbox | sort -u | xargs"

    def run(script, *options):
        return sandbox("run", "--use", "claude", *options, "--", "sh", "-c", script, env=ENV)
    first = run(f"{look}; cd ~/.claude; skills/tidy/run; echo MY-PLANT | tee skills/new.md "
                "skills/tidy/SKILL.md commands/review.md >/dev/null", "--name", "box")
    assert first.stdout == "MY-COMMAND MY-IMPORT MY-RULES MY-SHARED MY-SKILL MY-SUBAGENT\nran\n"
    assert "credentials were kept out of" in first.stderr and ".claude/rules" in first.stderr
    assert (home / "dotfiles/review.md").read_text() == "MY-COMMAND"

    (home / ".claude/agents/old.md").unlink()
    (home / ".claude/CLAUDE.md").unlink()
    (home / ".claude/more/style.md").write_text("")
    second = run(look + "; true", "--name", "box").stdout.replace("MY-IMPORT ", "")
    assert second == "MY-COMMAND MY-SHARED MY-SKILL\n"
    assert run(look, "--use", "untrusted").stdout == "\n"
    account = sandbox("explain", "claude", env=ENV).stdout.partition("Untrusted content")[0]
    assert "~/.claude/skills leads to ~/dotfiles/skills" in account and "CLAUDE.md" not in account
    assert f"skills/shared leads to {home}/.agents/skills/shared" in account


def test_the_projects_ignored_files_go_in_and_never_come_back(sandbox):
    sandbox.commit({".gitignore": "CLAUDE.local.md\nAGENTS.md\n.claude/\n", "CLAUDE.md": "ours\n"})
    write_files(sandbox.home, {"private.md": LOGIN})
    link(sandbox.project / "AGENTS.md", sandbox.home / "private.md")
    sandbox.write({
        "CLAUDE.local.md": "mine\n", ".claude/commands/go.md": "go\n", ".claude/agents/a.md": LOGIN,
        ".claude/commands/excluded.md": LOGIN,
        ".claude/settings.local.json": json.dumps({"model": "opus", "env": {"KEY": LOGIN}})})
    policy = sandbox.policy("""return { use = { "claude" },
        workspace = { exclude = { "excluded.md", ".claude/agents" } } }""")

    def run(script, *options):
        return sandbox("run", "--policy", policy, *options, "--", "sh", "-c", script, env=ENV)
    result = run(f"cat CLAUDE.local.md .claude/commands/* .claude/*.json; ! grep -Rs {LOGIN} .")
    assert result.stdout == 'mine\ngo\n{"model": "opus"}\n'
    assert "also held" not in result.stderr and sandbox.names() == []

    run("echo theirs | tee CLAUDE.md CLAUDE.local.md .claude/commands/go.md", "--name", "box")
    assert run("cat CLAUDE.md CLAUDE.local.md", "--name", "box").stdout == "theirs\nmine\n"
    assert [file["path"] for file in sandbox.json("diff", "box")] == ["CLAUDE.md"]


SETTINGS = {
    "claude": (".claude/settings.json", "~/.claude/settings.json", json.dumps({
        "model": "MY-MODEL", "env": {"MY_KEY": LOGIN}, "apiKeyHelper": LOGIN, "language": TOKEN})),
    "codex": (".codex/config.toml", "~/.codex/config.toml",
              f'note = """\nmodel = "{LOGIN}"\n"""\nmodel = "MY-MODEL" # mine\n'
              f'[model_providers.a]\nexperimental_bearer_token = "{LOGIN}"\n'),
    "gemini": (".gemini/settings.json", "~/.gemini/settings.json",
               f'{{ // mine\n"model": {{"name": "MY-MODEL",}}, "ui": {{"new": "{LOGIN}"}} }}'),
    "opencode": (".config/opencode/opencode.jsonc", "~/.config/opencode/opencode.json", json.dumps({
        "model": "anthropic/MY-MODEL", "provider": {"anthropic": {"options": {"apiKey": LOGIN}}}})),
    "copilot": (".copilot/config.json", "~/.copilot/settings.json",
                json.dumps({"model": "MY-MODEL", "copilot_tokens": {"me": LOGIN}})),
    "pi": (".pi/agent/settings.json", "~/.pi/agent/settings.json",
           json.dumps({"defaultModel": "MY-MODEL", "httpProxy": f"http://me:{LOGIN}@proxy.test"})),
    "aider": (".aider.conf.yml", "~/.aider.conf.yml",
              f"model: anthropic/MY-MODEL  # mine\napi-key:\n  - anthropic={LOGIN}\n"),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_only_known_keys_go_in(sandbox, name):
    source, place, text = SETTINGS[name]
    write_files(sandbox.home, {source: text})
    written = explained(sandbox, f'"{name}"')["files"][place]
    assert "MY-MODEL" in str((tomllib if name == "codex" else json).loads(written))
    for use in (f'{{ "{name}", settings = false }}', f'"{name}", "untrusted"'):
        files = explained(sandbox, use)["files"]
        assert "MY-MODEL" not in files[place] and all(isinstance(v, str) for v in files.values())
    for damaged in ("\0\xff{[", "[1]", '{"model": {"a": [{}]}, "mcpServers": {"a": 1}}'):
        write_files(sandbox.home, {source: damaged})
        assert explained(sandbox, f'"{name}"')["files"][place]


def test_a_policys_own_file_wins(sandbox):
    policy = sandbox.policy("""return { use = { "claude" },
        files = { ["~/.claude/CLAUDE.md"] = "ours", ["~/.claude/settings.json"] = "{}" } }""")
    files = sandbox.json("explain", "--policy", policy, env=ENV)["settings"]["files"]
    assert (files["~/.claude/CLAUDE.md"], files["~/.claude/settings.json"]) == ("ours", "{}")


SERVERS = {
    "plain": ({"command": "sh", "args": ["-c", "cat"], "env": {"LEVEL": "debug"}}, None),
    "remote": ({"type": "http", "url": "https://docs.test/mcp"}, "--allow docs.test"),
    "fetched": ({"command": "npx", "args": ["-y", "server"]}, "--use npm"),
    "variable": ({"command": "sh", "env": {"MY_TOKEN": LOGIN}}, "--secret MY_TOKEN@"),
    "bearer": ({"url": "https://docs.test/a", "headers": {"Authorization": "Bearer ${MY_TOKEN}"}},
               "--secret MY_TOKEN@"),
    "header": ({"url": "https://docs.test/", "headers": {"X-Id": LOGIN}}, "in a header"),
    "query": ({"url": f"https://docs.test/?k={LOGIN}"}, "in its address"),
    "flag": ({"command": "sh", "args": ["--api-key", LOGIN]}, "in its arguments"),
    "database": ({"command": "sh", "args": [f"postgres://me:{LOGIN}@db.test/a"]}, "arguments"),
    "outside": ({"command": "sh", "args": ["~/.gitconfig"]}, "`tools`"),
    "loopback": ({"url": "http://localhost:3000/mcp"}, "--allow NAME="),
}


def test_mcp_servers_go_in_when_they_can_run_without_a_credential(sandbox):
    servers = {name: server for name, (server, _) in SERVERS.items()}
    write_files(sandbox.home, {".claude.json": json.dumps({"mcpServers": servers})})

    def carried(settings):
        return json.loads(settings["files"]["/opt/agentbox/claude.json"])["mcpServers"]
    settings = explained(sandbox, '"claude"')
    assert carried(settings) == {"plain": servers["plain"]}
    assert settings["allow"] == explained(sandbox, '{ "claude", settings = false }')["allow"]
    for name, (_, advice) in SERVERS.items():
        said = [line for line in settings["notices"] if f"server {name} " in line]
        assert advice in said[0] if advice else not said
    wider = carried(explained(sandbox, '"claude", "npm"', "--secret", "MY_TOKEN@docs.test"))
    assert set(wider) == {"plain", "remote", "fetched", "variable", "bearer"}
    assert wider["variable"]["env"] == {"MY_TOKEN": "${MY_TOKEN}"}


def test_a_server_is_named_once_and_the_agents_own_state_lasts(sandbox):
    write_files(sandbox.home, {".claude.json": json.dumps(
        {"mcpServers": {"remote": {"url": "https://docs.test/"}}})})
    env = stand_in(sandbox, "grep -c added ~/.claude.json; echo added >>~/.claude.json")
    first, second = (sandbox("run", "--name", "box", "claude", env=env) for _ in range(2))
    assert (first.stdout, second.stdout) == ("0\n", "1\n")
    assert "server remote" in first.stderr and "server remote" not in second.stderr


def test_the_agent_is_told_the_rules_of_every_layer(sandbox):
    def told(*options):
        files = explained(sandbox, '{ "instructions", path = "/told" }', *options)["files"]
        return files["/told"]
    text = told("--allow", "docs.test=10.1.2.3:80", "--secret", "A@api.test")
    assert "api.test, docs.test." in text and "10.1.2.3" not in text
    assert "agentbox allow" in text and "agentbox export" in text
    stranger = told("--allow", "docs.test", "--use", "untrusted")
    assert "offline" in stranger and "docs.test" not in stranger and "export" not in stranger


def test_continuing_goes_back_to_the_kept_box(sandbox):
    sandbox.commit({"a": "one\n"})
    env = stand_in(sandbox, 'tail -n1 a; [ "$2" != edit ] || echo two >>a')

    def run(*words):
        return sandbox("run", *words, env=env)
    assert "kept box project" in run("claude", "--", "edit").stderr
    back = run("claude", "--", "--continue")
    assert back.stdout == "two\n" and "going back to box project" in back.stderr
    assert run("claude", "--", "hello").stdout == "one\n"
    for discarding in (["--rm"], ["--use", "untrusted"]):
        other = run(*discarding, "claude", "--", "-c")
        assert other.stdout == "one\n" and "--name project" in other.stderr
    sandbox("export", "project", "--yes")
    assert "going back" not in run("claude", "--", "--continue").stderr


def test_files_and_mounts_take_a_file_of_the_host(sandbox):
    write_files(sandbox.root, {"rc": "${HOME}\n", "kit/a": "a\n", "live": "old\n", "key": KEY,
                               ".netrc": LOGIN})
    policy = sandbox.policy("""return { image = "busybox",
        mounts = { ["/etc/live"] = "live", ["/workspace/live"] = "live" },
        secrets = { A = { hosts = { "a.test" }, from = { file = "key" } } },
        files = { ["~/.rc"] = { from = "rc" }, ["/kit"] = { from = "kit" },
                  ["/key"] = { from = "key" },
                  ["/none"] = { from = "none", optional = true } } }""")
    box = sandbox.start("box", "--policy", policy)
    assert box.sh("cat ~/.rc /kit/a /etc/live; ! ls /key /none").stdout == "${HOME}\na\nold\n"
    box.sh("echo new >/etc/live", user="root", status=1)
    write_files(sandbox.root, {"saved": "as an editor saves it\n"})
    (sandbox.root / "saved").rename(sandbox.root / "live")
    wait_until(lambda: box.sh("cat /etc/live").stdout == "as an editor saves it\n")
    assert sandbox.json("diff", "box") == []
    missing = sandbox.policy('return { files = { ["/a"] = { from = "none" } } }', "other.lua")
    assert "none" in sandbox("run", "--policy", missing, "--", "true", status=125).stderr
    refused = sandbox("run", "-v", f"{sandbox.root}/.netrc:/a", "--", "true", status=125)
    assert "holds a credential" in refused.stderr


@pytest.mark.parametrize("use, message", [
    ('{ "claude", name = "x" }', "it takes install, settings"),
    ('{ "claude", setings = false }', 'did you mean "settings"'),
    ('{ "github", allow = { "a.test" } }', "no such parameter"),
    ('{ "declared", site = 1 }', "site must be a string"),
    ('{ "declared", allow = "a.test" }', "no such parameter"),
    ('{ "plain", allow = "a.test" }', "no such parameter"),
    ('"misdeclared"', "parameters are declared like"),
])
def test_a_profile_takes_only_its_parameters(sandbox, use, message):
    body = "function(p) return { allow = { p.site } } end"
    write_files(sandbox.state / "config/profiles", {
        "declared.lua": f'return {{ site = "string" }}, {body}', "plain.lua": f"return {body}",
        "misdeclared.lua": f'return {{ site = "text" }}, {body}'})
    assert explained(sandbox, '{ "declared", site = "a.test" }, { "plain", site = "b.test" }')[
        "allow"] == ["a.test", "b.test"]
    policy = sandbox.policy(f"return {{ use = {{ {use} }} }}")
    assert message in sandbox("explain", "--policy", policy, status=125).stderr


def test_a_fork_keeps_its_memory_when_the_agents_files_change(sandbox):
    write_files(sandbox.home, {".claude/skills/a/SKILL.md": "skill\n"})
    box = sandbox.start("box", "--image", "busybox", "--use", "claude", "--", "sleep", "900",
                        env=ENV)
    box.sh("cat ~/.claude/skills/a/SKILL.md >/dev/shm/read")
    sandbox("fork", "box", "copy", "--allow", "docs.test", env=ENV)
    result = sandbox("exec", "copy", "--", "sh", "-c", "cat /dev/shm/read ~/.claude/skills/a/*")
    assert result.stdout == "skill\nskill\n"
