/* Starts and watches processes on Linux. The handle is a pidfd, and a child is tied to its parent
 * by PR_SET_PDEATHSIG. */
#include "os/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PIDFD_ID_TYPE = 3 }; /* P_PIDFD, which older C libraries lack */

int abx__die_with_parent(void) { return prctl(PR_SET_PDEATHSIG, SIGKILL); }

static int arrange_descriptors(const abx__child_spec *spec) {
  int count = spec->fd_count > 3 ? (int)spec->fd_count : 3, moved[ABX__MAX_CHILD_FDS];
  int null = open("/dev/null", O_RDWR | O_CLOEXEC);
  /* The descriptors are first moved out of the way, so that none overwrites one that is still
   * needed. */
  for (int i = 0; i < count; i++) {
    bool given = (size_t)i < spec->fd_count && spec->fds[i] >= 0;
    moved[i] = fcntl(given ? spec->fds[i] : null, F_DUPFD_CLOEXEC, count);
    if (moved[i] < 0) return -1;
  }
  for (int i = 0; i < count; i++) {
    if (dup2(moved[i], i) < 0) return -1;
  }
  return (int)syscall(SYS_close_range, count, ~0U, 0);
}

/* Returns only on failure. It shares our memory, and starts with every signal blocked. */
static void become_child(const abx__child_spec *spec, const char *program, pid_t parent) {
  static const char *const no_env[] = {NULL};
  struct sigaction standard = {.sa_handler = SIG_DFL};
  sigset_t none;
  for (int number = 1; number < NSIG; number++) sigaction(number, &standard, NULL);
  sigemptyset(&none);
  if (abx__die_with_parent() < 0 || getppid() != parent) return;
  if (!spec->same_session && setsid() < 0) return;
  if (arrange_descriptors(spec) < 0 || chdir(spec->cwd ? spec->cwd : "/") < 0) return;
  sigprocmask(SIG_SETMASK, &none, NULL);
  if (spec->confine && spec->confine(spec->confine_user) < 0) return;
  execve(program, (char *const *)spec->argv, (char *const *)(spec->env ? spec->env : no_env));
}

/* vfork, so that the cost does not grow with the embedder's memory. */
__attribute__((noinline)) static pid_t launch(const abx__child_spec *spec, const char *program,
                                              volatile int *failure) {
  pid_t parent = getpid();
  // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
  pid_t pid = vfork();
  if (pid == 0) {
    become_child(spec, program, parent);
    *failure = errno ? errno : ESRCH;
    _exit(127);
  }
  // NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
  if (pid < 0) *failure = errno;
  return pid;
}

int abx__os_process_spawn(const abx__child_spec *spec, const char *program, abx__os_process *out) {
  sigset_t all, before;
  volatile int failure = 0;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  out->pid = launch(spec, program, &failure);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (!failure) {
    if (abx__os_process_open(out->pid, out) == 0) return 0;
    failure = errno;
    if (failure != ESRCH) kill(out->pid, SIGKILL);
  }
  if (out->pid > 0) waitpid(out->pid, NULL, 0);
  errno = failure;
  return -1;
}

int abx__os_process_open(pid_t pid, abx__os_process *out) {
  *out = (abx__os_process){pid, (int)syscall(SYS_pidfd_open, pid, 0)};
  return out->handle < 0 ? -1 : 0;
}

int abx__os_process_signal(const abx__os_process *process, int number) {
  return (int)syscall(SYS_pidfd_send_signal, process->handle, number, NULL, 0);
}

int abx__os_process_reap(const abx__os_process *process, int *killed_by) {
  siginfo_t info = {0};
  if (killed_by) *killed_by = 0;
  while (syscall(SYS_waitid, PIDFD_ID_TYPE, process->handle, &info, WEXITED, NULL) < 0) {
    if (errno != EINTR) return -1;
  }
  if (info.si_code == CLD_EXITED) return info.si_status;
  if (killed_by) *killed_by = info.si_status;
  return 128 + info.si_status;
}
