"""The `host` image as a whole system: its /etc, its package database, and apt."""
import hashlib
import re
from pathlib import Path

import pytest
from sandbox import WebServer, need, write_files

CONTROL = "Package: madeup\nVersion: 1\nArchitecture: all\nMaintainer: t\nDepends: libc6\n"
# Programs cannot start without these, so they go in also when an installer has edited them.
NEEDED = r"/etc/(java[^/]*/(security/.*|[^/]*\.cfg)|R/(Makeconf|ldpaths)|fonts/fonts\.conf)"


@pytest.fixture(scope="module")
def box(module_sandbox):
    need("dpkg")
    return module_sandbox.start("system", "--no-workspace", "--offline")


def test_etc_has_what_packages_shipped_and_nothing_that_the_site_edited(box):
    status = Path("/var/lib/dpkg/status").read_text()
    shipped, edited = [], []
    for name, digest in re.findall(r"^ (/etc/\S+) ([0-9a-f]{32})$", status, re.MULTILINE):
        path = Path(name)
        try:
            is_public = path.stat().st_mode & 4 and not path.is_symlink()
            content = path.read_bytes()
        except OSError:
            continue
        is_shipped = is_public and (hashlib.md5(content).hexdigest() == digest or
                                    re.fullmatch(NEEDED, name))
        (shipped if is_shipped else edited).append((name, hashlib.md5(content).hexdigest()))
    sample = [pair for pair in shipped
              if pair[0].startswith(("/etc/dpkg/", "/etc/security/", "/etc/java"))]
    lines = box.exec("md5sum", *(name for name, _ in sample + edited), status=None).stdout
    found = {(name, digest) for digest, name in map(str.split, lines.splitlines())}
    assert sample and found >= set(sample) and not found & set(edited)


def test_the_system_has_what_programs_expect_of_a_debian_host(box):
    result = box.sh("""cat /etc/machine-id; stat -c '%U %a' $XDG_RUNTIME_DIR
                       dpkg-query -Wf '${Status}\n' libc6; getent hosts localhost >/dev/null""")
    machine, runtime, status = result.stdout.splitlines()[:3]
    assert re.fullmatch("[0-9a-f]{32}", machine)
    assert all(machine not in path.read_text() for path in Path("/etc").glob("machine-id"))
    assert (runtime, status) == ("agent 700", "install ok installed")


@pytest.mark.slow
def test_users_can_be_added(box):
    need("adduser", "/usr/sbin")
    assert box.sh("""adduser --quiet --disabled-password --gecos Bob bob &&
                     su bob -c 'id -un; echo $HOME'""", user="root").stdout == "bob\n/home/bob\n"


def host_apt(sandbox, sources):
    write_files(sandbox.home, {
        "apt.conf": f'Dir::Etc "{sandbox.home}/apt";\nDir::State::lists "{sandbox.home}/lists";\n',
        **sources})
    sandbox.env["APT_CONFIG"] = f"{sandbox.home}/apt.conf"


def test_the_apt_profile_gives_sources_without_their_logins(sandbox):
    need("apt-get")
    key = f"{sandbox.home}/keys/a.gpg"
    host_apt(sandbox, {
        "apt/sources.list": f"deb [signed-by={key}] https://me:hunter2@a.test/d s main\n"
                            "# was: hunter2\ndeb file:/srv/local ./\n",
        "apt/sources.list.d/b.sources": "Types: deb\n# hunter2\nURIs: https://me:hunter2@b.test/d\n"
                                        "Suites: s\nComponents: main\n",
        "keys/a.gpg": "", "lists/a.test_d_dists_s_Packages": "", "lists/gone.test_Packages": ""})
    assert sandbox.json("explain", "--use", "apt")["settings"]["host_tools"]["files"] == {
        "/etc/apt/sources.list": {"text": f"deb [signed-by={key}] https://a.test/d s main\n"},
        "/etc/apt/sources.list.d/b.sources": {
            "text": "Types: deb\nURIs: https://b.test/d\nSuites: s\nComponents: main\n"},
        key: {"from": key},
        "/var/lib/apt/lists/a.test_d_dists_s_Packages": {
            "from": f"{sandbox.home}/lists/a.test_d_dists_s_Packages"}}


@pytest.mark.slow
def test_apt_installs_from_the_hosts_archive_into_the_box(sandbox):
    need("apt-get")
    tree, deb = sandbox.root / "tree", sandbox.root / "madeup.deb"
    write_files(tree, {"DEBIAN/control": CONTROL + "Description: x\n",
                       "usr/bin/madeup": "#!/bin/sh\necho installed\n"})
    sandbox.host("chmod", "-R", "755", tree)
    sandbox.host("dpkg-deb", "--root-owner-group", "-b", tree, deb)
    content = deb.read_bytes()
    server = WebServer(content)
    try:
        host_apt(sandbox, {
            "apt/sources.list": "deb [trusted=yes] http://archive.test/d ./\n",
            "lists/archive.test_d_._Packages":
                f"{CONTROL}Filename: madeup.deb\nSize: {len(content)}\n"
                f"SHA256: {hashlib.sha256(content).hexdigest()}\n"})
        result = sandbox("run", "--rm", "--use", "apt", "--allow",
                         f"archive.test:80=127.0.0.1:{server.port}", "--", "sh", "-c",
                         "sudo apt-get install -y madeup >&2 && madeup")
    finally:
        server.close()
    assert result.stdout == "installed\n" and not Path("/usr/bin/madeup").exists()
