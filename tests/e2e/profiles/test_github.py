"""The real gh, git and Git LFS do their work under the github profile, and no more."""
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from git_servers import TOKEN, ZERO, GitHub, Repositories, packet
from http_peers import Proxy
from profile_user import ONE_ROOT
from sandbox import need

READING = '{ "github", repo = "acme/app" }'
WRITING = '{ "github", repo = "acme/app", write = true, branches = { "agent/*" } }'


@pytest.fixture(scope="module")
def github(module_sandbox):
    need("gh"), need("git-lfs")
    module_sandbox.env["GITHUB_TOKEN"] = TOKEN
    served = Repositories(module_sandbox, "acme/app.git")
    module_sandbox.git("remote", "add", "origin", "git@github.com:acme/app.git")
    with GitHub(served) as server:
        server.routes = Path(server.policy).read_text()
        yield server


def policy(github, use, more=""):
    return github.routes.replace("return {", f"return {{ use = {{ {use} }}, {more}", 1)


@pytest.fixture(scope="module")
def boxes(module_sandbox, github):
    def start(name, use):
        path = module_sandbox.policy(policy(github, use), name)
        box = module_sandbox.start(name, "--policy", path)
        return lambda script, **how: box.sh(f"{ONE_ROOT}; set -e; {script}", **how)
    return SimpleNamespace(reading=start("reading", READING), writing=start("writing", WRITING))


def test_gh_reads_pull_requests_issues_and_second_pages(boxes):
    for command, expected in [("pr list", "Mend the price"), ("pr view 7", "Mend the price"),
                              ("issue list", "The price is wrong"),
                              ("api --paginate repos/acme/app/tags", '"v2"')]:
        assert expected in boxes.reading(f"gh {command}").stdout


@pytest.mark.slow
def test_gh_opens_a_pull_request_only_with_write_and_never_closes_one(boxes, github):
    create = "gh pr create --head agent/a --title Mend --body Mended"
    assert "mutation createPullRequest" in boxes.reading(create, status=1).stderr
    assert "/pull/7" in boxes.writing(create).stdout
    assert "mutation closePullRequest" in boxes.writing("gh pr close 7", status=1).stderr
    sent = [body for *_, body in github.requests if b"mutation" in body]
    assert len(sent) == 1 and b"createPullRequest" in sent[0]


@pytest.mark.slow
def test_lfs_objects_are_uploaded_only_with_write_and_downloaded_without(boxes, github):
    commit = ("git lfs install; git lfs track '*.bin'; echo large >a.bin; git add -A; "
              "git commit -qm Large; git push origin @:refs/heads/agent/lfs")
    boxes.reading(commit, status=1)
    assert not github.objects
    boxes.writing(commit)
    clone = "cd; git clone -q -b agent/lfs https://github.com/acme/app.git; cat app/a.bin"
    assert boxes.reading(clone).stdout == "large\n"


def test_limits_on_bodies_hold_beside_a_wider_rule_and_a_hook(module_sandbox, github):
    wider = policy(github, WRITING, 'on_request = function() return "allow" end,').replace(
        "allow = {", 'allow = { "github.com", "api.github.com",', 1)
    proxy = Proxy(module_sandbox, wider, ["github.com:443", "api.github.com:443"])
    login = {"Authorization": "token " + proxy.placeholders["GITHUB_TOKEN"]}

    def graphql(body, path="/graphql", kind="application/json"):
        return proxy.request("api.github.com", path, "POST", {**login, "Content-Type": kind}, body)

    query, mutation = ({"query": text} for text in ("{ a }", "mutation { mergePullRequest }"))
    assert graphql(json.dumps(query)).status == 200
    count = len(github.requests)
    for reply in [graphql(json.dumps(mutation)), graphql(json.dumps(mutation), "//GraphQL/"),
                  graphql(json.dumps([mutation])), graphql(json.dumps({**query, "Query": "x"})),
                  graphql(json.dumps(query)[:-1] + ', "query": "{ b }"}'),
                  graphql(json.dumps(query), "/graphql?query=mutation"),
                  graphql(json.dumps(query), kind="application/x-www-form-urlencoded"),
                  graphql(json.dumps(query) + " " * (1 << 20))]:
        assert reply.status == 403
    push = packet(f"{ZERO} {'1' * 40} refs/heads/main") + b"0000"
    for path in ("/acme/app.git/git-receive-pack", "/acme/app.git//git-receive-pack",
                 "/ACME/app/git-receive-pack;x"):
        assert proxy.request("github.com", path, "POST", login, push).status == 403
    assert len(github.requests) == count
    assert proxy.request("api.github.com", "/repositories/43/tags", headers=login).status == 401
    proxy.close()


def test_limits_on_an_ssh_remote_bind_https_too(module_sandbox, github):
    use = ('{ "github", repo = "acme/app", write = true }, '
           '{ "git", remote = "work:acme/app.git", write = true, branches = { "agent/*" } }')
    proxy = Proxy(module_sandbox, policy(github, use), ["github.com:443"])
    for branch, status in (("agent/a", 401), ("main", 403)):
        push = packet(f"{ZERO} {'1' * 40} refs/heads/{branch}") + b"0000"
        reply = proxy.request("github.com", "/acme/app/git-receive-pack", "POST", body=push)
        assert reply.status == status
    proxy.close()


def test_lfs_may_only_download_without_write(module_sandbox, github):
    proxy = Proxy(module_sandbox, policy(github, READING), ["github.com:443"])
    for operation, status in (("download", 401), ("upload", 403)):
        assert proxy.request("github.com", "/acme/app.git/info/lfs/objects/batch", "POST",
                             {"Content-Type": "application/vnd.git-lfs+json"},
                             json.dumps({"operation": operation})).status == status
    proxy.close()


def test_explain_says_what_graphql_opens(module_sandbox):
    def explain(use):
        return module_sandbox("explain", "--policy",
                              module_sandbox.policy(f"return {{ use = {{ {use} }} }}", "e")).stdout

    assert "all that its token can read, in any repository" in explain(READING)
    assert "/graphql" not in explain(READING.replace(" }", ", graphql = false }"))
