"""A box behind squid, as behind a company's proxy."""
import contextlib
import subprocess

import pytest

from http_peers import Authority, Origin
from peers import TcpServer, says
from sandbox import WebServer, free_port, is_listening, need, wait_until

pytestmark = pytest.mark.isolated

BUSYBOX = ("--image", "busybox", "--no-workspace")
PUBLIC = "203.0.113.10"


def start_squid(sandbox):
    """Returns its port. It takes me:p@ss, and alone knows the names far.test and far.site.test."""
    squid = need("squid")
    helper = need("basic_ncsa_auth", "/usr/lib/squid")
    port, folder = free_port(), sandbox.project
    secret = sandbox.host("openssl", "passwd", "-apr1", "p@ss").stdout
    hosts = f"{PUBLIC} far.test\n127.0.0.1 far.site.test\n"
    sandbox.write({"users": f"me:{secret}", "hosts": hosts, "squid.conf": f"""
        http_port 127.0.0.1:{port}
        auth_param basic program {helper} {folder}/users
        acl known proxy_auth REQUIRED
        acl web port 80
        http_access deny CONNECT web
        http_access allow known
        hosts_file {folder}/hosts
        access_log stdio:{folder}/access.log
        cache_log {folder}/cache.log
        pid_filename none
        pinger_enable off
        cache_mem 0
        visible_hostname parent.test
        """})
    sandbox.spawn(squid, "-N", "-f", folder / "squid.conf", stderr=subprocess.DEVNULL)
    wait_until(lambda: is_listening(port), what="squid")
    return port


def test_tls_and_a_secret_go_through_the_proxy(sandbox, resolver):
    port, authority = start_squid(sandbox), Authority(sandbox)
    origin = Origin(sandbox, authority)
    host, key = f"far.site.test:{origin.ports['both']}", "canary-1f7a9c20d4b6"
    out = sandbox("run", "--no-workspace", "--ca", authority.root, "--secret", f"KEY@{host}", "--",
                  "sh", "-c", f'curl -sS -H "Authorization: Bearer $KEY" https://{host}/reflect',
                  env={"HTTPS_PROXY": f"http://me:p%40ss@127.0.0.1:{port}", "KEY": key}).stdout
    headers = origin.seen()[0]["headers"]
    assert headers["authorization"] == f"Bearer {key}" and "proxy-authorization" not in headers
    assert out == f"<Bearer {'*' * len(key)}>"
    log = sandbox.project / "access.log"
    wait_until(lambda: f"CONNECT {host} me" in log.read_text(), what="squid's log")
    assert "far.site.test" not in resolver.asked


def test_squid_as_the_upstream_proxy(sandbox, resolver):
    port = start_squid(sandbox)
    resolver.records["near.test"] = [PUBLIC]
    rules = ("--allow", "far.test", "--allow", "tcp://far.test:7006", "--allow",
             "tcp://near.test:7006", "--")
    url = f"http://me:p%40ss@127.0.0.1:{port}"
    with TcpServer(says("banner\n"), (PUBLIC, 7006)), \
            contextlib.closing(WebServer(address=(PUBLIC, 80))) as web:
        # At the end of its input nc would half-close, and squid then drops the tunnel.
        script = ("wget -qO- http://far.test/a; mkfifo endless; nc far.test 7006 <>endless; "
                  "nc near.test 7006; env")
        result = sandbox("run", *BUSYBOX, *rules, "sh", "-c", script,
                         env={"HTTPS_PROXY": url, "HTTP_PROXY": url, "NO_PROXY": "near.test"})
        assert result.stdout.startswith("hello\nbanner\nbanner\n") and "p%40" not in result.stdout
        assert "Proxy-Authorization" not in web.requests[0][2]

        policy = sandbox.policy(f"return {{ proxy = 'http://me:wrong@127.0.0.1:{port}' }}")
        result = sandbox("run", *BUSYBOX, "--policy", policy, *rules, "nc", "far.test", 7006,
                         status=1)
        assert "refused the user name or password" in result.stderr
    log = sandbox.project / "access.log"
    wait_until(lambda: "CONNECT far.test:7006 me" in log.read_text(), what="squid's log")
    assert "GET http://far.test/a me" in log.read_text() and "near.test" not in log.read_text()
    assert "far.test" not in resolver.asked
