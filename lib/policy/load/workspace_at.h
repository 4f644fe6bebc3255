/* Decides where the guest sees a workspace whose policy does not say. */
#pragma once

#include "core/json.h"

/* Sets `at` and `also_at` in the workspace of merged settings, and respells the guest paths that
 * lie beneath `also_at`. Gives -1 when out of memory. */
int abx__place_workspace(json_t *settings, const char *user_home);
