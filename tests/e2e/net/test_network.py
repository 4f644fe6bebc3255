"""The network of a real guest, against servers that the tests start."""
import concurrent.futures
import contextlib
import getpass
import hashlib
import ipaddress
import random
import socket
import struct
import subprocess
import urllib.request
from pathlib import Path

import pytest

from http_peers import Authority
from peers import TcpServer, UdpServer, echo, says
from sandbox import AGENTBOX, free_port, is_listening, need, wait_until

BUSYBOX = ("--image", "busybox", "--no-workspace")
PUBLIC, PRIVATE = "203.0.113.10", "10.99.0.10"
isolated = pytest.mark.isolated


@pytest.fixture(scope="module")
def box(module_sandbox):
    return module_sandbox.start("net", *BUSYBOX)


@pytest.fixture(scope="module")
def tools(module_sandbox):
    """A box with the host's programs."""
    return module_sandbox.start("tools", "--no-workspace")


def allow(box, *rules):
    for rule in rules:
        box.sandbox("allow", box.name, rule)


def greeting(box, host, port):
    """What a server that speaks first says, or nothing if it cannot be reached."""
    return box.exec("nc", host, port, status=None).stdout


def python(box, source, **options):
    return box.exec("python3", "-ISc", source, **options).stdout


def last_record(box, host):
    return [each for each in box.audit("connect")
            if each.get("host") == host and "verdict" in each][-1]


def test_one_request_passes_and_the_other_is_blocked_with_a_hint(sandbox, web):
    script = "wget -qO- http://docs.test/; for i in 1 2 3; do wget -qO- http://other.test/; done"
    result = sandbox("run", "--name", "demo", *BUSYBOX, "--allow",
                     f"docs.test:80=127.0.0.1:{web.port}", "--", "sh", "-c", script, status=1)
    assert result.stdout == "hello\n"
    hints = [line for line in result.stderr.splitlines() if "blocked" in line]
    assert hints == ["agentbox: blocked other.test   allow with: agentbox allow demo other.test"]


@isolated
def test_nothing_leaves_without_a_rule(box, resolver):
    resolver.records["secret.test"] = [PUBLIC]
    with TcpServer(says("reached"), ("0.0.0.0", 0)) as server:
        for host in ("secret.test", PUBLIC, PRIVATE, "198.18.0.1"):
            assert greeting(box, host, server.port) == ""
        box.exec("ping", "-c1", "-W1", PUBLIC, user="root", status=1)
        for kind in ("A", "AAAA", "TXT", "MX", "ANY"):
            for name_server in ("198.18.0.1", PUBLIC):
                answer = box.exec("nslookup", f"-type={kind}", "secret.test", name_server,
                                  status=None)
                assert "NXDOMAIN" in answer.stdout
        assert server.count == 0
    assert resolver.asked == []


@isolated
def test_a_name_in_a_request_is_not_looked_up(box, resolver, web):
    allow(box, f"front.test:80=127.0.0.1:{web.port}")
    for head in ("GET / HTTP/1.1\r\nHost: secret.test", "CONNECT secret.test:443 HTTP/1.1\r\n"
                 "Host: front.test", "GET http://secret.test/ HTTP/1.1\r\nHost: front.test"):
        reply = box.exec("nc", "front.test", 80, input=f"{head}\r\nConnection: close\r\n\r\n")
        assert reply.stdout.startswith("HTTP/1.1 403")
    assert resolver.asked == [] and web.requests == []


@isolated
def test_offline_overrides_every_rule(sandbox, resolver):
    with TcpServer(says("reached"), (PUBLIC, 0)) as server:
        policy = sandbox.policy("return { on_dns = function() return 'allow' end,"
                                " on_connect = function() return 'allow' end }")
        result = sandbox("run", *BUSYBOX, "--offline", "--policy", policy, "--allow",
                         f"tcp://{PUBLIC}:{server.port}", "--", "nc", PUBLIC, server.port, status=1)
        assert server.count == 0
    assert "offline" in result.stderr and "allow with" not in result.stderr


@isolated
def test_each_dial_follows_the_hosts_resolver(box, resolver):
    with TcpServer(says("office"), (PUBLIC, 7001)), TcpServer(says("vpn"), (PRIVATE, 7001)):
        allow(box, "tcp://git.corp.test:7001")
        box.exec("nslookup", "-type=A", "git.corp.test")
        assert resolver.asked == []
        resolver.records["git.corp.test"] = [PUBLIC]
        assert greeting(box, "git.corp.test", 7001) == "office"
        resolver.records["git.corp.test"] = [PRIVATE]
        assert greeting(box, "git.corp.test", 7001) == "vpn"


