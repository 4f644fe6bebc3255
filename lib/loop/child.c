/* Starts and watches child processes. The kernel kills a child when the *thread* that made it ends.
 * So each child is made by a job's thread, which stays to reap it, whatever the embedder does with
 * its own threads. */
#include "loop/child.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/shortage.h"
#include "core/text.h"
#include "loop/environment.h"

enum { MAX_STDERR_TAIL = 600, CANCEL_POLL_MS = 100 };

/* A program that names `environ` gets the live copy of it. If it loads this library with
 * RTLD_DEEPBIND, our own reference leads to libc's dead one. */
const char *const *abx__environment(void) {
  static const char *const empty[] = {NULL};
  void *program = dlopen(NULL, RTLD_LAZY);
  char ***live = program ? (char ***)dlsym(program, "environ") : NULL;
  char **variables = live ? *live : environ;
  if (program) dlclose(program);
  return variables ? (const char *const *)variables : empty;
}

static int spawn(const abx__child_spec *spec, abx__os_process *out, abx__error *error) {
  char found[PATH_MAX];
  const char *program = spec->argv[0];
  if (spec->fd_count > ABX__MAX_CHILD_FDS)
    return abx__fail(error, ABX_ELIMIT, "too many descriptors");
  if (!strchr(program, '/')) {
    if (!abx__find_program(program, found))
      return abx__fail(error, ABX_ENOENT, "%s is not installed outside the project",
                       ABX__SHOWN(program));
    program = found;
  }
  if (abx__os_process_spawn(spec, program, out) == 0) return 0;
  return abx__fail_errno(error, "cannot run %s", ABX__SHOWN(program));
}

struct abx__child {
  const abx__child_spec *spec; /* with `error`, borrowed until `started` */
  abx__error *error;
  sem_t started;
  int start_status, status;
  abx__os_process process;
  void (*exited)(void *user, int status);
  void *user;
};

static int watch_child(abx__job *job, void *user, abx__error *error) {
  (void)job, (void)error;
  abx__child *child = user;
  child->start_status = spawn(child->spec, &child->process, child->error);
  sem_post(&child->started);
  if (child->start_status == 0) child->status = abx__os_process_reap(&child->process, NULL);
  return 0;
}

static void on_child_gone(void *user, const abx__error *error) {
  (void)error;
  abx__child *child = user;
  if (child->start_status == 0) {
    child->exited(child->user, child->status);
    close(child->process.handle);
  }
  sem_destroy(&child->started);
  free(child);
}

int abx__child_start(abx_ctx *ctx, const abx__child_spec *spec,
                     void (*exited)(void *user, int status), void *user, abx__child **out,
                     abx__error *error) {
  abx__child *child = malloc(sizeof *child);
  if (!child) return abx__fail_memory(error);
  *child = (abx__child){.spec = spec, .error = error, .exited = exited, .user = user};
  sem_init(&child->started, 0, 0);
  abx__job_spec job = {.work = watch_child, .done = on_child_gone, .user = child};
  int rc = abx__job_start(ctx, &job, NULL, error);
  if (rc < 0) {
    free(child);
    return rc;
  }
  while (sem_wait(&child->started) < 0) continue;
  if (child->start_status == 0 && out) *out = child;
  return child->start_status;
}

void abx__child_kill(abx__child *child) { abx__os_process_signal(&child->process, SIGKILL); }

void abx__child_suspend(abx__child *child, bool suspended) {
  abx__os_process_signal(&child->process, suspended ? SIGSTOP : SIGCONT);
}

int abx__child_pid(const abx__child *child) { return child->process.pid; }

typedef struct capture {
  int ends[2];
  abx__buf *into;
  size_t keep_last; /* 0: everything */
  bool lacked_memory;
} capture;

/* Reads what is there now. */
static void drain(capture *pipe) {
  char chunk[16384];
  for (int reads = 0; pipe->into && pipe->ends[0] >= 0 && reads < 64; reads++) {
    ssize_t count = read(pipe->ends[0], chunk, sizeof chunk);
    if (count == 0) abx__close(&pipe->ends[0]);
    if (count <= 0) return;
    if (pipe->into->bad) continue;
    abx__buf_add(pipe->into, chunk, (size_t)count);
    pipe->lacked_memory = abx__buf_lacked_memory(pipe->into, (size_t)count);
    if (pipe->keep_last && pipe->into->len > pipe->keep_last)
      abx__buf_consume(pipe->into, pipe->into->len - pipe->keep_last);
  }
}

