"""The Node binding."""
import json
import shutil
import subprocess

import pytest

from bindings import NODE, without_checkout
from sandbox import SOURCE, write_files
from scenario import host_environment, run_scenario
from skips import expected_skip


@pytest.fixture(autouse=True, scope="module")
def _needs_node():
    if host_environment():
        expected_skip("the addon is not built with sanitizers")
    if not (NODE / "agentbox.node").exists() or not shutil.which("node"):
        pytest.skip("needs Node with its headers")
    if int(subprocess.check_output(["node", "-v"])[1:].split(b".")[0]) < 20:
        pytest.skip("needs Node 20 or newer")


def program(sandbox, source):
    """A file beside a link to the package."""
    (sandbox.root / "node_modules").mkdir(exist_ok=True)
    (sandbox.root / "node_modules/agentbox").symlink_to(NODE)
    write_files(sandbox.root, {"main.mjs": source})
    return sandbox.root / "main.mjs"


def test_scenario(sandbox, web):
    source = (SOURCE / "bindings/node/examples/scenario.js").read_text()
    run_scenario(sandbox, web, "node", program(sandbox, source))


def test_behaviour(sandbox):
    """Runs the tests of node_binding.mjs."""
    source = (SOURCE / "tests/e2e/support/node_binding.mjs").read_text()
    result = sandbox.host("node", "--test-reporter=tap", program(sandbox, source), status=None)
    assert result.returncode == 0 and "# fail 0" in result.stdout, result.stdout + result.stderr
    assert sandbox.json("ls") == []


LEAVER = """
    const { start } = await import("agentbox");
    const box = await start({ image: "busybox", workspace: ".", name: "left" });
    await box.write("new.txt", "kept");"""


@pytest.mark.parametrize("source", [
    LEAVER,
    pytest.param(LEAVER + "box.spawn('yes'); process.exit();", marks=pytest.mark.slow),
    """import { Worker, isMainThread, parentPort } from "node:worker_threads";
    if (isMainThread) {
      const worker = new Worker(new URL(import.meta.url));
      worker.once("message", () => worker.terminate());
    } else {""" + LEAVER + """
      box.spawn("yes").stdout.on("data", () => parentPort.postMessage("busy"));
    }""",
], ids=["return", "exit", "worker"])
def test_a_box_that_is_left_open_is_stopped_cleanly(sandbox, source):
    sandbox.write({"a.txt": "one\n"})
    assert sandbox.host("node", program(sandbox, source)).stderr == ""
    assert sandbox.json("inspect", "left")["ended"] == "stopped"
    assert "+kept" in sandbox("diff", "left").stdout


def test_the_library_gets_its_own_dependencies_and_the_programs_allocator(sandbox):
    main = program(sandbox, """import { start } from "agentbox";
        const box = await start({ image: "busybox", secrets: { KEY: { hosts: ["api.test"],
          from: { command: ["sh", "-c", "echo $MADE_UP | tee seen"] } } } });
        await box.close();""")
    log = sandbox.root / "bindings"
    sandbox.host("node", main, env={
        "LD_PRELOAD": "libjemalloc.so.2", "LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": str(log),
        "MADE_UP": "made-up-value-0123456789"})
    assert (sandbox.project / "seen").read_text() == "made-up-value-0123456789\n"
    lines = [line for path in sandbox.root.glob("bindings.*")
             for line in path.read_text().splitlines() if "agentbox.node [0] to " in line]
    if not any("libjemalloc" in path.read_text() for path in sandbox.root.glob("bindings.*")):
        pytest.skip("libjemalloc2 is not installed")
    for symbol, library in {"uv_run": "libuv", "inflate": "libz", "malloc": "agentbox.node",
                            "nghttp2_session_del": "libnghttp2"}.items():
        found = [line.split(" to ")[1] for line in lines if f"`{symbol}'" in line]
        assert found and all(library in each for each in found), (symbol, found)


@pytest.mark.isolated
def test_the_tarball_installs_and_runs_without_the_checkout(sandbox):
    def npm(*args):
        return sandbox.host("npm", *args, "--offline", "--no-audit", "--no-fund",
                            "--no-update-notifier").stdout

    [packed] = json.loads(npm("pack", NODE, "--json", "--pack-destination", sandbox.root))
    sandbox.write({"package.json": "{}", "hello.mjs": """import { start, version } from "agentbox";
        const box = await start({ image: "busybox" });
        console.log(version, (await box.exec(["echo", "-n", "hello"])).stdout);"""})
    npm("install", sandbox.root / packed["filename"])
    assert (sandbox.project / "node_modules/agentbox/index.d.ts").exists()
    result = sandbox.host(*without_checkout(), "node", "hello.mjs")
    assert result.stdout == f"{packed['version']} hello\n"
    assert packed["version"] in sandbox("--version").stdout
