/* Finds what would be lost with a box. Blocking. */
#pragma once

#include "loop/job.h"
#include "workspace/path/mentions.h"
#include "workspace/sets/changeset.h"

/* The remote under which refresh puts the user's branches, and its name if they have one so named.
 */
#define ABX__HOST_REMOTE "host"
#define ABX__OTHER_HOST_REMOTE "agentbox-host"

/* ABX_EUNSAVED, saying what, unless the host or `kept`, which may be NULL, has all that `set` tells
 * of. */
int abx__check_saved(const char *store, const char *root, const char *box,
                     const abx__changeset *set, const abx__changeset *kept, abx__job *job,
                     abx__error *error);

/* Those of set->refs that are at a commit which neither the host nor `kept` has; NULL without
 * memory. Each is a copy, with `commits`: those of set->commits that it leads to and the host
 * lacks, newest first, and `more` if there are others too. */
json_t *abx__unsaved_refs(const char *store, const json_t *facts, const abx__changeset *set,
                          const abx__changeset *kept);
/* Such as "branch idea in lib". */
void abx__mention_ref(abx__mentions *mentions, const json_t *ref);
/* Appends the command that gets at the ref's work. False if there is none. If it is an
 * export, the ref gets the `branch` that it goes to. */
bool abx__advise_on_ref(const json_t *facts, json_t *ref, const char *box, abx__buf *out);

/* The id that the guest's `name` (HEAD, a branch or a whole ref) has in `set`, or NULL. */
const char *abx__guest_ref(const abx__changeset *set, const char *repository, const char *name);
/* The whole name of the ref that has that id, or NULL. */
const char *abx__guest_ref_name(const abx__changeset *set, const char *repository,
                                const char *name);
/* Where the work tree of the repository with that `path` and `prefix` is, for a workspace at
 * `root`. */
int abx__copied_top(const json_t *copied, const char *root, char out[PATH_MAX], abx__error *error);
/* The repository at `path` in the store's facts, or NULL. */
json_t *abx__copied_repository(const json_t *facts, const char *path);
