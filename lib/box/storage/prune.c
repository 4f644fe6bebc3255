/* Deletes the stored state and the caches that nothing needs. */
#include "box/storage/prune.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "box/parts/stored_images.h"
#include "box/snapshot/staging.h"
#include "box/storage/abandoned.h"
#include "box/storage/logs.h"
#include "box/storage/removed.h"
#include "core/text.h"
#include "core/usage.h"
#include "workspace/apply/journal.h"

#define DAY_MS (INT64_C(24) * 3600 * 1000)
#define RECENT_MS (30 * DAY_MS)
#define SETUP_LIFETIME_MS (7 * DAY_MS)

typedef struct pruning {
  const abx_ctx *ctx;
  const json_t *options;
  bool dry_run;
  int64_t now_ms;
  json_t *box_ids, *folders; /* as sets, of the boxes that stay */
  json_t *image_ids;
  json_t *deleted, *held_back;
  const char *kind; /* of the cache at hand */
  abx__error unreadable;
} pruning;

static const char *const kinds[] = {"boxes",   "removed",   "images", "volumes", "journals", "logs",
                                    "staging", "templates", "setup",  "lookups", "history"};

static bool takes(const json_t *options, const char *kind) {
  const char *only = abx__json_string(options, "only");
  return !only || strcmp(only, kind) == 0;
}

/* Whether what was last used at `used_ms` is older than the caller asks, or else than `usual_ms`.
 */
static bool is_old(const pruning *self, int64_t used_ms, int64_t usual_ms) {
  int64_t age = abx__json_int(self->options, "older_than_ms", usual_ms);
  return !age || used_ms <= self->now_ms - age;
}

static json_t *item(const char *kind, const char *name, uint64_t size) {
  return json_pack("{ss so sI}", "kind", kind, "name", abx__json_text(name), "size",
                   (json_int_t)size);
}

static int note(json_t *list, json_t *entry, abx__error *error) {
  return json_array_append_new(list, entry) < 0 ? abx__fail_memory(error) : 0;
}

static int delete_path(pruning *self, const char *kind, const char *name, const char *path,
                       abx__error *error) {
  uint64_t size = abx__space_of(path);
  if (!self->dry_run) ABX__TRY(abx__remove_tree(path, error));
  return note(self->deleted, item(kind, name, size), error);
}

/* ---- Boxes, and the images that they need ---- */

static int note_needs(void *user, const char *path, const char *name, abx__error *error) {
  (void)name;
  pruning *self = user;
  char pin_path[PATH_MAX];
  json_t *record = NULL, *pin = NULL;
  abx__error why;
  int rc = 0;
  if (abx__record_load(path, &record, &why) == 0) {
    rc |= json_object_set_new(self->box_ids, abx__json_string(record, "id"), json_true());
    rc |= json_object_set_new_nocheck(self->folders, abx__json_string_or_empty(record, "folder"),
                                      json_true());
  } else if (why.code != ABX_ENOENT) {
    self->unreadable = why;
  }
  if (abx__path(pin_path, &why, "%s/" ABX__IMAGE_PIN_FILE, path) < 0 ||
      abx__json_load(pin_path, INT_MAX, &pin, &why) < 0) {
    if (why.code != ABX_ENOENT) self->unreadable = why;
  } else if (abx__json_string(pin, "id")) {
    rc |= json_array_append(self->image_ids, json_object_get(pin, "id"));
  }
  json_decref(record);
  json_decref(pin);
  return rc ? abx__fail_memory(error) : 0;
}

static int check_readable(const pruning *self, abx__error *error) {
  if (!self->unreadable.code) return 0;
  return abx__fail(error, self->unreadable.code,
                   "nothing was pruned, since a box that cannot be read might need it: %s",
                   self->unreadable.text);
}

