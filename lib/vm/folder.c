/* Creates and removes the working folder of a VMM. */
#include "vm/folder.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/shortage.h"
#include "core/text.h"
#include "os/open.h"

static int make(char path[PATH_MAX], const char *parent, abx__error *error) {
  const char *temporary = getenv("TMPDIR");
  if (parent) {
    ABX__TRY(abx__path(path, error, "%s/vmm", parent));
    ABX__TRY(abx__remove_tree(path, error)); /* that of an owner that was killed */
    if (mkdir(path, 0700) == 0) return 0;
  } else {
    ABX__TRY(abx__path(path, error, "%s/agentbox-XXXXXX",
                       temporary && *temporary == '/' ? temporary : "/tmp"));
    if (mkdtemp(path)) return 0;
  }
  return abx__fail_errno(error, "cannot make %s", ABX__SHOWN(path));
}

int abx__vmm_folder_renew(abx__vmm_folder *folder, const char *parent, abx__error *error) {
  char path[PATH_MAX];
  abx__vmm_folder_remove(folder);
  ABX__TRY(make(path, parent, error));
  folder->path = strdup(path);
  if (!folder->path) return abx__fail_memory(error);
  folder->fd = open(path, ABX__O_HANDLE | O_DIRECTORY | O_CLOEXEC);
  return folder->fd < 0 ? abx__fail_errno(error, "cannot open %s", ABX__SHOWN(path)) : 0;
}

void abx__vmm_folder_remove(abx__vmm_folder *folder) {
  if (!folder->path) return;
  abx__close(&folder->fd);
  abx__remove_tree(folder->path, NULL);
  free(folder->path);
  folder->path = NULL;
}

void abx__vmm_folder_seal(int folder, bool sealed) {
  (void)!fchmodat(folder, ".", sealed ? 0500 : 0700, 0); /* some file systems have no modes */
}

int abx__vmm_file_put(int folder, const char *name, abx__cur content, abx__error *error) {
  int fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  int rc = fd >= 0 && abx__write_all(fd, content.at, content.left) == 0
               ? 0
               : abx__fail_errno(error, "cannot write the VMM's %s", name);
  abx__close(&fd);
  return rc;
}

static int open_and_remove(int folder, const char *name, abx__error *error) {
  struct stat status;
  int fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  unlinkat(folder, name, 0);
  if (fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode)) return fd;
  abx__close(&fd);
  return abx__fail(error, ABX_EPROTO, "the VMM did not write its %s", name);
}

int abx__vmm_file_take(int folder, const char *name, abx__buf *out, abx__error *error) {
  char chunk[16 * 1024];
  int fd = open_and_remove(folder, name, error);
  if (fd < 0) return fd;
  ssize_t got = 0;
  while (!out->bad && (got = abx__read_full(fd, chunk, sizeof chunk)) > 0)
    abx__buf_add(out, chunk, (size_t)got);
  abx__close(&fd);
  if (got < 0) return abx__fail_errno(error, "cannot read the VMM's %s", name);
  if (abx__buf_lacked_memory(out, (size_t)got)) return abx__fail_memory(error);
  return out->bad ? abx__fail(error, ABX_ELIMIT, "the VMM's %s is too large", name) : 0;
}
