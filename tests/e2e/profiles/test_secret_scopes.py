"""A secret serves only the requests that it is for, and no request gets round a rule."""
import base64
import json
import threading
from pathlib import Path

import pytest

from http_peers import Proxy, Scripted, read_until
from profile_peers import Server, holders
from profile_user import User
from sandbox import TIMEOUT, write_files

TOKEN = "Zk3vQ9xW1bTfL7mRa2Yd"


class Echo(Server):
    def answer(self, method, path, headers, body):
        return 200, {}, path.encode()


def start(sandbox, server, policy, hosts, env):
    """The proxy under `policy`, with the server's routes added."""
    routes = Path(server.policy).read_text().replace("return {", f"return {{ {policy},", 1)
    return Proxy(sandbox, routes, [f"{host}:443" for host in hosts], env=env)


def test_githubs_token_serves_only_the_named_repositories(sandbox):
    hosts = ["github.com", "api.github.com"]
    use = 'use = { "github", { "github", repo = "acme/app" }, { "github", repo = "acme/lib" } }'
    with Echo(sandbox, hosts) as server:
        proxy = start(sandbox, server, use, hosts, {"GITHUB_TOKEN": TOKEN})

        def sent(host, path, spell):
            headers = {"Authorization": spell(proxy.placeholders["GITHUB_TOKEN"])}
            assert proxy.request(host, path, headers=headers).status == 200
            return server.requests[-1][2]["Authorization"]

        def basic(value):
            return "Basic " + base64.b64encode(f"x-access-token:{value}".encode()).decode()
        for host, form, spell in [("github.com", "/{}.git/info/refs", basic),
                                  ("api.github.com", "/repos/{}", "Bearer {}".format)]:
            for repo in ("acme/app", "acme/lib"):
                assert sent(host, form.format(repo), spell) == spell(TOKEN)
            for repo in ("acme/private", "acme/app2", "acme/app/../private", "other/app"):
                assert sent(host, form.format(repo), spell) is None
        assert "secrets" not in proxy.logged("request", path="/repos/other/app")
        proxy.close()


def test_githubs_reads_carry_no_body(sandbox):
    reads = {"github.com": "/a/b/info/refs", "api.github.com": "/repos/a/b/tags",
             "codeload.github.com": "/a/b/zip", "raw.githubusercontent.com": "/a/b/main/c",
             "objects.githubusercontent.com": "/a", "release-assets.githubusercontent.com": "/a"}
    with Echo(sandbox, reads) as server:
        proxy = start(sandbox, server, 'use = { "github" }', reads, {})
        for host, path in reads.items():
            assert proxy.request(host, path).status == 200
            assert proxy.request(host, path, body=b"source code").status == 403
        assert len(server.requests) == len(reads)
        proxy.close()


def test_paths_confine_only_the_hosts_beside_them(sandbox):
    policy = sandbox.policy('return { secrets = { KEY = { paths = { "/a" } } } }')
    assert "hosts beside it" in sandbox("explain", "--policy", policy, status=125).stderr
    hosts = ["github.com", "api.github.com"]
    own = ('use = { "github", { "github", repo = "acme/app" } }, '
           'secrets = { GITHUB_TOKEN = { hosts = { "api.github.com" } } }')
    with Echo(sandbox, hosts) as server:
        proxy = start(sandbox, server, own, hosts, {"GITHUB_TOKEN": TOKEN})
        for host in hosts:
            headers = {"X-Api-Key": proxy.placeholders["GITHUB_TOKEN"]}
            proxy.request(host, "/repos/a/b", headers=headers)
        assert [request[2]["X-Api-Key"] for request in server.requests] == [None, TOKEN]
        proxy.close()


@pytest.mark.parametrize("path", [f"/{TOKEN}/acme", "/priv/" + "4f9c1d7e" * 6 + "/acme/app",
                                  "/t/ac-0b1f6e2a-77c4-4d1e-9a3b-5c8d2e7f6a10/acme"])
