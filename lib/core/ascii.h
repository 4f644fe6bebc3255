/* Classifies ASCII characters without regard to the embedder's locale. */
#pragma once

#include <stdbool.h>

static inline bool abx__ascii_digit(int c) { return c >= '0' && c <= '9'; }
static inline bool abx__ascii_letter(int c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }
static inline bool abx__ascii_alnum(int c) { return abx__ascii_digit(c) || abx__ascii_letter(c); }
static inline char abx__ascii_lower(char c) { return (char)(abx__ascii_letter(c) ? c | 0x20 : c); }
static inline char abx__ascii_upper(char c) { return (char)(abx__ascii_letter(c) ? c & ~0x20 : c); }

/* -1 if it is no hexadecimal digit. */
static inline int abx__ascii_hex_value(char c) {
  if (abx__ascii_digit(c)) return c - '0';
  c = abx__ascii_lower(c);
  return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

static inline bool abx__ascii_same(const char *a, const char *b) {
  while (*a && abx__ascii_lower(*a) == abx__ascii_lower(*b)) a++, b++;
  return *a == *b;
}
