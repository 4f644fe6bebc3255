/* Runs child processes, without touching SIGCHLD or its handler. A child gets only the descriptors
 * and the environment named here, default signals and a session of its own, and is killed when this
 * process ends, however it ends. */
#pragma once

#include "core/buf.h"
#include "loop/job.h"
#include "os/process.h"

/* The process's environment, never NULL. Use it in place of `environ`. */
const char *const *abx__environment(void);

typedef struct abx__child abx__child;

/* `exited` comes once, from the loop, with the status as a shell gives it (128 + signal), or -1 if
 * the embedder reaped the child. The handle is freed afterwards. */
int abx__child_start(abx_ctx *ctx, const abx__child_spec *spec,
                     void (*exited)(void *user, int status), void *user, abx__child **out,
                     abx__error *error);
void abx__child_kill(abx__child *child);
/* Stops it, or lets it go on. A stopped child can be killed. */
void abx__child_suspend(abx__child *child, bool suspended);
int abx__child_pid(const abx__child *child);

/* Blocking, for jobs. Runs to the end, or until the timeout (0: none) or the job's cancellation.
 * `out`, if not NULL, gets stdout. A status other than 0 is an error that quotes stderr. */
int abx__child_run(abx__job *job, const abx__child_spec *spec, uint64_t timeout_ms, abx__buf *out,
                   abx__error *error);
