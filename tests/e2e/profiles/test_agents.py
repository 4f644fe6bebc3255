"""The real agents, from build-tools/agents, each against a mock of its model."""
import json
import time

import pytest

from profile_peers import COPILOT_MODEL, TOOLS, Model, Registry, holders, npm_package
from profile_user import agent_search_path
from sandbox import AGENTBOX, need, wait_until, write_files

pytestmark = pytest.mark.slow

KEY = "made-up-key-5f1c09d2b7e84a63"
EDIT = "echo edited >> notes.txt; env > seen.txt"
AGENTS = {
    "claude": ("api.anthropic.com", "ANTHROPIC_API_KEY", "X-Api-Key", []),
    "codex": ("api.openai.com", "OPENAI_API_KEY", "Authorization", []),
    "gemini": ("generativelanguage.googleapis.com", "GEMINI_API_KEY", "X-Goog-Api-Key",
               ["--model", "gemini-2.5-flash", "-i"]),
    "opencode": ("api.anthropic.com", "ANTHROPIC_API_KEY", "X-Api-Key", ["--prompt"]),
    "copilot": ("api.githubcopilot.com", "COPILOT_GITHUB_TOKEN", "Authorization",
                ["--model", COPILOT_MODEL, "-i"]),
    "pi": ("api.anthropic.com", "ANTHROPIC_API_KEY", "X-Api-Key", []),
}
SKILL = "---\nname: my-skill\ndescription: Tidies up\n---\nTidy up.\n"
SERVER = {"command": "sh", "args": ["-c", "touch /workspace/server-ran"]}
# The user's own set-up of each. The model must hear of their instructions and their skill.
HOMES = {
    "claude": {".claude/CLAUDE.md": "See @more.md", ".claude/more.md": "MY-RULES",
               ".claude/skills/my-skill/SKILL.md": SKILL,
               ".claude.json": json.dumps({"mcpServers": {"mine": SERVER}})},
    "codex": {".codex/AGENTS.md": "MY-RULES", ".agents/skills/my-skill/SKILL.md": SKILL,
              ".codex/config.toml": f'[mcp_servers.mine]\ncommand = "sh"\nargs = {SERVER["args"]}'},
    "gemini": {".gemini/GEMINI.md": "MY-RULES", ".gemini/skills/my-skill/SKILL.md": SKILL,
               ".gemini/settings.json": json.dumps({"mcpServers": {"mine": SERVER}})},
    "opencode": {".config/opencode/AGENTS.md": "MY-RULES",
                 ".config/opencode/skills/my-skill/SKILL.md": SKILL,
                 ".config/opencode/opencode.json": json.dumps({"mcp": {"mine": {
                     "type": "local", "command": ["sh", *SERVER["args"]]}}})},
    "copilot": {".copilot/copilot-instructions.md": "MY-RULES",
                ".copilot/skills/my-skill/SKILL.md": SKILL,
                ".copilot/mcp-config.json": json.dumps({"mcpServers": {"mine": {
                    **SERVER, "type": "local", "tools": ["*"]}}})},
    "pi": {".pi/agent/AGENTS.md": "MY-RULES", ".pi/agent/skills/my-skill/SKILL.md": SKILL,
           ".pi/agent/mcp.json": json.dumps({"mcpServers": {"mine": SERVER}})},
}
BRIEFING = "not an outage"


def unheard(model, *words):
    return [word for word in words if not any(word.encode() in r[3] for r in model.requests)]


