"""Questions for the user, and the `watch` screen, in tmux."""
import subprocess
import time

import pytest

from sandbox import AGENTBOX, wait_until
from test_review import Terminal
from unnamed import SMALL, AnyHost

SETTLE = 0.9


@pytest.fixture(scope="module")
def internet():
    server = AnyHost()
    yield server
    server.close()


@pytest.fixture(scope="module")
def box(module_sandbox, internet):
    policy = module_sandbox.policy("""return {
      allow = { { "read.test", methods = { "GET" } } },
      on_request = function(r) if r.path == "/delicate" then return "ask", "it is delicate" end end,
    }""")
    return module_sandbox.start("asking", *SMALL, "--ask", "--policy", policy, env=internet.env)


def fetch(box, *urls):
    script = "".join(f"wget -qO- {url} & " for url in urls) + "wait"
    return box.sandbox.spawn(AGENTBOX, "exec", box.name, "--", "sh", "-c", script, text=True,
                             stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def waiting(box):
    return box.sandbox.json("watch", box.name)


def answer(screen, subject, key, then):
    screen.expect(f"Allow {subject}?")
    time.sleep(SETTLE)
    screen.press(key, then)


def verdict(box, url):
    return box.sandbox.json("check", "--ask", url, status=None)["verdict"]


def test_like_questions_are_merged_and_wait_for_a_later_watch(box, internet):
    client = fetch(box, *["http://once.test/"] * 3)
    wait_until(lambda: [question["count"] for question in waiting(box)] == [3])
    assert "once.test" not in internet.hosts()
    with Terminal(box.sandbox, "watch", box.name) as screen:
        screen.expect("once.test:80 (3 waiting)")
        answer(screen, "once.test:80", "o", "allowed once.test:80 once")
        out, err = client.communicate(timeout=120)
        assert out == "hello\n" * 3
        assert err.count("waiting: once.test:80") == 1 and "agentbox watch asking" in err

        client = fetch(box, "http://once.test/")
        answer(screen, "once.test:80", "n", "denied once.test:80 once")
        assert client.communicate(timeout=120)[0] == ""
        screen.press("q", "status 0")
    assert internet.hosts().count("once.test") == 3


def test_answers_last_for_the_box_or_the_project(box):
    with Terminal(box.sandbox, "watch", box.name) as screen:
        for host, key, said, output, later in [
                ("box.test", "b", "allowed box.test for this box", "hello\n", "ask"),
                ("always.test", "a", "allowed always.test for this project", "hello\n", "allow"),
                ("never.test", "v", "denied never.test for this project", "", "deny")]:
            client = fetch(box, f"http://{host}/")
            answer(screen, f"{host}:80", key, said)
            assert client.communicate(timeout=120)[0] == output
            assert fetch(box, f"http://{host}/").communicate(timeout=100)[0] == output
            assert verdict(box, f"http://{host}/") == later


def test_one_key_blocks_a_host_and_a_named_one_is_not_asked_about(box):
    box.sh("wget -qO- --post-data x http://read.test/", status=1)
    box.sandbox("allow", box.name, "last.test")
    box.sh("wget -qO- http://last.test/")
    with Terminal(box.sandbox, "watch", box.name) as screen:
        shown = screen.expect("allow last.test")
        assert "deny  read.test" in shown, shown
        screen.press("End", "last.test: by the rule")
        time.sleep(SETTLE)
        screen.press("d", "denied last.test for this box")
    box.sh("wget -qO- http://last.test/", status=1)


def test_a_hook_asks_about_one_request(box):
    client = fetch(box, "http://read.test/delicate")
    with Terminal(box.sandbox, "watch", box.name) as screen:
        keys = screen.expect("The policy says: it is delicate").splitlines()[-1]
        assert "once" in keys and "always" not in keys
        answer(screen, "GET read.test:80/delicate", "o", "allowed GET")
    assert client.communicate(timeout=120)[0] == "hello\n"


def test_the_commands_terminal_rings_but_takes_no_answer(box, internet):
    command = ("exec", box.name, "--", "sh", "-c", "wget -qO- http://bell.test/ & head -n 1; wait")
    with Terminal(box.sandbox, *command) as screen:
        screen.expect("agentbox watch asking")
        assert screen.tmux("display", "-p", "#{window_bell_flag}").strip() == "1"
        screen.press("o b a y Enter", "obay\nobay")
        assert [question["host"] for question in waiting(box)] == ["bell.test"]
        box.sandbox("deny", box.name, "bell.test")
        screen.expect("status 0")
    assert "bell.test" not in internet.hosts()


def test_a_key_does_not_answer_a_question_that_took_anothers_place(sandbox):
    sandbox(sandbox.policy("""
      local view = require("agentbox.cli.watch").new("box")
      local function question(id)
        return { id = id, kind = "connect", protocol = "tcp", host = "a.test", port = 443 }
      end
      view:set_questions({ question(1) }, 0)
      view:set_questions({ question(2), question(1) }, 10)
      assert(view.selected.key == 1 and view:is_settled(10))
      view:set_questions({ question(2) }, 20)
      assert(view.selected.key == 2 and not view:is_settled(20.5) and view:is_settled(21))
    """, "script.lua"))


@pytest.mark.slow
def test_a_profile_of_the_setup_can_ask(sandbox, internet):
    sandbox.policy('return { default = "ask" }', "state/config/profiles/unsure.lua")
    policy = sandbox.policy("""return {
      setup = { use = { "unsure" }, run = { "wget -qO ~/got http://registry.test/" } } }""")
    run = sandbox.spawn(AGENTBOX, "run", *SMALL, "--name", "new", "--policy", policy, "--", "sh",
                        "-c", "cat ~/got; wget -qO- http://registry.test/", env=internet.env,
                        stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert any("agentbox watch new" in line for line in run.stderr)
    with Terminal(sandbox, "watch", "new") as screen:
        answer(screen, "registry.test:80", "a", "put it in setup.allow")
        screen.press("o", "box new has stopped")
    assert run.communicate(timeout=60)[0] == "hello\n" and run.returncode == 1


def test_watch_needs_a_terminal(box):
    assert "needs a terminal" in box.sandbox("watch", box.name, status=125).stderr


@pytest.mark.slow
def test_silence_denies(box, internet):
    assert fetch(box, "http://silent.test/").communicate(timeout=200)[0] == ""
    records = [r for r in box.audit("connect") if r.get("host") == "silent.test"]
    assert records[0]["verdict"] == "deny" and "no answer" in records[0]["reason"]
    assert "silent.test" not in internet.hosts()
