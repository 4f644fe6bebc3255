/* Tests the schema, layers, profiles and trust. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/text.h"
#include "policy/user/saved_rules.h"
#include "policy/user/trust.h"
#include "support/policy_fixture.h"

static void a_fresh_configuration_grants_nothing(void **state) {
  abx__policy *policy = TEST_POLICY(*state, NULL);
  test_policy_expect(policy, "https://a.test/", "deny default");
  test_policy_expect(policy, "udp://203.0.113.1:53", "deny default");
  test_policy_setting(policy, "workspace", "null");
  test_policy_setting(policy, "image", "'host'");
  assert_in_range(abx__policy_settings(policy)->memory, UINT64_C(2) << 30, UINT64_C(16) << 30);
  assert_true(abx__policy_settings(policy)->risks.count > 0);
  abx__policy_free(policy);
}

static void values_are_normalised(void **state) {
  test_env *env = *state;
  abx__policy *policy = TEST_POLICY(
      env,
      "return { cpus = 8 / 2, memory = '1.5 GiB', disk = '1g', timeout = '1h30m', env = {},"
      " workspace = { path = '/a/./b/', limits = { size = '1M' } }, tools = { '~/.nvm' },"
      " volumes = { ['~/.npm/'] = 'npm', ['/c'] = { 'c', shared = true } },"
      " ports = { '3000', 3000, '0:80' }, proxy = 'http://me:hunter2@p.test:3128',"
      " secrets = { A = { hosts = { 'A.test' }, ttl = 90 } } }");
  test_policy_setting(policy, "cpus", "4");
  test_policy_setting(policy, "memory", "1610612736");
  test_policy_setting(policy, "timeout", "5400000");
  test_policy_setting(policy, "workspace",
                      "{'path': '/a/b', 'at': '/workspace', 'exclude': [], 'include': [],"
                      " 'read_only': false, 'limits': {'size': 1048576}}");
  test_policy_setting(policy, "volumes",
                      "{'~/.npm': {'name': 'npm', 'shared': false},"
                      " '/c': {'name': 'c', 'shared': true}}");
  test_policy_setting(policy, "ports",
                      "[{'host_port': 3000, 'port': 3000}, {'host_port': 0, 'port': 80}]");
  test_policy_setting(
      policy, "secrets.A",
      "{'hosts': ['a.test'], 'ttl': 90000, 'from': {'env': 'A'}, 'optional': false}");
  assert_string_equal(abx__policy_settings(policy)->tools.items[0], TEST_PATH(env, ".nvm"));
  assert_string_equal(abx__policy_proxy(policy), "http://me:hunter2@p.test:3128");
  json_t *account = abx__policy_explain(policy);
  char *text = json_dumps(account, 0);
  assert_contains(text, "me:***@p.test");
  assert_null(strstr(text, "hunter2"));
  free(text);
  json_decref(account);
  abx__policy_free(policy);
}

static void mistakes_name_the_file_the_line_and_the_fix(void **state) {
  static const char *const cases[][2] = {
      {"return {\n  alow = {} }", "1.lua:2: alow: unknown key; did you mean \"allow\"?"},
      {"-- alow = 1\r\n--[[\r\n]] return {\r\n  alow = {} }", "1.lua:4: alow:"},
      {"return {\r  cpus = 2,\r  alow = {} }", "1.lua:3: alow:"},
      {"local p = {}\np.cpus = 1\np.memmory = 2\nreturn p", "1.lua:3: memmory: unknown key; did"},
      {"return { secrets = {\n A = { hosts = { 'a.test' } },\n B = {\n hots = {} } } }",
       "1.lua:4: secrets.B.hots: unknown key; did you mean \"hosts\"?"},
      {"return { allow = {\n { 'a.test', methods = { 'GET' } },\n { 'b.test', methods = 'GET' } } "
       "}",
       "1.lua:3: allow[2].methods: must be a list"},
      {"return { on_dns = function() local a, cpus = {}, 1 end,\n cpus = '2' }",
       "1.lua:2: cpus: must be a whole number"},
      {"local hosts = { 'a.test',\n 'b test' }\nreturn { allow = hosts }", "1.lua:2: allow[2]: "},
      {"return {\n on_conect = function() end }", "1.lua:2: on_conect: unknown key; did you mean"},
      {"return { on_connect = 'deny' }", "on_connect: must be a function"},
      {"return { allow = { function() end } }", "not a function"},
      {"return { deny = { 'a.test', nil, 'b.test' } }", "deny[2]: is nil"},
      {"return { 'a.test' }", "[1]: this item needs a key"},
      {"return { memory = 2048 }", "must be at least 128"},
      {"return { timeout = '2 weeks' }", "must be a duration"},
      {"return { default = 'allow' }", "for every host, allow \"*\""},
      {"return {\n default = deny }", "1.lua:2: deny is not a variable"},
      {"return { offline = True }", "write true or false"},
      {"return { allow = { 'tcp://a.test' } }", "it needs a port"},
      {"return { allow = { { 'a.test', methods = {} } } }", "an empty list"},
      {"return { allow = { { 'a.test', inspect = false, paths = { '/a' } } } }", "need inspection"},
      {"return { allow = { { 'tcp://a.test:1', methods = { 'GET' } } } }", "are for HTTP rules"},
      {"return { deny = { { 'a.test', paths = { '/a?b=c' } } } }", "without the query"},
      {"return { deny = { 'a.test=127.0.0.1:1' } }", "dials nothing"},
      {"return { mounts = { docs = '/a' } }", "mounts.docs: must be a path in the guest"},
      {"return { files = { ['/a/../b'] = '' } }", "files[\"/a/../b\"]: a path in the guest cannot"},
      {"return { volumes = { ['/a'] = '../b' } }", "must be a name"},
      {"return { ports = { '80:' } }", "must be \"PORT\""},
      {"return { secrets = { A = {} } }", "secrets.A: needs hosts"},
      {"return { secrets = { A = { hosts = { '*' } } } }", "one host or *.domain"},
      {"return { secrets = { A = 'sk-1' } }", "never goes in a policy"},
      {"return { setup = { run = {} } }", "setup needs commands"},
      {"return { image = { target = 'D' } }", "either dockerfile"},
      {"return { use = { 'githb' } }", "use[1]: there is no profile \"githb\"; did you mean"},
      {"return { use = { '../x' } }", "a profile's name"},
      {"return { use = { { 'github', rpo = 'a/b' } } }", "did you mean \"repo\"?"},
      {"return { use = { { 'github', write = true } } }", "needs repo"},
      {"local t = {} t.env = t return t", "contains itself"},
      {"local t = {} for _ = 1, 9 do t = {t,t,t,t,t,t,t,t,t} end return t", "too large"},
      {"return setmetatable({}, { __index = { offline = true } })", "plain table"},
      {"", "1.lua: a policy must return a table"},
      {"{ cpus = 1 }", "start the table with `return`"},
      {"return { image = \xe2\x80\x9chost\xe2\x80\x9d }", "curly quote"},
      {"return { allow = ['a.test'] }", "a list goes in { }"},
      {"return {\n // why\n}", "a comment starts with --"},
      {"return { cpus = 1\n memory = '1G' }", "is a comma missing"},
      {"\nerror('\\27[2J')", "1.lua:2: \\x1b[2J"},
      {"return { env = { A = os.getenv('A') } }", "a policy has no io, os"},
      {"\33Lua", "binary chunk"},
  };
  for (size_t i = 0; i < ABX__COUNT(cases); i++)
    test_policy_refused(*state, TEST_CONFIG(cases[i][0]), ABX_EPOLICY, cases[i][1]);
}

static void expect_user(test_env *env, const void *source, size_t len) {
  abx_config *config = TEST_CONFIG(NULL);
  assert_int_equal(abx_config_add_lua(config, "p.lua", source, len), 0);
  abx__policy *policy = test_policy_load(env, config);
  test_policy_setting(policy, "user", "'\u00e9\U0001f600'");
  abx__policy_free(policy);
}

static void files_load_in_each_usual_encoding(void **state) {
  static const char utf8[] = "\ufeff#!/bin/x\r\nreturn { user = '\u00e9\U0001f600' }\r\n\x1a";
  uint16_t utf16[] = u"\ufeffreturn { user = '\u00e9\U0001f600' }\r\n";
  expect_user(*state, utf8, sizeof utf8 - 1);
  for (int order = 0; order < 2; order++) {
    expect_user(*state, utf16, sizeof utf16 - 2);
    expect_user(*state, utf16 + 1, sizeof utf16 - 4);
    for (size_t i = 0; i < ABX__COUNT(utf16); i++) utf16[i] = __builtin_bswap16(utf16[i]);
  }
}

static void layers_merge(void **state) {
  abx__policy *policy = TEST_POLICY(
      *state,
      "return { command = { 'a', 'b' }, cpus = 1, env = { A = '1', B = '1' }, allow = { 'a.test' },"
      " offline = true, workspace = { path = '/a', exclude = { 'x' } }, risks = { x = 'why' },"
      " secrets = { S = { hosts = { 'a.test' }, from = { env = 'E' } } } }",
      "return { command = { 'c' }, cpus = 3, env = { B = '2' }, allow = { 'b.test' },"
      " offline = false, workspace = { exclude = { 'y' } }, risks = { x = false },"
      " secrets = { S = { hosts = { 'b.test' }, from = { file = '/f' } } } }");
  test_policy_setting(policy, "command", "['c']");
  test_policy_setting(policy, "cpus", "3");
  test_policy_setting(policy, "env", "{'A': '1', 'B': '2'}");
  test_policy_setting(policy, "allow", "['a.test', 'b.test']");
  test_policy_setting(policy, "offline", "true");
  test_policy_setting(policy, "workspace.exclude", "['x', 'y']");
  test_policy_setting(policy, "risks.x", "false");
  test_policy_setting(policy, "secrets.S",
                      "{'hosts': ['a.test', 'b.test'], 'from': {'file': '/f'}, 'optional': false}");
  abx__policy_free(policy);
  policy = TEST_POLICY(*state, "return { no_secrets = true, workspace = { path = '/a' } }",
                       "return { no_secrets = false, workspace = false,"
                       " secrets = { S = { hosts = { 'a.test' } } } }");
  test_policy_setting(policy, "workspace", "null");
  test_policy_setting(policy, "secrets", "{}");
  test_policy_setting(policy, "dropped_secrets", "['S']");
  test_policy_expect(policy, "a.test", "deny");
  abx__policy_free(policy);
}

static void setters_mean_what_lua_means(void **state) {
  static const char *const pairs[][2] = {
      {"cpus", "3"},
      {"command", "a"},
      {"command", "a"},
      {"env.a.b", "1"},
      {"workspace.path", "/a"},
      {"workspace.read_only", "true"},
      {"mounts./d.e", "/f"},
      {"allow", "a.test:80=127.0.0.1:1"},
      {"secrets", "S@a.test,b.test"},
      {"secrets.S.header", "X-Key"},
      {"env.allow", "x"},
  };
  abx_config *config = TEST_CONFIG(NULL);
  for (size_t i = 0; i < ABX__COUNT(pairs); i++)
    assert_int_equal(abx_config_set(config, pairs[i][0], pairs[i][1]), 0);
  abx__policy *set = test_policy_load(*state, config);
  abx__policy *lua =
      TEST_POLICY(*state,
                  "return { cpus = 3, command = { 'a', 'a' }, env = { ['a.b'] = '1', allow = 'x' },"
                  " workspace = { path = '/a', read_only = true }, mounts = { ['/d.e'] = '/f' },"
                  " allow = { { 'a.test:80', to = '127.0.0.1:1' } },"
                  " secrets = { S = { hosts = { 'a.test', 'b.test' }, header = 'X-Key' } } }");
  assert_true(json_equal(abx__policy_settings(set)->document, abx__policy_settings(lua)->document));
  abx__policy_free(set);
  abx__policy_free(lua);
  config = TEST_CONFIG(NULL);
  assert_int_equal(abx_config_set(config, "workspace.pth", "/a"), ABX_EPOLICY);
  assert_int_equal(abx_config_add_hook(config, "on_nothing"), ABX_EINVAL);
  test_policy_refused(*state, config, ABX_EPOLICY, "workspace.pth: unknown key; did you mean");
}

/* The project is the folder "p". `options` is JSON. */
static abx_config *project(const test_env *env, const char *options) {
  abx_config *config = TEST_CONFIG(NULL);
  json_t *parsed = json_loads(options, 0, NULL);
  assert_int_equal(abx_config_add_project(config, TEST_PATH(env, "p"), abx__value_of(parsed)), 0);
  json_decref(parsed);
  return config;
}

