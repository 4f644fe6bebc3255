/* Decodes the files in which git stores objects, as gitformat-pack(5) describes them. Does no I/O.
 * The bytes may be a guest's, so each result is capped by its buffer's `max`: a larger one gives
 * ABX_ELIMIT, and anything malformed ABX_EPROTO. */
#pragma once

#include "core/buf.h"

/* The types of objects as packs number them, and libgit2 too. */
enum { ABX__PACKED_COMMIT = 1, ABX__PACKED_TAG = 4, ABX__OFFSET_DELTA = 6, ABX__REF_DELTA };

/* A pack's index of version 2. It borrows the file. */
typedef struct abx__pack_index {
  size_t id_size, count;
  abx__cur ids, offsets, large_offsets;
} abx__pack_index;

bool abx__pack_index_parse(abx__cur file, size_t id_size, abx__pack_index *out);
/* Each gives 0 for what the index lacks, since no entry starts there. */
uint64_t abx__pack_index_offset(const abx__pack_index *index, size_t position);
uint64_t abx__pack_index_find(const abx__pack_index *index, const uint8_t *id);

/* What comes before an entry's deflated bytes. */
typedef struct abx__pack_entry {
  int type;
  uint64_t size;
  uint64_t base; /* the offset of what a delta applies to, or 0 */
} abx__pack_entry;

/* Takes the head of the entry at `offset`, which is where `bytes` starts. */
bool abx__pack_entry_parse(abx__cur *bytes, uint64_t offset, const abx__pack_index *index,
                           abx__pack_entry *out);

/* Each replaces what `out` holds. */
int abx__unpack_deflated(abx__cur bytes, uint64_t size, abx__buf *out, abx__error *error);
int abx__unpack_delta(abx__cur base, abx__cur delta, abx__buf *out, abx__error *error);
int abx__unpack_loose(abx__cur file, int *type, abx__buf *out, abx__error *error);
