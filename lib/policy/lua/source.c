/* Decodes a layer's text, and finds which line set which key. A Lua table does not remember its
 * lines, so they are found by reading the source's table constructors, only when one is needed. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/ascii.h"
#include "core/text.h"
#include "policy/load/layer.h"

static void add_utf8(abx__buf *out, uint32_t code) {
  static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
  int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  abx__buf_u8(out, (uint8_t)(leads[more] | code >> 6 * more));
  while (more--) abx__buf_u8(out, (uint8_t)(0x80 | (code >> 6 * more & 0x3f)));
}

static uint32_t utf16_unit(abx__cur *in, bool big_endian) {
  uint16_t unit = abx__cur_u16(in);
  return big_endian ? unit : __builtin_bswap16(unit);
}

static bool add_utf16(abx__buf *out, abx__cur in, bool big_endian) {
  while (in.left && !in.bad) {
    uint32_t code = utf16_unit(&in, big_endian);
    if ((code & 0xf800) == 0xd800) {
      uint32_t low = utf16_unit(&in, big_endian);
      if (code >= 0xdc00 || (low & 0xfc00) != 0xdc00) return false;
      code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
    }
    if (code == 0) return false;
    add_utf8(out, code);
  }
  return !in.bad;
}

int abx__layer_decode(abx__layer *layer, const uint8_t *data, size_t len, abx__error *error) {
  abx__buf *out = &layer->source;
  bool big = len >= 2 && (memcmp(data, "\xfe\xff", 2) == 0 || !data[0]);
  bool little = len >= 2 && (memcmp(data, "\xff\xfe", 2) == 0 || !data[1]);
  if (!big && !little)
    abx__buf_add(out, data, len);
  else if (!add_utf16(out, abx__cur_of(data, len), big))
    return abx__layer_fail(layer, NULL, NULL, error, "it is not text; save it as UTF-8");
  abx__buf_text(out, "\n");
  if (out->bad) return abx__fail_memory(error);
  for (size_t mark; (mark = abx__bom_length(out->data, out->len));) abx__buf_consume(out, mark);
  if (out->data[0] == '#') abx__buf_consume(out, strcspn((char *)out->data, "\r\n"));
  if (out->len >= 2 && out->data[out->len - 2] == 0x1a) out->data[out->len - 2] = ' '; /* Ctrl-Z */
  return 0;
}

enum { END = 0, NAME = 256, STRING, OTHER };

typedef struct token {
  int kind; /* one of the above, or a punctuation mark */
  const char *text;
  size_t len;
  int line;
} token;

typedef struct lexer {
  const char *at;
  int line;
} lexer;

static void skip_to(lexer *in, const char *end) {
  for (; in->at < end; in->at++)
    in->line += *in->at == '\n' || (*in->at == '\r' && in->at[1] != '\n');
}

static bool read_long_bracket(lexer *in, token *out) {
  size_t level = in->at[0] == '[' ? strspn(in->at + 1, "=") : 0;
  if (in->at[0] != '[' || in->at[1 + level] != '[') return false;
  const char *start = in->at + level + 2, *end = start;
  while (*end && !(*end == ']' && strspn(end + 1, "=") == level && end[1 + level] == ']')) end++;
  *out = (token){STRING, start, (size_t)(end - start), in->line};
  skip_to(in, *end ? end + level + 2 : end);
  return true;
}

static token next_token(lexer *in) {
  token t;
  for (;;) {
    skip_to(in, in->at + strspn(in->at, " \t\r\n\f\v"));
    if (!abx__starts_with(in->at, "--")) break;
    in->at += 2;
    if (!read_long_bracket(in, &t)) in->at += strcspn(in->at, "\r\n");
  }
  if (read_long_bracket(in, &t)) return t;
  const char *start = in->at, *end = start + (*start != '\0');
  t = (token){(uint8_t)*start, start, 1, in->line};
  if (*start == '"' || *start == '\'') {
    while (*end && *end != *start) end += *end == '\\' && end[1] ? 2 : 1;
    t = (token){STRING, start + 1, (size_t)(end - start - 1), in->line};
    end += *end != '\0';
  } else if (abx__ascii_alnum(*start) || *start == '_') {
    while (abx__ascii_alnum(*end) || *end == '_') end++;
    t = (token){NAME, start, (size_t)(end - start), in->line};
  } else if (*start && strchr("=~<>", *start) && *end == '=') {
    t.kind = OTHER;
    end++;
  }
  skip_to(in, end);
  return t;
}

