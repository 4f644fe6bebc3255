/* Speaks HTTP/2 with the guest, with an exchange for each stream. */
#include <stdio.h>
#include <stdlib.h>

#include "core/text.h"
#include "http/conn.h"
#include "http/h2.h"

enum { STREAM_WINDOW = 256 << 10, MAX_METHOD = 32 };

static abx__exchange *find(abx__http_conn *conn, int32_t stream) {
  ABX__EACH_EXCHANGE(exchange, conn) {
    if (exchange->guest_stream == stream && !exchange->guest_done) return exchange;
  }
  return NULL;
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *user) {
  abx__http_conn *conn = user;
  if (frame->headers.cat != NGHTTP2_HCAT_REQUEST) return 0;
  /* Streams that were reset at once stay in the list until the pump gets to them. */
  abx__exchange *exchange =
      conn->exchanges.count < 4 * (size_t)ABX__H2_MAX_STREAMS ? abx__exchange_new(conn) : NULL;
  if (exchange) {
    exchange->guest_stream = frame->hd.stream_id;
    return 0;
  }
  nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, frame->hd.stream_id,
                            NGHTTP2_REFUSED_STREAM);
  return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

/* HTTP/2 may split cookies over many fields, which HTTP/1.1 may not. */
static bool join_cookies(abx__headers *fields) {
  if (abx__headers_count(fields, "cookie") < 2) return true;
  abx__buf joined = {0};
  abx__headers_join(fields, "cookie", &joined);
  bool good = !joined.bad && abx__headers_set(fields, "cookie", (char *)joined.data) == 0;
  abx__buf_free(&joined);
  return good;
}

static bool add_field(abx__head *request, const char *name, const char *value, size_t value_len) {
  abx__headers *fields = &request->fields;
  size_t used = fields->bytes + (request->target ? strlen(request->target) : 0);
  if (used + strlen(name) + value_len > ABX__MAX_HEAD) return false;
  if (strcmp(name, ":method") == 0)
    return value_len <= MAX_METHOD && abx__header_name_valid(value, value_len) &&
           (request->method = strdup(value));
  if (strcmp(name, ":path") == 0) {
    for (size_t i = 0; i < value_len; i++)
      if ((uint8_t)value[i] <= ' ' || value[i] == 0x7f) return false;
    return (request->target = strdup(value));
  }
  if (strcmp(name, ":authority") == 0) name = "host";
  if (name[0] == ':') return true;
  const char *earlier = strcmp(name, "host") == 0 ? abx__headers_get(fields, name) : NULL;
  if (earlier && strcmp(earlier, value) == 0) return true;
  return abx__headers_add(fields, name, strlen(name), value, value_len) == 0;
}

/* nghttp2 ends both strings with a NUL, and has refused an inner one and a repeated :field. */
static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_len, const uint8_t *value, size_t value_len, uint8_t flags,
                     void *user) {
  (void)session, (void)flags;
  abx__exchange *exchange = find(user, frame->hd.stream_id);
  if (!exchange) return 0;
  if (frame->headers.cat != NGHTTP2_HCAT_REQUEST) {
    exchange->bytes_sent += name_len + value_len;
    return abx__pipe_add_trailer(&exchange->upload, (const char *)name, name_len,
                                 (const char *)value, value_len)
               ? 0
               : NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
  }
  if (exchange->stage == ABX__READING &&
      !add_field(&exchange->request, (const char *)name, (const char *)value, value_len))
    abx__exchange_refuse(exchange, 431, "http",
                         "the request's headers are malformed, or larger than 64 KiB");
  return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *user) {
  (void)session;
  bool is_message = frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;
  abx__exchange *exchange = is_message ? find(user, frame->hd.stream_id) : NULL;
  if (!exchange) return 0;
  if (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) exchange->upload.ended = true;
  if (exchange->stage != ABX__READING) return 0;
  const char *why = !exchange->request.method ? "it has no method"
                    : !join_cookies(&exchange->request.fields)
                        ? "its cookies cannot be joined"
                        : abx__head_digest(&exchange->request);
  if (why)
    abx__exchange_refuse(exchange, 400, "http", "the request is malformed: %s", why);
  else
    exchange->stage = ABX__ASKED;
  return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *data,
                   size_t len, void *user) {
  (void)flags;
  abx__exchange *exchange = find(user, stream);
  if (exchange) exchange->bytes_sent += len;
  return abx__h2_take_data(session, exchange ? &exchange->upload : NULL,
                           exchange ? &exchange->upload_unacknowledged : NULL, data, len)
             ? 0
             : NGHTTP2_ERR_CALLBACK_FAILURE;
}

