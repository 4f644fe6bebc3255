/* Parses files of attributes, as gitattributes(5) has them. */
#include "core/glob.h"
#include "core/text.h"
#include "workspace/file/beneath.h"
#include "workspace/git/attributes.h"

enum { MAX_MACRO_DEPTH = 8 };

static const char blanks[] = " \t\r";

/* `at` is an opening quote. Returns what follows the closing one, or NULL. */
static const char *unquote(const char *at, char *out) {
  static const char letters[] = "abfnrtv\\\"", meanings[] = "\a\b\f\n\r\t\v\\\"";
  for (at++; *at != '"'; out++) {
    const char *letter = *at == '\\' && at[1] ? strchr(letters, at[1]) : NULL;
    if (letter) {
      *out = meanings[letter - letters];
      at += 2;
    } else if (*at == '\\' && strspn(at + 1, "01234567") >= 3 && at[1] <= '3') {
      *out = (char)((at[1] - '0') << 6 | (at[2] - '0') << 3 | (at[3] - '0'));
      at += 4;
    } else if (*at && *at != '\\') {
      *out = *at++;
    } else {
      return NULL;
    }
  }
  *out = '\0';
  return at + 1;
}

static bool parse_line(const char *at, abx__attribute_line *line) {
  static const char macro[] = "[attr]";
  at += strspn(at, blanks);
  if (!*at || *at == '#') return false;
  const char *rest = *at == '"' ? unquote(at, line->pattern) : NULL;
  if (!rest) {
    rest = at + strcspn(at, blanks);
    *(char *)mempcpy(line->pattern, at, (size_t)(rest - at)) = '\0';
  }
  memcpy(line->states, rest, strlen(rest) + 1);
  line->is_macro = abx__starts_with(line->pattern, macro) && strlen(line->pattern) > strlen(macro);
  if (line->is_macro)
    memmove(line->pattern, line->pattern + strlen(macro),
            strlen(line->pattern + strlen(macro)) + 1);
  return *line->pattern && *line->pattern != '!';
}

bool abx__attributes_next(abx__cur *text, abx__attribute_line *line) {
  char copy[ABX__MAX_ATTRIBUTE_LINE];
  abx__cur_take(text, abx__bom_length(text->at, text->left));
  while (text->left) {
    const uint8_t *start = text->at, *end = memchr(start, '\n', text->left);
    size_t len = end ? (size_t)(end - start) : text->left;
    abx__cur_take(text, len + (end != NULL));
    if (len >= sizeof copy) continue;
    *(char *)mempcpy(copy, start, len) = '\0';
    if (parse_line(copy, line)) return true;
  }
  return false;
}

/* The filter that a line's last word on the matter names, "" for none, or NULL if it has no such
 * word. It cuts `states` into words. */
static const char *filter_in(char *states, const json_t *macros) {
  const char *filter = NULL;
  char *rest;
  for (char *word = strtok_r(states, blanks, &rest); word; word = strtok_r(NULL, blanks, &rest)) {
    if (abx__starts_with(word, "filter="))
      filter = word + strlen("filter=");
    else if (strcmp(word + (*word == '-' || *word == '!'), "filter") == 0)
      filter = "";
    else if (json_object_get(macros, word))
      filter = abx__json_string(macros, word);
  }
  return filter;
}

/* Each pass lets macros use those that the pass before has resolved. */
json_t *abx__attributes_macros(const abx__buf *texts, size_t count) {
  json_t *macros = json_object();
  for (int pass = 0; macros && pass < MAX_MACRO_DEPTH; pass++) {
    abx__attribute_line line;
    json_t *next = json_object();
    bool failed = !next;
    for (size_t i = 0; i < count; i++) {
      for (abx__cur text = abx__cur_of(texts[i].data, texts[i].len);
           abx__attributes_next(&text, &line);) {
        if (!line.is_macro) continue;
        const char *filter = filter_in(line.states, macros);
        if (filter)
          failed |= json_object_set_new_nocheck(next, line.pattern, abx__json_text(filter)) < 0;
        else
          json_object_del(next, line.pattern);
      }
    }
    bool settled = json_equal(next, macros);
    json_decref(macros);
    if (failed) json_decref(next);
    macros = failed ? NULL : next;
    if (settled) break;
  }
  return macros;
}

json_t *abx__attributes_rules(abx__cur text, const json_t *macros) {
  abx__attribute_line line;
  json_t *rules = json_array();
  while (rules && abx__attributes_next(&text, &line)) {
    const char *filter = line.is_macro ? NULL : filter_in(line.states, macros);
    if (filter && json_array_append_new(rules, json_pack("[oo]", abx__json_text(line.pattern),
                                                         abx__json_text(filter))) < 0) {
      json_decref(rules);
      return NULL;
    }
  }
  return rules;
}

const char *abx__attributes_match(const json_t *rules, const char *name, bool any_case) {
  for (size_t i = json_array_size(rules); i--;) {
    const json_t *rule = json_array_get(rules, i);
    const char *pattern = json_string_value(json_array_get(rule, 0));
    const char *text = strchr(pattern, '/') ? name : abx__last_name(name);
    if (abx__glob_match(pattern + (*pattern == '/'), text, strlen(text),
                        any_case ? ABX__GLOB_ANY_CASE : 0))
      return json_string_value(json_array_get(rule, 1));
  }
  return NULL;
}
