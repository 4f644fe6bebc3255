/* Matches paths against globs. Only the latest * and the latest ** are ever retried, since an
 * earlier one could gain nothing. */
#include "core/glob.h"

#include <ctype.h>
#include <stdint.h>
#include <string.h>

static uint8_t lower(uint8_t c) { return c >= 'A' && c <= 'Z' ? (uint8_t)(c + 'a' - 'A') : c; }
static uint8_t upper(uint8_t c) { return c >= 'a' && c <= 'z' ? (uint8_t)(c - 'a' + 'A') : c; }

typedef int class_test(int);

static class_test *named_class(const char *name, size_t len) {
  static const struct {
    const char *name;
    class_test *has;
  } classes[] = {{"alnum", isalnum}, {"alpha", isalpha}, {"blank", isblank}, {"cntrl", iscntrl},
                 {"digit", isdigit}, {"graph", isgraph}, {"lower", islower}, {"print", isprint},
                 {"punct", ispunct}, {"space", isspace}, {"upper", isupper}, {"xdigit", isxdigit}};
  for (size_t i = 0; i < sizeof classes / sizeof *classes; i++)
    if (strlen(classes[i].name) == len && memcmp(classes[i].name, name, len) == 0)
      return classes[i].has;
  return NULL;
}

static uint8_t take_literal(const char **at) {
  if (**at == '\\' && (*at)[1]) ++*at;
  return (uint8_t) * (*at)++;
}

/* `at` follows a [. Returns what follows the ], or NULL if the class is malformed. */
static const char *scan_class(const char *at, uint8_t byte, unsigned flags, bool *belongs) {
  bool negated = *at == '^' || (*at == '!' && !(flags & ABX__GLOB_DOCKER)), found = false;
  /* In a policy, folding only ever adds matches. Git folds the text but no single member. */
  bool policy = flags & ABX__GLOB_POLICY, fold = flags & ABX__GLOB_ANY_CASE && !(policy && negated);
  uint8_t small = fold ? lower(byte) : byte, capital = fold ? upper(byte) : byte;
  const char *close = at; /* the next ], kept so that the class is searched only once */
  at += negated;
  do {
    if (close <= at && !(close = strchr(at + (*at != '\0'), ']'))) return NULL;
    if (at[0] == '[' && at[1] == ':' && close > at + 2 && close[-1] == ':') {
      class_test *has = named_class(at + 2, (size_t)(close - at - 3));
      if (!has) return NULL;
      found |= byte < 0x80 && (has(small) || has(capital));
      at = close + 1;
      continue;
    }
    uint8_t low = take_literal(&at);
    found |= small == low || (policy && capital == low);
    if (at[0] == '-' && at[1] && at[1] != ']') {
      at++;
      uint8_t high = take_literal(&at);
      found |= (small >= low && small <= high) || (capital >= low && capital <= high);
    }
  } while (*at != ']');
  *belongs = found != negated;
  return at + 1;
}

const char *abx__glob_class_end(const char *bracket) {
  return scan_class(bracket + 1, 0, 0, &(bool){false});
}

const char *abx__glob_folders_end(const char *glob) {
  return memrchr(glob, '/', strcspn(glob, "*?[\\!"));
}

/* What follows the pattern's first item if that matches `byte`, else NULL. */
static const char *match_one(const char *at, uint8_t byte, unsigned flags) {
  if (!*at || (at[0] == '\\' && !at[1])) return NULL;
  if (*at == '?') return byte == '/' ? NULL : at + 1;
  if (*at == '[') {
    bool belongs = false;
    at = scan_class(at + 1, byte, flags, &belongs);
    return belongs && byte != '/' ? at : NULL;
  }
  bool as_written = *at == '\\' && !(flags & ABX__GLOB_POLICY); /* git folds no quoted letter */
  uint8_t wanted = take_literal(&at);
  if (!(flags & ABX__GLOB_ANY_CASE)) return wanted == byte ? at : NULL;
  return (as_written ? wanted : lower(wanted)) == lower(byte) ? at : NULL;
}

static bool may_stop(const char *at, const char *text, const char *end, unsigned flags) {
  if (text < end) return !*at && *text == '/' && flags & ABX__GLOB_BENEATH;
  return !*at || (flags & ABX__GLOB_POLICY && strcmp(at, "/**") == 0);
}

bool abx__glob_match(const char *pattern, const char *text, size_t len, unsigned flags) {
  const char *at = pattern, *end = text + len, *next;
  /* Where each is retried from. `deep_star` is set if the two stars may end within a segment. */
  const char *star = NULL, *star_text = NULL, *deep = NULL, *deep_text = NULL, *deep_star = NULL;
  for (;;) {
    if (*at == '*') {
      const char *start = at;
      while (*at == '*') at++;
      bool two = at - start > 1, starts_segment = two && (start == pattern || start[-1] == '/');
      bool crosses = flags & ABX__GLOB_POLICY
                         ? two
                         : starts_segment && (!*at || (at[0] == '\\' && at[1] == '/'));
      if (starts_segment && *at == '/') {
        deep = ++at, deep_text = text, star = deep_star = NULL;
      } else {
        star = at, star_text = text;
        if (crosses) deep = deep_star = at, deep_text = text;
        if (crosses && !*at) return true;
      }
    } else if (may_stop(at, text, end, flags)) {
      return true;
    } else if (text < end && (next = match_one(at, (uint8_t)*text, flags))) {
      at = next, text++;
    } else if (star && star_text < end && *star_text != '/') {
      at = star, text = ++star_text;
    } else if (deep && (deep_text = memchr(deep_text, '/', (size_t)(end - deep_text)))) {
      at = deep, text = star_text = ++deep_text, star = deep_star;
    } else {
      return false;
    }
  }
}
