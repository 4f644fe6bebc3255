"""ADD of URLs and git repositories, which a box of its own fetches."""
import hashlib
import http.server
import json
import os
import subprocess
import threading
from urllib.parse import unquote

import pytest

from dockerfiles import (DOWNLOADS, FILES, TREES, Project, boxes_started, build_with_buildah,
                         import_base, write_context)
from http_peers import Authority
from sandbox import free_port, is_listening, need, wait_until, write_files

SCRATCH = "FROM scratch\n"
MODIFIED = "Sun, 09 Sep 2001 01:46:40 GMT"
LOGIN = "Basic eC1hY2Nlc3MtdG9rZW46Y2FuYXJ5"  # x-access-token:canary


class Site(http.server.BaseHTTPRequestHandler):
    """FILES; /to/URL, which redirects; and the repositories, beneath /git, /private and /plain."""

    def do_GET(self):
        self.server.requests.append(self.path)
        path, _, query = self.path.partition("?")
        top, _, rest = unquote(path[1:]).partition("/")
        if top == "to":
            self.answer(302, {"Location": rest})
        elif top in ("latest", "tagged"):
            self.server.downloads += self.command == "GET"
            body = self.server.latest
            self.answer(200, {"ETag": f'"{body.hex()}"'} if top == "tagged" else {}, body)
        elif top == "private" and self.headers["Authorization"] != LOGIN:
            self.answer(401, {"WWW-Authenticate": "Basic realm=git"})
        elif top in ("git", "private"):
            self.run_git(rest, query)
        elif top == "plain" and (self.server.repositories / rest).is_file():
            self.answer(200, {}, (self.server.repositories / rest).read_bytes())
        elif body := FILES.get(unquote(path[1:])):
            self.answer(200, {"Last-Modified": MODIFIED},
                        body if isinstance(body, bytes) else body.encode())
        else:
            self.answer(404, {})

    do_POST = do_HEAD = do_GET

    def run_git(self, path, query):
        env = {**self.server.env, "GIT_PROJECT_ROOT": self.server.repositories,
               "GIT_HTTP_EXPORT_ALL": "1", "PATH_INFO": f"/{path}", "QUERY_STRING": query,
               "REQUEST_METHOD": self.command, "CONTENT_TYPE": self.headers.get("Content-Type", ""),
               "GIT_PROTOCOL": self.headers.get("Git-Protocol", "")}
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = subprocess.run(["git", "http-backend"], env=env, input=sent, capture_output=True)
        head, _, body = reply.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.answer(int(headers.pop("Status", "200")[:3]), headers, body)

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *args):
        pass


def serve(sandbox, address="127.0.0.1", tls=None):
    server = http.server.ThreadingHTTPServer((address, 0), Site)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.requests, server.env, server.repositories = [], sandbox.env, sandbox.root / "served"
    server.downloads = 0
    server.to = f"{address}:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


@pytest.fixture(scope="module")
def site(module_sandbox):
    """`flags` let a build reach it as http://files.test and https://secure.site.test."""
    import_base(module_sandbox)
    authority = Authority(module_sandbox)
    plain, secure = serve(module_sandbox), serve(module_sandbox, tls=authority.context())
    plain.flags = ("--quiet", "--allow", f"files.test:80={plain.to}", "--ca", authority.root,
                   "--allow", f"secure.site.test:443={secure.to}")
    yield plain
    plain.shutdown()
    secure.shutdown()


@pytest.fixture
def project(module_sandbox, site):
    yield Project(module_sandbox)
    assert not list(module_sandbox.state.glob("data/boxes/*"))
    assert not list(module_sandbox.state.glob("data/images/incoming/*"))


