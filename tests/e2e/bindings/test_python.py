"""The Python binding."""
import asyncio
import ctypes
import logging
import os
import pickle
import queue
import signal
import sys
import threading
import urllib.request
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from bindings import PYTHON, clone_checkout, python_environment, tool, without_checkout
from sandbox import BUILD, TIMEOUT, WebServer, wait_until
from scenario import host_environment, run_scenario
from skips import expected_skip


@pytest.fixture(scope="module")
def agentbox():
    """The package, in this process."""
    if host_environment():
        expected_skip("the tests' own process cannot load a library with sanitizers")
    ctypes.CDLL(str(BUILD / "libagentbox.so.0"))
    sys.path.append(str(PYTHON))
    import agentbox
    return agentbox


@pytest.fixture(scope="module")
def shared(agentbox, module_sandbox):
    """A box whose hooks are whatever a test puts in `box.hooks`, and which reaches `box.web`."""
    hooks, web, events = {}, WebServer(), queue.SimpleQueue()
    module_sandbox.write({"a.txt": "one\n"})
    functions = {name: lambda *subjects, name=name: hooks.get(name, lambda *_: None)(*subjects)
                 for name in ("on_connect", "on_request", "on_response", "on_export", "on_ask")}
    with agentbox.start(image="busybox", home=module_sandbox.state, **functions,
                        workspace=module_sandbox.project, on_event=lambda *event: events.put(event),
                        allow=[{1: "docs.test:80", "to": f"127.0.0.1:{web.port}"}]) as box:
        box.hooks, box.web, box.events = hooks, web, events
        yield box
    web.close()


@pytest.fixture
def box(shared):
    shared.hooks.clear()
    shared.web.requests.clear()
    return shared


@contextmanager
def fails(code, match=None):
    with pytest.raises(sys.modules["agentbox"].Error, match=match) as caught:
        yield
    assert caught.value.code == code


def script(sandbox, source, **options):
    return sandbox.host(sys.executable, "-W", "error", "-c", source, env=python_environment(),
                        **options)


@pytest.mark.parametrize("interface", ["blocking", "asyncio"])
def test_scenario(sandbox, web, interface):
    run_scenario(sandbox, web, sys.executable, "-X", "dev", PYTHON / "examples/scenario.py",
                 interface, env=python_environment())


def test_wrong_settings_are_named(agentbox, sandbox):
    def start(**settings):
        agentbox.start(home=sandbox.state, **settings)

    with fails("EPOLICY", 'did you mean "allow"'):
        start(alow=["example.test"])
    with fails("EPOLICY", r"^lua:\d"):
        start(lua="return {")
    with fails("EINVAL", "name"):
        start(name=3)
    with fails("ENOENT"):
        agentbox.open("nothing", home=sandbox.state)
    with pytest.raises(TypeError, match="'on_reqest' is not a hook"):
        start(on_reqest=print)
    with pytest.raises(TypeError, match="must be a function"):
        start(on_dns="deny")
    with pytest.raises(TypeError, match=r"needs agentbox\.aio"):
        start(on_dns=asyncio.sleep)
    with pytest.raises(TypeError, match="'deny' cannot be a set"):
        start(deny={"example.test"})
    with pytest.raises(ValueError, match="too large"):
        start(cpus=1 << 70)
    assert agentbox.list_boxes(home=sandbox.state) == []
    assert pickle.loads(pickle.dumps(agentbox.Error("EINVAL", "why"))).code == "EINVAL"


def test_wrong_arguments_are_named(box):
    for command in (None, 3, [3], [None], b"ls"):
        with pytest.raises(TypeError, match="command"):
            box.exec(command)
    with pytest.raises(ValueError, match="NUL"):
        box.read("a.txt\0b")
    with pytest.raises(ValueError, match="timeout"):
        box.exec("true", timeout=float("nan"))
    with pytest.raises(TypeError, match="content"):
        box.write("a.txt", 3)
    with fails("EINVAL", "did you mean 'cwd'"):
        box.exec("true", cdw="/")
    with fails("EINVAL"):
        box.publish(70000)
    with fails("EBUSY", "not being set up"):
        box.allow("a.test", setup=True, read_only=True)
    with fails("EBUSY", "not being set up"):
        box.deny("a.test", setup=True)
    assert box.exec(["missing"]).ended == "not_started"
    assert box.read("a.txt") == b"one\n"


