"""What each release stored still opens. stored_state.py makes the fixtures."""
import pytest

from sandbox import SOURCE
from stored_state import PinnedSandbox

FIXTURES = SOURCE / "tests" / "fixtures"


@pytest.fixture
def stored(request, tmp_path):
    sandbox = PinnedSandbox(tmp_path / "root")
    sandbox.host("tar", "-xf", FIXTURES / f"{request.param}.tar.zst", "-C", "/srv")
    yield sandbox
    sandbox.close()


@pytest.mark.isolated
@pytest.mark.parametrize("stored", ["0.1"], indirect=True)
def test_everything_that_a_release_stored_opens(stored):
    for host in "mine.test", "saved.test":
        stored("check", f"https://{host}/")
    stored("check", "https://other.test/", status=1)
    assert [login["hosts"] for login in stored.json("login")] == [["api.test"]]
    assert [volume["name"] for volume in stored.json("volumes")] == ["data"]
    assert stored("run", "--rm", "--image", "tiny", "--", "/greeting", status=126).stdout == ""

    assert [(box["name"], box["state"]) for box in stored.json("ls")] == [("kept", "stopped")]
    assert stored("logs", "kept").stdout == "printed\n"
    stored("wait", "kept", status=3)
    assert "exported" in stored("audit", "kept").stdout
    assert "unexported" in stored("rm", "kept", status=125).stderr
    stored("export", "kept", "--yes")
    assert (stored.project / "unexported").read_text() == "new\n"

    stored("restore", "kept", "early")
    script = 'test "$KEY" = "$(cat ~/placeholder)" && cat exported unexported /data/file'
    assert stored("exec", "kept", "--", "sh", "-c", script).stdout == "new\nold\nvolume\n"
    stored("stop", "kept")
    stored("undo")
    stored("undo")
    assert stored.git("status", "--short") == ""
