/* Tests starting and watching child processes. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "loop/child.h"
#include "support/unit.h"

static int shell(const char *script, uint64_t timeout_ms, abx__buf *out, abx__error *error) {
  abx__child_spec spec = {.argv = (const char *[]){"sh", "-c", script, NULL}};
  return abx__child_run(NULL, &spec, timeout_ms, out, error);
}

static void a_child_inherits_no_variable_descriptor_or_signal_state(void **state) {
  (void)state;
  abx__buf out = {0};
  int null = open("/dev/null", O_RDONLY), leaked = dup2(null, 9);
  setenv("CANARY", "1", 1);
  signal(SIGHUP, SIG_IGN);
  assert_int_equal(shell("echo \"[$CANARY]\"; test -e /proc/$$/fd/9 && echo leak; "
                         "exec grep -E 'Sig(Ign|Blk)' /proc/self/status",
                         0, &out, NULL),
                   0);
  assert_string_equal(out.data, "[]\nSigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
  close(null);
  close(leaked);
  abx__buf_free(&out);
}

static void failures_name_their_cause(void **state) {
  (void)state;
  abx__error error;
  abx__buf small = {.max = 100};
  assert_int_equal(shell("printf 'no \\033luck\\n' >&2; exit 3", 0, NULL, &error), ABX_ESYS);
  assert_string_equal(error.text, "sh ended with status 3: no \\x1bluck");
  assert_int_equal(shell("sleep 100", 50, NULL, &error), ABX_ETIMEDOUT);
  assert_int_equal(shell("yes", 0, &small, &error), ABX_ELIMIT);
  abx__child_spec missing = {.argv = (const char *[]){"/no/such/program", NULL}};
  assert_int_equal(abx__child_run(NULL, &missing, 0, NULL, &error), ABX_ENOENT);
  abx__buf_free(&small);
}

typedef struct outcome {
  bool exited;
  int status;
} outcome;

static void on_exit_status(void *user, int status) { *(outcome *)user = (outcome){true, status}; }

static void a_watched_child_is_reaped_without_sigchld(void **state) {
  test_env *env = *state;
  outcome seen = {0};
  abx__child *child;
  struct sigaction action;
  abx__child_spec spec = {.argv = (const char *[]){"sleep", "100", NULL}};
  assert_int_equal(abx__child_start(env->ctx, &spec, on_exit_status, &seen, &child, NULL), 0);
  pid_t pid = abx__child_pid(child);
  abx__child_kill(child);
  test_run_until(env->ctx, &seen.exited);
  assert_int_equal(seen.status, 128 + SIGKILL);
  assert_int_equal(kill(pid, 0), -1);
  sigaction(SIGCHLD, NULL, &action);
  assert_true(action.sa_handler == SIG_DFL);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_child_inherits_no_variable_descriptor_or_signal_state),
      cmocka_unit_test(failures_name_their_cause),
      env_test(a_watched_child_is_reaped_without_sigchld),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
