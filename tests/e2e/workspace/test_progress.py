"""What the user is told while the workspace is being copied."""
import fcntl
import subprocess

import pytest

from sandbox import AGENTBOX

pytestmark = pytest.mark.slow


def test_a_copy_that_takes_long_reports_progress(sandbox):
    sandbox.write({"a": "1\n"})
    sandbox("undo", status=1)  # makes the journal, whose lock then delays the copy
    script = sandbox.policy("""io.stdout:setvbuf("line")
        require("agentbox.api").report_to(function(kind, value)
          if value then print(kind, value.what or value.text) end
        end)
        require("agentbox").start { image = "busybox", workspace = { path = "%s" } }:close()
        """ % sandbox.project, "script.lua")
    with open(next(sandbox.state.glob("data/journals/*/lock"))) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        child = sandbox.spawn(AGENTBOX, script, stdout=subprocess.PIPE, text=True)
        assert any("waiting for another export" in line for line in child.stdout)
    assert "progress\tlooking through the workspace" in child.stdout.read()
    assert child.wait(60) == 0
