/* Runs one box's whole life through the public API, for programs that inject faults. */
#pragma once

#include <agentbox.h>

enum {
  LIFE_READY,
  LIFE_EXEC,
  LIFE_WRITE,
  LIFE_READ,
  LIFE_ALLOW,
  LIFE_CHANGES,
  LIFE_PATCH,
  LIFE_EXPORT,
  LIFE_UNDO,
  LIFE_STOP,
  LIFE_LIST,
  LIFE_REMOVE,
  LIFE_STEPS,
};

/* Gives the step that follows `step`. `failure` is its error, or NULL. */
typedef int (*life_guide)(int step, const char *failure);

/* Starts a box under the Lua `policy`, which has a workspace, and runs `script` in it. Then it
 * writes and reads a file, exports, undoes that and removes the box. With a NULL `next`, each step
 * is tried whatever became of the last. Gives the number that failed. */
int box_life(abx_ctx *ctx, const char *policy, const char *script, life_guide next);

int count_descriptors(void);
