/* Implements the method `copy_out`: one guest file is read into a scratch file, checked like any
 * export, and put in place through a journal, so that it can be undone. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "box/changes/export_part.h"
#include "box/changes/workspace.h"
#include "core/text.h"
#include "os/anonymous_file.h"
#include "workspace/sets/freeze.h"

typedef struct copying {
  abx_op *op, *read;
  json_t *placeholders;
  int scratch;
  abx__transfer records; /* that have come from the guest */
  bool ended;
  uint64_t size, data_size;
  abx__limits limits;
  abx__error error;
  abx__listing listing;
  char guest_path[PATH_MAX]; /* as on_export sees it */
  char to[PATH_MAX];
  char root[PATH_MAX]; /* the workspace if `to` is in it, else the folder that it is in */
  bool in_workspace;
} copying;

static void end_copy(copying *copy, json_t *result, const abx__error *error) {
  if (error) {
    json_decref(result);
    abx__op_conclude(copy->op, error);
  } else {
    abx__op_finish(copy->op, result);
  }
  abx__listing_free(&copy->listing);
  abx__close(&copy->scratch);
  abx__transfer_free(&copy->records);
  json_decref(copy->placeholders);
  free(copy);
}

static const char *beneath_root(const copying *copy) {
  const char *rest = copy->to + strlen(copy->root);
  return rest + (*rest == '/');
}

/* Copying a file onto its own original is an export in effect: once both sides are found equal, the
 * baseline moves. So the record names the box and the baseline, for an undo to move it back. */
static int apply_as_export(abx_box *box, abx__export_plan *plan, abx__error *error) {
  abx__file *file = plan->listing->files;
  abx__state *base = &plan->edits.items->base;
  abx__baseline *baseline;
  ABX__TRY(abx__export_rewind(box, plan->journal, error));
  ABX__TRY(abx__baseline_open(abx__workspace_store(box), &baseline, error));
  file->before = abx__baseline_get(baseline, file->path);
  *base = abx__state_of(&file->before);
  int rc = file->before.mode ? abx__pour(&file->before, -1, base, error) : 0;
  if (rc == 0)
    rc = abx__export_plan_apply(plan, &(abx__record_info){.box = box->name, .box_id = box->id},
                                error);
  file->before = (abx__content){0};
  abx__baseline_close(baseline);
  return rc;
}

static int put_in_place(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  copying *copy = op->state;
  abx__file *file = copy->listing.files;
  file->path = beneath_root(copy);
  abx__journal journal;
  abx__export_plan plan = {
      .journal = &journal, .listing = &copy->listing, .scratch = op->box->folder};
  int rc = abx__journal_open(&journal, job, op->ctx->folders.data, copy->root, error);
  if (rc == 0) rc = abx__export_plan_make(&plan, error);
  if (rc == 0 && !file->taken)
    rc = abx__fail(error, ABX_EEXIST, "cannot copy to %s: %s%s", ABX__SHOWN(copy->to), file->reason,
                   file->overwrite ? "" : "; --force replaces a file");
  if (rc == 0 && abx__export_plan_changes_host(&plan))
    rc = copy->in_workspace && strcmp(copy->guest_path, file->path) == 0
             ? apply_as_export(op->box, &plan, error)
             : abx__export_plan_apply(&plan, &(abx__record_info){.box = op->box->name}, error);
  abx__export_plan_free(&plan);
  abx__journal_close(&journal);
  *result = json_pack("{so sI}", "to", abx__json_text(copy->to), "size", (json_int_t)copy->size);
  return rc;
}

static void audit_copy(const copying *copy, const char *why, const char *reason) {
  abx__audit_write(
      copy->op->box->audit, "export",
      json_pack("{ss ss* so* so so sI}", "verdict", why ? "deny" : "allow", "rule", why, "reason",
                reason ? abx__json_text(reason) : NULL, "path", abx__json_text(copy->guest_path),
                "to", abx__json_text(copy->to), "size", (json_int_t)copy->size));
}

static void placed(abx_op *op, json_t *result, const abx__error *error) {
  if (!error) audit_copy(op->state, NULL, NULL);
  end_copy(op->state, result, error);
}

