/* Tests which changes the built-in profile flags as risky, and which it must not. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "policy/load/load.h"
#include "support/host_tree.h"
#include "workspace/risks/risks.h"

static host_tree tree;
static abx__policy *policy;
static abx__risk_rules rules;

static int set_up(void **state) {
  static const char source[] =
      "return { risks = { ['deploy/**'] = 'runs in production', ['.ci/**'] = false }, secrets = {"
      "A = { hosts = { 'a.test' }, from = { command = { '../bin/token' } } },"
      "B = { hosts = { 'b.test' }, from = { command = { 'sh', 'plain', 'unknown' } } },"
      "D = { hosts = { 'd.test' }, from = { file = '../current/value' } },"
      "C = { hosts = { 'c.test' }, from = { command = { 'sh', '-c', '. ./lib.sh; key' } } } } }";
  test_env_setup(state);
  tree = host_tree_new(state, "project");
  host_write(&tree, "conf/my.lua", source);
  char path[PATH_MAX];
  abx_config *config;
  abx__error error;
  snprintf(path, sizeof path, "%s/conf/my.lua", tree.root);
  assert_int_equal(abx_config_new(&config), 0);
  assert_int_equal(abx_config_add_file(config, path), 0);
  if (abx__policy_load(((test_env *)*state)->ctx, NULL, abx__config_document(config), &policy,
                       &error) < 0)
    fail_msg("%s", error.text);
  abx_config_free(config);
  rules = (abx__risk_rules){.workspace = tree.root, .settings = abx__policy_settings(policy)};
  return 0;
}

static int tear_down(void **state) {
  abx__policy_free(policy);
  return test_env_teardown(state);
}

/* Checks the first of the changes: it is flagged with `reason`, or with NULL not at all. */
static void expect(const abx__change *changes, size_t count, const char *reason) {
  abx__listing listing;
  abx__error error;
  abx__buf found = {0};
  assert_int_equal(abx__listing_make(changes, count, &listing, &error), 0);
  assert_int_equal(abx__listing_pair_renames(&listing, NULL, &error), 0);
  assert_int_equal(abx__find_risks(&rules, &listing, NULL, &error), 0);
  const char *text = abx__file_hold(listing.files, &found) ? (char *)found.data : NULL;
  if (reason ? !text || !strstr(text, reason) : text != NULL)
    fail_msg("%s: wanted %s, got %s", changes->path, reason ? reason : "none",
             text ? text : "none");
  abx__buf_free(&found);
  abx__listing_free(&listing);
}

static void expect_edit(const char *path, const char *before, const char *after,
                        const char *reason) {
  expect(
      &(abx__change){path, before ? text_content(before) : (abx__content){0}, text_content(after)},
      1, reason);
}

static void expect_new(const char *path, const char *reason) {
  expect_edit(path, NULL, "x", reason);
}

static void expect_link(const char *path, const char *target, const char *reason) {
  expect(&(abx__change){path, {0}, link_content(target)}, 1, reason);
}

static void paths_that_the_host_runs(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {".githooks/pre-commit", "hook"},
      {"web/.husky/pre-push", "hook"},
      {".envrc", "shell"},
      {"sub/.ENVRC", "shell"},
      {".env\xe2\x80\x8crc", "shell"},
      {".v\xc5\xbf"
       "code/tasks.json",
       "editor"},
      {".vscode/tasks.json", "editor"},
      {".claude/settings.json", "agent"},
      {".mcp.json", "MCP"},
      {".GitHub/Workflows/ci.yml", "CI"},
      {".gitlab-ci.yml", "CI"},
      {"agentbox.lua", "policy"},
      {"conf/my.lua", "policy in use"},
      {"deploy/run.sh", "production"},
      {".gitmodules", "git"},
      {".ci/run", NULL},
      {"src/main.c", NULL},
      {"Makefile", NULL},
      {".github/README.md", NULL},
      {"CMakeLists.txt", NULL},
      {".gitignore", NULL},
      {"conf/other.lua", NULL},
  };
  for (size_t i = 0; i < ABX__COUNT(cases); i++) expect_new(cases[i][0], cases[i][1]);
  const abx__change moved[] = {{".envrc", text_content("x")}, {"harmless", {0}, text_content("x")}};
  expect(moved, 2, "shell");

  rules.unreviewed = true;
  expect_new("CMakeLists.txt", "IDE");
  expect_new("app/build.gradle.kts", "IDE");
  expect_new("pom.xml", "IDE");
  expect_new("crate/build.rs", "IDE");
  expect_new("src/main.c", NULL);
}

