/* Sends answers to the helper. It gets only what the guest may read: all of it has been masked. */
#include <stdio.h>

#include "http/conn.h"
#include "http/model/reader.h"

/* Past this much in a helper that the guest has yet to read, each answer gets a small window. */
enum { MAX_ANSWERS_IN_FLIGHT = 128 << 20, SMALL_WINDOW = 2 * ABX__LEAST_CREDIT };

static void tell(abx__exchange *exchange, uint8_t kind) {
  abx__message_add(&exchange->conn->helper.out, kind, exchange->id, NULL, 0);
  abx__conn_again(exchange->conn);
}

void abx__exchange_settle(abx__exchange *exchange) {
  if (exchange->conn->h2 || !exchange->answer_sent || exchange->broken) return;
  exchange->delivered = true;
  exchange->guest_done = exchange->upload.ended && !exchange->tunnel;
}

static void send_head(abx__buf *out, abx__exchange *exchange) {
  const abx__head *response = &exchange->response;
  exchange->head_delivered = true;
  abx__model_log_begin(exchange);
  exchange->answer_sent = abx__pipe_is_spent(exchange->answer);
  exchange->release_owed = exchange->upstream != NULL;
  size_t start = abx__message_begin(out, ABX__HTTP_RESPONSE, exchange->id);
  abx__buf_u8(out, (exchange->answer_sent ? ABX__HEAD_IS_ALL : 0) |
                       (response->reason ? ABX__RESPONSE_HAS_REASON : 0) |
                       (exchange->bodiless ? ABX__RESPONSE_BODILESS : 0) |
                       (exchange->tunnel ? ABX__RESPONSE_TUNNEL : 0) |
                       (exchange->expects_continue ? ABX__RESPONSE_CONTINUE_OWED : 0) |
                       (exchange->upstream ? ABX__RESPONSE_HAS_UPSTREAM : 0));
  abx__buf_u16(out, (uint16_t)response->status);
  abx__buf_u64(out, (uint64_t)response->length);
  abx__buf_string(out, response->reason ? response->reason : "");
  abx__fields_encode(out, &response->fields);
  abx__message_end(out, start);
  abx__conn_again(exchange->conn);
}

/* The reason stays here, since it may be a hook's error, which the guest must not read. */
static void break_off(abx__exchange *exchange) {
  abx__http_conn *conn = exchange->conn;
  tell(exchange, ABX__HTTP_BROKEN);
  if (!conn->h2)
    snprintf(conn->reason, sizeof conn->reason, "%s",
             exchange->error ? exchange->error : exchange->verdict.reason);
}

static void send_body(abx__buf *out, abx__exchange *exchange) {
  abx__http *http = exchange->conn->http;
  abx__pipe *answer = exchange->answer;
  size_t window = http->answers_in_flight < MAX_ANSWERS_IN_FLIGHT ? ABX__BODY_WINDOW : SMALL_WINDOW;
  size_t len = abx__body_encode(out, exchange->id, answer,
                                window - ABX__MIN(window, exchange->answer_in_flight));
  if (exchange->model && !out->bad)
    abx__model_reader_feed(exchange->model, out->data + out->len - len, len);
  exchange->bytes_received += len;
  exchange->answer_in_flight += len;
  http->answers_in_flight += len;
  exchange->answer_sent = answer->data.len == 0 && (exchange->broken || answer->ended);
  if (len > 0 || exchange->answer_sent) abx__conn_again(exchange->conn);
  if (exchange->answer_sent && exchange->broken)
    break_off(exchange);
  else if (exchange->answer_sent)
    abx__body_encode_end(out, exchange->id, answer);
}

static void send_news(abx__channel *helper, abx__exchange *exchange) {
  size_t held = exchange->upload.data.len;
  if (!exchange->upload.ended)
    abx__credit_encode(&helper->out, exchange->id, &exchange->upload_unacknowledged,
                       held - ABX__MIN(held, exchange->upload_wanted));
  if (exchange->unanswered) {
    tell(exchange, ABX__HTTP_UNANSWERED);
    exchange->guest_done = true;
    return;
  }
  if (exchange->send_continue && !exchange->head_delivered) tell(exchange, ABX__HTTP_CONTINUE);
  exchange->send_continue = false;
  if (exchange->stage != ABX__ANSWERED || exchange->answer_sent || abx__channel_full(helper))
    return;
  if (!exchange->head_delivered) send_head(&helper->out, exchange);
  if (!exchange->answer_sent) send_body(&helper->out, exchange);
  abx__exchange_settle(exchange);
}

/* An exchange that has filled the socket goes to the back, so that it starves no other. */
void abx__conn_write(abx__http_conn *conn) {
  abx__exchange *filler = NULL;
  ABX__EACH_EXCHANGE(exchange, conn) {
    bool had_room = !abx__channel_full(&conn->helper);
    if (!exchange->guest_done) send_news(&conn->helper, exchange);
    if (had_room && abx__channel_full(&conn->helper)) filler = exchange;
    if (exchange->release_owed && !exchange->upstream && !conn->h2) {
      tell(exchange, ABX__HTTP_RELEASED);
      exchange->release_owed = false;
    }
  }
  if (!filler) return;
  abx__list_remove(&filler->node);
  abx__list_append(&conn->exchanges, &filler->node);
}
