"""Compressed responses of a bound host: unchanged, unless they hold a secret."""
import gzip
import http.client
import random
import threading
import zlib

import pytest

from http_peers import Proxy, Scripted, read_until
from sandbox import TIMEOUT, need

KEY = b"sk-canary-4f9c1d7e2b8a60935"
MASK = b"*" * len(KEY)
WINDOW_BITS = {"gzip": 31, "deflate": 15, "raw": -15}


@pytest.fixture(scope="module")
def server(authority):
    return Scripted(authority.context())


@pytest.fixture(scope="module")
def proxy(module_sandbox, authority, server):
    made = Proxy(module_sandbox, f"""return {{ ca = {{ "{authority.root}" }},
        allow = {{ {{ "api.site.test:443", to = "{server.to}" }} }},
        secrets = {{ KEY = {{ hosts = {{ "api.site.test" }} }} }} }}""",
                 ["api.site.test:443"], env={"KEY": KEY.decode()})
    yield made
    made.close()


def head(coding):
    label = coding.replace("raw", "deflate")
    return f"HTTP/1.1 200 OK\r\nContent-Encoding: {label}\r\n\r\n".encode()


def fetch(proxy, server, coding, body):
    server.answers(head(coding)[:-2] + b"Content-Length: %d\r\n\r\n" % len(body) + body)
    reply = proxy.request("api.site.test")
    assert reply.headers["Content-Encoding"] == coding.replace("raw", "deflate")
    return reply.body


def text(rng, size):
    words = [rng.randbytes(rng.randrange(1, 5)).hex().encode() for _ in range(500)]
    return b" ".join(rng.choices(words, k=size // 4))[:size]


def pack(rng, coding, content):
    """In blocks that end at any bit."""
    packer = zlib.compressobj(rng.randrange(10), wbits=WINDOW_BITS[coding],
                              memLevel=rng.choice([1, 8]))
    cuts = [0, *sorted(rng.randrange(len(content)) for _ in range(3)), len(content)]
    flushes = [zlib.Z_BLOCK, zlib.Z_PARTIAL_FLUSH, zlib.Z_SYNC_FLUSH]
    return b"".join(packer.compress(content[start:end]) + packer.flush(rng.choice(flushes))
                    for start, end in zip(cuts, cuts[1:])) + packer.flush()


def zstd(sandbox, data, *options):
    return sandbox.host(need("zstd"), "-qc", *options, input=data, text=False, status=None).stdout


@pytest.mark.parametrize("coding", WINDOW_BITS)
def test_a_body_is_unchanged_or_else_masked_in_a_valid_stream(proxy, server, coding):
    rng = random.Random(13)
    for _ in range(20):
        content = text(rng, rng.choice([50, 3000, 200_000]))
        body = pack(rng, coding, content)
        assert fetch(proxy, server, coding, body) == body
        at = rng.choice([0, len(content), rng.randrange(len(content))])
        got = fetch(proxy, server, coding, pack(rng, coding, content[:at] + KEY + content[at:]))
        plain = zlib.decompress(got, WINDOW_BITS[coding])
        assert plain in [content[:at] + KEY[:shown] + MASK[shown:] + content[at:]
                         for shown in range(4)]


def test_members_padding_and_long_blocks_are_unchanged(proxy, server):
    for body in (gzip.compress(b"one sk-can") + gzip.compress(b"two") + bytes(9000),
                 gzip.compress(bytes(20_000_000)), gzip.compress(b"")):
        assert fetch(proxy, server, "gzip", body) == body


def test_a_secret_is_masked_across_members_and_in_a_header(proxy, server):
    body = b"".join(map(gzip.compress, [b"a", KEY[:9], KEY[9:], b"z"]))
    assert gzip.decompress(fetch(proxy, server, "gzip", body)) == b"a" + MASK + b"z"
    plain = gzip.compress(b"a")
    named = plain[:3] + b"\x08" + plain[4:10] + KEY + b"\0" + plain[10:]
    assert fetch(proxy, server, "gzip", named) == named.replace(KEY, MASK)


def test_zstd_is_unchanged_or_masked_or_cut_off(module_sandbox, proxy, server):
    rng = random.Random(13)
    for content in (b"", b"a", text(rng, 1 << 17), text(rng, 700_000), rng.randbytes(300_000)):
        body = zstd(module_sandbox, content) + zstd(module_sandbox, content, "--no-check")
        assert fetch(proxy, server, "zstd", body) == body
    body = zstd(module_sandbox, b"a") + zstd(module_sandbox, KEY + b"z")
    got = fetch(proxy, server, "zstd", body)
    assert zstd(module_sandbox, got, "-d") == b"a" + MASK + b"z"

    server.answers(head("zstd") + zstd(module_sandbox, rng.randbytes(600_000) + KEY + bytes(999)))
    try:
        reply = proxy.request("api.site.test")
        assert reply.status == 502
    except http.client.IncompleteRead as cut:
        assert KEY[4:] not in cut.partial
    proxy.logged("request", error="cannot be masked")


def test_a_stream_is_not_held_back(proxy, server):
    events = [b"data: tasks\n\n", b"data: " + KEY + b"\n\n", b"data: last\n\n"]
    heard = threading.Semaphore(0)

    def trickle(peer):
        read_until(peer, b"\r\n\r\n")
        peer.sendall(head("gzip"))
        packer = zlib.compressobj(wbits=31)
        for event in events:
            heard.acquire(timeout=TIMEOUT)
            peer.sendall(packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH))
        heard.acquire(timeout=TIMEOUT)

    server.script = trickle
    client, unpacker = proxy.client("api.site.test"), zlib.decompressobj(31)
    client.request("GET", "/")
    response = client.getresponse()
    for event in events:
        heard.release()
        got = b""
        while len(got) < len(event):
            got += unpacker.decompress(response.read1())
        assert got == event.replace(KEY, MASK)
    heard.release()
    client.close()
