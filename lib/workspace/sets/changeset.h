/* Declares frozen change sets, and the baseline that they are measured from. Both live in a box's
 * store, the folder that abx__workspace_store() names. All of this blocks, and any process may do
 * it. */
#pragma once

#include "core/json.h"
#include "workspace/file/content.h"

enum { ABX__SET_ID_SIZE = 13 };

/* `before` is the baseline's version and `after` the guest's; they differ in mode or bytes. A
 * rename is a deletion and an addition. */
typedef struct abx__change {
  /* Relative, shorter than PATH_MAX, any bytes but NUL; no part is empty, ".", ".." or a spelling
   * of ".git". No path that exists afterwards lies beneath another that does. */
  const char *path;
  abx__content before, after;
} abx__change;

/* Never changes once it is loaded, so threads may share it. It stays readable if it is pruned. */
typedef struct abx__changeset {
  /* Hex, at random. Freezing again gives the same id for as long as the changes stay the same. */
  char id[ABX__SET_ID_SIZE];
  abx__change *changes; /* sorted by strcmp() */
  size_t count;
  /* Folders that the guest made into repositories ("" is the top), as a list of strings. */
  json_t *new_repositories;
  /* The guest's refs, as [{repository, ref, id}]. Only the guest vouches for them. */
  json_t *refs;
  /* Likewise, or NULL: the commits that were made in the box, as {subject, parents} by id. */
  json_t *commits;
  /* New files that git tracks in the box although the user's rules ignore them, sorted. */
  json_t *tracked;
  json_t *ignored, *hidden; /* see workspace/sets/leftovers.h */
  /* It depends on the paths that were named: it has files that are otherwise left out, or has
   * only those paths. */
  bool by_name;
  struct abx__set_storage *storage; /* private */
} abx__changeset;

/* ABX_ENOENT for an id that is malformed, unknown or pruned. */
int abx__changeset_load(const char *store, const char *id, abx__changeset **out, abx__error *error);
/* Accepts NULL. */
void abx__changeset_free(abx__changeset *set);
const abx__change *abx__changeset_find(const abx__changeset *set, const char *path);
/* For a list such as `tracked`. */
bool abx__sorted_list_has(const json_t *list, const char *path);
/* Notes that a caller has been given this id, so that its set outlasts those that sync freezes. It
 * does not block for long. */
void abx__changeset_announce(const char *store, const char *id);
/* Only the newest few sets are kept, and the one that was pinned last. */
int abx__changeset_pin(const char *store, const char *id, abx__error *error);

/* The baseline holds, for each path, the last version that both sides had. After an export move it
 * to what was taken of the guest's file: `after` for a whole or a merged one, `before` with the
 * chosen hunks for a part. After an undo move it back. Setting is absolute, so it may be repeated
 * after a crash. An open baseline holds the store's lock. */
typedef struct abx__baseline abx__baseline;

/* ABX_ENOENT when the box is gone. */
int abx__baseline_open(const char *store, abx__baseline **out, abx__error *error);
/* Absent for an unknown path. Valid until the baseline is closed; sees only what is committed. */
abx__content abx__baseline_get(const abx__baseline *baseline, const char *path);
/* Copies `content`, which may be absent. The last call for a path wins. */
int abx__baseline_set(abx__baseline *baseline, const char *path, const abx__content *content,
                      abx__error *error);
/* Makes all that was set durable, or none of it. Only closing may follow. */
int abx__baseline_commit(abx__baseline *baseline, abx__error *error);
/* Accepts NULL. */
void abx__baseline_close(abx__baseline *baseline);
