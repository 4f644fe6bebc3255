/* Builds an image from a Dockerfile. */
#pragma once

#include "box/parts/image_builder.h"

/* Blocking; cancelled with the store's job. Gives the stored image, for the caller to release. If
 * each step is cached, no VM starts. */
int abx__build(const abx_ctx *ctx, abx__image_store *store, const abx__build_spec *spec,
               json_t **image, abx__error *error);

extern const abx__method abx__build_methods[];
