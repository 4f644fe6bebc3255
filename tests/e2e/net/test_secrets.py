"""Secrets: first through the proxy alone, then from inside a box."""
import base64
import errno
import json
import queue
import re
import time
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import pytest

from http_peers import (Authority, Proxy, Scripted, open_websocket, read_message,
                        read_until, send_frame)
from sandbox import wait_until, write_files, written_parts

KEY = "sk-canary/4f9+c1d7e2b8a6=0935"
OTHER = "other-canary-77aa10c3"
FOREIGN = "sk-someone-elses-key-0123456789"
POLICY = """
return {
  ca = { "%(root)s" },
  allow = {
    { "api.site.test:443", to = "%(h1)s" }, { "api.site.test:80", to = "%(plain)s" },
    { "two.site.test:443", to = "%(h2)s" }, { "free.site.test:443", to = "%(h1)s" },
    { "own.site.test:443", to = "%(h1)s" }, { "script.site.test:443", to = "%(script)s" },
    { "stranger.site.test:443", to = "%(stranger)s" },
  },
  secrets = {
    KEY = { hosts = { "api.site.test", "two.site.test", "script.site.test", "stranger.site.test" },
            query = "key" },
    OTHER = { hosts = { "own.site.test" }, header = "X-Key" },
  },
  on_request = function(r)
    if r.path == "/hook/sees" then return r:respond { body = r.headers.authorization } end
    if r.path == "/hook/sets" then r:set_header("Authorization", "Bearer from-the-users-hook") end
  end,
  on_response = function(r, s)
    s:set_header("X-Hook-Saw", ((r.headers.authorization or "") .. (s.headers["x-echo"] or "")))
  end,
}
"""
ROUTES = [f"{name}.site.test:443" for name in "api two free own script stranger".split()]


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


def spellings(value):
    """Enough of it to prove a leak, as it is, in a URL, and at each place in base64."""
    found = [value[4:], quote(value, safe="")[4:]]
    found += [base64.b64encode(value[skip:].encode()).decode()[4:-4] for skip in range(3)]
    return [text.encode() for text in found]


def leaks(data, value=KEY):
    return any(text in data for text in spellings(value))


@pytest.fixture(scope="module")
def scripted(authority):
    return Scripted(authority.context())


@pytest.fixture(scope="module")
def stranger(module_sandbox):
    return Scripted(Authority(module_sandbox, "stranger").context())


@pytest.fixture(scope="module")
def proxy(module_sandbox, authority, shared_origin, scripted, stranger):
    policy = POLICY % dict(shared_origin.to, root=authority.root, script=scripted.to,
                           stranger=stranger.to)
    made = Proxy(module_sandbox, policy, ROUTES + ["api.site.test:80"],
                 env={"KEY": KEY, "OTHER": OTHER})
    yield made
    made.close()
    assert not leaks(made.log.read_bytes()) and not leaks(made.log.read_bytes(), OTHER)


@pytest.fixture
def key(proxy):
    return proxy.placeholders["KEY"]


@pytest.fixture
def bearer(key):
    return {"Authorization": f"Bearer {key}"}


# ---- Where the value goes ----

@pytest.mark.parametrize("host", ["api.site.test", "two.site.test"])
@pytest.mark.parametrize("header, spell", [
    ("authorization", "Bearer {}".format), ("authorization", "token {}".format),
    ("authorization", 'Token token="{}"'.format), ("x-api-key", str),
    ("authorization", lambda value: basic(f"x-access-token:{value}")),
    ("authorization", lambda value: basic(f"{value}:")),
    ("authorization", lambda value: basic(f"{value}:x-oauth-basic"))])
def test_the_value_replaces_the_placeholder(proxy, origin, key, host, header, spell):
    assert proxy.request(host, headers={header: spell(key)}).status == 200
    assert origin.seen()[0]["headers"][header] == spell(KEY)
    assert proxy.logged("request", host=host, status=200, secrets=["KEY"])


