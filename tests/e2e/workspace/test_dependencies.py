"""The project's installed dependencies are in the box, copy-on-write, and never come back."""
import json
import os
import shutil
import signal
import zipfile

import pytest
from profile_peers import tarball
from sandbox import SOURCE, TIMEOUT, need, wait_until, write_files

BUSYBOX = ("--image", "busybox")
TOKEN = "ghp_" + "Zq3xK9mT2vB7nL4cR8wY1dF6hJ0sA5gE3uPo"
INSTALLED = {
    "node_modules/a/index.js": "a\n", "node_modules/a/lib/more.js": "more\n",
    "node_modules/.pnpm/b@1/node_modules/b/index.js": "b\n",
    "packages/my app/node_modules/c/index.js": "c\n",
    "py/pyvenv.cfg": "", "py/.gitignore": "*\n", "py/lib/site-packages/d.py": "d\n",
    "src/e.egg-info/PKG-INFO": "e\n", "php/vendor/autoload.php": "f\n",
    "vendor/bundle/g.rb": "g\n"}

WATCHER = """import ctypes, os
libc, events, CLOSE_WRITE = ctypes.CDLL(None), b"", 8
watch = libc.inotify_init()
for folder in b"src", b"node_modules/a": libc.inotify_add_watch(watch, folder, CLOSE_WRITE)
print("ready")
while not all(name in events for name in (b"code", b"new", b"seen")): events += os.read(watch, 4096)
"""


def install(sandbox):
    sandbox.commit({".gitignore": "node_modules\n*.egg-info/\n/vendor/bundle\nphp/vendor/*\n"
                                  "!.gitkeep\nbuild/\n",
                    "packages/my app/main.js": "main\n", "src/code": "one\n",
                    "php/vendor/.gitkeep": "", "vendor/own/file": ""})
    sandbox.write({**INSTALLED, "build/output": "", "build/tools/t": "t\n"})
    (sandbox.project / "node_modules/b").symlink_to(".pnpm/b@1/node_modules/b")
    (sandbox.project / "node_modules/app").symlink_to("../packages/my app")
    (sandbox.project / "src/node_modules").symlink_to("../node_modules")


def changed(sandbox, name):
    return [file["path"] for file in sandbox.json("diff", name)]


def borrowed(sandbox, *options):
    return sorted(path.removeprefix(f"{sandbox.project}/")
                  for path in sandbox.json("explain", *options)["dependencies"])


def test_they_act_as_the_boxs_own_files_and_never_come_back(sandbox):
    install(sandbox)
    assert borrowed(sandbox) == ["node_modules", "packages/my app/node_modules", "php/vendor", "py",
                                 "src/e.egg-info", "vendor/bundle"]
    assert "packages/my app/node_modules" in sandbox("explain").stdout
    box = sandbox.start("box")
    assert box.exec("cat", *INSTALLED).stdout == "".join(INSTALLED.values())
    assert box.sh("cat node_modules/b/index.js /workspace/node_modules/app/main.js "
                  "src/node_modules/a/index.js; test ! -e build; git status -s").stdout == (
        "b\nmain\na\n")
    box.sh("""set -e; echo edit | tee -a node_modules/a/index.js py/lib/site-packages/d.py py/new
        perl -e 'rename "node_modules/a", "node_modules/.a" and link "src/code", "node_modules/in"
                 and link "vendor/bundle/g.rb", "py/g" and rename "py/new", "src/moved" or die $!'
        rm -r packages/*/node_modules php/vendor/autoload.php; mkdir "packages/my app/node_modules"
        echo edit >php/vendor/.gitkeep; git add -f node_modules/.a py/g""")
    assert changed(sandbox, "box") == ["php/vendor/.gitkeep", "src/moved"]
    shutil.rmtree(sandbox.project / "py")
    sandbox("refresh", "box")
    sandbox("export", "box", "--yes", "node_modules", "py/g", status=None)
    sandbox("stop", "box")
    assert changed(sandbox, "box") == ["php/vendor/.gitkeep", "src/moved"]
    assert sandbox("run", "--name", "box", "--", "sh", "-c",
                   "cat node_modules/.a/index.js node_modules/.a/lib/*; ls packages/*/node_modules"
                   ).stdout == "a\nedit\nmore\n"
    sandbox("export", "box", "--yes")
    assert not (sandbox.project / "py").exists()
    assert not (sandbox.project / "node_modules/.a").exists()
    assert (sandbox.project / "node_modules/a/index.js").read_text() == "a\n"


