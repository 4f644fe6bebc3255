"""One box's whole life with a guest that breaks the protocol."""
import json

import pytest

from guarded import SCRIPT, guarded_policy
from sandbox import BUILD

pytestmark = pytest.mark.slow

policy = pytest.fixture(guarded_policy, name="policy")


def test_a_guest_that_lies_floods_stalls_and_reorders_harms_only_its_own_box(sandbox, policy):
    result = sandbox.host(BUILD / "tests" / "hostile", policy, SCRIPT, 0, 23, timeout=2300)
    lives = [json.loads(line) for line in result.stdout.splitlines()]
    assert len(lives) == 24 and all(life["misbehaved"] for life in lives)
    assert any(life["failed_steps"] for life in lives)
    if "sanitize" not in (BUILD / "compile_commands.json").read_text():
        assert lives[-1]["peak_kb"] < 128 * 1024
