"""A box with Docker, and a registry for it to pull from."""
import contextlib
import http.server
import re
import threading
from pathlib import Path

import oci
from http_peers import Authority
from sandbox import need

BASE = "registry.site.test/base:v1"
DOCKERFILE = f"FROM {BASE}\nRUN fetch files.site.test hello >/fetched\n"
FETCH = b"""#!/bin/sh
echo -ne "GET /$2 HTTP/1.1\\r\\nHost: $1\\r\\nConnection: close\\r\\n\\r\\n" |
  openssl s_client -quiet -verify_quiet -verify_return_error -connect "$1:443" | grep greeting
"""
# Under emulation on a busy host, a step that takes seconds elsewhere takes minutes.
PATIENCE = 900


class Registry(http.server.BaseHTTPRequestHandler):
    """One image, whose blobs are redirected to another host."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        layout, status, headers, body = self.server.layout, 200, {}, b"greeting\n"
        if "/manifests/" in self.path:
            body = layout.blob(layout.manifest).read_bytes()
            headers = {"Content-Type": oci.MANIFEST,
                       "Docker-Content-Digest": layout.manifest["digest"]}
        elif "/blobs/" in self.path:
            status = 307
            headers = {"Location": "https://files.site.test/" + self.path.rpartition("/")[2]}
        elif self.path.startswith("/sha256:"):
            body = layout.blob({"digest": self.path[1:]}).read_bytes()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


@contextlib.contextmanager
def registry(sandbox):
    """busybox's wget verifies no certificate, so the image has openssl."""
    openssl = need("openssl")
    libraries = re.findall(r"(/\S+) \(", sandbox.host("ldd", openssl).stdout)
    files = {"bin/openssl": Path(openssl).read_bytes(), "bin/fetch": FETCH,
             **{path[1:]: Path(path).read_bytes() for path in libraries}}
    layer = oci.busybox_layer(*(oci.entry(*file, mode=0o755) for file in files.items()))
    authority = Authority(sandbox)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        server.socket = authority.context().wrap_socket(server.socket, server_side=True)
        server.layout = oci.Layout(sandbox.root / "base", [layer])
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}", authority.root
        server.shutdown()


@contextlib.contextmanager
def docker_box(sandbox, *flags):
    """A running box that has pulled BASE."""
    need("dockerd")
    with registry(sandbox) as (address, root):
        box = sandbox.start("docker", "--docker", "--cpus", "1", "--ca", root, *flags,
                            "--allow", f"registry.site.test={address}",
                            "--allow", f"files.site.test={address}", timeout=PATIENCE)
        # Reading the roots for the first handshake can outlast the daemon's fixed 10 s.
        box.sh(f"for try in 1 2 3; do docker pull {BASE} && exit; done; exit 1", timeout=PATIENCE)
        yield box
