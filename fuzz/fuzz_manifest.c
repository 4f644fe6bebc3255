/* Fuzzes the readers of what a registry sends. A digest that one accepts is safe as a file name,
 * sizes stay within the caps, the short form of a name means the same image as the name did, and no
 * value in a challenge passes for another parameter. */
#include <stdlib.h>

#include "image/oci/manifest.h"
#include "image/oci/registry.h"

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

static void check_challenge(const char *text) {
  char realm[16];
  if (abx__challenge_parameter(text, "realm", realm, sizeof realm) && strlen(realm) >= strlen(text))
    abort();
  abx__buf challenge = {0};
  abx__buf_text(&challenge, "Bearer scope=\"");
  for (; *text; text++) {
    if (*text == '"' || *text == '\\') abx__buf_u8(&challenge, '\\');
    abx__buf_add(&challenge, text, 1);
  }
  abx__buf_text(&challenge, "\",realm=ours");
  if (!abx__challenge_parameter((char *)challenge.data, "realm", realm, sizeof realm) ||
      strcmp(realm, "ours") != 0)
    abort();
  abx__buf_free(&challenge);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  char *text = strndup((const char *)data, len);
  check_manifest(data, len);
  check_config(data, len);
  check_name(text);
  check_challenge(text);
  free(text);
  return 0;
}