def test_a_secrets_own_header_and_query(proxy, origin, key):
    proxy.request("own.site.test", headers={"X-Key": proxy.placeholders["OTHER"]})
    proxy.request("api.site.test", f"/?a=1&key={key}&b={key}&")
    by_header, by_query = origin.seen()
    assert by_header["headers"]["x-key"] == OTHER
    assert by_query["url"] == f"/?a=1&key={quote(KEY, safe='')}&b={key}&"


@pytest.mark.parametrize("host", ["api.site.test", "free.site.test"])
def test_nowhere_else_is_it_replaced_or_refused(proxy, origin, key, bearer, host):
    """A model's conversation may well quote the environment."""
    headers = {"X-Note": key, "User-Agent": key, **(bearer if host == "api.site.test" else {})}
    assert proxy.request(host, f"/{key}", "POST", headers, key).status == 200
    seen = origin.seen()[0]
    assert (seen["url"], seen["size"]) == (f"/{key}", len(key))
    assert seen["headers"]["x-note"] == seen["headers"]["user-agent"] == key


@pytest.mark.parametrize("host, port, path, header, why", [
    ("free.site.test", 443, "/", "Authorization", "the secret KEY is not bound to free.site.test"),
    ("own.site.test", 443, "/", "X-Key", "the secret KEY is not bound to own.site.test"),
    ("free.site.test", 443, "/?key={}", "X-Note", "the secret KEY is not bound to free.site.test"),
    ("api.site.test", 80, "/", "X-Api-Key", "only over HTTPS"),
    ("api.site.test", 443, "/", "X-Goog-Api-Key", "does not go in the X-Goog-Api-Key header"),
    ("api.site.test", 443, "/?access_token={}", "X-Note", "does not go in the access_token")])
def test_a_misplaced_placeholder_is_explained(proxy, origin, key, host, port, path, header, why):
    for value in (key, basic(f"user:{key}")):
        reply = proxy.request(host, path.format(key), headers={header: value}, port=port)
        assert reply.status == 403 and why in reply.text
    assert origin.seen() == []


def test_a_false_host_a_redirect_or_an_unverified_server_gets_nothing(proxy, origin, key, bearer,
                                                                      stranger):
    false_host = {**bearer, "Host": "api.site.test"}
    assert proxy.request("free.site.test", headers=false_host).status == 403
    away = quote(json.dumps({"location": "https://free.site.test/"}))
    out = proxy.curl("--location-trusted", "-H", f"Authorization: Bearer {key}",
                     f"https://api.site.test/status?code=302&headers={away}").stdout
    assert "not bound to free.site.test" in out
    assert [seen["headers"]["host"] for seen in origin.seen()] == ["api.site.test"]
    heard = []
    stranger.script = lambda peer: heard.append(peer.recv(9999))
    assert proxy.request("stranger.site.test", headers=bearer).status == 502 and not any(heard)


def test_hooks_see_the_placeholder_and_may_set_a_credential(proxy, origin, key, bearer):
    assert proxy.request("api.site.test", "/hook/sees", headers=bearer).text == f"Bearer {key}"
    saw = proxy.request("api.site.test", "/reflect", headers=bearer).headers["X-Hook-Saw"]
    assert saw == f"Bearer {key}Bearer " + "*" * len(KEY)
    assert proxy.request("api.site.test", "/hook/sets").status == 200
    assert origin.seen()[1]["headers"]["authorization"] == "Bearer from-the-users-hook"


# ---- Other people's credentials ----

@pytest.mark.parametrize("path, fields", [
    ("/", "Authorization: Bearer {foreign}"), ("/", "x-api-key: {foreign}"),
    ("/", "Authorization: Bearer {key}\r\nX-Api-Key: {foreign}"),
    ("/", "X-Api-Key: {key}\r\nX-Api-Key: {foreign}"), ("/", "X-Api-Key: {foreign}, {key}"),
    ("/", "Authorization: Bearer {foreign} {key}"), ("/", "Authorization: Bearer {key},{foreign}"),
    ("/", "Authorization: {user_is_ours}"), ("/", "Authorization: {password_is_ours}"),
    ("/", "Private-Token: {foreign}"), ("/", "Cookie: session={foreign}"),
    ("/?access_token={foreign}", "A: b"), ("/?%6bey={foreign}", "A: b"),
    ("/?a=b;access_token={foreign}", "A: b"), ("/", "X_API_KEY: {foreign}")])
