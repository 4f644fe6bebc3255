/* Tests which names and which contents are taken for credentials. Every token and key is made up
 * here. */
#include <stdlib.h>

#include "core/text.h"
#include "mount/git.h"
#include "support/unit.h"
#include "workspace/credentials/credentials.h"

#define ALNUM "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

static const char *noise(char *out, const char *alphabet, size_t len) {
  static uint32_t seed = 1;
  for (size_t i = 0; i < len; i++) {
    seed = seed * 1103515245 + 12345;
    out[i] = alphabet[(seed >> 16) % strlen(alphabet)];
  }
  out[len] = '\0';
  return out;
}
#define NOISE(alphabet, len) noise((char[256]){0}, alphabet, len)

/* Frees `text`. */
static void expect(bool found, char *text) {
  if (abx__holds_credential(text, strlen(text)) != found) fail_msg("%s", text);
  free(text);
}

static void copies_count_as_their_originals(void **state) {
  (void)state;
  // clang-format off
  static const char *const yes[] = {
      "env.bak", "env_backup", "env.local", "env.production", "env.prod.old", "npmrc.bak", "netrc.old",
      ".env.ts", ".env~", ".env copy", ".env copy 2", ".env (1)", "#.env#", ".env.swp", "..env.swp", ".npmrc.swo",
      ".id_rsa.swp", ".id_rsa.un~", ".npmrc.~3~", ".npmrc.bak", ".npmrc.bak2", ".npmrc2", ".netrc.orig",
      "id_rsa.old", "id_rsa_old", "id_rsa.old.bak", "Copy of .npmrc", "Copy (2) of id_rsa",
      " - Copy.npmrc", "credentials (1).json", "credentials copy.json", "credentials - Copy (2).json",
      "credentials_BACKUP_1234.json", "credentials.old.json", "credentials.json.2024-01-31",
      ".pypirc.20240131T0900Z", ".pgpass-2024.01.31", ".npmrc~HEAD", ".npmrc_LOCAL_77", ".npmrc.rej",
      ".npmrc.r12", ".npmrc.dpkg-old", "prod.env.save", "terraform.tfvars", "a.auto.tfvars.json",
      "terraform.tfstate.backup", "terraform.tfstate.1700000000.backup", ".ssh.bak/config",
      "a/.aws copy/credentials", ".docker/config.json.bak", ".docker/config (1).json",
      "credentials (Ada's conflicted copy 2024-01-31).json",
      "credentials.sync-conflict-20240131-090000-ABCDEFG.json"};
  static const char *const no[] = {
      ".env.example.bak", ".env.sample~", "example.tfvars", "main.c~", "README.md.orig",
      "env.1", "env.js.bak", "env.d.ts", ".env.d.ts", ".env.schema.json", ".env.md", "env.example.bak",
      "kubeconfig.go", "kubeconfig_test.go", "credentials.js", "npmrc.5", "~", "#", "(1)", "..", ".swp",
      "copy of ", "2024", ".github/config.json", "id_rsa.pub", "master.key.md", "credentials-schema.json"};
  // clang-format on
  for (size_t i = 0; i < ABX__COUNT(yes); i++)
    if (abx__credential_by_name(yes[i]) != ABX__CREDENTIAL_YES) fail_msg("%s", yes[i]);
  for (size_t i = 0; i < ABX__COUNT(no); i++)
    if (abx__credential_by_name(no[i]) == ABX__CREDENTIAL_YES) fail_msg("%s", no[i]);
  assert_int_equal(abx__credential_by_name("tls.key.bak"), ABX__CREDENTIAL_IF_KEY);
}

