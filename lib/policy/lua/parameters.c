/* Checks the parameters that a profile is given against those that it declares. */
#include <stdlib.h>

#include "core/text.h"
#include "policy/load/layer.h"

static bool is_table(const json_t *value) { return json_is_array(value) || json_is_object(value); }

/* What `value` should have been, "" if it is of that type, or NULL if there is no such type. */
static const char *mismatch(const char *type, const json_t *value) {
  const struct {
    const char *name, *words;
    bool fits;
  } types[] = {
      {"string", "a string", json_is_string(value)},
      {"number", "a number", json_is_number(value)},
      {"boolean", "true or false", json_is_boolean(value)},
      {"list", "a list", is_table(value) && !json_object_size(value)},
      {"table", "a table", is_table(value)},
  };
  for (size_t i = 0; type && i < ABX__COUNT(types); i++)
    if (strcmp(type, types[i].name) == 0) return types[i].fits ? "" : types[i].words;
  return NULL;
}

static int check_declaration(abx__layer *profile, json_t *declared, abx__error *error) {
  const char *name;
  json_t *type;
  bool valid = !json_array_size(declared);
  json_object_foreach(declared, name, type) valid &= !!mismatch(json_string_value(type), NULL);
  if (valid) return 0;
  return abx__layer_fail(profile, NULL, NULL, error,
                         "parameters are declared like { site = \"string\" }, each as string, "
                         "number, boolean, list or table");
}

static int refuse_name(abx__layer *profile, json_t *known, const char *name, abx__error *error) {
  const char **names = calloc(json_object_size(known) + 1, sizeof *names), *each;
  size_t count = 0;
  json_t *type;
  if (!names) return abx__fail_memory(error);
  json_object_foreach(known, each, type) names[count++] = each;
  const char *nearest = abx__nearest(name, names, count);
  abx__buf hint = {0};
  abx__buf_text(&hint, "");
  if (nearest) abx__buf_printf(&hint, "; did you mean \"%s\"?", ABX__SHOWN(nearest));
  for (size_t i = 0; !nearest && i < count && json_is_string(json_object_get(known, names[i])); i++)
    abx__buf_printf(&hint, "%s%s", i ? ", " : "; it takes ", ABX__SHOWN(names[i]));
  int rc = abx__layer_fail(profile->user, &(abx__place){profile->used_at, name}, NULL, error,
                           "%s has no such parameter%s", ABX__SHOWN(profile->origin),
                           hint.len ? (char *)hint.data : "");
  abx__buf_free(&hint);
  free((void *)names);
  return rc;
}

int abx__layer_check_parameters(abx__layer *profile, json_t *declared, abx__error *error) {
  if (declared) ABX__TRY(check_declaration(profile, declared, error));
  if (!profile->parameters) return 0;
  json_t *known = declared ? json_incref(declared) : abx__layer_fields(profile), *value;
  const char *name;
  int rc = known ? 0 : abx__fail_memory(error);
  json_object_foreach(profile->parameters, name, value) {
    const char *wanted = mismatch(abx__json_string(known, name), value);
    if (rc == 0 && !json_object_get(known, name))
      rc = refuse_name(profile, known, name, error);
    else if (rc == 0 && wanted && *wanted)
      rc = abx__layer_fail(profile->user, profile->used_at, NULL, error, "%s must be %s",
                           ABX__SHOWN(name), wanted);
  }
  json_decref(known);
  return rc;
}
