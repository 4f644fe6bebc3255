/* Only the latest * and the latest ** are ever retried, since an earlier one could gain nothing. */
#include "files/wildcard.h"

#include <ctype.h>
#include <stdint.h>
#include <string.h>

static bool in_named_class(const char *name, size_t len, uint8_t byte) {
  static const struct {
    const char *name;
    int (*has)(int);
  } classes[] = {{"alnum", isalnum}, {"alpha", isalpha}, {"blank", isblank}, {"cntrl", iscntrl},
                 {"digit", isdigit}, {"graph", isgraph}, {"lower", islower}, {"print", isprint},
                 {"punct", ispunct}, {"space", isspace}, {"upper", isupper}, {"xdigit", isxdigit}};
  for (size_t i = 0; byte < 0x80 && i < sizeof classes / sizeof *classes; i++)
    if (strlen(classes[i].name) == len && memcmp(classes[i].name, name, len) == 0)
      return classes[i].has(byte);
  return false;
}

static uint8_t take_literal(const char **at) {
  if (**at == '\\' && (*at)[1]) ++*at;
  return (uint8_t) * (*at)++;
}

/* `at` follows a [. Returns what follows the ] if `byte` belongs, else NULL. */
static const char *match_class(const char *at, uint8_t byte) {
  bool negated = *at == '!' || *at == '^', found = false;
  at += negated;
  do {
    if (!*at) return NULL;
    const char *end = at[0] == '[' && at[1] == ':' ? strchr(at + 2, ']') : NULL;
    if (end && end > at + 2 && end[-1] == ':') {
      found |= in_named_class(at + 2, (size_t)(end - at - 3), byte);
      at = end + 1;
      continue;
    }
    uint8_t low = take_literal(&at), high = low;
    if (at[0] == '-' && at[1] && at[1] != ']') {
      at++;
      high = take_literal(&at);
    }
    found |= byte == low || (byte >= low && byte <= high);
  } while (*at != ']');
  return found != negated ? at + 1 : NULL;
}

/* What follows the pattern's first item if that matches `byte`, else NULL. */
static const char *match_one(const char *at, uint8_t byte) {
  if (!*at || !byte || (at[0] == '\\' && !at[1])) return NULL;
  if (*at == '?') return byte == '/' ? NULL : at + 1;
  if (*at == '[') return byte == '/' ? NULL : match_class(at + 1, byte);
  return take_literal(&at) == byte ? at : NULL;
}

bool abx__wildcard_match(const char *pattern, const char *path) {
  const char *at = pattern, *next;
  const char *star = NULL, *star_path = NULL, *deep = NULL, *deep_path = NULL;
  for (;;) {
    if (*at == '*') {
      const char *start = at;
      while (*at == '*') at++;
      bool whole_part = at - start > 1 && (start == pattern || start[-1] == '/');
      if (whole_part && !*at) return true;
      if (whole_part && *at == '/') {
        deep = ++at, deep_path = path, star = NULL;
      } else {
        star = at, star_path = path;
      }
    } else if (!*at && !*path) {
      return true;
    } else if ((next = match_one(at, (uint8_t)*path))) {
      at = next, path++;
    } else if (star && *star_path && *star_path != '/') {
      at = star, path = ++star_path;
    } else if (deep && (deep_path = strchr(deep_path, '/'))) {
      at = deep, path = ++deep_path, star = NULL;
    } else {
      return false;
    }
  }
}
