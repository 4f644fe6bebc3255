/* Opens files so that no link leads elsewhere, tells what was opened, and names a descriptor by a
 * path. */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

/* For open(): the descriptor only stands for the file, so it needs no right to read it. */
#define ABX__O_HANDLE O_PATH

/* As open() with O_CLOEXEC, but a link in any component is ELOOP, even one that appears meanwhile.
 * With ABX__O_HANDLE, a link in the last one is itself opened. */
int abx__open_without_links(const char *path, int flags);

typedef struct abx__file_status {
  uint32_t mode, links;
  uint64_t device, inode, size;
  uint64_t born_ns; /* 0 where the file system does not say */
  struct timespec mtime, ctime;
  bool is_mount_root;
} abx__file_status;

/* Follows no link and triggers no automount. An empty `name` means `folder` itself, which may then
 * be any file. Returns 0, or -1 with errno. */
int abx__file_status_at(int folder, const char *name, abx__file_status *out);
/* Whether it only looks like a plain file, and holds the host's processes, memory or environment.
 */
bool abx__is_kernel_interface(int fd);

/* Any process finds its own descriptors here, by number. */
#define ABX__FD_FOLDER "/proc/self/fd"

typedef struct abx__fd_path {
  char text[40];
} abx__fd_path;

/* A path for the descriptor `number` of whichever process opens it. */
abx__fd_path abx__path_of_fd(size_t number);
/* The same for this process alone. It also works once the main thread has ended. */
abx__fd_path abx__path_of_own_fd(int fd);
