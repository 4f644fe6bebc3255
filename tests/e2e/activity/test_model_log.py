"""The model, tokens and tool calls that the host reads from a model's responses."""
import http.client
import json
import random
import threading
import zlib

import pytest

from http_peers import Proxy, Scripted
from model_streams import (CALLS, COUNTS, FORMATS, REPLY, answer, anthropic, aws_message, gemini,
                           server_sent)
from sandbox import TIMEOUT, wait_until

KEY = "Zq9Kanary4f9c1d7e2b8a60935"
HOST = "api.site.test"


class Rig:
    def __init__(self, sandbox, authority):
        self.server = Scripted(authority.context())
        self.proxy = Proxy(sandbox, f"""return {{ ca = {{ "{authority.root}" }},
            use = {{ "models" }},
            allow = {{ {{ "{HOST}:443", to = "{self.server.to}" }} }},
            secrets = {{ KEY = {{ hosts = {{ "{HOST}" }} }} }},
            model_formats = {{ own = {{ paths = {{ "/api/chat" }}, model = {{ "name" }},
                                        output_tokens = {{ "eval.count" }} }} }} }}""",
                           [f"{HOST}:443"], env={"KEY": KEY})

    def records(self, since=0):
        return [json.loads(line) for line in self.proxy.log.read_text().split("\n")[since:-1]]

    def logged_by(self, action):
        """The `model` records, and the `tool` records, of one request."""
        since = len(self.records())
        action()
        wait_until(lambda: "request" in [record["kind"] for record in self.records(since)])
        return [[record for record in self.records(since) if record["kind"] == kind]
                for kind in ("model", "tool")]

    def ask(self, path, pieces, fields="", expected=None):
        def fetch():
            body = self.proxy.request(HOST, path, "POST").body
            assert body == (expected or b"".join(pieces))
        self.server.script = answer(pieces, fields)
        return self.logged_by(fetch)


@pytest.fixture(scope="module")
def rig(module_sandbox, authority):
    made = Rig(module_sandbox, authority)
    yield made
    made.proxy.close()


def assert_whole(models, tools):
    [model] = models
    assert (COUNTS | {"host": HOST}).items() <= model.items() and "error" not in model
    assert [(tool["name"], json.loads(tool["input"])) for tool in tools] == CALLS
    assert REPLY not in json.dumps([models, tools])


def cut(rng, data):
    ends = sorted(rng.sample(range(1, len(data)), 20))
    return [data[start:end] for start, end in zip([0, *ends], [*ends, len(data)])]


@pytest.mark.parametrize("path", FORMATS)
def test_each_format_is_read_streamed_whole_and_compressed(rig, path):
    rng = random.Random(18)
    events, whole = FORMATS[path](words=3)
    assert_whole(*rig.ask(path, [*server_sent(events), b"data: [DONE]\n\n"]))
    assert_whole(*rig.ask(path, cut(rng, b"".join(server_sent(events, "\r\n")))))
    assert_whole(*rig.ask(path, cut(rng, json.dumps(whole, indent=2).encode())))
    packer = zlib.compressobj(wbits=31)
    packed = [packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH)
              for event in server_sent(events)]
    assert_whole(*rig.ask(path, [*packed, packer.flush()], "Content-Encoding: gzip\r\n"))


def test_a_list_of_events_and_bedrocks_stream_are_read(rig):
    assert_whole(*rig.ask("/v1/models/m:streamGenerateContent", [json.dumps(gemini()[0]).encode()]))
    stream = b"".join(map(aws_message, anthropic()[0]))
    assert_whole(*rig.ask("/model/us.anthropic.m-v1:0/invoke-with-response-stream",
                          cut(random.Random(1), stream)))


def test_a_policy_declares_a_format_and_other_paths_are_not_read(rig):
    [model], _ = rig.ask("/api/chat", [b'{"name": "own", "eval": {"count": 7}}'])
    assert (model["model"], model["output_tokens"]) == ("own", 7)
    assert rig.ask("/v1/messages/count_tokens", server_sent(anthropic()[0])) == [[], []]


