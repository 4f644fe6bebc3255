/* Appends file contents to a file, each as a zstd frame of its own unless it is tiny. Blocking. */
#pragma once

#include "workspace/file/content.h"

/* The first bytes of every binary file in a store. The last one is the format's version. Version 1
 * is the same but has no holes. */
#define ABX__STORE_MAGIC "abxfile\2"
enum { ABX__STORE_MAGIC_SIZE = 8 };

typedef struct abx__pack {
  int fd;
  uint64_t written; /* where `pending` belongs */
  abx__buf pending;
  struct ZSTD_CCtx_s *zstd;
  abx__content current;
  bool in_frame;
} abx__pack;

/* Borrows `fd`, and goes on from its end. Free the pack even after a failure. */
int abx__pack_open(abx__pack *pack, int fd, abx__error *error);
void abx__pack_free(abx__pack *pack);

/* `size_hint` may be wrong. `pack` is an abx__pack, so that adding is an abx__content_sink.
 * NULL data is a hole. */
void abx__pack_begin(abx__pack *pack, uint32_t mode, uint64_t size_hint);
int abx__pack_add(void *pack, const void *data, size_t len, abx__error *error);
/* `out` can be read once the pack has been flushed. */
int abx__pack_end(abx__pack *pack, abx__content *out, abx__error *error);
/* All three. What is compressed already is copied as it is. `out` may be `content`. */
int abx__pack_copy(abx__pack *pack, const abx__content *content, abx__content *out,
                   abx__error *error);
int abx__pack_flush(abx__pack *pack, abx__error *error);
/* Takes back the last content, after a flush. */
void abx__pack_drop_last(abx__pack *pack);
static inline uint64_t abx__pack_size(const abx__pack *pack) {
  return pack->written + pack->pending.len;
}
