/* Expands the small shell language of a Dockerfile's words: quotes, escapes and ${VARIABLE}. */
#include <fnmatch.h>

#include "build/dockerfile.h"
#include "core/text.h"

#define BLANKS " \t\v\f\r"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

enum { MAX_NESTING = 32, MAX_MATCHED = 1024 /* since replacing tries every substring */ };

json_t *abx__dockerfile_split(const char *text, char escape) {
  json_t *words = json_array();
  for (const char *at = text; words && *(at += strspn(at, BLANKS));) {
    const char *start = at;
    for (char quote = 0; *at && (quote || !strchr(BLANKS, *at)); at++) {
      if (*at == escape && quote != '\'' && at[1])
        at++;
      else if (*at == quote)
        quote = 0;
      else if (!quote && (*at == '"' || *at == '\''))
        quote = *at;
    }
    if (json_array_append_new(words, abx__json_bytes(start, (size_t)(at - start))) == 0) continue;
    json_decref(words);
    words = NULL;
  }
  return words;
}

typedef struct lexer {
  const abx__expansion *how;
  const char *at;
  int depth;
  abx__error *error;
} lexer;

static int read_until(lexer *self, const char *stops, bool is_pattern, abx__buf *out);

static const char *text_of(const abx__buf *buf) { return buf->len ? (const char *)buf->data : ""; }

static bool matches(const char *pattern, const char *text, size_t len) {
  char part[MAX_MATCHED + 1];
  memcpy(part, text, len);
  part[len] = 0;
  return fnmatch(pattern, part, 0) == 0;
}

static void trim(const char *value, const char *pattern, bool at_end, bool longest, abx__buf *out) {
  size_t len = strlen(value), cut = 0;
  for (size_t size = 0; size <= len; size++) {
    if (!matches(pattern, at_end ? value + len - size : value, size)) continue;
    cut = size;
    if (!longest) break;
  }
  abx__buf_add(out, at_end ? value : value + cut, len - cut);
}

static void replace(const char *value, const char *pattern, const char *with, bool each,
                    abx__buf *out) {
  while (*value) {
    size_t size = strlen(value);
    while (size && !matches(pattern, value, size)) size--;
    abx__buf_add(out, size ? with : value, size ? strlen(with) : 1);
    value += size ? size : 1;
    if (size && !each) break;
  }
  abx__buf_text(out, value);
}

static int apply_pattern(lexer *self, char sign, const char *value, abx__buf *out) {
  abx__buf pattern = {.max = MAX_MATCHED}, with = {.max = ABX__MAX_WORD};
  bool doubled = *self->at == sign;
  self->at += doubled;
  int rc = read_until(self, sign == '/' ? "/}" : "}", true, &pattern);
  if (rc == 0 && *self->at == '/') self->at++, rc = read_until(self, "}", false, &with);
  if (rc == 0 && (pattern.bad || with.bad || strlen(value) > MAX_MATCHED))
    rc = abx__fail(self->error, ABX_ELIMIT, "a pattern and its value are at most %d bytes each",
                   MAX_MATCHED);
  if (rc == 0 && sign == '/') replace(value, text_of(&pattern), text_of(&with), doubled, out);
  if (rc == 0 && sign != '/') trim(value, text_of(&pattern), sign == '%', doubled, out);
  abx__buf_free(&pattern);
  abx__buf_free(&with);
  return rc;
}

/* Stops at the closing brace. */
static int apply_modifier(lexer *self, const char *name, const char *value, abx__buf *out) {
  bool colon = *self->at == ':';
  char sign = self->at[colon];
  if (!sign || !strchr(colon ? "-+?" : "-+?#%/", sign))
    return abx__fail(self->error, ABX_EINVAL,
                     "${%s must go on with }, :-, :+, :?, -, +, ?, #, %% or /", name);
  self->at += colon + 1;
  if (strchr("#%/", sign)) return apply_pattern(self, sign, value ? value : "", out);
  abx__buf word = {.max = ABX__MAX_WORD};
  bool is_set = value && (*value || !colon);
  int rc = read_until(self, "}", false, &word);
  if (rc == 0 && sign == '?' && !is_set)
    rc = abx__fail(self->error, ABX_EINVAL, "%s: %s", name,
                   word.len ? ABX__SHOWN(text_of(&word)) : "it must be set");
  if (is_set == (sign == '+'))
    abx__buf_text(out, text_of(&word));
  else if (is_set)
    abx__buf_text(out, value);
  out->bad |= word.bad;
  abx__buf_free(&word);
  return rc;
}

/* Reads the variable that follows a $. */
static int read_variable(lexer *self, abx__buf *out) {
  char name[256];
  bool braced = *self->at == '{';
  size_t len = strspn(self->at += braced, NAME_CHARACTERS);
  if (len >= sizeof name || (braced && !len))
    return abx__fail(self->error, ABX_EINVAL, "a variable needs a name of 1 to 255 letters");
  memcpy(name, self->at, len);
  name[len] = 0;
  self->at += len;
  const char *value = len ? abx__json_string(self->how->variables, name) : "$";
  if (braced && *self->at != '}')
    ABX__TRY(apply_modifier(self, name, value, out));
  else if (value)
    abx__buf_text(out, value);
  self->at += braced;
  return 0;
}

static int read_quoted(lexer *self, char quote, abx__buf *out) {
  char escape = self->how->escape;
  while (*self->at != quote) {
    if (!*self->at) return abx__fail(self->error, ABX_EINVAL, "a closing %c is missing", quote);
    char next = *self->at++;
    if (quote == '"' && next == '$') {
      ABX__TRY(read_variable(self, out));
      continue;
    }
    bool escaped = *self->at == '"' || *self->at == '$' || *self->at == escape;
    if (quote == '"' && next == escape && escaped) next = *self->at++;
    abx__buf_u8(out, (uint8_t)next);
  }
  self->at++;
  return 0;
}

static int read_until(lexer *self, const char *stops, bool is_pattern, abx__buf *out) {
  const abx__expansion *how = self->how;
  if (++self->depth > MAX_NESTING)
    return abx__fail(self->error, ABX_ELIMIT, "variables are nested too deeply");
  while (*self->at && !strchr(stops, *self->at)) {
    char next = *self->at++;
    if (next == '$') {
      ABX__TRY(read_variable(self, out));
    } else if (!how->is_heredoc && (next == '"' || next == '\'')) {
      ABX__TRY(read_quoted(self, next, out));
    } else if (next != how->escape || (how->is_heredoc && *self->at != '$' && *self->at != next)) {
      abx__buf_u8(out, (uint8_t)next);
    } else if (*self->at) {
      if (is_pattern) abx__buf_u8(out, '\\');
      abx__buf_u8(out, (uint8_t)*self->at++);
    }
  }
  self->depth--;
  return *stops && !*self->at ? abx__fail(self->error, ABX_EINVAL, "a closing } is missing") : 0;
}

int abx__dockerfile_expand(const abx__expansion *how, const char *word, json_t **out,
                           abx__error *error) {
  lexer self = {.how = how, .at = word, .error = error};
  abx__buf text = {.max = ABX__MAX_WORD};
  int rc = read_until(&self, "", false, &text);
  if (rc == 0 && text.bad)
    rc = abx__fail(error, ABX_ELIMIT, "a word expands to more than %s",
                   ABX__SIZE_TEXT(ABX__MAX_WORD));
  *out = rc < 0 ? NULL : abx__json_text(text_of(&text));
  abx__buf_free(&text);
  return rc == 0 && !*out ? abx__fail_memory(error) : rc;
}
