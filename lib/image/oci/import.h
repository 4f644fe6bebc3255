/* Brings images into the store. Blocking. `*image` is for the caller to release. */
#pragma once

#include "core/strings.h"
#include "image/store.h"

/* From an OCI layout, as a folder or a tar file, or from what `docker save` wrote. `name` gets
 * what the image was called there, or is empty. It is not named in the store. */
int abx__image_import(abx__image_store *store, const char *path, char name[256], json_t **image,
                      abx__error *error);

typedef struct abx__pull_options {
  abx__strings ca;       /* a list of files with more roots, or NULL */
  const char *proxy;     /* NULL: as the environment says; "": none */
  const char *user_home; /* holds .docker */
} abx__pull_options;

/* From its registry. It is stored under `name`. */
int abx__image_pull(abx__image_store *store, const char *name, const abx__pull_options *options,
                    json_t **image, abx__error *error);
