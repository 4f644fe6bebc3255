/* Stores, searches and edits HTTP header fields. */
#include "http/message/headers.h"

#include <stdlib.h>

#include "core/ascii.h"

bool abx__header_name_valid(const char *name, size_t len) {
  for (size_t i = 0; i < len; i++)
    if (!abx__ascii_alnum(name[i]) && (!name[i] || !strchr("-!#$%&'*+.^_`|~", name[i])))
      return false;
  return len > 0;
}

bool abx__header_value_valid(const char *value, size_t len) {
  for (size_t i = 0; i < len; i++)
    if (((uint8_t)value[i] < ' ' && value[i] != '\t') || value[i] == 0x7f) return false;
  return true;
}

bool abx__header_is_reserved(const char *name) {
  static const char *const reserved[] = {
      "host",       "content-length", "transfer-encoding", "connection", "upgrade",
      "keep-alive", "trailer",        "proxy-connection",  "te",         "expect",
  };
  for (size_t i = 0; i < ABX__COUNT(reserved); i++)
    if (abx__ascii_same(name, reserved[i])) return true;
  return false;
}

static int make_field(abx__header *field, const char *name, size_t name_len, const char *value,
                      size_t value_len, size_t room) {
  if (name_len > room || value_len > room - name_len) return ABX_ELIMIT;
  if (!abx__header_name_valid(name, name_len) || !abx__header_value_valid(value, value_len))
    return ABX_EINVAL;
  char *text = malloc(name_len + value_len + 2);
  if (!text) return ABX_ENOMEM;
  *field = (abx__header){text, text + name_len + 1, name_len, value_len};
  memcpy(field->name, name, name_len);
  if (value_len) memcpy(field->value, value, value_len);
  field->name[name_len] = field->value[value_len] = '\0';
  return 0;
}

int abx__headers_add(abx__headers *headers, const char *name, size_t name_len, const char *value,
                     size_t value_len) {
  if (headers->count == ABX__MAX_HEADERS) return ABX_ELIMIT;
  if (headers->count == headers->capacity) {
    size_t capacity = headers->capacity ? 2 * headers->capacity : 16;
    abx__header *items = realloc(headers->items, capacity * sizeof *items);
    if (!items) return ABX_ENOMEM;
    headers->items = items;
    headers->capacity = capacity;
  }
  ABX__TRY(make_field(&headers->items[headers->count], name, name_len, value, value_len,
                      ABX__MAX_HEADER_BYTES - headers->bytes));
  headers->count++;
  headers->bytes += name_len + value_len;
  return 0;
}

int abx__headers_replace_at(abx__headers *headers, size_t index, const char *value, size_t len) {
  abx__header old = headers->items[index];
  size_t others = headers->bytes - old.name_len - old.value_len;
  ABX__TRY(make_field(&headers->items[index], old.name, old.name_len, value, len,
                      ABX__MAX_HEADER_BYTES - others));
  headers->bytes = others + old.name_len + len;
  free(old.name);
  return 0;
}

void abx__headers_remove_at(abx__headers *headers, size_t index) {
  abx__header *field = &headers->items[index];
  headers->bytes -= field->name_len + field->value_len;
  free(field->name);
  memmove(field, field + 1, (--headers->count - index) * sizeof *field);
}

size_t abx__headers_find(const abx__headers *headers, const char *name, size_t from) {
  while (from < headers->count && !abx__ascii_same(headers->items[from].name, name)) from++;
  return from;
}

int abx__headers_set(abx__headers *headers, const char *name, const char *value) {
  size_t first = abx__headers_find(headers, name, 0);
  if (first == headers->count)
    return value ? abx__headers_add(headers, name, strlen(name), value, strlen(value)) : 0;
  if (value) ABX__TRY(abx__headers_replace_at(headers, first, value, strlen(value)));
  /* `name` may have been the replaced field's own. */
  name = headers->items[first].name;
  for (size_t i = first + 1; (i = abx__headers_find(headers, name, i)) < headers->count;)
    abx__headers_remove_at(headers, i);
  if (!value) abx__headers_remove_at(headers, first);
  return 0;
}

const char *abx__headers_get(const abx__headers *headers, const char *name) {
  size_t index = abx__headers_find(headers, name, 0);
  return index < headers->count ? headers->items[index].value : NULL;
}

size_t abx__headers_count(const abx__headers *headers, const char *name) {
  size_t count = 0;
  for (size_t i = 0; (i = abx__headers_find(headers, name, i)) < headers->count; i++) count++;
  return count;
}

void abx__headers_free(abx__headers *headers) {
  for (size_t i = 0; i < headers->count; i++) free(headers->items[i].name);
  free(headers->items);
  *headers = (abx__headers){0};
}

/* Servers that turn fields into variables, as CGI does, read "_" as "-". */
static bool is_named(const char *at, const char *name) {
  while (*name && (*at == '_' ? '-' : abx__ascii_lower(*at)) == *name) at++, name++;
  return !*at && !*name;
}

bool abx__header_overrides_method(const char *name) {
  return is_named(name, "x-http-method-override") || is_named(name, "x-http-method") ||
         is_named(name, "x-method-override");
}

bool abx__header_overrides_path(const char *name) {
  return is_named(name, "x-original-url") || is_named(name, "x-rewrite-url");
}

bool abx__header_overrides_host(const abx__header *field) {
  static const char *const names[] = {"x-forwarded-host", "x-forwarded-server", "x-host",
                                      "x-original-host", "x-http-host-override"};
  for (size_t i = 0; i < ABX__COUNT(names); i++)
    if (is_named(field->name, names[i])) return true;
  return is_named(field->name, "forwarded") && strcasestr(field->value, "host");
}

const char *abx__header_separator(const char *name) {
  return abx__ascii_same(name, "cookie") ? "; " : ", ";
}

void abx__headers_join(const abx__headers *headers, const char *name, abx__buf *out) {
  const char *separator = "";
  for (size_t i = 0; (i = abx__headers_find(headers, name, i)) < headers->count; i++) {
    abx__buf_text(out, separator);
    abx__buf_text(out, headers->items[i].value);
    separator = abx__header_separator(name);
  }
}
