"""What a verdict costs, in processor time, as a policy grows."""
from harness import report, report_ratio
from sandbox import BUILD

POLICY = """local allow, deny = {}, {}
for i = 1, %d // 5 do
  allow[#allow + 1] = "host" .. i .. ".example.test"
  allow[#allow + 1] = "*.zone" .. i .. ".example.test:443"
  allow[#allow + 1] = { "api" .. i .. ".example.test", methods = { "GET" }, paths = { "/v1/**" } }
  allow[#allow + 1] = ("10.%%d.%%d.0/24=127.0.0.1:1"):format(i // 256, i %% 256)
  deny[#deny + 1] = "bad" .. i .. ".example.test"
end
return { allow = allow, deny = deny, %s }
"""
HOOK = 'on_request = function(r) if r.path:find("^/admin") then return "deny" end end'


def measure(sandbox, rules, host, extra=""):
    """The samples of loading and of judging, in microseconds."""
    policy = sandbox.policy(POLICY % (rules, extra))
    runs = [sandbox.host(BUILD / "tests" / "policy_speed", policy, host, "/v1/items/7").stdout
            for _ in range(5)]
    return [list(column) for column in zip(*(map(float, run.split()) for run in runs))]


def main(sandbox):
    for kind, host in [("name", "api1.example.test"), ("wildcard", "a.b.zone1.example.test"),
                       ("network", "10.0.1.9")]:
        load_few, few = measure(sandbox, 10, host)
        load_many, many = measure(sandbox, 10000, host)
        report_ratio(f"connect and request verdicts by {kind}, 10,000 rules", many, "10 rules", few,
                     "us", at_most=2)
    report("connect and request verdicts with an on_request hook",
           measure(sandbox, 10, "api1.example.test", HOOK)[1], "us")
    report("loading 10 rules", [sample / 1000 for sample in load_few], "ms")
    report("loading 10,000 rules", [sample / 1000 for sample in load_many], "ms")
