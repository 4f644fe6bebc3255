/* Disks that outlive a box. */
#include "box/box.h"

const abx__part abx__volumes_part = {0};
