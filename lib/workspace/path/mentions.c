/* Collects paths for a message to the user. */
#include "workspace/path/mentions.h"

#include "core/text.h"

enum { MENTIONS_SHOWN = 6, PER_LINE = 12 };

void abx__mention(abx__mentions *mentions, const char *path) {
  if (mentions->count++ >= MENTIONS_SHOWN && !mentions->in_full) return;
  char shown[160];
  const char *separator = mentions->count % PER_LINE == 1 ? "\n" : ", ";
  abx__buf_printf(&mentions->text, "%s%s", mentions->count > 1 ? separator : "",
                  abx__escape_into(shown, sizeof shown, path, strlen(path)));
}

const char *abx__mentions_text(abx__mentions *mentions) {
  if (mentions->count > MENTIONS_SHOWN && !mentions->in_full)
    abx__buf_printf(&mentions->text, " and %zu more", mentions->count - MENTIONS_SHOWN);
  return mentions->text.data ? (const char *)mentions->text.data : "";
}
