"""Our HTTP/1.1 parser beside Node's, on seeded mutations of pipelined requests."""
import itertools
import json
import random
import socket

from http_peers import Authority, Origin, Proxy, read_all

HOST = b"Host: a.site.test\r\n"
PARTS = [
    b"GET /a?b=c HTTP/1.1\r\n" + HOST + b"X-One:  1 \r\n\r\n",
    b"POST /b HTTP/1.1\r\n" + HOST + b"Content-Length: 11\r\n\r\nhello world",
    b"PUT /c HTTP/1.1\r\n" + HOST + b"Transfer-Encoding: chunked\r\nX-One: 2\r\n\r\n"
    b"5\r\nhello\r\nA;x=y\r\n0123456789\r\n0\r\nX-Sum: 1\r\n\r\n",
    b"POST /d HTTP/1.1\r\n" + HOST + b"Content-Length: 43\r\n\r\n"
    b"GET /inside HTTP/1.1\r\n" + HOST + b"\r\n",
]
WELL_FORMED = {b"".join(parts) for parts in itertools.product(PARTS, repeat=3)}
INSERTS = [b"\r", b"\n", b"\r\n", b" ", b"\t", b"\0", b"\x0b", b"\xff", b":", b",", b";",
           b"+", b"-", b"0", b"1", b"0x", b", chunked",
           b"Content-Length: 5\r\n", b"Content-Length : 5\r\n",
           b"Transfer-Encoding: chunked\r\n", b"Transfer-Encoding: identity\r\n",
           b"Connection: content-length\r\n", b"Connection: transfer-encoding\r\n"]

# For each line of hex, the whole requests that Node finds in those bytes.
NODE = """
const http = require("http"), { Duplex } = require("stream"), crypto = require("crypto");
(async () => {
  for (const line of require("fs").readFileSync(0, "latin1").trim().split("\\n")) {
    const found = [], socket = new Duplex({ read() {}, write: (data, _, done) => done() });
    const server = http.createServer((request) => {
      const hash = crypto.createHash("sha256"), { method, url, headers } = request;
      request.on("data", (piece) => hash.update(piece));
      request.on("end", () =>
        found.push([method, url, headers["x-one"] ?? null, hash.digest("hex")]));
    }).on("clientError", () => {});
    server.emit("connection", socket);
    socket.push(Buffer.from(line, "hex"));
    for (let turn = 0; turn < 3; turn++) await new Promise(setImmediate);
    console.log(JSON.stringify(found));
  }
})();
"""


def mutated(chooser):
    data = bytearray(b"".join(chooser.choices(PARTS, k=3)))
    for _ in range(chooser.choice([0, 1, 1, 1, 2, 3])):
        edges = [i + chooser.randrange(2) for i, byte in enumerate(data) if byte in b":\r\n "]
        at = chooser.choice(edges) if chooser.random() < 0.7 else chooser.randrange(len(data))
        data[at:at + chooser.randrange(2)] = chooser.choice(INSERTS + [b""])
    return bytes(data)


def test_where_a_request_ends_is_never_in_doubt(sandbox):
    origin = Origin(sandbox, Authority(sandbox))
    policy = 'return { allow = { { "a.site.test", to = "%s" } } }' % origin.to["plain"]
    proxy = Proxy(sandbox, policy, ["a.site.test:80"])
    chooser = random.Random(1)
    cases = [mutated(chooser) for _ in range(600)]
    readings = sandbox.host("node", "-e", NODE, input="\n".join(map(bytes.hex, cases))).stdout
    agreed = refused = 0
    for case, reading in zip(cases, map(json.loads, readings.splitlines()), strict=True):
        with proxy.connect("a.site.test", 80) as peer:
            peer.sendall(case)
            peer.shutdown(socket.SHUT_WR)
            replies = read_all(peer)
        passed = [[seen["method"], seen["url"], seen["headers"].get("x-one"), seen["sha256"]]
                  for seen in origin.seen() if seen["complete"]]
        # The server found as many requests as we judged, and each is as Node reads the original.
        assert len(passed) == replies.count(b"HTTP/1.1 200 OK"), case
        if b"agentbox: blocked" not in replies.rpartition(b"HTTP/1.1 200 OK")[0]:
            assert passed[:len(reading)] == reading[:len(passed)], case
        if case in WELL_FORMED:
            assert len(passed) == len(reading) == 3, case
        agreed += min(len(passed), len(reading))
        refused += len(passed) < 3
    assert agreed > 600 and refused > 150
    proxy.close()
