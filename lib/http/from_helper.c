/* Turns the helper's messages into exchanges. A helper may have been taken over, so each field and
 * length is checked here as if no parser had seen it. What passes is a request that the guest could
 * have made itself. */
#include <stdlib.h>

#include "core/text.h"
#include "http/conn.h"

static abx__exchange *find(abx__http_conn *conn, uint32_t id) {
  ABX__EACH_EXCHANGE(exchange, conn) {
    if (exchange->id == id && !exchange->guest_done) return exchange;
  }
  return NULL;
}

static bool has_open_exchange(abx__http_conn *conn) {
  ABX__EACH_EXCHANGE(exchange, conn) {
    if (!exchange->guest_done) return true;
  }
  return false;
}

static bool is_method(const char *text) {
  return strlen(text) <= ABX__MAX_METHOD && abx__header_name_valid(text, strlen(text));
}

static bool is_target(const char *text) {
  for (; *text; text++)
    if ((uint8_t)*text <= ' ' || *text == 0x7f) return false;
  return true;
}

/* NULL past a cap, which the guest is told. */
static abx__exchange *open_exchange(abx__http_conn *conn, uint32_t id) {
  abx__exchange *exchange =
      conn->exchanges.count < ABX__MAX_CONN_EXCHANGES ? abx__exchange_new(conn) : NULL;
  if (exchange)
    exchange->id = id;
  else if (conn->h2)
    abx__message_add(&conn->helper.out, ABX__HTTP_UNANSWERED, id, NULL, 0);
  else
    abx__conn_finish(conn, "this box has too many open requests");
  return exchange;
}

/* The digest gives the length, and takes out the fields that would frame the request otherwise. */
static bool read_head(const abx__http_conn *conn, uint8_t flags, abx__cur body, abx__head *head) {
  const char *method = abx__cur_string(&body), *target = abx__cur_string(&body);
  if (!is_method(method) || !is_target(target)) return false;
  if (!abx__fields_decode(&body, &head->fields)) return false;
  if (head->fields.bytes + strlen(target) > ABX__MAX_HEAD + ABX__MAX_HEADERS) return false;
  head->method = strdup(method);
  head->target = *target ? strdup(target) : NULL;
  if (!head->method || abx__head_digest(head)) return false;
  head->takes_trailers = flags & ABX__REQUEST_TAKES_TRAILERS;
  head->chunked = !conn->h2 && flags & ABX__REQUEST_CHUNKED;
  head->old_version = !conn->h2 && flags & ABX__REQUEST_OLD_VERSION;
  head->websocket = !conn->h2 && flags & ABX__REQUEST_WEBSOCKET;
  return !head->chunked || (head->length == ABX__UNKNOWN_LENGTH && !head->old_version);
}

/* How many bytes the head says that the body has, or ABX__UNKNOWN_LENGTH. */
static int64_t promised_length(const abx__http_conn *conn, const abx__head *head) {
  return head->length == ABX__UNKNOWN_LENGTH && !conn->h2 && !head->chunked ? 0 : head->length;
}

static bool on_request(abx__http_conn *conn, abx__message message) {
  abx__head head = {0};
  uint8_t flags = abx__cur_u8(&message.body);
  bool good = read_head(conn, flags, message.body, &head);
  int64_t length = promised_length(conn, &head);
  bool is_all = flags & ABX__HEAD_IS_ALL;
  if (is_all ? length > 0 : length == 0 && !conn->h2) good = false;
  abx__exchange *exchange = good ? open_exchange(conn, message.id) : NULL;
  if (!exchange) {
    abx__head_free(&head);
    return good;
  }
  exchange->request = head;
  exchange->upload_left = length;
  exchange->upload.ended = is_all;
  exchange->stage = ABX__ASKED;
  return true;
}

/* Only a chunked body can turn out malformed later, so no other request can be logged as refused
 * once it has left. */
static bool on_malformed(abx__http_conn *conn, abx__exchange *exchange, abx__message message) {
  bool is_too_large = abx__cur_u8(&message.body);
  const char *method = abx__cur_string(&message.body), *why = abx__cur_string(&message.body);
  if (!abx__cur_done(&message.body) || (*method && !is_method(method))) return false;
  if (exchange && (!exchange->request.chunked || exchange->upload.ended)) return false;
  if (!exchange) {
    if (!(exchange = open_exchange(conn, message.id))) return true;
    exchange->request.method = *method ? strdup(method) : NULL;
  }
  abx__exchange_refuse(exchange, is_too_large ? 431 : 400, "http", "%s", ABX__SHOWN(why));
  return true;
}

