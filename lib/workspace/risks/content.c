/* Finds risks that a file's name alone does not show. */
#include <stdio.h>
#include <strings.h>

#include "core/text.h"
#include "workspace/credentials/credentials.h"
#include "workspace/diff/merge.h"
#include "workspace/file/beneath.h"
#include "workspace/risks/risks.h"

enum {
  MAX_PLACEHOLDER = 512,
  MAX_SCRIPTS = 64,
  MAX_SCRIPTS_SIZE = 64 << 10,
  MAX_ATTRIBUTES_SIZE = 256 << 10
};

static bool is_named(const char *path, const char *name) {
  return !strcasecmp(abx__last_name(path), name);
}

/* What the host has run under this name so far. A renamed file is new to it. */
static abx__content earlier(const abx__file *file) {
  return file->old_path || file->before.mode == ABX__MODE_LINK ? (abx__content){0} : file->before;
}

/* ---- package.json ---------------------------------------------------------------------------- */

static const char *const install_scripts[] = {
    "preinstall",   "install",         "postinstall",   "prepublish",
    "preprepare",   "prepare",         "postprepare",   "prepack",
    "postpack",     "predependencies", "dependencies",  "postdependencies",
    "preuninstall", "uninstall",       "postuninstall", "pnpm:devPreinstall",
};
static const char *const hook_keys[] = {"husky", "simple-git-hooks", "gitHooks", "lint-staged",
                                        "pre-commit"};

static json_t *parse_package(const abx__buf *text) {
  size_t mark = abx__bom_length(text->data, text->len);
  if (text->len == mark) return json_object();
  return json_loadb((const char *)text->data + mark, text->len - mark, JSON_DECODE_INT_AS_REAL,
                    NULL);
}

static bool has_word(const char *command, const char *word) {
  size_t len = strlen(word);
  for (const char *at = command; len && (at = strstr(at, word)); at++)
    if ((at == command || strchr(" \t\"'", at[-1])) && strchr(" \t\"';&|)", at[len])) return true;
  return false;
}

static bool starts_script(const char *command, const char *name) {
  size_t prefix = abx__starts_with(name, "pre") ? 3 : abx__starts_with(name, "post") ? 4 : 0;
  return has_word(command, name) || (prefix && has_word(command, name + prefix));
}

/* The scripts that installing runs: the fixed ones, and those that they start by name. */
static size_t reachable_scripts(json_t *scripts, const char *names[MAX_SCRIPTS]) {
  size_t count = 0;
  for (size_t i = 0; i < ABX__COUNT(install_scripts); i++)
    if (json_object_get(scripts, install_scripts[i])) names[count++] = install_scripts[i];
  for (size_t i = 0; i < count; i++) {
    const char *command = abx__json_string(scripts, names[i]), *name;
    json_t *value;
    json_object_foreach(scripts, name, value) {
      bool known = false;
      for (size_t j = 0; j < count; j++) known |= !strcmp(names[j], name);
      if (!known && command && count < MAX_SCRIPTS && starts_script(command, name))
        names[count++] = name;
    }
  }
  return count;
}

void abx__install_commands(const abx__buf *package, abx__buf *out) {
  json_t *parsed = parse_package(package), *scripts = json_object_get(parsed, "scripts");
  const char *names[MAX_SCRIPTS];
  for (size_t i = 0, count = reachable_scripts(scripts, names); i < count; i++) {
    const char *command = abx__json_string(scripts, names[i]);
    if (command) abx__buf_printf(out, "%s\n", command);
  }
  json_decref(parsed);
}

static bool is_new_value(const json_t *old, const json_t *new, const char *key) {
  json_t *value = json_object_get(new, key);
  return value && !json_equal(value, json_object_get(old, key));
}

static int compare_packages(abx__file *file, json_t *old, json_t *new, abx__error *error) {
  json_t *scripts = json_object_get(new, "scripts");
  const char *names[MAX_SCRIPTS];
  /* The search takes time in the square of their size. */
  bool too_large = json_dumpb(scripts, NULL, 0, JSON_COMPACT) > MAX_SCRIPTS_SIZE;
  size_t count = too_large ? MAX_SCRIPTS : reachable_scripts(scripts, names);
  if (!new || count == MAX_SCRIPTS)
    return abx__file_add_risk(file, "its install scripts cannot be checked", error);

  char reason[400];
  for (size_t i = 0; i < count; i++) {
    if (!is_new_value(json_object_get(old, "scripts"), scripts, names[i])) continue;
    snprintf(reason, sizeof reason, "changes the script \"%s\", which runs on install",
             ABX__SHOWN(names[i]));
    ABX__TRY(abx__file_add_risk(file, reason, error));
  }
  for (size_t i = 0; i < ABX__COUNT(hook_keys); i++)
    if (is_new_value(old, new, hook_keys[i]))
      ABX__TRY(abx__file_add_risk(file, "changes commands that git hooks run", error));
  return 0;
}

static int package_risks(abx__file *file, abx__error *error) {
  abx__content before = earlier(file);
  abx__buf old_text = {0}, new_text = {0};
  int rc = abx__content_head(&before, ABX__TEXT_MAX, &old_text, error);
  if (rc == 0) rc = abx__content_head(&file->after, ABX__TEXT_MAX, &new_text, error);
  if (rc == 0) {
    bool readable = file->after.size <= ABX__TEXT_MAX && file->after.mode != ABX__MODE_LINK;
    json_t *old = parse_package(&old_text), *new = readable ? parse_package(&new_text) : NULL;
    rc = compare_packages(file, old, new, error);
    json_decref(old);
    json_decref(new);
  }
  abx__buf_free(&old_text);
  abx__buf_free(&new_text);
  return rc;
}

