/* Saves the patch of each export in the logs folder. */
#include "box/changes/export_patches.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "box/changes/workspace.h"
#include "core/text.h"
#include "workspace/diff/patch.h"
#include "workspace/git/object_format.h"

enum {
  /* Sync appends to one patch. Past this size it becomes the one older patch that is kept. */
  SYNC_PATCH_MAX = 4 << 20,
  SYNC_BINARY_MAX = 1 << 20,
  /* A patch has no holes, and its ids are hashes of every byte. */
  HOLES_MAX = 16 << 20,
  ROOM_FOR_EARLIER = 16 << 20,
};

static int open_patch(const abx__pipeline *pipeline, abx__saved_patch *patch, abx__error *error) {
  const abx_box *box = pipeline->box;
  char stem[PATH_MAX], stamp[32];
  ABX__TRY(abx__path(stem, error, "%s/logs", box->ctx->folders.data));
  ABX__TRY(abx__make_folders(stem, 0700, error));
  ABX__TRY(abx__path(stem, error, "%s/logs/%s-%s", box->ctx->folders.data, box->name, box->id));

  struct timespec now;
  struct tm parts;
  clock_gettime(CLOCK_REALTIME, &now);
  strftime(stamp, sizeof stamp, "%Y%m%dT%H%M%S", gmtime_r(&now.tv_sec, &parts));
  ABX__TRY(pipeline->kind->syncs ? abx__path(patch->path, error, "%s.sync.patch", stem)
                                 : abx__path(patch->path, error, "%s.%s.%03ld.patch", stem, stamp,
                                             now.tv_nsec / 1000000));
  struct stat status;
  char older[PATH_MAX];
  if (stat(patch->path, &status) == 0 && status.st_size > SYNC_PATCH_MAX &&
      abx__path(older, NULL, "%s.sync-older.patch", stem) == 0)
    rename(patch->path, older);
  patch->fd = open(patch->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  if (patch->fd < 0) return abx__fail_errno(error, "cannot write %s", ABX__SHOWN(patch->path));
  patch->start = lseek(patch->fd, 0, SEEK_END);
  return 0;
}

int abx__saved_patch_write(const abx__pipeline *pipeline, abx__job *job, abx__saved_patch *patch,
                           abx__error *error) {
  ABX__TRY(open_patch(pipeline, patch, error));
  abx__patch_writer writer = {.fd = patch->fd,
                              .job = job,
                              .sha256 = abx__uses_sha256(abx__workspace_root(pipeline->box)),
                              .max_binary = pipeline->kind->syncs ? SYNC_BINARY_MAX : 0,
                              .max_holes = HOLES_MAX};
  int rc = 0;
  for (size_t i = 0; rc == 0 && i < pipeline->listing.count; i++) {
    abx__job_progress(job, "saving the patch", i, pipeline->listing.count, "files");
    /* Git cannot apply a copy in reverse. */
    abx__file file = pipeline->listing.files[i];
    file.original = NULL;
    if (file.taken) rc = abx__patch_add(&writer, &file, error);
  }
  int ended = abx__patch_end(&writer, rc < 0 ? NULL : error);
  if (rc == 0) rc = ended;
  if (rc == 0 && fsync(patch->fd) < 0) rc = abx__fail_errno(error, "cannot write the patch");
  if (rc == 0) return 0;
  return abx__fail(error, rc, "%s: %s. Nothing was changed", ABX__SHOWN(patch->path), error->text);
}

static int by_name(const struct dirent **a, const struct dirent **b) {
  return strcmp((*a)->d_name, (*b)->d_name);
}

/* The newest get the room first. One that is too large does not push out the smaller before it. */
static void trim_earlier(const abx_box *box, const char *newest) {
  char folder[PATH_MAX], prefix[PATH_MAX], path[PATH_MAX];
  if (abx__path(folder, NULL, "%s/logs", box->ctx->folders.data) < 0 ||
      abx__path(prefix, NULL, "%s-%s.", box->name, box->id) < 0)
    return;
  struct dirent **entries = NULL;
  uint64_t room = ROOM_FOR_EARLIER;
  for (int i = scandir(folder, &entries, NULL, by_name); i > 0; free(entries[i])) {
    const char *name = entries[--i]->d_name;
    struct stat status;
    if (!abx__starts_with(name, prefix) || !abx__ends_with(name, ".patch") ||
        abx__starts_with(name + strlen(prefix), "sync") ||
        abx__path(path, NULL, "%s/%s", folder, name) < 0 || !strcmp(path, newest) ||
        stat(path, &status) < 0)
      continue;
    if ((uint64_t)status.st_size > room)
      unlink(path);
    else
      room -= (uint64_t)status.st_size;
  }
  free((void *)entries);
}

void abx__saved_patch_close(const abx__pipeline *pipeline, abx__saved_patch *patch, bool exported) {
  if (exported && !pipeline->kind->syncs) trim_earlier(pipeline->box, patch->path);
  if (!exported && patch->fd >= 0 && (patch->start == 0 || ftruncate(patch->fd, patch->start) < 0))
    unlink(patch->path);
  abx__close(&patch->fd);
}
