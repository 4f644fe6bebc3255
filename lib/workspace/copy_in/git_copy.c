/* Writes a repository's .git folder on a box's disk. Whatever the host has (a linked worktree, a
 * submodule, a subfolder), the guest gets a plain .git folder that needs nothing outside itself. */
#include "workspace/copy_in/git_copy.h"

#include <stdlib.h>
#include <unistd.h>

#include "core/text.h"

bool abx__git_is_shared_ref(const char *name) {
  return abx__starts_with(name, "refs/heads/") || abx__starts_with(name, "refs/tags/") ||
         (abx__starts_with(name, "refs/remotes/") && !abx__ends_with(name, "/HEAD"));
}

static int want_ref(abx__git_copy *copy, const char *name, abx__buf *packed) {
  char hex[ABX__OID_HEX_SIZE];
  git_oid id;
  if (!abx__git_is_shared_ref(name) || git_reference_name_to_id(&id, copy->from->git, name) != 0 ||
      !git_odb_exists(copy->odb, &id))
    return 0;
  abx__buf_printf(packed, "%s %s\n", git_oid_tostr(hex, sizeof hex, &id), name);
  return abx__git_want(copy, &id);
}

/* Not the stash, nor the private refs in which tools keep snapshots of untracked files. */
static int want_refs(abx__git_copy *copy, abx__buf *packed) {
  git_strarray names = {0};
  int rc = abx__git_check(git_reference_list(&names, copy->from->git), "cannot read its branches",
                          copy->error);
  for (size_t i = 0; rc == 0 && i < names.count; i++) rc = want_ref(copy, names.strings[i], packed);
  git_strarray_dispose(&names);
  return rc;
}

static int copy_refs(abx__git_copy *copy) {
  char hex[ABX__OID_HEX_SIZE];
  abx__buf head = {0}, packed = {0};
  git_reference *reference = NULL;
  const char *branch = git_reference_lookup(&reference, copy->from->git, "HEAD") == 0
                           ? git_reference_symbolic_target(reference)
                           : NULL;
  if (!branch && git_oid_is_zero(&copy->head)) branch = "refs/heads/main";
  git_oid_tostr(hex, sizeof hex, &copy->head);
  abx__buf_printf(&head, "%s%s\n", branch ? "ref: " : "", branch ? branch : hex);
  if (copy->made_up && branch) abx__buf_printf(&packed, "%s %s\n", hex, branch);
  int rc = !copy->made_up && copy->with_history ? want_refs(copy, &packed) : 0;
  git_reference_free(reference);

  uint32_t refs;
  if (rc == 0) rc = abx__copier_text(copy->copier, copy->folder, "HEAD", &head);
  if (rc == 0 && packed.len)
    rc = abx__copier_text(copy->copier, copy->folder, "packed-refs", &packed);
  abx__buf_free(&head);
  abx__buf_free(&packed);
  if (rc < 0) return rc;
  ABX__TRY(abx__copier_folder(copy->copier, copy->folder, "refs", &refs));
  ABX__TRY(abx__copier_folder(copy->copier, refs, "heads", NULL));
  return abx__copier_folder(copy->copier, refs, "tags", NULL);
}

static int copy_if_there(abx__git_copy *copy, uint32_t parent, const char *folder,
                         const char *name) {
  char path[PATH_MAX];
  struct stat status;
  ABX__TRY(abx__path(path, copy->error, "%s%s", folder, name));
  if (lstat(path, &status) != 0 || !S_ISREG(status.st_mode)) return 0;
  return abx__copier_file(copy->copier, parent, strrchr(path, '/') + 1, path);
}

/* So that the agent can finish a merge whose conflicts it was asked to resolve. */
static const char *const merge_files[] = {"MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD",
                                          "MERGE_MSG"};

static int want_unfinished_merge(abx__git_copy *copy) {
  for (size_t i = 0; i < ABX__COUNT(merge_files); i++) {
    git_oid id;
    if (git_reference_name_to_id(&id, copy->from->git, merge_files[i]) == 0)
      ABX__TRY(abx__git_want(copy, &id));
  }
  return 0;
}

static int copy_unfinished_merge(abx__git_copy *copy) {
  for (size_t i = 0; i < ABX__COUNT(merge_files); i++)
    ABX__TRY(
        copy_if_there(copy, copy->folder, git_repository_path(copy->from->git), merge_files[i]));
  return 0;
}

/* The user's own ignore files, attributes and sparse patterns, where the guest's git will find
 * them. */
