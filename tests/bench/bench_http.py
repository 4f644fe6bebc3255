"""Inspection: requests per second beside mitmproxy, and memory during a large transfer."""
import re
import shutil
import time

from harness import report, report_ratio, skip
from http_peers import Authority, Proxy, is_listening, memory_kib, start_nginx
from sandbox import free_port, wait_until

POLICY = """
local count = 0
return {
  ca = { "%s" },
  allow = { { "a.site.test:443", to = "%s" } },
  on_request = function(r)
    count = count + 1
    if r.method == "DELETE" then return "deny" end
    r:set_header("X-Count", tostring(count))
  end,
}
"""
GIGABYTE = 10 ** 9


def requests_per_second(sandbox, port):
    """Over TLS and HTTP/1.1, on 16 kept connections."""
    def once():
        out = sandbox.host("h2load", "--h1", "-c", "16", "-D", "2", "--warm-up-time", "1",
                           "--connect-to", f"127.0.0.1:{port}", "https://a.site.test/page").stdout
        answered, *others = map(int, re.search(
            r"status codes: (\d+) 2xx, (\d+) 3xx, (\d+) 4xx, (\d+) 5xx", out).groups())
        assert answered and not any(others), out
        return answered / 2

    return [once() for _ in range(3)]


def start_mitmproxy(sandbox, upstream):
    port = free_port()
    process = sandbox.spawn("mitmdump", "--quiet", "--ssl-insecure", "--listen-host", "127.0.0.1",
                            "--listen-port", port, "--mode", f"reverse:https://{upstream}")
    wait_until(lambda: is_listening(port), what="mitmproxy")
    return process, port


def measure_requests(sandbox, policy, upstream):
    name = "inspected requests with a Lua hook and no guest"
    if not shutil.which("mitmdump"):
        return skip(name, "mitmproxy is not installed")
    proxy = Proxy(sandbox, policy, ["a.site.test:443"])
    ours = requests_per_second(sandbox, proxy.ports["a.site.test:443"])
    proxy.close()
    process, port = start_mitmproxy(sandbox, upstream)
    report_ratio(name, ours, "mitmproxy", requests_per_second(sandbox, port), "/s", at_least=10)
    process.kill()


def measure_transfer(sandbox, policy):
    box = sandbox.start("bench", "--no-workspace", "--policy", sandbox.policy(policy))
    owner = box.inspect()["pid"]
    before, started = memory_kib(owner, "VmRSS"), time.perf_counter()
    size = box.exec("curl", "-sS", "-o", "/dev/null", "-w", "%{size_download}",
                    "https://a.site.test/large", timeout=900).stdout
    seconds = time.perf_counter() - started
    assert int(size) == GIGABYTE
    growth = (memory_kib(owner) - before) * 1024 / 1e6
    report("memory growth during a 1 GB inspected download", growth, "MB", at_most=16)
    report("its speed, into the guest", GIGABYTE / 1e6 / seconds, "MB/s")


def main(sandbox):
    missing = [program for program in ("nginx", "h2load") if not shutil.which(program)]
    if missing:
        return skip("inspection", f"{missing[0]} is not installed")
    authority = Authority(sandbox)
    sandbox.write({"page": "x" * 1000})
    with open(sandbox.project / "large", "wb") as large:
        large.truncate(GIGABYTE)
    http1, http2 = start_nginx(sandbox, authority, sandbox.project)
    measure_requests(sandbox, POLICY % (authority.root, http1), http1)
    measure_transfer(sandbox, POLICY % (authority.root, http2))
