"""The real Claude Code and Codex sign in to a mock service, and then use that login."""
import base64
import json
import re
import subprocess
import urllib.request
from urllib.parse import parse_qs, urlsplit

import pytest

from profile_peers import Model, holders
from profile_user import agent_search_path
from sandbox import AGENTBOX, wait_until, write_files

pytestmark = pytest.mark.slow

ACCESS, REFRESH = "made-up-access-7c1d90e2b5", "made-up-refresh-41aa03f6c8"
CLAIMS = {"email": "me@site.test", "https://api.openai.com/auth": {
    "chatgpt_account_id": "acct-7", "chatgpt_plan_type": "plus"}}
ACCOUNTS = {"account_ordering": ["acct-7"], "default_account_id": "acct-7", "accounts": [{
    "id": "acct-7", "structure": "personal", "plan_type": "plus", "can_access_with_session": True,
    "workspace_backend_origin": "NO_CONSTRAINT", "account_routing_override": "NO_CONSTRAINT"}]}
PROFILE = {"account": {"uuid": "a-1", "email": "me@site.test"}, "organization": {
    "uuid": "o-1", "organization_type": "claude_max", "rate_limit_tier": "default_claude_max_20x"}}
HOSTS = {"claude": ["api.anthropic.com", "platform.claude.com"],
         "codex": ["chatgpt.com", "auth.openai.com"]}
ASK = {"claude": ["-p", "Edit"], "codex": ["exec", "--skip-git-repo-check", "Edit"]}


class Service(Model):
    def answer(self, method, path, headers, body):
        if headers["Content-Encoding"] == "zstd":
            body = subprocess.check_output(["zstd", "-d"], input=body)
        if path.endswith("/accounts/check"):
            return 200, {}, json.dumps(ACCOUNTS).encode()
        if path == "/api/oauth/profile":
            return 200, {}, json.dumps(PROFILE, indent=1).encode()
        if not path.endswith("/oauth/token"):
            return super().answer(method, path, headers, body)
        claims = base64.urlsafe_b64encode(json.dumps(CLAIMS).encode()).decode().rstrip("=")
        return 200, {}, json.dumps({
            "access_token": ACCESS, "refresh_token": REFRESH, "id_token": f"e30.{claims}.c2ln",
            "expires_in": 28800, "scope": "user:inference user:profile"}).encode()


def sign_in(sandbox, name, env):
    """Plays the user and their browser."""
    screen = sandbox.root / "screen"
    with screen.open("w") as output:
        login = sandbox.spawn(AGENTBOX, "login", name, env=env, stdin=subprocess.PIPE,
                              stdout=output, stderr=output)

    def address():
        assert login.poll() is None, screen.read_text()
        return re.search(r"https://\S+/authorize\S+(?=\s)", screen.read_text())
    query = parse_qs(urlsplit(wait_until(address, timeout=600)[0]).query)
    if name == "claude":
        login.stdin.write(b"made-up-code#made-up-state\n")
        login.stdin.flush()
    else:
        back = f"{query['redirect_uri'][0]}?code=made-up-code&state={query['state'][0]}"
        urllib.request.urlopen(back, timeout=300).close()
    assert login.wait(600) == 0, screen.read_text()
    print(screen.read_text())


@pytest.mark.parametrize("name", HOSTS)
def test_the_agent_signs_in_and_then_works_with_no_key(sandbox, name):
    env = {"PATH": agent_search_path(sandbox, name)}
    with Service(sandbox, HOSTS[name], "true") as service:
        write_files(sandbox.state, {"config/profiles/default.lua": open(service.policy).read()})
        sign_in(sandbox, name, env)
        result = sandbox("run", "--name", "box", name, "--", *ASK[name], env=env, timeout=900)
        if name == "claude":
            status = sandbox("run", name, "--", "auth", "status", env=env, timeout=900)
            assert json.loads(status.stdout)["subscriptionType"] == "max"
    assert Model.DONE in result.stdout
    assert sandbox("audit", "box", "--denied").stdout == ""
    assert {headers["Authorization"] for method, path, headers, _ in service.requests
            if method == "POST" and "oauth" not in path} == {f"Bearer {ACCESS}"}
    for token in ACCESS, REFRESH:
        assert len(holders(sandbox.state, token)) == 1
