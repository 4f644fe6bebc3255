"""Each tool profile with its real client, in one box, against a registry that wants a login."""
import base64
import hashlib
import io
import json
import os
import shutil
import zipfile

import pytest

from profile_peers import TOOLS, Registry, holders, npm_package, tarball
from profile_user import ONE_ROOT
from sandbox import write_files

pytestmark = pytest.mark.slow

TOKEN = "made-up/token+7c20e1"
IN_URL = "me:made-up%2Ftoken%2B7c20e1@"
SITE = "https://mirror.test"
# Gradle's own folder, without the Java that came with it.
FETCHED = [folder.resolve() for name in ("clients", "rust", "gradle/share/gradle-*")
           for folder in TOOLS.glob(name)]
SEARCH_PATH = ":".join([os.environ["PATH"], "/usr/local/go/bin", *(f"{at}/bin" for at in FETCHED)])
STORE_PATH = "0" * 32 + "-hello"


def basic(user):
    return "Basic " + base64.b64encode(f"{user}:{TOKEN}".encode()).decode()


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def pom(name, rest=""):
    return (f"<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId><artifactId>{name}"
            f"</artifactId><version>1</version><packaging>pom</packaging>{rest}</project>")


def packages():
    crate = tarball({"hello-1.0.0/Cargo.toml": '[package]\nname = "hello"\nversion = "1.0.0"\n',
                     "hello-1.0.0/src/lib.rs": "hello"})
    wheel, module = "hello-1.0-py3-none-any.whl", "example.test/hello"
    return {
        **npm_package("hello", {"index.js": "hello"}),
        "/pip/simple/hello/": f'<!DOCTYPE html><a href="../../files/{wheel}">{wheel}</a>',
        f"/pip/files/{wheel}": zipped({
            "hello.py": "hello", "hello-1.0.dist-info/RECORD": "",
            "hello-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: hello\nVersion: 1.0\n",
            "hello-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"}),
        "/cargo/index/config.json": json.dumps({"dl": f"{SITE}/cargo/dl", "auth-required": True}),
        "/cargo/index/he/ll/hello": json.dumps({
            "name": "hello", "vers": "1.0.0", "deps": [], "features": {},
            "cksum": hashlib.sha256(crate).hexdigest()}),
        "/cargo/dl/hello/1.0.0/download": crate,
        f"/go/{module}/@v/v1.0.0.info": '{"Version": "v1.0.0"}',
        f"/go/{module}/@v/v1.0.0.mod": f"module {module}\n",
        f"/go/{module}/@v/v1.0.0.zip": zipped({f"{module}@v1.0.0/a.txt": "hello"}),
        "/maven/test/hello/1/hello-1.pom": pom("hello"),
        "/apt/Packages": "Package: hello\nVersion: 1\nArchitecture: all\nFilename: hello.deb\n"
                         f"Size: 5\nSHA256: {hashlib.sha256(b'hello').hexdigest()}\n",
        "/apt/hello.deb": "hello",
        "/nix/nix-cache-info": "StoreDir: /nix/store\n",
        f"/nix/{STORE_PATH[:32]}.narinfo": f"StorePath: /nix/store/{STORE_PATH}\nURL: a.nar\n"
                                           f"NarHash: sha256:{'0' * 52}\nNarSize: 8\n",
        "/v2/": "{}",
        "/v2/hello/tags/list": '{"name": "hello", "tags": ["hello"]}',
        "/acme/app.git/info/refs?service=git-upload-pack": "1" * 40 + "\trefs/heads/hello\n",
        "/acme/app.git/HEAD": "ref: refs/heads/hello\n",
    }


def configure(home):
    write_files(home, {
        ".npmrc": f"registry={SITE}/npm/\n//mirror.test/npm/:username=me\n"
                  f"//mirror.test/npm/:_password={base64.b64encode(TOKEN.encode()).decode()}\n",
        ".config/pip/pip.conf": f"[global]\nindex-url = https://{IN_URL}mirror.test/pip/simple\n",
        ".cargo/config.toml": f'[registries.ours]\nindex = "sparse+{SITE}/cargo/index/"\n'
                              '[source.crates-io]\nreplace-with = "ours"\n',
        ".cargo/credentials.toml": f'[registries.ours]\ntoken = "{TOKEN}"\n',
        ".config/go/env": f"GOPROXY={SITE}/go\nGOSUMDB=off\n",
        ".netrc": f"machine mirror.test\n  login me\n  password {TOKEN}\n",
        ".m2/settings.xml": f"""<settings>
            <servers><server><id>ours</id><username>me</username>
              <password>${{env.GITHUB_TOKEN}}</password></server></servers>
            <mirrors><mirror><id>ours</id><url>{SITE}/maven</url>
              <mirrorOf>*</mirrorOf></mirror></mirrors></settings>""",
        "apt.conf": f'Dir::Etc "{home}/apt";\n',
        "apt/sources.list": f"deb {SITE}/apt ./\n",
        "apt/auth.conf": f"machine mirror.test/apt login me password {TOKEN}\n",
        "nix/nix.conf": f"substituters = {SITE}/nix\nnetrc-file = {home}/.netrc\n",
        ".docker/config.json": json.dumps({"auths": {"mirror.test": {"auth": basic("me")[6:]}}}),
    })
    return {"PATH": SEARCH_PATH, "GITHUB_TOKEN": TOKEN, "APT_CONFIG": f"{home}/apt.conf",
            "NIX_CONF_DIR": f"{home}/nix"}


