/* Implements the blocking helpers for files, folders and locks. */
#include "core/fs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/text.h"

int abx__path(char out[PATH_MAX], abx__error *error, const char *format, ...) {
  va_list args;
  va_start(args, format);
  int len = vsnprintf(out, PATH_MAX, format, args);
  va_end(args);
  if (len >= 0 && len < PATH_MAX) return 0;
  return abx__fail(error, ABX_ELIMIT, "the path is too long: %s", ABX__SHOWN(out));
}

bool abx__path_within(const char *path, const char *folder) {
  size_t len = strlen(folder);
  while (len && folder[len - 1] == '/') len--;
  return strncmp(path, folder, len) == 0 && (path[len] == '/' || path[len] == 0);
}

static bool find_in(const char *folders, const char *name, bool (*may_use)(const char *),
                    char out[PATH_MAX]) {
  while (folders && *folders) {
    size_t len = strcspn(folders, ":");
    struct stat status;
    if (folders[0] == '/' && abx__path(out, NULL, "%.*s/%s", (int)len, folders, name) == 0 &&
        stat(out, &status) == 0 && S_ISREG(status.st_mode) && access(out, X_OK) == 0 &&
        (!may_use || may_use(out)))
      return true;
    folders += len + (folders[len] == ':');
  }
  return false;
}

bool abx__search_path(const char *name, bool (*may_use)(const char *path), char out[PATH_MAX]) {
  const char *folders = getenv("PATH");
  return find_in(folders ? folders : "/usr/local/bin:/usr/bin:/bin", name, may_use, out) ||
         find_in("/usr/local/sbin:/usr/sbin:/sbin", name, may_use, out);
}

int abx__write_all(int fd, const void *data, size_t len) {
  bool is_socket = true;
  for (size_t done = 0; done < len;) {
    const char *rest = (const char *)data + done;
    ssize_t count =
        is_socket ? send(fd, rest, len - done, MSG_NOSIGNAL) : write(fd, rest, len - done);
    if (count >= 0)
      done += (size_t)count;
    else if (errno == ENOTSOCK && is_socket)
      is_socket = false;
    else if (errno != EINTR)
      return -1;
  }
  return 0;
}

ssize_t abx__read_full(int fd, void *data, size_t len) {
  size_t done = 0;
  while (done < len) {
    ssize_t count = read(fd, (char *)data + done, len - done);
    if (count == 0) break;
    if (count > 0)
      done += (size_t)count;
    else if (errno != EINTR)
      return -1;
  }
  return (ssize_t)done;
}

void abx__close(int *fd) {
  int number = errno;
  if (*fd >= 0) close(*fd);
  *fd = -1;
  errno = number;
}

int abx__read_file(const char *path, abx__buf *out, abx__error *error) {
  int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
  if (fd < 0) return abx__fail_errno(error, "cannot read %s", ABX__SHOWN(path));
  size_t max = out->max ? out->max : ABX__BUF_DEFAULT_MAX;
  uint8_t chunk[32768];
  int rc = 0;
  for (ssize_t count = sizeof chunk; rc == 0 && count == (ssize_t)sizeof chunk;) {
    count = abx__read_full(fd, chunk, sizeof chunk);
    if (count < 0) {
      rc = abx__fail_errno(error, "cannot read %s", ABX__SHOWN(path));
    } else if (out->len + (size_t)count > max) {
      rc = abx__fail(error, ABX_ELIMIT, "%s is larger than %s", ABX__SHOWN(path),
                     ABX__SIZE_TEXT(max));
    } else {
      abx__buf_add(out, chunk, (size_t)count);
      if (out->bad) rc = abx__fail_memory(error);
    }
  }
  close(fd);
  return rc;
}

static int sync_parent(const char *path) {
  char folder[PATH_MAX] = ".";
  const char *slash = strrchr(path, '/');
  if (slash) snprintf(folder, sizeof folder, "%.*s", (int)(slash - path + 1), path);
  int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  int rc = fd < 0 ? -1 : fsync(fd);
  abx__close(&fd);
  return rc;
}

int abx__write_file(const char *path, const void *data, size_t len, bool durable,
                    abx__error *error) {
  char draft[PATH_MAX];
  ABX__TRY(abx__path(draft, error, "%s.tmpXXXXXX", path));
  int fd = mkostemp(draft, O_CLOEXEC);
  if (fd < 0) return abx__fail_errno(error, "cannot write %s", ABX__SHOWN(path));
  int rc = 0;
  if (abx__write_all(fd, data, len) < 0 || (durable && fsync(fd) < 0) || rename(draft, path) < 0 ||
      (durable && sync_parent(path) < 0)) {
    rc = abx__fail_errno(error, "cannot write %s", ABX__SHOWN(path));
    unlink(draft);
  }
  close(fd);
  return rc;
}

int abx__make_folders(const char *path, mode_t mode, abx__error *error) {
  if (mkdir(path, mode) == 0 || errno == EEXIST) return 0;
  char partial[PATH_MAX];
  ABX__TRY(abx__path(partial, error, "%s/", path));
  for (char *slash = partial; (slash = strchr(slash + 1, '/'));) {
    *slash = 0;
    if (mkdir(partial, mode) < 0 && errno != EEXIST)
      return abx__fail_errno(error, "cannot make the folder %s", ABX__SHOWN(partial));
    *slash = '/';
  }
  return 0;
}

