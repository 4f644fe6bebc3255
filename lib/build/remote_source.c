/* Parses a source of ADD that is a URL or a git repository. */
#include "build/remote_source.h"

#include <limits.h>
#include <stdlib.h>

#include "build/dockerfile.h"
#include "core/text.h"
#include "image/oci/reference.h"

#define UNNAMED "__unnamed__"

enum { MAX_URL = 16 * 1024, SHORTEST_COMMIT = 4, LONGEST_COMMIT = 64 };

/* Parts of a copy of the word. Messages quote none but the last two, as a login may be in it. */
typedef struct url_parts {
  char *url, *host, *path, *query, *fragment;
} url_parts;

bool abx__is_remote_source(const char *word) {
  size_t scheme = strspn(word, "abcdefghijklmnopqrstuvwxyz+");
  return (scheme && abx__starts_with(word + scheme, "://")) ||
         (abx__starts_with(word, "git@") && strchr(word, ':'));
}

/* In place. A %00 stays as it is. */
static char *decoded(char *text) {
  char *to = text;
  for (const char *at = text; *at; to++) {
    uint8_t byte = 0;
    bool is_code = at[0] == '%' && at[1] && at[2] && abx__unhex(&byte, at + 1, 1) && byte;
    *to = (char)(is_code ? byte : *at);
    at += is_code ? 3 : 1;
  }
  *to = 0;
  return text;
}

static int set_text(json_t *map, const char *key, const char *text, abx__error *error) {
  return json_object_set_new(map, key, abx__json_text(text)) < 0 ? abx__fail_memory(error) : 0;
}

static int read_file(const url_parts *parts, json_t *out, abx__error *error) {
  const char *checksum = abx__json_string(out, "checksum"), *name = UNNAMED;
  if (*checksum && !abx__digest_hex(checksum))
    return abx__fail(error, ABX_EINVAL, "--checksum must be sha256: and 64 lower-case hex digits");
  json_t *url =
      parts->query ? json_sprintf("%s?%s", parts->url, parts->query) : json_string(parts->url);
  if (json_object_set_new(out, "url", url) < 0) return abx__fail_memory(error);
  for (char *rest = decoded(parts->path), *part; (part = strsep(&rest, "/"));)
    if (*part) name = strcmp(part, ".") == 0 || strcmp(part, "..") == 0 ? UNNAMED : part;
  if (strlen(name) > NAME_MAX) name = UNNAMED;
  return set_text(out, "name", name, error);
}

static int set_once(json_t *out, const char *key, const char *prefix, const char *value,
                    abx__error *error) {
  if (!value || !*value) return 0;
  if (*abx__json_string(out, key))
    return abx__fail(error, ABX_EINVAL, "the repository's %s is given twice", key);
  char *text = abx__format("%s%s", prefix, value);
  int rc = text ? set_text(out, key, text, error) : abx__fail_memory(error);
  free(text);
  return rc;
}

static int read_git_option(char *field, json_t *out, abx__error *error) {
  static const struct {
    const char *name, *key, *prefix; /* without a prefix, it is true or false */
  } options[] = {{"ref", "ref", ""},           {"branch", "ref", "refs/heads/"},
                 {"tag", "ref", "refs/tags/"}, {"subdir", "subdir", ""},
                 {"checksum", "checksum", ""}, {"commit", "checksum", ""},
                 {"submodules", "submodules"}, {"keep-git-dir", "keeps_git"}};
  const char *name = strsep(&field, "=");
  for (size_t i = 0; i < ABX__COUNT(options); i++) {
    bool is_on = true;
    if (strcmp(name, options[i].name) != 0) continue;
    if (options[i].prefix)
      return set_once(out, options[i].key, options[i].prefix, field ? decoded(field) : "", error);
    if (field && !abx__dockerfile_truth(field, &is_on))
      return abx__fail(error, ABX_EINVAL, "a repository's %s must be true or false", name);
    return json_object_set(out, options[i].key, json_boolean(is_on)) ? abx__fail_memory(error) : 0;
  }
  return abx__fail(error, ABX_EINVAL, "a repository's URL has no option '%s'", ABX__SHOWN(name));
}

