/* Declares a box's main command, which several callers share, each through an operation of its
 * own. */
#pragma once

#include "box/box.h"

/* The method `exec` with the option `main`. */
void abx__main_command_start(abx_op *op);
/* For a capture: what lets the guest's next host take it over; NULL while there is none. */
json_t *abx__main_command_save(const abx_box *box);
