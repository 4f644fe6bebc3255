/* Reads, writes and queries JSON values whose strings may hold any bytes. */
#include "core/json.h"

#include <errno.h>
#include <stdlib.h>

#include "core/fs.h"
#include "core/text.h"

static const char bytes_key[] = "$bytes";

json_t *abx__json_text(const char *text) { return text ? json_string_nocheck(text) : json_null(); }

json_t *abx__json_bytes(const void *data, size_t len) {
  return json_stringn_nocheck(len ? data : "", len);
}

static const char *plain_string(const json_t *json) {
  const char *text = json_string_value(json);
  return text && strlen(text) == json_string_length(json) ? text : NULL;
}

const char *abx__json_string(const json_t *map, const char *key) {
  return plain_string(json_object_get(map, key));
}

const char *abx__json_string_or_empty(const json_t *map, const char *key) {
  const char *text = abx__json_string(map, key);
  return text ? text : "";
}

void abx__json_set_text(json_t *map, const char *key, const char *text) {
  if (text && *text) json_object_set_new(map, key, abx__json_text(text));
}

void abx__json_set_number(json_t *map, const char *key, uint64_t number) {
  json_object_set_new(map, key, json_integer((json_int_t)number));
}

bool abx__json_contains(const json_t *list, const json_t *value) {
  for (size_t i = 0; i < json_array_size(list); i++)
    if (json_equal(json_array_get(list, i), value)) return true;
  return false;
}

int64_t abx__json_int(const json_t *map, const char *key, int64_t otherwise) {
  json_t *number = json_object_get(map, key);
  return json_is_integer(number) ? json_integer_value(number) : otherwise;
}

bool abx__json_bool(const json_t *map, const char *key) {
  return json_is_true(json_object_get(map, key));
}

/* jansson's writer refuses bytes that are not UTF-8, and leaves in what a terminal acts on. */
static void dump_string(abx__buf *out, const char *text, size_t len) {
  abx__buf_u8(out, '"');
  size_t plain_from = 0;
  for (size_t at = 0; at < len;) {
    uint32_t point = 0xfffd;
    size_t width = abx__utf8_decode((const uint8_t *)text + at, len - at, &point);
    if (width && point != '"' && point != '\\' && !abx__is_invisible(point)) {
      at += width;
      continue;
    }
    abx__buf_add(out, text + plain_from, at - plain_from);
    if (point == '"' || point == '\\' || point == '\n')
      abx__buf_printf(out, "\\%c", point == '\n' ? 'n' : (int)point);
    else if (point > 0xffff)
      abx__buf_printf(out, "\\u%04x\\u%04x", 0xd7c0 + (point >> 10), 0xdc00 + (point & 0x3ff));
    else
      abx__buf_printf(out, "\\u%04x", point);
    plain_from = at += width ? width : 1;
  }
  abx__buf_add(out, text + plain_from, len - plain_from);
  abx__buf_u8(out, '"');
}

static void dump_bytes(abx__buf *out, const char *data, size_t len) {
  abx__buf_printf(out, "{\"%s\":\"", bytes_key);
  char *room = (char *)abx__buf_reserve(out, 2 * len);
  if (room) abx__hex(room, data, len);
  abx__buf_commit(out, 2 * len);
  abx__buf_text(out, "\"}");
}

static void dump_map(abx__buf *out, json_t *map, bool lossless) {
  const char *key, *separator = "";
  json_t *item;
  abx__buf_u8(out, '{');
  json_object_foreach(map, key, item) {
    abx__buf_text(out, separator);
    dump_string(out, key, strlen(key));
    abx__buf_u8(out, ':');
    abx__json_dump(out, item, lossless);
    separator = ",";
  }
  /* A real map must not read back as bytes. */
  if (lossless && json_object_size(map) == 1 && json_object_get(map, bytes_key)) out->bad = true;
  abx__buf_u8(out, '}');
}

void abx__json_dump(abx__buf *out, const json_t *json, bool lossless) {
  if (json_is_object(json)) {
    dump_map(out, (json_t *)json, lossless);
  } else if (json_is_array(json)) {
    abx__buf_u8(out, '[');
    for (size_t i = 0; i < json_array_size(json); i++) {
      if (i) abx__buf_u8(out, ',');
      abx__json_dump(out, json_array_get(json, i), lossless);
    }
    abx__buf_u8(out, ']');
  } else if (json_is_string(json)) {
    const char *text = json_string_value(json);
    size_t len = json_string_length(json);
    (lossless && !abx__utf8_valid(text, len) ? dump_bytes : dump_string)(out, text, len);
  } else {
    char scalar[64];
    size_t len = json_dumpb(json ? json : json_null(), scalar, sizeof scalar, JSON_ENCODE_ANY);
    if (len == 0 || len > sizeof scalar) out->bad = true;
    abx__buf_add(out, scalar, len);
  }
}

static json_t *bytes_from_hex(const char *hex) {
  size_t len = strlen(hex) / 2;
  if (hex[2 * len]) return NULL;
  uint8_t *data = malloc(len + 1);
  json_t *bytes = data && abx__unhex(data, hex, len) ? abx__json_bytes(data, len) : NULL;
  free(data);
  return bytes;
}

/* A new reference to `json` with each {"$bytes": HEX} replaced, or NULL. */
static json_t *restore_bytes(json_t *json) {
  const char *hex = json_object_size(json) == 1 ? abx__json_string(json, bytes_key) : NULL;
  if (hex) return bytes_from_hex(hex);
  for (size_t i = 0; i < json_array_size(json); i++) {
    if (json_array_set_new(json, i, restore_bytes(json_array_get(json, i))) < 0) return NULL;
  }
  for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at)) {
    if (json_object_iter_set_new(json, at, restore_bytes(json_object_iter_value(at))) < 0)
      return NULL;
  }
  return json_incref(json);
}

