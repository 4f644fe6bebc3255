/* Filters PATH and the other variables, so that nothing the host runs comes from a project. */
#include "loop/environment.h"

#include <dirent.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "core/fs.h"
#include "core/json.h"
#include "core/text.h"
#include "loop/child.h"
#include "loop/projects.h"

#define WORD_BREAKS ":;,= \"'"

const abx__search_variable abx__search_variables[] = {{"PATH", "*"},
                                                      {"FPATH", "*"},
                                                      {"GIT_EXEC_PATH", "*"},
                                                      {"LD_LIBRARY_PATH", "**.so*"},
                                                      {"GCONV_PATH", "*"},
                                                      {"LUA_CPATH", "**.so"},
                                                      {"PYTHONPATH", "*.py", true},
                                                      {"PYTHONPATH", "*.pyc", true},
                                                      {"PYTHONPATH", "*.so", true},
                                                      {"PYTHONPATH", "*/__init__.*", true},
                                                      {"PYTHONPATH", "*-info/entry_points.txt"},
                                                      {"NODE_PATH", "*.js", true},
                                                      {"NODE_PATH", "*.node", true},
                                                      {"NODE_PATH", "*/index.*", true},
                                                      {"NODE_PATH", "*/package.json", true},
                                                      {"PERL5LIB", "**.pm", true},
                                                      {"PERLLIB", "**.pm", true},
                                                      {"RUBYLIB", "*.rb", true},
                                                      {"RUBYLIB", "*.so", true},
                                                      {"GEM_PATH", "**"},
                                                      {"GEM_HOME", "**"},
                                                      {"LUA_PATH", "*.lua", true},
                                                      {"LUA_PATH", "*/init.lua", true},
                                                      {"CLASSPATH", "**.class", true},
                                                      {"CLASSPATH", "*.jar"},
                                                      {"PYTHONHOME", "**"},
                                                      {"PYTHONUSERBASE", "**"},
                                                      {"ZDOTDIR", ".z*"},
                                                      {"XDG_CONFIG_HOME", "**"},
                                                      {"XDG_CONFIG_DIRS", "**"},
                                                      {"XDG_DATA_DIRS", "bash-completion/**"},
                                                      {"GIT_TEMPLATE_DIR", "**"},
                                                      {"DOCKER_CONFIG", "**"},
                                                      {"CARGO_HOME", "config*"},
                                                      {"GRADLE_USER_HOME", "init.*/**"},
                                                      {"SSL_CERT_DIR", "*"},
                                                      {"BASH_ENV"},
                                                      {"ENV"},
                                                      {"PROMPT_COMMAND"},
                                                      {"LD_PRELOAD"},
                                                      {"LD_AUDIT"},
                                                      {"PYTHONSTARTUP"},
                                                      {"NODE_OPTIONS"},
                                                      {"RUBYOPT"},
                                                      {"PERL5OPT"},
                                                      {"LUA_INIT"},
                                                      {"JAVA_TOOL_OPTIONS"},
                                                      {"RUSTC_WRAPPER"},
                                                      {"MAKEFILES"},
                                                      {"EDITOR"},
                                                      {"VISUAL"},
                                                      {"PAGER"},
                                                      {"MANPAGER"},
                                                      {"BROWSER"},
                                                      {"SHELL"},
                                                      {"LESSOPEN"},
                                                      {"VIMINIT"},
                                                      {"SSH_ASKPASS"},
                                                      {"SUDO_ASKPASS"},
                                                      {"GIT_ASKPASS"},
                                                      {"GIT_EDITOR"},
                                                      {"GIT_PAGER"},
                                                      {"GIT_EXTERNAL_DIFF"},
                                                      {"GIT_SSH"},
                                                      {"GIT_SSH_COMMAND"},
                                                      {"GIT_CONFIG_GLOBAL"},
                                                      {"GIT_CONFIG_SYSTEM"},
                                                      {"APT_CONFIG"},
                                                      {"AWS_CONFIG_FILE"},
                                                      {"KUBECONFIG"},
                                                      {"SSL_CERT_FILE"},
                                                      {"NODE_EXTRA_CA_CERTS"},
                                                      {"AGENTBOX_DIFFTOOL"},
                                                      {"AGENTBOX_KERNEL"},
                                                      {0}};

static bool is_outside(const char *path) { return !abx__from_project(path); }

bool abx__find_program(const char *name, char out[PATH_MAX]) {
  return abx__search_path(name, is_outside, out);
}

/* A value may be a path, a list of them, a file: URL, or words with a path among them. */
static bool leads_to_project(const char *value) {
  static const char *const ends[] = {"", ":;", "\"'", WORD_BREAKS};
  char path[PATH_MAX];
  for (const char *at = value; (at = strchr(at, '/')); at++) {
    bool after_option = at - value > 1 && at[-2] == '-'; /* as in -I/path */
    if (at > value && !strchr(WORD_BREAKS "|", at[-1]) && !after_option) continue;
    for (size_t i = 0, last = 0; i < ABX__COUNT(ends); i++) {
      size_t len = strcspn(at, ends[i]);
      if (len != last && abx__path(path, NULL, "%.*s", (int)len, at) == 0 &&
          abx__from_project(path))
        return true;
      last = len;
    }
  }
  return false;
}

