"""Fixtures for tests that boot real VMs. Run them with tests/e2e/run."""
import os

import pytest

from sandbox import VMM, Sandbox, WebServer


def pytest_addoption(parser):
    parser.addoption("--soak-minutes", type=float, default=1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("isolated") and "AGENTBOX_TEST_ISOLATED" not in os.environ:
        pytest.skip("this kernel allows the tests no namespaces of their own")
    if item.get_closest_marker("qemu") and VMM != "qemu":
        pytest.skip("only QEMU does this")


def _sandbox(tmp_path_factory):
    made = Sandbox(tmp_path_factory.mktemp("s"))
    yield made
    made.close()


sandbox = pytest.fixture(_sandbox, name="sandbox")
module_sandbox = pytest.fixture(_sandbox, name="module_sandbox", scope="module")


@pytest.fixture
def web():
    server = WebServer()
    yield server
    server.close()
