"""agentbox.ray on two local nodes, in the network namespace of tests/isolate."""
import json
import sys
import tempfile

import pytest

from bindings import python_environment, tool
from sandbox import SOURCE, TIMEOUT, is_alive, wait_until, write_files

pytestmark = [pytest.mark.slow, pytest.mark.isolated]


def test_tasks_spread_over_nodes_and_a_lost_one_is_retried(sandbox, web):
    sandbox.write({"a.txt": "one\n"})
    notes = sandbox.root / "notes"
    notes.mkdir()
    env = python_environment()
    env["PYTHONPATH"] += f":{tool('ray')}"
    # Even with reporting off, Ray asks cloud metadata services where it runs, unless this file
    # exists. The proxy would catch any such request.
    write_files(sandbox.home, {"ray_bootstrap_config.yaml": "{}"})
    env.update(RAY_USAGE_STATS_ENABLED="0", no_proxy="127.0.0.1,localhost",
               http_proxy=f"http://127.0.0.1:{web.port}",
               RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")  # loopback only, on Linux too
    # A busy host must neither starve the workers nor get them killed.
    env.update(RAY_worker_niceness="0", RAY_memory_monitor_refresh_ms="0",
               RAY_raylet_start_wait_time_s="300")
    # Ray's socket paths must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="ray") as short:
        result = sandbox.host(sys.executable, SOURCE / "tests/e2e/support/ray_driver.py", notes,
                              env={**env, "RAY_TMPDIR": short}, timeout=4 * TIMEOUT)
    assert web.requests == []
    # Ray's own reports of lost workers may come before or after.
    [outcomes] = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    machines = {note.name: note.read_text().split() for note in notes.iterdir()}

    for item in ("a", "lost", "b", "first", "second"):
        outcome = outcomes[item]
        assert (outcome["value"], outcome["changes"], outcome["error"]) == (item, ["a.txt"], None)
        assert outcome["patch"].endswith(f" one\n+{item}\n")
    assert outcomes["first"]["node"] != outcomes["second"]["node"]
    assert outcomes["raises"]["error"] == "ENOENT"
    assert outcomes["doomed"]["error"] == "WorkerCrashedError"
    assert {item for item, pids in machines.items() if len(pids) > 1} == {"lost", "doomed"}
    wait_until(lambda: not any(is_alive(pid) for pids in machines.values() for pid in pids))
    assert (sandbox.project / "a.txt").read_text() == "one\n"
    sandbox.host("git", "apply", input=outcomes["lost"]["patch"])
    assert (sandbox.project / "a.txt").read_text() == "one\nlost\n"
