/* Declares the methods for rules that the user adds to a box, or saves for a project. */
#pragma once

#include "box/box.h"

/* The methods "allow" and "deny". */
void abx__method_add_rule(abx_op *op);
void abx__method_save_rule(abx_op *op);
