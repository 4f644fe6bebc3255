"""A long history is searched in full, and what is remembered of it never outlives its truth."""
import os
from pathlib import Path

import pytest

TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


def import_history(sandbox, commits, files, first=""):
    """Each commit changes `files` files. `first` has more of git fast-import's commands."""
    stream = []
    for number in range(commits):
        stream.append(f"commit refs/heads/main\ncommitter T <t@example.test> {number + 1} +0000\n"
                      f"data 0\n{first if number == 0 else 'D old'}\n")
        for file in range(files):
            text = f"{number} {file}\n"
            stream.append(f"M 644 inline f{file}\ndata {len(text)}\n{text}")
    sandbox.git("init", "-q")
    sandbox.git("fast-import", "--quiet", input="".join(stream))
    sandbox.git("reset", "-q", "--hard")


def objects_in_box(sandbox, *options):
    listing = "git cat-file --batch-all-objects --batch-check='%(objectname)'"
    return set(sandbox("run", *options, "--", "sh", "-c", listing).stdout.split())


def reachable(sandbox):
    return set(sandbox.git("rev-list", "--objects", "--no-object-names", "main").split())


def caches():
    return set(Path(os.environ["AGENTBOX_CACHE"]).glob("history/*"))


@pytest.mark.parametrize("commits, files",
                         [(150, 30), pytest.param(2100, 100, marks=pytest.mark.slow)])
def test_only_what_the_branches_reach_goes_in(sandbox, commits, files):
    import_history(sandbox, commits, files)
    sandbox.write({".env": "KEY=made-up\n"})
    sandbox.git("stash", "-q", "--include-untracked")
    sandbox.git("repack", "-qad")
    before = caches()
    assert objects_in_box(sandbox) == reachable(sandbox)
    assert caches() - before
    sandbox.commit({"new": "new\n"})
    assert objects_in_box(sandbox) == reachable(sandbox)
    sandbox.git("reset", "-q", "--hard", "HEAD~60")
    sandbox.git("reflog", "expire", "--expire=now", "--all")
    sandbox.git("update-ref", "-d", "ORIG_HEAD")
    assert objects_in_box(sandbox) == reachable(sandbox)


def test_the_oldest_commit_counts_at_every_start(sandbox):
    line = f"GITHUB_TOKEN={TOKEN}\n"
    import_history(sandbox, 150, 30, f"M 644 inline old/.env\ndata {len(line)}\n{line}")
    token_file = sandbox.git("hash-object", "--stdin", input=line).strip()
    for _ in range(2):
        objects = objects_in_box(sandbox)
        assert objects and token_file not in objects


def test_an_autostash_with_a_credential_stays_out_as_a_stash_does(sandbox):
    sandbox.host("sh", "-ec", f"""
        edit() {{ echo $2 > $1; git add $1; git commit -qm $2; }}
        for how in merge rebase; do (git init -q $how; cd $how; edit settings.py 0; edit f 0
            git branch other; edit f 1; git checkout -q other; edit f 2
            echo 'token = "{TOKEN}"' > settings.py; ! git $how --autostash @{{-1}}); done""")
    result = sandbox("run", "--rm", "--", "sh", "-ec", """
        for how in merge rebase; do (cd $how; git $how --abort
            git cat-file --batch-all-objects --batch | grep -ac ghp_ || true); done""")
    assert result.stdout.split() == ["0", "0"] and result.stderr.count("the autostash") == 2