static int on_stream_close(nghttp2_session *session, int32_t stream, uint32_t code, void *user) {
  (void)session;
  abx__exchange *exchange = find(user, stream);
  if (!exchange) return 0;
  exchange->guest_done = true;
  if (code != NGHTTP2_NO_ERROR && !exchange->delivered) {
    char why[64];
    snprintf(why, sizeof why, "the stream was reset (%s)", nghttp2_http2_strerror(code));
    abx__exchange_note_error(exchange, why);
  }
  return 0;
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *user) {
  (void)session;
  if (frame->hd.type == NGHTTP2_GOAWAY && frame->goaway.error_code != NGHTTP2_NO_ERROR)
    abx__conn_finish(user, "malformed HTTP/2 (%s)",
                     nghttp2_http2_strerror(frame->goaway.error_code));
  bool is_message = frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;
  if (is_message && frame->hd.flags & NGHTTP2_FLAG_END_STREAM) {
    abx__exchange *exchange = find(user, frame->hd.stream_id);
    if (exchange) exchange->delivered = true;
  }
  return 0;
}

static bool start(abx__http_conn *conn) {
  static const abx__h2_handlers handlers = {on_begin_headers, on_header,       on_frame,
                                            on_data,          on_stream_close, on_frame_sent};
  return (conn->side_state = abx__h2_new(true, &handlers, STREAM_WINDOW, conn));
}

static void release(abx__http_conn *conn) { nghttp2_session_del(conn->side_state); }

static void note_progress(abx__http_conn *conn, int rc) {
  if (rc < 0) abx__conn_finish(conn, "malformed HTTP/2 (%s)", nghttp2_strerror(rc));
  if (rc > 0) abx__conn_again(conn);
}

static void read_requests(abx__http_conn *conn) {
  /* A guest that does not read its answers gets no more. */
  if (abx__channel_backlog(&conn->guest) >= 4 * (size_t)ABX__WINDOW) return;
  note_progress(conn, abx__h2_receive(conn->side_state, &conn->guest));
  if (conn->guest.ended && !conn->again) abx__conn_finish(conn, NULL);
}

static ssize_t read_answer(nghttp2_session *session, int32_t stream, uint8_t *out, size_t max,
                           uint32_t *flags, nghttp2_data_source *source, void *user) {
  (void)source;
  abx__exchange *exchange = find(user, stream);
  if (!exchange || (exchange->broken && exchange->answer->data.len == 0))
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
  ssize_t len = abx__h2_read_pipe(session, stream, exchange->answer, out, max, flags);
  if (len > 0) exchange->bytes_received += (uint64_t)len;
  return len;
}

static int submit_continue(nghttp2_session *session, int32_t stream) {
  nghttp2_nv status = {(uint8_t *)":status", (uint8_t *)"100", 7, 3, NGHTTP2_NV_FLAG_NONE};
  return nghttp2_submit_headers(session, NGHTTP2_FLAG_NONE, stream, NULL, &status, 1, NULL);
}

static int submit_response(nghttp2_session *session, abx__exchange *exchange) {
  const abx__head *response = &exchange->response;
  const abx__pipe *answer = exchange->answer;
  char status[12];
  snprintf(status, sizeof status, "%d", response->status);
  abx__h2_fields list = {0};
  abx__h2_add(&list, ":status", status);
  abx__h2_add_all(&list, &response->fields, response->length);
  /* gRPC puts a status in the head only if that also ends the stream. */
  bool is_all = answer->ended && answer->data.len == 0 && answer->trailers.count == 0;
  nghttp2_data_provider body = {.read_callback = read_answer};
  int rc = list.array.bad ? NGHTTP2_ERR_NOMEM
                          : nghttp2_submit_response(session, exchange->guest_stream,
                                                    ABX__H2_LIST(list), is_all ? NULL : &body);
  abx__buf_free(&list.array);
  exchange->head_delivered = true;
  return rc;
}

static int submit_news(nghttp2_session *session, abx__exchange *exchange) {
  int32_t stream = exchange->guest_stream;
  size_t held = exchange->upload.data.len;
  abx__h2_acknowledge(session, stream, &exchange->upload_unacknowledged,
                      held - ABX__MIN(held, exchange->upload_wanted));
  if (exchange->unanswered) {
    exchange->guest_done = true;
    return nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, stream, NGHTTP2_REFUSED_STREAM);
  }
  if (exchange->send_continue && !exchange->head_delivered)
    ABX__TRY(submit_continue(session, stream));
  exchange->send_continue = false;
  if (exchange->stage != ABX__ANSWERED) return 0;
  if (!exchange->head_delivered) return submit_response(session, exchange);
  if (exchange->answer->data.len > 0 || exchange->answer->ended || exchange->broken)
    nghttp2_session_resume_data(session, stream); /* fails, harmlessly, unless it was waiting */
  return 0;
}

static void write_responses(abx__http_conn *conn) {
  nghttp2_session *session = conn->side_state;
  ABX__EACH_EXCHANGE(exchange, conn) {
    if (!exchange->guest_done && submit_news(session, exchange) < 0)
      abx__conn_finish(conn, "out of memory");
  }
  note_progress(conn, abx__h2_send(session, &conn->guest));
  if (!nghttp2_session_want_read(session) && !nghttp2_session_want_write(session))
    abx__conn_finish(conn, NULL);
}

const abx__guest_side abx__guest_h2 = {start, read_requests, write_responses, release};
