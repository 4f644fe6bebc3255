"""Inspection as a guest's programs meet it. test_proxy.py has the protocols' details."""
import base64
import hashlib
import http.server
import json
import os
import subprocess
import threading
from pathlib import Path

import pytest

from http_peers import Proxy, start_nginx
from sandbox import AGENTBOX, SOURCE, free_port, need, wait_until

TOKEN = "canary-git-token-5b1e9d"
POLICY = """
return {
  ca = { "%(root)s" },
  allow = {
    { "one.site.test:443", to = "%(nginx1)s" }, { "two.site.test:443", to = "%(nginx2)s" },
    { "pinned.site.test:443", to = "%(nginx2)s", inspect = false },
    { "api.site.test:443", to = "%(both)s" }, { "api.site.test:80", to = "%(plain)s" },
    { "git.site.test:443", to = "%(git)s", methods = { "GET" } },
    { "git.site.test:443", to = "%(git)s", methods = { "POST" },
      paths = { "/*/git-upload-pack", "/mine.git/git-receive-pack" } },
  },
  secrets = { TOKEN = { hosts = { "git.site.test" } } },
}
"""
GO_CLIENT = """package main
import ("io"; "net/http"; "os")
func main() {
    for _, url := range os.Args[1:] {
        response, err := http.Get(url)
        if err != nil { panic(err) }
        io.Copy(os.Stdout, response.Body)
    }
}
"""
JAVA_CLIENT = """public class Fetch {
    public static void main(String[] urls) throws Exception {
        for (String url : urls)
            java.net.URI.create(url).toURL().openStream().transferTo(System.out);
    }
}
"""
URLS = [f"https://{name}.site.test/page" for name in ("one", "two", "pinned")]
PAGE = "from nginx\n"


class GitHandler(http.server.BaseHTTPRequestHandler):
    """git http-backend, for those who give TOKEN as their name or their password."""

    protocol_version = "HTTP/1.1"

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while piece := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += piece
        return body

    def answer(self):
        body = self.read_body()
        login = base64.b64decode(self.headers.get("Authorization", "Basic ")[6:]).decode()
        status, head, content = 401, b'WWW-Authenticate: Basic realm="git"', b""
        if TOKEN in login.split(":"):
            path, _, query = self.path.partition("?")
            env = {"GIT_PROJECT_ROOT": str(self.server.folder), "GIT_HTTP_EXPORT_ALL": "1",
                   "REMOTE_USER": "tester", "REQUEST_METHOD": self.command, "PATH_INFO": path,
                   "QUERY_STRING": query, "CONTENT_TYPE": self.headers.get("Content-Type", ""),
                   "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
                   "GIT_PROTOCOL": self.headers.get("Git-Protocol", "")}
            out = self.server.sandbox.host("git", "http-backend", input=body, text=False, env=env)
            status, (head, _, content) = 200, out.stdout.partition(b"\r\n\r\n")
        self.wfile.write(b"HTTP/1.1 %d -\r\n%s\r\nContent-Length: %d\r\n\r\n%s" %
                         (status, head, len(content), content))

    do_GET = do_POST = answer

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def shared(module_sandbox):
    """A folder that nginx serves, and that the guest sees at /shared."""
    folder = module_sandbox.root / "shared"
    folder.mkdir()
    (folder / "page").write_text(PAGE)
    return folder


@pytest.fixture(scope="module")
def repositories(module_sandbox):
    module_sandbox.commit({"file": "first\n"})
    for name in ("mine.git", "theirs.git"):
        module_sandbox.git("clone", "-q", "--bare", ".", module_sandbox.root / "git" / name)
    return module_sandbox.root / "git"


@pytest.fixture(scope="module")
def policy(module_sandbox, authority, shared_origin, shared, repositories):
    git = http.server.ThreadingHTTPServer(("127.0.0.1", 0), GitHandler)
    git.socket = authority.context().wrap_socket(git.socket, server_side=True)
    git.sandbox, git.folder = module_sandbox, repositories
    threading.Thread(target=git.serve_forever, daemon=True).start()
    nginx = start_nginx(module_sandbox, authority, shared)
    return POLICY % dict(shared_origin.to, root=authority.root, nginx1=nginx[0], nginx2=nginx[1],
                         git=f"127.0.0.1:{git.server_address[1]}")


