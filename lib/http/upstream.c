/* Manages the connections to servers that serve one guest connection. They are its own, so closing
 * it closes all that it was allowed. An upstream is given a request only once its certificate has
 * been verified. */
#include <stdlib.h>

#include "core/encode.h"
#include "http/conn.h"

enum { HANDSHAKE_MS = 60 * 1000 };

void abx__upstream_release(abx__exchange *exchange) {
  if (!exchange->upstream) return;
  exchange->upstream->active--;
  exchange->upstream = NULL;
  abx__conn_again(exchange->conn);
}

void abx__upstream_abandon(abx__exchange *exchange) {
  abx__upstream *upstream = exchange->upstream;
  abx__upstream_release(exchange);
  if (upstream) upstream->side->abandon(upstream, exchange);
}

void abx__upstream_close(abx__upstream *upstream, abx__loss loss, const char *why) {
  upstream->state = ABX__UPSTREAM_CLOSED;
  abx__conn_again(upstream->conn);
  ABX__EACH_EXCHANGE(exchange, upstream->conn) {
    if (exchange->upstream == upstream) abx__exchange_lose_upstream(exchange, loss, why);
  }
}

static void destroy(abx__upstream *upstream) {
  abx__http_conn *conn = upstream->conn;
  if (upstream->dial) conn->events->cancel_dial(conn->user, upstream->dial);
  if (upstream->side) upstream->side->free(upstream);
  abx__channel_free(&upstream->channel);
  abx__timer_free(upstream->timer);
  abx__wipe_text(upstream->proxy_authorization);
  abx__list_remove(&upstream->node);
  if (conn->upstreams.count > 0) conn->http->extra_upstreams--;
  free(upstream);
}

void abx__upstreams_free(abx__http_conn *conn) {
  while (conn->upstreams.first) destroy(ABX__OWNER(conn->upstreams.first, abx__upstream, node));
}

static size_t count_upstreams(const abx__http_conn *conn, bool ready) {
  size_t count = 0;
  for (abx__node *node = conn->upstreams.first; node; node = node->next) {
    const abx__upstream *upstream = ABX__OWNER(node, abx__upstream, node);
    count += ready ? upstream->state == ABX__UPSTREAM_READY : upstream->state < ABX__UPSTREAM_READY;
  }
  return count;
}

/* While another upstream works or may yet work, this failure fails only one request. */
static void fail_queued(abx__http_conn *conn, bool denied, const char *why) {
  if (conn->state == ABX__CONN_PASSING) {
    abx__conn_finish(conn, "%s", why);
    return;
  }
  bool others = count_upstreams(conn, true) + count_upstreams(conn, false) > 0;
  ABX__EACH_EXCHANGE(exchange, conn) {
    if (exchange->stage != ABX__QUEUED) continue;
    if (denied)
      abx__exchange_refuse(exchange, 403, "address", "%s", why);
    else
      abx__exchange_fail(exchange, why);
    if (others) return;
  }
}

static void fail_to_connect(abx__upstream *upstream, bool denied, const char *why) {
  abx__upstream_close(upstream, ABX__LOST, why);
  fail_queued(upstream->conn, denied, why);
}

static void on_handshake_timeout(void *user) {
  abx__upstream *upstream = user;
  fail_to_connect(upstream, false, "the TLS handshake did not finish within 60 s");
  abx__conn_pump_soon(upstream->conn);
}

static void on_dialled(void *user, const abx__http_dialled *result) {
  abx__upstream *upstream = user;
  abx__http_conn *conn = upstream->conn;
  upstream->dial = NULL;
  upstream->state = ABX__UPSTREAM_DIALLED;
  upstream->via_proxy = result->via_proxy;
  const char *authorization = result->via_proxy ? result->proxy_authorization : NULL;
  if (result->fd < 0)
    fail_to_connect(upstream, result->denied, result->error);
  else if (!abx__channel_open(&upstream->channel, conn->http->spec.ctx, result->fd, abx__conn_pump,
                              conn) ||
           (authorization && !(upstream->proxy_authorization = strdup(authorization))))
    fail_to_connect(upstream, false, "out of memory");
  abx__conn_pump_soon(conn);
}

static bool is_plain_h1(const abx__http_conn *conn) { return !conn->h2 && !conn->tls; }

static void dial(abx__http_conn *conn, bool h1_only) {
  abx__upstream *upstream = calloc(1, sizeof *upstream);
  if (!upstream) {
    fail_queued(conn, false, "out of memory");
    return;
  }
  *upstream = (abx__upstream){.conn = conn, .h1_only = h1_only};
  if (conn->upstreams.count > 0) conn->http->extra_upstreams++;
  abx__list_append(&conn->upstreams, &upstream->node);
  upstream->timer = abx__timer_new(conn->http->spec.ctx, on_handshake_timeout, upstream);
  if (upstream->timer)
    upstream->dial = conn->events->dial(conn->user, is_plain_h1(conn), on_dialled, upstream);
  if (!upstream->dial) fail_to_connect(upstream, false, "no connection could be started");
}