def test_credentials_and_excluded_files_stay_hidden(sandbox):
    install(sandbox)
    hidden = {"node_modules/a/.npmrc": "_authToken=x", "py/.env": "A=b", "php/vendor/t.php": TOKEN,
              "node_modules/a/lib/x.db": "", "node_modules/private/x": "",
              "py/pip.conf": "", "py/.condarc": "", "py/conda-meta/state": "",
              "py/etc/conda/activate.d/env_vars.sh": ""}
    sandbox.write(hidden)
    write_files(sandbox.root, {"elsewhere/file": ""})
    (sandbox.project / "php/node_modules").symlink_to(sandbox.root / "elsewhere")
    policy = sandbox.policy("""return { workspace = { dependencies = { "build/tools" },
        exclude = { "*.db", "node_modules/private", "vendor/bundle" } } }""")
    ran = sandbox("run", *BUSYBOX, "--policy", policy, "--", "sh", "-c",
                  'echo >>py/lib/site-packages/d.py; for f; do [ ! -e "$f" ] || echo "$f"; done',
                  "sh", *hidden, "vendor/bundle", "php/node_modules/file", "build/output",
                  "build/tools/t", "node_modules/a/lib/more.js")
    assert ran.stdout == "build/tools/t\nnode_modules/a/lib/more.js\n"
    assert f"--mount {sandbox.root}/elsewhere:" in ran.stderr
    assert "py/" not in ran.stderr.replace("py/.env", ""), "what changed in them is no leftover"


@pytest.mark.parametrize("policy", ['use = { "untrusted" }, workspace = { dependencies = true }',
                                    "workspace = { dependencies = false }",
                                    'setup = { run = { "true" } }'])
def test_some_boxes_borrow_none(sandbox, policy):
    install(sandbox)
    options = *BUSYBOX, "--policy", sandbox.policy(f"return {{ {policy} }}")
    assert borrowed(sandbox, *options) == []
    sandbox("run", *options, "--", "test", "!", "-e", "node_modules")


def test_a_read_only_workspace_has_them_too(sandbox):
    install(sandbox)
    assert sandbox("run", *BUSYBOX, "--read-only", "--", "sh", "-c",
                   "cat node_modules/a/index.js && ! touch node_modules/new").stdout == "a\n"


def test_a_subfolder_has_those_of_its_repository(sandbox):
    install(sandbox)
    ran = sandbox("run", *BUSYBOX, "--", "sh", "-c", "ls ../..; cat node_modules/c/* "
                  "../../node_modules/b/*; touch ../../node_modules/new",
                  cwd=sandbox.project / "packages/my app")
    assert ran.stdout == "node_modules\npackages\npy\nc\nb\n"
    assert not (sandbox.project / "node_modules/new").exists()


def test_refresh_reaches_watchers_and_forks_keep_their_own(sandbox):
    install(sandbox)
    box = sandbox.start("box")
    box.sh("test ! -e src/new; cat src/code; echo first >node_modules/a/index.js")
    watcher = sandbox.spawn_ready("exec", "box", "--", "python3", "-uSc", WATCHER)
    sandbox.write({"src/code": "two\n", "src/new": "new\n"})
    sandbox("refresh", "box")
    assert box.sh("cat src/code src/new; echo >node_modules/a/seen").stdout == "two\nnew\n"
    assert watcher.wait(TIMEOUT) == 0
    box.sh("git log")
    sandbox.commit({}, "From the host")
    sandbox("refresh", "box")
    assert box.sh("git log -1 --format=%s; git status -s").stdout == "From the host\n"
    sandbox("snapshot", "box", "early")
    sandbox("fork", "box", "copy")
    box.sh("rm -rf node_modules && test ! -e node_modules")
    read = "--", "cat", "node_modules/a/index.js", "node_modules/a/lib/more.js"
    assert sandbox("exec", "copy", *read).stdout == "first\nmore\n"
    sandbox("restore", "box", "early")
    assert sandbox("exec", "box", *read).stdout == "first\nmore\n"
    assert changed(sandbox, "box") == changed(sandbox, "copy") == []


