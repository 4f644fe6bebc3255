/* Implements the public abx_value functions on core/json.h, and marks a value that failed to
 * build. */
#include <math.h>

#include "core/json.h"
#include "core/text.h"

/* Marking must need no memory, so the marks are high bits of jansson's reference count. Only the
 * caller holds a marked value: nothing takes one in. A marked string is a failure's message. */
#define FAILED ((size_t)1 << 62)
#define FOR_MEMORY ((size_t)1 << 61)
#define IS_STATIC SIZE_MAX

static json_t no_memory = {JSON_NULL, IS_STATIC};

static int failure_of(const json_t *json) {
  if (json == &no_memory) return ABX_ENOMEM;
  if (!json || json->refcount == IS_STATIC || !(json->refcount & FAILED)) return 0;
  return json->refcount & FOR_MEMORY ? ABX_ENOMEM : ABX_EINVAL;
}

/* Returns `code`. */
static int mark(json_t *json, int code) {
  if (json && json->refcount != IS_STATIC && !failure_of(json))
    json->refcount |= FAILED | (code == ABX_ENOMEM ? FOR_MEMORY : 0);
  return code;
}

static abx_value *or_no_memory(json_t *json) { return abx__value_of(json ? json : &no_memory); }

static abx_value *failed_value(int code, const char *message) {
  json_t *json = code == ABX_ENOMEM ? NULL : json_string_nocheck(message);
  mark(json, code);
  return or_no_memory(json);
}

static bool is_message(const abx_value *value) {
  return json_is_string(abx__json_of(value)) && failure_of(abx__json_of(value));
}

const char *abx_value_error(const abx_value *value) {
  int code = failure_of(abx__json_of(value));
  if (code != ABX_EINVAL) return code ? "out of memory" : NULL;
  return is_message(value) ? json_string_value(abx__json_of(value))
                           : "a set or an append on it failed";
}

int abx__json_check_built(const json_t *options, abx__error *error) {
  int code = failure_of(options);
  return code ? abx__fail(error, code, "the options failed to build: %s",
                          abx_value_error(abx__value_of(options)))
              : 0;
}

abx_value *abx_value_null(void) { return abx__value_of(json_null()); }
abx_value *abx_value_map(void) { return or_no_memory(json_object()); }
abx_value *abx_value_list(void) { return or_no_memory(json_array()); }
abx_value *abx_value_string(const char *text) { return abx__value_of(json_string_nocheck(text)); }
abx_value *abx_value_int(int64_t number) { return abx__value_of(json_integer(number)); }
abx_value *abx_value_float(double number) { return abx__value_of(json_real(number)); }
abx_value *abx_value_bool(int32_t truth) { return abx__value_of(json_boolean(truth)); }

void abx_value_free(abx_value *value) {
  json_t *json = abx__json_of(value);
  if (json && json->refcount != IS_STATIC) json->refcount &= ~(FAILED | FOR_MEMORY);
  json_decref(json);
}

abx_value *abx_value_bytes(const void *data, size_t len) {
  return abx__value_of(abx__json_bytes(data, len));
}

abx_value *abx_value_copy(const abx_value *value) {
  int code = failure_of(abx__json_of(value));
  if (code) return failed_value(code, abx_value_error(value));
  return value ? or_no_memory(json_deep_copy(abx__json_of(value))) : NULL;
}

/* Whether `item` can go into `container`. If not, it frees the one and marks the other. */
static int admit(abx_value *container, abx_value *item, bool fits) {
  json_t *json = abx__json_of(container);
  int code = !json || !item || json == &no_memory ? ABX_ENOMEM : failure_of(abx__json_of(item));
  if (!code && (!fits || item == container)) code = ABX_EINVAL;
  if (code && item != container) abx_value_free(item);
  return code ? mark(json, code) : 0;
}

int32_t abx_value_set(abx_value *map, const char *key, abx_value *item) {
  json_t *json = abx__json_of(map);
  ABX__TRY(admit(map, item, json_is_object(json) && key && abx__utf8_valid(key, strlen(key))));
  return json_object_set_new(json, key, abx__json_of(item)) < 0 ? mark(json, ABX_ENOMEM) : 0;
}

int32_t abx_value_append(abx_value *list, abx_value *item) {
  json_t *json = abx__json_of(list);
  ABX__TRY(admit(list, item, json_is_array(json)));
  return json_array_append_new(json, abx__json_of(item)) < 0 ? mark(json, ABX_ENOMEM) : 0;
}

/* Takes `item`. Its NULL is a lack of memory, unless the argument that it is made of was wrong. */
static abx_value *checked(bool valid, abx_value *item) {
  if (valid) return item;
  abx_value_free(item);
  return failed_value(ABX_EINVAL, "an item was NULL or not finite");
}

int32_t abx_value_set_bool(abx_value *map, const char *key, int32_t truth) {
  return abx_value_set(map, key, abx_value_bool(truth));
}

int32_t abx_value_set_int(abx_value *map, const char *key, int64_t number) {
  return abx_value_set(map, key, abx_value_int(number));
}

int32_t abx_value_set_float(abx_value *map, const char *key, double number) {
  return abx_value_set(map, key, checked(isfinite(number), abx_value_float(number)));
}

int32_t abx_value_set_string(abx_value *map, const char *key, const char *text) {
  return abx_value_set(map, key, checked(text != NULL, abx_value_string(text)));
}

