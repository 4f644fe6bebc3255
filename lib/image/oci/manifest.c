/* Parses and checks image manifests, indexes and configurations. */
#include "image/oci/manifest.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/text.h"
#include "os/arch.h"

enum { MAX_INDEX_DEPTH = 4 };

static int read_descriptor(const json_t *json, uint64_t max, abx__descriptor *out,
                           abx__error *error) {
  const char *digest = abx__json_string_or_empty(json, "digest");
  int64_t size = abx__json_int(json, "size", -1);
  if (!abx__digest_hex(digest) || size < 0)
    return abx__fail(error, ABX_EPROTO, "the manifest lacks a size or a SHA-256 digest ('%s')",
                     ABX__SHOWN(digest));
  if ((uint64_t)size > max)
    return abx__fail(error, ABX_ELIMIT, "%s is %s, over the limit of %s", digest,
                     ABX__SIZE_TEXT((uint64_t)size), ABX__SIZE_TEXT(max));
  snprintf(out->digest, sizeof out->digest, "%s", digest);
  out->size = (uint64_t)size;
  return 0;
}

/* 0 if it cannot run here. A plain build beats one for a newer processor. */
static int fitness(const json_t *entry) {
  const json_t *platform = json_object_get(entry, "platform");
  const char *variant = abx__json_string_or_empty(platform, "variant");
  if (!platform) return 2;
  if (strcmp(abx__json_string_or_empty(platform, "os"), "linux") != 0 ||
      strcmp(abx__json_string_or_empty(platform, "architecture"), ABX__ARCH_OCI) != 0)
    return 0;
  return !variant[0] || strcmp(variant, "v1") == 0 ? 3 : 1;
}

static int read_index(const json_t *entries, abx__manifest *out, abx__error *error) {
  const json_t *best = NULL;
  for (size_t i = 0; i < json_array_size(entries); i++) {
    const json_t *entry = json_array_get(entries, i);
    if (fitness(entry) > (best ? fitness(best) : 0)) best = entry;
  }
  if (!best)
    return abx__fail(error, ABX_ENOTSUP, "the image has no build for linux/" ABX__ARCH_OCI);
  const json_t *notes = json_object_get(best, "annotations");
  const char *name = abx__json_string_or_empty(notes, "io.containerd.image.name");
  snprintf(out->name, sizeof out->name, "%s",
           name[0] ? name : abx__json_string_or_empty(notes, "org.opencontainers.image.ref.name"));
  out->is_index = true;
  return read_descriptor(best, ABX__MAX_MANIFEST, &out->target, error);
}

static int read_image(const json_t *json, abx__manifest *out, abx__error *error) {
  const json_t *layers = json_object_get(json, "layers");
  if (!json_is_array(layers)) return abx__fail(error, ABX_EPROTO, "the manifest lists no layers");
  if (json_array_size(layers) > ABX__MAX_LAYERS)
    return abx__fail(error, ABX_ELIMIT, "an image has at most %d layers", ABX__MAX_LAYERS);
  uint64_t room = ABX__MAX_IMAGE_SIZE;
  for (size_t i = 0; i < json_array_size(layers); i++) {
    const char *type = abx__json_string_or_empty(json_array_get(layers, i), "mediaType");
    if (type[0] && (!strstr(type, ".tar") || strstr(type, "encrypted")))
      return abx__fail(error, ABX_ENOTSUP, "a layer of the type %s cannot be unpacked",
                       ABX__SHOWN(type));
    ABX__TRY(read_descriptor(json_array_get(layers, i), room, &out->layers[i], error));
    room -= out->layers[out->layer_count++].size;
  }
  return read_descriptor(json_object_get(json, "config"), ABX__MAX_MANIFEST, &out->target, error);
}

int abx__manifest_read(const void *text, size_t len, abx__manifest *out, abx__error *error) {
  memset(out, 0, sizeof *out);
  json_t *json = abx__json_parse(text, len, error), *entries = json_object_get(json, "manifests");
  if (!json) return ABX_EPROTO;
  int rc = abx__json_int(json, "schemaVersion", 0) != 2
               ? abx__fail(error, ABX_ENOTSUP, "the manifest is not of schema version 2")
           : entries ? read_index(entries, out, error)
                     : read_image(json, out, error);
  json_decref(json);
  return rc;
}

