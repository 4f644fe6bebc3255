"""The Go binding, under the race detector. tests/bindings builds its programs."""

from sandbox import BUILD
from scenario import host_environment, run_scenario
from skips import expected_skip_if

PROGRAMS = BUILD / "tests/go"
ENV = {"LD_LIBRARY_PATH": str(BUILD)}

pytestmark = expected_skip_if(bool(host_environment()),
                              "the race detector cannot share a process with ASan")


def test_scenario(sandbox, web):
    run_scenario(sandbox, web, PROGRAMS / "scenario", env=ENV)


def test_api(sandbox, web):
    rule = f"docs.test:80=127.0.0.1:{web.port}"
    sandbox.host(PROGRAMS / "api", env={**ENV, "DOCS_RULE": rule})
    assert [path for _, path, _, _ in web.requests] == ["/fine"]
    assert sandbox.json("ls") == []
