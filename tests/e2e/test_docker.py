"""Docker in a box. Under emulation it is heavy, so one test covers it all."""
import http.server
import json
import re
import shutil
import threading
import urllib.request
from pathlib import Path

import oci
import pytest
from http_peers import Authority, need
from sandbox import free_port, wait_until

FETCH = b"""#!/bin/sh
echo -ne "GET /$2 HTTP/1.1\\r\\nHost: $1\\r\\nConnection: close\\r\\n\\r\\n" |
  openssl s_client -quiet -verify_quiet -verify_return_error -connect "$1:443" | grep greeting
"""
DOCKERFILE = "FROM registry.site.test/base:v1\nRUN fetch files.site.test hello >/fetched\n"
COMPOSE = """
version: "2.2"
services:
  back: {image: built, stop_signal: SIGKILL, command: busybox httpd -f -p 80 -h /}
  front:
    image: built
    ports: ["8080:80"]
    command: >
      sh -c 'until wget -O /tmp/relayed http://back/fetched; do sleep 1; done;
             exec busybox httpd -f -p 80 -h /tmp'
"""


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


@pytest.fixture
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


def read_port(port):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/relayed", timeout=30) as response:
            return response.read()
    except OSError:
        return None


@pytest.mark.slow
def test_pull_build_run_and_compose_under_the_policy(sandbox, registry):
    need("dockerd")
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    (address, root), port = registry, free_port()
    sandbox.write({"Dockerfile": DOCKERFILE, "docker-compose.yml": COMPOSE})
    box = sandbox.start("docker", "--docker", "--cpus", "1", "--ca", root, "-p", f"{port}:8080",
                        "--allow", f"registry.site.test={address}",
                        "--allow", f"files.site.test={address}", timeout=700)

    # On a busy host, reading the roots for the first handshake can outlast Docker's patience.
    box.sh("for try in 1 2 3; do docker pull registry.site.test/base:v1 && exit; done; exit 1")
    box.exec("docker", "build", "-t", "built", ".", timeout=600)
    inside = box.exec("docker", "run", "built", "sh", "-c",
                      "cat /fetched; fetch files.site.test hello; "
                      "SSL_CERT_FILE=/none fetch files.site.test hello || echo unverified; "
                      "fetch other.site.test hello || echo denied")
    assert inside.stdout.split() == ["greeting", "greeting", "unverified", "denied"]
    assert "other.site.test" in json.dumps(box.audit("dns") + box.audit("connect"))

    box.exec(*compose, "up", "-d", timeout=600)
    assert wait_until(lambda: read_port(port), 300, "the front service") == b"greeting\n"

    # Nothing of the box's gets into an image.
    image = json.loads(box.exec("docker", "image", "inspect", "built").stdout)[0]
    assert image["GraphDriver"]["Name"] == "overlay2" and "agentbox" not in json.dumps(image)
    assert box.exec("sudo", "ls", image["GraphDriver"]["Data"]["UpperDir"]).stdout == "fetched\n"

    # BuildKit runs its steps without containerd. Newer clients reach it only through a plug-in.
    built = box.sh("printf 'FROM built\\nRUN fetch files.site.test again\\n' >Dockerfile && "
                   "tar c Dockerfile | curl -sS --unix-socket /run/docker.sock --data-binary @- "
                   "-H 'Content-Type: application/x-tar' 'http://docker/build?version=2'")
    assert '"moby.image.id"' in built.stdout, built.stdout[-1000:]
    assert any("/again" in json.dumps(record) for record in box.audit("request"))

    sandbox("stop", "docker")
    listed = sandbox("run", "--rm", "--docker", "--cpus", "1", "--offline", "--",
                     "docker", "images", "-q", "built", timeout=700)
    assert listed.stdout.strip() and listed.stdout.strip() in image["Id"]


def test_an_image_without_docker_is_named(sandbox):
    failed = sandbox("run", "--docker", "--image", "busybox", "--", "true", status=125)
    assert "the image has no dockerd" in failed.stderr
