"""The guest's root: images, the user, the environment, files, trust stores and the layer."""
import os
import shutil
import signal

import pytest

from sandbox import is_alive, wait_until

BUSYBOX = ("--image", "busybox", "--no-workspace")


def needs(program):
    return pytest.mark.skipif(not shutil.which(program, path="/usr/bin:/usr/local/bin"),
                              reason=f"the host has no {program}")


@pytest.fixture(scope="module")
def box(module_sandbox):
    (module_sandbox.home / "diary").write_text("private")
    return module_sandbox.start("host_1", "--no-workspace", "-e", "GIVEN=yes",
                                env={"HOST_ONLY": "private", "TZ": "Asia/Tokyo"})


def test_commands_run_as_an_ordinary_user_in_a_fresh_home(box):
    result = box.sh("id; echo $HOME; pwd; touch ~/own /tmp/own /dev/shm/own; ls; hostname -f")
    assert result.stdout.splitlines() == [
        "uid=1000(agent) gid=1000(agent) groups=1000(agent)", "/home/agent", "/home/agent", "own",
        "host-1"]
    assert "Permission denied" in box.exec("touch", "/usr/bin/new", status=1).stderr


def test_sudo_and_the_user_option_give_root(box):
    result = box.sh("""sudo id -u; sudo A=b sh -c 'echo $HOME $SUDO_USER $A $GIVEN'
                       sudo -u nobody id -un; sudo -i pwd; sudo -n sh -c 'exit 7'""", status=7)
    assert result.stdout.splitlines() == ["0", "/root agent b yes", "nobody", "/root"]
    assert box.sh("id -u; echo $HOME", user="root").stdout == "0\n/root\n"
    assert "command not found" in box.exec("sudo", "no-such-program", status=1).stderr


def test_the_guest_inherits_only_terminal_language_and_time_zone(box):
    env = dict(line.split("=", 1) for line in box.exec("env").stdout.splitlines())
    assert (env["TERM"], env["TZ"], env["GIVEN"]) == ("xterm", "Asia/Tokyo", "yes")
    assert not {"HOST_ONLY", "AGENTBOX_HOME", "AGENTBOX_CACHE", "TMPDIR"} & set(env)
    assert "HOST_ONLY" not in box.sh("cat /proc/1/environ /proc/cmdline", user="root").stdout


def test_the_guest_sees_no_host_home_settings_or_sockets(box):
    private = [box.sandbox.root, "/usr/etc", "/usr/src", "/usr/local/etc", "/etc/ssh/*key*",
               "/etc/apt/sources.list", "/etc/apt/sources.list.d/*", "/etc/apt/auth.conf*/*",
               "/etc/ssl/private/*", "/var/lib/apt/lists/*_*", "/var/cache/debconf/*"]
    script = f"ls -d {' '.join(map(str, private))}; cat /etc/environment /etc/fstab\n"
    people = "awk -F: '$3 == 0 || $3 > 999 { print $1 }' /etc/passwd"
    result = box.sh(f"{script}find /run /tmp /var -type s; ls /home; {people}", user="root")
    assert result.stdout.split() == ["agent", "root", "agent", "nobody"]


def test_writes_to_usr_stay_in_the_box(box):
    box.sh("echo new > /usr/bin/only-in-the-box && rm /usr/bin/tac && mv /usr/games /usr/moved",
           user="root")
    assert box.sh("cat /usr/bin/only-in-the-box; test ! -e /usr/bin/tac").stdout == "new\n"
    assert os.path.exists("/usr/bin/tac") and not os.path.exists("/usr/bin/only-in-the-box")


def test_user_namespaces_and_pivot_root_work(box):
    script = """mkdir /tmp/new && mount -t tmpfs none /tmp/new && cd /tmp/new && mkdir old &&
                pivot_root . old && echo /*"""
    assert box.exec("unshare", "-Urm", "sh", "-c", script).stdout == "/old\n"


def test_the_usual_devices_and_tables_are_there(box):
    result = box.exec("bash", "-c", """stat -fc %T /dev/pts /sys/fs/cgroup /run; cat <(echo fd)
                                       getent services https; echo a b | awk '{print $2}'""")
    assert result.stdout.split()[:6] == ["devpts", "cgroup2fs", "tmpfs", "fd", "https", "443/tcp"]
    assert result.stdout.endswith("b\n")


