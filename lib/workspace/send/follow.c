/* Moves the branch that a box has checked out, with its index, when the box has added nothing to
 * it. The files follow through the rest of the refresh. */
#include <fcntl.h>

#include "core/text.h"
#include "workspace/diff/merge.h"
#include "workspace/path/index_paths.h"
#include "workspace/send/sending.h"

enum { MAX_CANDIDATES = 1000 };

static const char *box_tip(const abx__sending *self) {
  const char *branch = abx__sending_box_branch(self);
  const char *id = abx__json_string(self->box_refs, *branch ? branch : "HEAD");
  return id && !abx__starts_with(id, "ref: ") ? id : NULL;
}

static const char *users_tip(abx__sending *self) {
  return abx__sending_in_box(self, abx__json_string(self->refs, "HEAD"));
}

static const char *common_of(const abx__sending *self) {
  return *self->common ? self->common : NULL;
}

static int set_text(abx__sending *self, const char *key, const char *text) {
  return json_object_set_new(self->state, key, abx__json_text(text))
             ? abx__fail_memory(self->sender->error)
             : 0;
}

/* Returns 1 if the box has joined the user on another branch, 0 if not, or an error. */
static int check_branch(abx__sending *self) {
  const char *given = abx__json_string(self->state, "branch"), *box = abx__sending_box_branch(self);
  if (self->operation) {
    self->is_paused = true;
    /* An abort changes no ref, but the commits that arrived meanwhile are still to be followed. */
    return json_object_set_new(self->state, "retry", json_true())
               ? abx__fail_memory(self->sender->error)
               : 0;
  }
  if (abx__same_id(given, self->branch)) return 0;
  bool joined =
      !strcmp(box, self->branch) && (*box || abx__same_id(box_tip(self), users_tip(self)));
  /* Release 0.1.0 did not record the branch. One that the user lacks is the box's own. */
  bool was_given = !given && (!strcmp(box, self->branch) ||
                              (*self->branch && !json_object_get(self->all_refs, box)));
  self->is_paused =
      !joined && !was_given && !abx__send_is_submodule_update(self->repository->path, self->branch);
  if (self->is_paused) return 0;
  ABX__TRY(set_text(self, "branch", self->branch));
  return joined && given;
}

/* Appends, as arguments, the commits that the box's HEAD leads to and the host has. */
static void add_candidates(abx__sending *self, const abx__changeset *set, json_t *queue,
                           abx__buf *args) {
  for (size_t i = 0; i < ABX__MIN(json_array_size(queue), (size_t)MAX_CANDIDATES); i++) {
    const char *id = json_string_value(json_array_get(queue, i));
    const char *known = abx__sending_as_exported(self, id);
    const json_t *parents = json_object_get(json_object_get(set->commits, id), "parents");
    if (abx__shadow_has(&self->shadow, known))
      abx__buf_add(args, (const void *)&known, sizeof known);
    for (size_t j = 0; j < json_array_size(parents); j++)
      if (!abx__json_contains(queue, json_array_get(parents, j)))
        json_array_append(queue, json_array_get(parents, j));
  }
}

/* False if the box's commit and the user's have none in common that the host can find. */
static bool find_merge_base(abx__sending *self, const abx__changeset *set, const char *boxs,
                            const char *users, char out[ABX__ID_TEXT_SIZE]) {
  const char *start[] = {"merge-base", users}, *end = NULL;
  json_t *queue = json_pack("[s]", boxs);
  abx__buf args = {0}, said = {0};
  abx__buf_add(&args, (const void *)start, sizeof start);
  add_candidates(self, set, queue, &args);
  bool found = args.len > sizeof start;
  abx__buf_add(&args, (const void *)&end, sizeof end);
  size_t len = 2 * self->repository->id_size;
  found =
      found && !args.bad &&
      abx__shadow_run(&self->shadow, (const char *const *)(void *)args.data, NULL, &said) == 0 &&
      said.len == len + 1;
  if (found) memcpy(out, said.data, len);
  out[len] = '\0';
  json_decref(queue);
  abx__buf_free(&args);
  abx__buf_free(&said);
  return found;
}

