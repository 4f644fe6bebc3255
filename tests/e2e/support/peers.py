"""Small servers for the network's tests and benchmarks."""
import socket
import socketserver
import struct
import threading


class _Served:
    daemon_threads = allow_reuse_address = True
    request_queue_size = 2048

    def __init__(self, serve, address=("127.0.0.1", 0)):
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, None)
        self.serve = serve
        self.port = self.server_address[1]
        self.count = 0
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def verify_request(self, request, client_address):
        self.count += 1
        return True

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class TcpServer(_Served, socketserver.ThreadingTCPServer):
    """Calls serve(socket) for each connection, and counts them."""

    def finish_request(self, request, client_address):
        try:
            self.serve(request)
        except ConnectionError:
            pass


class UdpServer(_Served, socketserver.UDPServer):
    """Answers each datagram with serve(data), and counts them."""

    def finish_request(self, request, client_address):
        request[1].sendto(self.serve(request[0]), client_address)


def echo(peer):
    while data := peer.recv(1 << 16):
        peer.sendall(data)


def says(text):
    return lambda peer: peer.sendall(text.encode())


class Resolver(UdpServer):
    """The host's name server inside tests/isolate. `records` maps a name to its addresses, and
    `others` a name and a type to the data of its records."""

    def __init__(self):
        self.records = {}
        self.others = {}
        self.asked = []
        super().__init__(self._answer, ("127.0.0.1", 53))

    def _answer(self, query):
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1:at + 1 + query[at]].decode())
            at += 1 + query[at]
        name, (kind,) = ".".join(labels), struct.unpack_from("!H", query, at + 1)
        self.asked.append(name)
        family = socket.AF_INET6 if kind == 28 else socket.AF_INET
        found = [socket.inet_pton(family, address) for address in self.records.get(name, [])
                 if (":" in address) == (kind == 28)]
        found = self.others.get((name, kind), found if kind in (1, 28) else [])
        head = struct.pack("!5H", 0x8180 if found or name in self.records else 0x8183,
                           1, len(found), 0, 0)
        return query[:2] + head + query[12:at + 5] + b"".join(
            struct.pack("!3HIH", 0xc00c, kind, 1, 0, len(data)) + data for data in found)
