/* The workspace's disk, its baseline and its change sets. */
#include "box/box.h"

const abx__part abx__workspace_part = {0};
