/* Declares the list of the commits that a box got in place of the user's own, which hold files that
 * were left out. Blocking. */
#pragma once

#include "core/json.h"

/* Gives a new map from the id of each such commit in the box to that of the user's. */
int abx__counterparts_load(const char *store, json_t **out, abx__error *error);
int abx__counterparts_save(const char *store, json_t *counterparts, abx__error *error);
