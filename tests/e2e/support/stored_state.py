"""Makes one of everything that agentbox stores, for later versions to open.

    tests/isolate build /usr/bin/python3 tests/e2e/support/stored_state.py \\
        >tests/fixtures/VERSION.tar.zst

The result holds nobody else's program. So it has no kernel or template, which are made again
whenever they do not fit, and its snapshot's memory is blank.
"""
import contextlib
import io
import json
import os
import shutil
import struct
import sys
import tempfile
from pathlib import Path

import oci
from sandbox import Sandbox, WebServer, write_files

POLICY = """return {
  use = { "mine" }, disk = "64M", workspace = { history = false },
  volumes = { ["/data"] = "data", ["/common"] = { "common", shared = true } },
  secrets = { KEY = { hosts = { "api.test" } } },
}"""
SETUP = """return {
  image = "busybox", disk = "64M", setup = { run = { "echo installed >~/installed" } },
}"""
DEVCONTAINER = {"build": {"dockerfile": "Dockerfile"},
                "postCreateCommand": ["/tools/busybox", "sh", "-c", "echo once >>/created"]}
LOGIN = {"version": 1, "access_token": "made-up", "refresh_token": "made-up", "created": 1000,
         "token_url": "https://auth.test/token", "hosts": ["api.test"]}
SNAPSHOT_HEADER_SIZE = 28


class PinnedSandbox(Sandbox):
    """Stored state names its project's path, so this one's commands see its root at /srv."""

    def __init__(self, root):
        super().__init__(root)
        self.env.update(HOME="/srv/home", AGENTBOX_HOME="/srv/state", KEY="made-up-key")
        self.setups = Path(self.env["AGENTBOX_CACHE"]) / "setup"
        (self.root / "tools").mkdir()
        shutil.copy(shutil.which("busybox"), self.root / "tools")

    def host(self, *argv, **options):
        enter = 'mount --bind "$0" /srv && cd /srv/project && exec "$@"'
        return super().host("unshare", "-Urm", "sh", "-c", enter, self.root, *argv, **options)

    def run_with_a_cache_mount(self, command):
        """What a build step prints."""
        self("import", oci.Layout(self.root / "shell", [oci.busybox_layer()]).path, "shell")
        write_files(self.root, {
            "cached/Dockerfile": f"FROM shell\nRUN --mount=type=cache,target=/cache {command}\n"})
        return self("build", "--disk", "64M", "/srv/cached").stderr


def store_configuration(sandbox):
    write_files(sandbox.state, {"config/profiles/mine.lua": 'return { allow = { "mine.test" } }',
                                "data/logins/service.json": json.dumps(LOGIN)})
    (sandbox.state / "data/logins/service.json").chmod(0o600)
    sandbox.commit({"agentbox.lua": POLICY, "exported": "old\n", "unexported": "old\n"})
    shutil.rmtree(sandbox.project / ".git" / "hooks")
    sandbox("trust", "--yes")


def store_images(sandbox):
    sandbox.run_with_a_cache_mount("echo remembered >/cache/file")
    for step in sandbox.state.glob("data/images/builds/*.json"):  # which would keep busybox
        step.unlink()
    sandbox("images", "--remove", "shell")
    sandbox("prune", "--older-than", "0")

    oci.Layout(sandbox.root / "layout", [oci.layer(oci.entry("greeting", b"hello\n"))])
    sandbox("import", "/srv/layout", "tiny")
    write_files(sandbox.root / "built", {".devcontainer.json": json.dumps(DEVCONTAINER),
                                         "Dockerfile": "FROM tiny\nCOPY copied /\n",
                                         "copied": "copied\n"})
    sandbox("trust", "--yes", "-C", "/srv/built", "/srv/built/.devcontainer.json")
    sandbox.start("built", "-C", "/srv/built", "--devcontainer", "--disk", "64M",
                  "-v", "/srv/tools:/tools")
    sandbox("stop", "built")


def blank_memory(sandbox, snapshot):
    """Rewrites a snapshot with holes for its memory and devices. See docs/internals/formats.md."""
    stored = snapshot.read_bytes()
    entries = io.BytesIO(
        sandbox.host("zstd", "-d", input=stored[SNAPSHOT_HEADER_SIZE:], text=False).stdout)
    kept = bytearray()
    while (kind := entries.read(1)) != b"\0":
        length = entries.read(2)
        path = entries.read(*struct.unpack(">H", length))
        kept += kind + length + path
        if kind == b"\2":
            kept += entries.read(8)
            while any(length := entries.read(4)):
                piece = length + entries.read(8 + struct.unpack(">I", length)[0])
                kept += b"" if path in (b"resume/memory", b"resume/vm") else piece
            kept += length
    packed = sandbox.host("zstd", "-19", input=bytes(kept + kind), text=False).stdout
    snapshot.write_bytes(stored[:SNAPSHOT_HEADER_SIZE] + packed)


def store_a_box(sandbox):
    with contextlib.closing(WebServer()) as web:
        box = sandbox.start("kept", "--allow", f"seen.test:80=127.0.0.1:{web.port}")
        box.exec("curl", "-sS", "http://seen.test/page")
    sandbox("learn", "kept", "-o", "/srv/home/learned.lua")
    sandbox("allow", "--save", "kept", "*.saved.test")
    sandbox("deny", "--save", "kept", "not.saved.test")
    box.sh("echo $KEY >~/placeholder; echo early | tee /data/file /common/file; echo new >exported")
    sandbox("export", "kept", "--yes")
    sandbox("snapshot", "kept", "running")
    blank_memory(sandbox, box.folder / "snapshots/running")
    box.sh("echo volume >/data/file; touch undone")
    sandbox("export", "kept", "--yes")
    sandbox("undo")
    sandbox("stop", "kept")
    sandbox("snapshot", "kept", "stopped")
    sandbox.start("kept", "--", "sh", "-c",
                  "echo new >unexported; git commit -qam Work; echo printed; exit 3")
    sandbox("wait", "kept", status=3)
    sandbox("diff", "kept")


def store_a_removed_box(sandbox):
    """It was set up, and synced its work."""
    write_files(sandbox.root, {"home/setup.lua": SETUP, "synced/go.sum": ""})
    shutil.rmtree(sandbox.setups, ignore_errors=True)
    sandbox("run", "-C", "/srv/synced", "--policy", "/srv/home/setup.lua", "--sync", "--",
            "sh", "-c", "echo synced | tee file ~/note")
    assert sandbox.json("ls", "--removed")
    sandbox.host("cp", "-a", sandbox.setups, "/srv/setups")


if __name__ == "__main__":
    made = PinnedSandbox(tempfile.mkdtemp())
    for store in store_configuration, store_images, store_a_box, store_a_removed_box:
        store(made)
    folders = set(os.listdir(made.root)) - {"tools", "shell", "layout", "cached"}
    sys.stdout.buffer.write(made.host("tar", "-cS", "-I", "zstd -19", "-C", "/srv",
                                      *sorted(folders), text=False).stdout)
