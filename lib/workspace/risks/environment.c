/* Finds what the user's variables, dotfiles and links make the host pick up from the workspace
 * unasked. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "loop/environment.h"
#include "workspace/risks/survey.h"

enum { MAX_ENTRIES = 20000, MAX_SCRIPT_SIZE = 256 << 10, REASON_SIZE = 400 };

typedef struct scope {
  abx__survey *state;
  const char *workspace, *home;
  size_t entries_left;
  json_t *searched;      /* the folders of $PATH so far, where /bin is often /usr/bin again */
  bool allow_short_cuts; /* a link to the whole workspace, such as ~/.dotfiles, says nothing */
} scope;

static bool is_folder(const char *from, const char *path) {
  char full[PATH_MAX];
  struct stat status;
  return abx__path(full, NULL, "%s/%s", *path == '/' ? "" : from, path) == 0 &&
         stat(full, &status) == 0 && S_ISDIR(status.st_mode);
}

/* ---- Links ----------------------------------------------------------------------------------- */

/* A quick test, since most links have nothing to do with the workspace. The system's are many, so
 * they are judged by their text alone. */
static bool may_reach_workspace(const scope *self, const char *link, int folder, bool is_systems) {
  char target[PATH_MAX], real[PATH_MAX];
  ssize_t len = readlinkat(folder, strrchr(link, '/') + 1, target, sizeof target - 1);
  if (len < 0) return false;
  target[len] = '\0';
  return strstr(target, strrchr(self->workspace, '/') + 1) ||
         (!is_systems && (!realpath(link, real) || abx__path_within(real, self->workspace)));
}

static void mark_link(scope *self, const char *link) {
  char reason[REASON_SIZE], real[PATH_MAX];
  if (self->allow_short_cuts && realpath(link, real) && strcmp(real, self->workspace) == 0) return;
  snprintf(reason, sizeof reason, "%s links to it", ABX__SHOWN(link));
  abx__survey_mark(self->state, "", link, reason);
}

static void survey_links(scope *self, const char *folder, int depth) {
  char path[PATH_MAX];
  bool is_systems = !strcmp(folder, "/usr/bin") || !strcmp(folder, "/usr/sbin");
  DIR *listing = opendir(folder);
  for (const struct dirent *entry; listing && self->entries_left && (entry = readdir(listing));
       self->entries_left--) {
    bool unknown = entry->d_type == DT_UNKNOWN;
    if (entry->d_type == DT_REG || !strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..") ||
        abx__path(path, NULL, "%s/%s", folder, entry->d_name) < 0)
      continue;
    if ((unknown || entry->d_type == DT_LNK) &&
        may_reach_workspace(self, path, dirfd(listing), is_systems))
      mark_link(self, path);
    else if ((unknown || entry->d_type == DT_DIR) && depth > 0 &&
             strcmp(entry->d_name, ".git") != 0)
      survey_links(self, path, depth - 1);
    if (!self->entries_left) break;
  }
  if (listing) closedir(listing);
}

/* Programs take their settings and plug-ins from these, with links sought this deep. */
static const struct {
  const char *name;
  int depth;
} setting_folders[] = {{".ssh", 1},
                       {".vim", 2},
                       {".emacs.d", 1},
                       {".zsh", 1},
                       {".oh-my-zsh/custom", 1},
                       {".bashrc.d", 0},
                       {".claude/hooks", 0},
                       {".claude/commands", 0},
                       {".claude/agents", 0},
                       {".claude/skills", 0},
                       {".docker/cli-plugins", 0},
                       {".local/bin", 0},
                       {".local/share/applications", 0},
                       {".local/share/bash-completion", 1},
                       {".local/share/systemd", 1},
                       {".config", 2}};

