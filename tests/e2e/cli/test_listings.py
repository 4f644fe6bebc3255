"""What `ls` and `rules` list."""
import re

from sandbox import AGENTBOX, free_port, wait_until


def listed(sandbox):
    headings, row = (re.split(r"  +", line) for line in sandbox("ls").stdout.splitlines())
    return dict(zip(headings, row, strict=True))


def test_ls_shows_changes_size_ports_and_questions(sandbox):
    port = free_port()
    box = sandbox.start("work", "--image", "busybox", "--ask", "-p", f"{port}:80")
    box.sh("echo 1 >a; echo 2 >b")
    wait_until(lambda: listed(sandbox)["CHANGES"] == "2 files")
    assert listed(sandbox)["PORTS"] == f"{port}->80" and listed(sandbox)["QUESTIONS"] == "-"
    sandbox("port", "--remove", "work", f"{port}:80")
    assert listed(sandbox)["PORTS"] == "-"
    sandbox.spawn(AGENTBOX, "exec", "--", "sh", "-c",
                  "wget http://one.test/ & wget http://two.test/")
    wait_until(lambda: listed(sandbox)["QUESTIONS"] == "2 waiting")
    sandbox("stop", "work")
    [info] = sandbox.json("ls")
    assert (info["changes"], info["changes_current"], info["questions"]) == (2, True, 0)
    assert info["size"] > 0
    sandbox("export", "--yes", "work", "a")
    assert listed(sandbox)["CHANGES"] == "1 file"


def test_a_saved_rule_is_listed_and_can_be_forgotten(sandbox):
    sandbox("allow", "--save", "--read-only", "docs.test")
    sandbox("allow", "--save", "tcp://db.test:5432=127.0.0.1:5432")
    sandbox("deny", "--save", "--setup", "bad.test")
    assert [(each["verdict"], each["rule"], each["read_only"], each["setup"])
            for each in sandbox.json("rules")] == [
        ("allow", "docs.test", True, False),
        ("allow", "tcp://db.test:5432=127.0.0.1:5432", False, False),
        ("deny", "bad.test", False, True)]
    assert "allow, read-only" in sandbox("rules").stdout
    sandbox("check", "https://docs.test/")
    sandbox("rules", "--forget", "DOCS.test")
    sandbox("check", "https://docs.test/", status=1)
    assert "no rule bad.test" in sandbox("rules", "--forget", "bad.test", status=125).stderr
    sandbox("rules", "--forget", "bad.test", "--setup")
    sandbox("rules", "--forget", "tcp://db.test:5432=127.0.0.1:5432")
    assert sandbox.json("rules") == []
