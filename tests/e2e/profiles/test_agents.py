"""The real agents, from build-tools/agents, each against a mock of its model."""
import time

import pytest

from profile_peers import COPILOT_MODEL, Model, Registry, holders, npm_package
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
}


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
    with Model(sandbox, [host, "api.github.com"], EDIT) as model:
        run_on_terminal(sandbox, model, [name, "--", *arguments, "Edit the notes"], env)
    assert (sandbox.project / "notes.txt").read_text() == "original\n"
    assert not holders(sandbox.state, KEY)
    sandbox("export", "box", "--yes", "--risky", "seen.txt", env=env)
    assert (sandbox.project / "notes.txt").read_text() == "original\nedited\n"
    assert "HOME=/home/agent" in (sandbox.project / "seen.txt").read_text()
    assert not holders(sandbox.project, KEY)
    assert {headers[header].split()[-1] for _, _, headers, _ in model.requests} == {KEY}
    assert not any(KEY.encode() in body for *_, body in model.requests)
    assert holders(sandbox.state / "data" / "volumes", "Edit the notes"), "its history is kept"
    denied = sandbox("audit", "box", "--denied").stdout.splitlines()
    # The profile itself answers Copilot's look at its releases.
    blocked = [line for line in denied if "/copilot-cli/releases -> 200" not in line]
    assert not blocked, "\n".join(blocked)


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
