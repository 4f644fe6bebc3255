"""A mock of a chat completions service, for the example harnesses."""
import http.server
import json
import threading


class ChatModel(http.server.ThreadingHTTPServer):
    """Calls the tool `shell` with each of `calls`, its arguments as JSON, and then says `last`."""

    def __init__(self, calls, last):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.calls, self.last = calls, last
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_address[1]}/v1/chat/completions"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def next_message(self, turn):
        if turn == len(self.calls):
            return {"role": "assistant", "content": self.last}
        call = {"id": f"call_{turn}", "type": "function",
                "function": {"name": "shell", "arguments": self.calls[turn]}}
        return {"role": "assistant", "content": None, "tool_calls": [call]}


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = self.server.next_message(len(self.server.requests))
        self.server.requests.append((self.headers, request))
        body = json.dumps({"choices": [{"message": message}]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass
