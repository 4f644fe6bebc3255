/* Makes a request's canonical form, and signs that. */
#include "secrets/aws/sigv4.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/ascii.h"
#include "core/encode.h"
#include "core/hash.h"
#include "core/text.h"

enum { BLOCK_SIZE = 64, DATE_LEN = 8 };

bool abx__sigv4_is_s3(const char *service) {
  return !strcmp(service, "s3") || !strcmp(service, "s3express") ||
         abx__starts_with(service, "s3-");
}

static void encode_byte(abx__buf *out, uint8_t byte) {
  static const char digits[] = "0123456789ABCDEF";
  if (abx__ascii_alnum(byte) || (byte && strchr("-._~", byte)))
    abx__buf_u8(out, byte);
  else
    abx__buf_add(out, (char[]){'%', digits[byte >> 4], digits[byte & 15]}, 3);
}

static uint8_t decode_byte(abx__cur *text) {
  uint8_t byte = abx__cur_u8(text), escaped;
  if (byte != '%' || text->left < 2 || !abx__unhex(&escaped, (const char *)text->at, 1))
    return byte == '+' ? ' ' : byte;
  abx__cur_take(text, 2);
  return escaped;
}

void abx__sigv4_decode(abx__buf *out, abx__cur text) {
  abx__buf_text(out, "");
  while (text.left > 0) abx__buf_u8(out, decode_byte(&text));
}

void abx__sigv4_respell(abx__buf *out, abx__cur text) {
  while (text.left > 0) encode_byte(out, decode_byte(&text));
}

/* Takes what comes before the separator, and the separator too. */
static abx__cur take_until(abx__cur *text, char separator) {
  const uint8_t *end = memchr(text->at, separator, text->left);
  abx__cur part = abx__cur_sub(text, end ? (size_t)(end - text->at) : text->left);
  if (end) abx__cur_take(text, 1);
  return part;
}

bool abx__sigv4_next_parameter(abx__cur *rest, abx__cur *name, abx__cur *value) {
  do {
    if (rest->left == 0) return false;
    *value = take_until(rest, '&');
  } while (value->left == 0);
  *name = take_until(value, '=');
  return true;
}

/* S3 signs the path as it is. The others drop empty segments, and escape it a second time. */
static void add_path(const abx__sigv4_request *request, abx__buf *out) {
  if (abx__sigv4_is_s3(request->service)) {
    abx__buf_text(out, request->path);
    return;
  }
  for (const char *c = request->path; *c; c++) {
    if (*c != '/')
      encode_byte(out, (uint8_t)*c);
    else if (c[1] != '/')
      abx__buf_u8(out, '/');
  }
}

/* Each is a name and then a value, which both end in a NUL. */
static int compare_parameters(const void *first, const void *second) {
  const char *a = *(const char *const *)first, *b = *(const char *const *)second;
  int order = strcmp(a, b);
  return order ? order : strcmp(a + strlen(a) + 1, b + strlen(b) + 1);
}

static void add_query(const char *query, abx__buf *out) {
  abx__buf all = {0};
  size_t count = 0;
  abx__cur rest = abx__cur_of(query, query ? strlen(query) : 0), name, value;
  for (; abx__sigv4_next_parameter(&rest, &name, &value); count++) {
    abx__sigv4_respell(&all, name);
    abx__buf_u8(&all, 0);
    abx__sigv4_respell(&all, value);
    abx__buf_u8(&all, 0);
  }
  const char **sorted = count && !all.bad ? calloc(count, sizeof *sorted) : NULL;
  if (count && !sorted) out->bad = true;
  const char *at = (const char *)all.data;
  for (size_t i = 0; sorted && i < count; i++) {
    sorted[i] = at;
    at += strlen(at) + 1;
    at += strlen(at) + 1;
  }
  if (sorted) qsort((void *)sorted, count, sizeof *sorted, compare_parameters);
  for (size_t i = 0; sorted && i < count; i++)
    abx__buf_printf(out, "%s%s=%s", i ? "&" : "", sorted[i], sorted[i] + strlen(sorted[i]) + 1);
  free((void *)sorted);
  abx__buf_free(&all);
}

/* Fields of one name stay in their order. */
static int compare_fields(const void *first, const void *second) {
  const abx__header *a = *(const abx__header *const *)first;
  const abx__header *b = *(const abx__header *const *)second;
  for (size_t i = 0; a->name[i] || b->name[i]; i++) {
    int order = abx__ascii_lower(a->name[i]) - abx__ascii_lower(b->name[i]);
    if (order) return order;
  }
  return (a > b) - (a < b);
}

static void add_name(const abx__header *field, abx__buf *out) {
  uint8_t *room = abx__buf_reserve(out, field->name_len);
  if (!room) return;
  for (size_t i = 0; i < field->name_len; i++) room[i] = (uint8_t)abx__ascii_lower(field->name[i]);
  abx__buf_commit(out, field->name_len);
}

