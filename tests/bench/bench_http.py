"""Inspection: rates and delays beside HAProxy and mitmproxy, and a large download into a guest."""
import http.client
import re
import shutil
import socket
import ssl
import time
from contextlib import contextmanager
from functools import partial
from statistics import median

from harness import chosen, in_turns, report, report_ratio, skip
from http_peers import Authority, Proxy, Scripted, memory_kib, read_until, start_nginx
from sandbox import free_port, is_listening, wait_until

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
HAPROXY_HOOK = """
local count = 0
core.register_action("hook", { "http-req" }, function(txn)
  count = count + 1
  if txn.sf:method() == "DELETE" then return act.DENY end
  txn.http:req_set_header("X-Count", tostring(count))
end)
"""
HAPROXY = """
global
  nbthread 1
  maxconn 100
  tune.bufsize 131072
  lua-load {hook}
listen inspect
  mode http
  timeout connect 60s
  timeout client 60s
  timeout server 60s
  bind 127.0.0.1:{port} ssl crt {identity}
  http-request lua.hook
  server origin {upstream} ssl verify required ca-file {root}
"""
ROUTE = "a.site.test:443"
BULK, GIGABYTE = 2 * 10 ** 8, 10 ** 9
CONNECTIONS, EVENTS = 200, 300


def curl(sandbox, port, *arguments):
    """It checks no certificate, since each proxy has a CA of its own. Gives what -w wrote."""
    return sandbox.host("curl", "-sSf", "--no-progress-meter", "--insecure", "--http1.1", "-o",
                        "/dev/null", "--connect-to", f"{ROUTE}:127.0.0.1:{port}", *arguments).stdout


def requests_per_second(sandbox, port):
    """Over TLS and HTTP/1.1, on 16 kept connections."""
    out = sandbox.host("h2load", "--h1", "-c", "16", "-D", "2", "--warm-up-time", "1",
                       "--connect-to", f"127.0.0.1:{port}", "https://a.site.test/page").stdout
    answered, *others = map(int, re.search(
        r"status codes: (\d+) 2xx, (\d+) 3xx, (\d+) 4xx, (\d+) 5xx", out).groups())
    assert answered and not any(others), out
    return answered / 2


def connections_per_second(sandbox, port):
    """Each with a full handshake and one request, four at a time."""
    started = time.perf_counter()
    out = curl(sandbox, port, "--no-sessionid", "--parallel", "--parallel-immediate",
               "--parallel-max", "4", "-H", "Connection: close", "-w", "%{num_connects}",
               f"https://a.site.test/page?[1-{CONNECTIONS}]")
    assert out == "1" * CONNECTIONS, out
    return CONNECTIONS / (time.perf_counter() - started)


def download_rate(sandbox, port):
    """In MB/s."""
    size, seconds = curl(sandbox, port, "-w", "%{size_download} %{time_total}",
                         "https://a.site.test/bulk").split()
    assert int(size) == BULK
    return BULK / 1e6 / float(seconds)


def send_events(peer):
    """Each event holds the time at which it was sent."""
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    read_until(peer, b"\r\n\r\n")
    peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
                 b"Transfer-Encoding: chunked\r\n\r\n")
    for _ in range(EVENTS):
        time.sleep(0.002)
        event = b"data: %d\n\n" % time.perf_counter_ns()
        peer.sendall(b"%x\r\n%s\r\n" % (len(event), event))
    peer.sendall(b"0\r\n\r\n")


def event_delay(port):
    """The median time from the server to the client, in microseconds."""
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    client = http.client.HTTPConnection("a.site.test")
    client.sock = context.wrap_socket(socket.create_connection(("127.0.0.1", port)))
    client.request("GET", "/events")
    delays = [time.perf_counter_ns() - int(line[6:]) for line in client.getresponse() if line[6:]]
    client.close()
    assert len(delays) == EVENTS
    return median(delays) / 1000


def start_mitmproxy(sandbox, upstream):
    port = free_port()
    process = sandbox.spawn("mitmdump", "--quiet", "--ssl-insecure", "--listen-host", "127.0.0.1",
                            "--listen-port", port, "--mode", f"reverse:https://{upstream}",
                            "--set", "stream_large_bodies=1m")
    wait_until(lambda: is_listening(port), what="mitmproxy")
    return process, port


def start_haproxy(sandbox, authority, upstream):
    port = free_port()
    hook, identity, settings = (sandbox.root / f"haproxy-{port}.{end}"
                                for end in ("lua", "pem", "cfg"))
    hook.write_text(HAPROXY_HOOK)
    identity.write_text(authority.certificate.read_text() + authority.key.read_text())
    settings.write_text(HAPROXY.format(hook=hook, identity=identity, port=port, upstream=upstream,
                                       root=authority.root))
    process = sandbox.spawn("haproxy", "-db", "-f", settings)
    wait_until(lambda: is_listening(port), what="HAProxy")
    return process, port


@contextmanager
def proxies(sandbox, authority, upstream):
    """Gives the port of each proxy, in front of `upstream`."""
    ours = Proxy(sandbox, POLICY % (authority.root, upstream), [ROUTE])
    others = {"HAProxy": start_haproxy(sandbox, authority, upstream),
              "mitmproxy": start_mitmproxy(sandbox, upstream)}
    yield {"ours": ours.ports[ROUTE]} | {name: port for name, (_, port) in others.items()}
    ours.close()
    for process, _ in others.values():
        process.kill()


def compare(name, unit, measure, targets, sandbox, authority):
    """`targets` has the least ratio to each peer, or None."""
    upstream, _ = start_nginx(sandbox, authority, sandbox.project)
    with proxies(sandbox, authority, upstream) as ports:
        rates = in_turns({who: partial(measure, sandbox, port) for who, port in ports.items()},
                         runs=3, warm_up=0)
    for peer, least in targets.items():
        report_ratio(name, rates["ours"], peer, rates[peer], unit, at_least=least)


def measure_events(sandbox, authority):
    name = "delay that inspection adds to each event of a stream"
    server = Scripted(authority.context())
    server.script = send_events
    with proxies(sandbox, authority, server.to) as ports:
        delays = in_turns({"ours": partial(event_delay, ports["ours"]),
                           "HAProxy": partial(event_delay, ports["HAProxy"]),
                           "none": partial(event_delay, server.listener.getsockname()[1])}, runs=3)
    ours, theirs = ([delay - median(delays["none"]) for delay in delays[who]]
                    for who in ("ours", "HAProxy"))
    report_ratio(name, ours, "HAProxy", theirs, "us")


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
    rows = chosen({
        "requests": partial(compare, "inspected requests with a Lua hook and no guest", "/s",
                            requests_per_second, {"HAProxy": 0.8, "mitmproxy": 10}),
        "bulk": partial(compare, "inspected download with no guest", "MB/s", download_rate,
                        {"HAProxy": None, "mitmproxy": 1.2}),
        "connections": partial(compare, "new inspected TLS connections", "/s",
                               connections_per_second, {"HAProxy": None, "mitmproxy": None}),
        "events": measure_events, "guest": measure_guest}, names)
    for program in ("nginx", "h2load", "mitmdump", "haproxy"):
        if not shutil.which(program):
            return skip("inspection", f"{program} is not installed")
    authority = Authority(sandbox)
    sandbox.write({"page": "x" * 1000})
    for name, size in ("bulk", BULK), ("large", GIGABYTE):
        with open(sandbox.project / name, "wb") as file:
            file.truncate(size)
    for measure in rows:
        measure(sandbox, authority)
