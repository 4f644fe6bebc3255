"""One answer of a model in each API's format, streamed and whole."""
import base64
import json
import struct
import zlib

REPLY = "a-reply-that-is-not-stored"
CALLS = [("shell", {"command": "ls -l é"}), ("read", {"path": "a.txt"})]
COUNTS = {"model": "m-1", "input_tokens": 130, "cached_tokens": 100, "output_tokens": 45}


def halves(arguments):
    text = json.dumps(arguments)
    return text[:7], text[7:]


def anthropic(words=1):
    usage = {"input_tokens": 10, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 100,
             "output_tokens": 45}
    blocks = [{"type": "tool_use", "id": f"t{i}", "name": name, "input": arguments}
              for i, (name, arguments) in enumerate(CALLS)]
    whole = {"type": "message", "model": "m-1", "usage": usage,
             "content": [{"type": "text", "text": REPLY}, *blocks]}
    events = [{"type": "message_start",
               "message": whole | {"content": [], "usage": usage | {"output_tokens": 1}}},
              {"type": "content_block_start", "index": 0,
               "content_block": {"type": "text", "text": ""}},
              *[{"type": "content_block_delta", "index": 0,
                 "delta": {"type": "text_delta", "text": REPLY}}] * words]
    for index, block in enumerate(blocks, 1):
        events.append({"type": "content_block_start", "index": index,
                       "content_block": block | {"input": {}}})
        events += [{"type": "content_block_delta", "index": index,
                    "delta": {"type": "input_json_delta", "partial_json": piece}}
                   for piece in ("", *halves(block["input"]))]
    return [*events, {"type": "message_delta", "usage": {"output_tokens": 45}},
            {"type": "message_stop"}], whole


def openai_chat(words=1):
    def chunk(**delta):
        return {"model": "m-1", "choices": [{"index": 0, "delta": delta}], "usage": None}

    usage = {"prompt_tokens": 130, "completion_tokens": 45,
             "prompt_tokens_details": {"cached_tokens": 100}}
    events, calls = [chunk(content=REPLY)] * words, []
    for index, (name, arguments) in enumerate(CALLS):
        call = {"id": f"t{index}", "type": "function"}
        calls.append(call | {"function": {"name": name, "arguments": json.dumps(arguments)}})
        events.append(chunk(tool_calls=[
            call | {"index": index, "function": {"name": name, "arguments": ""}}]))
    for half in 0, 1:  # the pieces of two calls may take turns
        events += [chunk(tool_calls=[{"index": index,
                                      "function": {"arguments": halves(given)[half]}}])
                   for index, (_, given) in enumerate(CALLS)]
    return [*events, {"model": "m-1", "choices": [], "usage": usage}], {
        "model": "m-1", "usage": usage,
        "choices": [{"index": 0, "message": {"content": REPLY, "tool_calls": calls}}]}


def openai_responses(words=1):
    items = [{"type": "message", "id": "m", "content": [{"type": "output_text", "text": REPLY}]}]
    items += [{"type": "function_call", "id": f"f{i}", "call_id": f"t{i}", "name": name,
               "arguments": json.dumps(arguments)} for i, (name, arguments) in enumerate(CALLS)]
    whole = {"model": "m-1", "output": items, "usage": {
        "input_tokens": 130, "output_tokens": 45, "input_tokens_details": {"cached_tokens": 100}}}
    return [{"type": "response.created", "response": whole | {"output": [], "usage": None}},
            *[{"type": "response.output_text.delta", "delta": REPLY}] * words,
            *[{"type": "response.output_item.done", "item": item} for item in items],
            {"type": "response.completed", "response": whole}], whole


def gemini(words=1):
    def chunk(*parts, **usage):
        return {"candidates": [{"content": {"parts": parts}}], "modelVersion": "m-1",
                "usageMetadata": {"promptTokenCount": 130, **usage}}

    calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in CALLS]
    usage = {"candidatesTokenCount": 40, "thoughtsTokenCount": 5, "cachedContentTokenCount": 100}
    return ([*[chunk({"text": REPLY})] * words, chunk(*calls, **usage)],
            chunk({"text": REPLY}, *calls, **usage))


FORMATS = {"/v1/messages": anthropic, "/v1/chat/completions": openai_chat,
           "/v1/responses": openai_responses, "/v1beta/models/m:streamGenerateContent": gemini}


def server_sent(events, end="\n"):
    """The bytes of each event."""
    return [((f"event: {event['type']}{end}" if "type" in event else "")
             + f"data: {json.dumps(event)}{end}{end}").encode() for event in events]


def aws_message(event):
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    headers = b"\x0b:event-type\x07\x00\x05chunk"
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


def answer(pieces, fields="", between=lambda: None):
    """A script for a Scripted server, which sends each piece as a chunk."""
    def script(peer):
        head = b""
        while not head.endswith(b"\r\n\r\n") and (more := peer.recv(65536)):
            head += more
        peer.sendall(f"HTTP/1.1 200 OK\r\nConnection: close\r\n{fields}"
                     "Transfer-Encoding: chunked\r\n\r\n".encode())
        for piece in filter(None, pieces):
            peer.sendall(b"%x\r\n%s\r\n" % (len(piece), piece))
            between()
        peer.sendall(b"0\r\n\r\n")
    return script
