/* Tests how helpers start and end, and what their jail lets them do. */
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/fs.h"
#include "loop/helper.h"
#include "os/anonymous_file.h"
#include "os/jail.h"
#include "support/unit.h"

typedef struct probe {
  abx__helper_spec spec;
  int fds[2], channel;
  bool ended;
  abx__error how;
} probe;

static void probe_open(probe *self, const test_env *env, char kind) {
  char path[PATH_MAX];
  int pair[2];
  abx__path(path, NULL, "%s/inside", env->folder);
  assert_int_equal(abx__make_folders(path, 0700, NULL), 0);
  abx__path(path, NULL, "%s/inside/file", env->folder);
  assert_int_equal(abx__write_file(path, "x", 1, false, NULL), 0);
  abx__path(path, NULL, "%s/outside", env->folder);
  assert_int_equal(abx__write_file(path, "x", 1, false, NULL), 0);
  assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
  assert_int_equal(write(pair[0], &kind, 1), 1);
  *self = (probe){.spec = {"probe", "the probe", self->fds, 2},
                  .fds = {pair[1], open(env->folder, O_RDONLY | O_CLOEXEC)},
                  .channel = pair[0]};
}

static void probe_started(probe *self) {
  close(self->fds[0]);
  close(self->fds[1]);
}

static void assert_it_can(const test_env *env, char kind, const char *expected) {
  probe self;
  abx__helper_process process;
  char list[512] = "";
  probe_open(&self, env, kind);
  assert_int_equal(abx__helper_spawn(&self.spec, &process, NULL), 0);
  probe_started(&self);
  abx__read_full(self.channel, list, sizeof list - 1);
  close(self.channel);
  abx__helper_reap(&process, NULL, NULL);
  assert_string_equal(list, expected);
}

static void a_plain_jail_allows_nothing(void **state) { assert_it_can(*state, 'n', "copy done "); }

static void one_that_polls_watches_no_file_twice(void **state) {
  assert_it_can(*state, 'p', "watch copy done ");
}

static void a_reader_reads_only_its_folders(void **state) {
  if (abx__landlock_version() == 0) skip();
  assert_it_can(*state, 'r', "read-inside stat copy done ");
}

static void one_that_dials_gets_no_unix_socket(void **state) {
  if (abx__landlock_version() == 0) skip();
  assert_it_can(*state, 'd', "read-inside stat ip-socket stream-pair copy thread done ");
}

static void on_ended(void *user, const abx__error *how) {
  probe *self = user;
  self->ended = true;
  self->how = *how;
}

static void assert_it_ends(const test_env *env, char kind, const char *why, const char *expected) {
  probe self;
  abx__helper *helper;
  probe_open(&self, env, kind);
  assert_int_equal(abx__helper_start(env->ctx, &self.spec, on_ended, &self, &helper, NULL), 0);
  probe_started(&self);
  if (kind == 's') abx__helper_kill(helper, why);
  test_run_until(env->ctx, &self.ended);
  close(self.channel);
  assert_string_equal(self.how.text, expected);
}

static void its_end_is_reported(void **state) {
  assert_it_ends(*state, 'f', NULL, "the probe ended with status 1: last \\x1b words");
  assert_it_ends(*state, 's', NULL, "the probe was killed by signal 9");
  assert_it_ends(*state, 's', "stopped answering", "the probe stopped answering");
}

static void it_dies_with_its_owner(void **state) {
  probe self;
  probe_open(&self, *state, 's');
  pid_t owner = fork();
  if (owner == 0) {
    abx__helper_process process;
    bool started = abx__helper_spawn(&self.spec, &process, NULL) == 0;
    _exit(started && write(self.fds[0], "!", 1) == 1 ? 0 : 1);
  }
  probe_started(&self);
  char mark = 0;
  assert_int_equal(read(self.channel, &mark, 1), 1);
  struct pollfd hang_up = {.fd = self.channel};
  assert_int_equal(poll(&hang_up, 1, 60000), 1);
  close(self.channel);
}

static void a_program_file_cannot_be_changed(void **state) {
  (void)state;
  int fd = abx__program_file("test", "abc", 3, NULL);
  assert_true(fd >= 0 && pwrite(fd, "x", 1, 0) < 0 && ftruncate(fd, 0) < 0);
  close(fd);
}

static void restarts_are_bounded(void **state) {
  (void)state;
  abx__restarts restarts = {0};
  for (int i = 0; i < 5; i++) assert_true(abx__helper_may_restart(&restarts));
  assert_false(abx__helper_may_restart(&restarts));
}

int main(int argc, char **argv) {
  char path[PATH_MAX];
  if (argc < 1 || abx__path(path, NULL, "%s/jail_probe", dirname(argv[0])) < 0) return 1;
  setenv("SWAP_HELPER_probe", path, 1);
  const struct CMUnitTest tests[] = {
      env_test(a_plain_jail_allows_nothing),
      env_test(one_that_polls_watches_no_file_twice),
      env_test(a_reader_reads_only_its_folders),
      env_test(one_that_dials_gets_no_unix_socket),
      env_test(its_end_is_reported),
      env_test(it_dies_with_its_owner),
      cmocka_unit_test(a_program_file_cannot_be_changed),
      cmocka_unit_test(restarts_are_bounded),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
