/* Manages the folders in DATA/staging, where a box's state is gathered before it is moved into
 * place. Each is locked while it is in use, so that what a killed process left can be told apart
 * and swept. */
#pragma once

#include "core/fs.h"
#include "loop/ctx.h"

typedef struct abx__staging {
  char id[17], folder[PATH_MAX]; /* empty while there is none */
  int lock;
} abx__staging;

int abx__staging_open(const abx_ctx *ctx, abx__staging *out, abx__error *error);
/* Gives it up to the sweep. Accepts a zeroed one. */
void abx__staging_close(abx__staging *staging);
/* The folder of one that some process has open. */
int abx__staging_find(const abx_ctx *ctx, const char *id, char out[PATH_MAX], abx__error *error);
/* Blocking. Deletes those that nobody has open. */
uint64_t abx__staging_sweep(const abx_ctx *ctx, bool dry_run); /* gives the bytes */
