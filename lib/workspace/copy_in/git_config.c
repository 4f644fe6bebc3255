/* Writes the guest's git configuration. It has the settings that git resolves on the host, as far
 * as they are listed here. Those for editors, pagers, signing, logging in and the network are not.
 */
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "core/ascii.h"
#include "core/glob.h"
#include "core/text.h"
#include "workspace/copy_in/git_copy.h"
#include "workspace/credentials/credentials.h"
#include "workspace/git/setting.h"
#include "workspace/path/paths.h"

enum { SHORTEST_SECRET = 8 };

/* A star stands for any text. The name of a key is in lower case, but not that of a subsection. */
static const char *const preferences =
    "user.name user.email user.useconfigonly author.* committer.* alias.* "
    "core.abbrev core.autocrlf core.checkroundtripencoding core.commentchar core.commentstring "
    "core.eol core.filemode core.ignorecase core.logallrefupdates core.notesref core.quotepath "
    "core.safecrlf core.sparsecheckout core.sparsecheckoutcone core.symlinks core.usereplacerefs "
    "core.warnambiguousrefs core.whitespace index.sparse index.version sparse.* "
    "add.* advice.* am.* apply.* blame.* checkout.* clean.* color.* column.* commit.* diff.* "
    "fetch.* format.* gc.* grep.* help.autocorrect i18n.* init.defaultbranch log.* mailmap.* "
    "merge.* notes.* pretty.* pull.* push.* rebase.* rerere.* revert.* stash.* status.* "
    "submodule.* "
    "tag.sort trailer.* versionsort.* worktree.guessremote "
    "absorb.* annex.* branchless.* git-town* gitflow.* hooks.* lfs.url lfs.fetchinclude "
    "lfs.fetchexclude machete.* stgit.*";
/* These mean nothing beside a made-up commit. */
static const char *const of_remotes =
    "branch.* remote.pushdefault remote.*.url remote.*.pushurl remote.*.fetch remote.*.push "
    "remote.*.mirror remote.*.prune remote.*.prunetags remote.*.tagopt remote.*.promisor "
    "remote.*.partialclonefilter remote.*.skipdefaultupdate remote.*.skipfetchall "
    "remote.*.gh-resolved remote.*.annex-uuid remotes.* url.*.insteadof url.*.pushinsteadof";
/* These need the user's keys, or a program without which git would show no diff. */
static const char *const exceptions =
    "*.gpgsign *.showsignature *.verifysignatures diff.external diff.*.command diff.*.textconv "
    "*.tool *.guitool *-command *cmd *.pushoption "
    "*token* *secret* *passw* *credential* *apikey* *api-key* *header*";
/* Git fails without the file that one of these names, so they go in only if the box has it. */
static const char *const of_files =
    "blame.ignorerevsfile commit.template diff.orderfile format.signaturefile mailmap.file";

static bool is_in(const char *patterns, const char *key) {
  for (size_t len; (len = strcspn(patterns, " ")); patterns += len + (patterns[len] == ' ')) {
    char glob[64], *end = glob;
    if (*patterns != '*' && *patterns != *key) continue;
    for (size_t i = 0; i < len; i++)
      end = patterns[i] == '*' ? stpcpy(end, "**") : mempcpy(end, &patterns[i], 1);
    *end = '\0';
    if (abx__glob_match(glob, key, strlen(key), ABX__GLOB_POLICY)) return true;
  }
  return false;
}

static bool is_wanted(const char *key, bool with_remotes) {
  /* An alias or a branch may have any name. */
  const char *last = strrchr(key, '.');
  bool is_diff = abx__starts_with(key, "diff.");
  if (!last || (!abx__starts_with(key, "alias.") && is_in(exceptions, is_diff ? key : last)))
    return false;
  return is_in(preferences, key) || (with_remotes && is_in(of_remotes, key));
}

bool abx__git_setting_goes_in(const char *key) { return is_wanted(key, true); }

/* A variable stands where a script's author has kept the secret out. */
static bool has_password(const char *authority, const char *end) {
  const char *at = authority;
  while (at < end && !strchr("@/ \t\n\"'$", *at)) at++;
  return at < end && *at == '@' && memchr(authority, ':', (size_t)(at - authority));
}

static bool is_secret_value(const char *at, const char *end) {
  size_t len = 0, digits = 0;
  if (at == end || !strchr("=: \"'", *at)) return false;
  while (at < end && strchr("=: \"'", *at)) at++;
  for (; at < end && (abx__ascii_letter(*at) || strchr("0123456789+_-", *at)); at++, len++)
    digits += *at >= '0' && *at <= '9';
  return len >= SHORTEST_SECRET && digits;
}

bool abx__git_holds_login(const char *text, size_t len) {
  static const char *const words[] = {"token", "secret", "password", "passwd",
                                      "key",   "bearer", "basic"};
  if (abx__holds_credential(text, len)) return true;
  if (abx__is_opaque(text, len)) return false;
  for (const char *at = text, *end = text + len; at < end; at++) {
    size_t left = (size_t)(end - at);
    if (left > 3 && memcmp(at, "://", 3) == 0 && has_password(at + 3, end)) return true;
    for (size_t i = 0; i < ABX__COUNT(words); i++) {
      size_t word = strlen(words[i]);
      if (abx__ascii_lower(*at) == *words[i] && left > word &&
          strncasecmp(at, words[i], word) == 0 && is_secret_value(at + word, end))
        return true;
    }
  }
  return false;
}

