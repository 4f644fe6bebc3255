/* Keeps removed boxes under a cap, brings them back, and deletes them. */
#include "box/storage/removed.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "box/parts/parts.h"
#include "box/record.h"
#include "box/snapshot/staging.h"
#include "box/storage/logs.h"
#include "core/text.h"
#include "core/usage.h"
#include "os/replace.h"

enum { MAX_BOXES = 100, MAX_MIB = 5 * 1024, DISK_SHARE = 10 };

/* -1 for what is no removed box. */
static int64_t expiry_of(const char *name) {
  char *after;
  int64_t expires = strtoll(name, &after, 10);
  return after != name && *after == '-' && expires >= 0 && expires < INT64_MAX / 1000 ? expires
                                                                                      : -1;
}

static int list_one(void *list, const char *path, const char *name, abx__error *error) {
  struct stat status;
  json_t *record;
  int64_t expires = expiry_of(name);
  if (expires < 0 || stat(path, &status) < 0) return 0;
  /* The rename's own time orders those of one second. */
  int64_t removed_ms = (expires - ABX__KEPT_SECONDS) * 1000;
  int64_t renamed_ms = (int64_t)status.st_ctim.tv_sec * 1000 + status.st_ctim.tv_nsec / 1000000;
  if (renamed_ms > removed_ms && renamed_ms < removed_ms + 2000) removed_ms = renamed_ms;
  abx__record_load(path, &record, NULL);
  json_t *entry = json_pack("{so sI sI sb sO* sO*}", "path", abx__json_text(path), "expires",
                            (json_int_t)expires, "removed_ms", (json_int_t)removed_ms, "work",
                            !abx__record_has(path, ABX__NO_WORK_FILE), "name",
                            json_object_get(record, "name"), "id", json_object_get(record, "id"));
  json_decref(record);
  return json_array_append_new(list, entry) < 0 ? abx__fail_memory(error) : 0;
}

int abx__removed_list(const abx_ctx *ctx, json_t **out, abx__error *error) {
  if (!(*out = json_array())) return abx__fail_memory(error);
  ABX__TRY(abx__each_entry(ctx->folders.data, "removed", list_one, *out, error));
  return abx__sort_by(*out, "removed_ms", error);
}

/* It is renamed first, so that nobody recovers half a box. */
int abx__removed_delete(const abx_ctx *ctx, const char *path, abx__error *error) {
  char doomed[PATH_MAX];
  ABX__TRY(abx__path(doomed, error, "%s/removed/0%s", ctx->folders.data, strrchr(path, '-')));
  return abx__remove_tree(rename(path, doomed) == 0 ? doomed : path, error);
}

static int delete_if_expired(void *ctx, const char *path, const char *name, abx__error *error) {
  (void)error;
  int64_t expires = expiry_of(name);
  if (expires >= 0 && expires < time(NULL)) abx__removed_delete(ctx, path, NULL);
  return 0;
}

void abx__removed_sweep(const abx_ctx *ctx) {
  abx__each_entry(ctx->folders.data, "removed", delete_if_expired, (void *)ctx, NULL);
  abx__record_sweep_links(ctx);
  abx__staging_sweep(ctx, false);
}

static uint64_t cap_of(const abx_ctx *ctx) {
  struct statvfs disk;
  char *after;
  const char *text = getenv("AGENTBOX_REMOVED_MAX_MIB");
  long long mib = text ? strtoll(text, &after, 10) : -1;
  if (mib >= 0 && after != text && !*after) return (uint64_t)ABX__MIN(mib, INT32_MAX) << 20;
  uint64_t cap = (uint64_t)MAX_MIB << 20;
  if (statvfs(ctx->folders.data, &disk) < 0 || !disk.f_blocks) return cap;
  return ABX__MIN(cap, (uint64_t)disk.f_blocks * disk.f_frsize / DISK_SHARE);
}

typedef struct trimming {
  const abx_ctx *ctx;
  abx__job *job;
  json_t *list;
  uint64_t cap, space;
  size_t counted;
} trimming;

/* Goes through the boxes that have work, or those that have none, from the newest. */
static void trim_some(trimming *self, bool work) {
  size_t count = json_array_size(self->list);
  for (size_t newer = 0; newer < count; newer++) {
    const json_t *box = json_array_get(self->list, count - 1 - newer);
    if (abx__json_int(box, "expires", 0) < time(NULL)) break;
    if (abx__json_bool(box, "work") != work) continue;
    const char *path = abx__json_string_or_empty(box, "path");
    bool stays = !newer || (work && !self->counted);
    self->space += abx__space_of(path);
    self->counted++;
    if (stays || (self->space <= self->cap && self->counted <= MAX_BOXES)) continue;
    if (abx__removed_delete(self->ctx, path, NULL) == 0 && work)
      abx__job_notice(
          self->job, "removed", "deleted the older removed box %s (%s) to stay under %s",
          abx__json_string_or_empty(box, "name"), abx__json_string_or_empty(box, "id"),
          self->space > self->cap ? ABX__SIZE_TEXT(self->cap) : "the limit on their number");
  }
}

