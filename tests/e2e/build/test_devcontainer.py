"""Images from a project's Dockerfile or devcontainer.json."""
import json
import re

import oci
import pytest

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


def write(sandbox, files):
    sandbox.write({name: text if isinstance(text, str) else json.dumps(text)
                   for name, text in files.items()})


def trusted(sandbox, files):
    """The first file names the others."""
    write(sandbox, files)
    sandbox("trust", "--yes", next(iter(files)))


def test_a_devcontainer_is_obeyed_or_named(project):
    trusted(project, {FILE: DEVCONTAINER})
    ran = project("run", "--name", "dev", "--devcontainer", "-e", "OWN=flag", "--", "sh", "-c",
                  "echo $URL $TOKEN $PATH $OWN", env={"TOKEN": "of-the-host"})
    assert ran.stdout == f"http://example.test/,}} none /bin:{project.project}/bin flag\n"
    for name in ("TOKEN", "db:5432", "mounts", "initializeCommand", "features", "runArgs"):
        assert f"{name} is ignored" in ran.stderr
    assert not (project.project / "on-host").exists()
    again = project("exec", "dev", "--", "cat", "/tmp/ran")
    assert again.stdout == f"create agent {project.project}\nstart\nstart\n"


@pytest.mark.slow
def test_its_commands_run_after_the_setup_and_not_in_it(project):
    trusted(project, {
        "agentbox.lua": "return { image = { devcontainer = true }, "
                        "setup = { run = { 'echo setup $WHO >>/ran' } } }",
        FILE: {"image": "base:v1", "containerEnv": {"WHO": "me"},
               "postCreateCommand": "echo create >>/ran", "postStartCommand": "echo start >>/ran"}})
    assert project("run", "--", "cat", "/ran").stdout == "setup me\ncreate\nstart\n"


def test_a_build_step_runs_no_setup(project):
    trusted(project, {
        "agentbox.lua": "return { image = { dockerfile = 'Dockerfile' }, "
                        "setup = { run = { 'echo setup >>/ran' } } }",
        "Dockerfile": "FROM base:v1\nENTRYPOINT []\nRUN echo step >>/ran\n"})
    assert project("run", "--", "cat", "/ran", timeout=120).stdout == "step\nsetup\n"


def test_one_in_a_folder_is_found_and_its_image_names_the_user(sandbox):
    label = json.dumps([{"remoteUser": "root"}, {"remoteUser": "1234"}, {"containerUser": "root"}])
    config = {"Env": ["PATH=/bin"], "Labels": {"devcontainer.metadata": label}}
    sandbox("import", oci.Layout(sandbox.root / "base", [oci.busybox_layer()], config).path)
    trusted(sandbox, {".devcontainer/web/devcontainer.json": {"image": "base:v1"}})
    assert sandbox("run", "--rm", "--devcontainer", "--", "id", "-u").stdout == "1234\n"
    write(sandbox, {".devcontainer/api/devcontainer.json": {"image": "base:v1"}})
    assert "has 2 devcontainers" in sandbox("run", "--devcontainer", status=125).stderr


def test_a_failed_command_fails_the_start(project):
    trusted(project, {FILE: {"image": "base:v1", "postCreateCommand": "echo no luck; exit 3"}})
    failed = project("run", "--devcontainer", "--", "id", status=125)
    assert "postCreateCommand failed" in failed.stderr and "status 3: no luck" in failed.stderr


