/* Speaks HTTP/1.1 with the guest, one exchange at a time. Pipelined requests wait in the
 * channel. */
#include <inttypes.h>
#include <stdlib.h>

#include "http/conn.h"
#include "http/message/h1.h"

typedef struct guest {
  abx__h1_parser parser;
  abx__exchange *exchange;
  bool chunked; /* the response */
  bool closes;  /* after this exchange */
  bool lost;    /* we no longer know where a request ends, so nothing more is read */
} guest;

static bool start(abx__http_conn *conn) { return (conn->side_state = calloc(1, sizeof(guest))); }

static void release(abx__http_conn *conn) { free(conn->side_state); }

static void refuse_malformed(guest *self, int status) {
  self->lost = self->closes = true;
  abx__exchange_refuse(
      self->exchange, status, "http",
      "the request is malformed: %s. Another protocol than HTTP needs a tcp:// rule",
      self->parser.why);
}

static void read_head(abx__http_conn *conn, guest *self) {
  abx__head head = {0};
  int rc = abx__h1_read_head(&self->parser, ABX__H1_REQUEST, &conn->guest.in, &head);
  if (rc == 0) {
    if (conn->guest.ended && conn->guest.in.len > 0)
      abx__conn_finish(conn, "the connection closed inside a request");
    if (conn->guest.ended) abx__conn_finish(conn, NULL);
    return;
  }
  abx__conn_again(conn);
  if (!(self->exchange = abx__exchange_new(conn))) {
    abx__head_free(&head);
    abx__conn_finish(conn, "this box has too many open requests");
    return;
  }
  self->exchange->request = head;
  self->closes = head.closes;
  if (rc < 0) {
    refuse_malformed(self, rc == ABX_ELIMIT ? 431 : 400);
    return;
  }
  self->exchange->stage = ABX__ASKED;
  abx__h1_expect_body(&self->parser, &head);
}

static void read_body(abx__http_conn *conn, guest *self) {
  abx__exchange *exchange = self->exchange;
  abx__pipe *upload = &exchange->upload;
  abx__buf *in = &conn->guest.in;
  if (upload->ended || self->lost ||
      (upload->data.len >= ABX__WINDOW && upload->data.len >= exchange->upload_wanted))
    return;
  size_t unread = in->len, held = upload->data.len + upload->trailers.bytes;
  if (exchange->tunnel) {
    abx__buf_add(&upload->data, in->data, in->len);
    abx__buf_consume(in, in->len);
    upload->ended = conn->guest.ended;
    if (upload->data.bad) abx__conn_finish(conn, "out of memory");
  } else if (abx__h1_read_body(&self->parser, in, conn->guest.ended, upload) < 0) {
    if (conn->guest.ended)
      abx__conn_finish(conn, "%s", self->parser.why);
    else
      refuse_malformed(self, 400);
  }
  exchange->bytes_sent += upload->data.len + upload->trailers.bytes - held;
  if (in->len < unread || upload->ended) abx__conn_again(conn);
}

static void read_requests(abx__http_conn *conn) {
  guest *self = conn->side_state;
  /* A guest that does not read its answers gets no more. */
  if (!self->exchange && !abx__channel_full(&conn->guest)) read_head(conn, self);
  if (!self->exchange) return;
  read_body(conn, self);
  /* Without TLS some clients half-close and then wait for the answer. With it, they have left. */
  const abx__exchange *exchange = self->exchange;
  if (conn->guest.tls && conn->guest.ended && !exchange->tunnel && !exchange->delivered)
    abx__conn_finish(conn, NULL);
}

static void write_head(abx__buf *out, guest *self) {
  abx__exchange *exchange = self->exchange;
  const abx__head *response = &exchange->response;
  bool has_no_length = response->length == ABX__UNKNOWN_LENGTH && !exchange->bodiless;
  self->chunked = has_no_length && !exchange->tunnel && !exchange->request.old_version;
  /* After an early refusal a client may send the rest of its body or not, so we cannot go on. */
  self->closes |= exchange->tunnel || (has_no_length && !self->chunked) ||
                  (!exchange->upload.ended &&
                   (response->status >= 300 || exchange->expects_continue || !exchange->upstream));

  abx__buf_printf(out, "HTTP/1.1 %d %s\r\n", response->status,
                  response->reason ? response->reason : abx__h1_reason(response->status));
  abx__h1_write_fields(out, &response->fields);
  if (exchange->tunnel)
    abx__buf_text(out, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
  else if (self->closes)
    abx__buf_text(out, "Connection: close\r\n");
  else if (exchange->request.old_version)
    abx__buf_text(out, "Connection: keep-alive\r\n");
  if (self->chunked)
    abx__buf_text(out, "Transfer-Encoding: chunked\r\n");
  else if (response->length >= 0 && !exchange->tunnel)
    abx__buf_printf(out, "Content-Length: %" PRId64 "\r\n", response->length);
  abx__buf_text(out, "\r\n");
  exchange->head_delivered = true;
}

static void write_body(abx__http_conn *conn, guest *self) {
  abx__exchange *exchange = self->exchange;
  abx__pipe *answer = exchange->answer;
  if (abx__channel_full(&conn->guest)) return;
  size_t len = abx__h1_write_body(&conn->guest.out, answer, 2 * (size_t)ABX__WINDOW, self->chunked);
  exchange->bytes_received += len;
  if (len > 0) abx__conn_again(conn);
  if (answer->data.len > 0) return;
  if (exchange->broken) {
    abx__conn_finish(conn, "%s", exchange->error ? exchange->error : exchange->verdict.reason);
  } else if (answer->ended) {
    if (self->chunked) abx__h1_write_last_chunk(&conn->guest.out, &answer->trailers);
    exchange->delivered = true;
  }
}

static void end_exchange(abx__http_conn *conn, guest *self) {
  abx__exchange *exchange = self->exchange;
  bool upload_goes_on = exchange->upstream && !exchange->tunnel && exchange->response.status < 300;
  if (self->lost) {
    abx__conn_finish(conn, "malformed HTTP: %s", self->parser.why);
  } else if (self->closes) {
    if (!upload_goes_on) abx__conn_finish(conn, NULL);
  } else if (exchange->upload.ended) {
    exchange->guest_done = true;
    self->exchange = NULL;
    abx__conn_again(conn);
  }
}

static void write_responses(abx__http_conn *conn) {
  guest *self = conn->side_state;
  abx__exchange *exchange = self->exchange;
  if (!exchange) return;
  if (exchange->unanswered) {
    abx__conn_finish(conn, NULL);
    return;
  }
  if (exchange->send_continue && !exchange->head_delivered)
    abx__buf_text(&conn->guest.out, "HTTP/1.1 100 Continue\r\n\r\n");
  exchange->send_continue = false;
  if (exchange->stage != ABX__ANSWERED) return;
  if (!exchange->head_delivered) write_head(&conn->guest.out, self);
  if (!exchange->delivered) write_body(conn, self);
  if (exchange->delivered) end_exchange(conn, self);
}

const abx__guest_side abx__guest_h1 = {start, read_requests, write_responses, release};