static abx_config *project_with(const test_env *env, const char *policy) {
  char options[300];
  snprintf(options, sizeof options, "{\"policy\": \"%s\"}", TEST_PATH(env, policy));
  return project(env, options);
}

static void trust(const test_env *env, const char *name) {
  json_t *result;
  assert_int_equal(
      abx__trust_record(&env->ctx->folders, TEST_PATH(env, name), false, NULL, &result, NULL), 0);
  json_decref(result);
}

static void save_rule(const test_env *env, bool allows, const char *text) {
  json_t *rule;
  assert_int_equal(abx__rule_from_text(text, allows, &rule, NULL), 0);
  assert_int_equal(abx__saved_rules_add(NULL, &env->ctx->folders, TEST_PATH(env, "p"), false,
                                        allows, rule, NULL),
                   0);
  json_decref(rule);
}

static void layers_apply_once_each_in_order(void **state) {
  test_env *env = *state;
  test_policy_write_profile(env, "default", "return { allow = { 'default.test' } }");
  test_policy_write_profile(env, "base", "return { allow = { 'base.test' } }");
  test_policy_write_profile(env, "flag", "return { use = { 'base' }, allow = { 'flag.test' } }");
  test_policy_write_profile(
      env, "host", "return function(p) return { use = { 'base' }, allow = { p.name } } end");
  test_policy_write_profile(env, "risks", "return { risks = { mine = 'why' } }");
  test_policy_write(env, "p/agentbox.lua",
                    "return { allow = { 'project.test' }, ca = { 'ca.pem' }, use = { 'default',"
                    " { 'host', name = 'x.test' }, { 'host', name = 'y.test' },"
                    " { 'host', name = 'x.test' } } }");
  trust(env, "p/agentbox.lua");
  save_rule(env, false, "saved.test");
  save_rule(env, true, "SAVED.test");
  abx_config *config = project(env, "{\"use\": [\"flag\"]}");
  assert_int_equal(abx_config_set(config, "allow", "last.test"), 0);
  abx__policy *policy = test_policy_load(env, config);
  test_policy_setting(policy, "allow",
                      "['default.test', 'base.test', 'flag.test', 'x.test', 'y.test',"
                      " 'project.test', 'saved.test', 'last.test']");
  test_policy_setting(policy, "deny", "[]");
  test_policy_setting(policy, "risks.mine", "'why'");
  json_t *settings = abx__policy_settings(policy)->document, *account = abx__policy_explain(policy);
  assert_true(json_object_size(json_object_get(settings, "risks")) > 1);
  assert_string_equal(json_string_value(json_array_get(json_object_get(settings, "ca"), 0)),
                      TEST_PATH(env, "p/ca.pem"));
  char *text = json_dumps(account, 0);
  assert_contains(text, "{\"rule\": \"project.test\"}, \"origin\": \"/tmp/");
  assert_contains(text, "p/agentbox.lua:1\"");
  free(text);
  json_decref(account);
  abx__policy_free(policy);
}

