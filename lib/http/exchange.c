/* Takes a request through the policy and the secrets, and its response back to the guest. */
#include <stdlib.h>

#include "core/encode.h"
#include "core/text.h"
#include "http/conn.h"
#include "http/mcp/mcp.h"

enum { MAX_TRIES = 3 };

abx__exchange *abx__exchange_new(abx__http_conn *conn) {
  if (conn->http->exchanges >= ABX__MAX_EXCHANGES ||
      conn->http->buffered_heads >= ABX__MAX_BUFFERED_HEADS)
    return NULL;
  abx__exchange *exchange = calloc(1, sizeof *exchange);
  if (!exchange) return NULL;
  exchange->conn = conn;
  exchange->answer = &exchange->download;
  exchange->verdict.max_upload = UINT64_MAX;
  exchange->request.length = ABX__UNKNOWN_LENGTH;
  abx__list_append(&conn->exchanges, &exchange->node);
  conn->http->exchanges++;
  return exchange;
}

void abx__exchange_free(abx__exchange *exchange) {
  abx__model_log_end(exchange);
  abx__exchange_audit(exchange);
  abx__logins_forget(exchange);
  abx__mcp_forget(exchange);
  abx__upstream_abandon(exchange);
  abx__judge_end(&exchange->judgement);
  abx__list_remove(&exchange->node);
  exchange->conn->http->exchanges--;
  exchange->conn->http->answers_in_flight -= exchange->answer_in_flight;
  exchange->conn->http->buffered -= exchange->charged;
  exchange->conn->http->buffered_heads -= exchange->heads_charged;
  abx__head_free(&exchange->request);
  abx__head_free(&exchange->response);
  abx__pipe_free(&exchange->upload);
  abx__pipe_free(&exchange->download);
  abx__headers_free(&exchange->guest_fields);
  abx__headers_free(&exchange->secret_fields);
  abx__wipe_buf(&exchange->target);
  abx__buf_free(&exchange->path);
  abx__buf_free(&exchange->aws.query);
  abx__filter_free(&exchange->filter);
  free(exchange->error);
  free(exchange);
}

/* A server may answer before it has read the whole request, and still want the rest. */
bool abx__exchange_is_over(const abx__exchange *exchange) {
  return exchange->guest_done && !(exchange->upstream && exchange->delivered &&
                                   exchange->upload.ended && exchange->response.status < 300);
}

static void move_to(abx__exchange *exchange, abx__exchange_stage stage) {
  exchange->stage = stage;
  abx__conn_again(exchange->conn);
}

static void on_verdict(abx__judgement *judgement) {
  abx__exchange *exchange = ABX__OWNER(judgement, abx__exchange, judgement);
  exchange->stage++;
  abx__conn_pump_soon(exchange->conn);
}

static void on_body_wanted(abx__judgement *judgement, size_t max) {
  abx__exchange *exchange = ABX__OWNER(judgement, abx__exchange, judgement);
  exchange->upload_wanted = max;
  exchange->hook_waits = true;
  exchange->send_continue |= exchange->expects_continue;
  exchange->expects_continue = false;
  abx__conn_pump_soon(exchange->conn);
}

/* `waiting` is followed by the stage that has the verdict. */
static void judge(abx__exchange *exchange, abx__exchange_stage waiting) {
  exchange->judgement.done = on_verdict;
  move_to(exchange, waiting);
  if (abx__judge(exchange->conn->http->spec.policy, &exchange->judgement)) exchange->stage++;
}

static abx__secret_set allowed_without_tls(const abx__http_conn *conn) {
  const abx__http_spec *spec = &conn->http->spec;
  const json_t *all = json_object_get(abx__policy_settings(spec->policy)->document, "secrets");
  abx__secret_set set = 0;
  for (size_t i = 0; !conn->tls && i < spec->secrets->count; i++) {
    const json_t *hosts =
        json_object_get(json_object_get(all, spec->secrets->items[i].name), "plain_http");
    for (size_t j = 0; j < json_array_size(hosts); j++)
      if (abx__host_matches(json_string_value(json_array_get(hosts, j)), conn->host,
                            conn->target.port))
        set |= (abx__secret_set)1 << i;
  }
  return set;
}

