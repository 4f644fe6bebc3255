/* Tests what an export may touch on the host, and what undo takes back. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/anonymous_file.h"
#include "support/host_tree.h"
#include "workspace/diff/patch.h"

static abx__error error;

static int export_one(const host_tree *tree, const char *path, const char *before,
                      const char *after) {
  abx__change change = {path, before ? text_content(before) : (abx__content){0},
                        after ? text_content(after) : (abx__content){0}};
  return host_export_changes(tree, &change, 1, &error);
}

static const char *full(const host_tree *tree, const char *path) {
  static char joined[PATH_MAX];
  assert_int_equal(abx__path(joined, NULL, "%s/%s", tree->root, path), 0);
  return joined;
}

static unsigned mode_of(const host_tree *tree, const char *path) {
  struct stat status;
  assert_int_equal(lstat(full(tree, path), &status), 0);
  return status.st_mode & 07777;
}

static void never_writes_git_or_outside(void **state) {
  static const char *const refused[] = {".git/config",
                                        "sub/.git/hooks/x",
                                        ".GIT/config",
                                        "a/.Git",
                                        ".git./x",
                                        ".git /x",
                                        "GIT~1/x",
                                        ".g\xe2\x80\x8cit/x",
                                        ".git:s/x",
                                        "a\\.git\\x",
                                        "../x",
                                        "/x",
                                        "a//b",
                                        "a/./b",
                                        "",
                                        ".agentbox-tmp-1"};
  host_tree tree = host_tree_new(state, "project");
  for (size_t i = 0; i < ABX__COUNT(refused); i++)
    assert_int_equal(export_one(&tree, refused[i], NULL, "x"), 0);
  assert_snapshot(tree.root, " 40755 \n");
  static const char *const fine[] = {".gitignore", "x.git", "...", ".git.x", "git~10"};
  for (size_t i = 0; i < ABX__COUNT(fine); i++)
    assert_int_equal(export_one(&tree, fine[i], NULL, "x"), 1);
}

static void never_goes_through_a_link(void **state) {
  host_tree tree = host_tree_new(state, "project"), outside = host_tree_new(state, "outside");
  host_write(&outside, "file", "safe\n");
  char *untouched = host_snapshot(outside.root);
  host_put(tree.root, "old", ABX__MODE_LINK, outside.root, 0);
  host_put(tree.root, "direct", ABX__MODE_LINK, "../outside/file", 0);
  char hard[PATH_MAX];
  assert_int_equal(abx__path(hard, NULL, "%s/hard", tree.root), 0);
  assert_int_equal(link(full(&outside, "file"), hard), 0);

  assert_int_equal(export_one(&tree, "old/new", NULL, "x"), 0);
  assert_int_equal(export_one(&tree, "old/file", "safe\n", "x"), 0);
  assert_int_equal(export_one(&tree, "direct", "safe\n", "x"), 0);
  assert_int_equal(export_one(&tree, "hard", "safe\n", "x"), 1);
  export_one(&tree, "old/file", "safe\n", NULL);
  const abx__change both[] = {{"new", {0}, link_content(outside.root)},
                              {"new/file", {0}, text_content("x")}};
  assert_int_equal(host_export_changes(&tree, both, 2, &error), ABX_ESTALE);
  assert_snapshot(outside.root, untouched);
  free(untouched);
}

static void holds_back_what_cannot_be_made(void **state) {
  host_tree tree = host_tree_new(state, "project");
  assert_int_equal(mkfifo(full(&tree, "pipe"), 0600), 0);
  const abx__change changes[] = {{"empty", {0}, link_content("")},
                                 {"fine", {0}, text_content("x")},
                                 {"nul", {0}, abx__content_of_bytes(ABX__MODE_LINK, "a\0b", 3)},
                                 {"pipe", {0}, text_content("y")}};
  assert_int_equal(host_export_changes(&tree, changes, ABX__COUNT(changes), &error), 1);
  assert_snapshot(tree.root, " 40755 \n/fine 100644 x\n/pipe 10600 \n");
}

static void respects_the_users_permissions(void **state) {
  host_tree tree = host_tree_new(state, "project");
  host_put(tree.root, "private", 0600, "a", 1);
  host_put(tree.root, "shared", 0660, "b", 1);
  host_put(tree.root, "setid", 06755, "c", 1);
  abx__content program = abx__content_of_bytes(ABX__MODE_EXECUTABLE, "new", 3);
  const abx__change changes[] = {
      {"new", {0}, program},
      {"private", text_content("a"), text_content("aa")},
      {"setid", abx__content_of_bytes(ABX__MODE_EXECUTABLE, "c", 1), program},
      {"shared", text_content("b"), program}};
  umask(027);
  assert_int_equal(host_export_changes(&tree, changes, ABX__COUNT(changes), &error), 4);
  assert_int_equal(mode_of(&tree, "new"), 0750);
  assert_int_equal(mode_of(&tree, "private"), 0600);
  assert_int_equal(mode_of(&tree, "setid"), 0755);
  assert_int_equal(mode_of(&tree, "shared"), 0770);

  assert_int_equal(chmod(full(&tree, "private"), 0400), 0);
  assert_int_equal(host_undo(&tree, false, &error), 0);
  assert_int_equal(mode_of(&tree, "private"), 0400);
  assert_int_equal(mode_of(&tree, "shared"), 0660);
}

static void undo_restores_folders_exactly(void **state) {
  host_tree tree = host_tree_new(state, "project");
  host_write(&tree, "closed/only", "x");
  assert_int_equal(chmod(full(&tree, "closed"), 0700), 0);
  assert_int_equal(mkdir(full(&tree, "empty"), 0755), 0);
  assert_int_equal(abx__make_folders(full(&tree, "hollow/inside"), 0750, NULL), 0);
  char *before = host_snapshot(tree.root);
  const abx__change changes[] = {{"closed/only", text_content("x")},
                                 {"empty/new", {0}, text_content("yy")},
                                 {"hollow", {0}, text_content("zzz")}};
  assert_int_equal(host_export_changes(&tree, changes, ABX__COUNT(changes), &error), 3);
  assert_snapshot(tree.root, " 40755 \n/empty 40755 \n/empty/new 100644 yy\n/hollow 100644 zzz\n");
  assert_int_equal(host_undo(&tree, false, &error), 0);
  assert_snapshot(tree.root, before);
  assert_int_equal(host_undo(&tree, false, &error), ABX_ENOENT);
  free(before);
}

static int note_bases(void *user, const abx__record *record, abx__error *failure) {
  (void)failure;
  for (size_t i = 0; i < record->edits.count; i++)
    if (record->edits.items[i].has_base) abx__buf_text(user, record->edits.items[i].path);
  return 0;
}

static void assert_offered_again(const host_tree *tree, const char *box_id, const char *paths) {
  abx__journal journal;
  abx__buf seen = {0};
  assert_int_equal(abx__journal_open(&journal, NULL, tree->data, tree->root, &error), 0);
  assert_int_equal(abx__journal_take_undone(&journal, box_id, note_bases, &seen, &error), 0);
  assert_string_equal(seen.len ? (char *)seen.data : "", paths);
  abx__journal_close(&journal);
  abx__buf_free(&seen);
}

static void undo_refuses_to_overwrite_a_later_edit(void **state) {
  host_tree tree = host_tree_new(state, "project");
  host_write(&tree, "a", "1");
  host_write(&tree, "b", "2");
  host_write(&tree, "c", "3");
  const abx__change changes[] = {{"a", text_content("1"), text_content("one")},
                                 {"b", text_content("2"), text_content("two")},
                                 {"c", text_content("3")},
                                 {"c/inner", {0}, text_content("inner")}};
  assert_int_equal(host_export_changes(&tree, changes, ABX__COUNT(changes), &error), 4);
  host_write(&tree, "b", "mine");
  host_write(&tree, "c/later", "mine too");
  assert_int_equal(host_undo(&tree, false, &error), ABX_ESTALE);
  assert_contains(error.text, ": b, c.");
  assert_host_file(&tree, "a", "one");

  assert_int_equal(host_undo(&tree, true, &error), 0);
  assert_snapshot(tree.root,
                  " 40755 \n/a 100644 1\n/b 100644 mine\n/c 40755 \n/c/later 100644 mine too\n");
  assert_offered_again(&tree, "4567", "");
  assert_offered_again(&tree, "0123", "ac/inner");
  assert_offered_again(&tree, "0123", "");
}

static void sync_one(const host_tree *tree, const char *path, const char *before,
                     const char *after) {
  abx__change change = {path, before ? text_content(before) : (abx__content){0},
                        text_content(after)};
  abx__listing listing;
  assert_int_equal(abx__listing_make(&change, 1, &listing, &error), 0);
  assert_int_equal(host_export(tree, &listing, true, &error), 0);
  assert_true(listing.files[0].taken);
  abx__listing_free(&listing);
}

static void sync_does_not_bury_undo(void **state) {
  host_tree tree = host_tree_new(state, "project");
  assert_int_equal(export_one(&tree, "by-hand", NULL, "0"), 1);
  sync_one(&tree, "new/file", NULL, "a");
  sync_one(&tree, "by-hand", "0", "1");
  sync_one(&tree, "by-hand", "1", "2");
  assert_int_equal(host_history(&tree), 2);
  assert_int_equal(host_undo(&tree, false, &error), 0);
  assert_snapshot(tree.root, " 40755 \n/by-hand 100644 0\n");

  /* Joining these would let one undo wipe out the user's edits between them. */
  for (int i = 0; i < ABX__KEPT_SYNCS + 3; i++) {
    host_write(&tree, "both", "user");
    sync_one(&tree, "both", "user", "agent");
  }
  assert_int_equal(host_history(&tree), ABX__KEPT_SYNCS + 1);
}

