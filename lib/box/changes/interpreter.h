/* Finds the Python that a virtual environment runs on. Blocking. */
#pragma once

#include "core/json.h"

/* Adds what it needs outside /usr and the workspace `root` to the map `needs`: each host path with
 * the text of the link that it is, or with a list of the paths in it that stay out. Gives -1 when
 * out of memory. */
int abx__find_interpreter(const char *environment, const char *root, json_t *needs);
