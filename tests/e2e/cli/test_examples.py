"""The programs in examples/."""
import os

from sandbox import BUILD, SOURCE

EMBED = BUILD / "examples" / "embed"


def test_embed_answers_late_and_exports(sandbox, web):
    sandbox.write({"a.txt": "one\n"})
    rules = [f"{host}:80=127.0.0.1:{web.port}" for host in ("docs.test", "tracker.test")]
    result = sandbox.host(EMBED, ".", "curl -s docs.test >page; curl -s tracker.test; cat a.txt",
                          *rules)
    assert result.stdout == "one\n"
    assert "refused tracker.test" in result.stderr and "exported page" in result.stderr
    assert [headers["Host"] for _, _, headers, _ in web.requests] == ["docs.test"]
    assert (sandbox.project / "page").read_text() == "hello\n"
    assert sandbox.json("ls") == []


def test_embed_reports_a_box_that_cannot_start(sandbox):
    assert "missing" in sandbox.host(EMBED, "missing", "true", status=125).stderr


def test_race_exports_the_first_fix_that_passes_and_ends_the_others(sandbox):
    sandbox.write({"answer": "41\n"})
    race = SOURCE / "examples" / "race.lua", "grep -q 42 answer"
    assert sandbox(*race, "echo 43 >answer", status=1).stdout == "echo 43 >answer: fails\n"
    result = sandbox(*race, "echo 42 >answer; touch extra; sleep 1000", "echo 42 >answer")
    assert result.stdout == "taking echo 42 >answer\n1 exported, 0 held back\n"
    assert os.listdir(sandbox.project) == ["answer"]
    assert (sandbox.project / "answer").read_text() == "42\n"
    assert sandbox.json("ls") == []


def test_rollback_takes_back_the_change_that_breaks_the_test(sandbox):
    sandbox.write({"list": ""})
    changes = "echo a >>list", "echo b >>list; touch /dev/shm/broken", "echo c >>list"
    result = sandbox(SOURCE / "examples" / "rollback.lua", "test ! -e /dev/shm/broken", *changes)
    assert result.stdout == "kept {}\ntook back {}\nkept {}\n".format(*changes)
    assert (sandbox.project / "list").read_text() == "a\nc\n"
