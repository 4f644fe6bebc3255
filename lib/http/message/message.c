/* Implements the helpers for HTTP messages that do not depend on the version. */
#include "http/message/message.h"

#include <stdlib.h>

#include "core/ascii.h"

enum { MAX_CONNECTION_FIELD = 1024, MAX_LENGTH_DIGITS = 18 };

void abx__head_free(abx__head *head) {
  free(head->method);
  free(head->target);
  free(head->reason);
  abx__headers_free(&head->fields);
  *head = (abx__head){0};
}

void abx__pipe_free(abx__pipe *pipe) {
  abx__buf_free(&pipe->data);
  abx__headers_free(&pipe->trailers);
  pipe->ended = false;
}

bool abx__pipe_add_trailer(abx__pipe *pipe, const char *name, size_t name_len, const char *value,
                           size_t value_len) {
  abx__headers *trailers = &pipe->trailers;
  if (trailers->bytes + name_len + value_len > ABX__MAX_HEAD) return false;
  if (abx__headers_add(trailers, name, name_len, value, value_len) < 0) return false;
  if (abx__header_is_reserved(trailers->items[trailers->count - 1].name))
    abx__headers_remove_at(trailers, trailers->count - 1);
  return true;
}

bool abx__list_has_word(const char *list, const char *word) {
  while (list && *list) {
    list += strspn(list, ", \t");
    size_t len = strcspn(list, ",; \t"), same = 0;
    while (same < len && abx__ascii_lower(list[same]) == abx__ascii_lower(word[same])) same++;
    if (same == len && !word[len]) return true;
    list = strchr(list, ',');
  }
  return false;
}

int abx__headers_copy(abx__headers *to, const abx__headers *from) {
  for (size_t i = 0; i < from->count; i++) {
    const abx__header *field = &from->items[i];
    ABX__TRY(abx__headers_add(to, field->name, field->name_len, field->value, field->value_len));
  }
  return 0;
}

bool abx__response_is_bodiless(const char *method, int status) {
  return status < 200 || status == 204 || status == 304 || (method && !strcmp(method, "HEAD"));
}

bool abx__field_is_rewritten(const abx__header *field) {
  return abx__ascii_same(field->name, "host") || abx__ascii_same(field->name, "content-length");
}

static const char *read_length(abx__head *head, const abx__header *field) {
  if (field->value_len == 0 || field->value_len > MAX_LENGTH_DIGITS ||
      strspn(field->value, "0123456789") != field->value_len)
    return "Content-Length is not a number";
  int64_t length = strtoll(field->value, NULL, 10);
  /* Some servers repeat this field, which is tolerated. A guest may not repeat it. */
  if (head->length != ABX__UNKNOWN_LENGTH && (head->method || head->length != length))
    return "Content-Length is given twice";
  head->length = length;
  return NULL;
}

static const char *read_framing(abx__head *head) {
  head->length = ABX__UNKNOWN_LENGTH;
  for (size_t i = 0; i < head->fields.count; i++) {
    const abx__header *field = &head->fields.items[i];
    if (abx__ascii_same(field->name, "content-length")) {
      const char *why = read_length(head, field);
      if (why) return why;
    } else if (abx__ascii_same(field->name, "transfer-encoding")) {
      if (head->chunked || head->old_version || !abx__ascii_same(field->value, "chunked"))
        return "Transfer-Encoding may only be \"chunked\", once, in HTTP/1.1";
      head->chunked = true;
    }
  }
  if (head->chunked && head->length != ABX__UNKNOWN_LENGTH)
    return "it has both Transfer-Encoding and Content-Length";
  return NULL;
}

static bool is_for_one_hop(const abx__header *field, const char *connection) {
  static const char *const names[] = {
      "connection", "keep-alive", "proxy-connection", "proxy-authorization",
      "te",         "upgrade",    "http2-settings",   "transfer-encoding"};
  for (size_t i = 0; i < ABX__COUNT(names); i++)
    if (abx__ascii_same(field->name, names[i])) return true;
  return abx__list_has_word(connection, field->name) && !abx__field_is_rewritten(field);
}

const char *abx__head_digest(abx__head *head) {
  const char *why = read_framing(head);
  if (why) return why;

  abx__headers *fields = &head->fields;
  char connection[MAX_CONNECTION_FIELD + 1] = "";
  size_t used = 0;
  for (size_t i = 0; i < fields->count; i++) {
    const abx__header *field = &fields->items[i];
    if (!abx__ascii_same(field->name, "connection")) continue;
    if (field->value_len >= MAX_CONNECTION_FIELD - used) return "Connection is too long";
    memcpy(connection + used, field->value, field->value_len);
    used += field->value_len;
    connection[used++] = ',';
  }
  head->closes = abx__list_has_word(connection, "close") ||
                 (head->old_version && !abx__list_has_word(connection, "keep-alive"));
  head->websocket = abx__list_has_word(connection, "upgrade") &&
                    abx__list_has_word(abx__headers_get(fields, "upgrade"), "websocket");
  head->takes_trailers = abx__list_has_word(abx__headers_get(fields, "te"), "trailers");

  for (size_t i = fields->count; i-- > 0;)
    if (is_for_one_hop(&fields->items[i], connection)) abx__headers_remove_at(fields, i);
  return NULL;
}