def test_each_build_file_needs_trust(sandbox):
    files = {FILE: {"build": {"dockerfile": "Dockerfile", "context": ".."},
                    "forwardPorts": [3000], "workspaceFolder": "/src", "overrideCommand": False},
             ".devcontainer/Dockerfile": "# escape=`\nFROM base:v1", ".dockerignore": ".env\n"}
    check = ("check", "--devcontainer", "--allow", "example.test", "https://example.test/")
    write(sandbox, files)
    assert "is not trusted yet" in sandbox(*check, status=125).stderr
    shown = sandbox("trust", "--yes", FILE).stdout
    assert all(text in shown for text in ("port 3000", "# escape=`", "FROM base:v1", ".env"))
    assert not re.search(r'(:  |\+ +\d+  $|"dockerfile":")', shown, re.M), shown
    settings = sandbox.json("explain", "--devcontainer")["settings"]
    assert settings["image"]["context"] == str(sandbox.project)
    assert settings["ports"] == [{"host_port": 3000, "port": 3000}]
    assert settings["workspace"]["at"] == "/src" and "entrypoint" not in settings
    for name in files:
        path = sandbox.project / name
        path.write_text(path.read_text() + "\n// new\n")
        for flags in ((), ("--no-workspace",)):
            assert f"trust {path}`" in sandbox(*check, *flags, status=125).stderr
        assert re.search(r"\+ +\d+  // new", sandbox("trust", "--yes", name).stdout)
    sandbox(*check)
    sandbox("trust", "--revoke", ".dockerignore")
    sandbox(*check, status=125)


def test_trust_as_a_dockerfile_is_not_trust_as_a_policy(sandbox):
    trusted(sandbox, {FILE: {"build": {"dockerfile": "../agentbox.lua"}},
                      "agentbox.lua": "return { allow = { '*' } }"})
    assert "is not trusted yet" in sandbox("check", "https://example.test/", status=125).stderr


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
    write(sandbox, {FILE: content})
    assert message in sandbox("trust", FILE, status=125).stderr


@pytest.mark.parametrize("files, flags", [
    ({"agentbox.lua": "return { image = { dockerfile = 'Dockerfile', args = { WHO = 'me' } } }"},
     ()),
    pytest.param(
        {FILE: {"build": {"dockerfile": "../Dockerfile", "context": "..", "args": {"WHO": "me"}}}},
        ("--devcontainer",), marks=pytest.mark.slow),
], ids=["policy", "devcontainer"])
def test_an_image_is_built_from_a_dockerfile(project, files, flags):
    project.write({"note": "copied\n"})
    trusted(project, {**files, "Dockerfile": "FROM base:v1\nARG WHO\nCOPY note /\nENTRYPOINT []\n"
                                             "RUN echo $WHO >>/note\n"})
    assert project("run", *flags, "--", "cat", "/note").stdout == "copied\nme\n"


def test_a_context_that_is_a_link_to_git_gives_nothing(project):
    project.commit({"a": ""})
    (project.project / "ctx").symlink_to(".git")
    trusted(project, {"agentbox.lua": "return { image = { dockerfile = 'Dockerfile', "
                                      "context = 'ctx' } }",
                      "Dockerfile": "FROM base:v1\nCOPY config /\nENTRYPOINT []\n"})
    assert "'config'" in project("run", "--", "cat", "/config", status=125).stderr


def test_an_image_withholds_what_a_workspace_does(project):
    policy = """return {
      image = { dockerfile = "Dockerfile" }, entrypoint = {},
      secrets = { KEY = { hosts = { "api.test" }, from = { file = "token.txt" } } },
      workspace = { exclude = { "private/" }, include = { ".npmrc" } },
    }"""
    names = ["kept", ".npmrc", ".env", "token.txt", "private/notes", "a/.git/config", "a/id_rsa"]
    project.write({name: "made-up" for name in names})
    project.write({".env~": "made-up", "notes": "npm" + "_" + "Made4Up" * 6})
    trusted(project, {"agentbox.lua": policy, "Dockerfile": "FROM base:v1\nCOPY . /app\n"})
    found = project("run", "--", "sh", "-c", "cd /app; find * .[a-z]* -type f").stdout.split()
    assert sorted(found) == [".npmrc", "Dockerfile", "agentbox.lua", "kept"]
    trusted(project, {"Dockerfile": "FROM base:v1\nCOPY .env /\nCOPY token.txt /\n"})
    assert "workspace.include" in project("run", "--", "true", status=125).stderr
    assert "Dockerfile:3: 'token.txt' is not in" in project("build", ".", status=125).stderr
