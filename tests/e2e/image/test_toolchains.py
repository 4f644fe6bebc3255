"""The programs on the user's PATH outside /usr, which a box gets by default."""
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from sandbox import need, write_files

PASSWORD = "made-up-password-4711"
TOKEN = "ghp_" + "aB3dE5fG7h" * 3 + "J9kL1m"


def install(folder, scripts):
    write_files(folder, {name: text if text.startswith("#!") else f"#!/bin/sh\n{text}\n"
                         for name, text in scripts.items()})
    for name in scripts:
        (folder / name).chmod(0o755)


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def with_path(sandbox, *folders):
    sandbox.env["PATH"] = ":".join([*map(str, folders), sandbox.env["PATH"]])


def in_box(sandbox, script, *options):
    return sandbox("run", "--rm", "--offline", *options, "--", "sh", "-c", script).stdout


def furnish(sandbox):
    """A home with a tool of each shape, and private things beside each."""
    home = sandbox.home
    node, venv = home / ".nvm/versions/node/v20.0.0", home / ".local/share/pipx/venvs/lint"
    python = home / ".local/share/uv/python/cpython-3.99.1"
    install(home, {
        "bin/mine": "echo mine", "bin/deploy": f"export DB_PASSWORD={PASSWORD}\necho deployed",
        "bin/publish": f"echo {TOKEN}",
        ".nvm/versions/node/v20.0.0/lib/node_modules/fmt/cli.js": "echo fmt",
        ".local/share/uv/python/cpython-3.99.1/bin/python3": '#!/bin/sh\necho "python for $1"',
        ".local/share/pipx/venvs/lint/bin/lint": f'exec {venv}/bin/python lint',
        "apps/kit/bin/kit": 'cat "$(dirname "$0")/../lib/data"',
        "conda/bin/solver": "echo solver", "conda/envs/ml/bin/train": "echo train",
        "brew/Cellar/jo/1.9/bin/jo": "echo jo", "src/other/bin/other": "echo other",
        "src/multi/multi": 'basename "$0"'})
    write_files(home, {
        "apps/kit/lib/data": "kit\n", ".nvm/nvm.sh": "", f"{venv}/pyvenv.cfg": "",
        "conda/conda-meta/history": "", "conda/envs/ml/conda-meta/history": "",
        **dict.fromkeys([
            "diary", "bin/notes.txt", ".local/share/keyrings/login", ".local/state/history",
            f"{node}/etc/npmrc", f"{venv}/pip.conf", f"{venv}/pipx_metadata.json", "conda/.condarc",
            "conda/envs/ml/conda-meta/state", "conda/envs/ml/etc/conda/activate.d/env_vars.sh",
            "conda/pkgs/urls.txt", "brew/etc/redis.conf", "brew/var/db", "apps/kit/config",
            "src/other/.git/HEAD", "src/other/lib/source.c", "src/multi/notes"], PASSWORD)})
    link(node / "bin/fmt-js", "../lib/node_modules/fmt/cli.js")
    link(python.with_name("cpython-3.99"), python)
    link(venv / "bin/python", python.with_name("cpython-3.99") / "bin/python3")
    link(home / ".local/bin/lint", venv / "bin/lint")
    link(home / ".local/bin/by-name", "../../src/multi/multi")
    link(home / ".local/bin/leak", home / "diary")
    link(home / "brew/bin/jo", "../Cellar/jo/1.9/bin/jo")
    with_path(sandbox, home / "bin", home / ".local/bin", node / "bin", home / "apps/kit/bin",
              home / "conda/envs/ml/bin", home / "conda/bin", home / "brew/bin",
              home / "src/other/bin", home)


@pytest.fixture(scope="module")
def box(module_sandbox):
    furnish(module_sandbox)
    return module_sandbox.start("furnished", "--offline")


def test_each_kind_of_program_runs_as_on_the_host(box):
    script = "mine && fmt-js && lint && kit && solver && train && jo && other && by-name"
    assert box.sh(script).stdout == box.sandbox.host("sh", "-c", script).stdout


def test_nothing_private_comes_with_them(box):
    home = box.sandbox.home
    assert box.sh(f"grep -Rls -e {PASSWORD} -e {TOKEN} {home}; true", user="root").stdout == ""
    assert box.sh(f"ls -A {home}/bin {home}/.local/bin").stdout.split() == [
        f"{home}/.local/bin:", "by-name", "lint", f"{home}/bin:", "mine"]


def test_a_toolchain_is_writable_in_the_box_only(box):
    modules = box.sandbox.home / ".nvm/versions/node/v20.0.0/lib/node_modules"
    box.sh(f"mkdir {modules}/new && echo '# edited' >>{modules}/fmt/cli.js")
    assert os.listdir(modules) == ["fmt"] and "edited" not in (modules / "fmt/cli.js").read_text()


def test_explain_lists_them(box):
    shown = box.sandbox("explain").stdout
    for line in ("~/bin: mine", "~/.nvm: nvm.sh, versions", "~/.local/share/pipx/venvs: lint",
                 "~: brew, conda"):
        assert f"your tools in {line} " in shown


