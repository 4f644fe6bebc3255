/* Reads a box's start options into their struct, and gives them their defaults. */
#include "box/start_options.h"

#include <stdlib.h>

enum { DEFAULT_HANG_TIMEOUT_MS = 60000 };

/* These return false when out of memory. */
static bool read_string(char **member, const json_t *value) {
  return !json_is_string(value) || (*member = strdup(json_string_value(value)));
}

static bool read_int(int64_t *member, const json_t *value) {
  *member = json_integer_value(value);
  return true;
}

static bool read_bool(bool *member, const json_t *value) {
  *member = json_is_true(value);
  return true;
}

#define READ(type, name)                                            \
  if (!options->given.name && json_object_get(map, #name)) {        \
    options->given.name = true;                                     \
    ok &= read_##type(&options->name, json_object_get(map, #name)); \
  }

static void set_defaults(abx__start_options *options) {
  if (!options->given.keep) options->keep = options->given.name;
  const char *hang_timeout = getenv("AGENTBOX_HANG_TIMEOUT_MS");
  if (!options->given.hang_timeout_ms && hang_timeout)
    options->hang_timeout_ms = strtoll(hang_timeout, NULL, 10);
  if (options->hang_timeout_ms <= 0) options->hang_timeout_ms = DEFAULT_HANG_TIMEOUT_MS;
}

int abx__start_options_read(abx__start_options *options, const json_t *map, abx__error *error) {
  bool ok = true;
  ABX__ALL_OPTIONS(READ)
  set_defaults(options);
  return ok ? 0 : abx__fail_memory(error);
}

int abx__start_options_inherit(abx__start_options *options, const json_t *map, abx__error *error) {
  bool ok = true;
  ABX__INHERITED_OPTIONS(READ)
  set_defaults(options);
  return ok ? 0 : abx__fail_memory(error);
}

#define TO_JSON_string abx__json_text
#define TO_JSON_int json_integer
#define TO_JSON_bool(value) json_boolean(value)
#define WRITE(type, name) \
  if (options->given.name) failed |= json_object_set_new(map, #name, TO_JSON_##type(options->name));

json_t *abx__start_options_for_fork(const abx__start_options *options) {
  json_t *map = json_object();
  int failed = 0;
  ABX__INHERITED_OPTIONS(WRITE)
  if (!failed) return map;
  json_decref(map);
  return NULL;
}

#define FREE_string(member) free(member);
#define FREE_int(member)
#define FREE_bool(member)
#define FREE(type, name) FREE_##type(options->name)

void abx__start_options_free(abx__start_options *options) {
  ABX__ALL_OPTIONS(FREE)
  *options = (abx__start_options){0};
}
