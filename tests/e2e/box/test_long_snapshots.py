"""What happens to a command while a snapshot is slow to copy a box's disks."""
import shutil
import time

import pytest

from sandbox import AGENTBOX, PATIENCE, TIMEOUT, wait_until
from unnamed import SMALL

pytestmark = pytest.mark.slow


@pytest.fixture
def hold(sandbox):
    """Copies wait while this folder exists."""
    folder = sandbox.root / "hold"
    sandbox.env.update(sandbox.preload("hold_copy"), HOLD_COPY=str(folder))
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


def spawn_held(sandbox, hold, *args):
    hold.mkdir()
    command = sandbox.spawn(AGENTBOX, *args)
    wait_until((hold / "held").exists, what="the copy to begin")
    return command


def test_killing_a_command_during_a_snapshot_does_not_end_the_box(sandbox, hold):
    hang_seconds = 10 * PATIENCE
    box = sandbox.start("box", *SMALL, env={"AGENTBOX_HANG_TIMEOUT_MS": str(hang_seconds * 1000)})
    command = sandbox.spawn_ready("exec", "box", "--", "sh", "-c", "echo ready; sleep 600")
    snapshot = spawn_held(sandbox, hold, "snapshot", "box")
    command.kill()
    time.sleep(hang_seconds + 2)  # longer than a running guest may take to end a command
    shutil.rmtree(hold)
    assert snapshot.wait(TIMEOUT) == 0
    wait_until(lambda: "sleep 600" not in box.exec("ps").stdout, what="the command's end")