@pytest.mark.parametrize("option", ["untrusted", "--no-toolchains"])
def test_a_box_can_do_without(box, option):
    assert "your tools" not in box.sandbox("explain", option).stdout
    assert in_box(box.sandbox, f"ls {box.sandbox.home}; command -v mine; true", option) == ""


def test_the_host_runs_nothing_and_takes_no_folder_from_the_project(sandbox):
    install(sandbox.project, {"bin/nix-store": f"touch {sandbox.root}/ran"})
    install(sandbox.home, {"nix/store/abc-tool/bin/tool": "echo tool", "private/bin/hidden": ""})
    link(sandbox.project / "linked", sandbox.home / "private/bin")
    link(sandbox.home / "bin/through", sandbox.project / "linked/hidden")
    with_path(sandbox, sandbox.project / "bin", sandbox.project / "linked", sandbox.home / "bin",
              sandbox.home / "nix/store/abc-tool/bin")
    found = sandbox.json("explain")["settings"]["host_tools"]
    assert list(found["files"]) == [f"{sandbox.home}/nix/store/abc-tool"]
    assert found["path"][0] == f"{sandbox.project}/bin" and not (sandbox.root / "ran").exists()


def test_another_project_on_the_path_gives_only_its_programs(sandbox):
    source = sandbox.home / "src"
    shapes = {"js": "lib/modules/a.js", "go": "pkg/tool/a.go", "mono/tools": "lib/a.sh",
              "flat": "pyvenv.cfg"}
    for name, file in shapes.items():
        install(source / name, {"bin/run": ""})
        write_files(source, {f"{name}/{file}": "", f"{name}/notes": "",
                             f"{name.split('/')[0]}/.git/HEAD": ""})
    with_path(sandbox, *(source / name / "bin" for name in shapes))
    assert in_box(sandbox, f"cd {source}; find * -type f | sort").split() == [
        "flat/bin/run", "flat/pyvenv.cfg", "go/bin/run", "js/bin/run", "mono/tools/bin/run"]


def test_a_script_with_a_password_stays_out_in_any_language(sandbox):
    private = [f'DB_PASSWORD = "{PASSWORD}"', f"login(user, {{ 'password': '{PASSWORD}' }})",
               f"SECRET_KEY_BASE={PASSWORD}", "PGPASSWORD='p4$$.w0rd%' psql",
               f"curl -u me:{PASSWORD} host", f"tool --password {PASSWORD}",
               f"sshpass -p '{PASSWORD}' ssh host", f"mysql -u me -p{PASSWORD}"]
    plain = ['TOKEN="$(pass show api)"', 'password = input("Password: ")', "docker run -u 10:10",
             'TOKEN_FILE="/run/token"', 'curl -u "me:$PASSWORD" host', 'tool --password "$1"',
             "mysql -u me -p database", "echo 'use --password instead'", "sort_key = 'modified'"]
    install(sandbox.home / "bin", {f"{kind}{i}": text for kind, texts in
                                   (("private", private), ("plain", plain))
                                   for i, text in enumerate(texts)})
    with_path(sandbox, sandbox.home / "bin")
    files = sandbox.json("explain")["settings"]["host_tools"]["files"]
    assert [Path(path).name for path in files] == [f"plain{i}" for i in range(len(plain))]


def test_a_link_above_the_project_is_no_way_to_read_a_file(sandbox):
    install(sandbox.home, {"bin/mise": "", ".pyenv/shims/python": ""})
    write_files(sandbox.home, {"diary": PASSWORD, "dotfiles/.tool-versions": "node 20\n"})
    link(sandbox.root / ".python-version", sandbox.home / "diary")
    link(sandbox.root / ".tool-versions", sandbox.home / "dotfiles/.tool-versions")
    with_path(sandbox, sandbox.home / "bin", sandbox.home / ".pyenv/shims")
    files = sandbox.json("explain")["settings"]["host_tools"]["files"]
    assert PASSWORD not in json.dumps(files)
    assert files[f"{sandbox.root}/.tool-versions"] == {"text": "node 20\n"}


def test_a_nix_profile_brings_its_closure_and_not_the_store(sandbox):
    store = sandbox.root / "nix/store"
    install(store, {"a-hello/bin/hello": "", "b-library/lib/x": "", "c-source/x": ""})
    link(store / "d-profile/bin/hello", store / "a-hello/bin/hello")
    link(sandbox.home / ".nix-profile", store / "d-profile")
    install(sandbox.home, {"bin/nix-store": f"echo $3; ls -d {store}/[ab]-*"})
    with_path(sandbox, sandbox.home / ".nix-profile/bin", sandbox.home / "bin")
    assert set(sandbox.json("explain")["settings"]["host_tools"]["files"]) == {
        f"{store}/a-hello", f"{store}/b-library", f"{store}/d-profile",
        f"{sandbox.home}/.nix-profile", f"{sandbox.home}/bin/nix-store"}


