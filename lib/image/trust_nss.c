/* Writes an NSS trust store. NSS, and so Chromium, reads a user's roots from two SQLite files. Each
 * here is one table that fits in one page, so it is written directly: see "Database File Format" in
 * SQLite's documentation. A column is a PKCS #11 attribute, named by its number. */
#include <mbedtls/md.h>
#include <stdio.h>

#include "image/trust.h"

enum { PAGE_SIZE = 32768, FILE_HEADER_SIZE = 100, PAGE_HEADER_SIZE = 8, MAX_ROWS = 64 };

static const char columns[] =
    "id, a0, a1, a2, a3, a10, a11, a12, a80, a81, a82, a83, a84, a85, a86, a87, a88, a89, a8a, "
    "a8b, a90, a100, a101, a102, a103, a104, a105, a106, a107, a108, a109, a10a, a10b, a10c, a110, "
    "a111, a120, a121, a122, a123, a124, a125, a126, a127, a128, a129, a130, a131, a132, a133, "
    "a134, a160, a161, a162, a163, a164, a165, a166, a170, a180, a181, a200, a201, a202, a210, "
    "a300, a301, a302, a400, a401, a402, a403, a404, a405, a406, a480, a481, a482, a500, a501, "
    "a502, a503, a40000211, a40000212, a80000001, ace534351, ace534352, ace534353, ace534354, "
    "ace534355, ace534356, ace534357, ace534358, ace534364, ace534365, ace534366, ace534367, "
    "ace534368, ace534369, ace534373, ace534374, ace536351, ace536352, ace536353, ace536354, "
    "ace536355, ace536356, ace536357, ace536358, ace536359, ace53635a, ace53635b, ace53635c, "
    "ace53635d, ace53635e, ace53635f, ace536360, ace5363b4, ace5363b5, ad5a0db00";

typedef struct attribute {
  const char *column;
  const void *data;
  size_t len;
} attribute;

typedef struct row {
  abx__buf types, values;
} row;

enum { TYPE_NULL = 0, TYPE_BYTE = 1, TYPE_BLOB = 12, TYPE_TEXT = 13 };

static void add_varint(abx__buf *out, size_t number) {
  out->bad |= number >= 1 << 14;
  if (number >= 128) abx__buf_u8(out, (uint8_t)(0x80 | number >> 7));
  abx__buf_u8(out, number & 0x7f);
}

static void add_field(row *out, size_t type, const void *data, size_t len) {
  add_varint(&out->types, type >= TYPE_BLOB ? type + 2 * len : type);
  abx__buf_add(&out->values, data, len);
}

/* Takes the row. */
static abx__buf cell_of(row *fields, size_t row_number) {
  abx__buf cell = {.bad = fields->types.bad || fields->values.bad};
  size_t header = fields->types.len + (fields->types.len < 127 ? 1 : 2);
  add_varint(&cell, header + fields->values.len);
  add_varint(&cell, row_number);
  add_varint(&cell, header);
  abx__buf_add(&cell, fields->types.data, fields->types.len);
  abx__buf_add(&cell, fields->values.data, fields->values.len);
  abx__buf_free(&fields->types);
  abx__buf_free(&fields->values);
  return cell;
}

static abx__buf object_cell(uint8_t id, const attribute *attributes, size_t count) {
  row fields = {0};
  add_field(&fields, TYPE_BYTE, &id, 1);
  for (const char *space = strchr(columns, ' '); space; space = strchr(space + 1, ' ')) {
    const char *name = space + 1;
    size_t len = strcspn(name, ",");
    attribute found = {.data = ""};
    for (size_t i = 0; i < count; i++)
      if (strlen(attributes[i].column) == len && memcmp(attributes[i].column, name, len) == 0)
        found = attributes[i];
    add_field(&fields, found.column ? TYPE_BLOB : TYPE_NULL, found.data, found.len);
  }
  return cell_of(&fields, id);
}

static void pad_to(abx__buf *out, size_t len) {
  size_t gap = out->bad ? 0 : len - out->len;
  uint8_t *room = abx__buf_reserve(out, gap);
  if (!room) return;
  memset(room, 0, gap);
  abx__buf_commit(out, gap);
}

/* Fills the rest of the current page with a table's only leaf. Takes the cells. */
static void add_leaf(abx__buf *file, abx__buf *cells, size_t count) {
  size_t page = file->len - file->len % PAGE_SIZE, content = 0;
  for (size_t i = 0; i < count; i++) content += cells[i].len, file->bad |= cells[i].bad;
  file->bad |= file->len - page + PAGE_HEADER_SIZE + 2 * count + content > PAGE_SIZE;
  size_t start = PAGE_SIZE - content;
  abx__buf_add(file, "\x0d\0", 3); /* a leaf of a table, with no free block */
  abx__buf_u16(file, (uint16_t)count);
  abx__buf_u16(file, (uint16_t)start);
  abx__buf_u8(file, 0);
  for (size_t i = 0, at = start; i < count; at += cells[i++].len) abx__buf_u16(file, (uint16_t)at);
  pad_to(file, page + start);
  for (size_t i = 0; i < count; i++) {
    abx__buf_add(file, cells[i].data, cells[i].len);
    abx__buf_free(&cells[i]);
  }
}

