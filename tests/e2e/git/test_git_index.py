"""The index in a box means what the host's does: the same commands give the same trees in both."""
import pytest

SETUP = r"""
git config --global core.attributesFile '~/attributes'; echo '*.global text' > ~/attributes
git config --global 'includeIf.gitdir:**/conditional/.git.path' crlf
git config -f ~/crlf core.autocrlf true
new() {
  git init -q "$1"; cd "$1"; mkdir -p in/deep out/deep
  for name in top in/f in/g in/deep/h out/f out/deep/g; do echo "$name" > "$name"; done
  chmod +x out/f; ln -s f out/link
}
save() { git add -A; git commit -qm "$1"; }

(new sparse-index; save one; git sparse-checkout set --cone --sparse-index in
 echo staged > in/g; git add in/g)
(new non-cone; save one; git sparse-checkout set --no-cone /in/f /out/deep/)
(new split; mkdir many; for n in $(seq 300); do echo $n > many/$n; done; save one
 git config splitIndex.maxPercentChange 100; git update-index --split-index
 git rm -q 'many/1*' out/f; for name in many/2* new; do echo staged >> $name; done; git add -A)
(new version4; save one; git update-index --index-version 4; echo new > in/new; git add -N in/new)
(new marks; save one; git update-index --skip-worktree top out/f; rm out/f; echo mine > top
 git update-index --assume-unchanged in/g; echo mine > in/g; echo new > new; git add -N new)
(new conflict; save one; git checkout -qb other; echo 2 > top; git rm -q in/g; save two
 git checkout -q main; echo 3 | tee top > in/g; save three; git merge -q other || true
 git update-index --split-index)
(new unreadable; save one; chmod 0 top)
(new modes; save one; git config core.fileMode false; git config core.symlinks false
 chmod -x out/f; chmod +x top; rm out/link; printf f > out/link)
(new conditional; printf 'a\r\n' > top; save one)
(new converted; printf 'a\r\n' | tee a.global in/deep/b.local > c.info; echo '$Id: 1 $' > id
 printf '\377\376a\0\n\0' > wide; echo '*.info text' > .git/info/attributes
 printf 'id ident\nwide working-tree-encoding=UTF-16\n' > .gitattributes
 echo '*.local text' > in/.gitattributes; echo /in/.gitattributes > .git/info/exclude; save one)
(new ../origin; save one; git config uploadpack.allowFilter true)
git clone -q --filter=blob:none --no-checkout "file://$PWD/../origin" partial
(cd partial; git sparse-checkout set --no-cone /in/f; git checkout -q main)
rm -rf ../origin
"""
KINDS = ["sparse-index", "non-cone", "split", "version4", "marks", "conflict", "unreadable",
         "modes", "conditional", "converted", "partial"]
SHOW = "git ls-files -s -v"
COMMIT = ("find . -name .git -prune -o -type f -exec touch {} +; echo more >> in/f; "
          "git commit -qam edit; git rev-parse HEAD^{tree}")


def in_each(script):
    return "".join(f"(cd {kind}; echo '== {kind}'; {script})\n" for kind in KINDS)


def by_kind(output):
    return {part.split()[0]: part.splitlines()[1:] for part in output.split("== ")[1:]}


@pytest.fixture(scope="module")
def results(module_sandbox):
    sandbox = module_sandbox
    sandbox.host("sh", "-ec", SETUP)
    box = sandbox.start("kinds")
    script = in_each(f"{SHOW}; {COMMIT}")
    in_box = by_kind(box.exec("sh", "-ec", script).stdout)
    sandbox("export", "kinds", "--branch", "work", "--risky", "split")
    (sandbox.project / "unreadable/top").chmod(0o644)
    sandbox.git("-C", "unreadable", "update-index", "--skip-worktree", "top")
    return sandbox, in_box, by_kind(sandbox.host("sh", "-ec", script).stdout)


@pytest.mark.parametrize("kind", KINDS)
def test_a_commit_of_everything_is_the_same_in_the_box_and_on_the_host(results, kind):
    sandbox, in_box, on_host = results
    assert in_box[kind] == on_host[kind]
    assert sandbox.git("-C", kind, "rev-parse", "work^{tree}").strip() == on_host[kind][-1]


def test_a_subfolder_keeps_its_sparse_marks_and_the_attributes_from_above(sandbox):
    sandbox.commit({".gitattributes": "[attr]mine text\n**/app/*.a mine\n", "pkg/app/x.a": "a\r\n",
                    "pkg/.gitattributes": '"app/y b" text\n', "pkg/app/y b": "b\r\n",
                    "pkg/app/in/f": "1\n", "pkg/app/out/f": "2\n"})
    sandbox.git("sparse-checkout", "set", "--cone", "--sparse-index", "pkg/app/in")
    sandbox("run", "--name", "part", "--", "sh", "-ec", COMMIT, cwd=sandbox.project / "pkg/app")
    sandbox("export", "part", "--branch", "work")
    assert sandbox.git("diff", "--name-status", "main", "work") == "M\tpkg/app/in/f\n"
