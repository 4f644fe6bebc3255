/* Reads and writes git's object database under either hash, which libgit2 does only for SHA-1. It
 * does not check an object against its id. Blocking, and for one thread at a time. */
#pragma once

#include "workspace/git/oid.h"
#include "workspace/path/unpack.h"

typedef struct abx__odb_pack {
  char *stem;    /* the path of its files, without an ending */
  abx__oid name; /* the id in that */
  abx__cur bytes, index_bytes;
  abx__pack_index index;
} abx__odb_pack;

typedef struct abx__odb abx__odb;

/* NULL when out of memory. It has no objects until a folder is added. */
abx__odb *abx__odb_new(size_t id_size);
/* Adds an objects folder, and those that it borrows from. No pack or object is read yet. */
int abx__odb_add_folder(abx__odb *odb, const char *folder, abx__error *error);
/* Finds the packs that git has made since. A search that fails does this by itself. */
int abx__odb_refresh(abx__odb *odb, abx__error *error);
/* Accepts NULL. */
void abx__odb_free(abx__odb *odb);

size_t abx__odb_id_size(const abx__odb *odb);
/* Each gives NULL past the last. A pack is valid until the next search. */
const char *abx__odb_folder(const abx__odb *odb, size_t position);
const abx__odb_pack *abx__odb_pack_at(const abx__odb *odb, size_t position);

bool abx__odb_has(abx__odb *odb, const abx__oid *id);
/* Returns its type, without reading all of it. */
int abx__odb_type(abx__odb *odb, const abx__oid *id, abx__error *error);
/* Replaces what `out` holds, and returns the object's type. ABX_ENOENT if it is missing, and
 * ABX_ELIMIT if it is larger than `out->max`. */
int abx__odb_read(abx__odb *odb, const abx__oid *id, abx__buf *out, abx__error *error);
/* Finds the file or folder `path` in a commit; "" is its tree. Returns 1, 0 if there is none, or an
 * error. The entry has no name. */
int abx__odb_find_path(abx__odb *odb, const abx__oid *commit, const char *path,
                       abx__tree_entry *out, abx__error *error);
/* Appends the abx__oid of each of a commit's parents. A missing commit has none. */
int abx__odb_parents(abx__odb *odb, const abx__oid *commit, abx__buf *out, abx__error *error);
/* Whether `commit` is `tip` or one of its ancestors. A failure counts as a no. */
bool abx__odb_leads_to(abx__odb *odb, const abx__oid *tip, const abx__oid *commit);

/* Gives the object's id, and writes it as a loose file in the first folder unless it is there. */
int abx__odb_write(abx__odb *odb, git_object_t type, const abx__content *content, abx__oid *id,
                   abx__error *error);
