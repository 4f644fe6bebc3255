"""The HTTP proxy with no guest: real clients and servers on the host, on either side of it."""
import gzip
import hashlib
import http.server
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from http_peers import (Proxy, Reply, Scripted, is_sanitized, memory_kib, open_websocket, pattern,
                        read_all, read_message, read_until, send_frame, start_nginx)
from sandbox import need, wait_until

POLICY = """
return {
  ca = { "%(root)s" },
  allow = {
    { "h1.site.test:443", to = "%(h1)s" }, { "h1.site.test:80", to = "%(plain)s" },
    { "h2.site.test:443", to = "%(h2)s" }, { "h2.site.test:80", to = "%(h2c)s" },
    { "both.site.test:443", to = "%(both)s" },
    { "nginx1.site.test:443", to = "%(nginx1)s" }, { "nginx2.site.test:443", to = "%(nginx2)s" },
    { "script.site.test:80", to = "%(script)s" }, { "hook.site.test:443", to = "%(h1)s" },
    { "read.site.test:443", to = "%(h1)s", methods = { "GET" }, paths = { "/pub/**" } },
    { "small.site.test:443", to = "%(h1)s", max_upload = "64K" },
  },
  on_request = function(r)
    if r.host ~= "hook.site.test" then return end
    if r.path == "/made-up" then return r:respond { status = 418, body = "made up" } end
    if r.path == "/crash" then error("oops") end
    if r.path == "/scan" and r:body(1000000):find("forbidden", 1, true) then
      return "deny", "it has that word"
    end
    r:set_header("X-Added", "by the hook")
    r:set_header("X-Private", nil)
  end,
  on_response = function(r, s)
    if r.host ~= "hook.site.test" then return end
    if s.status == 402 then return "deny", "it wants money" end
    s:set_header("X-Seen", tostring(s.status))
  end,
}
"""
ROUTES = [f"{name}.site.test:443" for name in
          "h1 h2 both nginx1 nginx2 hook read small".split()]
ROUTES += [f"{name}.site.test:80" for name in "h1 h2 script".split()]
VERSIONS = pytest.mark.parametrize("version", ["--http1.1", "--http2"])
UPLOADS = {"length": "Expect:", "chunked": "Transfer-Encoding: chunked",
           "gzip": "Content-Encoding: gzip", "continue": "Expect: 100-continue"}
SERVERS = pytest.mark.parametrize("server", ["h1", "h2"])


@pytest.fixture(scope="module")
def scripted():
    return Scripted()


@pytest.fixture(scope="module")
def policy(module_sandbox, authority, shared_origin, scripted):
    module_sandbox.write({"page": "from nginx\n"})
    nginx = start_nginx(module_sandbox, authority, module_sandbox.project)
    return POLICY % dict(shared_origin.to, root=authority.root, nginx1=nginx[0], nginx2=nginx[1],
                         script=scripted.to)


@pytest.fixture(scope="module")
def proxy(module_sandbox, policy):
    made = Proxy(module_sandbox, policy, ROUTES)
    yield made
    made.close()


# ---- Versions and bodies ----

@VERSIONS
@SERVERS
def test_each_version_reaches_each_version(proxy, origin, version, server):
    url = f"https://{server}.site.test"
    out = proxy.curl(version, "-w", " %{http_version} %{num_connects}\n", "-b", "a=1; b=2",
                     f"{url}/one?x=%20&y", f"{url}/two").stdout.splitlines()
    spoken = version[len("--http"):]
    assert [line.split()[1:] for line in out] == [[spoken, "1"], [spoken, "0"]]
    first, second = origin.seen()
    assert (first["url"], first["version"]) == ("/one?x=%20&y", {"h1": "1.1", "h2": "2.0"}[server])
    assert first["headers"]["cookie"] == "a=1; b=2"
    assert first["peer"] == second["peer"]


@VERSIONS
@SERVERS
@pytest.mark.parametrize("how", UPLOADS)
def test_uploads_arrive_unchanged(proxy, origin, tmp_path, version, server, how):
    body = os.urandom(137_000 if how != "chunked" else 1_500_000)
    body = gzip.compress(body) if how == "gzip" else body
    (tmp_path / "body").write_bytes(body)
    result = proxy.curl(version, "-v", "--expect100-timeout", "200", "-H", UPLOADS[how], "-T",
                        tmp_path / "body", f"https://{server}.site.test/up")
    assert json.loads(result.stdout)["sha256"] == hashlib.sha256(body).hexdigest()
    assert how != "continue" or f"< HTTP/{version[len('--http'):]} 100" in result.stderr


