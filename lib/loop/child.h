/* Runs child processes, without touching SIGCHLD or its handler. A child gets only the descriptors
 * and the environment named here, default signals and a session of its own, and is killed when this
 * process ends, however it ends. */
#pragma once

#include "core/buf.h"
#include "loop/job.h"

typedef struct abx__child_spec {
  const char *const *argv; /* argv[0] is a path, or is looked up with abx__find_program() */
  const char *const *env;  /* NULL: empty */
  const char *cwd;         /* NULL: "/", since ours may be a project */
  const int *fds;          /* fds[i] becomes descriptor i; -1, or too short a list: /dev/null */
  size_t fd_count;         /* at most 64 */
  bool same_session;       /* keep our terminal, for a command that may ask for a passphrase */
  bool host_variables;     /* abx__host_variables() in place of `env`; abx__child_run() only */
  /* Runs just before exec, sharing our memory: system calls only. Returns 0, or -1 with errno. */
  int (*confine)(void *user);
  void *confine_user;
} abx__child_spec;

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
