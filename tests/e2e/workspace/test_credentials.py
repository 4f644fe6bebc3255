"""Credentials stay out of workspaces and mounts, also when git has them. All are made up here."""
import base64
import json
import random
import string

import pytest

from sandbox import Box, wait_until, write_files
from terminal import Terminal

RANDOM = random.Random(13)
BUSYBOX = ("--image", "busybox")
ALL_OBJECTS = "git cat-file --batch-all-objects --batch"


def token():
    return "ghp" + "_" + "".join(RANDOM.choices(string.ascii_letters + string.digits, k=36))


def key():
    label = "PRIVATE" + " KEY-----\n"
    return f"-----BEGIN {label}{base64.encodebytes(RANDOM.randbytes(200)).decode()}-----END {label}"


def npmrc(secret):
    return f"//registry.test/:_authToken={secret}\n"


def test_untracked_files_are_known_by_content_also_at_a_refresh(sandbox):
    sandbox.commit({"source.py": f"KEY = '''{key()}'''\n"})
    sandbox.write({"notes": f"mine: {token()}\n", "wide.txt": token().encode("utf-16"),
                    "a.json": json.dumps({"k": key()}), "long.log": "line\n" * 100000 + token(),
                    ".npmrc.bak": "x", "readme": "ghp" + "_" + "x" * 36, "wanted": token(),
                    "later": "nothing yet\n"})
    policy = sandbox.policy("return { workspace = { include = { 'wanted' } } }")
    said = sandbox("run", "-d", "--name", "work", *BUSYBOX, "--policy", policy).stderr
    box = Box(sandbox, "work")
    assert box.sh("ls -A").stdout.split() == [".git", "later", "readme", "source.py", "wanted"]
    assert all(name in said for name in ("notes", "wide.txt", "a.json", "long.log", ".npmrc.bak"))
    assert sandbox.json("diff", "work") == []

    own = key()
    box.exec("sh", "-c", 'printf %s "$0" > own.txt', own)
    sandbox("export", "work", "--latest", "--yes")
    sandbox.write({"later": token(), "new": key(), "plain": "plain\n"})
    assert [item["path"] for item in sandbox.json("refresh", "work")["sent"]] == ["plain"]
    sandbox.write({"own.txt": own + "more\n"})
    sandbox("refresh", "work")
    assert box.sh("cat later own.txt; test ! -e new").stdout == f"nothing yet\n{own}more\n"


def test_harmless_tracked_files_go_in_without_a_word(sandbox):
    sandbox.commit({".npmrc": "save-exact=true\n" + npmrc("${NPM_TOKEN}"), ".env": "PORT=80\n",
                     "tests/server.key": key(), "tests/old.pem": key()})
    sandbox.git("rm", "-q", "tests/old.pem")
    sandbox.commit({})
    result = sandbox("run", "--rm", "--", "sh", "-c",
                      "cat .npmrc .env tests/server.key >/dev/null && git rev-list --count HEAD")
    assert result.stdout == "2\n"
    assert "credential" not in result.stderr and "token" not in result.stderr


def test_a_tracked_token_stays_out_and_commits_do_not_delete_its_file(sandbox):
    secret, staged, edited = token(), token(), token()
    sandbox.write({"all/a": "1\n", "all/.npmrc": npmrc(secret), "local/a": "1\n"})
    for name in ("all", "local"):
        sandbox.host("sh", "-ec", f"cd {name}; git init -q; test -e .npmrc || echo a=1 > .npmrc;"
                      "echo A=1 > .env; git add -A; git commit -qm one")
    sandbox.write({"local/.npmrc": npmrc(staged), "local/.env": f"A={edited}\n"})
    sandbox.git("-C", "local", "add", ".npmrc")
    said = sandbox("run", "-d", "--name", "work").stderr
    assert said.count("for yes: agentbox approve") == 3
    seen = Box(sandbox, "work").sh(
        f"for r in all local; do (cd $r; test ! -e .npmrc; {ALL_OBJECTS} >&2; git status -s; "
        "git fsck >&2; echo 2 > a; git add -A; git commit -qam two) || echo BROKEN; done")
    assert seen.stdout == ""
    assert not any(each in said + seen.stderr for each in (secret, staged, edited))
    sandbox("export", "work", "--branch", "done")
    for name in ("all", "local"):
        assert sandbox.git("-C", name, "diff", "--name-only", "main", "done") == "a\n"