/* Its words, with one space between them. */
static void add_value(const char *value, abx__buf *out) {
  for (value += strspn(value, " \t"); *value;) {
    size_t len = strcspn(value, " \t");
    abx__buf_add(out, value, len);
    value += len + strspn(value + len, " \t");
    if (*value) abx__buf_u8(out, ' ');
  }
}

static void add_fields(const abx__sigv4_request *request, abx__buf *out, abx__buf *names) {
  const abx__header *sorted[ABX__MAX_HEADERS + 1];
  size_t count = ABX__MIN(request->field_count, ABX__COUNT(sorted));
  if (count < request->field_count) out->bad = true;
  for (size_t i = 0; i < count; i++) sorted[i] = &request->fields[i];
  qsort((void *)sorted, count, sizeof(const abx__header *), compare_fields);
  for (size_t i = 0; i < count; i++) {
    if (i > 0 && abx__ascii_same(sorted[i]->name, sorted[i - 1]->name)) {
      abx__buf_u8(out, ',');
    } else {
      if (i > 0) abx__buf_u8(names, ';');
      add_name(sorted[i], names);
      abx__buf_u8(out, '\n');
      add_name(sorted[i], out);
      abx__buf_u8(out, ':');
    }
    add_value(sorted[i]->value, out);
  }
}

/* RFC 2104. OpenSSL's own would load its providers, and look one up for each call. `out` may be
 * the key. */
static void hmac(abx__cur key, const void *data, size_t len, uint8_t out[ABX__HASH_SIZE]) {
  uint8_t pad[BLOCK_SIZE] = {0};
  abx__hash hash;
  if (key.left > BLOCK_SIZE) {
    abx__hash_start(&hash);
    abx__hash_add(&hash, key.at, key.left);
    abx__hash_finish(&hash, pad);
  } else {
    memcpy(pad, key.at, key.left);
  }
  for (int outer = 0; outer < 2; outer++) {
    for (size_t i = 0; i < BLOCK_SIZE; i++) pad[i] ^= outer ? 0x36 ^ 0x5c : 0x36;
    abx__hash_start(&hash);
    abx__hash_add(&hash, pad, BLOCK_SIZE);
    abx__hash_add(&hash, outer ? out : data, outer ? ABX__HASH_SIZE : len);
    abx__hash_finish(&hash, out);
  }
  explicit_bzero(pad, sizeof pad);
}

static bool derive_key(abx__cur secret_key, const char *scope, abx__sigv4_cache *cache) {
  abx__buf first = {0};
  abx__buf_text(&first, "AWS4");
  abx__buf_add(&first, secret_key.at, secret_key.left);
  bool made = !first.bad;
  abx__cur key = abx__cur_of(first.data, first.len);
  for (abx__cur rest = abx__cur_of(scope, strlen(scope)); rest.left > 0;) {
    abx__cur part = take_until(&rest, '/');
    hmac(key, part.at, part.left, cache->key);
    key = abx__cur_of(cache->key, sizeof cache->key);
  }
  snprintf(cache->scope, sizeof cache->scope, "%s", made ? scope : "");
  abx__wipe_buf(&first);
  return made;
}

void abx__sigv4_sign(const abx__sigv4_request *request, abx__cur key_id, abx__cur secret_key,
                     abx__sigv4_cache *cache, abx__buf *out) {
  char scope[sizeof cache->scope], hex[ABX__HASH_HEX_SIZE];
  int len = snprintf(scope, sizeof scope, "%.*s/%s/%s/aws4_request", DATE_LEN, request->time,
                     request->region, request->service);
  if ((size_t)len >= sizeof scope ||
      (strcmp(scope, cache->scope) != 0 && !derive_key(secret_key, scope, cache)))
    out->bad = true;

  abx__buf text = {0}, names = {0};
  abx__buf_text(&names, "");
  abx__buf_text(&text, request->method);
  abx__buf_u8(&text, '\n');
  add_path(request, &text);
  abx__buf_u8(&text, '\n');
  add_query(request->query, &text);
  add_fields(request, &text, &names);
  abx__buf_text(&text, "\n\n");
  abx__buf_add(&text, names.data, names.len);
  abx__buf_u8(&text, '\n');
  abx__buf_text(&text, request->payload_hash);
  if (text.bad || names.bad) out->bad = true;
  abx__hash_hex(text.data, text.len, hex);
  abx__wipe_buf(&text);

  char to_sign[sizeof scope + 128];
  snprintf(to_sign, sizeof to_sign, "AWS4-HMAC-SHA256\n%.16s\n%s\n%s", request->time, scope, hex);
  uint8_t signature[ABX__HASH_SIZE];
  hmac(abx__cur_of(cache->key, sizeof cache->key), to_sign, strlen(to_sign), signature);
  abx__hex(hex, signature, sizeof signature);
  if (!out->bad)
    abx__buf_printf(out, "AWS4-HMAC-SHA256 Credential=%.*s/%s, SignedHeaders=%s, Signature=%s",
                    (int)key_id.left, key_id.at, scope, names.data, hex);
  abx__buf_free(&names);
}
