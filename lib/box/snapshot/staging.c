/* Creates, finds and removes staging folders. */
#include "box/snapshot/staging.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/text.h"
#include "core/usage.h"

enum { ID_BYTES = 8, TRIES = 8 };

static int lock_folder(const char *path) {
  int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) < 0) abx__close(&fd);
  return fd;
}

int abx__staging_find(const abx_ctx *ctx, const char *id, char out[PATH_MAX], abx__error *error) {
  uint8_t bytes[ID_BYTES];
  if (strlen(id) != 2 * sizeof bytes || !abx__unhex(bytes, id, sizeof bytes))
    return abx__fail(error, ABX_EINVAL, "'%s' names no staging folder", ABX__SHOWN(id));
  return abx__path(out, error, "%s/staging/%s", ctx->folders.data, id);
}

/* A sweep may take a new folder in the moment before it is locked. */
int abx__staging_open(const abx_ctx *ctx, abx__staging *out, abx__error *error) {
  abx__staging made;
  for (int i = 0; i < TRIES; i++) {
    uint8_t bytes[ID_BYTES];
    ABX__TRY(abx__random(bytes, sizeof bytes, error));
    abx__hex(made.id, bytes, sizeof bytes);
    ABX__TRY(abx__staging_find(ctx, made.id, made.folder, error));
    ABX__TRY(abx__make_folders(made.folder, 0700, error));
    made.lock = lock_folder(made.folder);
    if (made.lock >= 0 && access(made.folder, F_OK) == 0) {
      *out = made;
      return 0;
    }
    abx__close(&made.lock);
  }
  return abx__fail_errno(error, "cannot lock %s", ABX__SHOWN(made.folder));
}

void abx__staging_close(abx__staging *staging) {
  if (!*staging->id) return;
  rmdir(staging->folder);
  close(staging->lock);
  *staging->id = *staging->folder = '\0';
}

uint64_t abx__staging_sweep(const abx_ctx *ctx, bool dry_run) {
  char path[PATH_MAX];
  uint64_t freed = 0;
  DIR *parent = abx__path(path, NULL, "%s/staging", ctx->folders.data) == 0 ? opendir(path) : NULL;
  for (struct dirent *entry; parent && (entry = readdir(parent));) {
    int lock = abx__staging_find(ctx, entry->d_name, path, NULL) == 0 ? lock_folder(path) : -1;
    if (lock >= 0) freed += abx__space_of(path);
    if (lock >= 0 && !dry_run) abx__remove_tree(path, NULL);
    abx__close(&lock);
  }
  if (parent) closedir(parent);
  return freed;
}