def test_a_terminal_asks_once_for_each_token(sandbox):
    old, new = token(), token()
    sandbox.commit({".npmrc": npmrc(old), "a": "1\n"})
    sandbox.git("mv", ".npmrc", "moved")
    sandbox.commit({})
    sandbox.git("rm", "-q", "moved")
    sandbox.commit({})
    command = ("run", "--rm", "--", "sh", "-c", f"{ALL_OBJECTS} | grep -a authToken; true")

    def answer(keys):
        user = Terminal(sandbox, *command)
        user.expect(b"[y/N]")
        user.type(keys)
        assert user.finish() == 0 and user.seen.count(b"[y/N]") == 1
        return user.seen.decode()
    assert old in answer(b"y\n")
    assert old in sandbox(*command).stdout

    sandbox.commit({".npmrc": npmrc(new)})
    assert new not in answer(b"\n")
    again = Terminal(sandbox, *command)
    assert again.finish() == 0 and new.encode() not in again.seen
    refused, = [each["id"] for each in sandbox.json("approve") if not each["approved"]]
    sandbox("approve", refused)
    assert new in sandbox(*command).stdout
    assert not any(new in path.read_text() for path in sandbox.state.glob("config/approvals/*"))


def test_a_refresh_asks_too_and_an_interrupted_question_stays_open(sandbox):
    secret = token()
    sandbox.commit({".npmrc": "a=1\n"})
    box = sandbox.start("work", *BUSYBOX)
    sandbox.write({".npmrc": npmrc(secret)})
    user = Terminal(sandbox, "run", *BUSYBOX, "--", "cat", ".npmrc")
    user.expect(b"[y/N]")
    user.type(b"\x03")
    assert user.finish() == 130 and sandbox.names() == ["work"]
    assert sandbox.json("refresh", "work")["sent"] == []
    user = Terminal(sandbox, "refresh", "work")
    user.expect(b"[y/N]")
    user.type(b"y\n")
    assert user.finish() == 0 and box.sh("cat .npmrc").stdout == npmrc(secret)


MOUNTED = """
git init -q packed; cd packed
echo hello > a; echo save-exact=true > .npmrc; echo A=CANARY > .env; git add -A; git commit -qm one
git rm -q .env; git commit -qm two
echo CANARY-STASH > id_rsa; echo "$0" > notes; git stash -qu
echo CANARY-ADDED > .pgpass; git add .pgpass; git reset -q
git remote add origin https://me:CANARY@a.test/r.git; git config http.extraHeader 'A: CANARY'
for name in FETCH_HEAD config.bak hooks/pre-push logs/HEAD; do echo CANARY >> .git/$name; done
cp -a . ../loose; rm .git/logs/HEAD; git gc -q
git clone -q --mirror . ../bare; git -C ../bare config remote.origin.url https://CANARY@a.test/r
git init -q ../super; cd ../super
git -c protocol.file.allow=always submodule -q add ../packed inner
git -C inner config remote.origin.url https://CANARY@a.test/r; git commit -qm one
"""