static void judge_request(abx__exchange *exchange) {
  const abx__http_conn *conn = exchange->conn;
  const abx__http_spec *spec = &conn->http->spec;
  if (!abx__exchange_examine(exchange)) return;
  exchange->credentials = (abx__credentials){
      .secrets = spec->secrets,
      .host = conn->host,
      .bound = abx__secrets_bound_to(spec->secrets, conn->host, conn->target.port),
      .tls = conn->tls,
      .plain = allowed_without_tls(conn)};
  exchange->masked = abx__secrets_naming(spec->secrets, conn->host, conn->target.port) &
                     ~abx__aws_secrets(spec->secrets);
  abx__segments_restore(&exchange->credentials, &exchange->judgement.question, &exchange->path);
  if (exchange->credentials.bound && abx__policy_has_hook(spec->policy, ABX__ON_REQUEST) &&
      abx__headers_copy(&exchange->guest_fields, &exchange->request.fields) < 0) {
    abx__exchange_fail(exchange, "out of memory");
    return;
  }
  exchange->judgement.need_body = on_body_wanted;
  judge(exchange, ABX__JUDGING);
}

static void show_body(abx__exchange *exchange) {
  const abx__pipe *upload = &exchange->upload;
  if (!exchange->hook_waits || (!upload->ended && upload->data.len < exchange->upload_wanted))
    return;
  exchange->hook_waits = false;
  abx__judge_body(&exchange->judgement, upload->data.data, upload->data.len, upload->ended);
}

/* True if the verdict lets it go on. */
static bool obey_verdict(abx__exchange *exchange) {
  const abx__judgement *judgement = &exchange->judgement;
  const abx__verdict *verdict = &judgement->verdict;
  if (verdict->allowed) return true;
  exchange->verdict = *verdict;
  if (judgement->reply)
    abx__exchange_reply(exchange, judgement->reply);
  else
    abx__exchange_refuse(exchange, 403, verdict->rule, "%s", verdict->reason);
  return false;
}

/* Meanwhile the request's body is thrown away. */
static bool reply_waits(abx__exchange *exchange) {
  const abx__reply *reply = exchange->judgement.reply;
  if (!reply || !reply->waits_for_request || exchange->upload.ended) return false;
  exchange->verdict = exchange->judgement.verdict;
  if (exchange->upload.data.len > 0) abx__conn_again(exchange->conn);
  abx__buf_free(&exchange->upload.data);
  return true;
}

static void check_credentials(abx__exchange *exchange) {
  if (reply_waits(exchange) || abx__mcp_claim(exchange) || !obey_verdict(exchange)) return;
  exchange->verdict = exchange->judgement.verdict;
  if (abx__logins_claim(exchange)) {
    move_to(exchange, ABX__FOR_LOGIN);
    return;
  }
  abx__error error;
  if (abx__exchange_check_credentials(exchange, &error) < 0) {
    exchange->credentials.used = 0;
    abx__exchange_refuse(exchange, 403, "secrets", "%s", error.text);
    return;
  }
  abx__credentials_confine(&exchange->credentials, &exchange->judgement.question);
  move_to(exchange, exchange->aws.secret ? ABX__HASHING : ABX__NEEDS_SECRETS);
}

static void check_signing(abx__exchange *exchange) {
  abx__error error;
  int rc = abx__exchange_check_signing(exchange, &error);
  if (rc == 0)
    move_to(exchange, ABX__NEEDS_SECRETS);
  else if (rc != ABX_EAGAIN)
    abx__exchange_refuse(exchange, 403, "secrets", "%s", error.text);
}

/* A host may echo a secret that an earlier or a later request brings it, so all of its own are
 * masked, and so is each new value for as long as the response lasts. */