/* Deletes the oldest until the rest fit under the cap. Boxes with work have first call on it. The
 * newest box stays whatever its size, and so does the newest that has work. */
static void trim(const abx_ctx *ctx, abx__job *job) {
  trimming self = {.ctx = ctx, .job = job, .cap = cap_of(ctx)};
  if (abx__removed_list(ctx, &self.list, NULL) == 0) {
    trim_some(&self, true);
    trim_some(&self, false);
  }
  json_decref(self.list);
}

/* Gives those that can be recovered and have this name, or else this id, oldest first. */
static int find(const abx_op *op, json_t **out, abx__error *error) {
  const char *word = abx__json_string(op->options, "name");
  json_t *list = NULL;
  *out = NULL;
  int rc = abx__name_check(word, error);
  if (rc == 0) rc = abx__removed_list(op->ctx, &list, error);
  for (size_t i = json_array_size(list); i--;) {
    if (!abx__json_int(json_array_get(list, i), "expires", 0)) json_array_remove(list, i);
  }
  if (rc == 0) rc = abx__boxes_called(list, word, out, error);
  json_decref(list);
  if (rc < 0 || json_array_size(*out)) return rc;
  return abx__fail(error, ABX_ENOENT,
                   "no box called '%s' can be recovered; 'agentbox ls --removed' lists those that "
                   "can, and one that held nothing new leaves no copy",
                   word);
}

/* Moves it to the first free one of NAME, NAME-2 and so on, which it leaves in `name`. */
static int move_back(const abx_ctx *ctx, const json_t *box, char name[ABX__MAX_NAME + 1],
                     char folder[PATH_MAX], abx__error *error) {
  const char *old_name = abx__json_string(box, "name");
  ABX__TRY(abx__path(folder, error, "%s/boxes", ctx->folders.data));
  ABX__TRY(abx__make_folders(folder, 0700, error));
  for (int number = 1;; number++) {
    abx__name_with_number(old_name, number, name);
    ABX__TRY(abx__record_folder(ctx, name, folder, error));
    if (!abx__rename_to_free_name(AT_FDCWD, abx__json_string(box, "path"), AT_FDCWD, folder))
      return 0;
    if (errno != EEXIST) return abx__fail_errno(error, "cannot recover '%s'", old_name);
  }
}

static int rename_box(const abx_ctx *ctx, const char *folder, const char *name, abx__error *error) {
  json_t *record;
  ABX__TRY(abx__record_load(folder, &record, error));
  json_t *renamed = json_copy(record);
  int rc = json_object_set_new(renamed, "name", json_string(name)) < 0
               ? abx__fail_memory(error)
               : abx__record_save(folder, renamed, true, error);
  if (rc == 0) abx__logs_rename(ctx, record, renamed);
  json_decref(record);
  json_decref(renamed);
  return rc;
}

static int bring_back(const abx_ctx *ctx, const json_t *box, json_t **result, abx__error *error) {
  char name[ABX__MAX_NAME + 1], folder[PATH_MAX];
  const char *path = abx__json_string_or_empty(box, "path");
  abx__record_mark(path, ABX__DISPOSABLE_FILE, false);
  ABX__TRY(move_back(ctx, box, name, folder, error));
  int rc = strcmp(name, abx__json_string(box, "name")) ? rename_box(ctx, folder, name, error) : 0;
  if (rc == 0) return abx__record_describe(ctx, folder, false, result, error);
  rename(folder, path);
  return rc;
}

static int recover(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)job;
  json_t *found;
  int rc = find(op, &found, error);
  if (rc == 0)
    rc = bring_back(op->ctx, json_array_get(found, json_array_size(found) - 1), result, error);
  json_decref(found);
  return rc;
}

static int discard(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)job, (void)result;
  json_t *found;
  int rc = find(op, &found, error);
  for (size_t i = 0; rc == 0 && i < json_array_size(found); i++)
    rc = abx__removed_delete(op->ctx, abx__json_string(json_array_get(found, i), "path"), error);
  json_decref(found);
  return rc;
}

void abx__method_recover(abx_op *op) { abx__op_run_job(op, recover, NULL); }
void abx__method_discard(abx_op *op) { abx__op_run_job(op, discard, NULL); }

static void sweep(const abx_ctx *ctx, abx__job *job, bool trims) {
  abx__removed_sweep(ctx);
  if (trims) trim(ctx, job);
}

const abx__part abx__removed_part = {.sweep = sweep};
