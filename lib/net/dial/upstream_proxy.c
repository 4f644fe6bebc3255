/* Reads the upstream proxy's settings, and speaks CONNECT to it. */
#include "net/dial/upstream_proxy.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "core/encode.h"
#include "core/text.h"
#include "policy/rules/address.h"

/* A whole decimal number of at most `max`, or -1. */
static long number_of(const char *text, long max) {
  size_t digits = strspn(text, "0123456789");
  long number = digits && digits <= 5 && !text[digits] ? strtol(text, NULL, 10) : -1;
  return number <= max ? number : -1;
}

/* Splits "HOST[:PORT]", "[IPV6][:PORT]" or "IPV6" in place. `port` is 0 for none, -1 if wrong. */
static char *split_port(char *text, long *port) {
  char *colon = strrchr(text, ':'), *bracket = strchr(text, ']');
  *port = 0;
  if (*text == '[' && bracket) {
    *bracket = '\0';
    if (bracket[1]) *port = bracket[1] == ':' ? number_of(bracket + 2, UINT16_MAX) : -1;
    return text + 1;
  }
  if (colon && colon == strchr(text, ':')) {
    *colon = '\0';
    *port = number_of(colon + 1, UINT16_MAX);
  }
  return text;
}

static char *basic_authorization(const char *user_info, size_t len) {
  abx__buf plain = {0}, value = {0};
  abx__percent_decode(&plain, user_info, len);
  if (!memchr(user_info, ':', len)) abx__buf_u8(&plain, ':');
  abx__buf_text(&value, "Basic ");
  abx__base64_encode(&value, plain.data, plain.len);
  value.bad |= plain.bad;
  abx__buf_free(&plain);
  return abx__buf_detach(&value);
}

static bool parse_authority(abx__upstream_proxy *proxy, const char *text) {
  char copy[ABX__HOST_SIZE + 8];
  size_t len = strcspn(text, "/ \t\r\n");
  if (len >= sizeof copy) return false;
  snprintf(copy, sizeof copy, "%.*s", (int)len, text);
  long port;
  abx__address address;
  const char *host = split_port(copy, &port);
  proxy->port = port > 0 ? (uint16_t)port : 80;
  if (abx__address_parse(host, &address))
    abx__address_text(&address, proxy->host);
  else if (!abx__host_normalize(host, strlen(host), proxy->host))
    return false;
  return port >= 0;
}

static int parse_url(abx__upstream_proxy *proxy, const char *origin, const char *url,
                     abx__error *error) {
  if (!url) return 0;
  proxy->origin = origin;
  url += strspn(url, " \t");
  if (strncasecmp(url, "http://", 7) == 0) url += 7;
  const char *at = strrchr(url, '@');
  proxy->unusable = strstr(url, "://") || !parse_authority(proxy, at ? at + 1 : url);
  if (!at || proxy->unusable) return 0;
  proxy->authorization = basic_authorization(url, (size_t)(at - url));
  return proxy->authorization ? 0 : abx__fail_memory(error);
}

/* Lower case wins, as it does for curl. */
static const char *variable(const char *lower, const char *upper) {
  const char *value = getenv(lower);
  if (!value || !*value) value = getenv(upper);
  return value && *value ? value : NULL;
}

int abx__upstream_proxies_load(abx__upstream_proxies *out, const char *url, abx__error *error) {
  *out = (abx__upstream_proxies){0};
  const char *exceptions = variable("no_proxy", "NO_PROXY");
  if (exceptions && !(out->exceptions = strdup(exceptions))) return abx__fail_memory(error);
  int rc = parse_url(&out->plain, url ? "proxy" : "HTTP_PROXY",
                     url ? url : variable("http_proxy", "HTTP_PROXY"), error);
  if (rc == 0)
    rc = parse_url(&out->tunnel, url ? "proxy" : "HTTPS_PROXY",
                   url ? url : variable("https_proxy", "HTTPS_PROXY"), error);
  if (rc < 0) abx__upstream_proxies_free(out);
  return rc;
}

void abx__upstream_proxies_free(abx__upstream_proxies *proxies) {
  free(proxies->plain.authorization);
  free(proxies->tunnel.authorization);
  free(proxies->exceptions);
  *proxies = (abx__upstream_proxies){0};
}

static bool range_covers(char *range, const abx__address *address) {
  char *slash = strchr(range, '/');
  abx__address start;
  if (slash) *slash = '\0';
  if (!abx__address_parse(range, &start)) return false;
  long width = strchr(range, ':') ? 128 : 32, bits = slash ? number_of(slash + 1, width) : width;
  if (bits < 0) return false;
  abx__address a = abx__address_masked(&start, (unsigned)(128 - width + bits));
  abx__address b = abx__address_masked(address, (unsigned)(128 - width + bits));
  return memcmp(&a, &b, sizeof a) == 0;
}

static bool exception_covers(char *entry, const char *host, uint16_t port) {
  if (strcmp(entry, "*") == 0) return true;
  long only_port;
  abx__address address;
  entry = split_port(entry, &only_port);
  if (only_port && only_port != port) return false;
  if (abx__address_parse(host, &address)) return range_covers(entry, &address);
  char domain[ABX__HOST_SIZE];
  entry += strspn(entry, "*.");
  if (!abx__host_normalize(entry, strlen(entry), domain) || !abx__ends_with(host, domain))
    return false;
  size_t before = strlen(host) - strlen(domain);
  return before == 0 || host[before - 1] == '.';
}

const abx__upstream_proxy *abx__upstream_proxy_for(const abx__upstream_proxies *proxies,
                                                   const char *host, uint16_t port, bool plain) {
  const abx__upstream_proxy *proxy = plain ? &proxies->plain : &proxies->tunnel;
  if (!proxy->origin) return NULL;
  for (const char *at = proxies->exceptions; at && *at; at += *at != '\0') {
    char entry[ABX__HOST_SIZE + 16];
    size_t len = strcspn(at, ", \t\r\n");
    snprintf(entry, sizeof entry, "%.*s", (int)ABX__MIN(len, sizeof entry - 1), at);
    if (len && exception_covers(entry, host, port)) return NULL;
    at += len;
  }
  return proxy;
}

void abx__upstream_proxy_request(abx__buf *out, const abx__upstream_proxy *proxy, const char *host,
                                 uint16_t port) {
  abx__buf_printf(out, "CONNECT %s:%u HTTP/1.1\r\nHost: %s:%u\r\n", host, port, host, port);
  if (proxy->authorization)
    abx__buf_printf(out, "Proxy-Authorization: %s\r\n", proxy->authorization);
  abx__buf_text(out, "\r\n");
}

static int status_of(const uint8_t *head, size_t len) {
  if (len < 13 || memcmp(head, "HTTP/1.", 7) != 0 || head[8] != ' ' || head[12] > ' ') return 0;
  char digits[4] = "";
  memcpy(digits, head + 9, 3);
  long status = number_of(digits, 599);
  return status >= 100 ? (int)status : 0;
}

size_t abx__upstream_proxy_reply(const uint8_t *data, size_t len, int *status) {
  *status = 0;
  for (size_t i = 1; i < len; i++) {
    size_t before = i > 1 && data[i - 1] == '\r' ? i - 2 : i - 1;
    if (data[i] != '\n' || data[before] != '\n') continue;
    *status = status_of(data, i + 1);
    return i + 1;
  }
  return 0;
}