static int copy_info(abx__git_copy *copy) {
  uint32_t info;
  abx__buf text = {0};
  ABX__TRY(abx__copier_folder(copy->copier, copy->folder, "info", &info));
  ABX__TRY(abx__copier_folder(copy->copier, copy->folder, "hooks", NULL));
  ABX__TRY(abx__git_copy_attributes(copy, info));
  /* The patterns are for the whole repository. In a subfolder the entries' marks must do. */
  if (!*copy->from->prefix)
    ABX__TRY(
        copy_if_there(copy, info, git_repository_path(copy->from->git), "info/sparse-checkout"));
  abx__ignores_outside(&copy->copier->scan.rules, copy->from->path, &text);
  int rc = abx__copier_text(copy->copier, info, "exclude", &text);
  abx__buf_free(&text);
  return rc;
}

static int find_withheld(const char *folder, const git_tree_entry *entry, void *user) {
  char name[PATH_MAX];
  bool found = abx__path(name, NULL, "%s%s", folder, git_tree_entry_name(entry)) < 0 ||
               abx__git_is_withheld(user, name, git_tree_entry_type(entry) != GIT_OBJECT_BLOB);
  return found ? GIT_EUSER : 0;
}

static bool excludes_tracked_file(abx__git_copy *copy) {
  git_object *tree = NULL;
  if (!copy->copier->scan.rules.by_kind[ABX__RULES_EXCLUDE]) return false;
  bool found = git_revparse_single(&tree, copy->from->git, "HEAD^{tree}") == 0 &&
               git_tree_walk((git_tree *)tree, GIT_TREEWALK_PRE, find_withheld, copy) != 0;
  git_object_free(tree);
  for (size_t i = 0; !found && i < copy->from->entry_count; i++) {
    const git_index_entry *entry = &copy->from->entries[i].git;
    found = abx__git_is_withheld(copy, entry->path, entry->mode == GIT_FILEMODE_COMMIT);
  }
  return found;
}

/* An excluded file or a token may be only in an older commit, or on another branch. If none is,
 * this search is the one that the copy needs anyway. Returns 1 if a token keeps the history out. */
static int search_history(abx__git_copy *copy, bool despite_excluded) {
  abx__buf refs = {0};
  int rc = abx__git_want_settled_history(copy);
  if (rc == 0) rc = abx__git_want(copy, &copy->host_head);
  if (rc == 0 && !*copy->from->prefix) rc = want_refs(copy, &refs);
  if (rc == 0 && !*copy->from->prefix) rc = want_unfinished_merge(copy);
  abx__buf_free(&refs);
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
  bool born = git_reference_name_to_id(&copy->host_head, copy->from->git, "HEAD") == 0;
  if (!born) copy->host_head = (git_oid){0};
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
}

static json_t *id_text(const git_oid *id) {
  char hex[ABX__OID_HEX_SIZE];
  return git_oid_is_zero(id) ? NULL : json_string(git_oid_tostr(hex, sizeof hex, id));
}

static int write_folder(abx__git_copy *copy, uint32_t parent) {
  git_repository *git = copy->from->git;
  ABX__TRY(abx__path(copy->pack.path, copy->error, "%s/history", copy->copier->draft));
  ABX__TRY(abx__git_check(git_repository_odb(&copy->odb, git), "cannot read it", copy->error));
  ABX__TRY(choose_history(copy));
  ABX__TRY(abx__copier_folder(copy->copier, parent, ".git", &copy->folder));
  if (copy->with_history)
    ABX__TRY(copy_if_there(copy, copy->folder, git_repository_commondir(git), "shallow"));
  if (copy->made_up) ABX__TRY(abx__git_make_up_head(copy));
  ABX__TRY(copy_refs(copy));
  if (copy->with_history && !copy->made_up) ABX__TRY(copy_unfinished_merge(copy));
  ABX__TRY(abx__git_start_filters(copy));
  ABX__TRY(abx__git_copy_index(copy));
  ABX__TRY(abx__git_copy_objects(copy));
  ABX__TRY(copy_info(copy));
  return abx__git_copy_config(copy);
}

int abx__copy_repository(abx__copier *copier, const abx__scanned *top, json_t *repositories) {
  const abx__repository *from = top->repository;
  if (!from->git) return 0;
  abx__git_copy copy = {.copier = copier,
                        .top = top,
                        .from = from,
                        .promisor = abx__repository_promisor(from),
                        .error = copier->error};
  int rc = write_folder(&copy, top->inode);
  if (rc == 0) {
    warn(&copy);
    json_t *facts = json_pack(
        "{so so so so* so* sO sO sO}", "path", abx__json_text(from->path), "top",
        abx__json_text(from->top), "prefix", abx__json_text(from->prefix), "head",
        id_text(&copy.host_head), "made_up", copy.made_up ? id_text(&copy.head) : NULL, "outside",
        from->outside, "filters", copy.filters.names, "unfiltered", copy.filters.contents);
    if (json_array_append_new(repositories, facts)) rc = abx__fail_memory(copier->error);
  } else if (rc != ABX_ECANCELED) {
    abx__fail(copier->error, rc, "cannot copy the repository %s: %s", ABX__SHOWN(from->top),
              copier->error->text);
  }
  git_odb_free(copy.odb);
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