static void what_this_host_is_set_up_to_run(void **state) {
  (void)state;
  host_write(&tree, ".git/config",
             "[core]\nrepositoryformatversion = 1\nhooksPath = tools/h\n[extensions]\nnew = 1\n"
             "[include]\npath = ../common.cfg\n[filter \"x\"]\nclean = sh scripts/clean.sh %f\n");
  host_write(&tree, "scripts/clean.sh", "");
  host_write(&tree, "scripts/lint.sh", "");
  host_write(&tree, "scripts/setup.js", "");
  host_write(&tree, ".git/hooks/pre-push",
             "exec \"$(git rev-parse --show-toplevel)/scripts/lint.sh\"");
  host_put(tree.root, ".git/hooks/pre-commit", ABX__MODE_LINK, "../../scripts/check", 0);
  host_put(tree.root, ".envrc", ABX__MODE_LINK, "scripts/env", 0);
  host_write(&tree, "package.json", "{\"scripts\": {\"postinstall\": \"node scripts/setup.js\"}}");
  host_write(&tree, "sub/.git", "gitdir: ../.git/modules/sub\n");
  host_write(&tree, ".git/modules/sub/config", "[core]\nhooksPath = own\n");

  expect_new("tools/h/post-checkout", "hooks in this folder");
  expect_new("Tools/H/post-checkout", "hooks in this folder");
  expect_link("tools", "docs", "hooks in this folder");
  expect_new("sub/own/pre-commit", "hooks in this folder");
  expect_new("common.cfg", "configuration");
  expect_new("scripts/clean.sh", "configured to run");
  expect_new("scripts/check", "as a hook");
  expect_new("scripts/lint.sh", "hook names it");
  expect_new("scripts/env", ".envrc links to it");
  expect_new("scripts/setup.js", "install script");
  expect_new("scripts/other.sh", NULL);
  expect_new("tools/help", NULL);
}

static void scripts_and_attributes(void **state) {
  (void)state;
  static const char old[] = "{\"scripts\": {\"prepare\": \"npm run build\", \"build\": \"tsc\"}}";
  static const char *const cases[][2] = {
      {"{\"scripts\": {\"prepare\": \"npm run build\", \"build\": \"tsc\", \"test\": \"x\"}}",
       NULL},
      {"\xef\xbb\xbf{\"version\": \"2\", \"scripts\": {\"build\": \"other\"}}\r\n", NULL},
      {"{\"scripts\": {\"post\\u0069nstall\": \"x\"}}", "\"postinstall\""},
      {"{\"scripts\": {\"prepare\": \"npm run build\", \"build\": \"other\"}}", "\"build\""},
      {"{\"scripts\": {\"prepare\": \"npm run build\", \"prebuild\": \"x\"}}", "\"prebuild\""},
      {"{\"husky\": {}}", "git hooks"},
      {"{\"scripts\": ", "cannot be checked"},
  };
  for (size_t i = 0; i < ABX__COUNT(cases); i++)
    expect_edit("web/Package.json", old, cases[i][0], cases[i][1]);
  expect_edit(".gitattributes", "*.a filter=lfs\n", "*.a filter=lfs\n*.png binary\n", NULL);
  expect_edit(".gitattributes", "*.a filter=lfs\n", "* filter=lfs", "filter");
  expect_edit("sub/.gitattributes", NULL, "* diff=x\r\n", "filter");
}

static void links(void **state) {
  (void)state;
  host_put(tree.root, "data", ABX__MODE_LINK, "/srv/data", 0);
  host_put(tree.root, "near", ABX__MODE_LINK, "src", 0);
  expect_link("a/b", "../src/./x", NULL);
  expect_link("a", "near/x", NULL);
  expect_link("a", ".", NULL);
  expect_link("a", "/etc/passwd", "outside");
  expect_link("a/b", "../../x", "outside");
  expect_link("a", "data/x", "outside");
  expect_link("a", "later/..", "by way of another");
  expect_link("a", ".GIT/hooks", ".git");
  expect_link("a", "a", "cannot be followed");
  expect_link(".github", "docs", "CI");
  expect_link("package.json", "other.json", "cannot be checked");
  const abx__change chain[] = {{"a", {0}, link_content("d/up/..")},
                               {"d/up", {0}, link_content("..")}};
  expect(chain, 2, "outside");
  const abx__change through[] = {{"a", {0}, link_content("b/x")}, {"b", {0}, link_content("/")}};
  expect(through, 2, "outside");
}