static void tokens_are_found_wherever_they_stand(void **state) {
  (void)state;
  static const struct {
    const char *prefix, *alphabet;
    size_t len;
  } kinds[] = {{"ghp_", ALNUM, 36},
               {"github_pat_", ALNUM "_", 82},
               {"glpat-", ALNUM "-_", 20},
               {"npm_", ALNUM, 36},
               {"sk-ant-api03-", ALNUM "-_", 95},
               {"sk-proj-", ALNUM "-_", 156},
               {"sk-", ALNUM, 48},
               {"AKIA", "ABCDEFGHIJKLMNOP234567", 16},
               {"AIza", ALNUM "-_", 35},
               {"xoxb-", "0123456789-abc", 50},
               {"sk_live_", ALNUM, 24},
               {"hf_", ALNUM, 34},
               {"AGE-SECRET-KEY-1", "QPZRY9X8GF2TVDW0", 58}};
  static const char *const around[][2] = {
      {"", ""}, {"T=", "\r\n"}, {"\"a\\n", "\""}, {"https://me:", "@a.test"}, {"me%3A", "&"}};
  for (size_t i = 0; i < ABX__COUNT(kinds); i++) {
    const char *prefix = kinds[i].prefix;
    for (int pad = 0; pad < 45; pad++)
      expect(true, abx__format("%*s%s%s%s%s", pad, "", around[pad % 5][0], prefix,
                               NOISE(kinds[i].alphabet, kinds[i].len), around[pad % 5][1]));
    expect(false, abx__format("starts_with(token, \"%s\") and more text after that", prefix));
    expect(false, abx__format("%s%s", prefix, NOISE("X", kinds[i].len)));
    expect(false, abx__format("%s%sEXAMPLE", prefix, NOISE(kinds[i].alphabet, kinds[i].len - 7)));
    expect(false, abx__format("word%s%s", prefix, NOISE(kinds[i].alphabet, kinds[i].len)));
  }
  expect(false, strdup("class=\"glpat-rotation-reminder-banner-title\""));
}

static void keys_are_found_however_they_were_saved(void **state) {
  (void)state;
  static const char *const kinds[] = {"", "RSA ", "OPENSSH ", "ENCRYPTED "};
  static const char *const breaks[] = {"\n",     "\r\n", "\\n",          "\\\\r\\\\n",
                                       "\n    ", " ",    "\\n\" +\n  \""};
  const char *label = "PRIVATE KEY", *line = NOISE(ALNUM "+/", 64);
  for (size_t i = 0; i < ABX__COUNT(breaks); i++) {
    const char *kind = kinds[i % 4], *end = breaks[i];
    expect(true, abx__format("k: -----BEGIN %s%s-----%s%s%s-----END", kind, label, end, line, end));
    expect(false,
           abx__format("k: -----BEGIN %s-----%s%s%s...%s-----END", label, end, line, end, end));
    expect(false, abx__format("k: -----BEGIN %s-----%syour key here%s-----END", label, end, end));
  }
  expect(true, abx__format("\n-----BEGIN PGP %s BLOCK-----\nVersion: 2\n\n%s\n", label, line));
  expect(true, abx__format("PuTTY-User-Key-File-3: ssh-rsa\r\nPrivate-Lines: 14\r\n%s\r\n", line));
  expect(true, abx__format("{\"kty\": \"EC\", \"d\": \"%s\"}", line));
  expect(false, abx__format("{\"kty\": \"EC\", \"x\": \"%s\"}", line));
  expect(false, abx__format("-----BEGIN CERTIFICATE-----\n%s\n", line));
  uint8_t der[48] = {0x30, 46, 2, 1, 0, 0x30};
  assert_true(abx__holds_credential(der, sizeof der));
  assert_false(abx__holds_credential(der, sizeof der - 1));
}

static void utf16_is_searched(void **state) {
  (void)state;
  static const char *const starts[] = {"", "\xff\xfe", "\xfe\xff", "A=1\r\n"};
  for (size_t i = 0; i < ABX__COUNT(starts); i++) {
    abx__buf file = {0};
    char *text = abx__format("T=ghp_%s\r\n", NOISE(ALNUM, 36));
    abx__buf_text(&file, starts[i]);
    for (const char *c = text; *c; c++) abx__buf_u16(&file, (uint16_t)(i == 2 ? *c : *c << 8));
    assert_true(abx__holds_credential(file.data, file.len));
    abx__buf_free(&file);
    free(text);
  }
}

static void a_git_configuration_loses_its_logins(void **state) {
  (void)state;
  char text[] =
      "[core]\n\tbare = false\n[remote \"a\"]\n\turl = \"https://me:CANARY;x@a.test/r\" # CANARY\n"
      "[url \"https://CANARY@a.test\"]\n\tinsteadOf = x\n[http] extraHeader = CANARY\n"
      "\tproxy = a\\\nurl = CANARY\n[branch \"b\"]\r\n\tremote = https://CANARY@a.test/r\r\n";
  abx__redact_git_config(text, strlen(text));
  assert_null(strstr(text, "CANARY"));
  assert_contains(text, "url=https://a.test/r ");
  assert_contains(text, "bare=false");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(copies_count_as_their_originals),
      cmocka_unit_test(tokens_are_found_wherever_they_stand),
      cmocka_unit_test(keys_are_found_however_they_were_saved),
      cmocka_unit_test(utf16_is_searched),
      cmocka_unit_test(a_git_configuration_loses_its_logins),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
