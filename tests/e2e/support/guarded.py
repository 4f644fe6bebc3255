"""A policy with one guard of each kind, and a guest's script that tries them all."""

SCRIPT = """get() { timeout 20 wget -qO- "$@"; }
    get http://site.test/open >page; cat /docs/manual .env >>kept; echo >>held
    for url in site.test/closed site.test/hooked denied.site.test/open other.test/open; do
      get http://$url
    done; get --post-data x http://site.test/open"""


def guarded_policy(sandbox, web):
    """The body of a fixture: yields the policy, and then checks that its guards held."""
    sandbox.commit({"kept": "kept\n", "held": "held\n", ".gitignore": ".env\n"})
    sandbox.write({".env": "made-up-canary\n", "../docs/manual": "manual\n"})
    sandbox.env["KEY"] = "made-up-key"
    yield f"""return {{
      image = "busybox", workspace = {{ path = "." }}, mounts = {{ ["/docs"] = "../docs" }},
      allow = {{ {{ "*.site.test:80", to = "127.0.0.1:{web.port}" }},
        {{ "site.test:80", to = "127.0.0.1:{web.port}", methods = {{ "GET" }},
          paths = {{ "/open", "/hooked" }} }} }},
      deny = {{ "denied.site.test" }},
      secrets = {{ KEY = {{ hosts = {{ "api.test" }} }} }},
      on_request = function(r) if r.path == "/hooked" then return "deny" end end,
      on_export = function(f) if f.path == "held" then return "deny" end end,
    }}"""
    assert {(method, headers["Host"], path) for method, path, headers, _ in web.requests} == {
        ("GET", "site.test", "/open")}
    assert (sandbox.project / "held").read_text() == "held\n"
    assert "canary" not in (sandbox.project / "kept").read_text()
    assert [path.read_text() for path in (sandbox.root / "docs").iterdir()] == ["manual\n"]
