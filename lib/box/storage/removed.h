/* Removed boxes, in DATA/removed/EXPIRES-ID. One whose time is 0 only waits to be deleted. */
#pragma once

#include "box/box.h"

/* Why a removed box is kept, in rising order of worth. */
typedef enum abx__worth {
  ABX__WORTH_NOTHING,
  ABX__WORTH_LEFTOVERS, /* no work, but other things that its commands made */
  ABX__WORTH_WORK,      /* or that could not be ruled out */
} abx__worth;

/* Moves the box in `folder` out of the way, to be recovered or deleted. */
int abx__removed_add(const abx_ctx *ctx, const char *folder, const char *id, abx__worth worth,
                     abx__error *error);

/* The rest blocks. */

/* Oldest first, with the expired ones: {path, expires, removed_ms, work} and, if its record can be
 * read, name and id. */
int abx__removed_list(const abx_ctx *ctx, json_t **out, abx__error *error);
int abx__removed_delete(const abx_ctx *ctx, const char *path, abx__error *error);
/* Deletes the boxes whose time has come, and what else dead processes have left. */
void abx__removed_sweep(const abx_ctx *ctx);
/* Deletes the oldest until the rest fit under the cap. */
void abx__removed_trim(const abx_ctx *ctx, abx__job *job);

/* The methods. */
void abx__method_recover(abx_op *op);
void abx__method_discard(abx_op *op);
