"""Importing, pulling and pruning images. No VM is needed."""
import base64
import http.server
import json
import os
import subprocess
import tarfile
import threading

import pytest

from oci import (INDEX, Disk, Layout, busybox_layer, entry, folder, hard_link, layer, stored_files,
                 symlink)
from sandbox import AGENTBOX, free_port, is_listening, wait_until, write_files, written_parts


def imported(sandbox, *layers):
    sandbox("import", Layout(sandbox.root / "layout", layers).path)
    return Disk(sandbox)


def test_whiteouts_remove_only_what_is_below(sandbox):
    disk = imported(
        sandbox,
        layer(*(entry(name, b"lower-secret") for name in
                ("gone", "linked", "both", "opaque/old", "opaque/deep/old", "tree/a/b", "kept"))),
        layer(entry(".wh.gone"), hard_link(".wh.linked", ".wh.gone"), entry(".wh.tree"),
              entry("both", b"upper"), entry(".wh.both"), entry(".wh.never-there"),
              entry("opaque/deep/new"), entry("opaque/.wh..wh..opq"), entry("opaque/after"),
              entry(".wh..wh.plnk/1"), entry(".wh.a/b/.wh.c/d"), entry(".wh.e/../f"),
              entry("kept", b"replaced")))
    assert sorted(disk.tree()) == ["/both", "/kept", "/opaque", "/opaque/after", "/opaque/deep",
                                   "/opaque/deep/new"]
    assert disk.ask("cat /both") == "upper"
    assert not any(b"lower-secret" in part for part in written_parts(disk.path))


def test_hard_links_long_names_and_replacements(sandbox):
    long = "d" * 120 + "/" + "e\u0301" * 60
    disk = imported(
        sandbox,
        layer(hard_link("early", long), entry(long, b"one"), entry("was-file"), entry("was-dir/x"),
              entry("first", b"shared"), hard_link("second", "first"), entry("replaced")),
        layer(folder("was-file"), entry("was-dir", b"now a file"), entry("first", b"new"),
              hard_link("replaced", "early")))
    tree = disk.tree()
    assert tree["/early"][0] == tree["/replaced"][0] and "Links: 3" in disk.ask("stat /early")
    assert "Links: 3" in disk.ask(f"stat /{long}")
    assert [disk.ask(f"cat /{name}") for name in ("first", "second", "was-dir")] == [
        "new", "shared", "now a file"]
    assert tree["/was-file"][1] == 0o40755 and "/was-dir/x" not in tree


def test_owners_modes_and_attributes_are_exact(sandbox):
    note = {"SCHILY.xattr.user.note": "kept", "SCHILY.xattr.trusted.overlay.opaque": "y"}
    disk = imported(sandbox, layer(
        entry("none", b"x", mode=0, pax_headers=note), entry("su", mode=0o4755, mtime=2 ** 62),
        folder("shut", mode=0o555, pax_headers=note), entry("shut/in", mtime=-5),
        folder("home", mode=0o700, uid=1000, gid=100000), entry("pipe", type=tarfile.FIFOTYPE),
        entry("device", type=tarfile.CHRTYPE)))
    assert {path: facts[1:] for path, facts in disk.tree().items()} == {
        "/none": (0o100000, 0, 0), "/su": (0o104755, 0, 0), "/shut": (0o40555, 0, 0),
        "/shut/in": (0o100644, 0, 0), "/home": (0o40700, 1000, 100000), "/pipe": (0o10644, 0, 0)}
    for path in ("/none", "/shut"):
        attributes = disk.ask(f"ea_list {path}")
        assert 'user.note (4) = "kept"' in attributes and "overlay" not in attributes


