"""Questions for the user, and the `watch` screen, in tmux."""
import subprocess
import time

import pytest

from sandbox import AGENTBOX, wait_until
from tmux import Tmux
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
    with Tmux(box.sandbox, "watch", box.name) as screen:
        screen.expect("once.test:80 (3 waiting)")
        answer(screen, "once.test:80", "o", "allowed once.test:80 once")
        out, err = client.communicate(timeout=120)
        assert out == "hello\n" * 3
        assert err.count("waiting: once.test:80") == 1 and "agentbox watch asking" in err

        screen.expect("0 questions waiting")  # or the last one would pass for the next
        client = fetch(box, "http://once.test/")
        answer(screen, "once.test:80", "n", "denied once.test:80 once")
        assert client.communicate(timeout=120)[0] == ""
        screen.press("q", "status 0")
    assert internet.hosts().count("once.test") == 3


def test_an_opened_box_knows_that_a_question_is_gone(box):
    client = fetch(box, "http://twice.test/")
    [question] = wait_until(lambda: waiting(box))
    script = box.sandbox.policy('''local api = require "agentbox.api"
      local handle, id = api.open(arg[1]), math.tointeger(arg[2])
      print(handle:decide(id + 1000, "allow"), handle:decide(id, "allow"),
        handle:decide(id, "deny"))
      handle:call("questions")''', "decide.lua")
    for answers in ("false true false", "false false false"):
        assert box.sandbox(script, box.name, question["id"]).stdout.split() == answers.split()
    assert client.communicate(timeout=120)[0] == "hello\n"


def test_answers_last_for_the_box_or_the_project(box):
    with Tmux(box.sandbox, "watch", box.name) as screen:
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
    with Tmux(box.sandbox, "watch", box.name) as screen:
        shown = screen.expect("allow last.test")
        assert "deny  read.test" in shown, shown
        screen.press("End", "last.test: by the rule")
        time.sleep(SETTLE)
        screen.press("d", "denied last.test for this box")
    box.sh("wget -qO- http://last.test/", status=1)


def test_a_hook_asks_about_one_request(box):
    client = fetch(box, "http://read.test/delicate")
    with Tmux(box.sandbox, "watch", box.name) as screen:
        keys = screen.expect("The policy says: it is delicate").splitlines()[-1]
        assert "once" in keys and "always" not in keys
        answer(screen, "GET read.test:80/delicate", "o", "allowed GET")
    assert client.communicate(timeout=120)[0] == "hello\n"


def test_the_commands_terminal_rings_but_takes_no_answer(box, internet):
    command = ("exec", box.name, "--", "sh", "-c", "wget -qO- http://bell.test/ & head -n 1; wait")
    with Tmux(box.sandbox, *command) as screen:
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


def test_a_listed_host_starts_as_read_only_if_a_package_manager_asks(sandbox):
    sandbox(sandbox.policy("""
      local view = require("agentbox.cli.watch").new("box")
      view:add { kind = "box", event = "start", asks_read_only = true }
      for _, protocol in ipairs { "tcp", "udp" } do
        view:add { kind = "connect", protocol = protocol, host = "a.test", port = 5000 }
      end
      local tcp, udp = table.unpack(view:items())
      assert(tcp.read_only and tcp.http_rule == "a.test:5000" and udp.read_only == nil)
      view:add { kind = "box", event = "start" }
      assert(tcp.read_only == false and tcp.rule == "tcp://a.test:5000")
      view:add { kind = "box", event = "setup", asks_read_only = true }
      assert(tcp.read_only)
    """, "script.lua"))


def test_a_rule_is_not_saved_beneath_a_saved_denial(sandbox):
    sandbox("deny", "--save", "a.test")
    for words in ("--setup", "a.test"), ("a.test:8080",):
        refused = sandbox("allow", "--save", *words, status=125)
        assert "the saved deny rule a.test would still win" in refused.stderr
    sandbox("allow", "--save", "a.test")
    sandbox("allow", "--save", "--setup", "a.test")