static void profiles_extend_and_cannot_loop(void **state) {
  test_policy_write_profile(*state, "github",
                            "return { use = { 'github' }, allow = { 'x.test' } }");
  abx__policy *policy = TEST_POLICY(*state, "return { use = { 'github' } }");
  test_policy_expect(policy, "x.test", "allow");
  test_policy_expect(policy, "https://github.com/a/b", "allow");
  abx__policy_free(policy);
  test_policy_write_profile(*state, "a", "return { use = { 'b' } }");
  test_policy_write_profile(*state, "b", "return { use = { 'a' } }");
  test_policy_refused(*state, TEST_CONFIG("return { use = { 'a' } }"), ABX_EPOLICY,
                      "use each other");
}

static void the_github_profile_fetches_but_pushes_only_when_told(void **state) {
  abx__policy *policy = TEST_POLICY(*state,
                                    "return { use = { { 'github', repo = 'a/b' },"
                                    " { 'github', repo = 'a/w', write = true } } }");
  test_policy_expect(policy, "POST https://github.com/a/b.git/git-upload-pack", "allow");
  test_policy_expect(policy, "POST https://github.com/a/b.git/git-receive-pack", "deny");
  test_policy_expect(policy, "POST https://github.com/a/w.git/git-receive-pack", "allow");
  test_policy_expect(policy, "https://github.com/a/bb", "deny");
  test_policy_expect(policy, "POST https://api.github.com/gists", "deny");
  abx__policy_free(policy);
}

