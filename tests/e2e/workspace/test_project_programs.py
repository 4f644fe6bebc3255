"""The host runs and loads nothing from the project."""
import os
import shutil

import pytest

VMMS = ["qemu-system-x86_64", "cloud-hypervisor", "firecracker"]
PROGRAMS = [*VMMS, "busybox", "mmdebstrap", "apt-get", "sh", "mkdir", "ssh-keygen", "cat", "git"]


def plant(sandbox):
    """Programs that tell when they ran, and a PATH that reaches them in each way."""
    links, folder = sandbox.root / "links", sandbox.project / "bin"
    links.mkdir()
    sandbox.commit({f"bin/{name}": f'#!/bin/sh\necho "$0" >>{sandbox.root}/ran\nexit 1\n'
                    for name in PROGRAMS} | {"sub/file": ""})
    for name in PROGRAMS:
        (folder / name).chmod(0o755)
        (links / name).symlink_to(folder / name)
    (sandbox.root / "linked").symlink_to(folder)
    entries = [folder, "bin", "../bin", "", sandbox.root / "linked", links, os.environ["PATH"]]
    return {"PATH": ":".join(map(str, entries))}


def ran(sandbox):
    path = sandbox.root / "ran"
    return path.read_text() if path.exists() else ""


def test_a_box_takes_no_program_from_its_project(sandbox):
    env = plant(sandbox)
    sandbox("run", "--rm", "--image", "busybox", "-C", sandbox.project, "--", "true", env=env,
            cwd=sandbox.home)
    assert ran(sandbox) == ""


def test_one_boxs_project_supplies_nothing_to_another_in_the_process(sandbox):
    script = sandbox.policy("""local agentbox = require "agentbox"
      local one <close> = agentbox.start { image = "busybox", workspace = { path = arg[1] } }
      local other <close> = agentbox.start { image = "busybox" }
      assert(other:exec { "true" }.status == 0)""", "two.lua")
    sandbox(script, sandbox.project, env=plant(sandbox), cwd=sandbox.home)
    assert ran(sandbox) == ""


def test_verbs_without_a_box_take_none_from_the_repository_they_run_in(sandbox):
    env = plant(sandbox)
    report = sandbox("doctor", env=env, cwd=sandbox.project / "sub", status=None).stdout
    assert "qemu" in report.lower() and "/links/" not in report and "/project/" not in report
    sandbox("ssh-config", "--install", env=env, cwd=sandbox.project / "sub", status=None)
    assert ran(sandbox) == ""


def test_a_vmm_that_only_the_project_has_is_named_in_the_error(sandbox):
    plant(sandbox)
    env = {"PATH": str(sandbox.project / "bin"), "AGENTBOX_VMM": "qemu"}
    assert "comes from the project" in sandbox("run", "--", "true", env=env, status=125).stderr


def test_the_home_folder_is_no_project(sandbox):
    (sandbox.home / "bin").mkdir()
    (sandbox.home / "bin/busybox").symlink_to(shutil.which("busybox"))
    report = sandbox("doctor", env={"PATH": f"{sandbox.home}/bin:{os.environ['PATH']}"},
                     cwd=sandbox.home, status=None).stdout
    assert f"{sandbox.home}/bin/busybox" in report


def test_a_secrets_command_inherits_nothing_that_leads_to_the_project(sandbox):
    env = plant(sandbox) | {
        "PYTHONPATH": f"{sandbox.project}:.:/opt/kept", "BASH_ENV": "env.sh", "KEPT": "a/b",
        "NODE_OPTIONS": f"--require={sandbox.root}/linked/x.js"}
    policy = sandbox.policy(f"""return {{ secrets = {{ KEY = {{ hosts = {{ "a.test" }}, from = {{
      command = {{ "sh", "-c",
        "env >{sandbox.root}/env; echo made-up-value | cat" }} }} }} }} }}""")
    sandbox("run", "--rm", "--policy", policy, "--", "true", env=env)
    seen = dict(line.split("=", 1) for line in (sandbox.root / "env").read_text().splitlines())
    assert seen["PYTHONPATH"] == "/opt/kept" and seen["KEPT"] == "a/b"
    assert seen["PATH"] == f"{os.environ['PATH']}:{sandbox.root}/links"
    assert not {"BASH_ENV", "NODE_OPTIONS"} & set(seen) and ran(sandbox) == ""


@pytest.mark.parametrize("name", ["AGENTBOX_KERNEL", "AGENTBOX_CACHE", "AGENTBOX_HOME"])
def test_a_variable_cannot_take_a_kernel_or_state_from_the_project(sandbox, name):
    (sandbox.root / "link").symlink_to(sandbox.project)
    message = sandbox("run", "--", "true", env={name: f"{sandbox.root}/link/x"}, status=125).stderr
    assert "$" + name in message and "project" in message


def test_what_the_host_would_pick_up_is_a_risk(sandbox):
    project, home = sandbox.project, sandbox.home
    sandbox.write({"src/app.py": "", "scripts/tool": "", "dot/rc": "", "dot/nvim/init.lua": "",
                   "tools/x": "", "shell/env.sh": "", "shell/alias.sh": "", "comp/x": "",
                   ".envrc": "PATH_add tools\n"})
    for link, target in {"bin/tool": "scripts/tool", ".tmux.conf": "dot/rc", ".shortcut": ".",
                         ".config/nvim": "dot/nvim"}.items():
        (home / link).parent.mkdir(exist_ok=True)
        (home / link).symlink_to(project / target)
    (home / ".zshrc").write_text(f". {project}/shell/env.sh\nfpath+=(~/../project/comp)\n"
                                 f"alias a={project}/shell/alias.sh\ncd {project}\n")
    env = {"PATH": f"{project}/bin:node/.bin:{home}/bin:{os.environ['PATH']}:.",
           "PYTHONPATH": f"{project}/src", "LD_LIBRARY_PATH": f"{project}/out",
           "BASH_ENV": f"{project}/start.sh"}
    risky = ["bin/git", "node/.bin/ls", "sl", "scripts/tool", "dot/rc", "dot/nvim/plugin/x.lua",
             "src/os.py", "src/json/__init__.py", "out/libc.so.6", "start.sh", "tools/make",
             "shell/env.sh", "comp/_git"]
    plain = ["README", "src/app.py", "src/pkg/more.py", "bin/docs/x", "scripts/other", "dot/other",
             "out/a.o", "shell/alias.sh"]
    script = 'for f; do mkdir -p "$(dirname "$f")"; echo new >"$f"; done; chmod +x sl'
    sandbox("run", "--name", "b", "--", "sh", "-c", script, "sh", *risky, *plain)
    listed = {file["path"]: bool(file["risks"]) for file in sandbox.json("diff", "b", env=env)}
    assert listed == {**dict.fromkeys(risky, True), **dict.fromkeys(plain, False)}
