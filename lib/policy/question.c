/* Defines what a hook sees of a question and may do to it, which is the same for Lua and for the
 * embedder. */
#include <stdlib.h>

#include "core/ascii.h"
#include "core/text.h"
#include "policy/state.h"

const char *abx__verdict_name(uint32_t verdict) {
  static const char *const names[] = {
      [ABX_DENY] = "deny", [ABX_ALLOW] = "allow", [ABX_ASK] = "ask"};
  return names[verdict];
}

static void add_text(abx__question_view *view, const char *name, const char *text) {
  view->fields[view->count++] = (abx__question_field){name, .text = text, .kind = ABX__FIELD_TEXT};
}

static void add_number(abx__question_view *view, const char *name, uint64_t number) {
  view->fields[view->count++] =
      (abx__question_field){name, .number = (int64_t)number, .kind = ABX__FIELD_NUMBER};
}

static void add_headers(abx__question_view *view, const abx__headers *headers) {
  static const abx__headers none;
  view->fields[view->count++] = (abx__question_field){
      "headers", .headers = headers ? headers : &none, .kind = ABX__FIELD_HEADERS};
}

void abx__question_describe(const abx__trial *trial, bool response, abx__question_view *out) {
  const abx__question *q = &trial->judgement->question;
  bool is_bare = !q->host && q->hook != ABX__ON_EXPORT;
  const char *address = is_bare ? abx__address_text(&q->address, out->address) : NULL;
  out->count = 0;
  add_text(out, "default", abx__verdict_name(trial->by_rules));
  if (response) {
    add_number(out, "status", (uint64_t)q->status);
    add_headers(out, q->response_headers);
  } else if (q->hook == ABX__ON_DNS) {
    add_text(out, "name", q->host);
    add_text(out, "type", q->type);
  } else if (q->hook == ABX__ON_CONNECT) {
    add_text(out, "protocol", abx__protocol_name(q->protocol));
    add_text(out, "host", q->host);
    add_text(out, "address", address);
    add_number(out, "port", q->port);
  } else if (q->hook == ABX__ON_EXPORT) {
    add_text(out, "path", q->path);
    add_text(out, "change", q->change);
    add_number(out, "size", q->size);
    out->fields[out->count++] =
        (abx__question_field){"risks", .list = q->risks, .kind = ABX__FIELD_LIST};
  } else {
    add_text(out, "method", q->method);
    add_text(out, "scheme", q->tls ? "https" : "http");
    add_text(out, "host", q->host ? q->host : address);
    add_number(out, "port", q->port);
    add_text(out, "path", q->path);
    add_text(out, "query", q->query ? q->query : "");
    add_headers(out, q->headers);
    add_text(out, "tool", *trial->body_check.tool ? trial->body_check.tool : NULL);
  }
}

/* Lower-case names, with the values of a repeated one joined. */
static json_t *headers_value(const abx__headers *headers) {
  json_t *map = json_object();
  abx__buf name = {0}, value = {0};
  for (size_t i = 0; map && i < headers->count; i++) {
    const abx__header *field = &headers->items[i];
    abx__buf_clear(&name);
    abx__buf_clear(&value);
    for (const char *c = field->name; *c; c++) abx__buf_u8(&name, (uint8_t)abx__ascii_lower(*c));
    const char *key = name.bad ? NULL : (char *)name.data;
    if (!json_object_get(map, key))
      abx__buf_text(&value, field->value);
    else if (abx__headers_find(headers, field->name, i + 1) < headers->count)
      continue; /* they are joined once, at the last */
    else
      abx__headers_join(headers, field->name, &value);
    if (!value.bad &&
        json_object_set_new(map, key, abx__json_text(value.len ? (char *)value.data : "")) == 0)
      continue;
    json_decref(map);
    map = NULL;
  }
  abx__buf_free(&name);
  abx__buf_free(&value);
  return map;
}

static json_t *field_value(const abx__question_field *field) {
  if (field->kind == ABX__FIELD_TEXT) return abx__json_text(field->text);
  if (field->kind == ABX__FIELD_NUMBER) return json_integer(field->number);
  if (field->kind == ABX__FIELD_HEADERS) return headers_value(field->headers);
  return field->list ? json_deep_copy(field->list) : json_array();
}

