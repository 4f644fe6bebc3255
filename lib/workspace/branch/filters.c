/* Keeps what should have passed through one of the user's filters off their branches. No filter is
 * run on a guest's content, so a filtered path may only get a blob that it is known to have had. */
#include <stdio.h>
#include <sys/stat.h>

#include "core/text.h"
#include "workspace/branch/branch.h"

int abx__filter_check_start(abx__filter_check *check, abx__branch *branch, abx__incoming *from) {
  *check = (abx__filter_check){.branch = branch, .from = from};
  for (size_t i = 0; i < ABX__COUNT(check->views); i++)
    check->views[i] = (abx__attributes){from->repository, branch->job};
  check->names = json_object();
  check->deleted = json_object();
  /* A filter that was taken away since, as `git-crypt lock` does, still counts. */
  json_t *copied = json_object_get(from->facts, "filters");
  if (!check->deleted || !abx__repository_filters(from->repository, check->names) ||
      (copied && json_object_update(check->names, copied) < 0))
    return abx__fail_memory(branch->error);
  git_commit *start = NULL;
  if (json_object_size(check->names) &&
      git_commit_lookup(&start, from->view, &from->host_head) == 0)
    git_commit_tree(&check->start, start);
  git_commit_free(start);
  check->views[ABX__AS_COPIED].tree = check->start;
  return 0;
}

static void leave_commit(abx__filter_check *check) {
  abx__attributes_free(&check->views[ABX__AS_COMMITTED]);
  git_tree_free(check->tree);
  check->tree = NULL;
}

int abx__filter_check_commit(abx__filter_check *check, const git_commit *commit) {
  leave_commit(check);
  check->commit = commit;
  int rc = git_commit_tree(&check->tree, commit);
  check->views[ABX__AS_COMMITTED].tree = check->tree;
  return abx__git_check(rc, "cannot read the box's commits", check->branch->error);
}

/* The guest can add an attribute and can drop one, so each view of them counts. Git LFS is given
 * only if no view names another filter. */
static int find_filter(abx__filter_check *check, const char *name, const char **found) {
  *found = NULL;
  for (size_t i = 0; i < ABX__COUNT(check->views); i++) {
    const char *filter;
    ABX__TRY(abx__attributes_filter(&check->views[i], name, &filter, check->branch->error));
    check->branch->steps += check->views[i].work;
    check->views[i].work = 0;
    /* Taking a file out of Git LFS reveals nothing, so for LFS the commit's own attributes decide.
     */
    bool is_lfs = strcmp(filter, "lfs") == 0;
    if (json_object_get(check->names, filter) && (!is_lfs || i == ABX__AS_COMMITTED))
      *found = filter;
    if (*found && !is_lfs) break;
  }
  return abx__branch_check_steps(check->branch);
}

static bool tree_has(const git_tree *tree, const char *name, const git_oid *id) {
  git_tree_entry *entry = NULL;
  bool has = tree && git_tree_entry_bypath(&entry, tree, name) == 0 &&
             git_oid_equal(git_tree_entry_id(entry), id);
  git_tree_entry_free(entry);
  return has;
}

/* A parent is the user's own, or is checked separately. */
static bool had_blob(abx__filter_check *check, const char *name, const git_oid *id) {
  const abx__index_entry *staged = abx__repository_entry(check->from->repository, name);
  bool had = (staged && git_oid_equal(&staged->git.id, id)) || tree_has(check->start, name, id);
  for (unsigned i = 0; !had && i < git_commit_parentcount(check->commit); i++) {
    git_commit *parent = NULL;
    git_tree *tree = NULL;
    check->branch->steps += ABX__STEPS_PER_FILE / 8;
    had = git_commit_parent(&parent, check->commit, i) == 0 &&
          git_commit_tree(&tree, parent) == 0 && tree_has(tree, name, id);
    git_tree_free(tree);
    git_commit_free(parent);
  }
  return had;
}

static bool is_lfs_form(const abx__incoming *from, const git_oid *id) {
  size_t size;
  git_object_t type;
  git_odb_object *blob = NULL;
  bool is = git_odb_read_header(&size, &type, from->objects, id) == 0 &&
            size <= ABX__MAX_LFS_POINTER && git_odb_read(&blob, from->objects, id) == 0 &&
            (!size || abx__starts_with(git_odb_object_data(blob), "version https://git-lfs"));
  git_odb_object_free(blob);
  return is;
}

static int check_for_copy(abx__filter_check *check, const char *path, const git_oid *id) {
  char hex[ABX__OID_HEX_SIZE], reason[512];
  const char *source = abx__json_string(json_object_get(check->from->facts, "unfiltered"),
                                        git_oid_tostr(hex, sizeof hex, id));
  if (!source) return 0;
  snprintf(reason, sizeof reason, "it is the content of %s, without the git filter that that has",
           ABX__SHOWN(source));
  return abx__branch_hold(check->branch, path, "risk", reason);
}

int abx__filter_check_file(abx__filter_check *check, const char *name, const char *path,
                           const git_tree_entry *before, const git_tree_entry *after) {
  const char *filter;
  const git_tree_entry *entry = after ? after : before;
  if (!json_object_size(check->names) || !S_ISREG(git_tree_entry_filemode(entry))) return 0;
  ABX__TRY(find_filter(check, name, &filter));
  bool is_lfs = filter && strcmp(filter, "lfs") == 0;
  if (!after)
    return filter && !is_lfs && json_object_set_nocheck(check->deleted, path, json_true()) < 0
               ? abx__fail_memory(check->branch->error)
               : 0;
  const git_oid *id = git_tree_entry_id(after);
  if (had_blob(check, name, id)) return 0;
  check->adds_files |= !before;
  if (!filter || (is_lfs && is_lfs_form(check->from, id))) return check_for_copy(check, path, id);
  char reason[512];
  snprintf(reason, sizeof reason,
           "it has not passed through your git filter \"%s\"; take it out of the box's commits, "
           "export it as a file and commit it here",
           ABX__SHOWN(filter));
  return abx__branch_hold(check->branch, path, "policy", reason);
}

/* A file that was renamed and edited cannot be told from a new one. */
int abx__filter_check_finish(abx__filter_check *check) {
  const char *path;
  json_t *value;
  json_object_foreach(check->adds_files ? check->deleted : NULL, path, value) {
    ABX__TRY(abx__branch_hold(
        check->branch, path, "risk",
        "it has a git filter and is deleted, and a new file may hold its content unfiltered"));
  }
  return 0;
}

void abx__filter_check_free(abx__filter_check *check) {
  leave_commit(check);
  for (size_t i = 0; i < ABX__COUNT(check->views); i++) abx__attributes_free(&check->views[i]);
  git_tree_free(check->start);
  json_decref(check->names);
  json_decref(check->deleted);
}
