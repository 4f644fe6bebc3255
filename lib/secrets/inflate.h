/* Undoes a Content-Encoding, a bounded step at a time. No I/O. */
#pragma once

#include "core/buf.h"

typedef struct abx__inflater abx__inflater;

/* Where the last step stopped. */
typedef struct abx__inflated {
  enum { ABX__RAW_DEFLATE, ABX__ZLIB, ABX__GZIP, ABX__ZSTD } format;
  /* After a block or a member (in zstd, a frame), all that was taken has come out. */
  enum { ABX__IN_BLOCK, ABX__AFTER_BLOCK, ABX__AFTER_MEMBER } place;
  unsigned spare_bits;  /* of the last byte taken, which belong to the next block */
  uint32_t check, size; /* of the member's content so far; not in zstd */
} abx__inflated;

/* NULL unless `coding` is gzip, deflate or zstd. */
abx__inflater *abx__inflater_new(const char *coding);
/* Moves bytes from `in` to `taken`, and adds at most `max` bytes to `out`. It stops at the end of a
 * block. False if the data is damaged. */
bool abx__inflater_step(abx__inflater *inflater, abx__buf *in, abx__buf *taken, abx__buf *out,
                        size_t max);
abx__inflated abx__inflater_position(const abx__inflater *inflater);
/* Whether the input may end here. */
bool abx__inflater_at_end(const abx__inflater *inflater);
void abx__inflater_free(abx__inflater *inflater);
