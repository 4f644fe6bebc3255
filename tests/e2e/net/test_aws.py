"""Signing for AWS: real boto3, through the proxy alone, to a server that checks signatures."""
import datetime
import io
import json
import random
import time
from urllib.parse import quote, urlsplit

import pytest

from clouds import KEY_ID, KEYS, SECRET_KEY, SESSION_TOKEN, Aws, signer_of
from http_peers import Proxy
from sandbox import wait_until

REGION = "eu-west-1"
S3, SNS = f"s3.{REGION}.amazonaws.com", f"sns.{REGION}.amazonaws.com"
HOSTS = [S3, *(f"{bucket}.{S3}" for bucket in ("data", "out", "other")),
         *(f"{name}.{REGION}.amazonaws.com"
           for name in ("dynamodb", "sts", "lambda", "sqs", "sns", "monitoring", "eks", "iam"))]
GRANTS = """
  { services = { "s3", "dynamodb", "sts", "lambda", "monitoring", "eks" }, regions = { "eu-*" },
    buckets = { "data" },
    actions = { "UpdateItem", "POST /2015-03-31/functions/mine/*", "GetF*", "AssumeRoleWith*" } },
  { services = { "s3", "sqs", "iam" }, regions = { "eu-west-1" }, buckets = { "out" },
    write = true },
"""
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
JSON = {"Content-Type": "application/x-amz-json-1.0"}


@pytest.fixture(scope="module")
def server(module_sandbox):
    with Aws(module_sandbox, HOSTS) as made:
        yield made


def start_proxy(sandbox, server, source):
    rules = "".join(f'{{ "{name}", to = "127.0.0.1:{server.server_address[1]}" }},'
                    for name in HOSTS)
    return Proxy(sandbox, f"""return {{
      ca = {{ "{sandbox.root}/upstream-root.pem" }}, allow = {{ {rules} }},
      secrets = {{ AWS = {{ hosts = {{ "*.amazonaws.com" }}, aws = {{ {GRANTS} }}, {source} }},
                  KEY = {{ hosts = {{ "{SNS}" }}, paths = {{ "/keyed" }} }} }},
    }}""", [f"{name}:443" for name in HOSTS] + [f"{S3}:80"],
        env={"AWS": json.dumps(KEYS), "KEY": "made-up-key"})


@pytest.fixture(scope="module")
def proxy(module_sandbox, server):
    made = start_proxy(module_sandbox, server, "")
    yield made
    made.close()
    assert SECRET_KEY not in made.log.read_text() and SESSION_TOKEN not in made.log.read_text()


@pytest.fixture(autouse=True)
def forget_requests(server):
    server.requests.clear()


@pytest.fixture(scope="module")
def session():
    import boto3
    return boto3.Session("unused", "unused", region_name=REGION)


@pytest.fixture
def client(proxy, session, monkeypatch):
    """Makes clients that have a box's keys, and whose connections all go to the proxy."""
    from botocore.config import Config
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr("urllib3.util.connection.create_connection",
                        lambda address, *_, **__: proxy.tcp(*address))
    return lambda service, options={}, **settings: session.client(
        service, verify=str(proxy.ca), aws_access_key_id=proxy.placeholders["AWS"],
        aws_secret_access_key="anything", **options,
        config=Config(retries={"total_max_attempts": 1}, **settings))


def send(proxy, service, method="GET", path="/", headers={}, body=None, host=None, region=REGION,
         key=None, port=443):
    scope = f"{key or proxy.placeholders['AWS']}/20300101/{region}/{service}/aws4_request"
    authorization = f"AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0"
    return proxy.request(host or f"{service}.{REGION}.amazonaws.com", path, method,
                         {"Authorization": authorization, **headers}, body, port)


