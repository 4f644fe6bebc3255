/* Tests our TLS server against our client, OpenSSL's and mbedtls's, in memory. */
#include <mbedtls/ssl.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <pthread.h>

#include "support/unit.h"
#include "tls/ca.h"
#include "tls/client.h"
#include "tls/crypto.h"
#include "tls/server.h"

enum { THREADS = 4, SESSIONS = 6, FLIGHTS = 4, ALL = 1 << 20 };

typedef struct party {
  abx__ca *ca;
  abx__tls_acceptor *acceptor;
  abx__tls_connector *connector;
} party;

static void party_open(party *self) {
  self->ca = abx__ca_new();
  self->acceptor = abx__tls_acceptor_new(abx__ca_host_key(self->ca), false);
  abx__buf pem = {0}, roots = {0};
  abx__ca_write_pem(self->ca, &pem);
  BIO *text = BIO_new_mem_buf(pem.data, (int)pem.len);
  unsigned char *der = NULL;
  long len = 0;
  PEM_bytes_read_bio(&der, &len, NULL, PEM_STRING_X509, text, NULL, NULL);
  abx__buf_blob(&roots, der, (size_t)len / 2); /* a damaged root hides no other */
  abx__buf_blob(&roots, der, (size_t)len);
  self->connector = abx__tls_connector_new(abx__cur_of(roots.data, roots.len));
  OPENSSL_free(der);
  BIO_free(text);
  abx__buf_free(&roots);
  abx__buf_free(&pem);
}

static void party_close(party *self) {
  abx__tls_connector_free(self->connector);
  abx__tls_acceptor_free(self->acceptor);
  abx__ca_free(self->ca);
}

/* Our server, with the bytes that go up to it and come down from it. */
typedef struct served {
  abx__tls *tls;
  abx__buf up, down, plain;
} served;

static served serve(party *self, const char *host) {
  return (served){abx__tls_accept(self->acceptor, abx__ca_certify(self->ca, host), ABX__ALPN_H2)};
}

static abx__tls_state receive(served *server) {
  return abx__tls_read(server->tls, &server->up, &server->down, &server->plain, ALL);
}

static void served_free(served *server) {
  abx__tls_free(server->tls);
  abx__buf_free(&server->up);
  abx__buf_free(&server->down);
  abx__buf_free(&server->plain);
}

/* Whether a word gets from a client that wants `wanted` to a server certified for `certified`. */
static bool converse(party *self, const char *certified, const char *wanted) {
  served server = serve(self, certified);
  abx__tls *client = abx__tls_connect(self->connector, wanted, 443, ABX__ALPN_BOTH, NULL);
  for (int flight = 0; flight < FLIGHTS; flight++) {
    abx__tls_state state = abx__tls_read(client, &server.down, &server.up, &server.plain, ALL);
    if (state == ABX__TLS_OPEN && flight == FLIGHTS - 1)
      abx__tls_write(client, (const uint8_t *)"word", 4, &server.up);
    receive(&server);
  }
  bool heard = server.plain.len == 4 && memcmp(server.plain.data, "word", 4) == 0 &&
               abx__tls_chose_h2(client);
  abx__tls_free(client);
  served_free(&server);
  return heard;
}

static void only_the_certified_name_or_address_is_accepted(void **state) {
  (void)state;
  party self;
  party_open(&self);
  assert_true(converse(&self, "a.test", "a.test"));
  assert_true(converse(&self, "203.0.113.7", "203.0.113.7"));
  assert_false(converse(&self, "a.test", "b.test"));
  assert_false(converse(&self, "203.0.113.7", "203.0.113.8"));
  assert_false(converse(&self, "a.test", "203.0.113.9"));
  party_close(&self);
}

static void *count_conversations(void *count) {
  party self;
  party_open(&self);
  for (int i = 0; i < SESSIONS; i++) {
    const char host[] = {(char)('a' + i / 2), '.', 't', 0}; /* every second one is resumed */
    *(int *)count += converse(&self, host, host);
  }
  party_close(&self);
  return NULL;
}

