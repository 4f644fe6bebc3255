"""The aws and gcp profiles, and Claude Code through Bedrock and Vertex AI, against stand-ins."""
import json
from pathlib import Path

import pytest

from clouds import (KEY_ID, KEYS, SDK, SECRET_KEY, SESSION_TOKEN, VARIABLES, Aws, Bedrock, Vertex,
                    signer_of)
from profile_peers import Model, Registry, holders
from profile_user import TOKEN, User, agent_search_path
from sandbox import write_files

BUCKET = "data.s3.eu-west-1.amazonaws.com"
S3 = '{ "aws", services = { "s3", "iam" }, buckets = { "data" } }'
INI = (f"aws_access_key_id = {KEY_ID}\r\nAWS_SECRET_ACCESS_KEY={SECRET_KEY}\r\n"
       f"aws_session_token = {SESSION_TOKEN}\r\n")
PRINT_KEYS = f"echo '{json.dumps(KEYS)}'"
SSO = "[profile work]\nregion = eu-west-1\nsso_session = corp\n[sso-session corp]\nregion = x\n"
ADC = {".config/gcloud/application_default_credentials.json":
       '{"type": "authorized_user", "refresh_token": "made-up-refresh", "quota_project_id": "q"}'}
GCLOUD = f'#!/bin/sh\n[ "$*" = "auth application-default print-access-token" ] && echo {TOKEN}\n'


@pytest.fixture
def user(sandbox):
    """Their PATH has neither the host's aws nor its gcloud, which might ask a metadata service."""
    made = User(sandbox)
    made.program("bin/gcloud", GCLOUD)
    made.program("bin/aws", '#!/bin/sh\n[ "$*" = "configure export-credentials --profile work '
                 f'--format process" ] && [ ! -e "$HOME/expired" ] && {PRINT_KEYS}\n')
    made.env["AWS_EC2_METADATA_DISABLED"] = "true"
    return made


def run(user, server, use, *arguments, **options):
    """Runs a box with that profile, in which the server's names lead to the server."""
    rule = f'{{ "{BUCKET}", to = "127.0.0.1:{server.server_address[1]}" }},'
    policy = user.sandbox.policy(Path(server.policy).read_text().replace(
        "allow = {", f"use = {{ {use} }}, allow = {{ {rule}"), "use.lua")
    env = {**user.env, "PATH": f"{user.bin}:{user.sandbox.env['PATH']}"}
    del env["AGENTBOX_CACHE"]
    return user.sandbox("run", "--no-workspace", "--policy", policy, *arguments, env=env, **options)


@pytest.mark.parametrize("files, env", [
    ({}, {**VARIABLES, "AWS_DEFAULT_REGION": "eu-west-1"}),
    ({".aws/config": "[default]\nregion=eu-west-1\n",
      ".aws/credentials": f"[other]\naws_access_key_id = NO\n[default]\r\n{INI}[last]\n"}, {}),
    pytest.param({"config": f"[profile work]\nregion = eu-west-1\n{INI}"},
                 {"AWS_PROFILE": "work", "AWS_CONFIG_FILE": "~/config"}, marks=pytest.mark.slow),
    pytest.param({".aws/config": '[default]\nregion=eu-west-1\ncredential_process = "cat" ~/keys',
                  "keys": json.dumps(KEYS)}, {}, marks=pytest.mark.slow),
    ({".aws/config": SSO}, {"AWS_PROFILE": "work"}),
], ids=["variables", "credentials", "config", "process", "sso"])
def test_the_host_signs_with_the_users_keys(sandbox, user, files, env):
    write_files(user.home, files)
    user.env.update(env)
    with Aws(sandbox, [BUCKET]) as server:
        result = run(user, server, S3, "--", "sh", "-c", f"""
            env; scope=$AWS_ACCESS_KEY_ID/20300101/$AWS_REGION/s3/aws4_request
            curl -sS https://{BUCKET}/a -H "Authorization: AWS4-HMAC-SHA256 Credential=$scope" """)
    assert result.stdout.endswith("<Result/>"), result.stdout[-300:] + result.stderr
    assert [signer_of(*request) for request in server.requests] == [(KEY_ID, "eu-west-1", "s3")]
    assert not any(value in result.stdout for value in KEYS.values())
    assert not holders(sandbox.state, SECRET_KEY)


@pytest.mark.slow
def test_boto3_in_a_box_needs_no_setting(sandbox, user):
    user.env.update(VARIABLES, AWS_REGION="eu-west-1")
    script = """if True:
        import boto3, urllib.request
        s3 = boto3.client("s3")
        s3.put_object(Bucket="data", Key="a", Body=b"x" * 2000000)
        url = s3.generate_presigned_url("get_object", {"Bucket": "data", "Key": "a"})
        print(len(urllib.request.urlopen(url).read()))"""
    names = [BUCKET, "data.s3.amazonaws.com"]
    with Aws(sandbox, names) as server:
        server.objects[names[1] + "/a"] = bytes(2000000)
        result = run(user, server, S3.replace("} }", "}, write = true }"), "--allow",
                     f"{names[1]}=127.0.0.1:{server.server_address[1]}", "-v",
                     f"{SDK.resolve()}:/sdk", "-e", "PYTHONPATH=/sdk", "--", "/usr/bin/python3",
                     "-c", script, timeout=600)
    assert result.stdout == "2000000\n"
    assert server.objects[BUCKET + "/a"] == b"x" * 2000000


def test_an_expired_login_says_how_to_renew_it(sandbox, user):
    write_files(user.home, {".aws/config": SSO, "expired": ""})
    user.env["AWS_PROFILE"] = "work"
    with Aws(sandbox, [BUCKET]) as server:
        result = run(user, server, S3, "--", "true", status=125)
    assert "run `aws sso login --profile work` on the host" in result.stderr