@VERSIONS
@SERVERS
@pytest.mark.parametrize("query", ["n=0", "n=3000001", "n=3000001&chunked"])
def test_downloads_arrive_unchanged(proxy, version, server, query):
    body = proxy.curl(version, f"https://{server}.site.test/bytes?{query}", text=False).stdout
    assert body == pattern(int(query[2:].split("&")[0]))


@pytest.mark.slow
@pytest.mark.parametrize("version, server, how", [
    ("--http1.1", "h2", "continue"), ("--http2", "h1", "length"), ("--http1.1", "h1", "chunked"),
    ("--http2", "h2", "gzip")])
def test_200_mb_are_read_slowly_in_flat_memory(module_sandbox, policy, tmp_path, version, server,
                                               how):
    fresh = Proxy(module_sandbox, policy, ROUTES)
    fresh.curl(f"https://{server}.site.test/")
    before = memory_kib(fresh.process.pid)
    body = os.urandom(1_000_000) * 200
    body = gzip.compress(body, 0) if how == "gzip" else body
    (tmp_path / "body").write_bytes(body)
    out = fresh.curl(version, "-H", UPLOADS[how], "-T", tmp_path / "body",
                     f"https://{server}.site.test/up?slowly")
    (tmp_path / "body").unlink()
    assert json.loads(out.stdout)["sha256"] == hashlib.sha256(body).hexdigest()
    assert is_sanitized() or memory_kib(fresh.process.pid) - before < 8192
    fresh.close()


def test_a_reader_that_stalls_holds_the_server_back(proxy, scripted):
    sent = []

    def flood(peer):
        read_until(peer, b"\r\n\r\n")
        peer.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        peer.settimeout(1)
        total = 0
        try:
            while total < 200 << 20:
                total += peer.send(bytes(1 << 16))
        finally:
            sent.append(total)

    scripted.script = flood
    with proxy.connect("script.site.test", 80) as peer:
        peer.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert wait_until(lambda: sent)[0] < 64 << 20  # what the kernel's buffers hold
        assert len(read_all(peer).partition(b"\r\n\r\n")[2]) == sent[0]


@SERVERS
def test_events_are_not_held_back(proxy, origin, server):
    with proxy.connect(f"{server}.site.test") as peer:
        peer.sendall(f"GET /events?gate={server} HTTP/1.1\r\n"
                     f"Host: {server}.site.test\r\n\r\n".encode())
        assert read_until(peer, b"data: first\n\n").startswith(b"HTTP/1.1 200")
        origin.get(f"/open?gate={server}")
        assert b"data: second" in read_until(peer, b"0\r\n\r\n")


@VERSIONS
@SERVERS
def test_a_body_that_is_cut_short_does_not_look_whole(proxy, origin, tmp_path, version, server):
    gate, body = f"gate=cut{version}{server}", tmp_path / "body"
    with ThreadPoolExecutor() as pool:
        curl = pool.submit(proxy.curl, version, "-N", "-o", body,
                           f"https://{server}.site.test/cut?{gate}", status=None)
        wait_until(lambda: body.exists() and body.read_text() == "the first half")
        origin.get(f"/open?{gate}")
    assert curl.result().returncode in (18, 56, 92)


@VERSIONS
@SERVERS
def test_responses_without_a_body_keep_the_connection(proxy, version, server):
    url = f"https://{server}.site.test"
    out = proxy.curl(version, "-w", "%{http_code} %{num_connects},", f"{url}/status?code=204",
                     f"{url}/status?code=304", f"{url}/status?code=404").stdout
    assert out == "204 1,304 0,404 0,"
    assert proxy.curl(version, "-I", f"{url}/bytes?n=77").stdout.lower().count("length: 77\n") == 1


@VERSIONS
def test_an_early_refusal_reaches_a_client_that_is_still_sending(proxy, tmp_path, version):
    (tmp_path / "body").write_bytes(bytes(20_000_000))
    out = proxy.curl(version, "-H", "Expect:", "-w", "%{http_code}", "-o", os.devnull, "-T",
                     tmp_path / "body", "https://h1.site.test/early", status=None)
    assert out.stdout == "413"


