/* Runs TLS sessions with servers through OpenSSL. Its queue of errors belongs to the thread, which
 * may be the embedder's, so each entry point leaves it empty. */
#include "tls/client.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/encode.h"
#include "core/hash.h"
#include "tls/memo.h"
#include "tls/root_store.h"

enum { SESSION_SECONDS = 60 * 60, RECORD_SIZE = 1 << 14 };

struct abx__tls_connector {
  SSL_CTX *context;
  BIO_METHOD *buffers;
  abx__root_store *roots;
  abx__memo sessions;
};

typedef struct client {
  abx__tls tls;
  abx__tls_connector *connector;
  SSL *ssl;
  abx__buf *from_peer, *to_peer; /* during a call */
  abx__buf session_name;         /* the server, and who we were to it */
  bool was_opened, has_identity, was_asked_for_identity;
} client;

static int send_records(BIO *bio, const char *data, size_t len, size_t *sent) {
  client *self = BIO_get_data(bio);
  abx__buf_add(self->to_peer, data, len);
  *sent = len;
  return !self->to_peer->bad;
}

static int receive_records(BIO *bio, char *data, size_t max, size_t *received) {
  client *self = BIO_get_data(bio);
  *received = self->from_peer ? ABX__MIN(max, self->from_peer->len) : 0;
  BIO_clear_retry_flags(bio);
  if (*received == 0) {
    BIO_set_retry_read(bio);
    return 0;
  }
  memcpy(data, self->from_peer->data, *received);
  abx__buf_consume(self->from_peer, *received);
  return 1;
}

static long control_buffers(BIO *bio, int command, long number, void *pointer) {
  (void)bio, (void)number, (void)pointer;
  return command == BIO_CTRL_FLUSH;
}

/* Only a session whose server was verified gets here. */
static int remember_session(SSL *ssl, SSL_SESSION *session) {
  client *self = SSL_get_app_data(ssl);
  unsigned char *der = NULL;
  int len = i2d_SSL_SESSION(session, &der);
  if (len <= 0) return 0;
  abx__memo_put(&self->connector->sessions, (const char *)self->session_name.data, der, (size_t)len,
                SESSION_SECONDS);
  OPENSSL_clear_free(der, (size_t)len);
  return 0;
}

static void offer_session(client *self) {
  abx__cur der = abx__memo_get(&self->connector->sessions, (const char *)self->session_name.data);
  SSL_SESSION *session = der.left ? d2i_SSL_SESSION(NULL, &der.at, (long)der.left) : NULL;
  if (session) SSL_set_session(self->ssl, session);
  SSL_SESSION_free(session);
}

static int note_request_for_identity(SSL *ssl, void *unused) {
  (void)unused;
  ((client *)SSL_get_app_data(ssl))->was_asked_for_identity = true;
  return 1;
}

static bool set_up_connector(abx__tls_connector *self, abx__cur roots) {
  SSL_CTX *context = self->context = SSL_CTX_new(TLS_client_method());
  self->buffers = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "agentbox buffers");
  if (!context || !self->buffers) return false;
  BIO_meth_set_write_ex(self->buffers, send_records);
  BIO_meth_set_read_ex(self->buffers, receive_records);
  BIO_meth_set_ctrl(self->buffers, control_buffers);

  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
  /* Any certificate that the user names is a root, whoever signed it. */
  X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
  X509_VERIFY_PARAM_set_hostflags(SSL_CTX_get0_param(context),
                                  X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  if (SSL_CTX_get_security_level(context) < 2) SSL_CTX_set_security_level(context, 2);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
  SSL_CTX_sess_set_new_cb(context, remember_session);
  SSL_CTX_set_cert_cb(context, note_request_for_identity, NULL);
  self->roots = abx__root_store_new(roots, SSL_CTX_get_cert_store(context));
  return self->roots && (SSL_CTX_get_min_proto_version(context) >= TLS1_2_VERSION ||
                         SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION));
}

abx__tls_connector *abx__tls_connector_new(abx__cur roots) {
  abx__tls_connector *self = calloc(1, sizeof *self);
  bool good = self && set_up_connector(self, roots);
  ERR_clear_error();
  if (good) return self;
  abx__tls_connector_free(self);
  return NULL;
}