@pytest.mark.slow
@needs("cmake")
def test_a_c_project_builds_with_the_hosts_tools(sandbox):
    sandbox.write({
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.16)\nproject(hi C)\n"
                          "add_executable(hi hi.c)\n",
        "hi.c": '#include <stdio.h>\nint main(void) { printf("%d\\n", 6 * 7); }\n'})
    script = "cmake -B /tmp/b >&2 && cmake --build /tmp/b >&2 && /tmp/b/hi"
    assert sandbox("run", "--rm", "--", "sh", "-c", script).stdout == "42\n"


def test_python_starts_and_finds_the_ca_without_variables(box):
    script = """import ssl
ca = ssl.PEM_cert_to_DER_cert(open("/etc/agentbox/ca.crt").read())
print(ca in ssl.create_default_context().get_ca_certs(binary_form=True))"""
    assert box.exec("env", "-i", "/usr/bin/python3", "-c", script).stdout == "True\n"


@needs("node")
def test_node_starts(box):
    assert box.exec("node", "-p", "6 * 7").stdout == "42\n"


def test_openssl_finds_the_ca_by_its_hash(box):
    box.exec("env", "-i", "openssl", "verify", "-no-CAfile", "-no-CAstore", "/etc/agentbox/ca.crt")


@needs("certutil")
def test_nss_trusts_the_ca(box):
    assert "is valid" in box.sh("certutil -d sql:$HOME/.pki/nssdb -V -u L -n agentbox").stdout


@needs("keytool")
def test_javas_store_is_valid_and_has_the_ca(box):
    store = box.sandbox.root / "cacerts"
    store.write_bytes(box.exec("cat", "/etc/ssl/certs/java/cacerts", text=False).stdout)
    listed = box.sandbox.host("keytool", "-list", "-rfc", "-keystore", store,
                              "-storepass", "changeit").stdout
    ca = box.exec("cat", "/etc/agentbox/ca.crt").stdout
    assert "".join(ca.split()) in "".join(listed.split())


def test_busybox_has_the_same_users(sandbox):
    script = "id -un; sudo id -un; readlink /bin/ls; test ! -e /usr/bin/python3"
    assert sandbox("run", *BUSYBOX, "--", "sh", "-c", script).stdout == "agent\nroot\nbusybox\n"
    result = sandbox("run", *BUSYBOX, "--user", "501:20", "--", "sh", "-c", "id -u; id -g; touch a")
    assert result.stdout == "501\n20\n"


@pytest.mark.parametrize("option, value", [("--image", "No Such"), ("--user", "bob")])
def test_an_unknown_image_or_user_is_named(sandbox, option, value):
    result = sandbox("run", "--no-workspace", option, value, "--", "true", status=125)
    assert value in result.stderr


def test_the_layer_persists_and_files_are_written_afresh(sandbox):
    policy = sandbox.policy("""return { files = {
        ["~/.config/app/a"] = "one", ["~/b"] = "two", ["/etc/app/c"] = "three", ["~/d"] = "four",
        ["/bin/e"] = "five" } }""")
    box = sandbox.start("kept", *BUSYBOX, "--policy", policy)
    assert box.sh("stat -c %U .config .config/app/a /etc/app/c").stdout == "agent\nagent\nroot\n"
    box.sh("""echo kept > note; mkdir victim; echo safe > victim/a; echo edit > d
              rm -r .config/app b; ln -s ../victim .config/app; ln -s victim/a b
              sudo rm /etc/app/c; sudo ln victim/a /etc/app/c; sudo rm /usr/bin/tac""")
    sandbox("stop", "kept")
    sandbox("start", "kept")
    result = box.sh("cat note victim/a .config/app/a b /etc/app/c d /usr/bin/e; test ! -e /bin/tac")
    assert box.exec("readlink", ".config/app.moved").stdout == "../victim\n"
    assert result.stdout == "kept\nsafe\nonetwothreefourfive"


def test_a_full_and_killed_box_starts_again(sandbox):
    policy = sandbox.policy('return { disk = "64M", files = { ["~/conf"] = "fresh" } }')
    box = sandbox.start("full", *BUSYBOX, "--policy", policy)
    result = box.sh("""cd /home/agent; rm conf; echo kept > note; cat /dev/zero > big; sync
                       i=0; while echo x > small$i; do i=$((i+1)); done; sync""", user="root")
    assert "No space left" in result.stderr
    owner = box.inspect()["pid"]
    os.kill(owner, signal.SIGKILL)
    wait_until(lambda: not is_alive(owner))
    sandbox("start", "full")
    assert box.sh("cat note conf && rm -f big && echo ok > new").stdout == "kept\nfresh"
