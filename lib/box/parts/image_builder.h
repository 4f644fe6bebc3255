/* Declares how a box has an image built from a Dockerfile. lib/build does it, and lib/api joins the
 * two. */
#pragma once

#include "box/parts/stored_images.h"

typedef struct abx__build_spec {
  /* A configuration's document, and the policy that was loaded from it. Each RUN gets its network
   * rules, roots, secrets and size, and nothing else of it. */
  const json_t *config;
  const abx__policy *policy;
  const char *context;    /* a folder, absolute */
  const char *dockerfile; /* absolute; names it in messages, and PATH.dockerignore */
  const void *text;       /* the Dockerfile's bytes, or NULL to read the file */
  size_t text_len;
  const json_t *args; /* a map of strings, or NULL */
  const char *target; /* a stage, or NULL for the last */
  bool no_cache;
  bool is_for_box; /* the context then withholds what a workspace does */
  /* Steps are the job's notices. With this, so is their output; without, the end of a failed
   * step's output is in the error. */
  bool show_output;
} abx__build_spec;

typedef struct abx__image_builder {
  /* See abx__build(). */
  int (*build)(const abx_ctx *ctx, abx__image_store *store, const abx__build_spec *spec,
               json_t **image, abx__error *error);
} abx__image_builder;