static int prune_removed_box(pruning *self, const json_t *box, abx__error *error) {
  const char *path = abx__json_string_or_empty(box, "path");
  const char *name = abx__json_string(box, "name");
  bool expired = abx__json_int(box, "expires", 0) < self->now_ms / 1000;
  if (!takes(self->options, "removed") ||
      (!expired && !is_old(self, abx__json_int(box, "removed_ms", 0), 0)))
    return note_needs(self, path, NULL, error);
  json_t *entry = item("removed", name ? name : strrchr(path, '/') + 1, abx__space_of(path));
  abx__json_set_text(entry, "id", abx__json_string(box, "id"));
  if (!expired && !abx__json_bool(self->options, "work")) {
    ABX__TRY(note(self->held_back, entry, error));
    return note_needs(self, path, NULL, error);
  }
  ABX__TRY(note(self->deleted, entry, error));
  return self->dry_run ? 0 : abx__removed_delete(self->ctx, path, error);
}

static int find_pins(void *user, json_t *pinned, abx__error *error) {
  pruning *self = user;
  json_t *removed;
  self->image_ids = pinned;
  ABX__TRY(abx__each_entry(self->ctx->folders.data, "boxes", note_needs, self, error));
  ABX__TRY(check_readable(self, error));
  int rc = abx__removed_list(self->ctx, &removed, error);
  for (size_t i = 0; rc == 0 && i < json_array_size(removed); i++)
    rc = prune_removed_box(self, json_array_get(removed, i), error);
  json_decref(removed);
  if (rc < 0) return rc;
  /* Again, for a box that was recovered between the two. */
  ABX__TRY(abx__each_entry(self->ctx->folders.data, "boxes", note_needs, self, error));
  return check_readable(self, error);
}

static int prune_images(pruning *self, abx__job *job, abx__error *error) {
  abx__image_store store;
  uint64_t freed = 0;
  int64_t age = abx__json_int(self->options, "older_than_ms", 0);
  /* The pins are needed for every kind. */
  bool wanted = takes(self->options, "images");
  abx__image_pruning spec = {.find_pins = find_pins,
                             .user = self,
                             .builds = abx__json_bool(self->options, "builds"),
                             .dry_run = self->dry_run || !wanted,
                             .keep_after_ms = age ? self->now_ms - age : 0};
  int rc = abx__images_open(self->ctx, job, &store, error);
  if (rc == 0) rc = abx__images_prune(&store, &spec, &freed, error);
  abx__images_close(&store);
  if (rc < 0 || !freed || !wanted) return rc;
  return note(self->deleted, item("images", "unused", freed), error);
}

/* ---- What boxes and folders leave when they go ---- */

/* Gives each file's path under its box's id. */
static int list_log(void *logs, const char *path, const char *file, abx__error *error) {
  char name[ABX__MAX_NAME + 1], id[ABX__ID_DIGITS + 1];
  if (!abx__log_owner(file, name, id)) return 0;
  if (!json_object_get(logs, id)) json_object_set_new(logs, id, json_array());
  return note(json_object_get(logs, id), abx__json_text(path), error);
}

/* A box's log, output and patches go together. */
static int prune_logs(pruning *self, const json_t *paths, abx__error *error) {
  for (size_t i = 0; i < json_array_size(paths); i++) {
    if (!is_old(self, abx__changed_ms(json_string_value(json_array_get(paths, i))), RECENT_MS))
      return 0;
  }
  for (size_t i = 0; i < json_array_size(paths); i++) {
    const char *path = json_string_value(json_array_get(paths, i));
    ABX__TRY(delete_path(self, "logs", strrchr(path, '/') + 1, path, error));
  }
  return 0;
}

typedef struct contents {
  int64_t changed_ms;
  bool in_use;
  int locks[64];
  size_t lock_count;
} contents;

static int take_over(void *user, const char *path, const char *name, abx__error *error) {
  (void)error;
  contents *self = user;
  int64_t changed_ms = abx__changed_ms(path);
  if (changed_ms > self->changed_ms) self->changed_ms = changed_ms;
  if (strcmp(name, "lock") != 0 && !abx__ends_with(name, ".lock")) return 0;
  int lock = self->lock_count < ABX__COUNT(self->locks) ? abx__lock(path, false, NULL) : -1;
  if (lock >= 0) self->locks[self->lock_count++] = lock;
  self->in_use |= lock < 0;
  return 0;
}

/* Deletes what is kept at `path` for the project that `file` in it names, if that is gone. It may
 * only be on a drive that is not mounted, so what is recent stays. */
