/* Deletes what nothing needs, and tells how much that is. */
#pragma once

#include "box/box.h"

/* Blocking. Takes the options of abx_prune() and gives its result, but leaves live boxes alone. */
int abx__prune(const abx_ctx *ctx, abx__job *job, const json_t *options, json_t **result,
               abx__error *error);

/* The methods. */
void abx__method_prune(abx_op *op);
void abx__method_disk_usage(abx_op *op);
