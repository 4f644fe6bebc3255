/* Walks and flushes folders of stored state. */
#include "core/tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/text.h"

typedef struct walk {
  char path[PATH_MAX];
  size_t top_len;
  abx__tree_visitor visit;
  void *user;
  abx__error *error;
} walk;

static int walk_folder(walk *self);

static int walk_entry(walk *self, size_t len, const char *name) {
  struct stat status;
  if (!strcmp(name, ".") || !strcmp(name, "..")) return 0;
  if (len + 1 + strlen(name) >= sizeof self->path)
    return abx__fail(self->error, ABX_ELIMIT, "a path in %s is too long", ABX__SHOWN(self->path));
  self->path[len] = '/';
  memcpy(self->path + len + 1, name, strlen(name) + 1);
  if (lstat(self->path, &status) < 0)
    return errno == ENOENT ? 0
                           : abx__fail_errno(self->error, "cannot read %s", ABX__SHOWN(self->path));
  bool is_folder = S_ISDIR(status.st_mode);
  if (!is_folder && !S_ISREG(status.st_mode)) return 0;
  ABX__TRY(self->visit(self->user, self->path + self->top_len + 1, is_folder, self->error));
  return is_folder ? walk_folder(self) : 0;
}

static int walk_folder(walk *self) {
  struct dirent **entries = NULL;
  size_t len = strlen(self->path);
  int count = scandir(self->path, &entries, NULL, NULL);
  int rc = count < 0 ? abx__fail_errno(self->error, "cannot list %s", ABX__SHOWN(self->path)) : 0;
  for (int i = 0; i < count; i++) {
    if (rc == 0) rc = walk_entry(self, len, entries[i]->d_name);
    free(entries[i]);
  }
  free((void *)entries);
  return rc;
}

int abx__tree_walk(const char *top, abx__tree_visitor visit, void *user, abx__error *error) {
  walk self = {.top_len = strlen(top), .visit = visit, .user = user, .error = error};
  ABX__TRY(abx__path(self.path, error, "%s", top));
  return walk_folder(&self);
}

int abx__sync_path(const char *path, abx__error *error) {
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  bool synced = fd >= 0 ? fsync(fd) == 0 : errno == ENOENT;
  abx__close(&fd);
  return synced ? 0 : abx__fail_errno(error, "cannot write %s", ABX__SHOWN(path));
}

static int sync_entry(void *top, const char *path, bool is_folder, abx__error *error) {
  (void)is_folder;
  char whole[PATH_MAX];
  ABX__TRY(abx__path(whole, error, "%s/%s", (const char *)top, path));
  return abx__sync_path(whole, error);
}

int abx__tree_sync(const char *top, abx__error *error) {
  ABX__TRY(abx__tree_walk(top, sync_entry, (void *)top, error));
  return abx__sync_path(top, error);
}
