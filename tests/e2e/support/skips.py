"""A pytest plugin that fails a skipped test in CI, unless the skip is declared as expected.

Use these functions where a test cannot apply, as with Go under the sanitizers. Use pytest's own
where something is only missing from the machine: CI must have it.
"""
import os

import pytest

EXPECTED = "expected: "


def expected_skip(reason):
    __tracebackhide__ = True
    pytest.skip(EXPECTED + reason)


def expected_skip_if(condition, reason):
    return pytest.mark.skipif(condition, reason=EXPECTED + reason)


def _fail_unexpected_skip(report):
    if os.environ.get("CI") != "true" or not report.skipped or hasattr(report, "wasxfail"):
        return
    path, line, reason = report.longrepr
    reason = reason.removeprefix("Skipped: ")
    if not reason.startswith(EXPECTED):
        report.outcome = "failed"
        report.longrepr = f"{path}:{line}: CI must run this test, but it was skipped: {reason}"


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    _fail_unexpected_skip((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    _fail_unexpected_skip((yield).get_result())
