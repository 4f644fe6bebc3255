"""Where the Python and Node packages are, and how to use an installed one as a stranger would."""
import pytest

from sandbox import BUILD, SOURCE
from scenario import host_environment

PYTHON = SOURCE / "bindings" / "python"
NODE = BUILD / "node"


def tool(name):
    folder = SOURCE / "build-tools" / name
    if not folder.is_dir():
        pytest.skip(f"build-tools/{name} is missing; ./dev test --all fetches it")
    return folder


def python_environment():
    """For a Python that imports the package from the source tree."""
    return {"PYTHONPATH": str(PYTHON), "PYTHONDONTWRITEBYTECODE": "1",
            "LD_LIBRARY_PATH": str(BUILD), **host_environment()}


def without_checkout():
    """The start of a command that sees neither the source tree nor the build tree."""
    return ["unshare", "--user", "--map-current-user", "--keep-caps", "--mount", "sh", "-ec",
            'mount -t tmpfs none "$1"; mount -t tmpfs none "$2"; shift 2; '
            'exec setpriv --inh-caps=-all --ambient-caps=-all "$@"', "sh", BUILD, SOURCE]


def clone_checkout(sandbox):
    """A new repository of the source tree as it is now."""
    repository = sandbox.root / "repository"
    sandbox.git("init", "-q", repository)
    sandbox.git("--git-dir", repository / ".git", "--work-tree", SOURCE, "add", "-A", cwd=SOURCE)
    sandbox.git("commit", "-qm", "Import", cwd=repository)
    return repository
