/* Patterns as gitignore(5) has them. Shared with the guest agent. */
#pragma once

#include <stdbool.h>

/* Takes time in proportion to the product of the two lengths at most. */
bool abx__wildcard_match(const char *pattern, const char *path);
