/* Jails a helper with resource limits, Landlock, and a filter that lists the calls it may make. */
#include "os/helper_jail.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/landlock.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/fs.h"
#include "os/jail.h"
#include "os/linux/restrict.h"
#include "os/open.h"

enum { USUAL_DESCRIPTORS = 64, SOCKET_TYPE_BITS = 0xf };
#define USUAL_MEMORY (UINT64_C(256) << 20)

/* sendmsg() is not among the first: descriptors in flight count against all of the user's
 * processes, so one helper could keep every owner from sending any. */
/* clang-format off */
static const char *const always[] = {
    "brk", "mmap", "munmap", "mremap", "mprotect", "madvise",
    "read", "readv", "pread64", "write", "writev", "pwrite64", "lseek", "ftruncate", "fstat",
    "close", "dup", "pipe2", "eventfd2",
    "recvfrom", "recvmsg", "sendto", "shutdown", "getsockopt", "setsockopt",
    "getsockname", "getpeername",
    "poll", "ppoll", "epoll_create1", "epoll_ctl", "epoll_wait", "epoll_pwait",
    "clock_gettime", "clock_getres", "gettimeofday", "time", "clock_nanosleep", "nanosleep",
    "futex", "sched_yield", "getrandom", "getpid", "gettid", "getuid", "geteuid", "getgid",
    "getegid", "rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "sigaltstack", "restart_syscall",
    "exit", "exit_group", NULL};
static const char *const for_threads[] = {"set_robust_list", "rseq", "sched_getaffinity", NULL};
static const char *const for_reading[] = {
    "newfstatat", "statx", "stat", "lstat", "access", "faccessat", "faccessat2",
    "readlink", "readlinkat", "getdents64", "fstatfs", "getcwd", "fadvise64", "sysinfo", NULL};
static const char *const for_dialling[] = {"connect", "sendmsg", "sendmmsg", "uname", NULL};
/* clang-format on */

static int allow(scmp_filter_ctx filter, const char *const *names) {
  int failed = 0;
  for (; *names; names++)
    failed |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(*names), 0);
  return failed;
}

/* Allows `call` where the bits `mask` of its argument number `at` equal `value`. */
static int allow_if(scmp_filter_ctx filter, int call, unsigned at, uint32_t mask, uint32_t value) {
  return seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 1,
                          SCMP_CMP(at, SCMP_CMP_MASKED_EQ, mask, value));
}

/* F_SETOWN and its kin are left out, since they would signal another process. */
static int allow_basics(scmp_filter_ctx filter) {
  static const uint32_t commands[] = {F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_DUPFD_CLOEXEC};
  static const uint32_t requests[] = {FIONBIO, FIONREAD, FIOCLEX, TIOCOUTQ};
  int failed = allow(filter, always);
  for (size_t i = 0; i < ABX__COUNT(commands); i++)
    failed |= allow_if(filter, SCMP_SYS(fcntl), 1, UINT32_MAX, commands[i]);
  for (size_t i = 0; i < ABX__COUNT(requests); i++)
    failed |= allow_if(filter, SCMP_SYS(ioctl), 1, UINT32_MAX, requests[i]);
  return failed | allow_if(filter, SCMP_SYS(tgkill), 0, UINT32_MAX, (uint32_t)getpid());
}

/* A filter cannot see the flags of clone3(), so the C library is made to fall back on clone(). */
static int allow_threads(scmp_filter_ctx filter) {
  return allow(filter, for_threads) |
         allow_if(filter, SCMP_SYS(clone), 0, CLONE_THREAD, CLONE_THREAD) |
         seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
}

static int allow_reading(scmp_filter_ctx filter) {
  const uint32_t writing = O_ACCMODE | O_CREAT | O_TRUNC;
  /* A filter cannot see the flags of openat2(), so only Landlock can keep that from writing. */
  uint32_t verdict = abx__landlock_truncate() ? SCMP_ACT_ALLOW : SCMP_ACT_ERRNO(ENOSYS);
  return seccomp_rule_add(filter, verdict, SCMP_SYS(openat2), 0) | allow(filter, for_reading) |
         allow_if(filter, SCMP_SYS(openat), 2, writing, O_RDONLY) |
         allow_if(filter, SCMP_SYS(open), 1, writing, O_RDONLY);
}