enum { MAX_KEY = 128, MAX_BRACKETS = 256 };

/* The keys that lead to the field being read, outermost first. */
typedef struct chain {
  char keys[ABX__MAX_NESTING + 2][MAX_KEY];
  size_t count;
} chain;

static const char *join(const chain *keys, size_t first, char out[sizeof keys->keys + 1]) {
  char *end = out;
  for (size_t i = first; i < keys->count; i++) end = stpcpy(stpcpy(end, "/"), keys->keys[i]);
  *end = '\0';
  return out;
}

/* Of several lines for one name, the first among those of the lowest rank is kept. */
static void note(json_t *lines, const char *name, int line, size_t rank) {
  json_int_t entry = (json_int_t)rank << 32 | line;
  json_t *known = json_object_get(lines, name);
  if (!known || entry < json_integer_value(known))
    json_object_set_new_nocheck(lines, name, json_integer(entry));
}

/* A table may be built apart and put in its place later, so each tail of a chain is noted. */
static void note_field(json_t *lines, const chain *keys, int line) {
  char name[sizeof keys->keys + 1];
  for (size_t first = 0; first < keys->count; first++)
    note(lines, join(keys, first, name), line, first);
}

static void copy_key(char out[MAX_KEY], const char *text, size_t len) {
  snprintf(out, MAX_KEY, "%.*s", (int)ABX__MIN(len, MAX_KEY), text);
}

/* Whether `name =` or `["name"] =` starts at `t`. */
static bool read_key(token t, lexer ahead, char out[MAX_KEY]) {
  if (t.kind == '[') {
    t = next_token(&ahead);
    if (t.kind != STRING || next_token(&ahead).kind != ']') return false;
  } else if (t.kind != NAME) {
    return false;
  }
  if (next_token(&ahead).kind != '=') return false;
  copy_key(out, t.text, t.len);
  return true;
}

static bool is_word(token t, const char *word) {
  return t.kind == NAME && t.len == strlen(word) && memcmp(t.text, word, t.len) == 0;
}

typedef struct bracket {
  bool is_table;
  size_t keys, items; /* the chain's length outside it; positional fields so far */
} bracket;

static void index_source(json_t *lines, const char *source) {
  bracket brackets[MAX_BRACKETS], *open = brackets;
  chain keys = {0};
  lexer in = {source, 1};
  bool field_starts = false;
  *open = (bracket){0};
  for (token t; (t = next_token(&in)).kind != END;) {
    char key[MAX_KEY], word[MAX_KEY + 1] = "=";
    bool has_key = (field_starts || !open->is_table) && read_key(t, in, key);
    if (has_key || (field_starts && t.kind != '}')) {
      if (!has_key) snprintf(key, sizeof key, "%zu", ++open->items);
      keys.count = open->keys;
      if (keys.count < ABX__COUNT(keys.keys)) memcpy(keys.keys[keys.count++], key, sizeof key);
      note_field(lines, &keys, t.line);
    }
    if (t.kind == NAME || t.kind == STRING) {
      copy_key(word + 1, t.text, t.len);
      note(lines, word, t.line, 0);
    }
    if (is_word(t, "return")) keys.count = open->keys;
    if (t.kind == '{' || t.kind == '(' || t.kind == '[' || is_word(t, "function") ||
        is_word(t, "if") || is_word(t, "do")) {
      if (open == &brackets[MAX_BRACKETS - 1]) return;
      *++open = (bracket){t.kind == '{', keys.count, 0};
    } else if ((t.kind == '}' || t.kind == ')' || t.kind == ']' || is_word(t, "end")) &&
               open > brackets) {
      keys.count = open--->keys;
    }
    field_starts = open->is_table && (t.kind == '{' || t.kind == ',' || t.kind == ';');
  }
}

