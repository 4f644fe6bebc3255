/* Fuzzes the reader of a model's response, with each format of the profile `models`. Input: a piece
 * size, whether it is in gzip, and the response. However it is split, the records are the same. */
#include <stdlib.h>

#include "http/model/reader.h"
#include "policy/owner.h"

static json_t *formats(void) {
  static const char source[] = "return { use = { 'models' } }";
  static abx_ctx ctx = {.folders = {.config = "/nonexistent", .user_home = "/nonexistent"}};
  static abx__policy *policy;
  abx_config *config;
  abx__error error;
  if (!policy) {
    if (abx_config_new(&config) < 0) abort();
    abx_config_add_lua(config, "p.lua", source, sizeof source - 1);
    if (abx__policy_load(&ctx, NULL, abx__config_document(config), &policy, &error) < 0) abort();
    abx_config_free(config);
  }
  return abx__policy_settings(policy)->model_formats;
}

static json_t *records_of(const json_t *format, const char *coding, abx__cur body, size_t piece) {
  size_t held = 0;
  const char *problem;
  abx__model_reader *reader = abx__model_reader_new(format, coding, &held);
  while (body.left > 0) {
    size_t len = ABX__MIN(piece, body.left);
    abx__model_reader_feed(reader, abx__cur_take(&body, len), len);
  }
  abx__model_summary *summary = abx__model_reader_finish(reader, &problem);
  json_t *records = json_pack("[o]", abx__model_summary_record(summary));
  for (size_t i = 0; i < summary->call_count; i++)
    json_array_append_new(records, abx__tool_call_record(&summary->calls[i]));
  abx__model_reader_free(reader);
  if (held != 0) abort();
  return records;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  abx__cur body = abx__cur_of(data, len);
  size_t piece = abx__cur_u8(&body) + 1U;
  const char *coding = abx__cur_u8(&body) & 1 ? "gzip" : NULL, *name;
  json_t *format;
  if (body.bad) return 0;
  json_object_foreach(formats(), name, format) {
    json_t *split = records_of(format, coding, body, piece);
    json_t *whole = records_of(format, coding, body, SIZE_MAX);
    /* How much comes out before damage in gzip depends on the pieces. */
    if (!coding && !json_equal(split, whole)) abort();
    json_decref(split);
    json_decref(whole);
  }
  return 0;
}
