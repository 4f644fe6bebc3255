/* Checks whether removing or restoring a box would lose work. */
#include <stdlib.h>

#include "box/changes/export.h"
#include "box/changes/workspace_part.h"
#include "workspace/branch/unsaved.h"

typedef struct check {
  abx_op *op;
  void (*answer)(abx_op *op, const abx__error *error);
  const abx__changeset *kept;
} check;

static int look(abx__job *job, abx__transfer *guest, void *user, abx__error *error) {
  abx_box *box = ((check *)user)->op->box;
  abx__changeset *set;
  ABX__TRY(abx__export_catch_up(box, job, error));
  int rc = abx__workspace_freeze_now(box, job, guest, NULL, &set, error);
  /* More changes than a set may hold are unexported work all the same. */
  if (rc < 0) return rc == ABX_ELIMIT ? error->code = ABX_EUNSAVED : rc;
  rc = abx__check_saved(box->workspace->store, box->workspace->root, box->name, set,
                        ((check *)user)->kept, job, error);
  abx__changeset_free(set);
  return rc;
}

static void looked(void *user, const abx__error *error) {
  check *self = user;
  self->answer(self->op, error);
  free(self);
}

void abx__workspace_check_kept(abx_op *op, const abx__changeset *kept,
                               void (*answer)(abx_op *op, const abx__error *error)) {
  const struct abx__workspace_state *part = op->box->workspace;
  if (!part || !part->copied || part->read_only) {
    answer(op, NULL);
    return;
  }
  abx__error error;
  check *self = malloc(sizeof *self);
  if (self) *self = (check){op, answer, kept};
  if ((self
           ? abx__workspace_enqueue(op->box, op, &(abx__workspace_task){look, looked, self}, &error)
           : abx__fail_memory(&error)) < 0) {
    free(self);
    answer(op, &error);
  }
}

void abx__workspace_check_saved(abx_op *op, void (*answer)(abx_op *op, const abx__error *error)) {
  abx__workspace_check_kept(op, NULL, answer);
}
