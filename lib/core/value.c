/* The public face of core/json.h. */
#include "core/json.h"

abx_value *abx_value_null(void) { return abx__value_of(json_null()); }
abx_value *abx_value_map(void) { return abx__value_of(json_object()); }
abx_value *abx_value_list(void) { return abx__value_of(json_array()); }
abx_value *abx_value_string(const char *text) { return abx__value_of(json_string_nocheck(text)); }
abx_value *abx_value_int(int64_t number) { return abx__value_of(json_integer(number)); }
abx_value *abx_value_float(double number) { return abx__value_of(json_real(number)); }
abx_value *abx_value_bool(int32_t truth) { return abx__value_of(json_boolean(truth)); }
void abx_value_free(abx_value *value) { json_decref(abx__json_of(value)); }

abx_value *abx_value_bytes(const void *data, size_t len) {
  return abx__value_of(abx__json_bytes(data, len));
}

abx_value *abx_value_copy(const abx_value *value) {
  return abx__value_of(json_deep_copy(abx__json_of(value)));
}

int32_t abx_value_set(abx_value *map, const char *key, abx_value *item) {
  if (json_object_set_new(abx__json_of(map), key, abx__json_of(item)) == 0) return 0;
  return map && item ? ABX_EINVAL : ABX_ENOMEM;
}

int32_t abx_value_append(abx_value *list, abx_value *item) {
  if (json_array_append_new(abx__json_of(list), abx__json_of(item)) == 0) return 0;
  return list && item ? ABX_EINVAL : ABX_ENOMEM;
}

int32_t abx_value_kind(const abx_value *value) {
  static const int32_t kinds[] = {
      [JSON_OBJECT] = ABX_VALUE_MAP,    [JSON_ARRAY] = ABX_VALUE_LIST,
      [JSON_STRING] = ABX_VALUE_STRING, [JSON_INTEGER] = ABX_VALUE_INT,
      [JSON_REAL] = ABX_VALUE_FLOAT,    [JSON_TRUE] = ABX_VALUE_BOOL,
      [JSON_FALSE] = ABX_VALUE_BOOL,    [JSON_NULL] = ABX_VALUE_NULL,
  };
  return value ? kinds[json_typeof(abx__json_of(value))] : ABX_VALUE_NULL;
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
  if (len) *len = json_string_length(abx__json_of(string));
  return json_string_value(abx__json_of(string));
}

char *abx_value_to_json(const abx_value *value, int32_t lossless) {
  abx__buf out = {0};
  abx__json_dump(&out, abx__json_of(value), lossless != 0);
  return abx__buf_detach(&out);
}

abx_value *abx_value_from_json(const char *text, size_t len) {
  return text ? abx__value_of(abx__json_parse(text, len, NULL)) : NULL;
}
