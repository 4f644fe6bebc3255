/* Keeps a guest from using up the descriptors of the process that embeds us. */
#pragma once

#include <stdbool.h>

/* Whether the process could open `count` more and still have an eighth of its limit left. `any` is
 * an open descriptor. */
bool abx__descriptors_to_spare(int any, int count);

#define ABX__NO_DESCRIPTORS "too many open files; raise the limit with ulimit -n"
