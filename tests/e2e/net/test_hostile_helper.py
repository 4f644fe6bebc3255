"""A network helper that was taken over can do nothing that the guest could not."""
import base64
import contextlib
import json
import re
import socket
import ssl
from pathlib import Path

import pytest

import network_helper as wire
from network_helper import CHUNKED, DATA, END, TakenOver, fields, message, request, string
from peers import TcpServer, UdpServer, says
from sandbox import wait_until

BUSYBOX = ("--image", "busybox", "--no-workspace")
KEY = "sk-canary-51c0a7e9d2b4f683"
API, FREE, PINNED = (f"{name}.site.test" for name in ("api", "free", "pinned"))
LOOPBACK = socket.inet_aton("127.0.0.1")
POLICY = """
return {
  ca = { "%(root)s" },
  allow = {
    { "api.site.test:443", to = "%(h1)s" }, { "api.site.test:80", to = "%(plain)s" },
    { "free.site.test:443", to = "%(h1)s" },
    { "free.site.test:80", to = "%(plain)s", paths = { "/open/**" } },
    { "pinned.site.test:443", to = "127.0.0.1:%(pinned)s", inspect = false },
  },
  secrets = { KEY = { hosts = { "api.site.test" } } },
  on_request = function(r) if r.headers["x-mode"] == "admin" then return "deny" end end,
}
"""
SECOND = "GET /closed HTTP/1.1\r\nHost: free.site.test\r\n\r\n"


@pytest.fixture(scope="module")
def pinned():
    with TcpServer(says("reached")) as server:
        yield server


@pytest.fixture(scope="module")
def box(module_sandbox, authority, shared_origin, pinned):
    policy = POLICY % dict(shared_origin.to, root=authority.root, pinned=pinned.port)
    return TakenOver(module_sandbox, "taken", *BUSYBOX, "--policy", module_sandbox.policy(policy),
                     env={"KEY": KEY})


@pytest.fixture(scope="module")
def link(box):
    return box.next_link()


@pytest.fixture(scope="module")
def key_field(box):
    return "X-Api-Key", box.sh('printf %s "$KEY"').stdout


def serve(link, host, port, h2=False):
    conn = link.connect(link.resolve(host), port)
    if port == 443:
        assert conn.greet(host)[0] == wire.CERTIFICATE
    conn.send(message(wire.SERVE, bytes([h2])))
    return conn


def client_hello(name):
    sent = ssl.MemoryBIO()
    client = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name)
    with pytest.raises(ssl.SSLWantReadError):
        client.do_handshake()
    return sent.read()


def test_it_reaches_only_what_the_rules_allow(link):
    assert link.resolve("other.site.test") is None
    assert link.connect(link.resolve(FREE), 22) is None
    with TcpServer(says("reached")) as tcp, UdpServer(lambda data: data) as udp:
        for address in LOOPBACK, socket.inet_aton("198.18.0.1"), socket.inet_aton("198.18.9.9"):
            assert link.connect(address, tcp.port) is None
            link.ask(wire.datagram(address, udp.port, b"out"), [wire.PACKET])
        assert tcp.count == udp.count == 0


def test_it_may_use_a_secret_and_never_hears_it(link, origin, key_field):
    conn = serve(link, API, 443)
    conn.send(request(API, f"/status?code=200&body={KEY}", more=[key_field]))
    assert conn.response() == (200, b"*" * len(KEY))
    assert [seen["headers"]["x-api-key"] for seen in origin.seen()] == [KEY]
    assert KEY.encode() not in conn.heard + link.heard


@pytest.mark.parametrize("host, port", [(FREE, 443), (API, 80)])
def test_it_gets_no_secret_to_another_host_or_onto_plain_http(link, origin, key_field, host, port):
    conn = serve(link, host, port)
    conn.send(request(host, more=[key_field]))
    assert conn.response()
    assert KEY not in json.dumps(origin.seen())


def test_it_gets_a_certificate_only_for_the_allowed_name_and_not_the_cas_key(box, link):
    assert link.connect(link.resolve(FREE), 443).greet(API)[0] == wire.PASS
    kind, _, body = link.connect(link.resolve(FREE), 443).greet("")
    assert kind == wire.CERTIFICATE and FREE.encode() in body
    ca_key = base64.b64decode(json.loads((box.folder / "http.json").read_text())["ca"]["key"])
    assert ca_key[7:39] not in body  # the private number, in SEC 1


def test_its_word_for_a_server_name_is_not_taken(link, pinned):
    for name, first_byte, count in (API, b"\x15", 0), (PINNED, b"r", 1):
        conn = link.connect(link.resolve(PINNED), 443)
        assert conn.greet(PINNED)[0] == wire.PASS
        conn.send(client_hello(name))
        assert (conn.peer.recv(1), pinned.count) == (first_byte, count)


@pytest.mark.parametrize("asked", [
    request(FREE, "/closed"), request(API, "/open/x"), request(FREE, "/open/../closed"),
    request(FREE, "/open/x", more=[("X-Mode", " admin\t")])], ids="path host dots blanks".split())
def test_each_request_is_judged(link, origin, asked):
    conn = serve(link, FREE, 80)
    conn.send(asked)
    assert conn.response()[0] == 403 and origin.seen() == []


def post(*more, flags=0):
    return request(FREE, "/open/x", "POST", more, flags)


