/* Detects the risk of a new file that git tracks in the box although the user's rules ignore it. */
#pragma once

#include "workspace/diff/listing.h"
#include "workspace/sets/store.h"

/* `tracked` is a set's, or NULL if git tracks all of the files. `named` is NULL or a list of paths;
 * to name one that is itself ignored is to accept this risk there. */
int abx__flag_ignored(const abx__store *store, const json_t *tracked, const json_t *named,
                      abx__listing *listing, abx__error *error);
/* Flags each change to an ignored path that `include` lets through. */
int abx__flag_included(const abx__store *store, abx__listing *listing, abx__error *error);
