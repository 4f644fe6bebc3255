"""The review screen, in tmux."""

import pytest

from exporting import LINES, edited, start_shared_box
from sandbox import wait_until
from tmux import Tmux

FILES = {"choose/hunks": LINES, "choose/left": "old\n", "choose/taken": "old\n",
         "flags/clash": "old\n", "tool/a.txt": "old\n", "long/a": ""}


@pytest.fixture(scope="module")
def box(module_sandbox):
    return start_shared_box(module_sandbox, FILES)


def read(box, path):
    return (box.sandbox.project / path).read_text()


def test_files_and_hunks_are_taken_or_left(box):
    box.sh("cd choose; sed -i 's/^line 2$/A/; s/^line 20$/B/; s/^line 39$/C/' hunks;"
           "echo new | tee left taken")
    with Tmux(box.sandbox, "review", "work", "choose") as terminal:
        screen = terminal.expect("q quit")
        assert "3 files changed, +5 -5" in screen and "4 B" in screen
        assert "\x1b[32m+A" in terminal.screen("-e") and "\x1b[31m-line 2" in terminal.screen("-e")
        terminal.press("Enter", then="hunk 1 of 3")
        box.sh("echo unseen > choose/taken")
        assert "[~] M choose/hunks" in terminal.press("y n y n", then="[ ] M choose/left")
        screen = terminal.press("e", then="icanon")
        assert "Exported 2 files" in screen and "1 newer change" in screen
        assert "status 1" in screen and " icanon" in screen and " echo " in screen
    assert read(box, "choose/hunks") == edited(LINES, l2="A", l39="C")
    assert (read(box, "choose/left"), read(box, "choose/taken")) == ("old\n", "new\n")
    rest = box.sandbox("diff", "work", "choose/hunks").stdout
    assert "+B" in rest and "+A" not in rest and "+C" not in rest


def test_risks_come_first_and_need_their_own_key(box):
    box.sandbox.write({"flags/clash": "mine\n"})
    box.sh("cd flags; for f in clash .a-plain locked .envrc agentbox.lua; do echo $f > $f; done")
    with Tmux(box.sandbox, "review", "work", "flags", columns=160, rows=30) as terminal:
        screen = terminal.expect("q quit")
        order = [screen.index(f" flags/{name} ") for name in
                 (".envrc", "agentbox.lua", "clash", "locked", ".a-plain")]
        assert order == sorted(order) and "│ risky: the shell runs it" in screen
        assert "1 taken" in terminal.press("a y", then="press ! to take it")
        terminal.press("! j j y", then="Press ! to replace it")
        terminal.press("! j !", then="The policy denies this file")
        assert "status 0" in terminal.press("e", then="icanon")
    assert read(box, "flags/clash") == "clash\n"
    assert sorted(path.name for path in (box.sandbox.project / "flags").iterdir()) == [
        ".a-plain", ".envrc", "clash"]


def test_replacing_a_conflict_accepts_no_risk_that_was_not_shown(box):
    box.sh("mkdir unseen; echo theirs > unseen/.gitignore")
    box.sandbox.write({"unseen/.gitignore": "private\n", "unseen/private": ""})
    with Tmux(box.sandbox, "review", "work", "unseen", columns=160) as terminal:
        terminal.expect("q quit")
        assert "stop ignoring" in terminal.press("! e", then="icanon")
    assert read(box, "unseen/.gitignore") == "private\n"


def test_names_and_content_cannot_act_on_the_terminal(box):
    box.sh(r"""mkdir odd; printf '\033[2J\033]0;title\007hidden\rshown \342\200\256\377\n' \
        > "odd/$(printf 'a\033[5m\nb')" """)
    for verb, last in (("review", "q quit"), ("diff", "icanon")):
        with Tmux(box.sandbox, verb, "work", "odd", rows=40) as terminal:
            screen = terminal.expect(last)
            assert r"odd/a\x1b[5m\nb" in screen
            assert r"+\x1b[2J\x1b]0;title\x07hidden\rshown \u{202e}\xff" in screen


def test_long_lines_wrap_at_any_size_and_quitting_changes_nothing(box):
    box.sh("cd long; printf 'start%200s界界END\\n' '' > a; seq 100 >> a")
    with Tmux(box.sandbox, "review", "work", "long") as terminal:
        assert "界界END" in terminal.expect("more lines")
        terminal.press("f f f f f f f", then="+100")
        terminal.press("?", then="continues a long line")
        terminal.press("x", then="+100")
        terminal.tmux("resize-window", "-x", 30, "-y", 5)
        terminal.expect("Too small")
        terminal.tmux("resize-window", "-x", 140, "-y", 30)
        terminal.expect("│")
        assert "Nothing was exported" in terminal.press("C-c", then="icanon")
    assert read(box, "long/a") == ""


def test_the_users_own_diff_tool_gets_both_versions(box):
    box.sh("echo box > tool/a.txt")
    box.sandbox.write({"tool/a.txt": "mine\n"})
    seen = box.sandbox.root / "seen"
    box.sandbox.git("config", "diff.tool", "own")
    box.sandbox.git("config", "difftool.own.cmd", f"echo the project ran > {seen}")
    with Tmux(box.sandbox, "review", "work", "tool") as terminal:
        terminal.expect("q quit")
        terminal.press("d", then="No diff tool")
        box.sandbox.git("config", "--global", "diff.tool", "own")
        box.sandbox.git("config", "--global", "difftool.own.cmd",
                        f'ls -d agentbox-* > {seen}; cat "$LOCAL" "$REMOTE" >> {seen}')
        terminal.press("d", then="q quit")
        wait_until(lambda: seen.exists() and seen.read_text() == "mine\nbox\n")


def test_run_offers_review_and_then_removes_the_box(sandbox):
    sandbox.write({"a": "old\n"})
    with Tmux(sandbox, "run", "--image", "busybox", "--", "sh", "-c", "echo new>a") as terminal:
        terminal.expect("1 file changed, +1 -1. Review now? [Y/n]")
        terminal.press("Enter", then="q quit")
        assert "status 0" in terminal.press("e", then="icanon")
    assert (sandbox.project / "a").read_text() == "new\n"
    assert sandbox.json("ls") == []


def test_a_note_stays_on_the_screen_beside_the_keys(sandbox):
    sandbox("run", "--name", "box", "--image", "busybox", "--", "sh", "-c",
            "echo out > .gitignore; echo 1 | tee new out")
    with Tmux(sandbox, "review") as terminal:
        assert "unless you name it" in terminal.expect("q quit")
        assert "unless you name it" in terminal.press("n", "1 taken")
