/* Declares one version of a file, wherever its bytes are, and streaming access to them. All of it
 * blocks, and uses the same memory whatever the file's size. */
#pragma once

#include <sys/types.h>

#include "core/buf.h"

/* Modes are git's. A link's content is its target. */
enum {
  ABX__MODE_ABSENT = 0,
  ABX__MODE_FILE = 0100644,
  ABX__MODE_EXECUTABLE = 0100755,
  ABX__MODE_LINK = 0120000,
};

/* A plain value that borrows its descriptor or memory. Zeroed, it is an absent file, which reads
 * as empty. Any number of threads may read it at once. */
typedef struct abx__content {
  uint32_t mode;
  uint64_t size;
  uint64_t holes; /* how much of `size` is known to be holes; only a pack counts them */

  /* Private. */
  enum { ABX__IN_MEMORY, ABX__IN_FILE, ABX__IN_ZSTD } place;
  int fd;
  uint64_t offset, stored;
  const void *data;
} abx__content;

/* In a pack, a hole is a skippable zstd frame between the frames of data. It has this magic number,
 * the u32 8 and the hole's u64 length, all little-endian. */
enum { ABX__HOLE_FRAME_MAGIC = 0x184D2A50, ABX__HOLE_FRAME_SIZE = 16 };

/* ABX__MODE_ABSENT for anything but a file or a link. */
uint32_t abx__mode_of(mode_t st_mode);
abx__content abx__content_of_bytes(uint32_t mode, const void *data, size_t len);
abx__content abx__content_of_fd(uint32_t mode, int fd, uint64_t offset, uint64_t size);

typedef struct abx__reader abx__reader;
int abx__reader_open(const abx__content *content, abx__reader **out, abx__error *error);
/* Gives less than `len` only at the end. Bytes that are missing or damaged are an error. */
ssize_t abx__reader_read(abx__reader *reader, void *data, size_t len, abx__error *error);
/* Accepts NULL. */
void abx__reader_close(abx__reader *reader);

/* Calls `piece` with each part in turn, and stops at its first error. */
typedef int (*abx__content_sink)(void *user, const void *data, size_t len, abx__error *error);
int abx__content_stream(const abx__content *content, abx__content_sink piece, void *user,
                        abx__error *error);
/* The same, but a hole is one part with NULL data. In memory, blocks of zeros count as holes. */
int abx__content_stream_sparse(const abx__content *content, abx__content_sink piece, void *user,
                               abx__error *error);
/* Appends all of it; ABX_ELIMIT past out->max. */
int abx__content_load(const abx__content *content, abx__buf *out, abx__error *error);
/* At the end of a file, with its holes. */
int abx__content_write(const abx__content *content, int fd, abx__error *error);
/* 1 if the bytes are the same, whatever the modes; 0 if not; or an error. */
int abx__content_equal(const abx__content *a, const abx__content *b, abx__error *error);
/* The same, but the modes must agree too. */
int abx__content_same(const abx__content *a, const abx__content *b, abx__error *error);
