/* Rebases a guest's commits onto the user's history. Commits that stand on a made-up one are
 * replayed on the real HEAD of the time: each gets that tree with its own differences from the
 * made-up tree, so what was left out stays as it was. The same commits always give the same ids. */
#include <stdlib.h>

#include "core/text.h"
#include "workspace/branch/branch.h"

typedef struct replayer {
  abx__branch *branch;
  abx__incoming *from;
  git_oid made_up_tree;
  git_tree *host_tree;
  abx__buf replayed;   /* of git_oid, beside from->guest_commits */
  abx__buf updates[2]; /* of git_tree_update: removals, and then the rest */
} replayer;

static int fail_git(replayer *self, int result) {
  return abx__git_check(result, "cannot put the box's commits on your history",
                        self->branch->error);
}

static int add_update(replayer *self, const char *name, const git_tree_entry *entry) {
  abx__buf *list = &self->updates[entry != NULL];
  char *path = abx__format("%s%s", self->from->prefix, name);
  git_tree_update update = {.action = GIT_TREE_UPDATE_REMOVE, .path = path};
  if (entry)
    update = (git_tree_update){GIT_TREE_UPDATE_UPSERT, *git_tree_entry_id(entry),
                               git_tree_entry_filemode(entry), path};
  if (path) abx__buf_add(list, &update, sizeof update);
  if (path && !list->bad)
    return abx__check_totals(&self->branch->spec.limits, list->len / sizeof update, 0, "",
                             self->branch->error);
  free(path);
  return abx__fail_memory(self->branch->error);
}

static int note_change(void *user, const char *name, const git_tree_entry *before,
                       const git_tree_entry *after) {
  if (before && (!after || git_tree_entry_type(before) != git_tree_entry_type(after)))
    ABX__TRY(add_update(user, name, NULL));
  return after ? add_update(user, name, after) : 0;
}

static int replay_tree(replayer *self, const git_oid *guest_tree, git_oid *out) {
  git_repository *view = self->from->view;
  int rc = abx__branch_diff(self->branch, view, &self->made_up_tree, guest_tree, note_change, self);
  *out = *git_tree_id(self->host_tree);
  for (size_t pass = 0; pass < ABX__COUNT(self->updates); pass++) {
    git_tree_update *updates = (void *)self->updates[pass].data;
    size_t count = self->updates[pass].len / sizeof *updates;
    git_tree *tree = NULL;
    if (rc == 0 && count) rc = fail_git(self, git_tree_lookup(&tree, view, out));
    if (tree) rc = fail_git(self, git_tree_create_updated(out, view, tree, count, updates));
    git_tree_free(tree);
    for (size_t i = 0; i < count; i++) free((char *)updates[i].path);
    abx__buf_clear(&self->updates[pass]);
  }
  return rc;
}

static int add_parent(replayer *self, const git_oid *parent, abx__buf *text) {
  char hex[ABX__OID_HEX_SIZE];
  const git_oid *was = (void *)self->from->guest_commits.data, *now = NULL;
  if (git_oid_equal(parent, &self->from->made_up) || git_oid_equal(parent, &self->from->host_head))
    now = &self->from->host_head;
  for (size_t i = self->replayed.len / sizeof *was; !now && i--;)
    if (git_oid_equal(&was[i], parent)) now = (const git_oid *)(void *)self->replayed.data + i;
  if (!now)
    return abx__fail(self->branch->error, ABX_ENOTSUP,
                     "the box's commits do not all stand on the one that it started with; rebase "
                     "them onto it");
  abx__buf_printf(text, "parent %s\n", git_oid_tostr(hex, sizeof hex, now));
  return 0;
}

/* A signature would no longer hold, so only these headers are kept. */
static void add_headers(const git_commit *commit, abx__buf *text) {
  for (const char *line = git_commit_raw_header(commit); *line;) {
    size_t len = strcspn(line, "\n");
    if (abx__starts_with(line, "author ") || abx__starts_with(line, "committer ") ||
        abx__starts_with(line, "encoding "))
      abx__buf_printf(text, "%.*s\n", (int)len, line);
    line += len + (line[len] != '\0');
  }
}

static int replay_commit(replayer *self, const git_commit *commit) {
  abx__incoming *from = self->from;
  char hex[ABX__OID_HEX_SIZE];
  git_oid id;
  ABX__TRY(replay_tree(self, git_commit_tree_id(commit), &id));
  abx__buf text = {0};
  abx__buf_printf(&text, "tree %s\n", git_oid_tostr(hex, sizeof hex, &id));
  int rc = git_commit_parentcount(commit) ? 0 : add_parent(self, &from->made_up, &text);
  for (unsigned i = 0; rc == 0 && i < git_commit_parentcount(commit); i++)
    rc = add_parent(self, git_commit_parent_id(commit, i), &text);
  add_headers(commit, &text);
  abx__buf_printf(&text, "\n%s", git_commit_message_raw(commit));
  if (rc == 0)
    rc = text.bad ? abx__fail_memory(self->branch->error)
                  : fail_git(self, git_odb_write(&id, from->objects, text.data, text.len,
                                                 GIT_OBJECT_COMMIT));
  abx__buf_free(&text);
  if (rc < 0) return rc;
  abx__buf_add(&self->replayed, &id, sizeof id);
  if (abx__oid_find(&from->unsure, &id) || !git_odb_exists(from->host_objects, &id))
    abx__buf_add(&from->commits, &id, sizeof id);
  from->tip = id;
  return self->replayed.bad ? abx__fail_memory(self->branch->error) : 0;
}

static int replay_all(replayer *self) {
  abx__incoming *from = self->from;
  git_commit *commit;
  ABX__TRY(fail_git(self, git_commit_lookup(&commit, from->view, &from->made_up)));
  self->made_up_tree = *git_commit_tree_id(commit);
  git_commit_free(commit);
  ABX__TRY(fail_git(self, git_commit_lookup(&commit, from->view, &from->host_head)));
  int rc = fail_git(self, git_commit_tree(&self->host_tree, commit));
  git_commit_free(commit);
  const git_oid *ids = (void *)from->guest_commits.data;
  for (size_t i = 0; rc == 0 && i < from->guest_commits.len / sizeof *ids; i++) {
    ABX__TRY(fail_git(self, git_commit_lookup(&commit, from->view, &ids[i])));
    rc = replay_commit(self, commit);
    git_commit_free(commit);
  }
  return rc;
}

int abx__branch_replay(abx__branch *branch, abx__incoming *from) {
  replayer self = {.branch = branch, .from = from};
  int rc = from->is_made_up ? replay_all(&self) : 0;
  if (!from->is_made_up)
    abx__buf_add(&from->commits, from->guest_commits.data, from->guest_commits.len);
  git_tree_free(self.host_tree);
  abx__buf_free(&self.replayed);
  abx__buf_free(&self.updates[0]);
  abx__buf_free(&self.updates[1]);
  return rc == 0 && from->commits.bad ? abx__fail_memory(branch->error) : rc;
}
