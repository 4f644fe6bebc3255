"""Signing for AWS: the rate of requests that the host signs, beside plain inspected ones."""
import json
import re
import shutil
from functools import partial

from harness import in_turns, report_ratio, skip
from http_peers import Authority, Proxy, start_nginx

POLICY = """
return {
  ca = { "%s" },
  allow = { { "*.site.test:443", to = "%s" } },
  secrets = { AWS = { hosts = { "signed.site.test" }, aws = {
    { services = { "s3", "lambda" }, regions = { "eu-west-1" }, buckets = { "page" } } } } },
}
"""
KEYS = {"AccessKeyId": "ASIAMADEUP0000000001", "SecretAccessKey": "made/up+0" * 4,
        "SessionToken": "MadeUp/token+" * 60}


def requests_per_second(sandbox, proxy, host, service, key, token):
    """Over TLS and HTTP/1.1, on 16 kept connections."""
    fields = [f"Authorization: AWS4-HMAC-SHA256 Credential={key}/20300101/eu-west-1/{service}/"
              f"aws4_request, SignedHeaders=host;x-amz-date, Signature={'0' * 64}",
              "X-Amz-Date: 20300101T000000Z", "X-Amz-Content-Sha256: UNSIGNED-PAYLOAD"]
    fields += [f"X-Amz-Security-Token: {token}"] if token else []
    out = sandbox.host("h2load", "--h1", "-c", "16", "-D", "2", "--warm-up-time", "1",
                       *(word for field in fields for word in ("-H", field)), "--connect-to",
                       f"127.0.0.1:{proxy.ports[host + ':443']}", f"https://{host}/page").stdout
    answered, *others = map(int, re.search(
        r"status codes: (\d+) 2xx, (\d+) 3xx, (\d+) 4xx, (\d+) 5xx", out).groups())
    assert answered and not any(others), out
    return answered / 2


def main(sandbox):
    for program in ("nginx", "h2load"):
        if not shutil.which(program):
            return skip("signing", f"{program} is not installed")
    authority = Authority(sandbox)
    sandbox.write({"page": "x" * 1000})
    upstream, _ = start_nginx(sandbox, authority, sandbox.project)
    proxy = Proxy(sandbox, POLICY % (authority.root, upstream),
                  ["signed.site.test:443", "plain.site.test:443"], env={"AWS": json.dumps(KEYS)})
    measure = partial(requests_per_second, sandbox, proxy)
    # The plain request is what a box with the real keys would send. Only S3's answers go unmasked.
    rates = in_turns({
        "plain": partial(measure, "plain.site.test", "s3", KEYS["AccessKeyId"],
                         KEYS["SessionToken"]),
        **{service: partial(measure, "signed.site.test", service, proxy.placeholders["AWS"], None)
           for service in ("s3", "lambda")}}, runs=3, warm_up=0)
    proxy.close()
    for service, name in ("s3", "S3"), ("lambda", "another AWS service"):
        report_ratio(f"signed requests to {name}", rates[service], "plain inspected",
                     rates["plain"], "/s", at_least=0.8)
