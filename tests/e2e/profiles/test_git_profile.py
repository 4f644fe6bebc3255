"""The git profile finds a remote as the user's git would, and the project cannot steer it."""
import pytest

from sandbox import write_files


def explain(sandbox, use, **how):
    policy = sandbox.policy(f'return {{ use = {{ {{ "git", {use} }} }} }}')
    return sandbox("explain", "--policy", policy, **how)


def settings(sandbox, use):
    policy = sandbox.policy(f'return {{ use = {{ {{ "git", {use} }} }} }}')
    return sandbox.json("explain", "--policy", policy)["settings"]


@pytest.mark.parametrize("url", [
    "git@example.test:acme/app.git", "alias:/srv/app", "alias:~me/app", "me@[::1]:app",
    "[me@example.test:2222]:app", "ssh://example.test/~/my%20app", "ssh://me@[::1]:2222/app",
    "git+ssh://me@corp@example.test:22/app.git/", "ssh://example.test:/app", "[::1]:app"])
def test_a_url_means_what_it_means_to_git(sandbox, url):
    write_files(sandbox.root, {"ssh": '#!/bin/sh\nprintf "%s\\n" "$@" >&2\n'})
    (sandbox.root / "ssh").chmod(0o755)
    called = sandbox.host("git", "-c", "protocol.version=0", "ls-remote", url, status=128,
                          env={"GIT_SSH": str(sandbox.root / "ssh")}).stderr
    [remote] = settings(sandbox, f'remote = "{url}"')["ssh_remotes"]
    words = ["-p", str(remote["port"])] if "port" in remote else []
    words += ["@".join(remote[key] for key in ("user", "host") if key in remote),
              f"git-upload-pack '{remote['path']}'"]
    assert called.startswith("\n".join(words) + "\n")


@pytest.mark.parametrize("url", [
    "git://example.test/app", "file:///srv/app", "ext::sh -c true", "-oProxyCommand=true:app",
    "ssh://-oProxyCommand=true/app", "ssh://-v@example.test/app", "example.test:-app",
    "ssh://a%0Ab/app", "ssh://$(true)/app", "example.test:a'b", "ssh://example.test:70000/app",
    "https://localhost/app", "ssh://me:secret@example.test/app", "../app"])
def test_a_remote_that_is_not_plainly_ssh_or_https_is_refused(sandbox, url):
    sandbox.git("init", "-q")
    sandbox.git("config", "--", "remote.origin.url", url)
    errors = explain(sandbox, 'remote = "origin"', status=125).stderr
    assert "cannot be used" in errors and "secret" not in errors


def test_the_projects_settings_choose_only_the_url(sandbox):
    sandbox.commit({"shared": "[remote \"origin\"]\npushurl = included.test:app\n"
                              "[remote \"more\"]\nurl = included.test:app\n",
                    "users": "[url \"users.test:\"]\ninsteadOf = example.test:\n"})
    for key, value in [("remote.origin.url", "example.test:app"), ("include.path", "../shared"),
                       ("url.steered.test:.insteadOf", "example.test:"),
                       ("core.sshCommand", "./run"), ("credential.helper", "!./run")]:
        sandbox.git("config", key, value)
    sandbox.git("config", "--global", "include.path", sandbox.project / "users")
    [remote] = settings(sandbox, "write = true")["ssh_remotes"]
    assert remote == {"url": "example.test:app", "host": "example.test", "path": "app",
                      "push": {"refs": ["refs/heads/**"]}}
    assert 'no remote "more"' in explain(sandbox, 'remote = "more"', status=125).stderr
    assert not settings(sandbox, 'remote = "https://example.test/app"')["secrets"]


def test_the_users_settings_rewrite_a_url_and_choose_ssh(sandbox):
    sandbox.git("init", "-q")
    sandbox.git("remote", "add", "origin", "https://example.test/app")
    sandbox.git("config", "--global", "url.git@example.test:.pushInsteadOf",
                "https://example.test/")
    sandbox.git("config", "--global", "core.sshCommand", "ssh -i ~/work")
    found = settings(sandbox, 'write = true, branches = { "agent/*" }')
    [remote] = found["ssh_remotes"]
    assert remote["url"] == sandbox.git("remote", "get-url", "--push", "origin").strip()
    assert remote["ssh_command"] == "ssh -i ~/work" and found["allow"]
    shown = explain(sandbox, 'write = true, branches = { "agent/*" }').stdout
    assert "pushes to git@example.test:app: refs/heads/agent/*" in shown
    assert "receive-pack" not in shown


@pytest.mark.parametrize("login", ["me:made-up-9f27c1", "made-up-9f27c1:x-oauth-basic"])
def test_a_login_in_the_url_becomes_a_secret(sandbox, login):
    sandbox.git("init", "-q")
    sandbox.git("remote", "add", "origin", f"https://{login}@example.test/app.git")
    found = settings(sandbox, "")
    [secret] = found["secrets"].values()
    assert "9f27c1" not in str(found) and not [p for p in secret["paths"] if "receive" in p]


@pytest.mark.parametrize("use, reason", [
    ('branches = { "a" }', "branches needs write = true"),
    ('write = true, branches = "a"', "branches must be a list"),
    ('write = true, tags = { "v[0-9]" }', "tags must list names")])
def test_a_mistaken_limit_is_named(sandbox, use, reason):
    assert reason in explain(sandbox, f'remote = "example.test:app", {use}', status=125).stderr
