/* Runs the host's git program. Of the user's environment, git gets only what says where their
 * configuration is. */
#include "workspace/git/program.h"

#include "core/text.h"
#include "loop/child.h"

enum { TIMEOUT_MS = 60000 };

static void add_word(abx__buf *list, const char *word) { abx__buf_add(list, &word, sizeof word); }

static void add_environment(abx__buf *list, bool in_repository) {
  static const char *const passed[] = {"HOME=", "PWD=", "XDG_CONFIG_HOME=", "GIT_CONFIG_"};
  /* A git that is too old for GIT_NO_LAZY_FETCH finds no protocol to fetch with. */
  static const char *const fixed[] = {"PATH=/usr/bin:/bin",   "GIT_NO_LAZY_FETCH=1",
                                      "GIT_ALLOW_PROTOCOL=",  "GIT_NO_REPLACE_OBJECTS=1",
                                      "GIT_OPTIONAL_LOCKS=0", "GIT_TERMINAL_PROMPT=0"};
  for (const char *const *each = abx__environment(); *each; each++)
    for (size_t i = 0; i < ABX__COUNT(passed); i++)
      if (abx__starts_with(*each, passed[i])) add_word(list, *each);
  for (size_t i = 0; i < ABX__COUNT(fixed); i++) add_word(list, fixed[i]);
  /* So git searches for no other repository, and takes no notice of core.worktree. */
  add_word(list, in_repository ? "GIT_DIR=.git" : "GIT_DIR=/dev/null");
  add_word(list, "GIT_WORK_TREE=.");
  add_word(list, NULL);
}

int abx__git_run(abx__job *job, const char *top, const char *const *args, abx__buf *out,
                 abx__error *error) {
  static const char *const start[] = {
      "git", "--no-pager", "-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null"};
  abx__buf argv = {0}, env = {0};
  abx__buf_add(&argv, start, sizeof start);
  do add_word(&argv, *args);
  while (*args++);
  add_environment(&env, top != NULL);
  abx__child_spec spec = {
      .argv = (void *)argv.data, .env = (void *)env.data, .cwd = top && *top ? top : "/"};
  int rc = argv.bad || env.bad ? abx__fail_memory(error)
                               : abx__child_run(job, &spec, TIMEOUT_MS, out, error);
  abx__buf_free(&argv);
  abx__buf_free(&env);
  return rc;
}
