/* Parses image names and digests. */
#include "image/oci/reference.h"

#include <stdio.h>

#include "core/text.h"

#define LOWER "abcdefghijklmnopqrstuvwxyz0123456789"
#define ANY_CASE LOWER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

const char *abx__digest_hex(const char *digest) {
  if (!digest || !abx__starts_with(digest, ABX__DIGEST_PREFIX)) return NULL;
  const char *hex = digest + strlen(ABX__DIGEST_PREFIX);
  return strspn(hex, "0123456789abcdef") == 64 && !hex[64] ? hex : NULL;
}

static bool copy(char *out, size_t size, const char *text, size_t len, const char *allowed) {
  if (len == 0 || len >= size) return false;
  memcpy(out, text, len);
  out[len] = 0;
  return strspn(out, allowed) == len;
}

/* Each component starts and ends with a letter or digit, so none can be "..". */
static bool is_repository(const char *text) {
  for (const char *at = text;; at++) {
    size_t len = strcspn(at, "/");
    if (!len || !strchr(LOWER, at[0]) || !strchr(LOWER, at[len - 1])) return false;
    at += len;
    if (!*at) return true;
  }
}

static bool split(const char *text, abx__reference *out) {
  size_t len = strcspn(text, "@"), first = strcspn(text, "/@");
  if (text[len]) {
    if (!abx__digest_hex(text + len + 1)) return false;
    snprintf(out->digest, sizeof out->digest, "%s", text + len + 1);
  }
  bool has_registry =
      text[first] == '/' && (strcspn(text, ".:") < first || abx__starts_with(text, "localhost/"));
  if (has_registry) {
    if (!copy(out->registry, sizeof out->registry, text, first, ANY_CASE ".-:[]") ||
        !strchr(ANY_CASE "[", text[0]))
      return false;
    text += first + 1;
    len -= first + 1;
  }
  size_t path_len = ABX__MIN(strcspn(text, ":"), len);
  if (path_len < len &&
      (!copy(out->tag, sizeof out->tag, text + path_len + 1, len - path_len - 1, ANY_CASE "_.-") ||
       strchr(".-", out->tag[0])))
    return false;
  return copy(out->repository, sizeof out->repository - strlen("library/"), text, path_len,
              LOWER "._-/") &&
         is_repository(out->repository);
}

int abx__reference_parse(const char *text, abx__reference *out, abx__error *error) {
  *out = (abx__reference){.registry = ABX__DEFAULT_REGISTRY, .tag = "latest"};
  if (!split(text, out))
    return abx__fail(error, ABX_EINVAL,
                     "'%s' is not an image's name: write [REGISTRY/]NAME[:TAG][@sha256:HEX], with "
                     "NAME in lower case",
                     ABX__SHOWN(text));
  if (strcmp(out->registry, "index." ABX__DEFAULT_REGISTRY) == 0)
    snprintf(out->registry, sizeof out->registry, ABX__DEFAULT_REGISTRY);
  bool is_default = strcmp(out->registry, ABX__DEFAULT_REGISTRY) == 0;
  size_t prefix = strlen("library/");
  if (is_default && !strchr(out->repository, '/')) {
    memmove(out->repository + prefix, out->repository, strlen(out->repository) + 1);
    memcpy(out->repository, "library/", prefix);
  }
  bool is_official = is_default && abx__starts_with(out->repository, "library/") &&
                     !strchr(out->repository + prefix, '/');
  /* A first component that looks like a registry keeps the real one before it. */
  bool bare = is_default &&
              (is_official || (strcspn(out->repository, ".") > strcspn(out->repository, "/") &&
                               !abx__starts_with(out->repository, "localhost/")));
  snprintf(out->name, sizeof out->name, "%s%s%s%c%s", bare ? "" : out->registry, bare ? "" : "/",
           out->repository + (is_official ? prefix : 0), out->digest[0] ? '@' : ':',
           out->digest[0] ? out->digest : out->tag);
  return 0;
}
