/* Makes HTTP requests with libcurl, as wire/fetch.h asks. It can connect over IP, and can read only
 * what it takes to look up a name and to check a certificate. */
#include "wire/fetch.h"

#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "helper/helper.h"
#include "wire/trust.h"

enum { STALL_SECONDS = 60 };

// clang-format off
static const char *const readable[] = {
    "/etc/resolv.conf", "/etc/hosts", "/etc/host.conf", "/etc/nsswitch.conf", "/etc/gai.conf",
    "/etc/ld.so.cache", "/lib", "/lib64", "/usr/lib", "/usr/lib64", "/nix/store", "/gnu/store",
    ABX__TRUST_BUNDLES, "/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/pki/ca-trust",
    "/etc/ca-certificates", "/etc/crypto-policies", "/usr/share/crypto-policies",
    "/usr/share/ca-certificates", "/usr/local/share/ca-certificates", "/var/lib/ca-certificates",
    NULL};
// clang-format on

static abx__transfer channel = {.fd = ABX__HELPER_FD};
static CURL *curl;

typedef struct exchange {
  struct curl_slist *headers, *routes;
  bool body_began;
  char challenge[2048], why[CURL_ERROR_SIZE];
} exchange;

static uint16_t status_now(void) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return (uint16_t)status;
}

static size_t on_header(char *line, size_t size, size_t len, void *user) {
  static const char name[] = "www-authenticate:";
  exchange *self = user;
  long redirects = 0;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_COUNT, &redirects);
  /* Where a redirect leads must not be able to ask for the login. */
  if (redirects || len < sizeof name || strncasecmp(line, name, strlen(name)) != 0)
    return size * len;
  size_t start = strlen(name), end = len;
  while (start < end && line[start] == ' ') start++;
  while (end > start && (line[end - 1] == '\r' || line[end - 1] == '\n')) end--;
  if (strncasecmp(self->challenge, "bearer", 6) != 0)
    snprintf(self->challenge, sizeof self->challenge, "%.*s", (int)(end - start), line + start);
  return size * len;
}

static size_t on_body(char *data, size_t size, size_t len, void *user) {
  exchange *self = user;
  if (!self->body_began) {
    abx__buf_u16(abx__transfer_begin(&channel, ABX__FETCH_STATUS), status_now());
    abx__transfer_end(&channel);
    self->body_began = true;
  }
  if (len) abx__transfer_send(&channel, ABX__FILES_DATA, data, len);
  return abx__transfer_flush(&channel, NULL) < 0 ? 0 : size * len;
}

static const char *optional_string(abx__cur *request) {
  return abx__cur_u8(request) ? abx__cur_string(request) : NULL;
}

static void append(struct curl_slist **list, const char *line) {
  if (line && !(*list = curl_slist_append(*list, line)))
    abx__helper_fail(&(abx__error){.text = "out of memory"});
}

static void set_request(exchange *self, abx__cur request) {
  curl_easy_setopt(curl, CURLOPT_URL, optional_string(&request));
  curl_easy_setopt(curl, CURLOPT_PROXY, optional_string(&request));
  append(&self->routes, optional_string(&request));
  curl_easy_setopt(curl, CURLOPT_CONNECT_TO, self->routes);
  curl_easy_setopt(curl, CURLOPT_USERNAME, optional_string(&request));
  curl_easy_setopt(curl, CURLOPT_PASSWORD, optional_string(&request));
  const char *token = optional_string(&request);
  if (token) curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
  curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, optional_string(&request));
  for (abx__cur lines = abx__cur_blob(&request); lines.left && !lines.bad;)
    append(&self->headers, abx__cur_string(&lines));
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, self->headers);

  abx__cur roots = abx__cur_blob(&request);
  struct curl_blob blob = {(void *)roots.at, roots.left, CURL_BLOB_NOCOPY};
  if (roots.left) curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &blob);
  bool posts = abx__cur_u8(&request);
  abx__cur body = abx__cur_blob(&request);
  if (posts) curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE, (long)body.left);
  if (posts) curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.at);
  char range[32];
  unsigned long long from = abx__cur_u64(&request);
  snprintf(range, sizeof range, "%llu-", from);
  if (from) curl_easy_setopt(curl, CURLOPT_RANGE, range);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)abx__cur_u32(&request));
  bool plain = abx__cur_u8(&request);
#if CURL_AT_LEAST_VERSION(7, 85, 0)
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, plain ? "http,https" : "https");
#else
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS, CURLPROTO_HTTPS | (plain ? CURLPROTO_HTTP : 0L));
#endif
  /* libcurl keeps credentials from any other host, port or scheme that it is redirected to. */
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, (long)abx__cur_u8(&request));
  while (request.left && !request.bad) {
    const char *name = abx__cur_string(&request);
    setenv(name, abx__cur_string(&request), false);
  }
}

static void set_handling(exchange *self) {
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)STALL_SECONDS);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 256L * 1024);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, self->why);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, self);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, self);
}

static abx__fetch_outcome outcome_of(CURLcode code) {
  switch (code) {
    case CURLE_OK:
      return ABX__FETCH_DONE;
    case CURLE_SSL_CONNECT_ERROR:
      return ABX__FETCH_NO_TLS;
    case CURLE_PEER_FAILED_VERIFICATION:
      return ABX__FETCH_UNTRUSTED;
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_TOO_MANY_REDIRECTS:
    case CURLE_UNSUPPORTED_PROTOCOL:
      return ABX__FETCH_HOPELESS;
    default:
      return ABX__FETCH_BROKEN;
  }
}

static void perform(abx__cur request) {
  exchange self = {0};
  set_handling(&self);
  set_request(&self, request);
  CURLcode code = curl_easy_perform(curl);
  abx__buf *result = abx__transfer_begin(&channel, ABX__FETCH_RESULT);
  abx__buf_u8(result, (uint8_t)outcome_of(code));
  abx__buf_u16(result, status_now());
  abx__buf_string(result, self.why[0] ? self.why : curl_easy_strerror(code));
  abx__buf_string(result, self.challenge);
  abx__transfer_end(&channel);
  curl_easy_reset(curl);
  curl_slist_free_all(self.headers);
  curl_slist_free_all(self.routes);
}

int main(void) {
  abx__buf request = {0};
  if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK || !(curl = curl_easy_init()))
    abx__helper_fail(&(abx__error){.text = "cannot start libcurl"});
  abx__helper_confine(&(abx__helper_jail){.name = "agentbox-fetch",
                                          .memory = UINT64_C(1) << 30,
                                          .threads = true,
                                          .socket_pairs = true,
                                          .dials = true,
                                          .reads = true,
                                          .paths = readable});
  while (abx__call_read_whole(&channel, &request, NULL) == 0)
    perform(abx__cur_of(request.data, request.len));
  abx__helper_exit(0);
}
