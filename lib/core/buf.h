/* Declares bounded buffers and the cursor that does all bounds checks. In both, failure sticks: do
 * the whole job, then look at `bad` once before acting. Numbers are big-endian. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "core/error.h"

/* Zero it to start. `max` caps `len`; 0 means ABX__BUF_DEFAULT_MAX. Once anything was added, a NUL
 * follows the data. */
typedef struct abx__buf {
  uint8_t *data;
  size_t len, max;
  bool bad;
  size_t dropped, capacity; /* private */
} abx__buf;

#define ABX__BUF_DEFAULT_MAX ((size_t)1 << 30)

/* Room for `len` more bytes, to be counted with abx__buf_commit(); NULL when it cannot grow. */
uint8_t *abx__buf_reserve(abx__buf *buf, size_t len);
void abx__buf_commit(abx__buf *buf, size_t len);
void abx__buf_add(abx__buf *buf, const void *data, size_t len);
void abx__buf_text(abx__buf *buf, const char *text);
void abx__buf_printf(abx__buf *buf, const char *format, ...) ABX__PRINTF(2, 3);
void abx__buf_u8(abx__buf *buf, uint8_t number);
void abx__buf_u16(abx__buf *buf, uint16_t number);
void abx__buf_u32(abx__buf *buf, uint32_t number);
void abx__buf_u64(abx__buf *buf, uint64_t number);
/* Drops bytes from the front, in constant time. */
void abx__buf_consume(abx__buf *buf, size_t len);
/* Both keep `max` and clear `bad`; clearing keeps the memory too. */
void abx__buf_clear(abx__buf *buf);
void abx__buf_free(abx__buf *buf);
/* The data as a string for free(), or NULL if `bad`. The buffer is left empty. */
char *abx__buf_detach(abx__buf *buf);

typedef struct abx__cur {
  const uint8_t *at;
  size_t left;
  bool bad;
} abx__cur;

static inline abx__cur abx__cur_of(const void *data, size_t len) {
  return (abx__cur){.at = data ? data : (const void *)"", .left = len};
}

static inline const uint8_t *abx__cur_take(abx__cur *cur, size_t len) {
  if (cur->bad || len > cur->left) {
    cur->bad = true;
    return NULL;
  }
  const uint8_t *start = cur->at;
  cur->at += len;
  cur->left -= len;
  return start;
}

static inline abx__cur abx__cur_sub(abx__cur *cur, size_t len) {
  const uint8_t *start = abx__cur_take(cur, len);
  return start ? abx__cur_of(start, len) : (abx__cur){.at = cur->at, .bad = true};
}

static inline uint64_t abx__cur_number(abx__cur *cur, size_t width) {
  const uint8_t *bytes = abx__cur_take(cur, width);
  uint64_t number = 0;
  for (size_t i = 0; bytes && i < width; i++) number = number << 8 | bytes[i];
  return number;
}

static inline uint8_t abx__cur_u8(abx__cur *cur) { return (uint8_t)abx__cur_number(cur, 1); }
static inline uint16_t abx__cur_u16(abx__cur *cur) { return (uint16_t)abx__cur_number(cur, 2); }
static inline uint32_t abx__cur_u32(abx__cur *cur) { return (uint32_t)abx__cur_number(cur, 4); }
static inline uint64_t abx__cur_u64(abx__cur *cur) { return abx__cur_number(cur, 8); }

/* Whether everything was read, and nothing more. */
static inline bool abx__cur_done(const abx__cur *cur) { return !cur->bad && cur->left == 0; }

/* Counted fields. A string is stored with its NUL, so that it is read in place; one with an inner
 * NUL is refused, and then reads as "". */
void abx__buf_blob(abx__buf *buf, const void *data, size_t len);
void abx__buf_string(abx__buf *buf, const char *text);
abx__cur abx__cur_blob(abx__cur *cur);
const char *abx__cur_string(abx__cur *cur);
