/* Shakes hands with the guest through mbedtls, and then hands the session's keys to records.c. */
#include "tls/server.h"

#include <mbedtls/error.h>
#include <mbedtls/ssl.h>
#include <mbedtls/ssl_ticket.h>
#include <stdio.h>
#include <stdlib.h>

#include "tls/crypto.h"
#include "tls/records.h"

#if MBEDTLS_VERSION_MAJOR >= 3 && defined(MBEDTLS_SSL_PROTO_TLS1_3)
#define HAS_TLS13 1
#define BOTH_VERSIONS(new, old) MBEDTLS_TLS1_3_##new, MBEDTLS_TLS_ECDHE_ECDSA_WITH_##old
#else
#define HAS_TLS13 0
#define BOTH_VERSIONS(new, old) MBEDTLS_TLS_ECDHE_ECDSA_WITH_##old
#endif
#define CHACHA20 BOTH_VERSIONS(CHACHA20_POLY1305_SHA256, CHACHA20_POLY1305_SHA256)
#define AES_128 BOTH_VERSIONS(AES_128_GCM_SHA256, AES_128_GCM_SHA256)
#define AES_256 BOTH_VERSIONS(AES_256_GCM_SHA384, AES_256_GCM_SHA384)

enum { TICKET_SECONDS = 24 * 60 * 60, RANDOM_SIZE = 32, MASTER_SECRET_SIZE = 48 };

struct abx__tls_acceptor {
  mbedtls_pk_context key;
  mbedtls_ssl_ticket_context tickets;
  const int *cipher_suites;
};

/* It has a configuration of its own, which is small, because the certificate and the protocols are
 * settled beforehand and 2.28 keeps them there. */
typedef struct handshake {
  mbedtls_ssl_context session;
  mbedtls_ssl_config config;
  mbedtls_x509_crt certificate;
  abx__buf *from_peer, *to_peer; /* during a call */
  size_t answer;                 /* where in to_peer the answer to the last bytes read starts */
  bool has_key_block;
  uint8_t key_block[ABX__TLS_KEY_BLOCK];
  uint8_t client_secret[ABX__TLS_MAX_SECRET], server_secret[ABX__TLS_MAX_SECRET];
} handshake;

typedef struct server {
  abx__tls tls;
  handshake *handshake; /* until it is over */
  abx__records records;
} server;

bool abx__tls_has_13(void) { return HAS_TLS13; }

static int set_up_tickets(mbedtls_ssl_ticket_context *tickets) {
#if MBEDTLS_VERSION_MAJOR >= 4
  return mbedtls_ssl_ticket_setup(tickets, PSA_ALG_GCM, PSA_KEY_TYPE_AES, 256, TICKET_SECONDS);
#else
  return mbedtls_ssl_ticket_setup(tickets, abx__crypto_random, NULL, MBEDTLS_CIPHER_AES_256_GCM,
                                  TICKET_SECONDS);
#endif
}

abx__tls_acceptor *abx__tls_acceptor_new(abx__cur key, bool guest_is_emulated) {
  /* AES is the faster with the processor's help, which emulation takes away. */
  static const int native[] = {AES_128, AES_256, CHACHA20, 0};
  static const int emulated[] = {CHACHA20, AES_128, AES_256, 0};
  abx__tls_acceptor *acceptor = calloc(1, sizeof *acceptor);
  if (!acceptor) return NULL;
  acceptor->cipher_suites = guest_is_emulated ? emulated : native;
  mbedtls_pk_init(&acceptor->key);
  abx__crypto_lock();
  mbedtls_ssl_ticket_init(&acceptor->tickets);
  int rc = set_up_tickets(&acceptor->tickets);
  abx__crypto_unlock();
  if (rc == 0 && abx__key_parse(&acceptor->key, key.at, key.left)) return acceptor;
  abx__tls_acceptor_free(acceptor);
  return NULL;
}

void abx__tls_acceptor_free(abx__tls_acceptor *acceptor) {
  if (!acceptor) return;
  abx__crypto_lock();
  mbedtls_ssl_ticket_free(&acceptor->tickets);
  abx__crypto_unlock();
  abx__key_free(&acceptor->key);
  free(acceptor);
}

static int send_records(void *user, const unsigned char *data, size_t len) {
  handshake *self = user;
  abx__buf_add(self->to_peer, data, len);
  return self->to_peer->bad ? MBEDTLS_ERR_SSL_ALLOC_FAILED : (int)len;
}

/* mbedtls asks for one record at a time, so what follows the handshake stays in from_peer. */
static int receive_records(void *user, unsigned char *data, size_t max) {
  handshake *self = user;
  size_t len = ABX__MIN(max, self->from_peer->len);
  if (len == 0) return MBEDTLS_ERR_SSL_WANT_READ;
  memcpy(data, self->from_peer->data, len);
  abx__buf_consume(self->from_peer, len);
  self->answer = self->to_peer->len;
  return (int)len;
}

