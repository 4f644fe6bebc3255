/* Implements both sides of a fork: the source gives a copy of its state, and the new box installs
 * it. */
#include "box/snapshot/fork.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "box/parts/image.h"
#include "box/parts/parts.h"
#include "box/parts/proxy.h"
#include "box/parts/stored_images.h"
#include "box/snapshot/state.h"
#include "core/text.h"
#include "core/tree.h"
#include "os/sparse.h"
#include "policy/load/load.h"
#include "policy/owner.h"

/* What follows a box into its forks, but is in no snapshot: its CA and placeholders, its stand-in
 * addresses, its image, the files whose export was undone, and how far it is set up. */
static const char *const identity[] = {"http.json",   "names",   ABX__IMAGE_PIN_FILE,
                                       "undone.json", "created", "setting-up"};

/* ---- The source's side ---- */

void abx__fork_note_rule(abx_box *box, bool allows, json_t *rule) {
  json_array_append_new(box->snapshots->live_rules,
                        json_pack("[bo]", allows, json_deep_copy(rule)));
}

static json_t *describe_source(const abx_box *box) {
  json_t *options = abx__start_options_for_fork(&box->options);
  json_t *source =
      json_pack("{ss sO sO sO so so}", "name", box->name, "config", box->config, "settings",
                box->settings.document, "rules", box->snapshots->live_rules, "options", options,
                "folder", abx__json_text(box->project));
  json_t *copy = json_deep_copy(source); /* the fork's jobs must share nothing with ours */
  json_decref(source);
  return copy;
}

static int copy_identity(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)job, (void)result;
  char from[PATH_MAX], to[PATH_MAX];
  for (size_t i = 0; i < ABX__COUNT(identity); i++) {
    ABX__TRY(abx__path(from, error, "%s/%s", op->box->folder, identity[i]));
    ABX__TRY(abx__path(to, error, "%s/../%s", op->box->snapshots->state, identity[i]));
    ABX__TRY(abx__tree_copy(from, to, error));
  }
  return 0;
}

static void on_identity_copied(abx_op *op, json_t *result, const abx__error *error) {
  static const abx__error removed = {ABX_ENOENT, "the box was removed meanwhile"};
  json_decref(result);
  if (op->box->removed) error = &removed;
  if (!error)
    abx__audit_write(
        op->box->audit, "box",
        json_pack("{ss sO* sO*}", "event", "fork", "to", json_object_get(op->options, "name"),
                  "tag", json_object_get(op->options, "snapshot")));
  abx__state_op_end(op, describe_source(op->box), error);
}

/* After the capture, so that `names` has every address that the guest knows. */
static void on_saved(abx_op *op, const abx__error *error) {
  if (error) {
    abx__state_op_end(op, NULL, error);
    return;
  }
  abx__box_save_issued(op->box);
  abx__op_run_job(op, copy_identity, on_identity_copied);
}

static int unpack(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)result;
  return abx__snapshot_open(op->box, job, abx__json_string(op->options, "snapshot"), error);
}

static void on_unpacked(abx_op *op, json_t *result, const abx__error *error) {
  json_decref(result);
  on_saved(op, error);
}

static void begin_copy(abx_op *op) {
  if (abx__json_string(op->options, "snapshot"))
    abx__op_run_job(op, unpack, on_unpacked);
  else
    abx__state_save(op, on_saved);
}

void abx__method_fork_out(abx_op *op) { abx__state_op_begin(op, begin_copy); }

/* ---- The fork's side ---- */

typedef struct abx__fork {
  abx_box *source; /* until the operation is done */
  abx_op *op;
  abx__staging staging;
  json_t *rules;
  bool inherits;
} abx__fork;

static void on_event(const abx_event *event, void *user) {
  abx_box *box = user;
  if (event->kind == ABX_EVENT_NOTICE || event->kind == ABX_EVENT_PROGRESS)
    abx__box_emit(box, event->kind, 0, abx__json_of(event->value));
  if (event->kind != ABX_EVENT_DONE) return;
  box->fork->source->forks_under_way--;
  abx__box_release(box->fork->source);
  box->fork->source = NULL;
  abx__box_release(box);
}

int abx__fork_plan(abx_box *box, const abx_box *source, abx__error *error) {
  abx__fork *self = box->fork = calloc(1, sizeof *self);
  if (!box->options.name_hint) box->options.name_hint = strdup(source->name);
  if (!self || !box->options.name_hint) return abx__fail_memory(error);
  box->options.new = true;
  self->inherits = !box->config || box->options.inherit;
  return abx__staging_open(box->ctx, &self->staging, error);
}

void abx__fork_begin(abx_box *box, abx_box *source) {
  abx__fork *self = box->fork;
  const char *tag = box->options.snapshot;
  json_t *options = json_pack("{ss ss so*}", "staging", self->staging.id, "name", box->name,
                              "snapshot", tag ? abx__json_text(tag) : NULL);
  if (abx__box_call(source, "fork_out", options, &self->op) < 0) return;
  abx_op_listen(self->op, on_event, box);
  abx__box_hold(self->source = source);
  source->forks_under_way++;
  abx__box_hold(box);
}

