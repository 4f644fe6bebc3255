/* Runs the steps that `changes`, `patch` and `export` share. */
#include "box/changes/export_pipeline.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "box/changes/workspace.h"
#include "core/text.h"
#include "wire/transfer.h"
#include "workspace/copy_in/scan.h"
#include "workspace/diff/originals.h"
#include "workspace/risks/ignored.h"
#include "workspace/sets/leftovers.h"
#include "workspace/sets/store.h"

static void drop_set(abx__pipeline *pipeline) {
  abx__export_plan_free(&pipeline->plan);
  abx__listing_free(&pipeline->listing);
  abx__changeset_free(pipeline->set);
  json_decref(pipeline->result);
  pipeline->set = NULL;
  pipeline->result = NULL;
}

void abx__pipeline_end(abx__pipeline *pipeline, const abx__error *error) {
  if (error) {
    abx__close(&pipeline->output);
    abx__op_conclude(pipeline->op, error);
  } else if (pipeline->output >= 0) {
    abx__op_yield_file(pipeline->op, pipeline->output, json_incref(pipeline->result));
  } else {
    abx__op_finish(pipeline->op, json_incref(pipeline->result));
  }
  drop_set(pipeline);
  abx__changeset_free(pipeline->later_set);
  json_decref(pipeline->placeholders);
  json_decref(pipeline->named);
  free(pipeline);
}

static void freeze(abx__pipeline *pipeline);

/* False when the pipeline has ended or started over. */
static bool goes_on(abx__pipeline *pipeline, const abx__error *error) {
  if (error) {
    abx__pipeline_end(pipeline, error);
    return false;
  }
  if (!pipeline->again && pipeline->set) return true;
  freeze(pipeline);
  return false;
}

static int work(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)result;
  abx__pipeline *pipeline = op->state;
  return pipeline->kind->work(pipeline, job, error);
}

static void worked(abx_op *op, json_t *result, const abx__error *error) {
  (void)result;
  abx__pipeline *pipeline = op->state;
  if (!goes_on(pipeline, error)) return;
  if (pipeline->kind->after)
    pipeline->kind->after(pipeline);
  else
    abx__pipeline_end(pipeline, NULL);
}

static void judged(void *user, const abx__error *error) {
  abx__pipeline *pipeline = user;
  if (goes_on(pipeline, error)) abx__op_run_job(pipeline->op, work, worked);
}

static void assessed(abx_op *op, json_t *result, const abx__error *error) {
  (void)result;
  abx__pipeline *pipeline = op->state;
  if (!goes_on(pipeline, error)) return;
  if (pipeline->judges)
    abx__export_judge(op, &pipeline->listing, judged, pipeline);
  else
    judged(pipeline, NULL);
}

/* 1 if the baseline has `content` at the path, and `other` at the old path of a rename. */
static int baseline_has(const abx__baseline *baseline, const abx__file *file,
                        const abx__content *content, const abx__content *other, abx__error *error) {
  abx__content known = abx__baseline_get(baseline, file->path);
  int rc = abx__content_same(&known, content, error);
  if (rc != 1 || !file->old_path) return rc;
  known = abx__baseline_get(baseline, file->old_path);
  return abx__content_same(&known, other, error);
}

int abx__export_mark_known(abx__listing *listing, const abx__baseline *baseline,
                           abx__error *error) {
  static const abx__content absent = {0};
  for (abx__file *file = listing->files; file < listing->files + listing->count; file++) {
    int rc = baseline_has(baseline, file, file->old_path ? &absent : &file->before, &file->before,
                          error);
    ABX__TRY(rc);
    if (rc == 1) continue;
    ABX__TRY(rc = baseline_has(baseline, file, &file->after, &absent, error));
    file->outlook = rc ? ABX__EXPORTED : ABX__STALE;
  }
  return 0;
}

static int mark_known(abx__pipeline *pipeline, abx__error *error) {
  abx__baseline *baseline = NULL;
  ABX__TRY(abx__baseline_open(abx__workspace_store(pipeline->box), &baseline, error));
  int rc = abx__export_mark_known(&pipeline->listing, baseline, error);
  abx__baseline_close(baseline);
  return rc;
}

static bool all_exported(const abx__listing *listing) {
  for (size_t i = 0; i < listing->count; i++)
    if (listing->files[i].outlook != ABX__EXPORTED) return false;
  return true;
}

/* No set has such paths unless they are named, so the one that `diff` showed has no say in them.
 * The lists are the guest's, and must not free a file that was shown from the version shown. */