static int prune_orphan(pruning *self, const char *kind, const char *path, const char *file,
                        bool holds_work, abx__error *error) {
  char record_path[PATH_MAX];
  json_t *record;
  contents found = {0};
  ABX__TRY(abx__path(record_path, error, "%s/%s", path, file));
  if (abx__json_load(record_path, 1, &record, NULL) < 0) return 0;
  const char *folder = abx__json_string(record, "folder");
  int rc = 0;
  if (folder && access(folder, F_OK) < 0 && errno == ENOENT &&
      !json_object_get(self->folders, folder) &&
      abx__each_entry(path, ".", take_over, &found, NULL) == 0 && !found.in_use &&
      is_old(self, found.changed_ms, RECENT_MS))
    rc = holds_work && !abx__json_bool(self->options, "work")
             ? note(self->held_back, item(kind, folder, abx__space_of(path)), error)
             : delete_path(self, kind, folder, path, error);
  while (found.lock_count) close(found.locks[--found.lock_count]);
  json_decref(record);
  return rc;
}

static int prune_journal(void *self, const char *path, const char *name, abx__error *error) {
  (void)name;
  return prune_orphan(self, "journals", path, ABX__JOURNAL_FOLDER_FILE, false, error);
}

static int prune_volumes(void *self, const char *path, const char *name, abx__error *error) {
  (void)name;
  return prune_orphan(self, "volumes", path, "scope.json", true, error);
}

/* ---- Caches. A box that uses an entry has it open, or has copied it. ---- */

static int prune_cached(void *user, const char *path, const char *name, abx__error *error) {
  pruning *self = user;
  struct stat status;
  if (strcmp(name, "lock") == 0 || lstat(path, &status) < 0) return 0;
  bool is_setup = strcmp(self->kind, "setup") == 0;
  bool is_draft = abx__starts_with(name, "partial") || abx__starts_with(name, "draft-");
  time_t used = is_setup || status.st_mtime > status.st_atime ? status.st_mtime : status.st_atime;
  int64_t used_ms = (int64_t)used * 1000;
  int64_t lifetime = is_draft ? DAY_MS : is_setup ? SETUP_LIFETIME_MS : RECENT_MS;
  bool goes = abx__json_bool(self->options, "cache") && !is_draft
                  ? is_old(self, used_ms, 0)
                  : used_ms < self->now_ms - lifetime && is_old(self, used_ms, 0);
  return goes ? delete_path(self, self->kind, name, path, error) : 0;
}

static int prune_rest(pruning *self, json_t *logs, abx__error *error) {
  static const char *const caches[] = {"templates", "setup", "lookups", "history"};
  const abx__folders *folders = &self->ctx->folders;
  const char *id;
  json_t *paths;
  json_object_foreach(logs, id, paths) {
    if (takes(self->options, "logs") && !json_object_get(self->box_ids, id))
      ABX__TRY(prune_logs(self, paths, error));
  }
  if (takes(self->options, "journals"))
    ABX__TRY(abx__each_entry(folders->data, "journals", prune_journal, self, error));
  if (takes(self->options, "volumes"))
    ABX__TRY(abx__each_entry(folders->data, "volumes", prune_volumes, self, error));
  for (size_t i = 0; i < ABX__COUNT(caches); i++)
    if (takes(self->options, caches[i]))
      ABX__TRY(abx__each_entry(folders->cache, self->kind = caches[i], prune_cached, self, error));
  if (!self->dry_run) abx__record_sweep_links(self->ctx);
  uint64_t staged =
      takes(self->options, "staging") ? abx__staging_sweep(self->ctx, self->dry_run) : 0;
  return staged ? note(self->deleted, item("staging", "abandoned", staged), error) : 0;
}

static int sum_up(const pruning *self, json_t **result, abx__error *error) {
  json_int_t freed = 0, logs = 0;
  for (size_t i = 0; i < json_array_size(self->deleted); i++) {
    const json_t *entry = json_array_get(self->deleted, i);
    freed += abx__json_int(entry, "size", 0);
    logs += strcmp(abx__json_string_or_empty(entry, "kind"), "logs") == 0;
  }
  *result = json_pack("{sI sI sO sO}", "freed", freed, "logs", logs, "deleted", self->deleted,
                      "held_back", self->held_back);
  return *result ? 0 : abx__fail_memory(error);
}

