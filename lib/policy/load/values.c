/* Checks and converts each kind of value that a policy can hold. */
#include "policy/load/values.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/ascii.h"
#include "core/text.h"
#include "core/units.h"

enum { MAX_FIELDS = 48 };

json_t *abx__item_refuse(abx__item item, const char *format, ...) {
  char message[sizeof item.reading->error->text];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  abx__layer_fail(item.reading->layer, item.place, item.value, item.reading->error, "%s", message);
  return NULL;
}

json_t *abx__item_expect(abx__item item, const char *wanted) {
  static const char *const kinds[] = {
      [JSON_OBJECT] = "a table with named keys",
      [JSON_ARRAY] = "a list",
      [JSON_STRING] = "a string with a NUL",
      [JSON_TRUE] = "true",
      [JSON_FALSE] = "false",
      [JSON_NULL] = "a function",
  };
  /* In text form only a dotted key makes a table, so here it goes on past its last part. */
  abx__layer *layer = item.reading->layer;
  if (layer->from_text && json_is_object(item.value)) layer->unknown_key = true;
  const char *text = abx__item_text(item);
  if (text) return abx__item_refuse(item, "must be %s, not \"%s\"", wanted, ABX__SHOWN(text));
  if (json_is_number(item.value))
    return abx__item_refuse(item, "must be %s, not %.15g", wanted, json_number_value(item.value));
  bool is_null = json_is_null(item.value) && !layer->source.len;
  return abx__item_refuse(item, "must be %s, not %s", wanted,
                          is_null ? "null" : kinds[json_typeof(item.value)]);
}

const char *abx__item_text(abx__item item) {
  const char *text = json_string_value(item.value);
  return text && strlen(text) == json_string_length(item.value) ? text : NULL;
}

static bool is_empty_table(const json_t *value) {
  return (json_is_array(value) || json_is_object(value)) && !json_array_size(value) &&
         !json_object_size(value);
}

static json_t *discard(json_t *value) {
  json_decref(value);
  return NULL;
}

json_t *abx__read_list(abx__item item, abx__reader *read) {
  if (json_is_string(item.value)) return abx__item_refuse(item, "must be a list: put it in { }");
  if (!json_is_array(item.value) && !is_empty_table(item.value))
    return abx__item_expect(item, "a list");
  json_t *list = json_array();
  for (size_t i = 0; i < json_array_size(item.value); i++) {
    abx__item each = {item.reading, &(abx__place){item.place, NULL, i + 1},
                      json_array_get(item.value, i)};
    if (json_array_append_new(list, read(each)) < 0) return discard(list);
  }
  return list;
}

json_t *abx__read_map(abx__item item, abx__reader *read_key, abx__reader *read) {
  if (!json_is_object(item.value) && !is_empty_table(item.value))
    return abx__item_expect(item, "a table with named keys");
  json_t *map = json_object(), *member;
  const char *name;
  json_object_foreach(item.value, name, member) {
    abx__place place = {item.place, name};
    json_t *raw_key = json_string(name);
    json_t *key = raw_key ? read_key((abx__item){item.reading, &place, raw_key}) : NULL;
    json_t *value = key ? read((abx__item){item.reading, &place, member}) : NULL;
    int rc = value ? json_object_set_new(map, json_string_value(key), value) : -1;
    json_decref(raw_key);
    json_decref(key);
    if (rc < 0) return discard(map);
  }
  return map;
}

static json_t *refuse_key(abx__item item, const char *name, const abx__field *fields) {
  const char *names[MAX_FIELDS];
  size_t count = 0;
  abx__buf all = {0};
  for (; fields->name && count < MAX_FIELDS; fields++) {
    if (abx__ascii_digit(*fields->name)) continue;
    abx__buf_printf(&all, "%s%s", count ? ", " : "", fields->name);
    names[count++] = fields->name;
  }
  item.reading->layer->unknown_key = true;
  const char *nearest = abx__nearest(name, names, count), *keys = all.len ? (char *)all.data : "";
  if (!item.place->key)
    abx__item_refuse(item, "this item needs a key; the keys are %s", keys);
  else if (nearest)
    abx__item_refuse(item, "unknown key; did you mean \"%s\"?", nearest);
  else
    abx__item_refuse(item, "unknown key; the keys are %s", keys);
  abx__buf_free(&all);
  return NULL;
}

static int read_field(abx__item record, json_t *out, const char *name, json_t *value,
                      const abx__field *fields) {
  bool positional = *name && !name[strspn(name, "0123456789")];
  abx__place place = {record.place, positional ? NULL : name, strtoul(name, NULL, 10)};
  abx__item item = {record.reading, &place, value};
  const abx__field *field = fields;
  while (field->name && strcmp(field->name, name) != 0) field++;
  if (!field->name) return refuse_key(item, name, fields), -1;
  return json_object_set_new(
      out, name, field->is_list ? abx__read_list(item, field->read) : field->read(item));
}

json_t *abx__read_record(abx__item item, const abx__field *fields) {
  if (!json_is_object(item.value) && !json_is_array(item.value))
    return abx__item_expect(item, "a table");
  json_t *record = json_object(), *member;
  const char *name;
  size_t i;
  json_array_foreach(item.value, i, member) {
    char number[24];
    snprintf(number, sizeof number, "%zu", i + 1);
    if (read_field(item, record, number, member, fields) < 0) return discard(record);
  }
  json_object_foreach(item.value, name, member) {
    if (read_field(item, record, name, member, fields) < 0) return discard(record);
  }
  return record;
}