/* Whether a URL in it has a user's name, which over HTTP is often the token. */
static bool has_http_login(const char *text) {
  for (const char *url = text; (url = strstr(url, "http")); url++) {
    const char *host = url + strspn(url, "https");
    if (abx__starts_with(host, "://") && host[3 + strcspn(host + 3, "@/ $")] == '@') return true;
  }
  return false;
}

static void add_setting(abx__buf *out, const char *key, const char *value) {
  /* A remote may be named by its URL, credentials and all. */
  if (!abx__git_holds_login(key, strlen(key)) && !has_http_login(key) &&
      !(strstr(key, "://") && strchr(key, '?')) && !abx__git_holds_login(value, strlen(value)) &&
      !has_http_login(value))
    abx__git_add_setting(out, key, value);
}

/* The file as the box's git would name it, or NULL. */
static const char *in_box(const abx__git_copy *copy, const char *named) {
  char name[PATH_MAX], buffer[PATH_MAX];
  const char *within = *named == '/' ? abx__path_beneath(named, copy->from->top) : named;
  while (within && abx__starts_with(within, "./")) within += strlen("./");
  if (!within || *copy->from->prefix || abx__path(name, NULL, "%s", within) < 0) return NULL;
  const char *path = abx__git_workspace_path(copy, name, buffer);
  return path && abx__table_find(&copy->copier->by_path, path) ? within : NULL;
}

static void add_entry(abx__buf *out, const char *key, const char *given) {
  abx__buf value = {0};
  if (!abx__starts_with(key, "alias.") && is_in("*url *uri *remote *.pushdefault", key))
    abx__git_strip_credentials(given, &value);
  else
    abx__buf_text(&value, given);
  if (value.data) add_setting(out, key, (const char *)value.data);
  out->bad |= value.bad;
  abx__buf_free(&value);
}

json_t *abx__git_remote_settings(const abx__repository *from) {
  abx__buf text = {0};
  size_t i;
  json_t *setting;
  json_array_foreach(from->settings, i, setting) {
    const char *key = json_string_value(json_array_get(setting, 0));
    if (is_in(of_remotes, key) && is_wanted(key, true))
      add_entry(&text, key, json_string_value(json_array_get(setting, 1)));
  }
  json_t *result = text.bad ? NULL : abx__json_text(text.len ? (char *)text.data : "");
  abx__buf_free(&text);
  return result;
}

/* These variables outweigh the configuration, but for EMAIL. */
static void add_identity(const abx__git_copy *copy, abx__buf *out) {
  static const char *const variables[][2] = {{"GIT_AUTHOR_NAME", "author.name"},
                                             {"GIT_AUTHOR_EMAIL", "author.email"},
                                             {"GIT_COMMITTER_NAME", "committer.name"},
                                             {"GIT_COMMITTER_EMAIL", "committer.email"}};
  const char *value = getenv("EMAIL");
  if (value && *value && !abx__repository_setting(copy->from, "user.email"))
    add_setting(out, "user.email", value);
  for (size_t i = 0; i < ABX__COUNT(variables); i++)
    if ((value = getenv(variables[i][0])) && *value) add_setting(out, variables[i][1], value);
}

/* `name` is in .git/info. */
static void add_info_file(const abx__git_copy *copy, abx__buf *out, const char *key,
                          const char *name) {
  char path[PATH_MAX];
  const char *at = copy->copier->spec->settings->at;
  if (abx__path(path, NULL, "%s/%s/.git/info/%s", at ? at : "/workspace", copy->from->path, name) ==
      0)
    abx__git_add_setting(out, key, path);
}

static void add_made_up_settings(const abx__git_copy *copy, abx__buf *out) {
  char text[PATH_MAX];
  /* Git makes no commit of an index that names a missing blob, unless a remote has promised it. */
  if (copy->promisor && abx__path(text, NULL, "remote.%s.promisor", copy->promisor) == 0)
    add_setting(out, text, "true");
  if (copy->has_outer_attributes)
    add_info_file(copy, out, "core.attributesfile", ABX__OUTER_ATTRIBUTES);
  if (copy->has_commit_template) add_info_file(copy, out, "commit.template", ABX__COMMIT_TEMPLATE);
  if (*copy->hooks_path) abx__git_add_setting(out, "core.hookspath", copy->hooks_path);
  add_identity(copy, out);
  abx__git_add_filter_settings(copy, out);
}

int abx__git_copy_config(abx__git_copy *copy) {
  abx__buf text = {0};
  const abx__repository *from = copy->from;
  bool is_sha256 = copy->id_size != ABX__OID_SIZE;
  bool is_bare = strcmp(from->gitdir, from->common) == 0 && abx__repository_flag(from, "core.bare");
  abx__buf_printf(&text, "[core]\n\trepositoryformatversion = %d\n\tbare = %s\n", is_sha256,
                  is_bare ? "true" : "false");
  if (is_sha256) abx__git_add_setting(&text, "extensions.objectformat", "sha256");
  size_t i;
  json_t *setting;
  json_array_foreach(copy->from->settings, i, setting) {
    const char *key = json_string_value(json_array_get(setting, 0));
    const char *value = json_string_value(json_array_get(setting, 1));
    if (is_wanted(key, !copy->made_up) && (!is_in(of_files, key) || (value = in_box(copy, value))))
      add_entry(&text, key, value);
  }
  add_made_up_settings(copy, &text);
  int rc = abx__copier_text(copy->copier, copy->folder, "config", &text);
  abx__buf_free(&text);
  return rc;
}
