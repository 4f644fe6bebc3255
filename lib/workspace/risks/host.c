/* Finds what this particular host would run or trust inside the workspace. It is read afresh for
 * each check, from the host's own files, and no configured command is ever run. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/glob.h"
#include "core/text.h"
#include "os/open.h"
#include "workspace/diff/merge.h"
#include "workspace/file/beneath.h"
#include "workspace/git/includes.h"
#include "workspace/git/libgit.h"
#include "workspace/risks/survey.h"

enum { MAX_SCRIPT_SIZE = 64 << 10, MAX_LINKS = 40 };

typedef abx__survey survey;

/* Resolves links as far as the path exists, and the rest by its text. realpath() looks at every
 * name again, so it is called only for a link. */
static bool resolve(const char *from, const char *path, char out[PATH_MAX]) {
  char joined[PATH_MAX], real[PATH_MAX];
  if (abx__path(joined, NULL, "%s/%s", *path == '/' ? "" : from, path) < 0) return false;
  *out = 0;
  char *place = NULL;
  for (char *name = strtok_r(joined, "/", &place); name; name = strtok_r(NULL, "/", &place)) {
    size_t used = strlen(out);
    if (!strcmp(name, "..")) out[abx__parent_len(out)] = 0;
    if (!strcmp(name, ".") || !strcmp(name, "..")) continue;
    if (used + strlen(name) + 2 > PATH_MAX) return false;
    snprintf(out + used, PATH_MAX - used, "/%s", name);
    if (readlink(out, real, 1) > 0 && realpath(out, real))
      snprintf(out, PATH_MAX, "%s", real[1] ? real : "");
  }
  return true;
}

/* The part of an absolute path that lies in the workspace, or NULL. */
static const char *inside(const survey *state, const char *path) {
  const char *workspace = state->rules->workspace;
  if (!abx__path_within(path, workspace)) return NULL;
  path += strlen(workspace);
  return path + (*path == '/');
}

static json_t *add(survey *state, const char *path, const char *reason) {
  json_t *place =
      json_pack("{so so}", "path", abx__json_text(path), "reason", abx__json_text(reason));
  if (json_array_append_new(state->found, place) == 0) return place;
  state->failed = true;
  return NULL;
}

/* Whoever can point a link on the way elsewhere decides what is found at its end. */
static void mark_links(survey *state, const char *from, const char *path, const char *reason,
                       int *links_left) {
  char folder[PATH_MAX] = "", link[PATH_MAX], target[PATH_MAX];
  if (*path != '/' && !resolve(from, "", folder)) return;
  for (size_t len; *(path += strspn(path, "/")); path += len) {
    len = strcspn(path, "/");
    if (abx__path(link, NULL, "%s/%.*s", folder, (int)len, path) < 0) return;
    ssize_t size = readlink(link, target, sizeof target - 1);
    if (size >= 0 && --*links_left >= 0) {
      target[size] = 0;
      if (inside(state, link)) add(state, inside(state, link), reason);
      mark_links(state, folder, target, reason, links_left);
    }
    bool is_plain = size < 0 && strncmp(path, "..", len) != 0;
    if (is_plain)
      memcpy(folder, link, strlen(link) + 1);
    else if (!resolve("", link, folder))
      return;
  }
}

json_t *abx__survey_mark(survey *state, const char *from, const char *path, const char *reason) {
  char real[PATH_MAX];
  const char *relative = path && resolve(from, path, real) ? inside(state, real) : NULL;
  if (path) mark_links(state, from, path, reason, &(int){MAX_LINKS});
  return relative ? add(state, relative, reason) : NULL;
}

/* Marks each file that a shell command names. A folder does not count: `prettier src` reads it. */
static void mark_words(survey *state, const char *from, const char *command, const char *reason) {
  static const char breaks[] = " \t\r\n\"'`;&|()<>=!";
  for (size_t len; *(command += strspn(command, breaks)); command += len) {
    len = strcspn(command, breaks);
    char word[PATH_MAX], real[PATH_MAX];
    struct stat status;
    if (len >= sizeof word || (!memchr(command, '/', len) && !memchr(command, '.', len))) continue;
    snprintf(word, sizeof word, "%.*s", (int)len, command);
    /* "$(git rev-parse --show-toplevel)/x" and "$ROOT/x" most likely start at the top. */
    const char *path = *word == '$' && strchr(word, '/')        ? strchr(word, '/') + 1
                       : *word == '/' && access(word, F_OK) < 0 ? word + 1
                                                                : word;
    if (resolve(from, path, real) && stat(real, &status) == 0 && S_ISREG(status.st_mode))
      abx__survey_mark(state, from, path, reason);
  }
}

