/* Answers a message to an MCP server in the protocol's own terms, and hides what the policy does
 * not offer. */
#include <stdlib.h>

#include "core/text.h"
#include "http/mcp/mcp.h"
#include "policy/body/mcp.h"
#include "policy/mcp.h"

enum { METHOD_NOT_FOUND = -32601, INVALID_PARAMS = -32602, INTERNAL_ERROR = -32603 };

static const char *method_of(const abx__mcp_call *call) {
  return abx__json_string_or_empty(call->message, "method");
}

/* A tool's schema may name a limit that no 64-bit integer holds. */
json_t *abx__mcp_parse(const void *text, size_t len) {
  json_t *message = json_loadb(text, len, JSON_ALLOW_NUL, NULL);
  return message ? message : json_loadb(text, len, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
}

bool abx__mcp_is_response(const json_t *message) {
  return json_object_get(message, "result") || json_object_get(message, "error");
}

static bool write_response(const abx__mcp_call *call, json_t *response, abx__buf *out) {
  if (abx__mcp_is_listing(method_of(call))) abx__mcp_hide(call->limits, response);
  json_object_set(response, "id", json_object_get(call->message, "id"));
  char *text = json_dumps(response, JSON_COMPACT);
  if (text) abx__buf_text(out, text);
  free(text);
  return out->len && !out->bad;
}

/* A server on the host can read any of the secrets, whichever hosts they are for. */
static bool mask_secrets(const abx__secrets *secrets, abx__buf *body) {
  abx__masker masker = {0};
  for (size_t i = 0; i < secrets->count; i++) {
    const abx__secret *secret = &secrets->items[i];
    abx__masker_add_all(&masker, &secret->aws_masks);
    if (secret->value) abx__masker_add_secret(&masker, secret->value);
    if (secret->previous) abx__masker_add_secret(&masker, secret->previous);
  }
  bool is_masked = !masker.patterns.bad;
  if (is_masked)
    abx__masker_apply(&masker, body->data, body->len);
  else
    abx__buf_free(body);
  abx__masker_free(&masker);
  return is_masked;
}

void abx__mcp_answer(abx__mcp_call *call, int status, json_t *response, const char *session) {
  abx__reply reply = {.status = status};
  bool whole = !response || write_response(call, response, &reply.body);
  /* The guest's own words in a refusal stay, or it could test a guess. */
  if (call->id && reply.body.len)
    whole &= mask_secrets(call->exchange->conn->http->spec.secrets, &reply.body);
  if (response) abx__headers_set(&reply.headers, "Content-Type", "application/json");
  if (session) abx__headers_set(&reply.headers, "Mcp-Session-Id", session);
  abx__exchange_reply(call->exchange, &reply);
  if (!whole) abx__exchange_fail(call->exchange, "out of memory");
}

/* A client takes a status of 403 for a wish that it sign in, and 502 for a lost connection. */
static void answer_with_error(abx__mcp_call *call, int code, const char *why) {
  if (!*method_of(call) || !json_object_get(call->message, "id")) return;
  char *text = abx__format("agentbox: %s", why);
  json_t *response = json_pack("{ss s{si so}}", "jsonrpc", "2.0", "error", "code", code, "message",
                               abx__json_text(text ? text : why));
  if (response) abx__mcp_answer(call, 200, response, NULL);
  json_decref(response);
  free(text);
}

void abx__mcp_fail(abx__mcp_call *call, const char *why) {
  abx__exchange_fail(call->exchange, why);
  answer_with_error(call, INTERNAL_ERROR, why);
}

const char *abx__mcp_tool(const abx__exchange *exchange) {
  if (!exchange->mcp || strcmp(method_of(exchange->mcp), "tools/call") != 0) return NULL;
  return abx__json_string(json_object_get(exchange->mcp->message, "params"), "name");
}

static void refuse(abx__mcp_call *call) {
  abx__exchange *exchange = call->exchange;
  abx__verdict verdict = exchange->verdict = exchange->judgement.verdict;
  abx__exchange_refuse(exchange, 403, verdict.rule, "%s", verdict.reason);
  answer_with_error(call, abx__mcp_tool(exchange) ? INVALID_PARAMS : METHOD_NOT_FOUND,
                    verdict.hook_failed ? "a hook of the policy failed" : verdict.reason);
}

/* Parsed, a message can take eighty times the size for which its exchange is charged. */
static void keep_outline(abx__mcp_call *call) {
  json_t *whole = call->message, *id = json_object_get(whole, "id");
  if (json_is_object(id) || json_is_array(id)) id = json_null();
  call->message =
      json_pack("{sO* ss* s{ss*}}", "id", id, "method", abx__json_string(whole, "method"), "params",
                "name", abx__mcp_tool(call->exchange));
  json_decref(whole);
}

/* True unless the message is for an upstream. */
static bool dispatch(abx__mcp_call *call) {
  abx__exchange *exchange = call->exchange;
  const abx__verdict *verdict = &exchange->judgement.verdict;
  if (!verdict->allowed) {
    refuse(call);
    return true;
  }
  exchange->request.websocket = false; /* its frames would pass unchecked */
  if (abx__mcp_is_listing(method_of(call)))
    abx__headers_set(&exchange->request.fields, "Accept-Encoding", "identity");
  const json_t *server = abx__policy_mcp_command(exchange->conn->http->spec.policy, call->limits);
  if (!server) return false;
  exchange->verdict = *verdict;
  exchange->stage = ABX__FOR_MCP;
  abx__mcp_stdio_send(call, server);
  return true;
}

bool abx__mcp_claim(abx__exchange *exchange) {
  const abx__policy *policy = exchange->conn->http->spec.policy;
  const abx__judgement *judgement = &exchange->judgement;
  json_t *limits = judgement->reply ? NULL : abx__policy_mcp_limits(policy, &judgement->question);
  if (!limits) return false;
  abx__mcp_call *call = exchange->mcp = malloc(sizeof *call);
  if (!call) {
    json_decref(limits);
    abx__exchange_fail(exchange, "out of memory");
    return true;
  }
  const abx__buf *body = &exchange->upload.data;
  *call = (abx__mcp_call){exchange, limits, .text = {.max = ABX__MAX_MCP_ANSWER}};
  if (exchange->upload.ended && body->len)
    call->message = json_loadb((const char *)body->data, body->len, JSON_REJECT_DUPLICATES, NULL);
  bool is_claimed = dispatch(call);
  keep_outline(call);
  return is_claimed;
}

/* Reads on in a stream of server-sent events, up to the first that is a response. */
static json_t *next_response(abx__mcp_call *call) {
  while (call->scanned < call->text.len) {
    const char *line = (const char *)call->text.data + call->scanned;
    const char *end = memchr(line, '\n', call->text.len - call->scanned);
    if (!end) break;
    size_t len = (size_t)(end - line), name_len = strlen("data:");
    call->scanned += len + 1;
    if (abx__starts_with(line, "data:"))
      abx__buf_add(&call->event, line + name_len, len + 1 - name_len);
    if (len > (*line == '\r') || !call->event.len) continue;
    json_t *message = abx__mcp_parse(call->event.data, call->event.len);
    abx__buf_clear(&call->event);
    if (abx__mcp_is_response(message)) return message;
    json_decref(message);
  }
  return NULL;
}

/* The response stays the upstream's, so that secrets are masked in it and hooks see it. */
static bool replace_body(abx__mcp_call *call, json_t *response) {
  abx__exchange *exchange = call->exchange;
  if (!exchange->download.ended) abx__upstream_abandon(exchange);
  exchange->download.ended = true;
  if (!write_response(call, response, &exchange->download.data)) return false;
  exchange->response.length = (int64_t)exchange->download.data.len;
  return abx__headers_set(&exchange->response.fields, "Content-Type", "application/json") == 0;
}

bool abx__mcp_holds_response(abx__exchange *exchange) {
  abx__mcp_call *call = exchange->mcp;
  if (!call || !abx__mcp_is_listing(method_of(call)) || exchange->response.status != 200)
    return false;
  abx__pipe *download = &exchange->download;
  if (download->data.len) abx__conn_again(exchange->conn);
  abx__buf_add(&call->text, download->data.data, download->data.len);
  abx__buf_clear(&download->data);
  const char *type = abx__headers_get(&exchange->response.fields, "content-type");
  json_t *response = NULL;
  if (abx__list_has_word(type, "text/event-stream"))
    response = next_response(call);
  else if (download->ended && call->text.len)
    response = abx__mcp_parse(call->text.data, call->text.len);
  if (!response && !download->ended && !call->text.bad) return true;
  bool replaced = abx__mcp_is_response(response) && replace_body(call, response);
  json_decref(response);
  abx__buf_free(&call->text);
  if (!replaced) abx__mcp_fail(call, "the MCP server's answer is not a response of at most 16 MiB");
  return !replaced;
}

void abx__mcp_forget(abx__exchange *exchange) {
  abx__mcp_call *call = exchange->mcp;
  if (!call) return;
  abx__mcp_stdio_cancel(call);
  json_decref(call->limits);
  json_decref(call->message);
  abx__buf_free(&call->text);
  abx__buf_free(&call->event);
  free(call);
}
