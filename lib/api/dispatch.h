/* Declares the table of methods, and what the library's boxes are made of. */
#pragma once

#include "box/box.h"

/* NULL past the last one. */
const abx__method *abx__method_at(size_t index);
/* NULL if there is none of that name. */
const abx__method *abx__method_find(const char *name);
/* Starts the method `name`; takes `options`. With a NULL box, a method of the context. */
int abx__dispatch(abx_ctx *ctx, abx_box *box, const char *name, json_t *options, abx_op **out);

/* The methods in this folder, none of which needs a box. */
extern const abx__method abx__boxes_methods[], abx__images_methods[], abx__doctor_methods[],
    abx__policy_methods[];

/* wiring.c */
extern const abx__wiring abx__box_wiring;