def test_boto3_reads_in_each_protocol(client, server, proxy):
    client("dynamodb").get_item(TableName="table", Key={"id": {"S": "é&Action=DeleteTable"}})
    client("sts").get_caller_identity()
    client("lambda").get_function(FunctionName="arn:aws:lambda:eu-west-1:123456789012:function:f")
    client("eks").list_clusters(include=["b c", "a+"])
    client("cloudwatch").list_metrics()
    client("s3").list_objects_v2(Bucket="data", Prefix="a b/c+d=é", Delimiter="/")
    assert [signer_of(*request) for request in server.requests] == [
        (KEY_ID, REGION, service) for service in "dynamodb sts lambda eks monitoring s3".split()]
    assert {request[2]["X-Amz-Security-Token"] for request in server.requests} == {SESSION_TOKEN}
    assert "agentbox_placeholder" not in str([(r[1], r[2].items()) for r in server.requests])
    assert proxy.logged("request", host="dynamodb", status=200, secrets=["AWS"])


def test_boto3_writes_where_the_policy_says(client, server):
    client("sqs").send_message(QueueUrl="queue", MessageBody="x" * 900_000)
    client("dynamodb").update_item(TableName="table", Key={"id": {"S": "1"}})
    client("lambda").invoke(FunctionName="mine", Payload=b"{}")
    client("s3").copy_object(Bucket="out", Key="copy", CopySource="data/a b")
    assert len(server.requests) == 4 and all(signer_of(*request) for request in server.requests)


@pytest.mark.parametrize("settings, declared", [
    ({}, "STREAMING-UNSIGNED-PAYLOAD-TRAILER"),
    ({"request_checksum_calculation": "when_required",
      "s3": {"payload_signing_enabled": True}}, ""),
    ({"request_checksum_calculation": "when_required",
      "s3": {"addressing_style": "path", "payload_signing_enabled": False}}, "UNSIGNED-PAYLOAD")])
def test_boto3_uploads_and_downloads(client, server, settings, declared):
    s3, content, key = client("s3", **settings), random.Random(1).randbytes(3 << 20), "a//b +é%~.br"
    s3.put_object(Bucket="out", Key=key, Body=io.BytesIO(content), Metadata={"note": "a   b"})
    assert server.requests[0][2]["X-Amz-Content-Sha256"].startswith(declared)
    reply = s3.get_object(Bucket="out", Key=key)
    assert reply["Body"].read() == content and reply["ContentLength"] == len(content)


def test_a_presigned_url_works_from_the_box(client, proxy, server):
    s3 = client("s3", signature_version="s3v4", s3={"addressing_style": "virtual"})

    def use(s3, method, action, bucket, body=None):
        url = urlsplit(s3.generate_presigned_url(action, {"Bucket": bucket, "Key": "a b"}))
        return proxy.request(url.hostname, f"{url.path}?{url.query}", method, body=body)
    assert use(s3, "PUT", "put_object", "out", b"content").status == 200
    assert use(s3, "GET", "get_object", "out").body == b"content"
    assert "only read" in use(s3, "PUT", "put_object", "data", b"content").text
    old = client("s3", signature_version="s3", s3={"addressing_style": "virtual"})
    assert "Signature Version 4" in use(old, "GET", "get_object", "out").text
    assert [request[1] for request in server.requests] == ["/a%20b"] * 2


def test_the_signer_agrees_with_botocore_on_random_requests(proxy, server):
    chance = random.Random(4)

    def word(letters="ab-_.~ +/%=&;:*é€"):
        return "".join(chance.choices(letters, k=chance.randrange(4)))
    for _ in range(60):
        service = chance.choice(["s3", "sqs"])
        path = "/out/" + "/".join(quote(word("ab-_~ +/%=&;:*é"), safe="") for _ in range(3))
        query = "&".join(quote("k" + word(), safe="") + chance.choice(["", "=" + quote(word(), "")])
                         for _ in range(chance.randrange(5)))
        headers = {f"X-Amz-Meta-{word('aB-_')}": "v" + word("a ,\t") + "v" for _ in range(3)}
        reply = send(proxy, service, "PUT", f"{path}?{query}", headers, word().encode())
        assert reply.status == 200, (path, query, headers, reply.text)
        assert server.requests[-1][1].rstrip("?") == f"{path}?{query}".rstrip("?")


