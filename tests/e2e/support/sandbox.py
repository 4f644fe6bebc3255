"""A made-up user of agentbox, with a home, state and project of their own, and servers to reach."""
import http.server
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from pathlib import Path

import pytest

BUILD = Path(os.environ["AGENTBOX_TEST_BUILD"])
SOURCE = Path(__file__).resolve().parents[3]
AGENTBOX = str(BUILD / "agentbox")
VMM = os.environ["AGENTBOX_VMM"]
# Under tests/nested everything takes many times longer.
PATIENCE = max(1, int(os.environ.get("AGENTBOX_HANG_TIMEOUT_MS", 0)) // 60000)
TIMEOUT = 300 * PATIENCE
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
INHERITED = ("PATH", "LANG", "TMPDIR", "AGENTBOX_CACHE", "AGENTBOX_VMM", "AGENTBOX_ACCEL",
             "AGENTBOX_HANG_TIMEOUT_MS")


def wait_until(condition, timeout=120, what="a condition"):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + timeout * PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def need(program, *folders):
    """Its path, in these folders or in PATH. The test is skipped without it."""
    found = shutil.which(program, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    return found or pytest.skip(f"{program} is not installed")


def written_parts(path):
    """A sparse file without its holes."""
    with open(path, "rb", buffering=0) as file:
        end = 0
        while True:
            try:
                start = file.seek(end, os.SEEK_DATA)
            except OSError:
                return
            end = file.seek(start, os.SEEK_HOLE)
            yield os.pread(file.fileno(), end - start, start)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def helpers_of(owner, name=None):
    """Those that have entered their jail, which is when they get their name. All, by default."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            title, _, rest = path.read_text().partition(" (")[2].rpartition(") ")
        except OSError:
            continue
        named = title == name if name else title.startswith("agentbox-")
        if named and rest[0] != "Z" and int(rest.split()[1]) == owner:
            found.append(int(path.parent.name))
    return found


def write_files(folder, files):
    for name, content in files.items():
        path = Path(folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


class Sandbox:
    """Call it to run agentbox in `project`: sandbox("run", "--", "true")."""

    def __init__(self, root):
        self.root = Path(root)
        self.home = self.root / "home"
        self.state = self.root / "state"
        self.project = self.root / "project"
        self.home.mkdir(parents=True)
        self.project.mkdir()
        self.reports = self.root / "sanitizer"
        self.env = {name: os.environ[name] for name in INHERITED if name in os.environ}
        self.env.update(HOME=str(self.home), AGENTBOX_HOME=str(self.state), TERM="xterm")
        # A box's owner has no stderr, so sanitizers report to files, which close() reads.
        self.env["ASAN_OPTIONS"] = f"log_path={self.reports}"
        self.env["UBSAN_OPTIONS"] = f"log_path={self.reports}:print_stacktrace=1"
        self.children = []
        write_files(self.home, {".gitconfig": "[user]\nname = Test\nemail = test@example.test\n"
                                              "[init]\ndefaultBranch = main\n"})

    def host(self, *argv, status=0, input=None, text=True, env=None, cwd=None, timeout=TIMEOUT):
        """Runs a program on the host. Asserts its exit status, unless `status` is None."""
        result = subprocess.run(
            [word if isinstance(word, bytes) else str(word) for word in argv], capture_output=True,
            env={**self.env, **(env or {})}, cwd=cwd or self.project, timeout=timeout,
            **({"stdin": subprocess.DEVNULL} if input is None else {"input": input}),
            **({"encoding": "utf-8", "errors": "surrogateescape"} if text else {}))
        assert status is None or result.returncode == status, (
            f"{argv} gave {result.returncode}\n{result.stdout[-3000:]}\n{result.stderr[-3000:]}")
        return result

    def __call__(self, *args, **options):
        return self.host(AGENTBOX, *args, **options)

    def json(self, verb, *args, **options):
        return json.loads(self(verb, "--json", *args, **options).stdout)

    def spawn(self, *argv, env=None, **options):
        """Starts a program on the host, which close() ends if it is still there."""
        options = {"cwd": self.project, "stdin": subprocess.DEVNULL, **options}
        child = subprocess.Popen([str(word) for word in argv], env={**self.env, **(env or {})},
                                 **options)
        self.children.append(child)
        return child

    def spawn_ready(self, *args):
        """Starts agentbox, and waits for its command to print "ready"."""
        child = self.spawn(AGENTBOX, *args, **PIPES)
        assert child.stdout.readline() == b"ready\n"
        return child

    def preload(self, name):
        """The variables that load the library tests/preload/NAME.c into a program."""
        return {"LD_PRELOAD": str(BUILD / f"tests/lib{name}.so"),
                "ASAN_OPTIONS": self.env["ASAN_OPTIONS"] + ":verify_asan_link_order=0"}

    def names(self, *options):
        return [entry["name"] for entry in self.json("ls", *options)]

    def write(self, files):
        write_files(self.project, files)

    def git(self, *args, **options):
        return self.host("git", *args, **options).stdout

    def commit(self, files, message="Add files"):
        """Writes files into the project and commits them, making it a repository if need be."""
        self.write(files)
        if not (self.project / ".git").exists():
            self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-qm", message)

    def policy(self, source, name="policy.lua"):
        """Writes a policy outside the project, where it needs no trust, and returns its path."""
        write_files(self.root, {name: source})
        return str(self.root / name)

    def start(self, name, *options, **how):
        """Starts a box in the background."""
        self("run", "-d", "--name", name, *options, **how)
        return Box(self, name)

    def close(self):
        for child in self.children:
            child.kill()
            child.wait()
        for folder in self.state.glob("data/boxes/*"):
            self("rm", "--force", folder.name, status=None, cwd=self.root)
        reports = [path.read_text() for path in self.root.glob("sanitizer.*")]
        shutil.rmtree(self.root, ignore_errors=True)
        assert not reports, reports[0]


class Box:
    def __init__(self, sandbox, name):
        self.sandbox = sandbox
        self.name = name
        self.folder = sandbox.state / "data" / "boxes" / name

    def exec(self, *argv, user=None, **options):
        return self.sandbox("exec", *(["--user", user] if user else []), self.name, "--", *argv,
                            **options)

    def sh(self, script, **options):
        return self.exec("sh", "-c", script, **options)

    def inspect(self):
        return self.sandbox.json("inspect", self.name)

    def audit(self, kind=None):
        lines = self.sandbox("audit", self.name, "--json").stdout.splitlines()
        return [record for record in map(json.loads, lines) if kind in (None, record["kind"])]


class WebServer(http.server.ThreadingHTTPServer):
    """Answers every request on loopback with `body`, and keeps (method, path, headers, body)."""

    request_queue_size = 512

    def __init__(self, body=b"hello\n", address=("127.0.0.1", 0)):
        super().__init__(address, _Recorder)
        self.body = body
        self.requests = []
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Recorder(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, self.headers, body))
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.body)))
        self.end_headers()
        self.wfile.write(self.server.body)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *args):
        pass
