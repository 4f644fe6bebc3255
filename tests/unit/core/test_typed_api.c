/* Tests the checked readers and setters, the readers of questions, and calls by name. */
#include <math.h>
#include <string.h>

#include "support/unit.h"

static abx_value *parse(const char *json) { return abx_value_from_json(json, strlen(json)); }

static void a_checked_reader_tells_absent_from_mistyped(void **state) {
  (void)state;
  abx_value *map = parse(
      "{\"n\": 3, \"s\": \"3\", \"nul\": \"a\\u0000b\", \"null\": null,"
      " \"yes\": true, \"list\": [1], \"map\": {}}");
  int64_t number = 7;
  assert_int_equal(abx_value_get_int(map, "m", &number), ABX_ENOENT);
  assert_int_equal(abx_value_get_int(map, "null", &number), ABX_ENOENT);
  assert_int_equal(abx_value_get_int(map, "s", &number), ABX_EINVAL);
  assert_int_equal(abx_value_get_int(map, "yes", &number), ABX_EINVAL);
  assert_int_equal(abx_value_get_int(NULL, "n", &number), ABX_EINVAL);
  assert_int_equal(abx_value_get_int(map, "n", NULL), ABX_EINVAL);
  assert_int_equal(number, 7);
  assert_true(abx_value_get_int(map, "n", &number) == 0 && number == 3);

  double real;
  int32_t truth;
  const char *text;
  size_t len;
  const abx_value *inner;
  assert_true(abx_value_get_float(map, "n", &real) == 0 && real == 3);
  assert_int_equal(abx_value_get_bool(map, "n", &truth), ABX_EINVAL);
  assert_true(abx_value_get_bool(map, "yes", &truth) == 0 && truth == 1);
  assert_true(abx_value_get_string(map, "s", &text) == 0 && strcmp(text, "3") == 0);
  assert_int_equal(abx_value_get_string(map, "nul", &text), ABX_EINVAL);
  assert_true(abx_value_get_bytes(map, "nul", &text, &len) == 0 && len == 3);
  assert_int_equal(abx_value_get_list(map, "map", &inner), ABX_EINVAL);
  assert_true(abx_value_get_list(map, "list", &inner) == 0 && abx_value_count(inner) == 1);
  assert_int_equal(abx_value_get_map(map, "map", &inner), 0);
  abx_value_free(map);
}

static void a_wrong_item_fails_the_map(void **state) {
  (void)state;
  for (int i = 0; i < 3; i++) {
    abx_value *map = abx_value_map();
    assert_int_equal(abx_value_set_int(map, "n", 1), 0);
    assert_int_equal(i == 0   ? abx_value_set_string(map, "a", NULL)
                     : i == 1 ? abx_value_set_float(map, "a", NAN)
                              : abx_value_set_bytes(map, "a", NULL, 1),
                     ABX_EINVAL);
    assert_non_null(abx_value_error(map));
    assert_int_equal(abx_value_get_int(map, "n", &(int64_t){0}), ABX_EINVAL);
    abx_value_free(map);
  }
}

static void a_mistyped_key_is_reported_where_it_is_set(void **state) {
  abx_ctx *ctx = ((test_env *)*state)->ctx;
  static const char *const wrong[][2] = {{"memroy", "did you mean \"memory\""},
                                         {"workspace.limits.fils", "did you mean \"files\""},
                                         {"secrets.KEY.heder", "did you mean \"header\""},
                                         {"setup.rnu", "setup.rnu: unknown key"},
                                         {"memory.size", "memory: must be a size"}};
  for (size_t i = 0; i < ABX__COUNT(wrong); i++) {
    abx_config *config;
    abx_box *box;
    assert_int_equal(abx_config_new(&config), 0);
    /* This one is incomplete until a later set, which is no mistake. */
    assert_int_equal(abx_config_set(config, "image.context", "."), 0);
    assert_null(abx_config_error(config));
    assert_int_equal(abx_config_set(config, wrong[i][0], "1"), ABX_EPOLICY);
    assert_contains(abx_config_error(config), wrong[i][1]);
    assert_int_equal(abx_box_start(ctx, config, NULL, &box), ABX_EPOLICY);
    assert_string_equal(abx_ctx_error(ctx), abx_config_error(config));
    abx_config_free(config);
  }
}

static void only_a_command_has_an_exit_status(void **state) {
  abx_ctx *ctx = ((test_env *)*state)->ctx;
  abx_op *op;
  assert_int_equal(abx_list(ctx, NULL, &op), 0);
  assert_int_equal(abx_op_exit_status(op), ABX_EAGAIN);
  assert_int_equal(abx_op_wait(op), 0);
  assert_int_equal(abx_op_exit_status(op), ABX_EINVAL);
  abx_op_free(op);
  assert_int_equal(abx_recover(ctx, "absent", &op), 0);
  assert_int_equal(abx_op_wait(op), ABX_ENOENT);
  assert_int_equal(abx_op_exit_status(op), ABX_ENOENT);
  abx_op_free(op);
}

