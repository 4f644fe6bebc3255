/* Loads policies for unit tests, and asks them for verdicts. */
#include "support/policy_fixture.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/fs.h"
#include "core/text.h"

const char *test_policy_path(const test_env *env, const char *name, char out[256]) {
  snprintf(out, 256, "%s/%s", env->folder, name);
  return out;
}

static void write_at(char *path, const char *text) {
  char *slash = strrchr(path, '/');
  *slash = '\0';
  assert_int_equal(abx__make_folders(path, 0700, NULL), 0);
  *slash = '/';
  assert_int_equal(abx__write_file(path, text, strlen(text), false, NULL), 0);
  free(path);
}

void test_policy_write(const test_env *env, const char *name, const char *text) {
  write_at(abx__format("%s/%s", env->folder, name), text);
}

void test_policy_write_profile(const test_env *env, const char *name, const char *text) {
  write_at(abx__format("%s/profiles/%s.lua", env->ctx->folders.config, name), text);
}

abx_config *test_policy_config(const char *const *sources) {
  abx_config *config;
  assert_int_equal(abx_config_new(&config), 0);
  for (int i = 0; sources[i]; i++) {
    char origin[24];
    snprintf(origin, sizeof origin, "%d.lua", i + 1);
    assert_int_equal(abx_config_add_lua(config, origin, sources[i], strlen(sources[i])), 0);
  }
  return config;
}

abx__policy *test_policy_load(const test_env *env, abx_config *config) {
  abx__policy *policy;
  abx__error error;
  if (abx__policy_load(env->ctx, NULL, abx__config_document(config), &policy, &error) < 0)
    fail_msg("%s", error.text);
  abx_config_free(config);
  return policy;
}

void test_policy_refused(const test_env *env, abx_config *config, int code, const char *message) {
  abx__policy *policy;
  abx__error error;
  if (abx__policy_load(env->ctx, NULL, abx__config_document(config), &policy, &error) == 0)
    fail_msg("it loaded, in place of \"%s\"", message);
  assert_contains(error.text, message);
  assert_int_equal(error.code, code);
  assert_null(policy);
  abx_config_free(config);
}

static const char *field(const json_t *result, const char *key) {
  const char *text = abx__json_string(result, key);
  return text ? text : "-";
}

void test_policy_expect(abx__policy *policy, const char *request, const char *expected) {
  const char *space = strchr(request, ' ');
  json_t *options = json_pack("{ss}", "url", space ? space + 1 : request), *result;
  if (space)
    json_object_set_new(options, "method", json_stringn(request, (size_t)(space - request)));
  abx__error error;
  if (abx__policy_check(policy, options, &result, &error) < 0) fail_msg("%s", error.text);
  char *got = abx__format("%s %s: %s %s %s", field(result, "verdict"), field(result, "rule"),
                          field(result, "reason"), field(result, "handling"), field(result, "to"));
  if (*expected == '~' ? !strstr(got, expected + 1) : !abx__starts_with(got, expected))
    fail_msg("%s gave \"%s\", not \"%s\"", request, got, expected);
  free(got);
  json_decref(result);
  json_decref(options);
}

void test_policy_setting(const abx__policy *policy, const char *key, const char *expected) {
  char *keys = strdup(key), *text = strdup(expected), *rest = keys;
  json_t *value = abx__policy_settings(policy)->document;
  for (const char *name; (name = strsep(&rest, "."));) value = json_object_get(value, name);
  for (char *quote = text; (quote = strchr(quote, '\''));) *quote = '"';
  json_t *wanted = json_loads(text, JSON_DECODE_ANY, NULL);
  if (!json_equal(value ? value : json_null(), wanted))
    fail_msg("%s is %s, not %s", key, json_dumps(value, JSON_ENCODE_ANY), text);
  json_decref(wanted);
  free(text);
  free(keys);
}
