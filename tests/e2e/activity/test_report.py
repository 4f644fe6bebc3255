"""`agentbox report`, and the tokens in `watch`, after a run against a mock model."""
import json
import re
from html import unescape
from pathlib import Path
from types import SimpleNamespace

import pytest

from http_peers import Scripted
from model_streams import REPLY, answer, anthropic, server_sent
from sandbox import WebServer, need
from terminal import Terminal

KEY = "Zq9Kanary4f9c1d7e2b8a60935"
TOKEN = "ghp_" + "a1B2c3D4e5F6" * 3
PEM_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"
MARKUP = ("</script></pre></td><img src=//%s/i onerror=document.title=1>"
          "<script>document.title=1</script><!--")
SCRIPT = """
curl -s -XPOST -H "X-Api-Key: $KEY" https://api.site.test/v1/messages >/dev/null
curl -s http://elsewhere.test/
/bin/echo "$1" "$2" >>notes.txt; /bin/echo x >"$(echo "$1" | tr / _)"
printf '%s\\n' '-----BEGIN PRIVATE KEY-----' "$(echo "$3" | rev)" 'run(this)' >>notes.txt
mkdir -p .github/workflows; echo 'on: push' >.github/workflows/ci.yml
sh -c 'exit 3'; true
"""
CHROMIUM = ("--headless", "--no-sandbox", "--disable-gpu", "--disable-quic", "--no-first-run",
            "--disable-background-networking", "--disable-component-update", "--disable-sync")


@pytest.fixture(scope="module")
def run(module_sandbox, authority):
    sandbox, server, web = module_sandbox, Scripted(authority.context()), WebServer()
    markup = MARKUP % f"127.0.0.1:{web.port}"
    events = anthropic()[0] + [{"index": 9, "content_block": {
        "type": "tool_use", "id": "x", "name": markup, "input": {"text": markup}}}]
    server.script = answer(server_sent(events))
    sandbox.commit({"notes.txt": "first\n"})
    box = sandbox.start("work", "--use", "models", "--policy", sandbox.policy(f"""return {{
        ca = {{ "{authority.root}" }}, allow = {{ {{ "api.site.test:443", to = "{server.to}" }} }},
        secrets = {{ KEY = {{ hosts = {{ "api.site.test" }} }} }} }}"""), env={"KEY": KEY})
    box.exec("sh", "-c", SCRIPT, "sh", markup, TOKEN, PEM_LINE[::-1])
    path = sandbox.root / "report.html"
    sandbox("report", "-o", path)
    yield SimpleNamespace(sandbox=sandbox, box=box, path=path, markup=markup, web=web)
    web.close()


def section(page, name):
    """Its text, with a space for each tag."""
    inside = page.partition(f'<section id="{name}">')[2].partition("</section>")[0]
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", inside)).split())


def timeline(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page, re.S)[1])


def in_chromium(sandbox, path, script=""):
    """The page as it stands after its own script, and then this one."""
    copy = sandbox.root / "opened.html"
    copy.write_text(path.read_text() + f"<script>{script}</script>")
    profile = sandbox.root / f"chromium-{len(list(sandbox.root.glob('chromium-*')))}"
    profile.mkdir()
    return sandbox.host(need("chromium"), *CHROMIUM, f"--user-data-dir={profile}", "--dump-dom",
                        copy.as_uri()).stdout


def test_the_report_tells_the_whole_run(run):
    page = run.path.read_text()
    assert "Secrets KEY: api.site.test" in section(page, "granted")
    assert "elsewhere.test" in section(page, "blocked")
    assert "KEY api.site.test 1" in section(page, "secrets")
    assert "m-1 1 130 100 45" in section(page, "tokens")
    assert re.search(r"ci.yml added \+1 risky: .*\+on: push.*\+run\(this\)",
                     section(page, "changes"))
    rows = {(group, words): result for _, group, _, words, result in timeline(page)}
    assert ("tool", 'read {"path": "a.txt"}') in rows
    assert rows["command", "sh -c 'exit 3'"].startswith("exit 3 in ")
    assert rows["request", "POST api.site.test/v1/messages"] == "200"