FORGERIES = {
    "method": [request(FREE, "/open/x", SECOND + "GET")],
    "target": [request(FREE, "/open/x?a HTTP/1.1\r\nHost: free.site.test\r\n\r\nGET /closed")],
    "name": [request(FREE, "/open/x", more=[("A: b\r\n\r\n" + SECOND, "c")])],
    "value": [request(FREE, "/open/x", more=[("A", "b\r\n\r\n" + SECOND)])],
    "two-lengths": [post(("Content-Length", "1"), ("Content-Length", "50"))],
    "length-and-chunks": [post(("Content-Length", "1"), flags=CHUNKED)],
    "long-body": [post(("Content-Length", "1")), message(DATA, b"x" + SECOND.encode(), 1)],
    "short-body": [post(("Content-Length", "9")), message(DATA, b"x", 1), message(END, id=1)],
    "missing-body": [post(("Content-Length", "9"), flags=wire.IS_ALL)],
    "trailer": [post(flags=CHUNKED), message(END, fields([("A", "b\r\n\r\n" + SECOND)]), 1)],
    "unearned-credit": [post(flags=CHUNKED), message(wire.CREDIT, b"\0\1\0\0", 1)],
    "false-refusal": [post(("Content-Length", "1")),
                      message(wire.MALFORMED, b"\0" + string("") + string("no"), 1)],
    "late-tls": [message(wire.HELLO, b"\0" + string(FREE))],
    "oversized": [bytes([wire.REQUEST]) + b"\0\0\0\1\xff\xff\xff\xff"],
}


@pytest.mark.parametrize("kind", FORGERIES)
def test_a_request_that_no_guest_could_make_ends_its_connection(link, origin, kind):
    conn = serve(link, FREE, 80)
    conn.send(*FORGERIES[kind])
    assert conn.read() is None
    assert origin.seen() == []


def test_it_cannot_send_beyond_its_credit(link):
    conn = serve(link, FREE, 80)
    conn.send(request(FREE, "/closed", "POST", flags=CHUNKED))
    assert conn.response()[0] == 403
    conn.send(message(DATA, bytes(257 << 10), 1))
    assert conn.read() is None


def test_it_cannot_frame_a_request_itself(link, origin):
    conn = serve(link, FREE, 80)
    conn.send(request(FREE, "/open/x", more=[("Connection", "Upgrade"), ("Upgrade", "h2c"),
                                             ("Proxy-Authorization", "Basic eA==")]))
    assert conn.response()
    seen, = origin.seen()
    assert not {"upgrade", "proxy-authorization"} & set(seen["headers"])


def test_it_cannot_hide_an_upload_or_write_to_the_terminal(box, link, origin):
    conn = serve(link, FREE, 80)
    conn.send(post(("Content-Length", "5000")), message(DATA, bytes(5000), 1), message(END, id=1))
    assert conn.response()
    conn.send(message(wire.FINISH, bytes(16) + string("red \x1b[31m")))
    conn.peer.close()
    record = wait_until(lambda: next((each for each in box.audit("connect")
                                      if "red" in (each.get("reason") or "").split()), None))
    assert record["sent"] == 5000 and "\x1b" not in record["reason"]


def test_it_cannot_pile_up_descriptors_by_not_taking_them(sandbox):
    """Those in flight count against all of the user's processes, and the rest against the owner."""
    box = TakenOver(sandbox, "deaf", *BUSYBOX, "--allow", FREE)
    with socket.socket(fileno=box.next_descriptor()) as peer:
        peer.sendall(wire.lookup(FREE))
        address = next(body[1:5] for kind, _, body in iter(wire.Messages(peer).read, None)
                       if kind == wire.ANSWER)
        with contextlib.suppress(ConnectionError):
            peer.sendall((wire.connect(address, 443) + message(wire.ENDED, b"\1")) * 2500)
        ends = wait_until(lambda: [each for each in box.audit("box") if each["event"] == "helper"])
        about = Path(f"/proc/self/fdinfo/{peer.fileno()}").read_text()
    assert int(re.findall(r"scm_fds: (\d+)", about)[0]) <= 128
    assert "does not take the sockets" in ends[0]["error"]
    assert box.next_link().resolve(FREE) == address


def test_nonsense_on_the_link_ends_the_helper_and_at_last_the_network(sandbox):
    box = TakenOver(sandbox, "nonsense", *BUSYBOX)
    for nonsense in [message(200), b"\1\0\0\0\0\xff\xff\xff\xff", message(wire.ENDED, b"\0", 7),
                     wire.connect(LOOPBACK, 0) * 2, wire.lookup("a\nb.test"),
                     wire.connect(LOOPBACK, 0, 1 << 20)]:
        box.next_link().send(nonsense)

    def reports():
        return [each["error"] for each in box.audit("box") if each["event"] == "helper"]

    wait_until(lambda: len(reports()) == 6)
    assert all("makes no sense" in report for report in reports())
    assert ["no network" in report for report in reports()] == [False] * 5 + [True]
    assert box.sh("echo fine").stdout == "fine\n"


def test_an_honest_one_gets_the_sockets_of_a_burst_of_connections(sandbox):
    box = sandbox.start("box", "--no-workspace", "--allow", FREE)
    assert box.exec("python3", "-ISc", f"""if True:
        import socket
        address = socket.gethostbyname(b"{FREE}"), 443
        peers = [socket.socket() for _ in range(600)]
        for peer in peers:
            peer.setblocking(False)
            peer.connect_ex(address)
        for peer in peers:
            peer.setblocking(True)
            peer.send(b"G")
        print("connected")""").stdout == "connected\n"
    assert not [each for each in box.audit("box") if each["event"] == "helper"]
