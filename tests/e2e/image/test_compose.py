"""One compose project, with as few containers as show that it works: `./dev test --compose`."""
import json
import shutil
import urllib.request

import pytest
from dockerd import BASE, DOCKERFILE, PATIENCE, docker_box
from sandbox import SOURCE, free_port, wait_until
from skips import expected_skip

pytestmark = pytest.mark.slow

PLUGINS = SOURCE / "build-tools/compose/bin"
COMPOSE = f"""
version: "2.2"
services:
  back: {{build: ., command: busybox httpd -f -p 80 -h /}}
  front:
    image: {BASE}
    depends_on: [back]
    ports: ["8080:80"]
    command: >
      sh -c 'until wget -O /tmp/relayed http://back/fetched; do sleep 1; done;
             fetch files.site.test hello >>/tmp/relayed;
             fetch other.site.test hello || echo denied >>/tmp/relayed;
             exec busybox httpd -f -p 80 -h /tmp'
"""


def read_port(port):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/relayed", timeout=30) as response:
            return response.read()
    except OSError:
        return None


@pytest.mark.parametrize("origin", ["system", "plugin"])
def test_two_services_find_each_other_under_the_policy(sandbox, origin):
    """The system's may be Compose 1, which is another program than the plug-in."""
    compose = "docker-compose" if shutil.which("docker-compose") else "docker compose"
    port = free_port()
    flags = ["-p", f"{port}:8080"]
    if origin == "plugin":
        if not PLUGINS.exists():
            expected_skip("only ./dev test --all fetches Compose 2")
        compose = "docker compose"
        flags += ["--policy", sandbox.policy(
            f'return {{ mounts = {{ ["~/.docker/cli-plugins"] = "{PLUGINS}" }} }}')]
    sandbox.write({"Dockerfile": DOCKERFILE, "docker-compose.yml": COMPOSE})
    with docker_box(sandbox, *flags) as box:
        box.sh(f"COMPOSE_HTTP_TIMEOUT={PATIENCE} COMPOSE_DOCKER_CLI_BUILD=0 {compose} up -d",
               timeout=PATIENCE)
        answer = wait_until(lambda: read_port(port), PATIENCE, "the front service")
    # The first was fetched by a build step, the second by a container.
    assert answer == b"greeting\ngreeting\ndenied\n"
    assert "other.site.test" in json.dumps(box.audit("dns") + box.audit("connect"))
