/* What would be lost with a box. Blocking. */
#pragma once

#include "workspace/sets/changeset.h"

/* ABX_EUNSAVED, saying what, unless the host or `kept`, which may be NULL, has all that `set` tells
 * of. */
int abx__check_saved(const char *store, const char *root, const abx__changeset *set,
                     const abx__changeset *kept, abx__error *error);

/* The id that the guest's `name` (HEAD, a branch or a whole ref) has in `set`, or NULL. */
const char *abx__guest_ref(const abx__changeset *set, const char *repository, const char *name);
/* The repository at `path` in the store's facts, or NULL. */
json_t *abx__copied_repository(const json_t *facts, const char *path);
