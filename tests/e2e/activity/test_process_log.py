"""The guest's account of its processes, in the audit log."""
import json

import pytest

from sandbox import wait_until


@pytest.fixture(scope="module")
def box(module_sandbox):
    return module_sandbox.start("busy", "--cpus", "2")


def processes(records):
    """Each start, with the fields of its exit."""
    started, running = [], {}
    for record in records:
        if record["kind"] == "process" and record["event"] == "start":
            running[record["pid"]] = record
            started.append(record)
        elif record["kind"] == "process" and record["event"] == "exit":
            running.pop(record["pid"]).update(record)
    return started


def find(box, *start):
    return [each for each in processes(box.audit()) if tuple(each["argv"][:len(start)]) == start]


def test_a_process_has_its_arguments_folder_and_status(box):
    box.sh("""cd /usr/share; sh -c 'exit 3' 'two words' '' "$(printf '\\033[2J')"
              sh -c 'kill -9 $$'; true""")
    [failed], [killed] = find(box, "sh", "-c", "exit 3"), find(box, "sh", "-c", "kill -9 $$")
    assert failed["argv"][3:] == ["two words", "", "\x1b[2J"]
    assert (failed["cwd"], failed["exit"], failed["source"]) == ("/usr/share", 3, "guest")
    assert killed["signal"] == 9 and "exit" not in killed
    assert "\x1b" not in box.sandbox("audit", box.name).stdout


def test_no_short_process_is_missed(box):
    box.sh("for job in a b; do for i in $(seq 30); do /bin/true $job$i; done & done; wait")
    assert sorted((each["argv"][1], each["exit"]) for each in find(box, "/bin/true")) == sorted(
        (f"{job}{i}", 0) for job in "ab" for i in range(1, 31))


def test_long_arguments_are_cut_and_credentials_hidden(box):
    token = "ghp_" + "a1B2c3D4e5F6" * 3
    box.sh(f"""/bin/echo {token} https://me:hunter2@a.test/x 'Authorization: Bearer 0a1b2c3d4e' \
               DB_PASSWORD=correct-horse --password battery-staple $(seq 5000) >/dev/null""")
    [echo] = find(box, "/bin/echo")
    assert echo["argv"][1:8] == ["*" * 40, "https://**********@a.test/x",
                                 "Authorization: Bearer **********", "DB_PASSWORD=" + "*" * 13,
                                 "--password", "*" * 14, "1"]
    assert echo["truncated"] and len(echo["argv"]) < 1000


def test_a_fork_has_a_log_of_its_own(box):
    box.sandbox("fork", box.name, "twin")
    box.sandbox("exec", "twin", "--", "uname", "-r")
    twin = map(json.loads, box.sandbox("audit", "twin", "--json").stdout.splitlines())
    assert ["uname", "-r"] in [each.get("argv") for each in twin if each["kind"] == "process"]
    assert not find(box, "uname")


def test_the_log_says_when_the_account_ends(box):
    box.sh("kill -9 $(grep -lx process-log /proc/[0-9]*/comm | cut -d/ -f3)", user="root")
    wait_until(lambda: box.audit("process")[-1]["event"] == "lost")
    assert box.exec("echo", "alive").stdout == "alive\n"


def test_a_short_run_logs_its_command_and_nothing_of_ours(sandbox):
    sandbox("run", "--name", "brief", "--no-workspace", "--", "/bin/false", status=1)
    records = list(map(json.loads, sandbox("audit", "brief", "--json").stdout.splitlines()))
    assert [(each["argv"], each["exit"]) for each in processes(records)] == [(["/bin/false"], 1)]
    assert "lost" not in [record.get("event") for record in records]


def test_a_prompt_in_an_agents_arguments_is_not_logged(sandbox):
    policy = sandbox.policy(r"""return { private_arguments = { "agent" },
      files = { ["/opt/agent"] = '#!/bin/sh\n/bin/echo child\nexec /bin/true "$@"\n' } }""")
    sandbox("run", "--name", "asked", "--no-workspace", "--policy", policy, "--",
            "/opt/agent", "-p", "my plans", "--prompt=plans", "-pplans", "--", "plans")
    log = sandbox("audit", "asked", "--json").stdout
    assert "plans" not in log + sandbox("report", "asked").stdout
    lines = [json.loads(line).get("argv") for line in log.splitlines()]
    assert ["/bin/true", "-p", "***", "--prompt=***", "***", "--", "***"] in lines
    assert ["/bin/echo", "child"] in lines