def test_only_public_packages_of_go_and_cargo_go_in(sandbox):
    home = sandbox.home
    index = {"dl": "https://files.registry.test", "api": "https://registry.test"}
    install(home, {"bin/go": "", "bin/cargo": ""})
    write_files(home, {
        ".config/go/env": "GOPRIVATE=*.corp.test,code.test/Acme\n",
        ".cargo/registry/index/index.registry.test-1/config.json": json.dumps(index),
        ".cargo/registry/index/proxied.test-1949cf8c6b5b557f/config.json": '{"dl": "public"}',
        ".cargo/registry/index/corp.test-2/config.json": json.dumps(index),
        **dict.fromkeys(["go/pkg/mod/code.test/open/lib@v1/a.go", "go/pkg/mod/cache/download/b",
                         ".cargo/registry/src/index.registry.test-1/c/lib.rs"], "public"),
        **dict.fromkeys([
            "go/pkg/mod/git.corp.test/x@v1/a.go", "go/pkg/mod/code.test/!acme/x@v1/a.go",
            "go/pkg/mod/cache/download/code.test/!acme/x/@v/v1.zip",
            "go/pkg/mod/cache/vcs/1/config", ".cargo/registry/src/corp.test-2/c/lib.rs",
            ".cargo/git/db/x", ".cargo/credentials.toml", ".cargo/config.toml"], PASSWORD)})
    with_path(sandbox, home / "bin")
    assert in_box(sandbox, f"grep -rohs -e public -e {PASSWORD} ~ {home}") == "public\n" * 4


def test_init_writes_a_setup_only_if_it_can_run(sandbox):
    sandbox.write({"uv.lock": "", "pyproject.toml": ""})
    if not shutil.which("uv", path=sandbox.env["PATH"]):
        result = sandbox("init", "--print")
        assert "setup" not in result.stdout and "may lack uv" in result.stderr
    install(sandbox.home, {".local/bin/uv": 'echo "$@" >synced'})
    with_path(sandbox, sandbox.home / ".local/bin")
    sandbox("init")
    assert in_box(sandbox, "cat synced") == "sync --frozen\n"
    (sandbox.project / ".venv").mkdir()
    assert "setup" not in sandbox("init", "--print").stdout


def test_a_profiles_default_version_does_not_come_before_the_projects(sandbox):
    install(sandbox.home, {".cargo/bin/rustup": "", ".rustup/toolchains/stable/bin/cargo": ""})
    write_files(sandbox.home, {".rustup/settings.toml": 'default_toolchain = "stable"\n'})
    with_path(sandbox, sandbox.home / ".cargo/bin")
    assert sandbox.json("explain", "--use", "cargo")["settings"]["tools"] == []
    assert sandbox.json("explain", "--use", "cargo", "--no-toolchains")["settings"]["tools"] == [
        f"{sandbox.home}/.rustup/toolchains/stable"]


def test_mise_gets_its_versions_but_not_its_variables(sandbox):
    install(sandbox.home, {"bin/mise": ""})
    config = f'[env]\nDB = "{PASSWORD}"\n[tools]\nnode = {{ version = "20", key = "{PASSWORD}" }}\n'
    write_files(sandbox.root, {"home/.config/mise/config.toml": config, "mise.toml": config})
    with_path(sandbox, sandbox.home / "bin")
    files = sandbox.json("explain")["settings"]["host_tools"]["files"]
    for path in ("~/.config/mise/config.toml", f"{sandbox.root}/mise.toml"):
        assert 'node = "20"' in files[path]["text"] and PASSWORD not in files[path]["text"]


@pytest.mark.slow
def test_a_virtualenv_outside_the_project_works_when_activated(sandbox):
    venv = sandbox.home / "venvs/app"
    sandbox.host(sys.executable, "-m", "venv", "--without-pip", venv)
    with_path(sandbox, venv / "bin")
    sandbox.env["VIRTUAL_ENV"] = str(venv)
    script = "echo $VIRTUAL_ENV; python -c 'import sys; print(sys.prefix)'"
    assert in_box(sandbox, script) == f"{venv}\n" * 2


@pytest.mark.slow
def test_a_real_program_behind_a_link_keeps_its_name(sandbox):
    write_files(sandbox.home, {"apps/busybox": Path(need("busybox")).read_bytes()})
    (sandbox.home / "apps/busybox").chmod(0o755)
    link(sandbox.home / "shims/uname", sandbox.home / "apps/busybox")
    with_path(sandbox, sandbox.home / "shims")
    assert in_box(sandbox, "command -v uname; uname") == f"{sandbox.home}/shims/uname\nLinux\n"


def test_npm_is_told_not_to_look_for_its_own_update(sandbox):
    install(sandbox.home, {"bin/npm": "echo $NPM_CONFIG_UPDATE_NOTIFIER"})
    with_path(sandbox, sandbox.home / "bin")
    assert in_box(sandbox, "npm") == "false\n"
