"""Compiling a C project with the host's tools, served file by file, beside the same files in a
stored image, which is a disk."""
import os
import re
import shutil
from functools import partial
from pathlib import Path

import oci
from bare_guest import with_libraries
from harness import in_turns, report_ratio, timed
from sandbox import SOURCE

# The part of agentbox that needs only the C library.
UNITS = "core/buf core/error core/text net/dns net/packet wire/mux".split()
MAKEFILE = f"""
CFLAGS = -std=gnu11 -D_GNU_SOURCE -fPIC -I.
libpart.so: {" ".join(f"{unit}.o" for unit in UNITS)}
\t$(CC) -shared $(LDFLAGS) -o $@ $^
"""
FORGET = "sync; echo 3 >/proc/sys/vm/drop_caches"


def write_project(sandbox):
    lib = SOURCE / "lib"
    paths = [*lib.glob("*/*.h"), *(lib / f"{unit}.c" for unit in UNITS)]
    sandbox.write({**{path.relative_to(lib): path.read_bytes() for path in paths},
                   "agentbox.h": (SOURCE / "include/agentbox.h").read_bytes(),
                   "Makefile": MAKEFILE})


def files_used(sandbox):
    """What building the project reads on this host."""
    copy = shutil.copytree(sandbox.project, sandbox.root / "copy")
    said = sandbox.host("make", "CPPFLAGS=-MD -MF -", "LDFLAGS=-Wl,--trace", cwd=copy).stdout
    inner = [sandbox.host("cc", f"-print-prog-name={name}").stdout.strip()
             for name in ("cc1", "collect2", "as", "ld")]
    plugin = sandbox.host("cc", "-print-file-name=liblto_plugin.so").stdout.strip()
    return {*with_libraries(sandbox, ["make", "sh", "sync", "cc", *inner]),
            plugin, "/etc/ld.so.cache",
            *(path for path in re.findall(r"(?<!\S)/(?:usr|lib)\S+", said) if os.path.isfile(path))}


def add_path(entries, path):
    """Adds all that the host passes through on its way to `path`, links too."""
    at = Path("/")
    for part in Path(path).parts[1:]:
        at = at.parent if part == ".." else at / part
        name = str(at)[1:]
        if at.is_symlink():
            entries[name] = oci.symlink(name, os.readlink(at))
            add_path(entries, at.parent / os.readlink(at))
            at = at.resolve()
        elif name and name not in entries:
            entries[name] = (oci.folder(name) if at.is_dir() else
                             oci.entry(name, at.read_bytes(), mode=0o755))


def import_tools(sandbox):
    entries = {"tmp": oci.folder("tmp", mode=0o1777)}
    for path in sorted(files_used(sandbox)):
        add_path(entries, path)
    layout = oci.Layout(sandbox.root / "tools", [oci.layer(*entries.values())],
                        {"Env": ["PATH=/usr/bin:/bin"]}, bytes, "")
    sandbox("import", layout.path)
    return "tools:v1"


def build(box, cold):
    if cold:
        box.sh(FORGET, user="root")
    return timed(lambda: box.exec("make", "--always-make", "--jobs=2"), runs=1, warm_up=0)[0]


def main(sandbox):
    write_project(sandbox)
    boxes = {"host": sandbox.start("host", "--image", "host"),
             "disk": sandbox.start("disk", "--image", import_tools(sandbox))}
    for box in boxes.values():
        build(box, cold=False)  # an emulator translates the tools' code
    times = in_turns({(name, cold): partial(build, box, cold)
                      for cold in (True, False) for name, box in boxes.items()}, runs=3, warm_up=0)
    for cache, cold in ("a cold", True), ("a warm", False):
        report_ratio(f"compiling a C project with the host image and {cache} cache",
                     times["host", cold], "a disk image", times["disk", cold], "s", at_most=1.25)