def test_no_profile_shows_a_token_in_a_path(sandbox, path):
    user, address = User(sandbox), "https://mirror.test" + path
    token = max(path.split("/"), key=len)
    user.program("bin/npm", f"#!/bin/sh\necho {address}\n")
    user.program("bin/go", f"#!/bin/sh\necho '{json.dumps({'GOPROXY': address})}'\n")
    write_files(user.home, {
        ".npmrc": f"{address[6:]}/:_authToken=made-up\n",
        ".config/uv/uv.toml": f'index-url = "{address}/simple"\n',
        ".cargo/config.toml": f'[registries.ours]\nindex = "sparse+{address}/index/"\n',
        ".m2/settings.xml": f"<settings><mirrors><mirror><id>a</id><url>{address}</url>"
                            "<mirrorOf>*</mirrorOf></mirror></mirrors></settings>"})
    for use in ('"npm"', '"pip"', '"go"', '"cargo"', '"maven"', '{ "claude", install = true }'):
        shown = sandbox("explain", "--json", *user.options(use), env=user.env).stdout
        settings = json.loads(shown)["settings"]
        [name] = [each["segment"] for each in settings["secrets"].values() if "segment" in each]
        assert token not in shown and address.replace(token, name) in json.dumps(settings["files"])
    assert not holders(user.cache, token)


def test_a_name_in_a_path_is_no_token(sandbox):
    address = ("https://mirror.test/MyCompanyPackages/ubuntu2204-x86_64-stable"
               "/snapshot-20240131/PyPI-REMOTE-cache")
    settings = User(sandbox).settings(f'{{ "npm", registry = "{address}" }}')
    assert not settings["secrets"] and address in settings["files"]["~/.npmrc"]


def test_a_token_in_a_path_is_put_in_and_links_that_hold_it_work(sandbox):
    second = TOKEN[::-1]
    real = f"/{TOKEN}/acme/{second}/a.tgz"
    write_files(sandbox.home, {".npmrc": f"@acme:registry=https://mirror.test{real[:-5]}\n"})
    with Echo(sandbox, ["mirror.test"]) as server:
        script = r"""base=$(sed -n 's/^@acme:registry=//p' ~/.npmrc); cat ~/.npmrc; env
            get() { curl -fsS --cacert /etc/agentbox/ca.crt "$1"; }
            link=$(get "${base}a.tgz"); get "https://mirror.test$link"
            get "https://mirror.test$(echo "$link" | sed 's/[*]/%2A/g')" """
        box = sandbox.start("npm", "--no-workspace", "--use", "npm", "--policy", server.policy)
        out = box.sh(script).stdout
        assert [request[1] for request in server.requests] == [real] * 3
        out += sandbox("audit", "npm", "--json").stdout
        assert "a.tgz" in out and TOKEN not in out and second not in out


@pytest.fixture(scope="module")
def guarded(module_sandbox):
    hosts = ["a.test", "b.test", "c.test"]
    policy = """allow = { { "a.test", methods = { "GET", "POST" }, to = "%s" },
        { "b.test", to = "%s" } },
      deny = { { "b.test", methods = { "DELETE" } } }, ca = { "%s" },
      on_request = function(r)
        if r.path == "/error" then error("private words") end
        if r.path == "/result" then return "private words" end
        if r.path == "/reason" then return "deny", "public words" end
      end,
      on_response = function(r) if r.path == "/late" then error("private words") end end"""
    with Echo(module_sandbox, hosts) as server:
        to = f"127.0.0.1:{server.server_address[1]}"
        source = policy % (to, to, module_sandbox.root / "upstream-root.pem")
        proxy = Proxy(module_sandbox, f"return {{ {source} }}", [f"{host}:443" for host in hosts])
        yield proxy, server
        proxy.close()


