/* Change sets on their way to the host. */
#include "box/box.h"

const abx__part abx__export_part = {0};
