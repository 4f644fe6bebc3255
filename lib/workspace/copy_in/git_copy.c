/* Writes a repository's .git folder on a box's disk. Whatever the host has (a linked worktree, a
 * submodule, a subfolder), the guest gets a plain .git folder that needs nothing outside itself. */
#include "workspace/copy_in/git_copy.h"

#include <stdlib.h>
#include <unistd.h>

#include "core/text.h"
#include "workspace/git/operation.h"

/* A link among these files has been approved. */
static int copy_if_there(abx__git_copy *copy, const char *folder, const char *name,
                         const char *to) {
  char path[PATH_MAX], real[PATH_MAX];
  abx__git_file file = {real, to};
  ABX__TRY(abx__path(path, copy->error, "%s/%s", folder, name));
  return realpath(path, real) && stat(real, &file.status) == 0 && S_ISREG(file.status.st_mode)
             ? abx__git_put_if_safe(copy, &file, NULL)
             : 0;
}

/* A stranger's configuration may name any file, so only the user's own is followed. */
static int copy_commit_template(abx__git_copy *copy) {
  char path[PATH_MAX];
  const char *named = abx__repository_setting(copy->from, "commit.template");
  if (!named || !strspn(named, "/~") || abx__repository_sets(copy->from, "commit.template"))
    return 0;
  ABX__TRY(abx__repository_setting_path(copy->from, "commit.template", path, copy->error));
  size_t left_out = copy->left_out.count;
  ABX__TRY(copy_if_there(copy, "", path, ".git/info/" ABX__COMMIT_TEMPLATE));
  copy->has_commit_template = access(path, R_OK) == 0 && copy->left_out.count == left_out;
  return 0;
}

/* The user's own ignore files, attributes and sparse patterns, where the guest's git will find
 * them. */
static int copy_info(abx__git_copy *copy) {
  uint32_t info;
  abx__buf text = {0};
  ABX__TRY(abx__git_put_folder(copy, ".git/info", &info));
  ABX__TRY(copy_commit_template(copy));
  ABX__TRY(abx__git_copy_attributes(copy, info));
  /* The patterns are for the whole repository. In a subfolder the entries' marks must do. */
  if (!*copy->from->prefix)
    ABX__TRY(copy_if_there(copy, copy->from->gitdir, "info/sparse-checkout",
                           ".git/info/sparse-checkout"));
  abx__ignores_outside(&copy->copier->scan.rules, copy->from->path, &text);
  int rc = abx__copier_text(copy->copier, info, "exclude", &text);
  abx__buf_free(&text);
  return rc;
}

/* The search of the history would find these too, but only after reading all of it. */
static bool excludes_tracked_file(abx__git_copy *copy) {
  if (!copy->copier->scan.rules.by_kind[ABX__RULES_EXCLUDE]) return false;
  for (size_t i = 0; i < copy->from->entry_count; i++) {
    const git_index_entry *entry = &copy->from->entries[i].git;
    if (abx__git_is_withheld(copy, entry->path, entry->mode == GIT_FILEMODE_COMMIT)) return true;
  }
  return false;
}

/* An excluded file or a token may be only in an older commit, or on another branch. If none is,
 * this search is the one that the copy needs anyway. Returns 1 if a token keeps the history out. */
static int search_history(abx__git_copy *copy, bool despite_excluded) {
  int rc = abx__git_want_settled_history(copy);
  if (rc == 0) rc = abx__git_want(copy, &copy->host_head);
  if (rc == 0 && !*copy->from->prefix) rc = abx__git_want_shared_refs(copy);
  if (rc == 0 && !*copy->from->prefix) rc = abx__git_want_unfinished(copy);
  if (rc < 0) return rc;
  bool excluded = copy->met_withheld && !despite_excluded;
  if (!excluded) rc = abx__git_approve_tokens(copy);
  if (rc != 0) return rc < 0 ? rc : 0;
  abx__oid_set_free(&copy->wanted);
  abx__tracked_tokens_free(&copy->tokens);
  abx__buf_free(&copy->old_credentials.text);
  copy->old_credentials.count = 0;
  copy->with_history = false;
  return !excluded;
}

static int choose_history(abx__git_copy *copy) {
  abx__tristate history = copy->copier->spec->settings->history;
  bool asked = history != ABX__UNSET;
  bool is_subfolder = *copy->from->prefix;
  bool born = abx__refs_resolve(copy->from, copy->refs, "HEAD", &copy->host_head);
  copy->head = copy->host_head;
  copy->with_history = asked ? history == ABX__YES : !is_subfolder && !excludes_tracked_file(copy);
  if (is_subfolder && !born) copy->with_history = false;
  int has_token = copy->with_history ? search_history(copy, asked) : 0;
  if (has_token < 0) return has_token;
  copy->made_up = born && (is_subfolder || !copy->with_history);
  if (has_token)
    abx__job_notice(copy->copier->spec->job, "workspace",
                    "git in the box starts from one new commit, since the history of %s holds a "
                    "token   see 'agentbox approve'",
                    ABX__SHOWN(copy->from->top));
  else if (copy->made_up && !asked)
    abx__job_notice(
        copy->copier->spec->job, "workspace",
        "git in the box starts from one new commit, since the history of %s holds files "
        "that were left out   copy it anyway with workspace.history = true",
        ABX__SHOWN(copy->from->top));
  return 0;
}