static void a_call_by_name_reaches_only_public_methods(void **state) {
  abx_ctx *ctx = ((test_env *)*state)->ctx;
  abx_op *op;
  static const struct {
    const char *method;
    int code;
  } refused[] = {
      {"nothing", ABX_ENOTSUP},     {"fork_out", ABX_ENOTSUP}, {"start", ABX_ENOTSUP},
      {"decide", ABX_ENOTSUP},      {"exec", ABX_EINVAL},      {"explain", ABX_EINVAL},
      {"remove_image", ABX_EINVAL}, {"sync_out", ABX_ENOTSUP}, {"workspace_guest", ABX_ENOTSUP}};
  for (size_t i = 0; i < ABX__COUNT(refused); i++)
    assert_int_equal(abx_call(ctx, refused[i].method, NULL, NULL, &op), refused[i].code);
  assert_int_equal(abx_call(ctx, "disk_usage", NULL, NULL, &op), 0);
  assert_int_equal(abx_op_wait(op), 0);
  assert_non_null(abx_value_get(abx_op_result(op), "kinds"));
  abx_op_free(op);
}

static void a_removal_of_what_is_absent_fails(void **state) {
  abx_ctx *ctx = ((test_env *)*state)->ctx;
  abx_op *ops[3];
  assert_int_equal(abx_remove_image(ctx, "absent", &ops[0]), 0);
  assert_int_equal(abx_remove_volume(ctx, "absent", NULL, &ops[1]), 0);
  assert_int_equal(abx_remove_login(ctx, "absent", &ops[2]), 0);
  for (size_t i = 0; i < ABX__COUNT(ops); i++) {
    assert_int_equal(abx_op_wait(ops[i]), ABX_ENOENT);
    assert_contains(abx_op_error(ops[i]), "absent");
    abx_op_free(ops[i]);
  }
}

static void questions_are_read_by_kind(void **state) {
  (void)state;
  abx_value *request = parse(
      "{\"hook\": \"ask\", \"kind\": \"request\", \"default\": \"ask\", \"method\": \"PUT\","
      " \"host\": \"a.test\", \"port\": 443, \"path\": \"/p\", \"headers\": {\"x-a\": \"1\"}}");
  abx_value *lookup = parse("{\"kind\": \"dns\", \"name\": \"b.test\", \"default\": \"allow\"}");
  abx_value *bare = parse("{\"kind\": \"connect\", \"address\": \"192.0.2.1\"}");
  assert_string_equal(abx_question_hook(request), "ask");
  assert_string_equal(abx_question_method(request), "PUT");
  assert_string_equal(abx_question_path(request), "/p");
  assert_string_equal(abx_question_header(request, "X-A"), "1");
  assert_null(abx_question_header(lookup, "X-A"));
  assert_string_equal(abx_question_host(request), "a.test");
  assert_string_equal(abx_question_host(lookup), "b.test");
  assert_string_equal(abx_question_host(bare), "192.0.2.1");
  assert_int_equal(abx_question_port(request), 443);
  assert_int_equal(abx_question_port(lookup), ABX_ENOENT);
  assert_int_equal(abx_question_default(request), ABX_ASK);
  assert_int_equal(abx_question_default(lookup), ABX_ALLOW);
  assert_int_equal(abx_question_default(NULL), ABX_DENY);
  abx_value_free(request);
  abx_value_free(lookup);
  abx_value_free(bare);
}

static void a_fork_drops_no_rule_or_hook_unless_it_is_told_to(void **state) {
  (void)state;
  static const struct {
    const char *options;
    int expected;
  } cases[] = {
      {"{\"source_hooks\": [\"on_dns\"]}", 1},
      {"{\"inherit\": false}", 0},
      {"{\"keys\": [\"env\", \"deny\", \"env.image\", \"images\"]}", 1},
      {"{\"keys\": [\"env\", \"image\"]}", ABX_EINVAL},
      {"{\"keys\": [\"workspace.path\"]}", ABX_EINVAL},
      {"{\"keys\": [\"lua\"]}", ABX_EINVAL},
      {"{\"inherit\": true, \"keys\": [\"lua\"]}", 1},
      {"{\"inherit\": false, \"keys\": [\"image\"]}", 0},
      {"{\"hooks\": [\"on_dns\"], \"source_hooks\": [\"on_dns\"]}", ABX_EPOLICY},
      {"{\"inherit\": false, \"hooks\": [\"on_dns\"], \"source_hooks\": [\"on_dns\"]}", 0},
      {"{\"inherit\": true, \"hooks\": [\"on_export\"], \"source_hooks\": [\"on_dns\"]}", 1},
      {"{\"inherit\": true, \"hooks\": [\"on_dns\"], \"source_hooks\": [\"on_dns\"]}", ABX_EPOLICY},
  };
  for (size_t i = 0; i < ABX__COUNT(cases); i++) {
    char *problem;
    abx_value *options = parse(cases[i].options);
    assert_int_equal(abx_fork_inherits(options, &problem), cases[i].expected);
    assert_int_equal(problem != NULL, cases[i].expected < 0);
    abx_free(problem);
    abx_value_free(options);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_checked_reader_tells_absent_from_mistyped),
      cmocka_unit_test(a_wrong_item_fails_the_map),
      env_test(a_mistyped_key_is_reported_where_it_is_set),
      env_test(only_a_command_has_an_exit_status),
      env_test(a_call_by_name_reaches_only_public_methods),
      env_test(a_removal_of_what_is_absent_fails),
      cmocka_unit_test(questions_are_read_by_kind),
      cmocka_unit_test(a_fork_drops_no_rule_or_hook_unless_it_is_told_to),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
