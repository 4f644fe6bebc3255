/* Tests what stays out of a workspace: ignore rules, beside git's own verdicts, and credentials. */
#include <stdio.h>
#include <stdlib.h>

#include "core/fs.h"
#include "core/glob.h"
#include "loop/child.h"
#include "support/unit.h"
#include "workspace/copy_in/git_copy.h"
#include "workspace/credentials/credentials.h"
#include "workspace/path/paths.h"

static const char *pick(unsigned *seed, const char *const *words, size_t count) {
  return words[(size_t)rand_r(seed) % count];
}

static void random_rules(unsigned *seed, abx__buf *text) {
  static const char *const starts[] = {"", "", "", "/", "!", "!", "!/", "#", "\\!"};
  static const char *const parts[] = {"a",   "b",  "ab",    "*",    "**",     "a*",  "*b",
                                      "?",   "??", "[a-b]", "[!a]", "a.[ch]", "*.c", "[[:alpha:]]b",
                                      "\\a", "[a"};
  static const char *const ends[] = {"\n", "\n", "\n", "/\n", "  \n", "\r\n", "/\r\n"};
  if (rand_r(seed) % 8 == 0) abx__buf_text(text, "\xef\xbb\xbf");
  for (int lines = rand_r(seed) % 4; lines >= 0; lines--) {
    abx__buf_text(text, pick(seed, starts, ABX__COUNT(starts)));
    for (int more = rand_r(seed) % 3; more >= 0; more--)
      abx__buf_printf(text, "%s%s", pick(seed, parts, ABX__COUNT(parts)), more ? "/" : "");
    abx__buf_text(text, pick(seed, ends, ABX__COUNT(ends)));
  }
}

static void add_rules(abx__ignores *rules, unsigned *seed, const char *top, const char *folder) {
  char path[PATH_MAX];
  abx__buf text = {0};
  random_rules(seed, &text);
  assert_int_equal(abx__path(path, NULL, "%s/%s", top, folder), 0);
  assert_int_equal(abx__make_folders(path, 0700, NULL), 0);
  assert_int_equal(abx__path(path, NULL, "%s/%s/.gitignore", top, folder), 0);
  assert_int_equal(abx__write_file(path, text.data, text.len, false, NULL), 0);
  assert_int_equal(
      abx__ignores_add(rules, ABX__RULES_IGNORE, folder, "", text.data, text.len, NULL), 0);
  abx__buf_free(&text);
}

static void random_rules_give_gits_verdicts(void **state) {
  static const char *const folders[] = {"", "a/", "b/", "a/a/", "a/b/", "b/a/b/"};
  static const char *const names[] = {"ab", "a.c", "c", "!a"};
  const char *top = ((test_env *)*state)->folder;
  char path[PATH_MAX];
  abx__ignores built = {0}, rules = {0};
  abx__buf paths = {0}, said = {0};
  unsigned seed = 1;
  for (int round = 0; round < 400; round++) {
    snprintf(path, sizeof path, "r%d", round);
    add_rules(&built, &seed, top, path);
    snprintf(path, sizeof path, "r%d/a", round);
    add_rules(&built, &seed, top, path);
    for (size_t i = 0; i < ABX__COUNT(folders) * ABX__COUNT(names); i++)
      abx__buf_printf(&paths, "r%d/%s%s\n", round, folders[i / ABX__COUNT(names)],
                      names[i % ABX__COUNT(names)]);
  }
  assert_int_equal(
      abx__ignores_decode(&rules, abx__cur_of(built.encoded.data, built.encoded.len), NULL), 0);
  snprintf(path, sizeof path, "%s/paths", top);
  assert_int_equal(abx__write_file(path, paths.data, paths.len, false, NULL), 0);
  const char *argv[] = {"sh", "-c", "git init -q && git check-ignore --stdin < paths", NULL};
  assert_int_equal(
      abx__child_run(NULL, &(abx__child_spec){.argv = argv, .cwd = top}, 120000, &said, NULL), 0);

  size_t ignored = 0;
  char *rest, *gits = (char *)said.data;
  for (char *line = strtok_r((char *)paths.data, "\n", &rest); line;
       line = strtok_r(NULL, "\n", &rest)) {
    bool by_git = strncmp(gits, line, strlen(line)) == 0 && gits[strlen(line)] == '\n';
    if (by_git != (abx__ignores_judge(&rules, line, false) == ABX__IGNORED))
      fail_msg("git %s %s", by_git ? "ignores" : "keeps", line);
    if (by_git) gits += strlen(line) + 1, ignored++;
  }
  assert_in_range(ignored, 1000, 8000);
  abx__buf_free(&paths);
  abx__buf_free(&said);
  abx__ignores_free(&built);
  abx__ignores_free(&rules);
}

