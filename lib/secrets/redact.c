/* Finds credentials in text by their format, or by what stands before them. */
#include "secrets/redact.h"

#include "core/ascii.h"
#include "core/tokens.h"

enum { MIN_VALUE = 8, MIN_KEY_LINE = 40, MAX_KEY = 16 << 10 };

static bool is_among(char byte, const char *set) { return byte && strchr(set, byte); }

/* `word` is in lower case. The NUL between two arguments counts as a space. */
static bool ends_in(const char *text, size_t len, const char *word) {
  size_t count = strlen(word);
  if (count > len) return false;
  text += len - count;
  for (size_t i = 0; i < count; i++)
    if ((text[i] ? abx__ascii_lower(text[i]) : ' ') != word[i]) return false;
  return true;
}

static size_t span(const char *text, size_t len, const char *signs) {
  size_t count = 0;
  while (count < len && (abx__ascii_alnum(text[count]) || is_among(text[count], signs))) count++;
  return count;
}

static bool announces_value(const char *text, size_t len) {
  static const char *const words[] = {
      "token=",    "secret=",     "password=",   "passwd=",     "api_key=",  "api-key=",
      "apikey=",   "access_key=", "secret_key=", "api-key: ",   "bearer ",   "n: basic ",
      "n: token ", "--token ",    "--secret ",   "--password ", "--api-key "};
  for (size_t i = 0; i < ABX__COUNT(words); i++)
    if (ends_in(text, len, words[i])) return true;
  return false;
}

/* What a call or a subscript follows is code. */
static size_t hide_value(char *text, size_t len) {
  size_t start = len > 0 && is_among(*text, "\"'");
  size_t count = span(text + start, len - start, "-_.+/=~!@#%^"), end = start + count;
  if (count < MIN_VALUE || (end < len && is_among(text[end], "(["))) return end;
  memset(text + start, '*', count);
  return end;
}

static void hide_login(char *text, size_t len) {
  size_t count = span(text, len, "-_.+~%:!$&=*");
  if (count < len && text[count] == '@' && (memchr(text, ':', count) || count >= 2 * MIN_VALUE))
    memset(text, '*', count);
}

static bool opens_key(const char *text, size_t len) {
  size_t tail = ABX__MIN(len, sizeof "BEGIN ENCRYPTED PRIVATE KEY-----");
  return ends_in(text, len, "private key-----") && memmem(text + len - tail, tail, "BEGIN ", 6);
}

/* Only long runs of base64 go, and a short one that ends the key, so that a key's first line cannot
 * hide the code after it. */
static size_t hide_key(char *text, size_t len) {
  len = ABX__MIN(len, (size_t)MAX_KEY);
  const char *last_line = memmem(text, len, "-----END", 8);
  size_t end = last_line ? (size_t)(last_line - text) : len;
  bool follows_line = false;
  for (size_t at = 0; at < end; at++) {
    size_t count = span(text + at, end - at, "+/=");
    bool is_rest = last_line && follows_line && end - at - count <= sizeof "\\n";
    if (count >= MIN_KEY_LINE || is_rest) memset(text + at, '*', count);
    if (count > 0) follows_line = count >= MIN_KEY_LINE;
    at += count;
  }
  return end;
}

void abx__redact(char *text, size_t len) {
  abx__token token;
  for (abx__cur rest = abx__cur_of(text, len); abx__token_next(&rest, &token);)
    memset(text + (token.text.at - (const uint8_t *)text), '*', token.text.left);
  size_t value_end = 0, key_end = 0;
  for (size_t at = 1; at < len; at++) {
    char last = text[at - 1];
    if (last == '/' && ends_in(text, at, "://"))
      hide_login(text + at, len - at);
    else if (last == '-' && at >= key_end && opens_key(text, at))
      key_end = at + hide_key(text + at, len - at);
    else if ((last == '=' || last == ' ' || !last) && at >= value_end && announces_value(text, at))
      value_end = at + hide_value(text + at, len - at);
  }
}