static void a_project_policy_needs_trust_in_its_content(void **state) {
  test_env *env = *state;
  json_t *result;
  test_policy_write(env, "p/agentbox.lua", "error('it ran')");
  test_policy_refused(env, project(env, "{}"), ABX_EUNTRUSTED, "run `agentbox trust ");
  abx__policy_free(test_policy_load(env, project(env, "{\"no_project_policy\": true}")));
  abx_config *config = project(env, "{}");
  assert_int_equal(abx_config_set(config, "workspace", "false"), 0);
  test_policy_refused(env, config, ABX_EUNTRUSTED, "agentbox trust");
  test_policy_write(env, "p/agentbox.lua", "return {}");
  const char *path = TEST_PATH(env, "p/agentbox.lua");
  assert_int_equal(abx__trust_record(&env->ctx->folders, path, false, "00", &result, NULL),
                   ABX_ESTALE);
  trust(env, "p/agentbox.lua");
  abx__policy_free(test_policy_load(env, project(env, "{}")));
  test_policy_write(env, "p/agentbox.lua", "return { }");
  test_policy_refused(env, project(env, "{}"), ABX_EUNTRUSTED, "has changed");
  trust(env, "p/agentbox.lua");
  assert_int_equal(abx__trust_revoke(&env->ctx->folders, path, &result, NULL), 0);
  json_decref(result);
  test_policy_refused(env, project(env, "{}"), ABX_EUNTRUSTED, "not trusted");
}