def test_a_layer_cannot_write_outside_its_root(sandbox):
    outside = sandbox.root / "outside"
    write_files(outside, {"file": "untouched"})
    disk = imported(sandbox, layer(
        symlink("out", str(outside)), entry("out/file", b"inside"), entry("../../up", b"x"),
        symlink("lib", "usr/lib"), entry("lib/a"), entry(f"{outside}/.wh.other")))
    assert [path.read_text() for path in outside.iterdir()] == ["untouched"]
    assert disk.ask(f"cat {outside}/file") == "inside"
    assert {"/up", "/usr/lib/a"} <= set(disk.tree())


@pytest.mark.parametrize("data, message", [
    (layer(entry("a/.wh...")), "whiteout"),
    (layer(hard_link("a", "../../etc/passwd")), "leads to no file"),
    (layer(symlink("a", "a"), entry("a/b")), "circle"),
    (layer(entry("big", os.urandom(50000)))[:30000], "cut short"),
    (entry("huge", size=1 << 40)[0].tobuf(tarfile.PAX_FORMAT), "more than 64 GiB"),
    (layer(entry("a", pax_headers={"SCHILY.xattr.user.a": "a" * 70_000})), "user.a is too large"),
], ids=["whiteout", "link", "circle", "truncated", "oversized", "attribute"])
def test_a_bad_layer_leaves_the_store_as_it_was(sandbox, data, message):
    layout = Layout(sandbox.root / "layout", [layer(entry("fine")), data])
    assert message in sandbox("import", layout.path, status=125).stderr
    assert stored_files(sandbox) == []


def test_a_small_layer_cannot_fill_the_memory(sandbox):
    header = folder("a", pax_headers={"SCHILY.xattr.user.a": "a" * 500_000})[0]
    layout = Layout(sandbox.root / "layout", [header.tobuf(tarfile.PAX_FORMAT) * 540])
    assert "attributes take more than 256 MiB" in sandbox("import", layout.path, status=125).stderr


def test_an_archive_cannot_fill_the_memory_with_names(sandbox):
    (sandbox.root / "names.tar").write_bytes(layer(symlink("a", "b" * 5000)))
    assert "too long" in sandbox("import", sandbox.root / "names.tar", status=125).stderr


def test_a_wrong_digest_leaves_the_store_as_it_was(sandbox):
    layout = Layout(sandbox.root / "layout", [layer(entry("a", b"1234"))], None, bytes, "")
    blob = layout.blob(layout.layers[0])
    blob.write_bytes(blob.read_bytes().replace(b"1234", b"4321"))
    assert "digest is wrong" in sandbox("import", layout.path, status=125).stderr
    assert stored_files(sandbox) == []


@pytest.mark.parametrize("target, name", [("docker-archive:{}:app:7", "app:7"),
                                          ("oci-archive:{}:v2", "saved:v2")])
def test_archives_that_skopeo_wrote(sandbox, target, name):
    layout = Layout(sandbox.root / "layout", [layer(entry("a", b"A")), layer(entry("b", b"B"))])
    archive = sandbox.root / "Saved.tar"
    sandbox.host("skopeo", "--insecure-policy", "copy", f"oci:{layout.path}",
                 target.format(archive))
    assert sandbox.json("import", archive)["name"] == name
    assert sorted(Disk(sandbox).tree()) == ["/a", "/b"]


def test_concurrent_imports_share_one_copy_and_prune_frees_it(sandbox):
    def zstd(data):
        return sandbox.host("zstd", input=data, text=False).stdout
    layout = Layout(sandbox.root / "layout", [busybox_layer()], compress=zstd, suffix="+zstd")
    racers = [sandbox.spawn(AGENTBOX, "import", layout.path, f"same:{n}", stdout=subprocess.DEVNULL)
              for n in range(3)]
    assert [racer.wait(300) for racer in racers] == [0, 0, 0]
    assert [image["name"] for image in sandbox.json("images")] == ["same:0", "same:1", "same:2"]
    for n in range(3):
        assert sandbox.json("prune")["freed"] == 0 and "/bin/sh" in Disk(sandbox).tree()
        sandbox("images", "--remove", f"same:{n}")
    assert sandbox.json("prune")["freed"] > 0 and stored_files(sandbox) == []