static void judged(void *user, const abx__error *error) {
  copying *copy = user;
  abx__buf reason = {0};
  const char *why = error ? NULL : abx__file_hold(copy->listing.files, &reason);
  if (why) {
    const char *text = reason.data ? (const char *)reason.data : why;
    audit_copy(copy, why, text);
    abx__fail(&copy->error, ABX_EPOLICY, "%s is held back: %s%s", ABX__SHOWN(copy->guest_path),
              ABX__SHOWN(text), strcmp(why, "risk") ? "" : "; --risky takes it anyway");
    error = &copy->error;
  }
  abx__buf_free(&reason);
  if (error)
    end_copy(copy, NULL, error);
  else
    abx__op_run_job(copy->op, put_in_place, placed);
}

static int locate(copying *copy, abx__error *error) {
  const char *to = abx__json_string(copy->op->options, "to");
  const char *workspace = abx__workspace_root(copy->op->box);
  char folder[PATH_MAX], real[PATH_MAX];
  struct stat status;
  bool into_folder = abx__ends_with(to, "/") || (stat(to, &status) == 0 && S_ISDIR(status.st_mode));
  ABX__TRY(
      abx__path(folder, error, "%.*s/", (int)(into_folder ? strlen(to) : abx__parent_len(to)), to));
  if (!realpath(folder, copy->root))
    return abx__fail_errno(error, "cannot copy into %s", ABX__SHOWN(folder));
  ABX__TRY(abx__path(copy->to, error, "%s/%s", copy->root[1] ? copy->root : "",
                     abx__last_name(into_folder ? copy->guest_path : to)));
  const char *refusal = abx__path_refusal(copy->to + 1);
  if (refusal)
    return abx__fail(error, ABX_EINVAL, "cannot copy to %s: %s", ABX__SHOWN(copy->to), refusal);
  copy->in_workspace = workspace && realpath(workspace, real) && abx__path_within(copy->to, real);
  if (copy->in_workspace) memcpy(copy->root, real, sizeof real);
  return 0;
}

/* Risks go by where the file is written. */
static int assess(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)result;
  copying *copy = op->state;
  ABX__TRY(locate(copy, error));
  struct stat status;
  bool executable =
      lstat(copy->to, &status) == 0 && S_ISREG(status.st_mode) && (status.st_mode & S_IXUSR) != 0;
  abx__change change = {
      .path = copy->in_workspace ? beneath_root(copy) : copy->to + 1,
      .after = abx__content_of_fd(executable ? ABX__MODE_EXECUTABLE : ABX__MODE_FILE, copy->scratch,
                                  0, copy->size)};
  ABX__TRY(abx__listing_make(&change, 1, &copy->listing, error));
  abx__file *file = copy->listing.files;
  file->accept_risks = abx__json_bool(op->options, "risky");
  file->overwrite = abx__json_bool(op->options, "overwrite");
  abx__risk_rules rules = {.workspace = copy->in_workspace ? copy->root : "/",
                           .placeholders = copy->placeholders};
  ABX__TRY(abx__export_find_risks(op->box, rules, &copy->listing, job, error));
  file->path = copy->guest_path;
  return 0;
}

static void assessed(abx_op *op, json_t *result, const abx__error *error) {
  (void)result;
  copying *copy = op->state;
  if (error)
    end_copy(copy, NULL, error);
  else
    abx__export_judge(op, &copy->listing, judged, copy);
}

static int store_part(copying *copy, abx__cur part) {
  copy->data_size += part.left - (part.at ? 0 : abx__hole_savings(copy->size, part.left));
  copy->size += part.left;
  if (copy->data_size > copy->limits.size)
    return abx__fail(&copy->error, ABX_ELIMIT, "%s is larger than %s (workspace.limits.size)",
                     ABX__SHOWN(copy->guest_path), ABX__SIZE_TEXT(copy->limits.size));
  ABX__TRY(abx__check_length(&copy->limits, copy->size, copy->guest_path, &copy->error));
  if (abx__write_part(copy->scratch, part.at, part.left) < 0)
    return abx__fail_errno(&copy->error, "cannot write in %s", ABX__SHOWN(copy->op->box->folder));
  return 0;
}

