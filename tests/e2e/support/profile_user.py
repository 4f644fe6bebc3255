"""The user whose tools and configuration the built-in profiles look at."""
import json

import pytest

from profile_peers import TOOLS, holders
from sandbox import need, write_files

TOKEN = "made-up-token-91be44"
AGENT_PROGRAMS = TOOLS / "agents" / "node_modules" / ".bin"
OTHER_PROGRAMS = {"pi": [TOOLS / "pi/node_modules/.bin", TOOLS / "node22/bin"],
                  "aider": [TOOLS / "aider/bin"]}
# A shell command after which the guest's clients trust only the box's own CA.
ONE_ROOT = "export SSL_CERT_DIR=/nonexistent " + " ".join(
    f"{name}=/etc/agentbox/ca.crt" for name in (
        "SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO",
        "NIX_SSL_CERT_FILE"))


def agent_search_path(sandbox, name):
    folders = OTHER_PROGRAMS.get(name, [AGENT_PROGRAMS])
    if not (folders[0] / name).exists() or not folders[-1].exists():
        pytest.skip(f"{name} is not in build-tools; ./dev test --all fetches it")
    return ":".join([*map(str, folders), sandbox.env["PATH"]])


class User:
    """Has only the programs that a test gives them."""

    def __init__(self, sandbox):
        self.sandbox, self.home, self.bin = sandbox, sandbox.home, sandbox.home / "bin"
        self.bin.mkdir()
        self.cache = sandbox.root / "cache"
        self.env = {"PATH": str(self.bin), "AGENTBOX_CACHE": str(self.cache)}

    def program(self, path, content, link=None):
        write_files(self.home, {path: content})
        (self.home / path).chmod(0o755)
        if link:
            (self.bin / link).symlink_to(self.home / path)

    def borrow(self, *names):
        for name in names:
            (self.bin / name).symlink_to(need(name))

    def options(self, use):
        return "--policy", self.sandbox.policy(f"return {{ use = {{ {use} }} }}")

    def settings(self, use):
        output = self.sandbox("explain", "--json", *self.options(use), env=self.env).stdout
        assert TOKEN not in output and not holders(self.sandbox.state, TOKEN)
        assert not holders(self.cache, TOKEN)
        return json.loads(output)["settings"]

    def may(self, use, url, method="GET"):
        result = self.sandbox("check", "--method", method, *self.options(use), url, env=self.env,
                              status=None)
        assert result.stdout, result.stderr
        return result.returncode == 0