static json_t *view_value(const abx__trial *trial, bool response) {
  abx__question_view view;
  abx__question_describe(trial, response, &view);
  json_t *map = json_object();
  for (const abx__question_field *field = view.fields; field < view.fields + view.count; field++) {
    if (field->kind == ABX__FIELD_TEXT && !field->text) continue;
    if (json_object_set_new(map, field->name, field_value(field)) == 0) continue;
    json_decref(map);
    return NULL;
  }
  return map;
}

json_t *abx__question_value(const abx__trial *trial, const char *hook) {
  abx__hook about = trial->judgement->question.hook;
  json_t *value = view_value(trial, false);
  if (json_object_set_new(value, "hook", json_string(hook)) == 0 &&
      json_object_set_new(value, "kind", json_string(abx__hook_names[about] + strlen("on_"))) ==
          0 &&
      (about != ABX__ON_RESPONSE ||
       json_object_set_new(value, "response", view_value(trial, true)) == 0))
    return value;
  json_decref(value);
  return NULL;
}

int abx__question_set_header(abx__headers *headers, const char *name, size_t name_len,
                             const char *value, size_t value_len, abx__error *error) {
  if (!headers) return abx__fail(error, ABX_EINVAL, "there are no headers to set here");
  if (!abx__header_name_valid(name, name_len))
    return abx__fail(error, ABX_EINVAL, "\"%s\" is not a header's name", ABX__SHOWN(name));
  if (abx__header_is_reserved(name))
    return abx__fail(error, ABX_EINVAL, "a hook cannot set the header %s", name);
  if (value && !abx__header_value_valid(value, value_len))
    return abx__fail(error, ABX_EINVAL, "the value of the header %.80s has a control character",
                     name);
  int rc = abx__headers_set(headers, name, value);
  return rc < 0 ? abx__fail(error, rc, "there is no room for the header %.80s", name) : 0;
}

void abx__question_drop_reply(abx__judgement *judgement) {
  if (!judgement->reply) return;
  abx__headers_free(&judgement->reply->headers);
  abx__buf_free(&judgement->reply->body);
  free(judgement->reply);
  judgement->reply = NULL;
}

int abx__question_respond(abx__judgement *judgement, int64_t status, const void *body, size_t len,
                          abx__error *error) {
  if (judgement->question.hook != ABX__ON_REQUEST)
    return abx__fail(error, ABX_EINVAL, "only on_request can respond");
  if (status < 200 || status > 599)
    return abx__fail(error, ABX_EINVAL, "a reply's status is a number from 200 to 599");
  if (len > ABX__MAX_HOOK_BODY)
    return abx__fail(error, ABX_ELIMIT, "a reply's body is at most %s",
                     ABX__SIZE_TEXT(ABX__MAX_HOOK_BODY));
  abx__question_drop_reply(judgement);
  if (!(judgement->reply = calloc(1, sizeof *judgement->reply))) return abx__fail_memory(error);
  judgement->reply->status = (int)status;
  if (len) abx__buf_add(&judgement->reply->body, body, len);
  return judgement->reply->body.bad ? abx__fail_memory(error) : 0;
}

static int set_headers(abx__headers *headers, json_t *map, abx__error *error) {
  const char *name;
  json_t *value;
  json_object_foreach(map, name, value) {
    if (!json_is_string(value) && !json_is_false(value))
      return abx__fail(error, ABX_EINVAL, "a header's value is a string, or false to remove it");
    ABX__TRY(abx__question_set_header(headers, name, strlen(name), json_string_value(value),
                                      json_string_length(value), error));
  }
  return 0;
}

int abx__question_edit(abx__judgement *judgement, const json_t *options, abx__error *error) {
  const abx__question *question = &judgement->question;
  json_t *reply = json_object_get(options, "respond"), *body = json_object_get(reply, "body");
  ABX__TRY(set_headers(
      question->hook == ABX__ON_RESPONSE ? question->response_headers : question->headers,
      json_object_get(options, "set_headers"), error));
  if (!reply) return 0;
  ABX__TRY(abx__json_check(reply, "status:int headers:map body:bytes", error));
  ABX__TRY(abx__question_respond(judgement, abx__json_int(reply, "status", 200),
                                 json_string_value(body), json_string_length(body), error));
  return set_headers(&judgement->reply->headers, json_object_get(reply, "headers"), error);
}