def test_work_above_them_outlasts_a_crash_and_a_full_disk(sandbox):
    install(sandbox)
    options = *BUSYBOX, "--disk", "64M"
    box = sandbox.start("box", *options)
    box.sh("echo work >src/code; rm -r node_modules/a; cat /dev/zero >node_modules/fill; sync")
    machine = box.inspect()["machine"]["pid"]
    os.kill(machine, signal.SIGKILL)
    wait_until(lambda: box.inspect()["state"] == "stopped")
    assert changed(sandbox, "box") == ["src/code"]
    assert sandbox("run", "--name", "box", *options, "--", "sh", "-c",
                   "rm node_modules/fill && cat src/code && ls node_modules").stdout == (
        "work\napp\nb\n")


def test_a_virtual_environment_brings_its_python_and_nothing_else(sandbox):
    pythons = sandbox.home / "pythons"
    write_files(pythons, {"3.12.4/bin/python3.12": "#!/bin/sh\ncat ${0%/*}/../lib/site.txt\n",
                          "3.12.4/lib/python3.12/os.py": "", "3.12.4/notes": "",
                          "other/bin/python": "#!/bin/sh\n", "other/lib/notes": ""})
    sandbox.write({".gitignore": "*env/\n", "env/pyvenv.cfg": f"home = {pythons}/3.12/bin\n",
                   "env/lib/site.txt": "ran\n", "odd-env/pyvenv.cfg": ""})
    (pythons / "3.12").symlink_to("3.12.4")
    for name, program in ("env", "3.12/bin/python3.12"), ("odd-env", "other/bin/python"):
        (pythons / program).chmod(0o755)
        (sandbox.project / name / "bin").mkdir()
        (sandbox.project / name / "bin/python").symlink_to(pythons / program)
    assert borrowed(sandbox) == [f"{pythons}/3.12.4/bin/python3.12", f"{pythons}/3.12.4/lib", "env",
                                 "odd-env"]
    ran = sandbox("run", "--", "sh", "-c", f"env/bin/python; cd {pythons}; find -type f | sort")
    assert ran.stdout == "ran\n./3.12.4/bin/python3.12\n./3.12.4/lib/python3.12/os.py\n"


def test_a_project_cannot_name_a_python_to_get_what_is_installed_beside_it(sandbox):
    prefix = sandbox.home / ".local"
    needed = ["bin/python3", "include/python3.12/Python.h", "lib/libpython3.12.so.1.0",
              "lib/python3.12/os.py"]
    write_files(prefix, dict.fromkeys([
        *needed, "lib/python3.12/site-packages/private.py", "lib/node_modules/private/index.js",
        "lib/notes", "include/private.h"], ""))
    (prefix / "bin/python3").chmod(0o755)
    sandbox.write({".gitignore": ".venv\n", ".venv/pyvenv.cfg": f"home = {prefix}/bin\n"})
    ran = sandbox("run", "--", "sh", "-c", f"cd {prefix}; find * -type f | sort")
    assert ran.stdout.split() == needed


def test_a_mark_from_someone_else_does_not_make_a_folder_an_environment(sandbox):
    sandbox.commit({"app/main": "", "data/pyvenv.cfg": "", "dumps/conda-meta/history": "",
                    "api/pyvenv.cfg": "", "api/.gitignore": "local\n"})
    sandbox.commit({".gitignore": "data/\ndumps/\nlogs/\n"})
    sandbox.write(dict.fromkeys(["data/customers", "dumps/orders", "api/local", "logs/today"], ""))
    assert borrowed(sandbox) == []
    assert sandbox.json("explain", cwd=sandbox.project / "app")["dependencies"] == []
    sandbox("run", "--name", "box", *BUSYBOX, "--", "sh", "-c",
            "mkdir -p new/conda-meta && touch new/pyvenv.cfg new/conda-meta/history")
    assert [bool(file["risks"]) for file in sandbox.json("diff", "box")] == [True, True]


