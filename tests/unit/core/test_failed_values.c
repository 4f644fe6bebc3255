/* Tests that options and configurations that failed to build fail each call that they are given
 * to. */
#include <stdlib.h>

#include "core/json.h"
#include "loop/ctx.h"
#include "support/unit.h"

static abx_value *parsed(const char *text) { return abx_value_from_json(text, strlen(text)); }

/* Takes `options`. */
static void is_refused(abx_ctx *ctx, abx_value *options, int code, const char *words) {
  abx_op *op;
  abx_box *box;
  abx_ctx *other;
  abx_config *config;
  assert_int_equal(abx_trust(ctx, options, &op), code);
  assert_non_null(strstr(abx_ctx_error(ctx), words));
  assert_int_equal(abx_ctx_new(NULL, options, &other), code);
  assert_int_equal(abx_config_new(&config), 0);
  assert_int_equal(abx_box_start(ctx, config, options, &box), code);
  assert_int_equal(abx_config_add_project(config, ".", options), code);
  assert_int_equal(abx_check(ctx, config, NULL, &op), code);
  assert_int_equal(abx_box_start(ctx, config, NULL, &box), code);
  abx_config_free(config);
  abx_value_free(options);
}

static void malformed_json_is_not_taken_for_no_options(void **state) {
  abx_ctx *ctx = ((test_env *)*state)->ctx;
  is_refused(ctx, parsed("{\"dry_run\": true,}"), ABX_EINVAL, "malformed JSON at line 1");
  is_refused(ctx, parsed("{\"dry_run\": true, \"dry_run\": false}"), ABX_EINVAL, "duplicate");
  is_refused(ctx, parsed("{\"dry_run\": \"yes\"}"), ABX_EINVAL, "true or false");
  is_refused(ctx, parsed("null"), ABX_EINVAL, "a map");
  is_refused(ctx, abx_value_from_json(NULL, 0), ABX_EINVAL, "NULL");
  abx_value *failed = parsed("{");
  assert_int_equal(abx_value_kind(failed), ABX_VALUE_NULL);
  assert_null(abx_value_as_string(failed, NULL));
  assert_null(abx_value_to_json(failed, 1));
  is_refused(ctx, abx_value_copy(failed), ABX_EINVAL, "malformed");
  abx_value_free(failed);
}

static void a_failed_set_or_append_spoils_all_that_holds_it(void **state) {
  abx_ctx *ctx = ((test_env *)*state)->ctx;
  abx_value *map = abx_value_map(), *list = abx_value_list();
  assert_null(abx_value_error(map));
  assert_true(abx_value_append(list, parsed("[")) < 0);
  assert_true(abx_value_set(map, "paths", list) < 0);
  assert_int_equal(abx_value_set(map, "dry_run", abx_value_bool(1)), 0);
  abx_config *config;
  assert_int_equal(abx_config_new(&config), 0);
  assert_int_equal(abx_config_add(config, NULL, map), ABX_EINVAL);
  abx_config_free(config);
  is_refused(ctx, map, ABX_EINVAL, "a set or an append");
}

static void *no_memory(size_t size) { return (void)size, NULL; }

static void so_does_a_lack_of_memory(void **state) {
  abx_value *map = abx_value_map();
  json_set_alloc_funcs(no_memory, free);
  abx_value *made[] = {abx_value_map(), abx_value_list(), abx_value_copy(map), map};
  int32_t rc = abx_value_set(map, "dry_run", abx_value_bool(1));
  json_set_alloc_funcs(malloc, free);
  assert_int_equal(rc, ABX_ENOMEM);
  for (size_t i = 0; i < ABX__COUNT(made); i++)
    is_refused(((test_env *)*state)->ctx, made[i], ABX_ENOMEM, "memory");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      env_test(malformed_json_is_not_taken_for_no_options),
      env_test(a_failed_set_or_append_spoils_all_that_holds_it),
      env_test(so_does_a_lack_of_memory),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