def test_pipelined_requests_half_close_and_http_1_0(proxy):
    with proxy.connect("h1.site.test", 80) as peer:
        peer.sendall(b"GET /bytes?n=3 HTTP/1.1\r\nHost: h1.site.test\r\n\r\n"
                     b"GET /bytes?n=5&chunked HTTP/1.0\r\n\r\n")
        peer.shutdown(socket.SHUT_WR)
        first, second = read_all(peer).split(b"HTTP/1.1 200 OK")[1:]
    assert first.endswith(b"\r\n\r\n012") and second.endswith(b"Connection: close\r\n\r\n01234")


def test_request_trailers_pass(proxy, origin):
    proxy.raw("h1.site.test", b"POST / HTTP/1.1\r\nHost: h1.site.test\r\nConnection: close\r\n"
              b"Transfer-Encoding: chunked\r\n\r\n2;x=y\r\nhi\r\n0\r\nX-Sum: 7\r\nHost: b\r\n\r\n")
    assert [(seen["size"], seen["trailers"]) for seen in origin.seen()] == [(2, {"x-sum": "7"})]


GRPC_CLIENT = """
const [port, scheme, ca] = process.argv.slice(1), tls = require("tls"), net = require("net");
const session = require("http2").connect(`${scheme}://h2.site.test`, { createConnection: () =>
  scheme === "http" ? net.connect(port, "127.0.0.1") : tls.connect(port, "127.0.0.1", {
    servername: "h2.site.test", ALPNProtocols: ["h2"], ca: require("fs").readFileSync(ca) }) });
const call = (path) => session.request({ ":method": "POST", ":path": path, te: "trailers" });
const told = { echoes: [] }, chat = call("/grpc");
chat.write("ping");
chat.on("data", (piece) => told.echoes.push(`${piece}`) < 2 ? chat.write("again") : chat.end());
chat.on("trailers", (trailers) => (told.trailers = trailers));
chat.on("close", () => call("/grpcfail").end().on("response", (head, flags) => {
  console.log(JSON.stringify({ ...told, status: head["grpc-status"], ended: flags & 1 }));
  session.destroy();
}));
"""


@pytest.mark.parametrize("scheme, port", [("https", 443), ("http", 80)])
def test_grpc_streams_both_ways_with_trailers(proxy, origin, scheme, port):
    out = proxy.sandbox.host("node", "-e", GRPC_CLIENT, proxy.ports[f"h2.site.test:{port}"], scheme,
                             proxy.ca)
    assert json.loads(out.stdout) == {
        "echoes": ["ping", "again"], "trailers": {"grpc-status": "0", "grpc-message": "fine"},
        "status": "5", "ended": 1}
    assert origin.seen()[0]["headers"]["te"] == "trailers"


