/* Sends the host's own request to a token endpoint, over verified TLS and with no redirects. */
#include <curl/curl.h>
#include <pthread.h>
#include <stdlib.h>

#include "core/encode.h"
#include "core/fs.h"
#include "core/text.h"
#include "login/login.h"
#include "wire/trust.h"

enum { TIMEOUT_SECONDS = 30, MAX_ROOTS = 16 << 20 };

static void start_curl(void) { curl_global_init(CURL_GLOBAL_DEFAULT); }

static size_t on_body(char *data, size_t size, size_t count, void *user) {
  abx__buf *body = user;
  abx__buf_add(body, data, size * count);
  return body->bad ? 0 : size * count;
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

static bool append(struct curl_slist **list, const char *line) {
  struct curl_slist *longer = line ? curl_slist_append(*list, line) : NULL;
  if (longer) *list = longer;
  return longer != NULL;
}

static bool list_headers(json_t *headers, struct curl_slist **list) {
  bool good = append(list, "Accept: application/json") && append(list, "Expect:");
  const char *name;
  json_t *value;
  json_object_foreach(headers, name, value) {
    char *line =
        json_is_string(value) ? abx__format("%s: %s", name, json_string_value(value)) : NULL;
    good = good && append(list, line);
    free(line);
  }
  return good;
}

int abx__login_post(const json_t *login, json_t *headers, const abx__buf *body, long *status,
                    json_t **reply, abx__error *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_curl);
  const char *route = abx__json_string(login, "route"), *proxy = abx__json_string(login, "proxy");
  abx__buf roots = {.max = MAX_ROOTS}, answer = {.max = ABX__MAX_TOKEN_MESSAGE};
  struct curl_slist *fields = NULL, *routes = NULL;
  gather_roots(login, &roots);
  struct curl_blob blob = {roots.data, roots.len, CURL_BLOB_NOCOPY};
  CURL *curl = curl_easy_init();
  CURLcode code = CURLE_OUT_OF_MEMORY;
  if (curl && !body->bad && list_headers(headers, &fields) && (!route || append(&routes, route))) {
    curl_easy_setopt(curl, CURLOPT_URL, abx__json_string(login, "token_url"));
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)TIMEOUT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, fields);
    curl_easy_setopt(curl, CURLOPT_CONNECT_TO, routes);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body->data);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE, (long)body->len);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &answer);
    if (roots.len) curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &blob);
    if (route || proxy) curl_easy_setopt(curl, CURLOPT_PROXY, route ? "" : proxy);
    code = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, status);
  }
  *reply =
      code == CURLE_OK && answer.len ? json_loadb((char *)answer.data, answer.len, 0, NULL) : NULL;
  if (code == CURLE_OK && !json_is_object(*reply)) {
    json_decref(*reply);
    if (!(*reply = json_object())) code = CURLE_OUT_OF_MEMORY;
  }
  curl_easy_cleanup(curl);
  curl_slist_free_all(fields);
  curl_slist_free_all(routes);
  abx__buf_free(&roots);
  abx__wipe_buf(&answer);
  if (code == CURLE_OK) return 0;
  return abx__fail(error, ABX_ESYS, "no reply from the token endpoint: %s",
                   code == CURLE_WRITE_ERROR ? "it sent over 64 KiB" : curl_easy_strerror(code));
}
