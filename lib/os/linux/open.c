/* Opens and describes files with openat2(), statx() and /proc. */
#include "os/open.h"

#include <errno.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "core/fs.h"

/* For a jail that refuses openat2(). `path` is absolute. */
static int open_by_steps(const char *path, int flags) {
  char name[NAME_MAX + 2];
  int fd = open("/", (path[1] ? O_PATH : flags) | O_CLOEXEC);
  while (fd >= 0 && *(path += strspn(path, "/"))) {
    int len = (int)strcspn(path, "/"), folder = fd;
    snprintf(name, sizeof name, "%.*s", len, path);
    path += len;
    fd = openat(folder, name, (*path ? O_PATH | O_DIRECTORY : flags) | O_NOFOLLOW | O_CLOEXEC);
    abx__close(&folder);
  }
  return fd;
}

int abx__open_without_links(const char *path, int flags) {
  struct open_how how = {.flags = (unsigned)(flags | O_NOFOLLOW | O_CLOEXEC),
                         .resolve = RESOLVE_NO_SYMLINKS};
  int fd = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
  return fd < 0 && errno == ENOSYS && *path == '/' ? open_by_steps(path, flags) : fd;
}

int abx__file_status_at(int folder, const char *name, abx__file_status *out) {
  int flags = AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | (*name ? 0 : AT_EMPTY_PATH);
  struct statx info;
  if (statx(folder, name, flags, STATX_BASIC_STATS | STATX_BTIME, &info) != 0) return -1;
  *out = (abx__file_status){
      .mode = info.stx_mode,
      .links = info.stx_nlink,
      .device = makedev(info.stx_dev_major, info.stx_dev_minor),
      .inode = info.stx_ino,
      .size = info.stx_size,
      .mtime = {info.stx_mtime.tv_sec, info.stx_mtime.tv_nsec},
      .ctime = {info.stx_ctime.tv_sec, info.stx_ctime.tv_nsec},
      .is_mount_root = info.stx_attributes & STATX_ATTR_MOUNT_ROOT,
  };
  if (info.stx_mask & STATX_BTIME)
    out->born_ns = (uint64_t)info.stx_btime.tv_sec * 1000000000U + info.stx_btime.tv_nsec;
  return 0;
}

bool abx__is_kernel_interface(int fd) {
  static const unsigned long types[] = {
      PROC_SUPER_MAGIC, SYSFS_MAGIC,   CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC,
      DEBUGFS_MAGIC,    TRACEFS_MAGIC, SECURITYFS_MAGIC,   EFIVARFS_MAGIC,
      PSTOREFS_MAGIC,   BPF_FS_MAGIC,  DEVPTS_SUPER_MAGIC, NSFS_MAGIC,
  };
  struct statfs system;
  if (fstatfs(fd, &system) != 0) return true;
  for (size_t i = 0; i < ABX__COUNT(types); i++)
    if ((unsigned long)system.f_type == types[i]) return true;
  return false;
}

abx__fd_path abx__path_of_fd(size_t number) {
  abx__fd_path path;
  snprintf(path.text, sizeof path.text, ABX__FD_FOLDER "/%u", (unsigned)number);
  return path;
}

abx__fd_path abx__path_of_own_fd(int fd) {
  abx__fd_path path;
  snprintf(path.text, sizeof path.text, "/proc/thread-self/fd/%d", fd);
  return path;
}
