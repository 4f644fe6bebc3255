/* Implements the method `restore`. The box is not touched until the whole snapshot has been
 * unpacked and found sound. Its commands are then frozen, so that no work can appear after the
 * check for it. */
#include "box/changes/export.h"
#include "box/changes/workspace.h"
#include "box/snapshot/state.h"
#include "core/text.h"
#include "core/tree.h"
#include "workspace/sets/store.h"

static void finish_when_settled(abx_op *op) {
  abx_box *box = op->box;
  const abx__error *failure = abx__box_failure(box);
  if (box->state != ABX__BOX_RUNNING && box->state != ABX__BOX_STOPPED) return;
  abx__box_proceed(op);
  if (box->snapshots->was_up && box->state == ABX__BOX_STOPPED && failure) {
    abx__error error;
    abx__fail(&error, failure->code, "the box was restored, but did not start again: %s",
              failure->text);
    abx__state_op_end(op, NULL, &error);
  } else {
    abx__state_op_end(op, abx__box_describe(box), NULL);
  }
}

/* When the box has no VM. */
static void install(abx_box *box) {
  abx_op *op = box->snapshots->op;
  abx__error error;
  int rc = box->removed ? abx__fail(&error, ABX_ENOENT, "the box was removed meanwhile")
                        : abx__state_install(box, box->snapshots->state, &error);
  if (rc == 0) rc = abx__workspace_reload(box, &error);
  if (rc < 0) {
    abx__state_op_end(op, NULL, &error);
    return;
  }
  abx__audit_write(
      box->audit, "box",
      json_pack("{ss sO}", "event", "restore", "tag", json_object_get(op->options, "tag")));
  abx__state_op_release(box);
  abx__state_op_wait(op, finish_when_settled);
}

static void replace_vm(abx_op *op, const abx__error *error) {
  if (error) {
    abx__state_op_end(op, NULL, error);
    return;
  }
  op->box->snapshots->was_up = abx__box_is_up(op->box);
  abx__box_replace_vm(op->box, install);
}

static void on_flushed(abx_op *op, const abx__error *error) {
  bool goes_on = error && error->code != ABX_ECANCELED && abx__json_bool(op->options, "force");
  if (goes_on)
    abx__box_notice(op->box, "restore", "the guest did not flush its volumes: %s", error->text);
  replace_vm(op, goes_on ? NULL : error);
}

/* Volumes outlive the VM, so they get what the guest has written. */
static void on_reserved(abx_op *op, const abx__error *error) {
  if (!error && op->box->state == ABX__BOX_RUNNING && op->box->volumes)
    abx__state_op_ask(op, "flush", on_flushed);
  else
    replace_vm(op, error);
}

static void on_checked(abx_op *op, const abx__error *error) {
  if (!error) {
    abx__state_op_reserve(op, on_reserved);
    return;
  }
  abx__error refusal = *error;
  char *advice = error->code == ABX_EUNSAVED ? strstr(refusal.text, "rm --force") : NULL;
  if (advice) {
    *advice = '\0';
    abx__fail(&refusal, refusal.code, "%srestore --force", refusal.text);
  }
  abx__state_op_end(op, NULL, &refusal);
}

/* An export moves the baseline, which must be the one that its set was frozen against. */
static void check_when_quiet(abx_op *op) {
  abx_box *box = op->box;
  if (box->exports_under_way || (!abx__box_is_up(box) && box->state != ABX__BOX_STOPPED)) return;
  abx__box_proceed(op);
  if (abx__box_is_up(box)) {
    abx__box_inhibit(box, ABX__INHIBIT_STOP, true);
    abx__state_op_freeze(box, true);
  }
  if (abx__json_bool(op->options, "force"))
    on_checked(op, NULL);
  else
    abx__workspace_check_kept(op, box->snapshots->set, on_checked);
}

/* Without it, all unexported work counts as lost. */
static void load_set(abx__snapshot_state *part) {
  char store[PATH_MAX], path[PATH_MAX];
  abx__buf id = {.max = ABX__SET_ID_SIZE};
  if (abx__path(store, NULL, "%s/" ABX__STATE_WORKSPACE, part->state) < 0) return;
  int rc = abx__store_is_current(store)
               ? abx__path(path, NULL, "%s/latest", store)
               : abx__path(path, NULL, "%s/" ABX__STATE_RESUMED_SET, part->state);
  if (rc == 0 && abx__read_file(path, &id, NULL) == 0 && id.len &&
      abx__changeset_load(store, (const char *)id.data, &part->set, &(abx__error){0}) < 0)
    part->set = NULL;
  abx__buf_free(&id);
}

static int unpack(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)result;
  ABX__TRY(abx__snapshot_open(op->box, job, abx__json_string(op->options, "tag"), error));
  /* An undo so far belongs to the baseline that is being replaced, even if that is damaged. */
  abx__export_catch_up(op->box, job, &(abx__error){0});
  load_set(op->box->snapshots);
  return abx__tree_sync(op->box->snapshots->state, error);
}

static void on_unpacked(abx_op *op, json_t *result, const abx__error *error) {
  if (error) {
    abx__state_op_end(op, result, error);
    return;
  }
  abx__box_inhibit(op->box, ABX__INHIBIT_CALLS, true);
  abx__state_op_wait(op, check_when_quiet);
}

static void begin(abx_op *op) { abx__op_run_job(op, unpack, on_unpacked); }

void abx__method_restore(abx_op *op) { abx__state_op_begin(op, begin); }
