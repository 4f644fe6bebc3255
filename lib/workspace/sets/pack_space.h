/* Gives back the disk space of contents that nothing refers to any more, by punching holes in the
 * pack. No content moves and no offset is used twice, so no table has to change. A reader keeps
 * what it refers to with a lock on those bytes, which ends when its descriptor closes. Blocking. */
#pragma once

#include "workspace/sets/table.h"

/* Call it before reading any table that refers to the pack. */
int abx__pack_hold(int pack, abx__error *error);
/* Lets go of the larger parts that none of these tables refers to. */
void abx__pack_hold_only(int pack, const abx__table *const tables[], size_t count);

/* Adds the places of the table's contents in the pack to the list `used`. */
void abx__pack_note_used(abx__buf *used, int pack, const abx__table *table);
/* Frees what lies after `start` and is neither in `used` nor held through another descriptor. First
 * it calls `flush`, if there is something to free, and stops if that fails. */
void abx__pack_free_unused(int pack, uint64_t start, abx__buf *used, int (*flush)(const void *user),
                           const void *user);
