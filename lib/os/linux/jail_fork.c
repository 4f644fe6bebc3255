/* Jails a forked child with resource limits and a seccomp filter. */
#include "os/jail_fork.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <seccomp.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/fs.h"
#include "os/arch.h"
#include "os/process.h"

static int load_filter(void) {
  static const int allowed[] = {SCMP_SYS(read),        SCMP_SYS(pread64),
                                SCMP_SYS(write),       SCMP_SYS(lseek),
                                SCMP_SYS(close),       SCMP_SYS(fstat),
                                SCMP_SYS(statx),       SCMP_SYS(newfstatat),
                                SCMP_SYS(getdents64),  SCMP_SYS(mmap),
                                SCMP_SYS(munmap),      SCMP_SYS(mremap),
                                SCMP_SYS(mprotect),    SCMP_SYS(brk),
                                SCMP_SYS(madvise),     SCMP_SYS(clock_gettime),
                                SCMP_SYS(getrandom),   SCMP_SYS(exit_group),
                                SCMP_SYS(sigaltstack), ABX__ARCH_PATH_QUERIES(SCMP_SYS)};
  const scmp_datum_t writing = O_ACCMODE | O_CREAT | O_TRUNC;
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
  if (!filter) return -1;
  int failed = 0;
  for (size_t i = 0; i < ABX__COUNT(allowed); i++)
    failed |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, allowed[i], 0);
  failed |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(openat), 1,
                             SCMP_A2(SCMP_CMP_MASKED_EQ, writing, O_RDONLY));
  /* So that abx__write_all() goes on to write(). */
  failed |= seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOTSOCK), SCMP_SYS(sendto), 0);
  failed |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(futex), 1,
                             SCMP_A1(SCMP_CMP_EQ, FUTEX_WAKE_PRIVATE));
  failed |= seccomp_rule_add(filter, SCMP_ACT_KILL_PROCESS, SCMP_SYS(futex), 1,
                             SCMP_A1(SCMP_CMP_NE, FUTEX_WAKE_PRIVATE));
  return failed || seccomp_load(filter) ? -1 : 0;
}

uint64_t abx__data_in_use(void) {
  abx__buf text = {0};
  const char *line = abx__read_file("/proc/self/status", &text, NULL) == 0 && text.len
                         ? strstr((char *)text.data, "VmData:")
                         : NULL;
  uint64_t bytes = line ? strtoull(line + strlen("VmData:"), NULL, 10) << 10 : UINT64_MAX / 2;
  abx__buf_free(&text);
  return bytes;
}

static int limit(int resource, uint64_t value) {
  struct rlimit now;
  if (getrlimit((unsigned)resource, &now) != 0) return -1;
  now.rlim_cur = now.rlim_max = ABX__MIN(value, now.rlim_max);
  return setrlimit((unsigned)resource, &now);
}

/* Files that are open only for reading stay: libgit2 keeps the user's packs so. */
static int close_others(int out) {
  DIR *folder = opendir("/proc/self/fd");
  if (!folder) return -1;
  for (struct dirent *entry; (entry = readdir(folder));) {
    struct stat status;
    int fd = entry->d_name[0] == '.' ? out : (int)strtol(entry->d_name, NULL, 10);
    if (fd != out && fd != dirfd(folder) &&
        (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) ||
         (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY))
      close(fd);
  }
  return closedir(folder);
}

int abx__jail_fork_enter(int out, uint64_t max_output, uint64_t max_memory) {
  if (abx__die_with_parent() != 0 || close_others(out) != 0 || limit(RLIMIT_CORE, 0) != 0 ||
      limit(RLIMIT_FSIZE, max_output) != 0 || limit(RLIMIT_DATA, max_memory) != 0)
    return -1;
  return load_filter();
}

_Noreturn void abx__jail_fork_exit(void) {
  syscall(SYS_exit_group, 0);
  __builtin_unreachable();
}
