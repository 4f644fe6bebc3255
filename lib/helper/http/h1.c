/* Speaks HTTP/1.1 with the guest, one exchange at a time. Pipelined requests wait in the
 * channel. */
#include <inttypes.h>
#include <stdlib.h>

#include "helper/http/state.h"
#include "http/message/h1.h"

typedef struct guest {
  abx__h1_parser parser;
  abx__guest_stream *stream;
  uint32_t last_id;
  bool chunked; /* the response */
  bool closes;  /* after this exchange */
  bool lost;    /* we no longer know where a request ends, so nothing more is read */
} guest;

static bool start(abx__frontend *conn) { return (conn->side_state = calloc(1, sizeof(guest))); }

static void release(abx__frontend *conn) { free(conn->side_state); }

static void refuse_malformed(abx__frontend *conn, guest *self, bool is_too_large) {
  self->lost = self->closes = true;
  abx__guest_stream_refuse(
      conn, self->stream, is_too_large,
      "the request is malformed: %s. Another protocol than HTTP needs a tcp:// rule",
      self->parser.why);
}

static void read_head(abx__frontend *conn, guest *self) {
  abx__head head = {0};
  int rc = abx__h1_read_head(&self->parser, ABX__H1_REQUEST, &conn->guest.in, &head);
  if (rc == 0) {
    if (conn->guest.ended && conn->guest.in.len > 0)
      abx__frontend_finish(conn, "the connection closed inside a request");
    if (conn->guest.ended) abx__frontend_finish(conn, NULL);
    return;
  }
  abx__frontend_again(conn);
  if (!(self->stream = abx__guest_stream_new(conn, ++self->last_id))) {
    abx__head_free(&head);
    abx__frontend_finish(conn, "out of memory");
    return;
  }
  self->stream->request = head;
  self->closes = head.closes;
  if (rc < 0) {
    refuse_malformed(conn, self, rc == ABX_ELIMIT);
    return;
  }
  self->stream->asked = true;
  abx__h1_expect_body(&self->parser, &head);
}

static void read_body(abx__frontend *conn, guest *self) {
  abx__guest_stream *stream = self->stream;
  abx__pipe *upload = &stream->upload;
  abx__buf *in = &conn->guest.in;
  if (upload->ended || self->lost || upload->data.len >= ABX__WINDOW) return;
  size_t unread = in->len;
  if (stream->tunnel) {
    abx__buf_add(&upload->data, in->data, in->len);
    abx__buf_consume(in, in->len);
    upload->ended = conn->guest.ended;
    if (upload->data.bad) abx__frontend_finish(conn, "out of memory");
  } else if (abx__h1_read_body(&self->parser, in, conn->guest.ended, upload) < 0) {
    if (conn->guest.ended)
      abx__frontend_finish(conn, "%s", self->parser.why);
    else
      refuse_malformed(conn, self, false);
  }
  if (in->len < unread || upload->ended) abx__frontend_again(conn);
}

static void read_requests(abx__frontend *conn) {
  guest *self = conn->side_state;
  /* A guest that does not read its answers gets no more. */
  if (conn->streams.count == 0 && !abx__channel_full(&conn->guest)) read_head(conn, self);
  if (!self->stream) return;
  read_body(conn, self);
  /* Without TLS some clients half-close and then wait for the answer. With it, they have left. */
  const abx__guest_stream *stream = self->stream;
  if (conn->guest.tls && conn->guest.ended && !stream->tunnel && !stream->delivered)
    abx__frontend_finish(conn, NULL);
}

static void write_head(abx__buf *out, guest *self) {
  abx__guest_stream *stream = self->stream;
  const abx__head *response = &stream->response;
  bool has_no_length = response->length == ABX__UNKNOWN_LENGTH && !stream->bodiless;
  self->chunked = has_no_length && !stream->tunnel && !stream->request.old_version;
  /* After an early refusal a client may send the rest of its body or not, so we cannot go on. */
  self->closes |= stream->tunnel || (has_no_length && !self->chunked) ||
                  (!stream->upload.ended &&
                   (response->status >= 300 || stream->continue_owed || !stream->has_upstream));

  abx__buf_printf(out, "HTTP/1.1 %d %s\r\n", response->status,
                  response->reason ? response->reason : abx__h1_reason(response->status));
  abx__h1_write_fields(out, &response->fields);
  if (stream->tunnel)
    abx__buf_text(out, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
  else if (self->closes)
    abx__buf_text(out, "Connection: close\r\n");
  else if (stream->request.old_version)
    abx__buf_text(out, "Connection: keep-alive\r\n");
  if (self->chunked)
    abx__buf_text(out, "Transfer-Encoding: chunked\r\n");
  else if (response->length >= 0 && !stream->tunnel)
    abx__buf_printf(out, "Content-Length: %" PRId64 "\r\n", response->length);
  abx__buf_text(out, "\r\n");
  stream->head_delivered = true;
}

static void write_body(abx__frontend *conn, guest *self) {
  abx__guest_stream *stream = self->stream;
  abx__pipe *answer = &stream->answer;
  if (abx__channel_full(&conn->guest)) return;
  size_t len = abx__h1_write_body(&conn->guest.out, answer, 2 * (size_t)ABX__WINDOW, self->chunked);
  if (len > 0) abx__frontend_again(conn);
  if (answer->data.len > 0) return;
  if (stream->broken) {
    abx__frontend_finish(conn, "the answer was cut off");
  } else if (answer->ended) {
    if (self->chunked) abx__h1_write_last_chunk(&conn->guest.out, &answer->trailers);
    stream->delivered = true;
  }
}

static void end_stream(abx__frontend *conn, guest *self) {
  abx__guest_stream *stream = self->stream;
  bool upload_goes_on = stream->has_upstream && !stream->tunnel && stream->response.status < 300;
  if (self->lost) {
    abx__frontend_finish(conn, "malformed HTTP: %s", self->parser.why);
  } else if (self->closes) {
    if (!upload_goes_on) abx__frontend_finish(conn, NULL);
  } else if (stream->upload.ended) {
    stream->guest_done = true;
    self->stream = NULL;
    abx__frontend_again(conn);
  }
}

static void write_responses(abx__frontend *conn) {
  guest *self = conn->side_state;
  abx__guest_stream *stream = self->stream;
  if (!stream) return;
  if (stream->unanswered) {
    abx__frontend_finish(conn, NULL);
    return;
  }
  if (stream->send_continue && !stream->head_delivered)
    abx__buf_text(&conn->guest.out, "HTTP/1.1 100 Continue\r\n\r\n");
  stream->send_continue = false;
  if (!stream->answered) return;
  if (!stream->head_delivered) write_head(&conn->guest.out, self);
  if (!stream->delivered) write_body(conn, self);
  if (stream->delivered) end_stream(conn, self);
}

const abx__guest_side abx__guest_h1 = {start, read_requests, write_responses, release};
