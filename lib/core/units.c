/* Parses sizes and durations for the whole library. It ignores the embedder's locale. */
#include "core/units.h"

#include "core/ascii.h"
#include "core/buf.h"

bool abx__scan_number(const char **text, double *out) {
  const char *at = *text + strspn(*text, " ");
  double scale = 1;
  if (!abx__ascii_digit(*at)) return false;
  for (*out = 0; abx__ascii_digit(*at); at++) *out = *out * 10 + (*at - '0');
  for (at += *at == '.' && abx__ascii_digit(at[1]); abx__ascii_digit(*at); at++) {
    *out = *out * 10 + (*at - '0');
    scale *= 10;
  }
  *out /= scale;
  *text = at + strspn(at, " ");
  return true;
}

static bool scan_size(const char *text, double *bytes) {
  static const char units[] = "kmgt";
  if (!abx__scan_number(&text, bytes)) return false;
  const char *unit = *text ? strchr(units, abx__ascii_lower(*text)) : NULL;
  if (unit) {
    *bytes *= (double)(UINT64_C(1024) << 10 * (unit - units));
    text += abx__ascii_lower(text[1]) == 'i' ? 2 : 1;
  }
  text += abx__ascii_lower(*text) == 'b';
  return !text[strspn(text, " ")];
}

static bool scan_duration(const char *text, double *ms) {
  static const struct {
    const char *name;
    double ms;
  } units[] = {{"ms", 1},    {"s", 1e3},  {"sec", 1e3}, {"m", 6e4},
               {"min", 6e4}, {"h", 36e5}, {"d", 864e5}};
  double number;
  for (*ms = 0; abx__scan_number(&text, &number);) {
    if (!*text && *ms == 0) return *ms = number * 1000, true;
    char name[5] = "";
    for (size_t i = 0; i < 4 && abx__ascii_letter(*text); i++) name[i] = abx__ascii_lower(*text++);
    size_t unit = 0;
    while (unit < ABX__COUNT(units) && strcmp(units[unit].name, name) != 0) unit++;
    if (unit == ABX__COUNT(units)) return false;
    *ms += number * units[unit].ms;
  }
  return !text[strspn(text, " ")];
}

int32_t abx_parse_size(const char *text, uint64_t *bytes) {
  double number;
  if (!text || !bytes || !scan_size(text, &number) || !(number <= ABX__MAX_QUANTITY))
    return ABX_EINVAL;
  *bytes = (uint64_t)number;
  return 0;
}

int32_t abx_parse_duration(const char *text, uint64_t *ms) {
  double number;
  if (!text || !ms || !scan_duration(text, &number) ||
      !(number >= 1 && number <= ABX__MAX_QUANTITY))
    return ABX_EINVAL;
  *ms = (uint64_t)number;
  return 0;
}