@pytest.fixture(scope="module")
def commits(module_sandbox, site):
    """app.git: v1, then on main a second commit with the submodule lib.git. Gives their ids."""
    sandbox = module_sandbox

    def commit(name, files):
        folder = sandbox.root / name
        write_files(folder, files)
        sandbox.git("init", "-q", cwd=folder)
        sandbox.git("add", *files, cwd=folder)
        sandbox.git("commit", "-qm", "More", cwd=folder)
        return sandbox.git("rev-parse", "HEAD", cwd=folder).strip()

    app, library = sandbox.root / "app", commit("lib", {"lib.c": "lib\n"})
    first = commit("app", {"version": "1\n", "docs/guide": "guide\n"})
    sandbox.git("tag", "-am", "One", "v1", cwd=app)
    (app / "outside").symlink_to("/usr/share")
    sandbox.git("add", "outside", cwd=app)
    sandbox.git("update-index", "--add", "--cacheinfo", f"160000,{library},lib", cwd=app)
    second = commit("app", {"version": "2\n",
                            ".gitmodules": '[submodule "lib"]\npath = lib\nurl = ../lib.git\n'})
    for name in ("app", "lib"):
        sandbox.git("clone", "-q", "--bare", sandbox.root / name, site.repositories / f"{name}.git")
        sandbox.git("update-server-info", cwd=site.repositories / f"{name}.git")
    return first, second


def logged(sandbox):
    return "".join(path.read_text() for path in sandbox.state.glob("data/logs/*.jsonl"))


def test_downloads_give_buildahs_tree_and_a_rebuild_is_cached(project, site):
    write_context(project.folder, DOWNLOADS)
    flags = ("--build-arg", "SITE=http://files.test", *site.flags)
    image = project.build(None, *flags)
    assert image.summary() == json.loads(TREES.read_text())["downloads"]
    assert "mtime: 0x3b9aca00" in image.ask("stat /srv/main.js")
    assert "/vendor.tgz" in logged(project.sandbox)
    started = boxes_started(project.sandbox)
    assert project.build(None, *flags, "--offline").id == image.id
    assert boxes_started(project.sandbox) == started


@pytest.mark.parametrize("path", ["latest", pytest.param("tagged", marks=pytest.mark.slow)])
def test_a_rebuild_asks_whether_a_file_has_changed(project, site, path):
    site.latest = b"one"
    image = project.build(SCRATCH + f"ADD http://files.test/{path} /file", *site.flags)
    site.downloads = 0
    assert project.build(None, *site.flags).id == image.id
    assert site.downloads == (0 if path == "tagged" else 1)
    site.latest = b"two"
    assert project.build(None, *site.flags).read("/file") == "two"


@pytest.mark.slow
def test_a_rebuild_follows_a_branch(project, site):
    sandbox, folder = project.sandbox, site.repositories / "moving.git"

    def build(version):
        write_files(folder, {"version": version})
        for command in ("init", "-q"), ("add", "version"), ("commit", "-qm", version):
            sandbox.git(*command, cwd=folder)
        return project.build(SCRATCH + "ADD http://files.test/git/moving.git /", *site.flags)

    assert [build(version).read("/version") for version in "12"] == ["1", "2"]


@pytest.mark.slow
def test_buildah_still_makes_that_tree(project, site):
    need("buildah")
    write_context(project.folder, DOWNLOADS)
    image = build_with_buildah(project.sandbox, project.folder, f"--build-arg=SITE=http://{site.to}")
    if isinstance(image, str):
        pytest.skip(f"buildah cannot run as this user: {image}")
    assert image.summary() == json.loads(TREES.read_text())["downloads"]


def test_a_checksum_is_checked_and_an_archive_unpacked_on_request(project, site):
    digest = hashlib.sha256(FILES["vendor.tgz"]).hexdigest()
    add = SCRATCH + "ADD --unpack --checksum=sha256:%s https://secure.site.test/vendor.tgz /v"
    said = project.fail(add % ("0" * 64), *site.flags)
    assert f"Dockerfile:2: the download is sha256:{digest}, and --checksum says" in said
    assert project.build(add % digest, *site.flags).read("/v/pkg/tool") == "tool\n"
    started = boxes_started(project.sandbox)
    project.build(None, *site.flags)
    assert boxes_started(project.sandbox) == started


def test_a_redirect_needs_a_rule_of_its_own(project, site):
    add = SCRATCH + "ADD http://files.test/to/http:%2F%2Fother.test%2Fsrc%2Fmain.js /"
    assert "add --allow other.test," in project.fail(add, *site.flags)
    image = project.build(None, *site.flags, "--allow", f"other.test:80={site.to}")
    assert list(image.tree()) == ["/main.js"]


