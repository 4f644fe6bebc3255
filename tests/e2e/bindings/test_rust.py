"""The Rust binding. tests/bindings builds its programs."""
import re

from sandbox import BUILD, SOURCE
from scenario import host_environment, run_scenario

PROGRAMS = BUILD / "tests/rust"
ENV = {"LD_LIBRARY_PATH": str(BUILD), **host_environment()}


def test_scenario(sandbox, web):
    run_scenario(sandbox, web, PROGRAMS / "scenario", env=ENV)


def test_api(sandbox, web):
    rule = f"docs.test:80=127.0.0.1:{web.port}"
    sandbox.host(PROGRAMS / "api", "--test-threads=1", env={**ENV, "DOCS_RULE": rule})
    assert [path for _, path, _, _ in web.requests] == ["/fine"]
    assert sandbox.json("ls") == []


def test_declarations_match_the_header():
    """No compiler sees both, so this compares constants and numbers of arguments."""
    def declared(text):
        constants = re.findall(r"(ABX_\w+)(?:: \w+)? = (-?\d+)", text)
        functions = re.findall(r"(?:ABX_API [^;(]*?|pub fn )(abx_\w+)\(([^)]*)\)", text)
        counts = [(name, 0 if words == "void" else len(re.findall(r"\w[^,]*", words)))
                  for name, words in functions]
        return {*constants, *counts}

    ours = declared((SOURCE / "bindings/rust/src/sys.rs").read_text())
    assert len(ours) > 65
    assert ours - declared((SOURCE / "include/agentbox.h").read_text()) == set()
