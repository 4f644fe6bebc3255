/* Speaks HTTP/2 with a server, with a stream for each exchange. */
#include <stdio.h>
#include <stdlib.h>

#include "http/conn.h"
#include "http/h2.h"

enum { STREAM_WINDOW = 1 << 20 };

static abx__exchange *find(abx__upstream *upstream, int32_t stream) {
  ABX__EACH_EXCHANGE(exchange, upstream->conn) {
    if (exchange->upstream == upstream && exchange->upstream_stream == stream) return exchange;
  }
  return NULL;
}

static bool add_field(abx__head *response, const char *name, size_t name_len, const char *value,
                      size_t value_len) {
  if (name[0] == ':') { /* nghttp2 lets only a :status of three digits through */
    response->status = (int)strtol(value, NULL, 10);
    return response->status >= 100;
  }
  return response->fields.bytes + name_len + value_len <= ABX__MAX_HEAD &&
         abx__headers_add(&response->fields, name, name_len, value, value_len) == 0;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_len, const uint8_t *value, size_t value_len, uint8_t flags,
                     void *user) {
  (void)session, (void)flags;
  abx__exchange *exchange = find(user, frame->hd.stream_id);
  if (!exchange || frame->hd.type != NGHTTP2_HEADERS) return 0;
  bool added = exchange->stage == ABX__SENT
                   ? add_field(&exchange->response, (const char *)name, name_len,
                               (const char *)value, value_len)
                   : abx__pipe_add_trailer(&exchange->download, (const char *)name, name_len,
                                           (const char *)value, value_len);
  if (!added) abx__exchange_fail(exchange, "its headers are malformed, or larger than 64 KiB");
  return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *user) {
  (void)session;
  bool is_message = frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;
  abx__exchange *exchange = is_message ? find(user, frame->hd.stream_id) : NULL;
  if (!exchange) return 0;
  if (exchange->stage == ABX__SENT) {
    const char *why = abx__head_digest(&exchange->response);
    if (why)
      abx__exchange_fail(exchange, why);
    else
      abx__exchange_respond(exchange);
  }
  if (exchange->upstream && exchange->stage != ABX__SENT &&
      frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
    exchange->download.ended = true;
  return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *data,
                   size_t len, void *user) {
  (void)flags;
  abx__exchange *exchange = find(user, stream);
  return abx__h2_take_data(session, exchange ? &exchange->download : NULL,
                           exchange ? &exchange->download_unacknowledged : NULL, data, len)
             ? 0
             : NGHTTP2_ERR_CALLBACK_FAILURE;
}

static int on_stream_close(nghttp2_session *session, int32_t stream, uint32_t code, void *user) {
  (void)session;
  abx__upstream *upstream = user;
  abx__exchange *exchange = find(upstream, stream);
  if (!exchange) return 0;
  upstream->was_used |= exchange->download.ended;
  char why[64] = "";
  if (!exchange->download.ended)
    snprintf(why, sizeof why, "it reset the stream (%s)", nghttp2_http2_strerror(code));
  abx__exchange_lose_upstream(exchange,
                              code == NGHTTP2_REFUSED_STREAM ? ABX__LOST_UNREAD : ABX__LOST, why);
  return 0;
}

static bool start(abx__upstream *upstream) {
  static const abx__h2_handlers handlers = {
      .header = on_header, .frame = on_frame, .data = on_data, .stream_close = on_stream_close};
  return (upstream->side_state = abx__h2_new(false, &handlers, STREAM_WINDOW, upstream));
}

static void release(abx__upstream *upstream) { nghttp2_session_del(upstream->side_state); }

static bool has_room(const abx__upstream *upstream) {
  nghttp2_session *session = upstream->side_state;
  if (!upstream->was_used && upstream->active == 0) return true; /* so that a failure is seen */
  return !upstream->channel.ended && nghttp2_session_check_request_allowed(session) &&
         upstream->active <
             nghttp2_session_get_remote_settings(session, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
}

static void abandon(abx__upstream *upstream, abx__exchange *exchange) {
  nghttp2_submit_rst_stream(upstream->side_state, NGHTTP2_FLAG_NONE, exchange->upstream_stream,
                            NGHTTP2_CANCEL);
}

static ssize_t read_upload(nghttp2_session *session, int32_t stream, uint8_t *out, size_t max,
                           uint32_t *flags, nghttp2_data_source *source, void *user) {
  (void)source;
  abx__exchange *exchange = find(user, stream);
  if (!exchange) return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
  ssize_t len = abx__h2_read_pipe(session, stream, &exchange->upload, out, max, flags);
  exchange->upload_started |= len > 0;
  return len;
}

static void send_request(abx__upstream *upstream, abx__exchange *exchange) {
  const abx__head *request = &exchange->request;
  char room[ABX__HOST_SIZE + 6];
  abx__h2_fields list = {0};
  abx__h2_add(&list, ":method", request->method);
  abx__h2_add(&list, ":scheme", upstream->channel.tls ? "https" : "http");
  abx__h2_add(&list, ":authority", abx__exchange_authority(exchange, room));
  /* A secret stays out of the compression table, where a guess could be measured against it. */
  if (exchange->credentials.used) list.flags = NGHTTP2_NV_FLAG_NO_INDEX;
  abx__h2_add(&list, ":path", (const char *)exchange->target.data);
  if (request->takes_trailers) abx__h2_add(&list, "te", "trailers");
  abx__h2_add_all(&list, exchange->fields, request->length);
  nghttp2_data_provider body = {.read_callback = read_upload};
  exchange->upstream_stream =
      list.array.bad
          ? NGHTTP2_ERR_NOMEM
          : nghttp2_submit_request(upstream->side_state, NULL, ABX__H2_LIST(list),
                                   abx__exchange_upload_length(exchange) ? &body : NULL, NULL);
  abx__buf_free(&list.array);
  if (exchange->upstream_stream < 0)
    abx__exchange_lose_upstream(exchange, ABX__LOST, nghttp2_strerror(exchange->upstream_stream));
}

static void pump(abx__upstream *upstream) {
  nghttp2_session *session = upstream->side_state;
  abx__channel *channel = &upstream->channel;
  ABX__EACH_EXCHANGE(exchange, upstream->conn) {
    if (exchange->upstream != upstream) continue;
    abx__h2_acknowledge(session, exchange->upstream_stream, &exchange->download_unacknowledged,
                        exchange->download.data.len);
    if (exchange->upload.data.len > 0 || exchange->upload.ended)
      nghttp2_session_resume_data(session, exchange->upstream_stream);
  }
  /* Sending comes first: a response to a stream that is not open yet would be an error. */
  int sent = abx__h2_send(session, channel);
  int received = sent < 0 ? sent : abx__h2_receive(session, channel);
  if (received < 0)
    abx__upstream_close(upstream, ABX__LOST, "it does not speak HTTP/2 correctly");
  else if (sent > 0 || received > 0)
    abx__conn_again(upstream->conn);
  else if (channel->ended ||
           (!nghttp2_session_want_read(session) && !nghttp2_session_want_write(session)))
    abx__upstream_close(upstream, upstream->was_used ? ABX__LOST_STALE : ABX__LOST,
                        channel->failure ? channel->failure : "it closed the connection");
}

const abx__upstream_side abx__upstream_h2 = {start, has_room, send_request, pump, abandon, release};
