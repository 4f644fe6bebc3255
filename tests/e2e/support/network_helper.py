"""Lets a test take the network helper's place, and speak its two protocols."""
import queue
import socket
import struct
import threading

from sandbox import BUILD, TIMEOUT, Box

CONNECT, ENDED, LOOKUP, DATAGRAM, DROPPED, CAPTURE, NONSENSE, PONG = range(1, 9)
FRAMES, ACCEPT, RESET, CLOSE, ANSWER, QUERY, PACKET, PING = range(64, 72)
DATA, END, CREDIT = range(1, 4)
HELLO, SERVE, REQUEST, MALFORMED, DONE, FINISH = range(16, 22)
CERTIFICATE, PASS, CONTINUE, RESPONSE = range(32, 36)
IS_ALL, CHUNKED = 1, 2
GUEST = socket.inet_aton("198.18.0.2")

# It runs as the helper, and hands its link to the test.
STAND_IN = """#!/usr/bin/python3 -IS
import os, signal, socket
test = socket.socket(socket.AF_UNIX)
test.connect(%r)
socket.send_fds(test, [b"x"], [3])
os.close(3)
signal.pause()
"""


def message(kind, body=b"", id=0):
    return struct.pack(">BII", kind, id, len(body)) + body


def blob(data):
    data = data.encode() if isinstance(data, str) else data
    return struct.pack(">I", len(data)) + data


def string(text):
    return blob(text + "\0")


def fields(pairs):
    return b"".join(blob(name) + blob(value) for name, value in pairs)


def request(host, target="/", method="GET", more=(), flags=IS_ALL, id=1):
    head = string(method) + string(target) + fields([("Host", host), *more])
    return message(REQUEST, bytes([flags]) + head, id)


def connect(address, port, id=0):
    return message(CONNECT, address + struct.pack(">HH", port, 40000), id)


def lookup(name):
    return message(LOOKUP, b"\0\1" + string(name) + blob(""))


def datagram(address, port, payload, source=GUEST):
    header = b"\3" + source + address + struct.pack(">HHI3x28x", 40000, port, 0)
    return message(DATAGRAM, header + payload)


class Messages:
    """Reads messages, and the descriptors that come with them."""

    def __init__(self, peer):
        self.peer, self.unread, self.heard, self.descriptors = peer, b"", b"", []

    def read(self):
        """(kind, id, body), or None at the end."""
        while len(self.unread) < 9 + int.from_bytes(self.unread[5:9], "big"):
            try:
                data, descriptors, _, _ = socket.recv_fds(self.peer, 1 << 16, 64)
            except ConnectionError:
                return None
            if not data:
                return None
            self.unread += data
            self.heard += data
            self.descriptors += descriptors
        kind, id, size = struct.unpack_from(">BII", self.unread)
        body, self.unread = self.unread[9:9 + size], self.unread[9 + size:]
        return kind, id, body


class Connection(Messages):
    """The socket of one connection of an HTTP rule."""

    def __init__(self, descriptor):
        super().__init__(socket.socket(fileno=descriptor))
        self.peer.settimeout(60)

    def send(self, *messages):
        self.peer.sendall(b"".join(messages))

    def greet(self, name):
        self.send(message(HELLO, b"\0" + string(name)))
        return self.read()

    def response(self):
        """The status and the body, or None if the owner hangs up."""
        if not (head := self.read()):
            return None
        assert head[0] == RESPONSE
        body = b""
        while not head[2][0] & IS_ALL and (part := self.read())[0] == DATA:
            body += part[2]
        return int.from_bytes(head[2][1:3], "big"), body


class Link(Messages):
    """One helper's link. It answers pings by itself."""

    def __init__(self, descriptor):
        super().__init__(socket.socket(fileno=descriptor))
        self.news, self.last_id, self.lock = queue.Queue(), 0, threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        while news := self.read():
            if news[0] == PING:
                self.send(message(PONG))
            elif news[0] in (FRAMES, ACCEPT):
                self.news.put((*news, self.descriptors.pop(0)))
            else:
                self.news.put(news)

    def send(self, data):
        with self.lock:
            self.peer.sendall(data)

    def ask(self, data, kinds, id=0):
        self.send(data)
        while (news := self.news.get(timeout=TIMEOUT))[0] not in kinds or news[1] != id:
            pass
        return news

    def resolve(self, name):
        """The address, or None."""
        body = self.ask(lookup(name), [ANSWER])[2]
        return None if body[0] else body[1:5]

    def connect(self, address, port):
        """None if it is refused."""
        self.last_id += 1
        news = self.ask(connect(address, port, self.last_id), [ACCEPT, CLOSE], self.last_id)
        return Connection(news[3]) if news[0] == ACCEPT else None


class TakenOver(Box):
    """A box each of whose network helpers is the test."""

    def __init__(self, sandbox, name, *options, env=None):
        super().__init__(sandbox, name)
        path, program = sandbox.root / f"{name}.socket", sandbox.root / f"{name}.helper"
        self.listener = socket.create_server(str(path), family=socket.AF_UNIX)
        self.listener.settimeout(TIMEOUT)
        program.write_text(STAND_IN % str(path))
        program.chmod(0o755)
        sandbox.host(BUILD / "tests/agentbox-swapped", "run", "-d", "--name", name, *options,
                     env={"SWAP_HELPER_network": str(program), **(env or {})})

    def next_descriptor(self):
        with self.listener.accept()[0] as peer:
            return socket.recv_fds(peer, 1, 1)[1][0]

    def next_link(self):
        return Link(self.next_descriptor())