const char *abx__host_variable(const char *name) {
  const char *value = getenv(name);
  return value && *value && !leads_to_project(value) ? value : NULL;
}

/* Whether a link in the folder leads to a project in place of another program of that name. The
 * system's own folders are large, and are not searched. */
static bool shadows_with_project(const char *folder) {
  char path[PATH_MAX];
  struct stat status;
  bool is_systems = stat(folder, &status) == 0 && status.st_uid == 0 &&
                    !abx__starts_with(folder, "/usr/local/") && !abx__starts_with(folder, "/root/");
  DIR *listing = is_systems ? NULL : opendir(folder);
  bool found = false;
  for (const struct dirent *entry; listing && !found && (entry = readdir(listing));)
    found = (entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN) &&
            abx__path(path, NULL, "%s/%s", folder, entry->d_name) == 0 && abx__from_project(path) &&
            abx__find_program(entry->d_name, path);
  if (listing) closedir(listing);
  return found;
}

/* Appends the list without what a project supplies. A folder of PATH where a project shadows a
 * program goes last, so that its other programs are still found. False if nothing is left. */
static bool add_search_path(abx__buf *out, const char *name, const char *list) {
  const char *separator = abx__starts_with(name, "LUA_") ? ";" : ":";
  char entry[PATH_MAX];
  abx__buf first = {0}, last = {0};
  for (size_t len; *(list += strspn(list, separator)); list += len) {
    len = strcspn(list, separator);
    if (abx__path(entry, NULL, "%.*s", (int)len, list) < 0 || abx__from_project(entry)) continue;
    bool shadows = strcmp(name, "PATH") == 0 && shadows_with_project(entry);
    abx__buf_printf(shadows ? &last : &first, "%s%s", separator, entry);
  }
  if (last.len) abx__buf_add(&first, last.data, last.len);
  bool any = first.len > 0;
  if (any) abx__buf_printf(out, "%s=%s", name, (char *)first.data + 1);
  if (any) abx__buf_u8(out, 0);
  out->bad |= first.bad || last.bad;
  abx__buf_free(&first);
  abx__buf_free(&last);
  return any;
}

static void add_entry(abx__buf *out, const char *entry) {
  abx__buf_add(out, entry, strlen(entry) + 1);
}

static void add_variable(abx__buf *out, const char *entry) {
  const char *value = strchr(entry, '=');
  if (!value++) return;
  const abx__search_variable *known = abx__search_variables;
  while (known->name &&
         !(abx__starts_with(entry, known->name) && entry + strlen(known->name) + 1 == value))
    known++;
  /* A child may run in a project, where a relative path would find the project's file. */
  bool is_relative = known->name && (strstr(value, "./") ||
                                     (*value != '/' && strcspn(value, "/") < strcspn(value, " ")) ||
                                     (*value != '/' && strcmp(known->name, "BASH_ENV") == 0));
  if (known->files)
    add_search_path(out, known->name, value);
  else if (!is_relative && !leads_to_project(value))
    add_entry(out, entry);
}

int abx__host_variables(abx__variables *out, bool plain_locale, abx__error *error) {
  const char *const *all = abx__environment(), *path = getenv("PATH");
  *out = (abx__variables){0};
  if (!add_search_path(&out->text, "PATH", path ? path : ""))
    add_entry(&out->text, "PATH=/usr/bin:/bin");
  if (plain_locale) add_entry(&out->text, "LC_ALL=C");
  size_t count = 0;
  for (; all[count]; count++)
    if (!abx__starts_with(all[count], "PATH=") &&
        !(plain_locale && abx__starts_with(all[count], "LC_ALL=")))
      add_variable(&out->text, all[count]);
  if (out->text.bad || !(out->list = (const char **)calloc(count + 3, sizeof *out->list)))
    return abx__fail_memory(error);
  for (size_t at = 0, i = 0; at < out->text.len; at += strlen(out->list[i++]) + 1)
    out->list[i] = (const char *)out->text.data + at;
  return 0;
}

void abx__variables_free(abx__variables *variables) {
  free((void *)variables->list);
  abx__buf_free(&variables->text);
}

int32_t abx_host_program(const char *name, abx_value **out) {
  char path[PATH_MAX];
  if (out) *out = NULL;
  if (!name || !out || strchr(name, '/')) return ABX_EINVAL;
  char *home = abx__user_home();
  int rc = home ? abx__projects_add(".", home, NULL) : ABX_ENOMEM;
  free(home);
  ABX__TRY(rc);
  if (!abx__find_program(name, path)) return ABX_ENOENT;
  abx__variables variables;
  json_t *env = json_array();
  rc = abx__host_variables(&variables, false, NULL);
  for (size_t i = 0; rc == 0 && variables.list && variables.list[i]; i++)
    rc = json_array_append_new(env, abx__json_text(variables.list[i]));
  abx__variables_free(&variables);
  if (rc == 0) *out = abx__value_of(json_pack("{sosO}", "path", abx__json_text(path), "env", env));
  json_decref(env);
  return *out ? 0 : ABX_ENOMEM;
}
