/* Tests what the built-in images hold. */
#include <stdio.h>

#include "box/parts/image.h"
#include "image/trust.h"
#include "support/unit.h"

static const abx__vfs_entry *at(const abx__vfs *tree, const char *path) {
  char copy[PATH_MAX], *rest = copy;
  snprintf(copy, sizeof copy, "%s", path + 1);
  const abx__vfs_entry *vfs_entry = tree->root;
  for (const char *name; (name = strsep(&rest, "/"));) vfs_entry = abx__vfs_child(vfs_entry, name);
  return vfs_entry;
}

static void guest_paths_are_expanded_and_checked(void **state) {
  (void)state;
  const char *good[][2] = {{"~", "/home/a"}, {"~/.npm/", "/home/a/.npm"}, {"//a/./b//", "/a/b"}};
  const char *bad[] = {"", "/", "/.", "docs", "~other/x", "/a/../b", "~/.."};
  char path[PATH_MAX];
  for (size_t i = 0; i < ABX__COUNT(good); i++) {
    assert_int_equal(abx__guest_path(path, good[i][0], "/home/a", NULL), 0);
    assert_string_equal(path, good[i][1]);
  }
  for (size_t i = 0; i < ABX__COUNT(bad); i++)
    assert_int_equal(abx__guest_path(path, bad[i], "/home/a", NULL), ABX_EINVAL);
}

static void users_are_names_or_numbers(void **state) {
  (void)state;
  abx__account account;
  assert_int_equal(abx__account_find(NULL, &account, NULL), 0);
  assert_int_equal(account.uid, 1000);
  assert_int_equal(abx__account_find("0", &account, NULL), 0);
  assert_string_equal(account.home, "/root");
  assert_int_equal(abx__account_find("501:20", &account, NULL), 0);
  assert_true(account.uid == 501 && account.gid == 20 && strcmp(account.name, "agent") == 0);
  const char *bad[] = {"", "bob", "1:", ":1", "1:2:3", "-1", "4294967296", "65534"};
  for (size_t i = 0; i < ABX__COUNT(bad); i++)
    assert_int_equal(abx__account_find(bad[i], &account, NULL), ABX_EINVAL);
}

static void only_bare_names_are_built_in(void **state) {
  (void)state;
  assert_ptr_equal(abx__image_built_in("BusyBox"), &abx__busybox_image);
  assert_null(abx__image_built_in("busybox:latest"));
  assert_null(abx__image_built_in(NULL));
}

static void git_settings_stay_text(void **state) {
  (void)state;
  abx__vfs tree = {0};
  json_t *pairs = json_pack("[[s,s],[s,s]]", "user.name", "A\"\n[core] #\\",
                            "url.https://a.test/.insteadOf", "git@a.test:");
  assert_int_equal(abx__image_add_git_config(&tree, pairs, NULL), 0);
  const char *text = (const char *)at(&tree, "/etc/gitconfig")->data;
  assert_contains(text, "[user]\n\tname = \"A\\\"\\n[core] #\\\\\"\n");
  assert_contains(text, "[url \"https://a.test/\"]\n\tinsteadOf = \"git@a.test:\"\n");
  json_array_append_new(pairs, json_pack("[s,s]", "a]\n[core.x", ""));
  assert_int_equal(abx__image_add_git_config(&tree, pairs, NULL), ABX_EINVAL);
  json_decref(pairs);
  abx__vfs_free(&tree);
}

static void a_bundle_holds_only_certificates(void **state) {
  (void)state;
  static const char pem[] =
      "# note\n-----BEGIN CERTIFICATE-----\ncut short\n"
      "-----BEGIN PRIVATE KEY-----\nkey\n-----END PRIVATE KEY-----\n"
      "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
      "-----BEGIN CERTIFICATE-----\r\nBBBB\r\n-----END CERTIFICATE-----";
  abx__buf bundle = {0};
  abx__trust_bundle(&bundle, abx__cur_of(pem, sizeof pem - 1));
  assert_string_equal((char *)bundle.data,
                      "-----BEGIN CERTIFICATE-----\r\nBBBB\r\n-----END CERTIFICATE-----\n");
  abx__buf_free(&bundle);
}

static void the_host_image_has_none_of_the_hosts_settings(void **state) {
  (void)state;
  const char *absent[] = {
      "/etc/passwd", "/etc/gitconfig",  "/etc/ssh",        "/etc/environment",
      "/etc/npmrc",  "/etc/pip.conf",   "/etc/apt",        "/etc/maven/settings.xml",
      "/home",       "/etc/machine-id", "/etc/ssl/private"};
  abx__vfs tree = {0};
  assert_int_equal(abx__host_image.fill(&tree, false, NULL), 0);
  assert_false(tree.bad);
  assert_null(at(&tree, "/etc")->host);
  for (size_t i = 0; i < ABX__COUNT(absent); i++) assert_null(at(&tree, absent[i]));
  assert_int_equal(at(&tree, "/usr/local/etc")->kind, ABX__VFS_HIDDEN);
  abx__vfs_free(&tree);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(guest_paths_are_expanded_and_checked),
      cmocka_unit_test(users_are_names_or_numbers),
      cmocka_unit_test(only_bare_names_are_built_in),
      cmocka_unit_test(git_settings_stay_text),
      cmocka_unit_test(a_bundle_holds_only_certificates),
      cmocka_unit_test(the_host_image_has_none_of_the_hosts_settings),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
