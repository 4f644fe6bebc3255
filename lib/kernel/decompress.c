/* Decompresses kernels and their modules. libarchive reads these formats too, but may run outside
 * programs to do it, and trips over the size that the kernel's build appends to a stream. */
#include <limits.h>
#include <lz4.h>
#include <lzma.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "core/shortage.h"
#include "kernel/format.h"

enum { STEP = 256 * 1024, LZ4_BLOCK = 8 << 20, XZ_MEMORY = 512 << 20, GZIP_ONLY = 16 + MAX_WBITS };

static bool from_gzip(abx__cur in, abx__buf *out) {
  z_stream stream = {.next_in = in.at, .avail_in = (uInt)ABX__MIN(in.left, UINT_MAX)};
  if (inflateInit2(&stream, GZIP_ONLY) != Z_OK) return false;
  int status = Z_OK;
  while (status == Z_OK && (stream.next_out = abx__buf_reserve(out, STEP))) {
    stream.avail_out = STEP;
    status = inflate(&stream, Z_NO_FLUSH);
    abx__buf_commit(out, STEP - stream.avail_out);
  }
  inflateEnd(&stream);
  return status == Z_STREAM_END;
}

static bool from_xz(abx__cur in, abx__buf *out) {
  lzma_stream stream = LZMA_STREAM_INIT;
  lzma_ret status = lzma_stream_decoder(&stream, XZ_MEMORY, 0);
  stream.next_in = in.at;
  stream.avail_in = in.left;
  while (status == LZMA_OK && (stream.next_out = abx__buf_reserve(out, STEP))) {
    stream.avail_out = STEP;
    status = lzma_code(&stream, LZMA_FINISH);
    abx__buf_commit(out, STEP - stream.avail_out);
  }
  lzma_end(&stream);
  return status == LZMA_STREAM_END;
}

static bool from_zstd(abx__cur in, abx__buf *out) {
  ZSTD_DStream *stream = ZSTD_createDStream();
  ZSTD_inBuffer input = {.src = in.at, .size = in.left};
  ZSTD_outBuffer output = {.size = STEP};
  size_t wanted = 1;
  while (stream && wanted != 0 && (output.dst = abx__buf_reserve(out, STEP))) {
    output.pos = 0;
    wanted = ZSTD_decompressStream(stream, &output, &input);
    abx__buf_commit(out, output.pos);
    if (ZSTD_isError(wanted) || (input.pos == input.size && output.pos < STEP)) break;
  }
  ZSTD_freeDStream(stream);
  return wanted == 0;
}

/* The legacy frame has no end mark: blocks follow until only the appended size is left. */
static bool from_lz4(abx__cur in, abx__buf *out) {
  uint32_t size = 0;
  abx__cur_take(&in, sizeof size);
  while (in.left > sizeof size) {
    memcpy(&size, abx__cur_take(&in, sizeof size), sizeof size);
    const uint8_t *block = abx__cur_take(&in, size);
    uint8_t *room = abx__buf_reserve(out, LZ4_BLOCK);
    if (!block || !room || size > INT_MAX) return false;
    int len = LZ4_decompress_safe((const char *)block, (char *)room, (int)size, LZ4_BLOCK);
    if (len < 0) return false;
    abx__buf_commit(out, (size_t)len);
  }
  return true;
}

static const struct {
  const char *name, *magic;
  bool (*decompress)(abx__cur in, abx__buf *out);
} formats[] = {
    {"gzip", "\x1f\x8b", from_gzip},
    {"xz", "\xfd\x37zXZ", from_xz},
    {"zstd", "\x28\xb5\x2f\xfd", from_zstd},
    {"LZ4", "\x02\x21\x4c\x18", from_lz4},
};

int abx__kernel_decompress(abx__cur in, abx__buf *out, abx__error *error) {
  for (size_t i = 0; i < ABX__COUNT(formats); i++) {
    size_t magic_len = strlen(formats[i].magic);
    if (in.left < magic_len || memcmp(in.at, formats[i].magic, magic_len) != 0) continue;
    if (formats[i].decompress(in, out)) return 0;
    if (abx__buf_lacked_memory(out, LZ4_BLOCK)) return abx__fail_memory(error);
    if (out->bad) return abx__fail(error, ABX_ELIMIT, "it is too large to unpack");
    return abx__fail(error, ABX_EPROTO, "its %s data is damaged or cut short", formats[i].name);
  }
  return abx__fail(error, ABX_ENOTSUP, "it is not compressed with gzip, xz, zstd or LZ4");
}
