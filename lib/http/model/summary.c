/* Picks the declared fields out of a model's events. */
#include "http/model/summary.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/glob.h"
#include "secrets/redact.h"

enum { MAX_LOGGED_INPUT = 1024 };
#define MAX_COUNT (INT64_C(1) << 40)

static const char *const count_names[] = {"input_tokens", "cached_tokens", "output_tokens"};

#define EACH(item, map, key)                                                                      \
  for (size_t item##_at = 0; item##_at < json_array_size(json_object_get(map, key)); item##_at++) \
    for (json_t * (item) = json_array_get(json_object_get(map, key), item##_at); (item);          \
         (item) = NULL)

/* Takes the first name off a path such as "usage.input_tokens", and gives that member. */
static const json_t *step(const json_t *value, const char **path) {
  char name[64];
  size_t len = strcspn(*path, ".");
  if (len >= sizeof name) return NULL;
  *(char *)mempcpy(name, *path, len) = '\0';
  *path += len + ((*path)[len] == '.');
  return json_object_get(value, name);
}

static const json_t *find(const json_t *value, const char *path) {
  while (value && *path) value = step(value, &path);
  return json_is_null(value) ? NULL : value;
}

/* What the first of the paths in `rule[key]` that leads anywhere leads to. */
static const json_t *find_first(const json_t *value, const json_t *rule, const char *key) {
  EACH(path, rule, key) {
    const json_t *found = find(value, json_string_value(path));
    if (found) return found;
  }
  return NULL;
}

static const char *find_text(const json_t *value, const json_t *rule, const char *key) {
  const char *text = json_string_value(find_first(value, rule, key));
  return text && *text ? text : NULL;
}

/* A stream repeats its counts as they grow. */
static void note_count(abx__model_summary *summary, const json_t *event, const char *path) {
  const json_t *found = find(event, path);
  json_int_t count = json_is_integer(found) ? json_integer_value(found) : -1;
  if (count > MAX_COUNT || count <= abx__json_int(summary->counts, path, -1)) return;
  if (!summary->counts) summary->counts = json_object();
  abx__json_set_number(summary->counts, path, (uint64_t)count);
}

static abx__tool_call *known_call(abx__model_summary *summary, const char *id, int64_t index) {
  for (size_t i = summary->call_count; i-- > 0;) {
    abx__tool_call *call = &summary->calls[i];
    if (id ? strncmp(call->id, id, sizeof call->id - 1) == 0 : index >= 0 && call->index == index)
      return call;
  }
  return NULL;
}

static abx__tool_call *new_call(abx__model_summary *summary, const char *name, const char *id,
                                int64_t index) {
  abx__tool_call *calls = summary->call_count < ABX__MAX_TOOL_CALLS
                              ? realloc(summary->calls, (summary->call_count + 1) * sizeof *calls)
                              : NULL;
  summary->has_more_calls |= !calls;
  if (!calls) return NULL;
  summary->calls = calls;
  abx__tool_call *call = &calls[summary->call_count++];
  *call = (abx__tool_call){.index = index};
  snprintf(call->name, sizeof call->name, "%s", name);
  snprintf(call->id, sizeof call->id, "%s", id ? id : "");
  return call;
}

/* A string with an index is a piece. Anything else is the whole input, until pieces come. */
static void add_input(abx__tool_call *call, const json_t *input, bool has_index) {
  bool is_piece = has_index && json_is_string(input);
  if (is_piece && json_string_length(input) == 0) return;
  if (!is_piece || !call->is_streamed) abx__buf_clear(&call->input);
  call->is_streamed = is_piece;
  abx__buf text = {0};
  if (json_is_string(input))
    abx__buf_add(&text, json_string_value(input), json_string_length(input));
  else
    abx__json_dump(&text, input, false);
  size_t len = ABX__MIN(text.len, ABX__MAX_KEPT_INPUT - call->input.len);
  if (len > 0) abx__buf_add(&call->input, text.data, len);
  abx__buf_free(&text);
}

static bool meets_conditions(const json_t *value, const json_t *rule) {
  const char *path;
  json_t *glob;
  json_object_foreach(json_object_get(rule, "when"), path, glob) {
    const char *text = json_string_value(find(value, path));
    if (!text || !abx__glob_match(json_string_value(glob), text, strlen(text), ABX__GLOB_POLICY))
      return false;
  }
  return true;
}

static void note_call(abx__model_summary *summary, const json_t *value, const json_t *rule) {
  if (!meets_conditions(value, rule)) return;
  const char *name = find_text(value, rule, "name"), *id = find_text(value, rule, "id");
  const json_t *number = find_first(value, rule, "index"),
               *input = find_first(value, rule, "input");
  int64_t index = json_is_integer(number) ? json_integer_value(number) : -1;
  abx__tool_call *call = known_call(summary, id, index);
  if (!call && name) call = new_call(summary, name, id, index);
  if (call && input) add_input(call, input, index >= 0);
}

/* A star in the path stands for each item of a list. */
static void note_calls(abx__model_summary *summary, const json_t *value, const char *path,
                       const json_t *rule) {
  while (value && *path && *path != '*') value = step(value, &path);
  if (value && !*path) note_call(summary, value, rule);
  for (size_t i = 0; *path && i < json_array_size(value); i++)
    note_calls(summary, json_array_get(value, i), path + 1 + (path[1] == '.'), rule);
}

static void add_fields(abx__model_summary *summary, const json_t *event) {
  const json_t *format = summary->format;
  if (!json_is_object(event)) return;
  const char *model = find_text(event, format, "model");
  if (model) snprintf(summary->model, sizeof summary->model, "%s", model);
  for (size_t i = 0; i < ABX__COUNT(count_names); i++)
    EACH(path, format, count_names[i]) note_count(summary, event, json_string_value(path));
  EACH(rule, format, "tool_calls")
  note_calls(summary, event, abx__json_string_or_empty(rule, "at"), rule);
}

void abx__model_summary_add(abx__model_summary *summary, const json_t *event) {
  add_fields(summary, event);
  EACH(path, summary->format, "within") add_fields(summary, find(event, json_string_value(path)));
}

json_t *abx__model_summary_record(const abx__model_summary *summary) {
  json_t *record = json_object();
  abx__json_set_text(record, "model", summary->model);
  for (size_t i = 0; i < ABX__COUNT(count_names); i++) {
    EACH(path, summary->format, count_names[i]) {
      int64_t count = abx__json_int(summary->counts, json_string_value(path), -1);
      if (count >= 0)
        abx__json_set_number(record, count_names[i],
                             (uint64_t)(count + abx__json_int(record, count_names[i], 0)));
    }
  }
  if (summary->has_more_calls) json_object_set_new(record, "truncated", json_true());
  return record;
}

json_t *abx__tool_call_record(abx__tool_call *call) {
  json_t *record = json_object();
  abx__buf *input = &call->input;
  abx__json_set_text(record, "name", call->name);
  abx__json_set_text(record, "id", call->id);
  if (input->len == 0) return record;
  abx__redact((char *)input->data, input->len);
  json_object_set_new(record, "input",
                      abx__json_bytes(input->data, ABX__MIN(input->len, (size_t)MAX_LOGGED_INPUT)));
  if (input->len > MAX_LOGGED_INPUT) json_object_set_new(record, "truncated", json_true());
  return record;
}

void abx__model_summary_free(abx__model_summary *summary) {
  for (size_t i = 0; i < summary->call_count; i++) abx__buf_free(&summary->calls[i].input);
  free(summary->calls);
  json_decref(summary->counts);
}
