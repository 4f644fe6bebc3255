/* Implements the method `set_folder`, which tells a box where its project has moved to. The box's
 * record, its store, the folder's undo history and the user's decisions all go by that path. */
#include <stdlib.h>
#include <unistd.h>

#include "box/changes/workspace_part.h"
#include "box/record.h"
#include "core/text.h"
#include "policy/user/approvals.h"
#include "policy/user/saved_rules.h"
#include "policy/user/trust.h"
#include "policy/user/user_record.h"
#include "workspace/apply/journal.h"
#include "workspace/branch/unsaved.h"

typedef struct move {
  abx_op *op;
  char from[PATH_MAX], to[PATH_MAX];
  json_t *record;
} move;

/* Another folder would pass for one in which the user has deleted everything. */
static bool holds_project(const abx__store *store, const char *folder) {
  char path[PATH_MAX];
  struct stat status;
  size_t found = 0, count = store->origin.count;
  for (size_t i = 0; i < count && 2 * found < count; i++)
    found += abx__path(path, NULL, "%s/%s", folder, store->origin.entries[i].path) == 0 &&
             lstat(path, &status) == 0;
  return 2 * found >= count && stat(folder, &status) == 0 && S_ISDIR(status.st_mode);
}

static int move_decisions(const move *self, abx__job *job, abx__error *error) {
  const abx_box *box = self->op->box;
  const abx__folders *state = &box->ctx->folders;
  const char *project = abx__json_string(self->record, "folder");
  if (box->project && project && strcmp(box->project, project) != 0)
    ABX__TRY(abx__saved_rules_follow(job, state, box->project, project, error));
  ABX__TRY(abx__approvals_follow(state, self->from, self->to, error));
  return abx__trust_follow(state, self->from, self->to, error);
}

static int move_store(move *self, abx__job *job, abx__store *store, abx__error *error) {
  const abx_box *box = self->op->box;
  if (holds_project(store, self->from))
    return abx__fail(error, ABX_EEXIST, "%s came from %s, which is still there", box->name,
                     ABX__SHOWN(self->from));
  if (!holds_project(store, self->to))
    return abx__fail(error, ABX_EINVAL, "%s lacks most of the files that %s got from %s",
                     ABX__SHOWN(self->to), box->name, ABX__SHOWN(self->from));
  ABX__TRY(abx__workspace_check_root(box, self->to, error));
  ABX__TRY(abx__record_load(box->folder, &self->record, error));
  int failed = !abx__move_paths(self->record, self->from, self->to) ||
               json_object_set_new(store->facts, "root", abx__json_text(self->to));
  const json_t *repositories = json_object_get(store->facts, "repositories");
  for (size_t i = 0; i < json_array_size(repositories); i++) {
    char top[PATH_MAX];
    json_t *copied = json_array_get(repositories, i);
    ABX__TRY(abx__copied_top(copied, self->to, top, error));
    failed |= json_object_set_new(copied, "top", abx__json_text(top));
  }
  if (failed) return abx__fail_memory(error);
  /* The store comes last, so that after a crash the same call does the rest. */
  ABX__TRY(move_decisions(self, job, error));
  ABX__TRY(abx__journal_follow(box->ctx->folders.data, self->from, self->to, error));
  ABX__TRY(abx__record_save(box->folder, self->record, true, error));
  return abx__store_save_facts(store->folder, store->facts, true, error);
}

static int work(abx__job *job, abx__transfer *guest, void *user, abx__error *error) {
  (void)guest;
  move *self = user;
  const struct abx__workspace_state *part = self->op->box->workspace;
  const char *folder = abx__json_string(self->op->options, "folder");
  ABX__TRY(abx__path(self->from, error, "%s", part->root));
  if (*folder != '/') return abx__fail(error, ABX_EINVAL, "the folder must be an absolute path");
  if (!realpath(folder, self->to))
    return abx__fail_errno(error, "cannot use the folder %s", ABX__SHOWN(folder));
  if (strcmp(self->from, self->to) == 0) return 0;
  abx__store store;
  int rc = abx__store_open(&store, part->store, error);
  if (rc == 0) rc = move_store(self, job, &store, error);
  abx__store_close(&store);
  return rc;
}

/* Jobs may still be reading the old strings, so those last as long as the part. */
static bool adopt(abx_box *box, const move *self) {
  struct abx__workspace_state *part = box->workspace;
  char *root = strdup(self->to);
  if (root) abx__buf_add(&part->old_roots, (const void *)&part->root, sizeof part->root);
  if (!root || part->old_roots.bad) {
    free(root);
    return false;
  }
  part->asker.project = part->root = root;
  json_decref(box->record);
  box->record = json_incref(self->record);
  const char *folder = abx__json_string(box->record, "folder");
  char *project = folder ? strdup(folder) : NULL;
  if (project) abx__buf_add(&part->old_roots, (const void *)&box->project, sizeof box->project);
  if (project) box->project = project;
  return true;
}

static void done(void *user, const abx__error *error) {
  move *self = user;
  bool moved = strcmp(self->from, self->to) != 0;
  if (error)
    abx__op_conclude(self->op, error);
  else if (moved && !adopt(self->op->box, self))
    abx__op_finish(self->op, NULL);
  else
    abx__op_finish(self->op, json_pack("{sb}", "moved", moved));
  json_decref(self->record);
  free(self);
}

void abx__workspace_set_folder(abx_op *op) {
  abx__error error;
  move *self = calloc(1, sizeof *self);
  if (!self) {
    abx__op_finish(op, NULL);
    return;
  }
  self->op = op;
  abx__workspace_task task = {work, done, self, .host_first = true};
  if (abx__workspace_enqueue(op->box, op, &task, &error) < 0) done(self, &error);
}
