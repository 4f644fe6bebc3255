/* Lists the files that incoming commits change. Every commit counts, not only the last: what one
 * adds and the next deletes still ends up in the user's history. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "core/text.h"
#include "workspace/branch/branch.h"
#include "workspace/branch/unsaved.h"
#include "workspace/file/beneath.h"

typedef struct differ {
  abx__branch *branch;
  abx__odb *objects;
  abx__tree_change_cb each;
  void *user;
  char path[PATH_MAX];
} differ;

int abx__branch_check_steps(abx__branch *branch) {
  if (branch->steps / ABX__STEPS_PER_FILE <= branch->spec.limits.files) return 0;
  return abx__fail(branch->error, ABX_ELIMIT,
                   "the commits change more than %llu files; raise workspace.limits.files",
                   (unsigned long long)branch->spec.limits.files);
}

static bool is_tree(const abx__tree_entry *entry) {
  return entry && entry->type == GIT_OBJECT_TREE;
}

static int diff_trees(differ *self, const abx__oid *before, const abx__oid *after, size_t len,
                      size_t depth);

static int diff_entries(differ *self, const abx__tree_entry *before, const abx__tree_entry *after,
                        size_t len, size_t depth) {
  abx__branch *branch = self->branch;
  const abx__limits *limits = &branch->spec.limits;
  if (before && after && before->mode == after->mode && abx__oid_equal(&before->id, &after->id))
    return 0;
  branch->steps += ABX__STEPS_PER_FILE / 8;
  len += (size_t)snprintf(self->path + len, PATH_MAX - len, "%s%s", len ? "/" : "",
                          (after ? after : before)->name);
  if (len >= PATH_MAX || (!before && depth > limits->depth))
    return abx__fail(branch->error, ABX_ELIMIT,
                     "%s in the commits is too long, or more than %llu levels deep "
                     "(workspace.limits.depth)",
                     ABX__SHOWN(self->path), (unsigned long long)limits->depth);
  const abx__tree_entry *old_file = is_tree(before) ? NULL : before;
  const abx__tree_entry *new_file = is_tree(after) ? NULL : after;
  if (old_file || new_file) ABX__TRY(self->each(self->user, self->path, old_file, new_file));
  if (!is_tree(before) && !is_tree(after)) return 0;
  return diff_trees(self, is_tree(before) ? &before->id : NULL, is_tree(after) ? &after->id : NULL,
                    len, depth + 1);
}

static int diff_trees(differ *self, const abx__oid *before, const abx__oid *after, size_t len,
                      size_t depth) {
  abx__branch *branch = self->branch;
  abx__git_tree old, new = {0};
  int rc = abx__git_tree_read(self->objects, before, &old, branch->error);
  if (rc == 0) rc = abx__git_tree_read(self->objects, after, &new, branch->error);
  branch->steps += old.count + new.count;
  if (rc == 0) rc = abx__branch_check_steps(branch);
  if (abx__job_cancelled(branch->job)) rc = abx__fail(branch->error, ABX_ECANCELED, "cancelled");
  for (size_t i = 0; rc == 0 && i < old.count; i++)
    rc = diff_entries(self, &old.entries[i], abx__git_tree_find(&new, old.entries[i].name), len,
                      depth);
  for (size_t i = 0; rc == 0 && i < new.count; i++)
    if (!abx__git_tree_find(&old, new.entries[i].name))
      rc = diff_entries(self, NULL, &new.entries[i], len, depth);
  abx__git_tree_free(&old);
  abx__git_tree_free(&new);
  return rc;
}

int abx__branch_diff(abx__branch *branch, abx__odb *objects, const abx__oid *before,
                     const abx__oid *after, abx__tree_change_cb each, void *user) {
  differ self = {branch, objects, each, user};
  return diff_trees(&self, before, after, 0, 1);
}

typedef struct lister {
  abx__branch *branch;
  abx__incoming *from;
  abx__filter_check filters;
  abx__oid users_tree; /* of the host's HEAD, or zero */
  abx__git_tree_finder in_users;
  bool in_merge;
} lister;

int abx__branch_hold(abx__branch *branch, const char *path, const char *why, const char *reason) {
  size_t i;
  json_t *each;
  json_array_foreach(strcmp(why, "risk") == 0 ? branch->spec.accepted : NULL, i, each) {
    if (json_is_string(each) && abx__path_within(path, json_string_value(each))) return 0;
  }
  json_t *held = json_pack("{so ss so}", "path", abx__json_text(path), "why", why, "reason",
                           abx__json_text(reason));
  return json_array_append_new(branch->held, held) ? abx__fail_memory(branch->error) : 0;
}

