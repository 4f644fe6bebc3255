/* Implements the method `export`, and its use by sync.
 *
 * The host changes first and the baseline after it. If the process dies between the two, the next
 * command moves the baseline (export_pending.c). */
#include "box/changes/export_patches.h"
#include "box/changes/export_pipeline.h"
#include "box/changes/workspace.h"
#include "core/text.h"
#include "workspace/send/send.h"

static int change_host(abx__pipeline *pipeline, abx__job *job, abx__error *error) {
  abx__saved_patch patch = {.fd = -1};
  char token[ABX__TOKEN_SIZE];
  ABX__TRY(abx__journal_make_token(token, error));
  ABX__TRY(abx__export_pending_save(pipeline->box, token, pipeline->set->id, &pipeline->listing,
                                    json_object_get(pipeline->op->options, "hunks"), error));
  abx__record_info info = {.token = token,
                           .box = pipeline->box->name,
                           .box_id = pipeline->box->id,
                           .patch = patch.path,
                           .sync = pipeline->kind->syncs};
  int rc = abx__saved_patch_write(pipeline, job, &patch, error);
  if (rc == 0) rc = abx__export_plan_apply(&pipeline->plan, &info, error);
  if (rc == 0) json_object_set_new(pipeline->result, "patch", abx__json_text(patch.path));
  abx__saved_patch_close(pipeline, &patch, rc == 0);
  return rc;
}

/* With the journal and the baseline open. */
static int apply_plan(abx__pipeline *pipeline, abx__baseline *baseline, abx__job *job,
                      abx__error *error) {
  ABX__TRY(abx__export_mark_known(&pipeline->listing, baseline, error));
  ABX__TRY(abx__export_plan_make(&pipeline->plan, error));
  bool takes = pipeline->plan.edits.count > 0;
  pipeline->again = !takes && pipeline->shown.tried;
  if (pipeline->again) return 0;
  ABX__TRY(abx__report_export(pipeline->set, &pipeline->listing, &pipeline->result, error));
  if (!takes || abx__json_bool(pipeline->op->options, "dry_run")) return 0;

  ABX__TRY(abx__export_move_baseline(&pipeline->listing, baseline, error));
  if (abx__export_plan_changes_host(&pipeline->plan)) ABX__TRY(change_host(pipeline, job, error));
  abx__error late;
  if (abx__baseline_commit(baseline, &late) == 0)
    abx__export_pending_clear(pipeline->box);
  else
    abx__job_notice(job, "export",
                    "%s; the changes are on the host, and the next command will tidy up",
                    late.text);
  abx__undone_forget(pipeline->box, &pipeline->listing);
  return 0;
}

static int apply(abx__pipeline *pipeline, abx__job *job, abx__error *error) {
  abx_box *box = pipeline->box;
  abx__journal journal;
  abx__baseline *baseline = NULL;
  pipeline->plan.journal = &journal;
  int rc =
      abx__journal_open(&journal, job, box->ctx->folders.data, abx__workspace_root(box), error);
  if (rc == 0) rc = abx__export_rewind(box, &journal, error);
  if (rc == 0 && pipeline->kind->syncs)
    rc = abx__send_leave_out_paused(abx__workspace_store(box), job, &pipeline->listing, error);
  if (rc == 0) rc = abx__baseline_open(abx__workspace_store(box), &baseline, error);
  if (rc == 0) rc = apply_plan(pipeline, baseline, job, error);
  abx__baseline_close(baseline);
  abx__journal_close(&journal);
  pipeline->plan.journal = NULL;

  if (rc == 0 && !pipeline->again && !pipeline->kind->syncs &&
      !abx__json_bool(pipeline->op->options, "dry_run")) {
    /* Exporting another set supersedes the one that was shown. */
    bool was_shown = !strcmp(abx__shown_load(box).id, pipeline->set->id);
    abx__shown_save(box, was_shown ? pipeline->set->id : "", was_shown, NULL);
  }
  return rc;
}

/* ---- What the guest has done since the set was frozen ---------------------------------------- */

static int count_newer(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)job;
  const abx__pipeline *pipeline = op->state;
  json_int_t newer = 0;
  for (size_t i = 0; i < pipeline->later_set->count; i++) {
    const abx__change *later = &pipeline->later_set->changes[i];
    const abx__change *earlier = abx__changeset_find(pipeline->set, later->path);
    int same = earlier ? abx__content_same(&earlier->after, &later->after, error) : 0;
    ABX__TRY(same);
    newer += !same;
  }
  *result = json_integer(newer);
  return 0;
}

/* The export has happened, so not knowing what is newer is no failure of it. */
static void newer_counted(abx_op *op, json_t *newer, const abx__error *error) {
  abx__pipeline *pipeline = op->state;
  if (newer) json_object_set_new(pipeline->result, "newer", newer);
  if (error) json_object_set_new(pipeline->result, "newer_error", abx__json_text(error->text));
  abx__pipeline_end(pipeline, NULL);
}

static void frozen_again(void *user, abx__changeset *set, const abx__error *error) {
  abx__pipeline *pipeline = user;
  pipeline->later_set = set;
  if (error)
    newer_counted(pipeline->op, NULL, error);
  else
    abx__op_run_job(pipeline->op, count_newer, newer_counted);
}

static void after_export(abx__pipeline *pipeline) {
  bool dry_run = abx__json_bool(pipeline->op->options, "dry_run");
  if (!dry_run) abx__report_audit(pipeline->box, pipeline->result);
  abx__error error;
  json_t *named = pipeline->set->by_name ? pipeline->named : NULL;
  if (dry_run || pipeline->fresh)
    abx__pipeline_end(pipeline, NULL);
  else if (abx__workspace_freeze(pipeline->box, pipeline->op, named, frozen_again, pipeline,
                                 &error) < 0)
    newer_counted(pipeline->op, NULL, &error);
}

void abx__method_export(abx_op *op) {
  static const abx__pipeline_kind kind = {
      .exports = true, .needs_risks = true, .work = apply, .after = after_export};
  abx__pipeline_start(op, &kind, true);
}

void abx__method_sync_out(abx_op *op) {
  static const abx__pipeline_kind kind = {
      .exports = true, .syncs = true, .needs_risks = true, .work = apply};
  if (op->box->exports && op->box->exports->sync)
    abx__pipeline_start(op, &kind, true);
  else
    abx__op_fail(op, ABX_EBUSY, "%s is not syncing", op->box->name);
}