def test_boto3_shows_why_a_call_was_refused(client, server):
    with pytest.raises(Exception, match="DeleteTable needs write = true"):
        client("dynamodb").delete_table(TableName="table")
    with pytest.raises(Exception, match="bucket other is not among"):
        client("s3").get_object(Bucket="other", Key="a")
    with pytest.raises(Exception, match="GetSessionToken would give the box real credentials"):
        client("sts").get_session_token()
    assert not server.requests


@pytest.mark.parametrize("why, request_", [
    ("service sns is not", dict(service="sns", path="/?Action=ListTopics")),
    ("region us-east-1 is not", dict(service="lambda", region="us-east-1")),
    ("region eu-north-1 is not", dict(service="sqs", region="eu-north-1")),
    ("bucket other is not", dict(service="s3", path="/other/a")),
    ("bucket other is not", dict(service="s3", path="/data/a", host=f"other.{S3}")),
    ("bucket other is not", dict(service="s3", method="PUT", path="/out/a",
                                 headers={"X-Amz-Copy-Source": "/%6fther/a"})),
    ("bucket other is not", dict(service="s3", method="PUT",
                                 path="/out/a?x-amz-copy-source=other%2Fa")),
    ("listing all buckets", dict(service="s3")),
    ("exactly one", dict(service="s3", path="/data%2F/a")),
    ("with . or ..", dict(service="s3", path="/data/x/../a")),
    ("with . or ..", dict(service="s3", path="/data/x%2F..%2F..%2Fother/a")),
    ("only read", dict(service="s3", method="DELETE", path="/data/a")),
    ("only read", dict(service="s3", method="POST", path="/data?delete&Action=GetObject")),
    ("exactly one", dict(service="s3", path="/data/a", headers={"X-HTTP-Method-Override": "PUT"})),
    ("only read", dict(service="monitoring", path="/?%41ction=DeleteAlarms")),
    ("exactly one", dict(service="monitoring", method="POST", path="/?Action=ListMetrics",
                         headers=FORM, body="Action=DeleteAlarms")),
    ("exactly one", dict(service="monitoring", method="POST", path="/?Action=ListMetrics",
                         headers={"Content-Type": "text/plain"}, body="Action=DeleteAlarms")),
    ("exactly one", dict(service="monitoring", method="POST", body="Action=DeleteAlarms",
                         headers={**FORM, "X-Amz-Target": "A.ListMetrics"})),
    ("exactly one", dict(service="eks", method="POST", path="/clusters",
                         headers={**JSON, "X-Amz-Target": "A.ListClusters"})),
    ("only read", dict(service="eks", method="POST", path="/clusters?Action=ListClusters")),
    ("only read", dict(service="lambda", method="POST", headers={**JSON, "X-Amz-Target": "A.Get"})),
    ("only read", dict(service="lambda", method="POST",
                       path="/2015-03-31/functions/f/invocations")),
    ("real credentials", dict(service="iam", method="POST", path="/x", headers=FORM,
                              body="Action=CreateAccessKey")),
    ("real credentials", dict(service="iam", method="POST", path="/?Action=createaccesskey")),
    ("real credentials", dict(service="sts", path="/?Action=GetFederationToken")),
    ("real credentials", dict(service="s3", path="/data?session")),
    ("real credentials", dict(service="s3", path="/v20180820/accessgrantsinstance/dataaccess",
                              host=f"data.{S3}")),
    ("real credentials", dict(service="sqs", method="POST", path="/v1/authorization-token")),
    ("exactly one", dict(service="dynamodb", path="/?X-Amz-Target=A.DeleteTable")),
    ("exactly one", dict(service="eks", path="/clusters/a?X-HTTP-Method-Override=DELETE")),
    ("exactly one", dict(service="monitoring", method="POST", body="Action=DeleteAlarms",
                         path="/service/A/operation/ListMetrics",
                         headers={"Smithy-Protocol": "rpc-v2-cbor"})),
    ("not this box's", dict(service="s3", path="/data/a", key="AKIASOMEONEELSE00000")),
    ("only requests over HTTPS", dict(service="s3", path="/data/a", port=80)),
    ("DATE/REGION/SERVICE", dict(service="s3", region="*")),
    ("only requests that are signed", dict(service="s3", method="PUT", path="/out/a",
                                           headers={"Authorization": ""})),
    ("Signature Version 4", dict(service="s3", headers={"Authorization": "AWS key:signature"})),
    ("each chunk", dict(service="s3", method="PUT", path="/out/a", headers={
        "X-Amz-Content-Sha256": "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"})),
    ("not a SHA-256", dict(service="s3", path="/out/a", headers={"X-Amz-Content-Sha256": "0"})),
    ("over 32 MiB", dict(service="sqs", method="PUT", path="/a", body=bytes(1 + (32 << 20)))),
])
def test_a_refusal_gives_its_reason(proxy, server, why, request_):
    reply = send(proxy, **request_)
    assert reply.status == 403 and why in reply.text, reply.text
    assert not server.requests


