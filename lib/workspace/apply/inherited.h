/* Tracks the exports that a snapshot or fork has in its baseline, so that undoing one reaches it
 * too. Its store lists them in inherited.json. Blocking, with the journal open. */
#pragma once

#include "workspace/apply/journal.h"

/* For `copy`, which has just been copied from the store of the box `box_id`. */
int abx__inherited_note(const abx__journal *journal, const char *box_id, const char *copy,
                        abx__error *error);
/* Passes each undo of one of them to `take`, oldest first, and strikes that export off the list. */
int abx__inherited_take_undone(const abx__journal *journal, const char *store,
                               int (*take)(void *user, const abx__record *record,
                                           abx__error *error),
                               void *user, abx__error *error);

/* A record that a copy depends on is marked. No later sync joins it, the mark passes to its undo,
 * and that stays in the journal after its own box has seen it. */
bool abx__record_is_inherited(const abx__journal *journal, const char *name);
int abx__record_mark_inherited(const abx__journal *journal, const char *name, abx__error *error);
