/* Reads a git index, for the host and for the guest agent, which has no git. Does no I/O. */
#pragma once

#include "core/buf.h"

enum { ABX__INDEX_MAX = 512 << 20, ABX__INDEX_MAX_ID = 32 };

typedef struct abx__index {
  abx__cur entries;
  uint32_t version, count;
  size_t id_size;
  /* Of a split index: the id in the name of its sharedindex file, else "", and bitmaps of the
   * entries of that file that no longer count, and that the first ones here replace. */
  char shared[2 * ABX__INDEX_MAX_ID + 1];
  abx__cur deleted, replaced;
  abx__cur resolve_undo;      /* that extension, if it has one */
  bool has_unknown_extension; /* of those that git requires a reader to know */
} abx__index;

/* False unless `file`, which it borrows, is an index of version 2 to 4 with SHA-1 or SHA-256 ids.
 */
bool abx__index_parse(abx__cur file, abx__index *out);
/* Appends each path with its NUL, less those that the bitmap `deleted` marks, which may be empty.
 */
void abx__index_paths(const abx__index *index, abx__cur deleted, abx__buf *out);

/* An entry's path is the first `kept` bytes of the one before, and then `rest`. */
typedef struct abx__index_record {
  size_t kept, len;
  const char *rest;
  abx__cur stat; /* ten numbers of 32 bits */
  const uint8_t *id;
  uint16_t flags, extended_flags;
} abx__index_record;

/* `from` starts as the index's `entries`. `last` starts as zeros, and becomes the next entry. */
bool abx__index_next(const abx__index *index, abx__cur *from, abx__index_record *last);

/* An EWAH bitmap is a series of headers, each for a run of equal words and then literal ones. Set
 * `words`, and zero the rest. */
typedef struct abx__bitmap {
  abx__cur words;
  uint64_t run, literals, run_word, word, position;
} abx__bitmap;

bool abx__bitmap_next(abx__bitmap *bits);
