/* Parses a Dockerfile. Lines become instructions as in BuildKit: directives first, then
 * continuations are joined with comments and empty lines left out, and here-documents are taken
 * from the lines that follow. */
#include "build/dockerfile.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "core/text.h"

#define BLANKS " \t\v\f\r"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

enum { EXEC_FORM = 1, HEREDOCS = 2 };

static const struct instruction {
  const char *name, *flags;
  size_t least_words;
  int forms;
  const char *usage;
} instructions[] = {
    {"ADD", " chown chmod link exclude checksum keep-git-dir unpack ", 2, EXEC_FORM | HEREDOCS,
     "SOURCE... DESTINATION"},
    {"ARG", "", 1, 0, "NAME[=DEFAULT]"},
    {"CMD", "", 0, EXEC_FORM, "a command"},
    {"COPY", " from chown chmod link exclude parents ", 2, EXEC_FORM | HEREDOCS,
     "SOURCE... DESTINATION"},
    {"ENTRYPOINT", "", 0, EXEC_FORM, "a command"},
    {"ENV", "", 1, 0, "NAME=VALUE..."},
    {"EXPOSE", "", 1, 0, "PORT[/PROTOCOL]..."},
    {"FROM", " platform ", 1, 0, "IMAGE [AS NAME]"},
    {"HEALTHCHECK", " interval timeout start-period start-interval retries ", 1, 0,
     "NONE, or CMD and a command"},
    {"LABEL", "", 1, 0, "NAME=VALUE..."},
    {"MAINTAINER", "", 1, 0, "a name"},
    {"ONBUILD", "", 1, HEREDOCS, "an instruction"},
    {"RUN", " mount network security ", 1, EXEC_FORM | HEREDOCS, "a command"},
    {"SHELL", "", 1, EXEC_FORM, "a JSON list, such as [\"/bin/bash\", \"-c\"]"},
    {"STOPSIGNAL", "", 1, 0, "one signal"},
    {"USER", "", 1, 0, "one USER[:GROUP]"},
    {"VOLUME", "", 1, EXEC_FORM, "PATH..."},
    {"WORKDIR", "", 1, 0, "a path"},
};

typedef struct reader {
  char *rest; /* NULL at the end */
  int line, step_line;
  char escape;
  bool in_stage;
  json_t *steps;
  abx__error *error;
} reader;

static char *skip_blanks(const char *text) { return (char *)text + strspn(text, BLANKS); }

static size_t trimmed_length(const char *text) {
  size_t len = strlen(text);
  while (len && strchr(BLANKS, text[len - 1])) len--;
  return len;
}

static char *next_line(reader *self) {
  char *line = strsep(&self->rest, "\n");
  if (!line) return NULL;
  size_t len = strlen(line);
  if (len && line[len - 1] == '\r') line[len - 1] = 0;
  self->line++;
  return line;
}

/* The directives end at the first line that is not a directive. */
static int read_directives(reader *self) {
  while (self->rest && *skip_blanks(self->rest) == '#') {
    const char *key = skip_blanks(skip_blanks(self->rest) + 1);
    size_t len = strspn(key, LETTERS);
    const char *equals = skip_blanks(key + len);
    bool is_escape = len == 6 && strncasecmp(key, "escape", len) == 0;
    bool is_other = (len == 6 && strncasecmp(key, "syntax", len) == 0) ||
                    (len == 5 && strncasecmp(key, "check", len) == 0);
    if (*equals != '=' || !(is_escape || is_other)) break;
    next_line(self);
    if (!is_escape) continue;
    const char *value = skip_blanks(equals + 1);
    self->step_line = self->line;
    if (trimmed_length(value) != 1 || !strchr("\\`", *value))
      return abx__fail(self->error, ABX_EINVAL, "the escape character must be \\ or `");
    self->escape = *value;
  }
  return 0;
}

/* Leaves `out` empty at the end of the file. */
static void join_lines(reader *self, abx__buf *out) {
  for (char *line; (line = next_line(self));) {
    char *start = skip_blanks(line);
    if (!*start || *start == '#') continue;
    if (!out->len) line = start, self->step_line = self->line;
    size_t len = trimmed_length(line);
    bool goes_on = line[len - 1] == self->escape && (len < 2 || line[len - 2] != self->escape);
    abx__buf_add(out, line, len - goes_on);
    if (!goes_on) return;
  }
}

static int find_instruction(const char *word, const struct instruction **out, abx__error *error) {
  const char *names[ABX__COUNT(instructions)];
  char upper[32] = "";
  for (size_t i = 0; word[i] && i < sizeof upper - 1; i++)
    upper[i] = (char)(word[i] >= 'a' && word[i] <= 'z' ? word[i] - 32 : word[i]);
  for (size_t i = 0; i < ABX__COUNT(instructions); i++) {
    *out = &instructions[i];
    if (strcmp(upper, names[i] = instructions[i].name) == 0) return 0;
  }
  const char *nearest = abx__nearest(upper, names, ABX__COUNT(names));
  return abx__fail(error, ABX_EINVAL, "unknown instruction '%s'%s%s%s", ABX__SHOWN(word),
                   nearest ? "; did you mean " : "; is a \\ missing on the line before",
                   nearest ? nearest : "", "?");
}

