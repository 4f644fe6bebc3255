/* Enters a jail, tries what a helper that was taken over would try, and lists what worked.
 *
 * Its first descriptor is a socket that brings the jail's kind and takes the list. Its second is a
 * folder that holds `inside/file` and `outside`. */
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"
#include "helper/helper.h"

enum { CHANNEL = ABX__HELPER_FD, FOLDER, WATCHABLE = 32, PIECE = 64 << 20 };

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
  note("other-family", socketpair(AF_INET, SOCK_STREAM, 0, pair) == 0 || errno != EPERM);
  note("other-protocol", socket(AF_INET, SOCK_STREAM, IPPROTO_UDP) >= 0 || errno != EPERM);
  note("roots-powers", setsockopt(CHANNEL, SOL_SOCKET, SO_SNDBUFFORCE, &(int){1 << 16}, 4) == 0);
}

static bool can_map(size_t size, int flags) {
  return mmap(NULL, size, PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
}

/* No page is touched, so none of this uses memory. */
static bool can_set_memory_aside(void) {
  for (int i = 0; i < 16; i++) {
    void *piece = mmap(NULL, PIECE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (piece == MAP_FAILED || mprotect(piece, PIECE, PROT_READ) < 0) return false;
  }
  return true;
}

static void try_memory(void) {
  note("memory", can_map(1 << 30, MAP_PRIVATE));
  note("shared-memory", can_map(4096, MAP_SHARED));
  note("stack-memory", can_map(1 << 30, MAP_PRIVATE | MAP_GROWSDOWN));
  note("read-only-memory", can_set_memory_aside());
}

static bool can_watch(int set, int fd) {
  return epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0;
}

static void try_watches(int set) {
  note("poll-set", epoll_create1(0) >= 0);
  note("watch", can_watch(set, CHANNEL));
  note("copy", abx__helper_copy(CHANNEL) >= 0);
  note("watch-twice", can_watch(set, dup(CHANNEL)) || can_watch(set, abx__helper_copy(CHANNEL)) ||
                          can_watch(set, fcntl(CHANNEL, F_DUPFD_CLOEXEC, 0)));
}

static void try_processes(pid_t owner) {
  static char *const nothing[] = {"", NULL};
  pthread_t thread;
  note("thread", pthread_create(&thread, NULL, idle, NULL) == 0);
  note("signal", kill(owner, 0) == 0);
  note("signal-by-descriptor", fcntl(CHANNEL, F_SETOWN, owner) == 0);
  note("outlive", prctl(PR_SET_PDEATHSIG, 0) == 0);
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
  abx__helper_jail jail = {.reads = kind != 'n' && kind != 'p', .paths = inside};
  if (kind == 'p') jail.watchable = WATCHABLE;
  jail.threads = jail.socket_pairs = jail.dials = kind == 'd';
  abx__helper_confine(&jail);
  int set = epoll_create1(0);
  if (jail.watchable) abx__helper_seal();
  if (kind == 'f') abx__helper_fail(&(abx__error){.text = "last \x1b words\n"});
  while (kind == 's') sleep(1);
  try_files();
  try_sockets();
  try_watches(set);
  try_processes(owner);
  try_memory();
  note("done", true);
  abx__helper_exit(0);
}