@isolated
def test_the_guard_checks_what_a_name_resolves_to(box, resolver):
    resolver.records = {
        "public.wild.test": [PUBLIC], "private.wild.test": [PRIVATE],
        "loop.wild.test": ["127.0.0.1"], "mapped.wild.test": ["::ffff:127.0.0.1"],
        "mixed.wild.test": ["127.0.0.1", PUBLIC], "denied.wild.test": ["203.0.113.200"]}
    allow(box, "tcp://*.wild.test:7002")
    box.sandbox("deny", box.name, "203.0.113.192/26")
    with TcpServer(lambda peer: says(peer.getsockname()[0])(peer), ("0.0.0.0", 7002)) as server:
        for name in ("private", "loop", "mapped", "denied"):
            assert greeting(box, f"{name}.wild.test", 7002) == ""
            assert last_record(box, f"{name}.wild.test")["verdict"] == "deny"
        assert server.count == 0
        assert greeting(box, "public.wild.test", 7002) == PUBLIC
        assert greeting(box, "mixed.wild.test", 7002) == PUBLIC


@isolated
def test_a_dual_stack_name_works_without_ipv6(box, resolver):
    resolver.records = {"dual.test": ["2001:db8::1", PUBLIC], "six.test": ["2001:db8::1"]}
    allow(box, "tcp://dual.test:7003", "tcp://six.test:7003")
    with TcpServer(says("four"), (PUBLIC, 7003)):
        assert greeting(box, "dual.test", 7003) == "four"
    assert "No route to host" in box.exec("nc", "six.test", 7003, status=1).stderr
    assert "refused" in box.exec("nc", "dual.test", 7003, status=1).stderr


@isolated
def test_address_rules_and_ping(box, resolver):
    resolver.records["pong.test"] = [PUBLIC]
    allow(box, "tcp://203.0.113.16/28:7004", "icmp://pong.test")
    with TcpServer(says("in range"), ("0.0.0.0", 7004)):
        assert greeting(box, "203.0.113.17", 7004) == "in range"
        assert greeting(box, "203.0.113.33", 7004) == ""
    assert "1 packets received" in box.exec("ping", "-c1", "-W60", "pong.test", user="root").stdout


def test_a_large_stream_and_its_half_close_pass_intact(box):
    data = random.Random(1).randbytes(8 << 20)
    with TcpServer(echo) as server:
        allow(box, f"tcp://echo.test:7=127.0.0.1:{server.port}")
        result = box.exec("nc", "echo.test", 7, input=data, text=False)
    assert hashlib.sha256(result.stdout).digest() == hashlib.sha256(data).digest()
    record, = wait_until(lambda: [each for each in box.audit("connect")
                                  if each.get("host") == "echo.test" and "sent" in each])
    assert record["sent"] == record["received"] == len(data)


def test_resets_pass_both_ways(tools):
    seen = []

    def serve(peer):
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        if peer.recv(1) == b"r":
            peer.sendall(b"bye")
            peer.close()
            return
        peer.sendall(b"k")
        with pytest.raises(ConnectionResetError):
            peer.recv(1)
        seen.append("reset")

    with TcpServer(serve) as server:
        allow(tools, f"tcp://reset.test:7=127.0.0.1:{server.port}")
        assert python(tools, """if True:
            import socket, struct
            a = socket.create_connection((b"reset.test", 7))
            a.send(b"r")
            print(a.recv(9))
            try:
                print(a.recv(9))
            except ConnectionResetError:
                print("reset")
            b = socket.create_connection((b"reset.test", 7))
            b.send(b"w"), b.recv(1)
            b.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            b.close()""") == "b'bye'\nreset\n"
        wait_until(lambda: seen, what="the guest's reset")


@isolated
def test_udp_needs_a_rule_and_other_protocols_never_pass(tools, resolver):
    resolver.records["time.test"] = [PUBLIC]
    with UdpServer(bytes.upper, ("0.0.0.0", 7005)) as server, \
            UdpServer(bytes.upper, (PUBLIC, 443)) as quic:
        allow(tools, "udp://time.test:7005", "time.test")
        assert python(tools, f"""if True:
            import socket
            socket.socket(socket.AF_INET, socket.SOCK_RAW, 253).sendto(b"x", (b"{PUBLIC}", 0))
            for target in [(b"time.test", 7005), (b"time.test", 443), (b"{PUBLIC}", 7005),
                           (b"198.18.0.1", 7005)]:
                s = socket.socket(type=socket.SOCK_DGRAM)
                s.connect(target), s.send(b"a" * 3000)
                try:
                    print(s.recv(9000) == b"A" * 3000)
                except ConnectionRefusedError:
                    print("refused")""", user="root").split() == ["True"] + ["refused"] * 3
        assert (server.count, quic.count) == (1, 0)
    assert any("protocol 253" in each.get("reason", "") for each in tools.audit("connect"))