def test_the_report_holds_no_secret_and_no_markup_of_the_guest(run):
    page = run.path.read_text()
    assert [text for text in (KEY, TOKEN, PEM_LINE, REPLY, "<img", "<!--") if text in page] == []
    assert page.count("<script") == 2 and run.markup in section(page, "changes")


def test_watch_shows_the_tokens(run):
    screen = Terminal(run.sandbox, "watch")
    screen.expect(b"130 tokens in (100 cached), 45 out")
    run.box.exec("curl", "-s", "-XPOST", "https://api.site.test/v1/messages")
    screen.expect(b"260 tokens in (200 cached), 90 out")
    screen.type(b"q")
    assert screen.finish() == 0


@pytest.mark.slow
@pytest.mark.isolated
def test_in_chromium_the_guests_text_stays_text(run):
    page = in_chromium(run.sandbox, run.path, """
        kind.value = "tool"; kind.onchange();
        document.body.dataset.found = [document.images.length, document.scripts.length,
                                       performance.getEntriesByType("resource").length];""")
    assert "<title>What the box work did</title>" in page and 'data-found="0,3,0"' in page
    shown = section(page.partition('<script type="application/json"')[0], "timeline")
    assert "1 to 3 of 3" in shown and run.markup in shown
    assert run.web.requests == []


@pytest.mark.slow
@pytest.mark.isolated
def test_in_chromium_a_long_log_is_shown_in_parts_and_searched_whole(sandbox):
    sandbox("run", "--name", "long", "--no-workspace", "--", "true")
    [log] = sandbox.json("audit", "--list", "long")
    with Path(log["path"]).open("a") as file:
        for i in range(100_000):
            print(json.dumps({"time": "2030-01-01T00:00:00.000Z", "kind": "process", "pid": i,
                              "event": "start", "argv": ["cc", f"file-{i}.c"]}), file=file)
    path = sandbox.root / "long.html"
    sandbox("report", "long", "-o", path)
    page = in_chromium(sandbox, path, """
        const before = rows.children.length;
        search.value = "FILE-99999"; search.oninput();
        document.body.dataset.found = [before, rows.children.length,
                                       rows.rows[0].cells[2].textContent];""")
    assert 'data-found="200,1,cc file-99999.c"' in page


@pytest.mark.slow
def test_no_number_of_commands_pushes_out_what_the_host_saw(sandbox):
    sandbox("run", "--name", "flood", "--image", "busybox", "--no-workspace", "--", "true")
    [log] = sandbox.json("audit", "--list", "flood")
    with Path(log["path"]).open("a") as file:
        file.write('{"kind": "process", "event": "start", "argv": ["a"]}\n' * 200_000)
        print(json.dumps({"kind": "tool", "name": "shell", "input": "late"}), file=file)
    page = sandbox("report", "flood").stdout
    assert timeline(page)[-1][3] == "shell late" and "later entries are left out" in page


def test_a_report_does_not_choose_what_export_applies(run):
    run.sandbox("diff", "--stat")
    run.box.sh("echo late >late.txt")
    assert "late.txt" in section(run.sandbox("report").stdout, "changes")
    run.sandbox("export", "--yes", status=1)
    assert not (run.sandbox.project / "late.txt").exists()


def test_a_removed_box_and_a_damaged_log_still_have_a_report(run):
    log = Path(run.box.inspect()["log"])
    assert "cannot write" in run.sandbox("report", "-o", "/dev/full", status=125).stderr
    run.sandbox("rm", "--force", "work")
    with log.open("a") as file:
        for kind in "box", "process", "model", "tool", "request", "export", "exec":
            print(json.dumps({"kind": kind, "verdict": "deny", "pid": [], "name": {}, "exit": "x",
                              "input_tokens": "x", "secrets": 1, "error": 2, "path": "p"}),
                  file=file)
        print("{torn", file=file)
    page = run.sandbox("report", "work").stdout
    assert "removed" in section(page, "changes")
    assert "notes.txt modified exported" in section(page, "changes")
    assert "api.site.test" in section(page, "granted")
