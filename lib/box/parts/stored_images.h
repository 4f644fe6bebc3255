/* Gives boxes access to the image store. */
#pragma once

#include "box/box.h"
#include "image/store.h"

/* In a box's folder: {version, id}, the image that its layer lies on. `prune` keeps that image. */
#define ABX__IMAGE_PIN_FILE "image.json"

/* Blocking. The stored image `name`, which is pulled if it is not there or `refresh` is set, with
 * the policy's roots and proxy. */
int abx__images_obtain(const abx_ctx *ctx, abx__image_store *store, const abx__policy *policy,
                       const char *name, bool refresh, json_t **image, abx__error *error);