static void warn(abx__git_copy *copy) {
  abx__job *job = copy->copier->spec->job;
  const char *top = ABX__SHOWN(copy->from->top);
  if (copy->old_credentials.count)
    abx__job_notice(
        job, "workspace",
        "warning: the history that was copied from %s holds what look like credentials: "
        "%s   keep it out with workspace.history = false",
        top, abx__mentions_text(&copy->old_credentials));
  if (copy->left_out.count)
    abx__job_notice(job, "workspace",
                    "left out of git in %s, since they hold or lead to what stays out: %s", top,
                    abx__mentions_text(&copy->left_out));
}

static json_t *id_text(const abx__git_copy *copy, const abx__oid *id) {
  return abx__oid_is_zero(id) ? NULL : json_string(ABX__OID_TEXT(id, copy->id_size));
}

static json_t *describe(const abx__git_copy *copy) {
  const abx__repository *from = copy->from;
  const char *head = abx__json_string_or_empty(copy->refs, "HEAD");
  const char *branch = abx__starts_with(head, "ref: ") ? head + strlen("ref: ") : "";
  abx__git_operation operation = abx__git_operation_find(from);
  return json_pack("{so so so so so so* so* sO sO sO sO sb ss*}", "path",
                   abx__json_text(from->path), "top", abx__json_text(from->top), "prefix",
                   abx__json_text(from->prefix), "branch", abx__json_text(branch), "remotes",
                   copy->made_up ? json_string("") : abx__git_remote_settings(from), "head",
                   id_text(copy, &copy->host_head), "made_up",
                   copy->made_up ? id_text(copy, &copy->head) : NULL, "outside", from->outside,
                   "filters", copy->filters.names, "unfiltered", copy->filters.contents, "stash",
                   copy->stash, "sha256", copy->id_size != ABX__OID_SIZE, "operation",
                   operation.name ? operation.mark : NULL);
}

static int write_folder(abx__git_copy *copy) {
  if (!(copy->folders = json_object()) || !(copy->stash = json_object()))
    return abx__fail_memory(copy->error);
  ABX__TRY(abx__path(copy->pack.path, copy->error, "%s/history", copy->copier->draft));
  ABX__TRY(abx__refs_read(copy->from, copy->copier->spec->job, &copy->refs, copy->error));
  ABX__TRY(choose_history(copy));
  ABX__TRY(abx__git_put_folder(copy, ".git", &copy->folder));
  if (copy->with_history)
    ABX__TRY(copy_if_there(copy, copy->from->common, "shallow", ".git/shallow"));
  if (copy->made_up) ABX__TRY(abx__git_make_up_head(copy));
  ABX__TRY(abx__git_start_filters(copy));
  ABX__TRY(abx__git_copy_index(copy));
  ABX__TRY(abx__git_copy_refs(copy));
  if (copy->with_history && !copy->made_up) ABX__TRY(abx__git_copy_state(copy));
  ABX__TRY(abx__git_copy_objects(copy));
  ABX__TRY(abx__git_copy_large_files(copy));
  ABX__TRY(abx__git_copy_hooks(copy));
  ABX__TRY(copy_info(copy));
  return abx__git_copy_config(copy);
}

int abx__copy_repository(abx__copier *copier, const abx__scanned *top, json_t *repositories) {
  const abx__repository *from = top->repository;
  if (from->problem.code) return 0;
  abx__git_copy copy = {.copier = copier,
                        .top = top,
                        .from = from,
                        .id_size = from->id_size,
                        .pack.id_size = from->id_size,
                        .promisor = abx__repository_promisor(from),
                        .error = copier->error};
  int rc = write_folder(&copy);
  if (rc == 0) {
    warn(&copy);
    if (json_array_append_new(repositories, describe(&copy))) rc = abx__fail_memory(copier->error);
  } else if (rc != ABX_ECANCELED) {
    abx__fail(copier->error, rc, "cannot copy the repository %s: %s", ABX__SHOWN(from->top),
              copier->error->text);
  }
  json_decref(copy.refs);
  json_decref(copy.folders);
  json_decref(copy.stash);
  abx__oid_set_free(&copy.refused);
  abx__buf_free(&copy.left_out.text);
  free(copy.promisor);
  abx__git_free_filters(&copy);
  abx__oid_set_free(&copy.wanted);
  abx__oid_set_free(&copy.read_for_tokens);
  abx__tracked_tokens_free(&copy.tokens);
  abx__git_pack_free(&copy.pack);
  abx__buf_free(&copy.old_credentials.text);
  abx__buf_free(&copy.credential_files);
  abx__buf_free(&copy.made_up_objects);
  return rc;
}
