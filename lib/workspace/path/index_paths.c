/* Parses a git index. The format is that of gitformat-index(5). A file does not say how long its
 * ids are, but only one length lets its entries and extensions end at its checksum. */
#include "workspace/path/index_paths.h"

#include "core/text.h"

enum {
  SHA1_SIZE = 20,
  STAT_SIZE = 40,
  EXTENDED = 0x4000,
  NAME_LENGTH = 0x0fff,
  ALIGNMENT = 8,
  COMPRESSED_VERSION = 4,
  WORD_BITS = 64,
};

static size_t read_varint(abx__cur *from) {
  uint8_t byte = abx__cur_u8(from);
  size_t number = byte & 0x7f;
  while (byte & 0x80 && number < ABX__INDEX_MAX) {
    byte = abx__cur_u8(from);
    number = (number + 1) << 7 | (byte & 0x7f);
  }
  return number;
}

bool abx__index_next(const abx__index *index, abx__cur *from, abx__index_record *last) {
  size_t start = from->left;
  last->stat = abx__cur_sub(from, STAT_SIZE);
  last->id = abx__cur_take(from, index->id_size);
  last->flags = abx__cur_u16(from);
  last->extended_flags = last->flags & EXTENDED ? abx__cur_u16(from) : 0;
  size_t dropped = index->version == COMPRESSED_VERSION ? read_varint(from) : last->len;
  const uint8_t *end = from->bad ? NULL : memchr(from->at, '\0', from->left);
  if (!end || dropped > last->len) return false;
  last->kept = last->len - dropped;
  last->len = last->kept + (size_t)(end - from->at);
  last->rest = (const char *)abx__cur_take(from, last->len - last->kept + 1);
  if (index->version != COMPRESSED_VERSION)
    abx__cur_take(from, (ALIGNMENT - (start - from->left) % ALIGNMENT) % ALIGNMENT);
  return !from->bad && (last->flags & NAME_LENGTH) == ABX__MIN(last->len, (size_t)NAME_LENGTH);
}

static abx__cur take_bitmap(abx__cur *from) {
  abx__cur_u32(from); /* its length in bits */
  abx__cur words = abx__cur_sub(from, abx__cur_u32(from) * sizeof(uint64_t));
  abx__cur_u32(from); /* where its last header is */
  return words;
}

static void read_link(abx__index *index, abx__cur link) {
  static const uint8_t none[ABX__INDEX_MAX_ID];
  const uint8_t *id = abx__cur_take(&link, index->id_size);
  if (!id || memcmp(id, none, index->id_size) == 0) return;
  abx__hex(index->shared, id, index->id_size);
  index->deleted = take_bitmap(&link);
  index->replaced = take_bitmap(&link);
}

static bool parse_with(abx__cur file, size_t id_size, abx__index *out) {
  *out = (abx__index){.id_size = id_size};
  const uint8_t *signature = abx__cur_take(&file, 4);
  out->version = abx__cur_u32(&file);
  out->count = abx__cur_u32(&file);
  out->entries = file;
  if (file.bad || memcmp(signature, "DIRC", 4) != 0 || out->version < 2 ||
      out->version > COMPRESSED_VERSION)
    return false;
  abx__index_record last = {0};
  for (uint32_t i = 0; i < out->count; i++)
    if (!abx__index_next(out, &file, &last)) return false;
  while (!file.bad && file.left > id_size) {
    signature = abx__cur_take(&file, 4);
    abx__cur extension = abx__cur_sub(&file, abx__cur_u32(&file));
    if (file.bad) return false;
    if (memcmp(signature, "link", 4) == 0)
      read_link(out, extension);
    else if (memcmp(signature, "REUC", 4) == 0)
      out->resolve_undo = extension;
    else if ((*signature < 'A' || *signature > 'Z') && memcmp(signature, "sdir", 4) != 0)
      out->has_unknown_extension = true;
  }
  return !file.bad && file.left == id_size;
}

bool abx__index_parse(abx__cur file, abx__index *out) {
  return parse_with(file, SHA1_SIZE, out) || parse_with(file, ABX__INDEX_MAX_ID, out);
}

static uint64_t next_word(abx__bitmap *bits) {
  while (!bits->run && !bits->literals && bits->words.left && !bits->words.bad) {
    uint64_t header = abx__cur_u64(&bits->words);
    bits->run_word = header & 1 ? UINT64_MAX : 0;
    bits->run = header >> 1 & UINT32_MAX;
    bits->literals = header >> 33;
  }
  if (bits->run) {
    bits->run--;
    return bits->run_word;
  }
  if (!bits->literals) return 0;
  bits->literals--;
  return abx__cur_u64(&bits->words);
}

bool abx__bitmap_next(abx__bitmap *bits) {
  uint64_t bit = bits->position++ % WORD_BITS;
  if (bit == 0) bits->word = next_word(bits);
  return bits->word >> bit & 1;
}

void abx__index_paths(const abx__index *index, abx__cur deleted, abx__buf *out) {
  abx__cur entries = index->entries;
  abx__bitmap bits = {.words = deleted};
  abx__buf path = {0};
  abx__index_record last = {0};
  for (uint32_t i = 0; i < index->count && !out->bad && abx__index_next(index, &entries, &last);
       i++) {
    bool is_deleted = abx__bitmap_next(&bits);
    path.len = last.kept;
    abx__buf_add(&path, last.rest, last.len - last.kept);
    out->bad |= path.bad;
    /* An entry with no path replaces an entry of the shared index, and keeps that entry's path. */
    if (last.len && !is_deleted) abx__buf_add(out, path.data, path.len + 1);
  }
  abx__buf_free(&path);
}
