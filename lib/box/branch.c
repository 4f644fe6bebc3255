/* The guest's commits on their way to the host. */
#include "box/box.h"

const abx__part abx__branch_part = {0};
