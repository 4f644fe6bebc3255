/* Sets up the jail's system-call filter and limits. The filter covers what Landlock does not:
 * sockets, other processes, and changes to a file's metadata. */
#include "os/jail.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/sockios.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/fs.h"
#include "os/linux/restrict.h"

/* Stands for the child's process id, which it fills in itself. */
enum { OWN_PID = 0x7ab0c0de, MAX_DESCRIPTORS = 1024 };
/* Beside the guest's memory: translated code, heaps and thread stacks, most of it never touched. */
#define VMM_MEMORY (UINT64_C(8) << 30)
#define MEMORY_PER_CPU (UINT64_C(128) << 20)

#define DENY SCMP_ACT_ERRNO(EPERM)
/* For calls that have an older form to fall back on. */
#define UNKNOWN SCMP_ACT_ERRNO(ENOSYS)

/* clang-format off */
static const char *const denied[] = {
    "connect",
    "ptrace", "process_vm_readv", "process_vm_writev", "process_madvise", "pidfd_open",
    "pidfd_getfd", "pidfd_send_signal", "kcmp", "setpriority", "ioprio_set",
    "chmod", "fchmod", "fchmodat", "chown", "fchown", "lchown", "fchownat", "truncate",
    "utime", "utimes", "futimesat", "utimensat", "setxattr", "lsetxattr", "fsetxattr",
    "removexattr", "lremovexattr", "fremovexattr", "getxattr", "lgetxattr",
    "inotify_init", "inotify_init1", "fanotify_init", "name_to_handle_at", "open_by_handle_at",
    "unshare", "setns", "mount", "umount2", "pivot_root", "chroot", "fsopen", "open_tree",
    "keyctl", "add_key", "request_key", "bpf", "perf_event_open", "userfaultfd", "syslog",
    "shmget", "shmat", "shmctl", "msgget", "msgsnd", "msgrcv", "msgctl", "semget", "semop",
    "semctl", "semtimedop", "mq_open", "mq_unlink",
};
/* clang-format on */
static const char *const unknown[] = {"io_uring_setup", "clone3", "openat2"};
static const char *const only_for_itself[] = {"kill", "tgkill", "rt_sigqueueinfo",
                                              "rt_tgsigqueueinfo"};
/* From fchmodat2 on, calls may be newer than libseccomp or than this list. */
enum { FIRST_NEW_CALL = 452, LAST_NEW_CALL = 511 };

static int forbid_listening(scmp_filter_ctx filter) {
  return seccomp_rule_add(filter, DENY, SCMP_SYS(socket), 0) |
         seccomp_rule_add(filter, DENY, SCMP_SYS(bind), 0) |
         seccomp_rule_add(filter, DENY, SCMP_SYS(listen), 0) |
         seccomp_rule_add(filter, DENY, SCMP_SYS(tkill), 0);
}

/* Unix stream sockets only. The releases of these VMMs are built on musl, which interrupts a
 * virtual CPU's thread with tkill() and its first real-time signal. */
static int allow_listening(scmp_filter_ctx filter) {
  enum { TYPE_BITS = 0xf, MUSL_SIGRTMIN = 35 };
  int failed =
      seccomp_rule_add(filter, DENY, SCMP_SYS(socket), 1, SCMP_A0(SCMP_CMP_NE, AF_UNIX, 0));
  for (unsigned type = 0; type <= TYPE_BITS; type++)
    if (type != SOCK_STREAM)
      failed |= seccomp_rule_add(filter, DENY, SCMP_SYS(socket), 1,
                                 SCMP_A1(SCMP_CMP_MASKED_EQ, TYPE_BITS, type));
  return failed |
         seccomp_rule_add(filter, DENY, SCMP_SYS(tkill), 1, SCMP_A1(SCMP_CMP_NE, MUSL_SIGRTMIN, 0));
}

/* What Landlock leaves open on kernels before 6.12 and 6.2: signals by way of a descriptor's owner,
 * and emptying a file that may only be read. */
static int close_side_doors(scmp_filter_ctx filter) {
  static const int owner_setters[][2] = {{SCMP_SYS(fcntl), F_SETOWN},
                                         {SCMP_SYS(fcntl), F_SETOWN_EX},
                                         {SCMP_SYS(ioctl), FIOSETOWN},
                                         {SCMP_SYS(ioctl), SIOCSPGRP}};
  int failed = 0;
  for (size_t i = 0; i < ABX__COUNT(owner_setters); i++)
    failed |=
        seccomp_rule_add(filter, DENY, owner_setters[i][0], 1,
                         SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, (uint32_t)owner_setters[i][1]));
  for (unsigned mode = O_RDONLY; mode <= O_ACCMODE; mode += O_ACCMODE) {
    failed |= seccomp_rule_add(filter, DENY, SCMP_SYS(open), 1,
                               SCMP_A1(SCMP_CMP_MASKED_EQ, O_ACCMODE | O_TRUNC, mode | O_TRUNC));
    failed |= seccomp_rule_add(filter, DENY, SCMP_SYS(openat), 1,
                               SCMP_A2(SCMP_CMP_MASKED_EQ, O_ACCMODE | O_TRUNC, mode | O_TRUNC));
  }
  return failed;
}

