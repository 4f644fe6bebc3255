/* Plans the edits that an export makes to the host's workspace. */
#include "workspace/apply/plan.h"

#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "core/text.h"
#include "os/anonymous_file.h"
#include "workspace/diff/merge.h"
#include "workspace/diff/patch.h"

/* The plan for one file. Its edits point here. */
typedef struct abx__planned {
  abx__file *file;
  abx__content result;
} planned;

/* A file's versions. `host` is at its old name and `target` at its new one. */
typedef struct versions {
  abx__state base, box, host, target;
} versions;

static int set_conflict(abx__file *file, const char *reason, abx__error *error) {
  free(file->reason);
  file->outlook = ABX__CONFLICT;
  file->taken = false;
  file->reason = strdup(reason);
  return file->reason ? 0 : abx__fail_memory(error);
}

/* Moves text that was made here out of memory. */
static int spool(abx__export_plan *plan, const abx__buf *text, uint32_t mode, abx__content *out,
                 abx__error *error) {
  if (!plan->has_spool) ABX__TRY(plan->spool = abx__scratch_file(plan->scratch, error));
  plan->has_spool = true;
  /* Blocks of zeros can become holes only if the text starts at a block. */
  size_t gap = text->len && memchr(text->data, 0, text->len) ? -plan->spooled % ABX__HOLE_BLOCK : 0;
  abx__content content = abx__content_of_bytes(mode, text->data, text->len);
  if ((gap && abx__write_part(plan->spool, NULL, gap) < 0) ||
      abx__content_write(&content, plan->spool, error) < 0)
    return abx__fail_errno(error, "cannot write in %s", ABX__SHOWN(plan->scratch));
  *out = abx__content_of_fd(mode, plan->spool, plan->spooled + gap, text->len);
  plan->spooled += gap + text->len;
  return 0;
}

int abx__export_plan_pick_hunks(abx__export_plan *plan, abx__file *file, const json_t *take,
                                abx__error *error) {
  abx__buf text = {0};
  int rc = abx__diff_pick(file, take, &text, error);
  file->partial = rc == 1;
  if (file->partial) rc = spool(plan, &text, file->after.mode, &file->after, error);
  abx__buf_free(&text);
  return rc;
}

/* ---- One file -------------------------------------------------------------------------------- */

/* Gives 1 if the link cannot be made, 0 if it can, or an error. */
static int is_impossible_link(const abx__content *content, abx__error *error) {
  if (content->mode != ABX__MODE_LINK) return 0;
  if (content->size == 0 || content->size >= PATH_MAX) return 1;
  abx__buf target = {0};
  int rc = abx__content_load(content, &target, error);
  if (rc == 0) rc = memchr(target.data, 0, target.len) != NULL;
  abx__buf_free(&target);
  return rc;
}

/* A hash is needed only to compare versions of equal size, or for the journal. */
static int version_of(const abx__export_plan *plan, const abx__content *content, bool comparable,
                      abx__state *out, abx__error *error) {
  *out = abx__state_of(content);
  return content->mode && (comparable || !plan->for_show) ? abx__pour(content, -1, out, error) : 0;
}

/* 1 with the merge as the result, 0 for a conflict, or an error. */
static int merge_with_host(abx__export_plan *plan, planned *item, abx__state *result,
                           abx__error *error) {
  abx__file *file = item->file;
  abx__opened host = {0};
  abx__buf text = {0};
  int rc = abx__open_content(plan->journal->root, file->old_path ? file->old_path : file->path,
                             &host, error);
  if (rc == 0) rc = abx__merge(&file->before, &host.content, &file->after, &text, error);
  bool merged = rc == 1;
  if (merged && !plan->for_show) {
    rc = spool(plan, &text, ABX__MODE_FILE, &item->result, error);
    result->size = text.len;
    if (rc == 0) rc = abx__pour(&item->result, -1, result, error);
  }
  abx__opened_close(&host);
  abx__buf_free(&text);
  return rc < 0 ? rc : merged;
}

