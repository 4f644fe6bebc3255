/* Tests the checks on a guest's git objects, and the child that they run in. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "os/anonymous_file.h"
#include "support/unit.h"
#include "workspace/branch/confined.h"
#include "workspace/branch/verify.h"
#include "workspace/file/beneath.h"

#define ID "0123456789012345678901234567890123456789"
#define PEOPLE "author A <a@b> 1 +0000\ncommitter A <a@b> 1 -0130\n"

static bool commit_passes(const char *text) {
  abx__buf links = {0};
  bool passes = !abx__git_check_commit(abx__cur_of(text, strlen(text)), &links);
  abx__buf_free(&links);
  return passes;
}

static bool tree_passes(const char *const *entries) {
  abx__buf tree = {0}, links = {0};
  for (; *entries; entries++) {
    abx__buf_add(&tree, *entries, strlen(*entries) + 1);
    abx__buf_add(&tree, ID, ABX__OID_SIZE);
  }
  bool passes = !abx__git_check_tree(abx__cur_of(tree.data, tree.len), &links);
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

typedef struct probe {
  char path[PATH_MAX];
  int writable;
} probe;

static int try_things(void *user, int out, abx__error *error) {
  const probe *self = user;
  char byte;
  if (open(self->path, O_WRONLY) >= 0) return abx__fail(error, ABX_ESYS, "opened for writing");
  if (write(self->writable, "y", 1) >= 0) return abx__fail(error, ABX_ESYS, "kept a descriptor");
  if (unlink(self->path) == 0) return abx__fail(error, ABX_ESYS, "removed a file");
  if (socket(AF_UNIX, SOCK_STREAM, 0) >= 0) return abx__fail(error, ABX_ESYS, "made a socket");
  if (execl("/bin/true", "true", (char *)NULL) < 0 && errno != EPERM)
    return abx__fail(error, ABX_ESYS, "exec");
  bool copied = read(open(self->path, O_RDONLY), &byte, 1) == 1 && write(out, &byte, 1) == 1;
  return copied ? 0 : abx__fail_errno(error, "cannot read");
}

static int die(void *user, int out, abx__error *error) {
  (void)user, (void)out, (void)error;
  _exit(0);
}

static int complain(void *user, int out, abx__error *error) {
  (void)user, (void)out;
  return abx__fail(error, ABX_EAGAIN, "\x1b[2J");
}

static void the_child_can_only_read_and_answer(void **state) {
  const char *folder = ((test_env *)*state)->folder;
  probe self;
  abx__error error;
  assert_int_equal(abx__path(self.path, NULL, "%s/file", folder), 0);
  assert_int_equal(abx__write_file(self.path, "x", 1, false, NULL), 0);
  self.writable = open(self.path, O_WRONLY | O_CLOEXEC);
  abx__confined_spec spec = {"a test", try_things, &self, abx__scratch_file(folder, NULL),
                             10,       1 << 30,    60};
  if (abx__run_confined(NULL, &spec, &error) < 0) fail_msg("%s", error.text);
  char byte;
  assert_true(pread(spec.out, &byte, 1, 0) == 1 && byte == 'x');

  spec.run = die;
  assert_int_equal(abx__run_confined(NULL, &spec, &error), ABX_EGUEST);
  assert_contains(error.text, "crashed");
  spec.run = complain;
  assert_int_equal(abx__run_confined(NULL, &spec, &error), ABX_EGUEST);
  assert_null(strchr(error.text, '\x1b'));
  close(spec.out);
  close(self.writable);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(commits),
      cmocka_unit_test(trees),
      env_test(the_child_can_only_read_and_answer),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
