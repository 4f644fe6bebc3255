/* Fuzzes the reader of devcontainer.json. Whatever a devcontainer.json says, it sets only the keys
 * that grant nothing on the host, names no file as its image, and what is printed of it has no
 * control character. */
#include <stdlib.h>

#include "policy/load/devcontainer.h"

static void check_printable(const char *text) {
  for (; *text; text++)
    if ((unsigned char)*text < ' ') abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  static const char *const harmless[] = {"user", "ports", "workspace", "entrypoint"};
  json_t *found, *item;
  size_t i;
  if (abx__devcontainer_read(len ? (const char *)data : "", len, "/project", &found, NULL) < 0)
    return 0;
  json_t *policy = json_object_get(found, "policy"), *rest = json_object_get(found, "rest");
  const char *image = abx__json_string(found, "image");
  if (image && (*image == '/' || !strchr(image, ':'))) abort();
  if (json_object_get(json_object_get(policy, "workspace"), "path")) abort();
  for (i = 0; i < ABX__COUNT(harmless); i++) json_object_del(policy, harmless[i]);
  if (json_object_size(policy)) abort();
  json_array_foreach(json_object_get(rest, "ignored"), i, item)
      check_printable(json_string_value(item));
  json_array_foreach(json_object_get(rest, "commands"), i, item) {
    check_printable(abx__json_string(item, "name"));
    const char *program = json_string_value(json_array_get(json_object_get(item, "argv"), 0));
    json_decref(abx__devcontainer_expand(program, NULL, "/workspace"));
  }
  json_decref(found);
  return 0;
}
