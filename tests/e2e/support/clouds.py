"""Stand-ins for AWS and Google Cloud. AWS's checks each signature with botocore's signer."""
import base64
import hashlib
import json
import re
import struct
import sys
import zlib

from profile_peers import TOOLS, Model, Server

SDK = TOOLS / "clouds"
sys.path.append(str(SDK))

from botocore.auth import S3SigV4Auth, SigV4Auth  # noqa: E402
from botocore.awsrequest import AWSRequest  # noqa: E402
from botocore.credentials import Credentials  # noqa: E402

KEY_ID, SECRET_KEY = "ASIAMADEUP0000000001", "made/up+secret/key0123456789abcdefghijkl"
SESSION_TOKEN = "MadeUpSession" + "Tok/en+9" * 100 + "=="
KEYS = {"AccessKeyId": KEY_ID, "SecretAccessKey": SECRET_KEY, "SessionToken": SESSION_TOKEN}
VARIABLES = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
             "AWS_SESSION_TOKEN": SESSION_TOKEN, "AWS_EC2_METADATA_DISABLED": "true"}


def signer_of(method, path, headers, body, secret_key=SECRET_KEY):
    """The key's id, the region and the service, or None if botocore would sign it otherwise."""
    found = re.fullmatch(r"AWS4-HMAC-SHA256 Credential=(\w+)/\d{8}/(.+)/(.+)/aws4_request, "
                         r"SignedHeaders=(\S+), Signature=(\w+)", headers["Authorization"] or "")
    if not found:
        return None
    key_id, region, service, names, signature = found.groups()
    names = names.split(";")
    needed = {"host"} | {name.lower() for name in headers if name.lower().startswith("x-amz-")}
    declared = headers["X-Amz-Content-Sha256"] or "UNSIGNED"
    if needed - set(names) or not ("UNSIGNED" in declared or
                                   declared == hashlib.sha256(body).hexdigest()):
        return None
    request = AWSRequest(method, f"https://{headers['Host']}{path}", data=body)
    for name, value in headers.items():
        if name.lower() in names:
            request.headers[name] = value
    request.context["timestamp"] = headers["X-Amz-Date"]
    auth = (S3SigV4Auth if service == "s3" else SigV4Auth)(
        Credentials(key_id, secret_key), service, region)
    text = auth.string_to_sign(request, auth.canonical_request(request))
    return (key_id, region, service) if auth.signature(text, request) == signature else None


def unchunk(body):
    """The content of a body in the aws-chunked coding."""
    content, at = b"", 0
    while size := int(body[at:(end := body.index(b"\r\n", at))], 16):
        content, at = content + body[end + 2:end + 2 + size], end + 4 + size
    return content


class Aws(Server):
    """Keeps S3's objects, and answers any other request that is well signed with nothing."""

    def __init__(self, sandbox, names):
        self.objects = {}
        super().__init__(sandbox, names)

    def answer(self, method, path, headers, body):
        signer = signer_of(method, path, headers, body)
        if not signer or "refuse-me" in path:
            token = (headers["X-Amz-Security-Token"] or "").encode()
            return 403, {}, b"<Error><Code>SignatureDoesNotMatch</Code>%s %s</Error>" % (
                token, token.hex(" ").encode())
        if signer[2] != "s3":
            if action := re.match(rb"Action=(\w+)", body):
                return 200, {}, b"<R><%sResult/></R>" % action[1]
            return 200, {}, b"" if headers["Smithy-Protocol"] else b"{}"
        name = headers["Host"] + path.partition("?")[0]
        if method == "PUT" and not headers["X-Amz-Copy-Source"]:
            is_chunked = "aws-chunked" in (headers["Content-Encoding"] or "")
            self.objects[name] = unchunk(body) if is_chunked else body
            return 200, {}, b""
        coding = {"Content-Encoding": "br"} if name.endswith(".br") else {}
        return 200, coding, self.objects.get(name, b"<Result/>")


def _event(payload):
    """One message of AWS's event stream."""
    fields = b"".join(bytes([len(name)]) + name + b"\7" + struct.pack(">H", len(value)) + value
                      for name, value in ((b":event-type", b"chunk"), (b":message-type", b"event"),
                                          (b":content-type", b"application/json")))
    prelude = struct.pack(">II", 16 + len(fields) + len(payload), len(fields))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + fields + payload
    return message + struct.pack(">I", zlib.crc32(message))


class Bedrock(Model):
    """A Model that takes only signed requests, or those with `api_key`."""

    api_key = None

    def answer(self, method, path, headers, body):
        if not (headers["Authorization"] == f"Bearer {self.api_key}" if self.api_key else
                signer_of(method, path, headers, body)):
            return 403, {}, b'{"message": "The signature does not match."}'
        if path.startswith("/inference-profiles"):
            return 200, {"Content-Type": "application/json"}, b'{"inferenceProfileSummaries": []}'
        events = list(self.anthropic({"model": "claude", **json.loads(body)}))
        if not path.endswith("-stream"):
            return 200, {"Content-Type": "application/json"}, json.dumps(
                events[0]["message"]).encode()
        return 200, {"Content-Type": "application/vnd.amazon.eventstream"}, b"".join(
            _event(b'{"bytes": "%s"}' % base64.b64encode(json.dumps(event).encode()))
            for event in events)


class Vertex(Model):
    """A Model at Vertex AI's paths."""

    def answer(self, method, path, headers, body):
        request = {"model": "claude", **json.loads(body)}
        if ":streamRawPredict" in path:
            return super().answer(method, "/messages", headers, json.dumps(request))
        return 200, {"Content-Type": "application/json"}, json.dumps(
            next(self.anthropic(request))["message"]).encode()
