/* Runs TLS sessions with mbedtls. */
#include "tls/tls.h"

#include <arpa/inet.h>
#include <mbedtls/error.h>
#include <mbedtls/ssl.h>
#include <mbedtls/ssl_ticket.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/encode.h"
#include "policy/rules/match.h"
#include "tls/memo.h"

#if MBEDTLS_VERSION_MAJOR >= 3 && defined(MBEDTLS_SSL_PROTO_TLS1_3)
#define HAS_TLS13 1
#else
#define HAS_TLS13 0
#endif

enum { TICKET_SECONDS = 24 * 60 * 60, SESSION_SECONDS = 60 * 60, MAX_SESSION = 16 << 10 };
enum { RECORD_SIZE = 16384, ADDRESS_NAME_TAG = MBEDTLS_ASN1_CONTEXT_SPECIFIC | 7 };

struct abx__tls_memory {
  mbedtls_ssl_ticket_context tickets; /* that we give to the guest */
  abx__memo sessions;                 /* with upstreams, by "host:port" */
  abx__memo without_pss;              /* likewise; see shun_pss_next_time() */
};

/* Each session has a configuration of its own, which is small, because the certificate and the
 * protocols are settled before the handshake and 2.28 keeps them there. */
struct abx__tls {
  mbedtls_ssl_context session;
  mbedtls_ssl_config config;
  mbedtls_x509_crt certificate;
  abx__tls_memory *memory;
  abx__tls_state state;
  abx__buf *from_peer, *to_peer; /* during a call */
  bool is_client, was_opened, deserves_retry;
  struct in_addr address;
  char peer[ABX__HOST_SIZE + 6], failure[256];
};

/* ChaCha20 comes first: it is mbedtls's fastest, and an emulated guest's too. */
static const int cipher_suites[] = {
#if HAS_TLS13
    MBEDTLS_TLS1_3_CHACHA20_POLY1305_SHA256,
    MBEDTLS_TLS1_3_AES_128_GCM_SHA256,
    MBEDTLS_TLS1_3_AES_256_GCM_SHA384,
#endif
    MBEDTLS_TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
    MBEDTLS_TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
    MBEDTLS_TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
    MBEDTLS_TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
    MBEDTLS_TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
    MBEDTLS_TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
    MBEDTLS_TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256,
    MBEDTLS_TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256,
    MBEDTLS_TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA384,
    MBEDTLS_TLS_DHE_RSA_WITH_AES_128_GCM_SHA256,
    MBEDTLS_TLS_DHE_RSA_WITH_AES_256_GCM_SHA384,
    0};

bool abx__tls_has_13(void) { return HAS_TLS13; }

abx__tls_memory *abx__tls_memory_new(void) {
  abx__tls_memory *memory = calloc(1, sizeof *memory);
  if (!memory) return NULL;
  abx__crypto_lock();
  mbedtls_ssl_ticket_init(&memory->tickets);
  int rc = mbedtls_ssl_ticket_setup(&memory->tickets, abx__crypto_random, NULL,
                                    MBEDTLS_CIPHER_AES_256_GCM, TICKET_SECONDS);
  abx__crypto_unlock();
  if (rc == 0) return memory;
  abx__tls_memory_free(memory);
  return NULL;
}

void abx__tls_memory_free(abx__tls_memory *memory) {
  if (!memory) return;
  abx__crypto_lock();
  mbedtls_ssl_ticket_free(&memory->tickets);
  abx__crypto_unlock();
  abx__memo_free(&memory->sessions);
  abx__memo_free(&memory->without_pss);
  free(memory);
}

static int send_records(void *user, const unsigned char *data, size_t len) {
  abx__tls *tls = user;
  abx__buf_add(tls->to_peer, data, len);
  return tls->to_peer->bad ? MBEDTLS_ERR_SSL_ALLOC_FAILED : (int)len;
}

