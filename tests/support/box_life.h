/* One box's whole life through the public API, for programs that make it hard. */
#pragma once

#include <agentbox.h>

/* Starts a box under the Lua `policy`, which has a workspace, and runs `script` in it. Then it
 * writes and reads a file, exports, undoes that and removes the box. Each step is tried whatever
 * became of the last. Gives the number that failed. */
int box_life(abx_ctx *ctx, const char *policy, const char *script);

int count_descriptors(void);
