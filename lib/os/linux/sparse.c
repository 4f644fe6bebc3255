/* Makes holes with fallocate(), and copies with copy_file_range(), which may share blocks. */
#include "os/sparse.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "core/text.h"
#include "core/tree.h"

void abx__punch_hole(int fd, uint64_t at, uint64_t len) {
  (void)!fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)at, (off_t)len);
}

static int copy_range(int from, int to, off_t at, off_t end) {
  while (at < end) {
    off_t from_at = at, to_at = at;
    ssize_t count = copy_file_range(from, &from_at, to, &to_at, (size_t)(end - at), 0);
    if (count < 0) { /* as between two file systems; a real error recurs here */
      char chunk[65536];
      count = pread(from, chunk, ABX__MIN(sizeof chunk, (size_t)(end - at)), at);
      if (count > 0) count = pwrite(to, chunk, (size_t)count, at);
    }
    if (count <= 0) return (int)count;
    at += count;
  }
  return 0;
}

static int copy_data(int from, int to) {
  off_t size = lseek(from, 0, SEEK_END);
  if (size < 0 || ftruncate(to, size) < 0) return -1;
  for (off_t end = 0; end < size;) {
    off_t start = lseek(from, end, SEEK_DATA);
    if (start < 0) return errno == ENXIO ? 0 : -1;
    end = lseek(from, start, SEEK_HOLE);
    if (end < 0 || copy_range(from, to, start, end) < 0) return -1;
  }
  return 0;
}

int abx__copy_sparse(const char *from, const char *to, abx__error *error) {
  int source = open(from, O_RDONLY | O_CLOEXEC);
  int target = source < 0 ? -1 : open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  int rc = 0;
  if (target < 0 || copy_data(source, target) < 0) {
    rc = abx__fail_errno(error, "cannot copy %s to %s", ABX__SHOWN(from), ABX__SHOWN(to));
    if (target >= 0) unlink(to);
  }
  abx__close(&source);
  abx__close(&target);
  return rc;
}

static int copy_file(const char *from, const char *to, abx__error *error) {
  if (access(to, F_OK) == 0) return 0;
  int rc = abx__copy_sparse(from, to, error);
  return rc == ABX_ENOENT && access(from, F_OK) != 0 ? 0 : rc;
}

static int copy_entry(void *user, const char *path, bool is_folder, abx__error *error) {
  const char *const *tops = (const char *const *)user;
  char from[PATH_MAX], to[PATH_MAX];
  ABX__TRY(abx__path(from, error, "%s/%s", tops[0], path));
  ABX__TRY(abx__path(to, error, "%s/%s", tops[1], path));
  return is_folder ? abx__make_folders(to, 0700, error) : copy_file(from, to, error);
}

int abx__tree_copy(const char *from, const char *to, abx__error *error) {
  struct stat status;
  if (stat(from, &status) < 0 || !S_ISDIR(status.st_mode)) return copy_file(from, to, error);
  ABX__TRY(abx__make_folders(to, 0700, error));
  const char *tops[] = {from, to};
  return abx__tree_walk(from, copy_entry, (void *)tops, error);
}