static int store_piece(copying *copy, const abx_event *event) {
  abx__buf_add(&copy->records.in, event->data, event->len);
  if (copy->records.in.bad) return abx__fail_memory(&copy->error);
  abx__cur part;
  for (int kind; (kind = abx__transfer_next(&copy->records, &part, &copy->error)) != ABX_EAGAIN;) {
    if (copy->ended || (kind != ABX__FILES_END && !abx__transfer_is_part(kind, &part)))
      return abx__transfer_nonsense(&copy->error);
    copy->ended = kind == ABX__FILES_END;
    if (!copy->ended) ABX__TRY(store_part(copy, part));
  }
  return 0;
}

static void on_read(const abx_event *event, void *user) {
  copying *copy = user;
  if (event->kind == ABX_EVENT_STDOUT) store_piece(copy, event);
  if (event->kind == ABX_EVENT_DONE && abx_op_status(copy->read) < 0)
    abx__fail(&copy->error, abx_op_status(copy->read), "%s", abx_op_error(copy->read));
  else if (event->kind == ABX_EVENT_DONE && !copy->ended)
    abx__transfer_nonsense(&copy->error);
  if (event->kind != ABX_EVENT_DONE && !copy->error.code) return;
  abx_op_free(copy->read);
  copy->read = NULL;
  if (copy->error.code)
    end_copy(copy, NULL, &copy->error);
  else
    abx__op_run_job(copy->op, assess, assessed);
}

static void cancel_copy(abx_op *op) {
  const copying *copy = op->state;
  if (copy->read) abx_op_cancel(copy->read);
}

/* One spelling for each file, so that a hook which denies "secrets/x" denies "./secrets//x" too. */
static int name_guest_file(const char *path, const abx__workspace_settings *settings,
                           char out[PATH_MAX], abx__error *error) {
  const char *workspace = settings->at;
  char joined[PATH_MAX];
  ABX__TRY(abx__path(joined, error, "%s/%s", *path == '/' || !workspace ? "" : workspace, path));
  *out = 0;
  char *place = NULL;
  for (char *name = strtok_r(joined, "/", &place); name; name = strtok_r(NULL, "/", &place)) {
    size_t used = strlen(out);
    if (!strcmp(name, ".."))
      out[abx__parent_len(out)] = 0;
    else if (strcmp(name, ".") != 0)
      snprintf(out + used, PATH_MAX - used, "/%s", name);
  }
  for (size_t i = 0; i < settings->also_at.count; i++) {
    const char *name = settings->also_at.items[i];
    if (abx__path_within(out, name)) workspace = name;
  }
  size_t skip = workspace && abx__path_within(out, workspace) ? strlen(workspace) + 1
                                                              : !workspace && *path != '/';
  if (strlen(out) <= skip)
    return abx__fail(error, ABX_EINVAL, "%s is not a file", ABX__SHOWN(path));
  memmove(out, out + skip, strlen(out + skip) + 1);
  return 0;
}

static int start_read(copying *copy, abx__error *error) {
  abx_box *box = copy->op->box;
  json_t *options = copy->op->options;
  ABX__TRY(abx__export_need_policy(box, error));
  if (*abx__json_string(options, "to") != '/')
    return abx__fail(error, ABX_EINVAL, "`to` must be an absolute path");
  ABX__TRY(name_guest_file(abx__json_string(options, "path"), &box->settings.workspace,
                           copy->guest_path, error));
  copy->limits = box->settings.workspace.limits;
  int scratch = abx__scratch_file(box->folder, error);
  ABX__TRY(scratch);
  copy->scratch = scratch;
  copy->placeholders = abx__export_placeholders(box);
  json_t *request = copy->placeholders
                        ? json_pack("{sO sb sO*}", "path", json_object_get(options, "path"),
                                    "sparse", true, "user", json_object_get(options, "user"))
                        : NULL;
  if (!request) return abx__fail_memory(error);
  int rc = abx__box_call(box, "read", request, &copy->read);
  if (rc < 0) return abx__fail(error, rc, "%s", abx_ctx_error(box->ctx));
  return abx_op_listen(copy->read, on_read, copy);
}

void abx__method_copy_out(abx_op *op) {
  static const abx__op_handler handler = {.cancel = cancel_copy};
  copying *copy = calloc(1, sizeof *copy);
  if (!copy) {
    abx__op_finish(op, NULL);
    return;
  }
  copy->op = op;
  copy->scratch = -1;
  abx__op_handle(op, &handler, copy);
  if (start_read(copy, &copy->error) < 0) end_copy(copy, NULL, &copy->error);
}