static int await_exit(abx__job *job, const abx__os_process *child, const char *name,
                      uint64_t timeout_ms, capture pipes[2], abx__error *error) {
  uint64_t started = uv_hrtime();
  for (;;) {
    struct pollfd watched[] = {{.fd = child->handle, .events = POLLIN},
                               {.fd = pipes[0].ends[0], .events = POLLIN},
                               {.fd = pipes[1].ends[0], .events = POLLIN}};
    poll(watched, ABX__COUNT(watched), CANCEL_POLL_MS);
    drain(&pipes[0]);
    drain(&pipes[1]);
    if (pipes[0].lacked_memory) return abx__fail_memory(error);
    if (pipes[0].into && pipes[0].into->bad)
      return abx__fail(error, ABX_ELIMIT, "%s printed too much", name);
    if (watched[0].revents) return 0;
    if (abx__job_cancelled(job)) return abx__fail(error, ABX_ECANCELED, "cancelled");
    if (timeout_ms && (uv_hrtime() - started) / 1000000 >= timeout_ms)
      return abx__fail(error, ABX_ETIMEDOUT, "%s did not finish within %llu s", name,
                       (unsigned long long)(timeout_ms + 999) / 1000);
  }
}

static int run_captured(abx__job *job, const abx__child_spec *spec, uint64_t timeout_ms,
                        capture pipes[2], abx__error *error) {
  const char *name = ABX__SHOWN(spec->argv[0]);
  abx__os_process child = {0};
  int rc = spawn(spec, &child, error);
  abx__close(&pipes[0].ends[1]);
  abx__close(&pipes[1].ends[1]);
  if (rc < 0) return rc;
  rc = await_exit(job, &child, name, timeout_ms, pipes, error);
  if (rc < 0 && !spec->same_session) kill(-child.pid, SIGKILL); /* its id is ours until reaped */
  if (rc < 0) abx__os_process_signal(&child, SIGKILL);
  int status = abx__os_process_reap(&child, NULL);
  close(child.handle);
  if (rc < 0 || status == 0) return rc;

  char shown[MAX_STDERR_TAIL + 200];
  abx__buf *words = pipes[1].into;
  while (words->len && words->data[words->len - 1] == '\n') words->len--;
  return abx__fail(error, ABX_ESYS, "%s ended with status %d%s%s", name, status,
                   words->len ? ": " : "",
                   abx__escape_into(shown, sizeof shown, words->data, words->len));
}

int abx__child_run(abx__job *job, const abx__child_spec *spec, uint64_t timeout_ms, abx__buf *out,
                   abx__error *error) {
  if (spec->fd_count > ABX__MAX_CHILD_FDS)
    return abx__fail(error, ABX_ELIMIT, "too many descriptors");
  abx__buf output_tail = {0};
  capture pipes[2] = {{{-1, -1}, out, 0}, {{-1, -1}, &output_tail, MAX_STDERR_TAIL}};
  int fds[ABX__MAX_CHILD_FDS] = {-1, -1, -1}, rc = 0;
  for (size_t i = 0; i < spec->fd_count; i++) fds[i] = spec->fds[i];
  for (int i = 0; i < 2 && rc == 0; i++) {
    if (!pipes[i].into || (i == 1 && fds[2] >= 0)) continue;
    if (pipe2(pipes[i].ends, O_CLOEXEC) < 0 || fcntl(pipes[i].ends[0], F_SETFL, O_NONBLOCK) < 0)
      rc = abx__fail_errno(error, "cannot make a pipe");
    fds[i + 1] = pipes[i].ends[1];
  }
  abx__child_spec captured = *spec;
  captured.fds = fds;
  captured.fd_count = spec->fd_count > 3 ? spec->fd_count : 3;
  abx__variables variables = {0};
  if (rc == 0 && spec->host_variables) {
    rc = abx__host_variables(&variables, false, error);
    captured.env = variables.list;
  }
  if (rc == 0) rc = run_captured(job, &captured, timeout_ms, pipes, error);
  abx__variables_free(&variables);
  for (int i = 0; i < 4; i++) abx__close(&pipes[i / 2].ends[i % 2]);
  abx__buf_free(&output_tail);
  return rc;
}
