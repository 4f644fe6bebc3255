/* Jails a helper with resource limits, Landlock, and a filter that lists the calls it may make. */
#include "os/helper_jail.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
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

static unsigned watchable;

/* sendmsg() is not among the first: descriptors in flight count against all of the user's
 * processes, so one helper could keep every owner from sending any. */
/* clang-format off */
static const char *const always[] = {
    "brk", "munmap", "mremap", "mprotect", "madvise",
    "read", "readv", "pread64", "write", "writev", "pwrite64", "lseek", "ftruncate", "fstat",
    "close", "poll", "ppoll",
    "recvfrom", "recvmsg", "sendto", "shutdown", "getsockopt", "getsockname", "getpeername",
    "clock_gettime", "clock_getres", "gettimeofday", "time", "clock_nanosleep", "nanosleep",
    "futex", "sched_yield", "getrandom", "getpid", "gettid", "getuid", "geteuid", "getgid",
    "getegid", "rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "sigaltstack", "restart_syscall",
    "exit", "exit_group", NULL};
static const char *const for_threads[] = {
    "set_robust_list", "rseq", "sched_getaffinity", "pipe2", "eventfd2", NULL};
static const char *const for_polling[] = {"epoll_wait", "epoll_pwait", NULL};
static const char *const until_sealed[] = {"epoll_create1", "pipe2", "eventfd2", "seccomp", NULL};
static const char *const for_reading[] = {
    "newfstatat", "statx", "stat", "lstat", "access", "faccessat", "faccessat2",
    "readlink", "readlinkat", "getdents64", "fstatfs", "getcwd", "fadvise64", "sysinfo", NULL};
static const char *const for_dialling[] = {
    "connect", "sendmsg", "sendmmsg", "setsockopt", "uname", NULL};
/* clang-format on */

static int add_rules(scmp_filter_ctx filter, uint32_t action, const char *const *names) {
  int failed = 0;
  for (; *names; names++)
    failed |= seccomp_rule_add(filter, action, seccomp_syscall_resolve_name(*names), 0);
  return failed;
}

static int allow(scmp_filter_ctx filter, const char *const *names) {
  return add_rules(filter, SCMP_ACT_ALLOW, names);
}

/* Allows `call` where the bits `mask` of its argument number `at` equal `value`. */
static int allow_if(scmp_filter_ctx filter, int call, unsigned at, uint32_t mask, uint32_t value) {
  return seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 1,
                          SCMP_CMP(at, SCMP_CMP_MASKED_EQ, mask, value));
}

/* F_SETOWN and its kin are left out, since they would signal another process. */
static int allow_basics(scmp_filter_ctx filter) {
  static const uint32_t commands[] = {F_GETFD, F_SETFD, F_GETFL, F_SETFL};
  static const uint32_t requests[] = {FIONBIO, FIONREAD, FIOCLEX, TIOCOUTQ};
  int failed = allow(filter, always);
  for (size_t i = 0; i < ABX__COUNT(commands); i++)
    failed |= allow_if(filter, SCMP_SYS(fcntl), 1, UINT32_MAX, commands[i]);
  for (size_t i = 0; i < ABX__COUNT(requests); i++)
    failed |= allow_if(filter, SCMP_SYS(ioctl), 1, UINT32_MAX, requests[i]);
  return failed | allow_if(filter, SCMP_SYS(tgkill), 0, UINT32_MAX, (uint32_t)getpid());
}

/* Shared memory stays whole while one page of it is mapped, so no limit would count it. */
static int allow_mapping(scmp_filter_ctx filter) {
  return allow_if(filter, SCMP_SYS(mmap), 3, MAP_SHARED | MAP_HUGETLB, 0) |
         allow_if(filter, SCMP_SYS(mmap), 3, MAP_ANONYMOUS, 0);
}

static int allow_copying(scmp_filter_ctx filter) {
  return seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(dup), 0) |
         allow_if(filter, SCMP_SYS(fcntl), 1, UINT32_MAX, F_DUPFD_CLOEXEC);
}

static int allow_polling(scmp_filter_ctx filter) {
  return allow(filter, for_polling) | allow(filter, until_sealed) |
         seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(epoll_ctl), 1,
                          SCMP_A2(SCMP_CMP_LT, watchable)) |
         seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(fcntl), 2,
                          SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, F_DUPFD_CLOEXEC),
                          SCMP_A2(SCMP_CMP_MASKED_EQ, UINT32_MAX, watchable));
}

/* The kernel would load the module of any other family that was asked for. */
static int allow_socket_pairs(scmp_filter_ctx filter) {
  static const unsigned options[] = {SO_SNDBUF, SO_OOBINLINE};
  int failed = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socketpair), 2,
                                SCMP_A0(SCMP_CMP_EQ, AF_UNIX),
                                SCMP_A1(SCMP_CMP_MASKED_EQ, SOCKET_TYPE_BITS, SOCK_STREAM));
  for (size_t i = 0; i < ABX__COUNT(options); i++)
    failed |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(setsockopt), 2,
                               SCMP_A1(SCMP_CMP_EQ, SOL_SOCKET), SCMP_A2(SCMP_CMP_EQ, options[i]));
  return failed;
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

