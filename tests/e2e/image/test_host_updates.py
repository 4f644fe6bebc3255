"""A running box follows what the host installs."""
import subprocess
import time

import pytest

from sandbox import AGENTBOX, wait_until


def test_a_running_box_sees_a_new_program_and_an_upgraded_one(sandbox):
    programs = sandbox.root / "programs"
    programs.mkdir()
    programs.chmod(0o755)

    def install(name, says):
        draft = programs / "draft"
        draft.write_text(f"#!/bin/sh\necho {says}\n")
        draft.chmod(0o755)
        draft.rename(programs / name)

    # The box's owner gets `programs` as its /usr/local/bin, in a namespace of its own.
    namespace = ("unshare", "--user", "--map-current-user", "--keep-caps", "--mount", "sh", "-c",
                 'mount --bind "$0" /usr/local/bin && '
                 'exec setpriv --inh-caps=-all --ambient-caps=-all "$@"', programs)
    if subprocess.run([*namespace, "true"]).returncode != 0:
        pytest.skip("this kernel allows the tests no namespaces of their own")
    install("used", "old")
    install("seen", "old")
    sandbox.host(*namespace, AGENTBOX, "run", "-d", "--name", "box", "--no-workspace")

    def sh(script):
        return sandbox("exec", "box", "--", "sh", "-c", script, status=None).stdout.split()

    assert sh("used; command -v seen; added") == ["old", "/usr/local/bin/seen"]
    for name in "used", "seen", "added":
        install(name, "new")

    def sees_all():
        time.sleep(2)  # a program that is running keeps its old version
        return sh("used; seen; added") == ["new"] * 3

    wait_until(sees_all)