/* A body longer than its head said would hold a second request, which nobody has judged. */
static bool on_data(abx__exchange *exchange, abx__cur data) {
  bool is_counted = exchange->upload_left != ABX__UNKNOWN_LENGTH && !exchange->tunnel;
  if (exchange->upload.ended) return false;
  if (is_counted && data.left > (uint64_t)exchange->upload_left) return false;
  if ((exchange->upload_unacknowledged += data.left) > ABX__BODY_WINDOW) return false;
  if (is_counted) exchange->upload_left -= (int64_t)data.left;
  exchange->bytes_sent += data.left;
  abx__buf_add(&exchange->upload.data, data.at, data.left);
  if (exchange->upload.data.bad) abx__conn_finish(exchange->conn, "out of memory");
  return true;
}

/* One that is shorter would take the start of the next request for its end. */
static bool on_end(abx__exchange *exchange, abx__cur trailers) {
  if (exchange->upload.ended || exchange->upload_left > 0) return false;
  if (trailers.left && !exchange->conn->h2 && !exchange->request.chunked) return false;
  if (!abx__body_decode_end(trailers, &exchange->upload)) return false;
  exchange->bytes_sent += exchange->upload.trailers.bytes;
  abx__exchange_settle(exchange);
  return true;
}

static bool on_credit(abx__exchange *exchange, abx__cur body) {
  size_t before = exchange->answer_in_flight;
  if (!abx__credit_decode(body, &exchange->answer_in_flight)) return false;
  exchange->conn->http->answers_in_flight -= before - exchange->answer_in_flight;
  return true;
}

static bool on_done(abx__exchange *exchange, abx__cur body) {
  bool delivered = abx__cur_u8(&body);
  const char *error = abx__cur_string(&body);
  if (!abx__cur_done(&body) || !exchange->conn->h2) return false;
  exchange->guest_done = true;
  exchange->delivered = delivered && exchange->answer_sent && !exchange->broken;
  if (*error) abx__exchange_note_error(exchange, ABX__SHOWN(error));
  return true;
}

static bool on_exchange_message(abx__http_conn *conn, abx__message message) {
  abx__exchange *exchange = find(conn, message.id);
  bool may_open = !exchange && (conn->h2 || !has_open_exchange(conn));
  switch (message.kind) {
    case ABX__HTTP_REQUEST:
      return may_open && on_request(conn, message);
    case ABX__HTTP_MALFORMED:
      return (exchange || may_open) && on_malformed(conn, exchange, message);
    case ABX__HTTP_DATA:
      return !exchange || on_data(exchange, message.body);
    case ABX__HTTP_END:
      return !exchange || on_end(exchange, message.body);
    case ABX__HTTP_CREDIT:
      return !exchange || on_credit(exchange, message.body);
    case ABX__HTTP_DONE:
      return !exchange || on_done(exchange, message.body);
    default:
      return false;
  }
}

static bool on_serve(abx__http_conn *conn, abx__cur body) {
  conn->h2 = abx__cur_u8(&body);
  conn->state = ABX__CONN_SERVING;
  return abx__cur_done(&body);
}

static bool on_finish(abx__http_conn *conn, abx__cur body) {
  conn->sent = abx__cur_u64(&body) & INT64_MAX;
  conn->received = abx__cur_u64(&body) & INT64_MAX;
  const char *why = abx__cur_string(&body);
  if (!abx__cur_done(&body)) return false;
  conn->has_counts = true;
  abx__conn_finish(conn, *why ? "%s" : NULL, ABX__SHOWN(why));
  return true;
}

static bool on_message(abx__http_conn *conn, abx__message message) {
  if (message.kind == ABX__HTTP_FINISH) return on_finish(conn, message.body);
  if (conn->state == ABX__CONN_SERVING) return on_exchange_message(conn, message);
  if (message.kind == ABX__HTTP_HELLO) return abx__conn_greet(conn, message.body);
  return message.kind == ABX__HTTP_SERVE && on_serve(conn, message.body);
}

static bool takes_messages(const abx__http_conn *conn) {
  return conn->state == ABX__CONN_NEW || conn->state == ABX__CONN_HANDSHAKING ||
         conn->state == ABX__CONN_SERVING;
}

void abx__conn_read(abx__http_conn *conn) {
  abx__channel *helper = &conn->helper;
  while (takes_messages(conn)) {
    abx__cur in = abx__cur_of(helper->in.data, helper->in.len);
    abx__message message;
    int rc = abx__message_take(&in, ABX__MAX_HTTP_MESSAGE, &message);
    if (rc == 0 && helper->ended) abx__conn_finish(conn, "the network helper ended");
    if (rc == 0) return;
    if (rc < 0 || !on_message(conn, message))
      abx__conn_finish(conn, "the network helper sent a message that makes no sense");
    abx__buf_consume(&helper->in, helper->in.len - in.left);
    abx__conn_again(conn);
  }
}