static void add_database(abx__buf *file, const char *table, abx__buf *cells, size_t count) {
  /* Changes, pages, free list (two words), schema cookie and format, two unused words, UTF-8. */
  static const uint32_t words[] = {1, 2, 0, 0, 1, 4, 0, 0, 1};
  abx__buf_add(file, "SQLite format 3", 16);
  abx__buf_u16(file, PAGE_SIZE);
  abx__buf_add(file, "\x01\x01\x00\x40\x20\x20", 6);
  for (size_t i = 0; i < ABX__COUNT(words); i++) abx__buf_u32(file, words[i]);
  pad_to(file, FILE_HEADER_SIZE);

  char statement[sizeof columns + 64];
  snprintf(statement, sizeof statement, "CREATE TABLE %s (%s)", table, columns);
  row schema = {0};
  add_field(&schema, TYPE_TEXT, "table", 5);
  add_field(&schema, TYPE_TEXT, table, strlen(table));
  add_field(&schema, TYPE_TEXT, table, strlen(table));
  add_field(&schema, TYPE_BYTE, "\x02", 1); /* its page */
  add_field(&schema, TYPE_TEXT, statement, strlen(statement));
  abx__buf schema_cell = cell_of(&schema, 1);
  add_leaf(file, &schema_cell, 1);
  add_leaf(file, cells, count);
}

/* A root is two objects: the certificate, and what it is trusted for. */
static bool root_cells(abx__buf cells[2], uint8_t id, const mbedtls_x509_crt *ca) {
  static const char delegator[] = "\xce\x53\x43\x52", must_verify[] = "\xce\x53\x43\x53";
  uint8_t sha1[20], md5[16], serial[2 + 127] = {MBEDTLS_ASN1_INTEGER, (uint8_t)ca->serial.len};
  if (ca->serial.len > 127 ||
      mbedtls_md(mbedtls_md_info_from_type(MBEDTLS_MD_SHA1), ca->raw.p, ca->raw.len, sha1) ||
      mbedtls_md(mbedtls_md_info_from_type(MBEDTLS_MD_MD5), ca->raw.p, ca->raw.len, md5))
    return false;
  memcpy(serial + 2, ca->serial.p, ca->serial.len);
  char name[16] = "agentbox";
  if (id > 1) snprintf(name, sizeof name, "agentbox-%d", id / 2);

  // clang-format off
  const attribute token = {"a1", "\1", 1}, public = {"a2", "", 1}, modifiable = {"a170", "\1", 1},
                  label = {"a3", name, strlen(name)},
                  issuer = {"a81", ca->issuer_raw.p, ca->issuer_raw.len},
                  number = {"a82", serial, 2 + ca->serial.len};
  const attribute certificate[] = {
      {"a0", "\0\0\0\1", 4}, token, public, label, modifiable, issuer, number,
      {"a11", ca->raw.p, ca->raw.len}, {"a80", "\0\0\0", 4},
      {"a101", ca->subject_raw.p, ca->subject_raw.len}, {"a102", sha1, sizeof sha1}};
  const attribute trust[] = {
      {"a0", "\xce\x53\x43\x53", 4}, token, public, label, modifiable, issuer, number,
      {"ace536358", delegator, 4}, /* for servers, and not for clients, code or mail */
      {"ace536359", must_verify, 4}, {"ace53635a", must_verify, 4}, {"ace53635b", must_verify, 4},
      {"ace536360", "", 1}, {"ace5363b4", sha1, sizeof sha1}, {"ace5363b5", md5, sizeof md5}};
  // clang-format on
  cells[0] = object_cell(id, certificate, ABX__COUNT(certificate));
  cells[1] = object_cell(id + 1, trust, ABX__COUNT(trust));
  return true;
}

void abx__trust_nss_store(abx__buf *certificates, abx__buf *keys, const mbedtls_x509_crt *roots) {
  abx__buf cells[MAX_ROWS];
  size_t count = 0, used = PAGE_HEADER_SIZE;
  for (const mbedtls_x509_crt *ca = roots; ca && count < MAX_ROWS; ca = ca->next) {
    abx__buf *pair = cells + count;
    if (!root_cells(pair, (uint8_t)(count + 1), ca)) continue;
    size_t size = 4 + pair[0].len + pair[1].len;
    if (used + size <= PAGE_SIZE && !pair[0].bad && !pair[1].bad) {
      used += size;
      count += 2;
    } else {
      abx__buf_free(&pair[0]);
      abx__buf_free(&pair[1]);
    }
  }
  add_database(certificates, "nssPublic", cells, count);
  add_database(keys, "nssPrivate", NULL, 0);
}