static void take_master_secret(handshake *self, const unsigned char *secret,
                               const unsigned char *client_random,
                               const unsigned char *server_random, mbedtls_tls_prf_types prf) {
  uint8_t seed[2 * RANDOM_SIZE];
  memcpy(seed, server_random, RANDOM_SIZE);
  memcpy(seed + RANDOM_SIZE, client_random, RANDOM_SIZE);
  self->has_key_block =
      mbedtls_ssl_tls_prf(prf, secret, MASTER_SECRET_SIZE, "key expansion", seed, sizeof seed,
                          self->key_block, sizeof self->key_block) == 0;
}

#if MBEDTLS_VERSION_MAJOR >= 3
static void take_secret(void *user, mbedtls_ssl_key_export_type type, const unsigned char *secret,
                        size_t len, const unsigned char client_random[RANDOM_SIZE],
                        const unsigned char server_random[RANDOM_SIZE], mbedtls_tls_prf_types prf) {
  handshake *self = user;
  if (len > ABX__TLS_MAX_SECRET) return;
  if (type == MBEDTLS_SSL_KEY_EXPORT_TLS12_MASTER_SECRET)
    take_master_secret(self, secret, client_random, server_random, prf);
#if HAS_TLS13
  if (type == MBEDTLS_SSL_KEY_EXPORT_TLS1_3_CLIENT_APPLICATION_TRAFFIC_SECRET)
    memcpy(self->client_secret, secret, len);
  if (type == MBEDTLS_SSL_KEY_EXPORT_TLS1_3_SERVER_APPLICATION_TRAFFIC_SECRET)
    memcpy(self->server_secret, secret, len);
#endif
}

static void configure_for_version(handshake *self) {
  static const uint16_t groups[] = {
      MBEDTLS_SSL_IANA_TLS_GROUP_X25519, MBEDTLS_SSL_IANA_TLS_GROUP_SECP256R1,
      MBEDTLS_SSL_IANA_TLS_GROUP_SECP384R1, MBEDTLS_SSL_IANA_TLS_GROUP_SECP521R1, 0};
  mbedtls_ssl_conf_groups(&self->config, groups);
  mbedtls_ssl_conf_min_tls_version(&self->config, MBEDTLS_SSL_VERSION_TLS1_2);
  mbedtls_ssl_set_export_keys_cb(&self->session, take_secret, self);
}
#else
static int take_secret(void *user, const unsigned char *secret, const unsigned char *key_block,
                       size_t mac_len, size_t key_len, size_t iv_len,
                       const unsigned char client_random[RANDOM_SIZE],
                       const unsigned char server_random[RANDOM_SIZE], mbedtls_tls_prf_types prf) {
  (void)key_block, (void)mac_len, (void)key_len, (void)iv_len;
  take_master_secret(user, secret, client_random, server_random, prf);
  return 0;
}

static void configure_for_version(handshake *self) {
  static const mbedtls_ecp_group_id curves[] = {MBEDTLS_ECP_DP_CURVE25519, MBEDTLS_ECP_DP_SECP256R1,
                                                MBEDTLS_ECP_DP_SECP384R1, MBEDTLS_ECP_DP_SECP521R1,
                                                MBEDTLS_ECP_DP_NONE};
  mbedtls_ssl_conf_curves(&self->config, curves);
  mbedtls_ssl_conf_min_version(&self->config, MBEDTLS_SSL_MAJOR_VERSION_3,
                               MBEDTLS_SSL_MINOR_VERSION_3);
  mbedtls_ssl_conf_export_keys_ext_cb(&self->config, take_secret, self);
}
#endif

static int set_up(handshake *self, abx__tls_acceptor *acceptor, abx__cur certificate,
                  abx__alpn alpn) {
  static const char *protocols[][3] = {[ABX__ALPN_HTTP1] = {"http/1.1"},
                                       [ABX__ALPN_H2] = {"h2"},
                                       [ABX__ALPN_BOTH] = {"h2", "http/1.1"}};
  mbedtls_ssl_config *config = &self->config;
  mbedtls_ssl_init(&self->session);
  mbedtls_ssl_config_init(config);
  mbedtls_x509_crt_init(&self->certificate);
  ABX__TRY(mbedtls_ssl_config_defaults(config, MBEDTLS_SSL_IS_SERVER, MBEDTLS_SSL_TRANSPORT_STREAM,
                                       MBEDTLS_SSL_PRESET_DEFAULT));
#if MBEDTLS_VERSION_MAJOR < 4
  mbedtls_ssl_conf_rng(config, abx__crypto_random, NULL);
#endif
  mbedtls_ssl_conf_ciphersuites(config, acceptor->cipher_suites);
  configure_for_version(self);
  mbedtls_ssl_set_bio(&self->session, self, send_records, receive_records, NULL);
  if (alpn != ABX__ALPN_NONE) ABX__TRY(mbedtls_ssl_conf_alpn_protocols(config, protocols[alpn]));
  ABX__TRY(mbedtls_x509_crt_parse_der(&self->certificate, certificate.at, certificate.left));
  ABX__TRY(mbedtls_ssl_conf_own_cert(config, &self->certificate, &acceptor->key));
  mbedtls_ssl_conf_session_tickets_cb(config, mbedtls_ssl_ticket_write, mbedtls_ssl_ticket_parse,
                                      &acceptor->tickets);
  return mbedtls_ssl_setup(&self->session, config);
}

