"""Subscription logins, against a mock OAuth server and a profile that a user might write."""
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from dockerfiles import BASE, import_base
from logins import CALL, ENDPOINT, SIGN_IN, expire, install_profile, store
from sandbox import wait_until, write_files

@pytest.fixture(scope="module")
def service(module_sandbox):
    """Signed in; `seen` has the lines that the sign-in box printed."""
    service = install_profile(module_sandbox)
    module_sandbox.write({"private": "x"})
    script = "; echo; ".join([
        SIGN_IN % "wrong", SIGN_IN % "right",
        f"curl -s -d grant_type=client_credentials {ENDPOINT}",
        CALL.replace("$TOKEN", "$AGENTBOX_LOGIN_MOCK"), "curl -s https://www.site.test",
        "ls -d /workspace/private ~/history ~/.mock /usr 2>/dev/null; true"])
    service.seen = module_sandbox("login", "mock", "--", script).stdout.splitlines()
    yield service
    service.shutdown()


@pytest.fixture(scope="module")
def box(module_sandbox, service):
    return module_sandbox.start("one", "--use", "mock", "-v", f"{module_sandbox.root}:/host")


def test_a_sign_in_stores_the_tokens_and_shows_placeholders(module_sandbox, service):
    refused, granted, other_grant, call, page = map(json.loads, service.seen[:5])
    assert refused == {"error": "invalid_grant"}
    assert granted["access_token"].startswith("agentbox_placeholder_")
    assert (granted["scope"], granted["account"]["email"]) == ("all", "me@site.test")
    assert other_grant == {"error": "unsupported_grant_type"}
    assert call["known"] and not page["known"]
    assert service.seen[5:] == ["/usr"]
    assert service.issued and not service.leaked("".join(service.seen))

    path = store(module_sandbox)
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert json.loads(path.read_text())["version"] == 1
    listing = module_sandbox("login", "--json").stdout + module_sandbox("login").stdout
    assert "api.site.test" in listing and not service.leaked(listing)
    assert not [box for box in module_sandbox.json("ls") if box["name"].startswith("login")]


def test_two_boxes_cross_an_expiry_with_one_refresh(module_sandbox, service, box):
    boxes = [box, module_sandbox.start("two", "--use", "mock", "--no-workspace",
                                       "-C", module_sandbox.home)]
    seen = [each.sh(CALL).stdout for each in boxes]
    service.grants.clear()
    service.delay = 2
    expire(module_sandbox)
    with ThreadPoolExecutor() as pool:
        seen += pool.map(lambda each: each.sh(CALL).stdout, boxes * 2)
    service.delay = 0
    assert all('"known": true' in text for text in seen), seen
    assert service.grants == [("refresh_token", False)]

    seen += [each.sh("env; cat ~/.mock/auth").stdout for each in boxes]
    assert not service.leaked("".join(seen))
    module_sandbox("stop", "two")
    holders = [path for path in module_sandbox.state.rglob("*")
               if path.is_file() and path.stat().st_size < 1 << 20
               and service.leaked(path.read_text(errors="replace"))]
    assert holders == [store(module_sandbox)]


def test_a_guests_refresh_gets_placeholders_and_goes_nowhere(service, box):
    service.grants.clear()
    access, refresh, account, other = box.sh("cat ~/.mock/auth").stdout.split()
    assert (account, other) == ("acct-7", "${OTHER}")
    as_json = json.dumps({"grant_type": "refresh_token", "refresh_token": refresh})
    lines = box.sh(f"curl -s -d '{as_json}' {ENDPOINT}; echo; curl -s --http1.1 "
                   f"-H 'Expect: 100-continue' -d grant_type=refresh_token {ENDPOINT}").stdout
    replies = [json.loads(line) for line in lines.splitlines()]
    assert [(each["access_token"], each["refresh_token"], each["scope"]) for each in replies] == [
        (access, refresh, "all")] * 2
    assert not service.grants and not service.leaked(lines)


def test_no_other_box_can_sign_in_or_read_the_store(module_sandbox, service, box):
    service.grants.clear()
    before = store(module_sandbox).read_bytes()
    spellings = ["/oauth/token", "//OAuth/token/", "/oauth/%74oken;x?y"]
    text = box.sh(";".join((SIGN_IN % "right").replace(ENDPOINT, f"'https://auth.site.test{path}'")
                           for path in spellings)).stdout
    assert text.count("run 'agentbox login mock'") == 3
    text = box.sh(f"curl -s {ENDPOINT}; head -c 70000 /dev/zero | curl -s -T - {ENDPOINT}").stdout
    assert "takes a POST" in text and "at most 64 KiB" in text
    assert not service.grants and store(module_sandbox).read_bytes() == before
    assert box.sh("ls /host/state; cat /host/state/data/logins/*", status=1)
    assert "home" in box.sh("ls /host").stdout


