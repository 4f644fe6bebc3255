"""The profile `docker` with Docker's own client and daemon, in one box."""
import base64
import json
import re
import subprocess

import pytest

import oci
from dockerd import PATIENCE
from profile_peers import Server, holders
from profile_user import ONE_ROOT
from sandbox import SOURCE, free_port, is_listening, need, wait_until, write_files

pytestmark = pytest.mark.slow

# The helper's has characters that JSON escapes.
PASSWORD, HELPERS_PASSWORD = "made-up-5e07c1", 'made-up-"&-a41d93'
COMPANY = "images.site.test"
DEFAULT = re.search(r'DEFAULT_REGISTRY "(.*)"',
                    (SOURCE / "lib/image/oci/reference.h").read_text())[1]


def encoded(password):
    return base64.b64encode(f"ada:{password}".encode()).decode()


class DefaultRegistry(Server):
    """Stands in for Docker's default registry, whose tokens come from a second host."""

    def __init__(self, sandbox):
        self.layout = oci.Layout(sandbox.root / "private", [oci.layer(oci.entry("private"))])
        super().__init__(sandbox, [f"registry-1.{DEFAULT}", f"auth.{DEFAULT}", COMPANY])

    def answer(self, method, path, headers, body):
        if path.startswith("/token"):
            is_known = headers["Authorization"] == "Basic " + encoded(HELPERS_PASSWORD)
            return (200, {"Content-Type": "application/json"}, b'{"token": "issued-for-ada"}'
                    ) if is_known else (401, {}, b"")
        if headers["Authorization"] != "Bearer issued-for-ada":
            return 401, {"WWW-Authenticate": f'Bearer realm="https://auth.{DEFAULT}/token"'}, b""
        if "/blobs/" in path:
            return 200, {}, self.layout.blob({"digest": path.rpartition("/")[2]}).read_bytes()
        manifest = self.layout.manifest
        return (200, {"Content-Type": oci.MANIFEST, "Docker-Content-Digest": manifest["digest"]},
                self.layout.blob(manifest).read_bytes())


def start_company_registry(sandbox):
    """A real one, with a password and one image. Gives its address."""
    root, port = sandbox.root, free_port()
    sandbox.host(need("htpasswd"), "-Bbc", root / "users", "ada", PASSWORD)
    write_files(root, {"registry.yml": json.dumps({
        "version": "0.1", "storage": {"filesystem": {"rootdirectory": str(root / "registry")}},
        "auth": {"htpasswd": {"realm": "test", "path": str(root / "users")}},
        "http": {"addr": f"127.0.0.1:{port}", "tls": {"certificate": f"{root}/upstream-cert.pem",
                                                      "key": f"{root}/upstream-key.pem"}}})})
    sandbox.spawn(need("docker-registry"), "serve", root / "registry.yml",
                  stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wait_until(lambda: is_listening(port))
    layout = oci.Layout(root / "app", [oci.layer(oci.entry("app"))])
    sandbox.host(need("skopeo"), "--insecure-policy", "copy", "--dest-tls-verify=false",
                 "--dest-creds", f"ada:{PASSWORD}", f"oci:{layout.path}",
                 f"docker://127.0.0.1:{port}/team/app:1")
    return f"127.0.0.1:{port}"


def configure(sandbox):
    server = f"https://index.{DEFAULT}/v1/"
    login = json.dumps({"Username": "ada", "Secret": HELPERS_PASSWORD})
    write_files(sandbox.home, {
        ".docker/config.json": json.dumps({
            "auths": {COMPANY: {"auth": encoded(PASSWORD)}, server: {}}, "credsStore": "test"}),
        f".docker/certs.d/{COMPANY}/ca.crt": (sandbox.root / "upstream-root.pem").read_text(),
        "bin/multi-call":
            f"#!/bin/sh\ntest \"${{0##*/}} $1 $(cat)$HELPERS_PLUGINS\" = "
            f"'docker-credential-test get {server}' && cat <<'END'\n{login}\nEND\n"})
    (sandbox.home / "bin/multi-call").chmod(0o755)
    (sandbox.home / "bin/docker-credential-test").symlink_to("multi-call")
    sandbox.env["HELPERS_PLUGINS"] = f"{sandbox.project}/plugins"
    sandbox.env["PATH"] += f":{sandbox.home}/bin"


def pull(box, image):
    """Reading the roots for the first handshake can outlast the daemon's fixed 10 s."""
    box.sh(f"for try in 1 2 3; do docker pull {image} && exit; done; exit 1", timeout=PATIENCE)


def test_docker_pulls_with_logins_that_it_never_sees_and_cannot_push(sandbox):
    need("dockerd")
    with DefaultRegistry(sandbox) as default:
        mock = f"127.0.0.1:{default.server_address[1]}"
        routes = {f"registry-1.{DEFAULT}": mock, f"auth.{DEFAULT}": mock,
                  COMPANY: start_company_registry(sandbox)}
        configure(sandbox)
        # These rules only redirect, so all that passes is the profile's doing.
        rules = "".join(f'{{ "{name}:443", methods = {{ "GET" }}, paths = {{ "/unused" }}, '
                        f'to = "{to}" }},' for name, to in routes.items())
        policy = sandbox.policy(f"""return {{ use = {{ "docker" }}, docker = true, cpus = 1,
                                              default = "deny", allow = {{ {rules} }} }}""")
        box = sandbox.start("docker", "--policy", policy, timeout=PATIENCE)
        pull(box, f"{COMPANY}/team/app:1")
        pull(box, "ada/private:1")
        for name, refusal in ((f"{COMPANY}/team/leak:1", r"no rule for \S+ allows (POST|PUT) /v2/"),
                              ("ada/leak:1", "a token may only pull")):
            pushed = box.sh(f"docker tag ada/private:1 {name} && docker push {name}", status=1,
                            timeout=PATIENCE)
            assert re.search("403.*" + refusal, pushed.stderr), pushed.stderr
        posted = box.sh(f"{ONE_ROOT}; curl -so/dev/null -w%{{http_code}} -d a "
                        f"https://auth.{DEFAULT}/token")
        assert posted.stdout == "404", "so BuildKit asks again with GET"

    assert {method for method, *_ in default.requests} <= {"GET", "HEAD"}
    assert not [path for _, path, *_ in default.requests if "push" in path]
    assert not list(sandbox.root.glob("registry/**/leak"))
    seen = box.sh("cat ~/.docker/config.json").stdout
    for entry in json.loads(seen)["auths"].values():
        assert base64.b64decode(entry["auth"]).startswith(b"ada:agentbox_placeholder_")
    sandbox("stop", box.name)
    for text in "5e07c1", "a41d93", encoded(PASSWORD), encoded(HELPERS_PASSWORD):
        assert not holders(sandbox.state, text)
