/* Implements the "read" and "write" services, which transfer single files. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "guest/guest.h"
#include "wire/transfer.h"

/* Becomes the request's user and makes its path absolute. */
static int enter(abx__cur request, char path[PATH_MAX], mode_t *mode, bool *sparse,
                 abx__error *error) {
  const char *user = abx__cur_string(&request);
  const char *cwd = abx__cur_string(&request);
  const char *given = abx__cur_string(&request);
  *mode = abx__cur_u32(&request);
  *sparse = abx__cur_u8(&request);
  clearenv();
  ABX__TRY(guest_become(user, error));
  if (abx__starts_with(given, "~/"))
    return abx__path(path, error, "%s%s", getenv("HOME"), given + 1);
  if (given[0] == '/') return abx__path(path, error, "%s", given);
  return abx__path(path, error, "%s/%s", cwd, given);
}

static int copy(int from, int to) {
  static char chunk[128 * 1024];
  for (;;) {
    ssize_t count = read(from, chunk, sizeof chunk);
    if (count <= 0) return (int)count;
    if (abx__write_all(to, chunk, (size_t)count) < 0) return -1;
  }
}

static int send_records(int from, int to) {
  abx__transfer channel = {.fd = to};
  if (abx__transfer_send_file(&channel, from, INT64_MAX) < 0) return -1;
  abx__transfer_send(&channel, ABX__FILES_END, NULL, 0);
  return abx__transfer_flush(&channel, NULL) < 0 ? -1 : 0;
}

static int write_records(int from, int to) {
  abx__transfer channel = {.fd = from};
  abx__cur part;
  int kind;
  while (abx__transfer_is_part(kind = abx__transfer_receive(&channel, &part, NULL), &part))
    if (abx__write_part(to, part.at, part.left) < 0) return -1;
  /* Only the end of the input tells that the write was not cancelled. */
  if (kind == ABX__FILES_END && abx__transfer_receive(&channel, &part, NULL) == ABX_ESTALE)
    return 0;
  errno = EBADMSG;
  return -1;
}

static int read_file(abx__cur request, int fd, abx__error *error) {
  char path[PATH_MAX];
  mode_t mode;
  bool sparse;
  struct stat status;
  ABX__TRY(enter(request, path, &mode, &sparse, error));
  int file = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
  if (file < 0 || fstat(file, &status) < 0) return abx__fail_errno(error, "cannot read %s", path);
  if (!S_ISREG(status.st_mode))
    return abx__fail(error, ABX_EINVAL, "%s is not a regular file", path);
  return (sparse ? send_records : copy)(file, fd) < 0
             ? abx__fail_errno(error, "cannot read %s", path)
             : 0;
}

/* The content goes to a file with no name, so a write that is cut short leaves nothing. Where the
 * file system cannot do that (overlayfs before Linux 6.10), it leaves a hidden draft. */
static int write_file(abx__cur request, int fd, abx__error *error) {
  char given[PATH_MAX], path[PATH_MAX], folder[PATH_MAX], draft[PATH_MAX], unnamed[64];
  mode_t mode;
  bool sparse;
  struct stat old;
  ABX__TRY(enter(request, given, &mode, &sparse, error));
  if (!realpath(given, path)) memcpy(path, given, sizeof path);
  bool exists = stat(path, &old) == 0;
  if (exists && !S_ISREG(old.st_mode))
    return abx__fail(error, ABX_EINVAL, "%s is not a regular file", path);
  if (!mode) mode = exists ? old.st_mode & 07777 : 0644;
  ABX__TRY(abx__path(folder, error, "%.*s", (int)(strrchr(path, '/') - path + 1), path));
  ABX__TRY(abx__path(draft, error, "%s.agentbox-%d", folder, getpid()));
  ABX__TRY(abx__make_folders(folder, 0755, error));

  int file = open(folder, O_TMPFILE | O_WRONLY, 0600);
  bool has_name = file < 0 && errno == EOPNOTSUPP;
  if (has_name) file = open(draft, O_WRONLY | O_CREAT | O_EXCL, 0600);
  snprintf(unnamed, sizeof unnamed, "/proc/self/fd/%d", file);
  if (file < 0 || (sparse ? write_records : copy)(fd, file) < 0 ||
      (exists && geteuid() == 0 && fchown(file, old.st_uid, old.st_gid) < 0) ||
      fchmod(file, mode) < 0 ||
      (!has_name && linkat(AT_FDCWD, unnamed, AT_FDCWD, draft, AT_SYMLINK_FOLLOW) < 0) ||
      rename(draft, path) < 0) {
    int rc = abx__fail_errno(error, "cannot write %s", path);
    unlink(draft);
    return rc;
  }
  return 0;
}

GUEST_SERVICE(read, .name = "read", .run = read_file);
GUEST_SERVICE(write, .name = "write", .run = write_file);
