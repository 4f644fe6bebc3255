"""Dockerfile builds. dockerfile_trees.json holds the trees that buildah makes of the recipes."""
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

import oci
from dockerfiles import (BASE, BUNDLE, RECIPES, TREES, Image, Project, boxes_started,
                         build_with_buildah, import_base, write_context)
from http_peers import Authority, Scripted, read_until
from sandbox import AGENTBOX, need, write_files

FROM = f"FROM {BASE}\n"


@pytest.fixture(scope="module")
def user(module_sandbox):
    import_base(module_sandbox)
    return module_sandbox


@pytest.fixture
def project(user):
    yield Project(user)
    assert not list(user.state.glob("data/boxes/*"))
    assert not list(user.state.glob("data/images/incoming/*"))


@pytest.mark.parametrize("name", RECIPES)
def test_tree_is_buildahs_and_a_rebuild_starts_no_vm(project, name):
    write_context(project.folder, RECIPES[name])
    image = project.build()
    assert image.summary() == json.loads(TREES.read_text())[name]
    started = boxes_started(project.sandbox)
    os.utime(project.folder / "src/main.js", (1, 1))
    project.write({"src/debug.log": "ignored, and changed"})
    assert project.build().id == image.id
    assert boxes_started(project.sandbox) == started


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_buildah_still_makes_those_trees(project, name):
    need("buildah")
    write_context(project.folder, RECIPES[name])
    image = build_with_buildah(project.sandbox, project.folder)
    if isinstance(image, str):
        pytest.skip(f"buildah cannot run as this user: {image}")
    assert image.summary() == json.loads(TREES.read_text())[name]


def test_a_change_repeats_only_the_steps_from_there_on(project):
    project.write({"a": "1", "b": "1"})
    project.build(FROM + "ARG TO=/x\nCOPY a /\nCOPY b $TO\nCOPY a /again\n")

    def cached(*flags):
        project.build(None, *flags)
        return [line.endswith("(cached)") for line in project.said.splitlines() if "COPY" in line]

    assert cached() == [True, True, True]
    assert cached("--build-arg", "TO=/y") == [True, False, False]
    project.write({"b": "2"})
    assert cached() == [True, False, False]
    (project.folder / "a").chmod(0o700)
    assert cached() == [False, False, False]
    assert cached("--no-cache") == [False, False, False]


def test_windows_text_heredocs_and_targets(project):
    text = (f"\ufeff# escape=`\nfrom {BASE} as First\nenv A=c:\\dir `\n  # why\n\n  B=two\n"
            "copy --chmod=u+x <<ONE <<-'TWO' /notes/\n\"$A\" \\$B\nONE\n\t$A\n\tTWO\n"
            "healthcheck --interval=1m30s CMD true\nonbuild ENV CHILD=$B\n"
            "FROM --platform=linux/amd64/v2 first AS second\n"
            "FROM missing.invalid/unused\n").replace("\n", "\r\n")
    image = project.build(text, "--target", "second", "-t", "notes:1", "--build-arg", "TYPO=1")
    assert image.read("/notes/ONE") == '"c:\\dir" $B\n' and image.read("/notes/TWO") == "$A\n"
    assert image.tree("/notes")["/notes/ONE"][1] == 0o100744
    assert image.config["Env"] == ["PATH=/bin", "A=c:\\dir", "B=two", "CHILD=two"]
    assert image.config["Healthcheck"] == {"Test": ["CMD-SHELL", "true"], "Interval": 90 * 10**9}
    assert "no ARG used the build argument TYPO" in project.said
    ids = {entry["name"]: entry["id"] for entry in project.sandbox.json("images")}
    assert ids["notes:1"] == image.id


def test_nothing_outside_the_context_is_read(project):
    outside = project.sandbox.root / "outside"
    write_files(outside, {"key": "canary"})
    project.write({"key": "inside"})
    (project.folder / "absolute").symlink_to(outside)
    (project.folder / "relative").symlink_to("../outside")
    (project.folder / "top").symlink_to("/")
    for source in ("absolute/key", "relative/key", "../outside/key", "absolute", outside / "key"):
        assert "is not in the context" in project.fail(FROM + f"COPY {source} /x")
    image = project.build(FROM + "COPY . /all\nCOPY */key /found/")
    assert image.read("/found/key") == "inside"
    assert not any(b"canary" in blob.read_bytes() for blob in image.blobs)