def test_an_action_that_issues_credentials_is_signed_when_it_is_named(proxy):
    assert send(proxy, "sts", path="/?Action=AssumeRoleWithSAML").status == 200


@pytest.mark.parametrize("name", ["oauth_token", "bearer_token", "%24httpHeaders"])
def test_googles_parameters_carry_no_other_credential_to_a_bound_host(proxy, server, name):
    reply = proxy.request(SNS, f"/keyed?{name}=Authorization:other",
                          headers={"Authorization": f"Bearer {proxy.placeholders['KEY']}"})
    assert "not this box's" in reply.text and not server.requests


def test_the_keys_never_take_the_placeholders_place(proxy, server):
    placeholder = proxy.placeholders["AWS"]
    assert proxy.request(S3, "/data/a", headers={"X-Api-Key": placeholder}).status == 403
    assert send(proxy, "s3", path="/data/a", headers={"X-Api-Key": placeholder}).status == 200
    assert server.requests[0][2]["X-Api-Key"] == placeholder


def test_another_secret_serves_in_place_of_a_signature_only_on_its_paths(proxy, server):
    bearer = {"Authorization": f"Bearer {proxy.placeholders['KEY']}"}
    assert "only requests that are signed" in proxy.request(SNS, "/other", headers=bearer).text
    proxy.request(SNS, "/keyed", headers=bearer)
    assert [request[2]["Authorization"] for request in server.requests] == ["Bearer made-up-key"]


@pytest.mark.parametrize("service", ["s3", "lambda"])
def test_a_token_that_an_error_quotes_is_masked(proxy, service):
    text = send(proxy, service, path="/data/refuse-me").text
    assert text.replace("*", "") == "<Error><Code>SignatureDoesNotMatch</Code> </Error>"


def test_keys_are_renewed_before_they_expire_and_a_failure_says_what_to_do(module_sandbox, server):
    file = module_sandbox.root / "keys.json"

    def issue(key_id, seconds):
        zone = datetime.timezone(datetime.timedelta(hours=-7))
        expiry = datetime.datetime.fromtimestamp(time.time() + seconds, zone).isoformat()
        (module_sandbox.root / "next").write_text(
            json.dumps({**KEYS, "AccessKeyId": key_id, "Expiration": expiry}))
        (module_sandbox.root / "next").rename(file)

    def key_in_use():
        reply = send(proxy, "lambda")
        return signer_of(*server.requests[-1])[0] if reply.status == 200 else reply.text
    issue("EXPIRED", -60)
    proxy = start_proxy(module_sandbox, server, f"""lazy = true,
        from = {{ command = {{ "cat", "{file}" }}, hint = "sign in again" }}""")
    assert "could not read the secret AWS; sign in again" in key_in_use()
    wait_until(lambda: issue("FIRST", 3) or key_in_use() == "FIRST", what="the first keys")
    issue("SECOND", 3600)
    wait_until(lambda: key_in_use() == "SECOND", what="the second keys")
    file.unlink()
    assert key_in_use() == "SECOND"
    proxy.close()
