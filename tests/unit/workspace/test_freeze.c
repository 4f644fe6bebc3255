/* Tests the host's end of the file protocol, against a guest that lies. */
#include <stdio.h>
#include <unistd.h>

#include "support/store_rig.h"
#include "support/unit.h"

static store_rig rig;

static int set_up(void **state) {
  int rc = test_env_setup(state);
  store_rig_start(&rig, ((test_env *)*state)->folder);
  return rc;
}

/* Frees the set. `expected` has "path before>after;" for each change, with - for no file. */
static void assert_changes(abx__changeset *set, const char *expected) {
  abx__buf text = {0};
  abx__buf_text(&text, "");
  if (!set) fail_msg("%s", rig.error.text);
  for (size_t i = 0; set && i < set->count; i++) {
    const abx__content *sides[] = {&set->changes[i].before, &set->changes[i].after};
    abx__buf_printf(&text, "%s ", set->changes[i].path);
    for (size_t side = 0; side < 2; side++) {
      assert_int_equal(abx__content_load(sides[side], &text, NULL), 0);
      abx__buf_printf(&text, "%s%c", sides[side]->mode ? "" : "-", side ? ';' : '>');
    }
  }
  assert_string_equal(text.data, expected);
  abx__buf_free(&text);
  abx__changeset_free(set);
}

static abx__changeset *freeze(void) {
  abx__changeset *set;
  store_rig_freeze(&rig, &set);
  return set;
}

static abx__changeset *freeze_without_guest(void) {
  abx__changeset *set = NULL;
  abx__freeze(&(abx__freeze_spec){.store = rig.store, .limits = rig.limits}, &set, &rig.error);
  return set;
}

static void assert_refused(int code, const char *words) {
  assert_null(freeze());
  assert_int_equal(rig.error.code, code);
  assert_contains(rig.error.text, words);
}

static void move_baseline(const char *path, const char *text, bool commit) {
  abx__baseline *baseline;
  abx__content content = {0};
  if (text) content = abx__content_of_bytes(ABX__MODE_FILE, text, strlen(text));
  assert_int_equal(abx__baseline_open(rig.store, &baseline, NULL), 0);
  assert_int_equal(abx__baseline_set(baseline, path, &content, NULL), 0);
  if (commit) assert_int_equal(abx__baseline_commit(baseline, NULL), 0);
  abx__baseline_close(baseline);
}

static void paths_that_leave_the_workspace_are_refused(void **state) {
  (void)state;
  static const char *const paths[] = {"../x", "/etc/x", "dir/../../x", "dir//x", "./x", "x/", ""};
  for (size_t i = 0; i < ABX__COUNT(paths); i++) {
    store_rig_file(&rig, paths[i], ABX__MODE_FILE, "x");
    assert_refused(ABX_EGUEST, "protocol");
    store_rig_gone(&rig, paths[i]);
    assert_refused(ABX_EGUEST, "protocol");
  }
  store_rig_file(&rig, "twice", ABX__MODE_FILE, "shown");
  store_rig_file(&rig, "twice", ABX__MODE_FILE, "applied");
  assert_refused(ABX_EGUEST, "protocol");
  store_rig_file(&rig, "link", ABX__MODE_LINK, "");
  assert_refused(ABX_EGUEST, "protocol");
}

static void a_file_beneath_a_link_or_a_file_is_refused(void **state) {
  (void)state;
  store_rig_file(&rig, "out", ABX__MODE_LINK, "/tmp");
  store_rig_file(&rig, "out/x", ABX__MODE_FILE, "x");
  assert_refused(ABX_EGUEST, "a file and a folder of one name");
  store_rig_file(&rig, "dir", ABX__MODE_LINK, "/tmp");
  assert_refused(ABX_EGUEST, "a file and a folder of one name");
  store_rig_file(&rig, "out", ABX__MODE_LINK, "/tmp");
  assert_changes(freeze(), "out ->/tmp;");
  store_rig_file(&rig, "out/x", ABX__MODE_FILE, "x");
  assert_refused(ABX_EGUEST, "a file and a folder of one name");
}

static void the_host_drops_what_the_guest_should_not_have_sent(void **state) {
  (void)state;
  store_rig_gone(&rig, ".env");
  store_rig_file(&rig, ".git/hooks/pre-commit", ABX__MODE_EXECUTABLE, "x");
  store_rig_file(&rig, "a", ABX__MODE_FILE, "one\n");
  store_rig_file(&rig, "build.log", ABX__MODE_FILE, "x");
  store_rig_file(&rig, "device", S_IFCHR | 0666, "");
  store_rig_file(&rig, "dir/.GIT/config", ABX__MODE_FILE, "x");
  store_rig_file(&rig, "dir/git~1/config", ABX__MODE_FILE, "x");
  store_rig_file(&rig, "suid", S_IFREG | 06777, "x");
  abx__changeset *set = freeze();
  assert_int_equal(abx__changeset_find(set, "suid")->after.mode, ABX__MODE_EXECUTABLE);
  assert_changes(set, "suid ->x;");
}

static void tracking_beats_ignore_rules_but_not_exclude(void **state) {
  (void)state;
  store_rig_tracked(&rig, "kept.log");
  store_rig_tracked(&rig, "key.private");
  store_rig_file(&rig, "kept.log", ABX__MODE_FILE, "x");
  store_rig_file(&rig, "key.private", ABX__MODE_FILE, "x");
  assert_changes(freeze(), "kept.log ->x;");
  assert_changes(freeze_without_guest(), "kept.log ->x;");
  /* A guest that takes back only its claim cannot keep the file and shed the risk. */
  assert_changes(freeze(), "");
}

