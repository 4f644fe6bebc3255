/* Declares the cache of set-ups' results. All of it blocks. */
#pragma once

#include <limits.h>

#include "box/box.h"

/* Names the file that holds the result of this box's set-up as its
 * lockfiles stand now. `out` is empty if there is nothing to tell one result from another by. */
int abx__setup_cache_find(const abx_box *box, const abx__setup_settings *setup,
                          const abx__settings *settings, char out[PATH_MAX], abx__error *error);
bool abx__setup_cache_has(const char *entry);
/* Stores `disk` as `entry`, and drops the project's other entries and all that have expired. */
int abx__setup_cache_save(const char *entry, const char *disk, const char *box_id,
                          abx__error *error);
