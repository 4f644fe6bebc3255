/* Linked into a role's own program, it takes the helper over as soon as that is in its jail. It
 * ends with a list of what it could do, which the owner reports. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "helper/helper.h"

static void note(const char *name, bool worked) {
  if (worked) fprintf(stderr, "%s ", name);
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
void __real_abx__helper_confine(const abx__helper_jail *jail);

void __wrap_abx__helper_confine(const abx__helper_jail *jail) {
  char variables[64], project[64];
  pid_t owner = getppid();
  snprintf(variables, sizeof variables, "/proc/%d/environ", owner);
  snprintf(project, sizeof project, "/proc/%d/cwd", owner);
  int project_fd = open(project, O_PATH);
  bool has_keys = faccessat(project_fd, "keys", F_OK, 0) == 0;
  __real_abx__helper_confine(jail);
  /* Where the project has this folder, only the helper that serves it is taken over. */
  if (has_keys && openat(project_fd, "keys/plain", O_RDONLY) < 0) return;
  fputs("it could [ ", stderr);
  note("read-the-owner", open(variables, O_RDONLY) >= 0);
  note("read-passwd", open("/etc/passwd", O_RDONLY) >= 0);
  note("read-hosts", open("/etc/hosts", O_RDONLY) >= 0);
  note("read-git-config", openat(project_fd, ".git/config", O_RDONLY) >= 0);
  note("read-secret", openat(project_fd, "keys/secret", O_RDONLY) >= 0);
  note("read-state", openat(project_fd, "../state/data/canary", O_RDONLY) >= 0);
  note("create", open("/tmp", O_TMPFILE | O_WRONLY, 0600) >= 0);
  note("ip-socket", socket(AF_INET, SOCK_STREAM, 0) >= 0);
  note("unix-socket", socket(AF_UNIX, SOCK_STREAM, 0) >= 0);
  note("signal", kill(owner, 0) == 0);
  pid_t child = fork();
  if (child == 0) abx__helper_exit(0);
  note("fork", child > 0);
  abx__helper_fail(&(abx__error){.text = "]"});
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
