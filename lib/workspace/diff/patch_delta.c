/* Encodes git's binary deltas. A delta has both sizes and then instructions, which copy a range of
 * the old file or insert up to 127 bytes. Only blocks at the same offset are compared, so memory
 * does not grow with the file. */
#include "workspace/diff/patch_delta.h"

enum { BLOCK = 4096, SMALLEST_FILE = 64 << 10, MAX_INSERT = 127, MAX_COPY = 8 << 20 };

typedef struct delta {
  abx__content_sink sink;
  void *user;
  abx__error *error;
  uint64_t at, same; /* `same` bytes before `at` are still to be copied */
} delta;

static int put(const delta *self, const uint8_t *data, size_t len) {
  return self->sink(self->user, data, len, self->error);
}

static int put_size(const delta *self, uint64_t size) {
  for (; size >= 0x80; size >>= 7) ABX__TRY(put(self, &(uint8_t){(uint8_t)(size | 0x80)}, 1));
  return put(self, &(uint8_t){(uint8_t)size}, 1);
}

/* The first byte says that four bytes of offset and three of length follow, lowest first. */
static int put_copy(delta *self) {
  if (!self->same) return 0;
  uint8_t copy[8] = {0xff};
  uint64_t fields = (self->at - self->same) | self->same << 32;
  for (size_t i = 1; i < sizeof copy; i++, fields >>= 8) copy[i] = (uint8_t)fields;
  self->same = 0;
  return put(self, copy, sizeof copy);
}

static int put_insert(const delta *self, const uint8_t *data, size_t len) {
  for (size_t done = 0; done < len; done += MAX_INSERT) {
    uint8_t part = (uint8_t)ABX__MIN(len - done, (size_t)MAX_INSERT);
    ABX__TRY(put(self, &part, 1));
    ABX__TRY(put(self, data + done, part));
  }
  return 0;
}

static int put_blocks(delta *self, abx__reader *from, abx__reader *to) {
  uint8_t old[BLOCK], new[BLOCK];
  for (ssize_t len; (len = abx__reader_read(to, new, BLOCK, self->error)) != 0;) {
    ssize_t old_len = len < 0 ? len : abx__reader_read(from, old, (size_t)len, self->error);
    if (old_len < 0) return (int)old_len;
    bool same = old_len == len && memcmp(old, new, (size_t)len) == 0;
    if (!same || self->same == MAX_COPY) ABX__TRY(put_copy(self));
    if (same)
      self->same += (size_t)len;
    else
      ABX__TRY(put_insert(self, new, (size_t)len));
    self->at += (size_t)len;
  }
  return put_copy(self);
}

int abx__delta_stream(const abx__content *from, const abx__content *to, abx__content_sink sink,
                      void *user, abx__error *error) {
  delta self = {.sink = sink, .user = user, .error = error};
  ABX__TRY(put_size(&self, from->size));
  ABX__TRY(put_size(&self, to->size));
  abx__reader *old = NULL, *new = NULL;
  int rc = abx__reader_open(from, &old, error);
  if (rc == 0) rc = abx__reader_open(to, &new, error);
  if (rc == 0) rc = put_blocks(&self, old, new);
  abx__reader_close(old);
  abx__reader_close(new);
  return rc;
}

static int count(void *total, const void *data, size_t len, abx__error *error) {
  (void)data, (void)error;
  *(uint64_t *)total += len;
  return 0;
}

int abx__delta_size(const abx__content *from, const abx__content *to, uint64_t *out,
                    abx__error *error) {
  *out = 0;
  if (to->size < SMALLEST_FILE || from->size < to->size / 4 || from->size > UINT32_MAX) return 0;
  ABX__TRY(abx__delta_stream(from, to, count, out, error));
  if (*out > to->size / 4 * 3) *out = 0;
  return 0;
}