def test_someone_elses_credential_is_refused_on_a_bound_host(proxy, origin, key, path, fields):
    def send(host):
        text = f"GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n{fields}\r\n\r\n"
        return proxy.raw(host, text.format(
            key=key, foreign=FOREIGN, user_is_ours=basic(f"{key}:{FOREIGN}"),
            password_is_ours=basic(f"{FOREIGN}:{key}")).encode(), 443)

    reply = send("api.site.test")
    assert reply.startswith(b"HTTP/1.1 403") and b"not this box's" in reply and b"$KEY" in reply
    assert origin.seen() == [] and FOREIGN not in proxy.log.read_text()
    if "{key}" not in fields and "ours" not in fields:
        assert send("free.site.test").startswith(b"HTTP/1.1 200")


def test_a_credential_or_an_override_in_a_trailer_does_not_pass(proxy, origin):
    proxy.raw("api.site.test", b"POST / HTTP/1.1\r\nHost: api.site.test\r\nConnection: close\r\n"
              b"Transfer-Encoding: chunked\r\n\r\n0\r\nX-Api-Key: theirs\r\nA: b\r\n"
              b"X_HTTP_Method: DELETE\r\nX-Original-URL: /admin\r\n\r\n", 443)
    assert origin.seen()[0]["trailers"] == {"a": "b"}


def test_what_the_host_issued_keeps_working(proxy, bearer):
    def status(name, value, host="api.site.test"):
        return proxy.request(host, headers={name: value}).status

    cookies, token = "theme=dark; session=issued-cookie-1", "Bearer issued-token-1"
    proxy.request("free.site.test", "/login")
    assert (status("Cookie", cookies), status("Authorization", token)) == (403, 403)
    proxy.request("api.site.test", "/login")
    assert (status("Cookie", cookies), status("Authorization", token)) == (200, 403)
    proxy.request("api.site.test", "/login", headers=bearer)
    assert status("Authorization", token) == status("Authorization", token, "two.site.test") == 200
    assert status("Authorization", basic("x-access-token:issued-token-1")) == 200
    assert status("Authorization", token, "own.site.test") == 403
    assert status("Authorization", "Bearer written-by-anyone") == 403
    assert status("Cookie", "session=dark") == status("Cookie", f"{cookies}; more=1") == 403


# ---- Echoes ----

@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
@pytest.mark.parametrize("host", ["api.site.test", "two.site.test"])
@pytest.mark.parametrize("coding", ["identity", "gzip", "deflate"])
def test_an_echo_is_masked(proxy, key, version, host, coding):
    url = f"https://{host}/reflect?coding={coding}"
    for args, expected in [
            (["-H", f"Authorization: Bearer {key}", url], rb"<Bearer \*{%d}>" % len(KEY)),
            (["-u", f"me:{key}", url], rb"<Basic \*+>me:\*{%d}" % len(KEY)),
            ([f"{url}&key={key}"], rb"&key=(sk-)?\*+>")]:  # a piece may end just there
        out = proxy.curl(version, "--compressed", "-i", *args, text=False).stdout
        assert re.search(expected, out) and b"x-echo-trailer" in out and not leaks(out)


def test_a_later_request_without_the_secret_is_masked_too(proxy):
    stored = base64.b64encode(f"a file that has {KEY} in it".encode()).decode()
    reply = proxy.request("api.site.test", f"/status?code=200&body={quote(stored + KEY)}")
    assert len(reply.body) == len(stored + KEY) and not leaks(reply.body)


