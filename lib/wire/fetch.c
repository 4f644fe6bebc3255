/* Sends a request to the helper that speaks HTTP, and takes its answer. */
#include "wire/fetch.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/encode.h"
#include "core/text.h"

/* The helper itself gives up on each of a chain of silent servers after a minute. */
enum { PATIENCE_SECONDS = 600, GRACE_SECONDS = 10 };

static void add_optional(abx__buf *out, const char *text) {
  abx__buf_u8(out, text != NULL);
  if (text) abx__buf_string(out, text);
}

static void write_request(const abx__fetch_request *request, abx__buf *out) {
  static const char *const variables[] = {"http_proxy", "https_proxy", "HTTPS_PROXY", "all_proxy",
                                          "ALL_PROXY",  "no_proxy",    "NO_PROXY"};
  const char *const texts[] = {request->url,      request->proxy, request->route,     request->user,
                               request->password, request->token, request->user_agent};
  for (size_t i = 0; i < ABX__COUNT(texts); i++) add_optional(out, texts[i]);
  abx__buf_blob(out, request->headers.at, request->headers.left);
  abx__buf_blob(out, request->roots.at, request->roots.left);
  abx__buf_u8(out, request->post.at != NULL);
  abx__buf_blob(out, request->post.at, request->post.left);
  abx__buf_u64(out, request->from);
  abx__buf_u32(out, request->timeout_seconds);
  abx__buf_u8(out, request->allows_plain);
  abx__buf_u8(out, request->follows);
  for (size_t i = 0; i < ABX__COUNT(variables); i++) {
    const char *value = getenv(variables[i]);
    if (!value) continue;
    abx__buf_string(out, variables[i]);
    abx__buf_string(out, value);
  }
}

static int send_request(abx__call *call, abx__job *job, const abx__fetch_request *request,
                        abx__error *error) {
  static const abx__helper_spec spec = {"fetch", "the helper that downloads"};
  uint64_t seconds =
      request->timeout_seconds ? request->timeout_seconds + GRACE_SECONDS : PATIENCE_SECONDS;
  if (!call->is_open) ABX__TRY(abx__call_open(call, job, &spec, seconds * 1000, error));
  abx__buf bytes = {0};
  write_request(request, &bytes);
  int rc = bytes.bad ? abx__fail_memory(error) : 0;
  if (rc == 0) abx__call_send_whole(&call->channel, bytes.data, bytes.len);
  abx__wipe_buf(&bytes);
  return rc;
}

static bool read_result(abx__cur body, abx__fetch_result *result) {
  result->outcome = abx__cur_u8(&body);
  result->status = abx__cur_u16(&body);
  const char *why = abx__cur_string(&body);
  abx__escape_into(result->why, sizeof result->why, why, strlen(why));
  snprintf(result->challenge, sizeof result->challenge, "%s", abx__cur_string(&body));
  return abx__cur_done(&body) && result->outcome <= ABX__FETCH_HOPELESS;
}

/* 1 if `take` has had enough. */
static int receive(abx__call *call, const abx__fetch_request *request, abx__fetch_result *result,
                   abx__error *error) {
  for (;;) {
    abx__cur body;
    int kind = abx__call_receive(call, &body, error);
    if (kind < 0) return kind;
    if (kind == ABX__FETCH_RESULT && read_result(body, result)) return 0;
    if (kind == ABX__FETCH_STATUS && !result->status && (result->status = abx__cur_u16(&body)))
      continue;
    if (kind != ABX__FILES_DATA || !result->status) return abx__call_nonsense(call, error);
    int rc = request->take(request->context, result->status, body, error);
    if (rc != 0) return rc;
  }
}

int abx__fetch(abx__call *call, abx__job *job, const abx__fetch_request *request,
               abx__fetch_result *result, abx__error *error) {
  abx__error cause = {.text = "the reply is too long"};
  *result = (abx__fetch_result){0};
  ABX__TRY(send_request(call, job, request, error));
  int rc = receive(call, request, result, &cause);
  if (rc == 0) return 0;
  bool helper_ended = !call->is_open;
  abx__call_close(call);
  if (rc < 0 && !helper_ended) return abx__fail(error, rc, "%s", cause.text);
  result->outcome = ABX__FETCH_BROKEN;
  snprintf(result->why, sizeof result->why, "%s", cause.text);
  return 0;
}
