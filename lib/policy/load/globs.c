/* Reads the globs that restrict: expands their braces, tidies their spelling and refuses the rest.
 */
#include "policy/load/globs.h"

#include <stdlib.h>

#include "core/ascii.h"
#include "core/text.h"

#define NOT_A_REGEX                                                                \
  "it is a glob, not a regular expression: * matches within a segment, ** across " \
  "them, and [.] [+] [$] or \\^ is that character"

enum { MAX_ALTERNATIVES = 256 };

typedef enum purpose { DENIED_PATH, EXCLUDED, RISKY } purpose;

/* Steps over one character, quoted character or class. */
static const char *next_item(const char *at) {
  const char *end = *at == '[' ? abx__glob_class_end(at) : NULL;
  return end ? end : at + (at[0] == '\\' && at[1] ? 2 : 1);
}

/* The comma or brace that ends the alternative which starts at `at`, or the end of the glob. */
static const char *alternative_end(const char *at) {
  for (size_t depth = 0; *at && (depth || !strchr(",}", *at)); at = next_item(at))
    depth = *at == '{' ? depth + 1 : depth - (*at == '}');
  return at;
}

/* As in a shell, braces with no comma are plain characters. */
static const char *find_alternatives(const char *glob) {
  for (const char *at = glob; *at; at = next_item(at))
    if (*at == '{' && *alternative_end(at + 1) == ',') return at;
  return NULL;
}

const char *abx__granting_glob_problem(const char *glob) {
  const char *at = glob;
  while (*at && *at != '[') at = next_item(at);
  if (!*at && !find_alternatives(glob)) return NULL;
  return "classes and braces are only for what restricts; list each path, or put a backslash "
         "before a [ or { that is part of the path";
}

static const char *class_problem(const char *at) {
  const char *end = abx__glob_class_end(at);
  if (!end) return "a class is like [a-z] or [[:digit:]]; write \\[ for a bracket itself";
  for (const char *c = at + 1; c < end - 1; c++) {
    if ((uint8_t)*c >= 0x80 || *c == '/')
      return "a class holds only ASCII characters other than /; use braces, as in {one,other}";
    if (*c == '-' && c > at + 1 && c < end - 2 && c[1] != '\\' && c[-1] > c[1])
      return "a range starts with its lower end, as in [a-z]; write \\[ for a bracket itself";
  }
  return NULL;
}

static const char *spelling_problem(const char *glob) {
  const char *parenthesis = NULL, *problem;
  for (const char *at = glob; *at; at++)
    if ((uint8_t)*at < ' ' || *at == 0x7f)
      return "it has a control character; give each glob a string of its own, and separate "
             "folders with /";
  for (const char *at = glob; *at; at = next_item(at)) {
    if (*at == ' ' && (at == glob || !at[1]))
      return "it starts or ends with a blank; remove that, or put a backslash before it";
    if (*at == '\\' && (!at[1] || at[1] == '/' || abx__ascii_alnum(at[1])))
      return "a backslash only quotes a character such as *; separate folders with /";
    if (*at == '[' && (problem = class_problem(at))) return problem;
    if (abx__starts_with(at, "\\.") || (*at == '^' && at == glob) || (*at == '$' && !at[1]) ||
        (*at == '[' && *next_item(at) == '+'))
      return NOT_A_REGEX;
    if (*at == '(') parenthesis = at;
    if (*at == '|' && parenthesis) return "write alternatives in braces, as in {one,other}";
    if (*at == '(' && at > glob && at[-1] == '!')
      return "a glob has no !(...); name what is to be restricted";
    if (strchr(",;|", *at) && at[1 + strspn(at + 1, " ")] == '*' && at > glob && *glob != '/')
      return "it is several globs; give each a string of its own";
    if (*at == '{' && *alternative_end(at + 1) == '}' && abx__ascii_alnum(at[1]) &&
        memmem(at, (size_t)(alternative_end(at + 1) - at), "..", 2))
      return "braces take no range; list the alternatives, or use a class such as [1-9]";
  }
  return NULL;
}

static const char *url_path_problem(const char *glob) {
  if (*glob != '/' && !abx__starts_with(glob, "**"))
    return *glob == '!' ? "a deny rule has no exceptions; list the paths to deny, or use on_request"
                        : "a path starts with / and has no host, as in \"/repos/acme/**\"";
  for (const char *at = glob; *at; at = next_item(at)) {
    bool starts_query =
        *at == '?' &&
        (strchr(at, '=') || (!strchr(at, '/') && (at[1] == '*' || abx__ascii_letter(at[1]))));
    if (starts_query || abx__starts_with(at, "\\?"))
      return "paths are matched without the query; use r.query in on_request";
    if (*at == '#') return "a fragment is never sent; leave out the # and what follows it";
    if (abx__starts_with(at, "/.+") || strcmp(at, "/.*") == 0 || abx__starts_with(at, "/.*/"))
      return NOT_A_REGEX;
    if (*at == '{' || (*at == '/' && strchr(":<", at[1]) && at[1] && abx__ascii_letter(at[2])))
      return "for any segment write *, as in /users/*/keys; put a backslash before a {, : or < "
             "that is part of the path";
  }
  return NULL;
}