/* Uncommitted edits that both sides have stay in the baseline, if they merge with the change. */
static int set_baseline(abx__sending *self, abx__baseline *baseline, const abx__change *in_box,
                        const abx__tree_change *change) {
  abx__error *error = self->sender->error;
  abx__buf old = {0}, new = {0}, merged = {0};
  int rc = change->mode ? abx__shadow_read(&self->shadow, change->id, &new) : 0;
  abx__content content =
      change->mode ? abx__content_of_bytes(change->mode, new.data, new.len) : (abx__content){0};
  if (rc > 0 && in_box->before.mode && change->old_mode != ABX__MODE_GITLINK &&
      abx__shadow_has(&self->shadow, change->old_id) &&
      (rc = abx__shadow_read(&self->shadow, change->old_id, &old)) > 0) {
    abx__content base = abx__content_of_bytes(change->old_mode, old.data, old.len);
    if ((rc = abx__content_equal(&base, &in_box->before, error)) == 0 &&
        (rc = abx__merge(&base, &in_box->before, &content, &merged, error)) > 0)
      content = abx__content_of_bytes(change->mode, merged.data, merged.len);
  }
  if (rc >= 0) rc = abx__baseline_set(baseline, in_box->path, &content, error);
  abx__buf_free(&old);
  abx__buf_free(&new);
  abx__buf_free(&merged);
  return rc;
}

/* The sides have met through git: the box has merged the user's commits, or the user the box's. So
 * the last version that both had is now that commit's. Returns 1 if it set any, 0 or an error. */
static int move_baseline(abx__sending *self, const abx__changeset *set, const char *to) {
  abx__error *error = self->sender->error;
  abx__tree_diff diff;
  abx__baseline *baseline = NULL;
  int rc = abx__shadow_diff(&self->shadow, common_of(self), to, &diff);
  for (size_t i = 0; rc == 0 && i < diff.count; i++) {
    const abx__tree_change *change = &diff.items[i];
    char path[PATH_MAX];
    if (abx__tree_change_is_folder(change) || change->mode == ABX__MODE_GITLINK ||
        (rc = abx__sending_path(self, change->path, path)) < 0)
      continue;
    /* A file that is missing from the box, as in a sparse checkout, was not deleted there. */
    const abx__change *in_box = abx__changeset_find(set, path);
    if (!in_box || (change->mode && !abx__shadow_has(&self->shadow, change->id))) continue;
    if (!baseline) rc = abx__baseline_open(self->sender->spec->store, &baseline, error);
    if (rc == 0) rc = set_baseline(self, baseline, in_box, change);
  }
  if (rc == 0 && baseline) rc = abx__baseline_commit(baseline, error);
  if (rc == 0) rc = baseline != NULL;
  abx__baseline_close(baseline);
  abx__tree_diff_free(&diff);
  return rc;
}

int abx__sending_find_common(abx__sending *self, const abx__changeset *set) {
  char base[ABX__ID_TEXT_SIZE];
  int joined = check_branch(self);
  if (joined < 0 || self->is_paused) return joined;
  const char *tip = box_tip(self);
  if (!tip || !users_tip(self) || abx__same_id(tip, common_of(self)) ||
      !find_merge_base(self, set, tip, users_tip(self), base))
    return 0;
  bool goes_back = abx__shadow_leads_to(&self->shadow, common_of(self), base);
  self->went_back =
      goes_back && !joined && abx__same_id(tip, base) && !abx__same_id(base, common_of(self));
  if (goes_back && !joined && !abx__same_id(tip, users_tip(self))) return 0;
  int moved = !*self->common || abx__shadow_has(&self->shadow, self->common)
                  ? move_baseline(self, set, base)
                  : 0;
  memcpy(self->common, base, sizeof base);
  return moved;
}

/* The box may take its merge back, so `common` can return to where the last refresh left it. */
int abx__sending_track_merges(abx__sending *self, const abx__changeset *set, const char *head) {
  char base[ABX__ID_TEXT_SIZE];
  const char *tip = abx__json_string(self->state, "tip");
  if (!json_object_get(self->state, "before_merge"))
    ABX__TRY(set_text(self, "before_merge", self->common));
  const char *before = abx__json_string_or_empty(self->state, "before_merge");
  ABX__TRY(set_text(self, "compared", head));
  if (!abx__shadow_has(&self->shadow, tip) || !abx__shadow_has(&self->shadow, self->common) ||
      !find_merge_base(self, set, head, tip, base))
    return 0;
  const char *common = abx__shadow_leads_to(&self->shadow, before, base) ? before : base;
  if (abx__same_id(common, self->common)) return 0;
  ABX__TRY(move_baseline(self, set, common));
  ABX__TRY(set_text(self, "common", common));
  return 1;
}

