/* Tests the basic helpers of lib/core. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "box/record.h"
#include "core/text.h"
#include "loop/audit.h"
#include "support/unit.h"

static void buffer_failure_sticks_at_its_cap(void **state) {
  (void)state;
  abx__buf buf = {.max = 4};
  abx__buf_text(&buf, "abcd");
  assert_false(buf.bad);
  abx__buf_u8(&buf, 'e');
  abx__buf_consume(&buf, 2);
  abx__buf_u8(&buf, 'f');
  assert_true(buf.bad);
  assert_string_equal(buf.data, "cd");
  assert_null(abx__buf_detach(&buf));
}

static void buffer_as_a_queue_keeps_order_in_bounded_memory(void **state) {
  (void)state;
  abx__buf buf = {0};
  for (uint32_t number = 0; number < 100000; number++) {
    abx__buf_u32(&buf, number);
    if (number < 100) continue;
    abx__cur cur = abx__cur_of(buf.data, buf.len);
    assert_int_equal(abx__cur_u32(&cur), number - 100);
    abx__buf_consume(&buf, 4);
  }
  assert_true(buf.capacity < 2000);
  abx__buf_free(&buf);
}

static void cursor_refuses_short_and_split_strings(void **state) {
  (void)state;
  static const char *const malformed[] = {"\0\0\0\4a\0b\0", "\0\0\0\4abcd", "\0\0\0\5abc\0",
                                          "\0\0\0\0abc\0"};
  for (size_t i = 0; i < ABX__COUNT(malformed); i++) {
    abx__cur cur = abx__cur_of(malformed[i], 8);
    assert_string_equal(abx__cur_string(&cur), "");
    assert_true(cur.bad);
  }
}

static void escaping_shows_what_a_terminal_would_obey(void **state) {
  (void)state;
  static const char text[] = "a\x1b[2J\n\xc2\x9b\xe2\x80\xae\xff\xc0\xaf\xc3\xa9\xe2\x80\xac";
  char *shown = abx_escape(text, sizeof text - 1);
  assert_string_equal(shown, "a\\x1b[2J\\n\\u{9b}\\u{202e}\\xff\\xc0\\xaf\xc3\xa9\\u{202c}");
  abx_free(shown);
  char small[8];
  assert_string_equal(abx__escape_into(small, sizeof small, "abcdefghij", 10), "abcd...");
}

static void json_carries_any_bytes(void **state) {
  (void)state;
  abx_value *list = abx_value_list();
  abx_value_append(list, abx_value_bytes("\xff\0z", 3));
  abx_value_append(list, abx_value_bytes("\"\x1b\0\xc2\x9b", 5));
  char *lossy = abx_value_to_json(list, 0), *exact = abx_value_to_json(list, 1);
  assert_string_equal(lossy, "[\"\\ufffd\\u0000z\",\"\\\"\\u001b\\u0000\\u009b\"]");
  abx_value *back = abx_value_from_json(exact, strlen(exact));
  assert_true(json_equal(abx__json_of(back), abx__json_of(list)));
  abx_free(lossy);
  abx_free(exact);
  abx_value_free(back);
  abx_value_free(list);
}

static void options_are_checked_against_their_shape(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"{\"name\":\"a\",\"forse\":true}", "unknown option 'forse' (did you mean 'force'?)"},
      {"{\"name\":\"a\",\"force\":1}", "'force' must be true or false"},
      {"{\"name\":\"a\\u0000b\"}", "'name' must be a string without NUL"},
      {"{\"force\":true}", "'name' is required"},
  };
  for (size_t i = 0; i < ABX__COUNT(cases); i++) {
    abx__error error;
    json_t *options = abx__json_parse(cases[i][0], strlen(cases[i][0]), NULL);
    assert_int_equal(abx__json_check(options, "name:string! force:bool", &error), ABX_EINVAL);
    assert_string_equal(error.text, cases[i][1]);
    json_decref(options);
  }
}

static void a_stored_file_of_a_newer_version_is_refused(void **state) {
  test_env *env = *state;
  char path[PATH_MAX];
  json_t *map = json_object(), *loaded;
  abx__path(path, NULL, "%s/file.json", env->folder);
  assert_int_equal(abx__json_save(path, map, 2, true, NULL), 0);
  assert_int_equal(abx__json_load(path, 1, &loaded, NULL), ABX_ENOTSUP);
  assert_int_equal(abx__write_file(path, "{\"vers", 6, false, NULL), 0);
  assert_int_equal(abx__json_load(path, 1, &loaded, NULL), ABX_EPROTO);
  json_decref(map);
}

static void removing_a_tree_follows_no_link(void **state) {
  test_env *env = *state;
  assert_int_equal(chdir(env->folder), 0);
  assert_int_equal(abx__make_folders("tree/shut", 0700, NULL), 0);
  assert_int_equal(abx__make_folders("outside/kept", 0700, NULL), 0);
  assert_int_equal(symlink("../../outside", "tree/shut/link"), 0);
  assert_int_equal(chmod("tree/shut", 0), 0);
  assert_int_equal(abx__remove_tree("tree", NULL), 0);
  assert_int_equal(access("tree", F_OK), -1);
  assert_int_equal(access("outside/kept", F_OK), 0);
  assert_int_equal(chdir("/"), 0);
}

static void write_one_record(const char *path) {
  abx__audit *audit;
  assert_int_equal(abx__audit_open(path, NULL, "b", NULL, NULL, &audit, NULL), 0);
  abx__audit_write(audit, "dns", json_pack("{ss}", "host", "a\nb"));
  abx__audit_close(audit);
}

static void the_audit_log_goes_on_after_a_torn_line(void **state) {
  test_env *env = *state;
  static const char torn[] = "{\"seq\":41,\"kind\":\"box\"}\n{\"seq\":4";
  char path[PATH_MAX];
  abx__buf log = {0};
  abx__path(path, NULL, "%s/log", env->folder);
  assert_int_equal(abx__write_file(path, torn, strlen(torn), false, NULL), 0);
  write_one_record(path);
  write_one_record(path);
  assert_int_equal(abx__read_file(path, &log, NULL), 0);
  assert_contains((char *)log.data, "{\"seq\":4\n{\"seq\":42,");
  assert_contains((char *)log.data, "\"kind\":\"dns\",\"host\":\"a\\nb\"}\n{\"seq\":43,");
  abx__buf_free(&log);
}

static void keep_record(void *user, json_t *record) {
  json_t **last = user;
  json_decref(*last);
  *last = json_incref(record);
}

static void a_flood_of_requests_hides_no_connection_from_the_audit_log(void **state) {
  (void)state;
  static char path[1 << 20];
  memset(path, 'a', sizeof path - 1);
  json_t *request = json_pack("{ss}", "path", path), *last = NULL;
  abx__audit *audit;
  assert_int_equal(abx__audit_open("/dev/null", NULL, "b", keep_record, &last, &audit, NULL), 0);
  for (int i = 0; i < 600; i++) abx__audit_write(audit, "request", json_incref(request));
  assert_string_equal(abx__json_string(last, "event"), "log_full");
  abx__audit_write(audit, "connect", json_object());
  assert_string_equal(abx__json_string(last, "kind"), "connect");
  abx__audit_close(audit);
  json_decref(request);
  json_decref(last);
}

static void box_names_cannot_be_paths(void **state) {
  (void)state;
  static const char *const refused[] = {"", "..", "a/b", "-a", ".a", "a b", "a\n"};
  static const char *const hints[][2] = {
      {"my project (2)", "my-project-2"}, {".dotfiles", "dotfiles"}, {"\xe6\x97\xa5", "box"}};
  char name[ABX__MAX_NAME + 1];
  for (size_t i = 0; i < ABX__COUNT(refused); i++)
    assert_int_equal(abx__name_check(refused[i], NULL), ABX_EINVAL);
  for (size_t i = 0; i < ABX__COUNT(hints); i++) {
    abx__name_from_hint(hints[i][0], name);
    assert_string_equal(name, hints[i][1]);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(buffer_failure_sticks_at_its_cap),
      cmocka_unit_test(buffer_as_a_queue_keeps_order_in_bounded_memory),
      cmocka_unit_test(cursor_refuses_short_and_split_strings),
      cmocka_unit_test(escaping_shows_what_a_terminal_would_obey),
      cmocka_unit_test(json_carries_any_bytes),
      cmocka_unit_test(options_are_checked_against_their_shape),
      env_test(a_stored_file_of_a_newer_version_is_refused),
      env_test(removing_a_tree_follows_no_link),
      env_test(the_audit_log_goes_on_after_a_torn_line),
      cmocka_unit_test(a_flood_of_requests_hides_no_connection_from_the_audit_log),
      cmocka_unit_test(box_names_cannot_be_paths),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
