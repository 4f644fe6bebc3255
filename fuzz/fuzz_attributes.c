/* Fuzzes the parser of git attributes. The input is a .gitattributes from a guest's commit.
 * Whatever it says, a last line about a file decides that file's filter. */
#include <stdlib.h>

#include "workspace/git/attributes.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  abx__buf text = {0};
  abx__buf_add(&text, data, len);
  abx__buf_text(&text, "\n/last filter=mine\n");
  json_t *macros = abx__attributes_macros(&text, 1);
  json_t *rules = abx__attributes_rules(abx__cur_of(text.data, text.len), macros);
  abx__attributes_match(rules, "some/folder/file.txt", len % 2);
  const char *filter = abx__attributes_match(rules, "last", false);
  if (!filter || strcmp(filter, "mine") != 0) abort();
  json_decref(rules);
  json_decref(macros);
  abx__buf_free(&text);
  return 0;
}