def test_what_a_policy_gets_of_a_login(module_sandbox, service):
    def verdict(*args):
        return module_sandbox.json("check", "--use", "mock", *args, status=None)["verdict"]

    assert verdict("https://www.site.test") == "deny"
    assert verdict("https://more.site.test/only") == "allow"
    assert verdict("--no-secrets", "https://more.site.test/only") == "deny"
    private, _, exits, other, *_ = module_sandbox("explain", "mock").stdout.split("\n\n")
    assert "your login mock" in private and "MOCK_KEY" not in private
    assert "more.site.test: uploads to /only" in exits and "MOCK_KEY (no effect" in other
    settings = module_sandbox.json("explain", "mock")["settings"]
    assert list(settings["secrets"]) == ["AGENTBOX_LOGIN_MOCK"]
    settings = module_sandbox.json("explain", "mock", "--no-secrets")["settings"]
    assert not settings["secrets"] and "logins" not in settings

    for change in ('hosts = { "else.site.test" }', 'token_url = "https://else.site.test/t"'):
        policy = module_sandbox.policy(f'return {{ use = {{ "mock" }}, volumes = {{}}, '
                                       f'logins = {{ mock = {{ {change} }} }} }}')
        result = module_sandbox("run", "--policy", policy, "-C", module_sandbox.root / "home",
                                "--no-workspace", "--", "true", status=125)
        assert "was not made for" in result.stderr
    assert verdict("--policy", policy, "-X", "POST", "https://else.site.test/t") == "allow"
    assert verdict("--policy", policy, "https://else.site.test/other") == "deny"


def test_a_build_step_cannot_use_a_login(module_sandbox, service):
    import_base(module_sandbox)
    context = module_sandbox.root / "context"
    write_files(context, {"Dockerfile": f"FROM {BASE}\n"
                                        'RUN echo "has [$OWN] [$AGENTBOX_LOGIN_MOCK$TOKEN]"\n'})
    build = ("build", "--use", "mock", "--secret", "OWN@own.site.test", context)
    said = module_sandbox(*build, env={"OWN": "made-up"}).stderr
    assert re.search(r"has \[agentbox_placeholder_\w+\] \[\]", said), said
    write_files(context, {"Dockerfile": f"FROM {BASE}\n"
                          "RUN --mount=type=secret,id=AGENTBOX_LOGIN_MOCK,required true\n"})
    assert "has no secret" in module_sandbox(*build, env={"OWN": "made-up"}, status=125).stderr


def test_an_ended_login_says_what_to_do(module_sandbox, service, box):
    service.grants.clear()
    service.issue()
    expire(module_sandbox)
    assert "could not renew" in box.sh(CALL).stdout
    assert "agentbox login mock" in module_sandbox.json("login")[0]["problem"]

    body = json.dumps({"grant_type": "authorization_code", "client_id": "the client",
                       "code": "right"})
    module_sandbox("login", "mock", "--", f"curl -s -d '{body}' {ENDPOINT}")
    expire(module_sandbox)
    wait_until(lambda: '"known": true' in box.sh(CALL).stdout)
    assert service.grants[-1] == ("refresh_token", True)

    module_sandbox("login", "--remove", "mock")
    wait_until(lambda: "could not renew" in box.sh(CALL).stdout)
    assert not store(module_sandbox).exists()
    assert "no login mock" in module_sandbox("login", "--remove", "mock", status=125).stderr


def test_a_sign_in_that_is_abandoned_stores_nothing(sandbox):
    service = install_profile(sandbox)
    assert "nothing was stored" in sandbox("login", "mock", "--", "true", status=125).stderr
    assert sandbox.json("login") == [] and sandbox.json("ls") == []
    assert "run 'agentbox login mock'" in sandbox("run", "mock", status=125).stderr
    service.shutdown()


@pytest.mark.slow
def test_a_sign_in_that_is_over_max_upload_never_leaves(sandbox):
    service = install_profile(sandbox)
    profile = sandbox.state / "config/profiles/mock.lua"
    profile.write_text(profile.read_text().replace('{ "auth.site.test",',
                                                   '{ "auth.site.test", max_upload = 16,'))
    # With no length in its head, the request is found to be too long only as its body arrives.
    result = sandbox("login", "mock", "--", SIGN_IN % "right" + " -H 'Transfer-Encoding: chunked'",
                     status=125)
    assert "max_upload" in result.stdout + result.stderr and service.grants == []
    service.shutdown()


@pytest.mark.parametrize("content, mode, message", [
    ('{"version": 1, "access_token": "canary', 0o600, "is damaged"),
    ('{"version": 2, "access_token": "canary"}', 0o600, "newer"),
    ('{"version": 1, "access_token": "canary"}', 0o644, "chmod 600"),
])
def test_a_bad_store_is_explained_and_never_quoted(sandbox, content, mode, message):
    write_files(sandbox.state, {"data/logins/mock.json": content})
    store(sandbox).chmod(mode)
    text = sandbox("login").stdout
    assert message in text and "canary" not in text


@pytest.mark.parametrize("logins, message", [
    ('x = { token_url = "http://a.test/t" }', "https://auth.example.com"),
    ('x = { hosts = { "a.test" } }', "needs command, token_url and hosts"),
    ('["../x"] = {}', "a login's name"),
    ("", "describes no login"),
])
def test_a_mistaken_description_is_refused(sandbox, logins, message):
    write_files(sandbox.state, {"config/profiles/x.lua": f"return {{ logins = {{ {logins} }} }}"})
    assert message in sandbox("login", "x", status=125).stderr
