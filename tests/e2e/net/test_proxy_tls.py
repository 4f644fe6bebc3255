"""Names, certificates and handshakes, at the HTTP proxy with no guest."""
import ssl
import struct
import subprocess
import time

import pytest

from http_peers import Authority, Proxy, Reply, Scripted, pattern, read_all, read_until
from sandbox import free_port, wait_until

POLICY = """
return {
  ca = { "%(root)s" },
  allow = {
    { "h1.site.test:443", to = "%(h1)s" }, { "h2.site.test:443", to = "%(h2)s" },
    { "tls13.site.test:443", to = "%(tls13)s" }, { "stranger.site.test:443", to = "%(stranger)s" },
    { "down.site.test:443", to = "%(down)s" }, { "other.name.test:443", to = "%(h1)s" },
    { "203.0.113.7:443", to = "%(h1)s" }, { "203.0.113.8:443", to = "%(h1)s" },
    { "pinned.site.test:443", to = "%(h1)s", inspect = false },
    { "pinned.site.test:80", to = "%(plain)s", inspect = false },
  },
}
"""
ROUTES = [f"{name}.site.test:443" for name in "h1 tls13 down stranger pinned".split()]
ROUTES += ["pinned.site.test:80", "other.name.test:443", "203.0.113.7:443", "203.0.113.8:443"]
ALERT, HANDSHAKE = b"\x15", b"\x16"