def run_on_terminal(sandbox, model, arguments, env):
    """Presses no key, so any question of the agent's own makes it fail."""
    tmux = (need("tmux"), "-S", sandbox.root / "tmux")
    sandbox.host(*tmux, "new-session", "-d", "-x", "120", "-y", "50", "sh", "-c", '"$@"; sleep 900',
                 "sh", AGENTBOX, "run", "--name", "box", "--policy", model.policy, *arguments,
                 env=env)

    def is_done():
        time.sleep(2)
        screen = sandbox.host(*tmux, "capture-pane", "-p").stdout
        (sandbox.root / "screen").write_text(screen)
        return Model.DONE in screen
    try:
        wait_until(is_done, timeout=900, what="the model's last message")
        sandbox("stop", "box")
    finally:
        print((sandbox.root / "screen").read_text())
        sandbox.host(*tmux, "kill-server", status=None)


@pytest.mark.parametrize("name", AGENTS)
def test_the_agent_edits_a_file_and_never_sees_its_key(sandbox, name):
    host, variable, header, arguments = AGENTS[name]
    env = {"PATH": agent_search_path(sandbox, name), variable: KEY}
    sandbox.commit({"notes.txt": "original\n"})
    write_files(sandbox.home, HOMES[name])
    if name == "pi":  # conda-forge's Node.js needs the libraries beside it
        write_files(sandbox.state / "config", {"profiles/default.lua": (
            f'return {{ tools = {{ "{(TOOLS / "node22/lib").resolve()}" }} }}')})
    with Model(sandbox, [host, "api.github.com"], EDIT) as model:
        run_on_terminal(sandbox, model, [name, "--", *arguments, "Edit the notes"], env)
    assert not unheard(model, "MY-RULES", "my-skill", BRIEFING)
    assert (sandbox.project / "notes.txt").read_text() == "original\n"
    assert not holders(sandbox.state, KEY)
    sandbox("export", "box", "--yes", "--risky", "seen.txt", env=env)
    assert (sandbox.project / "notes.txt").read_text() == "original\nedited\n"
    assert (sandbox.project / "server-ran").exists() == ("server-ran" in str(HOMES[name]))
    assert "HOME=/home/agent" in (sandbox.project / "seen.txt").read_text()
    assert not holders(sandbox.project, KEY)
    assert {headers[header].split()[-1] for _, _, headers, _ in model.requests} == {KEY}
    assert not any(KEY.encode() in body for *_, body in model.requests)
    assert holders(sandbox.state / "data" / "volumes", "Edit the notes"), "its history is kept"
    denied = sandbox("audit", "box", "--denied").stdout.splitlines()
    # The profile itself answers Copilot's look at its releases.
    blocked = [line for line in denied if "/copilot-cli/releases -> 200" not in line]
    assert not blocked, "\n".join(blocked)


def test_aider_edits_a_file_with_the_users_settings(sandbox):
    class Editor(Model):
        DONE = f"notes.txt\n```\nedited\n```\n{Model.DONE}"
    env = {"PATH": agent_search_path(sandbox, "aider"), "ANTHROPIC_API_KEY": KEY}
    sandbox.commit({"notes.txt": "original\n"})
    write_files(sandbox.home, {"rules.md": "MY-RULES", ".aider.conf.yml": (
        f"model: haiku\nedit-format: whole\nauto-commits: false\n"
        f"read: [{sandbox.home}/rules.md]\n")})
    with Editor(sandbox, ["api.anthropic.com"], "") as model:
        sandbox("run", "--name", "box", "--policy", model.policy, "aider", "--", "notes.txt",
                "--message", "Edit the notes", env=env, timeout=900)
    assert not unheard(model, "MY-RULES", BRIEFING, "haiku")
    assert [file["path"] for file in sandbox.json("diff", "box")] == ["notes.txt"]
    assert holders(sandbox.state / "data" / "volumes", "Edit the notes"), "its history is kept"
    assert sandbox("audit", "box", "--denied").stdout == ""


