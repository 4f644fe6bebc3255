/* Runs commands in the guest, for the parts that have their own. */
#pragma once

#include "box/box.h"

/* The method `exec`, for a part whose box is not running yet but has its link. */
void abx__process_exec(abx_op *op);
/* What the guest knows a command by. */
uint64_t abx__process_token(const abx_op *op);
/* In place of abx__process_exec(): takes over the command of a resumed guest that has this token.
 */
void abx__process_adopt(abx_op *op, uint64_t token);
