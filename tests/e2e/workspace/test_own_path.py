"""The project is at its path on the host, and at /workspace."""
import pytest
from sandbox import write_files

BUSYBOX = ("--image", "busybox")


def test_the_project_is_at_its_own_path_and_at_the_short_one(sandbox):
    link = sandbox.root / "link"
    project = sandbox.project = sandbox.root / "my src, v1:ü" / "app"
    sandbox.write({"tool": f"#!/bin/sh\ncat '{project}/data'\n", "data": "one\n"})
    (project / "absolute").symlink_to(project / "data")
    link.symlink_to(project)
    write_files(sandbox.root, {"shared/file": "mounted\n", project.parent / "private": ""})
    box = sandbox.start("own", *BUSYBOX, "-v", f"{sandbox.root}/shared:/workspace/in", cwd=link,
                        env={"PWD": str(link)})
    found = box.sh("pwd; pwd -P; sh tool; cat absolute in/file /workspace/in/file; ls ..").stdout
    assert found == f"{project}\n{project}\none\none\nmounted\nmounted\napp\n"
    assert box.sh(f"echo two >/workspace/data; cat data {link}/data").stdout == "two\ntwo\n"
    assert [file["path"] for file in sandbox.json("diff", "own")] == ["data"]


def test_a_worktree_beside_the_project_is_named_when_the_box_goes(sandbox):
    sandbox.commit({"a": ""})
    ran = sandbox("run", "--", "sh", "-c", "git worktree add -q ../beside && echo x >../notes")
    assert f"{sandbox.root}/beside/" in ran.stderr and f"{sandbox.root}/notes" in ran.stderr


def test_a_hook_knows_a_file_by_one_name(sandbox):
    sandbox.write({"private": "text"})
    policy = sandbox.policy("""return { on_export = function(file)
        if file.path == "private" then return "deny" end end }""")
    sandbox.start("hooked", *BUSYBOX, "--policy", policy)
    for top in ("/workspace", sandbox.project):
        assert sandbox("cp", f"hooked:{top}/private", sandbox.root / "out", status=None).returncode
    assert not (sandbox.root / "out").exists()
    sandbox("cp", "hooked:/etc/passwd", sandbox.root / "out")


@pytest.mark.parametrize("options, at", [
    (["-C", "/usr/lib"], "/workspace"), (["-C", "/etc/ssl"], "/workspace"),
    (["-C", "/usr/local/bin"], "/workspace"), (["--use", "untrusted"], "/workspace"),
    (["-v", "{project}:{project}"], "/workspace"), (["-v", "/usr/share:{root}"], "/workspace"),
    (["-v", "{root}:{root}"], "{project}"), (["-C", "{home}"], "/workspace")])
def test_the_project_gives_way_to_the_system_and_to_mounts(sandbox, options, at):
    places = {name: getattr(sandbox, name) for name in ("project", "root", "home")}
    explained = sandbox.json("explain", *(word.format(**places) for word in options))
    assert explained["settings"]["workspace"]["at"] == at.format(**places)
