/* Gives unit tests a context in a temporary folder. */
#include "support/unit.h"

#include <stdlib.h>

#include "core/fs.h"
#include "core/text.h"

int test_env_setup(void **state) {
  test_env *env = calloc(1, sizeof *env);
  assert_non_null(env);
  *env = (test_env){.folder = "/tmp/agentbox-unit-XXXXXX"};
  assert_non_null(mkdtemp(env->folder));
  setenv("HOME", env->folder, 1);
  char *home = abx__format("%s/state", env->folder);
  abx_value *options = abx_value_map();
  assert_int_equal(abx_value_set(options, "home", abx_value_string(home)), 0);
  assert_int_equal(abx_ctx_new(NULL, options, &env->ctx), 0);
  abx_value_free(options);
  free(home);
  *state = env;
  return 0;
}

int test_env_teardown(void **state) {
  test_env *env = *state;
  int rc = abx_ctx_free(env->ctx);
  abx__remove_tree(env->folder, NULL);
  free(env);
  return rc;
}

void test_run_until(abx_ctx *ctx, const bool *flag) {
  uint64_t deadline = uv_hrtime() + UINT64_C(60000000000);
  while (!*flag) {
    if (uv_hrtime() > deadline) fail_msg("%s", "the loop never got there");
    assert_int_equal(abx_ctx_run(ctx, 100), 0);
  }
}
