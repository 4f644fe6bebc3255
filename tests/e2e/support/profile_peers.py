"""Servers for the tests of built-in profiles: a registry of files, and a model that edits one."""
import http.server
import io
import json
import os
import tarfile
import threading
from urllib.parse import unquote

from http_peers import Authority
from sandbox import SOURCE

TOOLS = SOURCE / "build-tools"


def holders(folder, text):
    """The files beneath `folder` that hold `text`, a box's sparse disks included."""
    def holds(path):
        with open(path, "rb", buffering=0) as file:
            end, tail = 0, b""
            while True:
                try:
                    start = os.lseek(file.fileno(), end, os.SEEK_DATA)
                except OSError:
                    return False
                end = min(os.lseek(file.fileno(), start, os.SEEK_HOLE), start + (1 << 24))
                tail = tail[-len(text):] + os.pread(file.fileno(), end - start, start)
                if text.encode() in tail:
                    return True
    return [path for path in folder.rglob("*") if path.is_file() and holds(path)]


def tarball(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


def npm_package(name, files, **fields):
    """Files for a Registry at https://mirror.test/npm."""
    manifest, path = {"name": name, "version": "1.0.0", **fields}, f"/npm/{name}/-/a.tgz"
    files = {"package.json": json.dumps(manifest), **files}
    versions = {"1.0.0": {**manifest, "dist": {"tarball": "https://mirror.test" + path}}}
    index = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    return {f"/npm/{name}": json.dumps(index),
            path: tarball({f"package/{file}": text for file, text in files.items()})}


class Server(http.server.ThreadingHTTPServer):
    """HTTPS on loopback for `names`. Keeps (method, path, headers, body) of each request."""

    def __init__(self, sandbox, names):
        super().__init__(("127.0.0.1", 0), _Handler)
        authority = Authority(sandbox)
        extensions = sandbox.root / "upstream-extensions"
        extensions.write_text("subjectAltName=" + ",".join(f"DNS:{name}" for name in names))
        sandbox.host("openssl", "x509", "-req", "-in", sandbox.root / "upstream-request",
                     "-CA", authority.root, "-CAkey", sandbox.root / "upstream-root.key",
                     "-set_serial", "3", "-extfile", extensions, "-out", authority.certificate)
        self.socket = authority.context().wrap_socket(
            self.socket, server_side=True, do_handshake_on_connect=False)
        self.requests = []
        # These rules only redirect, so all that passes is the profile's doing.
        rules = "".join(f'{{ "{name}:443", methods = {{ "GET" }}, paths = {{ "/unused" }}, '
                        f'to = "127.0.0.1:{self.server_address[1]}" }},' for name in names)
        self.policy = sandbox.policy(
            f'return {{ cpus = 1, default = "deny", ca = {{ "{authority.root}" }}, '
            f'allow = {{ {rules} }} }}')
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *args):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return body

    def serve(self):
        request = (self.command, self.path, self.headers, self.read_body())
        self.server.requests.append(request)
        status, headers, body = self.server.answer(*request)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve

    def log_message(self, *args):
        pass


class Registry(Server):
    """Serves `files` by path. Beneath each key of `logins` it wants that Authorization."""

    def __init__(self, sandbox, names):
        self.files, self.logins = {}, {}
        super().__init__(sandbox, names)

    def answer(self, method, path, headers, body):
        path = unquote(path)
        for prefix, login in self.logins.items():
            if path.startswith(prefix) and headers["Authorization"] != login:
                return 401, {"WWW-Authenticate": 'Basic realm="test"'}, b""
        content = self.files.get(path)
        if content is None:
            return 404, {}, b""
        kind = "text/html" if path.endswith("/") else "application/octet-stream"
        content = content.encode() if isinstance(content, str) else content
        return 200, {"Content-Type": kind}, content


def _stream(events):
    return 200, {"Content-Type": "text/event-stream"}, "".join(
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
        for event in events).encode()


