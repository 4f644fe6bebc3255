"""The recipes of docs/guides/recipes.md for tools that are installed in the user's home."""
import shutil
import sys
from pathlib import Path

import pytest
from sandbox import SOURCE, need, write_files

pytestmark = pytest.mark.slow


def install(folder, scripts):
    write_files(folder, scripts)
    for name in scripts:
        (folder / name).chmod(0o755)


def run(sandbox, policy, script, **options):
    return sandbox("run", "--rm", "--cpus", "1", "--policy", sandbox.policy(policy), "--",
                   "sh", "-c", script, **options).stdout


def real_tool(name):
    folder = SOURCE / "build-tools" / name
    if not folder.exists():
        pytest.skip(f"{name} is not in build-tools; ./dev test --all copies yours, if you have it")
    return folder


def test_nvm_keeps_the_version_in_use_and_switches_in_the_box(sandbox):
    """The host's node and npm stand as the versions that nvm would download."""
    root = sandbox.home / ".nvm"
    shutil.copytree(real_tool("nvm"), root)
    for version in ("v20.0.0", "v22.0.0"):
        folder = root / "versions/node" / version
        shutil.copytree(Path(need("npm")).resolve().parents[1], folder / "lib/node_modules/npm",
                        ignore_dangling_symlinks=True)
        (folder / "bin").mkdir()
        shutil.copy(need("node"), folder / "bin/node")
        (folder / "bin/npm").symlink_to("../lib/node_modules/npm/bin/npm-cli.js")
    path = sandbox.host("bash", "-c", ". ~/.nvm/nvm.sh && nvm use --silent 20 && echo $PATH").stdout
    sandbox.write({".nvmrc": "22\n"})
    script = """npm prefix -g && bash -c '. $NVM_DIR/nvm.sh --no-use && nvm use --silent &&
                                          node -p process.execPath'"""
    shown = run(sandbox, 'return { tools = { "~/.nvm" } }', script, env={"PATH": path.strip()})
    assert shown == f"{root}/versions/node/v20.0.0\n{root}/versions/node/v22.0.0/bin/node\n"


def test_nvm_is_found_where_the_host_says(sandbox):
    root = sandbox.home / ".config/nvm"
    root.mkdir(parents=True)
    env = {"NVM_DIR": str(root), "PYENV_ROOT": str(sandbox.home / ".pyenv"), "PYENV_VERSION": "3"}
    assert run(sandbox, 'return { tools = { "~/.config/nvm" } }',
               "echo $NVM_DIR $PYENV_ROOT $PYENV_VERSION", env=env) == f"{root}\n"


def test_pyenv_follows_the_shell_and_then_the_project(sandbox):
    """Virtualenvs of the host's Python stand as the versions that pyenv would compile."""
    root = sandbox.home / ".pyenv"
    shutil.copytree(real_tool("pyenv"), root, symlinks=True)
    for version in ("3.1.0", "3.2.0"):
        sandbox.host(sys.executable, "-m", "venv", "--without-pip", root / "versions" / version)
    env = {"PATH": f"{root}/shims:{root}/libexec:{sandbox.env['PATH']}", "PYENV_VERSION": "3.1.0"}
    sandbox.host(root / "libexec/pyenv", "rehash", env=env)
    sandbox.write({".python-version": "3.2.0\n"})
    script = """python -c 'import sys; print(sys.prefix)' && unset PYENV_VERSION &&
                python -c 'import sys; print(sys.prefix)' && pyenv versions --bare"""
    shown = run(sandbox, 'return { tools = { "~/.pyenv" } }', script, env=env)
    assert shown.split() == [f"{root}/versions/3.1.0", f"{root}/versions/3.2.0", "3.1.0", "3.2.0"]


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