static void survey_dotfiles(scope *self) {
  char path[PATH_MAX], real[PATH_MAX];
  DIR *listing = opendir(self->home);
  self->allow_short_cuts = true;
  for (const struct dirent *entry; listing && (entry = readdir(listing));) {
    const char *name = entry->d_name;
    if (*name != '.' || !name[strspn(name, ".")] || !strcmp(name, ".cache") ||
        abx__path(path, NULL, "%s/%s", self->home, name) < 0 ||
        (realpath(path, real) && !strcmp(real, self->workspace)))
      continue;
    if (entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN) mark_link(self, path);
    self->entries_left = MAX_ENTRIES / 10;
    if (entry->d_type != DT_REG) survey_links(self, path, 0);
  }
  if (listing) closedir(listing);
  self->allow_short_cuts = false;
  for (size_t i = 0; i < ABX__COUNT(setting_folders); i++) {
    if (abx__path(path, NULL, "%s/%s", self->home, setting_folders[i].name) < 0 ||
        !realpath(path, real))
      continue;
    char reason[REASON_SIZE];
    snprintf(reason, sizeof reason, "programs load it from ~/%s", setting_folders[i].name);
    /* An example is ~/.config/nvim. Deeper down, tools keep work trees of ordinary projects. */
    bool is_child = abx__path_within(self->workspace, real) &&
                    strrchr(self->workspace, '/') == self->workspace + strlen(real);
    abx__survey_mark(self->state, "", is_child ? self->workspace : path, reason);
    self->entries_left = MAX_ENTRIES;
    survey_links(self, path, setting_folders[i].depth);
  }
}

/* ---- Variables ------------------------------------------------------------------------------- */

static void mark_search_folder(scope *self, const abx__search_variable *variable,
                               const char *folder) {
  char reason[REASON_SIZE];
  bool is_path = variable == abx__search_variables;
  snprintf(reason, sizeof reason, "%s from $%s",
           is_path ? "it can be run as a command" : "programs load it", variable->name);
  json_t *place = abx__survey_mark(self->state, self->workspace, folder, reason);
  if (!place) return;
  /* The top of the workspace holds much that is no command. */
  bool only_programs = is_path && !*abx__json_string_or_empty(place, "path");
  self->state->failed |= json_object_set_new(place, "files", json_string(variable->files)) ||
                         json_object_set_new(place, "new", json_boolean(variable->only_new)) ||
                         json_object_set_new(place, "programs", json_boolean(only_programs));
}

static void survey_commands(scope *self, const char *folder) {
  json_t *name = abx__json_text(folder);
  if (!abx__json_contains(self->searched, name)) {
    json_array_append(self->searched, name);
    self->entries_left = MAX_ENTRIES;
    survey_links(self, folder, 0);
  }
  json_decref(name);
}

/* A relative or empty entry counts from the workspace, where the user will work. */
static void survey_search_path(scope *self, const abx__search_variable *variable,
                               const char *list) {
  char folder[PATH_MAX], real[PATH_MAX];
  for (size_t len;; list += len + 1) {
    len = strcspn(list, ":;");
    /* Lua's entries are templates, such as "lib/?.lua". */
    int used = (int)ABX__MIN(len, strcspn(list, "?*"));
    if (abx__path(folder, NULL, "%.*s", used, list) == 0) {
      mark_search_folder(self, variable, folder);
      if (variable == abx__search_variables && *folder == '/' && realpath(folder, real))
        survey_commands(self, real);
    }
    if (!list[len]) return;
  }
}

/* Puts the next word that could be a path into `out`, with the home and the current folder filled
 * in. */