static void mask_secrets(abx__exchange *exchange) {
  const abx__credentials *credentials = &exchange->credentials;
  abx__masker *masker = &exchange->filter.masker;
  if (exchange->changes_masked == credentials->secrets->changes) return;
  exchange->changes_masked = credentials->secrets->changes;
  for (size_t i = 0; i < credentials->secrets->count; i++) {
    const abx__secret *secret = &credentials->secrets->items[i];
    if (!(exchange->masked >> i & 1)) continue;
    if (secret->value) abx__masker_add_secret(masker, secret->value);
    if (secret->previous) abx__masker_add_secret(masker, secret->previous);
  }
}

static int put_in_secrets(abx__exchange *exchange, const char *query) {
  mask_secrets(exchange);
  exchange->fields = &exchange->secret_fields;
  ABX__TRY(abx__headers_copy(&exchange->secret_fields, &exchange->request.fields));
  ABX__TRY(abx__filter_request(&exchange->secret_fields));
  return abx__credentials_inject(&exchange->credentials, &exchange->secret_fields, query,
                                 &exchange->target, &exchange->filter.masker);
}

static void make_outgoing(abx__exchange *exchange) {
  abx__error error;
  int rc = abx__secrets_freshen(exchange->credentials.secrets, exchange->credentials.used, &error);
  if (rc == ABX_EAGAIN) return;
  if (rc < 0) {
    abx__exchange_fail(exchange, error.text);
    return;
  }
  if (!exchange->expects_continue) abx__headers_set(&exchange->request.fields, "expect", NULL);
  const char *query = exchange->aws.secret ? (const char *)exchange->aws.query.data
                                           : exchange->judgement.question.query;
  exchange->fields = &exchange->request.fields;
  exchange->target.max = ABX__MAX_HEADER_BYTES;
  abx__segments_inject(&exchange->credentials, exchange->judgement.question.path,
                       &exchange->target);
  if (query) abx__buf_text(&exchange->target, "?");
  if (exchange->masked)
    rc = put_in_secrets(exchange, query);
  else if (query)
    abx__buf_text(&exchange->target, query);
  if (rc == 0 && exchange->aws.secret) rc = abx__exchange_sign(exchange);
  if (rc < 0 || exchange->target.bad)
    abx__exchange_fail(exchange, "the request is too large with its secrets put in");
  else
    move_to(exchange, ABX__QUEUED);
}

int64_t abx__exchange_upload_length(const abx__exchange *exchange) {
  return abx__pipe_is_spent(&exchange->upload) ? 0 : exchange->request.length;
}

void abx__exchange_hide_password(abx__exchange *exchange, const char *authorization) {
  const char *token = authorization + strcspn(authorization, " ");
  token += strspn(token, " ");
  char *unpadded = strndup(token, strcspn(token, "="));
  if (unpadded)
    abx__masker_add_secret(&exchange->filter.masker, unpadded);
  else
    exchange->filter.masker.patterns.bad = true;
  abx__wipe_text(unpadded);
  exchange->has_proxy_password = true;
}

void abx__exchange_respond(abx__exchange *exchange) {
  abx__head *response = &exchange->response;
  abx__conn_again(exchange->conn);
  if (response->status == 101 && !(exchange->request.websocket && response->websocket)) {
    abx__exchange_fail(exchange, "it switched to a protocol that was not asked for");
  } else if (response->status < 200 && response->status != 101) {
    if (response->status == 100 && exchange->expects_continue) {
      exchange->send_continue = true;
      exchange->expects_continue = false;
    }
    abx__head_free(response);
  } else {
    exchange->bodiless = response->status != 101 &&
                         abx__response_is_bodiless(exchange->request.method, response->status);
    exchange->stage = ABX__RESPONDED;
  }
}

static bool is_idempotent(const char *method) {
  return !strcmp(method, "GET") || !strcmp(method, "HEAD") || !strcmp(method, "OPTIONS");
}

