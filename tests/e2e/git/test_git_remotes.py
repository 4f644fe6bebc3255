"""A box fetches and pushes over SSH and HTTPS, within the same limits, and gets no credential."""
import base64
import gzip
from pathlib import Path
from types import SimpleNamespace

import pytest

from git_servers import TOKEN, ZERO, Forge, Repositories, Sshd, packet
from profile_peers import holders
from profile_user import ONE_ROOT
from sandbox import is_alive, wait_until, write_files

SSH = "/etc/agentbox/bin/ssh"
SITE = "https://git.test"
LIMITS = ('write = true, branches = { "agent/*" }, tags = { "nightly-*" }, '
          'delete = { "agent/old*" }, push_options = { "ci.skip" }')
both = pytest.mark.parametrize("remote", ["origin", "web"])
REPOSITORY = {"origin": "ssh.git", "web": "web.git"}


@pytest.fixture(scope="module")
def world(module_sandbox):
    sandbox = module_sandbox
    served = Repositories(sandbox, "ssh.git", "web.git", "read.git", "other.git")
    sshd = Sshd(sandbox)
    read_only = f"ssh://{sshd.user}@127.0.0.1:{sshd.port}{served.root}/read.git"
    sandbox.git("remote", "add", "origin", "short:ssh.git")
    sandbox.git("remote", "add", "web", f"{SITE}/web.git")
    sandbox.git("config", "--global", f"url.forge:{served.root}/.insteadOf", "short:")
    sandbox.git("config", "--global", "credential.helper", "store")
    write_files(sandbox.home, {".git-credentials": f"https://me:{TOKEN}@git.test\n"})
    with Forge(served, ["git.test"], "me", {}) as forge:
        policy = Path(forge.policy).read_text().replace("return {", f"""return {{ use = {{
            {{ "git", remote = "origin", {LIMITS} }}, {{ "git", remote = "web", {LIMITS} }},
            {{ "git", remote = "{read_only}" }}, {{ "git", remote = "{SITE}/read.git" }} }},""", 1)
        box = sandbox.start("remotes", "--policy", sandbox.policy(policy, "remotes.lua"))
        box.sh("git commit -q --allow-empty -m Work")
        yield SimpleNamespace(sandbox=sandbox, served=served, sshd=sshd, forge=forge, box=box,
                              read_only=read_only, head=box.sh("git rev-parse HEAD").stdout.strip(),
                              sh=lambda script, **how: box.sh(f"{ONE_ROOT}; {script}", **how))


@both
def test_a_fetch_brings_new_commits(world, remote):
    world.served.git(REPOSITORY[remote], "branch", "theirs", "main")
    fetched = world.sh(f"git fetch -q {remote} && git rev-parse {remote}/theirs")
    assert fetched.stdout.strip() == world.served.refs(REPOSITORY[remote])["refs/heads/theirs"]
    assert not fetched.stderr


def test_ssh_runs_only_gits_command_with_no_agent_or_terminal(world):
    world.sh(f"git ls-remote {world.read_only}; git -c protocol.version=0 ls-remote origin")
    assert world.sshd.log.read_text().splitlines()[-2:] == [
        f"git-upload-pack '{world.served.root}/read.git'|version=2||",
        f"git-upload-pack '{world.served.root}/ssh.git'|||"]
    record = world.box.audit("git")[-2]
    assert (record["verdict"], record["action"], record["remote"]) == (
        "allow", "fetch", world.read_only)


@both
def test_what_the_policy_names_can_be_pushed(world, remote):
    world.sh(f"git push -o ci.skip {remote} @:refs/heads/agent/a @:refs/heads/agent/old "
             f"@:refs/tags/nightly-1 && git push {remote} :agent/old && "
             f"git push {remote} @:agent/a")
    refs = world.served.refs(REPOSITORY[remote])
    assert refs["refs/heads/agent/a"] == refs["refs/tags/nightly-1"] == world.head
    assert "refs/heads/agent/old" not in refs
    updates = [(record["verdict"], record["ref"], record["new"])
               for record in world.box.audit("git")
               if record["action"] == "update" and record["remote"].endswith(REPOSITORY[remote])]
    assert ("allow", "refs/heads/agent/a", world.head) in updates
    assert ("allow", "refs/heads/agent/old", ZERO) in updates


@both
def test_a_push_beyond_the_limits_is_rejected_whole_with_the_reason(world, remote):
    name = REPOSITORY[remote]
    world.served.git(name, "branch", "agent/kept", "main")
    before = world.served.refs(name)
    for arguments, key in [("@:refs/heads/agent/b @:main", "branches"), ("@:refs/tags/v1", "tags"),
                           (":agent/kept", "delete"),
                           ("-o merge_request.create @:refs/heads/agent/b", "push_options")]:
        errors = world.sh(f"git push {remote} {arguments} 2>&1", status=1).stdout
        assert "[remote rejected]" in errors and f"`{key}` do" in errors
    assert world.served.refs(name) == before
    assert [record for record in world.box.audit("git") if record.get("ref") == "refs/heads/main"
            and record["verdict"] == "deny" and record["remote"].endswith(name)]