int32_t abx_value_set_bytes(abx_value *map, const char *key, const void *data, size_t len) {
  return abx_value_set(map, key, checked(data || !len, abx_value_bytes(data, len)));
}

int32_t abx_value_append_string(abx_value *list, const char *text) {
  return abx_value_append(list, checked(text != NULL, abx_value_string(text)));
}

int32_t abx_value_kind(const abx_value *value) {
  static const int32_t kinds[] = {
      [JSON_OBJECT] = ABX_VALUE_MAP,    [JSON_ARRAY] = ABX_VALUE_LIST,
      [JSON_STRING] = ABX_VALUE_STRING, [JSON_INTEGER] = ABX_VALUE_INT,
      [JSON_REAL] = ABX_VALUE_FLOAT,    [JSON_TRUE] = ABX_VALUE_BOOL,
      [JSON_FALSE] = ABX_VALUE_BOOL,    [JSON_NULL] = ABX_VALUE_NULL,
  };
  return value && !is_message(value) ? kinds[json_typeof(abx__json_of(value))] : ABX_VALUE_NULL;
}

size_t abx_value_count(const abx_value *list_or_map) {
  return json_array_size(abx__json_of(list_or_map)) + json_object_size(abx__json_of(list_or_map));
}

const abx_value *abx_value_at(const abx_value *list, size_t index) {
  return abx__value_of(json_array_get(abx__json_of(list), index));
}

const abx_value *abx_value_get(const abx_value *map, const char *key) {
  return abx__value_of(json_object_get(abx__json_of(map), key));
}

const char *abx_value_next_key(const abx_value *map, const char *key) {
  json_t *json = abx__json_of(map);
  return json_object_iter_key(key ? json_object_iter_next(json, json_object_iter_at(json, key))
                                  : json_object_iter(json));
}

int64_t abx_value_as_int(const abx_value *int_or_bool) {
  json_t *json = abx__json_of(int_or_bool);
  return json_is_true(json) ? 1 : json_integer_value(json);
}

double abx_value_as_float(const abx_value *int_or_float) {
  return json_number_value(abx__json_of(int_or_float));
}

const char *abx_value_as_string(const abx_value *string, size_t *len) {
  if (is_message(string)) string = NULL;
  if (len) *len = json_string_length(abx__json_of(string));
  return json_string_value(abx__json_of(string));
}

/* `wanted` is where the caller's result goes, which is only checked here. */
static int member(const abx_value *map, const char *key, int32_t kind, const void *wanted,
                  const abx_value **out) {
  if (!key || !wanted || abx_value_kind(map) != ABX_VALUE_MAP || abx_value_error(map))
    return ABX_EINVAL;
  const abx_value *item = abx_value_get(map, key);
  int32_t found = abx_value_kind(item);
  if (found == ABX_VALUE_NULL) return ABX_ENOENT;
  if (found != kind && !(found == ABX_VALUE_INT && kind == ABX_VALUE_FLOAT)) return ABX_EINVAL;
  *out = item;
  return 0;
}

int32_t abx_value_get_bool(const abx_value *map, const char *key, int32_t *truth) {
  const abx_value *item;
  ABX__TRY(member(map, key, ABX_VALUE_BOOL, truth, &item));
  *truth = (int32_t)abx_value_as_int(item);
  return 0;
}

int32_t abx_value_get_int(const abx_value *map, const char *key, int64_t *number) {
  const abx_value *item;
  ABX__TRY(member(map, key, ABX_VALUE_INT, number, &item));
  *number = abx_value_as_int(item);
  return 0;
}

int32_t abx_value_get_float(const abx_value *map, const char *key, double *number) {
  const abx_value *item;
  ABX__TRY(member(map, key, ABX_VALUE_FLOAT, number, &item));
  *number = abx_value_as_float(item);
  return 0;
}

int32_t abx_value_get_string(const abx_value *map, const char *key, const char **text) {
  const abx_value *item;
  ABX__TRY(member(map, key, ABX_VALUE_STRING, (const void *)text, &item));
  const char *plain = abx__json_string(abx__json_of(map), key);
  if (plain) *text = plain;
  return plain ? 0 : ABX_EINVAL;
}

int32_t abx_value_get_bytes(const abx_value *map, const char *key, const char **data, size_t *len) {
  const abx_value *item;
  ABX__TRY(member(map, key, ABX_VALUE_STRING, data ? len : NULL, &item));
  *data = abx_value_as_string(item, len);
  return 0;
}

int32_t abx_value_get_list(const abx_value *map, const char *key, const abx_value **list) {
  return member(map, key, ABX_VALUE_LIST, (const void *)list, list);
}

int32_t abx_value_get_map(const abx_value *map, const char *key, const abx_value **inner) {
  return member(map, key, ABX_VALUE_MAP, (const void *)inner, inner);
}

char *abx_value_to_json(const abx_value *value, int32_t lossless) {
  if (abx_value_error(value)) return NULL;
  abx__buf out = {0};
  abx__json_dump(&out, abx__json_of(value), lossless != 0);
  return abx__buf_detach(&out);
}

abx_value *abx_value_from_json(const char *text, size_t len) {
  abx__error why;
  if (!text) return failed_value(ABX_EINVAL, "the JSON is NULL");
  json_t *json = abx__json_parse_strictly(text, len, &why);
  return json ? abx__value_of(json)
              : failed_value(why.code == ABX_ENOMEM ? ABX_ENOMEM : ABX_EINVAL, why.text);
}
