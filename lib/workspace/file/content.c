/* Reads, hashes and copies one version of a file. */
#include "workspace/file/content.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

#include "core/fs.h"
#include "core/text.h"

enum { PIECE_SIZE = 64 * 1024 };

struct abx__reader {
  abx__content content;
  uint64_t given, fetched; /* plain bytes handed out; stored bytes read */
  uint64_t hole;           /* what is left of the hole that the reader is in */
  uint64_t data_end;       /* in a file: where to look for the next hole */
  bool in_frame;
  ZSTD_DCtx *zstd;
  ZSTD_inBuffer input;
  uint8_t buffer[]; /* PIECE_SIZE, with `zstd` */
};

uint32_t abx__mode_of(mode_t st_mode) {
  if (S_ISLNK(st_mode)) return ABX__MODE_LINK;
  if (!S_ISREG(st_mode)) return ABX__MODE_ABSENT;
  return st_mode & S_IXUSR ? ABX__MODE_EXECUTABLE : ABX__MODE_FILE;
}

abx__content abx__content_of_bytes(uint32_t mode, const void *data, size_t len) {
  return (abx__content){.mode = mode, .size = len, .place = ABX__IN_MEMORY, .data = data};
}

abx__content abx__content_of_fd(uint32_t mode, int fd, uint64_t offset, uint64_t size) {
  return (abx__content){.mode = mode,
                        .size = size,
                        .place = ABX__IN_FILE,
                        .fd = fd,
                        .offset = offset,
                        .stored = size};
}

int abx__reader_open(const abx__content *content, abx__reader **out, abx__error *error) {
  bool packed = content->place == ABX__IN_ZSTD;
  abx__reader *reader = malloc(sizeof *reader + (packed ? PIECE_SIZE : 0));
  *out = NULL;
  if (!reader) return abx__fail_memory(error);
  *reader = (abx__reader){.content = *content};
  if (packed && !(reader->zstd = ZSTD_createDCtx())) {
    free(reader);
    return abx__fail_memory(error);
  }
  *out = reader;
  return 0;
}

void abx__reader_close(abx__reader *reader) {
  if (reader) ZSTD_freeDCtx(reader->zstd);
  free(reader);
}

static int fetch(abx__reader *reader, uint8_t *data, size_t len, abx__error *error) {
  while (len) {
    off_t at = (off_t)(reader->content.offset + reader->fetched);
    ssize_t got = pread(reader->content.fd, data, len, at);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) return abx__fail_errno(error, "cannot read a file's content");
    if (got == 0) return abx__fail(error, ABX_ESTALE, "a file became shorter while it was read");
    reader->fetched += (size_t)got;
    data += got;
    len -= (size_t)got;
  }
  return 0;
}

static int fail_damaged(abx__error *error) {
  return abx__fail(error, ABX_EPROTO, "the box's stored copy of a file is damaged");
}

/* Leaves enough input for a hole's frame, unless the content ends sooner. */
static int refill(abx__reader *reader, abx__error *error) {
  size_t rest = reader->input.size - reader->input.pos;
  if (rest >= ABX__HOLE_FRAME_SIZE) return 0;
  memmove(reader->buffer, reader->buffer + reader->input.pos, rest);
  size_t more = ABX__MIN(reader->content.stored - reader->fetched, PIECE_SIZE - rest);
  reader->input = (ZSTD_inBuffer){reader->buffer, rest + more, 0};
  return fetch(reader, reader->buffer + rest, more, error);
}

static bool take_hole_frame(abx__reader *reader) {
  uint64_t words[2];
  if (reader->in_frame || reader->input.size - reader->input.pos < sizeof words) return false;
  memcpy(words, reader->buffer + reader->input.pos, sizeof words);
  if ((uint32_t)le64toh(words[0]) != ABX__HOLE_FRAME_MAGIC) return false;
  reader->hole = le64toh(words[1]);
  reader->input.pos += sizeof words;
  return true;
}

static ssize_t unpack(abx__reader *reader, void *data, size_t len, abx__error *error) {
  ZSTD_outBuffer output = {data, len, 0};
  while (output.pos < len) {
    ABX__TRY(refill(reader, error));
    if (take_hole_frame(reader)) {
      uint64_t left = reader->content.size - reader->given - output.pos;
      if (reader->hole == 0 || reader->hole > left) return fail_damaged(error);
      break;
    }
    size_t before = output.pos;
    size_t status = ZSTD_decompressStream(reader->zstd, &output, &reader->input);
    if (ZSTD_isError(status) || (reader->input.size == 0 && output.pos == before))
      return fail_damaged(error);
    reader->in_frame = status != 0;
  }
  return (ssize_t)output.pos;
}

static ssize_t read_file(abx__reader *reader, void *data, size_t len, abx__error *error) {
  const abx__content *content = &reader->content;
  uint64_t at = reader->fetched = reader->given;
  if (at >= reader->data_end) {
    uint64_t end;
    reader->hole =
        abx__find_hole(content->fd, content->offset + at, content->offset + content->size, &end);
    reader->data_end = end - content->offset;
    if (reader->hole) return 0;
  }
  len = ABX__MIN(len, reader->data_end - at);
  ABX__TRY(fetch(reader, data, len, error));
  return (ssize_t)len;
}

