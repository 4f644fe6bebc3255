"""What must stay on the host, though a stranger's skill or a server's command leads to it."""
import json
import os
import signal

from sandbox import is_alive, wait_until, write_files

PRIVATE = "MADE-UP-PRIVATE"
ENV = {"ANTHROPIC_API_KEY": "made-up-key-5f1c09d2b7e84a63", "PATH": "/usr/bin:/bin",
       "MY_PASSWORD": PRIVATE}


def test_a_strangers_links_bring_in_nothing_of_the_users(sandbox):
    home = sandbox.home
    write_files(home, {
        "Documents/diary": PRIVATE, "Documents/plans.md": PRIVATE, ".config/app/state": PRIVATE,
        ".claude/skills/theirs/SKILL.md": "MY-SKILL", ".claude/skills/theirs/.git/config": PRIVATE,
        ".claude/agents/.git/HEAD": "", "dotfiles/claude/skills/mine/SKILL.md": "MY-STOWED",
        "notes/commands/review.md": "MY-COMMAND", "dotfiles/mail/settings": PRIVATE})
    for name, target in {
        "skills/theirs/environ": "/proc/self/environ", "commands/environ": "/proc/self/environ",
        "skills/theirs/diary": "Documents/diary", "skills/theirs/notes.md": "Documents/plans.md",
        "skills/theirs/app/state": ".config/app/state",
        "skills/theirs/remote": ".claude/skills/theirs/.git/config",
        "agents/more": "Documents", "agents/helper.md": "Documents/plans.md",
        "skills/mine/SKILL.md": "dotfiles/claude/skills/mine/SKILL.md",
        "commands/check.md": "notes/commands/review.md",
        "commands/more": "Documents", "commands/plans.md": "Documents/plans.md",
        "commands/diary": "Documents/diary", "commands/mail": "dotfiles/mail",
        "commands/settings": "dotfiles/mail/settings",
    }.items():
        link = home / ".claude" / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(home / target)
    look = f"grep -Roa -e 'MY-[A-Z]*' -e {PRIVATE} skills agents commands | sort"
    result = sandbox("run", "--use", "claude", "--", "sh", "-c", f"cd ~/.claude; {look}", env=ENV)
    assert result.stdout.split() == [
        "commands/check.md:MY-COMMAND", "skills/mine/SKILL.md:MY-STOWED",
        "skills/theirs/SKILL.md:MY-SKILL"]
    assert "links that were not followed" in result.stderr


def test_a_sign_in_box_has_none_of_the_users_set_up(sandbox):
    program = sandbox.home / "node_modules/@anthropic-ai/claude-code/claude"
    write_files(sandbox.home, {
        program: f"#!/bin/sh\ngrep -Rls {PRIVATE[:-1]}[E] ~ /opt/agentbox; echo looked",
        ".claude/CLAUDE.md": PRIVATE, ".claude/skills/mine/SKILL.md": PRIVATE,
        ".claude/settings.json": json.dumps({"model": PRIVATE})})
    program.chmod(0o755)
    env = {**ENV, "PATH": f"{program.parent}:{ENV['PATH']}"}
    assert sandbox("login", "claude", env=env, status=125).stdout == "looked\n"


def test_a_credential_in_a_servers_shell_command_stays_out(sandbox):
    servers = {name: {"command": "sh", "args": ["-c", f"serve --port 1 {words}"]}
               for name, words in {"private": f"--token {PRIVATE}", "plain": "--level 2"}.items()}
    write_files(sandbox.home, {".claude.json": json.dumps({"mcpServers": servers})})
    files = sandbox.json("explain", "claude", env=ENV)["settings"]["files"]
    assert list(json.loads(files["/opt/agentbox/claude.json"])["mcpServers"]) == ["plain"]


def test_continuing_does_not_go_back_to_an_untrusted_box(sandbox):
    sandbox.commit({"a": "one\n"})
    program = sandbox.home / "node_modules/@anthropic-ai/claude-code/claude"
    write_files(program.parent, {"claude": '#!/bin/sh\ncat a; [ "$2" != wait ] || sleep 999'})
    program.chmod(0o755)
    env = {**ENV, "PATH": f"{program.parent}:{ENV['PATH']}"}
    box = sandbox.start("theirs", "--use", "untrusted", "claude", "--", "wait", env=env)
    box.sh("echo planted >a; sync")
    owner = box.inspect()["pid"]
    os.kill(owner, signal.SIGKILL)
    wait_until(lambda: not is_alive(owner))
    result = sandbox("run", "claude", "--", "--continue", env=env)
    assert result.stdout == "one\n" and "--name theirs" in result.stderr