@pytest.mark.parametrize("host, port", [("h1.site.test", 80), ("both.site.test", 443)])
def test_websocket(proxy, host, port):
    with proxy.connect(host, port) as peer:
        # On a server that also has HTTP/2, this leaves an upstream that cannot be upgraded.
        peer.sendall(f"GET /bytes?n=3 HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
        read_until(peer, b"\r\n\r\n012")
        assert b"s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" in open_websocket(peer, host)
        assert read_message(peer) == b"no credential"
        for text in (b"one", b"two"):
            send_frame(peer, text)
            assert read_message(peer) == text
    proxy.logged("request", host=host, status=101, sent=18)


def test_a_denied_upgrade_is_answered(proxy, origin):
    with proxy.connect("read.site.test") as peer:
        assert open_websocket(peer, "read.site.test").startswith(b"HTTP/1.1 403")
    assert origin.seen() == []


def test_no_other_upgrade_or_tunnel_is_carried(proxy, origin, scripted):
    out = proxy.curl("--http2", "-w", "%{http_version}", "http://h1.site.test/").stdout
    assert out.endswith("1.1")
    assert not {"upgrade", "http2-settings"} & set(origin.seen()[0]["headers"])
    assert proxy.request("h1.site.test", "h1.site.test:443", "CONNECT").status == 403
    scripted.answers(b"HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
    assert proxy.request("script.site.test", port=80).status == 502


@pytest.mark.parametrize("server", ["nginx1", "nginx2"])
@pytest.mark.parametrize("options", [["--h1", "-m", "1"], ["-m", "40"]])
def test_many_requests_to_nginx_which_retires_its_connections(proxy, server, options):
    host = f"{server}.site.test"
    out = proxy.sandbox.host(need("h2load"), "-n", "2500", *options, "--connect-to",
                             f"127.0.0.1:{proxy.ports[host + ':443']}", f"https://{host}/page")
    assert "status codes: 2500 2xx" in out.stdout


def test_a_kept_connection_that_the_server_closes_is_tried_again(proxy, scripted):
    def answer_once(peer):
        read_until(peer, b"\r\n\r\n")
        peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
        requests.append(read_until(peer, b"\r\n\r\n")[:4])

    requests, scripted.script = [], answer_once
    client = proxy.client("script.site.test", 80)
    for _ in range(2):
        client.request("GET", "/")
        assert Reply(client.getresponse()).body == b"ok"
    client.request("POST", "/")  # which may have been acted on, so that is the client's to decide
    with pytest.raises(ConnectionError):
        client.getresponse()
    assert requests == [b"GET ", b"POST"]


def test_a_body_that_the_server_leaves_unread_is_no_second_request(proxy, scripted):
    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            paths.append(self.path)
            self.wfile.write(b"HTTP/1.1 204 No\r\n\r\n")

    def serve(peer):
        try:
            Handler(peer, ("127.0.0.1", 0), None)
        finally:
            ended.append(True)

    paths, ended, scripted.script = [], [], serve
    hidden = b"GET /never-judged HTTP/1.1\r\nHost: script.site.test\r\n\r\n"
    proxy.raw("script.site.test", b"GET /first HTTP/1.1\r\nHost: script.site.test\r\n"
              b"Connection: close\r\nContent-Length: %d\r\n\r\n%s" % (len(hidden), hidden))
    wait_until(lambda: ended)
    assert paths == ["/first"]


# ---- Rules and hooks ----

@pytest.mark.parametrize("method, path, arrives", [
    ("GET", "/pub/a", "/pub/a"),
    ("GET", "/pub/@scope%2fname?q=../..", "/pub/@scope%2fname?q=../.."),
    ("GET", "/x/../pub/./%61", "/pub/a"), ("POST", "/pub/a", None), ("GET", "/private", None),
    ("GET", "/pub/../private", None), ("GET", "/pub/%2e%2E/private", None),
    ("GET", "/pub/..%2fprivate", None), ("GET", "/pub/..;/private", None)])
def test_methods_and_paths(proxy, origin, policy, method, path, arrives):
    reply = proxy.request("read.site.test", path, method)
    assert [seen["url"] for seen in origin.seen()] == ([arrives] if arrives else [])
    assert reply.status == (200 if arrives else 403)
    assert arrives or reply.text.startswith("agentbox: blocked a request to read.site.test:443: ")
    if method == "GET":
        proxy.sandbox("check", "--policy", proxy.sandbox.policy(policy),
                      f"https://read.site.test{path}", status=0 if arrives else 1)


@VERSIONS
@pytest.mark.parametrize("header", ["Expect:", "Transfer-Encoding: chunked"])
def test_max_upload(proxy, origin, tmp_path, version, header):
    for size, status in [(65536, "200"), (65537, "403"), (3_000_000, "403")]:
        (tmp_path / "body").write_bytes(bytes(size))
        assert proxy.curl(version, "-H", header, "-T", tmp_path / "body", "-o", os.devnull, "-w",
                          "%{http_code}", "https://small.site.test/", status=None).stdout == status
    seen = origin.seen()
    assert [one["size"] for one in seen if one["complete"]] == [65536]
    assert max(one["size"] for one in seen) == 65536


def test_max_upload_counts_a_websockets_frames(proxy):
    with proxy.connect("small.site.test") as peer:
        open_websocket(peer, "small.site.test")
        read_message(peer)
        with pytest.raises((IndexError, OSError)):
            for _ in range(700):
                send_frame(peer, bytes(100))
                read_message(peer)
    proxy.logged("request", status=101, verdict="deny", reason="max_upload")


def test_hooks_edit_headers(proxy, origin):
    reply = proxy.request("hook.site.test", headers={"X-Private": "1", "X-Kept": "2"})
    headers = origin.seen()[0]["headers"]
    assert (headers["x-added"], headers["x-kept"]) == ("by the hook", "2")
    assert "x-private" not in headers and reply.headers["X-Seen"] == "200"


@VERSIONS
def test_hooks_reply_and_deny(proxy, origin, version):
    def fetch(path):
        return proxy.curl(version, "-w", " %{http_code}", f"https://hook.site.test{path}").stdout

    assert fetch("/made-up") == "made up 418"
    assert fetch("/crash").endswith(" 403") and origin.seen() == []
    denied = fetch("/status?code=402&body=private")
    assert "it wants money" in denied and denied.endswith(" 403") and "private" not in denied


@VERSIONS
def test_a_hook_reads_the_start_of_a_body(proxy, origin, tmp_path, version):
    def send(body):
        (tmp_path / "body").write_bytes(body)
        return proxy.curl(version, "-H", "Expect: 100-continue", "--expect100-timeout", "200", "-T",
                          tmp_path / "body", "https://hook.site.test/scan").stdout

    assert "it has that word" in send(bytes(900_000) + b"forbidden") and origin.seen() == []
    body = os.urandom(2_000_000) + b"forbidden"
    assert json.loads(send(body))["sha256"] == hashlib.sha256(body).hexdigest()


def test_the_audit_record(proxy):
    proxy.request("h1.site.test", "/audited/bytes?n=1234&private", "POST", body=b"12345")
    record = proxy.logged("request", path="/audited")
    assert {key: record[key] for key in record.keys() - {"seq", "time", "box", "rule"}} == {
        "kind": "request", "verdict": "allow", "host": "h1.site.test", "port": 443,
        "method": "POST", "path": "/audited/bytes", "status": 200, "sent": 5, "received": 1234}
    assert "h1.site.test" in record["rule"]


# ---- Bad input ----

@pytest.mark.parametrize("rest, status", [
    (b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
    (b"Content-Length: 1\r\nContent-Length: 1\r\n\r\nx", 400), (b"A: b\r\n c\r\n\r\n", 400),
    (b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400), (b"A: b\n\n", 400),
    (b"A: " + b"x" * 70000 + b"\r\n\r\n", 431), (b"A: b\r\n" * 600 + b"\r\n", 431)],
    ids=lambda value: str(value)[:30])
def test_malformed_requests_close_only_their_connection(proxy, origin, rest, status):
    bystander = proxy.client("h1.site.test", 80)
    reply = proxy.raw("h1.site.test", b"POST / HTTP/1.1\r\nHost: h1.site.test\r\n" + rest +
                      b"GET /smuggled HTTP/1.1\r\nHost: h1.site.test\r\n\r\n")
    assert reply.startswith(b"HTTP/1.1 %d " % status) and reply.count(b"HTTP/1.1 ") == 1
    assert not any(seen["complete"] for seen in origin.seen())
    proxy.logged("connect", reason="malformed HTTP")
    bystander.request("GET", "/", headers={"Big": "x" * 60000})
    assert bystander.getresponse().status == 200


@pytest.mark.parametrize("data, reason", [
    (b"\x16\x03\x01\x00\x05\x01\x00\x00\x01\x00", "malformed TLS ClientHello"),
    (b"\x16\x03\x01\xff\xff", "too large"), (b"\0\0\0\x08\x04\xd2\x16\x2f", "it is not HTTP"),
    (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\1\0\0\0\0\0\0x", "malformed HTTP/2")])
def test_other_malformed_input_is_closed_and_logged(proxy, data, reason):
    proxy.raw("h1.site.test", data)
    proxy.logged("connect", reason=reason, sent=len(data))


@pytest.mark.parametrize("response, why", [
    (b"SSH-2.0-OpenSSH\r\n\r\n", "first line"), (b"", "without a response"),
    (b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nxx", "twice"),
    (b"HTTP/1.1 200 OK\r\nA: " + b"x" * 70000, "64 KiB")], ids=lambda value: str(value)[:30])
def test_malformed_responses_give_a_502(proxy, scripted, response, why):
    scripted.answers(response)
    reply = proxy.request("script.site.test", port=80)
    assert reply.status == 502 and why in reply.text


def test_a_sloppy_server_is_understood(proxy, scripted):
    scripted.answers(b"HTTP/1.1 103 Hints\r\nLink: x\r\n\r\nHTTP/1.0 200\nA:b\nAlt-Svc: h3\n\nbody")
    reply = proxy.request("script.site.test", port=80)
    assert (reply.status, reply.headers["A"], reply.body) == (200, "b", b"body")
    assert "Alt-Svc" not in reply.headers


def test_a_redirect_is_the_clients_to_follow(proxy, origin):
    headers = quote(json.dumps({"location": "https://h2.site.test/"}))
    assert proxy.request("h1.site.test", f"/status?code=302&headers={headers}").status == 302
    assert len(origin.seen()) == 1
