/* Decodes pack indexes, pack entries, deltas and loose objects. */
#include "workspace/path/unpack.h"

#include <limits.h>
#include <stdlib.h>
#define ZLIB_CONST
#include <zlib.h>

enum { FANOUT = 256, MAX_LOOSE_HEAD = 32, MORE = 0x80, LONGEST_COPY = 0x10000 };
static const uint32_t index_magic = 0xff744f63, large_offset = 0x80000000;

static int fail_damaged(abx__error *error) {
  return abx__fail(error, ABX_EPROTO, "a git object is damaged");
}

bool abx__pack_index_parse(abx__cur file, size_t id_size, abx__pack_index *out) {
  bool known = abx__cur_u32(&file) == index_magic && abx__cur_u32(&file) == 2;
  abx__cur_take(&file, 4 * (FANOUT - 1));
  *out = (abx__pack_index){.id_size = id_size, .count = abx__cur_u32(&file)};
  out->ids = abx__cur_sub(&file, out->count * id_size);
  abx__cur_take(&file, out->count * 4); /* checksums */
  out->offsets = abx__cur_sub(&file, out->count * 4);
  out->large_offsets = file;
  return known && !file.bad;
}

uint64_t abx__pack_index_offset(const abx__pack_index *index, size_t position) {
  abx__cur offsets = index->offsets, large = index->large_offsets;
  abx__cur_take(&offsets, 4 * position);
  uint64_t offset = abx__cur_u32(&offsets);
  if (offset < large_offset) return offset;
  abx__cur_take(&large, 8 * (offset - large_offset));
  return abx__cur_u64(&large);
}

uint64_t abx__pack_index_find(const abx__pack_index *index, const uint8_t *id) {
  for (size_t low = 0, high = index->count; low < high;) {
    size_t middle = low + (high - low) / 2;
    int order = memcmp(index->ids.at + middle * index->id_size, id, index->id_size);
    if (order == 0) return abx__pack_index_offset(index, middle);
    if (order < 0)
      low = middle + 1;
    else
      high = middle;
  }
  return 0;
}

/* Groups of seven bits, the lowest first. */
static uint64_t take_size(abx__cur *bytes, unsigned shift) {
  uint64_t size = 0;
  for (uint8_t byte = MORE; byte & MORE && !bytes->bad; shift += 7) {
    bytes->bad = shift > 56;
    byte = abx__cur_u8(bytes);
    if (!bytes->bad) size |= (uint64_t)(byte & ~MORE) << shift;
  }
  return size;
}

static uint64_t take_distance(abx__cur *bytes) {
  uint8_t byte = abx__cur_u8(bytes);
  uint64_t distance = byte & 0x7fU;
  while (byte & MORE) distance = (distance + 1) << 7 | ((byte = abx__cur_u8(bytes)) & 0x7fU);
  return distance;
}

bool abx__pack_entry_parse(abx__cur *bytes, uint64_t offset, const abx__pack_index *index,
                           abx__pack_entry *out) {
  uint8_t first = abx__cur_u8(bytes);
  *out = (abx__pack_entry){.type = first >> 4 & 7, .size = first & 15U};
  if (first & MORE) out->size |= take_size(bytes, 4);
  if (out->type == ABX__OFFSET_DELTA) {
    uint64_t distance = take_distance(bytes);
    if (distance && distance < offset) out->base = offset - distance;
  } else if (out->type == ABX__REF_DELTA && bytes->left >= index->id_size && !bytes->bad) {
    out->base = abx__pack_index_find(index, abx__cur_take(bytes, index->id_size));
  }
  return !bytes->bad &&
         (out->base || (out->type >= ABX__PACKED_COMMIT && out->type <= ABX__PACKED_TAG));
}

static int make_room(abx__buf *out, uint64_t size, uint8_t **room, abx__error *error) {
  abx__buf_clear(out);
  if (size > (out->max ? out->max : ABX__BUF_DEFAULT_MAX))
    return abx__fail(error, ABX_ELIMIT, "a git object is too large");
  return (*room = abx__buf_reserve(out, (size_t)size)) ? 0 : abx__fail_memory(error);
}