@pytest.fixture(scope="module")
def box(module_sandbox, policy, shared):
    return module_sandbox.start("web", "--no-workspace", "--policy", module_sandbox.policy(policy),
                                "-v", f"{shared}:/shared", env={"TOKEN": TOKEN})


@pytest.mark.parametrize("client", [
    ["curl", "-sS"], ["wget", "-qO-"],
    ["python3", "-c", "import sys, urllib.request as u\n"
     "for url in sys.argv[1:]: print(u.urlopen(url).read().decode(), end='')"],
    ["node", "-e", "const get = ([url, ...rest]) => url && require('https').get(url, (r) =>"
     "r.on('end', () => get(rest)).pipe(process.stdout)); get(process.argv.slice(1))"],
], ids=lambda argv: argv[0])
def test_clients_need_no_set_up(box, client):
    need(client[0])
    assert box.exec(*client, *URLS).stdout == PAGE * 3


@pytest.mark.slow
def test_go_needs_no_set_up(box, shared):
    (shared / "fetch.go").write_text(GO_CLIENT)
    go = need("go", "/usr/local/go/bin")
    cache = Path(os.environ["AGENTBOX_CACHE"]) / "test-go"  # the standard library, compiled once
    box.sandbox.host(go, "build", "-o", "fetch", "fetch.go", cwd=shared,
                     env={"CGO_ENABLED": "0", "GOCACHE": str(cache)})
    assert box.exec("/shared/fetch", *URLS).stdout == PAGE * 3


@pytest.mark.slow
def test_java_needs_no_set_up(box, shared):
    (shared / "Fetch.java").write_text(JAVA_CLIENT)
    box.sandbox.host(need("javac"), "Fetch.java", cwd=shared)
    # A JDK from a tarball has a store of its own, where Debian's has a link to the system's.
    own_store = Path(need("java")).resolve().parents[1] / "lib/security/cacerts"
    box.exec("ln", "-sf", "/dev/null", own_store, user="root")
    assert box.exec("java", "-Xint", "-cp", "/shared", "Fetch", *URLS).stdout == PAGE * 3


def test_git_needs_no_set_up(box, shared, repositories):
    box.sandbox.git("clone", "-q", "--bare", repositories / "theirs.git", shared / "plain.git")
    box.sandbox.git("update-server-info", cwd=shared / "plain.git")
    for url in URLS:
        assert "refs/heads/main" in box.exec("git", "ls-remote", url[:-4] + "plain.git").stdout


def test_only_the_inspected_hosts_have_the_boxs_certificate_and_records(box):
    said = box.exec("curl", "-sSv", *[f"{url}?logged" for url in URLS]).stderr
    issuers = [line for line in said.splitlines() if "issuer:" in line]
    assert ["agentbox CA" in line for line in issuers] == [True, True, False]
    wait_until(lambda: {record["host"] for record in box.audit("request")
                        if record.get("path") == "/page"} == {"one.site.test", "two.site.test"})


def test_bodies_pass_both_ways(box):
    out = box.sh("head -c 3000000 /dev/urandom >/tmp/up; sha256sum </tmp/up;"
                 "curl -sS -T /tmp/up http://api.site.test/; echo;"
                 "curl -sS 'https://api.site.test/bytes?n=4000000' | sha256sum").stdout.splitlines()
    assert json.loads(out[1])["sha256"] == out[0].split()[0]
    assert out[2].split()[0] == hashlib.sha256(b"0123456789abcdef" * 250_000).hexdigest()


def test_git_fetches_everywhere_and_pushes_where_it_may(box, repositories):
    def subject(name):
        return box.sandbox.git("log", "-1", "--format=%s", cwd=repositories / name).strip()

    box.sh('set -e; cd; git clone -q "https://x-access-token:$TOKEN@git.site.test/theirs.git" work;'
           "cd work; head -c 1500000 /dev/urandom >large; git add large;"
           "git -c user.name=A -c user.email=a@a.test commit -qm 'From the box';"
           'git push -q "https://$TOKEN:@git.site.test/mine.git" HEAD')
    refused = box.sh("cd ~/work; git push", status=None)
    assert refused.returncode != 0 and "403" in refused.stderr
    assert (subject("mine.git"), subject("theirs.git")) == ("From the box", "Add files")
    denied = [record for record in box.audit("request") if record["verdict"] == "deny"]
    assert [(record["path"], record["status"]) for record in denied] == [
        ("/theirs.git/git-receive-pack", 403)]
    assert TOKEN not in json.dumps(box.audit())


