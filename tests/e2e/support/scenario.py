"""The one scenario that every binding runs against a real VM.

Each binding has a program, in bindings/LANGUAGE/examples, written as its users would write it.
It starts in a project that holds a.txt, with the source of a Lua policy as its one argument. It
takes STEPS in order and prints, and flushes, one line for each: the step's name, a colon and the
values, each after a space, with text trimmed. `sh(S)` is the command ["sh", "-c", S].
"""
import os
import socket
import subprocess

from sandbox import BUILD, TIMEOUT, wait_until

# (name, the values to print, what to do)
STEPS = [
    ("mistake", "EPOLICY", """Start a box with the setting memory = "lots". Print the name of the
        error's code."""),
    ("start", "running", """Start a box with the settings image = "busybox" and workspace =
        {path = "."}, the Lua policy, and a native on_request hook. For the path /late the hook
        allows 50 ms later, with the header X-Hook set to "late". For /no it denies. For /raise it
        raises, throws or panics. It leaves other paths to the rules. Print inspect's state."""),
    ("exec", "3 out err", """Run sh("echo out; echo err >&2; exit 3"). Print status, stdout and
        stderr."""),
    ("stdin", "1048576", """Run ["cat"] with 1 MiB of input. Print the length of stdout."""),
    ("stream", "got ping 0", """Start sh("echo ready; read x; echo got $x") with streams. Only once
        "ready\\n" has come, write "ping\\n". Print the rest of stdout, and the status."""),
    ("deadline", "124 deadline", """Run ["sleep", "600"] with a timeout of 100 ms. Print status and
        ended."""),
    ("file", "00ff0a", """Write the bytes 00 ff 0a to /tmp/bytes, and read the file. Print it in
        hexadecimal."""),
    ("missing", "ENOENT", """Read the file "missing". Print the name of the error's code."""),
    ("policy", "rules late", """Run sh("for p in rules late no raise lua; do wget -qO /dev/null
        http://docs.test/$p && echo -n $p ''; done"). Print stdout."""),
    ("port", None, """Publish "0:8000". Print the host's port."""),
    ("served", "0", """Run ["nc", "-l", "-p", "8000", "-e", "echo", "pong"], which the driver
        connects to. Print the status."""),
    ("changes", "modified a.txt added b.txt", """Run sh("echo two >>a.txt; echo new >b.txt"), and
        freeze the changes. Print each one's change and path."""),
    ("patch", "+two +new", """Write late.txt, which is not in the frozen set. Print the lines of the
        set's patch that start with one "+"."""),
    ("export", "a.txt b.txt", """Export the set. Print the paths that were applied."""),
    ("restore", "before", """Write "before" to /tmp/state, take the snapshot "s", write "after" to
        it, and restore "s" with the option force. Print the file."""),
    ("fork", "forked before", """Fork the box, and write "forked" to the fork's /tmp/state. Print
        the fork's file and the box's, and close the fork."""),
    ("closed", "ESTALE", """Let the box's scope end, then run ["true"] in it. Print the name of the
        error's code. Where that would not compile, print the name all the same."""),
]

POLICY = """return {
  allow = { "docs.test:80=127.0.0.1:%d" },
  on_request = function(r) if r.path == "/lua" then return "deny", "Lua says no" end end,
}"""


def host_environment():
    """What a program that was built without the sanitizers needs to load this build's library."""
    if "AGENTBOX_SANITIZE:BOOL=ON" not in (BUILD / "CMakeCache.txt").read_text():
        return {}
    needed = subprocess.check_output(["ldd", BUILD / "libagentbox.so"], text=True).split()
    return {"LD_PRELOAD": next(word for word in needed if "/libasan" in word),
            "ASAN_OPTIONS": "detect_leaks=0"}


def _pong(port):
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=TIMEOUT) as connection:
            return connection.makefile("rb").readline() == b"pong\n"
    except ConnectionError:
        return False


def run_scenario(sandbox, web, *argv, env=None):
    """Runs the program `argv`, and checks what it prints and what it does to the host."""
    sandbox.write({"a.txt": "one\n"})
    errors = sandbox.root / "scenario.stderr"
    with errors.open("wb") as stderr:
        program = sandbox.spawn("timeout", TIMEOUT, *argv, POLICY % web.port, text=True,
                                env={**host_environment(), **(env or {})},
                                stdout=subprocess.PIPE, stderr=stderr)
    for name, expected, _ in STEPS:
        line = program.stdout.readline().rstrip("\n")
        if name == "port" and line.startswith("port: "):
            port = int(line.split()[1])
            wait_until(lambda port=port: _pong(port), what="the published port")
        else:
            assert line == f"{name}: {expected}", errors.read_text()
    assert (program.stdout.read(), program.wait()) == ("", 0), errors.read_text()

    assert [(path, headers["X-Hook"]) for _, path, headers, _ in web.requests] == [
        ("/rules", None), ("/late", "late")]
    assert sorted(os.listdir(sandbox.project)) == ["a.txt", "b.txt"]
    assert (sandbox.project / "a.txt").read_text() == "one\ntwo\n"
    assert sandbox.json("ls") == []
