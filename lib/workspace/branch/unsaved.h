/* Finds what would be lost with a box. Blocking. */
#pragma once

#include "loop/job.h"
#include "workspace/path/mentions.h"
#include "workspace/sets/changeset.h"

/* ABX_EUNSAVED, saying what, unless the host or `kept`, which may be NULL, has all that `set` tells
 * of. */
int abx__check_saved(const char *store, const char *root, const char *box,
                     const abx__changeset *set, const abx__changeset *kept, abx__job *job,
                     abx__error *error);

/* Those of set->refs that are at a commit which neither the host nor `kept` has; NULL without
 * memory. Those that are where their repository's HEAD is count only `with_head`. */
json_t *abx__unsaved_refs(const json_t *facts, const abx__changeset *set,
                          const abx__changeset *kept, bool with_head);
/* Such as "branch idea in lib". */
void abx__mention_ref(abx__mentions *mentions, const json_t *ref);
/* Appends the command that gets at the ref's work. False if there is none. */
bool abx__advise_on_ref(const json_t *facts, const json_t *ref, const char *box, abx__buf *out);

/* The id that the guest's `name` (HEAD, a branch or a whole ref) has in `set`, or NULL. */
const char *abx__guest_ref(const abx__changeset *set, const char *repository, const char *name);
/* The repository at `path` in the store's facts, or NULL. */
json_t *abx__copied_repository(const json_t *facts, const char *path);