def test_aws_allows_only_the_hosts_of_what_is_named(user):
    user.env.update(VARIABLES, AWS_REGION="eu-west-1")
    settings = user.settings(S3 + ', { "aws", services = { "sqs" }, write = true }')
    assert SECRET_KEY not in json.dumps(settings)
    assert [(grant["services"], grant.get("write")) for grant in
            settings["secrets"]["AWS_ACCESS_KEY_ID"]["aws"]] == [
                (["s3"], None), (["iam"], None), (["sqs"], True)]
    for name, allowed in ((BUCKET, True), ("iam.amazonaws.com", True),
                          ("other.s3.eu-west-1.amazonaws.com", False),
                          ("data.s3.us-west-2.amazonaws.com", False),
                          ("a.execute-api.eu-west-1.amazonaws.com", False)):
        assert user.may(S3, f"https://{name}/") == allowed, name


@pytest.mark.parametrize("use, why", [
    ('"aws"', "name the services"),
    ('{ "aws", services = { "s3" }, regions = { "eu-west-1" } }', "s3 needs buckets"),
    ('{ "aws", services = { "sts" }, regions = { "eu-west-1" } }', "run `aws configure"),
    ('{ "aws", services = { "sts" }, regions = { "a.test/" } }', "not like an AWS region"),
    ('"gcp"', "name the services"),
    ('{ "gcp", services = { "storage" } }', "run `gcloud auth application-default login`")])
def test_a_mistake_is_named(sandbox, user, use, why):
    with Aws(sandbox, [BUCKET]) as server:
        assert why in run(user, server, use, "--", "true", status=125).stderr


def test_gcp_reads_with_the_hosts_token(sandbox, user):
    write_files(user.home, ADC)
    use, page = '{ "gcp", services = { "storage" } }', "https://storage.googleapis.com/b/o"
    with Registry(sandbox, ["storage.googleapis.com"]) as server:
        server.files["/b/o"], server.logins["/"] = "content\n", f"Bearer {TOKEN}"
        result = run(user, server, use, "--", "sh", "-c", f"""
            curl -sS -H "Authorization: Bearer $CLOUDSDK_AUTH_ACCESS_TOKEN" {page}
            curl -sS https://oauth2.googleapis.com/token \\
                --data-binary @$HOME/.config/gcloud/application_default_credentials.json""")
    content, reply = result.stdout.splitlines()
    assert content == "content"
    assert json.loads(reply)["access_token"].startswith("agentbox_placeholder_")
    assert not holders(sandbox.state, TOKEN) and not holders(sandbox.state, "made-up-refresh")
    assert not user.may(use, page, "POST")
    assert user.may(use.replace("} }", "}, write = true }"), page, "POST")


def test_claude_takes_its_cloud_from_its_settings(user):
    write_files(user.home, {".claude/settings.json": json.dumps({"env": {
        "CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1",
        "AWS_BEARER_TOKEN_BEDROCK": TOKEN}})})
    assert list(user.settings('"claude"')["secrets"]) == ["AWS_BEARER_TOKEN_BEDROCK"]
    runtime = "https://bedrock-runtime.eu-west-1.amazonaws.com"
    assert user.may('"claude"', runtime + "/model/a/invoke", "POST")
    assert not user.may('"claude"', runtime + "/async-invoke", "POST")
    assert not user.may('"claude"', "https://api.anthropic.com/v1/messages", "POST")


def run_claude(sandbox, user, model, env):
    sandbox.commit({"notes.txt": "original\n"})
    env = {"PATH": f"{user.bin}:{agent_search_path(sandbox, 'claude')}", **env}
    result = sandbox("run", "--name", "box", "--policy", model.policy, "claude", "--", "-p", "Edit",
                     env=env, timeout=900)
    assert Model.DONE in result.stdout
    assert [file["path"] for file in sandbox.json("diff", "box")] == ["notes.txt"]
    denied = sandbox("audit", "box", "--denied").stdout.splitlines()
    # The profile itself answers a request for Google's token.
    assert not [line for line in denied if "oauth2.googleapis.com:443/token -> 200" not in line]


EDIT = "env >> notes.txt"
ARN = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc"


@pytest.mark.slow
@pytest.mark.parametrize("env", [{**VARIABLES, "ANTHROPIC_MODEL": ARN},
                                 {"AWS_BEARER_TOKEN_BEDROCK": TOKEN}], ids=["keys", "api_key"])
def test_claude_works_through_bedrock(sandbox, user, env):
    names = [f"{name}.eu-west-1.amazonaws.com" for name in ("bedrock", "bedrock-runtime")]
    with Bedrock(sandbox, names, EDIT) as model:
        model.api_key = env.get("AWS_BEARER_TOKEN_BEDROCK")
        run_claude(sandbox, user, model,
                   {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1", **env})
    assert not holders(sandbox.state, model.api_key or SECRET_KEY)


@pytest.mark.slow
def test_claude_works_through_vertex(sandbox, user):
    write_files(user.home, ADC)
    with Vertex(sandbox, ["aiplatform.googleapis.com"], EDIT) as model:
        run_claude(sandbox, user, model, {
            "CLAUDE_CODE_USE_VERTEX": "1", "CLOUD_ML_REGION": "global",
            "ANTHROPIC_VERTEX_PROJECT_ID": "my-project"})
    assert {headers["Authorization"] for _, _, headers, _ in model.requests} == {f"Bearer {TOKEN}"}
    assert not holders(sandbox.state, TOKEN)