bool abx__dockerfile_truth(const char *text, bool *out) {
  *out = strcasecmp(text, "true") == 0 || strcmp(text, "1") == 0;
  return *out || strcasecmp(text, "false") == 0 || strcmp(text, "0") == 0;
}

static int add_flag(const struct instruction *kind, const char *word, json_t *flags,
                    abx__error *error) {
  char name[32], spaced[36];
  int len = (int)strcspn(word, "=");
  snprintf(name, sizeof name, "%.*s", len, word);
  snprintf(spaced, sizeof spaced, " %s ", name);
  if (strchr(name, ' ') || !strstr(kind->flags, spaced))
    return abx__fail(error, ABX_ENOTSUP, "%s --%s is not supported; %s%s", kind->name,
                     ABX__SHOWN(name), kind->flags[0] ? "its flags are:" : "it takes no flags",
                     kind->flags);
  if (!word[len] && !strstr(" link parents keep-git-dir unpack ", spaced))
    return abx__fail(error, ABX_EINVAL, "--%s needs a value, as in --%s=VALUE", name, name);
  if (!json_object_get(flags, name))
    json_object_set_new(flags, name, json_array());
  else if (!strstr(" mount exclude ", spaced))
    return abx__fail(error, ABX_EINVAL, "--%s is given twice", name);
  json_t *value = abx__json_text(word[len] ? word + len + 1 : "true");
  return json_array_append_new(json_object_get(flags, name), value) ? abx__fail_memory(error) : 0;
}

/* Removes the flags from the front of `*text`. */
static int read_flags(reader *self, const struct instruction *kind, char **text, json_t *flags) {
  json_t *words = abx__dockerfile_split(*text, self->escape);
  int rc = words && flags ? 0 : abx__fail_memory(self->error);
  const char *word;
  for (size_t i = 0; rc == 0 && (word = abx__word_at(words, i)) && abx__starts_with(word, "--");
       i++) {
    *text = skip_blanks(*text + strlen(word));
    if (!word[2]) break;
    rc = add_flag(kind, word + 2, flags, self->error);
  }
  json_decref(words);
  return rc;
}

/* Anything but a list of strings is a command for the shell, such as `[ -f x ] && y`. */
static json_t *exec_form(const char *text) {
  json_t *list = text[0] == '[' ? json_loads(text, 0, NULL) : NULL;
  for (size_t i = 0; i < json_array_size(list); i++) {
    if (abx__word_at(list, i)) continue;
    json_decref(list);
    return NULL;
  }
  return list;
}

static int read_heredoc(reader *self, const char *word, bool strips_tabs, json_t *heredocs) {
  abx__buf name = {0}, content = {0};
  for (const char *at = word; *at; at++)
    if (!strchr("'\"\\", *at)) abx__buf_u8(&name, (uint8_t)*at);
  const char *line = NULL;
  while (name.len && !name.bad && (line = next_line(self))) {
    if (strips_tabs) line += strspn(line, "\t");
    if (strcmp(line, (char *)name.data) == 0) break;
    abx__buf_printf(&content, "%s\n", line);
  }
  int rc = line ? 0
                : abx__fail(self->error, ABX_EINVAL, "no line ends the here-document %s",
                            ABX__SHOWN(word));
  if (rc == 0 &&
      (content.bad ||
       json_array_append_new(
           heredocs, json_pack("{so so sb}", "name", abx__json_bytes(name.data, name.len),
                               "content", abx__json_text(content.len ? (char *)content.data : ""),
                               "expand", name.len == strlen(word)))))
    rc = abx__fail_memory(self->error);
  abx__buf_free(&name);
  abx__buf_free(&content);
  return rc;
}

static int read_heredocs(reader *self, const json_t *words, json_t *heredocs) {
  const char *word;
  for (size_t i = 0; (word = abx__word_at(words, i)); i++) {
    word += strspn(word, "0123456789");
    if (!abx__starts_with(word, "<<")) continue;
    bool strips_tabs = word[2] == '-';
    word += 2 + strips_tabs;
    if (!*word) word = abx__word_at(words, i + 1);
    /* Not `<<<`, nor the shift in $((1 << 2)). */
    if (word && strchr(LETTERS "_'\"\\!.", *word) && !strpbrk(word, "<)"))
      ABX__TRY(read_heredoc(self, word, strips_tabs, heredocs));
  }
  return 0;
}