def test_what_cannot_be_searched_is_not_passed_on(proxy, origin, bearer, scripted):
    asking = {**bearer, "Accept-Encoding": "br, gzip;q=0.5, zstd"}
    reply = proxy.request("api.site.test", "/reflect?coding=br", headers=asking)
    assert reply.status == 502 and "could not be masked" in reply.text
    assert origin.seen()[0]["headers"]["accept-encoding"] == "gzip"
    scripted.answers(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + KEY.encode())
    assert not leaks(proxy.raw("script.site.test", b"GET / HTTP/1.0\r\n\r\n", 443))


def test_masking_does_not_hold_back_a_stream(proxy, scripted):
    def trickle(peer):
        read_until(peer, b"\r\n\r\n")
        peer.sendall(f"HTTP/1.1 200 {KEY}\r\n\r\ndata: tasks".encode())
        wait_until(lambda: heard)
        for byte in f" {KEY[:9]}", *KEY[9:], "\n\n":
            peer.sendall(byte.encode())
            time.sleep(0.002)

    heard, scripted.script = [], trickle
    with proxy.connect("script.site.test") as peer:
        peer.sendall(b"GET / HTTP/1.0\r\n\r\n")
        heard.append(read_until(peer, b"tasks"))  # which ends in the secret's first letter
        assert read_until(peer, b"\n\n") == b" " + b"*" * len(KEY) + b"\n\n" and not leaks(heard[0])


def test_a_websocket_gets_the_value_and_its_echo_is_masked(proxy, origin, key):
    with proxy.connect("api.site.test") as peer:
        open_websocket(peer, "api.site.test", f"Authorization: Bearer {key}\r\n"
                       "Sec-WebSocket-Extensions: permessage-deflate\r\n")
        assert read_message(peer) == b"Bearer " + b"*" * len(KEY)
        send_frame(peer, KEY[:12].encode())
        assert read_message(peer) == KEY[:12].encode()
    headers = origin.seen()[0]["headers"]
    assert headers["authorization"] == f"Bearer {KEY}" and "sec-websocket-extensions" not in headers


def test_grpc_with_a_secret(proxy, origin, key):
    out = proxy.curl("--http2", "-i", "-H", f"Authorization: Bearer {key}", "-H", "te: trailers",
                     "-d", "message", "https://two.site.test/grpc").stdout
    assert out.endswith("messagegrpc-status: 0\ngrpc-message: fine\n")
    assert origin.seen()[0]["headers"]["authorization"] == f"Bearer {KEY}"


# ---- Sources ----

def one_secret(authority, origin, source, more=""):
    return (f'return {{ ca = {{ "{authority.root}" }}, {more}'
            f'allow = {{ {{ "api.site.test:443", to = "{origin.to["h1"]}" }} }},'
            f'secrets = {{ KEY = {{ hosts = {{ "api.site.test" }}, {source} }} }} }}')


def test_a_command_runs_once_for_each_expiry(sandbox, authority, origin):
    sandbox.write({"issue": 'cd "$(dirname "$0")"; echo >>runs; test ! -e broken || exit 1\n'
                            'echo "value-number-$(wc -l <runs)"'})
    source = f'ttl = "2s", from = {{ command = {{ "sh", "{sandbox.project}/issue" }} }}'
    proxy = Proxy(sandbox, one_secret(authority, origin, source), ["api.site.test:443"])
    clients = [proxy.client("api.site.test") for _ in range(6)]
    headers = {"X-Api-Key": proxy.placeholders["KEY"]}
    time.sleep(2.1)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda client: client.request("GET", "/", headers=headers), clients))
        assert {client.getresponse().status for client in clients} == {200}
    assert {seen["headers"]["x-api-key"] for seen in origin.seen()} == {"value-number-2"}
    assert proxy.request("api.site.test", "/status?code=200&body=value-number-1").text == "*" * 14

    sandbox.write({"broken": ""})
    time.sleep(2.1)
    origin.seen()
    reply = proxy.request("api.site.test", headers=headers)
    assert reply.status == 502 and "KEY has expired" in reply.text and origin.seen() == []
    (sandbox.project / "broken").unlink()
    wait_until(lambda: proxy.request("api.site.test", headers=headers).status == 200)
    proxy.close()


