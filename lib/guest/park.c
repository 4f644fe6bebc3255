/* Implements the services that run before and after a capture of the VM; see wire/park.h. */
#include <dirent.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/fs.h"
#include "guest/guest.h"
#include "wire/network.h"

static void set_frozen(abx__stream *stream, const char *value) {
  mkdir(GUEST_COMMAND_GROUPS, 0755);
  int fd = open(GUEST_COMMAND_GROUPS "/cgroup.freeze", O_WRONLY | O_CLOEXEC);
  abx__error error;
  bool done = fd >= 0 && write(fd, value, 1) == 1;
  if (!done) abx__fail_errno(&error, "cannot hold the box's commands still");
  abx__close(&fd);
  abx__stream_close(stream, done ? NULL : &error);
}

static void open_freeze(abx__stream *stream, abx__cur request) {
  (void)request;
  set_frozen(stream, "1");
}

static void open_thaw(abx__stream *stream, abx__cur request) {
  (void)request;
  set_frozen(stream, "0");
}

static void open_park(abx__stream *stream, abx__cur request) {
  (void)request;
  guest_park(stream);
}

GUEST_SERVICE(freeze, .name = "freeze", .open = open_freeze);
GUEST_SERVICE(thaw, .name = "thaw", .open = open_thaw);
GUEST_SERVICE(park, .name = "park", .open = open_park);

/* ---- A copy's connections to the outside ended with the old host. A program that only waits for
 * data would never learn of that, so each is reset. ---- */

typedef union address {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
} address;

static bool is_of_eth0(const address *end) {
  if (end->any.sa_family == AF_INET) return end->v4.sin_addr.s_addr == htonl(ABX__GUEST_ADDRESS);
  return IN6_IS_ADDR_V4MAPPED(&end->v6.sin6_addr) &&
         end->v6.sin6_addr.s6_addr32[3] == htonl(ABX__GUEST_ADDRESS);
}

static bool leads_outside(int fd) {
  address own = {0}, peer = {0};
  int protocol = 0;
  return getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof protocol}) == 0 &&
         protocol == IPPROTO_TCP && getsockname(fd, &own.any, &(socklen_t){sizeof own}) == 0 &&
         getpeername(fd, &peer.any, &(socklen_t){sizeof peer}) == 0 && is_of_eth0(&own) &&
         !is_of_eth0(&peer);
}

static void reset_connections_of(long pid) {
  char path[48], target[sizeof "socket:"];
  snprintf(path, sizeof path, "/proc/%ld/fd", pid);
  DIR *descriptors = opendir(path);
  int process = descriptors ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
  for (const struct dirent *entry; process >= 0 && (entry = readdir(descriptors));) {
    if (readlinkat(dirfd(descriptors), entry->d_name, target, sizeof target) != sizeof target ||
        memcmp(target, "socket:[", sizeof target) != 0)
      continue;
    int fd = (int)syscall(SYS_pidfd_getfd, process, strtol(entry->d_name, NULL, 10), 0);
    if (fd >= 0 && leads_outside(fd) &&
        connect(fd, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr)) < 0)
      shutdown(fd, SHUT_RDWR);
    abx__close(&fd);
  }
  abx__close(&process);
  if (descriptors) closedir(descriptors);
}

static int reset_connections(abx__cur request, int fd, abx__error *error) {
  (void)request, (void)fd, (void)error;
  DIR *processes = opendir("/proc");
  for (const struct dirent *entry; processes && (entry = readdir(processes));) {
    long pid = strtol(entry->d_name, NULL, 10);
    if (pid > 1) reset_connections_of(pid);
  }
  if (processes) closedir(processes);
  return 0;
}

GUEST_SERVICE(disconnect, .name = "disconnect", .run = reset_connections);