/* ---- Git ------------------------------------------------------------------------------------- */

static const char keeps_files_out[] = "it says which of your files stay out of a box";

typedef struct hook_folder {
  survey *state;
  const char *path;
} hook_folder;

static void mark_link_target(survey *state, const char *folder, int fd, const char *name,
                             const char *reason) {
  char target[PATH_MAX];
  ssize_t len = readlinkat(fd, name, target, sizeof target - 1);
  if (len < 0) return;
  target[len] = 0;
  abx__survey_mark(state, folder, target, reason);
}

static int survey_hook(void *user, int folder, const char *name) {
  const hook_folder *hooks = user;
  if (abx__ends_with(name, ".sample")) return 0;
  mark_link_target(hooks->state, hooks->path, folder, name, "git runs it as a hook");

  abx__opened hook = {0};
  abx__buf text = {0};
  if (abx__open_content(folder, name, &hook, NULL) == 0 && hook.content.mode != ABX__MODE_LINK &&
      abx__content_head(&hook.content, MAX_SCRIPT_SIZE, &text, NULL) == 0)
    mark_words(hooks->state, hooks->state->top, (const char *)text.data, "a git hook names it");
  abx__buf_free(&text);
  abx__opened_close(&hook);
  return 0;
}

static void survey_hooks(survey *state, const char *from, const char *path) {
  char real[PATH_MAX];
  if (!resolve(from, path, real)) return;
  abx__survey_mark(state, from, path, "git runs the hooks in this folder");
  int folder = open(real, ABX__O_HANDLE | O_DIRECTORY | O_CLOEXEC);
  if (folder >= 0) abx__each_name(folder, survey_hook, &(hook_folder){state, real});
  abx__close(&folder);
}

static int survey_setting(const git_config_entry *entry, void *user) {
  static const char *const command_keys[] = {
      "core.fsmonitor", "core.sshcommand", "core.editor", "core.pager", "core.askpass",
      "filter.",        "diff.",           "difftool.",   "merge.",     "mergetool.",
      "alias.",         "credential.",     "gpg.",        "pager.",     "hook."};
  survey *state = user;
  if (!entry->value) return 0;
  git_buf path = {0};
  if (git_config_parse_path(&path, entry->value) == 0) {
    if (abx__starts_with(entry->name, "include") && abx__ends_with(entry->name, ".path"))
      abx__survey_mark(state, state->gitdir, path.ptr, "git reads it as configuration");
    if (strcmp(entry->name, "core.excludesfile") == 0 && path.size)
      abx__survey_mark(state, state->top, path.ptr, keeps_files_out);
  }
  git_buf_dispose(&path);
  for (size_t i = 0; i < ABX__COUNT(command_keys); i++)
    if (abx__starts_with(entry->name, command_keys[i]))
      mark_words(state, state->top, entry->value, "git is configured to run it");
  return 0;
}

static void survey_config(survey *state, git_config *config) {
  git_buf hooks = {0};
  if (git_config_get_path(&hooks, config, "core.hookspath") == 0 && hooks.size)
    survey_hooks(state, state->top, hooks.ptr);
  git_buf_dispose(&hooks);
  git_config_foreach(config, survey_setting, state);
}

static void survey_config_file(survey *state, const char *folder, const char *name) {
  char path[PATH_MAX];
  git_config *config = NULL;
  if (abx__path(path, NULL, "%s/%s", folder, name) == 0 && access(path, R_OK) == 0 &&
      git_config_open_ondisk(&config, path) == 0)
    survey_config(state, config);
  git_config_free(config);
}

