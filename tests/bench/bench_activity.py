"""What it costs to read a model's stream, and to log the guest's processes."""
import shutil
import time
from functools import partial

from harness import chosen, in_turns, report_ratio, skip
from http_peers import Authority, Proxy, Scripted
from model_streams import answer, anthropic, server_sent
from sandbox import wait_until

EVENTS, SOURCES = 100_000, 12
POLICY = """return { ca = { "%s" }, use = { "models" },
  allow = { { "a.site.test:443", to = "%s" } },
  secrets = { KEY = { hosts = { "a.site.test" } } } }"""
MAKEFILE = """
program: $(patsubst %.c,%.o,$(wildcard *.c))
\t$(CC) -o $@ $^
"""
SOURCE = "#include <stdio.h>\nint f%d(int n) { return printf(\"%%d\", n); }\n"


def event_rate(proxy, path, size):
    """In thousands a second."""
    got, seconds = proxy.curl("--http1.1", "-XPOST", "-o", "/dev/null", "-w",
                              "%{size_download} %{time_total}",
                              f"https://a.site.test{path}").stdout.split()
    assert int(got) == size
    return EVENTS / 1000 / float(seconds)


def measure_stream(sandbox):
    """The baseline is the same stream at a path that is no model's. A model's server sends each
    event as it comes; the second row has them all ready, so the server is not what limits it."""
    authority = Authority(sandbox)
    server = Scripted(authority.context())
    proxy = Proxy(sandbox, POLICY % (authority.root, server.to), ["a.site.test:443"],
                  env={"KEY": "made-up-key-0123456789"})
    events = server_sent(anthropic(words=EVENTS)[0])
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(event), event) for event in events)
    whole = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks + b"0\r\n\r\n"
    for name, serve in (("event by event", lambda: setattr(server, "script", answer(events))),
                        ("all at once", lambda: server.answers(whole))):
        serve()
        rates = in_turns({path: partial(event_rate, proxy, path, sum(map(len, events)))
                          for path in ("/v1/messages", "/plain")}, runs=7)
        report_ratio(f"reading a model's stream, {name}", rates["/v1/messages"],
                     "plain inspection", rates["/plain"], "k events/s", at_least=0.8)
    proxy.logged("model", output_tokens=45)
    proxy.close()


def build_time(box):
    started = time.perf_counter()
    box.exec("make", "-sB")
    return time.perf_counter() - started


def measure_processes(sandbox):
    """Root in the baseline's guest ends the watcher, and then the kernel makes no events."""
    if not (shutil.which("make") and shutil.which("cc")):
        return skip("the process log", "make or cc is not installed")
    sandbox.commit({"Makefile": MAKEFILE, "main.c": "int main(void) { return 0; }\n",
                    **{f"{i}.c": SOURCE % i for i in range(SOURCES)}})
    logged, plain = sandbox.start("logged"), sandbox.start("plain")
    plain.sh("kill -9 $(grep -lx process-log /proc/[0-9]*/comm | cut -d/ -f3)", user="root")
    wait_until(lambda: plain.audit("process")[-1]["event"] == "lost")
    times = in_turns({box.name: partial(build_time, box) for box in (logged, plain)})
    assert len(logged.audit("process")) > 6 * SOURCES
    report_ratio("a build of small C files, with its processes logged", times["logged"],
                 "no log", times["plain"], "s", at_most=1.05)


def main(sandbox, *names):
    for row in chosen({"stream": measure_stream, "processes": measure_processes}, names):
        row(sandbox)
