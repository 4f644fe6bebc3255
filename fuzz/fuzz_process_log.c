/* Fuzzes the reader of the guest's process log, and the hiding of credentials. Each record is
 * marked as the guest's and reads back as JSON, and hiding changes bytes only into asterisks. */
#include <stdlib.h>

#include "box/exec/process_log.h"
#include "secrets/redact.h"

static void check_record(json_t *record) {
  abx__buf line = {0};
  abx__json_dump(&line, record, false);
  json_t *again = abx__json_parse(line.data, line.len, NULL);
  if (strcmp(abx__json_string_or_empty(again, "source"), "guest") != 0) abort();
  json_decref(again);
  json_decref(record);
  abx__buf_free(&line);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  if (!len) return 0;
  for (abx__cur entries = abx__cur_of(data, len); entries.left > 0 && !entries.bad;) {
    json_t *record = abx__process_record(&entries);
    if (record) check_record(record);
  }
  uint8_t *text = malloc(len);
  if (!text) return 0;
  abx__redact(memcpy(text, data, len), len);
  for (size_t i = 0; i < len; i++)
    if (text[i] != data[i] && (text[i] != '*' || data[i] == '\n')) abort();
  free(text);
  return 0;
}