void abx__tls_connector_free(abx__tls_connector *connector) {
  if (!connector) return;
  SSL_CTX_free(connector->context);
  BIO_meth_free(connector->buffers);
  abx__root_store_free(connector->roots);
  abx__memo_free(&connector->sessions);
  free(connector);
}

/* The first certificate is the client's, and the others are its chain. */
static const char *use_identity(SSL *ssl, const char *pem) {
  static char no_passphrase[] = ""; /* or OpenSSL would ask on the terminal */
  BIO *text = BIO_new_mem_buf(pem, -1);
  if (!text) return "does not fit in memory";
  EVP_PKEY *key = PEM_read_bio_PrivateKey(text, NULL, NULL, no_passphrase);
  (void)BIO_reset(text);
  X509 *certificate = PEM_read_bio_X509(text, NULL, NULL, no_passphrase);
  const char *fault = NULL;
  if (!certificate)
    fault = "has no certificate in PEM form";
  else if (!key)
    fault = "has no private key in PEM form, or only one that needs a passphrase";
  else if (!X509_check_private_key(certificate, key))
    fault = "has a private key that does not belong to its first certificate";
  else if (!SSL_use_cert_and_key(ssl, certificate, key, NULL, 1))
    fault = "has a key or a signature that is too weak";
  for (X509 *issuer; !fault && (issuer = PEM_read_bio_X509(text, NULL, NULL, no_passphrase));) {
    if (!SSL_add1_chain_cert(ssl, issuer))
      fault = "has a certificate in its chain that is too weak";
    X509_free(issuer);
  }
  X509_free(certificate);
  EVP_PKEY_free(key);
  BIO_free(text);
  return fault;
}

const char *abx__tls_identity_fault(const char *pem) {
  abx__tls_connector *connector = abx__tls_connector_new(abx__cur_of(NULL, 0));
  SSL *ssl = connector ? SSL_new(connector->context) : NULL;
  const char *fault = ssl ? use_identity(ssl, pem) : "does not fit in memory";
  SSL_free(ssl);
  abx__tls_connector_free(connector);
  ERR_clear_error();
  return fault;
}

static const char *certificate_fault(long result) {
  switch (result) {
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
      return "is not signed by a trusted root; name a private root with --ca FILE";
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
      return "is for another name";
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return "has expired";
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return "is not valid yet; check the host's clock";
    default:
      return NULL;
  }
}

static void fail(client *self) {
  abx__tls *tls = &self->tls;
  tls->state = ABX__TLS_FAILED;
  long result = SSL_get_verify_result(self->ssl);
  const char *cause = ERR_reason_error_string(ERR_peek_error());
  if (certificate_fault(result))
    snprintf(tls->failure, sizeof tls->failure, "the server's certificate %s",
             certificate_fault(result));
  else if (result != X509_V_OK)
    snprintf(tls->failure, sizeof tls->failure, "the server's certificate is refused (%s)",
             X509_verify_cert_error_string(result));
  else
    snprintf(tls->failure, sizeof tls->failure, "TLS failed (%s)%s",
             cause ? cause : "out of memory",
             self->was_asked_for_identity && !self->has_identity
                 ? "; the server asked for a client certificate, which a secret with a "
                   "`certificate` can give"
                 : "");
}

/* False when it needs more input. */
static bool take_result(client *self, int rc) {
  int error = SSL_get_error(self->ssl, rc);
  if (error == SSL_ERROR_ZERO_RETURN && self->was_opened)
    self->tls.state = ABX__TLS_CLOSED;
  else if (error != SSL_ERROR_NONE && error != SSL_ERROR_WANT_READ)
    fail(self);
  return error == SSL_ERROR_NONE;
}

static void shake_hands(client *self) {
  if (!take_result(self, SSL_do_handshake(self->ssl))) return;
  const unsigned char *protocol;
  unsigned len;
  SSL_get0_alpn_selected(self->ssl, &protocol, &len);
  self->tls.chose_h2 = len == 2 && memcmp(protocol, "h2", 2) == 0;
  self->tls.state = ABX__TLS_OPEN;
  self->was_opened = true;
}