static void many_files_go_and_come_back(void **state) {
  enum { COUNT = 300 };
  static char paths[COUNT][24];
  static abx__change changes[COUNT];
  host_tree tree = host_tree_new(state, "project");
  for (int i = 0; i < COUNT; i++) {
    snprintf(paths[i], sizeof paths[i], "%d/%03d", i / 100, i);
    changes[i] = (abx__change){paths[i], {0}, text_content(paths[i])};
  }
  assert_int_equal(host_export_changes(&tree, changes, COUNT, &error), COUNT);
  assert_host_file(&tree, "2/299", "2/299");
  assert_int_equal(host_undo(&tree, false, &error), 0);
  assert_snapshot(tree.root, " 40755 \n");
}

static void one_export_at_a_time(void **state) {
  host_tree tree = host_tree_new(state, "project");
  abx__journal journal;
  char lock[PATH_MAX];
  assert_int_equal(abx__journal_open(&journal, NULL, tree.data, full(&tree, "."), &error), 0);
  assert_int_equal(abx__path(lock, NULL, "%s/lock", journal.folder), 0);
  assert_int_equal(abx__lock(lock, false, &error), ABX_EBUSY);
  abx__journal_close(&journal);
}

static void damaged_journal_changes_nothing(void **state) {
  host_tree tree = host_tree_new(state, "project");
  host_write(&tree, "a", "old");
  assert_int_equal(export_one(&tree, "a", "old", "new"), 1);
  abx__journal journal;
  assert_int_equal(abx__journal_open(&journal, NULL, tree.data, tree.root, &error), 0);
  abx__journal_close(&journal);
  char name[128] = "0000000001.export/";
  abx__hash_hex("old", 3, name + strlen(name));
  host_put(journal.folder, name, 0600, "bad", 3);
  assert_true(host_undo(&tree, false, &error) < 0);
  host_put(journal.folder, "0000000001.export/record.json", 0600, "{\"version\":1}", 13);
  assert_int_equal(host_undo(&tree, false, &error), ABX_EPROTO);
  assert_contains(error.text, "record.json");
  assert_snapshot(tree.root, " 40755 \n/a 100644 new\n");
}

