/* Implements the method `refresh`. With nothing to send it never involves the guest, so it may be
 * polled. */
#include "box/changes/export.h"
#include "box/changes/workspace_part.h"
#include "box/snapshot/resume.h"
#include "workspace/apply/refresh.h"

static int refresh(abx__job *job, abx__transfer *guest, void *user, abx__error *error) {
  abx_op *op = user;
  abx_box *box = op->box;
  struct abx__workspace_state *part = box->workspace;
  if (!box->settings.has_workspace)
    return abx__fail(error, ABX_EPOLICY, "the policy of '%s' no longer has a workspace", box->name);
  if (part->read_only)
    return abx__fail(
        error, ABX_ENOTSUP,
        "the workspace of '%s' is read-only; stop and start the box to get a fresh copy",
        box->name);
  bool is_paused = abx__resume_is_pending(box);
  if (is_paused) guest = NULL; /* it has only a copy of the disk */
  abx__journal journal;
  abx__scan scan = {job,          &box->ctx->folders, part->root, &box->settings.workspace,
                    &part->asker, .root_fd = -1};
  abx__freeze_spec spec = {job, part->store, guest, NULL, box->settings.workspace.limits};
  json_t *result = NULL;
  int rc = abx__export_hold(box, job, &journal, error);
  if (rc == 0) rc = abx__scan_run(&scan, error);
  if (rc == 0) rc = abx__refresh(&spec, &scan, &journal, &result, error);
  abx__journal_close(&journal);
  if (rc == ABX_EAGAIN && is_paused)
    rc = abx__fail(error, ABX_EBUSY,
                   "the box '%s' was restored, and its processes need its files as they were; "
                   "start it, and then refresh",
                   box->name);
  if (rc == 0) abx__scan_report(&scan, part->told);
  op->state = result;
  abx__scan_free(&scan);
  return rc;
}

static void refreshed(void *user, const abx__error *error) {
  abx_op *op = user;
  if (error) {
    json_decref(op->state);
    abx__op_conclude(op, error);
  } else {
    abx__op_finish(op, op->state);
  }
}

void abx__workspace_refresh(abx_op *op) {
  abx__error error;
  abx__workspace_task spec = {refresh, refreshed, op, .host_first = true};
  op->state = NULL;
  if (abx__workspace_enqueue(op->box, op, &spec, &error) < 0) abx__op_conclude(op, &error);
}
