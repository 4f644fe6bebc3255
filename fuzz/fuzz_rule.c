/* Fuzzes the parsers of rules, globs and paths. The first line is a rule and a glob, and the rest
 * is a path. A rule's spelling reads back as the same rule; a normalised path is stable and has no
 * dot segment; and a path that an allow rule lets through is under its prefix however it is
 * read. */
#include <stdlib.h>

#include "core/text.h"
#include "policy/verdict.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static void require(bool condition) {
  if (!condition) abort();
}

static void check_rule(const char *text) {
  abx__target first, second;
  if (abx__target_parse(text, &first, NULL) < 0) return;
  json_t *source = abx__rule_source(&first);
  char *spelt = abx__rule_string(source);
  require(abx__target_parse(spelt, &second, NULL) == 0);
  json_t *again = abx__rule_source(&second);
  require(json_equal(source, again) && first.kind == second.kind && first.bits == second.bits);

  abx__rules rules = {0};
  abx__rule *rule;
  require(abx__rules_add(&rules, ABX__RULE_DENY, source, &rule, NULL) == 0);
  char *host = abx__format("%s%s", first.kind == ABX__HOST_NAME ? "" : "x", first.name);
  abx__candidates found;
  abx__rules_find(&rules, first.kind == ABX__HOST_NETWORK ? NULL : host, &first.network, &found);
  require(found.count > 0 && found.hosts[0] == rule);
  abx__rules_free(&rules);
  free(host);
  free(spelt);
  json_decref(again);
  json_decref(source);
}

static void check_confinement(const char *path) {
  abx__rules rules = {0};
  json_t *source = json_pack("{sss[s]}", "rule", "a.test", "paths", "/ok/**");
  require(abx__rules_add(&rules, ABX__RULE_ALLOW, source, NULL, NULL) == 0);
  abx__question question = {ABX__ON_REQUEST, "a.test", .port = 80, .method = "GET", .path = path};
  abx__verdict verdict;
  abx__buf loose = {0};
  abx__url_path_loosen(path, &loose);
  if (abx__rules_judge(&rules, &question, &verdict) == ABX__ALLOWED)
    require(abx__starts_with((char *)loose.data, "/ok/") || strcmp((char *)loose.data, "/ok") == 0);
  abx__buf_free(&loose);
  abx__rules_free(&rules);
  json_decref(source);
}

static void check_path(const char *path, size_t len) {
  abx__buf once = {0}, twice = {0};
  if (abx__url_path_normalize(path, len, &once)) {
    const char *text = (char *)once.data;
    require(once.len <= len && !strstr(text, "/../") && !abx__ends_with(text, "/.."));
    require(abx__url_path_normalize(text, once.len, &twice));
    require(strcmp(text, (char *)twice.data) == 0 || strchr(text, '%'));
    check_confinement(text);
  }
  abx__buf_free(&once);
  abx__buf_free(&twice);
}

static void check_glob(const char *glob, const char *text, size_t len) {
  if (abx__glob_match(glob, text, len, ABX__GLOB_POLICY))
    require(abx__glob_match(glob, text, len, ABX__GLOB_POLICY | ABX__GLOB_ANY_CASE));
  /* Two stars mean at least as much in a policy as they do to git. */
  if (abx__glob_match(glob, text, len, 0))
    require(abx__glob_match(glob, text, len, ABX__GLOB_POLICY | ABX__GLOB_BENEATH));
  abx__glob_match(glob, text, len, ABX__GLOB_DOCKER | ABX__GLOB_ANY_CASE);
  abx__buf quoted = {0};
  for (size_t i = 0; text[i] && i < ABX__MAX_GLOB / 2; i++)
    abx__buf_printf(&quoted, "\\%c", text[i]);
  if (quoted.len)
    require(abx__glob_match((char *)quoted.data, text, quoted.len / 2, ABX__GLOB_POLICY));
  abx__buf_free(&quoted);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  char *line = calloc(1, len + 2);
  memcpy(line, data, len);
  char *end = memchr(line, '\n', len), *rest = end ? end + 1 : line + len;
  if (end) *end = '\0';
  size_t rest_len = len - (size_t)(rest - line);
  check_rule(line);
  check_path(rest, rest_len);
  check_glob(line, rest, rest_len);
  free(line);
  return 0;
}