def test_streams_hold_the_guest_back_and_take_signals(box):
    size = 8 << 20
    with box.spawn(f"head -c {size} /dev/zero; touch /tmp/sent; exec cat") as process:
        wait_until(lambda: process._twin.stdout._paused, what="a full buffer")
        assert box.exec("test -e /tmp/sent").status == 1
        assert process.stdout.read(size) == bytes(size)
        process.stdin.write(b"again\n")
        assert process.stdout.readline() == b"again\n"
        with pytest.raises(ValueError, match="signal"):
            process.send_signal(1 << 32 | 9)
        process.send_signal(signal.SIGTERM)
        assert process.wait().signal == signal.SIGTERM
        with pytest.raises(BrokenPipeError):
            process.stdin.write(b"late")
    with box.spawn(["yes"]) as process:
        assert process.stdout.readline() == b"y\n"
    wait_until(lambda: box.exec(["pidof", "yes"]).status == 1, what="the command's end")
    assert box.exec(["true"], input=bytes(4 << 20)).status == 0


def test_threads_share_a_box_whose_ports_work_between_calls(box):
    with ThreadPoolExecutor(8) as pool:
        echoes = pool.map(lambda n: box.exec(["cat"], input=str(n)).stdout, range(16))
        assert list(map(int, echoes)) == list(range(16))
    box.exec("httpd -p 8000")
    port = box.publish(8000)
    assert urllib.request.urlopen(f"http://127.0.0.1:{port}/a.txt").read() == b"one\n"
    box.unpublish(8000)
    assert box.ports() == []


def test_hooks_read_rewrite_and_answer(box):
    def on_request(request):
        assert request.body(3) == (b"sec", False) and request.headers["HOST"] == "docs.test"
        if request.path == "/local":
            request.respond(200, {"X-A": "b"}, box.read("a.txt") + b"\xff")
        request.set_header("User-Agent", None)
        return "ask" if request.path == "/ask" else None

    box.hooks.update(on_request=on_request, on_ask=lambda question: (
                         "allow" if question.path == "/ask" else "deny"),
                     on_response=lambda request, response: response.set_header(
                         "X-Seen", f"{request.path} {response.status}"))
    fetch = "wget -SqO- --post-data secret http://docs.test/"
    assert box.exec(fetch + "local").stdout == b"one\n\xff"
    assert b"/ask 200" in box.exec(fetch + "ask").stderr
    [(_, _, headers, body)] = box.web.requests
    assert body == b"secret" and "User-Agent" not in headers
    while (event := box.events.get(timeout=TIMEOUT))[1].get("path") != "/ask":
        pass
    assert event[0] == "audit"


@pytest.mark.parametrize("hook", [
    lambda request: True, lambda request: "ALLOW", lambda request: ["allow"],
    lambda request: ("allow", 1, 2), lambda request: request.hots, lambda request: sys.exit("key"),
    lambda request: next(iter(())), lambda request: request.set_header("Host", "other.test"),
])
def test_a_wrong_hook_denies_and_tells_only_the_host(box, hook, caplog):
    box.hooks["on_request"] = hook
    reply = box.exec(r"printf 'GET / HTTP/1.1\r\nHost: docs.test\r\nConnection: close\r\n\r\n'"
                     " | nc docs.test 80").stdout
    assert reply.startswith(b"HTTP/1.1 403") and b"key" not in reply
    assert box.web.requests == []
    wait_until(lambda: [each for each in caplog.records if each.levelno == logging.ERROR])