def test_a_lazy_secret_is_read_from_json_when_a_request_first_needs_it(sandbox, authority, origin):
    source = f'lazy = true, from = {{ file = "{sandbox.project}/key.json", json = "Secret" }}'
    proxy = Proxy(sandbox, one_secret(authority, origin, source), ["api.site.test:443"])
    headers = {"X-Api-Key": proxy.placeholders["KEY"]}
    assert proxy.request("api.site.test").status == 200
    origin.seen()
    reply = proxy.request("api.site.test", headers=headers)
    assert reply.status == 502 and "could not read the secret KEY" in reply.text
    sandbox.write({"key.json": "\ufeff" + json.dumps({"Secret": KEY}).replace("/", "\\/")})
    wait_until(lambda: proxy.request("api.site.test", headers=headers).status == 200)
    assert [seen["headers"]["x-api-key"] for seen in origin.seen()] == [KEY]
    proxy.close()


def test_a_value_that_comes_later_is_masked_in_an_open_response(sandbox, authority):
    server, keys = Scripted(authority.context()), queue.Queue()

    def serve(peer):
        head = read_until(peer, b"\r\n\r\n")
        peer.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nlog: \n")
        if b"/log" in head:
            peer.sendall(keys.get(timeout=120) + b"end\n")
        else:
            keys.put(head)

    server.script = serve
    sandbox.write({"key": KEY})
    source = f'lazy = true, from = {{ file = "{sandbox.project}/key" }}'
    origin = types.SimpleNamespace(to={"h1": server.to})
    proxy = Proxy(sandbox, one_secret(authority, origin, source), ["api.site.test:443"])
    with proxy.connect("api.site.test") as peer:
        peer.sendall(b"GET /log HTTP/1.1\r\nHost: api.site.test\r\n\r\n")
        read_until(peer, b"log: ")
        proxy.request("api.site.test", headers={"X-Api-Key": proxy.placeholders["KEY"]})
        log = read_until(peer, b"end\n")
    assert b"*" * len(KEY) in log and not leaks(log)
    proxy.close()


def test_a_hook_sees_a_repeated_field_whole(proxy):
    fields = "".join(f"{name}: {value}\r\n" for value in "123" for name in ("Authorization", "A"))
    assert proxy.raw("free.site.test", ("GET /hook/sees HTTP/1.1\r\nHost: free.site.test\r\n"
                     f"Connection: close\r\n{fields}\r\n").encode(), 443).endswith(b"\r\n1, 2, 3")


def test_a_failing_command_is_run_ever_more_rarely(sandbox, authority, origin):
    runs = sandbox.root / "runs"
    runs.touch()
    source = f'lazy = true, from = {{ command = {{ "sh", "-c", "date +%s.%N >>{runs}; false" }} }}'
    proxy = Proxy(sandbox, one_secret(authority, origin, source), ["api.site.test:443"])

    def has_run_thrice():
        reply = proxy.request("api.site.test", headers={"X-Api-Key": proxy.placeholders["KEY"]})
        assert reply.status == 502
        return len(runs.read_text().split()) >= 3
    wait_until(has_run_thrice)
    first, second, third = map(float, runs.read_text().split())
    assert second - first > 0.99 and third - second > 1.99
    proxy.close()


def test_a_profiles_helper_gets_nothing_of_the_project(sandbox, authority, origin):
    write_files(sandbox.home, {
        ".docker/config.json": json.dumps({"credHelpers": {"api.site.test": "test"}}),
        "bin/multi-call": """#!/bin/sh
            printf '{"Username": "me", "Secret": "%s,%s,%s,%s"}' "${0##*/}" "$PWD" "$INSIDE" "$KEPT"
        """})
    (sandbox.home / "bin/multi-call").chmod(0o755)
    (sandbox.home / "bin/docker-credential-test").symlink_to("multi-call")
    env = {"PATH": f"{sandbox.home}/bin:/usr/bin:/bin", "KEPT": "kept",
           "INSIDE": f"/usr/lib:{sandbox.project}/lib"}
    policy = one_secret(authority, origin, "from = { api = true }", 'use = { "docker" },')
    proxy = Proxy(sandbox, policy, ["api.site.test:443"], env=env)
    (placeholder,) = [value for name, value in proxy.placeholders.items() if name != "KEY"]
    origin.seen()
    assert proxy.request("api.site.test", headers={"X-Api-Key": placeholder}).status == 200
    assert [seen["headers"]["x-api-key"] for seen in origin.seen()] == [
        "docker-credential-test,/,,kept"]
    proxy.close()