def test_new_sources_beside_tracked_ones_come_back(sandbox):
    sandbox.commit({"deps/own/a.c": ""})
    sandbox.commit({".gitignore": "deps/\n"})
    sandbox.write({"deps/installed/b.c": "b\n", "deps/own/built": "c\n"})
    ran = sandbox("run", "--name", "box", "--", "sh", "-ec", """cat deps/*/b*
        echo edit | tee deps/own/new.c deps/own/built >deps/installed/b.c; git add -f deps""")
    assert ran.stdout == "b\nc\n" and changed(sandbox, "box") == ["deps/own/new.c"]


def test_a_folder_that_is_moved_out_of_them_comes_back_whole(sandbox):
    install(sandbox)
    sandbox.write({"node_modules/a/build/ignored": "", "node_modules/a/node_modules/z/z.js": ""})
    (sandbox.project / "node_modules/a/main.js").symlink_to("index.js")
    box = sandbox.start("box", *BUSYBOX)
    box.sh("mv node_modules/a src/a && echo edit >>src/a/index.js && mv packages apps")
    moved = ["apps/my app/main.js", "src/a/index.js", "src/a/lib/more.js", "src/a/main.js"]
    assert changed(sandbox, "box") == moved
    box.sh("mv vendor/bundle src/bundle")
    sandbox("stop", "box")
    assert changed(sandbox, "box") == [*moved, "src/bundle/g.rb"]
    sandbox("export", "box", "--yes")
    assert (sandbox.project / "src/a/lib/more.js").read_text() == "more\n"


def test_what_an_editable_install_built_among_the_sources_is_borrowed(sandbox):
    built = {"src/app/_version.py": "1\n", "src/app/fast.cpython-313-x86_64-linux-gnu.so": "2\n",
             "src/app/rust.abi3.so": "3\n", "src/app/table.gen": "4\n"}
    sandbox.commit({".gitignore": "_version.py\n*.so\n*.gen\nlocal.py\n", "src/app/main.py": ""})
    sandbox.write({**built, "src/app/local.py": ""})
    options = *BUSYBOX, "--policy", sandbox.policy(
        'return { workspace = { dependencies = { "*.gen" } } }')
    assert borrowed(sandbox, *options) == list(built)
    ran = sandbox("run", "--name", "box", *options, "--", "sh", "-ec",
                  'cat "$@"; test ! -e src/app/local.py; echo 5 >$1', "sh", *built)
    assert ran.stdout == "1\n2\n3\n4\n" and changed(sandbox, "box") == []


def test_pnpm_finds_an_empty_store_where_it_left_its_own(sandbox):
    store = sandbox.home / "pnpm store"
    write_files(sandbox.home, {"bin/pnpm": "#!/bin/sh\n", store / "v3/private": ""})
    (sandbox.home / "bin/pnpm").chmod(0o755)
    sandbox.write({".gitignore": "node_modules\n",
                   "node_modules/.modules.yaml": f"skipped: []\nstoreDir: {store}/v3\n"})
    ran = sandbox("run", "--", "sh", "-c", f"cat ~/.config/pnpm/rc; mkdir '{store}/v3'",
                  env={"PATH": f"{sandbox.home}/bin:{sandbox.env['PATH']}"})
    assert ran.stdout == f"store-dir={store}\n"


def test_a_change_to_an_included_ignored_file_is_a_risk(sandbox):
    sandbox.commit({".gitignore": "build/\n", "plain": ""})
    sandbox.write({"build/edited": "1", "build/deleted": "2"})
    policy = sandbox.policy('return { workspace = { include = { "build/", "plain" } } }')
    sandbox("run", "--name", "box", *BUSYBOX, "--policy", policy, "--", "sh", "-c",
            "echo 3 | tee plain build/edited build/new; rm build/deleted")
    assert {file["path"]: bool(file["risks"]) for file in sandbox.json("diff", "box")} == {
        "build/deleted": True, "build/edited": True, "build/new": True, "plain": False}


