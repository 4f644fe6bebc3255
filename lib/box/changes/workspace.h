/* Declares what the workspace part offers to the others. For the loop's thread.
 *
 * These calls are queued, and start a rescue VM when a stopped box needs one. Each calls
 * `done` exactly once, later, with a NULL `error` on success. `op` may be NULL; otherwise it gets
 * the progress, cancelling it cancels the work, and it must not finish before `done`. Its state and
 * handler stay the caller's. When one of them returns an error, nothing is called. */
#pragma once

#include "box/box.h"
#include "workspace/sets/changeset.h"
#include "workspace/sets/deliver.h"

/* The folder on the host that was copied in, and the store of its baseline and sets. NULL when the
 * box has no workspace. They last as long as the box, and any thread may read them. */
const char *abx__workspace_root(const abx_box *box);
const char *abx__workspace_store(const abx_box *box);
/* The index of the workspace's disk in this VM if it is a layer above dependencies, or else -1. */
int abx__workspace_layer_disk(const abx_box *box);

/* Freezes what differs now. `named` is NULL or a borrowed list of relative paths, of files or
 * folders, that count even if ignore rules cover them. If all changes are over a limit, the set has
 * only those. `done` owns `set`. A box without a workspace gives ABX_ENOENT. */
typedef void (*abx__frozen_cb)(void *user, abx__changeset *set, const abx__error *error);
int abx__workspace_freeze(abx_box *box, abx_op *op, json_t *named, abx__frozen_cb done, void *user,
                          abx__error *error);

/* Keeps other tasks waiting from `granted`, unless that has an error, until the release. */
int abx__workspace_reserve(abx_box *box, abx_op *op,
                           void (*granted)(void *user, const abx__error *error), void *user,
                           abx__error *error);
void abx__workspace_release(abx_box *box);
/* After the store has been replaced, under a reservation. */
int abx__workspace_reload(abx_box *box, abx__error *error);
/* As a part's `check_saved`, but what the set `kept` has is not lost. That is NULL or borrowed. */
void abx__workspace_check_kept(abx_op *op, const abx__changeset *kept,
                               void (*answer)(abx_op *op, const abx__error *error));
