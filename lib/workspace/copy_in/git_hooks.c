/* Gives a box the hooks that git would run on the host. A folder of them in the work tree stays
 * where it is, with the ignored files that husky generates there. Any other becomes .git/hooks. */
#include <stdlib.h>
#include <unistd.h>

#include "core/text.h"
#include "workspace/copy_in/git_copy.h"
#include "workspace/file/beneath.h"
#include "workspace/path/paths.h"

enum { MAX_STOCK_HOOK = 1024 };

typedef struct hooks {
  char folder[PATH_MAX]; /* on the host, without links */
  bool is_users;         /* the user's own configuration names it, so its links are trusted */
  bool is_default;       /* it is for hooks alone */
} hooks;

/* core.hooksPath may name a folder with anything in it. Husky keeps its scripts in one called _. */
static bool belongs(const hooks *self, const char *path) {
  static const char *const starts[] = {"applypatch-msg",
                                       "commit-msg",
                                       "p4-",
                                       "post-",
                                       "pre-",
                                       "prepare-commit-msg",
                                       "proc-receive",
                                       "push-to-checkout",
                                       "reference-transaction",
                                       "sendemail-validate",
                                       "husky",
                                       "update."};
  const char *name = abx__path_beneath(path, self->folder);
  if (!name) return true;
  if (abx__ends_with(name, ".sample")) return false;
  for (size_t i = 0; i < ABX__COUNT(starts); i++)
    if (abx__starts_with(name, starts[i])) return true;
  return self->is_default || abx__path_within(name, "_") || abx__ends_with(self->folder, "/_") ||
         strcmp(name, "update") == 0;
}

/* Git LFS's own hooks after a checkout or commit only mark locked files. Without git-lfs they fail,
 * and the checkout with them. */
static bool is_for_lfs_locks(const abx__git_file *file) {
  abx__buf text = {.max = MAX_STOCK_HOOK};
  bool is = abx__starts_with(abx__last_name(file->to), "post-") && S_ISREG(file->status.st_mode) &&
            abx__read_file(file->from, &text, NULL) == 0 && text.len &&
            strstr((const char *)text.data, "This repository is configured for Git LFS");
  abx__buf_free(&text);
  return is;
}

/* The path from the top, if it is in the work tree and not in a git folder; else NULL. */
static const char *in_work_tree(const abx__repository *from, const char *real) {
  const char *name = strcmp(real, from->top) == 0 ? "" : abx__path_beneath(real, from->top);
  return name && !abx__has_git_part(name) && !abx__path_within(real, from->common) ? name : NULL;
}

static int put_link(abx__git_copy *copy, const abx__git_file *link, const hooks *self) {
  char real[PATH_MAX];
  abx__git_file file = {real, link->to};
  if (!realpath(link->from, real) || stat(real, &file.status) != 0) return 0;
  const char *name = in_work_tree(copy->from, real);
  if (name) {
    abx__buf target = {0};
    for (size_t i = abx__path_depth(link->to); i > 1; i--) abx__buf_text(&target, "../");
    abx__buf_text(&target, name);
    int rc = target.bad ? abx__fail_memory(copy->error)
                        : abx__git_put_link(copy, link->to, (const char *)target.data);
    abx__buf_free(&target);
    return rc;
  }
  if (S_ISREG(file.status.st_mode) &&
      (self->is_users || (self->is_default && abx__path_within(real, self->folder))))
    return abx__git_put_if_safe(copy, &file, NULL);
  abx__mention(&copy->left_out, link->to);
  return 0;
}

static int put_hook(abx__git_copy *copy, const abx__git_file *file, void *user) {
  const hooks *self = user;
  if (!belongs(self, file->from) || is_for_lfs_locks(file)) return 0;
  return S_ISLNK(file->status.st_mode) && abx__path_within(file->to, ".git")
             ? put_link(copy, file, self)
             : abx__git_put_if_safe(copy, file, NULL);
}

/* A linked worktree shares the main one's settings, and so its folder of hooks. */
static bool is_in_main_work_tree(const abx__repository *from, const char *real) {
  size_t len = abx__parent_len(from->common);
  return abx__ends_with(from->common, "/.git") && strncmp(real, from->common, len + 1) == 0;
}

int abx__git_copy_hooks(abx__git_copy *copy) {
  const abx__repository *from = copy->from;
  char named[PATH_MAX], usual[PATH_MAX];
  ABX__TRY(abx__git_put_folder(copy, ".git/hooks", NULL));
  /* Hooks take their paths from a top that a subfolder's box does not have. */
  if (*from->prefix) return 0;
  const char *setting = abx__repository_setting(from, "core.hookspath");
  ABX__TRY(abx__path(usual, copy->error, "%s/hooks", from->common));
  ABX__TRY(abx__repository_setting_path(from, "core.hookspath", named, copy->error));
  hooks self = {.is_users = setting && strspn(setting, "/~") &&
                            !abx__repository_sets(from, "core.hookspath")};
  bool exists = realpath(setting ? named : usual, self.folder) != NULL;
  /* A command in the box may yet make the folder, as `npm install` does. */
  if (!exists && setting && !strspn(setting, "/~"))
    return abx__path(copy->hooks_path, copy->error, "%s", setting);
  if (!exists) return 0;

  const char *name = in_work_tree(from, self.folder);
  if (name) {
    ABX__TRY(abx__path(copy->hooks_path, copy->error, "%s", *name ? name : "."));
    return *name ? abx__git_each_file(copy, self.folder, "", name, put_hook, &self) : 0;
  }
  self.is_default = strcmp(self.folder, usual) == 0;
  if (self.is_users || abx__repository_owns(from, self.folder) ||
      is_in_main_work_tree(from, self.folder))
    return abx__git_each_file(copy, self.folder, "", ".git/hooks", put_hook, &self);
  if (strcmp(self.folder, "/dev/null") != 0) abx__mention(&copy->left_out, "its hooks");
  return 0;
}
