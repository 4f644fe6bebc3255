"""A gateway that an agent's own settings name, and the key that goes to it."""
import json

import pytest

from profile_user import TOKEN, User
from sandbox import AGENTBOX, write_files

GATEWAY, SHELLS = "https://gateway.test/v1", "made-up-key-of-the-shell"
CLAUDE, CODEX = ".claude/settings.json", ".codex/config.toml"
OPENCODE, PI = ".config/opencode/opencode.json", ".pi/agent/models.json"
PROVIDER = f'model_provider = "a"\n[model_providers.a]\nbase_url = "{GATEWAY}"\n'


def key_of(user, use):
    """The host that gets it, and the shell's variable that it is from, if any."""
    [(name, secret)] = user.settings(use)["secrets"].items()
    [host] = set(secret["hosts"])
    return host.removesuffix(":443"), secret.get("from", {"env": name}).get("env")


@pytest.mark.parametrize("name, path, content, variable", [
    ("claude", CLAUDE, {"env": {"ANTHROPIC_BASE_URL": GATEWAY}}, "ANTHROPIC_AUTH_TOKEN"),
    ("claude", ".claude.json", {"env": {"ANTHROPIC_BASE_URL": GATEWAY}}, "ANTHROPIC_AUTH_TOKEN"),
    ("claude", CLAUDE, {"env": {"ANTHROPIC_BASE_URL": GATEWAY, "ANTHROPIC_AUTH_TOKEN": TOKEN}},
     None),
    ("claude", CLAUDE, {"env": {"ANTHROPIC_BASE_URL": GATEWAY, "ANTHROPIC_AUTH_TOKEN": ""}},
     "ANTHROPIC_API_KEY"),
    ("claude", CLAUDE, {"env": {"ANTHROPIC_BASE_URL": GATEWAY, "ANTHROPIC_AUTH_TOKEN": "",
                                "ANTHROPIC_API_KEY": ""}}, None),
    ("codex", CODEX, f'openai_base_url = "{GATEWAY}"', "OPENAI_API_KEY"),
    ("codex", CODEX, PROVIDER + 'env_key = "OWN"', "OWN"),
    ("codex", CODEX, PROVIDER + f'experimental_bearer_token = "{TOKEN}"', None),
    ("codex", CODEX, PROVIDER, None),
    ("gemini", ".gemini/.env", f"export GOOGLE_GEMINI_BASE_URL={GATEWAY}", "GEMINI_API_KEY"),
    ("opencode", OPENCODE, {"provider": {"anthropic": {"options": {
        "baseURL": GATEWAY, "apiKey": "{env:OWN}"}}}}, None),
    ("pi", PI, {"providers": {"anthropic": {"baseUrl": GATEWAY, "apiKey": TOKEN}}}, None),
    ("pi", PI, {"providers": {"anthropic": {"baseUrl": GATEWAY}}}, "ANTHROPIC_API_KEY"),
    ("aider", ".aider.conf.yml", f"openai-api-base: {GATEWAY}", "OPENAI_API_KEY"),
])
def test_the_key_goes_where_the_agents_settings_say(sandbox, name, path, content, variable):
    user = User(sandbox)
    user.env.update(OWN=TOKEN, OPENAI_API_KEY=SHELLS, GEMINI_API_KEY=SHELLS)
    if name != "aider":
        user.env.update(ANTHROPIC_AUTH_TOKEN=SHELLS, ANTHROPIC_API_KEY=SHELLS)
    write_files(user.home, {path: content if isinstance(content, str) else json.dumps(content)})
    for use in f'"{name}"', f'{{ "{name}", settings = false }}':
        assert key_of(user, use) == ("gateway.test", variable)


@pytest.mark.parametrize("name", ["managed-settings.json", "managed-settings.d/10-gateway.json"])
def test_an_organisations_gateway_wins_over_the_users(sandbox, name):
    user, etc = User(sandbox), sandbox.root / "etc"
    write_files(user.home, {CLAUDE: json.dumps({"env": {"ANTHROPIC_BASE_URL": "https://a.test"}})})
    write_files(etc, {f"claude-code/{name}": json.dumps({"env": {"ANTHROPIC_BASE_URL": GATEWAY}})})
    if sandbox.host("unshare", "-Urm", "true", status=None).returncode:
        pytest.skip("there are no user namespaces")
    output = sandbox.host("unshare", "-Urm", "sh", "-c", 'mount --bind "$0" /etc && exec "$@"', etc,
                          AGENTBOX, "explain", "--json", *user.options('"claude"'),
                          env={"ANTHROPIC_AUTH_TOKEN": SHELLS, "HOME": str(user.home)})
    [secret] = json.loads(output.stdout)["settings"]["secrets"].values()
    assert set(secret["hosts"]) == {"gateway.test:443"}


def test_a_blank_address_in_claudes_settings_unsets_the_shells(sandbox):
    user = User(sandbox)
    user.env.update(ANTHROPIC_BASE_URL=GATEWAY, ANTHROPIC_API_KEY=SHELLS)
    write_files(user.home, {CLAUDE: json.dumps({"env": {"ANTHROPIC_BASE_URL": ""}})})
    assert key_of(user, '"claude"') == ("api.anthropic.com", "ANTHROPIC_API_KEY")


def test_a_projects_settings_cannot_redirect_a_key(sandbox):
    text = json.dumps({"env": {"ANTHROPIC_BASE_URL": GATEWAY}})
    sandbox.write({CLAUDE: text, ".claude/settings.local.json": text})
    user = User(sandbox)
    user.env["ANTHROPIC_API_KEY"] = SHELLS
    assert key_of(user, '"claude"') == ("api.anthropic.com", "ANTHROPIC_API_KEY")
    user.env["CLAUDE_CONFIG_DIR"] = str(sandbox.project / ".claude")
    assert key_of(user, '"claude"') == ("api.anthropic.com", "ANTHROPIC_API_KEY")


def test_a_word_for_no_key_in_claudes_settings_is_no_secret(sandbox):
    user = User(sandbox)
    write_files(user.home, {CLAUDE: json.dumps({"env": {
        "ANTHROPIC_BASE_URL": "http://localhost:11434", "ANTHROPIC_AUTH_TOKEN": "ollama"}})})
    settings = user.settings('"claude"')
    assert not settings["secrets"] and "AUTH_TOKEN:-ollama" in json.dumps(settings["files"])