static void repositories_credentials_and_placeholders(void **state) {
  (void)state;
  json_t *made = json_pack("[ss]", "", "vendor/x"), *secrets = json_pack("{ss}", "KEY", "abx-123");
  rules.repositories = made;
  rules.placeholders = secrets;
  expect_new("vendor/x/file", "nested repository");
  expect_new("vendor/xy", NULL);
  const abx__change bare[] = {{"r/config", {0}, text_content("[core]")},
                              {"r/HEAD", {0}, text_content("ref: refs/heads/main\n")}};
  expect(bare, 2, "bare repository");

  expect_new(".env", "credentials");
  expect_new(".env.example", NULL);
  expect_edit(".env", "tracked", "edited", NULL);
  expect_edit("a.pem", NULL, "-----BEGIN PRIVATE KEY-----\nx\n", "credentials");
  expect_edit("a.pem", NULL, "-----BEGIN CERTIFICATE-----\nx\n", NULL);

  char *text = calloc(1, (1 << 20) + 16);
  for (size_t edge = 1 << 12; edge <= 1 << 20; edge *= 2) {
    memset(text, ' ', edge);
    memcpy(text + edge - 3, "abx-123", 8);
    expect_edit("notes", "", text, "placeholder for KEY");
  }
  free(text);
  json_decref(made);
  json_decref(secrets);
}

static void mass_deletion(void **state) {
  (void)state;
  char paths[30][8];
  abx__change changes[30];
  for (size_t i = 0; i < 30; i++) {
    snprintf(paths[i], sizeof paths[i], "d/%02zu", i);
    changes[i] = (abx__change){paths[i], text_content("x")};
    host_write(&tree, paths[i], "x");
  }
  expect(changes, 10, NULL);
  expect(changes, 16, "mass deletion (16 files)");
  for (size_t i = 0; i < 40; i++) host_write(&tree, (char[]){'k', (char)('A' + i), 0}, "x");
  expect(changes, 24, NULL);
  expect(changes, 25, "mass deletion");
  rules.deleted_before = 24;
  expect(changes, 1, "mass deletion");
}

static void what_gets_a_secret(void **state) {
  (void)state;
  host_write(&tree, "conf/plain", "");
  host_write(&tree, "conf/lib.sh", "");
  expect_new("bin/token", "to get a secret");
  expect_new("conf/plain", "to get a secret");
  expect_new("conf/lib.sh", "to get a secret");
  expect_new("conf/unknown", NULL);
  host_write(&tree, "v1/value", "");
  char link[PATH_MAX];
  snprintf(link, sizeof link, "%s/current", tree.root);
  assert_int_equal(symlink("v1", link), 0);
  expect(&(abx__change){"current", link_content("v1")}, 1, "kept out of boxes");
  expect_new("v1/other", NULL);
}

static void ignore_files_that_uncover_the_users_files(void **state) {
  (void)state;
  static const char old[] = "# mine\n*.log\n!keep.log\n*.db\nprivate/\n";
  host_write(&tree, "app/data/users.db", "");
  host_write(&tree, "app/keep.log", "");
  expect_edit(".gitignore", old, "dist/\n*.log\n!keep.log\n*.db\n\nprivate/\nout", NULL);
  expect_edit(".gitignore", old, "*.log\n*.db\n!.env.example\n", NULL);
  expect_edit(".gitignore", old, "*.log\n!keep.log\nprivate/\n", "your app/data/users.db");
  expect_edit(".gitignore", old, "*.log\n!keep.log\n*.db\nprivate/\n!users.*", "users.db");
  expect_edit(".gitignore", "!*.db\n*.db\n", "*.db\n!*.db\n", "users.db");
  expect_edit(".gitignore", "*.db\n", "*.db\n!USERS.DB\n", "users.db");
  expect_edit(".gitignore", "*.db\r\n", "", "users.db");
  expect_edit("app/.gitignore", NULL, "\xef\xbb\xbf!/data/*\n", "your data/users.db");
  expect_edit("new/.gitignore", NULL, "*\n!*.db\n", NULL);
  expect(&(abx__change){".gitignore", text_content(old)}, 1, "stop ignoring");
  expect(&(abx__change){".gitignore", text_content("*.db"), link_content("*.db")}, 1, "users.db");
  const abx__change moved[] = {{".gitignore", text_content(old)}, {"b", {0}, text_content(old)}};
  expect(moved, 2, "stop ignoring");

  rules.unreviewed = true;
  expect_edit("new/.gitignore", NULL, "!*.db\n", "stop ignoring");
  expect_edit(".gitignore", "*.db\n", "*.db\ndist/\n", NULL);
}