def test_a_host_with_googles_header_takes_no_other_key_in_the_query(sandbox, authority, origin):
    proxy = Proxy(sandbox, one_secret(authority, origin, 'header = "X-Goog-Api-Key"'),
                  ["api.site.test:443"], env={"KEY": KEY})
    assert [proxy.request("api.site.test", f"/?{name}={FOREIGN}").status
            for name in ("key", "%24key", "page")] == [403, 403, 200]
    proxy.close()


def test_a_file_as_an_editor_saves_it(sandbox, authority, origin):
    sandbox.write({"key": f"\ufeff{KEY} \r\n"})
    source = f'from = {{ file = "{sandbox.project}/key" }}'
    proxy = Proxy(sandbox, one_secret(authority, origin, source), ["api.site.test:443"])
    proxy.request("api.site.test", headers={"X-Api-Key": proxy.placeholders["KEY"]})
    assert origin.seen()[0]["headers"]["x-api-key"] == KEY
    proxy.close()


@pytest.mark.parametrize("source, env, why", [
    ("", {}, "set the environment variable KEY"), ("", {"KEY": f"{KEY}\nHost: x"}, "than one line"),
    ('from = { env = "V", json = "a" }', {"V": f'{{"b": "{KEY}"}}'}, 'with the string "a"'),
    ('from = { file = "/nowhere/key" }', {}, "/nowhere/key"),
    ('from = { command = { "no-such-program" } }', {}, "no-such-program is not installed"),
    ('from = { command = { "sh", "-c", "echo $V >&2; exit 3" } }', {"V": KEY}, "sh, failed")])
def test_a_secret_with_no_value_stops_the_start(sandbox, authority, origin, source, env, why):
    policy = sandbox.policy(one_secret(authority, origin, source))
    said = sandbox("run", "--no-workspace", "--policy", policy, "--", "true", env=env, status=125)
    assert "the secret KEY" in said.stderr and why in said.stderr and KEY not in said.stderr


def test_a_secret_cannot_be_bound_to_a_host_that_is_passed_through(sandbox):
    policy = sandbox.policy('return { allow = { { "a.test", inspect = false } } }')
    said = sandbox("run", "--policy", policy, "--secret", "KEY@a.test", "--", "true",
                   env={"KEY": KEY}, status=125)
    assert "inspect" in said.stderr


# ---- In a box ----

FILES = 'files = { ["~/.tool/config"] = "token=${KEY} ${HOME} ${KEY:basic:me}" },'
CALL = 'curl -sS -H "Authorization: Bearer $KEY" https://api.site.test/'


