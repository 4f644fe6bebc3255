/* Formats, escapes and compares text. */
#include "core/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

char *abx__format(const char *format, ...) {
  char *text;
  va_list args;
  va_start(args, format);
  int len = vasprintf(&text, format, args);
  va_end(args);
  return len < 0 ? NULL : text;
}

size_t abx__utf8_decode(const uint8_t *data, size_t len, uint32_t *code_point) {
  static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  if (len == 0) return 0;
  uint8_t lead = data[0];
  size_t width = lead < 0x80 ? 1 : lead < 0xc0 ? 0 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (width == 0 || width > len || lead > 0xf4) return 0;
  uint32_t point = width == 1 ? lead : lead & (0x7fU >> width);
  for (size_t i = 1; i < width; i++) {
    if ((data[i] & 0xc0) != 0x80) return 0;
    point = point << 6 | (data[i] & 0x3fU);
  }
  if (point < least[width] || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff)) return 0;
  *code_point = point;
  return width;
}

bool abx__utf8_valid(const void *data, size_t len) {
  uint32_t point;
  for (size_t at = 0, width; at < len; at += width) {
    width = abx__utf8_decode((const uint8_t *)data + at, len - at, &point);
    if (!width) return false;
  }
  return true;
}

size_t abx__bom_length(const void *data, size_t len) {
  return len >= 3 && memcmp(data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

bool abx__is_invisible(uint32_t code_point) {
  static const uint32_t ranges[][2] = {
      {0x00, 0x1f},     {0x7f, 0x9f},     {0xad, 0xad},     {0x34f, 0x34f},   {0x61c, 0x61c},
      {0x115f, 0x1160}, {0x180e, 0x180e}, {0x200b, 0x200f}, {0x2028, 0x202e}, {0x2060, 0x206f},
      {0x3164, 0x3164}, {0xfeff, 0xfeff}, {0xffa0, 0xffa0}, {0xfff9, 0xfffb}, {0xe0000, 0xe0fff},
  };
  for (size_t i = 0; i < ABX__COUNT(ranges) && code_point >= ranges[i][0]; i++) {
    if (code_point <= ranges[i][1]) return true;
  }
  return false;
}

/* Writes how the first character is shown, and returns how many bytes it had. */
static size_t show_character(char shown[16], const uint8_t *data, size_t len) {
  uint32_t point = 0;
  size_t width = abx__utf8_decode(data, len, &point);
  if (width && !abx__is_invisible(point)) {
    memcpy(shown, data, width);
    shown[width] = 0;
  } else if (width > 1) {
    snprintf(shown, 16, "\\u{%" PRIx32 "}", point);
  } else if (data[0] == '\n' || data[0] == '\r' || data[0] == '\t') {
    snprintf(shown, 16, "\\%c", data[0] == '\n' ? 'n' : data[0] == '\r' ? 'r' : 't');
  } else {
    snprintf(shown, 16, "\\x%02x", data[0]);
  }
  return width ? width : 1;
}

void abx__escape(abx__buf *out, const void *data, size_t len) {
  char shown[16];
  for (size_t at = 0; at < len;) {
    at += show_character(shown, (const uint8_t *)data + at, len - at);
    abx__buf_text(out, shown);
  }
}

const char *abx__escape_into(char *out, size_t size, const void *data, size_t len) {
  static const char more[] = "...";
  char shown[16];
  size_t used = 0;
  for (size_t at = 0; at < len;) {
    at += show_character(shown, (const uint8_t *)data + at, len - at);
    size_t width = strlen(shown);
    if (used + width + (at < len ? sizeof more : 1) > size) {
      snprintf(out + used, size - used, "%s", more);
      return out;
    }
    memcpy(out + used, shown, width + 1);
    used += width;
  }
  out[used] = 0;
  return out;
}

char *abx_escape(const void *text, size_t len) {
  abx__buf out = {0};
  abx__escape(&out, text, text ? len : 0);
  return abx__buf_detach(&out);
}

void abx_free(void *text) { free(text); }

const char *abx__size_text(char out[24], uint64_t bytes) {
  static const char units[] = "KMGTPE";
  if (bytes < 1024) {
    snprintf(out, 24, "%u B", (unsigned)bytes);
    return out;
  }
  size_t unit = 0;
  for (; bytes >= 1024 * 1024; unit++) bytes /= 1024;
  unsigned tenths = (unsigned)((bytes * 10 + 512) / 1024);
  if (tenths % 10)
    snprintf(out, 24, "%u.%u %ciB", tenths / 10, tenths % 10, units[unit]);
  else
    snprintf(out, 24, "%u %ciB", tenths / 10, units[unit]);
  return out;
}

static const char hex_digits[] = "0123456789abcdef";

void abx__hex(char *out, const void *data, size_t len) {
  const uint8_t *bytes = data;
  for (size_t i = 0; i < len; i++) {
    *out++ = hex_digits[bytes[i] >> 4];
    *out++ = hex_digits[bytes[i] & 15];
  }
  *out = 0;
}

static int lower(char letter) { return letter >= 'A' && letter <= 'Z' ? letter + 32 : letter; }

bool abx__unhex(uint8_t *out, const char *hex, size_t len) {
  for (size_t i = 0; i < 2 * len; i++) {
    const char *digit = hex[i] ? strchr(hex_digits, lower(hex[i])) : NULL;
    if (!digit) return false;
    out[i / 2] = (uint8_t)((i % 2 ? out[i / 2] << 4 : 0) | (digit - hex_digits));
  }
  return true;
}

bool abx__starts_with(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool abx__ends_with(const char *text, const char *suffix) {
  size_t len = strlen(text), suffix_len = strlen(suffix);
  return len >= suffix_len && strcmp(text + len - suffix_len, suffix) == 0;
}

enum { MAX_WORD = 40 };

/* Insertions, deletions, replacements and swaps of neighbours, whatever the letter case. */
static size_t edit_distance(const char *from, const char *to) {
  size_t from_len = strlen(from), to_len = strlen(to);
  if (from_len > MAX_WORD || to_len > MAX_WORD) return SIZE_MAX;
  size_t cost[MAX_WORD + 1][MAX_WORD + 1];
  for (size_t i = 0; i <= from_len; i++) {
    for (size_t j = 0; j <= to_len; j++) {
      size_t best = i + j;
      if (i && j) {
        best = ABX__MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
        best = ABX__MIN(best, cost[i - 1][j - 1] + (lower(from[i - 1]) != lower(to[j - 1])));
      }
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
        best = ABX__MIN(best, cost[i - 2][j - 2] + 1);
      cost[i][j] = best;
    }
  }
  return cost[from_len][to_len];
}

const char *abx__nearest(const char *word, const char *const *names, size_t count) {
  const char *nearest = NULL;
  size_t limit = strlen(word) / 3 + 2;
  for (size_t i = 0; i < count; i++) {
    size_t distance = edit_distance(word, names[i]);
    if (distance < limit) {
      limit = distance;
      nearest = names[i];
    }
  }
  return nearest;
}
