/* Reads git's attributes, as far as they say which files pass through a filter, and as a box gets
 * them. libgit2 would take the working tree and the user's files from settings that it cannot
 * resolve. */
#pragma once

#include "workspace/git/repository.h"

/* ---- attributes_parse.c: no I/O. The text may be a guest's. ---------------------------------- */

enum { ABX__MAX_ATTRIBUTES = 4 << 20, ABX__MAX_ATTRIBUTE_LINE = 2048 };

typedef struct abx__attribute_line {
  char pattern[ABX__MAX_ATTRIBUTE_LINE]; /* unquoted; for a macro, its name */
  char states[ABX__MAX_ATTRIBUTE_LINE];
  bool is_macro;
} abx__attribute_line;

/* Takes the next line that git would heed. */
bool abx__attributes_next(abx__cur *text, abx__attribute_line *line);
/* Maps the name of each macro in the list of `texts` that sets or unsets a filter to that filter.
 * Later texts win. NULL when out of memory, as is the next. */
json_t *abx__attributes_macros(const abx__buf *texts, size_t count);
/* The [pattern, filter] of each line that sets one, or unsets it with "". */
json_t *abx__attributes_rules(abx__cur text, const json_t *macros);
/* The filter of the last rule that matches `name`, which is relative to the file; or NULL. */
const char *abx__attributes_match(const json_t *rules, const char *name, bool any_case);

/* ---- attributes.c: blocking ------------------------------------------------------------------ */

/* Appends a file of ignore rules or attributes. ABX_ENOENT if there is none, or it is a link and
 * `flags` has O_NOFOLLOW. One that cannot be read is an error: it may be what hides a secret. */
int abx__read_rules(int at, const char *name, int flags, abx__buf *out, abx__error *error);

/* Set what is given, and zero the rest. */
typedef struct abx__attributes {
  /* Given. */
  const abx__repository *repository;
  abx__odb *objects;
  const abx__oid *commit; /* in `objects`, with the .gitattributes; NULL for the working tree */

  json_t *macros, *system, *users, *info, *by_folder;
  uint64_t work; /* lines that were read or tried */
} abx__attributes;

/* Each appends one source. `folder` is "" or ends with a slash. */
int abx__attributes_read_system(abx__buf *out, abx__error *error);
int abx__attributes_read_place(const abx__repository *repository, abx__git_place place,
                               abx__buf *out, abx__error *error);
int abx__attributes_read_folder(const abx__attributes *attributes, const char *folder,
                                abx__buf *out, abx__error *error);

/* Gives the filter that is named for a file of the repository, or "". It lives until the next. */
int abx__attributes_filter(abx__attributes *attributes, const char *name, const char **filter,
                           abx__error *error);
void abx__attributes_free(abx__attributes *attributes);
