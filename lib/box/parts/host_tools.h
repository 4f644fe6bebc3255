/* Declares how the `host` image gets what built-in profiles found on the host. */
#pragma once

#include "box/box.h"
#include "mount/tree.h"

/* The settings' `host_tools`, or NULL if this VM gets none. */
json_t *abx__host_tools_of(const abx_box *box);
/* Blocking. Adds their files wherever `tree` has none. One that has gone is passed over. */
void abx__host_tools_add(const abx_box *box, abx__vfs *tree);
