/* Describes what a box holds besides its changes: files that the user's rules ignore, files that
 * the guest's own .gitignore hides, and things outside the workspace. Only the guest vouches for
 * these lists of paths. A folder's path ends with a slash, and one outside the workspace is
 * absolute. Blocking. */
#pragma once

#include "core/json.h"
#include "policy/settings.h"
#include "wire/transfer.h"

/* Adds the body of a LEFTOVER record to its list. NULL stands for a kind that is out of place. */
int abx__leftovers_take(json_t *const lists[ABX__LEFTOVER_KINDS], abx__cur body, abx__error *error);
/* Whether `path` may be one of the list's, or lie within one. A full list may lack any. */
bool abx__leftovers_cover(const json_t *list, const char *path);

/* Asks the guest what lies outside the workspace, on the disk `layer` unless that is -1, and stores
 * the answer. The files that `settings` has the host write there do not count. */
int abx__leftovers_find_outside(const char *store, abx__transfer *guest, int layer,
                                const abx__settings *settings, abx__error *error);
/* All that the store knows of, as of the latest set and the last stop. NULL when out of memory. */
json_t *abx__leftovers_load(const char *store);

/* When the box's `setup` had ended, in nanoseconds, or 0. What is older is not the agent's. */
uint64_t abx__leftovers_since(const char *store);
int abx__leftovers_start_now(const char *store, abx__error *error);
