/* Starts a child that dies with its owner, and signals and awaits a process through a handle that
 * cannot come to stand for another. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

enum { ABX__MAX_CHILD_FDS = 64 };

typedef struct abx__child_spec {
  const char *const *argv; /* argv[0] is a path, or is looked up with abx__find_program() */
  const char *const *env;  /* NULL: empty */
  const char *cwd;         /* NULL: "/", since ours may be a project */
  const int *fds;          /* fds[i] becomes descriptor i; -1, or too short a list: /dev/null */
  size_t fd_count;         /* at most ABX__MAX_CHILD_FDS */
  bool same_session;       /* keep our terminal, for a command that may ask for a passphrase */
  bool host_variables;     /* abx__host_variables() in place of `env`; abx__child_run() only */
  /* Runs just before exec, sharing our memory: system calls only. Returns 0, or -1 with errno. */
  int (*confine)(void *user);
  void *confine_user;
} abx__child_spec;

typedef struct abx__os_process {
  pid_t pid;
  int handle; /* readable once the process has ended; the caller closes it */
} abx__os_process;

/* These three return 0, or -1 with errno. */

/* Runs the file `program` as `spec` says. The child is killed when the calling thread ends. */
int abx__os_process_spawn(const abx__child_spec *spec, const char *program, abx__os_process *out);
/* ESRCH if it is gone. */
int abx__os_process_open(pid_t pid, abx__os_process *out);
int abx__os_process_signal(const abx__os_process *process, int number);

/* Waits for a child. Returns its status as a shell gives it, or -1 if the embedder has reaped it.
 * `killed_by`, if not NULL, gets the signal that ended it, or 0. */
int abx__os_process_reap(const abx__os_process *process, int *killed_by);
/* Has this process killed when the thread that forked it ends. Returns 0, or -1 with errno. */
int abx__die_with_parent(void);
