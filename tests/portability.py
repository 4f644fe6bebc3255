"""Checks that what only Linux or only x86 has is named only in the files meant for it."""
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

SOURCE = Path(__file__).resolve().parents[1]

# FUSE is the guest's protocol, so linux/fuse.h may be anywhere.
LINUX_HEADERS = """
    linux/(?!fuse\\.h)\\S+ asm/\\S+ seccomp.h malloc.h mntent.h sys/auxv.h sys/epoll.h sys/eventfd.h
    sys/fanotify.h sys/inotify.h sys/mount.h sys/prctl.h sys/random.h sys/sendfile.h sys/signalfd.h
    sys/statfs.h sys/syscall.h sys/sysinfo.h sys/sysmacros.h sys/timerfd.h sys/vfs.h sys/xattr.h
"""
LINUX_CALLS = """
    syscall prctl prlimit clone unshare setns vfork execveat gettid close_range pidfd_\\w+
    process_vm_\\w+ sched_[gs]etaffinity get_nprocs sysinfo getauxval getrandom mremap memfd_create
    openat2 renameat2 statx f?statfs getdents64 fallocate copy_file_range sendfile splice readahead
    syncfs sync_file_range [lf]?(get|set|list|remove)xattr epoll_\\w+ eventfd signalfd timerfd_\\w+
    inotify_\\w+
"""
LINUX_NAMES = """
    O_PATH O_TMPFILE O_NOATIME O_DIRECT AT_EMPTY_PATH AT_NO_AUTOMOUNT RENAME_(EXCHANGE|NOREPLACE)
    F_OFD_\\w+ F_(ADD|GET)_SEALS F_[GS]ETPIPE_SZ FICLONE\\w* FALLOC_FL_\\w+ STATX_\\w+ SYS_[a-z]\\w+
    SO_PEERCRED ucred POLLRDHUP SIOC\\w+ AF_NETLINK MSG_MORE MSG_ERRQUEUE IP_RECVERR TCP_CORK
    TCP_QUICKACK TCP_USER_TIMEOUT MAP_POPULATE CLOCK_BOOTTIME CLOCK_\\w+_COARSE
"""
X86_NAMES = """
    x86\\w* amd64 x64 i[36]86 cpuid (rd)?tsc ttyS\\d i8042 acpi ioapic\\d? qboot bzimage
"""


def any_of(words: str) -> str:
    return "(?:" + "|".join(words.split()) + ")"


class Rule(NamedTuple):
    pattern: str
    homes: tuple[str, ...]
    advice: str


RULES = [
    Rule(rf"<{any_of(LINUX_HEADERS)}>|(?<![\w.>]){any_of(LINUX_CALLS)}\(|\b{any_of(LINUX_NAMES)}\b"
         r'|(?<!\.)/proc/[\w%]|"/sys/\w|"/dev/kvm"',
         ("lib/os/", "lib/guest/"), "only Linux has it; put its purpose behind lib/os/"),
    Rule(rf"(?i)(?<![a-z0-9]){any_of(X86_NAMES)}(?![a-z0-9])",
         ("lib/os/arch", "lib/os/host_x86.c", "lib/kernel/x86.c",
          "lua/agentbox/profiles/lib/arch.lua"),
         "only x86 has it; describe it in lib/os/arch_x86.h"),
]


def code_of(path: Path) -> str:
    """The file with its comments blanked, and its lines where they were."""
    comment = {".lua": r"--[^\n]*", ".cmake": r"#[^\n]*"}.get(path.suffix, r"/\*.*?\*/|//[^\n]*")
    literal = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
    return re.sub(f"({literal})|{comment}", lambda found: found[1] or "\n" * found[0].count("\n"),
                  path.read_text(), flags=re.S)


def faults() -> Iterator[str]:
    patterns = ("lib/**/*.[ch]", "lib/**/*.cmake", "lua/agentbox/profiles/**/*.lua")
    for path in sorted(path for pattern in patterns for path in SOURCE.glob(pattern)):
        name, code = str(path.relative_to(SOURCE)), code_of(path)
        for rule in RULES:
            if name.startswith(rule.homes):
                continue
            for found in re.finditer(rule.pattern, code):
                line = code.count("\n", 0, found.start()) + 1
                yield f"{name}:{line}: {found[0]}: {rule.advice}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
