"""One box's whole life in a process that is starved, or with a hostile guest."""
import json

import pytest

from sandbox import BUILD

pytestmark = pytest.mark.slow

SCRIPT = """get() { timeout 20 wget -qO- "$@"; }
    get http://site.test/open >page; cat /docs/manual .env >>kept; echo >>held
    for url in site.test/closed site.test/hooked denied.site.test/open other.test/open; do
      get http://$url
    done; get --post-data x http://site.test/open"""


@pytest.fixture
def policy(sandbox, web):
    """Whatever else happens, the guards of this policy must hold."""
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


@pytest.mark.parametrize("resource", ["descriptors", "memory"])
def test_a_starved_library_fails_cleanly(sandbox, policy, resource):
    shared_cache, sandbox.env["AGENTBOX_CACHE"] = sandbox.env["AGENTBOX_CACHE"], f"{sandbox.root}/c"
    sandbox.host("cp", "-a", shared_cache, sandbox.env["AGENTBOX_CACHE"])
    sandbox("run", "--rm", "--image", "busybox", "--", "true")

    def cached():
        return {path: path.stat().st_ino for kind in ("templates/template-*", "kernels/*/*")
                for path in (sandbox.root / "c").glob(kind)}

    before = cached()
    assert sandbox.spawn(BUILD / "tests" / "starved", resource, policy, SCRIPT).wait(2300) == 0
    assert cached().items() >= before.items()
    if resource == "memory":
        assert all((folder / "box.json").exists() for folder in sandbox.state.glob("data/boxes/*"))


def test_a_guest_that_lies_floods_stalls_and_reorders_harms_only_its_own_box(sandbox, policy):
    result = sandbox.host(BUILD / "tests" / "hostile", policy, SCRIPT, 0, 23, timeout=2300)
    lives = [json.loads(line) for line in result.stdout.splitlines()]
    assert len(lives) == 24 and all(life["misbehaved"] for life in lives)
    assert any(life["failed_steps"] for life in lives)
    if "sanitize" not in (BUILD / "compile_commands.json").read_text():
        assert lives[-1]["peak_kb"] < 128 * 1024