/* Inflates until `room` is full or the stream ends. Returns zlib's last result. */
static int inflate_into(z_stream *stream, abx__cur *bytes, uint8_t *room, uint64_t size) {
  int result = Z_OK;
  uint64_t end = stream->total_out + size;
  stream->next_out = room;
  do {
    if (!stream->avail_in) {
      stream->avail_in = (uInt)ABX__MIN(bytes->left, (size_t)UINT_MAX);
      stream->next_in = abx__cur_take(bytes, stream->avail_in);
    }
    stream->avail_out = (uInt)ABX__MIN(end - stream->total_out, (uint64_t)UINT_MAX);
    result = inflate(stream, Z_NO_FLUSH);
  } while (result == Z_OK && stream->total_out < end);
  return result;
}

static int inflate_rest(z_stream *stream, abx__cur *bytes, uint64_t size, abx__buf *out,
                        abx__error *error) {
  uint8_t *room = NULL, extra;
  uint64_t end = stream->total_out + size;
  ABX__TRY(make_room(out, size, &room, error));
  int result = size ? inflate_into(stream, bytes, room, size) : Z_OK;
  if (result == Z_OK) result = inflate_into(stream, bytes, &extra, 1);
  if (result == Z_MEM_ERROR) return abx__fail_memory(error);
  if (result != Z_STREAM_END || stream->total_out != end) return fail_damaged(error);
  abx__buf_commit(out, (size_t)size);
  return 0;
}

int abx__unpack_deflated(abx__cur bytes, uint64_t size, abx__buf *out, abx__error *error) {
  z_stream stream = {0};
  if (inflateInit(&stream) != Z_OK) return abx__fail_memory(error);
  int rc = inflate_rest(&stream, &bytes, size, out, error);
  inflateEnd(&stream);
  return rc;
}

static int type_named(const char *name) {
  static const char *const names[] = {"commit", "tree", "blob", "tag"};
  for (size_t i = 0; i < ABX__COUNT(names); i++)
    if (strcmp(name, names[i]) == 0) return ABX__PACKED_COMMIT + (int)i;
  return -1;
}

/* The head is the type, a space, the size and a NUL. */
int abx__unpack_loose(abx__cur file, int *type, abx__buf *out, abx__error *error) {
  z_stream stream = {0};
  if (inflateInit(&stream) != Z_OK) return abx__fail_memory(error);
  char head[MAX_LOOSE_HEAD + 1] = "", *end = NULL;
  for (size_t i = 0; i < MAX_LOOSE_HEAD; i++)
    if (inflate_into(&stream, &file, (uint8_t *)head + i, 1) != Z_OK || !head[i]) break;
  char *space = strchr(head, ' ');
  uint64_t size = 0;
  if (space) {
    *space = '\0';
    size = strtoull(space + 1, &end, 10);
    *type = type_named(head);
  }
  int rc = space && !*end && *type >= ABX__PACKED_COMMIT && *type <= ABX__PACKED_TAG
               ? inflate_rest(&stream, &file, size, out, error)
               : fail_damaged(error);
  inflateEnd(&stream);
  return rc;
}

/* The bits of `present` say which of a number's bytes follow, the lowest first. */
static size_t take_sparse_number(abx__cur *delta, unsigned present) {
  size_t number = 0;
  for (unsigned shift = 0; present; present >>= 1, shift += 8)
    if (present & 1) number |= (size_t)abx__cur_u8(delta) << shift;
  return number;
}

/* An instruction gives bytes of its own, or a part of the base. */
static abx__cur take_instruction(abx__cur *delta, abx__cur base) {
  uint8_t code = abx__cur_u8(delta);
  if (!(code & MORE)) return abx__cur_sub(delta, code ? code : SIZE_MAX);
  abx__cur_take(&base, take_sparse_number(delta, code & 15U));
  size_t len = take_sparse_number(delta, code >> 4 & 7U);
  return abx__cur_sub(&base, len ? len : LONGEST_COPY);
}

int abx__unpack_delta(abx__cur base, abx__cur delta, abx__buf *out, abx__error *error) {
  uint8_t *room = NULL;
  uint64_t base_size = take_size(&delta, 0), size = take_size(&delta, 0);
  if (delta.bad || base_size != base.left) return fail_damaged(error);
  ABX__TRY(make_room(out, size, &room, error));
  size_t done = 0;
  while (delta.left) {
    abx__cur part = take_instruction(&delta, base);
    if (part.bad || delta.bad || part.left > size - done) return fail_damaged(error);
    memcpy(room + done, part.at, part.left);
    done += part.left;
  }
  if (done != size) return fail_damaged(error);
  abx__buf_commit(out, done);
  return 0;
}