/* ---- Following ------------------------------------------------------------------------------- */

/* A submodule stays where it is for as long as its parent's commits wait. */
static bool parent_waits(const abx__sending *self) {
  for (const abx__sending *other = self->sender->items; other < self; other++)
    if (json_object_get(json_object_get(other->state, "waiting"), self->repository->path))
      return true;
  return false;
}

static bool has_only_users_commits(abx__sending *self, const abx__changeset *set) {
  const char *tip = box_tip(self), *known = abx__sending_as_exported(self, tip);
  bool same_branch = !strcmp(abx__sending_box_branch(self), self->branch) ||
                     abx__send_is_submodule_update(self->repository->path, self->branch);
  return same_branch && abx__same_id(known, common_of(self)) &&
         (!abx__sending_is_boxs_own(self, set, tip) ||
          abx__shadow_leads_to(&self->shadow, users_tip(self), known));
}

/* As at the first copy, git in the box must not call a file deleted that it never got. */
static bool host_still_has(const abx__sending *self, const char *name, const char *path) {
  char full[PATH_MAX];
  struct stat status;
  const abx__index_entry *entry = abx__path(full, NULL, "%s%s", self->repository->prefix, name) == 0
                                      ? abx__repository_entry(self->repository, full)
                                      : NULL;
  return (entry && entry->git.flags_extended & GIT_INDEX_ENTRY_SKIP_WORKTREE) ||
         (fstatat(self->sender->scan->root_fd, path, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
          !S_ISDIR(status.st_mode));
}

/* Sets `obstacle` if a change meets an edit of the box's that it cannot be merged with. */
static int look_at_files(abx__sending *self, abx__tree_diff *diff) {
  for (size_t i = 0; i < diff->count; i++) {
    abx__tree_change *change = &diff->items[i];
    char path[PATH_MAX];
    ABX__TRY(abx__sending_path(self, change->path, path));
    int is_scanned = abx__sending_is_scanned(self, path);
    if (is_scanned < 0) return is_scanned;
    change->skip_worktree = !is_scanned && host_still_has(self, change->path, path);
    if (json_object_get(self->sender->conflicts, path))
      abx__fail(&self->obstacle, ABX_EBUSY, "it has uncommitted changes to %s", ABX__SHOWN(path));
  }
  return 0;
}

/* What is staged may be replaced if the host or the box's own file has it too. */
static int check_staged(abx__sending *self, const abx__changeset *set, abx__cur staged) {
  size_t size = self->repository->id_size;
  while (staged.left && !staged.bad) {
    char path[PATH_MAX];
    abx__oid file;
    ABX__TRY(abx__sending_path(self, abx__cur_string(&staged), path));
    const char *id = abx__cur_string(&staged);
    const abx__change *change = abx__changeset_find(set, path);
    abx__content content =
        change ? change->after
               : abx__store_find(self->sender->store, &self->sender->store->moved, path)->content;
    ABX__TRY(abx__oid_hash(size, GIT_OBJECT_BLOB, &content, &file, self->sender->error));
    if (strcmp(ABX__OID_TEXT(&file, size), id) != 0 && !abx__shadow_has(&self->shadow, id))
      abx__fail(&self->obstacle, ABX_EBUSY, "it has staged changes to %s", ABX__SHOWN(path));
  }
  return 0;
}

static int commit_move(abx__sending *self, const abx__buf *index) {
  const char *old = box_tip(self), *id = users_tip(self);
  ABX__TRY(abx__sending_update(self, "index", ABX__UPDATE_WRITE, index->data, index->len));
  ABX__TRY(abx__sending_update(self, "packed-refs", ABX__UPDATE_CHECK, NULL, 0));
  if (*self->branch) {
    ABX__TRY(abx__sending_update(self, "HEAD", ABX__UPDATE_CHECK, NULL, 0));
    ABX__TRY(abx__sending_log(self, "HEAD", old, id));
  }
  ABX__TRY(abx__sending_update_ref(self, *self->branch ? self->branch : "HEAD", old, id));
  int done = abx__sending_commit(self);
  self->followed = done > 0;
  return done < 0 ? done : 0;
}

/* Fetches the index, and its shared file if it is split. */
static int get_index(abx__sending *self, abx__index_edit *edit) {
  char name[PATH_MAX];
  abx__index index;
  ABX__TRY(abx__sending_get(self, "index", "*"));
  if (!abx__index_parse(abx__sending_box_file(self, "index"), &index) || !*index.shared) return 0;
  ABX__TRY(abx__path(name, self->sender->error, "sharedindex.%s", index.shared));
  ABX__TRY(abx__sending_get(self, name, "*"));
  edit->shared = abx__sending_box_file(self, name);
  return 0;
}

static int move_branch(abx__sending *self, const abx__changeset *set) {
  abx__tree_diff diff;
  abx__buf index = {0};
  if (abx__box_has_unfinished_operation(self->box_files))
    abx__fail(&self->obstacle, ABX_EBUSY, "it is in the middle of a merge, a rebase or the like");
  int rc = abx__shadow_diff(&self->shadow, common_of(self), users_tip(self), &diff);
  if (rc == 0) rc = look_at_files(self, &diff);
  abx__index_edit edit = {self->repository->id_size, diff.items, diff.count};
  if (rc == 0 && !self->obstacle.code) rc = get_index(self, &edit);
  if (rc == 0 && !self->obstacle.code)
    abx__box_index_edit(abx__sending_box_file(self, "index"), &edit, &index, &self->obstacle);
  if (rc == 0 && !self->obstacle.code)
    rc = check_staged(self, set, abx__cur_of(edit.staged.data, edit.staged.len));
  if (rc == 0 && !self->obstacle.code) rc = commit_move(self, &index);
  abx__buf_free(&edit.staged);
  abx__buf_free(&index);
  abx__tree_diff_free(&diff);
  return rc;
}

/* Adds the paths that differ between two commits to `out`, if `among` is NULL or has them. */
static int add_paths(abx__sending *self, const char *from, const json_t *among, json_t *out) {
  char path[PATH_MAX];
  abx__tree_diff diff = {0};
  if (from && !abx__shadow_has(&self->shadow, from)) return 0;
  int rc = abx__shadow_diff(&self->shadow, from, users_tip(self), &diff);
  for (size_t i = 0; rc == 0 && i < diff.count; i++) {
    if (abx__tree_change_is_folder(&diff.items[i])) continue;
    rc = abx__sending_path(self, diff.items[i].path, path);
    if (rc == 0 && (!among || json_object_get(among, path)) &&
        json_object_set_nocheck(out, path, json_true()))
      rc = abx__fail_memory(self->sender->error);
  }
  abx__tree_diff_free(&diff);
  return rc;
}

/* A file waits from the refresh that first sees it in a commit, until the box has that commit. */
static int update_waiting(abx__sending *self) {
  json_t *earlier = json_object_get(self->state, "waiting"), *now = json_object();
  int rc = now ? 0 : abx__fail_memory(self->sender->error);
  if (rc == 0 && self->is_behind)
    rc = add_paths(self, abx__json_string(self->state, "tip"), NULL, earlier);
  if (rc == 0 && self->is_behind) rc = add_paths(self, common_of(self), earlier, now);
  if (json_object_set_new(self->state, "waiting", now)) rc = abx__fail_memory(self->sender->error);
  return rc;
}

int abx__sending_follow(abx__sending *self, const abx__changeset *set) {
  const char *tip = users_tip(self);
  if (self->is_paused || !tip) return 0;
  ABX__TRY(abx__sending_filtered(self, abx__json_string(self->state, "tip"), tip));
  if (self->refs_moved && !abx__same_id(box_tip(self), tip) && has_only_users_commits(self, set) &&
      !parent_waits(self))
    ABX__TRY(move_branch(self, set));
  if (self->followed) memcpy(self->common, tip, strlen(tip) + 1);
  self->is_behind = !abx__same_id(common_of(self), tip);
  ABX__TRY(update_waiting(self));
  if (!abx__same_id(abx__json_string(self->state, "tip"), tip))
    json_object_del(self->state, "compared");
  json_object_del(self->state, "before_merge");
  ABX__TRY(set_text(self, "tip", tip));
  ABX__TRY(set_text(self, "common", common_of(self)));
  return json_object_set_new(self->state, "retry", json_boolean(self->obstacle.code))
             ? abx__fail_memory(self->sender->error)
             : 0;
}