def test_text_typed_into_watch_answers_nothing(box, internet):
    client = fetch(box, "http://typed.test/")
    with Tmux(box.sandbox, "watch", box.name) as screen:
        screen.expect("Allow typed.test:80?")
        time.sleep(SETTLE)
        for keys in ("a d d Space a", "l s Space - l a", "o Enter", "b q", "Tab a b"):
            screen.press(keys, "typed text answers nothing")
            time.sleep(1.5)
            screen.press("a", "typed text answers nothing")
            screen.tmux("send-keys", "Up")
            wait_until(lambda: "typed text" not in screen.screen())
        assert [question["host"] for question in waiting(box)] == ["typed.test"]
        screen.press("n", "denied typed.test:80 once")
    assert client.communicate(timeout=120)[0] == "" and "typed.test" not in internet.hosts()


READ_AND_WRITE = "wget -qO- {0}; wget -qO- --post-data x {0} || echo refused"


def test_an_answer_for_a_package_manager_is_read_only(sandbox, internet):
    box = sandbox.start("tools", *SMALL, "--use", "docker", env=internet.env)
    assert '"asks_read_only":true' in sandbox("audit", "--json", box.name).stdout.replace(" ", "")

    def run(script):
        return sandbox.spawn(AGENTBOX, "exec", box.name, "--", "sh", "-c", script, text=True,
                             stdout=subprocess.PIPE)
    with Tmux(sandbox, "watch", box.name) as screen:
        for options, output in (("", "hello\n"), ("--post-data x", "")):
            client = run(f"wget -qO- {options} http://brief.test:5000/")
            screen.expect("1 question waiting")
            answer(screen, "brief.test:5000", "o", "allowed brief.test:5000, read-only, once")
            assert client.communicate(timeout=120)[0] == output
            screen.expect("0 questions waiting")

        client = run(READ_AND_WRITE.format("http://files.test:5000/"))
        answer(screen, "files.test:5000", "a", "files.test:5000, read-only, for this project")
        assert client.communicate(timeout=120)[0] == "hello\nrefused\n"

        client = run(READ_AND_WRITE.format("http://wide.test/"))
        answer(screen, "wide.test:80", "Tab", "Uploads too")
        screen.press("b", "allowed wide.test for this box")
        assert client.communicate(timeout=120)[0] == "hello\nhello\n"
    assert "still" not in sandbox("allow", "--read-only", box.name, "wide.test").stderr
    assert box.sh(READ_AND_WRITE.format("http://wide.test/")).stdout == "hello\nrefused\n"
    sandbox("allow", box.name, "*.test")
    assert "*.test still allows" in sandbox("allow", "--read-only", box.name, "wide.test").stderr
    sandbox("check", "http://files.test:5000/")
    sandbox("check", "--method", "PUT", "http://files.test:5000/", status=1)


def test_an_answer_during_setup_is_remembered_for_the_setup_alone(sandbox, internet):
    policy = sandbox.policy(f"""return {{ setup = {{ use = {{ "docker" }}, run = {{
      "({READ_AND_WRITE.format("http://registry.test/")}) >~/got" }} }} }}""")
    command = ("run", *SMALL, "--policy", policy, "--name")
    script = ("--", "sh", "-c", "cat ~/got; wget -qO- http://registry.test/")
    run = sandbox.spawn(AGENTBOX, *command, "new", *script, env=internet.env,
                        stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert any("agentbox watch new" in line for line in run.stderr)
    with Tmux(sandbox, "watch", "new") as screen:
        screen.expect("For the setup only. Read-only")
        answer(screen, "registry.test:80", "a", "box new has stopped")
    assert run.communicate(timeout=60)[0] == "hello\nrefused\n" and run.returncode == 1

    later = sandbox(*command, "later", *script, env=internet.env, status=1)
    assert later.stdout == "hello\nrefused\n" and "waiting" not in later.stderr
    assert "add --save" in sandbox("deny", "--setup", "later", "registry.test", status=125).stderr
    sandbox("deny", "--setup", "--save", "later", "registry.test")
    account = sandbox.json("explain", "--policy", policy)
    assert account["settings"]["deny"] == [] and account["setup"]["settings"]["deny"] == [
        "registry.test"] and "registry.test" not in account["setup"]["settings"]["allow"]


def test_watch_needs_a_terminal(box):
    assert "needs a terminal" in box.sandbox("watch", box.name, status=125).stderr


@pytest.mark.slow
def test_silence_denies(box, internet):
    assert fetch(box, "http://silent.test/").communicate(timeout=200)[0] == ""
    records = [r for r in box.audit("connect") if r.get("host") == "silent.test"]
    assert records[0]["verdict"] == "deny" and "no answer" in records[0]["reason"]
    assert "silent.test" not in internet.hosts()
