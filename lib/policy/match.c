#include "policy/match.h"

#include <stdlib.h>

#include "policy/ascii.h"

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

/* A glob is run as a set of positions in the pattern, which advance together over the text. */
typedef struct glob {
  const char *pattern;
  size_t len;
  bool ignore_case;
} glob;

typedef struct positions {
  size_t first, end; /* the span that may hold any */
  bool at[ABX__MAX_GLOB + 1];
} positions;

static void mark(positions *set, size_t index) {
  set->at[index] = true;
  if (index < set->first) set->first = index;
  if (index >= set->end) set->end = index + 1;
}

/* Adds `index`, and the positions that follow from it without reading anything. */
static void arrive(const glob *g, positions *set, size_t index) {
  for (;;) {
    const char *at = g->pattern + index;
    mark(set, index);
    if (strcmp(at, "/**") == 0) mark(set, g->len);
    if (*at != '*') return;
    size_t stars = strspn(at, "*");
    index += stars;
    if (stars > 1 && at[stars] == '/' && (at == g->pattern || at[-1] == '/')) mark(set, index++);
  }
}

static void advance(const glob *g, positions *next, size_t index, char c) {
  const char *at = g->pattern + index;
  if (*at == '*') {
    if (at[1] != '*' && c == '/') return;
    mark(next, index);
    arrive(g, next, index + strspn(at, "*"));
  } else if (*at == '?') {
    if (c != '/') arrive(g, next, index + 1);
  } else if (*at) {
    bool quoted = at[0] == '\\' && at[1];
    char wanted = at[quoted];
    if (g->ignore_case ? abx__ascii_lower(wanted) == abx__ascii_lower(c) : wanted == c)
      arrive(g, next, index + 1 + quoted);
  }
}

bool abx__glob_match(const char *pattern, const char *text, size_t len, bool ignore_case) {
  glob g = {pattern, strlen(pattern), ignore_case};
  if (g.len > ABX__MAX_GLOB) return false;
  positions sets[2], *now = &sets[0];
  for (size_t i = 0; i < 2; i++) {
    sets[i].first = SIZE_MAX, sets[i].end = 0;
    memset(sets[i].at, 0, g.len + 1);
  }
  arrive(&g, now, 0);
  for (size_t i = 0; i < len && now->end; i++) {
    positions *next = &sets[~i & 1];
    for (size_t index = now->first; index < now->end; index++) {
      if (now->at[index]) advance(&g, next, index, text[i]);
      now->at[index] = false;
    }
    now->first = SIZE_MAX, now->end = 0;
    now = next;
  }
  return now->at[g.len];
}
