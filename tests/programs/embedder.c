/* Uses the library as a careful host program would, and checks that it is a good guest there.
 * Prints nothing unless a check fails. */
#include <agentbox.h>
#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PARALLEL = 50, TRANSFER = 200000 };

#define CHECK(condition) ((condition) ? (void)0 : failed(__LINE__, #condition))

static _Noreturn void failed(int line, const char *condition) {
  fprintf(stderr, "line %d: %s\n", line, condition);
  exit(1);
}

typedef struct process_state {
  void (*handlers[NSIG])(int);
  bool blocked[NSIG];
  char cwd[4096];
  mode_t mask;
  int descriptors;
} process_state;

static void observe(process_state *state) {
  sigset_t blocked;
  memset(state, 0, sizeof *state);
  pthread_sigmask(SIG_BLOCK, NULL, &blocked);
  for (int number = 1; number < NSIG; number++) {
    struct sigaction action = {0};
    sigaction(number, NULL, &action);
    state->handlers[number] = action.sa_handler;
    state->blocked[number] = sigismember(&blocked, number) == 1;
  }
  CHECK(getcwd(state->cwd, sizeof state->cwd));
  umask(state->mask = umask(0));
  DIR *folder = opendir("/proc/self/fd");
  CHECK(folder);
  while (readdir(folder)) state->descriptors++;
  closedir(folder);
}

static abx_box *start_box(abx_ctx *ctx) {
  abx_config *config;
  abx_box *box;
  CHECK(abx_config_new(&config) == 0 && abx_config_set(config, "image", "busybox") == 0);
  CHECK(abx_box_start(ctx, config, NULL, &box) == 0);
  abx_config_free(config);
  return box;
}

static abx_op *shell(abx_box *box, const char *script) {
  abx_op *op;
  abx_value *options = abx_value_map();
  abx_value_set(options, "user", abx_value_string("root"));
  abx_value_set(options, "stdin", abx_value_bool(1));
  CHECK(abx_box_exec(box, (const char *[]){"sh", "-c", script}, 3, options, &op) == 0);
  abx_value_free(options);
  return op;
}

/* Through one descriptor, as a program with a loop of its own would. */
static void poll_until_done(abx_ctx *ctx, abx_op *op) {
  while (abx_op_status(op) == ABX_EAGAIN) {
    struct pollfd watched = {.fd = abx_ctx_fd(ctx), .events = POLLIN};
    poll(&watched, 1, (int)abx_ctx_timeout(ctx));
    CHECK(abx_ctx_run(ctx, 0) == 0);
  }
}

static void transfer_in_parallel(abx_ctx *ctx, abx_box *box) {
  abx_op *ops[PARALLEL];
  char *bytes = malloc(TRANSFER);
  CHECK(bytes);
  for (int i = 0; i < PARALLEL; i++) {
    ops[i] = shell(box, "exec cat");
    CHECK(abx_op_write(ops[i], memset(bytes, i, TRANSFER), TRANSFER) == 0);
    CHECK(abx_op_end_input(ops[i]) == 0);
  }
  for (int i = 0; i < PARALLEL; i++) {
    size_t len;
    poll_until_done(ctx, ops[i]);
    const char *output = abx_op_output(ops[i], ABX_EVENT_STDOUT, &len);
    CHECK(len == TRANSFER && memcmp(output, memset(bytes, i, TRANSFER), len) == 0);
    abx_op_free(ops[i]);
  }
  free(bytes);
}

static void close_in_callback(const abx_event *event, void *box) {
  if (event->kind == ABX_EVENT_STDOUT) abx_box_close(box);
}

static void *use_a_context(void *unused) {
  abx_ctx *ctx;
  abx_op *op;
  CHECK(abx_ctx_new(NULL, NULL, &ctx) == 0);
  abx_box *doomed = start_box(ctx), *survivor = start_box(ctx);
  CHECK(abx_box_read(survivor, NULL, NULL, &op) == ABX_EINVAL && !op);
  CHECK(abx_box_exec(NULL, NULL, 0, NULL, &op) == ABX_EINVAL);
  CHECK(abx_ctx_free(ctx) == ABX_EBUSY);

  op = shell(doomed, "echo c > /proc/sysrq-trigger");
  CHECK(abx_op_wait(op) == ABX_EGUEST);
  abx_op_free(op);
  abx_box_close(doomed);

  transfer_in_parallel(ctx, survivor);
  op = shell(survivor, "echo; sleep 1000");
  abx_op_listen(op, close_in_callback, survivor);
  CHECK(abx_op_wait(op) == ABX_ESTALE);
  abx_op_free(op);
  CHECK(abx_ctx_free(ctx) == 0);
  return unused;
}

int main(void) {
  abx_ctx *ctx;
  process_state before, after;
  /* libuv keeps one pipe from its first loop on. */
  CHECK(abx_ctx_new(NULL, NULL, &ctx) == 0 && abx_ctx_free(ctx) == 0);
  observe(&before);
  pid_t own_child = fork();
  if (own_child == 0) _exit(7);

  pthread_t other;
  CHECK(pthread_create(&other, NULL, use_a_context, NULL) == 0);
  use_a_context(NULL);
  pthread_join(other, NULL);

  int status;
  CHECK(waitpid(own_child, &status, 0) == own_child && WEXITSTATUS(status) == 7);
  CHECK(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
  observe(&after);
  for (int number = 1; number < 32; number++) {
    CHECK(before.handlers[number] == after.handlers[number]);
    CHECK(before.blocked[number] == after.blocked[number]);
  }
  CHECK(strcmp(before.cwd, after.cwd) == 0 && before.mask == after.mask);
  CHECK(before.descriptors == after.descriptors);
  return 0;
}
