/* Implements the method `export_branch`, which fetches the guest's commits, puts their files
 * through export's checks, and then moves the branch. */
#include "workspace/branch/branch.h"

#include <stdlib.h>
#include <unistd.h>

#include "box/changes/export_part.h"
#include "box/changes/workspace_part.h"
#include "box/parts/parts.h"
#include "os/anonymous_file.h"

typedef struct request {
  abx__branch branch;
  abx__error failure;
  int patches; /* a file to yield, or -1 */
} request;

static int fetch(abx__job *job, abx__transfer *guest, void *user, abx__error *error) {
  abx_op *op = user;
  request *self = op->state;
  abx__changeset *set;
  abx__branch_clear(&self->branch);
  ABX__TRY(abx__export_catch_up(op->box, job, error));
  ABX__TRY(abx__workspace_freeze_now(op->box, job, guest, NULL, &set, error));
  int rc = abx__branch_fetch(&self->branch, job, guest, set, error);
  abx__changeset_free(set);
  return rc;
}

/* The record comes first: an undo passes over a branch that never moved. */
static int move(abx_box *box, abx__branch *branch) {
  abx__journal journal;
  abx__record_info info = {
      .box = box->name, .box_id = box->id, .branches = abx__branch_moves(branch)};
  if (!info.branches) return abx__fail_memory(branch->error);
  /* Making a branch displaces nothing, so it is no step of undo. */
  for (size_t i = json_array_size(info.branches); i--;)
    if (!json_object_get(json_array_get(info.branches, i), "before"))
      json_array_remove(info.branches, i);
  int rc = abx__journal_open(&journal, branch->job, box->ctx->folders.data,
                             abx__workspace_root(box), branch->error);
  if (rc == 0 && json_array_size(info.branches))
    rc = abx__journal_apply(&journal, &(abx__edits){0}, &info, NULL, NULL, branch->error);
  if (rc == 0) rc = abx__branch_move(branch);
  abx__journal_close(&journal);
  json_decref(info.branches);
  return rc;
}

static int conclude(abx_op *op, json_t **result) {
  request *self = op->state;
  abx__branch *branch = &self->branch;
  bool writes = !json_array_size(branch->held) && !abx__json_bool(op->options, "dry_run");
  if (abx__json_bool(op->options, "patches"))
    ABX__TRY(self->patches = abx__scratch_file(branch->spec.store, branch->error));
  if (writes) ABX__TRY(abx__branch_write(branch));
  ABX__TRY(abx__branch_describe(branch, self->patches, result));
  return writes ? move(op->box, branch) : 0;
}

/* Also after a failure, since removing the scratch folder blocks. */
static int write_branch(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  request *self = op->state;
  self->branch.job = job;
  self->branch.error = error;
  if (self->failure.code < 0) *error = self->failure;
  int rc = self->failure.code < 0 ? self->failure.code : conclude(op, result);
  abx__branch_clear(&self->branch);
  return rc;
}

static void audit(abx_box *box, json_t *result) {
  json_t *held = json_object_get(result, "held");
  abx__audit_write(box->audit, "export",
                   json_pack("{ss sO sO sO}", "verdict", json_array_size(held) ? "deny" : "allow",
                             "branch", json_object_get(result, "branch"), "commits",
                             json_object_get(result, "commits"), "held", held));
}

static void on_written(abx_op *op, json_t *result, const abx__error *error) {
  request *self = op->state;
  abx__branch_clear(&self->branch);
  int patches = self->patches;
  free(self);
  op->box->workspace->exporting_branch = false;
  if (error) {
    if (patches >= 0) close(patches);
    json_decref(result);
    abx__op_conclude(op, error);
    return;
  }
  if (!abx__json_bool(op->options, "dry_run")) audit(op->box, result);
  if (patches < 0) {
    abx__op_finish(op, result);
    return;
  }
  lseek(patches, 0, SEEK_SET);
  abx__op_yield_file(op, patches, result);
}

/* Several commits may change one file. */
static int add_held(json_t *all, json_t *more) {
  size_t i;
  json_t *each, *listed = json_object();
  int failed = json_array_extend(all, more);
  json_t *given = json_copy(all);
  json_array_clear(all);
  json_array_foreach(given, i, each) {
    const char *path = abx__json_string(each, "path");
    json_t *last = path ? json_object_get(listed, path) : NULL;
    if (last && json_equal(last, each)) continue;
    failed |= json_array_append(all, each) | (path && json_object_set_nocheck(listed, path, each));
  }
  failed |= !given;
  json_decref(given);
  json_decref(listed);
  return failed;
}

static void checked(void *user, json_t *held, const abx__error *error) {
  abx_op *op = user;
  request *self = op->state;
  if (error)
    self->failure = *error;
  else if (add_held(self->branch.held, held))
    abx__fail_memory(&self->failure);
  abx__op_run_job(op, write_branch, on_written);
}

static void fetched(void *user, const abx__error *error) {
  abx_op *op = user;
  const abx__branch *branch = &((request *)op->state)->branch;
  abx__error cause;
  if (error || abx__export_check(op, branch->changes, branch->count, branch->spec.accepted, checked,
                                 op, &cause) < 0)
    checked(op, NULL, error ? error : &cause);
}

static void export_branch(abx_op *op) {
  abx_box *box = op->box;
  if (!box->workspace) {
    abx__op_fail(op, ABX_ENOENT, "the box '%s' has no workspace", box->name);
    return;
  }
  if (box->workspace->exporting_branch) {
    abx__op_fail(op, ABX_EBUSY, "the commits of '%s' are being exported already", box->name);
    return;
  }
  abx__error error;
  request *self = op->state = calloc(1, sizeof *self);
  int rc = self ? abx__export_need_folder(box, &error) : abx__fail_memory(&error);
  if (self && rc == 0) {
    self->patches = -1;
    self->branch = (abx__branch){.spec = {.store = abx__workspace_store(box),
                                          .box = box->name,
                                          .name = abx__json_string(op->options, "branch"),
                                          .ref = abx__json_string(op->options, "ref"),
                                          .repository = abx__json_string(op->options, "repository"),
                                          .accepted = json_object_get(op->options, "risky"),
                                          .limits = box->settings.workspace.limits,
                                          .asker = &box->workspace->asker,
                                          .replaces = abx__json_bool(op->options, "force"),
                                          .signs = abx__json_bool(op->options, "sign")},
                                 .scratch = -1};
    rc = abx__workspace_enqueue(box, op, &(abx__workspace_task){fetch, fetched, op}, &error);
  }
  if (rc == 0) {
    box->workspace->exporting_branch = true;
    return;
  }
  free(self);
  abx__op_conclude(op, &error);
}

const abx__method abx__branch_methods[] = {
    {"export_branch",
     "branch:string! ref:string repository:string risky:list force:bool sign:bool "
     "dry_run:bool patches:bool",
     ABX__NEEDS_PARTS, export_branch, .exports = true},
    {0},
};