/* Replaces `folder` with the one that its file `name` points to, if there is such a file. */
static void follow_pointer(char folder[PATH_MAX], const char *from, const char *name,
                           const char *prefix) {
  char path[PATH_MAX];
  abx__buf text = {.max = PATH_MAX};
  if (abx__path(path, NULL, "%s/%s", from, name) == 0 && abx__read_file(path, &text, NULL) == 0 &&
      text.len && abx__starts_with((char *)text.data, prefix)) {
    text.data[strcspn((char *)text.data, "\r\n")] = 0;
    if (resolve(from, (char *)text.data + strlen(prefix), path)) memcpy(folder, path, PATH_MAX);
  }
  abx__buf_free(&text);
}

static void survey_settings(survey *state, const char *gitdir, const char *common) {
  survey_config_file(state, common, "config");
  survey_config_file(state, gitdir, "config.worktree");
  /* The user's own settings; includeIf needs the repository to be followed. Opened in any other
   * way, libgit2 1.5 leaks memory for each setting of a repository that has extensions. */
  git_repository *repository = NULL;
  git_config *users = NULL;
  bool opened = git_repository_open_bare(&repository, gitdir) == 0;
  if ((opened ? git_repository_config(&users, repository) : git_config_open_default(&users)) == 0)
    survey_config(state, users);
  git_config_free(users);
  git_repository_free(repository);
}

/* The files are read one by one, since libgit2 refuses to open a repository that has an extension
 * it does not know, or another owner, and such a one runs its hooks all the same. */
static bool survey_repository(survey *state, const char *top) {
  char gitdir[PATH_MAX], common[PATH_MAX];
  if (abx__path(gitdir, NULL, "%s/.git", top) < 0 || access(gitdir, F_OK) < 0) return false;
  follow_pointer(gitdir, top, ".git", "gitdir: ");
  memcpy(common, gitdir, sizeof common);
  follow_pointer(common, gitdir, "commondir", "");
  state->top = top;
  state->gitdir = common;

  abx__survey_mark(state, top, gitdir, "it is in a repository's git folder");
  abx__survey_mark(state, common, "info/exclude", keeps_files_out);
  survey_hooks(state, common, "hooks");
  if (abx__git_check_includes(common, "config", NULL) == 0 &&
      abx__git_check_includes(gitdir, "config.worktree", NULL) == 0)
    survey_settings(state, gitdir, common);
  else
    abx__survey_mark(state, top, top, "git's configuration cannot be read, and may name it");
  state->top = state->gitdir = NULL;
  return true;
}

/* ---- Links at risky paths, and install scripts ----------------------------------------------- */

typedef struct visited_folder {
  survey *state;
  const char *path;
  int depth; /* how much further to go into dot folders */
} visited_folder;

/* A link such as .envrc -> scripts/env.sh makes its target as risky as itself. */
static int survey_entry(void *user, int folder, const char *name) {
  const visited_folder *at = user;
  survey *state = at->state;
  char path[PATH_MAX];
  struct stat status;
  if (abx__path(path, NULL, "%s/%s", at->path, name) < 0 ||
      fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
    return 0;
  const char *relative = inside(state, path);
  if (S_ISLNK(status.st_mode)) {
    const char *reason = abx__risk_of_path(state->rules->settings, relative, true);
    char text[800];
    snprintf(text, sizeof text, "%s links to it: %s", ABX__SHOWN(relative), reason ? reason : "");
    if (reason) mark_link_target(state, at->path, folder, name, text);
  } else if (S_ISDIR(status.st_mode) && *relative == '.' && at->depth > 0 &&
             strcmp(name, ".git") != 0) {
    int inner = abx__open_folder(folder, name, strlen(name));
    if (inner >= 0)
      abx__each_name(inner, survey_entry, &(visited_folder){state, path, at->depth - 1});
    abx__close(&inner);
  }
  return 0;
}

static void survey_package(survey *state, const char *folder) {
  char path[PATH_MAX];
  abx__buf text = {.max = ABX__TEXT_MAX}, commands = {0};
  struct stat status;
  if (abx__path(path, NULL, "%s/package.json", folder) == 0 && stat(path, &status) == 0 &&
      S_ISREG(status.st_mode) && abx__read_file(path, &text, NULL) == 0)
    abx__install_commands(&text, &commands);
  if (commands.len)
    mark_words(state, folder, (const char *)commands.data, "an install script runs it");
  abx__buf_free(&text);
  abx__buf_free(&commands);
}

/* Each folder above a changed file may hold links, or be a repository or a package of its own. */
static void survey_folders(survey *state, const abx__listing *listing) {
  const char *previous = "";
  for (size_t i = 0; i < 2 * listing->count; i++) {
    const abx__file *file = &listing->files[i % listing->count];
    const char *path = i < listing->count ? file->path : file->old_path;
    if (!path) continue;
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
      size_t len = (size_t)(slash - path);
      if (!strncmp(previous, path, len + 1)) continue;
      char folder[PATH_MAX];
      if (abx__path(folder, NULL, "%s/%.*s", state->rules->workspace, (int)len, path) < 0) break;
      int fd = abx__open_folder(state->root, path, len);
      if (fd < 0) break;
      abx__each_name(fd, survey_entry, &(visited_folder){state, folder, 0});
      close(fd);
      survey_repository(state, folder);
      survey_package(state, folder);
    }
    previous = path;
  }
}

