"""ssh-config, with the real ssh and scp."""
import os
import socket
import subprocess

import pytest

from sandbox import AGENTBOX, free_port, wait_until, write_files

USERS_OWN = "Host *\n  ForwardAgent yes\n  User someone\n"


@pytest.fixture(scope="module")
def box(module_sandbox):
    write_files(module_sandbox.home, {".ssh/config": USERS_OWN})
    module_sandbox("ssh-config", "--install")
    module_sandbox.write({"hello.txt": "hello\n"})
    return module_sandbox.start("web", "--offline", "-e", "ODD=it's \"odd\"\n$x")


def command(sandbox, *args, program="ssh"):
    return [program, "-F", sandbox.home / ".ssh/config", *args]


def ssh(sandbox, *args, program="ssh", **options):
    return sandbox.host(*command(sandbox, *args, program=program), **options)


def test_a_session_has_the_boxs_variables_and_folder_and_no_port(module_sandbox, box):
    script = 'cat hello.txt -; printf %s "$ODD"; grep -h " 0A " /proc/net/tcp; exit 7'
    result = ssh(module_sandbox, "web.agentbox", script, input="typed\n", status=7)
    assert (result.stdout, result.stderr) == ("hello\ntyped\nit's \"odd\"\n$x", "")
    assert module_sandbox.json("port", "web") == []
    wait_until(lambda: "agentbox-ssh" not in box.sh("ls /tmp").stdout)


@pytest.mark.slow
def test_a_terminal_and_another_user(module_sandbox, box):
    assert "/dev/pts/" in ssh(module_sandbox, "-tt", "web.agentbox", input="tty; exit\n").stdout
    assert ssh(module_sandbox, "root@web.agentbox", "id -u").stdout == "0\n"


@pytest.mark.slow
def test_scp_copies_both_ways(module_sandbox, box):
    data = os.urandom(700_000)
    write_files(module_sandbox.root, {"sent": data})
    ssh(module_sandbox, module_sandbox.root / "sent", "web.agentbox:blob", program="scp")
    ssh(module_sandbox, "web.agentbox:/workspace/blob", module_sandbox.root / "back", program="scp")
    assert (module_sandbox.root / "back").read_bytes() == data


def test_a_port_is_forwarded_and_the_agent_is_not(module_sandbox, box):
    agent, port = module_sandbox.root / "agent", free_port()
    module_sandbox.spawn("ssh-agent", "-D", "-a", agent, stdout=subprocess.DEVNULL)
    wait_until(agent.exists)
    serve = ("python3 -uSc 'import socket; s = socket.create_server((\"127.0.0.1\", 8000)); "
             "print(\"ready\"); s.accept()[0].send(b\"hi\")'")
    client = module_sandbox.spawn(
        *command(module_sandbox, "-v", "-A", "-L", f"{port}:127.0.0.1:8000", "web.agentbox", serve),
        env={"SSH_AUTH_SOCK": str(agent)}, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert client.stdout.readline() == b"ready\n"
    with socket.create_connection(("127.0.0.1", port), timeout=120) as peer:
        assert peer.recv(2) == b"hi"
    # The client must not even ask, since a guest's sshd could say yes.
    log = client.communicate(timeout=120)[1]
    assert b"Sending command" in log and b"agent forwarding" not in log


def with_options(sandbox, options):
    """ssh's arguments for a user who has these in their own configuration."""
    config = sandbox.root / "own.conf"
    config.write_text(f"Include {sandbox.home}/.ssh/agentbox/config\n{options}\n")
    return "ssh", "-vF", config


@pytest.mark.parametrize("option, named", [
    ("SendEnv LANG MADE_*", "MADE_UP"), ("RemoteForward /tmp/S.gpg-agent {}/gpg", "RemoteForward")])
def test_an_option_for_every_host_gives_a_box_nothing(module_sandbox, box, option, named):
    client = with_options(module_sandbox, "Host *\n" + option.format(module_sandbox.root))
    log = module_sandbox.host(*client, "web.agentbox", "true", env={"MADE_UP": "1"},
                              status=255).stderr
    assert named in log and "Host * !*.agentbox" in log and "Remote protocol version" not in log


def test_harmless_options_and_those_for_the_box_work(module_sandbox, box):
    client = with_options(module_sandbox, f"""Host *
        SendEnv LANG LC_* NOT_SET
        SetEnv LC_PRIVATE=made-up
        Host * !*.agentbox
        RemoteForward 7001 127.0.0.1:{free_port()}
        Host web.agentbox
        RemoteForward 7002 127.0.0.1:{free_port()}""")
    result = module_sandbox.host(*client, "web.agentbox", "echo $LC_PAPER$LC_PRIVATE",
                                 env={"LC_PAPER": "C"})
    assert result.stdout == "C\n" and "listen 7002" in result.stderr


def test_a_guest_that_refuses_our_key_is_offered_no_other(module_sandbox, box):
    own = module_sandbox.root / "own-key"
    module_sandbox.host("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", own)
    other = module_sandbox.root / "other-keys"
    module_sandbox("ssh-config", "--keys", other)
    (other / "host").write_bytes((module_sandbox.home / ".ssh/agentbox/host").read_bytes())
    refusing = f"ProxyCommand={AGENTBOX} ssh-config --keys {other} --proxy %r@%n"
    client = with_options(module_sandbox, f"Host *\nIdentityFile {own}")
    log = module_sandbox.host(*client, "-o", refusing, "web.agentbox", "true", status=255).stderr
    offered = [line for line in log.splitlines() if "Offering public key" in line]
    assert len(offered) == 1 and "agentbox/client" in offered[0]


def test_install_goes_first_and_only_once(module_sandbox, box):
    folder = module_sandbox.home / ".ssh"
    key = (folder / "agentbox/client").read_bytes()
    module_sandbox("ssh-config", "--install")
    assert (folder / "config").read_text() == f'Include "{folder}/agentbox/config"\n\n{USERS_OWN}'
    assert (folder / "agentbox/client").read_bytes() == key
    assert "forwardagent no\n" in ssh(module_sandbox, "-G", "web.agentbox").stdout
    assert "forwardagent yes\n" in ssh(module_sandbox, "-G", "other.test").stdout


@pytest.mark.slow
def test_a_stopped_box_is_started(module_sandbox, box):
    module_sandbox("stop", "web")
    assert ssh(module_sandbox, "web.agentbox", "cat hello.txt").stdout == "hello\n"
    assert box.inspect()["state"] == "running"


def test_failures_say_what_to_do(sandbox):
    config = sandbox.root / "box.conf"
    config.write_text(sandbox("ssh-config", "--keys", sandbox.root / "it's here").stdout)
    assert not (sandbox.home / ".ssh").exists()
    sandbox.start("small", "--image", "busybox", "--no-workspace")
    for host, message in [("small", "has no sshd"), ("smal", "did you mean small?")]:
        assert message in sandbox.host("ssh", "-F", config, f"{host}.agentbox", status=255).stderr
