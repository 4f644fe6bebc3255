/* Keeps what should have passed through one of the user's filters off their branches. No filter is
 * run on a guest's content, so a filtered path may only get a blob that it is known to have had. */
#include <stdio.h>
#include <sys/stat.h>

#include "core/text.h"
#include "workspace/branch/branch.h"

int abx__filter_check_start(abx__filter_check *check, abx__branch *branch, abx__incoming *from) {
  *check = (abx__filter_check){.branch = branch,
                               .from = from,
                               .in_start.odb = from->objects,
                               .in_parent.odb = from->objects};
  for (size_t i = 0; i < ABX__COUNT(check->views); i++)
    check->views[i] = (abx__attributes){from->repository, from->objects};
  check->names = json_object();
  check->deleted = json_object();
  /* A filter that was taken away since, as `git-crypt lock` does, still counts. */
  json_t *copied = json_object_get(from->facts, "filters");
  if (!check->deleted || !abx__repository_filters(from->repository, check->names) ||
      (copied && json_object_update(check->names, copied) < 0))
    return abx__fail_memory(branch->error);
  if (abx__commit_tree(from->objects, &from->host_head, &check->start, NULL) == 0)
    check->views[ABX__AS_COPIED].commit = &from->host_head;
  return 0;
}

void abx__filter_check_commit(abx__filter_check *check, const abx__commit *commit) {
  abx__attributes_free(&check->views[ABX__AS_COMMITTED]);
  check->commit = commit;
  check->views[ABX__AS_COMMITTED].commit = &commit->id;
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

static bool tree_has(abx__git_tree_finder *finder, const abx__oid *tree, const char *name,
                     const abx__oid *id) {
  abx__tree_entry entry;
  return abx__git_tree_find_path(finder, tree, name, &entry, NULL) > 0 &&
         abx__oid_equal(&entry.id, id);
}

/* A parent is the user's own, or is checked separately. */
static bool had_blob(abx__filter_check *check, const char *name, const abx__oid *id) {
  const abx__index_entry *staged = abx__repository_entry(check->from->repository, name);
  bool had = (staged && abx__oid_equal(&staged->id, id)) ||
             tree_has(&check->in_start, &check->start, name, id);
  for (size_t i = 0; !had && i < check->commit->parent_count; i++) {
    abx__oid tree;
    check->branch->steps += ABX__STEPS_PER_FILE / 8;
    had = abx__commit_tree(check->from->objects, &check->commit->parents[i], &tree, NULL) == 0 &&
          tree_has(&check->in_parent, &tree, name, id);
  }
  return had;
}

static bool is_lfs_form(const abx__incoming *from, const abx__oid *id) {
  abx__buf blob = {.max = ABX__MAX_LFS_POINTER};
  bool is = abx__odb_read(from->objects, id, &blob, NULL) >= 0 &&
            (!blob.len || abx__starts_with((const char *)blob.data, "version https://git-lfs"));
  abx__buf_free(&blob);
  return is;
}

static int check_for_copy(abx__filter_check *check, const char *path, const abx__oid *id) {
  char reason[512];
  const char *source =
      abx__json_string(json_object_get(check->from->facts, "unfiltered"), ABX__ID_HEX(id));
  if (!source) return 0;
  snprintf(reason, sizeof reason, "it is the content of %s, without the git filter that that has",
           ABX__SHOWN(source));
  return abx__branch_hold(check->branch, path, "risk", reason);
}

int abx__filter_check_file(abx__filter_check *check, const char *name, const char *path,
                           const abx__tree_entry *before, const abx__tree_entry *after) {
  const char *filter;
  const abx__tree_entry *entry = after ? after : before;
  if (!json_object_size(check->names) || !S_ISREG(entry->mode)) return 0;
  ABX__TRY(find_filter(check, name, &filter));
  bool is_lfs = filter && strcmp(filter, "lfs") == 0;
  if (!after)
    return filter && !is_lfs && json_object_set_nocheck(check->deleted, path, json_true()) < 0
               ? abx__fail_memory(check->branch->error)
               : 0;
  const abx__oid *id = &after->id;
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
  for (size_t i = 0; i < ABX__COUNT(check->views); i++) abx__attributes_free(&check->views[i]);
  abx__git_tree_finder_free(&check->in_start);
  abx__git_tree_finder_free(&check->in_parent);
  json_decref(check->names);
  json_decref(check->deleted);
}
