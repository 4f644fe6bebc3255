/* Compresses file contents, and appends them to a store's pack. */
#include "workspace/sets/pack.h"

#include <endian.h>
#include <errno.h>
#include <unistd.h>
#include <zstd.h>

#include "core/fs.h"

enum { FLUSH_SIZE = 256 * 1024, SMALLEST_COMPRESSED = 256, LEVEL = -1 };

int abx__pack_open(abx__pack *pack, int fd, abx__error *error) {
  off_t end = lseek(fd, 0, SEEK_END);
  *pack = (abx__pack){.fd = fd, .written = (uint64_t)end};
  if (end < 0) return abx__fail_errno(error, "cannot use the box's store");
  if (end == 0) abx__buf_add(&pack->pending, ABX__STORE_MAGIC, ABX__STORE_MAGIC_SIZE);
  if (!(pack->zstd = ZSTD_createCCtx())) return abx__fail_memory(error);
  ZSTD_CCtx_setParameter(pack->zstd, ZSTD_c_compressionLevel, LEVEL);
  ZSTD_CCtx_setParameter(pack->zstd, ZSTD_c_checksumFlag, 1);
  /* Clearing the default tables would take longer than compressing a typical source file. */
  ZSTD_CCtx_setParameter(pack->zstd, ZSTD_c_hashLog, 12);
  return 0;
}

void abx__pack_free(abx__pack *pack) {
  ZSTD_freeCCtx(pack->zstd);
  pack->zstd = NULL;
  abx__buf_free(&pack->pending);
}

int abx__pack_flush(abx__pack *pack, abx__error *error) {
  if (pack->pending.bad) return abx__fail_memory(error);
  while (pack->pending.len) {
    ssize_t wrote = pwrite(pack->fd, pack->pending.data, pack->pending.len, (off_t)pack->written);
    if (wrote < 0 && errno == EINTR) continue;
    if (wrote < 0) return abx__fail_errno(error, "cannot write to the box's store");
    pack->written += (size_t)wrote;
    abx__buf_consume(&pack->pending, (size_t)wrote);
  }
  return 0;
}

static int flush_if_full(abx__pack *pack, abx__error *error) {
  return pack->pending.bad || pack->pending.len >= FLUSH_SIZE ? abx__pack_flush(pack, error) : 0;
}

static int compress(abx__pack *pack, const void *data, size_t len, ZSTD_EndDirective how,
                    abx__error *error) {
  ZSTD_inBuffer input = {data, len, 0};
  pack->in_frame = how != ZSTD_e_end;
  for (size_t left = 1; how == ZSTD_e_end ? left > 0 : input.pos < len;) {
    ZSTD_outBuffer output = {abx__buf_reserve(&pack->pending, FLUSH_SIZE), FLUSH_SIZE, 0};
    if (!output.dst) return abx__fail_memory(error);
    left = ZSTD_compressStream2(pack->zstd, &output, &input, how);
    if (ZSTD_isError(left)) return abx__fail_memory(error);
    abx__buf_commit(&pack->pending, output.pos);
    ABX__TRY(flush_if_full(pack, error));
  }
  return 0;
}

void abx__pack_begin(abx__pack *pack, uint32_t mode, uint64_t size_hint) {
  pack->current = abx__content_of_fd(mode, pack->fd, abx__pack_size(pack), 0);
  if (size_hint >= SMALLEST_COMPRESSED) pack->current.place = ABX__IN_ZSTD;
  pack->in_frame = false;
  ZSTD_CCtx_reset(pack->zstd, ZSTD_reset_session_only);
}

static int add_as_is(void *pack, const void *data, size_t len, abx__error *error) {
  abx__buf_add(&((abx__pack *)pack)->pending, data, len);
  return flush_if_full(pack, error);
}

static int end_frame(abx__pack *pack, abx__error *error) {
  return pack->in_frame ? compress(pack, NULL, 0, ZSTD_e_end, error) : 0;
}

static int add_data(abx__pack *pack, const void *data, size_t len, abx__error *error) {
  if (pack->current.place == ABX__IN_FILE) return add_as_is(pack, data, len, error);
  return compress(pack, data, len, ZSTD_e_continue, error);
}

/* A short hole is stored as zeros, so that frames never take much more room than their data. */
static int add_hole(abx__pack *pack, size_t len, abx__error *error) {
  static const uint8_t zeros[ABX__HOLE_BLOCK];
  if (len < sizeof zeros || pack->current.place == ABX__IN_FILE) {
    for (size_t done = 0; done < len; done += sizeof zeros)
      ABX__TRY(add_data(pack, zeros, ABX__MIN(len - done, sizeof zeros), error));
    return 0;
  }
  ABX__TRY(end_frame(pack, error));
  const uint64_t frame[] = {htole64(ABX__HOLE_FRAME_MAGIC | (uint64_t)sizeof(uint64_t) << 32),
                            htole64(len)};
  pack->current.holes += abx__hole_savings(pack->current.size - len, len);
  return add_as_is(pack, frame, sizeof frame, error);
}

int abx__pack_add(void *pack, const void *data, size_t len, abx__error *error) {
  abx__pack *self = pack;
  self->current.size += len;
  return data ? add_data(self, data, len, error) : add_hole(self, len, error);
}

int abx__pack_end(abx__pack *pack, abx__content *out, abx__error *error) {
  ABX__TRY(end_frame(pack, error));
  pack->current.stored = abx__pack_size(pack) - pack->current.offset;
  *out = pack->current;
  return 0;
}

int abx__pack_copy(abx__pack *pack, const abx__content *content, abx__content *out,
                   abx__error *error) {
  if (content->mode == ABX__MODE_ABSENT) {
    *out = (abx__content){0};
    return 0;
  }
  if (content->place != ABX__IN_ZSTD) {
    abx__pack_begin(pack, content->mode, content->size);
    ABX__TRY(abx__content_stream_sparse(content, abx__pack_add, pack, error));
    return abx__pack_end(pack, out, error);
  }
  abx__content frame = abx__content_of_fd(0, content->fd, content->offset, content->stored);
  *out = *content;
  out->fd = pack->fd;
  out->offset = abx__pack_size(pack);
  return abx__content_stream(&frame, add_as_is, pack, error);
}

void abx__pack_drop_last(abx__pack *pack) { pack->written = pack->current.offset; }