static int remove_at(int parent, const char *name) {
  if (unlinkat(parent, name, 0) == 0 || errno == ENOENT) return 0;
  if (errno != EISDIR) return -1;
  (void)!fchmodat(parent, name, 0700, AT_SYMLINK_NOFOLLOW); /* if it matters, what follows fails */
  int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  DIR *folder = fd < 0 ? NULL : fdopendir(fd);
  if (!folder) {
    abx__close(&fd);
    return errno == ENOENT ? 0 : -1;
  }
  int number = 0;
  for (struct dirent *entry; (entry = readdir(folder));) {
    bool is_dots = strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0;
    if (!is_dots && remove_at(fd, entry->d_name) < 0) number = errno;
  }
  closedir(folder);
  errno = number;
  return !number && (unlinkat(parent, name, AT_REMOVEDIR) == 0 || errno == ENOENT) ? 0 : -1;
}

int abx__remove_tree(const char *path, abx__error *error) {
  if (remove_at(AT_FDCWD, path) == 0) return 0;
  return abx__fail_errno(error, "cannot remove %s", ABX__SHOWN(path));
}

bool abx__is_zero(const void *data, size_t len) {
  const uint8_t *bytes = data;
  return !len || (!bytes[0] && !memcmp(bytes, bytes + 1, len - 1));
}

uint64_t abx__data_size(const struct stat *status) {
  return ABX__MIN((uint64_t)status->st_size, (uint64_t)status->st_blocks * 512);
}

uint64_t abx__hole_savings(uint64_t at, uint64_t len) {
  uint64_t to_block = -at % ABX__HOLE_BLOCK;
  return len > to_block ? (len - to_block) / ABX__HOLE_BLOCK * ABX__HOLE_BLOCK : 0;
}

int abx__write_part(int fd, const void *data, size_t len) {
  if (data) return abx__write_all(fd, data, len);
  off_t end = lseek(fd, (off_t)len, SEEK_CUR);
  return end < 0 ? -1 : ftruncate(fd, end);
}

int abx__file_sink_write(void *sink, const void *data, size_t len, abx__error *error) {
  const abx__file_sink *file = sink;
  return abx__write_part(file->fd, data, len) < 0 ? abx__fail_errno(error, "%s", file->failure) : 0;
}

uint64_t abx__find_hole(int fd, uint64_t at, uint64_t end, uint64_t *data_end) {
  *data_end = end;
  off_t position = end - at > ABX__HOLE_BLOCK ? lseek(fd, 0, SEEK_CUR) : -1;
  if (position < 0) return 0;
  struct stat status;
  off_t data = lseek(fd, (off_t)at, SEEK_DATA);
  off_t next_hole = data < 0 ? -1 : lseek(fd, data, SEEK_HOLE);
  if (data < 0 && errno == ENXIO && fstat(fd, &status) == 0) {
    /* Looking again rules out data that was appended just before the size was read. */
    data = lseek(fd, (off_t)at, SEEK_DATA) < 0 && errno == ENXIO ? status.st_size : -1;
  }
  lseek(fd, position, SEEK_SET);
  if (next_hole > data) *data_end = ABX__MIN((uint64_t)next_hole, end);
  return data > (off_t)at ? ABX__MIN((uint64_t)data, end) - at : 0;
}

bool abx__reads_as_zeros(int fd, uint64_t at, uint64_t len) {
  uint8_t found[16 * ABX__HOLE_BLOCK];
  for (uint64_t end = at + len, data_end; at < end;) {
    at += abx__find_hole(fd, at, end, &data_end);
    size_t part = ABX__MIN(data_end - at, sizeof found);
    if (pread(fd, found, part, (off_t)at) != (ssize_t)part || !abx__is_zero(found, part))
      return false;
    at += part;
  }
  return true;
}

int abx__write_sparse(int fd, const uint8_t *data, size_t len, off_t offset, size_t block) {
  for (size_t start = 0, end = 0; start < len; start = end += block) {
    while (end < len && !abx__is_zero(data + end, ABX__MIN(len - end, block))) end += block;
    if (end > start && (lseek(fd, offset + (off_t)start, SEEK_SET) < 0 ||
                        abx__write_all(fd, data + start, ABX__MIN(end, len) - start) < 0))
      return -1;
  }
  return 0;
}

int abx__lock(const char *path, bool wait, abx__error *error) {
  int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (fd < 0) return abx__fail_errno(error, "cannot open %s", ABX__SHOWN(path));
  while (flock(fd, LOCK_EX | (wait ? 0 : LOCK_NB)) < 0) {
    if (errno == EINTR) continue;
    abx__close(&fd);
    if (errno != EWOULDBLOCK) return abx__fail_errno(error, "cannot lock %s", ABX__SHOWN(path));
    return abx__fail(error, ABX_EBUSY, "%s is in use", ABX__SHOWN(path));
  }
  return fd;
}

int abx__random(void *out, size_t len, abx__error *error) {
  enum { MOST_AT_ONCE = 256 };
  for (size_t done = 0; done < len; done += MOST_AT_ONCE) {
    if (getentropy((char *)out + done, ABX__MIN(len - done, (size_t)MOST_AT_ONCE)) < 0)
      return abx__fail_errno(error, "cannot get random bytes");
  }
  return 0;
}
