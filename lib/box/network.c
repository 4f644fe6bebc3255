/* A box's network and published ports. */
#include "box/box.h"

const abx__part abx__network_part = {0};
