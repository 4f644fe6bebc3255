/* Declares what the export part offers to the others. */
#pragma once

#include "box/box.h"
#include "workspace/apply/journal.h"
#include "workspace/sets/changeset.h"

/* Blocking; call it before the workspace is read or the baseline is used, and never with the
 * baseline open. It finishes or rolls back an export that was cut short, and moves the baseline
 * back for each export of this box that has been undone. */
int abx__export_catch_up(abx_box *box, abx__job *job, abx__error *error);
/* The same, but an undo then waits until `journal` is closed. Close it even after a failure. */
int abx__export_hold(abx_box *box, abx__job *job, abx__journal *journal, abx__error *error);

/* Blocking. Makes each of the list `paths` a risk until it is next exported. */
int abx__export_mark_damaged(const abx_box *box, const json_t *paths, abx__error *error);

/* Puts files through the risk checks and on_export. `changes` may be in any order and may name a
 * path more than once; it is borrowed until `done`, as is `accepted`, which is NULL or a list of
 * the files and folders whose risks the user accepts. `done` is called once, later, and borrows
 * `held`: a list of {path, why ("risk" or "policy"), reason}. `op` gets the progress, cancelling it
 * cancels the work, and it must not finish before `done`. On an error nothing is called. */
typedef void (*abx__checked_cb)(void *user, json_t *held, const abx__error *error);
int abx__export_check(abx_op *op, const abx__change *changes, size_t count, json_t *accepted,
                      abx__checked_cb done, void *user, abx__error *error);
