/* Fuzzes the readers of a Dockerfile and of .dockerignore. An error has a line of the file; a
 * byte-order mark and CRLF change nothing; a quoted expansion expands to itself; a joined path is
 * clean; a URL gives a file a plain name; and a search that skips an ignored folder loses nothing
 * that an exception brings back. */
#include <stdlib.h>

#include "build/context/context.h"
#include "build/dockerfile.h"
#include "build/remote_source.h"
#include "core/text.h"

static void check_word(const char *word, char escape) {
  json_t *variables = json_pack("{ss ss ss}", "A", "a.b/c d", "EMPTY", "", "Q", "$A'\"");
  abx__expansion how = {.variables = variables, .escape = escape};
  json_t *first = NULL, *second = NULL;
  if (abx__dockerfile_expand(&how, word, &first, NULL) == 0) {
    abx__buf quoted = {0};
    abx__buf_text(&quoted, "''");
    for (const char *at = json_string_value(first); *at; at++)
      abx__buf_printf(&quoted, "%c%c", escape, *at);
    if (abx__dockerfile_expand(&how, (char *)quoted.data, &second, NULL) < 0 ||
        !json_equal(first, second))
      abort();
    abx__buf_free(&quoted);
  }
  json_decref(first);
  json_decref(second);
  json_decref(variables);
}

static void check_windows_form(const char *text, const json_t *file) {
  if (strchr(text, '\r') || abx__starts_with(text, "\xef\xbb\xbf")) return;
  abx__buf windows = {0};
  json_t *same = NULL;
  abx__buf_text(&windows, "\xef\xbb\xbf");
  for (; *text; text++) abx__buf_printf(&windows, "%s%c", *text == '\n' ? "\r" : "", *text);
  if (windows.len <= ABX__MAX_DOCKERFILE &&
      (abx__dockerfile_read("", windows.data, windows.len, &same, NULL) < 0 ||
       !json_equal(file, same)))
    abort();
  json_decref(same);
  abx__buf_free(&windows);
}

static void check_dockerfile(const uint8_t *data, size_t len, const char *text) {
  abx__error error;
  json_t *file, *step;
  long lines = 1;
  for (size_t i = 0; i < len; i++) lines += data[i] == '\n';
  if (abx__dockerfile_read("", data, len, &file, &error) < 0) {
    long line = strtol(error.text + 1, NULL, 10);
    if (line < 1 || line > lines || strpbrk(error.text, "\033\r\n")) abort();
    return;
  }
  int64_t previous = 0;
  size_t i;
  json_array_foreach(json_object_get(file, "steps"), i, step) {
    int64_t line = abx__json_int(step, "line", 0);
    if (line <= previous || line > lines) abort();
    previous = line;
    check_word(abx__json_string(step, "text"), (char)abx__json_int(file, "escape", 0));
  }
  check_windows_form(text, file);
  json_decref(file);
}

static void check_url(const char *text) {
  abx__error error;
  json_t *source;
  if (!abx__is_remote_source(text)) return;
  if (abx__remote_source_read(text, NULL, &source, &error) < 0) {
    if (strpbrk(error.text, "\033\r\n")) abort();
    return;
  }
  const char *name = abx__json_string(source, "name"), *ref = abx__json_string(source, "ref");
  if (strpbrk(abx__json_string(source, "url"), " \r\n#")) abort();
  if (name ? !*name || strchr(name, '/') || strcmp(name, "..") == 0 : *ref == '-') abort();
  json_decref(source);
}

/* The last line serves as a path. */
static void check_ignore(char *text) {
  char path[PATH_MAX], folder[PATH_MAX];
  char *last = strrchr(text, '\n');
  if (!last || abx__context_join(path, "/", last + 1, NULL) < 0) return;
  *last = 0;
  if (strstr(path, "//") || strstr(path, "/../") || abx__ends_with(path, "/..")) abort();
  json_t *patterns = abx__dockerignore_read(text);
  memcpy(folder, path, strlen(path) + 1);
  *strrchr(folder, '/') = 0;
  if (folder[0] && abx__dockerignore_hides(patterns, folder + 1) &&
      !abx__dockerignore_may_except(patterns, folder + 1) &&
      !abx__dockerignore_hides(patterns, path + 1))
    abort();
  json_decref(patterns);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  char *text = strndup((const char *)data, len);
  check_dockerfile(data, len, text);
  check_url(text);
  check_ignore(text);
  free(text);
  return 0;
}
