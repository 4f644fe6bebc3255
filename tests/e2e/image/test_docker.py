"""Docker in a box. Under emulation each start is heavy, so one test covers much."""
import json
import os
import shutil
from pathlib import Path

import pytest
from dockerd import BASE, DOCKERFILE, PATIENCE, docker_box
from sandbox import Box, write_files

# Stands in for dockerd and containerd as far as a box's start waits for them.
DAEMON = """#!/usr/bin/python3 -S
import socket, sys
server = socket.socket(socket.AF_UNIX)
is_docker = sys.argv[0].endswith("dockerd")
server.bind("/var/run/docker.sock" if is_docker else "/run/containerd/containerd.sock")
server.listen()
while True:
    with server.accept()[0] as client:
        if client.recv(100):
            client.send(b"HTTP/1.0 200 OK")
"""


@pytest.mark.slow
def test_build_and_run_trust_the_ca_and_images_outlast_the_box(sandbox):
    sandbox.write({"Dockerfile": DOCKERFILE})
    with docker_box(sandbox) as box:
        box.exec("docker", "build", "-t", "built", ".", timeout=PATIENCE)
        inside = box.exec("docker", "run", "built", "sh", "-c", "cat /fetched; "
                          "SSL_CERT_FILE=/none fetch files.site.test hello || echo unverified",
                          timeout=PATIENCE)
        assert inside.stdout.split() == ["greeting", "unverified"]

        # Nothing of the box's gets into an image.
        image = json.loads(box.exec("docker", "image", "inspect", "built").stdout)[0]
        assert image["GraphDriver"]["Name"] == "overlay2" and "agentbox" not in json.dumps(image)
        layer = image["GraphDriver"]["Data"]["UpperDir"]
        assert box.exec("sudo", "ls", layer).stdout == "fetched\n"

        # BuildKit runs its steps without containerd. Newer clients reach it only through a plug-in.
        built = box.sh("printf 'FROM built\\nRUN fetch files.site.test again\\n' >Dockerfile && "
                       "tar c Dockerfile | curl -sS --unix-socket /run/docker.sock "
                       "--data-binary @- -H 'Content-Type: application/x-tar' "
                       "'http://docker/build?version=2'", timeout=PATIENCE)
        assert '"moby.image.id"' in built.stdout, built.stdout[-1000:]
        assert any("/again" in json.dumps(record) for record in box.audit("request"))

    sandbox("stop", "docker")
    listed = sandbox("run", "--rm", "--docker", "--cpus", "1", "--offline", "--",
                     "docker", "images", "-q", "built", timeout=PATIENCE)
    assert listed.stdout.strip() and listed.stdout.strip() in image["Id"]


@pytest.mark.slow
def test_a_container_runs_on_after_a_restore_and_in_a_fork(sandbox):
    def inside(box, script):
        return box.exec("docker", "exec", "kept", "sh", "-c", script, timeout=PATIENCE).stdout

    with docker_box(sandbox) as box:
        box.exec("docker", "run", "-d", "--name", "kept", BASE, "sleep", "9999", timeout=PATIENCE)
        inside(box, "echo saved >/state")
        sandbox("snapshot", "docker", "one", timeout=PATIENCE)
        inside(box, "echo later >>/state")

        sandbox("fork", "docker", "copy", timeout=PATIENCE)
        copy = Box(sandbox, "copy")
        assert inside(copy, "echo forked >>/state; cat /state") == "saved\nlater\nforked\n"
        assert copy.exec("docker", "run", BASE, "fetch", "files.site.test", "hello",
                         timeout=PATIENCE).stdout == "greeting\n"
        sandbox("rm", "--force", "copy")

        sandbox("restore", "--force", "docker", "one", timeout=PATIENCE)
        assert inside(box, "cat /state; fetch files.site.test hello") == "saved\ngreeting\n"

        # The box keeps its copy, and the daemon starts on it again.
        inside(box, "echo restored >>/state")
        sandbox("stop", "docker", timeout=PATIENCE)
        state = "docker cp kept:/state - | tar xO"
        assert box.sh(state, timeout=PATIENCE).stdout == "saved\nrestored\n"

        # The project's volume never goes back.
        sandbox("stop", "docker", timeout=PATIENCE)
        (box.folder / "volume-docker.img").unlink()
        assert box.sh(state, timeout=PATIENCE).stdout == "saved\nlater\n"


@pytest.mark.parametrize("flags, volumes", [((), ["docker"]), (("--use", "untrusted"), [])])
def test_an_image_without_docker_is_named_and_a_stranger_gets_no_volume(sandbox, flags, volumes):
    failed = sandbox("run", *flags, "--docker", "--image", "busybox", "--", "true", status=125)
    assert "the image has no dockerd" in failed.stderr
    assert [volume["name"] for volume in sandbox.json("volumes")] == volumes


def test_all_that_a_kernel_lacks_is_named_before_a_vm_starts(sandbox):
    def leave_out(folder, names):
        return [name for name in names if name.partition(".")[0] in ("veth", "xt_nat")]

    whole = Path(os.environ["AGENTBOX_CACHE"]) / "kernels/default"
    kernel = sandbox.root / "cache/kernels/default"
    shutil.copytree(whole, kernel, ignore=leave_out)
    failed = sandbox("run", "--docker", "--no-workspace", "--", "true", status=125,
                     env={"AGENTBOX_CACHE": str(sandbox.root / "cache")})
    assert "Docker needs what this kernel lacks: veth, xt_nat;" in failed.stderr
    assert not list(sandbox.root.glob("cache/templates/template-*"))


@pytest.mark.slow
def test_closing_an_unnamed_box_flushes_dockers_data(sandbox):
    tools = sandbox.root / "tools"
    write_files(tools, dict.fromkeys(("dockerd", "containerd", "iptables", "runc"), DAEMON))
    for program in tools.iterdir():
        program.chmod(0o755)
    script = sandbox.policy("""
        for _, script in ipairs { "echo kept >/var/lib/docker/mark", "cat /var/lib/docker/mark" } do
          local box <close> = require("agentbox").start {
            docker = true, cpus = 1, user = "root", workspace = { path = "." },
            mounts = { ["/tools"] = "%s" }, env = { PATH = "/tools:/usr/bin:/bin" } }
          io.write(box:exec { "sh", "-c", script }.stdout)
        end""" % tools, "script.lua")
    assert sandbox(script).stdout == "kept\n"
