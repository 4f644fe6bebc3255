/* Reads and edits the files of a repository in a box. They are the guest's, and nothing in them is
 * trusted. Does no I/O. */
#pragma once

#include "core/json.h"
#include "workspace/send/tree_change.h"

/* `files` maps names within .git to their bytes. Gives a new map from each ref's name, and HEAD, to
 * an id or "ref: NAME"; NULL when out of memory. */
json_t *abx__box_refs_parse(const json_t *files, size_t id_size);
/* Appends packed-refs without the refs that are keys of `deleted`. */
void abx__box_refs_drop(abx__cur packed, const json_t *deleted, abx__buf *out);
/* Whether a linked work tree has the branch, or a rebase or a bisection will return to it. */
bool abx__box_branch_is_in_use(const json_t *files, const char *name);
/* Whether a merge, a rebase or the like is under way in the main work tree. */
bool abx__box_has_unfinished_operation(const json_t *files);

/* Fills `out` with `config`, in which each section that is still as in `old` becomes as in `new`.
 * Returns how many have changed. */
size_t abx__box_config_edit(abx__cur config, abx__cur old, abx__cur new, abx__buf *out);

typedef struct abx__index_edit {
  size_t id_size;
  const abx__tree_change *changes; /* in the order of an index */
  size_t count;
  /* Gets the path and the id, each a string, of the entries that are replaced although they were
   * neither version of their change. */
  abx__buf staged;
  abx__cur shared; /* if the index is split, the file that it names */
} abx__index_edit;

/* Fills `out` with the index `file`, which may be empty, with the changes made in it. Its other
 * entries stay as they are. ABX_ENOTSUP for one that has conflicts or is malformed. */
int abx__box_index_edit(abx__cur file, abx__index_edit *edit, abx__buf *out, abx__error *error);
