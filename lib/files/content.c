#include "files/content.h"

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

static int unpack(abx__reader *reader, void *data, size_t len, abx__error *error) {
  ZSTD_outBuffer output = {data, len, 0};
  while (output.pos < len) {
    if (reader->input.pos == reader->input.size) {
      size_t more = ABX__MIN(reader->content.stored - reader->fetched, PIECE_SIZE);
      ABX__TRY(fetch(reader, reader->buffer, more, error));
      reader->input = (ZSTD_inBuffer){reader->buffer, more, 0};
    }
    size_t before = output.pos;
    size_t status = ZSTD_decompressStream(reader->zstd, &output, &reader->input);
    if (ZSTD_isError(status) || (reader->input.size == 0 && output.pos == before))
      return abx__fail(error, ABX_EPROTO, "the box's stored copy of a file is damaged");
  }
  return 0;
}

ssize_t abx__reader_read(abx__reader *reader, void *data, size_t len, abx__error *error) {
  len = ABX__MIN(len, reader->content.size - reader->given);
  if (len == 0) return 0;
  if (reader->content.place == ABX__IN_MEMORY)
    memcpy(data, (const uint8_t *)reader->content.data + reader->given, len);
  else
    ABX__TRY(reader->zstd ? unpack(reader, data, len, error) : fetch(reader, data, len, error));
  reader->given += len;
  return (ssize_t)len;
}

int abx__content_stream(const abx__content *content, abx__content_sink piece, void *user,
                        abx__error *error) {
  abx__reader *reader;
  ABX__TRY(abx__reader_open(content, &reader, error));
  uint8_t data[PIECE_SIZE];
  ssize_t rc;
  while ((rc = abx__reader_read(reader, data, sizeof data, error)) > 0)
    if ((rc = piece(user, data, (size_t)rc, error)) < 0) break;
  abx__reader_close(reader);
  return (int)rc;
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

static int add_to_file(void *user, const void *data, size_t len, abx__error *error) {
  return abx__write_all(*(int *)user, data, len) < 0 ? abx__fail_errno(error, "cannot write") : 0;
}

int abx__content_write(const abx__content *content, int fd, abx__error *error) {
  return abx__content_stream(content, add_to_file, &fd, error);
}

static int readers_equal(abx__reader *a, abx__reader *b, abx__error *error) {
  uint8_t left[PIECE_SIZE / 2], right[PIECE_SIZE / 2];
  for (;;) {
    ssize_t len = abx__reader_read(a, left, sizeof left, error);
    if (len <= 0) return len < 0 ? (int)len : 1;
    ABX__TRY((int)abx__reader_read(b, right, (size_t)len, error));
    if (memcmp(left, right, (size_t)len) != 0) return 0;
  }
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
