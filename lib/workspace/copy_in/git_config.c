/* Writes the guest's git configuration. The guest's git configuration has only the settings that
 * are listed here: none of them names a program of the user's, and none keeps a credential. */
#include <stdio.h>

#include "core/text.h"
#include "workspace/copy_in/git_copy.h"
#include "workspace/git/setting.h"

static const char *const always[] = {"user.name",
                                     "user.email",
                                     "core.autocrlf",
                                     "core.eol",
                                     "core.safecrlf",
                                     "core.checkroundtripencoding",
                                     "core.filemode",
                                     "core.symlinks",
                                     "core.ignorecase",
                                     "core.sparsecheckout",
                                     "core.sparsecheckoutcone",
                                     "sparse.expectfilesoutsideofpatterns",
                                     "pull.rebase",
                                     "submodule.active"};
static const char *const for_submodules[] = {"url", "active", "branch"};
static const char *const for_remotes[] = {"url", "pushurl", "fetch", "promisor",
                                          "partialclonefilter"};
static const char *const for_branches[] = {"remote", "merge", "rebase"};

static bool is_one_of(const char *key, const char *section, const char *const *names,
                      size_t count) {
  const char *last = strrchr(key, '.');
  if (!abx__starts_with(key, section) || last < key + strlen(section)) return false;
  for (size_t i = 0; i < count; i++)
    if (strcmp(last + 1, names[i]) == 0) return true;
  return false;
}

static bool is_wanted(const char *key, bool with_remotes) {
  return is_one_of(key, "submodule.", for_submodules, ABX__COUNT(for_submodules)) ||
         (with_remotes && (is_one_of(key, "remote.", for_remotes, ABX__COUNT(for_remotes)) ||
                           is_one_of(key, "branch.", for_branches, ABX__COUNT(for_branches))));
}

bool abx__git_setting_goes_in(const char *key) {
  for (size_t i = 0; i < ABX__COUNT(always); i++)
    if (strcmp(key, always[i]) == 0) return true;
  return is_wanted(key, true);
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

static void add_entry(abx__buf *out, const char *key, const char *given) {
  abx__buf value = {0};
  if (abx__ends_with(key, "url") || abx__ends_with(key, ".remote"))
    abx__git_strip_credentials(given, &value);
  else
    abx__buf_text(&value, given);
  if (value.data) add_setting(out, key, (const char *)value.data);
  out->bad |= value.bad;
  abx__buf_free(&value);
}

static void add_made_up_settings(const abx__git_copy *copy, abx__buf *out) {
  char text[PATH_MAX];
  const char *at = copy->copier->spec->settings->at;
  /* Git makes no commit of an index that names a missing blob, unless a remote has promised it. */
  if (copy->promisor && abx__path(text, NULL, "remote.%s.promisor", copy->promisor) == 0)
    add_setting(out, text, "true");
  if (copy->has_outer_attributes && abx__path(text, NULL, "%s/%s/.git/info/" ABX__OUTER_ATTRIBUTES,
                                              at ? at : "/workspace", copy->from->path) == 0)
    add_setting(out, "core.attributesfile", text);
  abx__git_add_filter_settings(copy, out);
}

int abx__git_copy_config(abx__git_copy *copy) {
  abx__buf text = {0};
  abx__buf_text(&text, "[core]\n\trepositoryformatversion = 0\n\tbare = false\n");
  for (size_t i = 0; i < ABX__COUNT(always); i++) {
    const char *value = abx__repository_setting(copy->from, always[i]);
    if (value && *value) add_setting(&text, always[i], value);
  }
  size_t i;
  json_t *setting;
  json_array_foreach(copy->from->settings, i, setting) {
    const char *key = json_string_value(json_array_get(setting, 0));
    if (is_wanted(key, !copy->made_up))
      add_entry(&text, key, json_string_value(json_array_get(setting, 1)));
  }
  add_made_up_settings(copy, &text);
  int rc = abx__copier_text(copy->copier, copy->folder, "config", &text);
  abx__buf_free(&text);
  return rc;
}