def test_changes_keep_odd_names_and_are_held_back(agentbox, box, module_sandbox):
    odd = os.fsdecode(b"\xff\x1b\xc3\xa9")
    for name, content in {odd: "odd", ".envrc": "risky", "keys.csv": "ssn"}.items():
        box.write(name, content)
    box.hooks["on_export"] = lambda file: "deny" if file.content() == (b"ssn", True) else None
    changes = box.changes()
    assert {each.path: bool(each.risks) for each in changes} == {
        odd: False, ".envrc": True, "keys.csv": False}
    assert changes.content(odd) == b"odd" and b"ssn" not in changes.patch(allowed_only=True)
    exported = changes.export()
    assert {each.path: each.why for each in exported.held} == {
        ".envrc": "risk", "keys.csv": "policy"}
    assert (module_sandbox.project / odd).read_text() == "odd"
    assert agentbox.escape(odd).isprintable()


@pytest.mark.slow
def test_a_fork_keeps_or_replaces_the_hooks(box):
    box.hooks["on_request"] = lambda request: request.respond(body="the source's hook")
    fetch = "wget -qO- http://docs.test/"
    tag = box.snapshot().tag
    with box.fork(tag, env={"A": "1"}) as fork:
        assert fork.inspect()["resumed"]
        assert fork.exec(f"echo $A; {fetch}").stdout == b"1\nthe source's hook"
    with fails("EINVAL", "set inherit to true"):
        box.fork(lua="return {}")
    with box.fork(inherit=False, image="busybox", workspace=box.inspect()["folder"]) as fork:
        assert fork.exec(fetch).status == 1
    with fails("EPOLICY", "its own on_request"):
        box.fork(on_request=print)
    box.remove_snapshot(tag)
    assert box.snapshots() == []


def test_a_hook_closes_its_box(agentbox, sandbox):
    closed = threading.Event()

    def on_dns(lookup):
        box.close()
        closed.set()
        return "allow"

    box = agentbox.start(image="busybox", home=sandbox.state, on_dns=on_dns)
    unread = box.spawn(["yes"])
    wait_until(lambda: unread._twin.stdout._paused, what="a full buffer")
    for ending in (lambda: box.exec("nslookup -type=A docs.test; sleep 600"), unread.wait):
        try:
            assert ending().ended == "signal"
        except agentbox.Error as error:
            assert error.code in ("ESTALE", "ECANCELED")
    assert closed.wait(TIMEOUT)
    box.close()
    assert sandbox.json("ls") == []


def test_asyncio_cancels_and_closes_from_a_hook(agentbox, sandbox):
    async def main():
        starting = asyncio.create_task(agentbox.aio.start(image="busybox", home=sandbox.state))
        await asyncio.sleep(0)
        starting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await starting
        assert await agentbox.aio.list_boxes(home=sandbox.state) == []

        closed = asyncio.Event()

        async def on_dns(lookup):
            await box.close()
            closed.set()

        box = await agentbox.aio.start(image="busybox", home=sandbox.state, on_dns=on_dns)
        sleeping = asyncio.create_task(box.exec(["sleep", "600"]))
        while (await box.exec(["pidof", "sleep"])).status != 0:
            pass
        sleeping.cancel()
        while (await box.exec(["pidof", "sleep"])).status == 0:
            pass
        with fails("EINVAL", "event loop"):
            await asyncio.to_thread(asyncio.run, box.exec("true"))
        await box.spawn("nslookup -type=A docs.test")
        await closed.wait()

    asyncio.run(asyncio.wait_for(main(), TIMEOUT))
    assert sandbox.json("ls") == []


