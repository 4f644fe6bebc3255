/* Reclaims the unnamed boxes of owners that were killed. Each goes through an ordinary removal that
 * is not forced, so none that holds work is lost. */
#include "box/storage/abandoned.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "box/parts/parts.h"
#include "box/record.h"
#include "core/usage.h"

/* Its time is that of the last check that kept the box. */
#define CHECKED_FILE "checked"

typedef struct search {
  const abx_ctx *ctx;
  bool unchecked;
  json_t *list;
} search;

/* An export writes to the log, so a box whose work has been taken since is checked again. */
static int add_if_abandoned(void *user, const char *folder, const char *name, abx__error *error) {
  search *self = user;
  char log[PATH_MAX], checked[PATH_MAX];
  json_t *record;
  int lock = abx__record_has(folder, ABX__DISPOSABLE_FILE) ? abx__record_lock(folder, NULL) : -1;
  if (lock < 0) return 0;
  close(lock);
  if (abx__record_load(folder, &record, NULL) < 0) return 0;
  int64_t used_ms = abx__record_log(self->ctx, record, log, NULL) == 0 ? abx__changed_ms(log) : 0;
  json_decref(record);
  ABX__TRY(abx__path(checked, error, "%s/" CHECKED_FILE, folder));
  if (self->unchecked && abx__changed_ms(checked) > used_ms) return 0;
  json_t *entry = json_pack("{so sI sI}", "name", abx__json_text(name), "size",
                            (json_int_t)abx__space_of(folder), "used_ms", (json_int_t)used_ms);
  return json_array_append_new(self->list, entry) < 0 ? abx__fail_memory(error) : 0;
}

int abx__abandoned_list(const abx_ctx *ctx, bool unchecked, json_t **out, abx__error *error) {
  search self = {ctx, unchecked, *out = json_array()};
  if (!self.list) return abx__fail_memory(error);
  return abx__each_entry(ctx->folders.data, "boxes", add_if_abandoned, &self, error);
}

struct abx__reclaim {
  abx_ctx *ctx;
  abx__reclaim_spec spec;
  json_t *boxes, *removed;
  size_t next;
  abx_op *op;
};

static void remove_next(abx__reclaim *self);

static void on_removal(const abx_event *event, void *user) {
  abx__reclaim *self = user;
  char folder[PATH_MAX];
  if (event->kind != ABX_EVENT_DONE) return;
  json_t *box = json_array_get(self->boxes, self->next - 1);
  if (abx_op_status(self->op) == 0) {
    json_array_append(self->removed, box);
  } else if (abx__record_folder(self->ctx, abx__json_string(box, "name"), folder, NULL) == 0) {
    abx__record_mark(folder, CHECKED_FILE, false);
    abx__record_mark(folder, CHECKED_FILE, true);
  }
  abx_op_free(self->op);
  remove_next(self);
}

/* Only under its lock is it certain that nobody has taken the box up meanwhile. */
static bool begin_removal(abx__reclaim *self, const json_t *entry) {
  abx_box *box;
  abx__error embedders = self->ctx->error;
  bool begun = false;
  if (abx__json_int(entry, "used_ms", 0) <= self->spec.before_ms &&
      abx_box_open(self->ctx, abx__json_string(entry, "name"), &box) == 0) {
    begun = box->folder && abx__record_has(box->folder, ABX__DISPOSABLE_FILE) &&
            abx__box_call(box, "remove",
                          json_pack("{sb sb}", "recoverable", true, "dry_run", self->spec.dry_run),
                          &self->op) == 0;
    abx_box_close(box);
  }
  self->ctx->error = embedders;
  if (begun) abx_op_listen(self->op, on_removal, self);
  return begun;
}

static void remove_next(abx__reclaim *self) {
  while (self->spec.done && self->next < json_array_size(self->boxes)) {
    if (begin_removal(self, json_array_get(self->boxes, self->next++))) return;
  }
  if (self->spec.done) self->spec.done(self->spec.user, self->removed);
  json_decref(self->boxes);
  json_decref(self->removed);
  abx__ctx_release(self->ctx);
  free(self);
}

static int list(abx__job *job, void *user, abx__error *error) {
  (void)job;
  abx__reclaim *self = user;
  self->removed = json_array();
  return abx__abandoned_list(self->ctx, self->spec.unchecked, &self->boxes, error);
}

static void on_listed(void *self, const abx__error *error) {
  (void)error;
  remove_next(self);
}

int abx__reclaim_start(abx_ctx *ctx, const abx__reclaim_spec *spec, abx__reclaim **out,
                       abx__error *error) {
  abx__reclaim *self = malloc(sizeof *self);
  if (!self) return abx__fail_memory(error);
  *self = (abx__reclaim){.ctx = ctx, .spec = *spec};
  int rc = abx__job_start(ctx, &(abx__job_spec){list, on_listed, NULL, self}, NULL, error);
  if (rc < 0) {
    free(self);
    return rc;
  }
  abx__ctx_hold(ctx);
  *out = self;
  return 0;
}

void abx__reclaim_leave(abx__reclaim *reclaim) { reclaim->spec.done = NULL; }

/* ---- The part, which does that in the background while a new box runs ---- */

static void on_reclaimed(void *box, json_t *removed) {
  (void)removed;
  ((abx_box *)box)->reclaim = NULL;
}

static void attach(abx_box *box) {
  abx__reclaim_spec spec = {
      .unchecked = true, .before_ms = INT64_MAX, .done = on_reclaimed, .user = box};
  if (box->fresh && !box->reclaim) abx__reclaim_start(box->ctx, &spec, &box->reclaim, NULL);
  abx__box_step_done(box, NULL);
}

static void close_part(abx_box *box) {
  if (box->reclaim) abx__reclaim_leave(box->reclaim);
}

const abx__part abx__reclaim_part = {
    .close = close_part, .purposes = ABX__FOR_COMMANDS & ~ABX__FOR_BUILD_STEP, .attach = attach};
