/* Makes diffs, and patches in git's format. Blocking, with memory that does not grow with a
 * file. */
#pragma once

#include "workspace/diff/listing.h"

typedef struct abx__diff_counts {
  bool binary;
  size_t added, removed, hunks;
} abx__diff_counts;

int abx__diff_count(const abx__file *file, abx__diff_counts *out, abx__error *error);

/* Appends `before` with only the hunks whose numbers, from 1, are in the list `take`. Gives 1 if
 * that leaves some out, and 0, appending nothing, if it is all of them. */
int abx__diff_pick(const abx__file *file, const json_t *take, abx__buf *out, abx__error *error);

/* Set `fd` and zero the rest. End it even after a failure. */
typedef struct abx__patch_writer {
  int fd;
  abx__job *job; /* may be NULL */
  bool brief;    /* for reading: binary content is named, not included */
  bool sha256;   /* for a repository with such ids */
  /* A comment takes the place of a binary file with more bytes, or more in holes. 0 is no limit. */
  uint64_t max_binary, max_holes;
  abx__buf pending;
} abx__patch_writer;

int abx__patch_add(abx__patch_writer *writer, const abx__file *file, abx__error *error);
int abx__patch_end(abx__patch_writer *writer, abx__error *error);
