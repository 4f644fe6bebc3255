/* Declares how a public function starts a method. */
#pragma once

#include "core/json.h"

/* `box` is NULL for a method of the context. Takes `arguments`, which go among the options, and
 * whose NULL means that there was no memory for them. */
int abx__call(abx_ctx *ctx, abx_box *box, const char *method, const abx_value *options,
              json_t *arguments, abx_op **out);
