"""What CPack builds, used from outside the checkout. CTest runs it into build/tests/packages."""
import re
import shutil
from pathlib import Path

import pytest

from bindings import clone_checkout, without_checkout
from manual import examples
from sandbox import BUILD, SOURCE
from scenario import host_environment
from skips import expected_skip, expected_skip_if

pytestmark = [pytest.mark.isolated,
              expected_skip_if(bool(host_environment()), "sanitizers are not packaged")]

PACKAGES = BUILD / "tests/packages"
HEADER = (SOURCE / "include/agentbox.h").read_text()
VERSION = ".".join(re.findall(r"#define ABX_VERSION_\w+ (\d+)", HEADER))
TOOLS = f"/usr/local/bin:/usr/bin:/bin:/usr/local/go/bin:{SOURCE}/build-tools/rust/bin"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


@pytest.fixture(scope="module")
def prefix(module_sandbox):
    """The tarball, unpacked where it was never configured to be."""
    folder = module_sandbox.root / "prefix"
    folder.mkdir()
    module_sandbox.host("tar", "xf", PACKAGES / f"agentbox-{VERSION}-linux-x86_64.tar.gz",
                        "--strip-components=1", "-C", folder)
    return folder


@pytest.fixture(scope="module")
def libdir(prefix):
    return next(prefix.rglob("libagentbox.so")).parent


@pytest.fixture
def env(prefix, libdir):
    return {"PATH": TOOLS, "PKG_CONFIG_PATH": f"{libdir}/pkgconfig", "LD_LIBRARY_PATH": str(libdir),
            "CMAKE_PREFIX_PATH": str(prefix)}


@pytest.fixture(scope="module")
def repository(module_sandbox):
    return clone_checkout(module_sandbox)


@pytest.fixture
def consumer(sandbox):
    """A folder for somebody else's program, which holds examples/poll.c."""
    folder = sandbox.root / "consumer"
    folder.mkdir()
    shutil.copy(SOURCE / "examples/poll.c", folder)
    return folder


def assert_says_hello(sandbox, *argv, **options):
    assert sandbox.host(*without_checkout(), *argv, **options).stdout == "hello\n"


def assert_it_runs_a_box(sandbox, poll_example):
    assert_says_hello(sandbox, poll_example, "tr", "A-Z", "a-z", input="HELLO\n")


def libraries(sandbox, program, env=None):
    return sandbox.host("ldd", program, env=env).stdout


def test_only_the_header_s_functions_are_exported(sandbox, libdir):
    library = libdir / f"libagentbox.so.{VERSION}"
    exported = sandbox.host("nm", "-D", "--defined-only", "-j", library).stdout.split()
    assert sorted(exported) == sorted(re.findall(r"ABX_API [^;(]*?(abx_\w+)\(", HEADER))
    soname = f"libagentbox.so.{VERSION.split('.')[0]}"
    assert f"soname: [{soname}]" in sandbox.host("readelf", "-d", library).stdout
    assert (libdir / soname).resolve() == (libdir / "libagentbox.so").resolve() == library


def test_it_loads_few_libraries(sandbox, prefix, libdir):
    for program in libdir / "libagentbox.so", prefix / "bin/agentbox":
        loaded = libraries(sandbox, program)
        assert re.findall("libcurl|libarchive|libslirp|libglib|libgit2", loaded) == []
        assert len(loaded.splitlines()) < 25, loaded


def test_the_static_library_defines_only_our_names(sandbox, libdir):
    names = sandbox.host("nm", "-g", "--defined-only", "-j", libdir / "libagentbox.a").stdout
    assert names and [name for name in names.split() if not re.match(r"abx_|.*\.o:$", name)] == []


def test_nothing_points_into_the_build_tree(prefix):
    cache = (BUILD / "CMakeCache.txt").read_text()
    build = re.search(r"agentbox_BINARY_DIR:STATIC=(.*)", cache)[1].encode()
    assert [path for path in prefix.rglob("*")  # the archive keeps its debugging information
            if path.is_file() and path.suffix != ".a" and build in path.read_bytes()] == []