void abx__exchange_lose_upstream(abx__exchange *exchange, abx__loss loss, const char *why) {
  abx__upstream_release(exchange);
  if (exchange->download.ended) return;
  if (exchange->stage != ABX__SENT) loss = ABX__LOST;
  bool is_harmless = loss == ABX__LOST_UNREAD ||
                     (loss == ABX__LOST_STALE && is_idempotent(exchange->request.method));
  if (is_harmless && !exchange->upload_started && ++exchange->tries < MAX_TRIES) {
    abx__head_free(&exchange->response);
    move_to(exchange, ABX__QUEUED);
    return;
  }
  abx__exchange_fail(exchange, why);
  /* The client gets what it would have got from the server itself, and knows what to do. */
  exchange->unanswered = exchange->tries == 0 && (loss == ABX__LOST_UNREAD ||
                                                  (loss == ABX__LOST_STALE && !exchange->conn->h2));
}

/* An upstream proxy may quote the request and its password in error pages and in answer to TRACE.
 */
static bool may_quote_password(const abx__exchange *exchange) {
  return exchange->has_proxy_password &&
         (exchange->response.status >= 300 || strcmp(exchange->request.method, "TRACE") == 0);
}

static void judge_response(abx__exchange *exchange) {
  abx__head *response = &exchange->response;
  /* It would only send the client to QUIC, which is refused. */
  abx__headers_set(&response->fields, "alt-svc", NULL);
  bool may_echo = abx__exchange_mask_signing(exchange) || exchange->masked;
  if (may_echo || may_quote_password(exchange)) {
    /* Only a bound host was told which encodings we can read. */
    bool inflates =
        may_echo && !exchange->bodiless && response->status != 101 && response->length != 0;
    const char *why =
        abx__filter_head(&exchange->filter, &exchange->credentials, response, inflates);
    if (why) {
      abx__exchange_fail(exchange, why);
      return;
    }
    exchange->answer = &exchange->filter.out;
  }
  if (!abx__policy_has_hook(exchange->conn->http->spec.policy, ABX__ON_RESPONSE)) {
    move_to(exchange, ABX__RESPONSE_JUDGED);
    return;
  }
  abx__question *question = &exchange->judgement.question;
  question->hook = ABX__ON_RESPONSE;
  question->status = response->status;
  question->response_headers = &response->fields;
  exchange->judgement.need_body = NULL;
  judge(exchange, ABX__JUDGING_RESPONSE);
}

static void begin_answer(abx__exchange *exchange) {
  if (!obey_verdict(exchange)) return;
  exchange->tunnel = exchange->response.status == 101;
  if (exchange->tunnel) exchange->upload.ended = false;
  move_to(exchange, ABX__ANSWERED);
}

static void run_filter(abx__exchange *exchange) {
  if (exchange->answer == &exchange->download || exchange->broken) return;
  int rc = 1;
  while (rc > 0 && exchange->answer->data.len < ABX__WINDOW) {
    rc = abx__filter_step(&exchange->filter, &exchange->credentials, &exchange->download);
    if (rc > 0) abx__conn_again(exchange->conn);
    /* A body that yields no output must not block the event loop. */
    if (rc > 0 && exchange->answer->data.len == 0) break;
  }
  if (rc == ABX_ELIMIT)
    abx__exchange_fail(exchange, "its response may hold a secret where it cannot be masked");
  else if (rc < 0)
    abx__exchange_fail(exchange, "its response is damaged, so it cannot be searched for secrets");
}

/* HPACK lets a guest repeat a large head for a few bytes. Past the cap no exchange is started. */
static void charge_heads(abx__exchange *exchange) {
  const abx__head *request = &exchange->request;
  size_t size = request->fields.bytes + (request->target ? strlen(request->target) : 0) +
                exchange->response.fields.bytes;
  if (size <= exchange->heads_charged) return;
  exchange->conn->http->buffered_heads += size - exchange->heads_charged;
  exchange->heads_charged = size;
}