static int receive_records(void *user, unsigned char *data, size_t max) {
  abx__tls *tls = user;
  size_t len = tls->from_peer ? ABX__MIN(max, tls->from_peer->len) : 0;
  if (len == 0) return MBEDTLS_ERR_SSL_WANT_READ;
  memcpy(data, tls->from_peer->data, len);
  abx__buf_consume(tls->from_peer, len);
  return (int)len;
}

static void limit_algorithms(mbedtls_ssl_config *config) {
  mbedtls_ssl_conf_ciphersuites(config, cipher_suites);
#if MBEDTLS_VERSION_MAJOR >= 3
  static const uint16_t groups[] = {
      MBEDTLS_SSL_IANA_TLS_GROUP_X25519, MBEDTLS_SSL_IANA_TLS_GROUP_SECP256R1,
      MBEDTLS_SSL_IANA_TLS_GROUP_SECP384R1, MBEDTLS_SSL_IANA_TLS_GROUP_SECP521R1, 0};
  mbedtls_ssl_conf_groups(config, groups);
  mbedtls_ssl_conf_min_tls_version(config, MBEDTLS_SSL_VERSION_TLS1_2);
#else
  static const mbedtls_ecp_group_id curves[] = {MBEDTLS_ECP_DP_CURVE25519, MBEDTLS_ECP_DP_SECP256R1,
                                                MBEDTLS_ECP_DP_SECP384R1, MBEDTLS_ECP_DP_SECP521R1,
                                                MBEDTLS_ECP_DP_NONE};
  mbedtls_ssl_conf_curves(config, curves);
  mbedtls_ssl_conf_min_version(config, MBEDTLS_SSL_MAJOR_VERSION_3, MBEDTLS_SSL_MINOR_VERSION_3);
#endif
}

static int configure(abx__tls *tls, abx__alpn alpn) {
  static const char *protocols[][3] = {[ABX__ALPN_HTTP1] = {"http/1.1"},
                                       [ABX__ALPN_H2] = {"h2"},
                                       [ABX__ALPN_BOTH] = {"h2", "http/1.1"}};
  mbedtls_ssl_init(&tls->session);
  mbedtls_ssl_config_init(&tls->config);
  mbedtls_x509_crt_init(&tls->certificate);
  ABX__TRY(mbedtls_ssl_config_defaults(
      &tls->config, tls->is_client ? MBEDTLS_SSL_IS_CLIENT : MBEDTLS_SSL_IS_SERVER,
      MBEDTLS_SSL_TRANSPORT_STREAM, MBEDTLS_SSL_PRESET_DEFAULT));
  mbedtls_ssl_conf_rng(&tls->config, abx__crypto_random, NULL);
  limit_algorithms(&tls->config);
  mbedtls_ssl_set_bio(&tls->session, tls, send_records, receive_records, NULL);
  if (alpn == ABX__ALPN_NONE) return 0;
  return mbedtls_ssl_conf_alpn_protocols(&tls->config, protocols[alpn]);
}

static int set_up_server(abx__tls *tls, abx__cur der, mbedtls_pk_context *key, abx__alpn alpn) {
  ABX__TRY(configure(tls, alpn));
  ABX__TRY(mbedtls_x509_crt_parse_der(&tls->certificate, der.at, der.left));
  ABX__TRY(mbedtls_ssl_conf_own_cert(&tls->config, &tls->certificate, key));
  mbedtls_ssl_conf_session_tickets_cb(&tls->config, mbedtls_ssl_ticket_write,
                                      mbedtls_ssl_ticket_parse, &tls->memory->tickets);
  return mbedtls_ssl_setup(&tls->session, &tls->config);
}

