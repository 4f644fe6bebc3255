/* The format is that of gitformat-index(5). A file does not say how long its ids are, but only one
 * length lets its entries and extensions end at its checksum. */
#include "files/index_paths.h"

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

/* An entry's path is the first `kept` bytes of the one before, and then `rest`. */
typedef struct entry {
  size_t kept, len;
  const char *rest;
} entry;

static size_t read_varint(abx__cur *from) {
  uint8_t byte = abx__cur_u8(from);
  size_t number = byte & 0x7f;
  while (byte & 0x80 && number < ABX__INDEX_MAX) {
    byte = abx__cur_u8(from);
    number = (number + 1) << 7 | (byte & 0x7f);
  }
  return number;
}

/* `last` is the entry before, and becomes this one. */
static bool read_entry(const abx__index *index, abx__cur *from, entry *last) {
  size_t start = from->left;
  abx__cur_take(from, STAT_SIZE + index->id_size);
  uint16_t flags = abx__cur_u16(from);
  if (flags & EXTENDED) abx__cur_u16(from);
  size_t dropped = index->version == COMPRESSED_VERSION ? read_varint(from) : last->len;
  const uint8_t *end = from->bad ? NULL : memchr(from->at, '\0', from->left);
  if (!end || dropped > last->len) return false;
  last->kept = last->len - dropped;
  last->len = last->kept + (size_t)(end - from->at);
  last->rest = (const char *)abx__cur_take(from, last->len - last->kept + 1);
  if (index->version != COMPRESSED_VERSION)
    abx__cur_take(from, (ALIGNMENT - (start - from->left) % ALIGNMENT) % ALIGNMENT);
  return !from->bad && (flags & NAME_LENGTH) == ABX__MIN(last->len, (size_t)NAME_LENGTH);
}

static void read_link(abx__index *index, abx__cur link) {
  static const uint8_t none[ABX__INDEX_MAX_ID];
  const uint8_t *id = abx__cur_take(&link, index->id_size);
  if (!id || memcmp(id, none, index->id_size) == 0) return;
  abx__hex(index->shared, id, index->id_size);
  abx__cur_u32(&link); /* its length in bits */
  size_t words = abx__cur_u32(&link);
  index->deleted = abx__cur_sub(&link, words * sizeof(uint64_t));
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
  entry last = {0};
  for (uint32_t i = 0; i < out->count; i++)
    if (!read_entry(out, &file, &last)) return false;
  while (!file.bad && file.left > id_size) {
    signature = abx__cur_take(&file, 4);
    abx__cur extension = abx__cur_sub(&file, abx__cur_u32(&file));
    if (!file.bad && memcmp(signature, "link", 4) == 0) read_link(out, extension);
  }
  return !file.bad && file.left == id_size;
}

bool abx__index_parse(abx__cur file, abx__index *out) {
  return parse_with(file, SHA1_SIZE, out) || parse_with(file, ABX__INDEX_MAX_ID, out);
}

/* An EWAH bitmap is a series of headers, each for a run of equal words and then literal ones. */
typedef struct bitmap {
  abx__cur words;
  uint64_t run, literals, run_word;
} bitmap;

static uint64_t next_word(bitmap *bits) {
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

void abx__index_paths(const abx__index *index, abx__cur deleted, abx__buf *out) {
  abx__cur entries = index->entries;
  bitmap bits = {.words = deleted};
  abx__buf path = {0};
  entry last = {0};
  uint64_t word = 0;
  for (uint32_t i = 0; i < index->count && !out->bad && read_entry(index, &entries, &last); i++) {
    if (i % WORD_BITS == 0) word = next_word(&bits);
    path.len = last.kept;
    abx__buf_add(&path, last.rest, last.len - last.kept);
    out->bad |= path.bad;
    /* An entry with no path replaces one of the shared index, and keeps that one's. */
    if (last.len && !(word >> i % WORD_BITS & 1)) abx__buf_add(out, path.data, path.len + 1);
  }
  abx__buf_free(&path);
}
