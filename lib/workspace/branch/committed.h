/* Finds the changed files of a box that the host has in a commit. Blocking. */
#pragma once

#include "workspace/sets/changeset.h"

/* Removes from `changes` those that are as in the box's HEAD, if the host has that commit, and
 * returns how many are left. */
size_t abx__drop_committed(const json_t *facts, const json_t *counterparts,
                           const abx__changeset *set, abx__change *changes, size_t count);