def test_ignored_lock_files_and_build_folders_are_borrowed(sandbox):
    sandbox.commit({".gitignore": "*.lock\n.nvmrc\n/out\n/b\n/data\ntheirs/*\n!CMakeCache.txt\n",
                    "theirs/CMakeCache.txt": ""})
    builds = {"b/CMakeCache.txt": "", "b/app": "old\n", "out/build/debug/CMakeCache.txt": "",
              "meson/.gitignore": "*\n", "meson/meson-private/x": ""}
    sandbox.write({**builds, "Cargo.lock": "pinned\n", "web/.nvmrc": "22\n", "other.lock": "",
                   "yarn.lock": "resolved https://me:made-up@registry.test/a.tgz\n",
                   "out/notes": "", "data/x/CMakeCache.txt": "", "theirs/private": ""})
    assert borrowed(sandbox) == ["Cargo.lock", "b", "meson", "out/build/debug", "web/.nvmrc"]
    elsewhere = "--policy", sandbox.policy('return { workspace = { at = "/src" } }')
    for options in BUSYBOX, elsewhere:
        assert borrowed(sandbox, *options) == ["Cargo.lock", "web/.nvmrc"]
    ran = sandbox("run", "--name", "box", "--", "sh", "-ec", f"""cat {' '.join(builds)} *.lock
        echo new | tee Cargo.lock b/app >b/made; rm web/.nvmrc b/CMakeCache.txt""")
    assert ran.stdout == "old\n*\npinned\n"
    assert "left out as credentials: yarn.lock" in ran.stderr
    assert changed(sandbox, "box") == []
    sandbox("export", "box", "--yes", "b/made")
    assert (sandbox.project / "b/made").read_text() == "new\n"
    assert (sandbox.project / "b/app").read_text() == "old\n"


def test_a_virtual_environment_that_git_does_not_ignore_is_borrowed_whole(sandbox):
    sandbox.commit({".gitignore": "build/\n", "fixture/pyvenv.cfg": ""})
    sandbox.write({"env/pyvenv.cfg": "", "env/lib/pip/build/wheel.py": "whole\n",
                   "tool/pyvenv.cfg": "", "tool/main.py": ""})
    ran = sandbox("run", "--name", "box", *BUSYBOX, "--", "sh", "-c",
                  "cat env/lib/pip/build/*; touch env/lib/new fixture/new tool/new")
    assert ran.stdout == "whole\n"
    assert changed(sandbox, "box") == ["fixture/new", "tool/new"]


def test_listing_a_folder_that_was_written_to_does_not_ask_for_each_name(sandbox):
    names = 2000
    sandbox.write({".gitignore": "node_modules\n",
                   **{f"node_modules/{number}": "" for number in range(names)}})
    listed, _, waits = sandbox(
        "run", *BUSYBOX, "--", "sh", "-c", "touch node_modules/new; set -- node_modules/*; "
        "echo $#; grep ^voluntary /proc/$$/status; true").stdout.split()
    assert int(listed) == names + 1 and int(waits) < names / 4


def same_in_both(sandbox, script, **options):
    """The box goes first, so that it starts from what was installed."""
    in_box = sandbox("run", "--name", "box", "--offline", "--", "sh", "-ec", script, timeout=1500,
                     **options)
    assert in_box.stdout == sandbox.host("sh", "-ec", script, **options).stdout
    assert changed(sandbox, "box") == []
    return in_box.stdout


