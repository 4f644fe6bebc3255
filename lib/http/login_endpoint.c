/* Answers a guest's requests to an OAuth token endpoint. See login.h. */
#include <stdlib.h>

#include "core/ascii.h"
#include "core/encode.h"
#include "core/text.h"
#include "http/conn.h"
#include "login/login.h"
#include "policy/load/logins.h"

typedef struct abx__sign_in {
  /* Only the loop's thread uses these. */
  abx__logins *logins;     /* NULL once the box has gone */
  abx__exchange *exchange; /* NULL once that has */
  json_t *original;
  /* The job's thread uses these. */
  json_t *login, *client;
  abx__buf request, answer;
  long status;
} sign_in;

/* Any spelling that a server might take for the same path counts, since it would reply with real
 * tokens. */
static bool is_same_path(const char *asked, const char *endpoint) {
  abx__buf paths[2] = {{0}, {0}};
  for (size_t i = 0; i < 2; i++) {
    abx__buf_text(&paths[i], "");
    abx__url_path_loosen(i ? endpoint : asked, &paths[i]);
    while (paths[i].len > 0 && paths[i].data[paths[i].len - 1] == '/')
      paths[i].data[--paths[i].len] = '\0';
  }
  bool same = paths[0].bad || paths[1].bad ||
              abx__ascii_same((const char *)paths[0].data, (const char *)paths[1].data);
  abx__buf_free(&paths[0]);
  abx__buf_free(&paths[1]);
  return same;
}

static int rank(const json_t *login) {
  return !login                              ? 0
         : abx__json_bool(login, "signs_in") ? 3
         : json_object_get(login, "shown")   ? 2
                                             : 1;
}

static json_t *login_for(const abx__exchange *exchange) {
  const abx__logins *logins = exchange->conn->http->spec.logins;
  json_t *best = NULL;
  for (size_t i = 0; logins && i < json_array_size(logins->all); i++) {
    json_t *login = json_array_get(logins->all, i);
    abx__token_endpoint endpoint;
    if (rank(login) > rank(best) &&
        abx__token_endpoint_parse(abx__json_string(login, "token_url"), &endpoint) &&
        strcmp(endpoint.host, exchange->conn->host) == 0 &&
        is_same_path((const char *)exchange->path.data, endpoint.path))
      best = login;
  }
  return best;
}

bool abx__logins_claim(const abx__exchange *exchange) { return login_for(exchange) != NULL; }

/* Takes `body`. */
static void answer(abx__exchange *exchange, int status, abx__buf *body) {
  abx__reply reply = {.status = status, .body = *body};
  *body = (abx__buf){0};
  if (!reply.body.bad &&
      abx__headers_set(&reply.headers, "Content-Type", "application/json") == 0) {
    abx__exchange_reply(exchange, &reply);
    return;
  }
  abx__buf_free(&reply.body);
  abx__exchange_fail(exchange, "out of memory");
}

/* Only the words of an error go to the guest: a device flow polls for them. */
static int pass_on_refusal(sign_in *call, const json_t *reply, abx__error *error) {
  const char *code = abx__json_string(reply, "error");
  if (!code || call->status < 200 || call->status > 599 || call->status / 100 == 3)
    return abx__fail(error, ABX_EPROTO, "it answered with status %ld and no access_token in JSON",
                     call->status);
  json_t *refusal = json_pack("{ss ss*}", "error", code, "error_description",
                              abx__json_string(reply, "error_description"));
  if (!refusal) return abx__fail_memory(error);
  abx__json_dump(&call->answer, refusal, false);
  json_decref(refusal);
  return 0;
}

static int sign_in_work(abx__job *job, void *user, abx__error *error) {
  sign_in *call = user;
  json_t *reply = NULL, *record = NULL;
  ABX__TRY(abx__login_post(call->login, json_object_get(call->client, "headers"), &call->request,
                           &call->status, &reply, error));
  bool granted = call->status == 200 && json_object_get(reply, "access_token");
  int rc = granted ? abx__login_create(job, call->login, call->client, reply, &record, error)
                   : pass_on_refusal(call, reply, error);
  if (granted && rc == 0) {
    call->answer.bad = json_object_set_new(call->login, "shown", abx__login_shown(record)) < 0;
    abx__login_write_reply(call->login, reply, &call->answer);
  }
  json_decref(record);
  json_decref(reply);
  return rc;
}

static void free_sign_in(sign_in *call) {
  json_decref(call->original);
  json_decref(call->login);
  json_decref(call->client);
  abx__wipe_buf(&call->request);
  abx__wipe_buf(&call->answer);
  free(call);
}