@pytest.mark.slow
def test_a_url_is_only_text_and_a_missing_file_fails(project, site):
    image = project.build(SCRATCH + 'ADD ["http://files.test/src/été x.txt?`id`;{a,b}", "/"]',
                          *site.flags)
    assert image.read("/été x.txt") == "summer\n" and site.requests[-1].endswith("?`id`;{a,b}")
    said = project.fail(SCRATCH + "ADD http://files.test/missing /", *site.flags)
    assert "Dockerfile:2: the download failed" in said and "404" in said


@pytest.mark.slow
def test_a_large_download_arrives_whole(project, site):
    content = os.urandom(40 << 20)
    write_files(site.repositories, {"large": content})
    image = project.build(SCRATCH + f"ADD --checksum=sha256:{hashlib.sha256(content).hexdigest()} "
                                    "http://files.test/plain/large /", *site.flags)
    assert content in image.blobs[0].read_bytes()


@pytest.mark.isolated
def test_a_wildcard_rule_leads_to_no_private_address(project):
    server = serve(project.sandbox, "10.99.0.5")
    with open("/etc/hosts", "a") as hosts:
        hosts.write("10.99.0.5 inner.add.test\n")
    project.fail(SCRATCH + f"ADD http://inner.add.test:{server.server_port}/start.sh /",
                 "--allow", f"*.add.test:{server.server_port}")
    assert not server.requests
    assert any("inner.add.test" in line and "private" in line
               for line in logged(project.sandbox).splitlines())
    project.build(None, "--allow", f"inner.add.test:{server.server_port}")
    server.shutdown()


def test_a_private_repository_comes_with_its_submodule_and_none_of_the_users_git(project, site,
                                                                                 commits):
    sandbox = project.sandbox
    sandbox.git("config", "--global", "core.autocrlf", "true")
    image = project.build(SCRATCH + "ADD --chown=7 https://secure.site.test/private/app.git /app",
                          *site.flags, "--secret", "GIT_AUTH_TOKEN@secure.site.test",
                          env={"GIT_AUTH_TOKEN": "canary"})
    assert image.read("/app/version") == "2\n" and image.read("/app/lib/lib.c") == "lib\n"
    tree = image.tree()
    assert tree["/app/version"][1:] == (0o100644, 7, 7)
    assert not [path for path in tree if path.endswith("/.git")]
    started = boxes_started(sandbox)
    assert project.build(None, "--offline").id == image.id and boxes_started(sandbox) == started


@pytest.mark.slow
def test_a_ref_a_folder_and_the_git_folder(project, site, commits):
    first = commits[0]
    image = project.build(SCRATCH + f"""
        ADD --keep-git-dir --checksum={first[:8]} http://me:word@files.test/git/app.git#v1 /tag
        ADD http://files.test/git/app.git#{first[:10]}:docs /short
        ADD http://files.test/plain/app.git?branch=main&submodules=false /plain""", *site.flags)
    assert image.read("/tag/version") == "1\n" and image.read("/tag/.git/HEAD") == first + "\n"
    assert "/tag/.git/refs/tags/v1" in image.tree()
    assert not any(b"me:word" in blob.read_bytes() for blob in image.blobs)
    assert list(image.tree("/short")) == ["/short/guide"]
    assert image.read("/plain/version") == "2\n" and not image.tree("/plain/lib")


@pytest.mark.slow
def test_gits_own_protocol_needs_a_tcp_rule(project, site, commits):
    port = free_port()
    project.sandbox.spawn("git", "daemon", "--export-all", "--listen=127.0.0.1", f"--port={port}",
                          f"--base-path={site.repositories}")
    wait_until(lambda: is_listening(port))
    image = project.build(SCRATCH + f"ADD git://git.test/app.git#{commits[0]} /",
                          "--allow", f"tcp://git.test:9418=127.0.0.1:{port}")
    assert image.read("/version") == "1\n"


@pytest.mark.slow
@pytest.mark.parametrize("source, message", [
    ("http://blocked.test/git/app.git", "add --allow blocked.test,"),
    ("http://files.test/git/app.git#nowhere", "has no branch, tag or commit nowhere"),
    ("http://files.test/git/app.git#:outside", "the repository has no folder 'outside'"),
    ("--checksum=0000000 http://files.test/git/app.git#v1", "the checksum says 0000000"),
])
def test_a_repository_that_cannot_be_had_fails_the_step(project, site, commits, source, message):
    said = project.fail(SCRATCH + f"ADD {source} /", *site.flags)
    assert "Dockerfile:2: " in said and message in said
