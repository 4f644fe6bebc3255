/* Provides what an embedder's hooks need: readers of a question, and the rule for a fork's
 * hooks. */
#include <stdlib.h>

#include "core/ascii.h"
#include "core/json.h"
#include "core/text.h"

static const char *text_of(const abx_value *question, const char *key) {
  return abx__json_string_or_empty(abx__json_of(question), key);
}

const char *abx_question_hook(const abx_value *question) { return text_of(question, "hook"); }
const char *abx_question_kind(const abx_value *question) { return text_of(question, "kind"); }
const char *abx_question_method(const abx_value *question) { return text_of(question, "method"); }
const char *abx_question_path(const abx_value *question) { return text_of(question, "path"); }

const char *abx_question_host(const abx_value *question) {
  if (strcmp(abx_question_kind(question), "dns") == 0) return text_of(question, "name");
  return text_of(question, abx_value_get(question, "host") ? "host" : "address");
}

const char *abx_question_header(const abx_value *question, const char *name) {
  json_t *headers = json_object_get(abx__json_of(question), "headers"), *value;
  const char *key;
  json_object_foreach(headers, key, value) {
    if (name && abx__ascii_same(key, name)) return json_string_value(value);
  }
  return NULL;
}

int32_t abx_question_port(const abx_value *question) {
  int64_t port = 0;
  ABX__TRY(abx_value_get_int(question, "port", &port));
  return port >= 0 && port <= UINT16_MAX ? (int32_t)port : ABX_EINVAL;
}

uint32_t abx_question_default(const abx_value *question) {
  const char *verdict = text_of(question, "default");
  if (strcmp(verdict, "allow") == 0) return ABX_ALLOW;
  return strcmp(verdict, "ask") == 0 ? ABX_ASK : ABX_DENY;
}

/* Whether a key, such as "workspace.path", is one that a whole policy starts with. */
static bool suggests_whole_policy(const char *key) {
  static const char *const keys[] = {"image", "workspace", "project", "policy", "lua"};
  size_t len = strcspn(key, ".");
  for (size_t i = 0; i < ABX__COUNT(keys); i++)
    if (strlen(keys[i]) == len && strncmp(keys[i], key, len) == 0) return true;
  return false;
}

/* A wrong guess would either drop the source's rules, or grant what the caller meant to drop. */
static int check_adds_plainly(const json_t *keys, abx__error *error) {
  for (size_t i = 0; i < json_array_size(keys); i++) {
    const char *key = json_string_value(json_array_get(keys, i));
    if (suggests_whole_policy(key))
      return abx__fail(error, ABX_EINVAL,
                       "a fork that is given '%s' must say what becomes of its source's policy: "
                       "set inherit to true to add to it, or to false to replace it",
                       ABX__SHOWN(key));
  }
  return 0;
}

static int fork_inherits(const json_t *options, abx__error *error) {
  ABX__TRY(abx__json_check(options, "inherit:bool keys:list hooks:list source_hooks:list", error));
  const json_t *asked = json_object_get(options, "inherit");
  const json_t *hooks = json_object_get(options, "hooks");
  if (json_is_false(asked)) return 0;
  if (!asked) ABX__TRY(check_adds_plainly(json_object_get(options, "keys"), error));
  for (size_t i = 0; i < json_array_size(hooks); i++) {
    const json_t *hook = json_array_get(hooks, i);
    if (abx__json_contains(json_object_get(options, "source_hooks"), hook))
      return abx__fail(
          error, ABX_EPOLICY,
          "the box to fork has its own %s; set inherit to false to replace its whole policy",
          ABX__SHOWN(json_string_value(hook)));
  }
  return 1;
}

int32_t abx_fork_inherits(const abx_value *options, char **problem) {
  abx__error error;
  int rc = fork_inherits(abx__json_of(options), &error);
  if (problem) *problem = rc < 0 ? strdup(error.text) : NULL;
  return rc;
}
