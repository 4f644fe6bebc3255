"""Makes one of everything that agentbox stores, for later versions to open.

    tests/isolate build /usr/bin/python3 tests/e2e/stored_state.py >tests/fixtures/VERSION.tar.zst
"""
import json
import shutil
import sys
import tempfile

import oci
from sandbox import Sandbox, write_files

POLICY = """return {
  use = { "mine" }, image = "busybox", disk = "64M", volumes = { ["/data"] = "data" },
  secrets = { KEY = { hosts = { "api.test" } } },
}"""
LOGIN = {"version": 1, "access_token": "made-up", "refresh_token": "made-up", "created": 1000,
         "token_url": "https://auth.test/token", "hosts": ["api.test"]}


class PinnedSandbox(Sandbox):
    """Stored state names its project's path, so this one's commands see its root at /srv."""

    def __init__(self, root):
        super().__init__(root)
        self.env.update(HOME="/srv/home", AGENTBOX_HOME="/srv/state", KEY="made-up-key")

    def host(self, *argv, **options):
        enter = 'mount --bind "$0" /srv && cd /srv/project && exec "$@"'
        return super().host("unshare", "-Urm", "sh", "-c", enter, self.root, *argv, **options)


def fill(sandbox):
    write_files(sandbox.state, {"config/profiles/mine.lua": 'return { allow = { "mine.test" } }',
                                "data/logins/service.json": json.dumps(LOGIN)})
    (sandbox.state / "data/logins/service.json").chmod(0o600)
    sandbox.commit({"agentbox.lua": POLICY, "exported": "old\n", "unexported": "old\n"})
    sandbox("trust", "--yes")
    oci.Layout(sandbox.root / "layout", [oci.layer(oci.entry("greeting", b"hello\n"))])
    sandbox("import", "/srv/layout", "tiny")

    box = sandbox.start("kept")
    sandbox("allow", "--save", "kept", "saved.test")
    box.sh("echo $KEY >~/placeholder; echo volume >/data/file; echo new >exported")
    sandbox("export", "kept", "--yes")
    sandbox("stop", "kept")
    sandbox("snapshot", "kept", "early")
    sandbox.start("kept", "--", "sh", "-c", "echo new >unexported; echo printed; exit 3")
    sandbox("wait", "kept", status=3)
    sandbox("diff", "kept")
    shutil.rmtree(sandbox.project / ".git" / "hooks")


if __name__ == "__main__":
    made = PinnedSandbox(tempfile.mkdtemp())
    fill(made)
    sys.stdout.buffer.write(made.host("tar", "-cS", "-I", "zstd -19", "-C", "/srv", "home",
                                      "project", "state", text=False).stdout)
