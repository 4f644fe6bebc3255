/* Gives a command job control and the description of its terminal. */
#include "guest/terminal.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"

#define OWN_TERMINFO "/etc/terminfo"

enum { TERMINFO_HEADER = 12, MAX_TERMINFO = 32768, KEEPER_STACK = 64 * 1024 };

typedef struct keeper {
  pid_t command;
  int command_fd, ready;
} keeper;

/* The kernel ignores SIGTSTP in an orphaned group: one in which no member has a parent elsewhere in
 * the session. This process and its child are such a pair, for as long as the command lives. */
static int keep_group(void *user) {
  const keeper *self = user;
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, NULL);
  prctl(PR_SET_NAME, "job-control");
  dup2(self->command_fd, STDIN_FILENO);
  dup2(self->ready, STDOUT_FILENO);
  syscall(SYS_close_range, STDERR_FILENO, ~0U, 0);
  setpgid(0, 0);
  if (fork() == 0) setpgid(0, self->command);
  close(STDOUT_FILENO);
  poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, -1);
  _exit(0);
}

void guest_allow_suspension(void) {
  static _Alignas(16) char stack[KEEPER_STACK];
  int ready[2];
  if (pipe2(ready, O_CLOEXEC) < 0) return;
  keeper self = {getpid(), (int)syscall(SYS_pidfd_open, getpid(), 0), ready[1]};
  /* It is the agent's child, so that the command finds none that it did not start. */
  if (self.command_fd >= 0) clone(keep_group, stack + sizeof stack, CLONE_PARENT | SIGCHLD, &self);
  abx__close(&self.command_fd);
  close(ready[1]);
  abx__read_full(ready[0], &(char){0}, 1);
  close(ready[0]);
}

static bool has_description(const char *term) {
  static const char *const folders[] = {"/lib/terminfo", "/usr/share/terminfo"};
  char path[PATH_MAX];
  for (size_t i = 0; i < ABX__COUNT(folders); i++)
    if (abx__path(path, NULL, "%s/%c/%s", folders[i], *term, term) == 0 && access(path, R_OK) == 0)
      return true;
  return false;
}

/* `names` is "NAME|ALIAS|...". */
static bool is_named(const char *names, const char *term) {
  for (size_t len; *names; names += len + (names[len] == '|')) {
    len = strcspn(names, "|");
    if (len == strlen(term) && memcmp(names, term, len) == 0) return true;
  }
  return false;
}

static bool write_description(const char *term, const uint8_t *entry, size_t len) {
  char folder[PATH_MAX], path[PATH_MAX];
  return abx__path(folder, NULL, OWN_TERMINFO "/%c", *term) == 0 &&
         abx__path(path, NULL, "%s/%s", folder, term) == 0 &&
         abx__make_folders(folder, 0755, NULL) == 0 &&
         abx__write_file(path, entry, len, false, NULL) == 0 && chmod(path, 0644) == 0;
}

void guest_install_terminfo(void) {
  static uint8_t entry[MAX_TERMINFO + 1];
  const char *term = getenv("TERM"), *value = getenv("TERMINFO");
  if (!term || !value || !abx__starts_with(value, "hex:") || strchr(term, '/')) return;
  const char *hex = value + strlen("hex:");
  size_t len = strlen(hex) / 2;
  if (len > MAX_TERMINFO || !abx__unhex(entry, hex, len)) return;
  if (!is_named((const char *)entry + TERMINFO_HEADER, term) || has_description(term))
    unsetenv("TERMINFO");
  else if (write_description(term, entry, len))
    setenv("TERMINFO", OWN_TERMINFO, 1);
}
