"""Fixtures for tests that boot real VMs. Run them with tests/e2e/run."""
import os

import pytest

from http_peers import Authority, Origin
from peers import Resolver
from sandbox import VMM, Sandbox, WebServer
from skips import expected_skip


def pytest_addoption(parser):
    parser.addoption("--soak-minutes", type=float, default=1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("isolated") and "AGENTBOX_TEST_ISOLATED" not in os.environ:
        pytest.skip("this kernel allows the tests no namespaces of their own")
    if item.get_closest_marker("qemu") and VMM != "qemu":
        expected_skip("only QEMU does this")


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


@pytest.fixture
def resolver():
    with Resolver() as server:
        yield server


@pytest.fixture(scope="module")
def authority(module_sandbox):
    return Authority(module_sandbox)


@pytest.fixture(scope="module")
def shared_origin(module_sandbox, authority):
    return Origin(module_sandbox, authority)


@pytest.fixture
def origin(shared_origin):
    """The module's, with no request seen yet."""
    shared_origin.seen()
    return shared_origin