@pytest.mark.slow
@both
def test_a_large_push_from_a_shallow_clone_is_judged_too(world, remote):
    result = world.sh(f"""set -e; url=$(git remote get-url {remote}); cd $(mktemp -d)
        git clone -q --depth 1 $url .; head -c 2500000 /dev/urandom >big
        git -c core.compression=0 add big; git commit -qm Big; git config core.compression 0
        git push origin main || git push origin @:refs/heads/agent/big; git rev-parse HEAD""")
    refs = world.served.refs(REPOSITORY[remote])
    assert "main -> main (agentbox: the policy's `branches`" in result.stderr
    assert refs["refs/heads/agent/big"] == result.stdout.strip() != refs["refs/heads/main"]


def test_what_is_blocked_prints_the_line_to_add(world):
    calls = world.sshd.calls.read_text()
    for command, url, more in [
            ("fetch", f"forge:{world.served.root}/other.git", ""),
            ("fetch", "ssh://git@elsewhere.test:2222/acme/app.git", ""),
            ("fetch", f"{SITE}/other.git", ""), ("push", world.read_only, ", write = true")]:
        errors = world.sh(f"git {command} {url} main 2>&1", status=128).stdout
        assert f'{{ "git", remote = "{url}"{more} }}' in errors
    errors = world.sh("git fetch https://unknown.test/acme/app.git", status=128).stderr
    assert '{ "git", remote = "https://unknown.test/acme/app.git" }' in errors
    assert world.sshd.calls.read_text() == calls
    world.sh(f"git push {SITE}/read.git main", status=1)
    assert world.head not in world.served.refs("read.git").values()


def test_other_commands_and_options_never_start_ssh(world):
    calls, path = world.sshd.calls.read_text(), f"{world.served.root}/ssh.git"
    fetch = f"git-upload-pack '{path}'"
    for arguments, reason in [
            (["forge"], "only git's fetch and push"), (["forge", fetch + "; id"], "only git's"),
            (["forge", f"git-upload-archive '{path}'"], "only git's"),
            (["forge", fetch, "id"], "nothing may follow"),
            (["-oProxyCommand=true", "forge", fetch], "takes no option"),
            (["--", "-A", fetch], "not the name of a host"),
            (["forge", "git-upload-pack '--help'"], "not the path"),
            (["-p", "2200", "forge", fetch], "no rule allows"),
            (["root@forge", fetch], "no rule allows"),
            (["forge", f"git-upload-pack '{path}/../other.git'"], "no rule allows"),
            (["forge", "x" * 20000], "too long")]:
        assert reason in world.box.exec("sh", "-c", '"$@" 2>&1', "sh", SSH, *arguments,
                                        status=255).stdout
    answer = world.box.exec(SSH, "forge", f"git-lfs-authenticate {path} upload").stdout
    assert answer == "{}\n" and world.sshd.calls.read_text() == calls


def post(world, body, *options, path="/web.git/git-receive-pack"):
    config = "$(git credential fill <<E | sed -n 's/^password=//p'\nurl=%s/web.git\nE\n)" % SITE
    return world.sh(f'curl -s -u "me:{config}" --data-binary @- {" ".join(options)} {SITE}{path} '
                    "-H Content-Type:application/x-git-receive-pack-request",
                    input=body, text=False).stdout


@both
def test_a_malformed_push_never_reaches_the_server(world, remote):
    main = world.served.refs(REPOSITORY[remote])["refs/heads/main"]
    update = f"{ZERO} {main} refs/heads/"
    before = world.served.refs(REPOSITORY[remote]), len(world.forge.requests)
    for body, reason in [
            (packet(update + "agent/..") + b"0000", b"malformed ref name"),
            (packet("push-cert\0") + packet("\n") + packet(update + "x\n"), b"signed push"),
            (b"0001" + packet(update + "x"), b"malformed packet length"),
            (packet(update + "agent/x"), b"ends within")]:
        if remote == "web":
            assert reason in post(world, body)
        else:
            command = f"git-receive-pack '{world.served.root}/ssh.git'"
            refused = world.box.exec(SSH, "forge", command, input=body, text=False, status=255)
            assert reason in refused.stderr
    assert (world.served.refs(REPOSITORY[remote]), len(world.forge.requests)) == before


def test_a_compressed_push_is_refused(world):
    body = gzip.compress(packet(f"{ZERO} {world.head} refs/heads/x") + b"0000")
    assert b"Content-Encoding" in post(world, body, "-H Content-Encoding:gzip")