static int inherit_policy(abx_box *box, const json_t *source, abx__error *error) {
  json_t *config = json_deep_copy(json_object_get(source, "config"));
  int failed =
      !config || (box->config && json_array_extend(json_object_get(config, "layers"),
                                                   json_object_get(box->config, "layers")));
  json_decref(box->config);
  box->config = config;
  box->fork->rules = json_incref(json_object_get(source, "rules"));
  return failed ? abx__fail_memory(error) : 0;
}

static int inherit(abx_box *box, const json_t *source, abx__error *error) {
  const char *project = abx__json_string(source, "folder");
  if (box->fork->inherits) ABX__TRY(inherit_policy(box, source, error));
  ABX__TRY(abx__settings_read(&box->settings, json_object_get(source, "settings"), error));
  if (project && !box->options.folder && !(box->project = strdup(project)))
    return abx__fail_memory(error);
  ABX__TRY(abx__start_options_inherit(&box->options, json_object_get(source, "options"), error));
  int failed = json_object_set(box->record, "forked_from", json_object_get(source, "name"));
  return failed ? abx__fail_memory(error) : 0;
}

static int install(const abx_box *box, abx__error *error) {
  const char *staging = box->fork->staging.folder;
  char from[PATH_MAX], to[PATH_MAX];
  for (size_t i = 0; i < ABX__COUNT(identity); i++) {
    ABX__TRY(abx__path(from, error, "%s/%s", staging, identity[i]));
    ABX__TRY(abx__path(to, error, "%s/%s", box->folder, identity[i]));
    if (rename(from, to) < 0 && errno != ENOENT)
      return abx__fail_errno(error, "cannot make %s", ABX__SHOWN(to));
  }
  ABX__TRY(abx__path(from, error, "%s/state", staging));
  ABX__TRY(abx__state_install(box, from, error));
  rmdir(from);
  return 0;
}

/* The guest's own flushes cover the disks, but not the baseline that an export needs. */
static int sync_state(abx__job *job, void *user, abx__error *error) {
  (void)job;
  const abx_box *box = user;
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/" ABX__STATE_WORKSPACE, box->folder));
  if (access(path, F_OK) == 0) ABX__TRY(abx__tree_sync(path, error));
  ABX__TRY(abx__path(path, error, "%s/" ABX__LAYER_FILE, box->folder));
  ABX__TRY(abx__sync_path(path, error));
  for (size_t i = 0; i < ABX__COUNT(identity); i++) {
    ABX__TRY(abx__path(path, error, "%s/%s", box->folder, identity[i]));
    ABX__TRY(abx__sync_path(path, error));
  }
  return 0;
}

static void on_synced(void *user, const abx__error *error) {
  abx_box *box = user;
  if (error && !box->removed) abx__box_notice(box, "fork", "%s", error->text);
  abx__box_release(box);
}

static int receive(abx_box *box, abx__error *error) {
  abx__fork *self = box->fork;
  if (!self) return 0;
  if (self->source) return abx__fail(error, ABX_EAGAIN, "the state has not come yet");
  if (!self->op) return abx__fail_memory(error);
  int rc = abx_op_status(self->op);
  if (rc < 0) return abx__fail(error, rc, "%s", abx_op_error(self->op));
  ABX__TRY(inherit(box, abx__json_of(abx_op_result(self->op)), error));
  ABX__TRY(install(box, error));
  abx__staging_close(&self->staging);
  if (!box->keep) return 0;
  ABX__TRY(
      abx__job_start(box->ctx, &(abx__job_spec){sync_state, on_synced, NULL, box}, NULL, error));
  abx__box_hold(box);
  return 0;
}

/* An allowing rule that the fork's own layers, or a denial saved since, overrule is left out. */
int abx__fork_inherit_rules(abx_box *box, abx__error *error) {
  const json_t *rules = box->fork ? box->fork->rules : NULL;
  for (size_t i = 0; i < json_array_size(rules); i++) {
    bool allows = json_is_true(json_array_get(json_array_get(rules, i), 0));
    json_t *rule = json_array_get(json_array_get(rules, i), 1);
    if (allows && abx__policy_loaded_denial(box->policy, abx__json_string(rule, "rule"))) continue;
    int rc = abx__policy_add_rule(box->policy, allows, rule, error);
    if (rc < 0 && !allows) return rc;
    if (rc == 0) abx__fork_note_rule(box, allows, rule);
  }
  return 0;
}

static void give_up(abx_box *box) {
  if (box->fork && box->fork->source) abx_op_cancel(box->fork->op);
}

void abx__fork_free(abx_box *box) {
  abx__fork *self = box->fork;
  if (!self) return;
  abx_op_free(self->op);
  abx__staging_close(&self->staging);
  json_decref(self->rules);
  free(self);
  box->fork = NULL;
}

const abx__part abx__fork_part = {.receive = receive, .give_up = give_up, .close = abx__fork_free};
