/* Decides what becomes of a guest's TLS: a certificate for the helper, or passing it through. */
#include <stdio.h>

#include "core/text.h"
#include "http/conn.h"
#include "tls/hello.h"
#include "tls/server.h"

/* From here on the helper only copies bytes, so only those are counted. */
static void stop_messages(abx__http_conn *conn) {
  abx__channel *helper = &conn->helper;
  abx__message_add(&helper->out, ABX__HTTP_PASS, 0, NULL, 0);
  abx__channel_flush(helper);
  helper->read_ahead = 0;
  helper->bytes_in = helper->bytes_out = 0;
  conn->state = ABX__CONN_CHECKING;
}

static void refuse(abx__http_conn *conn, uint8_t alert, const char *why) {
  if (conn->state == ABX__CONN_NEW) stop_messages(conn);
  abx__hello_refuse(&conn->helper.out, alert);
  abx__conn_finish(conn, "%s", why);
  if (alert != ABX__ALERT_DECODE_ERROR && conn->events->blocked)
    conn->events->blocked(conn->user, why);
}

/* A server that hosts many names goes by this one, whatever address was dialled. When we inspect,
 * we name the server ourselves, so the guest may leave it out. */
static bool name_agrees(const abx__http_conn *conn, const char *server_name) {
  if (!*server_name) return conn->target.inspect || conn->target.is_address;
  return strcmp(server_name, conn->host) == 0;
}

static bool check_name(abx__http_conn *conn, const char *server_name) {
  if (name_agrees(conn, server_name)) return true;
  char mismatch[3 * ABX__HOST_SIZE];
  snprintf(mismatch, sizeof mismatch, "the TLS server name is %s, but the connection is to %s",
           *server_name ? ABX__SHOWN(server_name) : "missing", conn->host);
  refuse(conn, ABX__ALERT_UNRECOGNIZED_NAME, mismatch);
  return false;
}

/* The certificate is for the name that has the verdict, whatever the helper says. */
static void certify(abx__http_conn *conn) {
  const abx__http_spec *spec = &conn->http->spec;
  abx__ca *ca = spec->ca;
  abx__cur key = ca ? abx__ca_host_key(ca) : (abx__cur){0};
  abx__cur certificate = key.left ? abx__ca_certify(ca, conn->host) : (abx__cur){0};
  if (!certificate.left) {
    refuse(conn, ABX__ALERT_INTERNAL_ERROR, ABX__NO_CERTIFICATE);
    return;
  }
  abx__buf *out = &conn->helper.out;
  size_t start = abx__message_begin(out, ABX__HTTP_CERTIFICATE, 0);
  abx__buf_blob(out, certificate.at, certificate.left);
  abx__buf_blob(out, key.at, key.left);
  abx__buf_u8(out, spec->guest_is_emulated && spec->guest_is_emulated(spec->user));
  abx__message_end(out, start);
  conn->tls = true;
  conn->state = ABX__CONN_HANDSHAKING;
  abx__tls_connector *unused;
  abx__roots_get(conn->http->roots, &unused); /* they load while the guest shakes hands */
}

bool abx__conn_greet(abx__http_conn *conn, abx__cur hello) {
  bool needs_tls13 = abx__cur_u8(&hello);
  const char *server_name = abx__cur_string(&hello);
  if (!abx__cur_done(&hello) || conn->state != ABX__CONN_NEW) return false;
  if (!conn->target.inspect) {
    stop_messages(conn);
  } else if (!check_name(conn, server_name)) {
    return true;
  } else if (needs_tls13 && !abx__tls_has_13()) {
    refuse(conn, ABX__ALERT_PROTOCOL_VERSION,
           "the client insists on TLS 1.3, which this build's mbedtls lacks; it needs a rule with "
           "inspect = false");
  } else {
    certify(conn);
  }
  return true;
}

/* The server will go by these very bytes, so the helper's word for them is not enough. */
void abx__conn_check_hello(abx__http_conn *conn) {
  const abx__channel *helper = &conn->helper;
  abx__hello hello;
  const char *why;
  int rc = abx__hello_await(&helper->in, helper->ended, &hello, &why);
  if (rc < 0) refuse(conn, ABX__ALERT_DECODE_ERROR, why);
  if (rc <= 0) return;
  if (check_name(conn, hello.server_name)) conn->state = ABX__CONN_PASSING;
  abx__buf_free(&hello.record);
  abx__conn_again(conn);
}
