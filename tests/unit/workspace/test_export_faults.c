/* Tests export and undo under injected faults. An export or undo runs in a traced child, and at
 * each system call that changes anything, in turn, it is killed, the disk fills, or the user saves
 * a file. Flushes are skipped, for speed. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/host_tree.h"
#include "workspace/git/libgit.h"

typedef enum fault { NONE, KILL, DISK_FULL, USER_SAVES, USER_SAVES_THEN_KILL } fault;

typedef struct trial {
  const host_tree *tree;
  int (*action)(const host_tree *tree);
  fault fault;
  int step;
  bool plain_renames; /* the file system knows no RENAME_EXCHANGE or RENAME_NOREPLACE */
  bool struck;        /* the child got as far as that step */
} trial;

enum { KILLED = -1 };
static const char *const saved_paths[] = {"edited", "gone/deep/file", "added"};

static void make_project(const host_tree *tree) {
  host_put(tree->root, "edited", 0640, "old\n", 4);
  host_write(tree, "merged", "mine\n2\n3\n4\n5\n6\n7\n8\n");
  host_write(tree, "gone/deep/file", "gone\n");
  host_write(tree, "was-file", "file\n");
  host_write(tree, "was-folder/inner", "inner\n");
  host_write(tree, "script", "run\n");
  host_put(tree->root, "link", ABX__MODE_LINK, "edited", 0);
}

static int export_all(const host_tree *tree) {
  const abx__change changes[] = {
      {"added", {0}, text_content("added\n")},
      {"edited", text_content("old\n"), text_content("new\n")},
      {"gone/deep/file", text_content("gone\n")},
      {"link", link_content("edited"), link_content("script")},
      {"merged", text_content("1\n2\n3\n4\n5\n6\n7\n8\n"),
       text_content("1\n2\n3\n4\n5\n6\n7\nx\n")},
      {"script", text_content("run\n"), abx__content_of_bytes(ABX__MODE_EXECUTABLE, "run\n", 4)},
      {"was-file", text_content("file\n")},
      {"was-file/new/inside", {0}, text_content("inside\n")},
      {"was-folder", {0}, text_content("now a file\n")},
      {"was-folder/inner", text_content("inner\n")},
  };
  abx__error error;
  int rc = host_export_changes(tree, changes, ABX__COUNT(changes), &error);
  return rc < 0 ? rc : 0;
}

static int undo(const host_tree *tree) {
  abx__error error;
  return host_undo(tree, false, &error);
}

static int settle(const host_tree *tree) {
  abx__error error;
  return abx__journal_settle(NULL, tree->data, tree->root, &error);
}

static bool needs_space(const struct user_regs_struct *call) {
  switch (call->orig_rax) {
    case SYS_write:
    case SYS_pwrite64:
    case SYS_mkdir:
    case SYS_mkdirat:
    case SYS_symlinkat:
    case SYS_fsync:
      return true;
    default:
      return call->orig_rax == SYS_openat && (call->rdx & O_CREAT);
  }
}

static bool is_step(const struct user_regs_struct *call) {
  static const unsigned long long others[] = {SYS_rename, SYS_renameat, SYS_renameat2,
                                              SYS_unlink, SYS_unlinkat, SYS_rmdir};
  for (size_t i = 0; i < ABX__COUNT(others); i++)
    if (call->orig_rax == others[i]) return true;
  return call->orig_rax != SYS_fsync && needs_space(call);
}

static void save_files(const host_tree *tree) {
  for (size_t i = 0; i < ABX__COUNT(saved_paths); i++)
    host_write(tree, saved_paths[i], "the user's\n");
}

/* What the call is to return instead of running, or 1 to let it run. */
static long long tamper(trial *test, const struct user_regs_struct *call, int *steps) {
  if (is_step(call) && (*steps)++ == test->step && test->fault != NONE) {
    test->struck = true;
    if (test->fault == USER_SAVES) save_files(test->tree);
  }
  if (test->struck && test->fault == DISK_FULL && needs_space(call)) return -ENOSPC;
  if (call->orig_rax == SYS_renameat2 && call->r8 && test->plain_renames) return -EINVAL;
  return call->orig_rax == SYS_fsync ? 0 : 1;
}

