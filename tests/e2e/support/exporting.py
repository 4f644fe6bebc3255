"""A box with a git project, shared by the tests of export and review. Each test has a folder."""
import os
import re
import stat

LINES = "".join(f"line {number}\n" for number in range(1, 41))
POLICY = """return {
  risks = { ["*/deploy/**"] = "runs in production" },
  secrets = { API_KEY = { hosts = { "api.example.test" } } },
  on_export = function(f)
    if f.path:find("locked") then return "deny", "locked " .. f.change end
    if f.path:find("scanned") and f:content(1000):find("SECRET") then return "deny", "a secret" end
    return "allow"
  end,
}"""


def start_shared_box(sandbox, files, *options):
    sandbox.commit(files)
    return sandbox.start("work", "--image", "busybox", "--policy", sandbox.policy(POLICY), *options,
                         env={"API_KEY": "made-up-key"})


def snapshot(folder):
    """{path: (kind, content)} of everything in a folder but .git."""
    found = {}
    for parent, folders, files in os.walk(os.fsencode(folder)):
        folders[:] = [name for name in folders if name != b".git"]
        for path in (os.path.join(parent, name) for name in folders + files):
            mode, name = os.lstat(path).st_mode, os.path.relpath(path, os.fsencode(folder))
            if stat.S_ISLNK(mode):
                found[name] = ("link", os.readlink(path))
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    found[name] = ("program" if mode & stat.S_IXUSR else "file", file.read())
            else:
                found[name] = ("folder" if stat.S_ISDIR(mode) else "special", None)
    return found


def edited(text, **lines):
    """`text` with some of its lines replaced: edited(LINES, l3="three")."""
    for key, value in lines.items():
        text = re.sub(f"^line {key[1:]}$", value, text, flags=re.M)
    return text