def test_a_credential_file_is_copied_only_where_it_is_named(project):
    project.write({".env": "KEY=made-up", "app/.env.local": "KEY=made-up", "app/main.js": "",
                   ".dockerignore": "Dockerfile\n.dockerignore"})
    image = project.build("FROM scratch\nCOPY . /all\nCOPY app/* /some/\nCOPY .env /named/")
    assert {path for path in image.tree() if "." in path} == {
        "/all/app/main.js", "/some/main.js", "/named/.env"}
    assert project.said.count("as credentials") == 1 and ".env and 1 more" in project.said
    policy = project.sandbox.policy(
        f'return {{ workspace = {{ path = "{project.folder}", include = {{ ".env.local" }} }} }}')
    tree = project.build("FROM scratch\nCOPY . /", "--policy", policy).tree()
    assert "/app/.env.local" in tree and "/.env" not in tree


def test_an_image_gets_the_history_in_git_but_no_login_or_credential_file(project):
    def git(*words, cwd=project.folder):
        return project.sandbox.git(*words, cwd=cwd)

    git("init", "-q")
    for number in 1, 2:  # one commit in a pack, and one loose
        git("gc", "-q")
        project.write({".env": f"KEY=canary-{number}", "main.c": f"version {number}"})
        git("add", "-f", ".")
        git("commit", "-qm", "More")
    git("tag", "v1")
    git("remote", "add", "origin", "https://me:canary@example.test/app.git")
    project.write({".git/FETCH_HEAD": "https://me:canary@example.test/app.git"})
    image = project.build("FROM scratch\nCOPY . /app")
    copy = project.folder.with_name("copied") / "app"
    copy.parent.mkdir()
    image.ask(f"rdump /app {copy.parent}")
    assert git("describe", "--tags", cwd=copy) + git("show", "HEAD~:main.c", cwd=copy) == (
        "v1\nversion 1")
    assert not any(b"canary" in path.read_bytes() for path in copy.rglob("*") if path.is_file())
    for commit in "HEAD", "HEAD~":
        assert project.sandbox.host("git", "-C", copy, "show", f"{commit}:.env",
                                    status=128).stdout == ""
    assert ".git" not in project.said


def test_a_wildcard_that_goes_round_a_link_ends(project):
    folder = project.folder / ("a/" * 19)
    folder.mkdir(parents=True)
    (folder / "a").symlink_to("/")
    assert "folders deep" in project.fail(FROM + "COPY *" + "/a" * 700 + " /x")


def test_a_wildcard_that_links_multiply_ends(project):
    for letter in "abcdefghij":
        (project.folder / (letter * 250)).symlink_to(".")
    assert "too many paths" in project.fail(FROM + "COPY " + "*/" * 11 + "* /x/")


def test_state_is_no_part_of_a_context(sandbox):
    write_files(sandbox.root, {"Dockerfile": "FROM scratch\nCOPY . /", "state/config/key": "k"})
    tree = Image(sandbox, sandbox.json("build", sandbox.root)["id"]).tree()
    assert "/home/.gitconfig" in tree and not [path for path in tree if "/state/" in path]


def test_a_folder_lands_behind_the_images_link(project):
    project.write({"root/lib/x.so": "x", "Dockerfile.dockerignore": "**.a", "root/lib/x.a": "x",
                   ".dockerignore": "*"})
    tree = project.build(FROM + "COPY root /").tree()
    assert tree["/lib"][1] >> 12 == 0o12 and "/usr/lib/x.so" in tree and "/usr/lib/x.a" not in tree


def files_in(image, top):
    return sorted(path[len(top) + 1:] for path, (_, mode, _, _) in image.tree(top).items()
                  if mode >> 12 == 0o10)


def test_parents_keeps_the_folders_of_each_source(project):
    project.write({"package.json": "", "apps/a/package.json": "", "apps/a/main.js": "",
                   "apps/b/deep/package.json": "", "lib/x.so": ""})
    (project.folder / "apps/circle").symlink_to("..")
    image = project.build(FROM + """COPY --parents **/package.json /all
        COPY --parents apps/./?/*.js ./apps/b /some/
        COPY --parents lib/x.so /
        FROM scratch
        COPY --from=0 / /
        COPY --from=0 --parents /all/./apps/a /again""")
    assert files_in(image, "/all") == ["apps/a/package.json", "apps/b/deep/package.json",
                                       "package.json"]
    assert files_in(image, "/some") == ["a/main.js", "apps/b/deep/package.json"]
    assert files_in(image, "/again") == ["apps/a/package.json"]
    assert files_in(image, "/usr/lib") == ["x.so"]


