"""Images from a project's Dockerfile or devcontainer.json, and `debian`."""
import json

import oci
import pytest
from sandbox import write_files

FILE = ".devcontainer/devcontainer.json"
DEVCONTAINER = """\ufeff// a comment
{
  "name": "a /* name */", "image": "base:v1", /* another */ "remoteUser": "agent",
  "containerEnv": {"URL": "http://example.test/,}", "TOKEN": "${localEnv:TOKEN:none}",},
  "remoteEnv": {"PATH": "${containerEnv:PATH}:${containerWorkspaceFolder}/bin", "OWN": "file"},
  "forwardPorts": ["db:5432",], "mounts": ["source=/,target=/host,type=bind"],
  "initializeCommand": "touch on-host", "features": {}, "runArgs": ["--privileged"],
  "postStartCommand": ["sh", "-c", "echo start >>/tmp/ran; sleep 600 &"],
  "onCreateCommand": {"one": "echo create $USER $PWD >>/tmp/ran"},
}
""".replace("\n", "\r\n")


@pytest.fixture
def project(sandbox):
    config = {"Env": ["PATH=/bin"], "Entrypoint": ["false"]}
    sandbox("import", oci.Layout(sandbox.root / "base", [oci.busybox_layer()], config).path)
    return sandbox


def trusted(sandbox, files):
    sandbox.write({name: text if isinstance(text, str) else json.dumps(text)
                   for name, text in files.items()})
    for name in files:
        sandbox("trust", name)


def test_a_devcontainer_is_obeyed_or_named(project):
    trusted(project, {FILE: DEVCONTAINER})
    ran = project("run", "--name", "dev", "--devcontainer", "-e", "OWN=flag", "--", "sh", "-c",
                  "echo $URL $TOKEN $PATH $OWN", env={"TOKEN": "of-the-host"})
    assert ran.stdout == "http://example.test/,} none /bin:/workspace/bin flag\n"
    for name in ("TOKEN", "db:5432", "mounts", "initializeCommand", "features", "runArgs"):
        assert f"{name} is ignored" in ran.stderr
    assert not (project.project / "on-host").exists()
    again = project("exec", "dev", "--", "cat", "/tmp/ran")
    assert again.stdout == "create agent /workspace\nstart\nstart\n"


def test_a_failed_command_fails_the_start(project):
    trusted(project, {FILE: {"image": "base:v1", "postCreateCommand": "echo no luck; exit 3"}})
    failed = project("run", "--devcontainer", "--", "id", status=125)
    assert "postCreateCommand failed" in failed.stderr and "status 3: no luck" in failed.stderr


def test_each_build_file_needs_trust(project):
    files = {FILE: json.dumps({"build": {"dockerfile": "Dockerfile", "context": ".."},
                               "forwardPorts": [3000], "workspaceFolder": "/src"}),
             ".devcontainer/Dockerfile": "FROM base:v1\n", ".dockerignore": ".env\n"}
    check = ("check", "--devcontainer", "--allow", "example.test", "https://example.test/")
    project.write(files)
    for name in files:
        for flags in ((), ("--no-workspace",)):
            assert f"trust {project.project / name}`" in project(*check, *flags, status=125).stderr
        project("trust", name)
    settings = project.json("explain", "--devcontainer")["settings"]
    assert settings["image"]["context"] == str(project.project)
    assert settings["ports"] == [{"host_port": 3000, "port": 3000}]
    assert settings["workspace"]["at"] == "/src"
    project.write({".devcontainer/Dockerfile": "FROM other\n"})
    assert "Dockerfile, which is not trusted" in project(*check, status=125).stderr


@pytest.mark.parametrize("content, message", [
    ('{\n"image": "a",\n oops}', "line 3"),
    ("{,}", "line 1"),
    ("", "devcontainer.json"),
    ({}, "needs an image"),
    ({"image": "/etc/image.tar"}, "a name in a registry"),
    ({"dockerComposeFile": "compose.yml"}, "dockerComposeFile is not supported"),
    ({"build": {"dockerfile": "devcontainer.json", "context": "../.."}}, "outside the project"),
    ({"image": "a", "forwardPorts": [70000]}, "PORT"),
    ({"image": "a", "postStartCommand": 1}, "postStartCommand must be"),
])
def test_a_bad_devcontainer_is_explained(sandbox, content, message):
    trusted(sandbox, {FILE: content})
    assert message in sandbox("run", "--devcontainer", status=125).stderr


@pytest.mark.parametrize("files, flags", [
    ({"agentbox.lua": "return { image = { dockerfile = 'Dockerfile', args = { WHO = 'me' } } }"},
     ()),
    ({FILE: {"build": {"dockerfile": "../Dockerfile", "context": "..", "args": {"WHO": "me"}}}},
     ("--devcontainer",)),
], ids=["policy", "devcontainer"])
def test_an_image_is_built_from_a_dockerfile(project, files, flags):
    project.write({"note": "copied\n"})
    trusted(project, {**files, "Dockerfile": "FROM base:v1\nARG WHO\nCOPY note /\nENTRYPOINT []\n"
                                             "RUN echo $WHO >>/note\n"})
    assert project("run", *flags, "--", "cat", "/note").stdout == "copied\nme\n"


def test_debian_is_made_once_from_the_hosts_mirrors(sandbox):
    """With stand-ins for apt and mmdebstrap, since a real one needs the network."""
    tools = sandbox.root / "tools"
    write_files(tools, {
        "root.tar": oci.busybox_layer(oci.symlink("usr/bin", "../bin")),
        "apt-get": "#!/bin/sh\necho 'old deb http://user:password@private.test/ old main'\n"
                   "echo 'stable deb http://mirror.test/debian/ stable main'\n",
        "mmdebstrap": f'#!/bin/sh\necho "$7|$8|$9" >>{tools}/calls\ncp {tools}/root.tar "$7"\n'})
    for name in ("apt-get", "mmdebstrap"):
        (tools / name).chmod(0o755)
    env = {"PATH": f"{tools}:{sandbox.env['PATH']}"}
    for _ in range(2):
        ran = sandbox("run", "--rm", "--image", "debian", "--", "sh", "-c", "id -un; sudo id -u",
                      env=env)
        assert ran.stdout == "agent\n0\n"
    [call] = (tools / "calls").read_text().splitlines()
    assert call.endswith("|deb http://mirror.test/debian/ stable main|")
    assert [image["name"] for image in sandbox.json("images")] == ["debian:latest"]
