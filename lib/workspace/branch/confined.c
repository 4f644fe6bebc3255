/* Runs a function in a confined child process. The library has no executable of its own to start,
 * so the child is a plain fork. Another thread may have held a lock just then. Waiting for a lock
 * therefore kills the child, and it is tried again. */
#include "workspace/branch/confined.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"

enum { POLL_MS = 100, ATTEMPTS = 4, PIDFD_ID_TYPE = 3 };

/* Shared with the child, so untrusted. */
typedef struct verdict {
  bool given;
  abx__error error;
} verdict;

static int load_filter(void) {
  static const int allowed[] = {
      SCMP_SYS(read),     SCMP_SYS(pread64),    SCMP_SYS(write),         SCMP_SYS(lseek),
      SCMP_SYS(close),    SCMP_SYS(fstat),      SCMP_SYS(stat),          SCMP_SYS(lstat),
      SCMP_SYS(statx),    SCMP_SYS(newfstatat), SCMP_SYS(access),        SCMP_SYS(getdents64),
      SCMP_SYS(mmap),     SCMP_SYS(munmap),     SCMP_SYS(mremap),        SCMP_SYS(mprotect),
      SCMP_SYS(brk),      SCMP_SYS(madvise),    SCMP_SYS(clock_gettime), SCMP_SYS(getrandom),
      SCMP_SYS(readlink), SCMP_SYS(exit_group), SCMP_SYS(sigaltstack)};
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

/* The child starts with all of our memory, so its limit is on top of that. */
static uint64_t data_in_use(void) {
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

static _Noreturn void be_child(const abx__confined_spec *spec, uint64_t memory, verdict *out) {
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || close_others(spec->out) != 0 ||
      limit(RLIMIT_CORE, 0) != 0 || limit(RLIMIT_FSIZE, spec->max_output) != 0 ||
      limit(RLIMIT_DATA, memory) != 0 || load_filter() != 0)
    abx__fail_errno(&out->error, "cannot confine the process for %s", spec->what);
  else if (spec->run(spec->user, spec->out, &out->error) >= 0)
    out->error.code = 0;
  out->given = true;
  syscall(SYS_exit_group, 0);
  __builtin_unreachable();
}

/* Returns the signal that ended it, 0, or an error. */
static int wait_for(abx__job *job, const abx__confined_spec *spec, pid_t pid, abx__error *error) {
  struct pollfd child = {.fd = (int)syscall(SYS_pidfd_open, pid, 0), .events = POLLIN};
  if (child.fd < 0 && errno == ESRCH) return 0; /* the embedder has reaped it */
  int rc = child.fd < 0 ? abx__fail_errno(error, "cannot watch the process for %s", spec->what) : 0;
  for (uint64_t waited = 0; rc == 0 && poll(&child, 1, POLL_MS) <= 0; waited += POLL_MS) {
    if (abx__job_cancelled(job)) rc = abx__fail(error, ABX_ECANCELED, "cancelled");
    if (waited > spec->max_seconds * 1000)
      rc = abx__fail(error, ABX_ETIMEDOUT, "%s took more than %llu seconds", spec->what,
                     (unsigned long long)spec->max_seconds);
  }
  siginfo_t info = {0};
  if (child.fd < 0) {
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
    return rc;
  }
  syscall(SYS_pidfd_send_signal, child.fd, SIGKILL, NULL, 0);
  while (syscall(SYS_waitid, PIDFD_ID_TYPE, child.fd, &info, WEXITED, NULL) < 0 && errno == EINTR) {
  }
  close(child.fd);
  return rc < 0 ? rc : info.si_code == CLD_EXITED ? 0 : info.si_status;
}

int abx__run_confined(abx__job *job, const abx__confined_spec *spec, abx__error *error) {
  verdict *shared =
      mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return abx__fail_memory(error);
  int rc = SIGSYS;
  for (int attempt = 0; rc == SIGSYS && attempt < ATTEMPTS; attempt++) {
    uint64_t memory = data_in_use() + spec->max_memory;
    pid_t pid = ftruncate(spec->out, 0) == 0 && lseek(spec->out, 0, SEEK_SET) == 0 ? fork() : -1;
    if (pid == 0) be_child(spec, memory, shared);
    rc = pid < 0 ? abx__fail_errno(error, "cannot start the process for %s", spec->what)
                 : wait_for(job, spec, pid, error);
  }
  char said[sizeof shared->error.text];
  int code = shared->error.code;
  if (rc >= 0 && !*(volatile uint8_t *)&shared->given)
    rc = abx__fail(error, ABX_EGUEST, "the process for %s crashed; nothing was taken", spec->what);
  else if (rc >= 0)
    rc = code == 0 ? 0
                   : abx__fail(error, code == ABX_ELIMIT ? code : ABX_EGUEST, "%s",
                               abx__escape_into(said, sizeof said, shared->error.text,
                                                strnlen(shared->error.text, sizeof said)));
  munmap(shared, sizeof *shared);
  return rc;
}
