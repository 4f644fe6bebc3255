/* The kernel that a box boots, and what doctor says of this host. */
#include "box/box.h"

const abx__part abx__machine_part = {0};