@pytest.mark.slow
def test_a_fork_has_the_remotes_too_and_a_deny_rule_ends_a_call(world):
    world.sandbox("fork", world.box.name, "copy")
    copy = type(world.box)(world.sandbox, "copy")
    copy.sh("git ls-remote origin")
    command = f"git-upload-pack '{world.served.root}/ssh.git'"
    copy.sh(f"(sleep 600 | ({SSH} forge \"{command}\"; echo $?) >/tmp/call 2>&1) >/dev/null 2>&1 &")
    wait_until(lambda: "refs/heads/main" in copy.sh("cat /tmp/call", status=None).stdout)
    world.sandbox("deny", "copy", "forge")
    wait_until(lambda: copy.sh("cat /tmp/call").stdout.endswith("the rule forge\n255\n"))
    assert "denied by the rule forge" in copy.sh("git fetch", status=128).stderr


@pytest.mark.slow
def test_more_calls_than_run_at_once_all_end(world):
    call = f"echo 0000 | {SSH} forge \"git-upload-pack '{world.served.root}/ssh.git'\""
    result = world.box.sh(f"for i in $(seq 40); do ({call} >/dev/null; echo $?) & done; wait")
    assert (result.stderr, result.stdout) == ("", "0\n" * 40)


def test_a_stopped_box_leaves_no_ssh_and_holds_no_key_or_password(world):
    world.sshd.pid.unlink(missing_ok=True)
    command = f"git-upload-pack '{world.served.root}/ssh.git'"
    world.box.sh(f'(sleep 600 | {SSH} forge "{command}") >/dev/null 2>&1 &')
    pid = wait_until(lambda: world.sshd.pid.exists() and world.sshd.pid.read_text().strip())
    world.sandbox("stop", world.box.name)
    wait_until(lambda: not is_alive(pid))
    key = world.sshd.key.read_text().splitlines()[3]
    for secret in (key, TOKEN, base64.b64encode(f"me:{TOKEN}".encode()).decode()):
        assert not holders(world.box.folder, secret)


@pytest.mark.slow
@pytest.mark.parametrize("flag, reason", [("--offline", "offline"), ("--no-secrets", "no secrets")])
def test_a_box_without_network_or_secrets_cannot_use_ssh(world, flag, reason):
    result = world.sandbox("run", "--use", "git", flag, "--", "git", "fetch", status=128)
    assert reason in result.stderr


@pytest.mark.slow
def test_a_box_with_its_own_key_and_rule_still_uses_its_own_ssh(world):
    sshd = world.sshd
    policy = world.sandbox.policy(f"""return {{
        allow = {{ "tcp://own.test:22=127.0.0.1:{sshd.port}" }},
        files = {{ ["~/.ssh/id_ed25519"] = [[{sshd.key.read_text()}]],
                  ["~/.ssh/config"] = "StrictHostKeyChecking no" }} }}""", "own.lua")
    result = world.sandbox("run", "--policy", policy, "--", "git", "ls-remote",
                           f"{sshd.user}@own.test:{world.served.root}/other.git")
    assert "refs/heads/main" in result.stdout and "blocked" not in result.stderr


@pytest.mark.slow
def test_the_users_ssh_command_runs_and_its_failure_is_shown(world):
    command = {"GIT_SSH_COMMAND": "ssh -o UserKnownHostsFile=/dev/null"}
    result = world.sandbox("run", "--use", "git", "--", "git", "fetch", status=128, env=command)
    assert "Host key verification failed" in result.stderr


@pytest.mark.slow
def test_a_set_up_fetches_with_a_grant_of_its_own(world):
    policy = world.sandbox.policy(
        'return { setup = { use = { "git" }, run = { "git ls-remote >~/refs" } } }', "setup.lua")
    result = world.sandbox("run", "--policy", policy, "--", "sh", "-c", "cat ~/refs; git fetch",
                           status=128)
    assert "refs/heads/main" in result.stdout and "no rule allows" in result.stderr


@pytest.mark.slow
def test_lfs_goes_over_https_for_a_remote_on_ssh(world):
    sandbox, ssh = world.sandbox, f"ssh://git.test{world.served.root}/other.git"
    web = f"{SITE}{world.served.root}/other.git"
    world.forge.objects_at = dict.fromkeys(("download", "upload"), web + "/info/lfs/objects/{}")
    policy = Path(world.forge.policy).read_text().replace(
        "return {", f"""return {{ use = {{ {{ "git", remote = "{ssh}", write = true }},
                                         {{ "git", remote = "{web}", write = true }} }},""", 1)
    script = f"""{ONE_ROOT}; set -e; git lfs install; git lfs track '*.bin'; echo large >a.bin
        git add -A; git commit -qm Large; git remote set-url origin {ssh}
        git push origin @:refs/heads/lfs
        cd; git clone -q -b lfs {ssh} clone; cat clone/a.bin"""
    box = sandbox.start("lfs", "--policy", sandbox.policy(policy, "lfs.lua"))
    assert box.sh(script).stdout.endswith("large\n")
    assert list(world.forge.objects.values()) == [b"large\n"]
    assert "lfs" not in world.sshd.log.read_text().replace(str(world.served.root), "")