static void contexts_on_several_threads_share_the_library(void **state) {
  (void)state;
  pthread_t threads[THREADS];
  int counts[THREADS] = {0};
  for (size_t i = 0; i < THREADS; i++)
    assert_int_equal(pthread_create(&threads[i], NULL, count_conversations, &counts[i]), 0);
  for (size_t i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  for (size_t i = 0; i < THREADS; i++) assert_int_equal(counts[i], SESSIONS);
}

typedef struct suite {
  bool is_13;
  const char *openssl, *mbedtls;
} suite;

static const suite suites[] = {
    {false, "ECDHE-ECDSA-CHACHA20-POLY1305", "TLS-ECDHE-ECDSA-WITH-CHACHA20-POLY1305-SHA256"},
    {false, "ECDHE-ECDSA-AES128-GCM-SHA256", "TLS-ECDHE-ECDSA-WITH-AES-128-GCM-SHA256"},
    {false, "ECDHE-ECDSA-AES256-GCM-SHA384", "TLS-ECDHE-ECDSA-WITH-AES-256-GCM-SHA384"},
    {true, "TLS_CHACHA20_POLY1305_SHA256", "TLS1-3-CHACHA20-POLY1305-SHA256"},
    {true, "TLS_AES_128_GCM_SHA256", "TLS1-3-AES-128-GCM-SHA256"},
    {true, "TLS_AES_256_GCM_SHA384", "TLS1-3-AES-256-GCM-SHA384"},
};

static const suite *end_of_suites(void) { return suites + (abx__tls_has_13() ? 6 : 3); }

static const size_t sizes[] = {1, 15, 16, 17, 16383, 16384, 16385, 70001};
static uint8_t message[70001], echoed[sizeof message];

static void fill_message(void) {
  for (size_t i = 0; i < sizeof message; i++) message[i] = (uint8_t)(i * 7 % 5 * i);
}

/* Checks that the server has the start of the message, and sends that back. */
static void echo(served *server, size_t len) {
  assert_int_equal(receive(server), ABX__TLS_OPEN);
  assert_int_equal(server->plain.len, len);
  assert_memory_equal(server->plain.data, message, len);
  abx__tls_write(server->tls, server->plain.data, len, &server->down);
  abx__buf_clear(&server->plain);
}

static void carry(SSL *client, served *server) {
  uint8_t piece[4096];
  for (int len; (len = BIO_read(SSL_get_wbio(client), piece, sizeof piece)) > 0;)
    abx__buf_add(&server->up, piece, (size_t)len);
  BIO_write(SSL_get_rbio(client), server->down.data, (int)server->down.len);
  abx__buf_clear(&server->down);
}

static SSL *connect_openssl(served *server, const suite *wanted) {
  SSL_CTX *context = SSL_CTX_new(TLS_client_method());
  SSL *client = SSL_new(context);
  SSL_CTX_free(context);
  SSL_set_max_proto_version(client, wanted->is_13 ? TLS1_3_VERSION : TLS1_2_VERSION);
  (wanted->is_13 ? SSL_set_ciphersuites : SSL_set_cipher_list)(client, wanted->openssl);
  SSL_set_bio(client, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  for (int flight = 0; flight < FLIGHTS; flight++) {
    SSL_connect(client);
    carry(client, server);
    receive(server);
    carry(client, server);
  }
  assert_string_equal(SSL_get_cipher_name(client), wanted->openssl);
  return client;
}

static void echo_openssl(SSL *client, served *server, size_t len) {
  assert_int_equal(SSL_write(client, message, (int)len), len);
  carry(client, server);
  echo(server, len);
  carry(client, server);
  for (size_t at = 0, got = 0; at < len; at += got)
    assert_true(SSL_read_ex(client, echoed + at, len - at, &got));
  assert_memory_equal(echoed, message, len);
}

static void openssl_agrees_on_records_padding_key_updates_and_the_end(void **state) {
  (void)state;
  party self;
  party_open(&self);
  for (const suite *one = suites; one < end_of_suites(); one++) {
    served server = serve(&self, "a.test");
    SSL *client = connect_openssl(&server, one);
    for (size_t i = 0; i < ABX__COUNT(sizes); i++) {
      echo_openssl(client, &server, sizes[i]);
      SSL_set_block_padding(client, i % 2 * 512);
      if (one->is_13)
        assert_true(SSL_key_update(
            client, i % 3 ? SSL_KEY_UPDATE_REQUESTED : SSL_KEY_UPDATE_NOT_REQUESTED));
    }
    echo_openssl(client, &server, 1);
    SSL_shutdown(client);
    carry(client, &server);
    assert_int_equal(receive(&server), ABX__TLS_CLOSED);
    abx__tls_write_close(server.tls, &server.down);
    carry(client, &server);
    assert_int_equal(SSL_shutdown(client), 1);
    SSL_free(client);
    served_free(&server);
  }
  party_close(&self);
}

static void a_changed_or_repeated_record_gives_no_bytes(void **state) {
  (void)state;
  party self;
  party_open(&self);
  for (const suite *one = suites; one < end_of_suites(); one++) {
    /* The type, the version, the first and last bytes of the body, and a repeat. */
    for (size_t harm = 0; harm < 5; harm++) {
      served server = serve(&self, "a.test");
      SSL *client = connect_openssl(&server, one);
      SSL_write(client, "word", 4);
      carry(client, &server);
      uint8_t record[64];
      size_t len = server.up.len;
      memcpy(record, server.up.data, len);
      if (harm < 4)
        server.up.data[(size_t[]){0, 2, 5, len - 1}[harm]] ^= 1;
      else
        abx__buf_add(&server.up, record, len);
      assert_int_equal(receive(&server), ABX__TLS_FAILED);
      assert_int_equal(server.plain.len, harm < 4 ? 0 : 4);
      assert_non_null(strstr(abx__tls_failure(server.tls), "integrity"));
      SSL_free(client);
      served_free(&server);
    }
  }
  party_close(&self);
}

static int send_up(void *server, const unsigned char *data, size_t len) {
  abx__buf_add(&((served *)server)->up, data, len);
  return (int)len;
}

static int take_down(void *server, unsigned char *data, size_t max) {
  abx__buf *down = &((served *)server)->down;
  size_t len = ABX__MIN(max, down->len);
  if (len == 0) return MBEDTLS_ERR_SSL_WANT_READ;
  memcpy(data, down->data, len);
  abx__buf_consume(down, len);
  return (int)len;
}

static void echo_mbedtls(mbedtls_ssl_context *client, served *server, size_t len) {
  for (size_t at = 0; at < len;) {
    int sent = mbedtls_ssl_write(client, message + at, len - at);
    assert_true(sent > 0);
    at += (size_t)sent;
  }
  echo(server, len);
  size_t at = 0;
  for (int tries = 0; at < len && tries < 16; tries++) { /* a ticket takes a call too */
    int got = mbedtls_ssl_read(client, echoed + at, len - at);
    if (got > 0) at += (size_t)got;
  }
  assert_int_equal(at, len);
  assert_memory_equal(echoed, message, len);
}

static void mbedtls_agrees_on_records(void **state) {
  (void)state;
  party self;
  party_open(&self);
  for (const suite *one = suites; one < end_of_suites(); one++) {
    served server = serve(&self, "a.test");
    mbedtls_ssl_config config;
    mbedtls_ssl_context client;
    mbedtls_ssl_config_init(&config);
    mbedtls_ssl_init(&client);
    mbedtls_ssl_config_defaults(&config, MBEDTLS_SSL_IS_CLIENT, MBEDTLS_SSL_TRANSPORT_STREAM,
                                MBEDTLS_SSL_PRESET_DEFAULT);
#if MBEDTLS_VERSION_MAJOR < 4
    mbedtls_ssl_conf_rng(&config, abx__crypto_random, NULL);
#endif
#if MBEDTLS_VERSION_MAJOR >= 3
    if (!one->is_13) mbedtls_ssl_conf_max_tls_version(&config, MBEDTLS_SSL_VERSION_TLS1_2);
#endif
    mbedtls_ssl_conf_authmode(&config, MBEDTLS_SSL_VERIFY_NONE);
    const int only[] = {mbedtls_ssl_get_ciphersuite_id(one->mbedtls), 0};
    mbedtls_ssl_conf_ciphersuites(&config, only);
    assert_int_equal(mbedtls_ssl_setup(&client, &config), 0);
    mbedtls_ssl_set_bio(&client, &server, send_up, take_down, NULL);
    /* The client may send data with its last flight, before the server has read that. */
    for (int flight = 0; mbedtls_ssl_handshake(&client) != 0; flight++) {
      assert_true(flight < FLIGHTS);
      receive(&server);
    }
    assert_string_equal(mbedtls_ssl_get_ciphersuite(&client), one->mbedtls);
    for (size_t i = 0; i < ABX__COUNT(sizes); i++) echo_mbedtls(&client, &server, sizes[i]);
    mbedtls_ssl_free(&client);
    mbedtls_ssl_config_free(&config);
    served_free(&server);
  }
  party_close(&self);
}

int main(void) {
  fill_message();
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(only_the_certified_name_or_address_is_accepted),
      cmocka_unit_test(contexts_on_several_threads_share_the_library),
      cmocka_unit_test(openssl_agrees_on_records_padding_key_updates_and_the_end),
      cmocka_unit_test(a_changed_or_repeated_record_gives_no_bytes),
      cmocka_unit_test(mbedtls_agrees_on_records),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