@pytest.mark.slow
def test_npm_works_on_a_borrowed_monorepo(sandbox):
    need("npm")
    for version in "12":
        sandbox.write({f"dep{version}.tgz": tarball({
            "package/package.json": json.dumps({"name": "dep", "version": f"{version}.0.0"}),
            "package/index.js": f"console.log({version})"})})
    sandbox.write({".gitignore": "node_modules/\n", "package.json": json.dumps({
        "workspaces": ["app"], "dependencies": {"dep": "file:dep1.tgz"}}),
        "app/index.js": "require('dep')", "app/package.json": json.dumps({
            "name": "app", "dependencies": {"dep": "file:../dep2.tgz"}})})
    quiet = "--silent --offline --no-audit"
    sandbox.host("npm", "install", *quiet.split())
    check = "node -e 'require(\"dep\"); require(\"app\")'"
    assert same_in_both(sandbox, f"""{check}; npm install {quiet} --no-save ./dep2.tgz; {check}
        rm -rf node_modules && npm ci {quiet}; {check}""") == "1\n2\n2\n1\n2\n"


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_python_installers_work_on_a_borrowed_environment(sandbox, installer):
    clients = SOURCE / "build-tools/clients/bin"
    python, uv = need("python3.13", clients), shutil.copy(need("uv", clients), sandbox.root)
    for version in "12":
        with zipfile.ZipFile(sandbox.project / f"dep-{version}-py3-none-any.whl", "w") as wheel:
            files = {"dep/__init__.py": f"print({version})", **{
                f"dep-{version}.dist-info/{name}": text for name, text in {
                    "METADATA": f"Metadata-Version: 2.1\nName: dep\nVersion: {version}\n",
                    "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"}.items()}}
            record = f"dep-{version}.dist-info/RECORD"
            for name, text in {**files, record: ",,\n".join([*files, record, ""])}.items():
                wheel.writestr(name, text)
    sandbox.write({"src/own.py": "import dep, ssl", ".gitignore": "__pycache__\nuv\n"})
    sandbox.host(python, "-m", "venv", ".venv")
    shutil.move(uv, sandbox.project / ".venv/bin")
    add = {"pip": ".venv/bin/pip install", "uv": ".venv/bin/uv pip install"}[installer]
    sandbox.host("sh", "-c", f"{add} --no-index dep-1-*")
    sandbox.write({".venv/lib/python3.13/site-packages/editable.pth": f"{sandbox.project}/src\n"})
    check = ".venv/bin/python -c 'import own'"
    assert same_in_both(sandbox, f"{check}; {add} -q --no-index dep-2-*; {check}") == "1\n2\n"


BACKEND = """import os, zipfile
def build_editable(folder, *unused, **options):
    with zipfile.ZipFile(f"{folder}/own-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("own.pth", os.path.abspath("src"))
        wheel.writestr("own-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: own\\nVersion: 1")
        wheel.writestr("own-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr("own-1.dist-info/RECORD", "")
    return "own-1-py3-none-any.whl"
"""


@pytest.mark.slow
def test_uv_rebuilds_the_project_only_when_it_would_on_the_host(sandbox):
    uv = need("uv", SOURCE / "build-tools/clients/bin")
    sandbox.commit({".gitignore": "__pycache__\n", "backend.py": BACKEND, "src/own.py": "",
                    "pyproject.toml": '[project]\nname = "own"\nversion = "1"\n[build-system]\n'
                    'requires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'})
    sandbox.host(uv, "sync", "--offline")
    shutil.copy(uv, sandbox.project / ".venv/bin")
    (sandbox.project / ".venv/lib").chmod(0o700)

    def would_rebuild():
        return "+ own" in sandbox("run", "--rm", "--offline", "--", ".venv/bin/uv", "sync",
                                  "--dry-run", timeout=900).stderr
    assert not would_rebuild()
    (sandbox.project / "pyproject.toml").touch()
    assert would_rebuild()


@pytest.mark.slow
def test_ctest_runs_what_the_host_has_built(sandbox):
    need("cmake")
    sandbox.commit({".gitignore": "build/\n", "main.c": "int main(void) { return 0; }\n",
                    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.16)\nproject(p C)\n"
                    "enable_testing()\nadd_executable(p main.c)\nadd_test(NAME p COMMAND p)\n"})
    sandbox.host("sh", "-c", "cmake -B build && cmake --build build")
    assert "100% tests passed" in same_in_both(
        sandbox, "cmake --build build; ctest --test-dir build | grep passed")