/* So that git takes it for neither an option nor a pattern. */
static bool is_ref(const char *ref) {
  for (const char *at = ref; *at; at++)
    if ((uint8_t)*at <= ' ' || strchr("~^:?*[\\\177", *at)) return false;
  return *ref != '-' && *ref != '+';
}

static int read_repository(url_parts *parts, json_t *out, abx__error *error) {
  const char *host = parts->host;
  for (const char *at = host; at < parts->path; at++)
    if (*at == '@') host = at + 1;
  json_t *origin = json_sprintf("%.*s%s", (int)(parts->host - parts->url), parts->url, host);
  if (json_object_update_new(
          out, json_pack("{ss so ss ss sb sb}", "url", parts->url, "origin", origin, "ref", "",
                         "subdir", "", "keeps_git", false, "submodules", true)) < 0)
    return abx__fail_memory(error);
  ABX__TRY(set_once(out, "ref", "", strsep(&parts->fragment, ":"), error));
  ABX__TRY(set_once(out, "subdir", "", parts->fragment, error));
  for (char *field; (field = strsep(&parts->query, "&"));)
    if (*field) ABX__TRY(read_git_option(field, out, error));

  const char *ref = abx__json_string(out, "ref"), *commit = abx__json_string(out, "checksum");
  size_t len = strlen(commit);
  if (!is_ref(ref))
    return abx__fail(error, ABX_EINVAL, "'%s' cannot name a branch, tag or commit",
                     ABX__SHOWN(ref));
  if (len &&
      (len < SHORTEST_COMMIT || len > LONGEST_COMMIT || strspn(commit, "0123456789abcdef") != len))
    return abx__fail(error, ABX_EINVAL,
                     "a repository's checksum must be a commit's id, or its start");
  return 0;
}

static int read_url(char *text, json_t *out, abx__error *error) {
  bool is_web = abx__starts_with(text, "http://") || abx__starts_with(text, "https://");
  if (abx__starts_with(text, "git@") || abx__starts_with(text, "ssh://"))
    return abx__fail(error, ABX_ENOTSUP,
                     "a build has no ssh key; use the repository's https:// address, and for a "
                     "private one the secret GIT_AUTH_TOKEN");
  if (!is_web && !abx__starts_with(text, "git://"))
    return abx__fail(error, ABX_ENOTSUP, "a URL must start with https://, http:// or git://");
  url_parts parts = {.fragment = text};
  parts.query = strsep(&parts.fragment, "#");
  parts.url = strsep(&parts.query, "?");
  parts.host = strchr(parts.url, ':') + strlen("://");
  parts.path = parts.host + strcspn(parts.host, "/");
  if (parts.path == parts.host) return abx__fail(error, ABX_EINVAL, "the URL has no host");
  return is_web && !abx__ends_with(parts.path, ".git") ? read_file(&parts, out, error)
                                                       : read_repository(&parts, out, error);
}

int abx__remote_source_read(const char *word, const char *checksum, json_t **out,
                            abx__error *error) {
  abx__buf text = {.max = MAX_URL};
  *out = NULL;
  /* As in Docker, blanks and letters of any script go out encoded. */
  for (; *word && *word != '#'; word++) {
    uint8_t byte = (uint8_t)*word;
    abx__buf_printf(&text, byte <= ' ' || byte > '~' ? "%%%02X" : "%c", byte);
  }
  abx__buf_text(&text, word);
  json_t *source = json_pack("{so}", "checksum", abx__json_text(checksum ? checksum : ""));
  int rc = !source ? abx__fail_memory(error)
           : text.bad || !text.len
               ? abx__fail(error, ABX_ELIMIT, "a URL has 1 to %d bytes", MAX_URL)
               : read_url((char *)text.data, source, error);
  abx__buf_free(&text);
  if (rc < 0) json_decref(source);
  if (rc == 0) *out = source;
  return rc;
}