static bool names_only_leftovers(const abx__pipeline *pipeline) {
  const json_t *named = pipeline->named, *options = pipeline->op->options;
  /* `named` leaves out ".". */
  if (json_array_size(named) < json_array_size(json_object_get(options, "paths")) ||
      json_array_size(json_object_get(options, "files")))
    return false;
  for (size_t i = 0; i < json_array_size(named); i++) {
    const char *path = json_string_value(json_array_get(named, i));
    if (!abx__leftovers_cover(pipeline->set->hidden, path) &&
        !abx__leftovers_cover(pipeline->set->ignored, path))
      return false;
    for (size_t j = 0; j < pipeline->listing.count; j++)
      if (abx__file_within(&pipeline->listing.files[j], path)) return false;
  }
  return json_array_size(named) > 0;
}

static int choose_files(abx__pipeline *pipeline, abx__error *error) {
  int rc =
      abx__export_select(&pipeline->plan, pipeline->op->options, pipeline->kind->exports, error);
  if (rc != ABX_ENOENT || !*pipeline->shown.id) return rc;
  pipeline->again = pipeline->shown.tried || names_only_leftovers(pipeline);
  if (pipeline->again) return 0;
  return abx__fail(error, rc, "%s in the set that diff showed; run diff again, or add --latest",
                   error->text);
}

static bool renames_touched_file(const abx__pipeline *pipeline, const abx__store *store) {
  for (size_t i = 0; i < pipeline->listing.count; i++) {
    const char *old = pipeline->listing.files[i].old_path;
    char path[PATH_MAX];
    struct stat status;
    if (old && (abx__path(path, NULL, "%s/%s", abx__workspace_root(pipeline->box), old) < 0 ||
                (lstat(path, &status) == 0 &&
                 abx__stamp_of(&status) != abx__store_find(store, &store->moved, old)->host_stamp)))
      return true;
  }
  return false;
}

/* A rename carries the user's edits along, so it is checked against the ignore rules of today.
 * Those cost a scan. If they cannot be read, everything counts as ignored. */
static int find_risks(abx__pipeline *pipeline, const abx__store *store, abx__job *job,
                      abx__error *error) {
  abx_box *box = pipeline->box;
  abx__risk_rules rules = {
      .placeholders = pipeline->placeholders,
      .repositories = pipeline->set->new_repositories,
      .ignores = &store->rules,
      .deleted_before = (size_t)abx__json_int(pipeline->op->options, "deleted", 0),
      .unreviewed = pipeline->kind->syncs};
  abx__scan scan = {job, &box->ctx->folders, abx__workspace_root(box), &box->settings.workspace,
                    .root_fd = -1};
  int rc = 0;
  if (!rules.unreviewed && renames_touched_file(pipeline, store)) {
    rules.ignores = &scan.rules;
    if (abx__scan_run(&scan, &(abx__error){0}) < 0)
      rc = abx__ignores_add(&scan.rules, ABX__RULES_EXCLUDE, "", "", "*", 1, error);
  }
  if (rc == 0 && pipeline->set->tracked)
    rc = abx__flag_ignored(store, pipeline->set->tracked,
                           pipeline->kind->exports ? pipeline->named : NULL, &pipeline->listing,
                           error);
  if (rc == 0) rc = abx__flag_included(store, &pipeline->listing, error);
  if (rc == 0) rc = abx__export_find_risks(box, rules, &pipeline->listing, job, error);
  abx__scan_free(&scan);
  return rc;
}

static int assess(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)result;
  abx__pipeline *pipeline = op->state;
  const abx__pipeline_kind *kind = pipeline->kind;
  abx__listing *listing = &pipeline->listing;
  pipeline->plan = (abx__export_plan){.listing = listing, .scratch = pipeline->box->folder};
  ABX__TRY(abx__listing_make(pipeline->set->changes, pipeline->set->count, listing, error));
  ABX__TRY(abx__listing_pair_renames(listing, job, error));
  ABX__TRY(abx__listing_find_originals(listing, pipeline->set, abx__workspace_store(pipeline->box),
                                       error));
  if (kind->needs_risks && !pipeline->fresh) ABX__TRY(mark_known(pipeline, error));
  /* A set that was shown stands until an export has been through it, even if it is empty. */
  pipeline->again = pipeline->shown.tried && all_exported(listing);
  if (!pipeline->again) ABX__TRY(choose_files(pipeline, error));
  if (pipeline->again || (!kind->needs_risks && !pipeline->judges)) return 0;

  ABX__TRY(abx__undone_flag(pipeline->box, listing, kind->syncs, error));
  abx__store store;
  int rc = abx__store_open(&store, abx__workspace_store(pipeline->box), error);
  if (rc == 0) rc = find_risks(pipeline, &store, job, error);
  abx__store_close(&store);
  return rc;
}

