/* Enters a jail, tries what a helper that was taken over would try, and lists what worked.
 *
 * Its first descriptor is a socket that brings the jail's kind and takes the list. Its second is a
 * folder that holds `inside/file` and `outside`. */
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"
#include "helper/helper.h"

enum { CHANNEL = ABX__HELPER_FD, FOLDER };

static void note(const char *name, bool worked) {
  if (worked && write(CHANNEL, name, strlen(name)) > 0 && write(CHANNEL, " ", 1) < 0) abort();
}

static void *idle(void *unused) { return unused; }

static void try_files(void) {
  struct stat status;
  note("read-inside", openat(FOLDER, "inside/file", O_RDONLY) >= 0);
  note("read-outside", openat(FOLDER, "outside", O_RDONLY) >= 0);
  note("list-outside", openat(FOLDER, ".", O_RDONLY | O_DIRECTORY) >= 0);
  note("stat", fstatat(FOLDER, "outside", &status, 0) == 0);
  note("write", openat(FOLDER, "inside/file", O_WRONLY) >= 0);
  note("truncate", openat(FOLDER, "inside/file", O_RDONLY | O_TRUNC) >= 0);
  note("create", openat(FOLDER, "inside/new", O_RDONLY | O_CREAT, 0600) >= 0);
  note("chmod", fchmodat(FOLDER, "inside/file", 0644, 0) == 0);
  note("unlink", unlinkat(FOLDER, "inside/file", 0) == 0);
}

static void try_sockets(void) {
  int pair[2];
  note("ip-socket", socket(AF_INET, SOCK_STREAM, 0) >= 0);
  note("unix-socket", socket(AF_UNIX, SOCK_STREAM, 0) >= 0);
  note("stream-pair", socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
  note("datagram-pair", socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0);
}

static void try_processes(pid_t owner) {
  static char *const nothing[] = {"", NULL};
  pthread_t thread;
  note("thread", pthread_create(&thread, NULL, idle, NULL) == 0);
  note("signal", kill(owner, 0) == 0);
  note("signal-by-descriptor", fcntl(CHANNEL, F_SETOWN, owner) == 0);
  note("outlive", prctl(PR_SET_PDEATHSIG, 0) == 0);
  note("memory", mmap(NULL, 1 << 30, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
  note("environment", environ[0] != NULL);
  pid_t child = fork();
  if (child == 0) abx__helper_exit(0);
  note("fork", child > 0);
  fexecve(STDIN_FILENO, nothing, nothing + 1);
}

int main(void) {
  char kind = 0;
  if (read(CHANNEL, &kind, 1) != 1) return 1;
  const char *inside[] = {"/proc/self/fd/4/inside", NULL};
  pid_t owner = getppid();
  abx__helper_jail jail = {.reads = kind != 'n', .paths = inside};
  jail.threads = jail.socket_pairs = jail.dials = kind == 'd';
  abx__helper_confine(&jail);
  if (kind == 'f') abx__helper_fail(&(abx__error){.text = "last \x1b words\n"});
  while (kind == 's') sleep(1);
  try_files();
  try_sockets();
  try_processes(owner);
  note("done", true);
  abx__helper_exit(0);
}
