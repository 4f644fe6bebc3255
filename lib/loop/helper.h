/* Starts helpers: the programs of lib/helper/, which read hostile bytes in a jail. They are built
 * into the library and run from memory, so there is no file to find, to replace or to get out of
 * step. A helper has an empty environment, and is killed when its owner ends.
 *
 * The owner must trust nothing that a helper says. */
#pragma once

#include "loop/child.h"

/* fds[i] is the helper's descriptor ABX__HELPER_FD + i. */
enum { ABX__HELPER_FD = 3 };

typedef struct abx__helper_spec {
  const char *role;  /* NAME, for lib/helper/NAME.c */
  const char *title; /* for messages, as "the mount server" */
  /* They stay the caller's. Give no datagram socket, since that can send to any address. */
  const int *fds;
  size_t fd_count;
} abx__helper_spec;

/* ---- From the loop --------------------------------------------------------------------------- */

typedef struct abx__helper abx__helper;

/* `ended` comes once, from the loop, with a sentence that says how, even after abx__helper_kill().
 * The handle is freed afterwards. `spec->title` must last until then. */
int abx__helper_start(abx_ctx *ctx, const abx__helper_spec *spec,
                      void (*ended)(void *user, const abx__error *how), void *user,
                      abx__helper **out, abx__error *error);
/* `why`, a constant such as "stopped answering", goes into the sentence. It may be NULL. */
void abx__helper_kill(abx__helper *helper, const char *why);
int abx__helper_pid(const abx__helper *helper);

/* ---- From a job ------------------------------------------------------------------------------ */

typedef struct abx__helper_process {
  abx__os_process process;
  int last_words; /* its standard error */
  const char *title;
} abx__helper_process;

/* The helper is also killed when the calling thread ends. */
int abx__helper_spawn(const abx__helper_spec *spec, abx__helper_process *out, abx__error *error);
/* Kills it unless it has ended, waits for it, and says how it ended. Returns the error's code. */
int abx__helper_reap(abx__helper_process *helper, const char *why, abx__error *how);

/* ---- Either ---------------------------------------------------------------------------------- */

/* Zero it to start. */
typedef struct abx__restarts {
  unsigned count;
  uint64_t since_ms;
} abx__restarts;

/* Counts a helper's end, and says whether to start another: at most five times an hour. */
bool abx__helper_may_restart(abx__restarts *restarts);

/* helper_program.c. The role's program as a descriptor, or an error code. */
int abx__helper_program(const char *role, abx__error *error);
