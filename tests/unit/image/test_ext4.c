/* Tests the writer of ext4 images. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"
#include "ext4/ext4.h"
#include "support/unit.h"

#include "loop/child.h"

static const abx__ext4_attributes owned = {
    .mode = 0640, .uid = 70000, .gid = 1000, .mtime = {1700000000, 5}, .ctime = {1700000001, 0}};

static const char *image_path(void **state) {
  static char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/disk", ((test_env *)*state)->folder);
  return path;
}

static char *run(const char *const *argv) {
  abx__buf out = {0};
  abx__error error;
  if (abx__child_run(NULL, &(abx__child_spec){.argv = argv}, 120000, &out, &error) < 0)
    fail_msg("%s\n%s", error.text, out.data ? (char *)out.data : "");
  abx__buf_text(&out, "");
  return abx__buf_detach(&out);
}

/* The one complaint that e2fsck may have is that there is no lost+found. */
static void assert_sound(const char *path) {
  char *said = run((const char *[]){"sh", "-c", "/sbin/e2fsck -fn \"$0\" 2>&1; true", path, NULL});
  assert_contains(said, "Pass 5");
  for (char *at = said; (at = strstr(at, "? no")); at++)
    if (strncmp(at - strlen("found.  Create"), "found.  Create", 14) != 0) fail_msg("%s", said);
  free(said);
}

static void assert_debugfs(const char *path, const char *request, const char *expected) {
  char *said = run((const char *[]){"debugfs", "-R", request, path, NULL});
  assert_contains(said, expected);
  free(said);
}

static void add_file(abx__ext4 *image, uint32_t parent, const char *name, const char *text) {
  assert_int_equal(abx__ext4_begin_file(image, parent, name, &owned, NULL, NULL), 0);
  assert_int_equal(abx__ext4_write(image, text, strlen(text), NULL), 0);
  assert_int_equal(abx__ext4_end_file(image, NULL), 0);
}

static void an_empty_image_is_sparse_journalled_and_owned(void **state) {
  const char *path = image_path(state);
  assert_int_equal(abx__ext4_format(path, 20ULL << 30, 1000, 1001, 0750, NULL), 0);
  struct stat status;
  assert_int_equal(stat(path, &status), 0);
  assert_true(status.st_size == 20LL << 30 && status.st_blocks * 512 < 1 << 20);
  assert_sound(path);
  assert_debugfs(path, "features", "has_journal");
  assert_debugfs(path, "stat /", "User:  1000   Group:  1001");
  assert_int_equal(abx__ext4_format(path, ABX__EXT4_MIN_SIZE, 0, 0, 0755, NULL), 0);
  assert_sound(path);
}

static void files_links_and_large_folders_are_sound(void **state) {
  const char *path = image_path(state);
  abx__ext4 *image;
  assert_int_equal(abx__ext4_create(path, 2ULL << 30, &owned, &image, NULL), 0);
  const int counts[] = {0, 300, 12000}; /* one block, one level of index, two levels */
  char name[256];
  for (size_t i = 0; i < ABX__COUNT(counts); i++) {
    uint32_t folder;
    snprintf(name, sizeof name, "folder%zu", i);
    assert_int_equal(abx__ext4_folder(image, ABX__EXT4_ROOT, name, &owned, &folder, NULL), 0);
    for (int n = 0; n < counts[i]; n++) {
      snprintf(name, sizeof name, "\xff%0200d", n);
      add_file(image, folder, name, n % 100 ? "" : name);
    }
  }
  static uint8_t zeros[1 << 20];
  uint32_t large;
  assert_int_equal(abx__ext4_begin_file(image, ABX__EXT4_ROOT, "large", &owned, &large, NULL), 0);
  for (int i = 0; i < 700; i++) assert_int_equal(abx__ext4_write(image, zeros, 1 << 20, NULL), 0);
  assert_int_equal(abx__ext4_end_file(image, NULL), 0);
  assert_int_equal(abx__ext4_hard_link(image, ABX__EXT4_ROOT, "again", large, NULL), 0);
  add_file(image, ABX__EXT4_ROOT, "note", "hello");
  assert_int_equal(abx__ext4_symlink(image, ABX__EXT4_ROOT, "short", "note", &owned, NULL, NULL),
                   0);
  assert_int_equal(abx__ext4_symlink(image, ABX__EXT4_ROOT, "long", name, &owned, NULL, NULL), 0);
  assert_int_equal(abx__ext4_finish(image, NULL), 0);
  abx__ext4_free(image);

  assert_sound(path);
  assert_debugfs(path, "cat /note", "hello");
  assert_debugfs(path, "cat /long", name);
  assert_debugfs(path, "stat /note", "User: 70000");
  assert_debugfs(path, "stat /again", "Size: 734003200");
  assert_debugfs(path, "htree /folder2", "Indirect levels: 1");
}

static void a_failed_image_leaves_nothing(void **state) {
  const char *path = image_path(state);
  abx__ext4 *image;
  abx__error error;
  static uint8_t data[ABX__EXT4_MIN_SIZE];
  assert_int_equal(abx__ext4_create(path, sizeof data, &owned, &image, NULL), 0);
  assert_int_equal(abx__ext4_begin_file(image, ABX__EXT4_ROOT, "big", &owned, NULL, NULL), 0);
  assert_int_equal(abx__ext4_write(image, data, sizeof data, &error), ABX_ELIMIT);
  assert_contains(error.text, "raise `disk`");
  abx__ext4_free(image);

  assert_int_equal(abx__ext4_create(path, sizeof data, &owned, &image, NULL), 0);
  assert_int_equal(abx__ext4_folder(image, ABX__EXT4_ROOT, "a/b", &owned, NULL, NULL), ABX_EINVAL);
  add_file(image, ABX__EXT4_ROOT, "twice", "1");
  add_file(image, ABX__EXT4_ROOT, "twice", "2");
  assert_int_equal(abx__ext4_finish(image, NULL), ABX_EEXIST);
  abx__ext4_free(image);
  char *left = run((const char *[]){"find", ((test_env *)*state)->folder, "-name", "disk*", NULL});
  assert_string_equal(left, "");
  free(left);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      env_test(an_empty_image_is_sparse_journalled_and_owned),
      env_test(files_links_and_large_folders_are_sound),
      env_test(a_failed_image_leaves_nothing),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