def memory_of(pid):
    """Each resident piece of a process that can be written to."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(word, 16) for word in line.split()[0].split("-"))
            if line.split()[1].startswith("rw"):
                for at in range(start, end, 64 << 20):
                    memory.seek(at)
                    try:
                        yield memory.read(min(end - at, (64 << 20) + 256))
                    except OSError as error:  # unmapped since, as an ended thread's stack is
                        assert error.errno == errno.EIO


def test_the_value_is_nowhere_that_the_guest_or_a_bystander_can_look(sandbox, authority, origin):
    policy = sandbox.policy(one_secret(authority, origin, "", FILES + 'memory = "256M",'))
    box = sandbox.start("canary", "--no-workspace", "--policy", policy, "--audit", "copy.log",
                        env={"KEY": KEY})
    script = f'echo "$KEY"; cat ~/.tool/config; echo; {CALL}reflect | tee ~/echo; sync'
    placeholder, config, echo = box.sh(script).stdout.split("\n")
    login = base64.b64encode(f"me:{placeholder}".encode()).decode()
    assert config == f"token={placeholder} ${{HOME}} {login}"
    assert echo == f"<Bearer {'*' * len(KEY)}>"
    assert origin.seen()[0]["headers"]["authorization"] == f"Bearer {KEY}"
    assert wait_until(lambda: box.audit("request"))[0]["secrets"] == ["KEY"]

    vmm = box.inspect()["machine"]["pid"]
    found = {(placeholder.encode() in piece, KEY[4:].encode() in piece) for piece in memory_of(vmm)}
    assert found == {(True, False), (False, False)}
    assert not leaks(Path(f"/proc/{vmm}/environ").read_bytes())
    for arguments in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            assert not leaks(arguments.read_bytes())
        except OSError:
            continue

    sandbox("stop", "canary")
    stored = [path for folder in (sandbox.state, sandbox.home, sandbox.project)
              for path in folder.rglob("*") if path.is_file()]
    contents = {path: b"".join(written_parts(path)) for path in stored}
    assert not [path for path, data in contents.items() if leaks(data)]
    assert any(echo.encode() in data for data in contents.values())  # so the disk was searched


def test_the_ca_placeholders_and_cookies_outlast_a_restart(sandbox, authority, origin):
    options = ("run", "--name", "kept", "--no-workspace", "--ca", authority.root, "--allow",
               f"api.site.test:443={origin.to['h1']}", "--secret", "KEY@api.site.test", "--")
    script = 'echo "$KEY"; cksum <"$NODE_EXTRA_CA_CERTS"; ' + CALL
    first = sandbox(*options, "sh", "-c", script + "login -c ~/jar", env={"KEY": KEY}).stdout
    again = sandbox(*options, "sh", "-c", script + " -b ~/jar", env={"KEY": OTHER}).stdout
    assert first.split("\n")[:2] == again.split("\n")[:2] and "hello" in again
    headers = origin.seen()[1]["headers"]
    assert headers["authorization"] == f"Bearer {OTHER}" and "issued-cookie-1" in headers["cookie"]

    (sandbox.state / "data/boxes/kept/http.json").write_text("")
    after_damage = sandbox(*options, "sh", "-c", script, env={"KEY": KEY})
    assert "hello" in after_damage.stdout
    assert not set(after_damage.stdout.split("\n")[:2]) & set(first.split("\n"))


def test_no_secrets_drops_them_all(sandbox, authority, origin):
    policy = sandbox.policy(one_secret(authority, origin, "", FILES))
    out = sandbox("run", "--no-workspace", "--no-secrets", "--policy", policy, "--", "sh", "-c",
                  'echo "${KEY-unset}"; cat ~/.tool/config', env={"KEY": KEY}).stdout
    assert out == "unset\ntoken= ${HOME} "


def test_an_embedder_sets_and_rotates_a_secret(sandbox, authority, origin):
    policy = one_secret(authority, origin, "from = { api = true }")[len("return"):]
    sandbox.write({"rotate.lua": f"""
        local box <close> = require("agentbox").start {policy}
        local function call() return box:exec {{ "sh", "-c", [[{CALL}]] }}.stdout end
        print(call())
        for _, value in ipairs {{ "{KEY}", "{OTHER}" }} do box:set_secret("KEY", value); call() end
        for name, value in pairs {{ UNKNOWN = "x", KEY = "two\\nlines" }} do
          local ran, result, why = pcall(box.set_secret, box, name, value)
          print(ran and why or result)
        end"""})
    out = sandbox("rotate.lua").stdout
    for said in ("has not been given a value yet", "no secret called UNKNOWN", "than one line"):
        assert said in out
    assert [seen["headers"]["authorization"] for seen in origin.seen()] == [
        f"Bearer {KEY}", f"Bearer {OTHER}"]
