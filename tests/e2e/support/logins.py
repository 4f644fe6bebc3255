"""A mock OAuth server, and a profile for it that a user might write."""
import base64
import http.server
import json
import secrets
import threading
import time
from urllib.parse import parse_qsl

from http_peers import Authority
from sandbox import write_files

PROFILE = """
return {
  ca = { "%(root)s" },
  allow = { { "api.site.test", to = "%(at)s" }, { "auth.site.test", to = "%(at)s" } },
  secrets = { MOCK_KEY = { hosts = { "api.site.test" } } },
  volumes = { ["~/history"] = "history" },
  logins = { mock = {
    command = { "sh", "-c" },
    token_url = "https://auth.site.test/oauth/token",
    hosts = { "api.site.test" },
    allow = { { "www.site.test", to = "%(at)s" } },
    replaces = { "MOCK_KEY" },
    rules = { { "more.site.test", paths = { "/only" } } },
    files = { ["~/.mock/auth"] = "${ACCESS_TOKEN} ${REFRESH_TOKEN} ${ID_TOKEN.account} ${OTHER}" },
    env = { TOKEN = "${ACCESS_TOKEN}" },
  } },
}
"""
ENDPOINT = "https://auth.site.test/oauth/token"
SIGN_IN = f"curl -s -d 'grant_type=authorization_code&client_id=the+client&code=%s' {ENDPOINT}"
CALL = 'curl -s -H "Authorization: Bearer $TOKEN" https://api.site.test/me'


class Service(http.server.ThreadingHTTPServer):
    """Each refresh ends the tokens before it, as with the real services."""

    def __init__(self, authority):
        super().__init__(("127.0.0.1", 0), Handler)
        self.socket = authority.context().wrap_socket(self.socket, server_side=True,
                                                      do_handshake_on_connect=False)
        self.grants, self.issued, self.reply, self.delay = [], [], {}, 0
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def issue(self):
        access, refresh, signature, extra = made = ["real" + secrets.token_hex(16) for _ in "1234"]
        self.issued += made
        claims = json.dumps({"vendor": {"account": "acct-7"}}).encode()
        self.reply = {
            "access_token": access, "refresh_token": refresh, "expires_in": 3600, "scope": "all",
            "id_token": f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.{signature}",
            "account": {"email": "me@site.test", "api_key": extra, "note": f"is {refresh}"}}
        return 200, self.reply

    def leaked(self, text):
        return [token for token in self.issued if token[4:] in text]


class Handler(http.server.BaseHTTPRequestHandler):
    def send(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        given = self.headers.get("Authorization")
        good = given == f"Bearer {self.server.reply.get('access_token')}"
        self.send(200 if good else 401, {"known": good, "echo": given})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        is_json = self.headers["Content-Type"] == "application/json"
        asked = json.loads(body) if is_json else dict(parse_qsl(body))
        service = self.server
        service.grants.append((asked["grant_type"], is_json))
        time.sleep(service.delay)
        good = asked.get("client_id") == "the client" and (
            asked.get("code") == "right"
            or asked.get("refresh_token", 0) == service.reply.get("refresh_token"))
        self.send(*(service.issue() if good else (400, {"error": "invalid_grant"})))

    def log_message(self, *args):
        pass


def install_profile(sandbox):
    authority = Authority(sandbox)
    service = Service(authority)
    write_files(sandbox.state, {"config/profiles/mock.lua": PROFILE % {
        "root": authority.root, "at": f"127.0.0.1:{service.server_address[1]}"}})
    return service


def store(sandbox):
    return sandbox.state / "data/logins/mock.json"


def expire(sandbox):
    record = json.loads(store(sandbox).read_text())
    store(sandbox).write_text(json.dumps({**record, "expires": 1, "renew_at": 1}))
    time.sleep(0.6)  # for which a box keeps a token that it has read
