/* Decompresses HTTP bodies in bounded steps. */
#include "secrets/inflate.h"

#include <stdlib.h>
#include <zlib.h>
#include <zstd.h>

#include "core/ascii.h"

enum { ZSTD_WINDOW_LOG = 23 /* what HTTP allows */, ZLIB_OR_GZIP = MAX_WBITS + 32 };
enum { GZIP_MAGIC = 0x1f };
enum { SPARE_BITS = 7, LAST_BLOCK = 64, BLOCK_ENDED = 128 }; /* in zlib's data_type */

struct abx__inflater {
  ZSTD_DCtx *zstd;
  z_stream zlib;
  size_t zstd_wants; /* the rest of its block; 0 while it has more to give */
  abx__inflated at;
  bool zlib_started, may_be_raw, inside;
};

abx__inflater *abx__inflater_new(const char *coding) {
  bool is_zstd = abx__ascii_same(coding, "zstd"), is_deflate = abx__ascii_same(coding, "deflate");
  if (!is_zstd && !is_deflate && !abx__ascii_same(coding, "gzip") &&
      !abx__ascii_same(coding, "x-gzip"))
    return NULL;
  abx__inflater *inflater = calloc(1, sizeof *inflater);
  if (!inflater) return NULL;
  inflater->may_be_raw = is_deflate;
  if (!is_zstd) return inflater;
  inflater->at.format = ABX__ZSTD;
  inflater->zstd_wants = 1;
  inflater->zstd = ZSTD_createDCtx();
  if (inflater->zstd &&
      !ZSTD_isError(ZSTD_DCtx_setParameter(inflater->zstd, ZSTD_d_windowLogMax, ZSTD_WINDOW_LOG)))
    return inflater;
  abx__inflater_free(inflater);
  return NULL;
}

static bool step_zstd(abx__inflater *inflater, ZSTD_inBuffer *from, ZSTD_outBuffer *to) {
  bool was_full = inflater->zstd_wants == 0;
  if (from->size == 0 && !was_full) return true;
  /* With more, it would take in the literals of a block that it cannot give out yet. */
  from->size = ABX__MIN(from->size, inflater->zstd_wants);
  size_t rc = ZSTD_decompressStream(inflater->zstd, to, from);
  inflater->inside = rc != 0;
  inflater->zstd_wants = rc == 0 ? 1 : to->pos == to->size ? 0 : rc;
  if (rc == 0)
    inflater->at.place = ABX__AFTER_MEMBER;
  else if (to->pos < to->size && (to->pos > 0 || was_full))
    inflater->at.place = ABX__AFTER_BLOCK;
  return !ZSTD_isError(rc);
}

static bool start_zlib(abx__inflater *inflater, uint8_t first) {
  /* Some servers leave zlib's own header out of "deflate". */
  bool is_raw = inflater->may_be_raw && (first & 0x0f) != Z_DEFLATED;
  inflater->at.format = is_raw ? ABX__RAW_DEFLATE : first == GZIP_MAGIC ? ABX__GZIP : ABX__ZLIB;
  inflater->zlib_started =
      inflateInit2(&inflater->zlib, is_raw ? -MAX_WBITS : ZLIB_OR_GZIP) == Z_OK;
  return inflater->zlib_started;
}

/* tar may fill its last record with zeros after the last member. */
static bool skip_padding(abx__inflater *inflater, ZSTD_inBuffer *from) {
  if (inflater->inside || inflater->at.format != ABX__GZIP) return false;
  while (from->pos < from->size && ((const uint8_t *)from->src)[from->pos] == 0) from->pos++;
  if (from->pos > 0) inflater->at.place = ABX__AFTER_MEMBER;
  return from->pos > 0;
}

static bool step_zlib(abx__inflater *inflater, ZSTD_inBuffer *from, ZSTD_outBuffer *to) {
  z_stream *zlib = &inflater->zlib;
  if (skip_padding(inflater, from)) return true;
  if (!inflater->zlib_started && !start_zlib(inflater, *(const uint8_t *)from->src)) return false;
  zlib->next_in = (Bytef *)from->src;
  zlib->avail_in = (uInt)from->size;
  zlib->next_out = to->dst;
  zlib->avail_out = (uInt)to->size;
  int rc = inflate(zlib, Z_BLOCK);
  if (zlib->data_type & BLOCK_ENDED && zlib->data_type & LAST_BLOCK) rc = inflate(zlib, Z_BLOCK);
  from->pos = from->size - zlib->avail_in;
  to->pos = to->size - zlib->avail_out;
  inflater->inside = rc != Z_STREAM_END;
  inflater->at.check = (uint32_t)zlib->adler;
  inflater->at.size = (uint32_t)zlib->total_out;
  if (rc == Z_STREAM_END) {
    inflater->at.place = ABX__AFTER_MEMBER;
    rc = inflateReset(zlib); /* another member may follow */
  } else if (zlib->data_type & BLOCK_ENDED) {
    inflater->at.place = ABX__AFTER_BLOCK;
    inflater->at.spare_bits = zlib->data_type & SPARE_BITS;
  }
  return rc == Z_OK || rc == Z_BUF_ERROR;
}

bool abx__inflater_step(abx__inflater *inflater, abx__buf *in, abx__buf *taken, abx__buf *out,
                        size_t max) {
  inflater->at.place = ABX__IN_BLOCK;
  inflater->at.spare_bits = 0;
  if (in->len == 0 && !inflater->inside) return true;
  ZSTD_inBuffer from = {.src = in->data, .size = in->len};
  ZSTD_outBuffer to = {.dst = abx__buf_reserve(out, max), .size = max};
  if (!to.dst || !(inflater->zstd ? step_zstd : step_zlib)(inflater, &from, &to)) return false;
  abx__buf_add(taken, in->data, from.pos);
  abx__buf_consume(in, from.pos);
  abx__buf_commit(out, to.pos);
  return !taken->bad;
}

abx__inflated abx__inflater_position(const abx__inflater *inflater) { return inflater->at; }

bool abx__inflater_at_end(const abx__inflater *inflater) { return !inflater->inside; }

void abx__inflater_free(abx__inflater *inflater) {
  if (!inflater) return;
  ZSTD_freeDCtx(inflater->zstd);
  if (inflater->zlib_started) inflateEnd(&inflater->zlib);
  free(inflater);
}
