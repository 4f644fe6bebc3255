/* Tracks the copies of a volume that are in use or wait to be merged. Each is SINCE-BASE-ID.img in
 * the volume's folder of copies, beside a lock that its box holds. So one outlives a crash too. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "box/parts/volumes.h"
#include "core/fs.h"
#include "core/text.h"

/* How far a guest's clock may be behind. */
enum { CLOCK_MARGIN_S = 3 };

static int lock_path(char out[PATH_MAX], const abx__volume_copy *copy, abx__error *error) {
  return abx__path(out, error, "%s.lock", copy->image);
}

static int lock_copy(abx__volume_copy *copy, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(lock_path(path, copy, error));
  return copy->lock = abx__lock(path, false, error);
}

void abx__volume_copy_release(abx__volume_copy *copy, bool deletes) {
  char path[PATH_MAX];
  if (deletes) unlink(copy->image);
  if (deletes && lock_path(path, copy, NULL) == 0) unlink(path);
  abx__close(&copy->lock);
}

int abx__volume_copy_add(const char *folder, const char *draft, int64_t base, abx__volume_copy *out,
                         abx__error *error) {
  unsigned long long id;
  *out = (abx__volume_copy){.lock = -1, .since = time(NULL) - CLOCK_MARGIN_S, .base = base};
  ABX__TRY(abx__random(&id, sizeof id, error));
  ABX__TRY(abx__make_folders(folder, 0700, error));
  ABX__TRY(abx__path(out->image, error, "%s/%lld-%lld-%016llx.img", folder, (long long)out->since,
                     (long long)base, id));
  ABX__TRY(lock_copy(out, error));
  if (rename(draft, out->image) == 0) return 0;
  int rc = abx__fail_errno(error, "cannot write %s", ABX__SHOWN(out->image));
  abx__volume_copy_release(out, true);
  return rc;
}

static int is_image(const struct dirent *entry) { return abx__ends_with(entry->d_name, ".img"); }

static bool take(const char *folder, const char *name, abx__volume_copy *out) {
  char *rest;
  out->since = strtoll(name, &rest, 10);
  out->base = strtoll(rest + 1, NULL, 10);
  if (abx__path(out->image, NULL, "%s/%s", folder, name) < 0 || lock_copy(out, NULL) < 0)
    return false;
  if (access(out->image, F_OK) == 0) return true;
  abx__volume_copy_release(out, true); /* another box has merged it meanwhile */
  return false;
}

size_t abx__volume_copies_take(const char *folder, abx__volume_copy *out, size_t most) {
  struct dirent **files = NULL;
  size_t taken = 0;
  int count = scandir(folder, &files, is_image, alphasort);
  for (int i = 0; i < count; i++) {
    if (taken < most && take(folder, files[i]->d_name, &out[taken])) taken++;
    free(files[i]);
  }
  free(files);
  return taken;
}

size_t abx__volume_copies_count(const char *folder, uint64_t *size) {
  size_t count = 0;
  struct stat status;
  DIR *listing = opendir(folder);
  for (const struct dirent *entry; listing && (entry = readdir(listing));) {
    if (!is_image(entry) || fstatat(dirfd(listing), entry->d_name, &status, 0) != 0) continue;
    if (size) *size += (uint64_t)status.st_blocks * 512;
    count++;
  }
  if (listing) closedir(listing);
  return count;
}
