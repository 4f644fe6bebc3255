/* Writes the answers that the proxy gives itself, and the audit record of each request. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/text.h"
#include "http/conn.h"
#include "http/mcp/mcp.h"

enum { MAX_LOGGED_PATH = 2048 };

/* Drops the upstream and what it has sent. False if the guest has had some of that already. */
static bool start_over(abx__exchange *exchange, int status) {
  abx__upstream_abandon(exchange);
  abx__judge_end(&exchange->judgement);
  abx__conn_again(exchange->conn);
  exchange->stage = ABX__ANSWERED;
  if (exchange->head_delivered) {
    exchange->broken = true;
    return false;
  }
  abx__head_free(&exchange->response);
  abx__pipe_free(&exchange->download);
  exchange->response.status = status;
  exchange->answer = &exchange->download;
  exchange->download.ended = true;
  exchange->download_unacknowledged = 0;
  exchange->tunnel = false;
  exchange->bodiless = abx__response_is_bodiless(exchange->request.method, status);
  return true;
}

static void settle_length(abx__exchange *exchange) {
  abx__buf *body = &exchange->download.data;
  int status = exchange->response.status;
  exchange->response.length =
      status == 204 || status == 304 ? ABX__UNKNOWN_LENGTH : (int64_t)body->len;
  if (exchange->bodiless) abx__buf_free(body);
}

static void explain(abx__exchange *exchange, int status, const char *opening, const char *why) {
  if (!start_over(exchange, status)) return;
  abx__headers *fields = &exchange->response.fields;
  abx__headers_set(fields, "Content-Type", "text/plain; charset=utf-8");
  abx__headers_set(fields, "X-Agentbox", status == 502 ? "failed" : "blocked");
  abx__buf_printf(&exchange->download.data, "agentbox: %s %s:%u: %s\n", opening,
                  exchange->conn->host, exchange->conn->target.port, why);
  if (exchange->aws.is_s3) abx__exchange_word_for_s3(exchange);
  settle_length(exchange);
}

void abx__exchange_refuse(abx__exchange *exchange, int status, const char *rule, const char *format,
                          ...) {
  char why[768];
  va_list args;
  va_start(args, format);
  vsnprintf(why, sizeof why, format, args);
  va_end(args);
  abx__verdict *verdict = &exchange->verdict;
  verdict->allowed = false;
  verdict->rule = rule;
  snprintf(verdict->reason, sizeof verdict->reason, "%.255s", why);
  explain(exchange, status, "blocked a request to",
          verdict->hook_failed ? "a hook of the policy failed; the audit log says why" : why);
  const abx__http_conn *conn = exchange->conn;
  if (status == 403 && conn->events->blocked) conn->events->blocked(conn->user, why);
}

void abx__exchange_note_error(abx__exchange *exchange, const char *why) {
  if (!exchange->error) exchange->error = strdup(why);
}

void abx__exchange_fail(abx__exchange *exchange, const char *why) {
  abx__exchange_note_error(exchange, why);
  explain(exchange, 502, "could not complete a request to", why);
}

void abx__exchange_reply(abx__exchange *exchange, abx__reply *reply) {
  abx__reply taken = *reply;
  *reply = (abx__reply){0};
  start_over(exchange, taken.status);
  exchange->response.fields = taken.headers;
  exchange->download.data = taken.body;
  settle_length(exchange);
}

static void put_secrets(json_t *record, const abx__credentials *credentials) {
  json_t *names = json_array();
  for (size_t i = 0; i < credentials->secrets->count; i++)
    if (credentials->used >> i & 1)
      json_array_append_new(names, abx__json_text(credentials->secrets->items[i].name));
  json_object_set_new(record, "secrets", names);
}

/* Neither the query nor a header is logged: the guest's own tokens are in them. */
void abx__exchange_audit(const abx__exchange *exchange) {
  const abx__http_conn *conn = exchange->conn;
  const abx__verdict *verdict = &exchange->verdict;
  json_t *record = conn->http->spec.audit ? json_object() : NULL;
  if (!record) return;
  abx__json_set_text(record, "verdict", verdict->allowed ? "allow" : "deny");
  abx__json_set_text(record, "rule", verdict->rule ? verdict->rule : "http");
  abx__json_set_text(record, "reason",
                     verdict->rule ? verdict->reason : "it ended before there was a verdict");
  abx__json_set_text(record, conn->target.is_address ? "address" : "host", conn->host);
  abx__json_set_number(record, "port", conn->target.port);
  abx__json_set_text(record, "method", exchange->request.method);
  if (exchange->path.len > 0)
    json_object_set_new(record, "path",
                        abx__json_bytes(exchange->path.data,
                                        ABX__MIN(exchange->path.len, (size_t)MAX_LOGGED_PATH)));
  if (exchange->head_delivered)
    abx__json_set_number(record, "status", (uint64_t)exchange->response.status);
  abx__json_set_number(record, "sent", exchange->bytes_sent);
  abx__json_set_number(record, "received", exchange->bytes_received);
  if (exchange->credentials.used) put_secrets(record, &exchange->credentials);
  const char *tool = abx__mcp_tool(exchange);
  if (tool)
    json_object_set_new(record, "tool", abx__json_bytes(tool, strnlen(tool, MAX_LOGGED_PATH)));
  abx__json_set_text(record, "error", exchange->error);
  abx__audit_write(conn->http->spec.audit, "request", record);
}