static int check_config(json_t *json, abx__error *error) {
  static const char *const keys[] = {"Env", "Cmd", "Entrypoint", "User", "WorkingDir"};
  const char *os = abx__json_string_or_empty(json, "os"),
             *architecture = abx__json_string_or_empty(json, "architecture");
  if (!json_is_object(json)) return abx__fail(error, ABX_EPROTO, "the configuration is no map");
  if ((os[0] && strcmp(os, "linux") != 0) ||
      (architecture[0] && strcmp(architecture, ABX__ARCH_OCI) != 0))
    return abx__fail(error, ABX_ENOTSUP, "the image is for %s/%s, not linux/" ABX__ARCH_OCI,
                     ABX__SHOWN(os), ABX__SHOWN(architecture));
  json_t *config = json_object_get(json, "config"), *used = json_object();
  for (size_t i = 0; i < ABX__COUNT(keys); i++) {
    json_t *value = json_object_get(config, keys[i]);
    if (json_is_null(value)) json_object_del(config, keys[i]);
    if (value && json_object_get(config, keys[i])) json_object_set(used, keys[i], value);
  }
  abx__error why;
  int rc = used ? abx__json_check(
                      used, "Env:list Cmd:list Entrypoint:list User:string WorkingDir:string", &why)
                : abx__fail_memory(&why);
  json_decref(used);
  return rc < 0 ? abx__fail(error, ABX_EPROTO, "in the image's configuration, %s", why.text) : 0;
}

int abx__image_config_read(const void *text, size_t len, json_t **out, abx__error *error) {
  json_t *json = abx__json_parse(text, len, error);
  int rc = json ? check_config(json, error) : ABX_EPROTO;
  if (rc < 0) json_decref(json);
  *out = rc < 0 ? NULL : json;
  return rc;
}

static int obtain(abx__image_store *store, const abx__image_source *source,
                  const abx__descriptor *piece, bool is_manifest, abx__buf *text,
                  abx__error *error) {
  char path[PATH_MAX];
  if (abx__images_blob(store, piece->digest, path, NULL) < 0)
    ABX__TRY(source->fetch(source->user, piece, is_manifest, error));
  if (!text) return 0;
  abx__buf_clear(text);
  ABX__TRY(abx__images_blob(store, piece->digest, path, error));
  return abx__read_file(path, text, error);
}

int abx__manifest_load(abx__image_store *store, const abx__image_source *source,
                       const abx__buf *top, char name[256], json_t **image, abx__error *error) {
  abx__manifest *manifest = malloc(sizeof *manifest);
  if (!manifest) return abx__fail_memory(error);
  abx__buf text = {.max = ABX__MAX_MANIFEST};
  json_t *config = NULL, *layers = json_array();
  int rc = abx__manifest_read(top->data, top->len, manifest, error);
  if (name) memcpy(name, manifest->name, sizeof manifest->name);
  for (int depth = 0; rc == 0 && manifest->is_index; depth++) {
    rc = depth < MAX_INDEX_DEPTH
             ? obtain(store, source, &manifest->target, true, &text, error)
             : abx__fail(error, ABX_EPROTO, "its indexes are nested too deeply");
    if (rc == 0) rc = abx__manifest_read(text.data, text.len, manifest, error);
  }
  if (rc == 0) rc = obtain(store, source, &manifest->target, false, &text, error);
  if (rc == 0) rc = abx__image_config_read(text.data, text.len, &config, error);
  for (size_t i = 0; rc == 0 && i < manifest->layer_count; i++) {
    rc = obtain(store, source, &manifest->layers[i], false, NULL, error);
    if (rc == 0 && json_array_append_new(layers, json_string(manifest->layers[i].digest)) < 0)
      rc = abx__fail_memory(error);
  }
  if (rc == 0) rc = abx__images_put(store, config, layers, true, image, error);
  json_decref(config);
  json_decref(layers);
  abx__buf_free(&text);
  free(manifest);
  return rc;
}