static ssize_t read_memory(abx__reader *reader, void *data, size_t len) {
  const uint8_t *bytes = reader->content.data;
  uint64_t at = reader->given;
  if (at % ABX__HOLE_BLOCK == 0 && reader->content.size - at >= ABX__HOLE_BLOCK &&
      abx__is_zero(bytes + at, ABX__HOLE_BLOCK)) {
    reader->hole = ABX__HOLE_BLOCK;
    return 0;
  }
  len = ABX__MIN(len, ABX__HOLE_BLOCK - at % ABX__HOLE_BLOCK);
  memcpy(data, bytes + at, len);
  return (ssize_t)len;
}

/* Stops before a hole. It gives 0 only in a hole or at the end. */
static ssize_t read_data(abx__reader *reader, void *data, size_t len, abx__error *error) {
  len = ABX__MIN(len, reader->content.size - reader->given);
  if (len == 0 || reader->hole) return 0;
  ssize_t got = reader->content.place == ABX__IN_MEMORY ? read_memory(reader, data, len)
                : reader->zstd                          ? unpack(reader, data, len, error)
                                                        : read_file(reader, data, len, error);
  if (got > 0) reader->given += (size_t)got;
  return got;
}

/* Passes over at most `max` bytes of the hole, and gives how many. */
static size_t skip_hole(abx__reader *reader, uint64_t max) {
  size_t len = ABX__MIN(reader->hole, max);
  reader->hole -= len;
  reader->given += len;
  return len;
}

ssize_t abx__reader_read(abx__reader *reader, void *data, size_t len, abx__error *error) {
  len = ABX__MIN(len, reader->content.size - reader->given);
  for (size_t done = 0; done < len;) {
    ssize_t got = read_data(reader, (uint8_t *)data + done, len - done, error);
    if (got < 0) return got;
    done += (size_t)got;
    size_t zeros = skip_hole(reader, len - done);
    memset((uint8_t *)data + done, 0, zeros);
    done += zeros;
  }
  return (ssize_t)len;
}

static int stream(const abx__content *content, bool sparse, abx__content_sink piece, void *user,
                  abx__error *error) {
  abx__reader *reader;
  ABX__TRY(abx__reader_open(content, &reader, error));
  uint8_t data[PIECE_SIZE];
  ssize_t rc = 0;
  while (rc >= 0 && reader->given < content->size) {
    rc = (sparse ? read_data : abx__reader_read)(reader, data, sizeof data, error);
    if (rc > 0)
      rc = piece(user, data, (size_t)rc, error);
    else if (rc == 0)
      rc = piece(user, NULL, skip_hole(reader, UINT64_MAX), error);
  }
  abx__reader_close(reader);
  return rc < 0 ? (int)rc : 0;
}

int abx__content_stream(const abx__content *content, abx__content_sink piece, void *user,
                        abx__error *error) {
  return stream(content, false, piece, user, error);
}

int abx__content_stream_sparse(const abx__content *content, abx__content_sink piece, void *user,
                               abx__error *error) {
  return stream(content, true, piece, user, error);
}

static int add_to_buffer(void *user, const void *data, size_t len, abx__error *error) {
  abx__buf *out = user;
  abx__buf_add(out, data, len);
  return out->bad ? abx__fail_memory(error) : 0;
}

int abx__content_load(const abx__content *content, abx__buf *out, abx__error *error) {
  size_t max = out->max ? out->max : ABX__BUF_DEFAULT_MAX;
  if (content->size > max - out->len)
    return abx__fail(error, ABX_ELIMIT, "a file of %s is too large to load; the limit is %s",
                     ABX__SIZE_TEXT(content->size), ABX__SIZE_TEXT(max));
  ABX__TRY(add_to_buffer(out, "", 0, error));
  return abx__content_stream(content, add_to_buffer, out, error);
}

int abx__content_write(const abx__content *content, int fd, abx__error *error) {
  abx__file_sink sink = {fd, "cannot write"};
  return abx__content_stream_sparse(content, abx__file_sink_write, &sink, error);
}

static int readers_equal(abx__reader *a, abx__reader *b, abx__error *error) {
  uint8_t left[PIECE_SIZE / 2], right[PIECE_SIZE / 2];
  while (a->given < a->content.size) {
    ssize_t len = read_data(a, left, sizeof left, error);
    if (len < 0) return (int)len;
    if (len > 0) {
      ABX__TRY((int)abx__reader_read(b, right, (size_t)len, error));
      if (memcmp(left, right, (size_t)len) != 0) return 0;
      continue;
    }
    if ((len = read_data(b, right, ABX__MIN(sizeof right, a->hole), error)) < 0) return (int)len;
    if (!abx__is_zero(right, (size_t)len)) return 0;
    skip_hole(a, len ? (size_t)len : skip_hole(b, a->hole));
  }
  return 1;
}

int abx__content_equal(const abx__content *a, const abx__content *b, abx__error *error) {
  if (a->size != b->size) return 0;
  if (a->size == 0) return 1;
  if (a->place != ABX__IN_MEMORY && a->place == b->place && a->fd == b->fd &&
      a->offset == b->offset)
    return 1;
  abx__reader *left = NULL, *right = NULL;
  int rc = abx__reader_open(a, &left, error);
  if (rc == 0) rc = abx__reader_open(b, &right, error);
  if (left && right) rc = readers_equal(left, right, error);
  abx__reader_close(left);
  abx__reader_close(right);
  return rc;
}

int abx__content_same(const abx__content *a, const abx__content *b, abx__error *error) {
  return a->mode == b->mode ? abx__content_equal(a, b, error) : 0;
}