def test_prune_keeps_the_logs_of_boxes_that_exist(sandbox):
    for name in ("kept", "gone"):
        sandbox("run", "--name", name, "--image", "busybox", "--no-workspace", "--", "true")
    sandbox("rm", "gone")
    sandbox("audit", "gone")
    assert sandbox.json("prune", "--older-than", "0")["logs"] == 1
    sandbox("audit", "gone", status=125)
    record = sandbox.state / "data/boxes/kept/box.json"
    sound = record.read_text()
    record.write_text(sound[:-9])
    assert "nothing was pruned" in sandbox("prune", status=125).stderr
    record.write_text(sound)
    sandbox("audit", "kept")


def log_in(sandbox, config):
    write_files(sandbox.home, {".docker/config.json": json.dumps(config)})


@pytest.mark.isolated
def test_pulling_from_a_real_registry(sandbox):
    root, port, proxy_port = sandbox.root, free_port(), free_port()
    host = f"203.0.113.5:{port}"
    sandbox.host("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
                 "-nodes", "-subj", "/CN=registry", "-addext", "subjectAltName=IP:203.0.113.5",
                 "-keyout", root / "key.pem", "-out", root / "ca.pem")
    sandbox.host("htpasswd", "-Bbc", root / "users", "ada", "made-up")
    write_files(root, {
        "registry.yml": json.dumps({
            "version": "0.1", "storage": {"filesystem": {"rootdirectory": str(root / "blobs")}},
            "auth": {"htpasswd": {"realm": "test", "path": str(root / "users")}},
            "http": {"addr": f":{port}", "tls": {"certificate": str(root / "ca.pem"),
                                                 "key": str(root / "key.pem")}}}),
        "squid.conf": f"http_port 127.0.0.1:{proxy_port}\nhttp_access allow all\n"
                      f"access_log stdio:{root}/proxy.log\ncache_log /dev/null\npinger_enable off\n"
                      "pid_filename none\nmemory_cache_shared off\nnetdb_filename none\n",
        "bin/docker-credential-test": f'#!/bin/sh\ntest "$(cat)" = {host} &&\n'
                                      'echo \'{"Username": "ada", "Secret": "made-up"}\'\n'})
    (root / "bin/docker-credential-test").chmod(0o755)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    sandbox.spawn("docker-registry", "serve", root / "registry.yml", **quiet)
    sandbox.spawn("squid", "-N", "-n", f"pull{proxy_port}", "-f", root / "squid.conf", **quiet)
    wait_until(lambda: is_listening(port) and is_listening(proxy_port))

    layout = Layout(root / "layout", [busybox_layer()])
    other = Layout(root / "other", [layer(entry("arm"))])
    for blob in (other.path / "blobs/sha256").iterdir():
        blob.rename(layout.path / "blobs/sha256" / blob.name)
    layout.point_at(layout.add(INDEX, {"schemaVersion": 2, "mediaType": INDEX, "manifests": [
        {**other.manifest, "platform": {"os": "linux", "architecture": "arm64"}},
        {**layout.manifest, "platform": {"os": "linux", "architecture": "amd64"}}]}))
    image = f"{host}/team/app:1"
    sandbox.host("skopeo", "--insecure-policy", "copy", "--all", "--dest-tls-verify=false",
                 "--dest-creds", "ada:made-up", f"oci:{layout.path}", f"docker://{image}")

    trusting = ("pull", "--ca", root / "ca.pem")
    assert "--ca" in sandbox("pull", image, status=125).stderr
    assert "docker login" in sandbox(*trusting, image, status=125).stderr
    log_in(sandbox, {"auths": {host: {"auth": base64.b64encode(b"ada:made-up").decode()}}})
    assert "404" in sandbox(*trusting, f"{host}/team/app:2", status=125).stderr
    sandbox(*trusting, image)
    assert "/bin/sh" in Disk(sandbox).tree()

    log_in(sandbox, {"credHelpers": {host: "test"}})
    policy = sandbox.policy(f"return {{ proxy = 'http://127.0.0.1:{proxy_port}' }}")
    sandbox(*trusting, "--policy", policy, image,
            env={"PATH": f"{root}/bin:{sandbox.env['PATH']}"})
    wait_until(lambda: f"CONNECT {host}" in (root / "proxy.log").read_text())