static void become_ready(abx__upstream *upstream, bool is_h2) {
  const abx__upstream_side *side = is_h2 ? &abx__upstream_h2 : &abx__upstream_h1;
  abx__timer_stop(upstream->timer);
  if (!side->start(upstream)) {
    fail_to_connect(upstream, false, "out of memory");
    return;
  }
  upstream->side = side;
  upstream->state = ABX__UPSTREAM_READY;
  upstream->conn->upstream_is_h1 = !is_h2;
  abx__conn_again(upstream->conn);
}

static void start_tls(abx__upstream *upstream) {
  abx__http_conn *conn = upstream->conn;
  abx__tls_connector *connector;
  int rc = abx__roots_get(conn->http->roots, &connector);
  if (rc == ABX_EAGAIN) return;
  const abx__secret *identity =
      abx__secrets_certificate_for(conn->http->spec.secrets, conn->host, conn->target.port);
  abx__tls *tls = rc < 0 ? NULL
                         : abx__tls_connect(connector, conn->host, conn->target.port,
                                            upstream->h1_only ? ABX__ALPN_HTTP1 : ABX__ALPN_BOTH,
                                            identity ? identity->value : NULL);
  if (!tls) {
    fail_to_connect(upstream, false, "TLS could not be set up");
    return;
  }
  abx__channel_secure(&upstream->channel, tls);
  abx__timer_start(upstream->timer, HANDSHAKE_MS);
  upstream->state = ABX__UPSTREAM_HANDSHAKING;
}

/* Without TLS there is no ALPN, so the server gets the HTTP version that the guest chose. */
static void connect_further(abx__upstream *upstream) {
  const abx__http_conn *conn = upstream->conn;
  abx__channel *channel = &upstream->channel;
  if (upstream->state == ABX__UPSTREAM_DIALLED && !conn->tls)
    become_ready(upstream, !is_plain_h1(conn));
  if (upstream->state == ABX__UPSTREAM_DIALLED) start_tls(upstream);
  if (upstream->state != ABX__UPSTREAM_HANDSHAKING) return;
  abx__channel_fill(channel);
  if (channel->ready) {
    become_ready(upstream, abx__tls_chose_h2(channel->tls));
  } else if (channel->ended) {
    fail_to_connect(
        upstream, false,
        channel->failure ? channel->failure : "it closed the connection during the TLS handshake");
  }
}

static abx__upstream *find_room(abx__http_conn *conn, const abx__exchange *exchange) {
  for (abx__node *node = conn->upstreams.first; node; node = node->next) {
    abx__upstream *upstream = ABX__OWNER(node, abx__upstream, node);
    if (upstream->state != ABX__UPSTREAM_READY || !upstream->side->has_room(upstream)) continue;
    if (!exchange->request.websocket || upstream->side == &abx__upstream_h1) return upstream;
    if (upstream->active == 0) abx__upstream_close(upstream, ABX__LOST, "it is not needed");
  }
  return NULL;
}

static bool may_dial(const abx__http_conn *conn) {
  return conn->upstreams.count == 0 || (conn->upstreams.count < ABX__HTTP_MAX_UPSTREAMS &&
                                        conn->http->extra_upstreams < ABX__MAX_EXTRA_UPSTREAMS);
}

static void place_queued(abx__http_conn *conn) {
  size_t waiting = 0;
  ABX__EACH_EXCHANGE(exchange, conn) {
    if (exchange->stage != ABX__QUEUED || exchange->guest_done) continue;
    abx__upstream *upstream = find_room(conn, exchange);
    if (upstream) {
      exchange->upstream = upstream;
      exchange->stage = ABX__SENT;
      upstream->active++;
      upstream->side->send(upstream, exchange);
      abx__conn_again(conn);
    } else if (count_upstreams(conn, false) < (conn->upstream_is_h1 ? ++waiting : 1) &&
               may_dial(conn)) {
      dial(conn, exchange->request.websocket);
    }
  }
}

void abx__upstreams_pump(abx__http_conn *conn) {
  for (abx__node *node = conn->upstreams.first; node; node = node->next)
    connect_further(ABX__OWNER(node, abx__upstream, node));
  place_queued(conn);
  for (abx__node *node = conn->upstreams.first, *next; node; node = next) {
    next = node->next;
    abx__upstream *upstream = ABX__OWNER(node, abx__upstream, node);
    if (upstream->state == ABX__UPSTREAM_READY) {
      abx__channel_fill(&upstream->channel);
      upstream->side->pump(upstream);
      abx__channel_flush(&upstream->channel);
    }
    if (upstream->state == ABX__UPSTREAM_CLOSED) destroy(upstream);
  }
}

void abx__upstreams_relay(abx__http_conn *conn) {
  if (!conn->upstreams.first) dial(conn, false);
  if (conn->state != ABX__CONN_PASSING) return;
  abx__upstream *upstream = ABX__OWNER(conn->upstreams.first, abx__upstream, node);
  if (upstream->state != ABX__UPSTREAM_DIALLED) return;
  abx__channel *guest = &conn->helper, *server = &upstream->channel;
  abx__channel_fill(server);
  if (abx__channel_relay(guest, server)) abx__conn_again(conn);
  if (abx__channel_relay(server, guest)) abx__conn_again(conn);
  if (server->failure && server->in.len == 0)
    abx__conn_finish(conn, "%s", server->failure);
  else if (guest->ended && server->ended && guest->in.len + server->in.len == 0 &&
           abx__channel_backlog(server) == 0)
    abx__conn_finish(conn, NULL);
}
