/* Keeps removed boxes, in DATA/removed/EXPIRES-ID. One whose time is 0 only waits to be deleted. */
#pragma once

#include "box/box.h"
#include "box/record.h"

/* These block. */

/* Oldest first, with the expired ones: {path, expires, removed_ms, work} and, if its record can be
 * read, name and id. */
int abx__removed_list(const abx_ctx *ctx, json_t **out, abx__error *error);
int abx__removed_delete(const abx_ctx *ctx, const char *path, abx__error *error);
/* Deletes the boxes whose time has come, and what else dead processes have left. */
void abx__removed_sweep(const abx_ctx *ctx);

/* The methods. */
void abx__method_recover(abx_op *op);
void abx__method_discard(abx_op *op);
