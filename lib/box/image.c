/* The image, the layer above it and the user. */
#include "box/box.h"

const abx__part abx__image_part = {0};