static const char *clash_of(const abx__file *file, const versions *is) {
  if (is->host.kind == ABX__IS_FOLDER) return "on the host it has become a folder";
  if (is->host.kind == ABX__IS_ABSENT) return "it was deleted on the host";
  if (!file->after.mode) return "the box deleted it, but it was edited on the host";
  if (!file->before.mode) return "the host has a different file of this name";
  return "it was edited on the host too, and the edits cannot be merged";
}

/* Finds what the path is to hold, or leaves the reason for a conflict in `clash`. */
static int reconcile(abx__export_plan *plan, planned *item, const versions *is, abx__state *result,
                     const char **clash, abx__error *error) {
  abx__file *file = item->file;
  abx__state host = is->host;
  bool comes_or_goes = !file->before.mode || !file->after.mode;
  if (host.kind == ABX__IS_FOLDER && comes_or_goes) host = (abx__state){0};
  *result = is->box;
  item->result = file->after;

  bool plain = abx__same_content(&host, &is->base) || abx__same_content(&host, &is->box);
  bool three_files =
      host.kind == ABX__IS_FILE && is->base.kind == ABX__IS_FILE && is->box.kind == ABX__IS_FILE;
  int merged = 0;
  if (!plain && three_files && abx__same_content(&is->base, &is->box)) {
    *result = host;
    item->result = (abx__content){0}; /* read from the host when it is staged */
    merged = 1;
  } else if (!plain && three_files) {
    ABX__TRY(merged = merge_with_host(plan, item, result, error));
  }
  if (!plain && !merged && !file->overwrite) *clash = clash_of(file, is);
  if (merged) file->outlook = ABX__MERGES;

  if (result->kind != ABX__IS_FILE) return 0;
  bool box_set_mode = is->base.kind != ABX__IS_FILE || is->base.executable != is->box.executable;
  result->executable =
      box_set_mode || host.kind != ABX__IS_FILE ? is->box.executable : host.executable;
  result->mode = abx__mode_for(&host, result->executable);
  return 0;
}

/* A rename whose new name is in use on the host. */
static const char *reconcile_taken_name(planned *item, const versions *is, abx__state *result,
                                        const char *clash) {
  const abx__file *file = item->file;
  if (!strcasecmp(file->path, file->old_path) && abx__same_state(&is->host, &is->target))
    return "its new name differs only in letter case, and on the host both are the same file";
  if (!abx__has_content(&is->host) && abx__same_content(&is->target, &is->box)) {
    *result = is->target;
    return NULL;
  }
  if (file->overwrite || abx__same_content(&is->target, result)) return clash;
  return "the host has a different file under its new name";
}

static int add_edit(abx__export_plan *plan, const planned *item, const char *path,
                    const abx__state *before, const abx__state *after, const abx__state *base,
                    abx__error *error) {
  abx__edit *edit = abx__edits_add(&plan->edits, path, strlen(path));
  if (!edit) return abx__fail_memory(error);
  edit->before = *before;
  edit->after = before->kind == ABX__IS_FOLDER && !abx__has_content(after) ? *before : *after;
  edit->base = *base;
  edit->has_base = true;
  edit->source = item;
  return 0;
}

static int plan_file(abx__export_plan *plan, planned *item, abx__error *error) {
  static const abx__state absent = {0};
  abx__file *file = item->file;
  const char *source = file->old_path ? file->old_path : file->path;
  const char *clash = abx__path_refusal(file->path);
  if (!clash) clash = abx__path_refusal(source);
  int impossible = is_impossible_link(&file->after, error);
  ABX__TRY(impossible);
  if (impossible) clash = "no link can have this target";
  if (clash) return set_conflict(file, clash, error);

  versions is;
  abx__error problem;
  int root = plan->journal->root;
  if (abx__look(root, source, &is.host, &problem) < 0 ||
      (file->old_path && abx__look(root, file->path, &is.target, &problem) < 0))
    return set_conflict(file, problem.text, error);
  if (!file->old_path) is.target = is.host;
  if (is.host.kind == ABX__IS_SPECIAL || is.target.kind == ABX__IS_SPECIAL)
    return set_conflict(file, "on the host it is a socket, pipe or device", error);

  uint64_t size = file->after.size;
  bool comparable = size == is.host.size || size == is.target.size || size == file->before.size;
  ABX__TRY(version_of(plan, &file->before, true, &is.base, error));
  ABX__TRY(version_of(plan, &file->after, comparable, &is.box, error));
  abx__state result;
  ABX__TRY(reconcile(plan, item, &is, &result, &clash, error));
  if (file->old_path && abx__has_content(&is.target))
    clash = reconcile_taken_name(item, &is, &result, clash);
  if (clash) return set_conflict(file, clash, error);

  file->on_host = !abx__edit_change(&(abx__edit){.before = is.target, .after = result}) &&
                  !(file->old_path && abx__has_content(&is.host));
  file->taken = plan->for_show || !abx__file_hold(file, NULL);
  if (!file->taken) return 0;
  if (!file->old_path) return add_edit(plan, item, source, &is.host, &result, &is.base, error);
  ABX__TRY(add_edit(plan, item, source, &is.host, &absent, &is.base, error));
  return add_edit(plan, item, file->path, &is.target, &result, &absent, error);
}

