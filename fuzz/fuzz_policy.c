/* Fuzzes the policy loader with any bytes as a policy. It either loads, and can then be explained
 * and asked, with `offline` still denying; or it fails with a message that is safe on a
 * terminal. */
#include <stdlib.h>

#include "core/text.h"
#include "policy/owner.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static void ask(abx__policy *policy) {
  json_t *options = json_pack("{ss}", "url", "https://a.test/x?y"), *result;
  if (abx__policy_check(policy, options, &result, NULL) < 0) abort();
  if (abx__policy_settings(policy)->offline &&
      strcmp(abx__json_string(result, "verdict"), "deny") != 0)
    abort();
  json_decref(result);
  json_decref(options);
  json_decref(abx__policy_explain(policy));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  abx_ctx ctx = {.folders = {.config = "/nonexistent", .user_home = "/nonexistent"}};
  abx_config *config;
  abx__policy *policy;
  abx__error error;
  if (abx_config_new(&config) < 0) abort();
  abx_config_add_lua(config, "p.lua", len ? (const char *)data : "", len);
  if (abx__policy_load(&ctx, NULL, abx__config_document(config), &policy, &error) == 0) {
    ask(policy);
    abx__policy_free(policy);
  } else {
    for (const char *c = error.text; *c; c++)
      if ((uint8_t)*c < ' ') abort();
    if (error.code != ABX_EPOLICY || !abx__utf8_valid(error.text, strlen(error.text))) abort();
  }
  abx_config_free(config);
  return 0;
}
