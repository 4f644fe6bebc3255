#include "http/inflate.h"

#include <stdlib.h>
#include <zlib.h>
#include <zstd.h>

#include "policy/ascii.h"

enum { ZSTD_WINDOW_LOG = 23 /* what HTTP allows */, ZLIB_OR_GZIP = MAX_WBITS + 32 };

struct abx__inflater {
  ZSTD_DCtx *zstd;
  z_stream zlib;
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
  inflater->zstd = ZSTD_createDCtx();
  if (inflater->zstd &&
      !ZSTD_isError(ZSTD_DCtx_setParameter(inflater->zstd, ZSTD_d_windowLogMax, ZSTD_WINDOW_LOG)))
    return inflater;
  abx__inflater_free(inflater);
  return NULL;
}

static bool step_zstd(abx__inflater *inflater, ZSTD_inBuffer *from, ZSTD_outBuffer *to) {
  size_t rc = ZSTD_decompressStream(inflater->zstd, to, from);
  inflater->inside = rc != 0;
  return !ZSTD_isError(rc);
}

static bool step_zlib(abx__inflater *inflater, ZSTD_inBuffer *from, ZSTD_outBuffer *to) {
  z_stream *zlib = &inflater->zlib;
  if (!inflater->zlib_started) {
    /* Some servers leave zlib's own header out of "deflate". */
    bool is_raw = inflater->may_be_raw && (*(const uint8_t *)from->src & 0x0f) != Z_DEFLATED;
    if (inflateInit2(zlib, is_raw ? -MAX_WBITS : ZLIB_OR_GZIP) != Z_OK) return false;
    inflater->zlib_started = true;
  }
  zlib->next_in = (Bytef *)from->src;
  zlib->avail_in = (uInt)from->size;
  zlib->next_out = to->dst;
  zlib->avail_out = (uInt)to->size;
  int rc = inflate(zlib, Z_SYNC_FLUSH);
  from->pos = from->size - zlib->avail_in;
  to->pos = to->size - zlib->avail_out;
  inflater->inside = rc != Z_STREAM_END;
  if (rc == Z_STREAM_END) rc = inflateReset(zlib); /* another member may follow */
  return rc == Z_OK || rc == Z_BUF_ERROR;
}

bool abx__inflater_step(abx__inflater *inflater, abx__buf *in, abx__buf *out, size_t max) {
  if (in->len == 0 && !inflater->inside) return true;
  ZSTD_inBuffer from = {.src = in->data, .size = in->len};
  ZSTD_outBuffer to = {.dst = abx__buf_reserve(out, max), .size = max};
  if (!to.dst || !(inflater->zstd ? step_zstd : step_zlib)(inflater, &from, &to)) return false;
  abx__buf_consume(in, from.pos);
  abx__buf_commit(out, to.pos);
  return true;
}

bool abx__inflater_at_end(const abx__inflater *inflater) { return !inflater->inside; }

void abx__inflater_free(abx__inflater *inflater) {
  if (!inflater) return;
  ZSTD_freeDCtx(inflater->zstd);
  if (inflater->zlib_started) inflateEnd(&inflater->zlib);
  free(inflater);
}