json_t *abx__read_bool(abx__item item) {
  const char *text = item.reading->layer->from_text ? abx__item_text(item) : NULL;
  if (text && (abx__ascii_same(text, "true") || strcmp(text, "1") == 0)) return json_true();
  if (text && (abx__ascii_same(text, "false") || strcmp(text, "0") == 0)) return json_false();
  return json_is_boolean(item.value) ? item.value : abx__item_expect(item, "true or false");
}

json_t *abx__read_bytes(abx__item item) {
  return json_is_string(item.value) ? json_incref(item.value) : abx__item_expect(item, "a string");
}

json_t *abx__read_string(abx__item item) {
  return abx__item_text(item) ? json_incref(item.value) : abx__item_expect(item, "a string");
}

json_t *abx__read_word(abx__item item) {
  const char *text = abx__item_text(item);
  return text && !*text ? abx__item_refuse(item, "must not be empty") : abx__read_string(item);
}

json_t *abx__read_integer(abx__item item, int64_t least, int64_t most) {
  const char *text = item.reading->layer->from_text ? abx__item_text(item) : NULL;
  double number = json_number_value(item.value);
  bool ok = text ? abx__scan_number(&text, &number) && !*text : json_is_number(item.value);
  if (ok && number >= (double)least && number <= (double)most && number == (double)(int64_t)number)
    return json_integer((json_int_t)number);
  char wanted[80];
  snprintf(wanted, sizeof wanted, "a whole number from %lld to %lld", (long long)least,
           (long long)most);
  return abx__item_expect(item, wanted);
}

json_t *abx__read_size_from(abx__item item, int64_t least) {
  const char *text = abx__item_text(item);
  double bytes = json_number_value(item.value);
  uint64_t parsed = 0;
  bool ok = text ? abx_parse_size(text, &parsed) == 0 : json_is_number(item.value);
  if (text) bytes = (double)parsed;
  if (!ok || !(bytes >= 0 && bytes <= ABX__MAX_QUANTITY))
    return abx__item_expect(item, "a size such as \"64K\", \"512M\" or \"2G\"");
  if (bytes < (double)least)
    return abx__item_refuse(item, "must be at least %s; a number without K, M or G counts bytes",
                            ABX__SIZE_TEXT((uint64_t)least));
  return json_integer((json_int_t)bytes);
}

json_t *abx__read_size(abx__item item) { return abx__read_size_from(item, 0); }

json_t *abx__read_duration(abx__item item) {
  const char *text = abx__item_text(item);
  double ms = json_number_value(item.value) * 1000;
  uint64_t parsed;
  if (text && abx_parse_duration(text, &parsed) == 0) ms = (double)parsed;
  if (!(ms >= 1 && ms <= ABX__MAX_QUANTITY))
    return abx__item_expect(item, "a duration such as \"30s\", \"10m\" or \"2h\"");
  return json_integer((json_int_t)ms);
}

static void add_segments(abx__buf *out, const char *path) {
  for (size_t len; *(path += strspn(path, "/")); path += len) {
    len = strcspn(path, "/");
    if (len == 1 && *path == '.') continue;
    abx__buf_text(out, "/");
    abx__buf_add(out, path, len);
  }
}

static bool starts_at_home(const char *path) {
  return path[0] == '~' && (!path[1] || path[1] == '/');
}

char *abx__host_path(const char *path, const char *base, const char *user_home) {
  abx__buf out = {0};
  bool at_home = user_home && starts_at_home(path);
  if (*path != '/') add_segments(&out, at_home ? user_home : base);
  add_segments(&out, path + at_home);
  if (!out.len) abx__buf_text(&out, "/");
  return abx__buf_detach(&out);
}

json_t *abx__read_host_path(abx__item item) {
  const char *text = abx__item_text(item), *base = item.reading->layer->base;
  if (!text || !*text || strlen(text) >= PATH_MAX) return abx__item_expect(item, "a path");
  if (!base && *text != '/' && !starts_at_home(text))
    return abx__item_expect(item, "an absolute path");
  char *path = abx__host_path(text, base ? base : "/", item.reading->user_home);
  /* A path that climbs is settled now, since its users compare paths as text. */
  char *real =
      path && (strstr(path, "/../") || abx__ends_with(path, "/..")) ? realpath(path, NULL) : NULL;
  json_t *result = path ? abx__json_text(real ? real : path) : NULL;
  free(real);
  free(path);
  return result;
}

json_t *abx__read_guest_path(abx__item item) {
  const char *text = abx__item_text(item);
  if (!text || (*text != '/' && !starts_at_home(text)) || strlen(text) >= PATH_MAX)
    return abx__item_expect(item, "a path in the guest that starts with / or ~/");
  if (strstr(text, "/../") || abx__ends_with(text, "/.."))
    return abx__item_refuse(item, "a path in the guest cannot contain \"..\"");
  abx__buf path = {0};
  if (*text == '~') abx__buf_text(&path, "~");
  add_segments(&path, text + (*text == '~'));
  json_t *result = path.bad   ? NULL
                   : path.len ? abx__json_bytes(path.data, path.len)
                              : abx__item_refuse(item, "cannot be the guest's root");
  abx__buf_free(&path);
  return result;
}
