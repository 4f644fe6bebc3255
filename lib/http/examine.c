/* Checks a request as the guest wrote it, and turns it into a question for the policy. */
#include <stdio.h>
#include <stdlib.h>

#include "core/ascii.h"
#include "core/text.h"
#include "http/conn.h"

static uint16_t default_port(const abx__http_conn *conn) { return conn->tls ? 443 : 80; }

const char *abx__exchange_authority(const abx__exchange *exchange, char out[ABX__HOST_SIZE + 6]) {
  const abx__http_conn *conn = exchange->conn;
  if (conn->target.port == default_port(conn)) return conn->host;
  snprintf(out, ABX__HOST_SIZE + 6, "%s:%u", conn->host, conn->target.port);
  return out;
}

/* What the guest wrote is only compared. The upstream gets our own spelling. */
static bool spells(const abx__http_conn *conn, const char *host, const char *text, size_t len) {
  size_t at = 0;
  for (; host[at]; at++)
    if (at == len || abx__ascii_lower(text[at]) != host[at]) return false;
  if (at < len && text[at] == '.') at++;
  if (at == len) return true;
  char port[8];
  size_t port_len = (size_t)snprintf(port, sizeof port, ":%u", conn->target.port);
  return len - at == port_len && memcmp(text + at, port, port_len) == 0;
}

static bool authority_agrees(const abx__http_conn *conn, const char *text, size_t len) {
  return spells(conn, conn->host, text, len) ||
         (strcmp(conn->host, "localhost") == 0 &&
          (spells(conn, "127.0.0.1", text, len) || spells(conn, "[::1]", text, len)));
}

static bool check_authority(abx__exchange *exchange, const char *text, size_t len) {
  const abx__http_conn *conn = exchange->conn;
  if (authority_agrees(conn, text, len)) return true;
  char shown[96];
  abx__exchange_refuse(
      exchange, 403, "host", "the request is for %s, but its connection is to %s:%u",
      abx__escape_into(shown, sizeof shown, text, len), conn->host, conn->target.port);
  return false;
}

static bool check_host_field(abx__exchange *exchange) {
  const abx__head *request = &exchange->request;
  size_t count = abx__headers_count(&request->fields, "host");
  if (count == 0 && request->old_version) return true;
  const char *host = abx__headers_get(&request->fields, "host");
  if (count == 1) return check_authority(exchange, host, strlen(host));
  abx__exchange_refuse(exchange, 400, "http", "a request must have exactly one Host");
  return false;
}

/* The target without "http://authority", or NULL after refusing it. */
static const char *strip_authority(abx__exchange *exchange) {
  const char *target = exchange->request.target;
  if (!abx__starts_with(target, "http://") && !abx__starts_with(target, "https://")) return target;
  const char *authority = strchr(target, '/') + 2;
  size_t len = strcspn(authority, "/?");
  return check_authority(exchange, authority, len) ? authority + len : NULL;
}

static bool read_target(abx__exchange *exchange, abx__question *question) {
  const char *target = strip_authority(exchange);
  if (!target) return false;
  size_t len = strcspn(target, "?");
  bool is_bare_authority = len == 0 && target != exchange->request.target;
  if (strchr(target, '#') ||
      !abx__url_path_normalize(is_bare_authority ? "/" : target, len + is_bare_authority,
                               &exchange->path) ||
      exchange->path.bad) {
    abx__buf_free(&exchange->path);
    abx__exchange_refuse(exchange, 400, "http", "the request's target is not a well-formed path");
    return false;
  }
  question->path = (const char *)exchange->path.data;
  question->query = target[len] ? target + len + 1 : NULL;
  return true;
}

bool abx__exchange_examine(abx__exchange *exchange) {
  const abx__http_conn *conn = exchange->conn;
  abx__head *request = &exchange->request;
  /* Some servers take "post" for POST, and a hook would not. */
  for (char *c = request->method; *c; c++) *c = abx__ascii_upper(*c);
  if (strcmp(request->method, "CONNECT") == 0 || !request->target) {
    abx__exchange_refuse(exchange, 403, "http",
                         "CONNECT would open a tunnel that no rule judges; connect directly");
    return false;
  }
  abx__question *question = &exchange->judgement.question;
  *question = (abx__question){.hook = ABX__ON_REQUEST,
                              .host = conn->target.is_address ? NULL : conn->host,
                              .port = conn->target.port,
                              .granted = conn->target.granted,
                              .tls = conn->tls,
                              .method = request->method,
                              .headers = &request->fields,
                              .size = request->length > 0 ? (uint64_t)request->length : 0};
  if (conn->target.is_address) abx__address_parse(conn->host, &question->address);
  if (!read_target(exchange, question) || !check_host_field(exchange)) return false;
  /* A shared front end would serve that host in place of the one that is judged. */
  for (size_t i = request->fields.count; i-- > 0;)
    if (abx__header_overrides_host(&request->fields.items[i]))
      abx__headers_remove_at(&request->fields, i);

  request->websocket &= strcmp(request->method, "GET") == 0 && !request->old_version &&
                        !request->chunked && request->length <= 0;
  exchange->expects_continue =
      !request->old_version &&
      abx__list_has_word(abx__headers_get(&request->fields, "expect"), "100-continue");
  return true;
}