static void mark_each(survey *state, abx__strings paths, const char *reason) {
  for (size_t i = 0; i < paths.count; i++) abx__survey_mark(state, "", paths.items[i], reason);
}

/* The host runs a secret's command at each start, and again whenever the value expires. */
static void survey_secrets(survey *state) {
  static const char reason[] = "the host runs it to get a secret";
  const abx__settings *settings = state->rules->settings;
  for (size_t n = 0; n < settings->secrets.count; n++) {
    const abx__secret_source *from = &settings->secrets.items[n].from;
    const char *folder = from->cwd;
    for (size_t i = 0; folder && i < from->command.count; i++) {
      const char *word = from->command.items[i];
      char real[PATH_MAX];
      struct stat status;
      if (resolve(folder, word, real) &&
          (stat(real, &status) == 0 ? S_ISREG(status.st_mode) : i == 0 && strchr(word, '/')))
        abx__survey_mark(state, folder, word, reason);
      mark_words(state, folder, word, reason);
    }
  }
}

/* A file that is withheld by way of a link would be copied in if that link were changed. */
static void survey_withheld(survey *state) {
  static const char reason[] = "it leads to files that are kept out of boxes";
  const abx__settings *settings = state->rules->settings;
  for (size_t i = 0; i < settings->workspace.exclude.count; i++) {
    char folder[PATH_MAX];
    const char *glob = settings->workspace.exclude.items[i], *end = abx__glob_folders_end(glob);
    if (end && abx__path(folder, NULL, "./%.*s", (int)(end - glob), glob) == 0)
      mark_links(state, state->rules->workspace, folder, reason, &(int){MAX_LINKS});
  }
  for (size_t n = 0; n < settings->secrets.count; n++) {
    const abx__secret_source *from = &settings->secrets.items[n].from;
    if (from->kind == ABX__FROM_FILE) mark_links(state, "", from->name, reason, &(int){MAX_LINKS});
  }
}

int abx__find_host_risks(const abx__risk_rules *rules, int root, const abx__listing *listing,
                         json_t *found, abx__error *error) {
  ABX__TRY(abx__git_start(error));
  survey state = {.rules = rules, .root = root, .found = found};
  const abx__settings *settings = rules->settings;
  mark_each(&state, settings->policy_files, "it is the policy in use");
  mark_each(&state, settings->ca, "the policy trusts the certificates in it");
  abx__survey_mark(&state, "", settings->image.dockerfile, "the policy builds its image from it");
  survey_secrets(&state);
  survey_withheld(&state);
  abx__survey_environment(&state);
  for (const char *const *own = rules->own; own && *own; own++)
    abx__survey_mark(&state, "", *own, "it is part of agentbox's own configuration or state");

  char above[PATH_MAX];
  snprintf(above, sizeof above, "%s", rules->workspace);
  while (!survey_repository(&state, above) && *above) above[abx__parent_len(above)] = 0;
  survey_package(&state, rules->workspace);
  survey_folders(&state, listing);
  abx__each_name(root, survey_entry, &(visited_folder){&state, rules->workspace, 2});
  return state.failed ? abx__fail_memory(error) : 0;
}