def test_denying_closes_an_open_connection(box):
    with TcpServer(echo) as server:
        allow(box, f"tcp://held.test:7=127.0.0.1:{server.port}")
        client = box.sandbox.spawn(AGENTBOX, "exec", "-i", box.name, "--", "nc", "held.test", 7,
                                   stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        client.stdin.write(b"open\n")
        assert client.stdout.readline() == b"open\n"
        box.sandbox("deny", box.name, "held.test")
        client.wait(120)
        assert greeting(box, "held.test", 7) == "" and server.count == 1


def test_denying_closes_a_response_under_way(box):
    ended = []

    def serve(peer):
        peer.recv(4096)
        peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nopen\n")
        with contextlib.suppress(ConnectionError):
            peer.recv(1)
        ended.append(True)

    with TcpServer(serve) as server:
        allow(box, f"stream.test:80=127.0.0.1:{server.port}")
        client = box.sandbox.spawn(AGENTBOX, "exec", box.name, "--", "wget", "-qO-",
                                   "http://stream.test/", stdout=subprocess.PIPE)
        assert client.stdout.readline() == b"open\n"
        box.sandbox("deny", box.name, "stream.test")
        assert client.wait(120) != 0
        wait_until(lambda: ended, what="the server's side to close")


@pytest.mark.slow
@isolated
def test_denying_an_address_reaches_the_oldest_of_many_upstreams(sandbox, resolver):
    authority, served = Authority(sandbox), []
    context = authority.context()

    def serve(peer):
        with context.wrap_socket(peer, server_side=True) as secured:
            if b"/held" not in secured.recv(4096):
                wait_until(lambda: served)
                secured.sendall(b"HTTP/1.1 204 No\r\nConnection: close\r\n\r\n")
                served.append(secured.getsockname()[0])
                return
            resolver.records["many.site.test"] = [PUBLIC]
            secured.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n")  # or curl tries again
            served.append("held")
            with contextlib.suppress(OSError):
                secured.recv(1)
            served.append("closed")

    resolver.records["many.site.test"] = [PRIVATE]
    box = sandbox.start("many", "--no-workspace", "--ca", authority.root, "--allow",
                        "many.site.test:7443")
    with TcpServer(serve, (PRIVATE, 7443)), TcpServer(serve, (PUBLIC, 7443)):
        url = "https://many.site.test:7443"  # one HTTP/2 connection, and an upstream for each
        client = sandbox.spawn(AGENTBOX, "exec", box.name, "--", "curl", "-Z",
                               "--no-progress-meter", "--parallel-max", "2", f"{url}/held",
                               f"{url}/[1-8]")
        wait_until(lambda: len(served) == 9)
        assert served.count(PUBLIC) >= 6
        sandbox("deny", box.name, PRIVATE)
        wait_until(lambda: "closed" in served, 20, "the held request to be closed")
        assert client.wait(120) != 0


@isolated
def test_the_guard_covers_http_too(box, resolver, web):
    resolver.records["rebound.test"] = ["127.0.0.1"]
    allow(box, f"rebound.test:{web.port}")
    assert "403" in box.exec("wget", "-qO-", f"http://rebound.test:{web.port}/", status=1).stderr
    assert web.requests == [] and last_record(box, "rebound.test")["verdict"] == "deny"


def test_a_stand_in_address_survives_a_restart(sandbox):
    with TcpServer(says("first")) as server:
        options = ("run", "--name", "kept", *BUSYBOX, "--allow",
                   f"tcp://*.kept.test:7=127.0.0.1:{server.port}", "--", "sh", "-c")
        address = sandbox(*options, "nslookup -type=A a.kept.test").stdout.split()[-1]
        later = sandbox(*options, f"nc {address} 7; echo; nslookup -type=A b.kept.test").stdout
    assert address.startswith("28.198.") and ipaddress.ip_address(address).is_global
    assert later.split()[0] == "first" and later.split()[-1] != address


def fetch(host, port):
    with urllib.request.urlopen(f"http://{host}:{port}/", timeout=200) as reply:
        return reply.read()


def listeners(port):
    """The addresses, in the kernel's hexadecimal, that listen on a port."""
    rows = [line.split() for name in ("tcp", "tcp6")
            for line in Path("/proc/net", name).read_text().splitlines()[1:]]
    return {row[1][:-5] for row in rows if row[3] == "0A" and row[1].endswith(f":{port:04X}")}


def test_a_server_on_the_guests_loopback_is_published(tools):
    server = tools.sandbox.spawn(AGENTBOX, "exec", tools.name, "--", "python3", "-ISuc", """if True:
        import select, socket
        both = [socket.create_server(("127.0.0.1", 3000), backlog=512),
                socket.create_server(("::1", 3001), family=socket.AF_INET6)]
        print("ready")
        while True:
            peer = select.select(both, [], [])[0][0].accept()[0]
            peer.recv(4096)
            peer.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n%d" % peer.getsockname()[1])
            peer.close()""", stdout=subprocess.PIPE)
    assert server.stdout.readline() == b"ready\n"
    port, other = free_port(), free_port()
    tools.sandbox("port", tools.name, f"{port}:3000")
    tools.sandbox("port", tools.name, f"{other}:3001")
    assert listeners(port) == {"0100007F", "00000000000000000000000001000000"}
    with concurrent.futures.ThreadPoolExecutor(200) as pool:
        assert list(pool.map(fetch, ["127.0.0.1", "[::1]"] * 100, [port] * 200)) == [b"3000"] * 200
    assert fetch("127.0.0.1", other) == b"3001"

    tools.sandbox("port", "--remove", tools.name, f"{port}:3000")
    assert listeners(port) == set()
    assert tools.sandbox.json("port", tools.name) == [{"host_port": other, "port": 3001}]
    server.terminate()


def test_a_failed_set_up_starts_nothing(sandbox, web):
    for options, message in [(("-p", f"{web.port}:80"), f"port {web.port} of the host is in use"),
                             (("--pcap", "missing/a.pcap"), "missing/a.pcap")]:
        result = sandbox("run", *BUSYBOX, *options, "--", "echo", "ran", status=125)
        assert message in result.stderr and result.stdout == ""


def test_a_capture_opens_in_tshark(sandbox, web):
    tshark = need("tshark")
    sandbox("run", *BUSYBOX, "--pcap", "box.pcap", "--allow", f"docs.test:80=127.0.0.1:{web.port}",
            "--", "wget", "-qO-", "http://docs.test/page")
    checks = [f"-o{layer}.check_checksum:TRUE" for layer in ("ip", "tcp", "udp")]
    text = sandbox.host(tshark, "-nVr", "box.pcap", *checks).stdout
    for part in ("docs.test: type A, class IN, addr 28.198.1.1", "GET /page HTTP/1.1", "200 OK"):
        assert part in text
    assert "Status: Good" in text and "Status: Bad" not in text and "Malformed" not in text


@isolated
def test_postgresql(tools, sandbox):
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    data, port = sandbox.root / "data", free_port()
    sandbox.host(need("initdb", *folders), "-NA", "trust", "-U", "app", "-D", data)
    server = sandbox.spawn(need("postgres", *folders), "-D", data, "-p", port, "-k", "",
                           stderr=subprocess.DEVNULL)
    wait_until(lambda: sandbox.host(need("pg_isready", *folders), "-h127.0.0.1", f"-p{port}",
                                    status=None).returncode == 0, what="PostgreSQL")
    allow(tools, f"tcp://db.test:5432=127.0.0.1:{port}")
    rows = tools.exec(need("psql", *folders), "-hdb.test", "-Uapp", "-At", "postgres", "-c",
                      "select generate_series(1, 20000)").stdout.split()
    assert rows == [str(number) for number in range(1, 20001)]
    server.terminate()
    server.wait()


@isolated
def test_ssh(tools, sandbox):
    port, folder = free_port(), sandbox.project
    for key in ("host", "user"):
        sandbox.host("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key)
    sandbox.spawn(need("sshd"), "-Df/dev/null", f"-h{folder}/host", "-oPidFile=none",
                  f"-oListenAddress=127.0.0.1:{port}", f"-oAuthorizedKeysFile={folder}/user.pub",
                  "-oStrictModes=no")
    wait_until(lambda: is_listening(port), what="sshd")
    allow(tools, f"tcp://ssh.test:22=127.0.0.1:{port}")
    script = ("umask 077; cat >/tmp/key; seq 50000 | ssh -i /tmp/key -oStrictHostKeyChecking=no "
              f"-oKexAlgorithms=curve25519-sha256 {getpass.getuser()}@ssh.test wc -l")
    assert tools.sh(script, input=(folder / "user").read_text()).stdout == "50000\n"