/* Gives KILLED, or whether the action failed. */
static int run(trial *test) {
  pid_t child = fork();
  assert_true(child >= 0);
  if (child == 0) {
    if (ptrace(PTRACE_TRACEME, 0, 0, 0) < 0) _exit(2);
    raise(SIGSTOP);
    _exit(test->action(test->tree) < 0);
  }
  int status, steps = 0;
  long long forced = 1;
  assert_int_equal(waitpid(child, &status, 0), child);
  if (WIFEXITED(status)) skip();
  for (bool entering = true;; entering = !entering) {
    assert_int_equal(ptrace(PTRACE_SYSCALL, child, 0, 0), 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    if (WIFEXITED(status)) return WEXITSTATUS(status);
    assert_int_equal(WSTOPSIG(status), SIGTRAP);
    struct user_regs_struct call;
    assert_int_equal(ptrace(PTRACE_GETREGS, child, 0, &call), 0);
    if (entering) forced = tamper(test, &call, &steps);
    if (test->struck && (test->fault == KILL || test->fault == USER_SAVES_THEN_KILL)) break;
    if (forced == 1) continue;
    *(entering ? &call.orig_rax : &call.rax) = (unsigned long long)(entering ? -1 : forced);
    assert_int_equal(ptrace(PTRACE_SETREGS, child, 0, &call), 0);
  }
  kill(child, SIGKILL);
  assert_int_equal(waitpid(child, &status, 0), child);
  if (test->fault == USER_SAVES_THEN_KILL) save_files(test->tree);
  return KILLED;
}

static host_tree fresh_project(void **state, bool exported) {
  host_tree tree = host_tree_new(state, "project");
  make_project(&tree);
  if (exported) assert_int_equal(export_all(&tree), 0);
  return tree;
}

typedef struct snapshots {
  char *before, *after;
} snapshots;

static snapshots take_snapshots(void **state) {
  assert_int_equal(abx__git_start(NULL), 0);
  host_tree tree = fresh_project(state, false);
  snapshots both = {.before = host_snapshot(tree.root)};
  assert_int_equal(export_all(&tree), 0);
  both.after = host_snapshot(tree.root);
  assert_contains(both.after, "/merged 100644 mine\\n2\\n3\\n4\\n5\\n6\\n7\\nx\\n");
  assert_contains(both.after, "/was-file/new/inside");
  assert_contains(both.after, "/edited 100640 new");
  assert_null(strstr(both.after, "gone"));
  return both;
}

/* The tree is wholly one or the other, and the journal agrees. Gives whether it is exported. */
static bool assert_whole(const host_tree *tree, const snapshots *both) {
  bool exported = host_history(tree) == 1;
  assert_snapshot(tree->root, exported ? both->after : both->before);
  return exported;
}

static void strike_each_step(void **state, fault kind, bool undoing, bool plain_renames) {
  snapshots both = take_snapshots(state);
  int outcomes[2] = {0};
  for (int step = 0;; step++) {
    host_tree tree = fresh_project(state, undoing);
    trial test = {&tree, undoing ? undo : export_all, kind, step, plain_renames};
    int failed = run(&test);
    if (!test.struck) break;
    if (plain_renames) assert_int_equal(run(&(trial){&tree, settle, .plain_renames = true}), 0);
    bool exported = assert_whole(&tree, &both);
    if (failed != KILLED) assert_int_equal(exported, undoing ? failed : !failed);
    if (outcomes[exported]++ > 0 || !exported) continue;
    assert_int_equal(undo(&tree), 0);
    assert_false(assert_whole(&tree, &both));
  }
  assert_true(outcomes[0] > 3 && outcomes[1] > 3);
  free(both.before);
  free(both.after);
}

static void export_killed_at_each_step(void **state) {
  strike_each_step(state, KILL, false, false);
}

static void export_killed_without_atomic_exchange(void **state) {
  strike_each_step(state, KILL, false, true);
}

static void undo_killed_at_each_step(void **state) { strike_each_step(state, KILL, true, false); }

static void disk_fills_at_each_step(void **state) {
  strike_each_step(state, DISK_FULL, false, false);
}

static void disk_fills_at_each_step_of_an_undo(void **state) {
  strike_each_step(state, DISK_FULL, true, false);
}

/* The last step at which a killed export is still rolled back, so with the most to put right. */
static int last_step_before_commit(void **state) {
  int low = 0;
  for (int high = 256; high - low > 1;) {
    int middle = (low + high) / 2;
    host_tree tree = fresh_project(state, false);
    run(&(trial){&tree, export_all, KILL, middle});
    *(host_history(&tree) ? &high : &low) = middle;
  }
  return low;
}

static void recovery_killed_at_each_step(void **state) {
  snapshots both = take_snapshots(state);
  int last = last_step_before_commit(state), step = 0;
  for (;; step++) {
    host_tree tree = fresh_project(state, false);
    assert_int_equal(run(&(trial){&tree, export_all, KILL, last}), KILLED);
    assert_host_file(&tree, "edited", "new\n");
    if (run(&(trial){&tree, settle, KILL, step}) != KILLED) break;
    assert_int_equal(settle(&tree), 0);
    assert_false(assert_whole(&tree, &both));
  }
  assert_true(step > 10);
  free(both.before);
  free(both.after);
}

static void race_with_the_user(void **state, fault kind) {
  int step = 0;
  for (;; step++) {
    host_tree tree = fresh_project(state, false);
    trial test = {&tree, export_all, kind, step};
    run(&test);
    if (!test.struck) break;
    assert_int_equal(settle(&tree), 0);
    for (size_t i = 0; i < ABX__COUNT(saved_paths); i++)
      assert_host_file(&tree, saved_paths[i], "the user's\n");
    char *left = host_snapshot(tree.root);
    assert_null(strstr(left, ABX__TEMPORARY_PREFIX));
    assert_int_equal(strstr(left, "now a file") != NULL, strstr(left, "inside") != NULL);
    free(left);
  }
  assert_true(step > 30);
}

static void user_saves_at_each_step(void **state) { race_with_the_user(state, USER_SAVES); }

static void user_saves_after_a_crash(void **state) {
  race_with_the_user(state, USER_SAVES_THEN_KILL);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      memory_test(export_killed_at_each_step),
      memory_test(export_killed_without_atomic_exchange),
      memory_test(undo_killed_at_each_step),
      memory_test(disk_fills_at_each_step),
      memory_test(disk_fills_at_each_step_of_an_undo),
      memory_test(recovery_killed_at_each_step),
      memory_test(user_saves_at_each_step),
      memory_test(user_saves_after_a_crash),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
