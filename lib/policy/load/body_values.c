/* Checks the limits on a request's body, and the settings that the `git` profile makes. */
#include "core/text.h"
#include "policy/load/globs.h"
#include "policy/load/values.h"

static json_t *read_glob(abx__item item) {
  const char *text = abx__item_text(item);
  if (!text || !*text || strlen(text) > ABX__MAX_GLOB) return abx__item_expect(item, "a glob");
  const char *problem = abx__granting_glob_problem(text);
  if (problem) return abx__item_refuse(item, "\"%s\": %s", ABX__SHOWN(text), problem);
  return json_incref(item.value);
}

static json_t *read_ref_glob(abx__item item) {
  const char *text = abx__item_text(item);
  return text && abx__starts_with(text, "refs/")
             ? read_glob(item)
             : abx__item_expect(item, "a ref or a glob such as \"refs/heads/agent/*\"");
}

static json_t *read_push(abx__item item) {
  static const abx__field fields[] = {{"refs", read_ref_glob, true},
                                      {"delete", read_ref_glob, true},
                                      {"options", read_glob, true},
                                      {0}};
  return json_is_true(item.value) ? json_true() : abx__read_record(item, fields);
}

static json_t *read_graphql(abx__item item) {
  static const abx__field fields[] = {{"mutations", abx__read_word, true}, {0}};
  return abx__read_record(item, fields);
}

static json_t *read_lfs_operation(abx__item item) {
  const char *text = abx__item_text(item);
  return text && (strcmp(text, "download") == 0 || strcmp(text, "upload") == 0)
             ? json_incref(item.value)
             : abx__item_expect(item, "\"download\" or \"upload\"");
}

json_t *abx__read_body_limits(abx__item item) {
  static const abx__field fields[] = {
      {"push", read_push}, {"graphql", read_graphql}, {"lfs", read_lfs_operation, true}, {0}};
  json_t *body = abx__read_record(item, fields);
  if (!body || json_object_size(body) == 1) return body;
  json_decref(body);
  return abx__item_refuse(item, "must have one of push, graphql and lfs");
}

static json_t *read_port(abx__item item) { return abx__read_integer(item, 1, UINT16_MAX); }

json_t *abx__read_ssh_remote(abx__item item) {
  static const abx__field fields[] = {{"url", abx__read_word},
                                      {"user", abx__read_word},
                                      {"host", abx__read_word},
                                      {"port", read_port},
                                      {"path", abx__read_word},
                                      {"ssh_command", abx__read_word},
                                      {"http_paths", abx__read_word, true},
                                      {"push", read_push},
                                      {0}};
  if (item.reading->layer->built_in) return abx__read_record(item, fields);
  return abx__item_refuse(item, "is only for built-in profiles; use { \"git\", remote = URL }");
}

json_t *abx__read_git_setting(abx__item item) {
  if (item.reading->layer->built_in) return abx__read_list(item, abx__read_string);
  return abx__item_refuse(item, "is only for built-in profiles; put ~/.gitconfig in files");
}
