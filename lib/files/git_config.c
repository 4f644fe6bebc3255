/* The guest's git configuration has only the settings that are listed here: none of them names a
 * program of the user's, and none keeps a credential. */
#include <stdio.h>

#include "core/text.h"
#include "files/git_copy.h"
#include "files/git_setting.h"

static const char *const always[] = {"user.name",        "user.email",    "core.autocrlf",
                                     "core.eol",         "core.filemode", "pull.rebase",
                                     "submodule.active", "core.symlinks"};
static const char *const for_submodules[] = {"url", "active", "branch"};
static const char *const for_remotes[] = {"url", "pushurl", "fetch", "promisor",
                                          "partialclonefilter"};
static const char *const for_branches[] = {"remote", "merge", "rebase"};

typedef struct writer {
  abx__buf *out;
  bool with_remotes;
} writer;

static bool is_one_of(const char *key, const char *section, const char *const *names,
                      size_t count) {
  const char *last = strrchr(key, '.');
  if (!abx__starts_with(key, section) || last < key + strlen(section)) return false;
  for (size_t i = 0; i < count; i++)
    if (strcmp(last + 1, names[i]) == 0) return true;
  return false;
}

static bool is_wanted(const writer *self, const char *key) {
  return is_one_of(key, "submodule.", for_submodules, ABX__COUNT(for_submodules)) ||
         (self->with_remotes &&
          (is_one_of(key, "remote.", for_remotes, ABX__COUNT(for_remotes)) ||
           is_one_of(key, "branch.", for_branches, ABX__COUNT(for_branches))));
}

void abx__git_strip_credentials(const char *value, abx__buf *out) {
  const char *scheme_end = strstr(value, "://");
  if (!scheme_end) {
    /* user@host:path has no password, but what is not quite a URL might. */
    const char *at = strrchr(value, '@');
    abx__buf_text(out, at && memchr(value, ':', (size_t)(at - value)) ? at + 1 : value);
    return;
  }
  const char *host = scheme_end + 3;
  abx__buf_add(out, value, (size_t)(host - value));
  /* A password with a slash in it is not a valid URL, but people write them. */
  size_t authority = strcspn(host, "/");
  const char *at = memrchr(host, '@', authority), *colon = memchr(host, ':', authority);
  if (!at && colon && colon + 1 + strspn(colon + 1, "0123456789") != host + authority)
    at = strrchr(host, '@');
  if (at) {
    /* Over HTTP the user's name is often the token. */
    if (memmem(value, (size_t)(scheme_end - value), "ssh", 3))
      abx__buf_printf(out, "%.*s@", (int)strcspn(host, ":@"), host);
    host = at + 1;
  }
  abx__buf_add(out, host, strcspn(host, "?#"));
}

static void add_setting(abx__buf *out, const char *key, const char *value) {
  /* A remote may be named by its URL, credentials and all. */
  if (strchr(key, '.') && !strstr(key, "://")) abx__git_add_setting(out, key, value);
}

static int add_entry(const git_config_entry *entry, void *user) {
  if (!is_wanted(user, entry->name)) return 0;
  abx__buf *out = ((writer *)user)->out, value = {0};
  const char *given = entry->value ? entry->value : "true";
  if (abx__ends_with(entry->name, "url") || abx__ends_with(entry->name, ".remote"))
    abx__git_strip_credentials(given, &value);
  else
    abx__buf_text(&value, given);
  if (value.data) add_setting(out, entry->name, (const char *)value.data);
  out->bad |= value.bad;
  abx__buf_free(&value);
  return 0;
}

int abx__git_copy_config(abx__git_copy *copy) {
  git_config *config = copy->from->config;
  const char *value;
  abx__buf text = {0};
  abx__buf_text(&text, "[core]\n\trepositoryformatversion = 0\n\tbare = false\n");
  for (size_t i = 0; i < ABX__COUNT(always); i++)
    if (git_config_get_string(&value, config, always[i]) == 0 && *value)
      add_setting(&text, always[i], value);
  /* Where git-lfs is missing, git warns and takes the files as they are. */
  if (git_config_get_string(&value, config, "filter.lfs.clean") == 0)
    abx__buf_text(&text,
                  "[filter \"lfs\"]\n\tclean = git-lfs clean -- %f\n"
                  "\tsmudge = git-lfs smudge --skip -- %f\n");
  /* Not git_config_foreach_match(), which leaks in libgit2 1.5. */
  int rc = git_config_foreach(config, add_entry, &(writer){&text, !copy->made_up});
  rc = abx__git_check(rc, "cannot read the repository's configuration", copy->error);
  if (rc == 0) rc = abx__copier_text(copy->copier, copy->folder, "config", &text);
  abx__buf_free(&text);
  return rc;
}
