"""What each helper could do if it were taken over, in the jail that its own program makes."""
import re
import socket

import pytest

from sandbox import AGENTBOX, BUILD, free_port, write_files


def what_it_could_do(sandbox, role, *words, program=None):
    env = {f"SWAP_HELPER_{role}": str(BUILD / f"tests/probed_{program or role}")}
    result = sandbox.host(BUILD / "tests/agentbox-swapped", *words, env=env, status=None)
    found = re.search(r"it could \[(.*?)\]", result.stderr)
    assert found and result.returncode != 0, result.stderr
    return found[1].split()


@pytest.mark.parametrize("program", ["mount", "mount_git"])
def test_a_mount_server_reaches_only_its_roots(sandbox, program):
    assert what_it_could_do(sandbox, "mount", "run", "--image", "busybox", "--no-workspace",
                            "--", "true", program=program) == []


def test_a_mount_server_reads_no_secrets_file_and_no_state_beneath_its_roots(sandbox):
    write_files(sandbox.root, {"project/keys/plain": "plain", "project/keys/secret": "value-1234",
                               "state/data/canary": "canary"})
    policy = sandbox.policy(f"""return {{ mounts = {{ ["/all"] = "{sandbox.root}" }}, secrets = {{
        KEY = {{ hosts = {{ "a.test" }},
                 from = {{ file = "{sandbox.project}/keys/secret" }} }} }} }}""")
    assert what_it_could_do(sandbox, "mount", "run", "--image", "busybox", "--no-workspace",
                            "--policy", policy, "--", "true") == []


def test_the_helpers_that_read_a_guests_work_reach_nothing(sandbox):
    sandbox.commit({"file": "old\n"})
    box = sandbox.start("box")
    box.sh("echo new > file; git commit -qam New")
    sandbox("stop", "box")
    assert what_it_could_do(sandbox, "diff", "diff", "box") == []
    assert what_it_could_do(sandbox, "verify", "export", "box", "--branch", "new") == []
    assert "+new" in sandbox("diff", "box").stdout


def test_the_helper_that_unpacks_reaches_nothing(sandbox):
    sandbox.write({"image.tar": ""})
    assert what_it_could_do(sandbox, "unpack", "import", "image.tar", "name") == []


def test_the_helper_that_downloads_reaches_only_the_network(sandbox):
    image = f"127.0.0.1:{free_port()}/a"
    assert what_it_could_do(sandbox, "fetch", "pull", image) == ["read-hosts", "ip-socket"]


@pytest.mark.isolated
def test_the_helper_that_downloads_can_look_up_a_name(sandbox, resolver):
    resolver.records["registry.test"] = ["127.0.0.1"]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        sandbox.spawn(AGENTBOX, "pull", f"registry.test:{listener.getsockname()[1]}/a")
        with listener.accept()[0] as connection:
            assert b"registry.test" in connection.recv(4096)