static const char *file_path_problem(const char *glob) {
  static const char capitals[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZ_{}";
  size_t first = strcspn(glob, "/");
  if (*glob == '$' && glob[first] && first > 1 && strspn(glob + 1, capitals) == first - 1)
    return "variables are not expanded; write the path from the top of the workspace";
  if (*glob == '~' && (!glob[1] || (glob[first] && abx__ascii_letter(glob[1]))))
    return "write the path from the top of the workspace, or start it with ~/";
  return NULL;
}

/* Without empty and "." segments, and with no final slash. False if it has "..". */
static bool tidy(const char *glob, abx__buf *out) {
  abx__buf_text(out, "");
  for (size_t len; *(glob += strspn(glob, "/")); glob += len) {
    len = strcspn(glob, "/");
    if (len == 2 && abx__starts_with(glob, "..")) return false;
    if (len > 1 || *glob != '.')
      abx__buf_printf(out, "%s%.*s", out->len ? "/" : "", (int)len, glob);
  }
  return true;
}

typedef struct expansion {
  abx__item item;
  purpose purpose;
  bool negated; /* an exception in `exclude` */
  size_t count;
  json_t *globs;
} expansion;

static bool refuse(const expansion *self, const char *problem) {
  abx__item_refuse(self->item, "\"%s\": %s", ABX__SHOWN(abx__item_text(self->item)), problem);
  return false;
}

static bool add(expansion *self, abx__buf *glob) {
  json_t *text = glob->bad ? NULL : abx__json_bytes(glob->data, glob->len);
  bool ok =
      text && (abx__json_contains(self->globs, text) || !json_array_append(self->globs, text));
  json_decref(text);
  abx__buf_free(glob);
  return ok;
}

/* Names such as "[id]" are common, so what looks like a class also stands for itself. */
static bool add_with_literal_brackets(expansion *self, abx__buf *glob) {
  abx__buf literal = {0};
  for (const char *at = glob->bad ? "" : (char *)glob->data; *at; at++) {
    if (*at == '[') abx__buf_text(&literal, "\\");
    if (*at == '\\' && at[1]) abx__buf_u8(&literal, (uint8_t)*at++);
    abx__buf_u8(&literal, (uint8_t)*at);
  }
  bool ok = add(self, glob) && (self->negated || add(self, &literal));
  abx__buf_free(&literal);
  return ok;
}

/* Git reads "**.pem" as "*.pem", which is not what its writer meant. */
static void write_file_glob(abx__buf *out, const char *glob) {
  for (const char *at = glob; *at; at++) {
    size_t stars = at == glob || at[-1] == '/' ? strspn(at, "*") : 0;
    if (stars > 1 && at[stars] && at[stars] != '/') {
      abx__buf_text(out, "**/");
      at += stars - 1;
    }
    abx__buf_u8(out, (uint8_t)*at);
  }
}

static bool names_git_folder(const char *glob) {
  if (abx__starts_with(glob, "**/")) glob += strlen("**/");
  return strcmp(glob, ".git") == 0 || abx__starts_with(glob, ".git/");
}

static bool add_tidied(expansion *self, const char *glob) {
  abx__buf tidied = {0}, out = {0};
  bool climbs = !tidy(glob, &tidied);
  const char *body = tidied.len ? (char *)tidied.data : "";
  bool folder = *body && (abx__ends_with(glob, "/") || abx__ends_with(glob, "/."));
  bool from_top = *glob == '/' || abx__starts_with(glob, "./");
  abx__buf_printf(&out, "%s%s", self->negated ? "!" : "", from_top ? "/" : "");
  if (self->purpose == RISKY && folder && !from_top && !strchr(body, '/'))
    abx__buf_text(&out, "**/");
  if (self->purpose == EXCLUDED && !self->negated)
    write_file_glob(&out, body);
  else
    abx__buf_text(&out, body);
  if (folder) abx__buf_text(&out, self->purpose == EXCLUDED ? "/" : "/**");
  bool ok = !tidied.bad;
  if (climbs)
    ok = refuse(self, "no path that is matched has \"..\"; write where it leads");
  else if (ok && !*body && self->purpose != DENIED_PATH)
    ok = refuse(self, "it names no file; for all of them write \"*\"");
  else if (self->purpose == EXCLUDED && !self->negated && names_git_folder(body))
    ok = refuse(
        self, "git's own folder cannot be excluded; to leave its history out, set history = false");
  ok = ok && add_with_literal_brackets(self, &out);
  abx__buf_free(&tidied);
  abx__buf_free(&out);
  return ok;
}

/* A deny rule meets a path both as it was sent and decoded, so its escapes are kept both ways. */
static bool add_decoded(expansion *self, const char *glob) {
  abx__buf decoded = {0};
  for (const char *at = glob; *at; at++) {
    uint8_t byte = (uint8_t)*at, escaped;
    if (*at == '%' && at[1] && at[2] && abx__unhex(&escaped, at + 1, 1) && escaped) {
      if (strchr("*?[\\", byte = escaped)) abx__buf_text(&decoded, "\\");
      at += 2;
    }
    abx__buf_u8(&decoded, byte);
  }
  bool ok = !decoded.bad && add_tidied(self, (char *)decoded.data);
  abx__buf_free(&decoded);
  return ok;
}

static bool expand(expansion *self, const char *glob) {
  const char *open = find_alternatives(glob);
  if (!open) {
    const char *problem = spelling_problem(glob);
    if (!problem)
      problem = self->purpose == DENIED_PATH ? url_path_problem(glob) : file_path_problem(glob);
    if (++self->count > MAX_ALTERNATIVES) problem = "its braces make over 256 globs";
    if (problem) return refuse(self, problem);
    return add_tidied(self, glob) && (self->purpose != DENIED_PATH || add_decoded(self, glob));
  }
  const char *close = open;
  while (*close && *close != '}') close = alternative_end(close + 1);
  if (!*close) return refuse(self, "a { is not closed; write \\{ for a brace itself");
  bool ok = true;
  for (const char *at = open, *end; ok && at < close; at = end) {
    end = alternative_end(++at);
    if (at < end && (*at == ' ' || end[-1] == ' '))
      return refuse(self, "remove the blanks round the commas, as in {one,other}");
    char *one = abx__format("%.*s%.*s%s", (int)(open - glob), glob, (int)(end - at), at, close + 1);
    ok = one && expand(self, one);
    free(one);
  }
  return ok;
}

/* The list of globs that one string stands for. */
static json_t *read_glob(abx__item item, purpose use) {
  const char *text = abx__item_text(item);
  if (!text) return abx__item_expect(item, "a path or a glob");
  if (!*text) return abx__item_refuse(item, "must not be empty");
  if (strlen(text) > ABX__MAX_GLOB) return abx__item_refuse(item, "is too long");
  expansion self = {item, use, use == EXCLUDED && *text == '!', 0, json_array()};
  bool ok = use == RISKY && *text == '!'
                ? refuse(&self, "risks have no exceptions; clear an entry with [GLOB] = false")
                : self.globs && expand(&self, text + self.negated);
  if (ok) return self.globs;
  json_decref(self.globs);
  return NULL;
}

static json_t *read_denied_path(abx__item item) { return read_glob(item, DENIED_PATH); }
static json_t *read_exclusion(abx__item item) { return read_glob(item, EXCLUDED); }

static json_t *read_joined(abx__item item, abx__reader *read) {
  json_t *lists = abx__read_list(item, read), *all = lists ? json_array() : NULL;
  for (size_t i = 0; all && i < json_array_size(lists); i++) {
    if (json_array_extend(all, json_array_get(lists, i)) == 0) continue;
    json_decref(all);
    all = NULL;
  }
  json_decref(lists);
  return all;
}

json_t *abx__read_denied_paths(abx__item item) { return read_joined(item, read_denied_path); }
json_t *abx__read_excluded(abx__item item) { return read_joined(item, read_exclusion); }

json_t *abx__read_glob_map(abx__item item, abx__reader *read) {
  json_t *given = abx__read_map(item, abx__read_word, read), *all = given ? json_object() : NULL;
  const char *name;
  json_t *value;
  json_object_foreach(given, name, value) {
    json_t *key = all ? json_string(name) : NULL;
    abx__item each = {item.reading, &(abx__place){item.place, name}, key};
    json_t *globs = key ? read_glob(each, RISKY) : NULL;
    bool ok = globs != NULL;
    for (size_t i = 0; ok && i < json_array_size(globs); i++)
      ok = json_object_set(all, json_string_value(json_array_get(globs, i)), value) == 0;
    json_decref(globs);
    json_decref(key);
    if (ok) continue;
    json_decref(all);
    all = NULL;
  }
  json_decref(given);
  return all;
}
