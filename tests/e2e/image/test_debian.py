"""The `debian` image, with stand-ins for apt and mmdebstrap, since real ones need the network."""
import oci
import pytest
from sandbox import write_files

MIRRORS = """#!/bin/sh
echo 'old deb http://user:password@private.test/ old main'
echo 'stable deb http://mirror.test/debian/ stable main'
"""
MMDEBSTRAP = """#!/bin/sh
here=$(dirname "$0")
echo "$*" >>"$here/calls"
for word; do case $word in *.tar) cp "$here/root.tar" "$word";; esac; done
"""


@pytest.fixture
def tools(sandbox):
    """The image to fall back on is in the store, so that no registry is ever asked."""
    layer = oci.busybox_layer(oci.symlink("usr/bin", "../bin"), oci.entry(
        "bin/apt-get", b'#!/bin/sh\necho "$*" >>/apt-calls\n', mode=0o755))
    sandbox("import", oci.Layout(sandbox.root / "base", [layer]).path, "buildpack-deps:stable-scm")
    folder = sandbox.root / "tools"
    write_files(folder, {"root.tar": oci.busybox_layer(oci.symlink("usr/bin", "../bin")),
                         "apt-get": MIRRORS, "mmdebstrap": MMDEBSTRAP})
    for name in ("apt-get", "mmdebstrap"):
        (folder / name).chmod(0o755)
    sandbox.env["PATH"] = f"{folder}:{sandbox.env['PATH']}"
    return folder


def test_it_is_made_once_from_the_hosts_mirrors(sandbox, tools):
    for _ in range(2):
        ran = sandbox("run", "--rm", "--image", "debian", "--", "sh", "-c", "id -un; sudo id -u")
        assert ran.stdout == "agent\n0\n"
    [call] = (tools / "calls").read_text().splitlines()
    assert call.endswith(".tar deb http://mirror.test/debian/ stable main") and "docker" not in call
    assert "debian:agentbox" in [image["name"] for image in sandbox.json("images")]


@pytest.mark.slow
def test_without_mmdebstrap_docker_is_installed_in_a_step(sandbox, tools):
    write_files(tools, {"mmdebstrap": "#!/bin/sh\necho no subordinate ids >&2; exit 1\n"})
    failed = sandbox("run", "--rm", "--image", "debian", "--docker", "--", "true", status=125)
    assert "no subordinate ids" in failed.stderr and "has no dockerd" in failed.stderr
    calls = sandbox("run", "--rm", "--image", "debian:agentbox-docker", "--", "cat", "/apt-calls")
    assert "docker.io" in calls.stdout
