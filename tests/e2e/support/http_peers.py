"""Servers for the HTTP tests to reach, and the proxy with no guest around it."""
import http.client
import json
import os
import socket
import ssl
import subprocess
import threading
import urllib.request
from pathlib import Path


from sandbox import BUILD, TIMEOUT, free_port, helpers_of, is_listening, need, wait_until

HERE = Path(__file__).parent


class Authority:
    """A private CA, and a server's certificate from it for *.site.test and 203.0.113.7."""

    def __init__(self, sandbox, name="upstream", days=30, rsa=False):
        self.root, root_key, self.certificate, self.key, request, extensions = (
            sandbox.root / f"{name}-{part}"
            for part in ("root.pem", "root.key", "cert.pem", "key.pem", "request", "extensions"))
        kind = ("rsa:2048",) if rsa else ("ec", "-pkeyopt", "ec_paramgen_curve:P-256")
        new_key = ("-newkey", *kind, "-nodes", "-keyout")
        sandbox.host("openssl", "req", "-x509", *new_key, root_key, "-subj", f"/CN={name} root",
                     "-addext", "keyUsage=critical,keyCertSign", "-out", self.root)
        sandbox.host("openssl", "req", *new_key, self.key, "-subj", "/CN=server", "-out", request)
        extensions.write_text("subjectAltName=DNS:*.site.test,IP:203.0.113.7\n")
        sandbox.host("openssl", "x509", "-req", "-in", request, "-CA", self.root,
                     "-CAkey", root_key, "-set_serial", "2", "-days", days, "-extfile", extensions,
                     "-out", self.certificate)

    def context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, self.key)
        return context


class Origin:
    """http_origin.js. `to` maps each kind of server to its address."""

    def __init__(self, sandbox, authority):
        process = sandbox.spawn(need("node"), HERE / "http_origin.js", authority.key,
                                authority.certificate, stdout=subprocess.PIPE)
        with process.stdout:
            self.ports = json.loads(process.stdout.readline())
        self.to = {kind: f"127.0.0.1:{port}" for kind, port in self.ports.items()}

    def get(self, path):
        with urllib.request.urlopen(f"http://{self.to['plain']}{path}", timeout=TIMEOUT) as reply:
            return reply.read()

    def seen(self):
        """The requests that have arrived since the last call."""
        return json.loads(self.get("/seen"))