/* Its buffers are freed too, since a guest that does not read would keep them for ever. */
static void shed(abx__exchange *exchange) {
  abx__exchange_fail(exchange, "this box has more than 256 MiB of bodies waiting to be read");
  abx__filter_free(&exchange->filter);
  abx__headers_free(&exchange->upload.trailers);
  if (exchange->broken) abx__pipe_free(&exchange->download);
}

/* An exchange is charged for its peak size, since its buffers do not shrink. */
static void enforce_caps(abx__exchange *exchange) {
  abx__http *http = exchange->conn->http;
  if (exchange->verdict.allowed && exchange->bytes_sent > exchange->verdict.max_upload)
    abx__exchange_refuse(exchange, 403, exchange->verdict.rule,
                         "the request's body is larger than the rule's max_upload of %s",
                         ABX__SIZE_TEXT(exchange->verdict.max_upload));
  charge_heads(exchange);
  size_t held = exchange->upload.data.len + exchange->upload.trailers.bytes +
                exchange->download.data.len + abx__filter_size(&exchange->filter) +
                (exchange->mcp ? exchange->mcp->text.len : 0);
  if (held <= exchange->charged) return;
  http->buffered += held - exchange->charged;
  exchange->charged = held;
  if (http->buffered > ABX__MAX_BUFFERED && held > ABX__WINDOW / 4) shed(exchange);
}

/* Trailers arrive after the request was checked, and some servers read them as headers. */
static void drop_late_fields(abx__exchange *exchange) {
  const abx__credentials *credentials = &exchange->credentials;
  abx__headers *trailers = &exchange->upload.trailers;
  for (size_t i = trailers->count; i-- > exchange->trailers_checked;) {
    const char *name = trailers->items[i].name;
    bool is_credential = credentials->bound && (abx__is_credential_field(name) ||
                                                abx__secrets_going_in(credentials->secrets, name));
    if (is_credential || abx__header_overrides_method(name) || abx__header_overrides_path(name) ||
        abx__header_overrides_host(&trailers->items[i]))
      abx__headers_remove_at(trailers, i);
  }
  exchange->trailers_checked = trailers->count;
}

void abx__exchange_advance(abx__exchange *exchange) {
  if (exchange->guest_done && !exchange->delivered) {
    abx__upstream_abandon(exchange); /* what came with a reset has not been checked */
    return;
  }
  if (exchange->stage == ABX__ASKED) judge_request(exchange);
  if (exchange->stage == ABX__JUDGING) show_body(exchange);
  if (exchange->stage == ABX__JUDGED) check_credentials(exchange);
  if (exchange->stage == ABX__FOR_LOGIN) enforce_caps(exchange); /* a sign-in leaves at once */
  if (exchange->stage == ABX__FOR_LOGIN) abx__logins_serve(exchange);
  if (exchange->stage == ABX__HASHING) check_signing(exchange);
  if (exchange->stage == ABX__NEEDS_SECRETS) make_outgoing(exchange);
  if (exchange->fields == &exchange->secret_fields) mask_secrets(exchange);
  if (exchange->stage == ABX__RESPONDED && !abx__mcp_holds_response(exchange))
    judge_response(exchange);
  if (exchange->stage == ABX__RESPONSE_JUDGED) begin_answer(exchange);
  if (exchange->stage == ABX__ANSWERED) run_filter(exchange);
  enforce_caps(exchange);
  drop_late_fields(exchange);
  if (exchange->stage == ABX__ANSWERED && !exchange->upstream && exchange->upload.data.len > 0) {
    abx__buf_free(&exchange->upload.data); /* nobody is left to read it */
    abx__conn_again(exchange->conn);
  }
}

void abx__exchange_check_revoked(abx__exchange *exchange) {
  if (!exchange->verdict.allowed) return;
  abx__question question = exchange->judgement.question;
  question.hook = ABX__ON_REQUEST;
  abx__verdict refusal;
  if (abx__policy_revoked(exchange->conn->http->spec.policy, &question, NULL, &refusal))
    abx__exchange_refuse(exchange, 403, refusal.rule, "%s", refusal.reason);
}
