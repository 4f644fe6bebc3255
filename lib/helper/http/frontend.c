/* Runs one guest connection through a frontend, from its start to its close. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/fs.h"
#include "helper/http/state.h"
#include "tls/server.h"

static void stop_serving(abx__frontend *conn) {
  if (conn->side) conn->side->free(conn);
  conn->side = NULL;
  while (conn->streams.first)
    abx__guest_stream_free(ABX__OWNER(conn->streams.first, abx__guest_stream, node));
}

void abx__frontend_free(abx__frontend *conn) {
  if (!conn) return;
  stop_serving(conn);
  abx__channel_free(&conn->guest);
  abx__channel_free(&conn->owner);
  abx__task_cancel(&conn->task);
  abx__timer_free(conn->timer);
  abx__list_remove(&conn->node);
  free(conn);
}

static void destroy(abx__frontend *conn) {
  abx__channel_shut(&conn->owner, true);
  if (conn->closed) conn->closed(conn->user, conn->was_cut);
  abx__frontend_free(conn);
}

void abx__frontend_finish(abx__frontend *conn, const char *format, ...) {
  if (conn->state == ABX__FRONTEND_CLOSING) return;
  conn->was_passing = conn->state == ABX__FRONTEND_PASSING;
  conn->state = ABX__FRONTEND_CLOSING;
  abx__frontend_again(conn);
  if (!format) return;
  va_list args;
  va_start(args, format);
  vsnprintf(conn->reason, sizeof conn->reason, format, args);
  va_end(args);
}

/* The owner still hears of the requests that have been read, for its log. */
static void take_leave(abx__frontend *conn) {
  abx__buf *out = &conn->owner.out;
  conn->took_leave = true;
  abx__frontend_write_owner(conn);
  stop_serving(conn);
  abx__channel_shut(&conn->guest, !conn->reason[0]);
  if (conn->was_passing) return;
  size_t start = abx__message_begin(out, ABX__HTTP_FINISH, 0);
  abx__buf_u64(out, conn->guest.bytes_in);
  abx__buf_u64(out, conn->guest.bytes_out);
  abx__buf_string(out, conn->reason);
  abx__message_end(out, start);
  abx__channel_flush(&conn->owner);
}

void abx__frontend_serve(abx__frontend *conn, const abx__guest_side *side) {
  if (!side->start(conn)) {
    abx__frontend_finish(conn, "out of memory");
    return;
  }
  abx__message_add(&conn->owner.out, ABX__HTTP_SERVE, 0, &(uint8_t){side == &abx__guest_h2}, 1);
  conn->side = side;
  conn->state = ABX__FRONTEND_SERVING;
  abx__frontend_again(conn);
}

static void await_handshake(abx__frontend *conn) {
  abx__channel *guest = &conn->guest;
  if (guest->ready)
    abx__frontend_serve(conn, abx__tls_chose_h2(guest->tls) ? &abx__guest_h2 : &abx__guest_h1);
  else if (guest->ended)
    abx__frontend_finish(conn, "%s",
                         guest->failure ? guest->failure
                                        : "the client gave up the TLS handshake; one that pins "
                                          "certificates needs a rule with inspect = false");
}

static void serve(abx__frontend *conn) {
  conn->side->read(conn);
  if (conn->state == ABX__FRONTEND_SERVING) conn->side->write(conn);
  abx__frontend_write_owner(conn);
}

static void pass(abx__frontend *conn) {
  abx__channel *guest = &conn->guest, *owner = &conn->owner;
  if (abx__channel_relay(guest, owner)) abx__frontend_again(conn);
  if (abx__channel_relay(owner, guest)) abx__frontend_again(conn);
  if (owner->ended && owner->in.len == 0 &&
      (owner->failure || (guest->ended && guest->in.len == 0)))
    abx__frontend_finish(conn, NULL);
}

static bool is_flushed(const abx__frontend *conn) {
  return abx__channel_backlog(&conn->guest) == 0 && abx__channel_backlog(&conn->owner) == 0;
}

/* Closing a socket with unread input would reset it, and the guest might lose our answer. So what
 * it still sends is read and dropped. True when that is over. */
static bool linger(abx__frontend *conn) {
  if (!conn->took_leave) take_leave(conn);
  abx__channel_discard(&conn->guest);
  abx__channel_discard(&conn->owner);
  abx__timer_start(conn->timer, ABX__LINGER_MS);
  return conn->guest.ended && is_flushed(conn);
}

static void on_timer(void *user) {
  abx__frontend *conn = user;
  if (conn->state == ABX__FRONTEND_CLOSING) {
    if (is_flushed(conn)) destroy(conn);
    return;
  }
  abx__channel_rest(&conn->guest);
  abx__channel_rest(&conn->owner);
}

static void run_round(abx__frontend *conn) {
  abx__channel_fill(&conn->owner);
  abx__frontend_read_owner(conn);
  abx__channel_fill(&conn->guest);
  if (conn->state == ABX__FRONTEND_NEW)
    abx__frontend_greet(conn);
  else if (conn->state == ABX__FRONTEND_HANDSHAKING)
    await_handshake(conn);
  else if (conn->state == ABX__FRONTEND_PASSING)
    pass(conn);
  else if (conn->state == ABX__FRONTEND_SERVING)
    serve(conn);
  abx__channel_flush(&conn->guest);
  if (!conn->again || abx__channel_full(&conn->owner)) abx__channel_flush(&conn->owner);
  if (conn->guest.failure && !conn->again) abx__frontend_finish(conn, "%s", conn->guest.failure);
}

static void pump(void *user) {
  abx__frontend *conn = user;
  conn->again = true;
  for (int round = 0; round < ABX__PUMP_ROUNDS && conn->again; round++) {
    conn->again = false;
    run_round(conn);
  }
  abx__channel_flush(&conn->owner);
  if (conn->state == ABX__FRONTEND_CLOSING ? linger(conn) : conn->was_cut)
    destroy(conn);
  else if (conn->state != ABX__FRONTEND_CLOSING && conn->again)
    abx__defer(conn->shared->ctx, &conn->task, pump, conn);
  else if (conn->state != ABX__FRONTEND_CLOSING)
    abx__timer_start(conn->timer, ABX__REST_MS);
}

abx__frontend *abx__frontend_new(abx__frontends *frontends, int guest, int owner,
                                 void (*closed)(void *user, bool was_cut), void *user) {
  abx__frontend *conn = malloc(sizeof *conn);
  if (!conn) {
    abx__close(&guest);
    abx__close(&owner);
    return NULL;
  }
  *conn = (abx__frontend){.shared = frontends, .closed = closed, .user = user};
  conn->owner.read_ahead = ABX__MESSAGE_HEADER + ABX__MAX_HTTP_MESSAGE;
  bool has_guest = abx__channel_open(&conn->guest, frontends->ctx, guest, pump, conn);
  bool has_owner = abx__channel_open(&conn->owner, frontends->ctx, owner, pump, conn);
  if (!has_guest || !has_owner || !(conn->timer = abx__timer_new(frontends->ctx, on_timer, conn))) {
    abx__frontend_free(conn);
    return NULL;
  }
  abx__list_append(&frontends->all, &conn->node);
  return conn;
}

void abx__frontends_close(abx__frontends *frontends) {
  while (frontends->all.first)
    abx__frontend_free(ABX__OWNER(frontends->all.first, abx__frontend, node));
  abx__tls_acceptor_free(frontends->acceptor);
  frontends->acceptor = NULL;
}
