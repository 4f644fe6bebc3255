/* Sends the user's commits and refs into a box, as a part of a refresh. Blocking.
 *
 * The user's branches always arrive under the remote `host`, and each ref of the box's that it has
 * not moved itself follows theirs. If the branch that is checked out cannot follow, the files of
 * the new commits wait until the box has merged them, since they would otherwise end up in its next
 * commit. While the user is on another branch than the box was given, or in the middle of a merge
 * or the like, no file goes either way. */
#pragma once

#include "workspace/copy_in/scan.h"
#include "workspace/diff/listing.h"
#include "workspace/sets/freeze.h"

typedef struct abx__sender abx__sender;

typedef enum abx__send_verdict {
  ABX__SEND_NOW,
  ABX__SEND_LATER,
  ABX__SEND_BLOCKED, /* later too, but only because of something that the user should hear of */
} abx__send_verdict;

/* The steps of a refresh, in their order. The first reads only the host, and borrows its arguments.
 * Free `out` even after a failure. */
int abx__send_start(const abx__freeze_spec *spec, abx__scan *scan, const abx__store *store,
                    abx__sender **out, abx__error *error);
/* Otherwise the steps up to the last one may be left out. */
bool abx__send_needs_guest(const abx__sender *sender);
/* Sends the objects, and moves the refs that are not checked out. Returns 1 if it has moved the
 * baseline, so that `set` is outdated, 0 if not, or an error. */
int abx__send_commits(abx__sender *sender, const abx__changeset *set);
/* A branch does not follow commits that change such a file. */
void abx__send_note_conflict(abx__sender *sender, const char *path);
/* Moves the branches that are checked out. */
int abx__send_follow(abx__sender *sender, const abx__changeset *set);
/* Ask about each of the user's edits, since a path that has none waits no longer. */
abx__send_verdict abx__send_holds(abx__sender *sender, const char *path);
/* Records what was sent, and appends to the list `repositories` of refresh's result. */
int abx__send_finish(abx__sender *sender, json_t *results);
void abx__send_free(abx__sender *sender);

/* For after a freeze. Where the box has merged or rebased on commits that it was sent, it moves the
 * baseline, so that they are not taken for its own changes. Returns 1 if `set` and any sender are
 * now outdated, 0 if not, or an error. */
int abx__send_track_merges(const abx__freeze_spec *spec, const abx__changeset *set,
                           abx__error *error);
/* For sync. Deselects the files of each repository that is paused. */
int abx__send_leave_out_paused(const char *store, abx__job *job, abx__listing *listing,
                               abx__error *error);
