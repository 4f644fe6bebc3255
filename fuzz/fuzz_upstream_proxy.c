/* Fuzzes the client of an upstream proxy. Its reply ends at the same byte however it arrives, and
 * no proxy URL can add a line to the request that we send it. */
#include <stdlib.h>

#include "net/dial/upstream_proxy.h"

static void check_reply(const uint8_t *data, size_t len) {
  int status, again;
  size_t head = abx__upstream_proxy_reply(data, len, &status);
  if (head && (abx__upstream_proxy_reply(data, head, &again) != head || again != status ||
               abx__upstream_proxy_reply(data, head - 1, &again) != 0))
    abort();
}

static void check_url(const char *text) {
  abx__upstream_proxies proxies;
  if (abx__upstream_proxies_load(&proxies, text, NULL) < 0) return;
  free(proxies.exceptions);
  proxies.exceptions = strdup(text);
  abx__upstream_proxy_for(&proxies, "a.test", 443, false);
  abx__upstream_proxy_for(&proxies, "192.0.2.1", 443, false);
  abx__buf request = {0};
  abx__upstream_proxy_request(&request, &proxies.tunnel, "a.test", 443);
  size_t lines = 0;
  for (size_t i = 0; i < request.len; i++) lines += request.data[i] == '\n';
  if (lines != (proxies.tunnel.authorization ? 4u : 3u)) abort();
  abx__buf_free(&request);
  abx__upstream_proxies_free(&proxies);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  check_reply(data, len);
  char *text = strndup(len ? (const char *)data : "", len);
  if (text) check_url(text);
  free(text);
  return 0;
}