static bool next_path(const scope *self, const char **text, char out[PATH_MAX]) {
  static const char breaks[] = " \t\r\"'`;:&|()<>=,";
  static const char *const homes[] = {"~/", "$HOME/", "${HOME}/"}, *const heres[] = {"$PWD",
                                                                                     "${PWD}"};
  for (size_t len; *(*text += strspn(*text, breaks));) {
    const char *word = *text, *base = "";
    *text += len = strcspn(word, breaks);
    size_t skip = 0;
    for (size_t i = 0; i < ABX__COUNT(homes); i++)
      if (abx__starts_with(word, homes[i])) base = self->home, skip = strlen(homes[i]) - 1;
    for (size_t i = 0; i < ABX__COUNT(heres); i++)
      if (abx__starts_with(word, heres[i])) base = ".", skip = strlen(heres[i]);
    if (abx__path(out, NULL, "%s%.*s", base, (int)(len - skip), word + skip) == 0 &&
        !strchr(out, '$'))
      return true;
  }
  return false;
}

static void mark_file(scope *self, const char *from, const char *path, const char *reason) {
  if (strpbrk(path, "/.") && !is_folder(from, path))
    abx__survey_mark(self->state, from, path, reason);
}

static void survey_variables(scope *self) {
  char reason[REASON_SIZE], path[PATH_MAX];
  for (const abx__search_variable *variable = abx__search_variables; variable->name; variable++) {
    const char *value = getenv(variable->name);
    if (!value || !*value) continue;
    if (variable->files) {
      survey_search_path(self, variable, value);
      continue;
    }
    snprintf(reason, sizeof reason, "$%s names it", variable->name);
    mark_file(self, self->workspace, value, reason); /* it may be one path with blanks */
    while (next_path(self, &value, path)) mark_file(self, self->workspace, path, reason);
  }
}

/* ---- Start-up files -------------------------------------------------------------------------- */

/* The line is read as words and never run. It may set a search path that this process lacks. */
static void survey_line(scope *self, const char *from, const char *line, const char *reason) {
  char word[PATH_MAX], name[64] = "";
  line += strspn(line, " \t");
  if (*line == '#' || abx__starts_with(line, "alias ")) return;
  for (bool first = true; next_path(self, &line, word); first = false) {
    if (*line == '=') word[strcspn(word, "+")] = '\0';
    bool names_variable = *line == '=' || (first && strcasestr(word, "path"));
    if (names_variable && !*name) {
      snprintf(name, sizeof name, "%.63s", strcasestr(word, "_add") ? "PATH" : word);
      continue;
    }
    bool searched = false;
    for (const abx__search_variable *variable = abx__search_variables; variable->name; variable++) {
      if (!variable->files || strcasecmp(variable->name, name) != 0) continue;
      if (*word == '/' || from == self->workspace) mark_search_folder(self, variable, word);
      searched = true;
    }
    if (!searched && (*word == '/' || from == self->workspace)) mark_file(self, from, word, reason);
  }
}

static void survey_script(scope *self, const char *folder, const char *name) {
  char path[PATH_MAX], reason[REASON_SIZE];
  abx__buf text = {.max = MAX_SCRIPT_SIZE};
  struct stat status;
  snprintf(reason, sizeof reason, "%s%s names it", folder == self->home ? "~/" : "", name);
  if (abx__path(path, NULL, "%s/%s", folder, name) == 0 && stat(path, &status) == 0 &&
      S_ISREG(status.st_mode) && abx__read_file(path, &text, NULL) == 0)
    for (char *rest = (char *)text.data, *line; (line = strsep(&rest, "\n"));)
      survey_line(self, folder, line, reason);
  abx__buf_free(&text);
}

void abx__survey_environment(abx__survey *state) {
  static const char *const scripts[] = {
      ".profile", ".bash_profile",           ".bashrc", ".zshenv", ".zprofile",
      ".zshrc",   ".config/fish/config.fish"};
  char *home = abx__user_home();
  state->failed |= !home;
  if (!home) return;
  scope self = {state, state->rules->workspace, home, .searched = json_array()};
  survey_variables(&self);
  survey_dotfiles(&self);
  for (size_t i = 0; i < ABX__COUNT(scripts); i++) survey_script(&self, home, scripts[i]);
  survey_script(&self, self.workspace, ".envrc");
  json_decref(self.searched);
  free(home);
}
