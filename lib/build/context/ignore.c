/* Matches paths against .dockerignore. Unlike .gitignore, each pattern starts at the top of the
 * context, and an exception reaches into a folder that is left out. */
#include <stdlib.h>

#include "build/context/context.h"
#include "core/glob.h"
#include "core/text.h"

#define BLANKS " \t\r\v\f"

/* A pattern is stored after a "!" if it is an exception, else after a "/". */
static int add_pattern(json_t *patterns, char *line) {
  char clean[PATH_MAX];
  if (line[0] == '#') return 0;
  line += strspn(line, BLANKS);
  bool is_exception = line[0] == '!';
  line += is_exception;
  line += strspn(line, BLANKS);
  for (size_t len = strlen(line); len && strchr(BLANKS, line[len - 1]);) line[--len] = 0;
  if (abx__context_join(clean, "/", line, NULL) < 0 || !clean[1]) return 0;
  bool is_suffix = abx__starts_with(clean, "/**") && clean[3] && clean[3] != '/';
  char *text = abx__format("%c%s%s", is_exception ? '!' : '/', is_suffix ? "**/" : "", clean + 1);
  int rc = text ? json_array_append_new(patterns, abx__json_text(text)) : -1;
  free(text);
  return rc;
}

json_t *abx__dockerignore_read(const char *text) {
  char *copy = strdup(text + abx__bom_length(text, strlen(text))), *rest = copy;
  json_t *patterns = copy ? json_array() : NULL;
  for (char *line; patterns && (line = strsep(&rest, "\r\n"));) {
    if (add_pattern(patterns, line) == 0) continue;
    json_decref(patterns);
    patterns = NULL;
  }
  free(copy);
  return patterns;
}

bool abx__dockerignore_hides(const json_t *patterns, const char *path) {
  for (size_t i = json_array_size(patterns); i-- > 0;) {
    const char *pattern = json_string_value(json_array_get(patterns, i));
    if (abx__glob_match(pattern + 1, path, strlen(path), ABX__GLOB_DOCKER | ABX__GLOB_BENEATH))
      return pattern[0] != '!';
  }
  return false;
}

bool abx__dockerignore_may_except(const json_t *patterns, const char *folder) {
  size_t len = strlen(folder);
  for (size_t i = 0; i < json_array_size(patterns); i++) {
    const char *pattern = json_string_value(json_array_get(patterns, i));
    if (*pattern++ != '!' || (!strchr(pattern, '/') && !strstr(pattern, "**"))) continue;
    size_t plain = strcspn(pattern, "*?[\\");
    if (strncmp(pattern, folder, ABX__MIN(plain, len)) == 0 &&
        (plain > len ? pattern[len] == '/' : pattern[plain] != 0))
      return true;
  }
  return false;
}