/* `reclaimed` lists the live boxes that have just been removed, or is NULL. */
static int prune_after(const abx_ctx *ctx, abx__job *job, const json_t *options,
                       const json_t *reclaimed, json_t **result, abx__error *error) {
  pruning self = {.ctx = ctx,
                  .options = options,
                  .dry_run = abx__json_bool(options, "dry_run"),
                  .now_ms = abx__now_ms(),
                  .box_ids = json_object(),
                  .folders = json_object(),
                  .deleted = json_array(),
                  .held_back = json_array()};
  json_t *logs = json_object();
  int rc = logs && self.box_ids && self.folders ? 0 : abx__fail_memory(error);
  for (size_t i = 0; rc == 0 && i < json_array_size(reclaimed); i++) {
    const json_t *box = json_array_get(reclaimed, i);
    uint64_t size = (uint64_t)abx__json_int(box, "size", 0);
    rc = note(self.deleted, item("boxes", abx__json_string(box, "name"), size), error);
  }
  /* Listed before the boxes are, so that a box that starts meanwhile keeps its log. */
  if (rc == 0) rc = abx__each_entry(ctx->folders.data, "logs", list_log, logs, error);
  if (rc == 0) rc = prune_images(&self, job, error);
  if (rc == 0) rc = prune_rest(&self, logs, error);
  if (rc == 0) rc = sum_up(&self, result, error);
  json_decref(logs);
  json_decref(self.box_ids);
  json_decref(self.folders);
  json_decref(self.deleted);
  json_decref(self.held_back);
  return rc;
}

int abx__prune(const abx_ctx *ctx, abx__job *job, const json_t *options, json_t **result,
               abx__error *error) {
  return prune_after(ctx, job, options, NULL, result, error);
}

/* ---- The method ---- */

static int prune(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  return prune_after(op->ctx, job, op->options, json_object_get(op->options, "reclaimed"), result,
                     error);
}

static void on_reclaimed(void *user, json_t *removed) {
  abx_op *op = user;
  abx__op_handle(op, NULL, NULL);
  if (json_object_set(op->options, "reclaimed", removed) < 0)
    abx__op_finish(op, NULL);
  else
    abx__op_run_job(op, prune, NULL);
}

static void cancel_reclaiming(abx_op *op) {
  abx__reclaim_leave(op->state);
  abx__op_fail(op, ABX_ECANCELED, "cancelled");
}

static int check_options(const json_t *options, abx__error *error) {
  char known[256];
  size_t len = 0;
  if (abx__json_int(options, "older_than_ms", 0) < 0)
    return abx__fail(error, ABX_EINVAL, "older_than_ms must not be negative");
  for (size_t i = 0; i < ABX__COUNT(kinds); i++) {
    if (takes(options, kinds[i])) return 0;
    len += (size_t)snprintf(known + len, sizeof known - len, "%s%s", i ? ", " : "", kinds[i]);
  }
  return abx__fail(error, ABX_EINVAL, "there is no kind '%s' to prune; there are %s",
                   ABX__SHOWN(abx__json_string(options, "only")), known);
}

void abx__method_prune(abx_op *op) {
  static const abx__op_handler handler = {.cancel = cancel_reclaiming};
  abx__error error;
  abx__reclaim *reclaim = NULL;
  int64_t age = abx__json_int(op->options, "older_than_ms", 0);
  abx__reclaim_spec spec = {.dry_run = abx__json_bool(op->options, "dry_run"),
                            .before_ms = age > 0 ? abx__now_ms() - age : INT64_MAX,
                            .done = on_reclaimed,
                            .user = op};
  bool reclaims = takes(op->options, "boxes");
  if (check_options(op->options, &error) < 0 ||
      (reclaims && abx__reclaim_start(op->ctx, &spec, &reclaim, &error) < 0))
    abx__op_conclude(op, &error);
  else if (reclaims)
    abx__op_handle(op, &handler, reclaim);
  else
    abx__op_run_job(op, prune, NULL);
}