static json_t *parse(const void *text, size_t len, size_t flags, abx__error *error) {
  json_error_t why;
  errno = 0; /* jansson reports most failed allocations as errors of syntax */
  json_t *parsed = json_loadb(len ? text : "", len, flags | JSON_DECODE_ANY | JSON_ALLOW_NUL, &why);
  json_t *json = parsed ? restore_bytes(parsed) : NULL;
  if (!json && errno == ENOMEM)
    abx__fail_memory(error);
  else if (!parsed)
    abx__fail(error, ABX_EPROTO, "malformed JSON at line %d: %s", why.line, ABX__SHOWN(why.text));
  else if (!json)
    abx__fail(error, ABX_EPROTO, "malformed %s in JSON", bytes_key);
  json_decref(parsed);
  return json;
}

json_t *abx__json_parse(const void *text, size_t len, abx__error *error) {
  return parse(text, len, 0, error);
}

json_t *abx__json_parse_strictly(const void *text, size_t len, abx__error *error) {
  return parse(text, len, JSON_REJECT_DUPLICATES, error);
}

int abx__json_save(const char *path, json_t *map, int version, bool durable, abx__error *error) {
  abx__buf text = {.bad = json_object_set_new(map, "version", json_integer(version)) < 0};
  abx__json_dump(&text, map, true);
  abx__buf_u8(&text, '\n');
  int rc = text.bad ? abx__fail_memory(error)
                    : abx__write_file(path, text.data, text.len, durable, error);
  abx__buf_free(&text);
  return rc;
}

int abx__json_load(const char *path, int newest_version, json_t **out, abx__error *error) {
  abx__buf text = {0};
  int rc = abx__read_file(path, &text, error);
  abx__error why = {0};
  json_t *map = rc < 0 ? NULL : abx__json_parse(text.data, text.len, &why);
  abx__buf_free(&text);
  if (why.code == ABX_ENOMEM) rc = abx__fail_memory(error);
  int64_t version = abx__json_int(map, "version", 0);
  if (rc == 0 && version < 1) rc = abx__fail(error, ABX_EPROTO, "%s is damaged", ABX__SHOWN(path));
  if (rc == 0 && version > newest_version)
    rc = abx__fail(error, ABX_ENOTSUP, "%s was written by a newer agentbox", ABX__SHOWN(path));
  if (rc < 0) json_decref(map);
  *out = rc < 0 ? NULL : map;
  return rc;
}

static bool is_string_list(const json_t *json) {
  for (size_t i = 0; i < json_array_size(json); i++) {
    if (!plain_string(json_array_get(json, i))) return false;
  }
  return json_is_array(json);
}

/* NULL if it fits, else what was wanted. Lua cannot tell an empty list from an empty map. */
static const char *misfit(const json_t *json, const char *type) {
  bool empty = json_is_object(json) ? !json_object_size(json)
                                    : json_is_array(json) && !json_array_size(json);
  if (abx__starts_with(type, "bool")) return json_is_boolean(json) ? NULL : "true or false";
  if (abx__starts_with(type, "int")) return json_is_integer(json) ? NULL : "a whole number";
  if (abx__starts_with(type, "string")) return plain_string(json) ? NULL : "a string without NUL";
  if (abx__starts_with(type, "bytes")) return json_is_string(json) ? NULL : "a string";
  if (abx__starts_with(type, "list"))
    return empty || is_string_list(json) ? NULL : "a list of strings without NUL";
  if (abx__starts_with(type, "array")) return empty || json_is_array(json) ? NULL : "a list";
  if (abx__starts_with(type, "map")) return empty || json_is_object(json) ? NULL : "a map";
  return NULL;
}

void abx__shape_parse(const char *shape, abx__shape *out) {
  char *rest = out->words;
  *(char *)mempcpy(rest, shape ? shape : "", shape ? strnlen(shape, sizeof out->words - 1) : 0) = 0;
  for (out->count = 0; rest && *rest && out->count < ABX__COUNT(out->names); out->count++) {
    out->names[out->count] = strsep(&rest, ":");
    out->types[out->count] = rest ? strsep(&rest, " ") : "any";
  }
}

int abx__json_check(const json_t *options, const char *shape, abx__error *error) {
  ABX__TRY(abx__json_check_built(options, error));
  if (options && misfit(options, "map"))
    return abx__fail(error, ABX_EINVAL, "the options must be a map");
  abx__shape keys;
  abx__shape_parse(shape, &keys);
  const char **names = keys.names, **types = keys.types;
  size_t count = keys.count;

  const char *key;
  json_t *value;
  json_object_foreach((json_t *)options, key, value) {
    size_t i = 0;
    while (i < count && strcmp(names[i], key) != 0) i++;
    if (i == count) {
      const char *nearest = abx__nearest(key, names, count);
      return abx__fail(error, ABX_EINVAL, "unknown option '%s'%s%s%s", ABX__SHOWN(key),
                       nearest ? " (did you mean '" : "", nearest ? nearest : "",
                       nearest ? "'?)" : "");
    }
    const char *wanted = misfit(value, types[i]);
    if (wanted) return abx__fail(error, ABX_EINVAL, "'%s' must be %s", key, wanted);
  }
  for (size_t i = 0; i < count; i++) {
    if (abx__ends_with(types[i], "!") && !json_object_get(options, names[i]))
      return abx__fail(error, ABX_EINVAL, "'%s' is required", names[i]);
  }
  return 0;
}