def test_what_is_excluded_is_neither_copied_nor_a_reason_to_copy_again(project):
    project.write({"src/a.md": "", "src/a.js": "", "src/in/b.md": "", "src/test/t.js": "",
                   "src/test/keep.js": "", "home.txt": "", "home.html": ""})
    image = project.build(FROM + """COPY --exclude=*.md --exclude=test --exclude=!test/k* src /one
        COPY --exclude=*.txt home* /two/
        COPY --parents --exclude=**/*.md --exclude=src/test src /three""")
    assert files_in(image, "/one") == ["a.js", "in/b.md", "test/keep.js"]
    assert files_in(image, "/two") == ["home.html"]
    assert files_in(image, "/three") == ["src/a.js"]
    project.write({"src/a.md": "new", "src/test/t.js": "new", "home.txt": "new"})
    project.build()
    assert project.said.count("(cached)") == 3


@pytest.mark.parametrize("lines, message", [
    ("\nRNU true", "Dockerfile:3: unknown instruction 'RNU'; did you mean RUN?"),
    ("COPY missing /", "Dockerfile:2: 'missing' is not in the context"),
    ("COPY a b /file", "must end in /"),
    ("COPY a /etc/passwd/x", "/etc/passwd is already a file"),
    ("COPY a /.wh.bin", "layers reserve .wh. names"),
    ("COPY --chown=nobody a /", "'nobody' is not in the image's /etc/passwd"),
    ("COPY --chmod=999 a /", "--chmod needs a mode"),
    ("COPY --from=0 a /", "needs it in turn"),
    ("COPY --from=7 a /", "there is no stage 7"),
    ("ADD cut.tar /", "cut.tar: the archive is damaged"),
    ("COPY https://files.test/a /", "use ADD"),
    ("ADD file:///etc/passwd /", "must start with https://"),
    ("ADD git@files.test:a/b.git /", "a build has no ssh key"),
    ("ADD https://files.test/a.git#--upload-pack=x /", "cannot name a branch"),
    ("ADD https://files.test/a.git?depth=1 /", "has no option 'depth'"),
    ("ADD --checksum=md5:00 https://files.test/a /", "--checksum must be sha256:"),
    ("ADD --checksum=main https://files.test/a.git /", "must be a commit's id"),
    ("ADD --checksum=sha256:00 a /", "--checksum needs one source"),
    ("COPY --parents=maybe a /", "must be true or false"),
    ("ENV A=${B:?missing}", "Dockerfile:2: B: missing"),
    ("ENV A=x\n" + "ENV A=$A$A\n" * 30, "expands to more than"),
    ("ENV A=x\n" + "ENV A=$A$A\n" * 19 + "COPY " + "$A " * 200 + "/", "more than 64 MiB"),
    ("EXPOSE http", "is not PORT"),
    ("RUN --mount=type=ssh,required true", "no ssh agent"),
    ("RUN --mount=type=nfs true", "not 'nfs'"),
    ("RUN --mount=type=secret,id=npm,required true", "the policy has no secret 'npm'"),
    ("RUN --network=bridge true", "must be default, none or host"),
    ("FROM --platform=linux/arm64 scratch", "only linux/amd64"),
    ("FROM absent:1", "Dockerfile:2: the image 'absent:1' is not here"),
])
def test_a_mistake_gives_its_line_and_stores_nothing(project, lines, message):
    project.write({"a": "a", "b": "b", "cut.tar": oci.layer(oci.entry("f", b"x" * 9000))[:2000]})
    before = oci.stored_files(project.sandbox)
    assert message in project.fail(FROM + lines, "--offline")
    assert oci.stored_files(project.sandbox) == before


def test_a_blocked_host_fails_the_step_with_its_rule(project, web):
    dockerfile = FROM + ("RUN --network=host --security=insecure "
                         "wget -O /page http://files.test/ || true")
    said = project.fail(dockerfile)
    assert "Dockerfile:2: " in said and "add --allow files.test," in said and not web.requests
    image = project.build(None, "--allow", f"files.test:80=127.0.0.1:{web.port}")
    assert image.read("/page") == "hello\n"