static bool read_record(client *self, abx__buf *plain) {
  if (self->from_peer->len == 0 && SSL_pending(self->ssl) == 0) return false;
  uint8_t *room = abx__buf_reserve(plain, RECORD_SIZE);
  if (!room) fail(self);
  size_t len = 0;
  if (!room || !take_result(self, SSL_read_ex(self->ssl, room, RECORD_SIZE, &len))) return false;
  abx__buf_commit(plain, len);
  return true;
}

static client *enter(abx__tls *tls, abx__buf *from_peer, abx__buf *to_peer) {
  client *self = (client *)tls;
  self->from_peer = from_peer;
  self->to_peer = to_peer;
  if (ERR_peek_error()) ERR_clear_error(); /* SSL_get_error() would take it for ours */
  return self;
}

static void client_read(abx__tls *tls, abx__buf *from_peer, abx__buf *to_peer, abx__buf *plain,
                        size_t enough) {
  client *self = enter(tls, from_peer, to_peer);
  if (tls->state == ABX__TLS_HANDSHAKING) shake_hands(self);
  while (tls->state == ABX__TLS_OPEN && plain->len < enough && read_record(self, plain)) continue;
  if (ERR_peek_error()) ERR_clear_error();
}

static void client_write(abx__tls *tls, const uint8_t *data, size_t len, abx__buf *to_peer) {
  size_t written;
  if (len == 0 || SSL_write_ex(enter(tls, NULL, to_peer)->ssl, data, len, &written)) return;
  to_peer->bad = true;
  ERR_clear_error();
}

static void client_write_close(abx__tls *tls, abx__buf *to_peer) {
  SSL_shutdown(enter(tls, NULL, to_peer)->ssl);
  ERR_clear_error();
}

static void client_free(abx__tls *tls) {
  client *self = (client *)tls;
  /* The session is dropped, so that it cannot make the next attempt fail too. */
  if ((!self->was_opened || tls->state == ABX__TLS_FAILED) && self->session_name.data)
    abx__memo_drop(&self->connector->sessions, (const char *)self->session_name.data);
  SSL_free(self->ssl);
  abx__buf_free(&self->session_name);
  free(self);
}

static bool name_server(SSL *ssl, const char *host) {
  if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host)) return true;
  return X509_VERIFY_PARAM_set1_host(SSL_get0_param(ssl), host, 0) &&
         SSL_set_tlsext_host_name(ssl, host);
}

static bool set_up(client *self, const char *host, uint16_t port, abx__alpn alpn,
                   const char *identity) {
  static const char *const protocols[] = {[ABX__ALPN_NONE] = "",
                                          [ABX__ALPN_HTTP1] = "\10http/1.1",
                                          [ABX__ALPN_H2] = "\2h2",
                                          [ABX__ALPN_BOTH] = "\2h2\10http/1.1"};
  char digest[ABX__HASH_HEX_SIZE] = "";
  if (identity) abx__hash_hex(identity, strlen(identity), digest);
  abx__buf_printf(&self->session_name, "%s %u %s", host, port, digest);
  self->ssl = SSL_new(self->connector->context);
  BIO *bio = self->ssl && !self->session_name.bad ? BIO_new(self->connector->buffers) : NULL;
  if (!bio) return false;
  BIO_set_data(bio, self);
  BIO_set_init(bio, 1);
  SSL_set_bio(self->ssl, bio, bio);
  SSL_set_connect_state(self->ssl);
  offer_session(self);
  return SSL_set_app_data(self->ssl, self) && *host && name_server(self->ssl, host) &&
         SSL_set_alpn_protos(self->ssl, (const unsigned char *)protocols[alpn],
                             (unsigned)strlen(protocols[alpn])) == 0 &&
         (!identity || !use_identity(self->ssl, identity));
}

abx__tls *abx__tls_connect(abx__tls_connector *connector, const char *host, uint16_t port,
                           abx__alpn alpn, const char *identity) {
  static const abx__tls_methods methods = {client_read, client_write, client_write_close,
                                           client_free};
  client *self = calloc(1, sizeof *self);
  if (!self) return NULL;
  *self = (client){.tls.methods = &methods, .connector = connector, .has_identity = identity};
  bool good = set_up(self, host, port, alpn, identity);
  ERR_clear_error();
  if (good) return &self->tls;
  client_free(&self->tls);
  return NULL;
}
