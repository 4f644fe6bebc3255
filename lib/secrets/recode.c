/* Checks a compressed body for secrets, block by block, before it is passed on. */
#include "secrets/recode.h"

#include <zlib.h>

#include "core/encode.h"

enum {
  LONG_BLOCK = 1 << 20, /* one that is passed on in parts */
  MAX_HELD = 4 << 20,
  LOOKAHEAD = 16, /* more than zlib takes in before it gives out the content */
  MAX_STORED = 0xffff,
};

static void add_little_endian(abx__buf *out, uint32_t value, unsigned bytes) {
  for (unsigned i = 0; i < bytes; i++) abx__buf_u8(out, (uint8_t)(value >> 8 * i));
}

/* A stored block of RFC 1951, or a raw block of RFC 8878. */
static void write_block(abx__recoder *recoder, const uint8_t *data, uint32_t len, bool is_last,
                        abx__buf *out) {
  abx__inflated *at = &recoder->passed;
  if (at->format == ABX__ZSTD) {
    add_little_endian(out, len << 3 | is_last, 3);
  } else {
    /* Its three bits of header begin in the byte where the block before it ends. */
    unsigned used = at->spare_bits ? 8 - at->spare_bits : 0;
    uint32_t before = used ? recoder->taken.data[0] & ((1U << used) - 1) : 0;
    add_little_endian(out, before | (uint32_t)is_last << used, (used + 3 + 7) / 8);
    add_little_endian(out, len | ~len << 16, 4);
    at->spare_bits = 0;
  }
  if (len == 0) return;
  abx__buf_add(out, data, len);
  at->check = (uint32_t)(at->format == ABX__GZIP ? crc32 : adler32)(at->check, data, len);
  at->size += len;
}

static void rewrite(abx__recoder *recoder, abx__buf *out) {
  abx__buf *content = &recoder->content;
  size_t done = 0;
  do {
    uint32_t len = (uint32_t)ABX__MIN(content->len - done, (size_t)MAX_STORED);
    if (len > 0 || recoder->passed.spare_bits)
      write_block(recoder, len ? content->data + done : NULL, len, false, out);
    done += len;
  } while (done < content->len);
  abx__buf_clear(content);
  abx__buf_clear(&recoder->taken);
}

/* Deflate can go on after any block. A zstd frame cannot, since we lack its checksum. */
static bool begin_rewriting(abx__recoder *recoder, abx__inflated at, abx__buf *out) {
  static const uint8_t zstd_header[] = {0x28, 0xb5, 0x2f, 0xfd, 0, 0x38 /* a 128 KiB window */};
  bool is_zstd = at.format == ABX__ZSTD;
  if (recoder->has_passed &&
      recoder->passed.place != (is_zstd ? ABX__AFTER_MEMBER : ABX__AFTER_BLOCK))
    return false;
  if (is_zstd) abx__buf_add(out, zstd_header, sizeof zstd_header);
  recoder->passed.format = at.format;
  recoder->rewrites = true;
  return true;
}

static void pass_on(abx__recoder *recoder, abx__inflated at, size_t kept, abx__buf *out) {
  size_t len = recoder->taken.len - ABX__MIN(kept, recoder->taken.len);
  abx__buf_add(out, recoder->taken.data, len);
  abx__buf_consume(&recoder->taken, len);
  abx__buf_clear(&recoder->content);
  recoder->block_start -= ABX__MIN(len, recoder->block_start);
  recoder->passed = at;
  recoder->has_passed = true;
}

/* What has no content may have text of its own, such as the file's name in a gzip header. */
static void end_block(abx__recoder *recoder, const abx__masker *masker) {
  abx__buf *taken = &recoder->taken;
  if (!recoder->block_has_content && taken->len > recoder->block_start)
    abx__masker_apply(masker, taken->data + recoder->block_start,
                      taken->len - recoder->block_start);
  recoder->block_start = taken->len;
  recoder->block_has_content = false;
}

bool abx__recoder_step(abx__recoder *recoder, const abx__masker *masker, abx__inflated at,
                       bool had_output, abx__buf *out) {
  if (recoder->content.bad) return false;
  if (masker->found) {
    if (!recoder->rewrites && !begin_rewriting(recoder, at, out)) return false;
    rewrite(recoder, out);
    return true;
  }
  recoder->block_has_content |= had_output;
  if (at.place != ABX__IN_BLOCK) end_block(recoder, masker);
  size_t held = recoder->taken.len + recoder->content.len;
  if (masker->held > 0) return held < MAX_HELD;
  if (at.place != ABX__IN_BLOCK)
    pass_on(recoder, at, at.spare_bits > 0, out);
  else if (held > LONG_BLOCK && had_output && at.format != ABX__ZSTD)
    pass_on(recoder, at, LOOKAHEAD, out);
  return held < MAX_HELD;
}

void abx__recoder_finish(abx__recoder *recoder, abx__buf *out) {
  const abx__inflated *at = &recoder->passed;
  if (!recoder->rewrites) {
    pass_on(recoder, *at, 0, out);
    return;
  }
  out->bad |= recoder->content.bad;
  rewrite(recoder, out);
  write_block(recoder, NULL, 0, true, out);
  if (at->format == ABX__ZLIB) add_little_endian(out, __builtin_bswap32(at->check), 4);
  if (at->format != ABX__GZIP) return;
  add_little_endian(out, at->check, 4);
  add_little_endian(out, at->size, 4);
}

void abx__recoder_free(abx__recoder *recoder) {
  abx__wipe_buf(&recoder->taken);
  abx__buf_free(&recoder->content);
}
