"""Examples, the manual page, and completion in the real shells."""
import os
import pty
import re
import select

import pytest

from sandbox import BUILD, SOURCE, wait_until, write_files

VERBS = sorted(path.stem for path in (SOURCE / "lua/agentbox/cli/verbs").rglob("*.lua"))


def test_every_verb_has_examples_and_all_its_help_is_in_the_manual(sandbox):
    page = sandbox.root / "agentbox.1"
    page.write_text(sandbox("--man").stdout)
    shown = sandbox.host("groff", "-man", "-ww", "-Tascii", "-rLL=2000n", "-P-cbou", page)
    assert shown.stderr == ""
    manual = " ".join(shown.stdout.split())
    for verb in VERBS:
        text = sandbox(verb, "--help").stdout
        assert f"agentbox {verb}" in text.partition("\nExamples:\n")[2], verb
        for line in text.replace("Usage: ", "").splitlines():
            if line != "Options:" and "show this help" not in line:
                assert " ".join(line.split()) in manual, verb


@pytest.fixture(scope="module")
def user(module_sandbox):
    write_files(module_sandbox.state, {"config/profiles/zebra.lua": "-- $(touch ran):\nreturn {}"})
    module_sandbox.write({"notes.txt": "", "nook/file": ""})
    module_sandbox("run", "--name", "walrus", "--image", "busybox", "--no-workspace", "--", "true")
    return module_sandbox


@pytest.mark.parametrize("words, expected", [
    (["help", "ru"], ["run", "rules"]),
    (["rm", "other", "w"], ["walrus"]),
    (["exec", "-iu", "root", ""], ["walrus"]),
    (["exec", "walrus", ""], []),
    (["run", "--name", ""], ["walrus"]),
    (["run", "--accel", ""], ["kvm", "tcg"]),
    (["run", "--image", "b"], ["busybox"]),
    (["run", "--", "--off"], [":files"]),
    (["diff", "walrus", ""], [":files"]),
    (["completion", ""], ["bash", "zsh", "fish"]),
    (["nonsense", ""], []),
])
def test_candidates_follow_the_declarations(user, words, expected):
    result = user("--complete", *words)
    assert [line.split("\t")[0] for line in result.stdout.splitlines()] == expected
    assert result.stderr == ""


SHELLS = {
    "bash": (["bash", "--norc"], "source <(agentbox completion bash)"),
    "zsh": (["zsh", "-f"], "autoload compinit; compinit -uD; source <(agentbox completion zsh)"),
    "fish": (["fish", "--no-config"], "agentbox completion fish | source"),
}
TYPED = {
    "ssh-c": "ssh-config", "run --offl": "run --offline", "stop wal": "stop walrus",
    "login zeb": "login zebra", "run --use=zeb": "run --use=zebra",
    "run --allow a.test:80 zeb": "run --allow a.test:80 zebra",
    "trust not": "trust notes.txt", "run -C no": "run -C nook",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in_a_real_shell(user, shell):
    argv, setup = SHELLS[shell]
    ours, theirs = pty.openpty()
    user.spawn("setsid", "-c", *argv, stdin=theirs, stdout=theirs, stderr=theirs,
               env={"PATH": f"{BUILD}:{user.env['PATH']}", "TERM": "dumb"})
    os.close(theirs)
    log = user.root / f"{shell}.log"
    log.touch()

    def enter(keys):
        """Types a line that adds one to the log, and returns that."""
        count = len(log.read_text().splitlines())
        os.write(ours, f"{keys} >>{log}\r".encode())

        def added():
            while select.select([ours], [], [], 0)[0]:
                os.read(ours, 65536)
            return log.read_text().splitlines()[count:]
        return wait_until(added, 60, keys)[0]

    enter(f"{setup}; echo ready")
    for typed, expected in TYPED.items():
        # Ctrl-A and Ctrl-E put `echo` before the completed line.
        line = enter(f"agentbox {typed}\t\x01echo \x05")
        assert re.sub("/$", "", line) == f"agentbox {expected}"
    os.close(ours)
    assert not (user.project / "ran").exists()


def test_a_command_in_a_profiles_place_is_told_where_it_goes(sandbox):
    refusal = sandbox("run", "make", status=125).stderr
    assert refusal.startswith('agentbox: there is no profile "make"') and "run -- make" in refusal
    assert "run --" not in sandbox("run", "--use", "make", status=125).stderr


def test_a_rule_for_a_box_that_is_gone_is_told_where_it_goes(sandbox):
    refusal = sandbox("allow", "gone", "*.site.test", status=125).stderr
    assert "agentbox allow --save '*.site.test'" in refusal
