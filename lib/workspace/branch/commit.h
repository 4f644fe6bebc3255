/* Reads commits under either hash. Blocking. */
#pragma once

#include "workspace/git/odb.h"

typedef struct abx__commit {
  abx__oid id, tree;
  const abx__oid *parents;
  size_t parent_count;
  const char *headers; /* the lines after those of the parents, up to an empty one */
  const char *message;
  abx__buf text, parent_memory;
} abx__commit;

/* Free it even after a failure. */
int abx__commit_read(abx__odb *odb, const abx__oid *id, abx__commit *out, abx__error *error);
/* Gives the id of its tree alone. */
int abx__commit_tree(abx__odb *odb, const abx__oid *id, abx__oid *out, abx__error *error);
void abx__commit_free(abx__commit *commit);
/* What follows `word`, such as "author ", on its line; `bad` if there is no such line. */
abx__cur abx__commit_header(const abx__commit *commit, const char *word);
bool abx__commit_is_signed(const abx__commit *commit);

typedef struct abx__person {
  abx__cur name, email, time;
} abx__person;

/* `word` is "author " or "committer ". What is missing is empty. */
abx__person abx__commit_person(const abx__commit *commit, const char *word);
/* Appends the first paragraph of the message, as one line. */
void abx__commit_subject(const abx__commit *commit, abx__buf *out);
