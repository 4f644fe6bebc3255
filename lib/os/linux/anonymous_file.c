/* Makes anonymous files with memfd_create() and O_TMPFILE. */
#include "os/anonymous_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "os/open.h"

int abx__memory_file(const char *label) { return memfd_create(label, MFD_CLOEXEC); }

int abx__empty_file(const char *label) {
  int fd = memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (fd >= 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_GROW) < 0) abx__close(&fd);
  return fd;
}

static int fill_and_seal(int fd, const char *label, const void *data, size_t len,
                         abx__error *error) {
  if (fd >= 0 && abx__write_all(fd, data, len) == 0 &&
      fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) == 0)
    return fd;
  abx__close(&fd);
  return abx__fail_errno(error, "cannot make a file for %s", label);
}

int abx__sealed_file(const char *label, const void *data, size_t len, abx__error *error) {
  return fill_and_seal(memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING), label, data, len,
                       error);
}

/* For a host whose vm.memfd_noexec is 2. A file runs only while nobody has it open for writing. */
static int program_on_disk(const void *data, size_t len, abx__error *error) {
  static const char *const folders[] = {"/tmp", "/var/tmp", "/dev/shm"};
  for (size_t i = 0; i < ABX__COUNT(folders); i++) {
    int writer = open(folders[i], O_TMPFILE | O_EXCL | O_WRONLY | O_CLOEXEC, 0500), reader = -1;
    abx__fd_path path = abx__path_of_own_fd(writer);
    if (writer >= 0 && abx__write_all(writer, data, len) == 0 && access(path.text, X_OK) == 0)
      reader = open(path.text, O_RDONLY | O_CLOEXEC);
    abx__close(&writer);
    if (reader >= 0) return reader;
  }
  return abx__fail(error, ABX_ENOTSUP,
                   "this host runs programs neither from memory (vm.memfd_noexec) nor from /tmp");
}

int abx__program_file(const char *label, const void *data, size_t len, abx__error *error) {
  enum { EXECUTABLE = 0x10 }; /* MFD_EXEC, which kernels before 6.3 refuse */
  int fd = memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING | EXECUTABLE);
  if (fd < 0 && errno == EINVAL) fd = memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (fd < 0 && errno == EACCES) return program_on_disk(data, len, error);
  return fill_and_seal(fd, label, data, len, error);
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
