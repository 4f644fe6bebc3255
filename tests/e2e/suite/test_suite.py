"""The checks that keep the test suite itself honest. No VM runs."""
import re
import runpy
import sys

import pytest

from sandbox import SOURCE

E2E = SOURCE / "tests/e2e"
GUARDS = runpy.run_path(str(SOURCE / "tests/guards.py"))["GUARDS"]


@pytest.mark.parametrize("guard", GUARDS, ids=lambda guard: guard.promise)
def test_a_guards_mutation_applies_and_its_test_exists(guard):
    assert (SOURCE / "lib" / guard.file).read_text().count(guard.text) == 1
    file, name = guard.test.partition("[")[0].split("::")
    assert f"\ndef {name}(" in (E2E / file).read_text()


def test_no_file_imports_a_test_file():
    assert not [path.name for path in (SOURCE / "tests").rglob("*.py")
                if re.search(r"^\s*(from|import) (\w+\.)*test_", path.read_text(), re.M)]


@pytest.mark.parametrize("source, fails_in_ci", [
    ("def test(): pytest.skip('no tool')", True),
    ("@pytest.mark.skipif(True, reason='no tool')\ndef test(): pass", True),
    ("pytest.importorskip('no_such_module')", True),
    ("def test(): skips.expected_skip('no use')", False),
    ("@skips.expected_skip_if(True, 'no use')\ndef test(): pass", False),
], ids=["call", "mark", "module", "expected call", "expected mark"])
def test_ci_fails_a_skip_that_is_not_expected(sandbox, source, fails_in_ci):
    sandbox.write({"test_skipped.py": f"import pytest, skips\n{source}\n"})
    result = sandbox.host(
        sys.executable, "-B", "-m", "pytest", "-c", E2E / "pytest.ini", "--rootdir", ".",
        "test_skipped.py", env={"CI": "true", "PYTHONPATH": str(E2E / "support")}, status=None)
    assert (result.returncode != 0) == fails_in_ci, result.stdout
    assert ("CI must run this test" if fails_in_ci else "1 skipped") in result.stdout


@pytest.mark.parametrize("script, ci, status", [
    ("echo '[       OK ] a'", "true", 0), ("echo '[  SKIPPED ] a'", "true", 1),
    ("echo '[  SKIPPED ] a'", "", 0), ("exit 3", "true", 3)])
def test_ci_fails_a_skipped_unit_test(sandbox, script, ci, status):
    sandbox.host(SOURCE / "tests/unit/run", "/bin/sh", "-c", script, env={"CI": ci}, status=status)
