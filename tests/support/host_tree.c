/* Makes workspaces on the host, and exports into them without a box. */
#include "support/host_tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/text.h"

int host_memory_setup(void **state) {
  static test_env env;
  snprintf(env.folder, sizeof env.folder, "%s/agentbox-test-XXXXXX",
           access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp");
  *state = &env;
  return mkdtemp(env.folder) ? 0 : -1;
}

int host_memory_teardown(void **state) {
  return abx__remove_tree(((const test_env *)*state)->folder, NULL);
}

host_tree host_tree_new(void **state, const char *name) {
  const test_env *env = *state;
  host_tree tree;
  umask(022);
  snprintf(tree.root, sizeof tree.root, "%s/%s", env->folder, name);
  snprintf(tree.data, sizeof tree.data, "%s/%s.data", env->folder, name);
  assert_int_equal(abx__remove_tree(tree.root, NULL), 0);
  assert_int_equal(abx__remove_tree(tree.data, NULL), 0);
  assert_int_equal(mkdir(tree.root, 0755), 0);
  assert_int_equal(mkdir(tree.data, 0700), 0);
  return tree;
}

void host_put(const char *root, const char *path, uint32_t mode, const void *data, size_t len) {
  char full[PATH_MAX], folder[PATH_MAX];
  assert_int_equal(abx__path(full, NULL, "%s/%s", root, path), 0);
  assert_int_equal(abx__path(folder, NULL, "%.*s", (int)abx__parent_len(full), full), 0);
  assert_int_equal(abx__make_folders(folder, 0755, NULL), 0);
  unlink(full);
  if (mode == ABX__MODE_LINK) {
    assert_int_equal(symlink(data, full), 0);
    return;
  }
  int fd = open(full, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  assert_true(fd >= 0);
  assert_int_equal(abx__write_all(fd, data, len), 0);
  assert_int_equal(fchmod(fd, mode & 07777), 0);
  close(fd);
}

void host_write(const host_tree *tree, const char *path, const char *text) {
  host_put(tree->root, path, 0644, text, strlen(text));
}

static void describe(const char *path, size_t root_len, abx__buf *out) {
  struct stat status;
  assert_int_equal(lstat(path, &status), 0);
  abx__escape(out, path + root_len, strlen(path + root_len));
  abx__buf_printf(out, " %o ", status.st_mode);
  abx__buf bytes = {0};
  char inner[PATH_MAX];
  if (S_ISREG(status.st_mode)) assert_int_equal(abx__read_file(path, &bytes, NULL), 0);
  if (S_ISLNK(status.st_mode))
    abx__buf_add(&bytes, inner, (size_t)readlink(path, inner, sizeof inner));
  abx__escape(out, bytes.data, bytes.len);
  abx__buf_free(&bytes);
  abx__buf_u8(out, '\n');

  struct dirent **names = NULL;
  int count = S_ISDIR(status.st_mode) ? scandir(path, &names, NULL, alphasort) : 0;
  for (int i = 0; i < count; i++) {
    const char *name = names[i]->d_name;
    assert_int_equal(abx__path(inner, NULL, "%s/%s", path, name), 0);
    if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0) describe(inner, root_len, out);
    free(names[i]);
  }
  free((void *)names);
}

char *host_snapshot(const char *root) {
  abx__buf out = {0};
  describe(root, strlen(root), &out);
  return abx__buf_detach(&out);
}

void assert_snapshot(const char *root, const char *expected) {
  char *actual = host_snapshot(root);
  if (strcmp(actual, expected) != 0) fprintf(stderr, "expected:\n%sactual:\n%s", expected, actual);
  assert_true(strcmp(actual, expected) == 0);
  free(actual);
}

void assert_host_file(const host_tree *tree, const char *path, const char *text) {
  char full[PATH_MAX];
  abx__buf bytes = {0};
  assert_int_equal(abx__path(full, NULL, "%s/%s", tree->root, path), 0);
  assert_int_equal(abx__read_file(full, &bytes, NULL), text ? 0 : ABX_ENOENT);
  if (text) assert_string_equal(bytes.len ? (char *)bytes.data : "", text);
  abx__buf_free(&bytes);
}

abx__content text_content(const char *text) {
  return abx__content_of_bytes(ABX__MODE_FILE, text, strlen(text));
}

abx__content link_content(const char *target) {
  return abx__content_of_bytes(ABX__MODE_LINK, target, strlen(target));
}

int host_export(const host_tree *tree, abx__listing *listing, bool sync, abx__error *error) {
  abx__journal journal;
  abx__export_plan plan = {.journal = &journal, .listing = listing, .scratch = tree->data};
  abx__record_info info = {.box = "b", .box_id = "0123", .sync = sync};
  int rc = abx__journal_open(&journal, NULL, tree->data, tree->root, error);
  if (rc == 0) rc = abx__export_plan_make(&plan, error);
  if (rc == 0 && abx__export_plan_changes_host(&plan))
    rc = abx__export_plan_apply(&plan, &info, error);
  abx__export_plan_free(&plan);
  abx__journal_close(&journal);
  return rc;
}

int host_export_changes(const host_tree *tree, const abx__change *changes, size_t count,
                        abx__error *error) {
  abx__listing listing;
  int rc = abx__listing_make(changes, count, &listing, error);
  if (rc == 0) rc = abx__listing_pair_renames(&listing, NULL, error);
  if (rc == 0) rc = host_export(tree, &listing, false, error);
  for (size_t i = 0; rc >= 0 && i < listing.count; i++) rc += listing.files[i].taken;
  abx__listing_free(&listing);
  return rc;
}

int host_undo(const host_tree *tree, bool skip_edited, abx__error *error) {
  abx__journal journal;
  json_t *result = NULL;
  int rc = abx__journal_open(&journal, NULL, tree->data, tree->root, error);
  if (rc == 0)
    rc = abx__journal_undo(&journal, (abx__undo_options){.skip_edited = skip_edited}, &result,
                           error);
  abx__journal_close(&journal);
  json_decref(result);
  return rc;
}

size_t host_history(const host_tree *tree) {
  abx__journal journal;
  abx__error error;
  json_t *history = NULL;
  assert_int_equal(abx__journal_open(&journal, NULL, tree->data, tree->root, &error), 0);
  assert_int_equal(abx__journal_history(&journal, &history, &error), 0);
  abx__journal_close(&journal);
  size_t count = json_array_size(history);
  json_decref(history);
  return count;
}