def test_a_deny_cuts_a_running_stream(box):
    stream = box.sandbox.spawn(AGENTBOX, "exec", box.name, "--", "curl", "-sN",
                               "https://api.site.test/events?gate=never", stdout=subprocess.PIPE)
    assert stream.stdout.readline() == b"data: first\n"
    box.sandbox("deny", box.name, "api.site.test:443")
    assert b"second" not in stream.communicate(timeout=120)[0] and stream.returncode != 0


def test_a_file_that_is_no_certificate_stops_the_start(sandbox, authority):
    said = sandbox("run", "--no-workspace", "--ca", authority.key, "--", "true", status=125).stderr
    assert f"{authority.key} holds no usable certificate" in said


def test_a_root_in_der_or_beside_its_key_is_read_and_the_key_stays_out(sandbox, authority, origin):
    sandbox.host("openssl", "x509", "-in", authority.root, "-outform", "DER", "-out", "root.cer")
    both = "\ufeff" + authority.key.read_text() + authority.certificate.read_text()
    sandbox.write({"both.pem": both.replace("\n", "\r\n")})
    out = sandbox("run", "--no-workspace", "--ca", "root.cer", "--ca", "both.pem", "--allow",
                  f"a.site.test={origin.to['h1']}", "--", "sh", "-c",
                  'curl -sS https://a.site.test/; cat "$NODE_EXTRA_CA_CERTS"').stdout
    assert "hello" in out and "PRIVATE" not in out
    assert authority.certificate.read_text().splitlines()[1] in out


# ---- Strict clients on the host, which would be too slow in an emulated guest ----

def optional_client(program):
    """From PATH, or from a conda environment at build-tools/clients."""
    return need(program, SOURCE / "build-tools/clients/bin")


@pytest.fixture
def strict(sandbox, authority, origin):
    """The proxy, as https://strict.site.test:PORT/ for any program."""
    port = free_port()
    with open("/etc/hosts", "a") as hosts:
        hosts.write("127.0.0.1 strict.site.test\n")
    proxy = Proxy(sandbox, f'return {{ ca = {{ "{authority.root}" }}, allow = {{ '
                  f'{{ "strict.site.test:{port}", to = "{origin.to["both"]}" }} }} }}',
                  [f"strict.site.test:{port}@{port}"])
    proxy.url = f"https://strict.site.test:{port}"
    yield proxy
    proxy.close()


@pytest.mark.slow
@pytest.mark.isolated
def test_python_3_13_accepts_the_certificate(strict):
    script = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read())"
    assert "hello" in strict.sandbox.host(optional_client("python3.13"), "-c", script, strict.url,
                                          env={"SSL_CERT_FILE": str(strict.ca)}).stdout


@pytest.mark.slow
@pytest.mark.isolated
def test_rustls_accepts_the_certificate(strict):
    script = f"{strict.url}/status?code=200&body=print(6*7)"
    assert strict.sandbox.host(optional_client("uv"), "run", "--python", "/usr/bin/python3", script,
                               env={"SSL_CERT_FILE": str(strict.ca)}).stdout == "42\n"


@pytest.mark.slow
@pytest.mark.isolated
def test_chromium_accepts_the_certificate(strict):
    chromium, certutil, sandbox = need("chromium"), need("certutil"), strict.sandbox
    store = sandbox.home / ".pki" / "nssdb"
    store.mkdir(parents=True)
    sandbox.host(certutil, "-d", f"sql:{store}", "-N", "--empty-password")
    sandbox.host(certutil, "-d", f"sql:{store}", "-A", "-n", "box", "-t", "C,,", "-i", strict.ca)
    assert "hello" in sandbox.host(chromium, "--headless", "--no-sandbox", "--disable-gpu",
                                   "--disable-background-networking", "--dump-dom",
                                   strict.url).stdout