COPILOT_MODEL = "claude-sonnet-4.5"
COPILOT_PAGES = {
    "/user": {"login": "me", "id": 1},
    "/copilot_internal/user": {
        "login": "me", "copilot_plan": "individual", "chat_enabled": True, "cli_enabled": True,
        "is_mcp_enabled": True, "endpoints": {"api": "https://api.githubcopilot.com"}},
    "/copilot/mcp_registry": {"mcp_registries": []},
    "/models": {"object": "list", "data": [{
        "id": COPILOT_MODEL, "name": "Mock", "object": "model", "vendor": "Anthropic",
        "version": "1", "preview": False, "model_picker_enabled": True, "is_chat_default": True,
        "is_chat_fallback": True, "policy": {"state": "enabled", "terms": ""},
        "supported_endpoints": ["/v1/messages"],
        "capabilities": {
            "family": COPILOT_MODEL, "type": "chat", "object": "model_capabilities",
            "tokenizer": "o200k_base", "supports": {"streaming": True, "tool_calls": True},
            "limits": {"max_context_window_tokens": 200000, "max_prompt_tokens": 128000,
                       "max_output_tokens": 16000}}}]},
}


class Model(Server):
    """Has the agent run `command` in its shell tool, and once it has, says DONE."""

    DONE = "The mock is finished."

    def __init__(self, sandbox, names, command):
        self.command = command
        super().__init__(sandbox, names)

    def answer(self, method, path, headers, body):
        path = path.partition("?")[0]
        if "github" in headers["Host"] and path in COPILOT_PAGES:
            page = json.dumps(COPILOT_PAGES[path]).encode()
            return 200, {"Content-Type": "application/json"}, page
        for ending, speak in (("/messages", self.anthropic), ("/responses", self.openai),
                              (":streamGenerateContent", self.gemini)):
            if method == "POST" and path.endswith(ending):
                return _stream(speak(json.loads(body)))
        return 404, {}, b""

    def anthropic(self, request):
        shells = [tool["name"] for tool in request.get("tools", [])
                  if tool["name"].lower() == "bash"]
        calls = shells and '"tool_result"' not in json.dumps(request["messages"])
        if calls:
            text = json.dumps({"command": self.command, "description": "Edit a file"})
            block = {"type": "tool_use", "id": "toolu_1", "name": shells[0], "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": part}
                      for part in (text[:20], text[20:])]
        else:
            block = {"type": "text", "text": ""}
            deltas = [{"type": "text_delta", "text": self.DONE}]
        usage = {"input_tokens": 1, "output_tokens": 1}
        yield {"type": "message_start", "message": {
            "id": f"msg_{len(self.requests)}", "type": "message", "role": "assistant",
            "content": [], "model": request["model"], "stop_reason": None, "usage": usage}}
        yield {"type": "content_block_start", "index": 0, "content_block": block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": 0, "delta": delta}
        yield {"type": "content_block_stop", "index": 0}
        yield {"type": "message_delta", "usage": usage,
               "delta": {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}}
        yield {"type": "message_stop"}

    def openai(self, request):
        if any(item.get("type", "").endswith("call_output") for item in request["input"]):
            item = {"type": "message", "role": "assistant", "id": "msg_1",
                    "content": [{"type": "output_text", "text": self.DONE}]}
        else:
            item = {"type": "function_call", "call_id": "call_1", "name": "exec_command",
                    "arguments": json.dumps({"cmd": self.command, "yield_time_ms": 30000})}
        response = {"id": f"resp_{len(self.requests)}"}
        yield {"type": "response.created", "response": response}
        yield {"type": "response.output_item.done", "item": item}
        yield {"type": "response.completed", "response": response}

    def gemini(self, request):
        part = {"text": self.DONE} if '"functionResponse"' in json.dumps(request["contents"]) else {
            "functionCall": {"name": "run_shell_command", "args": {"command": self.command}}}
        content = {"role": "model", "parts": [part]}
        yield {"candidates": [{"content": content, "finishReason": "STOP"}]}
