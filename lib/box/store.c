/* The methods that look at all stored boxes. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "box/images.h"
#include "box/record.h"
#include "core/text.h"

/* Calls `visit` with the path and name of each entry of DATA/`kind`, in the order of names. */
static int each_entry(const abx_ctx *ctx, const char *kind,
                      int (*visit)(const char *path, const char *name, void *user), void *user,
                      abx__error *error) {
  char parent[PATH_MAX], path[PATH_MAX];
  struct dirent **entries;
  ABX__TRY(abx__path(parent, error, "%s/%s", ctx->folders.data, kind));
  int count = scandir(parent, &entries, NULL, versionsort), rc = 0;
  if (count < 0)
    return errno == ENOENT ? 0 : abx__fail_errno(error, "cannot list %s", ABX__SHOWN(parent));
  for (int i = 0; i < count; i++) {
    const char *name = entries[i]->d_name;
    if (rc == 0 && name[0] != '.' && abx__path(path, NULL, "%s/%s", parent, name) == 0)
      rc = visit(path, name, user);
    free(entries[i]);
  }
  free(entries);
  return rc < 0 ? abx__fail_memory(error) : 0;
}

typedef struct search {
  const abx_ctx *ctx;
  const char *name;
  json_t *list;
  struct timespec newest;
  char found[PATH_MAX];
} search;

/* A box that cannot be read is still listed, since it may hold work. */
static int add_box(const char *path, const char *name, void *user) {
  search *self = user;
  json_t *box;
  abx__error why;
  int rc = abx__record_describe(self->ctx, path, false, &box, &why);
  if (rc == ABX_ENOENT) return 0;
  if (rc < 0)
    box = json_pack("{so ss ss so}", "name", abx__json_text(name), "state", "stopped", "ended",
                    "failed", "error", abx__json_text(why.text));
  return json_array_append_new(self->list, box);
}

static int add_removed_box(const char *path, const char *name, void *user) {
  search *self = user;
  json_t *box;
  json_int_t expires = strtoll(name, NULL, 10);
  if (!expires || abx__record_describe(self->ctx, path, true, &box, NULL) < 0) return 0;
  json_object_set_new(box, "expires", json_integer(expires));
  return json_array_append_new(self->list, box);
}

static int list_boxes(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)job;
  bool removed = abx__json_bool(op->options, "removed");
  search self = {.ctx = op->ctx, .list = *result = json_array()};
  if (!self.list) return abx__fail_memory(error);
  if (removed) abx__record_sweep(op->ctx);
  return each_entry(op->ctx, removed ? "removed" : "boxes", removed ? add_removed_box : add_box,
                    &self, error);
}

static void keep_if_newest(search *self, const char *path, struct timespec when) {
  if (when.tv_sec < self->newest.tv_sec ||
      (when.tv_sec == self->newest.tv_sec && when.tv_nsec < self->newest.tv_nsec))
    return;
  self->newest = when;
  snprintf(self->found, sizeof self->found, "%s", path);
}

static int match_removed_box(const char *path, const char *name, void *user) {
  search *self = user;
  json_t *record;
  struct stat status;
  if (name[0] == '0' || stat(path, &status) < 0 || abx__record_load(path, &record, NULL) < 0)
    return 0;
  if (strcmp(abx__json_string(record, "name"), self->name) == 0)
    keep_if_newest(self, path, status.st_ctim);
  json_decref(record);
  return 0;
}

static int recover_box(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)job;
  char folder[PATH_MAX];
  search self = {.name = abx__json_string(op->options, "name")};
  ABX__TRY(abx__record_folder(op->ctx, self.name, folder, error));
  ABX__TRY(each_entry(op->ctx, "removed", match_removed_box, &self, error));
  if (!self.found[0])
    return abx__fail(error, ABX_ENOENT, "no box called '%s' can be recovered", self.name);
  if (renameat2(AT_FDCWD, self.found, AT_FDCWD, folder, RENAME_NOREPLACE) == 0)
    return abx__record_describe(op->ctx, folder, false, result, error);
  if (errno != EEXIST) return abx__fail_errno(error, "cannot recover '%s'", self.name);
  return abx__fail(error, ABX_EEXIST, "another box is called '%s' now; remove that one first",
                   self.name);
}

static int match_log(const char *path, const char *name, void *user) {
  static const char suffix[] = "-0123456789abcdef.jsonl";
  search *self = user;
  size_t len = strlen(self->name);
  struct stat status;
  if (strlen(name) == len + strlen(suffix) && abx__starts_with(name, self->name) &&
      name[len] == '-' && abx__ends_with(name, ".jsonl") && stat(path, &status) == 0)
    keep_if_newest(self, path, status.st_mtim);
  return 0;
}

