"""What programs find in a box's system, and what the user is told when it falls short."""
import json

import pytest


@pytest.fixture(scope="module")
def box(module_sandbox):
    return module_sandbox.start("shared", "--no-workspace", "--memory", "256M",
                                env={"LC_TIME": "C.UTF-8", "NO_COLOR": "1"})


@pytest.mark.parametrize("setting, least", [
    ("fs/inotify/max_user_watches", 65536), ("fs/inotify/max_user_instances", 512),
    ("fs/file-max", 1 << 20), ("vm/max_map_count", 262144), ("kernel/pid_max", 1 << 22)])
def test_kernel_limits_do_not_shrink_with_the_memory(box, setting, least):
    assert int(box.exec("cat", f"/proc/sys/{setting}").stdout) >= least


def test_devices_names_and_the_locale_are_as_on_a_host(box):
    box.sh("test -w /dev/net/tun -a -w /dev/mqueue && getent hosts ip6-localhost")
    assert box.sh("echo $LC_TIME $NO_COLOR").stdout == "C.UTF-8 1\n"


def test_a_kill_for_memory_is_reported(sandbox):
    hog = "tail /dev/zero"
    result = sandbox("run", "--no-workspace", "--memory", "256M", "--result", "-", "--",
                     *hog.split(), status=137)
    assert "killed tail; it has 256M, and --memory 512M" in result.stderr
    assert json.loads(result.stdout)["oom_killed"] is True


def test_a_childs_kill_for_memory_is_reported_but_no_other_kill(box):
    assert "ran out of memory" in box.sh("tail /dev/zero; true").stderr
    assert "memory" not in box.sh("kill -9 $$", status=137).stderr


@pytest.mark.parametrize("command", [
    ["made-up"], ["sh", "-c", "made-up"], ["bash", "-c", "made-up"], ["env", "made-up"]])
def test_a_command_that_only_the_host_has_is_explained(box, command):
    folder = box.sandbox.root / "opt" / "bin"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "made-up").touch(0o755)
    result = box.exec(*command, status=127, env={"PATH": f"{folder}:/usr/bin:/bin"})
    advice = f'{folder}/made-up; add it to agentbox.lua with tools = {{ "{folder}" }}'
    assert advice in result.stderr


def test_a_command_that_the_host_lacks_too_gets_no_advice(box):
    assert "this host" not in box.sh("made-up", status=127).stderr