abx__tls *abx__tls_server(abx__tls_memory *memory, abx__ca *ca, const char *host, abx__alpn alpn) {
  mbedtls_pk_context *key;
  abx__cur der = abx__ca_certify(ca, host, &key);
  abx__tls *tls = der.left ? calloc(1, sizeof *tls) : NULL;
  if (!tls) return NULL;
  tls->memory = memory;
  abx__crypto_lock();
  int rc = set_up_server(tls, der, key, alpn);
  abx__crypto_unlock();
  if (rc == 0) return tls;
  abx__tls_free(tls);
  return NULL;
}

/* 2.28 cannot match an address, so we do that on both versions. */
static int verify_address(void *user, mbedtls_x509_crt *certificate, int depth, uint32_t *flags) {
  const abx__tls *tls = user;
  if (depth > 0) return 0;
  for (mbedtls_x509_sequence *name = &certificate->subject_alt_names; name; name = name->next)
    if (name->buf.tag == ADDRESS_NAME_TAG && name->buf.len == sizeof tls->address &&
        memcmp(name->buf.p, &tls->address, sizeof tls->address) == 0)
      return 0;
  *flags |= MBEDTLS_X509_BADCERT_CN_MISMATCH;
  return 0;
}

static void offer_session(abx__tls *tls) {
  abx__cur saved = abx__memo_get(&tls->memory->sessions, tls->peer);
  if (saved.left == 0) return;
  mbedtls_ssl_session session;
  mbedtls_ssl_session_init(&session);
  if (mbedtls_ssl_session_load(&session, saved.at, saved.left) == 0)
    mbedtls_ssl_set_session(&tls->session, &session);
  mbedtls_ssl_session_free(&session);
}

/* Only a session whose server was verified gets here. */
static void remember_session(abx__tls *tls) {
  mbedtls_ssl_session session;
  mbedtls_ssl_session_init(&session);
  abx__buf saved = {0};
  size_t len = 0;
  uint8_t *room = abx__buf_reserve(&saved, MAX_SESSION);
  if (room && mbedtls_ssl_get_session(&tls->session, &session) == 0 &&
      mbedtls_ssl_session_save(&session, room, MAX_SESSION, &len) == 0) {
    abx__buf_commit(&saved, len);
    abx__memo_put(&tls->memory->sessions, tls->peer, saved.data, len, SESSION_SECONDS);
  }
  abx__wipe_buf(&saved);
  mbedtls_ssl_session_free(&session);
}

/* mbedtls 3.6.6 offers RSA-PSS, and then refuses it in TLS 1.2. Such a server is offered only the
 * other signatures. The versions stay the same, so nobody can force a downgrade this way. */
#if HAS_TLS13
static bool shuns_pss(abx__tls *tls) {
  return abx__memo_get(&tls->memory->without_pss, tls->peer).left > 0;
}

static void choose_signatures(abx__tls *tls) {
  static const uint16_t others[] = {
      MBEDTLS_TLS1_3_SIG_ECDSA_SECP256R1_SHA256, MBEDTLS_TLS1_3_SIG_ECDSA_SECP384R1_SHA384,
      MBEDTLS_TLS1_3_SIG_RSA_PKCS1_SHA256,       MBEDTLS_TLS1_3_SIG_RSA_PKCS1_SHA384,
      MBEDTLS_TLS1_3_SIG_RSA_PKCS1_SHA512,       MBEDTLS_TLS1_3_SIG_NONE};
  if (shuns_pss(tls)) mbedtls_ssl_conf_sig_algs(&tls->config, others);
}

static void shun_pss_next_time(abx__tls *tls, int code) {
  if (!tls->is_client || code != MBEDTLS_ERR_SSL_ILLEGAL_PARAMETER || shuns_pss(tls) ||
      mbedtls_ssl_get_version_number(&tls->session) != MBEDTLS_SSL_VERSION_TLS1_2)
    return;
  abx__memo_put(&tls->memory->without_pss, tls->peer, "", 1, SESSION_SECONDS);
  tls->deserves_retry = shuns_pss(tls);
}
#else
static void choose_signatures(abx__tls *tls) { (void)tls; }
static void shun_pss_next_time(abx__tls *tls, int code) { (void)tls, (void)code; }
#endif