static bool has_right_shape(const struct instruction *kind, const json_t *words, bool exec) {
  size_t count = json_array_size(words);
  const char *first = abx__word_at(words, 0);
  if (count < kind->least_words) return false;
  if (strcmp(kind->name, "FROM") == 0)
    return count == 1 || (count == 3 && strcasecmp(abx__word_at(words, 1), "as") == 0);
  if (strcmp(kind->name, "SHELL") == 0) return exec;
  if (strcmp(kind->name, "USER") == 0 || strcmp(kind->name, "STOPSIGNAL") == 0) return count == 1;
  if (strcmp(kind->name, "HEALTHCHECK") == 0)
    return strcasecmp(first, count == 1 ? "none" : "cmd") == 0;
  if (strcmp(kind->name, "ONBUILD") == 0)
    return strcasecmp(first, "from") != 0 && strcasecmp(first, "onbuild") != 0;
  if (strcmp(kind->name, "ENV") != 0 && strcmp(kind->name, "LABEL") != 0) return true;
  if (!strchr(first, '=')) return count > 1;
  for (size_t i = 0; i < count; i++)
    if (!strchr(abx__word_at(words, i), '=') || abx__word_at(words, i)[0] == '=') return false;
  return true;
}

static int read_step(reader *self, char *text) {
  abx__error *error = self->error;
  const struct instruction *kind;
  text[trimmed_length(text)] = 0;
  json_t *step = json_pack("{si so s{} s[]}", "line", self->step_line, "source",
                           abx__json_text(text), "flags", "heredocs");
  if (json_array_append_new(self->steps, step) < 0) return abx__fail_memory(error);
  ABX__TRY(find_instruction(strsep(&text, BLANKS), &kind, error));
  self->in_stage |= strcmp(kind->name, "FROM") == 0;
  if (!self->in_stage && strcmp(kind->name, "ARG") != 0)
    return abx__fail(error, ABX_EINVAL, "%s comes before any FROM; only ARG may", kind->name);
  text = skip_blanks(text ? text : "");
  ABX__TRY(read_flags(self, kind, &text, json_object_get(step, "flags")));

  json_t *words = kind->forms & EXEC_FORM ? exec_form(text) : NULL;
  bool exec = words != NULL;
  if (!exec) words = abx__dockerfile_split(text, self->escape);
  if (json_object_update_new(step, json_pack("{ss so so sb}", "name", kind->name, "text",
                                             abx__json_text(text), "words", words, "exec", exec)))
    return abx__fail_memory(error);
  if (!has_right_shape(kind, words, exec))
    return abx__fail(error, ABX_EINVAL, "%s needs %s", kind->name, kind->usage);
  if (exec || !(kind->forms & HEREDOCS)) return 0;
  return read_heredocs(self, words, json_object_get(step, "heredocs"));
}

static int read_steps(reader *self) {
  abx__buf line = {0};
  int rc = read_directives(self);
  while (rc == 0 && self->rest) {
    abx__buf_clear(&line);
    join_lines(self, &line);
    if (line.bad)
      rc = abx__fail_memory(self->error);
    else if (line.len && json_array_size(self->steps) == ABX__MAX_INSTRUCTIONS)
      rc = abx__fail(self->error, ABX_ELIMIT, "a Dockerfile has at most %d instructions",
                     ABX__MAX_INSTRUCTIONS);
    else if (line.len)
      rc = read_step(self, (char *)line.data);
  }
  abx__buf_free(&line);
  if (rc == 0 && !self->in_stage) return abx__fail(self->error, ABX_EINVAL, "there is no FROM");
  return rc;
}

int abx__dockerfile_read(const char *name, const void *text, size_t len, json_t **out,
                         abx__error *error) {
  abx__error why;
  reader self = {.escape = '\\', .step_line = 1, .steps = json_array(), .error = &why};
  const char *start = len ? text : "", *nul = memchr(start, 0, len);
  char *copy = self.rest = strndup(start, len);
  int rc = copy && self.steps ? 0 : abx__fail_memory(&why);
  for (const char *at = start; nul && at < nul; at++) self.step_line += *at == '\n';
  if (nul) rc = abx__fail(&why, ABX_EINVAL, "this is not plain text; save the file as UTF-8");
  if (len && memchr(start, '\r', len - 1) && !memchr(start, '\n', len))
    rc = abx__fail(&why, ABX_EINVAL, "lines end in a lone CR; save the file with LF or CRLF");
  if (len > ABX__MAX_DOCKERFILE)
    rc = abx__fail(&why, ABX_ELIMIT, "a Dockerfile is at most %s",
                   ABX__SIZE_TEXT(ABX__MAX_DOCKERFILE));
  if (rc == 0) self.rest += abx__bom_length(copy, strlen(copy));
  if (rc == 0) rc = read_steps(&self);
  *out = rc < 0 ? NULL : json_pack("{si sO}", "escape", self.escape, "steps", self.steps);
  if (rc == 0 && !*out) rc = abx__fail_memory(&why);
  json_decref(self.steps);
  free(copy);
  return rc < 0 ? abx__fail(error, rc, "%s:%d: %s", ABX__SHOWN(name), self.step_line, why.text) : 0;
}
