/* Tells from a connection's first bytes whether it is plain HTTP, HTTP/2 without TLS, or TLS. */
#include <nghttp2/nghttp2.h>
#include <stdio.h>

#include "http/conn.h"
#include "tls/hello.h"

enum { DECODE_ERROR = 50, PROTOCOL_VERSION = 70, INTERNAL_ERROR = 80, UNRECOGNIZED_NAME = 112 };

static void refuse(abx__http_conn *conn, uint8_t alert, const char *why) {
  const uint8_t fatal_alert[] = {21, 3, 3, 0, 2, 2, alert};
  abx__buf_add(&conn->guest.out, fatal_alert, sizeof fatal_alert);
  abx__conn_finish(conn, "%s", why);
  if (alert != DECODE_ERROR && conn->events->blocked) conn->events->blocked(conn->user, why);
}

/* A server that hosts many names goes by this one, whatever address was dialled. When we inspect,
 * we name the server ourselves, so the guest may leave it out. */
static bool name_agrees(const abx__http_conn *conn, const abx__hello *hello) {
  if (!hello->server_name[0]) return conn->target.inspect || conn->target.is_address;
  return strcmp(hello->server_name, conn->host) == 0;
}

static void intercept(abx__http_conn *conn, abx__hello *hello) {
  abx__http *http = conn->http;
  abx__alpn alpn = hello->offers_h2      ? ABX__ALPN_H2
                   : hello->offers_http1 ? ABX__ALPN_HTTP1
                                         : ABX__ALPN_NONE;
  abx__buf *in = &conn->guest.in;
  abx__buf_add(&hello->record, in->data + hello->wire_len, in->len - hello->wire_len);
  abx__ca *ca = http->spec.ca;
  if (ca && !http->acceptor) http->acceptor = abx__tls_acceptor_new(abx__ca_host_key(ca), true);
  abx__tls *tls = http->acceptor && !hello->record.bad
                      ? abx__tls_accept(http->acceptor, abx__ca_certify(ca, conn->host), alpn)
                      : NULL;
  if (!tls) {
    refuse(conn, INTERNAL_ERROR, "no certificate could be made for it");
    return;
  }
  abx__buf_free(in);
  *in = hello->record;
  hello->record = (abx__buf){0};
  abx__channel_secure(&conn->guest, tls);
  conn->state = ABX__CONN_HANDSHAKING;
  abx__tls_connector *unused;
  abx__roots_get(http->roots, &unused); /* they load while the guest shakes hands */
}

static void greet_tls(abx__http_conn *conn) {
  abx__hello hello;
  const char *why = "the TLS ClientHello was cut short";
  int rc = abx__hello_parse(conn->guest.in.data, conn->guest.in.len, &hello, &why);
  if (rc == 0 && !conn->guest.ended && conn->guest.in.len < ABX__MAX_HELLO_WIRE) return;
  if (rc != 1) {
    refuse(conn, DECODE_ERROR, why);
    return;
  }
  if (!name_agrees(conn, &hello)) {
    char mismatch[2 * ABX__HOST_SIZE + 64];
    snprintf(mismatch, sizeof mismatch, "the TLS server name is %s, but the connection is to %s",
             hello.server_name[0] ? hello.server_name : "missing", conn->host);
    refuse(conn, UNRECOGNIZED_NAME, mismatch);
  } else if (!conn->target.inspect) {
    conn->state = ABX__CONN_PASSING;
  } else if (hello.needs_tls13 && !abx__tls_has_13()) {
    refuse(conn, PROTOCOL_VERSION,
           "the client insists on TLS 1.3, which this build's mbedtls lacks; it needs a rule with "
           "inspect = false");
  } else {
    intercept(conn, &hello);
  }
  abx__buf_free(&hello.record);
  abx__conn_again(conn);
}

void abx__conn_greet(abx__http_conn *conn) {
  const abx__buf *in = &conn->guest.in;
  size_t compared = ABX__MIN(in->len, (size_t)NGHTTP2_CLIENT_MAGIC_LEN);
  if (in->len > 0 && in->data[0] == ABX__TLS_HANDSHAKE_RECORD)
    greet_tls(conn);
  else if (in->len > 0 && memcmp(in->data, NGHTTP2_CLIENT_MAGIC, compared) != 0)
    abx__conn_serve(conn, &abx__guest_h1);
  else if (compared == NGHTTP2_CLIENT_MAGIC_LEN)
    abx__conn_serve(conn, &abx__guest_h2);
  else if (conn->guest.ended)
    abx__conn_finish(conn, NULL);
}
