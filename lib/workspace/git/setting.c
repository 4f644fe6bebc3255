/* Writes one setting in the syntax of a git configuration file. */
#include "workspace/git/setting.h"

static void add_quoted(abx__buf *out, const char *text, size_t len) {
  abx__buf_text(out, "\"");
  for (size_t i = 0; i < len; i++) {
    if (text[i] == '"' || text[i] == '\\' || text[i] == '\n') abx__buf_text(out, "\\");
    abx__buf_u8(out, (uint8_t)(text[i] == '\n' ? 'n' : text[i]));
  }
  abx__buf_text(out, "\"");
}

void abx__git_add_setting(abx__buf *out, const char *key, const char *value) {
  const char *first = strchr(key, '.'), *last = strrchr(key, '.');
  abx__buf_printf(out, "[%.*s", (int)(first - key), key);
  if (last != first) {
    abx__buf_text(out, " ");
    add_quoted(out, first + 1, (size_t)(last - first - 1));
  }
  abx__buf_printf(out, "]\n\t%s = ", last + 1);
  add_quoted(out, value, strlen(value));
  abx__buf_text(out, "\n");
}
