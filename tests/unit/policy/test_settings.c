/* Tests that a setting has one default, whether its document is merged or stored. */
#include <uv.h>

#include "policy/settings.h"
#include "support/unit.h"

static abx__settings settings_of(json_t *document) {
  abx__settings settings = {0};
  assert_non_null(document);
  assert_int_equal(abx__settings_read(&settings, document, NULL), 0);
  json_decref(document);
  return settings;
}

static void the_default_machine_follows_the_host(void **state) {
  (void)state;
  abx__settings settings = settings_of(abx__settings_defaults());
  uint64_t host = uv_get_total_memory(), limit = uv_get_constrained_memory();
  if (limit && limit < host) host = limit;
  assert_true(settings.memory == UINT64_C(2) << 30 || settings.memory < host * 6 / 10);
  assert_true(settings.memory == UINT64_C(16) << 30 || settings.memory > host / 4);
  assert_in_range(settings.cpus, 2, 8);
  abx__settings_free(&settings);
}

static void a_stored_document_falls_back_on_the_defaults_of_a_policy(void **state) {
  (void)state;
  abx__settings merged = settings_of(abx__settings_defaults()), stored = settings_of(json_object());
  assert_int_equal(stored.memory, merged.memory);
  assert_int_equal(stored.cpus, merged.cpus);
  assert_int_equal(stored.disk, merged.disk);
  assert_string_equal(stored.image.name, merged.image.name);
  assert_false(stored.has_workspace);
  assert_int_equal(stored.workspace.limits.files, abx__default_limits.files);
  abx__settings_free(&merged);
  abx__settings_free(&stored);
}

static void a_setup_has_its_own_timeout_or_else_that_of_the_box(void **state) {
  (void)state;
  abx__settings own = settings_of(json_pack("{si s{si}}", "timeout", 5, "setup", "timeout", 7));
  abx__settings of_box = settings_of(json_pack("{si s{}}", "timeout", 5, "setup"));
  abx__settings neither = settings_of(json_pack("{s{}}", "setup"));
  assert_int_equal(own.setup.timeout_ms, 7);
  assert_int_equal(of_box.setup.timeout_ms, 5);
  assert_int_equal(neither.setup.timeout_ms, 3600 * 1000);
  assert_int_equal(neither.timeout_ms, 0);
  abx__settings_free(&own);
  abx__settings_free(&of_box);
  abx__settings_free(&neither);
}

static void a_copy_outlives_its_source(void **state) {
  (void)state;
  abx__settings source = settings_of(json_pack("{ss s[s]}", "user", "someone", "ca", "/a.pem")),
                copy = {0};
  abx__settings_copy(&copy, &source);
  abx__settings_free(&source);
  assert_int_equal(copy.document->refcount, 1);
  assert_string_equal(copy.user, "someone");
  assert_string_equal(copy.ca.items[0], "/a.pem");
  abx__settings_free(&copy);
}

static void a_damaged_list_keeps_its_sound_items(void **state) {
  (void)state;
  abx__settings settings = settings_of(
      json_pack("{s[isn] s{si ss} s{s{} s{ss}} s[s]}", "tools", 1, "/opt", "mounts", "/a", 1, "/b",
                "/host", "volumes", "/c", "/d", "name", "data", "secrets", "A"));
  assert_int_equal(settings.tools.count, 1);
  assert_string_equal(settings.tools.items[0], "/opt");
  assert_null(settings.tools.items[1]);
  assert_int_equal(settings.mounts.count, 1);
  assert_string_equal(settings.mounts.items[0].at, "/b");
  assert_int_equal(settings.volumes.count, 1);
  assert_string_equal(settings.volumes.items[0].name, "data");
  assert_int_equal(settings.secrets.count, 0);
  abx__settings_free(&settings);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_default_machine_follows_the_host),
      cmocka_unit_test(a_stored_document_falls_back_on_the_defaults_of_a_policy),
      cmocka_unit_test(a_setup_has_its_own_timeout_or_else_that_of_the_box),
      cmocka_unit_test(a_copy_outlives_its_source),
      cmocka_unit_test(a_damaged_list_keeps_its_sound_items),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
