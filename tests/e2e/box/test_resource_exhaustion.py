"""One box's whole life in a process that runs out of descriptors or memory."""
import pytest

from guarded import SCRIPT, guarded_policy
from sandbox import BUILD

pytestmark = pytest.mark.slow

policy = pytest.fixture(guarded_policy, name="policy")


@pytest.mark.parametrize("resource", ["descriptors", "memory"])
def test_a_starved_library_fails_cleanly(sandbox, policy, resource):
    shared_cache, sandbox.env["AGENTBOX_CACHE"] = sandbox.env["AGENTBOX_CACHE"], f"{sandbox.root}/c"
    sandbox.host("cp", "-a", shared_cache, sandbox.env["AGENTBOX_CACHE"])
    sandbox("run", "--rm", "--image", "busybox", "--", "true")

    def cached():
        return {path: path.stat().st_ino for kind in ("templates/template-*", "kernels/*/*")
                for path in (sandbox.root / "c").glob(kind)}

    before = cached()
    assert sandbox.spawn(BUILD / "tests" / "starved", resource, policy, SCRIPT).wait(2300) == 0
    assert cached().items() >= before.items()
    if resource == "memory":
        assert all((folder / "box.json").exists() for folder in sandbox.state.glob("data/boxes/*"))
