/* Reads the paths in a git index, for the guest agent, which has no git. Does no I/O. */
#pragma once

#include "core/buf.h"

enum { ABX__INDEX_MAX = 512 << 20, ABX__INDEX_MAX_ID = 32 };

typedef struct abx__index {
  abx__cur entries;
  uint32_t version, count;
  size_t id_size;
  /* Of a split index: the id in the name of its sharedindex file, else "", and a bitmap of the
   * entries of that file that no longer count. */
  char shared[2 * ABX__INDEX_MAX_ID + 1];
  abx__cur deleted;
} abx__index;

/* False unless `file`, which it borrows, is an index of version 2 to 4 with SHA-1 or SHA-256 ids.
 */
bool abx__index_parse(abx__cur file, abx__index *out);
/* Appends each path with its NUL, less those that the bitmap `deleted` marks, which may be empty.
 */
void abx__index_paths(const abx__index *index, abx__cur deleted, abx__buf *out);