/* No raw socket, which root could otherwise make. */
static int allow_dialling(scmp_filter_ctx filter) {
  static const int families[] = {AF_INET, AF_INET6}, types[] = {SOCK_STREAM, SOCK_DGRAM};
  int failed = allow(filter, for_dialling);
  for (size_t i = 0; i < ABX__COUNT(families); i++)
    for (size_t j = 0; j < ABX__COUNT(types); j++)
      failed |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 2,
                                 SCMP_A0(SCMP_CMP_EQ, (unsigned)families[i]),
                                 SCMP_A1(SCMP_CMP_MASKED_EQ, SOCKET_TYPE_BITS, (unsigned)types[j]));
  return failed;
}

static int load_filter(const abx__helper_jail *jail) {
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
  if (!filter) return -1;
  int failed = allow_basics(filter);
  if (jail->threads) failed |= allow_threads(filter);
  if (jail->socket_pairs)
    failed |= allow_if(filter, SCMP_SYS(socketpair), 1, SOCKET_TYPE_BITS, SOCK_STREAM);
  if (jail->reads) failed |= allow_reading(filter);
  if (jail->dials) failed |= allow_dialling(filter);
  if (!failed) failed = seccomp_load(filter);
  seccomp_release(filter);
  return failed ? -1 : 0;
}

static void allow_paths(int ruleset, const abx__helper_jail *jail, const char *const *paths,
                        uint64_t rights) {
  for (; paths && *paths; paths++) {
    int fd = jail->refuses_links ? abx__open_without_links(*paths, O_PATH)
                                 : open(*paths, O_PATH | O_CLOEXEC);
    if (fd >= 0) abx__landlock_allow(ruleset, fd, rights);
    abx__close(&fd);
  }
}

static int restrict_files(const abx__helper_jail *jail) {
  if (abx__landlock_version() == 0) return 0;
  int ruleset = abx__landlock_new();
  if (ruleset < 0) return -1;
  allow_paths(ruleset, jail, jail->paths, LANDLOCK_ACCESS_FS_READ_FILE);
  allow_paths(ruleset, jail, jail->listed, 0);
  int rc = (int)syscall(SYS_landlock_restrict_self, ruleset, 0);
  abx__close(&ruleset);
  return rc;
}

/* What already counts against the limit on memory. Under a sanitizer that is terabytes. */
static uint64_t memory_in_use(void) {
  abx__buf text = {0};
  const char *line = abx__read_file("/proc/self/status", &text, NULL) == 0 && text.len
                         ? strstr((char *)text.data, "VmData:")
                         : NULL;
  uint64_t bytes = line ? strtoull(line + strlen("VmData:"), NULL, 10) << 10 : 0;
  abx__buf_free(&text);
  return bytes;
}

static int set_limits(const abx__helper_jail *jail) {
  uint64_t memory = memory_in_use() + (jail->memory ? jail->memory : USUAL_MEMORY);
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) < 0) return -1;
  files.rlim_cur = files.rlim_max =
      ABX__MIN(files.rlim_max, jail->descriptors ? jail->descriptors : USUAL_DESCRIPTORS);
  return setrlimit(RLIMIT_NOFILE, &files) | abx__lower_limit(RLIMIT_CORE, 0) |
         abx__lower_limit(RLIMIT_FSIZE, jail->file_size) | abx__lower_limit(RLIMIT_DATA, memory);
}

static int enter(const abx__helper_jail *jail, abx__error *error) {
  if (jail->name) prctl(PR_SET_NAME, jail->name);
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || set_limits(jail) < 0 ||
      restrict_files(jail) < 0)
    return abx__fail_errno(error, "cannot make the helper's jail");
  if (load_filter(jail) < 0)
    return abx__fail(error, ABX_ESYS, "cannot load the helper's system-call filter");
  return 0;
}

void abx__helper_confine(const abx__helper_jail *jail) {
  abx__error error;
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);
  if (enter(jail, &error) < 0) abx__helper_fail(&error);
}

_Noreturn void abx__helper_fail(const abx__error *error) {
  fputs(error->text, stderr);
  abx__helper_exit(1);
}

_Noreturn void abx__helper_exit(int status) {
  syscall(SYS_exit_group, status);
  __builtin_unreachable();
}
