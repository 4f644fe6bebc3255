/* Parses OCI and Docker manifests, indexes and configurations. The readers do no I/O. */
#pragma once

#include "image/layer.h"
#include "image/store.h"

enum { ABX__MAX_MANIFEST = 4 << 20 };

typedef struct abx__descriptor {
  char digest[ABX__DIGEST_SIZE];
  uint64_t size;
} abx__descriptor;

typedef struct abx__manifest {
  bool is_index;
  abx__descriptor target; /* an index's entry for this machine, else the configuration */
  char name[256];         /* what an index calls that entry, or empty */
  abx__descriptor layers[ABX__MAX_LAYERS];
  size_t layer_count;
} abx__manifest;

int abx__manifest_read(const void *text, size_t len, abx__manifest *out, abx__error *error);
/* In what this gives, config.Env, Cmd and Entrypoint are lists of strings, and User and WorkingDir
 * strings, unless they are absent. */
int abx__image_config_read(const void *text, size_t len, json_t **out, abx__error *error);

/* Where an image's pieces come from. `fetch` stages one, having checked its digest. */
typedef struct abx__image_source {
  int (*fetch)(void *user, const abx__descriptor *piece, bool is_manifest, abx__error *error);
  void *user;
} abx__image_source;

/* Follows a manifest or index to the whole image, and stores it. `name`, unless NULL, gets what the
 * first index called it. */
int abx__manifest_load(abx__image_store *store, const abx__image_source *source,
                       const abx__buf *top, char name[256], json_t **image, abx__error *error);
