/* The method `export`, and its use by sync.
 *
 * The host changes first and the baseline after it. If the process dies between the two, the next
 * command moves the baseline (export_pending.c). */
#include "box/changes/export_patches.h"
#include "box/changes/export_pipeline.h"
#include "box/changes/workspace.h"
#include "core/text.h"

static int change_host(abx__flow *flow, abx__job *job, abx__error *error) {
  abx__saved_patch patch = {.fd = -1};
  char token[ABX__TOKEN_SIZE];
  ABX__TRY(abx__journal_make_token(token, error));
  ABX__TRY(abx__export_pending_save(flow->box, token, flow->set->id, &flow->listing,
                                    json_object_get(flow->op->options, "hunks"), error));
  abx__record_info info = {.token = token,
                           .box = flow->box->name,
                           .box_id = flow->box->id,
                           .patch = patch.path,
                           .sync = flow->kind->syncs};
  int rc = abx__saved_patch_write(flow, job, &patch, error);
  if (rc == 0) rc = abx__landing_apply(&flow->landing, &info, error);
  if (rc == 0) json_object_set_new(flow->result, "patch", abx__json_text(patch.path));
  abx__saved_patch_close(flow, &patch, rc == 0);
  return rc;
}

/* With the journal and the baseline open. */
static int land(abx__flow *flow, abx__baseline *baseline, abx__job *job, abx__error *error) {
  ABX__TRY(abx__export_mark_known(&flow->listing, baseline, error));
  ABX__TRY(abx__landing_plan(&flow->landing, error));
  bool takes = flow->landing.edits.count > 0;
  flow->again = !takes && flow->shown.tried;
  if (flow->again) return 0;
  ABX__TRY(abx__report_export(flow->set, &flow->listing, &flow->result, error));
  if (!takes || abx__json_bool(flow->op->options, "dry_run")) return 0;

  ABX__TRY(abx__export_move_baseline(&flow->listing, baseline, error));
  if (abx__landing_changes_host(&flow->landing)) ABX__TRY(change_host(flow, job, error));
  abx__error late;
  if (abx__baseline_commit(baseline, &late) == 0)
    abx__export_pending_clear(flow->box);
  else
    abx__job_notice(job, "export",
                    "%s; the changes are on the host, and the next command will tidy up",
                    late.text);
  abx__undone_forget(flow->box, &flow->listing);
  return 0;
}

static int apply(abx__flow *flow, abx__job *job, abx__error *error) {
  abx_box *box = flow->box;
  abx__journal journal;
  abx__baseline *baseline = NULL;
  flow->landing.journal = &journal;
  int rc =
      abx__journal_open(&journal, job, box->ctx->folders.data, abx__workspace_root(box), error);
  if (rc == 0) rc = abx__export_rewind(box, &journal, error);
  if (rc == 0) rc = abx__baseline_open(abx__workspace_store(box), &baseline, error);
  if (rc == 0) rc = land(flow, baseline, job, error);
  abx__baseline_close(baseline);
  abx__journal_close(&journal);
  flow->landing.journal = NULL;

  if (rc == 0 && !flow->again && !flow->kind->syncs &&
      !abx__json_bool(flow->op->options, "dry_run")) {
    /* Exporting another set supersedes the one that was shown. */
    bool was_shown = !strcmp(abx__shown_load(box).id, flow->set->id);
    abx__shown_save(box, was_shown ? flow->set->id : "", was_shown, NULL);
  }
  return rc;
}

/* ---- What the guest has done since the set was frozen ---------------------------------------- */

static int count_newer(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)job;
  const abx__flow *flow = op->state;
  json_int_t newer = 0;
  for (size_t i = 0; i < flow->later_set->count; i++) {
    const abx__change *later = &flow->later_set->changes[i];
    const abx__change *earlier = abx__changeset_find(flow->set, later->path);
    int same = earlier ? abx__content_same(&earlier->after, &later->after, error) : 0;
    ABX__TRY(same);
    newer += !same;
  }
  *result = json_integer(newer);
  return 0;
}

/* The export has happened, so not knowing what is newer is no failure of it. */
static void newer_counted(abx_op *op, json_t *newer, const abx__error *error) {
  abx__flow *flow = op->state;
  if (newer) json_object_set_new(flow->result, "newer", newer);
  if (error) json_object_set_new(flow->result, "newer_error", abx__json_text(error->text));
  abx__flow_end(flow, NULL);
}

static void frozen_again(void *user, abx__changeset *set, const abx__error *error) {
  abx__flow *flow = user;
  flow->later_set = set;
  if (error)
    newer_counted(flow->op, NULL, error);
  else
    abx__op_run_job(flow->op, count_newer, newer_counted);
}

static void after_export(abx__flow *flow) {
  bool dry_run = abx__json_bool(flow->op->options, "dry_run");
  if (!dry_run) abx__report_audit(flow->box, flow->result);
  abx__error error;
  json_t *named = flow->set->by_name ? flow->named : NULL;
  if (dry_run || flow->fresh)
    abx__flow_end(flow, NULL);
  else if (abx__workspace_freeze(flow->box, flow->op, named, frozen_again, flow, &error) < 0)
    newer_counted(flow->op, NULL, &error);
}

void abx__method_export(abx_op *op) {
  static const abx__flow_kind kind = {
      .exports = true, .needs_risks = true, .work = apply, .after = after_export};
  abx__flow_start(op, &kind, true);
}

void abx__method_sync_out(abx_op *op) {
  static const abx__flow_kind kind = {
      .exports = true, .syncs = true, .needs_risks = true, .work = apply};
  if (op->box->exports && op->box->exports->sync)
    abx__flow_start(op, &kind, true);
  else
    abx__op_fail(op, ABX_EBUSY, "%s is not syncing", op->box->name);
}
