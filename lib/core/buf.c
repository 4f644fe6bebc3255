/* Implements bounded buffers and the bounds-checking cursor. */
#include "core/buf.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* The allocation starts `dropped` bytes before `data` and holds `capacity`. */
static uint8_t *allocation(const abx__buf *buf) {
  return buf->data ? buf->data - buf->dropped : NULL;
}

static void compact(abx__buf *buf) {
  if (!buf->dropped) return;
  buf->data = memmove(allocation(buf), buf->data, buf->len + 1);
  buf->dropped = 0;
}

uint8_t *abx__buf_reserve(abx__buf *buf, size_t len) {
  size_t max = ABX__MIN(buf->max ? buf->max : ABX__BUF_DEFAULT_MAX, SIZE_MAX / 4);
  if (buf->len > max || len > max - buf->len) buf->bad = true;
  if (buf->bad) return NULL;

  size_t needed = buf->len + len + 1;
  if (buf->dropped + needed > buf->capacity) {
    /* Compacting copies `len` bytes, so it is done only if it frees as many. Otherwise the buffer
     * doubles. */
    bool moving_is_enough = buf->dropped >= buf->len && needed <= buf->capacity;
    compact(buf);
    if (!moving_is_enough) {
      size_t capacity = needed + (buf->len > 64 ? buf->len : 64);
      uint8_t *grown = realloc(buf->data, capacity);
      if (!grown) {
        buf->bad = true;
        return NULL;
      }
      buf->data = grown;
      buf->capacity = capacity;
      buf->data[buf->len] = 0;
    }
  }
  return buf->data + buf->len;
}

void abx__buf_commit(abx__buf *buf, size_t len) {
  if (buf->bad || !buf->data) return;
  buf->len += len;
  buf->data[buf->len] = 0;
}

void abx__buf_add(abx__buf *buf, const void *data, size_t len) {
  uint8_t *room = abx__buf_reserve(buf, len);
  if (room && len) memcpy(room, data, len);
  abx__buf_commit(buf, len);
}

void abx__buf_text(abx__buf *buf, const char *text) { abx__buf_add(buf, text, strlen(text)); }

void abx__buf_printf(abx__buf *buf, const char *format, ...) {
  char small[256];
  va_list args;
  va_start(args, format);
  int len = vsnprintf(small, sizeof small, format, args);
  va_end(args);
  if (len < 0) {
    buf->bad = true;
  } else if ((size_t)len < sizeof small) {
    abx__buf_add(buf, small, (size_t)len);
  } else {
    char *room = (char *)abx__buf_reserve(buf, (size_t)len);
    if (!room) return;
    va_start(args, format);
    vsnprintf(room, (size_t)len + 1, format, args);
    va_end(args);
    abx__buf_commit(buf, (size_t)len);
  }
}

static void add_number(abx__buf *buf, uint64_t number, size_t width) {
  uint8_t bytes[8];
  for (size_t i = 0; i < width; i++) bytes[i] = (uint8_t)(number >> (8 * (width - 1 - i)));
  abx__buf_add(buf, bytes, width);
}

void abx__buf_u8(abx__buf *buf, uint8_t number) { add_number(buf, number, 1); }
void abx__buf_u16(abx__buf *buf, uint16_t number) { add_number(buf, number, 2); }
void abx__buf_u32(abx__buf *buf, uint32_t number) { add_number(buf, number, 4); }
void abx__buf_u64(abx__buf *buf, uint64_t number) { add_number(buf, number, 8); }

void abx__buf_consume(abx__buf *buf, size_t len) {
  len = ABX__MIN(len, buf->len);
  if (!len) return;
  buf->data += len;
  buf->dropped += len;
  buf->len -= len;
}

void abx__buf_clear(abx__buf *buf) {
  buf->data = allocation(buf);
  buf->len = buf->dropped = 0;
  buf->bad = false;
  if (buf->data) buf->data[0] = 0;
}

void abx__buf_free(abx__buf *buf) {
  free(allocation(buf));
  *buf = (abx__buf){.max = buf->max};
}

char *abx__buf_detach(abx__buf *buf) {
  char *text = NULL;
  if (abx__buf_reserve(buf, 0)) {
    compact(buf);
    text = (char *)buf->data;
    buf->data = NULL;
  }
  abx__buf_free(buf);
  return text;
}

void abx__buf_blob(abx__buf *buf, const void *data, size_t len) {
  if (len > UINT32_MAX) buf->bad = true;
  abx__buf_u32(buf, (uint32_t)len);
  abx__buf_add(buf, data, len);
}

void abx__buf_string(abx__buf *buf, const char *text) {
  abx__buf_blob(buf, text, strlen(text) + 1);
}

abx__cur abx__cur_blob(abx__cur *cur) { return abx__cur_sub(cur, abx__cur_u32(cur)); }

const char *abx__cur_string(abx__cur *cur) {
  abx__cur blob = abx__cur_blob(cur);
  if (!blob.bad && blob.left && memchr(blob.at, 0, blob.left) == blob.at + blob.left - 1)
    return (const char *)blob.at;
  cur->bad = true;
  return "";
}
