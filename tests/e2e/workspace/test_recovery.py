"""A box's work stays within reach after its folder, policy or record is lost."""
import os

BUSYBOX = ("--image", "busybox")


def test_a_moved_folder_a_lost_policy_and_a_damaged_record(sandbox):
    sandbox.write({"a": "old\n"})
    policy = sandbox.policy("return {}")
    sandbox("run", "--name", "kept", *BUSYBOX, "--policy", policy, "--",
            "sh", "-c", "echo new > a; echo x > .envrc")
    moved = sandbox.project.rename(sandbox.root / "moved")
    assert "diff kept | git apply" in sandbox("export", "kept", "--yes", cwd=moved,
                                              status=125).stderr
    shown = sandbox("diff", "kept", cwd=moved)
    assert "has moved or gone" in shown.stderr and ".envrc (risky)" in shown.stderr
    sandbox.host("git", "apply", input=shown.stdout, cwd=moved)
    assert (moved / "a").read_text() == "new\n"
    sandbox.host("git", "apply", "--reverse", input=shown.stdout, cwd=moved)
    moved.rename(sandbox.project)

    os.unlink(policy)
    refused = sandbox("diff", "kept", status=125)
    assert "on_export has not seen" in refused.stderr and not refused.stdout
    assert "M a" in sandbox("diff", "kept", "--stat").stdout
    assert sandbox("diff", "kept", "--unchecked").stdout == shown.stdout
    script = sandbox.policy("""local box <close> = require("agentbox").open("kept")
        print(box:changes():patch { allowed_only = true })""", "script.lua")
    refused = sandbox(script, status=None)
    assert "until its policy loads" in refused.stderr and not refused.stdout

    (sandbox.state / "data/boxes/kept/box.json").write_text("")
    assert "rm --force kept" in sandbox("rm", "kept", status=125).stderr
    sandbox("rm", "--force", "kept")
    assert sandbox.json("ls") == []