static void a_hostile_path_cannot_stall_a_pattern(void **state) {
  (void)state;
  char path[PATH_MAX] = {0};
  for (size_t i = 0; i < sizeof path - 1; i++) path[i] = i % 40 == 39 ? '/' : 'a';
  assert_false(
      abx__glob_match("**/*a*a*a*a*/**/*a*a*a*/**/*a*a*a*/**/*a*a*b", path, strlen(path), 0));
}

static void an_include_opens_only_the_folders_that_it_names(void **state) {
  (void)state;
  static const char includes[] = "*.json\nbuild/*/config.h\ngen/**/keep\n";
  abx__ignores rules = {0};
  assert_int_equal(
      abx__ignores_add(&rules, ABX__RULES_INCLUDE, "", "", includes, strlen(includes), NULL), 0);
  assert_true(abx__ignores_reach_into(&rules, ABX__IGNORED, "build"));
  assert_true(abx__ignores_reach_into(&rules, ABX__IGNORED, "build/x86"));
  assert_true(abx__ignores_reach_into(&rules, ABX__IGNORED, "gen/a/b/c"));
  assert_false(abx__ignores_reach_into(&rules, ABX__EXCLUDED, "build"));
  assert_false(abx__ignores_reach_into(&rules, ABX__IGNORED, "src/a/b"));
  abx__ignores_free(&rules);
}

static void credential_names(void **state) {
  (void)state;
  static const char *const yes[] = {".env",
                                    "app/.ENV.production",
                                    "prod.env",
                                    ".npmrc",
                                    ".pypirc",
                                    ".netrc",
                                    "k/id_rsa",
                                    ".kube/config",
                                    "x/.aws/sso/a",
                                    ".docker/config.json",
                                    "terraform.tfstate"};
  static const char *const no[] = {".env.example",     "sample.env", "prod.envs",
                                   "id_rsa_test.go/x", "go.env",     "env",
                                   "src/credentials.c"};
  for (size_t i = 0; i < ABX__COUNT(yes); i++)
    if (abx__credential_by_name(yes[i]) != ABX__CREDENTIAL_YES) fail_msg("%s", yes[i]);
  for (size_t i = 0; i < ABX__COUNT(no); i++)
    if (abx__credential_by_name(no[i]) != ABX__CREDENTIAL_NO) fail_msg("%s", no[i]);
  assert_int_equal(abx__credential_by_name(".envrc"), ABX__CREDENTIAL_IF_KEY);
  assert_int_equal(abx__credential_by_name("certs/ca.pem"), ABX__CREDENTIAL_IF_KEY);
}

static void remote_urls_lose_their_credentials(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"https://user:pass@host.test/a.git", "https://host.test/a.git"},
      {"https://token@host.test:8443/a@b.git?private_token=x", "https://host.test:8443/a@b.git"},
      {"https://host.test:8443/@scope/a", "https://host.test:8443/@scope/a"},
      {"https://user:pa/ss@host.test/a", "https://host.test/a"},
      {"https://a@b.test:p@ss@host.test/a", "https://host.test/a"},
      {"ssh://git:pass@host.test/a", "ssh://git@host.test/a"},
      {"git@host.test:a/b.git", "git@host.test:a/b.git"},
      {"user:pass@host.test:a", "host.test:a"},
  };
  for (size_t i = 0; i < ABX__COUNT(cases); i++) {
    abx__buf out = {0};
    abx__git_strip_credentials(cases[i][0], &out);
    assert_string_equal(out.data, cases[i][1]);
    abx__buf_free(&out);
  }
}

static void spellings_of_git(void **state) {
  (void)state;
  static const char *const yes[] = {
      ".git",      "a/.GiT/b", ".git. ", "GIT~1", ".git::$INDEX_ALLOCATION", ".g\xe2\x80\x8cit/x",
      "a\\.git\\x"};
  for (size_t i = 0; i < ABX__COUNT(yes); i++) assert_true(abx__has_git_part(yes[i]));
  assert_false(abx__has_git_part(".github/.gitignore"));
  assert_false(abx__has_git_part("a.git/.gi"));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      env_test(random_rules_give_gits_verdicts),
      cmocka_unit_test(a_hostile_path_cannot_stall_a_pattern),
      cmocka_unit_test(an_include_opens_only_the_folders_that_it_names),
      cmocka_unit_test(credential_names),
      cmocka_unit_test(remote_urls_lose_their_credentials),
      cmocka_unit_test(spellings_of_git),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
