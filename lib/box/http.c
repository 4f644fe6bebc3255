/* A box's CA, secrets and HTTP proxy. */
#include "box/box.h"

const abx__part abx__http_part = {0};
