/* Takes back what an export did to branches. Blocking.
 *
 * A journal record has a list of moves, each with the repository's `path`, `prefix` and `outside`,
 * the `branch`, its ids `before` (absent for a new branch) and `after`, and what the box's facts
 * had until then: the branch's entry as `made`, and in `exported` that of each commit, or null. */
#pragma once

#include "core/json.h"
#include "loop/job.h"

/* Appends to `edited` the names of the branches that cannot go back, since they have moved on or
 * are checked out. With `apply`, it moves the others back. */
int abx__moves_undo(const json_t *moves, const char *root, abx__job *job, bool apply,
                    json_t *edited, abx__error *error);
/* Makes the commits of moves that were undone count as unexported again. */
int abx__moves_forget(const json_t *moves, const char *store, abx__error *error);