static void caps_hold_whatever_the_summary_said_and_across_freezes(void **state) {
  (void)state;
  rig.limits = (abx__limits){.files = 2, .size = 10, .depth = 2};
  store_rig_file(&rig, "big", ABX__MODE_FILE, "12345678901");
  assert_refused(ABX_ELIMIT, "limits.size");
  store_rig_file(&rig, "x/y/z", ABX__MODE_FILE, "");
  assert_refused(ABX_ELIMIT, "3 levels deep");
  for (const char *name = "123"; *name; name++)
    store_rig_file(&rig, (char[]){*name, '.', 'l', 'o', 'g', 0}, ABX__MODE_FILE, "");
  assert_refused(ABX_ELIMIT, "limits.files");
  store_rig_file(&rig, "x", ABX__MODE_FILE, "123456");
  assert_changes(freeze(), "x ->123456;");
  store_rig_file(&rig, "y", ABX__MODE_FILE, "123456");
  assert_refused(ABX_ELIMIT, "limits.size");
  assert_changes(freeze(), "x ->123456;");
}

static void the_baseline_moves_both_ways_without_a_guest(void **state) {
  (void)state;
  assert_changes(freeze_without_guest(), "");
  store_rig_file(&rig, "a", ABX__MODE_FILE, "ONE\n");
  store_rig_gone(&rig, "dir/b");
  store_rig_file(&rig, "new", ABX__MODE_FILE, "3");
  const char *all = "a one\n>ONE\n;dir/b two\n>-;new ->3;";
  assert_changes(freeze(), all);
  move_baseline("a", "ONE\n", false);
  assert_changes(freeze_without_guest(), all);

  for (int again = 0; again < 2; again++) {
    move_baseline("a", "ONE\n", true);
    move_baseline("dir/b", NULL, true);
    move_baseline("new", "3", true);
    assert_changes(freeze_without_guest(), "");
  }
  assert_changes(freeze(), "");
  move_baseline("a", "one\n", true);
  move_baseline("dir/b", "two\n", true);
  move_baseline("new", NULL, true);
  assert_changes(freeze_without_guest(), all);

  /* No scan has looked for this one, so its absence from the latest set proves nothing. */
  move_baseline("asked.log", "x", true);
  assert_null(freeze_without_guest());
  assert_int_equal(rig.error.code, ABX_EAGAIN);
  move_baseline("asked.log", NULL, true);
  assert_int_equal(abx__store_set_current(rig.store, false, NULL), 0);
  assert_null(freeze_without_guest());
}

static void old_sets_are_pruned_but_not_the_pinned_or_an_open_one(void **state) {
  (void)state;
  abx__changeset *sets[2 + ABX__KEPT_SETS + 4], *loaded;
  for (size_t i = 0; i < ABX__COUNT(sets); i++) {
    char text[8];
    snprintf(text, sizeof text, "%zu", i);
    store_rig_file(&rig, "n", ABX__MODE_FILE, text);
    assert_non_null(sets[i] = freeze());
    if (i == 0) assert_int_equal(abx__changeset_pin(rig.store, sets[0]->id, NULL), 0);
  }
  assert_int_equal(abx__changeset_load(rig.store, sets[1]->id, &loaded, NULL), ABX_ENOENT);
  assert_int_equal(abx__changeset_load(rig.store, "../pack", &loaded, NULL), ABX_ENOENT);
  assert_int_equal(abx__changeset_load(rig.store, sets[0]->id, &loaded, NULL), 0);
  assert_changes(loaded, "n ->0;");
  assert_changes(sets[1], "n ->1;");
  for (size_t i = 0; i < ABX__COUNT(sets); i++)
    if (i != 1) abx__changeset_free(sets[i]);
}

static void a_damaged_set_is_an_error_and_the_guest_is_asked_again(void **state) {
  (void)state;
  char path[PATH_MAX];
  store_rig_file(&rig, "n", ABX__MODE_FILE, "1");
  abx__changeset *set = freeze(), *loaded;
  assert_int_equal(abx__path(path, NULL, "%s/sets/%s", rig.store, set->id), 0);
  for (off_t size = 60; size >= 0; size -= 4) {
    assert_int_equal(truncate(path, size), 0);
    assert_int_equal(abx__changeset_load(rig.store, set->id, &loaded, NULL), ABX_EPROTO);
  }
  abx__changeset_free(set);
  assert_null(freeze_without_guest());
  assert_int_equal(rig.error.code, ABX_EAGAIN);
}

#define rig_test(function) cmocka_unit_test_setup_teardown(function, set_up, test_env_teardown)

int main(void) {
  const struct CMUnitTest tests[] = {
      rig_test(paths_that_leave_the_workspace_are_refused),
      rig_test(a_file_beneath_a_link_or_a_file_is_refused),
      rig_test(the_host_drops_what_the_guest_should_not_have_sent),
      rig_test(tracking_beats_ignore_rules_but_not_exclude),
      rig_test(caps_hold_whatever_the_summary_said_and_across_freezes),
      rig_test(the_baseline_moves_both_ways_without_a_guest),
      rig_test(old_sets_are_pruned_but_not_the_pinned_or_an_open_one),
      rig_test(a_damaged_set_is_an_error_and_the_guest_is_asked_again),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
