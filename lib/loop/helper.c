/* Starts helpers, and says how they ended. */
#include "loop/helper.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "os/open.h"

enum { MAX_LAST_WORDS = 500, MAX_RESTARTS = 5, RESTART_WINDOW_MS = 3600 * 1000 };

/* What it takes to start a helper. Its program is its standard input. */
typedef struct launch {
  abx__child_spec child;
  int fds[ABX__MAX_CHILD_FDS];
  abx__fd_path path;
  char name[64];
  const char *argv[3];
} launch;

static void launch_close(launch *self) {
  abx__close(&self->fds[STDIN_FILENO]);
  abx__close(&self->fds[STDERR_FILENO]);
}

static int launch_open(launch *self, const abx__helper_spec *spec, int *last_words,
                       abx__error *error) {
  if (spec->fd_count > ABX__MAX_CHILD_FDS - ABX__HELPER_FD)
    return abx__fail(error, ABX_ELIMIT, "too many descriptors");
  int program = abx__helper_program(spec->role, error), ends[2];
  if (program < 0) return program;
  if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0) {
    abx__close(&program);
    return abx__fail_errno(error, "cannot make a pipe");
  }
  *last_words = ends[0];
  *self = (launch){.fds = {program, -1, ends[1]}, .argv = {self->path.text, self->name}};
  for (size_t i = 0; i < spec->fd_count; i++) self->fds[ABX__HELPER_FD + i] = spec->fds[i];
  self->path = abx__path_of_fd(STDIN_FILENO);
  snprintf(self->name, sizeof self->name, "agentbox-%s", spec->role);
  self->child = (abx__child_spec){
      .argv = self->argv, .fds = self->fds, .fd_count = ABX__HELPER_FD + spec->fd_count};
  return 0;
}

/* Closes `last_words`. They tell of a missing library, or of a jail that could not be made. */
static int describe_end(const char *title, int status, const char *why, int last_words,
                        abx__error *how) {
  char words[MAX_LAST_WORDS], shown[MAX_LAST_WORDS + 200], end[64];
  ssize_t len = read(last_words, words, sizeof words);
  close(last_words);
  while (len > 0 && words[len - 1] == '\n') len--;
  if (status > 128)
    snprintf(end, sizeof end, "was killed by signal %d", status - 128);
  else
    snprintf(end, sizeof end, status < 0 ? "ended" : "ended with status %d", status);
  return abx__fail(how, ABX_ESYS, "%s %s%s%s", title, why ? why : end, len > 0 ? ": " : "",
                   abx__escape_into(shown, sizeof shown, words, len > 0 ? (size_t)len : 0));
}

struct abx__helper {
  abx__child *child;
  int last_words;
  const char *title, *why;
  void (*ended)(void *user, const abx__error *how);
  void *user;
};

static void on_exited(void *user, int status) {
  abx__helper *helper = user;
  abx__error how;
  describe_end(helper->title, status, helper->why, helper->last_words, &how);
  helper->ended(helper->user, &how);
  free(helper);
}

int abx__helper_start(abx_ctx *ctx, const abx__helper_spec *spec,
                      void (*ended)(void *user, const abx__error *how), void *user,
                      abx__helper **out, abx__error *error) {
  abx__helper *helper = malloc(sizeof *helper);
  if (!helper) return abx__fail_memory(error);
  *helper = (abx__helper){.last_words = -1, .title = spec->title, .ended = ended, .user = user};
  launch start;
  int rc = launch_open(&start, spec, &helper->last_words, error);
  if (rc == 0) {
    rc = abx__child_start(ctx, &start.child, on_exited, helper, &helper->child, error);
    launch_close(&start);
  }
  if (rc == 0) {
    *out = helper;
    return 0;
  }
  abx__close(&helper->last_words);
  free(helper);
  return error ? abx__fail(error, rc, "cannot start %s: %s", spec->title, error->text) : rc;
}

void abx__helper_kill(abx__helper *helper, const char *why) {
  if (!helper->why) helper->why = why;
  abx__child_kill(helper->child);
}

int abx__helper_pid(const abx__helper *helper) { return abx__child_pid(helper->child); }

int abx__helper_spawn(const abx__helper_spec *spec, abx__helper_process *out, abx__error *error) {
  launch start;
  *out = (abx__helper_process){.process.handle = -1, .last_words = -1, .title = spec->title};
  ABX__TRY(launch_open(&start, spec, &out->last_words, error));
  int rc = abx__os_process_spawn(&start.child, start.path.text, &out->process);
  launch_close(&start);
  if (rc == 0) return 0;
  abx__close(&out->last_words);
  return abx__fail_errno(error, "cannot start %s", spec->title);
}

int abx__helper_reap(abx__helper_process *helper, const char *why, abx__error *how) {
  abx__os_process_signal(&helper->process, SIGKILL);
  int status = abx__os_process_reap(&helper->process, NULL);
  abx__close(&helper->process.handle);
  return describe_end(helper->title, status, why, helper->last_words, how);
}

bool abx__helper_may_restart(abx__restarts *restarts) {
  uint64_t now = uv_hrtime() / 1000000;
  if (restarts->count == 0 || now - restarts->since_ms > RESTART_WINDOW_MS)
    *restarts = (abx__restarts){.since_ms = now};
  return ++restarts->count <= MAX_RESTARTS;
}