@pytest.mark.parametrize("host", ["a.test", "b.test"])
def test_a_method_in_the_query_is_judged(guarded, host):
    proxy, _ = guarded
    for query in ("_method=DELETE", "a=1&%5Fmethod=delete", "a;_method=%44ELETE", ".method=DELETE",
                  "_method=GET&_method=DELETE", "_method[]=DELETE", "$httpMethod=DELETE"):
        assert proxy.request(host, "/?" + query, "POST").status == 403, query
    for query in ("_method=GET", "_method=", "pay_method=DELETE", "a=_method=DELETE"):
        assert proxy.request(host, "/?" + query, "POST").status == 200, query


def test_no_header_names_another_host(guarded):
    proxy, server = guarded
    headers = {"X-Forwarded-Host": "other.test", "X_Forwarded_Host": "other.test",
               "Forwarded": "for=a;Host=other.test", "X-Host": "other.test", "X-Kept": "yes"}
    assert proxy.request("a.test", headers=headers).status == 200
    seen = server.requests[-1][2]
    assert "other.test" not in str(seen) and seen["X-Kept"] == "yes"


def test_a_hooks_error_is_for_the_user_and_its_reason_for_the_guest(guarded):
    proxy, _ = guarded
    for path in ("/error", "/result", "/late"):
        reply = proxy.request("a.test", path)
        assert reply.status == 403 and "private" not in reply.text and ".lua" not in reply.text
        proxy.logged("request", path=path, reason="private words")
    assert "public words" in proxy.request("a.test", "/reason").text


@pytest.mark.slow
def test_a_response_is_searched_for_a_secret_that_was_left_out_when_it_began(sandbox, authority):
    server, given = Scripted(authority.context()), threading.Event()

    def serve(peer):
        if b"/given" in read_until(peer, b"\r\n\r\n"):
            given.set()
            return peer.sendall(b"HTTP/1.1 204 Done\r\n\r\n")
        peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\nbegun\n" % (6 + len(TOKEN)))
        given.wait(TIMEOUT)
        return peer.sendall(TOKEN.encode())
    server.script = serve
    sandbox.write({"late.lua": f"""
        local box <close> = require("agentbox").start {{ ca = {{ "{authority.root}" }},
          allow = {{ {{ "api.site.test:443", to = "{server.to}" }} }},
          secrets = {{ KEY = {{ hosts = {{ "api.site.test" }}, optional = true }} }} }}
        local function sh(script) return box:exec {{ "sh", "-c", script }}.stdout end
        local curl = "curl -Ns --cacert /etc/agentbox/ca.crt https://api.site.test/"
        sh("setsid sh -c '" .. curl .. "; touch /tmp/done' >/tmp/out 2>&1 & "
          .. "until grep -qs begun /tmp/out; do sleep 0.1; done")
        box:set_secret("KEY", "{TOKEN}")
        io.write(sh(curl .. "given; until [ -e /tmp/done ]; do sleep 0.1; done; cat /tmp/out"))"""})
    assert sandbox("late.lua").stdout == "begun\n" + "*" * len(TOKEN)


def test_a_replaced_keys_host_takes_no_other_key_and_not_the_login(sandbox):
    write_files(sandbox.state, {"data/logins/mock.json": "{}"})
    login = """secrets = { KEY = { hosts = { "keys.test" } } },
      logins = { mock = { command = { "true" }, token_url = "https://auth.test/token",
        hosts = { "chat.test" }, replaces = { "KEY" } } }"""
    with Echo(sandbox, ["keys.test"]) as server:
        proxy = start(sandbox, server, login, ["keys.test"], {})
        statuses = [proxy.request("keys.test", "/unused", headers={"X-Api-Key": key}).status
                    for key in ("someone-elses", proxy.placeholders["AGENTBOX_LOGIN_MOCK"])]
        assert statuses == [403, 200]
        assert [request[2]["X-Api-Key"] for request in server.requests] == [None]
        proxy.close()
