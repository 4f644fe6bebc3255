/* Marks the files that the host has put in the guest, by a modification time that no archive or
 * clock gives. A write takes the mark away. */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <sys/stat.h>

enum { GUEST_HOST_FILE_NANOSECONDS = 271828183 };

static inline int guest_mark_host_file(int folder, const char *name) {
  const struct timespec times[2] = {{0}, {.tv_nsec = GUEST_HOST_FILE_NANOSECONDS}};
  return utimensat(folder, name, times, AT_SYMLINK_NOFOLLOW);
}

static inline bool guest_is_host_file(const struct stat *status) {
  return status->st_mtim.tv_sec == 0 && status->st_mtim.tv_nsec == GUEST_HOST_FILE_NANOSECONDS;
}