static void sign_in_done(void *user, const abx__error *error) {
  sign_in *call = user;
  abx__exchange *exchange = call->exchange;
  json_t *shown = json_object_get(call->login, "shown");
  if (call->logins) call->logins->underway = NULL;
  if (shown) json_object_set(call->original, "shown", shown);
  if (exchange && exchange->stage == ABX__FOR_LOGIN) {
    if (error)
      abx__exchange_fail(exchange, error->text);
    else
      answer(exchange, (int)call->status, &call->answer);
    abx__conn_pump_soon(exchange->conn);
  }
  free_sign_in(call);
}

/* What names the client, which a refresh has to repeat. */
static json_t *describe_client(const abx__headers *fields, const json_t *parameters, bool is_json) {
  return json_pack("{s{ss* ss*} s{ss ss* ss*} sb}", "parameters", "client_id",
                   abx__json_string(parameters, "client_id"), "client_secret",
                   abx__json_string(parameters, "client_secret"), "headers", "Content-Type",
                   is_json ? "application/json" : "application/x-www-form-urlencoded", "User-Agent",
                   abx__headers_get(fields, "user-agent"), "Authorization",
                   abx__headers_get(fields, "authorization"), "json", is_json);
}

static void start_sign_in(abx__exchange *exchange, json_t *login, const json_t *parameters,
                          bool is_json) {
  const abx__http_spec *spec = &exchange->conn->http->spec;
  sign_in *call = spec->logins->underway ? NULL : calloc(1, sizeof *call);
  if (call) {
    *call = (sign_in){.logins = spec->logins,
                      .exchange = exchange,
                      .original = json_incref(login),
                      .login = json_deep_copy(login),
                      .client = describe_client(&exchange->request.fields, parameters, is_json)};
    abx__buf_add(&call->request, exchange->upload.data.data, exchange->upload.data.len);
    abx__job_spec job = {.work = sign_in_work, .done = sign_in_done, .user = call};
    if (call->login && call->client && abx__job_start(spec->ctx, &job, NULL, NULL) == 0) {
      spec->logins->underway = call;
      return;
    }
    free_sign_in(call);
  }
  abx__exchange_fail(exchange, spec->logins->underway ? "another sign-in is under way"
                                                      : "the sign-in could not be started");
}

static bool is_sign_in(const char *grant) {
  return strcmp(grant, "authorization_code") == 0 ||
         strcmp(grant, "urn:ietf:params:oauth:grant-type:device_code") == 0;
}

static void serve_grant(abx__exchange *exchange, json_t *login, const json_t *parameters,
                        bool is_json) {
  const char *grant = abx__json_string(parameters, "grant_type");
  abx__buf body = {0};
  if (!grant || strcmp(exchange->request.method, "POST") != 0) {
    abx__exchange_refuse(exchange, 400, "login", "a token endpoint takes a POST with a grant_type");
  } else if (strcmp(grant, "refresh_token") == 0 && json_object_get(login, "shown")) {
    abx__login_write_reply(login, NULL, &body);
    answer(exchange, 200, &body);
  } else if (!abx__json_bool(login, "signs_in")) {
    abx__exchange_refuse(exchange, 403, "login",
                         "this box cannot sign in; on the host, run 'agentbox login %s'",
                         abx__json_string(login, "name"));
  } else if (is_sign_in(grant)) {
    start_sign_in(exchange, login, parameters, is_json);
  } else {
    abx__buf_text(&body, "{\"error\":\"unsupported_grant_type\"}");
    answer(exchange, 400, &body);
  }
}

void abx__logins_serve(abx__exchange *exchange) {
  const sign_in *underway = exchange->conn->http->spec.logins->underway;
  const abx__buf *body = &exchange->upload.data;
  if (underway && underway->exchange == exchange) return;
  if (exchange->expects_continue || !exchange->upload_wanted) abx__conn_again(exchange->conn);
  exchange->send_continue |= exchange->expects_continue;
  exchange->expects_continue = false;
  if (exchange->upload_wanted <= ABX__MAX_TOKEN_MESSAGE)
    exchange->upload_wanted = ABX__MAX_TOKEN_MESSAGE + 1;
  if (body->len > ABX__MAX_TOKEN_MESSAGE) {
    abx__exchange_refuse(exchange, 400, "login", "a request for a token is at most 64 KiB");
  } else if (exchange->upload.ended) {
    bool is_json = false;
    json_t *parameters = abx__login_parameters(body->data, body->len, &is_json);
    serve_grant(exchange, login_for(exchange), parameters, is_json);
    json_decref(parameters);
  }
}

void abx__logins_forget(const abx__exchange *exchange) {
  const abx__logins *logins = exchange->conn->http->spec.logins;
  if (logins && logins->underway && logins->underway->exchange == exchange)
    logins->underway->exchange = NULL;
}

void abx__logins_free(abx__logins *logins) {
  if (logins->underway) logins->underway->logins = NULL;
  json_decref(logins->all);
  *logins = (abx__logins){0};
}