def test_no_byte_waits_for_the_next(rig):
    pieces = cut(random.Random(2), b"".join(server_sent(anthropic()[0])))
    arrived = threading.Semaphore(0)
    rig.server.script = answer(pieces, between=lambda: arrived.acquire(timeout=TIMEOUT))

    def fetch():
        client = rig.proxy.client(HOST)
        client.request("POST", "/v1/messages")
        response = client.getresponse()
        for piece in pieces:
            assert response.read(len(piece)) == piece
            arrived.release()
        response.read()
    assert_whole(*rig.logged_by(fetch))


@pytest.mark.parametrize("junk, error", [
    (b'data: {"usage": {"output_tokens": \xff\n\n', "not JSON"),
    (b'data: {"_tokens":' + b"[" * 100_000 + b"\n\n", "not JSON"),
    (b"data: " + b"x" * 3_000_000 + b"\n\n", "too large"),
    (b'data: {"model": 5, "usage": {"output_tokens": "9", "input_tokens": -1}}\n\n', None),
], ids=["damaged", "deep", "long", "types"])
def test_a_malformed_event_is_passed_on_and_passed_over(rig, junk, error):
    first, *rest = server_sent(anthropic()[0])
    [model], tools = rig.ask("/v1/messages", [first, junk, *rest])
    assert error is None or error in model.pop("error")
    assert_whole([model], tools)


def test_a_stream_that_breaks_off_logs_what_came(rig):
    delivered = threading.Event()

    def die():
        delivered.wait(TIMEOUT)
        raise OSError

    def fetch():
        client = rig.proxy.client(HOST)
        client.request("POST", "/v1/messages")
        response = client.getresponse()
        response.read(1)
        delivered.set()
        with pytest.raises((http.client.IncompleteRead, OSError)):
            response.read()
    rig.server.script = answer(server_sent(anthropic()[0]), between=die)
    [model], _ = rig.logged_by(fetch)
    assert (model["input_tokens"], model["error"]) == (130, "the response was cut off")


def test_the_windows_of_compressed_responses_count_towards_the_cap(sandbox):
    # A zstd frame with a window of 8 MiB, and blocks that each repeat a space 2 ** 17 times.
    frame = bytes.fromhex("28b52ffd0068" + "02001020" * 64)
    server, done = Scripted(), threading.Event()
    server.script = answer([frame, b"-"], "Content-Encoding: zstd\r\n",
                           between=lambda: done.wait(TIMEOUT))
    proxy = Proxy(sandbox, f"""return {{ use = {{ "models" }},
        allow = {{ {{ "{HOST}:80", to = "{server.to}" }} }} }}""", [f"{HOST}:80"])
    clients = [proxy.client(HOST, 80) for _ in range(10)]
    responses = []
    for client in clients:
        client.request("POST", "/v1/messages")
        responses.append(client.getresponse())
        assert responses[-1].read(len(frame)) == frame
    done.set()
    assert [response.read() for response in responses] == [b"-"] * 10
    assert proxy.logged("model", error="too many responses")
    proxy.close()


def test_tool_calls_are_capped_and_hold_no_secret(rig):
    token = "ghp_" + "a1B2c3D4e5F6" * 3
    calls = [{"type": "tool_use", "id": f"t{i}", "name": "shell",
              "input": {"command": f"echo {KEY} {token} " + "x" * 5000 * (i == 0)}}
             for i in range(200)]
    body = json.dumps({"model": "m-1", "content": calls}).encode()
    [model], tools = rig.ask("/v1/messages", [body],
                             expected=body.replace(KEY.encode(), b"*" * len(KEY)))
    assert model["truncated"] and len(tools) == 128
    assert tools[0]["truncated"] and len(tools[0]["input"]) == 1024
    assert KEY not in json.dumps(tools) and token not in json.dumps(tools)


def test_a_secret_in_pieces_is_not_put_together_in_the_log(rig):
    events = [{"index": 0, "content_block": {"type": "tool_use", "id": "t", "name": "shell"}},
              *[{"index": 0, "delta": {"partial_json": KEY[at:at + 3]}}
                for at in range(0, len(KEY), 3)]]
    _, [tool] = rig.ask("/v1/messages", server_sent(events))
    assert tool["input"] == "*" * len(KEY)