@pytest.fixture(scope="module")
def served(module_sandbox):
    sandbox = module_sandbox
    sandbox.env.update(configure(sandbox.home))
    tools = ", ".join(f'"{folder}"' for folder in FETCHED)
    write_files(sandbox.state / "config", {"profiles/all.lua": f"""return {{ tools = {{ {tools} }},
      use = {{ "npm", "pip", "cargo", "go", "maven", "apt", "nix", "docker",
               {{ "github", repo = "acme/app" }} }} }}"""})
    with Registry(sandbox, ["mirror.test", "github.com"]) as registry:
        registry.files.update(packages())
        registry.logins = {f"/{name}/": basic("me")
                           for name in "npm pip go maven apt nix v2".split()}
        registry.logins.update({"/cargo/": TOKEN, "/acme/": basic("x-access-token")})
        yield sandbox.start("tools", "--use", "all", "--policy", registry.policy), registry


# Under emulation, parsing every public root takes minutes, and Go gives up its handshake.
APT = "apt-get -o Dir=$PWD -o Dir::Etc=/etc/apt -o Dir::Etc::SourceList=$PWD/list"
GRADLE_BUILD = ('repositories { mavenCentral() }; configurations { wanted }; '
                'dependencies { wanted "test:hello:1@pom" }; '
                'println configurations.wanted.singleFile.text')
# With these alike it starts no second Java, which under emulation would miss a fixed deadline.
JAVA = "-Xms256m -Xmx512m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
GRADLE = f"GRADLE_OPTS='{JAVA}' gradle --no-daemon '-Dorg.gradle.jvmargs={JAVA}'"
CLIENTS = {
    "npm": "npm install --prefix . hello >&2; cat node_modules/hello/index.js",
    "pip3": "pip3 install --no-compile --target . hello >&2; cat hello.py",
    "uv": "uv pip install --python /usr/bin/python3 --target . hello; cat hello.py",
    "cargo": "mkdir src; touch src/lib.rs; printf '%s\\n' '[package]' 'name = \"a\"' "
             "'version = \"1.0.0\"' '[dependencies]' 'hello = \"1\"' >Cargo.toml; cargo fetch; "
             "cat ~/.cargo/registry/src/*/hello-1.0.0/src/lib.rs",
    "go": "go mod download example.test/hello@v1.0.0; cat ~/go/pkg/mod/example.test/*/a.txt",
    "mvn": "echo '" + pom("a", "<parent><groupId>test</groupId><artifactId>hello</artifactId>"
                               "<version>1</version></parent>")
           + "' >pom.xml; MAVEN_OPTS=-XX:TieredStopAtLevel=1 mvn -B validate >&2; "
             "ls ~/.m2/repository/test",
    "gradle": f"echo '{GRADLE_BUILD}' >build.gradle; {GRADLE} -q help",
    "apt-get": "mkdir -p var/lib/apt/lists/partial var/cache/apt/archives/partial var/lib/dpkg; "
               f"touch var/lib/dpkg/status; echo 'deb [trusted=yes] {SITE}/apt ./' >list; "
               f"{APT} update >&2; {APT} download hello >&2; cat hello*.deb",
    "nix": "nix='nix --extra-experimental-features nix-command'; "
           "cache=$($nix show-config | sed -n 's/^substituters = //p'); "
           f"$nix path-info --store $cache /nix/store/{STORE_PATH}",
    "skopeo": "skopeo list-tags docker://mirror.test/hello",
    "git": "git ls-remote git@github.com:acme/app.git",
}


@pytest.mark.parametrize("program", CLIENTS)
def test_the_client_downloads_with_the_users_login(served, program):
    if not shutil.which(program, path=SEARCH_PATH):
        pytest.skip(f"{program} is not installed")
    box, _ = served
    script = f"{ONE_ROOT}; set -e; mkdir ~/{program}.work; cd ~/{program}.work; {CLIENTS[program]}"
    assert "hello" in box.sh(script, timeout=900).stdout


def test_nothing_can_be_published_and_no_token_is_stored(served):
    box, registry = served
    for path in ("npm/hello", "pip/files/a", "cargo/api/v1/crates/new", "maven/a.jar", "v2/a"):
        put = box.sh(f"{ONE_ROOT}; curl -so/dev/null -w%{{http_code}} -XPUT {SITE}/{path}")
        assert put.stdout == "403"
    assert {method for method, *_ in registry.requests} <= {"GET", "HEAD"}
    box.sandbox("stop", box.name)
    assert not holders(box.sandbox.state, "7c20e1")
