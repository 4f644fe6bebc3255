/* The set-up phase, as the life cycle sees it. See setup.c. */
#pragma once

#include <limits.h>

#include "box/box.h"

extern const abx__part abx__setup_part, abx__setup_check_part;

/* Before each VM is prepared. May set box->setting_up, and swap the policy and the settings. */
void abx__setup_begin(abx_box *box);
/* Whether this VM is of no further use, and another is to start in its place. Any thread. */
bool abx__setup_is_over(const abx_box *box);
/* Once every part is attached. If it gives true, it ends in abx__box_step_done(). */
bool abx__setup_run(abx_box *box);
/* After each VM's parts are detached. Undoes abx__setup_begin(). */
void abx__setup_end(abx_box *box);

/* setup_cache.c; blocking. Names the file that holds the result of this box's set-up as its
 * lockfiles stand now. `out` is empty if there is nothing to tell one result from another by. */
int abx__setup_cache_find(const abx_box *box, const json_t *setup, const json_t *settings,
                          char out[PATH_MAX], abx__error *error);
bool abx__setup_cache_has(const char *entry);
/* Stores `disk` as `entry`, and drops the project's other entries and all that have expired. */
int abx__setup_cache_save(const char *entry, const char *disk, const char *box_id,
                          abx__error *error);