/* ---- .gitattributes -------------------------------------------------------------------------- */

static bool names_driver(const uint8_t *line, size_t len) {
  static const char *const marks[] = {"filter=", "diff=", "merge="};
  for (size_t i = 0; i < ABX__COUNT(marks); i++)
    if (memmem(line, len, marks[i], strlen(marks[i]))) return true;
  return false;
}

static bool unsets_filter(const uint8_t *line, size_t len) {
  return memmem(line, len, "-filter", strlen("-filter")) ||
         memmem(line, len, "!filter", strlen("!filter"));
}

/* Taking a file out of Git LFS gives nothing away. */
static bool sets_filter(const uint8_t *line, size_t len) {
  return memmem(line, len, "filter=", strlen("filter=")) &&
         !memmem(line, len, "filter=lfs", strlen("filter=lfs"));
}

/* Both texts start and end with a line break. */
static bool adds_line(const abx__buf *old, const abx__buf *new,
                      bool (*counts)(const uint8_t *line, size_t len)) {
  const uint8_t *last = new->data + new->len - 1;
  for (const uint8_t *line = new->data, *end; line < last; line = end) {
    end = memchr(line + 1, '\n', (size_t)(last - line));
    size_t len = (size_t)(end - line) + 1;
    if (line[1] != '#' && counts(line, len) && !memmem(old->data, old->len, line, len)) return true;
  }
  return false;
}

static int attribute_risks(abx__file *file, abx__error *error) {
  const abx__content sides[] = {earlier(file), file->after};
  abx__buf texts[2] = {0};
  int rc = 0;
  for (size_t i = 0; rc == 0 && i < 2; i++) {
    abx__buf_u8(&texts[i], '\n');
    rc = abx__content_head(&sides[i], MAX_ATTRIBUTES_SIZE, &texts[i], error);
    abx__buf_u8(&texts[i], '\n');
    if (texts[i].bad) rc = abx__fail_memory(error);
  }
  if (rc == 0 && (file->after.size > MAX_ATTRIBUTES_SIZE || file->after.mode == ABX__MODE_LINK ||
                  adds_line(&texts[0], &texts[1], names_driver)))
    rc = abx__file_add_risk(file, "makes git run a filter, diff or merge program", error);
  else if (rc == 0 && (adds_line(&texts[0], &texts[1], unsets_filter) ||
                       adds_line(&texts[1], &texts[0], sets_filter)))
    rc = abx__file_add_risk(file, "lets git commit files without their filter", error);
  abx__buf_free(&texts[0]);
  abx__buf_free(&texts[1]);
  return rc;
}

/* ---- Credentials and placeholders ------------------------------------------------------------ */

static int credential_risks(abx__file *file, abx__error *error) {
  abx__credential kind = abx__credential_by_name(file->path);
  bool found = kind == ABX__CREDENTIAL_YES;
  if (kind == ABX__CREDENTIAL_IF_KEY) {
    abx__buf head = {0};
    int rc = abx__content_head(&file->after, ABX__CREDENTIAL_SNIFF_SIZE, &head, error);
    found = rc == 0 && abx__holds_private_key(head.data, head.len);
    abx__buf_free(&head);
    ABX__TRY(rc);
  }
  return found ? abx__file_add_risk(file, "a new file that looks like credentials", error) : 0;
}

typedef struct scan {
  const json_t *placeholders;
  abx__file *file;
  abx__buf window; /* the end of the last piece, and then this one */
} scan;

static int scan_piece(void *user, const void *data, size_t len, abx__error *error) {
  scan *state = user;
  abx__buf *window = &state->window;
  /* No placeholder has a NUL, so one of them stands for a hole. */
  abx__buf_add(window, data ? data : "", data ? len : 1);
  if (window->bad) return abx__fail_memory(error);
  const char *name;
  json_t *placeholder;
  json_object_foreach((json_t *)state->placeholders, name, placeholder) {
    size_t size = json_string_length(placeholder);
    if (!size || !window->len ||
        !memmem(window->data, window->len, json_string_value(placeholder), size))
      continue;
    char reason[400];
    snprintf(reason, sizeof reason, "holds the placeholder for %s, which works only in the box",
             ABX__SHOWN(name));
    ABX__TRY(abx__file_add_risk(state->file, reason, error));
  }
  if (window->len > MAX_PLACEHOLDER) abx__buf_consume(window, window->len - MAX_PLACEHOLDER);
  return 0;
}

int abx__content_risks(const abx__risk_rules *rules, abx__file *file, abx__error *error) {
  if (is_named(file->path, ".gitattributes")) ABX__TRY(attribute_risks(file, error));
  if (!file->after.mode) return 0;
  if (is_named(file->path, "package.json")) ABX__TRY(package_risks(file, error));
  if (!earlier(file).mode) ABX__TRY(credential_risks(file, error));
  if (json_object_size(rules->placeholders) == 0) return 0;
  scan state = {.placeholders = rules->placeholders, .file = file};
  int rc = abx__content_stream_sparse(&file->after, scan_piece, &state, error);
  abx__buf_free(&state.window);
  return rc;
}

int abx__is_git_head(const abx__file *file, abx__error *error) {
  if (!file->after.mode || !is_named(file->path, "HEAD")) return 0;
  if (file->after.mode == ABX__MODE_LINK) return 1;
  abx__buf head = {0};
  int rc = abx__content_head(&file->after, 64, &head, error);
  const char *text = (const char *)head.data;
  if (rc == 0) rc = abx__starts_with(text, "ref:") || strspn(text, "0123456789abcdefABCDEF") >= 40;
  abx__buf_free(&head);
  return rc;
}
