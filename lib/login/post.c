/* Sends the host's own request to a token endpoint, over verified TLS and with no redirects. */
#include <stdlib.h>

#include "core/encode.h"
#include "core/fs.h"
#include "core/text.h"
#include "login/login.h"
#include "wire/fetch.h"
#include "wire/trust.h"

enum { TIMEOUT_SECONDS = 30, MAX_ROOTS = 16 << 20 };

static int take_body(void *body, int status, abx__cur data, abx__error *error) {
  (void)status;
  abx__buf_add(body, data.at, data.left);
  return ((abx__buf *)body)->bad ? abx__fail(error, ABX_ESYS, "it sent over 64 KiB") : 0;
}

/* The roots that the proxy trusts. libcurl takes either its own or ours; empty means its own. */
static void gather_roots(const json_t *login, abx__buf *roots) {
  static const char *const bundles[] = {ABX__TRUST_BUNDLES};
  const char *extra = abx__json_string(login, "roots"), *named = getenv("SSL_CERT_FILE");
  if (extra) abx__buf_text(roots, extra);
  if (named && *named) {
    abx__read_file(named, roots, NULL);
    return;
  }
  for (size_t i = 0; extra && i < ABX__COUNT(bundles); i++)
    if (abx__read_file(bundles[i], roots, NULL) == 0) break;
}

static void list_headers(json_t *headers, abx__buf *lines) {
  abx__buf_string(lines, "Accept: application/json");
  abx__buf_string(lines, "Expect:");
  const char *name;
  json_t *value;
  json_object_foreach(headers, name, value) {
    char *line =
        json_is_string(value) ? abx__format("%s: %s", name, json_string_value(value)) : NULL;
    if (line) abx__buf_string(lines, line);
    lines->bad |= !line;
    free(line);
  }
}

int abx__login_post(const json_t *login, json_t *headers, const abx__buf *body, long *status,
                    json_t **reply, abx__error *error) {
  const char *route = abx__json_string(login, "route");
  abx__buf roots = {.max = MAX_ROOTS}, answer = {.max = ABX__MAX_TOKEN_MESSAGE}, lines = {0};
  gather_roots(login, &roots);
  list_headers(headers, &lines);
  abx__fetch_request request = {.url = abx__json_string(login, "token_url"),
                                .proxy = route ? "" : abx__json_string(login, "proxy"),
                                .route = route,
                                .headers = abx__cur_of(lines.data, lines.len),
                                .roots = abx__cur_of(roots.data, roots.len),
                                .post = abx__cur_of(body->data, body->len),
                                .timeout_seconds = TIMEOUT_SECONDS,
                                .allows_plain = true,
                                .take = take_body,
                                .context = &answer};
  abx__call call = {0};
  abx__fetch_result result = {0};
  abx__error cause;
  int rc = body->bad || lines.bad ? abx__fail_memory(&cause)
                                  : abx__fetch(&call, NULL, &request, &result, &cause);
  abx__call_close(&call);
  if (rc == 0 && result.outcome != ABX__FETCH_DONE)
    rc = abx__fail(&cause, ABX_ESYS, "%s", result.why);
  *status = result.status;
  *reply = rc == 0 && answer.len ? json_loadb((char *)answer.data, answer.len, 0, NULL) : NULL;
  if (rc == 0 && !json_is_object(*reply)) {
    json_decref(*reply);
    if (!(*reply = json_object())) rc = abx__fail_memory(&cause);
  }
  abx__buf_free(&lines);
  abx__buf_free(&roots);
  abx__wipe_buf(&answer);
  if (rc == 0) return 0;
  return abx__fail(error, ABX_ESYS, "no reply from the token endpoint: %s", cause.text);
}