class Unsteady(http.server.BaseHTTPRequestHandler):
    """A registry with tokens that sends layers to a second port, which fails as `mishaps` say."""

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        site, credential = self.server.site, self.headers["Authorization"]
        name = self.path.rpartition("/")[2]
        if self.server is site.storage:
            site.downloads.append((credential, self.headers["Range"]))
            self.send_layer(site.layout.blob({"digest": name}).read_bytes(), site.mishaps)
        elif self.path.startswith("/token?service=test&scope=repository%3Aapp%3Apull"):
            known = credential == "Basic " + base64.b64encode(b"ada:made-up").decode()
            self.reply(200 if known else 401, b'{"token": "t0ken"}')
        elif credential != "Bearer t0ken":
            realm = f"http://{site.host}/token"
            self.reply(401, WWW_Authenticate=f'Bearer realm="{realm}",service="test"')
        elif "/manifests/" in self.path:
            self.reply(200, site.layout.blob(site.layout.manifest).read_bytes())
        elif name == site.layout.config["digest"]:
            self.reply(200, site.layout.blob(site.layout.config).read_bytes())
        else:
            self.reply(307, Location=f"http://127.0.0.1:{site.storage.server_port}/{name}")

    def send_layer(self, data, mishaps):
        start = int((self.headers["Range"] or "bytes=0-")[6:-1])
        mishap = mishaps.pop(0) if mishaps else None
        if isinstance(mishap, int):
            return self.reply(mishap)
        body = {"cut": data[start:start + 1000], "garble": bytes(len(data) - start),
                "grow": data[start:] + b"more"}.get(mishap, data[start:])
        self.reply(206 if start else 200, body, Content_Length=max(len(body), len(data) - start),
                   Content_Range=f"bytes {start}-{len(data) - 1}/{len(data)}")

    def log_message(self, *args):
        pass


@pytest.fixture
def unsteady(sandbox):
    site, storage = [http.server.ThreadingHTTPServer(("127.0.0.1", 0), Unsteady) for _ in range(2)]
    site.site = storage.site = site
    site.storage, site.downloads, site.host = storage, [], f"127.0.0.1:{site.server_port}"
    site.layout = Layout(sandbox.root / "layout", [layer(entry("a", os.urandom(9000)))])
    login = {"username": "ada", "password": "made-up"}
    log_in(sandbox, {"auths": {f"https://{site.host}/v1/": login}})
    for server in (site, storage):
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    yield site
    for server in (site, storage):
        server.shutdown()
        server.server_close()


def test_a_pull_retries_resumes_and_keeps_its_token_from_redirects(sandbox, unsteady):
    unsteady.mishaps = [503, "cut", "cut", 404]
    sandbox("pull", f"{unsteady.host}/app", status=125)
    assert [name for name in stored_files(sandbox) if not name.startswith("incoming/")] == []
    sandbox("pull", f"{unsteady.host}/app")
    assert unsteady.downloads == [(None, None), (None, None), (None, "bytes=1000-"),
                                  (None, "bytes=2000-"), (None, "bytes=2000-")]
    assert list(Disk(sandbox).tree()) == ["/a"]


@pytest.mark.parametrize("mishap, pin, message", [
    ("garble", "", "digest is wrong"), ("grow", "", "larger than"),
    (None, "@sha256:" + "0" * 64, "wrong digest")])
def test_a_registry_that_lies_adds_nothing(sandbox, unsteady, mishap, pin, message):
    unsteady.mishaps = [mishap]
    assert message in sandbox("pull", f"{unsteady.host}/app{pin}", status=125).stderr
    assert stored_files(sandbox) == []
