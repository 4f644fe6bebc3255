/* The policy's methods, and its questions to the embedder. */
#include "box/box.h"

const abx__part abx__questions_part = {0};