static long peak_kib(void) {
  struct rusage usage;
  assert_int_equal(getrusage(RUSAGE_SELF, &usage), 0);
  return usage.ru_maxrss;
}

static void memory_does_not_follow_file_size(void **state) {
  enum { SIZE = 48 << 20 };
  host_tree tree = host_tree_new(state, "project");
  int fd = abx__scratch_file(tree.data, &error);
  assert_int_equal(ftruncate(fd, SIZE), 0);
  abx__change change = {"large", {0}, abx__content_of_fd(ABX__MODE_FILE, fd, 0, SIZE)};
  long before = peak_kib();
  abx__patch_writer writer = {.fd = abx__scratch_file(tree.data, &error)};
  assert_int_equal(abx__patch_add(&writer, &(abx__file){"large", .after = change.after}, &error),
                   0);
  assert_int_equal(abx__patch_end(&writer, &error), 0);
  assert_int_equal(host_export_changes(&tree, &change, 1, &error), 1);
  assert_true(peak_kib() - before < SIZE / 1024 / 4);
  close(writer.fd);
  close(fd);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      memory_test(memory_does_not_follow_file_size),
      memory_test(never_writes_git_or_outside),
      memory_test(never_goes_through_a_link),
      memory_test(holds_back_what_cannot_be_made),
      memory_test(respects_the_users_permissions),
      memory_test(undo_restores_folders_exactly),
      memory_test(undo_refuses_to_overwrite_a_later_edit),
      memory_test(sync_does_not_bury_undo),
      memory_test(many_files_go_and_come_back),
      memory_test(one_export_at_a_time),
      memory_test(damaged_journal_changes_nothing),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