/* TCP and UDP only. */
static int allow_dialling(scmp_filter_ctx filter) {
  static const unsigned families[] = {AF_INET, AF_INET6};
  static const struct {
    unsigned type, protocol;
  } kinds[] = {
      {SOCK_STREAM, 0}, {SOCK_STREAM, IPPROTO_TCP}, {SOCK_DGRAM, 0}, {SOCK_DGRAM, IPPROTO_UDP}};
  int failed = allow(filter, for_dialling);
  for (size_t i = 0; i < ABX__COUNT(families); i++)
    for (size_t j = 0; j < ABX__COUNT(kinds); j++)
      failed |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 3,
                                 SCMP_A0(SCMP_CMP_EQ, families[i]),
                                 SCMP_A1(SCMP_CMP_MASKED_EQ, SOCKET_TYPE_BITS, kinds[j].type),
                                 SCMP_A2(SCMP_CMP_EQ, kinds[j].protocol));
  return failed;
}

static int load_filter(const abx__helper_jail *jail) {
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
  if (!filter) return -1;
  int failed = allow_basics(filter) | allow_mapping(filter);
  failed |= watchable ? allow_polling(filter) : allow_copying(filter);
  if (jail->threads) failed |= allow_threads(filter);
  if (jail->socket_pairs) failed |= allow_socket_pairs(filter);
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

/* Of root's powers it keeps those that read files, where it reads any. */
static int drop_capabilities(const abx__helper_jail *jail) {
  struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  struct __user_cap_data_struct now[2] = {{0}}, kept[2] = {{0}};
  if (syscall(SYS_capget, &header, now) < 0) return -1;
  uint32_t reading = CAP_TO_MASK(CAP_DAC_OVERRIDE) | CAP_TO_MASK(CAP_DAC_READ_SEARCH);
  if (jail->reads) kept[0].effective = kept[0].permitted = now[0].effective & reading;
  return now[0].permitted || now[1].permitted ? (int)syscall(SYS_capset, &header, kept) : 0;
}

/* What already counts against a limit on memory. Under a sanitizer that is terabytes. */
static uint64_t memory_in_use(const abx__buf *status, const char *label) {
  const char *line = status->len ? strstr((char *)status->data, label) : NULL;
  return line ? strtoull(line + strlen(label), NULL, 10) << 10 : 0;
}

/* The limit on data passes over stacks, and pages that were made read-only after being filled. */
static int limit_memory(const abx__helper_jail *jail) {
  uint64_t more = jail->memory ? jail->memory : USUAL_MEMORY;
  abx__buf status = {0};
  abx__read_file("/proc/self/status", &status, NULL);
  int rc = abx__lower_limit(RLIMIT_DATA, memory_in_use(&status, "VmData:") + more);
  if (!jail->maps_files)
    rc |= abx__lower_limit(RLIMIT_AS, memory_in_use(&status, "VmSize:") + more);
  abx__buf_free(&status);
  return rc;
}

static int set_limits(const abx__helper_jail *jail) {
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) < 0) return -1;
  files.rlim_cur = files.rlim_max =
      ABX__MIN(files.rlim_max, jail->descriptors ? jail->descriptors : USUAL_DESCRIPTORS);
  return setrlimit(RLIMIT_NOFILE, &files) | abx__lower_limit(RLIMIT_CORE, 0) |
         abx__lower_limit(RLIMIT_FSIZE, jail->file_size) | limit_memory(jail);
}

static int enter(const abx__helper_jail *jail, abx__error *error) {
  if (jail->name) prctl(PR_SET_NAME, jail->name);
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || set_limits(jail) < 0 ||
      restrict_files(jail) < 0 || drop_capabilities(jail) < 0)
    return abx__fail_errno(error, "cannot make the helper's jail");
  if (load_filter(jail) < 0)
    return abx__fail(error, ABX_ESYS, "cannot load the helper's system-call filter");
  return 0;
}

void abx__helper_confine(const abx__helper_jail *jail) {
  abx__error error;
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);
  watchable = jail->watchable;
  if (enter(jail, &error) < 0) abx__helper_fail(&error);
}

void abx__helper_seal(void) {
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  if (!filter || seccomp_attr_set(filter, SCMP_FLTATR_CTL_NNP, 0) ||
      add_rules(filter, SCMP_ACT_ERRNO(EPERM), until_sealed) || seccomp_load(filter))
    abx__helper_fail(&(abx__error){.text = "cannot load the helper's system-call filter"});
  seccomp_release(filter);
}

int abx__helper_copy(int fd) { return fcntl(fd, F_DUPFD_CLOEXEC, watchable); }

_Noreturn void abx__helper_fail(const abx__error *error) {
  fputs(error->text, stderr);
  abx__helper_exit(1);
}

_Noreturn void abx__helper_exit(int status) {
  syscall(SYS_exit_group, status);
  __builtin_unreachable();
}
