/* Implements the methods that only read a change set: changes, patch and content. */
#include <fcntl.h>
#include <unistd.h>

#include "box/changes/export_pipeline.h"
#include "box/changes/workspace.h"
#include "core/text.h"
#include "os/anonymous_file.h"
#include "os/open.h"
#include "workspace/diff/patch.h"
#include "workspace/git/object_format.h"
#include "workspace/sets/store.h"

static int open_root(const abx_box *box, abx__error *error) {
  const char *root = abx__workspace_root(box);
  int fd = open(root, ABX__O_HANDLE | O_DIRECTORY | O_CLOEXEC);
  return fd < 0 ? abx__fail_errno(error, "cannot open the workspace %s", ABX__SHOWN(root)) : fd;
}

static int find_conflicts(abx__pipeline *pipeline, abx__job *job, abx__error *error) {
  if (abx__export_folder_is_gone(pipeline->box)) {
    abx__job_notice(job, "export", "%s has moved or gone, so conflicts were not looked for",
                    ABX__SHOWN(abx__workspace_root(pipeline->box)));
    return 0;
  }
  abx__journal host = {.job = job, .root = open_root(pipeline->box, error)};
  ABX__TRY(host.root);
  pipeline->plan.journal = &host;
  pipeline->plan.for_show = true;
  int rc = abx__export_plan_make(&pipeline->plan, error);
  pipeline->plan.journal = NULL;
  close(host.root);
  return rc;
}

static int list_changes(abx__pipeline *pipeline, abx__job *job, abx__error *error) {
  ABX__TRY(find_conflicts(pipeline, job, error));
  bool unchecked = abx__json_bool(pipeline->op->options, "check") && !pipeline->judges;
  if (unchecked)
    abx__job_notice(job, "export", "warning: on_export has not seen these changes: %s",
                    pipeline->box->policy_error.text);
  ABX__TRY(abx__report_changes(pipeline->box, pipeline->set, &pipeline->listing, job,
                               &pipeline->result, error));
  if (unchecked && json_object_set_new(pipeline->result, "unchecked", json_true()) < 0)
    return abx__fail_memory(error);
  if (!abx__json_bool(pipeline->op->options, "shown")) return 0;
  ABX__TRY(abx__changeset_pin(abx__workspace_store(pipeline->box), pipeline->set->id, error));
  return abx__shown_save(pipeline->box, pipeline->set->id, false, error);
}

static void start_changes(void *user) {
  static const abx__pipeline_kind kind = {.needs_risks = true, .work = list_changes};
  abx_op *op = user;
  abx__pipeline_start(op, &kind, abx__json_bool(op->options, "check"));
}

void abx__method_changes(abx_op *op) {
  if (abx__json_string(op->options, "set"))
    start_changes(op);
  else
    abx__sync_flush(op->box, start_changes, op);
}

/* A folder that has moved is taken to be as it was. */
static bool wants_sha256(const abx_box *box) {
  if (!abx__export_folder_is_gone(box)) return abx__uses_sha256(abx__workspace_root(box));
  json_t *facts = NULL;
  abx__store_load_facts(abx__workspace_store(box), &facts, &(abx__error){0});
  bool wants = abx__json_bool(facts, "sha256");
  json_decref(facts);
  return wants;
}

static int write_patch(abx__pipeline *pipeline, abx__job *job, abx__error *error) {
  int fd = abx__scratch_file(pipeline->box->folder, error);
  ABX__TRY(fd);
  pipeline->output = fd;
  abx__patch_writer writer = {.fd = fd,
                              .job = job,
                              .brief = abx__json_bool(pipeline->op->options, "brief"),
                              .sha256 = wants_sha256(pipeline->box)};
  int rc = 0;
  for (size_t i = 0; rc == 0 && i < pipeline->listing.count; i++) {
    abx__file *file = &pipeline->listing.files[i];
    file->accept_risks = true;
    abx__job_progress(job, "writing the patch", i, pipeline->listing.count, "files");
    if (abx__job_cancelled(job))
      rc = abx__fail(error, ABX_ECANCELED, "cancelled");
    else if (file->selected && !file->denied)
      rc = abx__patch_add(&writer, file, error);
  }
  int ended = abx__patch_end(&writer, rc < 0 ? NULL : error);
  ABX__TRY(rc < 0 ? rc : ended);
  lseek(fd, 0, SEEK_SET);
  pipeline->result = json_pack("{ss so}", "set", pipeline->set->id, "withheld",
                               abx__report_held(&pipeline->listing));
  return 0;
}

void abx__method_patch(abx_op *op) {
  static const abx__pipeline_kind kind = {.work = write_patch};
  abx__pipeline_start(op, &kind, abx__json_bool(op->options, "allowed_only"));
}

static int open_side(const abx__pipeline *pipeline, const abx__file *file, abx__opened *out,
                     abx__error *error) {
  const char *side = abx__json_string(pipeline->op->options, "side");
  if (!side || !strcmp(side, "new") || !strcmp(side, "old")) {
    abx__content old = file->original ? file->original->content : file->before;
    out->content = side && !strcmp(side, "old") ? old : file->after;
    return 0;
  }
  if (strcmp(side, "host") != 0)
    return abx__fail(error, ABX_EINVAL, "side is \"old\", \"new\" or \"host\"");
  int root = open_root(pipeline->box, error);
  ABX__TRY(root);
  abx__state state;
  const char *path = file->old_path ? file->old_path : file->path;
  int rc = abx__look(root, path, &state, error);
  if (rc == 0 && abx__has_content(&state)) rc = abx__open_content(root, path, out, error);
  close(root);
  return rc;
}

static int write_content(abx__pipeline *pipeline, abx__job *job, abx__error *error) {
  (void)job;
  const char *path = abx__json_string(pipeline->op->options, "path");
  const abx__file *file = abx__listing_find(&pipeline->listing, path);
  if (!file) return abx__fail(error, ABX_ENOENT, "there is no change to %s", ABX__SHOWN(path));
  int fd = abx__scratch_file(pipeline->box->folder, error);
  ABX__TRY(fd);
  pipeline->output = fd;

  abx__opened side = {0};
  int rc = open_side(pipeline, file, &side, error);
  if (rc == 0) rc = abx__content_write(&side.content, fd, error);
  pipeline->result =
      json_pack("{sb sI}", "exists", side.content.mode != 0, "size", (json_int_t)side.content.size);
  abx__opened_close(&side);
  lseek(fd, 0, SEEK_SET);
  return rc;
}

void abx__method_content(abx_op *op) {
  static const abx__pipeline_kind kind = {.work = write_content};
  abx__pipeline_start(op, &kind, false);
}
