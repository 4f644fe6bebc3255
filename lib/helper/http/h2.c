/* Speaks HTTP/2 with the guest, on many streams at once. */
#include <stdio.h>
#include <stdlib.h>

#include "core/text.h"
#include "helper/http/state.h"
#include "http/h2.h"

static abx__guest_stream *find(abx__frontend *conn, int32_t id) {
  return abx__guest_stream_find(conn, (uint32_t)id);
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *user) {
  abx__frontend *conn = user;
  if (frame->headers.cat != NGHTTP2_HCAT_REQUEST) return 0;
  if (abx__guest_stream_new(conn, (uint32_t)frame->hd.stream_id)) return 0;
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
    return value_len <= ABX__MAX_METHOD && abx__header_name_valid(value, value_len) &&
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
  abx__guest_stream *stream = find(user, frame->hd.stream_id);
  if (!stream) return 0;
  if (frame->headers.cat != NGHTTP2_HCAT_REQUEST) {
    return abx__pipe_add_trailer(&stream->upload, (const char *)name, name_len, (const char *)value,
                                 value_len)
               ? 0
               : NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
  }
  if (!stream->asked &&
      !add_field(&stream->request, (const char *)name, (const char *)value, value_len))
    abx__guest_stream_refuse(user, stream, true,
                             "the request's headers are malformed, or larger than 64 KiB");
  return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *user) {
  (void)session;
  bool is_message = frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;
  abx__guest_stream *stream = is_message ? find(user, frame->hd.stream_id) : NULL;
  if (!stream) return 0;
  if (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) stream->upload.ended = true;
  if (stream->asked) return 0;
  const char *why = !stream->request.method                  ? "it has no method"
                    : !join_cookies(&stream->request.fields) ? "its cookies cannot be joined"
                                                             : abx__head_digest(&stream->request);
  if (why)
    abx__guest_stream_refuse(user, stream, false, "the request is malformed: %s", why);
  else
    stream->asked = true;
  return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t len, void *user) {
  (void)flags;
  abx__guest_stream *stream = find(user, id);
  return abx__h2_take_data(session, stream ? &stream->upload : NULL,
                           stream ? &stream->upload_unacknowledged : NULL, data, len)
             ? 0
             : NGHTTP2_ERR_CALLBACK_FAILURE;
}

static int on_stream_close(nghttp2_session *session, int32_t id, uint32_t code, void *user) {
  (void)session;
  abx__guest_stream *stream = find(user, id);
  if (!stream) return 0;
  stream->guest_done = true;
  if (!stream->asked)
    abx__guest_stream_refuse(user, stream, false, "it ended before its headers did");
  if (code != NGHTTP2_NO_ERROR && !stream->delivered)
    stream->error = abx__format("the stream was reset (%s)", nghttp2_http2_strerror(code));
  return 0;
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *user) {
  (void)session;
  if (frame->hd.type == NGHTTP2_GOAWAY && frame->goaway.error_code != NGHTTP2_NO_ERROR)
    abx__frontend_finish(user, "malformed HTTP/2 (%s)",
                         nghttp2_http2_strerror(frame->goaway.error_code));
  bool is_message = frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;
  if (is_message && frame->hd.flags & NGHTTP2_FLAG_END_STREAM) {
    abx__guest_stream *stream = find(user, frame->hd.stream_id);
    if (stream) stream->delivered = true;
  }
  return 0;
}

static bool start(abx__frontend *conn) {
  static const abx__h2_handlers handlers = {on_begin_headers, on_header,       on_frame,
                                            on_data,          on_stream_close, on_frame_sent};
  return (conn->side_state = abx__h2_new(true, &handlers, ABX__BODY_WINDOW, conn));
}

static void release(abx__frontend *conn) { nghttp2_session_del(conn->side_state); }

static void note_progress(abx__frontend *conn, int rc) {
  if (rc < 0) abx__frontend_finish(conn, "malformed HTTP/2 (%s)", nghttp2_strerror(rc));
  if (rc > 0) abx__frontend_again(conn);
}

static void read_requests(abx__frontend *conn) {
  /* A guest that does not read its answers gets no more. */
  if (abx__channel_backlog(&conn->guest) >= 4 * (size_t)ABX__WINDOW) return;
  if (abx__channel_backlog(&conn->owner) >= ABX__BODY_WINDOW) return;
  note_progress(conn, abx__h2_receive(conn->side_state, &conn->guest));
  if (conn->guest.ended && !conn->again) abx__frontend_finish(conn, NULL);
}

static ssize_t read_answer(nghttp2_session *session, int32_t id, uint8_t *out, size_t max,
                           uint32_t *flags, nghttp2_data_source *source, void *user) {
  (void)source;
  abx__guest_stream *stream = find(user, id);
  if (!stream || (stream->broken && stream->answer.data.len == 0))
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
  return abx__h2_read_pipe(session, id, &stream->answer, out, max, flags);
}

static int submit_continue(nghttp2_session *session, int32_t id) {
  nghttp2_nv status = {(uint8_t *)":status", (uint8_t *)"100", 7, 3, NGHTTP2_NV_FLAG_NONE};
  return nghttp2_submit_headers(session, NGHTTP2_FLAG_NONE, id, NULL, &status, 1, NULL);
}

static int submit_response(nghttp2_session *session, abx__guest_stream *stream) {
  const abx__head *response = &stream->response;
  char status[12];
  snprintf(status, sizeof status, "%d", response->status);
  abx__h2_fields list = {0};
  abx__h2_add(&list, ":status", status);
  abx__h2_add_all(&list, &response->fields, response->length);
  /* gRPC puts a status in the head only if that also ends the stream. */
  bool is_all = abx__pipe_is_spent(&stream->answer);
  nghttp2_data_provider body = {.read_callback = read_answer};
  int rc = list.array.bad ? NGHTTP2_ERR_NOMEM
                          : nghttp2_submit_response(session, (int32_t)stream->id,
                                                    ABX__H2_LIST(list), is_all ? NULL : &body);
  abx__buf_free(&list.array);
  stream->head_delivered = true;
  return rc;
}

static int submit_news(nghttp2_session *session, abx__guest_stream *stream) {
  int32_t id = (int32_t)stream->id;
  /* The guest gets credit only as the owner gives it, so that no body piles up here. */
  abx__h2_acknowledge(session, id, &stream->upload_unacknowledged,
                      stream->upload.data.len + stream->upload_in_flight);
  if (stream->unanswered) {
    stream->guest_done = true;
    return nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, id, NGHTTP2_REFUSED_STREAM);
  }
  if (stream->send_continue && !stream->head_delivered) ABX__TRY(submit_continue(session, id));
  stream->send_continue = false;
  if (!stream->answered) return 0;
  if (!stream->head_delivered) return submit_response(session, stream);
  if (stream->answer.data.len > 0 || stream->answer.ended || stream->broken)
    nghttp2_session_resume_data(session, id); /* fails, harmlessly, unless it was waiting */
  return 0;
}

static void write_responses(abx__frontend *conn) {
  nghttp2_session *session = conn->side_state;
  ABX__EACH_GUEST_STREAM(stream, conn) {
    if (!stream->guest_done && submit_news(session, stream) < 0)
      abx__frontend_finish(conn, "out of memory");
  }
  note_progress(conn, abx__h2_send(session, &conn->guest));
  if (!nghttp2_session_want_read(session) && !nghttp2_session_want_write(session))
    abx__frontend_finish(conn, NULL);
}

const abx__guest_side abx__guest_h2 = {start, read_requests, write_responses, release};