static void renames_that_carry_what_the_box_has_not_seen(void **state) {
  (void)state;
  const abx__content seen = text_content("put it here\n");
  const abx__change key[] = {{"a/deploy.pem", seen}, {"a/notes", {0}, seen}};
  const abx__change other[] = {{"a/ignored", seen}, {"a/notes", {0}, seen}};
  host_write(&tree, "a/deploy.pem", "-----BEGIN PRIVATE KEY-----\n");
  host_write(&tree, "a/ignored", "private\n");
  expect(key, 2, "has not seen");
  expect(other, 2, NULL);
  expect_edit("a/deploy.pem", "put it here\n", "# padding\nput it here\n", "has not seen");
  expect_edit("a/deploy.pem", "put it here\n", "-----BEGIN PRIVATE KEY-----\n", NULL);
  abx__ignores ignores = {0};
  assert_int_equal(abx__ignores_add(&ignores, ABX__RULES_IGNORE, "", "", "ignored", 7, NULL), 0);
  rules.ignores = &ignores;
  expect(other, 2, "has not seen");
  rules.ignores = NULL;
  abx__ignores_free(&ignores);
  rules.unreviewed = true;
  expect(other, 2, "has not seen");
  host_write(&tree, "a/ignored", "put it here\n");
  expect(other, 2, NULL);
}

static void what_only_the_hosts_version_shows(void **state) {
  (void)state;
#define PACKAGE(first, build) \
  "{\"scripts\": {\n" first "\"a\": \"\",\n\"b\": \"\",\n\"build\": \"" build "\"\n}}\n"
  host_write(&tree, "package.json", PACKAGE("\"postinstall\": \"npm run build\",\n", "x"));
  expect_edit("package.json", PACKAGE("", "x"), PACKAGE("", "y"), "runs on install");

  host_write(&tree, ".gitignore", "*.o\nsecrets.yml\n");
  host_write(&tree, "secrets.yml", "");
  const abx__change moved[] = {{".gitignore", text_content("*.o\n")},
                               {"b", {0}, text_content("*.o\n")}};
  expect(moved, 2, "secrets.yml");
}

static void the_ways_to_what_this_host_runs(void **state) {
  (void)state;
  host_write(&tree, ".git/config", "[core]\nhooksPath = hooks\nexcludesFile = .localignore\n");
  host_write(&tree, "tools/hooks/README", "");
  host_put(tree.root, "hooks", ABX__MODE_LINK, "tools/hooks", 0);
  host_put(tree.root, ".git/hooks/pre-commit", ABX__MODE_LINK, "../../first", 0);
  host_put(tree.root, "first", ABX__MODE_LINK, "second", 0);
  host_write(&tree, "second", "");
  expect_link("hooks", "elsewhere", "hooks in this folder");
  expect_link("first", "third", "as a hook");
  expect_new(".localignore", "stay out of a box");

  host_write(&tree, "pkg/package.json", "{\"scripts\": {\"postinstall\": \"node setup.js\"}}");
  host_write(&tree, "pkg/setup.js", "x");
  const abx__change away[] = {{"junk.js", {0}, text_content("x")},
                              {"pkg/setup.js", text_content("x")}};
  expect(away, 2, "install script");
}

static void what_is_deep_long_or_large(void **state) {
  (void)state;
  static char text[70000];
  host_write(&tree, "app/env.sh", "x");
  snprintf(text, sizeof text, "%s/app/.envrc", tree.root);
  assert_int_equal(symlink("env.sh", text), 0);
  expect_edit("app/env.sh", "x", "y", "links to it");

  const size_t folders = PATH_MAX - sizeof "/.envrc";
  for (size_t i = 0; i < folders; i++) text[i] = i % 200 == 199 ? '/' : 'a';
  snprintf(text + folders, sizeof text - folders, "/.envrc");
  expect_new(text, "shell");

  snprintf(text, sizeof text, "{\"scripts\": {\"a\": \"%66000s\"}}", "");
  expect_edit("package.json", "{}", text, "cannot be checked");
}

int main(void) {
#define risk_test(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)
  const struct CMUnitTest tests[] = {
      risk_test(paths_that_the_host_runs),
      risk_test(what_this_host_is_set_up_to_run),
      risk_test(scripts_and_attributes),
      risk_test(links),
      risk_test(repositories_credentials_and_placeholders),
      risk_test(mass_deletion),
      risk_test(renames_that_carry_what_the_box_has_not_seen),
      risk_test(what_only_the_hosts_version_shows),
      risk_test(the_ways_to_what_this_host_runs),
      risk_test(what_is_deep_long_or_large),
      risk_test(what_gets_a_secret),
      risk_test(ignore_files_that_uncover_the_users_files),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
