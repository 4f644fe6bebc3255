/* Normalises and matches host names and URL paths. */
#include "policy/rules/match.h"

#include <stdlib.h>

#include "core/ascii.h"

enum { MAX_LABEL = 63 };

static bool is_number(const char *label) {
  if (label[0] == '0' && label[1] == 'x') return !label[2 + strspn(label + 2, "0123456789abcdef")];
  return !label[strspn(label, "0123456789")];
}

bool abx__host_normalize(const char *name, size_t len, char out[ABX__HOST_SIZE]) {
  if (len && name[len - 1] == '.') len--;
  if (len >= ABX__HOST_SIZE) return false;
  size_t label = 0;
  for (size_t i = 0; i < len; i++) {
    char c = out[i] = abx__ascii_lower(name[i]);
    if (c == '.' && i > label)
      label = i + 1;
    else if ((!abx__ascii_alnum(c) && c != '-' && c != '_') || i - label >= MAX_LABEL)
      return false;
  }
  out[len] = '\0';
  return !is_number(out + label);
}

bool abx__host_matches(const char *pattern, const char *host, uint16_t port) {
  bool bracketed = *pattern == '[';
  pattern += bracketed;
  size_t len = strcspn(pattern, bracketed ? "]" : ":"), host_len = strlen(host);
  const char *colon = strchr(pattern + len, ':');
  if (colon && strtoul(colon + 1, NULL, 10) != port) return false;
  if (pattern[0] == '*' && pattern[1] == '.')
    return host_len >= len && memcmp(host + host_len - (len - 1), pattern + 1, len - 1) == 0;
  return host_len == len && memcmp(host, pattern, len) == 0;
}

static bool is_unreserved(int c) {
  return abx__ascii_alnum(c) || c == '-' || c == '.' || c == '_' || c == '~';
}

/* Decodes in place, and returns the new length. */
static size_t decode(char *path, size_t len, bool everything) {
  size_t kept = 0;
  for (size_t i = 0; i < len; i++) {
    int high = path[i] == '%' && len - i > 2 ? abx__ascii_hex_value(path[i + 1]) : -1;
    int low = high < 0 ? -1 : abx__ascii_hex_value(path[i + 2]);
    if (low >= 0 && (everything || is_unreserved(high * 16 + low))) {
      path[kept++] = (char)(high * 16 + low);
      i += 2;
    } else {
      path[kept++] = path[i];
    }
  }
  return kept;
}

/* RFC 3986, section 5.2.4, in place on a path that starts with a slash. */
static size_t resolve_dots(char *path, size_t len, bool loose, bool *climbed) {
  size_t kept = 0;
  for (size_t start = 1, end; start <= len; start = end + 1) {
    const char *slash = memchr(path + start, '/', len - start);
    end = slash ? (size_t)(slash - path) : len;
    size_t size = 0;
    while (start + size < end && !(loose && strchr(";?#", path[start + size]))) size++;
    while (loose && size && (uint8_t)path[start + size - 1] <= ' ') size--;
    bool dots = (size == 1 || size == 2) && memcmp(path + start, "..", size) == 0;
    if (dots && size == 2) {
      *climbed = true;
      while (kept && path[--kept] != '/') continue;
    }
    if (dots || (loose && size == 0)) {
      if (end == len && (!loose || kept == 0)) path[kept++] = '/';
      continue;
    }
    path[kept++] = '/';
    memmove(path + kept, path + start, size);
    kept += size;
  }
  return kept;
}

/* A "%" that starts no escape could join the decoded text after it into a new one. */
static bool stray_percent_joins(const char *path, size_t len) {
  for (size_t i = 0; i + 1 < len; i++)
    if (path[i] == '%' &&
        (path[i + 1] == '%' ||
         (i + 2 < len && abx__ascii_hex_value(path[i + 1]) >= 0 && path[i + 2] == '%')))
      return true;
  return false;
}

bool abx__url_path_normalize(const char *path, size_t len, abx__buf *out) {
  if (len == 1 && *path == '*') {
    abx__buf_text(out, "*");
    return !out->bad;
  }
  if (len == 0 || *path != '/') return false;
  for (size_t i = 0; i < len; i++)
    if ((uint8_t)path[i] <= ' ' || path[i] == 0x7f || path[i] == '?' || path[i] == '#')
      return false;
  if (stray_percent_joins(path, len)) return false;
  char *copy = (char *)abx__buf_reserve(out, len);
  if (!copy) return false;
  memcpy(copy, path, len);
  bool climbed = false;
  abx__buf_commit(out, resolve_dots(copy, decode(copy, len, false), false, &climbed));
  return true;
}

bool abx__url_path_loosen(const char *path, abx__buf *out) {
  size_t len = strlen(path);
  char *copy = (char *)abx__buf_reserve(out, len + 1);
  if (!copy) return true;
  copy[0] = '/';
  memcpy(copy + 1, path, len);
  len = decode(copy, decode(copy, len + 1, true), true);
  for (size_t i = 0; i < len; i++)
    if (copy[i] == '\\') copy[i] = '/';
  bool climbed = false;
  abx__buf_commit(out, resolve_dots(copy, len, true, &climbed));
  return climbed;
}
