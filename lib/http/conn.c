/* Runs one guest connection through the HTTP proxy, from its start to its close. */
#include "http/conn.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
  ROUNDS = 16,      /* of the pump, before others get the loop */
  LINGER_MS = 5000, /* of silence, for a guest to read our last bytes and close */
  REST_MS = 2000,
};

static void free_exchanges(abx__http_conn *conn, bool all) {
  for (abx__node *node = conn->exchanges.first, *next; node; node = next) {
    next = node->next;
    abx__exchange *exchange = ABX__OWNER(node, abx__exchange, node);
    if (!all && !abx__exchange_is_over(exchange)) continue;
    abx__exchange_free(exchange);
    abx__conn_again(conn);
  }
}

static void stop_serving(abx__http_conn *conn) {
  if (conn->side) conn->side->free(conn);
  conn->side = NULL;
  free_exchanges(conn, true);
  abx__upstreams_free(conn);
}

static void destroy(abx__http_conn *conn) {
  stop_serving(conn);
  uint64_t sent = conn->guest.bytes_in, received = conn->guest.bytes_out;
  abx__channel_free(&conn->guest);
  abx__task_cancel(&conn->task);
  abx__timer_free(conn->timer);
  abx__list_remove(&conn->node);
  conn->events->closed(conn->user, sent, received, conn->reason[0] ? conn->reason : NULL);
  free(conn);
}

void abx__http_close(abx__http_conn *conn, const char *reason) {
  snprintf(conn->reason, sizeof conn->reason, "%s", reason ? reason : "");
  destroy(conn);
}

void abx__conn_finish(abx__http_conn *conn, const char *format, ...) {
  if (conn->state == ABX__CONN_CLOSING) return;
  conn->state = ABX__CONN_CLOSING;
  abx__conn_again(conn);
  if (!format) return;
  va_list args;
  va_start(args, format);
  vsnprintf(conn->reason, sizeof conn->reason, format, args);
  va_end(args);
}

void abx__conn_serve(abx__http_conn *conn, const abx__guest_side *side) {
  if (!side->start(conn)) {
    abx__conn_finish(conn, "out of memory");
    return;
  }
  conn->side = side;
  conn->state = ABX__CONN_SERVING;
  abx__conn_again(conn);
}

static void await_handshake(abx__http_conn *conn) {
  abx__channel *guest = &conn->guest;
  if (guest->ready)
    abx__conn_serve(conn, abx__tls_chose_h2(guest->tls) ? &abx__guest_h2 : &abx__guest_h1);
  else if (guest->ended)
    abx__conn_finish(conn, "%s",
                     guest->failure ? guest->failure
                                    : "the client gave up the TLS handshake; one that pins "
                                      "certificates needs a rule with inspect = false");
}

static void serve(abx__http_conn *conn) {
  conn->side->read(conn);
  if (conn->state != ABX__CONN_SERVING) return;
  /* Exchanges advance before the upstreams do, so that the guest's bytes are counted before they
   * leave. */
  ABX__EACH_EXCHANGE(exchange, conn) abx__exchange_advance(exchange);
  abx__upstreams_pump(conn);
  ABX__EACH_EXCHANGE(exchange, conn) abx__exchange_advance(exchange);
  conn->side->write(conn);
  if (conn->state == ABX__CONN_SERVING) free_exchanges(conn, false);
}

/* Closing a socket with unread input would reset it, and the guest might lose our answer. So what
 * it still sends is read and dropped. True when that is over. */
static bool linger(abx__http_conn *conn) {
  abx__channel *guest = &conn->guest;
  stop_serving(conn);
  abx__channel_shut(guest, !conn->reason[0]);
  do {
    abx__buf_consume(&guest->in, guest->in.len);
    abx__channel_fill(guest);
  } while (guest->in.len > 0);
  abx__timer_start(conn->timer, LINGER_MS);
  return guest->failure || (guest->ended && abx__channel_backlog(guest) == 0);
}

static void on_timer(void *user) {
  abx__http_conn *conn = user;
  if (conn->state == ABX__CONN_CLOSING) {
    if (abx__channel_backlog(&conn->guest) == 0) destroy(conn);
    return;
  }
  abx__channel_rest(&conn->guest);
  for (abx__node *node = conn->upstreams.first; node; node = node->next)
    abx__channel_rest(&ABX__OWNER(node, abx__upstream, node)->channel);
}

static void run_round(abx__http_conn *conn) {
  abx__channel_fill(&conn->guest);
  if (conn->state == ABX__CONN_NEW)
    abx__conn_greet(conn);
  else if (conn->state == ABX__CONN_HANDSHAKING)
    await_handshake(conn);
  else if (conn->state == ABX__CONN_PASSING)
    abx__upstreams_relay(conn);
  else if (conn->state == ABX__CONN_SERVING)
    serve(conn);
  abx__channel_flush(&conn->guest);
  if (conn->guest.failure && !conn->again) abx__conn_finish(conn, "%s", conn->guest.failure);
}

void abx__conn_pump(void *user) {
  abx__http_conn *conn = user;
  conn->again = true;
  for (int round = 0; round < ROUNDS && conn->again; round++) {
    conn->again = false;
    run_round(conn);
  }
  if (conn->state == ABX__CONN_CLOSING) {
    if (linger(conn)) destroy(conn);
  } else if (conn->again) {
    abx__conn_pump_soon(conn);
  } else {
    abx__timer_start(conn->timer, REST_MS);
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
  if (!abx__channel_open(&conn->guest, http->spec.ctx, fd, abx__conn_pump, conn) ||
      !(conn->timer = abx__timer_new(http->spec.ctx, on_timer, conn))) {
    abx__channel_free(&conn->guest);
    free(conn);
    return NULL;
  }
  abx__list_append(&http->conns, &conn->node);
  return conn;
}
