/* Finds what the files of a linked worktree were made from. They are new to the host, but a person
 * wants to see only their edits. Blocking. */
#pragma once

#include "workspace/diff/listing.h"

/* Sets `original` for the added files of the linked worktrees in `set`. */
int abx__listing_find_originals(abx__listing *listing, const abx__changeset *set, const char *store,
                                abx__error *error);