static int set_up_client(abx__tls *tls, mbedtls_x509_crt *roots, const char *host, abx__alpn alpn) {
  ABX__TRY(configure(tls, alpn));
  mbedtls_ssl_conf_authmode(&tls->config, MBEDTLS_SSL_VERIFY_REQUIRED);
  mbedtls_ssl_conf_ca_chain(&tls->config, roots, NULL);
  choose_signatures(tls);
  bool is_address = inet_pton(AF_INET, host, &tls->address) == 1;
  if (is_address) mbedtls_ssl_conf_verify(&tls->config, verify_address, tls);
#ifdef MBEDTLS_SSL_TLS1_3_SIGNAL_NEW_SESSION_TICKETS_ENABLED
  mbedtls_ssl_conf_tls13_enable_signal_new_session_tickets(
      &tls->config, MBEDTLS_SSL_TLS1_3_SIGNAL_NEW_SESSION_TICKETS_ENABLED);
#endif
  ABX__TRY(mbedtls_ssl_setup(&tls->session, &tls->config));
  ABX__TRY(mbedtls_ssl_set_hostname(&tls->session, is_address ? NULL : host));
  offer_session(tls);
  return 0;
}

abx__tls *abx__tls_client(abx__tls_memory *memory, mbedtls_x509_crt *roots, const char *host,
                          uint16_t port, abx__alpn alpn) {
  abx__tls *tls = calloc(1, sizeof *tls);
  if (!tls) return NULL;
  tls->memory = memory;
  tls->is_client = true;
  snprintf(tls->peer, sizeof tls->peer, "%s:%u", host, port);
  abx__crypto_lock();
  int rc = set_up_client(tls, roots, host, alpn);
  abx__crypto_unlock();
  if (rc == 0) return tls;
  abx__tls_free(tls);
  return NULL;
}

void abx__tls_free(abx__tls *tls) {
  if (!tls) return;
  abx__crypto_lock();
  /* The session is dropped, so that it cannot make the next attempt fail too. */
  if (tls->is_client && !tls->was_opened) abx__memo_drop(&tls->memory->sessions, tls->peer);
  mbedtls_ssl_free(&tls->session);
  mbedtls_ssl_config_free(&tls->config);
  mbedtls_x509_crt_free(&tls->certificate);
  abx__crypto_unlock();
  free(tls);
}

static const char *certificate_fault(uint32_t flags) {
  if (flags & MBEDTLS_X509_BADCERT_NOT_TRUSTED)
    return "is not signed by a trusted root; name a private root with --ca FILE";
  if (flags & MBEDTLS_X509_BADCERT_CN_MISMATCH) return "is for another name";
  if (flags & MBEDTLS_X509_BADCERT_EXPIRED) return "has expired";
  if (flags & MBEDTLS_X509_BADCERT_FUTURE) return "is not valid yet; check the host's clock";
  return "has a weak key or signature, or is not meant for a server";
}

static const char *handshake_advice(const abx__tls *tls) {
  if (tls->was_opened) return "";
  if (!tls->is_client)
    return "; a client that pins certificates or has its own roots needs a rule with inspect = "
           "false";
  return HAS_TLS13 ? "; a server that wants a client certificate needs a rule with inspect = false"
                   : "; a server that wants TLS 1.3 or a client certificate needs a rule with "
                     "inspect = false";
}

static void fail(abx__tls *tls, int code) {
  tls->state = ABX__TLS_FAILED;
  if (code == MBEDTLS_ERR_X509_CERT_VERIFY_FAILED) {
    snprintf(tls->failure, sizeof tls->failure, "the server's certificate %s",
             certificate_fault(mbedtls_ssl_get_verify_result(&tls->session)));
    return;
  }
  char cause[112];
  mbedtls_strerror(code, cause, sizeof cause);
  snprintf(tls->failure, sizeof tls->failure, "TLS failed (%s)%s", cause, handshake_advice(tls));
}

