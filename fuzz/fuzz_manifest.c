/* The readers of what a registry sends. A digest that one accepts is safe as a file name, sizes
 * stay within the caps, and the short form of a name means the same image as the name did. */
#include <stdlib.h>

#include "image/manifest.h"
#include "image/registry.h"

static void check_manifest(const uint8_t *data, size_t len) {
  static abx__manifest manifest;
  if (abx__manifest_read(data, len, &manifest, NULL) < 0) return;
  uint64_t total = 0;
  for (size_t i = 0; i < manifest.layer_count; i++) {
    if (!abx__digest_hex(manifest.layers[i].digest)) abort();
    total += manifest.layers[i].size;
  }
  if (!abx__digest_hex(manifest.target.digest) || manifest.target.size > ABX__MAX_MANIFEST ||
      total > ABX__MAX_IMAGE_SIZE)
    abort();
}

static void check_config(const uint8_t *data, size_t len) {
  json_t *json;
  if (abx__image_config_read(data, len, &json, NULL) < 0) return;
  const json_t *command = json_object_get(json_object_get(json, "config"), "Cmd");
  for (size_t i = 0; i < json_array_size(command); i++) {
    if (!json_is_string(json_array_get(command, i))) abort();
  }
  json_decref(json);
}

static void check_name(const char *text) {
  abx__reference first, second;
  if (abx__reference_parse(text, &first, NULL) < 0) return;
  if (abx__reference_parse(first.name, &second, NULL) < 0 || strstr(first.repository, "/../") ||
      strcmp(first.registry, second.registry) != 0 ||
      strcmp(first.repository, second.repository) != 0 || strcmp(first.name, second.name) != 0)
    abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  char *text = strndup((const char *)data, len), realm[16];
  check_manifest(data, len);
  check_config(data, len);
  check_name(text);
  if (abx__challenge_parameter(text, "realm", realm, sizeof realm) && strlen(realm) >= strlen(text))
    abort();
  free(text);
  return 0;
}