def test_a_step_gets_placeholders_and_mounts_but_leaves_none_behind(project):
    sandbox = project.sandbox
    # The mount's folder is missing, so a box that was given it would not start.
    policy = sandbox.policy(f"""return {{
        secrets = {{ NPM_TOKEN = {{ hosts = {{ "npm.test" }} }} }},
        mounts = {{ ["/mnt"] = "{sandbox.root}/missing" }}, env = {{ FROM_POLICY = "1" }} }}""")
    project.write({"in/data": "bound\n"})
    image = project.build(FROM + f"""\
RUN --mount=type=secret,id=npm-token --mount=type=secret,id=npm_token,env=ALIAS \\
    --mount=type=cache,target=/var/cache/deep --mount=source=in,target=/in,rw,Z \\
    --mount=type=tmpfs,target=/scratch --mount=from={BASE},source=/var/gone,target=/etc/one <<EOF
#!/bin/sh -e
test "$(cat /run/secrets/npm-token)" = "$NPM_TOKEN" -a "$ALIAS" = "$NPM_TOKEN"
echo "token $NPM_TOKEN, policy '$FROM_POLICY'"
echo kept > /var/cache/deep/file; touch /scratch/a /in/b
cat /in/data /etc/one > /result
grep -q BEGIN /{BUNDLE}; grep -q BEGIN $SSL_CERT_FILE
cp /{BUNDLE} /copy.pem
EOF
RUN --network=none --mount=type=cache,id=/var/cache/deep,target=/c --mount=type=ssh \\
    cat /c/file - <<EOF >> /result
done
EOF
""", "--policy", policy, env={"NPM_TOKEN": "canary-token"})
    assert "policy ''" in project.said and "canary" not in project.said
    assert image.read("/result") == "bound\nx\nkept\ndone\n"
    assert image.read("/copy.pem") == image.read(BUNDLE) == "# roots\n"
    assert not any(b"BEGIN CERT" in blob.read_bytes() for blob in image.blobs[1:])
    assert set(image.tree()) - set(project.build(FROM).tree()) == {"/result", "/copy.pem"}
    assert not (project.folder / "in/b").exists()


def test_a_failed_step_shows_its_end_as_text(project):
    said = project.fail(FROM + r"RUN seq 30; echo -e '\033[31mred\033[0m\07'; exit 3", "--quiet")
    assert "Dockerfile:2: the command failed with status 3" in said
    assert "\n  30\n  red\\x07" in said and "\n  5\n" not in said


@pytest.mark.slow
def test_an_interrupted_build_leaves_no_box_and_no_layer(project):
    project.write({"Dockerfile": FROM + "RUN touch /half; echo started; sleep 600"})
    before = set(project.sandbox.state.glob("data/images/b*/*"))
    child = project.sandbox.spawn(AGENTBOX, "build", project.folder, stderr=subprocess.PIPE)
    assert any(line.endswith(b"  started\n") for line in child.stderr)
    child.send_signal(signal.SIGINT)
    assert child.wait(120) != 0
    assert set(project.sandbox.state.glob("data/images/b*/*")) == before


@pytest.mark.slow
def test_https_works_with_a_secret_and_the_image_boots(project):
    sandbox = project.sandbox
    curl = need("curl")
    for word in [curl, *sandbox.host("ldd", curl).stdout.split()]:
        if word.startswith("/"):
            project.write({f"root{word}": Path(word).read_bytes()})
    authority = Authority(sandbox)
    server = Scripted(authority.context())
    heads = []

    def answer(peer):
        heads.append(read_until(peer, b"\r\n\r\n"))
        peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nsecure\n")

    server.script = answer
    project.build(FROM + f"""COPY --chmod=755 root /
        RUN {curl} -sSf -H "Authorization: Bearer $KEY" -o /page https://api.site.test/""",
                  "-t", "secure", "--ca", authority.root, "--secret", "KEY@api.site.test",
                  "--allow", f"api.site.test:443={server.to}", env={"KEY": "canary-key"})
    assert b"Bearer canary-key" in heads[0]
    shown = sandbox("run", "--no-workspace", "--image", "secure", "--", "cat", "/page")
    assert shown.stdout == "secure\n"
