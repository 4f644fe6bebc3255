"""examples/harness.py against a mock model."""
import json
import sys

import pytest

from bindings import python_environment
from chat_model import ChatModel
from sandbox import SOURCE

KEY = "made-up-model-key"
CALLS = ['{"command": "cat answer; env"}', "{not json",
         '{"command": "echo 42 >answer; echo exit >.envrc"}']


@pytest.fixture
def model():
    with ChatModel(CALLS, "Done.") as server:
        yield server


def run(sandbox, model, test, **options):
    sandbox.write({"answer": "41\n"})
    env = {**python_environment(), "MODEL_URL": model.url,
           "MODEL_NAME": "mock", "MODEL_KEY": KEY}
    return sandbox.host(sys.executable, SOURCE / "examples/harness.py", "Fix the answer", test,
                        env=env, **options)


def test_it_exports_what_passes_but_not_what_is_risky(sandbox, model):
    result = run(sandbox, model, "grep -q 42 answer")
    assert result.stdout.startswith("exported answer\nheld back .envrc")
    assert (sandbox.project / "answer").read_text() == "42\n"
    assert not (sandbox.project / ".envrc").exists()
    headers, request = model.requests[-1]
    read, wrong, _ = [each["content"] for each in request["messages"] if each["role"] == "tool"]
    assert read.startswith("status 0\n41\n") and "PATH=" in read and "failed" in wrong
    assert headers["Authorization"] == f"Bearer {KEY}" and KEY not in json.dumps(request)


@pytest.mark.slow
def test_it_prints_what_fails_as_a_patch(sandbox, model):
    assert "-41\n+42\n" in run(sandbox, model, "false", status=1).stdout
    assert (sandbox.project / "answer").read_text() == "41\n"
