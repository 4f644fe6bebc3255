"""examples/harness.py against a mock model."""
import json
import sys

import pytest

from bindings import python_environment
from sandbox import SOURCE, WebServer

KEY = "made-up-model-key"
CALLS = ['{"command": "cat answer; env"}', "{not json",
         '{"command": "echo 42 >answer; echo exit >.envrc"}']


class Model(WebServer):
    """Makes CALLS in turn, and then says that it is done."""

    @property
    def body(self):
        turn = len(self.requests) - 1
        message = {"role": "assistant", "content": "Done."}
        if turn < len(CALLS):
            message["tool_calls"] = [{"id": f"call{turn}", "type": "function",
                                      "function": {"name": "shell", "arguments": CALLS[turn]}}]
        return json.dumps({"choices": [{"message": message}]}).encode()

    @body.setter
    def body(self, _):
        pass


@pytest.fixture
def model():
    server = Model()
    yield server
    server.close()


def run(sandbox, model, test, **options):
    sandbox.write({"answer": "41\n"})
    env = {**python_environment(), "MODEL_URL": f"http://127.0.0.1:{model.port}/v1",
           "MODEL_NAME": "mock", "MODEL_KEY": KEY}
    return sandbox.host(sys.executable, SOURCE / "examples/harness.py", "Fix the answer", test,
                        env=env, **options)


def test_it_exports_what_passes_but_not_what_is_risky(sandbox, model):
    result = run(sandbox, model, "grep -q 42 answer")
    assert result.stdout.startswith("exported answer\nheld back .envrc")
    assert (sandbox.project / "answer").read_text() == "42\n"
    assert not (sandbox.project / ".envrc").exists()
    _, _, headers, body = model.requests[-1]
    read, wrong, _ = [each["content"] for each in json.loads(body)["messages"]
                      if each["role"] == "tool"]
    assert read.startswith("status 0\n41\n") and "PATH=" in read and "failed" in wrong
    assert headers["Authorization"] == f"Bearer {KEY}" and KEY.encode() not in body


@pytest.mark.slow
def test_it_prints_what_fails_as_a_patch(sandbox, model):
    assert "-41\n+42\n" in run(sandbox, model, "false", status=1).stdout
    assert (sandbox.project / "answer").read_text() == "41\n"
