"""Inspection: requests and bytes per second beside mitmproxy, and a large download into a guest."""
import re
import shutil
import time
from functools import partial
from statistics import median

from harness import chosen, in_turns, report, report_ratio, skip
from http_peers import Authority, Proxy, memory_kib, start_nginx
from sandbox import BUILD, free_port, is_listening, wait_until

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
ROUTE = "a.site.test:443"
BULK, GIGABYTE = 2 * 10 ** 8, 10 ** 9
AES, AES_13 = "ECDHE-ECDSA-AES128-GCM-SHA256", "TLS_AES_128_GCM_SHA256"


def requests_per_second(sandbox, port):
    """Over TLS and HTTP/1.1, on 16 kept connections."""
    out = sandbox.host("h2load", "--h1", "-c", "16", "-D", "2", "--warm-up-time", "1",
                       "--connect-to", f"127.0.0.1:{port}", "https://a.site.test/page").stdout
    answered, *others = map(int, re.search(
        r"status codes: (\d+) 2xx, (\d+) 3xx, (\d+) 4xx, (\d+) 5xx", out).groups())
    assert answered and not any(others), out
    return answered / 2


def start_mitmproxy(sandbox, upstream, *options):
    port = free_port()
    process = sandbox.spawn("mitmdump", "--quiet", "--ssl-insecure", "--listen-host", "127.0.0.1",
                            "--listen-port", port, "--mode", f"reverse:https://{upstream}",
                            *options)
    wait_until(lambda: is_listening(port), what="mitmproxy")
    return process, port


def measure_requests(sandbox, authority):
    name = "inspected requests with a Lua hook and no guest"
    upstream, _ = start_nginx(sandbox, authority, sandbox.project)
    proxy = Proxy(sandbox, POLICY % (authority.root, upstream), [ROUTE])
    process, port = start_mitmproxy(sandbox, upstream)
    rates = in_turns({"ours": partial(requests_per_second, sandbox, proxy.ports[ROUTE]),
                      "theirs": partial(requests_per_second, sandbox, port)}, runs=3, warm_up=0)
    report_ratio(name, rates["ours"], "mitmproxy", rates["theirs"], "/s", at_least=10)
    proxy.close()
    process.kill()


def download_rate(sandbox, port, *options):
    """In MB/s. The client checks no certificate, since mitmproxy has a CA of its own."""
    size, seconds = sandbox.host(
        "curl", "-sS", "--insecure", "--http1.1", "-o", "/dev/null", *options,
        "-w", "%{size_download} %{time_total}", "--connect-to", f"{ROUTE}:127.0.0.1:{port}",
        "https://a.site.test/bulk").stdout.split()
    assert int(size) == BULK
    return BULK / 1e6 / float(seconds)


def cipher_limit(sandbox, cipher):
    return float(sandbox.host(BUILD / "tests" / "cipher_speed", cipher).stdout)


def measure_bulk(sandbox, authority):
    """Each proxy gets the ciphers that it prefers. Then both ends insist on AES-GCM."""
    upstream, _ = start_nginx(sandbox, authority, sandbox.project)
    only_aes, _ = start_nginx(sandbox, authority, sandbox.project,
                              f"ssl_ciphers {AES}; ssl_conf_command Ciphersuites {AES_13};")
    proxies = [Proxy(sandbox, POLICY % (authority.root, to), [ROUTE])
               for to in (upstream, only_aes)]
    process, port = start_mitmproxy(sandbox, upstream, "--set", "stream_large_bodies=1m")
    rates = in_turns({
        "ours": partial(download_rate, sandbox, proxies[0].ports[ROUTE]),
        "CHACHA20-POLY1305": partial(cipher_limit, sandbox, "CHACHA20-POLY1305"),
        "ours with AES": partial(download_rate, sandbox, proxies[1].ports[ROUTE],
                                 "--ciphers", AES, "--tls13-ciphers", AES_13),
        "AES-128-GCM": partial(cipher_limit, sandbox, "AES-128-GCM"),
        "mitmproxy": partial(download_rate, sandbox, port)}, warm_up=0)
    fastest = max("CHACHA20-POLY1305", "AES-128-GCM", key=lambda name: median(rates[name]))
    name = "inspected download with no guest"
    report_ratio(name, rates["ours"], f"mbedtls's limit, with {fastest},", rates[fastest], "MB/s",
                 at_least=0.8)
    report_ratio(name, rates["ours"], "mitmproxy", rates["mitmproxy"], "MB/s")
    report_ratio(f"{name}, AES-128-GCM only", rates["ours with AES"], "its limit",
                 rates["AES-128-GCM"], "MB/s")
    for proxy in proxies:
        proxy.close()
    process.kill()


def measure_guest(sandbox, authority):
    _, upstream = start_nginx(sandbox, authority, sandbox.project)
    box = sandbox.start("bench", "--no-workspace", "--policy",
                        sandbox.policy(POLICY % (authority.root, upstream)))
    owner = box.inspect()["pid"]
    before, started = memory_kib(owner, "VmRSS"), time.perf_counter()
    size = box.exec("curl", "-sS", "-o", "/dev/null", "-w", "%{size_download}",
                    "https://a.site.test/large", timeout=900).stdout
    seconds = time.perf_counter() - started
    assert int(size) == GIGABYTE
    growth = (memory_kib(owner) - before) * 1024 / 1e6
    report("memory growth during a 1 GB inspected download", growth, "MB", at_most=16)
    report("its speed, into the guest", GIGABYTE / 1e6 / seconds, "MB/s")


def main(sandbox, *names):
    rows = chosen({"requests": measure_requests, "bulk": measure_bulk, "guest": measure_guest},
                  names)
    missing = [program for program in ("nginx", "h2load", "mitmdump") if not shutil.which(program)]
    if missing:
        return skip("inspection", f"{missing[0]} is not installed")
    authority = Authority(sandbox)
    sandbox.write({"page": "x" * 1000})
    for name, size in ("bulk", BULK), ("large", GIGABYTE):
        with open(sandbox.project / name, "wb") as file:
            file.truncate(size)
    for measure in rows:
        measure(sandbox, authority)