def pattern(size):
    """What an Origin serves at /bytes?n=SIZE."""
    return (b"0123456789abcdef" * (size // 16 + 1))[:size]


class Scripted:
    """A server that calls `script(socket)` for each connection."""

    def __init__(self, context=None):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.to = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.context = context
        self.script = None
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            peer, _ = self.listener.accept()
            threading.Thread(target=self._serve, args=(peer,), daemon=True).start()

    def _serve(self, peer):
        try:
            if self.context:
                peer = self.context.wrap_socket(peer, server_side=True)
            self.script(peer)
        except OSError:
            pass
        finally:
            peer.close()

    def answers(self, response):
        self.script = lambda peer: read_until(peer, b"\r\n\r\n") and peer.sendall(response)


def start_nginx(sandbox, authority, folder, settings=""):
    """Serves `folder` over TLS. Returns the addresses of its HTTP/1.1 and HTTP/2 listeners."""
    ports = free_port(), free_port()
    prefix = sandbox.root / f"nginx-{ports[0]}"
    prefix.mkdir()
    temporary = "".join(f"{kind}_temp_path {prefix};"
                        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (prefix / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {prefix}/pid; events {{ worker_connections 512; }}
        http {{ access_log off; {temporary} keepalive_requests 1000;
          server {{ listen 127.0.0.1:{ports[0]} ssl; listen 127.0.0.1:{ports[1]} ssl http2;
            ssl_protocols TLSv1.2 TLSv1.3; root {folder}; {settings}
            ssl_certificate {authority.certificate}; ssl_certificate_key {authority.key}; }} }}""")
    sandbox.spawn(need("nginx"), "-p", prefix, "-e", prefix / "errors", "-c", "nginx.conf")
    wait_until(lambda: all(map(is_listening, ports)), what="nginx")
    return [f"127.0.0.1:{port}" for port in ports]


def read_until(peer, marker):
    data = b""
    while not data.endswith(marker) and (piece := peer.recv(1)):
        data += piece
    return data


def read_all(peer):
    return b"".join(iter(lambda: peer.recv(65536), b""))


def memory_kib(pid, field="VmHWM"):
    """That of an owner and its network helper together."""
    lines = [line for each in (pid, *helpers_of(pid, "agentbox-net"))
             for line in Path(f"/proc/{each}/status").read_text().splitlines()]
    return sum(int(line.split()[1]) for line in lines if line.startswith(field))


class Reply:
    def __init__(self, response):
        self.status, self.headers, self.body = response.status, response.headers, response.read()
        self.text = self.body.decode(errors="replace")


class Proxy:
    """tests/programs/http_proxy.c under a policy. `routes` are "host:port"."""

    def __init__(self, sandbox, policy, routes, env=None):
        self.sandbox = sandbox
        stem = f"proxy-{len(sandbox.children)}"
        self.log, self.ca = sandbox.root / f"{stem}.log", sandbox.root / f"{stem}.pem"
        self.process = sandbox.spawn(
            BUILD / "tests" / "http_proxy", sandbox.policy(policy, f"{stem}.lua"), self.log,
            *routes, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        told = json.loads(self.process.stdout.readline())
        self.ports, self.placeholders = told["ports"], told["placeholders"]
        self.tls13 = told["tls13"]
        self.ca.write_text(told["ca"])

    def close(self):
        self.process.communicate(timeout=TIMEOUT)
        assert self.process.returncode == 0

    def context(self):
        context = ssl.create_default_context(cafile=self.ca)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    def tcp(self, host, port=443):
        return socket.create_connection(("127.0.0.1", self.ports[f"{host}:{port}"]), timeout=60)

    def connect(self, host, port=443):
        """A socket to `host`, with TLS unless the port is 80."""
        peer = self.tcp(host, port)
        return peer if port == 80 else self.context().wrap_socket(peer, server_hostname=host)

    def client(self, host, port=443):
        client = http.client.HTTPConnection(host)
        client.sock = self.connect(host, port)
        client.auto_open = False
        return client

    def request(self, host, path="/", method="GET", headers=None, body=None, port=443):
        client = self.client(host, port)
        try:
            client.request(method, path, body, headers or {})
            return Reply(client.getresponse())
        finally:
            client.close()

    def raw(self, host, data, port=80):
        """Sends bytes, and returns all that comes back until the proxy closes."""
        with self.connect(host, port) as peer:
            peer.sendall(data)
            return read_all(peer)

    def curl(self, *args, **options):
        routes = [f"{route}:127.0.0.1:{port}" for route, port in self.ports.items()]
        return self.sandbox.host("curl", "-sS", "--max-time", "120", "--cacert", self.ca,
                                 *[word for route in routes for word in ("--connect-to", route)],
                                 *args, **options)

    def logged(self, kind, **fields):
        """Waits for an audit record whose fields equal these, or for text contain them."""
        def matches(record):
            return record["kind"] == kind and all(
                value in (record.get(key) or "") if isinstance(value, str) else
                record.get(key) == value for key, value in fields.items())

        def find():
            lines = self.log.read_text().split("\n")[:-1]
            return next(filter(matches, map(json.loads, reversed(lines))), None)

        return wait_until(find, 30, f"a {kind} record with {fields}")


def is_sanitized():
    return b"__asan_init" in (BUILD / "tests" / "http_proxy").read_bytes()


def open_websocket(peer, host, extra=""):
    peer.sendall(f"GET /socket HTTP/1.1\r\nHost: {host}\r\nConnection: keep-alive, Upgrade\r\n"
                 "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
                 f"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n{extra}\r\n".encode())
    return read_until(peer, b"\r\n\r\n")


def send_frame(peer, payload):
    mask = os.urandom(4)
    peer.sendall(bytes([0x81, 0x80 | len(payload)]) + mask +
                 bytes(byte ^ mask[i % 4] for i, byte in enumerate(payload)))


def read_message(peer):
    message = b""
    while True:
        first, length = peer.recv(1)[0], peer.recv(1)[0]
        message += b"".join(peer.recv(1) for _ in range(length))
        if first & 0x80:
            return message