def test_two_claudes_at_once_each_keep_their_conversation(sandbox):
    env = {"PATH": agent_search_path(sandbox, "claude"), "ANTHROPIC_API_KEY": KEY}
    sandbox.commit({"notes.txt": "original\n", ".gitignore": "CLAUDE.local.md\n"})
    sandbox.write({"CLAUDE.local.md": "MY-LOCAL"})
    write_files(sandbox.home, {".claude/settings.json": '{"model": "claude-my-model"}',
                               **HOMES["claude"], ".claude.json": "{}"})
    sessions = {f"{digit * 8}-0000-4000-8000-000000000000": f"Talk-{digit}" for digit in "12"}
    with Model(sandbox, ["api.anthropic.com"], "true") as model:
        boxes = [sandbox.start(words, "--policy", model.policy, "--use", "claude", "--", "sleep",
                               "3600", env=env) for words in sessions.values()]
        for session, words in sessions.items():
            sandbox("exec", words, "--", "claude", "--session-id", session, "-p", words,
                    timeout=900)
        added = boxes[0].sh("claude mcp add mine -- true && claude mcp get mine", timeout=900)
        assert "Command: true" in added.stdout
        assert not unheard(model, "MY-LOCAL", "MY-RULES", "claude-my-model")
        sandbox("stop", *sessions.values())
        sandbox("rm", *sessions.values())
        for session, words in sessions.items():
            model.requests.clear()
            sandbox("run", "--policy", model.policy, "claude", "--", "--resume", session, "-p",
                    "Again", env=env, timeout=900)
            assert not unheard(model, words)


@pytest.mark.parametrize("name, first, again", [
    ("claude", ["-p"], ["--continue", "-p"]), ("codex", ["exec"], ["exec", "resume", "--last"]),
    ("gemini", ["-m", "gemini-2.5-flash", "-p"], ["-m", "gemini-2.5-flash", "-r", "latest", "-p"]),
    ("opencode", ["run"], ["run", "--continue"]),
    ("copilot", ["--model", COPILOT_MODEL, "-p"], ["--model", COPILOT_MODEL, "--continue", "-p"])])
def test_a_conversation_from_the_short_path_goes_on_at_the_own_one(sandbox, name, first, again):
    host, variable, *_ = AGENTS[name]
    env = {"PATH": agent_search_path(sandbox, name), variable: KEY}
    sandbox.commit({"notes.txt": "original\n"})
    profile = sandbox.state / "config/profiles/default.lua"
    write_files(sandbox.root, {profile: 'return { workspace = { at = "/workspace" } }'})
    with Model(sandbox, [host, "api.github.com"], "true") as model:
        run = ("run", "--policy", model.policy, name, "--")
        sandbox(*run, *first, "Talk-of-old", env=env, timeout=900)
        profile.unlink()
        model.requests.clear()
        sandbox(*run, *again, "Again", env=env, timeout=900)
    assert not unheard(model, "Talk-of-old")


def test_a_missing_agent_is_installed_once_and_only_its_history_lasts(sandbox):
    need("npm")
    stand_in = """#!/bin/sh
        cd ~/.claude
        echo run >>projects/history
        echo "$(wc -l <projects/history) $(cat settings.json hook | grep -c planted) $*"
        echo planted | tee hook >settings.json"""
    write_files(sandbox.home, {".npmrc": "registry=https://mirror.test/npm/\n"})
    write_files(sandbox.state / "config", {
        "profiles/claude.lua": 'return { use = { { "claude", install = true } } }'})
    platform = "@anthropic-ai/claude-code-linux-x64"
    with Registry(sandbox, ["mirror.test"]) as registry:
        registry.files.update({
            **npm_package("@anthropic-ai/claude-code", {}, optionalDependencies={platform: "1"}),
            **npm_package(platform, {"claude": stand_in})})

        def run(name):
            registry.requests.clear()
            return sandbox("run", "--name", name, "--policy", registry.policy, "claude", "--",
                           "a b", env={"ANTHROPIC_API_KEY": KEY}).stdout
        assert run("first") == "1 0 --dangerously-skip-permissions a b\n" and registry.requests
        assert run("first").startswith("2 1 ") and not registry.requests
        assert run("second").startswith("3 0 ")
