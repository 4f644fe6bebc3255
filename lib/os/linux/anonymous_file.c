/* Makes anonymous files with memfd_create() and O_TMPFILE. */
#include "os/anonymous_file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"

int abx__memory_file(const char *label) { return memfd_create(label, MFD_CLOEXEC); }

int abx__empty_file(const char *label) {
  int fd = memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (fd >= 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_GROW) < 0) abx__close(&fd);
  return fd;
}

int abx__scratch_file(const char *folder, abx__error *error) {
  int fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
  if (fd >= 0) return fd;
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/scratch-XXXXXX", folder));
  fd = mkostemp(path, O_CLOEXEC);
  if (fd < 0) return abx__fail_errno(error, "cannot make a file in %s", ABX__SHOWN(folder));
  unlink(path);
  return fd;
}
