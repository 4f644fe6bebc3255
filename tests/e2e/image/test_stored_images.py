"""Boxes on OCI images."""
import json

import oci
import pytest
from oci import entry, folder, symlink
from sandbox import wait_until

PASSWD = b"root:x:0:0::/root:/bin/sh\napp:x:1234:1235::/home/app:/bin/sh\n"
GROUP = b"root:x:0:\napp:x:1235:\nstaff:x:50:app\n"
OWN_ROOTS = b"# the image's own roots\n"
CONFIG = {"User": "app", "WorkingDir": "/srv/app", "Entrypoint": ["echo", "entry"], "Cmd": ["cmd"],
          "Env": ["PATH=/opt/bin:/bin", "GREETING=a=b", "KEPT=image"]}


def make_image(path, config=CONFIG, marker=b"first"):
    """Its /bin and /etc/ssl are links, as in real images."""
    merged = oci.layer(
        entry(".wh.bin"), folder("usr"), folder("usr/bin", mode=0o751), symlink("bin", "usr/bin"),
        *oci.busybox_entries("usr/bin"))
    own = oci.layer(
        entry("etc/passwd", PASSWD), entry("etc/group", GROUP), entry("marker", marker),
        entry("etc/gitconfig", b"[own]\n"), symlink("etc/resolv.conf", "/run/resolver"),
        folder("home/app", uid=1234, gid=1235, mode=0o700), folder("run/daemon"),
        symlink("etc/ssl", "../usr/ssl"), entry("usr/ssl/roots.pem", OWN_ROOTS),
        symlink("usr/ssl/certs/ca-certificates.crt", "../roots.pem"))
    return oci.Layout(path, [oci.busybox_layer(), merged, own], config).path


@pytest.fixture(scope="module")
def box(module_sandbox):
    module_sandbox("import", make_image(module_sandbox.root / "app"))
    module_sandbox.write({"file": "host\n"})
    return module_sandbox.start("app", "--image", "app:v1", "--entrypoint", "", "-e", "KEPT=flag")


def test_user_and_environment_are_the_images(box):
    assert box.exec("id").stdout == "uid=1234(app) gid=1235(app) groups=50(staff),1235(app)\n"
    env = dict(line.split("=", 1) for line in box.exec("env").stdout.splitlines())
    assert [env[name] for name in ("HOME", "PATH", "GREETING", "KEPT", "PWD")] == [
        "/home/app", "/opt/bin:/bin", "a=b", "flag", str(box.sandbox.project)]
    assert box.sh("echo box >>file && stat -c %u:%g file .").stdout == "1234:1235\n" * 2
    assert box.exec("sudo", "id", "-u").stdout == "0\n"


def test_additions_hide_nothing_of_the_image(box):
    assert box.exec("cat", "/etc/passwd", "/etc/group").stdout == (PASSWD + GROUP).decode()
    shown = box.exec("stat", "-c", "%F %a %u", "/bin", "/etc/ssl", "/usr/bin", "/home/app",
                     "/run/daemon").stdout.splitlines()
    assert shown == ["symbolic link 777 0"] * 2 + [
        "directory 751 0", "directory 700 1234", "directory 755 0"]
    ca = box.exec("cat", "/etc/agentbox/ca.crt").stdout
    assert "BEGIN CERTIFICATE" in ca
    bundle = box.exec("cat", "/usr/ssl/roots.pem").stdout
    assert bundle.startswith(OWN_ROOTS.decode()) and ca in bundle
    assert box.exec("cat", "/etc/gitconfig").stdout.startswith("[own]\n[safe]")
    assert box.exec("cat", "/etc/resolv.conf").stdout.startswith("nameserver")


def test_entry_point_and_command_follow_docker(box):
    def run(*words):
        return box.sandbox("run", "--rm", "--no-workspace", "--image", "app:v1", *words).stdout
    assert run() == "entry cmd\n"
    assert run("--", "other") == "entry other\n"
    assert run("--entrypoint", "pwd") == "/srv/app\n"


def test_an_unknown_user_is_named(box):
    failed = box.sandbox("run", "--image", "app:v1", "--user", "bob", status=125)
    assert 'no user "bob"' in failed.stderr


def test_a_box_keeps_its_image_and_a_rescue_its_user(sandbox):
    sandbox.write({"file": "host\n"})
    sandbox("import", make_image(sandbox.root / "app", {**CONFIG, "Entrypoint": ["env"],
                                                        "Cmd": ["sleep", "600"]}))
    box = sandbox.start("kept", "--image", "app:v1")
    [record] = wait_until(lambda: [r for r in box.audit("box") if r["event"] == "command"])
    assert record["argv"] == ["env", "sleep", "600"]
    box.sh("echo box >file")
    assert box.audit("exec")[-1]["argv"][0] == "sh"
    sandbox("stop", "kept")
    sandbox("import", make_image(sandbox.root / "new/app", marker=b"second"))
    sandbox("prune")
    assert box.exec("cat", "/marker").stdout == "first"
    assert json.loads((box.folder / "image.json").read_text())["uid"] == 1234
    assert "another image" in sandbox("run", "--name", "kept", "--image", "host", status=125).stderr


def test_an_image_with_no_shell_runs_from_its_path(sandbox):
    [(_, program)] = [item for item in oci.busybox_entries("bin") if item[1]]
    oci.Layout(sandbox.root / "bare", [oci.layer(entry("id", program, mode=0o755))],
               {"Entrypoint": ["/id"]})
    run = ("run", "--rm", "--no-workspace", "--image", "../bare")
    assert sandbox(*run, "--user", "agent").stdout.startswith("uid=1000(agent) gid=1000(agent)")
    assert "no shell" in sandbox(*run, "--entrypoint", "", status=125).stderr


def test_an_image_with_no_layers_starts(sandbox):
    oci.Layout(sandbox.root / "empty", [])
    failed = sandbox("run", "--rm", "--no-workspace", "--image", "../empty", "--", "ls", status=127)
    assert "ls: command not found" in failed.stderr


def test_a_missing_image_is_not_pulled_offline(sandbox):
    assert "pull it first" in sandbox("run", "--offline", "--image", "none:1", status=125).stderr
