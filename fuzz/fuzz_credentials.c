/* Fuzzes the check of a request's credentials. Input: a request's head, with $ for a placeholder.
 * Whatever it is, a secret's value only ever comes out in its own places, and nothing passes for a
 * host that it is not bound to. */
#include <stdlib.h>

#include "core/ascii.h"
#include "http/message/h1.h"
#include "secrets/credentials.h"

#define PLACEHOLDER "agentbox_placeholder_00112233445566778899aabbccddeeff"
static char value[] = "Zq7-the-real-value";
static const abx__secret_setting setting;
static abx__secrets secrets = {
    .count = 1, .items = {{"KEY", "X-Key", "key", PLACEHOLDER, value, .setting = &setting}}};

static void check_injection(abx__credentials *request, abx__headers *fields, const char *query) {
  abx__masker masker = {0};
  abx__buf sent = {0};
  size_t count = fields->count;
  if (abx__credentials_inject(request, fields, query, &sent, &masker) == 0) {
    if (fields->count != count) abort();
    for (size_t i = 0; i < count; i++)
      if (strstr(fields->items[i].value, value) &&
          !abx__secrets_going_in(&secrets, fields->items[i].name))
        abort();
    bool has_value = sent.len && strstr((const char *)sent.data, value);
    if (query && !has_value && strcmp(sent.len ? (const char *)sent.data : "", query) != 0) abort();
    if (has_value && !request->used) abort();
  }
  abx__masker_free(&masker);
  abx__buf_free(&sent);
}

static void check_request(abx__head *head) {
  const char *query = strchr(head->target, '?');
  if (query) query++;
  abx__error error;
  abx__credentials unbound = {&secrets, "other.test", 0, true}, plain = {&secrets, "a.test", 1};
  abx__credentials_check(&unbound, &head->fields, NULL, query, &error);
  abx__credentials_check(&plain, &head->fields, NULL, query, &error);
  if (unbound.used || plain.used) abort();

  abx__credentials bound = {&secrets, "a.test", 1, true};
  if (abx__credentials_check(&bound, &head->fields, NULL, query, &error) < 0) return;
  const char *authorization = abx__headers_get(&head->fields, "authorization");
  if (authorization && *authorization && !abx__ascii_same(authorization, "bearer") && !bound.used)
    abort();
  check_injection(&bound, &head->fields, query);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  if (len == 0 || memmem(data, len, value, strlen(value))) return 0;
  abx__buf in = {0};
  for (size_t i = 0; i < len; i++) {
    if (data[i] == '$')
      abx__buf_text(&in, PLACEHOLDER);
    else
      abx__buf_u8(&in, data[i]);
  }
  abx__head head = {0};
  if (abx__h1_read_head(&(abx__h1_parser){0}, ABX__H1_REQUEST, &in, &head) == 1)
    check_request(&head);
  abx__head_free(&head);
  abx__buf_free(&in);
  return 0;
}