static void end_handshake(server *self) {
  if (!self->handshake) return;
  abx__crypto_lock();
  mbedtls_ssl_free(&self->handshake->session);
  mbedtls_ssl_config_free(&self->handshake->config);
  mbedtls_x509_crt_free(&self->handshake->certificate);
  abx__crypto_unlock();
  explicit_bzero(self->handshake, sizeof *self->handshake);
  free(self->handshake);
  self->handshake = NULL;
}

/* In TLS 1.3, the answer to the client's Finished is tickets, under the application's keys. */
static uint64_t records_in_answer(const handshake *self) {
  abx__cur answer = abx__cur_of(self->to_peer->data, self->to_peer->len);
  abx__cur_take(&answer, self->answer);
  uint64_t count = 0;
  for (; abx__cur_take(&answer, 3); count++) abx__cur_take(&answer, abx__cur_u16(&answer));
  return count;
}

static bool start_records(server *self) {
  const handshake *done = self->handshake;
  const char *suite = mbedtls_ssl_get_ciphersuite(&done->session);
  abx__aead aead = strstr(suite, "CHACHA20")  ? ABX__CHACHA20_POLY1305
                   : strstr(suite, "AES-128") ? ABX__AES_128_GCM
                                              : ABX__AES_256_GCM;
  if (mbedtls_ssl_check_pending(&done->session)) return false; /* Finished did not end its record */
  if (strcmp(mbedtls_ssl_get_version(&done->session), "TLSv1.3") == 0)
    return abx__records_start_13(&self->records, aead, done->client_secret, done->server_secret,
                                 records_in_answer(done));
  return done->has_key_block && abx__records_start_12(&self->records, aead, done->key_block);
}

static void shake_hands(server *self, abx__buf *from_peer, abx__buf *to_peer) {
  abx__tls *tls = &self->tls;
  self->handshake->from_peer = from_peer;
  self->handshake->to_peer = to_peer;
  abx__crypto_lock();
  int rc = mbedtls_ssl_handshake(&self->handshake->session);
  abx__crypto_unlock();
  if (rc == MBEDTLS_ERR_SSL_WANT_READ) return;
  if (rc == 0 && !start_records(self)) rc = MBEDTLS_ERR_SSL_INTERNAL_ERROR;
  if (rc == 0) {
    const char *protocol = mbedtls_ssl_get_alpn_protocol(&self->handshake->session);
    tls->chose_h2 = protocol && strcmp(protocol, "h2") == 0;
  } else {
    char cause[112];
    mbedtls_strerror(rc, cause, sizeof cause);
    snprintf(tls->failure, sizeof tls->failure,
             "TLS failed (%s); a client that pins certificates or has its own roots needs a rule "
             "with inspect = false",
             cause);
  }
  tls->state = rc == 0 ? ABX__TLS_OPEN : ABX__TLS_FAILED;
  end_handshake(self);
}

static void server_read(abx__tls *tls, abx__buf *from_peer, abx__buf *to_peer, abx__buf *plain,
                        size_t enough) {
  server *self = (server *)tls;
  if (tls->state == ABX__TLS_HANDSHAKING) shake_hands(self, from_peer, to_peer);
  if (tls->state != ABX__TLS_OPEN) return;
  const char *why = NULL;
  tls->state = abx__records_read(&self->records, from_peer, to_peer, plain, enough, &why);
  if (why) snprintf(tls->failure, sizeof tls->failure, "TLS failed (%s)", why);
}

static void server_write(abx__tls *tls, const uint8_t *data, size_t len, abx__buf *to_peer) {
  abx__records_write(&((server *)tls)->records, data, len, to_peer);
}

static void server_write_close(abx__tls *tls, abx__buf *to_peer) {
  abx__records_write_close(&((server *)tls)->records, to_peer);
}

static void server_free(abx__tls *tls) {
  server *self = (server *)tls;
  end_handshake(self);
  abx__records_free(&self->records);
  free(self);
}

abx__tls *abx__tls_accept(abx__tls_acceptor *acceptor, abx__cur certificate, abx__alpn alpn) {
  static const abx__tls_methods methods = {server_read, server_write, server_write_close,
                                           server_free};
  server *self = calloc(1, sizeof *self);
  if (!self) return NULL;
  self->tls.methods = &methods;
  self->handshake = calloc(1, sizeof *self->handshake);
  abx__crypto_lock();
  bool good = self->handshake && set_up(self->handshake, acceptor, certificate, alpn) == 0;
  abx__crypto_unlock();
  if (good) return &self->tls;
  server_free(&self->tls);
  return NULL;
}