/* A submodule's commit must be one that this export checks, or one that the user knows. */
static int check_submodule(abx__branch *branch, const char *path, const abx__oid *commit) {
  for (size_t i = 0; i < branch->repository_count; i++) {
    const abx__incoming *each = &branch->repositories[i];
    if (strcmp(each->path, path) == 0 && each->commits.len &&
        memmem(each->commits.data, each->commits.len, commit, sizeof *commit))
      return 0;
  }
  const json_t *copied = abx__copied_repository(branch->facts, path);
  abx__repository *module = NULL;
  int rc = copied ? abx__repository_reopen(branch->job, copied, &module, branch->error) : 0;
  bool has = module && abx__odb_has(module->odb, commit);
  if (has) rc = abx__branch_knows(branch, module, copied, commit);
  abx__repository_free(module);
  if (rc != 0) return rc < 0 ? rc : 0;
  return abx__branch_hold(branch, path, "risk",
                          has ? "this submodule points to a commit on none of your branches"
                              : "this submodule points to a commit that the host lacks");
}

int abx__branch_lfs_path(const abx__incoming *from, const char *sum, char out[PATH_MAX],
                         abx__error *error) {
  char storage[PATH_MAX];
  ABX__TRY(abx__repository_place(from->repository, ABX__LFS_STORAGE, storage, error));
  return abx__path(out, error, "%s/objects/%.2s/%.2s/%.64s", storage, sum, sum + 2, sum);
}

/* The checks see the file in its pointer's place. But where no filter runs the pointer itself is
 * what is written, and git never filters its own files. */
static bool is_plain_pointer(const char *path, const char *pointer, uint64_t size) {
  int len = 0;
  sscanf(pointer,
         "version https://git-lfs.github.com/spec/v1 oid sha256:%*64[0-9a-f] size %*[0-9] %n",
         &len);
  return (uint64_t)len == size && strncasecmp(abx__last_name(path), ".git", 4) != 0;
}

/* Replaces a Git LFS pointer with the file that it stands for, if the guest sent that. */
static int follow_pointer(lister *self, const char *path, const char *pointer, abx__content *out) {
  abx__branch *branch = self->branch;
  char file[PATH_MAX], hex[ABX__HASH_HEX_SIZE];
  const char *sum = strstr(pointer, "\noid sha256:");
  if (!sum || strspn(sum += strlen("\noid sha256:"), "0123456789abcdef") != sizeof hex - 1)
    return 0;
  if (!is_plain_pointer(path, pointer, out->size))
    ABX__TRY(
        abx__branch_hold(branch, path, "risk", "its Git LFS pointer may hide what the file does"));
  ABX__TRY(abx__path(file, branch->error, "%s/lfs/%.64s", self->from->folder, sum));
  int fd = open(file, O_RDONLY | O_CLOEXEC);
  if (fd < 0) {
    ABX__TRY(abx__branch_lfs_path(self->from, sum, file, branch->error));
    return access(file, F_OK) == 0
               ? 0
               : abx__branch_hold(branch, path, "risk", "neither side has this Git LFS file");
  }
  abx__content content = abx__content_of_fd(out->mode, fd, 0, (uint64_t)lseek(fd, 0, SEEK_END));
  abx__state state = abx__state_of(&content);
  branch->bytes += content.size;
  int rc = abx__content_sha256(&content, state.hash, branch->error);
  abx__hex(hex, state.hash, sizeof state.hash);
  if (rc == 0 && strncmp(hex, sum, sizeof hex - 1) != 0)
    rc = abx__fail(branch->error, ABX_EGUEST, "the Git LFS file %s is damaged", ABX__SHOWN(path));
  if (rc == 0) rc = abx__pack_copy(&branch->pack, &content, out, branch->error);
  close(fd);
  abx__buf_add(&self->from->lfs_files, hex, sizeof hex);
  return rc == 0 && self->from->lfs_files.bad ? abx__fail_memory(branch->error) : rc;
}

/* Review and the checks see a submodule as the line that git's own diff shows for it. */
static int load_submodule(abx__branch *branch, const abx__tree_entry *entry, abx__content *out) {
  char line[128];
  int len = snprintf(line, sizeof line, "Subproject commit %s\n", ABX__ID_HEX(&entry->id));
  abx__content content = abx__content_of_bytes(abx__mode_of(GIT_FILEMODE_BLOB), line, (size_t)len);
  return abx__pack_copy(&branch->pack, &content, out, branch->error);
}

