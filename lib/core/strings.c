/* Searches a list of strings, and writes it as JSON. */
#include "core/strings.h"

bool abx__strings_contain(abx__strings list, const char *text) {
  for (size_t i = 0; i < list.count; i++)
    if (strcmp(list.items[i], text) == 0) return true;
  return false;
}

json_t *abx__strings_to_json(abx__strings list) {
  json_t *array = json_array();
  for (size_t i = 0; i < list.count; i++) {
    if (json_array_append_new(array, abx__json_text(list.items[i])) == 0) continue;
    json_decref(array);
    return NULL;
  }
  return array;
}
