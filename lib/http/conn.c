/* Runs one guest connection through the HTTP proxy, from its start to its close. */
#include "http/conn.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void free_exchanges(abx__http_conn *conn, bool all) {
  for (abx__node *node = conn->exchanges.first, *next; node; node = next) {
    next = node->next;
    abx__exchange *exchange = ABX__OWNER(node, abx__exchange, node);
    if (!all && !abx__exchange_is_over(exchange)) continue;
    conn->bodies_sent += exchange->bytes_sent;
    conn->bodies_received += exchange->bytes_received;
    abx__exchange_free(exchange);
    abx__conn_again(conn);
  }
}

static void stop_serving(abx__http_conn *conn) {
  free_exchanges(conn, true);
  abx__upstreams_free(conn);
}

static void destroy(abx__http_conn *conn) {
  stop_serving(conn);
  uint64_t sent = conn->helper.bytes_in, received = conn->helper.bytes_out;
  if (conn->has_counts) {
    sent = conn->sent > conn->bodies_sent ? conn->sent : conn->bodies_sent;
    received = conn->received > conn->bodies_received ? conn->received : conn->bodies_received;
  }
  abx__channel_free(&conn->helper);
  abx__task_cancel(&conn->task);
  abx__timer_free(conn->timer);
  abx__list_remove(&conn->node);
  conn->events->closed(conn->user, sent, received, conn->reason[0] ? conn->reason : NULL);
  free(conn);
}

void abx__http_close(abx__http_conn *conn, const char *reason) {
  if (reason && !conn->reason[0]) snprintf(conn->reason, sizeof conn->reason, "%s", reason);
  destroy(conn);
}

void abx__conn_finish(abx__http_conn *conn, const char *format, ...) {
  if (conn->state == ABX__CONN_CLOSING) return;
  conn->state = ABX__CONN_CLOSING;
  abx__conn_again(conn);
  if (!format || conn->reason[0]) return;
  va_list args;
  va_start(args, format);
  vsnprintf(conn->reason, sizeof conn->reason, format, args);
  va_end(args);
}

static void serve(abx__http_conn *conn) {
  /* Exchanges advance before the upstreams do, so that the guest's bytes are counted before they
   * leave. */
  ABX__EACH_EXCHANGE(exchange, conn) abx__exchange_advance(exchange);
  abx__upstreams_pump(conn);
  ABX__EACH_EXCHANGE(exchange, conn) abx__exchange_advance(exchange);
  abx__conn_write(conn);
  free_exchanges(conn, false);
}

/* Closing a socket with unread input would reset it, and the helper might lose our answer. So what
 * it still sends is read and dropped. True when that is over. */
static bool linger(abx__http_conn *conn) {
  abx__channel *helper = &conn->helper;
  stop_serving(conn);
  abx__channel_shut(helper, true);
  abx__channel_discard(helper);
  abx__timer_start(conn->timer, ABX__LINGER_MS);
  return helper->failure || (helper->ended && abx__channel_backlog(helper) == 0);
}

static void on_timer(void *user) {
  abx__http_conn *conn = user;
  if (conn->state == ABX__CONN_CLOSING) {
    if (abx__channel_backlog(&conn->helper) == 0) destroy(conn);
    return;
  }
  abx__channel_rest(&conn->helper);
  for (abx__node *node = conn->upstreams.first; node; node = node->next)
    abx__channel_rest(&ABX__OWNER(node, abx__upstream, node)->channel);
}

static void run_round(abx__http_conn *conn) {
  abx__channel_fill(&conn->helper);
  abx__conn_read(conn);
  if (conn->state == ABX__CONN_CHECKING)
    abx__conn_check_hello(conn);
  else if (conn->state == ABX__CONN_PASSING)
    abx__upstreams_relay(conn);
  else if (conn->state == ABX__CONN_SERVING)
    serve(conn);
  abx__channel_flush(&conn->helper);
  if (conn->helper.failure && !conn->again) abx__conn_finish(conn, "%s", conn->helper.failure);
}

void abx__conn_pump(void *user) {
  abx__http_conn *conn = user;
  conn->again = true;
  for (int round = 0; round < ABX__PUMP_ROUNDS && conn->again; round++) {
    conn->again = false;
    run_round(conn);
  }
  if (conn->state == ABX__CONN_CLOSING) {
    if (linger(conn)) destroy(conn);
  } else if (conn->again) {
    abx__conn_pump_soon(conn);
  } else {
    abx__timer_start(conn->timer, ABX__REST_MS);
  }
}

void abx__conn_pump_soon(abx__http_conn *conn) {
  abx__defer(conn->http->spec.ctx, &conn->task, abx__conn_pump, conn);
}

abx__http_conn *abx__http_accept(abx__http *http, int fd, const abx__http_target *target,
                                 const abx__http_events *events, void *user) {
  abx__http_conn *conn = calloc(1, sizeof *conn);
  if (!conn) {
    close(fd);
    return NULL;
  }
  *conn = (abx__http_conn){.http = http, .target = *target, .events = events, .user = user};
  snprintf(conn->host, sizeof conn->host, "%s", target->host);
  conn->target.host = conn->host;
  conn->helper.read_ahead = ABX__MESSAGE_HEADER + ABX__MAX_HTTP_MESSAGE;
  if (!abx__channel_open(&conn->helper, http->spec.ctx, fd, abx__conn_pump, conn) ||
      !(conn->timer = abx__timer_new(http->spec.ctx, on_timer, conn))) {
    abx__channel_free(&conn->helper);
    free(conn);
    return NULL;
  }
  abx__list_append(&http->conns, &conn->node);
  return conn;
}