static void frozen(void *user, abx__changeset *set, const abx__error *error) {
  abx__pipeline *pipeline = user;
  pipeline->set = set;
  if (!error && !pipeline->kind->syncs)
    abx__changeset_announce(abx__workspace_store(pipeline->box), set->id);
  const char *unless = abx__json_string(pipeline->op->options, "unless");
  if (error) {
    abx__pipeline_end(pipeline, error);
  } else if (pipeline->kind->syncs && (set->count == 0 || (unless && !strcmp(unless, set->id)))) {
    pipeline->result = json_pack("{ss}", "set", set->id);
    abx__pipeline_end(pipeline, NULL);
  } else {
    abx__op_run_job(pipeline->op, assess, assessed);
  }
}

static void freeze(abx__pipeline *pipeline) {
  drop_set(pipeline);
  pipeline->fresh = true;
  pipeline->again = false;
  pipeline->shown = (abx__shown){0};
  abx__error error;
  if (abx__workspace_freeze(pipeline->box, pipeline->op, pipeline->named, frozen, pipeline,
                            &error) < 0)
    abx__pipeline_end(pipeline, &error);
}

/* Loads and assesses the set that is meant, or leaves none so that one is frozen. */
static int choose_set(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  abx__pipeline *pipeline = op->state;
  const char *store = abx__workspace_store(pipeline->box),
             *id = abx__json_string(op->options, "set");
  ABX__TRY(abx__export_catch_up(pipeline->box, job, error));
  if (!id && pipeline->kind->exports && !pipeline->kind->syncs &&
      !abx__json_bool(op->options, "latest")) {
    pipeline->shown = abx__shown_load(pipeline->box);
    if (*pipeline->shown.id) id = pipeline->shown.id;
  }
  if (!id) return 0;
  int rc = abx__changeset_load(store, id, &pipeline->set, error);
  if (rc == ABX_ENOENT && pipeline->shown.tried) return 0;
  if (rc == ABX_ENOENT)
    return abx__fail(error, rc, "%s has no set %s; `agentbox diff %s` freezes a new one",
                     pipeline->box->name, ABX__SHOWN(id), pipeline->box->name);
  return rc < 0 ? rc : assess(op, job, result, error);
}

static int check_request(abx_op *op, const abx__pipeline_kind *kind, abx__error *error) {
  if (!abx__workspace_root(op->box))
    return abx__fail(error, ABX_ENOENT, "%s has no workspace, so it has no changes", op->box->name);
  if (abx__json_string(op->options, "set") && abx__json_bool(op->options, "latest"))
    return abx__fail(error, ABX_EINVAL, "give either a set or latest, not both");
  if (json_array_size(json_object_get(op->options, "hunks")) &&
      !abx__json_string(op->options, "set"))
    return abx__fail(error, ABX_EINVAL, "hunks are numbered within a set, so name the set too");
  if (kind->exports) ABX__TRY(abx__export_need_folder(op->box, error));
  bool needs_policy = kind->exports || abx__json_bool(op->options, "allowed_only");
  return needs_policy ? abx__export_need_policy(op->box, error) : 0;
}

void abx__pipeline_start(abx_op *op, const abx__pipeline_kind *kind, bool judges) {
  static const abx__op_handler no_handler = {0};
  abx__error error;
  if (check_request(op, kind, &error) < 0) {
    abx__op_conclude(op, &error);
    return;
  }
  abx__pipeline *pipeline = malloc(sizeof *pipeline);
  json_t *placeholders = pipeline ? abx__export_placeholders(op->box) : NULL;
  if (!placeholders) {
    free(pipeline);
    abx__op_finish(op, NULL);
    return;
  }
  *pipeline = (abx__pipeline){.kind = kind,
                              .op = op,
                              .box = op->box,
                              .judges = judges && op->box->policy,
                              .placeholders = placeholders,
                              .output = -1};
  abx__op_handle(op, &no_handler, pipeline);
  if (abx__export_asked_for(op->options, &pipeline->named, &error) < 0)
    abx__pipeline_end(pipeline, &error);
  else
    abx__op_run_job(op, choose_set, assessed);
}