@pytest.fixture(scope="module")
def mounted(module_sandbox):
    sandbox, secret = module_sandbox, token()
    sandbox.host("sh", "-ec", MOUNTED, secret)
    write_files(sandbox.project, {"files/notes": secret, "files/.env~": "CANARY", "files/live": "1",
                                  "files/node_modules/a/doc.md": key()})
    write_files(sandbox.home, {"kit/notes": secret, "kit/bin/plain": "plain"})
    policy = sandbox.policy(f"""return {{ tools = {{ "~/kit" }}, mounts = {{
        ["/ref"] = "{sandbox.project}", ["/dot"] = "{sandbox.project}/loose/.git" }} }}""")
    box = sandbox.start("mounts", "--no-workspace", "--policy", policy)
    box.secret = secret
    return box


def test_a_mount_hides_by_content(mounted):
    kit = mounted.sandbox.home / "kit"
    seen = mounted.sh(f"cd /ref/files; find . -type f | sort; cat live {kit}/notes {kit}/bin/plain",
                      status=1).stdout
    assert seen == "./live\n./node_modules/a/doc.md\n1plain"
    with open(mounted.sandbox.project / "files/live", "a") as file:
        file.write(" " + mounted.secret)
    wait_until(lambda: mounted.sh("cat /ref/files/live", status=None).stdout == "")


def test_a_mounted_repository_shows_its_history_and_no_secret(mounted):
    assert mounted.sh(f"grep -rla -e CANARY -e {mounted.secret} /ref /dot", status=1).stdout == ""
    for name in ("packed", "loose", "bare", "super/inner"):
        blobs = [line.split()[0] for line in mounted.sandbox.git(
            "-C", name, "cat-file", "--batch-all-objects", "--batch-check").splitlines()
            if " blob " in line]
        seen = mounted.sh(f"cd /ref/{name}; git log --format=%s; git remote get-url origin; "
                          f"for b in {' '.join(blobs)}; do git cat-file blob $b; done; true").stdout
        assert seen.startswith("two\none\nhttps://a.test/r")
        assert sorted(seen.splitlines()[3:]) == ["hello", "save-exact=true"]
    assert mounted.sh("git -C /ref/packed status -s").stdout == ""


def test_a_mount_follows_new_commits(mounted):
    mounted.sandbox.host("sh", "-ec", "git init -q live; cd live; git commit -qm a --allow-empty")
    wait_until(lambda: mounted.sh("git -C /ref/live log", status=None).returncode == 0)
    mounted.sandbox.host("sh", "-ec", "cd live; echo new > a; echo CANARY > .env; git add -A;"
                         "git commit -qm b")
    wait_until(lambda: mounted.sh("cd /ref/live; git show HEAD:a; git show HEAD:.env",
                                  status=None).stdout == "new\n")


@pytest.mark.parametrize("flags", [[], pytest.param(["--no-secrets"], marks=pytest.mark.slow)])
def test_the_file_of_a_secret_is_neither_copied_nor_mounted(sandbox, flags):
    sandbox.write({"conf/token [1].txt": "CANARY-one", "conf/other": "CANARY-plain\n"})
    write_files(sandbox.root, {"shared/token": "CANARY-two", "shared/other": "CANARY-shared\n"})
    (sandbox.root / "link").symlink_to("shared/token")
    policy = sandbox.policy("""return { mounts = { ["/shared"] = "shared" }, secrets = {
        A = { hosts = { "a.test" }, from = { file = "project/conf/token [1].txt" } },
        B = { hosts = { "b.test" }, from = { file = "link" } } } }""")
    found = sandbox("run", "--image", "busybox", "--policy", policy, *flags, "--",
                    "grep", "-rh", "CANARY", ".", "/shared")
    assert found.stdout.split() == ["CANARY-plain", "CANARY-shared"]


def test_each_file_that_is_left_out_is_named(sandbox):
    names = ["env.bak", *(f"app{n}/.env" for n in range(30))]
    sandbox.write({".env.d.ts": "declare const a: string\n", **dict.fromkeys(names, "A=made-up\n")})
    result = sandbox("run", "--rm", "--image", "busybox", "--", "find", "-type", "f")
    assert result.stdout == "./.env.d.ts\n"
    assert [name for name in names if name not in result.stderr] == []
