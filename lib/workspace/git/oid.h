/* Declares git's object ids under SHA-1 and SHA-256, and the fields of objects that hold them. Each
 * `id_size` is the repository's. */
#pragma once

#include "workspace/file/content.h"
#include "workspace/git/libgit.h"

enum { ABX__OID_SIZE = 20, ABX__OID_HEX_SIZE = 2 * ABX__OID_SIZE + 1, ABX__MAX_OID_SIZE = 32 };

/* A SHA-1 id is followed by zeros. The first 20 bytes of either kind identify an object in a set.
 */
typedef union abx__oid {
  uint8_t bytes[ABX__MAX_OID_SIZE];
  git_oid key;
} abx__oid;

abx__oid abx__oid_of(const void *bytes, size_t id_size);
bool abx__oid_equal(const abx__oid *a, const abx__oid *b);
bool abx__oid_is_zero(const abx__oid *id);
/* Reads the id in lower-case hex that `text` starts with. Accepts NULL. */
bool abx__oid_parse(const char *text, size_t id_size, abx__oid *out);
/* Returns `out`. The macro's text lives until the end of the enclosing block. */
const char *abx__oid_text(char out[2 * ABX__MAX_OID_SIZE + 1], const abx__oid *id, size_t id_size);
#define ABX__OID_TEXT(id, id_size) \
  abx__oid_text((char[2 *ABX__MAX_OID_SIZE + 1]){0}, (id), (id_size))

/* "commit", "tree", "blob" or "tag"; else "". It needs no libgit2. */
const char *abx__object_type_name(git_object_t type);

/* The id of an object. With GIT_OBJECT_ANY it is the plain checksum that ends a pack or an index.
 */
int abx__oid_hash(size_t id_size, git_object_t type, const abx__content *content, abx__oid *out,
                  abx__error *error);
int abx__oid_hash_bytes(size_t id_size, git_object_t type, const abx__buf *bytes, abx__oid *out,
                        abx__error *error);

/* Takes the line of a commit or a tag that has `word`, such as "parent ", and an id. If the next
 * line is any other, it takes nothing. */
bool abx__oid_take_header(abx__cur *text, const char *word, size_t id_size, abx__oid *out);

typedef struct abx__tree_entry {
  uint32_t mode;
  git_object_t type;
  const char *name; /* in the tree's bytes */
  abx__oid id;
} abx__tree_entry;

/* False at the end, or with `tree->bad` if the entry is malformed. */
bool abx__tree_next(abx__cur *tree, size_t id_size, abx__tree_entry *out);
void abx__tree_add(abx__buf *tree, size_t id_size, uint32_t mode, const char *name, size_t len,
                   const abx__oid *id);
/* Compares two entries' names as git sorts them: a folder's as if it ended with a slash. */
int abx__tree_order(const char *a, size_t a_len, bool a_is_tree, const char *b, size_t b_len,
                    bool b_is_tree);
