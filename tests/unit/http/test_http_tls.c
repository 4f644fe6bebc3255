/* Tests our TLS server and our TLS client against each other, in memory. */
#include <pthread.h>

#include "support/unit.h"
#include "tls/tls.h"

enum { THREADS = 4, SESSIONS = 6, FLIGHTS = 4 };

typedef struct party {
  abx__ca *ca;
  abx__tls_memory *memory;
  mbedtls_x509_crt root;
} party;

static void party_open(party *self) {
  self->ca = abx__ca_new();
  self->memory = abx__tls_memory_new();
  abx__buf pem = {0};
  abx__ca_write_pem(self->ca, &pem);
  mbedtls_x509_crt_init(&self->root);
  mbedtls_x509_crt_parse(&self->root, pem.data, pem.len + 1);
  abx__buf_free(&pem);
}

static void party_close(party *self) {
  mbedtls_x509_crt_free(&self->root);
  abx__tls_memory_free(self->memory);
  abx__ca_free(self->ca);
}

/* Whether a word gets from a client that wants `wanted` to a server certified for `certified`. */
static bool converse(party *self, const char *certified, const char *wanted) {
  abx__tls *server = abx__tls_server(self->memory, self->ca, certified, ABX__ALPN_H2);
  abx__tls *client = abx__tls_client(self->memory, &self->root, wanted, 443, ABX__ALPN_BOTH);
  abx__buf up = {0}, down = {0}, plain = {0};
  for (int flight = 0; flight < FLIGHTS; flight++) {
    if (abx__tls_read(client, &down, &up, &plain, 100) == ABX__TLS_OPEN && flight == FLIGHTS - 1)
      abx__tls_write(client, (const uint8_t *)"word", 4, &up);
    abx__tls_read(server, &up, &down, &plain, 100);
  }
  bool heard = plain.len == 4 && memcmp(plain.data, "word", 4) == 0 && abx__tls_chose_h2(client);
  abx__tls_free(server);
  abx__tls_free(client);
  abx__buf_free(&up);
  abx__buf_free(&down);
  abx__buf_free(&plain);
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

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(only_the_certified_name_or_address_is_accepted),
      cmocka_unit_test(contexts_on_several_threads_share_the_library),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