static void shake_hands(abx__tls *tls) {
  int rc = mbedtls_ssl_handshake(&tls->session);
  if (rc == 0) {
    tls->state = ABX__TLS_OPEN;
    tls->was_opened = true;
    /* In TLS 1.3 what resumes a session comes later, as a ticket. */
    if (tls->is_client && strcmp(mbedtls_ssl_get_version(&tls->session), "TLSv1.2") == 0)
      remember_session(tls);
  } else if (rc != MBEDTLS_ERR_SSL_WANT_READ) {
    fail(tls, rc);
    shun_pss_next_time(tls, rc);
  }
}

/* False when it needs more input. */
static bool read_record(abx__tls *tls, abx__buf *plain) {
  if (tls->from_peer->len == 0 && !mbedtls_ssl_check_pending(&tls->session)) return false;
  size_t before = tls->from_peer->len;
  uint8_t *room = abx__buf_reserve(plain, RECORD_SIZE);
  int rc = room ? mbedtls_ssl_read(&tls->session, room, RECORD_SIZE) : MBEDTLS_ERR_SSL_ALLOC_FAILED;
  if (rc >= 0)
    abx__buf_commit(plain, (size_t)rc);
  else if (rc == MBEDTLS_ERR_SSL_PEER_CLOSE_NOTIFY)
    tls->state = ABX__TLS_CLOSED;
#if HAS_TLS13
  else if (rc == MBEDTLS_ERR_SSL_RECEIVED_NEW_SESSION_TICKET)
    remember_session(tls);
#endif
  else if (rc == MBEDTLS_ERR_SSL_WANT_READ) /* also said after a message that is not data */
    return tls->from_peer->len < before;
  else
    fail(tls, rc);
  return true;
}

abx__tls_state abx__tls_read(abx__tls *tls, abx__buf *from_peer, abx__buf *to_peer, abx__buf *plain,
                             size_t enough) {
  tls->from_peer = from_peer;
  tls->to_peer = to_peer;
  abx__crypto_lock();
  if (tls->state == ABX__TLS_HANDSHAKING) shake_hands(tls);
  while (tls->state == ABX__TLS_OPEN && plain->len < enough && read_record(tls, plain)) continue;
  abx__crypto_unlock();
  tls->from_peer = NULL;
  return tls->state;
}

void abx__tls_write(abx__tls *tls, const uint8_t *data, size_t len, abx__buf *to_peer) {
  tls->to_peer = to_peer;
  abx__crypto_lock();
  for (size_t at = 0; at < len && !to_peer->bad;) {
    int rc = mbedtls_ssl_write(&tls->session, data + at, len - at);
    if (rc > 0) at += (size_t)rc;
#if HAS_TLS13
    else if (rc == MBEDTLS_ERR_SSL_RECEIVED_NEW_SESSION_TICKET)
      remember_session(tls);
#endif
    else
      to_peer->bad = true;
  }
  abx__crypto_unlock();
}

void abx__tls_write_close(abx__tls *tls, abx__buf *to_peer) {
  if (tls->state != ABX__TLS_OPEN && tls->state != ABX__TLS_CLOSED) return;
  tls->to_peer = to_peer;
  abx__crypto_lock();
  mbedtls_ssl_close_notify(&tls->session);
  abx__crypto_unlock();
}

bool abx__tls_chose_h2(const abx__tls *tls) {
  const char *protocol = mbedtls_ssl_get_alpn_protocol(&tls->session);
  return protocol && strcmp(protocol, "h2") == 0;
}

const char *abx__tls_failure(const abx__tls *tls) { return tls->failure; }

bool abx__tls_deserves_retry(const abx__tls *tls) { return tls->deserves_retry; }
