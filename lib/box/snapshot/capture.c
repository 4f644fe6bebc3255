/* Captures a running guest. First the channel is brought to rest (wire/park.h), so that the guest's
 * memory holds no half of a conversation with this host. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "box/changes/workspace.h"
#include "box/exec/main_command.h"
#include "box/parts/image.h"
#include "box/snapshot/resume.h"
#include "box/snapshot/state.h"
#include "core/text.h"
#include "os/sparse.h"

typedef struct capturing {
  abx_op *op;
  abx__state_op_step next;
  abx__timer *patience;
  abx__captured captured;
  json_t *main_command;
  abx__buf mounts; /* taken on the loop, where their servers may end at any time */
  char resume[PATH_MAX];
} capturing;

static const char *mount_point(const abx__plan *plan, size_t disk) {
  for (size_t i = 0; i < json_array_size(plan->disk_mounts); i++) {
    const json_t *entry = json_array_get(plan->disk_mounts, i);
    if (abx__json_int(entry, "disk", -1) == (int64_t)disk) return abx__json_string(entry, "at");
  }
  return NULL;
}

/* Notes a volume in `volumes`. */
static int place_disk(const capturing *self, size_t disk, json_t *volumes, char to[PATH_MAX],
                      abx__error *error) {
  const abx_box *box = self->op->box;
  const char *state = box->snapshots->state, *store = abx__workspace_store(box);
  const char *at = mount_point(&box->plan, disk);
  if (!at) return abx__path(to, error, "%s/" ABX__LAYER_FILE, state);
  if (store && abx__path_within(box->plan.disks[disk].path, store)) {
    ABX__TRY(abx__path(to, error, "%s/" ABX__STATE_WORKSPACE, state));
    ABX__TRY(abx__make_folders(to, 0700, error));
    return abx__path(to, error, "%s/" ABX__STATE_WORKSPACE "/disk", state);
  }
  if (json_object_set_new_nocheck(volumes, at, json_integer((json_int_t)disk)) < 0)
    return abx__fail_memory(error);
  return abx__path(to, error, "%s/disk-%zu", self->resume, disk);
}

static int copy_disks(const capturing *self, json_t *volumes, abx__error *error) {
  const abx__plan *plan = &self->op->box->plan;
  char to[PATH_MAX];
  for (size_t i = 0; i < plan->disk_count; i++) {
    if (plan->disks[i].read_only) continue;
    ABX__TRY(place_disk(self, i, volumes, to, error));
    ABX__TRY(abx__copy_sparse(plan->disks[i].path, to, error));
  }
  return 0;
}

static int write_part(const capturing *self, const char *name, const abx__buf *content,
                      abx__error *error) {
  char path[PATH_MAX];
  if (content->bad) return abx__fail_memory(error);
  ABX__TRY(abx__path(path, error, "%s/%s", self->resume, name));
  return abx__write_file(path, content->data, content->len, false, error);
}

static int while_paused(void *user, abx__error *error) {
  capturing *self = user;
  abx_box *box = self->op->box;
  char path[PATH_MAX];
  json_t *facts = json_pack("{sb ss so s{} sO*}", "memory", self->captured.state.len > 0,
                            "hostname", abx__root_hostname(box), "layout", abx__resume_layout(box),
                            "volumes", "main", self->main_command);
  int rc = facts ? write_part(self, "mounts", &self->mounts, error) : abx__fail_memory(error);
  if (rc == 0 && self->captured.state.len)
    rc = write_part(self, "vm", &self->captured.state, error);
  if (rc == 0) rc = copy_disks(self, json_object_get(facts, "volumes"), error);
  if (rc == 0) rc = abx__path(path, error, "%s/resume.json", self->resume);
  if (rc == 0) rc = abx__json_save(path, facts, ABX__RESUME_VERSION, false, error);
  json_decref(facts);
  return rc;
}

static void conclude(capturing *self, const abx__error *error) {
  abx__box_inhibit(self->op->box, ABX__INHIBIT_HEARTBEAT, false);
  abx__timer_free(self->patience);
  abx__close(&self->captured.memory);
  abx__buf_free(&self->captured.state);
  json_decref(self->main_command);
  abx__buf_free(&self->mounts);
  self->next(self->op, error);
  free(self);
}

static void on_captured(void *user, const abx__error *error, int channel, int frames) {
  capturing *self = user;
  abx_box *box = self->op->box;
  if (frames >= 0) abx__box_reconnect_network(box, frames);
  if (box->link)
    abx__link_go_on(box->link, channel);
  else
    abx__close(&channel);
  abx__state_op_freeze(box, false);
  conclude(self, error);
}

static void on_report(void *user, uint32_t kind, json_t *value) {
  abx__op_report(((capturing *)user)->op, kind, 0, value);
}

/* A guest that has parked waits for its greeting, so there is no way back from here. */
static void on_parked(void *user, const abx__error *failure) {
  capturing *self = user;
  abx_box *box = self->op->box;
  abx__error error = failure ? *failure : (abx__error){0};
  abx__timer_stop(self->patience);
  if (!failure && !box->vm) abx__fail(&error, ABX_ESTALE, "the box has stopped");
  if (!error.code) {
    self->main_command = abx__main_command_save(box);
    abx__root_save_mounts(box, &self->mounts);
    abx__capture_spec spec = {
        abx__link_lend(box->link), &self->captured, while_paused, on_captured, on_report, self};
    if (abx__vm_capture(box->vm, &spec, &error) == 0) return;
  }
  abx__box_fail(box, &error);
  conclude(self, &error);
}

static void on_patience_over(void *user) {
  static const abx__error error = {ABX_EGUEST, "the guest did not come to rest, so it was ended"};
  abx__box_fail(((capturing *)user)->op->box, &error);
}

static int park(capturing *self, abx__error *error) {
  static const abx__stream_events events = {.message = abx__stream_refuse, .closed = on_parked};
  abx_box *box = self->op->box;
  char path[PATH_MAX];
  abx__stream *stream;
  if (!box->link) return abx__fail(error, ABX_ESTALE, "the box '%s' has stopped", box->name);
  if (!(self->patience = abx__timer_new(box->ctx, on_patience_over, self)))
    return abx__fail_memory(error);
  ABX__TRY(abx__path(self->resume, error, "%s/" ABX__STATE_RESUME, box->snapshots->state));
  ABX__TRY(abx__make_folders(self->resume, 0700, error));
  ABX__TRY(abx__path(path, error, "%s/memory", self->resume));
  self->captured.memory = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (self->captured.memory < 0) return abx__fail_errno(error, "cannot make %s", ABX__SHOWN(path));
  ABX__TRY(abx__stream_open(abx__link_mux(box->link), "park", NULL, &events, self, &stream, error));
  abx__link_hold(box->link);
  abx__timer_start(self->patience, abx__box_hang_timeout(box));
  abx__box_inhibit(box, ABX__INHIBIT_HEARTBEAT, true);
  return 0;
}

void abx__state_capture(abx_op *op, abx__state_op_step next) {
  abx__error error;
  capturing *self = calloc(1, sizeof *self);
  if (!self) {
    abx__fail_memory(&error);
    next(op, &error);
    return;
  }
  *self = (capturing){.op = op, .next = next, .captured.memory = -1};
  if (park(self, &error) < 0) conclude(self, &error);
}