static int load(lister *self, const char *path, const abx__tree_entry *entry, bool is_new,
                abx__content *out) {
  abx__branch *branch = self->branch;
  abx__buf blob = {.max = SIZE_MAX};
  if (!entry) return 0;
  if (entry->type == GIT_OBJECT_COMMIT) return load_submodule(branch, entry, out);
  int rc = abx__odb_read(self->from->objects, &entry->id, &blob, branch->error);
  if (rc < 0) abx__buf_free(&blob);
  if (rc == ABX_ENOENT && !is_new) return 0; /* in a partial clone */
  if (rc < 0) return rc;
  const char *data = (const char *)blob.data;
  abx__content content = abx__content_of_bytes(abx__mode_of(entry->mode), data, blob.len);
  branch->bytes += content.size;
  rc = abx__check_totals(&branch->spec.limits, branch->count + 1, branch->bytes, path,
                         branch->error);
  if (rc == 0) rc = abx__pack_copy(&branch->pack, &content, out, branch->error);
  if (rc == 0 && is_new && content.mode != ABX__MODE_LINK && content.size <= ABX__MAX_LFS_POINTER &&
      abx__starts_with(data, "version https://git-lfs"))
    rc = follow_pointer(self, path, data, out);
  abx__buf_free(&blob);
  return rc;
}

/* What a merge takes from the user's own commits is no change of the box's. */
static bool is_users_own(lister *self, const char *name, const abx__tree_entry *after) {
  if (!self->in_merge) return false;
  /* Replaying has taken all that lies outside the workspace from one of them. */
  if (!abx__starts_with(name, self->from->prefix)) return true;
  abx__tree_entry own;
  int found = abx__git_tree_find_path(&self->in_users, &self->users_tree, name, &own, NULL);
  return after ? found > 0 && own.mode == after->mode && abx__oid_equal(&own.id, &after->id)
               : found == 0;
}

static int list_file(void *user, const char *name, const abx__tree_entry *before,
                     const abx__tree_entry *after) {
  lister *self = user;
  abx__branch *branch = self->branch;
  const abx__incoming *from = self->from;
  char path[PATH_MAX];
  if (is_users_own(self, name, after)) return 0;
  if (!abx__starts_with(name, from->prefix))
    return abx__fail(branch->error, ABX_EGUEST, "the commits change %s, outside the workspace",
                     ABX__SHOWN(name));
  ABX__TRY(abx__path(path, branch->error, "%s%s%s", from->path, *from->path ? "/" : "",
                     name + strlen(from->prefix)));
  if (after && after->type == GIT_OBJECT_COMMIT) {
    branch->steps += ABX__STEPS_PER_FILE;
    ABX__TRY(abx__check_totals(&branch->spec.limits, branch->steps / ABX__STEPS_PER_FILE, 0, "",
                               branch->error));
    ABX__TRY(check_submodule(branch, path, &after->id));
  }
  ABX__TRY(abx__filter_check_file(&self->filters, name, path, before, after));
  abx__change change = {0};
  ABX__TRY(load(self, path, before, false, &change.before));
  ABX__TRY(load(self, path, after, true, &change.after));
  if (!change.before.mode && !change.after.mode) return 0;
  char *copy = strdup(path);
  change.path = copy;
  if (copy) abx__buf_add(&branch->change_memory, &change, sizeof change);
  if (!copy || branch->change_memory.bad) {
    free(copy);
    return abx__fail_memory(branch->error);
  }
  branch->changes = (void *)branch->change_memory.data;
  branch->count++;
  return 0;
}

/* Each parent of a merge counts: the branch of any of them can be fast-forwarded to it. */
static int list_commit(lister *self, const abx__commit *commit) {
  abx__odb *objects = self->from->objects;
  size_t parents = commit->parent_count;
  abx__filter_check_commit(&self->filters, commit);
  self->in_merge = parents > 1;
  for (size_t i = 0; i == 0 || i < parents; i++) {
    abx__oid tree;
    /* A shallow clone lacks the parents of its oldest commits. */
    bool has_parent = parents && abx__odb_has(objects, &commit->parents[i]);
    if (has_parent)
      ABX__TRY(abx__commit_tree(objects, &commit->parents[i], &tree, self->branch->error));
    ABX__TRY(abx__branch_diff(self->branch, objects, has_parent ? &tree : NULL, &commit->tree,
                              list_file, self));
  }
  return 0;
}

int abx__branch_list_files(abx__branch *branch, abx__incoming *from) {
  const abx__oid *ids = (void *)from->commits.data;
  lister self = {branch, from};
  self.in_users.odb = from->objects;
  abx__commit_tree(from->objects, &from->current_head, &self.users_tree, NULL);
  int rc = abx__filter_check_start(&self.filters, branch, from);
  for (size_t i = 0; rc == 0 && i < from->commits.len / sizeof *ids; i++) {
    abx__commit commit;
    rc = abx__commit_read(from->objects, &ids[i], &commit, branch->error);
    if (rc == 0) rc = list_commit(&self, &commit);
    abx__commit_free(&commit);
    abx__buf_add(&from->change_ends, &branch->count, sizeof branch->count);
  }
  abx__git_tree_finder_free(&self.in_users);
  if (rc == 0 && from->change_ends.bad) rc = abx__fail_memory(branch->error);
  if (rc == 0) rc = abx__filter_check_finish(&self.filters);
  abx__filter_check_free(&self.filters);
  return rc;
}