static void link_to(const test_env *env, const char *target, const char *name) {
  assert_int_equal(symlink(TEST_PATH(env, target), TEST_PATH(env, name)), 0);
}

static void trust_is_needed_however_the_file_is_reached(void **state) {
  test_env *env = *state;
  test_policy_write(env, "p/in.lua", "return { workspace = false }");
  test_policy_write(env, "out/safe.lua", "return {}");
  abx__policy_free(test_policy_load(env, project_with(env, "p/../out/safe.lua")));
  test_policy_refused(env, project_with(env, "p/in.lua"), ABX_EUNTRUSTED, "not trusted");
  link_to(env, "p/in.lua", "out/link.lua");
  test_policy_refused(env, project_with(env, "out/link.lua"), ABX_EUNTRUSTED, "not trusted");

  /* Trust in a file elsewhere does not cover a new link to it. */
  trust(env, "out/safe.lua");
  link_to(env, "out/safe.lua", "p/agentbox.lua");
  link_to(env, "out", "p/folder");
  test_policy_refused(env, project(env, "{}"), ABX_EUNTRUSTED, "through a link");
  trust(env, "p/agentbox.lua");
  abx__policy_free(test_policy_load(env, project(env, "{}")));
  test_policy_refused(env, project_with(env, "p/folder/safe.lua"), ABX_EUNTRUSTED,
                      "through a link");

  test_policy_write_profile(env, "other", "return {}");
  char *profile = abx__format("%s/profiles/linked.lua", env->ctx->folders.config);
  assert_int_equal(symlink(TEST_PATH(env, "p/in.lua"), profile), 0);
  free(profile);
  test_policy_refused(env, project(env, "{\"use\": [\"linked\"]}"), ABX_EUNTRUSTED, "linked.lua");

  /* A file that makes its own folder the workspace. */
  test_policy_write(env, "out/self.lua", "return { workspace = { path = '.' } }");
  test_policy_refused(env, project_with(env, "out/self.lua"), ABX_EUNTRUSTED, "self.lua");

  abx_config *config = project_with(env, "p/in.lua");
  assert_int_equal(abx_config_set(config, "workspace", "false"), 0);
  abx__policy_free(test_policy_load(env, config));
}

static void a_policy_that_cannot_be_read_is_an_error(void **state) {
  test_env *env = *state;
  test_policy_write(env, "p/file", "");
  test_policy_refused(env, project_with(env, "none.lua"), ABX_ENOENT, "cannot read the policy");
  assert_int_equal(mkfifo(TEST_PATH(env, "p/agentbox.lua"), 0600), 0);
  test_policy_refused(env, project(env, "{}"), ABX_EPOLICY, "not a regular file");
  link_to(env, "loop.lua", "loop.lua");
  test_policy_refused(env, project_with(env, "loop.lua"), ABX_EPOLICY, "too many links");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      env_test(a_fresh_configuration_grants_nothing),
      env_test(values_are_normalised),
      env_test(mistakes_name_the_file_the_line_and_the_fix),
      env_test(files_load_in_each_usual_encoding),
      env_test(layers_merge),
      env_test(setters_mean_what_lua_means),
      env_test(layers_apply_once_each_in_order),
      env_test(profiles_extend_and_cannot_loop),
      env_test(the_github_profile_fetches_but_pushes_only_when_told),
      env_test(a_project_policy_needs_trust_in_its_content),
      env_test(trust_is_needed_however_the_file_is_reached),
      env_test(a_policy_that_cannot_be_read_is_an_error),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
