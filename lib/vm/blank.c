/* Saves and restores the content of a blank disk that a template has mounted. */
#include "vm/blank.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"

enum { RUN_SIZE = 64 * 1024 };

int abx__blank_read(int disk, abx__buf *out, abx__error *error) {
  uint8_t run[RUN_SIZE];
  for (off_t at = 0; (at = lseek(disk, at, SEEK_DATA)) >= 0;) {
    off_t hole = lseek(disk, at, SEEK_HOLE);
    ssize_t got = hole < 0 ? -1 : pread(disk, run, ABX__MIN(sizeof run, (size_t)(hole - at)), at);
    if (got <= 0) return abx__fail_errno(error, "cannot read the template's disk");
    if (run[0] || memcmp(run, run + 1, (size_t)got - 1) != 0) {
      abx__buf_u64(out, (uint64_t)at);
      abx__buf_blob(out, run, (size_t)got);
    }
    at += got;
  }
  if (errno != ENXIO) return abx__fail_errno(error, "cannot read the template's disk");
  return out->bad ? abx__fail_memory(error) : 0;
}

static bool write_runs(int fd, const abx__buf *runs) {
  for (abx__cur rest = abx__cur_of(runs->data, runs->len); rest.left && !rest.bad;) {
    off_t at = (off_t)abx__cur_u64(&rest);
    abx__cur run = abx__cur_blob(&rest);
    if (lseek(fd, at, SEEK_SET) < 0 || abx__write_all(fd, run.at, run.left) < 0) return false;
  }
  return true;
}

int abx__blank_write(const char *path, uint64_t size, const abx__buf *runs, abx__error *error) {
  char draft[PATH_MAX];
  ABX__TRY(abx__path(draft, error, "%s.new", path));
  int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
  bool written = fd >= 0 && ftruncate(fd, (off_t)size) == 0 && write_runs(fd, runs) &&
                 rename(draft, path) == 0;
  int rc = written ? 0 : abx__fail_errno(error, "cannot write %s", ABX__SHOWN(path));
  if (!written) unlink(draft);
  abx__close(&fd);
  return rc;
}