def test_the_program_is_left_as_it_was_and_its_boxes_are_closed_at_exit(sandbox):
    sandbox.write({"a.txt": "one\n"})
    result = script(sandbox, r"""if True:
        import agentbox, os, re, signal, threading, warnings
        def state():
            status = re.findall(r"(?:Umask|SigBlk|SigIgn):.*", open_status())
            handlers = [signal.getsignal(number) for number in range(1, 32)]
            caught = int(re.search(r"SigCgt:(.*)", open_status())[1], 16) & 0x7fffffff
            return status, handlers, caught, os.getcwd()
        def open_status():
            with open("/proc/self/status") as file:
                return file.read()
        before = state()
        agentbox.list_boxes()
        descriptors = os.listdir("/proc/self/fd")
        with agentbox.start(image="busybox", workspace=".") as box:
            box.exec("true")
        agentbox.list_boxes()
        assert (state(), os.listdir("/proc/self/fd")) == (before, descriptors)

        box = agentbox.start(image="busybox", workspace=".", name="left")
        warnings.simplefilter("ignore", DeprecationWarning)
        if (child := os.fork()) == 0:
            try:
                box.exec("true")
            except agentbox.Error as error:
                print(error)
            exit()
        os.waitpid(child, 0)
        def interrupt():
            while box.exec(["pidof", "sleep"]).status != 0:
                pass
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt).start()
        try:
            box.exec(["sleep", "600"])
        except KeyboardInterrupt:
            box.write("new.txt", "kept")""")
    assert "belongs to the process" in result.stdout and result.stderr == ""
    assert sandbox.json("inspect", "left")["ended"] == "stopped"
    assert "+kept" in sandbox("diff", "left").stdout


HELLO = """import agentbox
with agentbox.start(image="busybox") as box:
    print(agentbox.__version__, box.exec(["echo", "hello"]).stdout.decode(), end="")"""


def pip(sandbox, *args):
    sandbox.host(sys.executable, "-m", "pip", *args, "--no-index", "--no-build-isolation",
                 env={"PYTHONPATH": str(tool("python-test"))}, timeout=6 * TIMEOUT)


def check_installed(sandbox, target):
    version = sandbox("--version").stdout.split()[1]
    result = sandbox.host(*without_checkout(), sys.executable, "-c", HELLO,
                          env={"PYTHONPATH": str(target)})
    assert result.stdout == f"{version} hello\n"
    assert (target / f"agentbox-{version}.dist-info").is_dir()


@pytest.mark.isolated
def test_the_wheel_carries_the_library(agentbox, sandbox):
    pip(sandbox, "wheel", PYTHON, "-w", sandbox.root,
        f"--config-settings=cmake.define.AGENTBOX_LIBRARY={BUILD / 'libagentbox.so'}")
    [wheel] = sandbox.root.glob("agentbox-*-py3-none-linux_x86_64.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert "agentbox/libagentbox.so.0" in names and "agentbox/py.typed" in names
    pip(sandbox, "install", "--target", sandbox.root / "site", wheel)
    check_installed(sandbox, sandbox.root / "site")


@pytest.mark.slow
@pytest.mark.isolated
def test_pip_builds_it_from_a_git_url(sandbox):
    url = f"git+file://{clone_checkout(sandbox)}#subdirectory=bindings/python"
    pip(sandbox, "install", "--target", sandbox.root / "site", url,
        "--config-settings=cmake.build-type=None")
    check_installed(sandbox, sandbox.root / "site")


def test_any_method_is_called_by_its_name(agentbox, box, sandbox):
    assert agentbox.call("disk_usage", home=sandbox.state).result["kinds"]
    assert agentbox.call("approvals", folder=sandbox.project, home=sandbox.state).result == []
    checked = agentbox.call("check", url="https://a.test/", config={"allow": ["a.test"]},
                            home=sandbox.state)
    assert checked.result["verdict"] == "allow"
    assert box.call("exec", argv=["echo", "hi"]).output == b"hi\n"
    with fails("ENOTSUP", "fork_out"):
        box.call("fork_out")
    with fails("EINVAL", "would wait for input"):
        box.call("write", path="/tmp/file")
    with fails("EINVAL", "would wait for input"):
        box.call("exec", argv=["cat"], stdin=True)
    assert agentbox.methods()["start"]["options"].keys() <= agentbox.Settings.__annotations__.keys()
