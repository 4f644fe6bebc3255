"""The recipes of docs/images.md for tools that are installed in the user's home."""
import shutil
import sys

import pytest
from http_peers import need
from sandbox import write_files

pytestmark = pytest.mark.slow


def install(folder, scripts):
    write_files(folder, scripts)
    for name in scripts:
        (folder / name).chmod(0o755)


def run(sandbox, policy, script, **options):
    return sandbox("run", "--rm", "--cpus", "1", "--policy", sandbox.policy(policy), "--",
                   "sh", "-c", script, **options).stdout


def test_nvm_keeps_the_version_in_use(sandbox):
    """The fixture has nvm's layout: npm is a link to a script that finds node on the PATH."""
    versions = sandbox.home / ".nvm/versions/node"
    for version in ("v20.0.0", "v22.0.0"):
        install(versions / version, {"bin/node": f'#!/bin/sh\necho {version} "${{1##*/}}"\n',
                                     "lib/node_modules/npm/cli.js": "#!/usr/bin/env node\n"})
        (versions / version / "bin/npm").symlink_to("../lib/node_modules/npm/cli.js")
    env = {"PATH": f"{versions}/v22.0.0/bin:{sandbox.env['PATH']}"}
    assert run(sandbox, 'return { tools = { "~/.nvm" } }', "npm", env=env) == "v22.0.0 npm\n"


def test_pyenv_shims_follow_the_project(sandbox):
    """As pyenv's own, the shim names its root by its absolute path."""
    root = sandbox.home / ".pyenv"
    install(root, {
        "shims/python": f'#!/bin/sh\nexec {root}/libexec/pyenv exec python "$@"\n',
        "libexec/pyenv": f'#!/bin/sh\nexec {root}/versions/$(cat .python-version)/bin/$2\n',
        "versions/3.12.1/bin/python": "#!/bin/sh\necho 3.12.1\n"})
    sandbox.write({".python-version": "3.12.1\n"})
    env = {"PATH": f"{root}/shims:{sandbox.env['PATH']}"}
    assert run(sandbox, 'return { tools = { "~/.pyenv" } }', "python", env=env) == "3.12.1\n"


def test_a_virtualenv_brings_its_packages(sandbox):
    venv = sandbox.home / "venvs/app"
    sandbox.host(sys.executable, "-m", "venv", "--without-pip", venv)
    [packages] = venv.glob("lib/python*/site-packages")
    write_files(packages, {"installed.py": "import sys; print(sys.prefix)"})
    assert run(sandbox, 'return { tools = { "~/venvs/app" } }',
               "python -c 'import installed'") == f"{venv}\n"


NIX_POLICY = """return {
  mounts = { ["/host/nix"] = "%s" },
  volumes = { ["/nix"] = "nix" },
  env = { NIX_REMOTE = "local", NIX_BUILD_SHELL = "/bin/bash",
          NIX_CONFIG = "substituters = file:///host/nix?trusted=1\\nsandbox = false\\n"
            .. "build-users-group =\\nexperimental-features = nix-command flakes" },
}"""
SHELL_NIX = """derivation {
  name = "shell"; system = builtins.currentSystem; builder = "/bin/sh";
  tool = builtins.storePath "%s";
}"""
# Stands in for nixpkgs, where `nix develop` looks for an interactive bash.
NIXPKGS = "{ outputs = _: { }; }"
FLAKE_NIX = """{
  inputs.nixpkgs.url = "path:/workspace/nixpkgs";
  outputs = _: { devShells.x86_64-linux.default = derivation {
    name = "shell"; system = "x86_64-linux"; builder = "/bin/bash"; outputs = [ "out" ];
    tool = builtins.storePath "%s";
  }; };
}"""


@pytest.fixture
def nix_store(sandbox):
    """A store of the test's own in ROOT/nix, with one program. Gives ROOT and that path."""
    need("nix-store")
    root = sandbox.root / "nix-root"
    install(sandbox.root / "hello", {"bin/hello": "#!/bin/sh\necho from the store\n"})
    yield root, sandbox.host("nix-store", "--store", root, "--add",
                             sandbox.root / "hello").stdout.strip()
    sandbox.host("chmod", "-R", "u+w", root)
    shutil.rmtree(root)


def test_programs_of_a_nix_store_run(sandbox, nix_store):
    root, path = nix_store
    policy = f'return {{ mounts = {{ ["/nix/store"] = "{root}/nix/store" }} }}'
    assert run(sandbox, policy, f"{path}/bin/hello") == "from the store\n"


def test_nix_shell_and_nix_develop_take_what_they_need_from_the_host(sandbox, nix_store):
    root, path = nix_store
    cache = sandbox.home / "nix-cache"
    sandbox.host("nix", "--extra-experimental-features", "nix-command", "copy", "--from", root,
                 "--no-check-sigs", "--to", f"file://{cache}?compression=none", path)
    sandbox.write({"shell.nix": SHELL_NIX % path, "flake.nix": FLAKE_NIX % path,
                   "nixpkgs/flake.nix": NIXPKGS})
    script = """nix-shell --run '$tool/bin/hello' &&
                nix develop --impure --command sh -c '$tool/bin/hello'"""
    assert run(sandbox, NIX_POLICY % cache, script, timeout=600) == "from the store\n" * 2
