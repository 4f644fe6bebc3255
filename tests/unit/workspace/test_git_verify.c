/* Tests the checks on a guest's git objects. */
#include <stdlib.h>

#include "support/unit.h"
#include "workspace/branch/verify.h"
#include "workspace/file/beneath.h"

#define ID "0123456789012345678901234567890123456789"
#define PEOPLE "author A <a@b> 1 +0000\ncommitter A <a@b> 1 -0130\n"

static bool commit_passes(const char *text) {
  abx__buf links = {0};
  bool passes = !abx__git_check_commit(abx__cur_of(text, strlen(text)), ABX__OID_SIZE, &links);
  abx__buf_free(&links);
  return passes;
}

static bool tree_passes(const char *const *entries) {
  abx__buf tree = {0}, links = {0};
  for (; *entries; entries++) {
    abx__buf_add(&tree, *entries, strlen(*entries) + 1);
    abx__buf_add(&tree, ID, ABX__OID_SIZE);
  }
  bool passes = !abx__git_check_tree(abx__cur_of(tree.data, tree.len), ABX__OID_SIZE, &links);
  abx__buf_free(&tree);
  abx__buf_free(&links);
  return passes;
}
#define TREE(...) tree_passes((const char *[]){__VA_ARGS__, NULL})

static void commits(void **state) {
  (void)state;
  assert_true(commit_passes("tree " ID "\nparent " ID "\n" PEOPLE "gpgsig a\n b\n\ntree x\n"));
  assert_false(commit_passes("parent " ID "\n" PEOPLE "\nx"));
  assert_false(commit_passes("tree " ID "0\n" PEOPLE "\nx"));
  assert_false(commit_passes("tree " ID "\n" PEOPLE "parent " ID "\n\nx"));
  assert_false(commit_passes("tree " ID "\nauthor A <a@b> now +0000\ncommitter A <a> 1 +0000\n\n"));
}

static void trees(void **state) {
  (void)state;
  assert_true(TREE("100644 a.c", "40000 a", "100755 b", "120000 c", "160000 d"));
  assert_false(TREE("100644 b", "100644 a"));
  assert_false(TREE("120000 a", "100644 a.c", "40000 a"));
  assert_false(TREE("40000 .."));
  assert_false(TREE("100644 a/b"));
  assert_false(TREE("100644 "));
  assert_false(TREE("40000 .Git"));
  assert_false(TREE("104755 a"));
  assert_false(TREE("120000 .gitmodules"));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(commits),
      cmocka_unit_test(trees),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
