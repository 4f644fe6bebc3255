/* Tells from a connection's first bytes whether it is plain HTTP, HTTP/2 without TLS, or TLS. */
#include <nghttp2/nghttp2.h>

#include "helper/http/state.h"
#include "tls/hello.h"
#include "tls/server.h"

static void refuse(abx__frontend *conn, uint8_t alert, const char *why) {
  abx__hello_refuse(&conn->guest.out, alert);
  abx__frontend_finish(conn, "%s", why);
}

bool abx__frontend_secure(abx__frontend *conn, abx__cur body) {
  abx__cur certificate = abx__cur_blob(&body), key = abx__cur_blob(&body);
  bool guest_is_emulated = abx__cur_u8(&body);
  abx__buf *in = &conn->guest.in;
  abx__hello hello;
  const char *why;
  if (!abx__cur_done(&body) || abx__hello_await(in, true, &hello, &why) != 1) return false;
  abx__alpn alpn = hello.offers_h2      ? ABX__ALPN_H2
                   : hello.offers_http1 ? ABX__ALPN_HTTP1
                                        : ABX__ALPN_NONE;
  abx__buf_add(&hello.record, in->data + hello.wire_len, in->len - hello.wire_len);
  abx__buf_free(in);
  *in = hello.record;
  abx__frontends *shared = conn->shared;
  if (!shared->acceptor) shared->acceptor = abx__tls_acceptor_new(key, guest_is_emulated);
  abx__tls *tls =
      shared->acceptor && !in->bad ? abx__tls_accept(shared->acceptor, certificate, alpn) : NULL;
  if (!tls) {
    refuse(conn, ABX__ALERT_INTERNAL_ERROR, ABX__NO_CERTIFICATE);
    return true;
  }
  abx__channel_secure(&conn->guest, tls);
  conn->state = ABX__FRONTEND_HANDSHAKING;
  return true;
}

static void greet_tls(abx__frontend *conn) {
  abx__hello hello;
  const char *why;
  int rc = abx__hello_await(&conn->guest.in, conn->guest.ended, &hello, &why);
  if (rc < 0) refuse(conn, ABX__ALERT_DECODE_ERROR, why);
  if (rc <= 0) return;
  abx__buf *out = &conn->owner.out;
  size_t start = abx__message_begin(out, ABX__HTTP_HELLO, 0);
  abx__buf_u8(out, hello.needs_tls13);
  abx__buf_string(out, hello.server_name);
  abx__message_end(out, start);
  abx__buf_free(&hello.record);
  conn->state = ABX__FRONTEND_GREETED;
}

void abx__frontend_greet(abx__frontend *conn) {
  const abx__buf *in = &conn->guest.in;
  size_t compared = ABX__MIN(in->len, (size_t)NGHTTP2_CLIENT_MAGIC_LEN);
  if (in->len > 0 && in->data[0] == ABX__TLS_HANDSHAKE_RECORD)
    greet_tls(conn);
  else if (in->len > 0 && memcmp(in->data, NGHTTP2_CLIENT_MAGIC, compared) != 0)
    abx__frontend_serve(conn, &abx__guest_h1);
  else if (compared == NGHTTP2_CLIENT_MAGIC_LEN)
    abx__frontend_serve(conn, &abx__guest_h2);
  else if (conn->guest.ended)
    abx__frontend_finish(conn, NULL);
}