@pytest.mark.parametrize("compiler", [["cc", "-xc", "-std=c99"], ["c++", "-xc++", "-std=c++11"]])
def test_the_header_stands_alone(sandbox, env, compiler):
    flags = sandbox.host("pkg-config", "--cflags", "--libs", f"agentbox = {VERSION}", env=env)
    source = "#include <agentbox.h>\n#include <stdio.h>\nint main(void) { puts(abx_version()); }\n"
    sandbox.host(*compiler, *STRICT, "-", *flags.stdout.split(), input=source)
    assert sandbox.host("./a.out", env=env).stdout == f"{VERSION}\n"


def test_pkg_config_links_statically(sandbox, env, consumer):
    sandbox.host("sh", "-c", "cc poll.c $(pkg-config --static --cflags --libs agentbox |"
                 " sed s/-lagentbox/-l:libagentbox.a/)", env=env, cwd=consumer)
    assert "libagentbox" not in libraries(sandbox, consumer / "a.out")
    assert_it_runs_a_box(sandbox, consumer / "a.out")


def build_with_cmake(sandbox, consumer, finding, env=None):
    (consumer / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(consumer C)
        {finding}
        foreach(kind agentbox static)
          add_executable(with-${{kind}} poll.c)
          target_link_libraries(with-${{kind}} PRIVATE agentbox::${{kind}})
        endforeach()""")
    sandbox.host("cmake", "-B", "out", "-G", "Ninja", cwd=consumer, env=env)
    sandbox.host("cmake", "--build", "out", "-j", "2", cwd=consumer, timeout=1500)
    assert "libagentbox" not in libraries(sandbox, consumer / "out/with-static")
    assert_it_runs_a_box(sandbox, consumer / "out/with-agentbox")


def test_find_package(sandbox, prefix, consumer):
    build_with_cmake(sandbox, consumer, f"find_package(agentbox {VERSION} REQUIRED)",
                     {"CMAKE_PREFIX_PATH": str(prefix)})
    assert str(prefix) in libraries(sandbox, consumer / "out/with-agentbox")


@pytest.mark.slow
def test_fetch_content(sandbox, repository, consumer):
    build_with_cmake(sandbox, consumer, f"""
        include(FetchContent)
        FetchContent_Declare(agentbox GIT_REPOSITORY file://{repository} GIT_TAG main)
        FetchContent_MakeAvailable(agentbox)""")
    assert_it_runs_a_box(sandbox, consumer / "out/with-static")
    sandbox.host("cmake", "--install", "out", "--prefix", "installed", cwd=consumer)
    assert not (consumer / "installed").exists()


def test_the_deb(sandbox):
    deb = PACKAGES / f"agentbox_{VERSION}_amd64.deb"
    if not Path("/etc/debian_version").exists():
        expected_skip("only Debian and its kin can build a .deb")
    depends = sandbox.host("dpkg-deb", "--field", deb, "Depends").stdout
    for name in "qemu-system-x86", "libuv1", "libslirp0", "libgit2", "libcurl4", "libarchive13":
        assert name in depends
    listing = sandbox.host("dpkg-deb", "--contents", deb).stdout.splitlines()
    assert all(re.match(r"(l.{9}|[d-]rw.r-.r-.) root/root", line) for line in listing)

    sandbox.host("dpkg-deb", "--raw-extract", deb, sandbox.root / "deb")
    usr = sandbox.root / "deb/usr"
    assert "ldconfig" in (sandbox.root / "deb/DEBIAN/postinst").read_text()
    for name in ("include/agentbox.h", "lib*/**/libagentbox.so.0", "lib*/**/pkgconfig/agentbox.pc",
                 "share/man/man1/agentbox.1", "share/bash-completion/completions/agentbox",
                 "share/zsh/vendor-completions/_agentbox", "share/doc/agentbox/copyright",
                 "share/fish/vendor_completions.d/agentbox.fish"):
        assert next(usr.glob(name)).stat().st_size
    assert_says_hello(sandbox, usr / "bin/agentbox", "run", "--image", "busybox",
                      "--", "echo", "hello")
    # The module finds the library beside it.
    paths = {"LUA_PATH": f"{usr}/share/lua/5.4/?.lua;{usr}/share/lua/5.4/?/init.lua",
             "LUA_CPATH": f"{next(usr.glob('lib*/**/lua/5.4'))}/?.so"}
    script = "io.write(require 'agentbox'.version)"
    assert sandbox.host("lua5.4", "-e", script, env=paths).stdout == VERSION


def test_the_rockspec(sandbox, prefix, libdir):
    tree = sandbox.root / "rocks"
    for name in "lua", "bindings/lua":
        shutil.copytree(SOURCE / name, sandbox.root / "checkout" / name)
    luarocks = ["luarocks", "--lua-version", "5.4", "--tree", tree]
    sandbox.host(*luarocks, "make", "bindings/lua/agentbox-dev-1.rockspec", "CFLAGS=-fPIC",
                 f"AGENTBOX_INCDIR={prefix}/include", f"AGENTBOX_LIBDIR={libdir}",
                 cwd=sandbox.root / "checkout", env={"USER": "tester"})
    shutil.rmtree(sandbox.root / "checkout")
    assert sorted(path.name for path in (tree / "share/lua/5.4").rglob("*.lua")) == sorted(
        path.name for path in SOURCE.glob("lua/agentbox/*.lua"))
    paths = {"LUA_PATH": f"{tree}/share/lua/5.4/?.lua;{tree}/share/lua/5.4/?/init.lua",
             "LUA_CPATH": f"{tree}/lib/lua/5.4/?.so"}
    script = """local box <close> = require "agentbox".start { image = "busybox" }
                io.write(box:exec "echo hello".stdout)"""
    assert_says_hello(sandbox, "lua5.4", "-e", script, env=paths)


@pytest.mark.slow
def test_go_module_from_a_git_url(sandbox, env, repository, consumer):
    """Go takes only a URL with a host's name, so git is told where that one is."""
    for url in "https://git.test/agentbox", "https://git.test/agentbox.git":
        sandbox.git("config", "--global", "--add", f"url.file://{repository}.insteadOf", url)
    env.update(GOPRIVATE="git.test", GOFLAGS="-modcacherw", GOTOOLCHAIN="local")
    (consumer / "poll.c").unlink()
    (consumer / "main.go").write_text(examples("go.md", "go")[0])
    for words in (["mod", "init", "consumer"],
                  ["mod", "edit", "-replace", "agentbox=git.test/agentbox.git/bindings/go@main"],
                  ["mod", "tidy"], ["build"]):
        sandbox.host("go", *words, env=env, cwd=consumer, timeout=1500)
    assert_says_hello(sandbox, consumer / "consumer", env=env)


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["git", "crate"])
def test_rust_crate(sandbox, env, repository, consumer, origin):
    if not shutil.which("cargo", path=TOOLS):
        pytest.skip("the tests' user has no cargo; ./dev test --all fetches one")
    dependency = f'git = "file://{repository}"'
    if origin == "crate":
        sandbox.git("clone", "-q", repository, ".")
        sandbox.host("cargo", "package", "--offline", "--no-verify", "--target-dir", sandbox.root,
                     cwd=sandbox.project / "bindings/rust", env=env)
        sandbox.host("tar", "xf", f"package/agentbox-{VERSION}.crate", cwd=sandbox.root)
        dependency = f'path = "../agentbox-{VERSION}"'
    (consumer / "main.rs").write_text(examples("rust.md", "rust")[0])
    (consumer / "Cargo.toml").write_text(f"""
        package = {{ name = "consumer", version = "1.0.0", edition = "2021" }}
        bin = [{{ name = "consumer", path = "main.rs" }}]
        dependencies.agentbox = {{ version = "={VERSION}", {dependency} }}""")
    sandbox.host("cargo", "build", cwd=consumer, env=env)
    assert_says_hello(sandbox, consumer / "target/debug/consumer", env=env)


def test_the_manual_s_first_program(sandbox, env):
    sandbox.host("sh", "-c", "cc -xc - $(pkg-config --cflags --libs agentbox)", env=env,
                 input=examples("embedding.md", "c")[0])
    assert_says_hello(sandbox, "./a.out", env=env)