static int line_of(abx__layer *layer, const char *name) {
  if (!layer->lines && layer->source.len && (layer->lines = json_object()))
    index_source(layer->lines, (char *)layer->source.data);
  return (int)(json_integer_value(json_object_get(layer->lines, name)) & INT32_MAX);
}

static int line_of_word(abx__layer *layer, const char *text) {
  char word[MAX_KEY + 1] = "=";
  copy_key(word + 1, text, strlen(text));
  return line_of(layer, word);
}

static void chain_of(const abx__place *place, chain *out) {
  if (!place) return;
  chain_of(place->parent, out);
  if (out->count == ABX__COUNT(out->keys)) return;
  if (place->key)
    copy_key(out->keys[out->count++], place->key, strlen(place->key));
  else
    snprintf(out->keys[out->count++], MAX_KEY, "%zu", place->index);
}

int abx__layer_line(abx__layer *layer, const abx__place *place, const json_t *value) {
  if (!place) return 0;
  chain keys = {0};
  char name[sizeof keys.keys + 1];
  chain_of(place, &keys);
  int line = line_of(layer, join(&keys, 0, name));
  if (!line && !place->key && json_is_string(value))
    line = line_of_word(layer, json_string_value(value));
  for (size_t first = 1; !line && first + !place->key < keys.count; first++)
    line = line_of(layer, join(&keys, first, name));
  if (!line && place->key) line = line_of_word(layer, place->key);
  return line ? line : abx__layer_line(layer, place->parent, NULL);
}

json_t *abx__layer_fields(const abx__layer *layer) {
  json_t *fields = json_object();
  lexer in = {(char *)layer->source.data, 1};
  for (token before = {END}, t; fields && (t = next_token(&in)).kind != END; before = t) {
    if (!(before.kind == '.' && t.kind == NAME) && !(before.kind == '[' && t.kind == STRING))
      continue;
    char name[MAX_KEY];
    copy_key(name, t.text, t.len);
    json_object_set_new(fields, name, json_true());
  }
  return fields;
}

static void add_place(abx__buf *out, const abx__place *place) {
  if (!place) return;
  add_place(out, place->parent);
  const char *rest = place->key;
  while (rest && (abx__ascii_alnum(*rest) || *rest == '_')) rest++;
  if (!place->key)
    abx__buf_printf(out, "[%zu]", place->index);
  else if (*rest || !*place->key)
    abx__buf_printf(out, "[\"%s\"]", ABX__SHOWN(place->key));
  else
    abx__buf_printf(out, "%s%s", place->parent ? "." : "", place->key);
}

/* As --timeout names the key `timeout`, and --allow each item of `allow`. */
static bool is_named_by_option(const abx__layer *layer, const abx__place *place) {
  if (!place->key && place->parent) place = place->parent;
  return place->key && !place->parent && strncmp(layer->origin, "--", 2) == 0 &&
         strcmp(layer->origin + 2, place->key) == 0;
}

int abx__layer_fail(abx__layer *layer, const abx__place *place, const json_t *value,
                    abx__error *error, const char *format, ...) {
  char message[sizeof error->text];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  abx__buf where = {0};
  abx__escape(&where, layer->origin, strlen(layer->origin));
  int line = abx__layer_line(layer, place, value);
  if (line) abx__buf_printf(&where, ":%d", line);
  if (place && !is_named_by_option(layer, place)) {
    abx__buf_text(&where, ": ");
    add_place(&where, place);
  }
  abx__fail(error, ABX_EPOLICY, "%s: %s", where.len ? (char *)where.data : "policy", message);
  abx__buf_free(&where);
  return ABX_EPOLICY;
}