static int add_rules(scmp_filter_ctx filter, const abx__confinement *confinement) {
  int failed = confinement->folder ? allow_listening(filter) : forbid_listening(filter);
  failed |= close_side_doors(filter);
  for (size_t i = 0; i < ABX__COUNT(denied); i++)
    failed |= seccomp_rule_add(filter, DENY, seccomp_syscall_resolve_name(denied[i]), 0);
  for (size_t i = 0; i < ABX__COUNT(unknown); i++)
    failed |= seccomp_rule_add(filter, UNKNOWN, seccomp_syscall_resolve_name(unknown[i]), 0);
  for (int call = FIRST_NEW_CALL; call <= LAST_NEW_CALL; call++)
    failed |= seccomp_rule_add(filter, UNKNOWN, call, 0);
  for (size_t i = 0; i < ABX__COUNT(only_for_itself); i++)
    failed |= seccomp_rule_add(filter, DENY, seccomp_syscall_resolve_name(only_for_itself[i]), 1,
                               SCMP_A0(SCMP_CMP_NE, OWN_PID, 0));
  failed |= seccomp_rule_add(filter, DENY, SCMP_SYS(prlimit64), 1, SCMP_A0(SCMP_CMP_NE, 0, 0));
  /* A socket of a datagram pair can still send to any address. */
  failed |= seccomp_rule_add(filter, DENY, SCMP_SYS(socketpair), 1,
                             SCMP_A1(SCMP_CMP_MASKED_EQ, SOCK_DGRAM, SOCK_DGRAM));
  failed |= seccomp_rule_add(filter, DENY, SCMP_SYS(clone), 1,
                             SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_NEWUSER, CLONE_NEWUSER));
  /* It must not be able to outlive its owner. */
  failed |= seccomp_rule_add(filter, DENY, SCMP_SYS(prctl), 1,
                             SCMP_A0(SCMP_CMP_MASKED_EQ, UINT32_MAX, PR_SET_PDEATHSIG));
  if (confinement->memory_through_stdin)
    failed |= seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(openat), 1,
                               SCMP_A2(SCMP_CMP_MASKED_EQ, UINT32_MAX, O_RDWR));
  return failed ? -1 : 0;
}

bool abx__has_seccomp(void) {
  return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, NULL) < 0 && errno == EFAULT;
}

int abx__confinement_prepare(abx__confinement *confinement, abx__error *error) {
  enum { MAX_FILTER = BPF_MAXINSNS * sizeof(struct sock_filter) };
  confinement->ruleset = -1;
  ABX__TRY(abx__confinement_files(confinement, error));
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  int fd = memfd_create("filter", MFD_CLOEXEC);
  uint8_t *room = abx__buf_reserve(&confinement->filter, MAX_FILTER);
  bool made = filter && fd >= 0 && room && add_rules(filter, confinement) == 0 &&
              seccomp_export_bpf(filter, fd) == 0;
  ssize_t len = made ? pread(fd, room, MAX_FILTER, 0) : -1;
  abx__close(&fd);
  if (filter) seccomp_release(filter);
  if (!room) return abx__fail_memory(error);
  if (len <= 0) return abx__fail(error, ABX_ESYS, "cannot make the VMM's system-call filter");
  abx__buf_commit(&confinement->filter, (size_t)len);
  return 0;
}

void abx__confinement_release(abx__confinement *confinement) {
  abx__close(&confinement->ruleset);
  abx__buf_free(&confinement->filter);
}

static int load_filter(const abx__buf *filter) {
  struct sock_fprog program = {.len = (unsigned short)(filter->len / sizeof(struct sock_filter)),
                               .filter = (void *)filter->data};
  for (size_t i = 0; i < program.len; i++) {
    if (program.filter[i].k == OWN_PID) program.filter[i].k = (uint32_t)getpid();
  }
  return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

int abx__confinement_enter(void *user) {
  const abx__confinement *self = user;
  int ruleset = (int)self->fd_count;
  if (abx__lower_limit(RLIMIT_CORE, 0) < 0 ||
      abx__lower_limit(RLIMIT_NOFILE, MAX_DESCRIPTORS) < 0 ||
      abx__lower_limit(RLIMIT_FSIZE, self->largest_file) < 0 ||
      abx__lower_limit(RLIMIT_DATA, self->memory + VMM_MEMORY + self->cpus * MEMORY_PER_CPU) < 0 ||
      prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
    return -1;
  if (self->ruleset >= 0 && syscall(SYS_landlock_restrict_self, ruleset, 0) < 0) return -1;
  close(ruleset);
  return load_filter(&self->filter);
}
