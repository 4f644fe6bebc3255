/* Declares how a box's handle is made. abx_box_close() ends it. */
#pragma once

#include "box/box.h"

/* A handle that has claimed nothing yet, or NULL when out of memory. It copies `options`, which
 * the caller has checked, and `config`, a configuration's document. Either may be NULL. */
abx_box *abx__box_new(abx_ctx *ctx, const abx__wiring *wiring, abx__origin origin,
                      const json_t *config, const json_t *options);
/* Claims the box that the option `name` names, or a new one, and gives it to the life cycle. After
 * a failure the handle is good only for abx__box_free(). */
int abx__box_launch(abx_box *box, abx__error *error);
/* For a handle that was not launched. */
void abx__box_free(abx_box *box);
