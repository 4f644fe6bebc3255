/* Builds the guest's root from the plan, and serves its mounts. */
#include "box/box.h"

const abx__part abx__root_part = {0};