static int find_log(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)job;
  char folder[PATH_MAX];
  json_t *record;
  search self = {.name = abx__json_string(op->options, "name")};
  ABX__TRY(abx__record_folder(op->ctx, self.name, folder, error));
  int rc = abx__record_load(folder, &record, NULL) == 0
               ? abx__record_log(op->ctx, record, self.found, error)
               : each_entry(op->ctx, "logs", match_log, &self, error);
  json_decref(record);
  if (rc < 0) return rc;
  if (!self.found[0])
    return abx__fail(error, ABX_ENOENT, "there is no log of a box called '%s'", self.name);
  *result = json_pack("{so}", "path", abx__json_text(self.found));
  return *result ? 0 : abx__fail_memory(error);
}

/* ---- Pruning. No box is touched, so no unexported work is. ---- */

typedef struct pruning {
  const abx_ctx *ctx;
  json_t *box_ids, *image_ids;
  uint64_t freed;
  int logs;
  abx__error unreadable;
} pruning;

static int note_needs(const char *path, const char *name, void *user) {
  (void)name;
  pruning *self = user;
  char pin_path[PATH_MAX];
  json_t *record = NULL, *pin = NULL;
  abx__error why;
  int rc = 0;
  if (abx__record_load(path, &record, &why) == 0)
    rc |= json_array_append(self->box_ids, json_object_get(record, "id"));
  else if (why.code != ABX_ENOENT)
    self->unreadable = why;
  if (abx__path(pin_path, &why, "%s/" ABX__IMAGE_PIN_FILE, path) < 0 ||
      abx__json_load(pin_path, INT_MAX, &pin, &why) < 0) {
    if (why.code != ABX_ENOENT) self->unreadable = why;
  } else if (abx__json_string(pin, "id")) {
    rc |= json_array_append(self->image_ids, json_object_get(pin, "id"));
  }
  json_decref(record);
  json_decref(pin);
  return rc;
}

static int find_pins(void *user, json_t *pinned, abx__error *error) {
  pruning *self = user;
  self->image_ids = pinned;
  ABX__TRY(each_entry(self->ctx, "boxes", note_needs, self, error));
  ABX__TRY(each_entry(self->ctx, "removed", note_needs, self, error));
  if (!self->unreadable.code) return 0;
  return abx__fail(error, self->unreadable.code,
                   "nothing was pruned, since a box that cannot be read might need it: %s",
                   self->unreadable.text);
}

static int list_log(const char *path, const char *name, void *list) {
  (void)name;
  return json_array_append_new(list, abx__json_text(path));
}

/* The names of logs and patches hold their box's id. */
static void prune_log(pruning *self, const char *path) {
  struct stat status;
  for (size_t i = 0; i < json_array_size(self->box_ids); i++) {
    if (strstr(strrchr(path, '/'), json_string_value(json_array_get(self->box_ids, i)))) return;
  }
  if (lstat(path, &status) < 0 || abx__remove_tree(path, NULL) < 0) return;
  self->freed += (uint64_t)status.st_blocks * 512;
  self->logs++;
}

static int prune(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  pruning self = {.ctx = op->ctx, .box_ids = json_array()};
  json_t *logs = json_array();
  abx__image_store store;
  abx__record_sweep(op->ctx);
  int rc = abx__images_open(op->ctx, job, &store, error);
  /* Listed before the boxes are, so that a box that starts meanwhile keeps its log. */
  if (rc == 0) rc = each_entry(op->ctx, "logs", list_log, logs, error);
  if (rc == 0)
    rc = abx__images_prune(&store, find_pins, &self, !abx__json_bool(op->options, "builds"),
                           &self.freed, error);
  abx__images_close(&store);
  for (size_t i = 0; rc == 0 && i < json_array_size(logs); i++)
    prune_log(&self, json_string_value(json_array_get(logs, i)));
  json_decref(logs);
  json_decref(self.box_ids);
  *result = json_pack("{sI si}", "freed", (json_int_t)self.freed, "logs", self.logs);
  return rc;
}

static void run_prune(abx_op *op) { abx__op_run_job(op, prune, NULL); }
static void run_list(abx_op *op) { abx__op_run_job(op, list_boxes, NULL); }
static void run_recover(abx_op *op) { abx__op_run_job(op, recover_box, NULL); }
static void run_audit_log(abx_op *op) { abx__op_run_job(op, find_log, NULL); }

static const abx__method methods[] = {
    {"list", "removed:bool", ABX__NEEDS_NO_BOX, run_list},
    {"recover", "name:string!", ABX__NEEDS_NO_BOX, run_recover},
    {"audit_log", "name:string!", ABX__NEEDS_NO_BOX, run_audit_log},
    {"prune", "builds:bool", ABX__NEEDS_NO_BOX, run_prune},
    {NULL},
};

const abx__part abx__store_part = {.methods = methods};
