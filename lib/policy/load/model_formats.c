/* Checks a policy's `model_formats`. docs/reference/audit.md describes the keys. */
#include "policy/load/values.h"

static json_t *read_conditions(abx__item item) {
  return abx__read_map(item, abx__read_word, abx__read_word);
}

static json_t *read_tool_call(abx__item item) {
  static const abx__field fields[] = {{"at", abx__read_word},
                                      {"when", read_conditions},
                                      {"name", abx__read_word, true},
                                      {"id", abx__read_word, true},
                                      {"index", abx__read_word, true},
                                      {"input", abx__read_word, true},
                                      {0}};
  return abx__read_record(item, fields);
}

static json_t *read_format(abx__item item) {
  static const abx__field fields[] = {{"paths", abx__read_word, true},
                                      {"only_with", abx__read_word, true},
                                      {"within", abx__read_word, true},
                                      {"model", abx__read_word, true},
                                      {"input_tokens", abx__read_word, true},
                                      {"cached_tokens", abx__read_word, true},
                                      {"output_tokens", abx__read_word, true},
                                      {"tool_calls", read_tool_call, true},
                                      {0}};
  return abx__read_record(item, fields);
}

json_t *abx__read_model_formats(abx__item item) {
  return abx__read_map(item, abx__read_word, read_format);
}