@pytest.fixture(scope="module")
def proxy(module_sandbox, authority, shared_origin):
    stranger = Scripted(Authority(module_sandbox, "stranger").context())
    stranger.answers(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
    made = Proxy(module_sandbox, POLICY % dict(shared_origin.to, root=authority.root,
                 stranger=stranger.to, down="127.0.0.1:1"), ROUTES)
    yield made
    made.close()


def test_a_second_request_for_another_host_is_refused(proxy, origin):
    client = proxy.client("h1.site.test")
    for path, host, status in [("/", "H1.site.test.:443", 200), ("/", "h2.site.test", 403),
                               ("/", "h1.site.test:8443", 403), ("/", "h1.site.test.evil", 403),
                               ("https://h2.site.test/", "h1.site.test", 403)]:
        client.request("GET", path, headers={"Host": host})
        assert Reply(client.getresponse()).status == status
    assert [seen["headers"]["host"] for seen in origin.seen()] == ["h1.site.test"]
    out = proxy.curl("--http2", "-H", "Host: h2.site.test", "https://h1.site.test/").stdout
    assert "is for h2.site.test, but its connection is to h1.site.test" in out


@pytest.mark.parametrize("host, name", [("h1.site.test", "h2.site.test"),
                                        ("pinned.site.test", "h2.site.test"),
                                        ("pinned.site.test", None),
                                        ("203.0.113.7", "h1.site.test")])
def test_the_server_name_must_agree(proxy, host, name):
    context = proxy.context()
    context.check_hostname = False
    with proxy.tcp(host) as peer, pytest.raises(ssl.SSLError, match="(?i)unrecognized.name"):
        context.wrap_socket(peer, server_hostname=name)
    proxy.logged("connect", reason=f"name is {name or 'missing'}, but the connection is to {host}")


def test_pass_through_shows_the_servers_own_certificate(proxy, authority):
    body = proxy.curl("--cacert", authority.root, "https://pinned.site.test/bytes?n=3000001",
                      text=False).stdout
    assert body == pattern(3000001)
    proxy.curl("https://pinned.site.test/", status=60)
    assert proxy.request("pinned.site.test", port=80).status == 200
    other = {"Host": "h1.site.test"}
    assert proxy.request("pinned.site.test", port=80, headers=other).status == 403


@pytest.mark.parametrize("host, why", [
    ("stranger.site.test", "not signed by a trusted root; name a private root with --ca"),
    ("other.name.test", "is for another name"), ("203.0.113.8", "is for another name"),
    ("down.site.test", "refused")])
def test_an_upstream_that_fails_gives_a_readable_502(proxy, origin, host, why):
    reply = proxy.request(host)
    assert reply.status == 502 and why in reply.text and host in reply.text
    assert origin.seen() == []
    proxy.logged("request", status=502, verdict="allow", error=why)


def test_an_expired_certificate_is_refused_and_the_hosts_roots_count(sandbox):
    good, expired = Authority(sandbox, "good"), Authority(sandbox, "expired", days=0)
    bundle = sandbox.root / "bundle.pem"
    bundle.write_text(good.root.read_text() + expired.root.read_text())
    servers = [Scripted(authority.context()) for authority in (good, expired)]
    for server in servers:
        server.answers(b"HTTP/1.1 204 OK\r\n\r\n")
    fresh = Proxy(sandbox, 'return { allow = { { "a.site.test", to = "%s" }, '
                  '{ "b.site.test", to = "%s" } } }' % (servers[0].to, servers[1].to),
                  ["a.site.test:443", "b.site.test:443"], env={"SSL_CERT_FILE": str(bundle)})
    assert fresh.request("a.site.test").status == 204
    wait_until(lambda: time.time() > expired.certificate.stat().st_mtime + 2)
    assert "has expired" in fresh.request("b.site.test").text
    fresh.close()


@pytest.mark.parametrize("newest", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_server_with_rsa_and_p_384_that_asks_for_a_client_certificate(sandbox, newest):
    authority = Authority(sandbox, rsa=True)
    context = authority.context()
    context.maximum_version, context.verify_mode = newest, ssl.CERT_OPTIONAL
    context.set_ecdh_curve("secp384r1")
    server = Scripted(context)
    server.answers(b"HTTP/1.1 204 OK\r\n\r\n")
    fresh = Proxy(sandbox, 'return { ca = { "%s" }, allow = { { "a.site.test", to = "%s" } } }' %
                  (authority.root, server.to), ["a.site.test:443"])
    assert [fresh.request("a.site.test").text for _ in range(3)] == [""] * 3
    fresh.close()


CLIENT_POLICY = """
return {
  ca = { "%(root)s" },
  allow = { { "mine.site.test", to = "%(to)s" }, { "other.site.test", to = "%(to)s" } },
  secrets = { ME = { hosts = { "mine.site.test" }, from = { file = "%(key)s" }, %(more)s } },
}
"""


@pytest.mark.parametrize("newest", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_client_certificate_goes_to_its_hosts_and_its_key_nowhere(sandbox, authority, newest):
    client, heads = Authority(sandbox, "client"), []
    context = authority.context()
    context.maximum_version, context.verify_mode = newest, ssl.CERT_REQUIRED
    context.load_verify_locations(client.root)
    server = Scripted(context)
    server.script = lambda peer: (heads.append(read_until(peer, b"\r\n\r\n")),
                                  peer.sendall(b"HTTP/1.1 204 OK\r\n\r\n"))
    more = f'certificate = "{client.certificate}"'
    if newest == ssl.TLSVersion.TLSv1_2:  # one file, as Windows saves it
        both = client.key.read_text() + client.certificate.read_text()
        client.key.write_text(both, encoding="utf-8-sig", newline="\r\n")
        more = "certificate = true"
    values = dict(root=authority.root, to=server.to, key=client.key, more=more)
    fresh = Proxy(sandbox, CLIENT_POLICY % values, ["mine.site.test:443", "other.site.test:443"])
    header = f"Bearer {fresh.placeholders['ME']}"
    assert fresh.request("mine.site.test").status == 204
    fresh.logged("request", host="mine.site.test", secrets=["ME"])
    assert fresh.request("mine.site.test", headers={"Authorization": header}).status == 204
    assert header.encode() in heads[1]
    refused = fresh.request("other.site.test")
    assert refused.status == 502 and len(heads) == 2
    if newest == ssl.TLSVersion.TLSv1_2:  # in 1.3 the reset may overtake the alert
        assert "asked for a client certificate" in refused.text
    fresh.close()


@pytest.mark.parametrize("more, why", [
    ("certificate = true", "ME has no certificate in PEM form"),
    ('certificate = "%(root)s"', "does not belong to its first certificate"),
    ('certificate = "%(key)s"', "holds no usable certificate"),
    ('certificate = true, paths = { "/a" }', "takes no header, query, segment or paths")])
def test_a_client_certificate_that_cannot_work_stops_the_start(sandbox, authority, more, why):
    values = dict(root=authority.root, to="127.0.0.1:1", key=authority.key)
    policy = sandbox.policy(CLIENT_POLICY % dict(values, more=more % values))
    result = sandbox("run", "--rm", "--no-workspace", "--policy", policy, "--", "true", status=None)
    assert result.returncode != 0 and why in result.stderr


def test_a_server_with_ed25519_that_splits_its_handshake_and_updates_its_keys(sandbox):
    certificate, key, port = sandbox.root / "ed.pem", sandbox.root / "ed.key", free_port()
    sandbox.host("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-keyout", key, "-out",
                 certificate, "-subj", "/CN=server", "-addext", "subjectAltName=DNS:a.site.test," +
                 ",".join(f"DNS:filler-{number}.site.test" for number in range(60)))
    server = sandbox.spawn("stdbuf", "-o0", "openssl", "s_server", "-accept", f"127.0.0.1:{port}",
                           "-cert", certificate, "-key", key, "-max_send_frag", "512", "-msg",
                           stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    assert any(b"ACCEPT" in line for line in server.stdout)
    fresh = Proxy(sandbox, 'return { ca = { "%s" }, allow = { { "a.site.test", to = "127.0.0.1:%d" '
                  '} } }' % (certificate, port), ["a.site.test:443"])
    client = fresh.client("a.site.test")
    client.request("GET", "/")
    assert any(line.startswith(b"GET /") for line in server.stdout)
    server.stdin.write(b"K\n")
    assert any(b"KeyUpdate" in line for line in server.stdout)
    server.stdin.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nafter")
    assert Reply(client.getresponse()).text == "after"
    fresh.close()


def test_a_client_that_is_not_emulated_gets_aes_gcm(proxy):
    context = proxy.context()
    context.set_ciphers("ECDHE+CHACHA20:ECDHE+AESGCM")
    with context.wrap_socket(proxy.tcp("h1.site.test"), server_hostname="h1.site.test") as peer:
        assert "GCM" in peer.cipher()[0]


def test_an_address_is_certified_and_verified(proxy):
    assert proxy.request("203.0.113.7").status == 200


def test_a_server_may_insist_on_tls_1_3(proxy):
    assert proxy.request("tls13.site.test").status == 200


def test_a_client_may_insist_on_tls_1_3_where_mbedtls_has_it(proxy):
    client = proxy.curl("--tlsv1.3", "https://h1.site.test/", status=None)
    if proxy.tls13:
        assert client.returncode == 0
    else:
        assert client.returncode == 35
        proxy.logged("connect", reason="insists on TLS 1.3")


@pytest.mark.parametrize("newest", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_sessions_are_resumed_on_both_sides(proxy, origin, newest):
    context, session = proxy.context(), None
    context.maximum_version = newest
    for _ in range(2):
        with context.wrap_socket(proxy.tcp("h1.site.test"), server_hostname="h1.site.test",
                                 session=session) as peer:
            peer.sendall(b"GET / HTTP/1.0\r\n\r\n")
            assert read_all(peer).startswith(b"HTTP/1.1 200")
            session, resumed = peer.session, peer.session_reused
    assert resumed and origin.seen()[1]["resumed"]


def begin_with_a_large_hello(proxy, authority, host):
    context = proxy.context()
    context.load_verify_locations(authority.root)
    context.set_alpn_protocols([f"filler-{i}" * 20 for i in range(12)] + ["http/1.1"])
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    session = context.wrap_bio(incoming, outgoing, server_hostname=host)
    with pytest.raises(ssl.SSLWantReadError):
        session.do_handshake()
    return session, incoming, outgoing


def send_in_pieces(peer, hello, record_size):
    assert len(hello) > 2048
    pieces = [hello[at:at + record_size] for at in range(0, len(hello), record_size)]
    wire = b"".join(b"\x16\x03\x01" + struct.pack(">H", len(piece)) + piece for piece in pieces)
    for at in range(0, len(wire), 700):
        peer.sendall(wire[at:at + 700])
        time.sleep(0.005)


@pytest.mark.parametrize("host", ["h1.site.test", "pinned.site.test"])
@pytest.mark.parametrize("record_size", [16384, 100, 3])
def test_a_large_hello_in_pieces(proxy, authority, host, record_size):
    session, incoming, outgoing = begin_with_a_large_hello(proxy, authority, host)
    with proxy.tcp(host) as peer:
        send_in_pieces(peer, outgoing.read()[5:], record_size)
        while not session.version():
            assert incoming.write(peer.recv(65536))
            try:
                session.do_handshake()
            except ssl.SSLWantReadError:
                peer.sendall(outgoing.read())
    assert session.selected_alpn_protocol() == "http/1.1"


@pytest.mark.parametrize("host", ["h1.site.test", "pinned.site.test"])
def test_a_large_hello_with_its_name_last(proxy, authority, host):
    """OpenSSL cannot finish a handshake whose hello was edited, so only the answer is read."""
    for name, first_record in (host, HANDSHAKE), ("h2.site.test", ALERT):
        hello = begin_with_a_large_hello(proxy, authority, name)[2].read()[5:]
        extension = struct.pack(">HHHBH", 0, len(name) + 5, len(name) + 3, 0, len(name))
        before, extension, after = hello.partition(extension + name.encode())
        assert len(after) > 2000
        with proxy.tcp(host) as peer:
            send_in_pieces(peer, before + after + extension, 100)
            assert peer.recv(1) == first_record


def test_openssl_strict_accepts_the_chain_even_with_a_late_clock(proxy, tmp_path):
    with proxy.connect("h1.site.test") as peer:
        (tmp_path / "leaf").write_text(ssl.DER_cert_to_PEM_cert(peer.getpeercert(True)))
        leaf = peer.getpeercert()
    for days in (0, 2):
        proxy.sandbox.host("openssl", "verify", "-x509_strict", "-check_ss_sig", "-purpose",
                           "sslserver", "-auth_level", "3", "-verify_hostname", "h1.site.test",
                           "-attime", int(time.time()) - days * 86400, "-CAfile", proxy.ca,
                           tmp_path / "leaf")
    ca, seconds = proxy.context().get_ca_certs()[0], ssl.cert_time_to_seconds
    assert seconds(ca["notBefore"]) <= seconds(leaf["notBefore"])
    assert seconds(leaf["notAfter"]) <= seconds(ca["notAfter"])
    for certificate in (tmp_path / "leaf", proxy.ca):  # a parameter that Chromium refuses
        assert "NULL" not in proxy.sandbox.host("openssl", "asn1parse", "-in", certificate).stdout
