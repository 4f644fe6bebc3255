/* Declares a list of edits to the host's workspace: for each path, what it holds and what it is to
 * hold. */
#pragma once

#include "core/json.h"
#include "workspace/file/beneath.h"

typedef struct abx__edit {
  char *path;
  abx__state before, after;
  /* What the box's baseline held, so that undoing the edit offers the change again. */
  bool has_base;
  abx__state base;
  /* The first `anchor` bytes of `path` name the deepest folder that is there before and after. */
  size_t anchor;
  const void *source; /* the caller's */
} abx__edit;

/* Zero it to start. */
typedef struct abx__edits {
  abx__edit *items;
  size_t count, capacity;
  size_t sorted; /* how many at the start are in order of path, and so can be found */
} abx__edits;

/* A zeroed edit, valid until the next is added; NULL when out of memory. */
abx__edit *abx__edits_add(abx__edits *edits, const char *path, size_t len);
void abx__edits_sort(abx__edits *edits);
abx__edit *abx__edits_find(const abx__edits *edits, const char *path, size_t len);
void abx__edits_free(abx__edits *edits);

/* Fails, saying why, if the edit cannot be made together with the sorted `edits`: a file stands
 * where it needs a folder, a folder that it replaces holds more, or its folder is read-only. */
int abx__edit_check(int root, const abx__edits *edits, const abx__edit *edit, abx__error *error);

/* Adds the folders that must be made or replaced and, with `prune`, those left empty. Then it sorts
 * the list and sets each anchor. */
int abx__edits_complete(int root, abx__edits *edits, bool prune, abx__error *error);

/* "added", "deleted", "mode" or "modified"; NULL if no file or link changes. */
const char *abx__edit_change(const abx__edit *edit);
/* The user's permissions with the executable bits set where it can be read, or cleared. */
uint32_t abx__mode_for(const abx__state *existing, bool executable);

json_t *abx__edits_to_json(const abx__edits *edits);
int abx__edits_from_json(const json_t *list, abx__edits *out, abx__error *error);