/* ---- All of them ----------------------------------------------------------------------------- */

static void drop_untaken(abx__edits *edits) {
  size_t kept = 0;
  for (size_t i = 0; i < edits->count; i++) {
    if (((const planned *)edits->items[i].source)->file->taken)
      edits->items[kept++] = edits->items[i];
    else
      free(edits->items[i].path);
  }
  edits->count = edits->sorted = kept;
}

/* A file that stays may stand in the way of another, which may in turn block a third. */
static int drop_blocked(abx__export_plan *plan, abx__error *error) {
  abx__edits_sort(&plan->edits);
  for (bool again = true; again; drop_untaken(&plan->edits)) {
    again = false;
    for (size_t i = 0; i < plan->edits.count; i++) {
      const abx__edit *edit = &plan->edits.items[i];
      abx__error problem;
      if (abx__same_state(&edit->before, &edit->after) ||
          abx__edit_check(plan->journal->root, &plan->edits, edit, &problem) == 0)
        continue;
      ABX__TRY(set_conflict(((const planned *)edit->source)->file, problem.text, error));
      again = true;
    }
  }
  return 0;
}

int abx__export_plan_make(abx__export_plan *plan, abx__error *error) {
  abx__listing *listing = plan->listing;
  abx__job *job = plan->journal->job;
  plan->planned = calloc(listing->count + 1, sizeof *plan->planned);
  if (!plan->planned) return abx__fail_memory(error);
  for (size_t i = 0; i < listing->count; i++) {
    abx__file *file = plan->planned[i].file = &listing->files[i];
    if (abx__job_cancelled(job)) return abx__fail(error, ABX_ECANCELED, "cancelled");
    abx__job_progress(job, "comparing with the host", i, listing->count, "files");
    if (file->selected && file->outlook == ABX__APPLIES)
      ABX__TRY(plan_file(plan, &plan->planned[i], error));
  }
  return drop_blocked(plan, error);
}

bool abx__export_plan_changes_host(const abx__export_plan *plan) {
  for (size_t i = 0; i < plan->edits.count; i++)
    if (abx__edit_change(&plan->edits.items[i])) return true;
  return false;
}

static int open_source(void *user, const abx__edit *edit, const abx__state *state, abx__opened *out,
                       abx__error *error) {
  const abx__export_plan *plan = user;
  const planned *item = edit->source;
  const abx__file *file = item->file;
  out->content = state == &edit->base ? file->before : item->result;
  if (out->content.mode) return 0;
  return abx__open_content(plan->journal->root, file->old_path ? file->old_path : file->path, out,
                           error);
}

int abx__export_plan_apply(abx__export_plan *plan, const abx__record_info *info,
                           abx__error *error) {
  ABX__TRY(abx__edits_complete(plan->journal->root, &plan->edits, true, error));
  return abx__journal_apply(plan->journal, &plan->edits, info, open_source, plan, error);
}

void abx__export_plan_free(abx__export_plan *plan) {
  abx__edits_free(&plan->edits);
  free(plan->planned);
  if (plan->has_spool) close(plan->spool);
  *plan = (abx__export_plan){0};
}
