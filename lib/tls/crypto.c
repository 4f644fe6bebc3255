/* Wraps the mbedtls calls that differ between its versions. */
#include "tls/crypto.h"

#include <pthread.h>

#include "core/fs.h"
#include "core/hash.h"

#if MBEDTLS_VERSION_MAJOR < 4
#include <mbedtls/ecp.h>
#endif

#if MBEDTLS_VERSION_MAJOR >= 3
#include <psa/crypto.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool psa_is_ready;

/* PSA is never shut down, since the embedder may use it too. If it cannot start, what needs it
 * fails by itself. */
void abx__crypto_lock(void) {
  pthread_mutex_lock(&lock);
  if (!psa_is_ready) psa_is_ready = psa_crypto_init() == PSA_SUCCESS;
}

void abx__crypto_unlock(void) { pthread_mutex_unlock(&lock); }
#else
void abx__crypto_lock(void) {}
void abx__crypto_unlock(void) {}
#endif

enum { MAX_KEY_DER = 256 };

int abx__crypto_random(void *unused, unsigned char *out, size_t len) {
  (void)unused;
  return abx__random(out, len, NULL) < 0 ? MBEDTLS_ERR_PK_FEATURE_UNAVAILABLE : 0;
}

#if MBEDTLS_VERSION_MAJOR >= 4
static int generate(mbedtls_pk_context *key) {
  psa_key_attributes_t attributes = PSA_KEY_ATTRIBUTES_INIT;
  psa_set_key_type(&attributes, PSA_KEY_TYPE_ECC_KEY_PAIR(PSA_ECC_FAMILY_SECP_R1));
  psa_set_key_bits(&attributes, 256);
  psa_set_key_usage_flags(&attributes, PSA_KEY_USAGE_EXPORT);
  mbedtls_svc_key_id_t id;
  ABX__TRY(psa_generate_key(&attributes, &id));
  int rc = mbedtls_pk_copy_from_psa(id, key);
  psa_destroy_key(id);
  return rc;
}

static bool signs_with_ecdsa(const mbedtls_pk_context *key) {
  return mbedtls_pk_get_key_type(key) == PSA_KEY_TYPE_ECC_KEY_PAIR(PSA_ECC_FAMILY_SECP_R1);
}
#else
static int generate(mbedtls_pk_context *key) {
  ABX__TRY(mbedtls_pk_setup(key, mbedtls_pk_info_from_type(MBEDTLS_PK_ECKEY)));
  return mbedtls_ecp_gen_key(MBEDTLS_ECP_DP_SECP256R1, mbedtls_pk_ec(*key), abx__crypto_random,
                             NULL);
}

static bool signs_with_ecdsa(const mbedtls_pk_context *key) {
  return mbedtls_pk_can_do(key, MBEDTLS_PK_ECDSA);
}
#endif

bool abx__key_generate(mbedtls_pk_context *key) {
  abx__crypto_lock();
  int rc = generate(key);
  abx__crypto_unlock();
  return rc == 0;
}

bool abx__key_parse(mbedtls_pk_context *key, const uint8_t *der, size_t len) {
  abx__crypto_lock();
#if MBEDTLS_VERSION_MAJOR == 3
  int rc = mbedtls_pk_parse_key(key, der, len, NULL, 0, abx__crypto_random, NULL);
#else
  int rc = mbedtls_pk_parse_key(key, der, len, NULL, 0);
#endif
  abx__crypto_unlock();
  return rc == 0 && signs_with_ecdsa(key);
}

static void write_der(mbedtls_pk_context *key, bool is_public, abx__buf *out) {
  uint8_t der[MAX_KEY_DER]; /* filled from its end */
  abx__crypto_lock();
  int len = is_public ? mbedtls_pk_write_pubkey_der(key, der, sizeof der)
                      : mbedtls_pk_write_key_der(key, der, sizeof der);
  abx__crypto_unlock();
  if (len > 0)
    abx__buf_add(out, der + sizeof der - len, (size_t)len);
  else
    out->bad = true;
  explicit_bzero(der, sizeof der);
}

void abx__key_write(mbedtls_pk_context *key, abx__buf *out) { write_der(key, false, out); }
void abx__key_write_public(mbedtls_pk_context *key, abx__buf *out) { write_der(key, true, out); }

void abx__key_sign(mbedtls_pk_context *key, const void *data, size_t len, abx__buf *out) {
  uint8_t digest[ABX__HASH_SIZE], signature[MBEDTLS_PK_SIGNATURE_MAX_SIZE];
  abx__hash hash;
  abx__hash_start(&hash);
  abx__hash_add(&hash, data, len);
  abx__hash_finish(&hash, digest);
  size_t signature_len = 0;
  abx__crypto_lock();
  int rc = mbedtls_pk_sign(key, MBEDTLS_MD_SHA256, digest, sizeof digest, signature,
#if MBEDTLS_VERSION_MAJOR >= 3
                           sizeof signature,
#endif
#if MBEDTLS_VERSION_MAJOR >= 4
                           &signature_len);
#else
                           &signature_len, abx__crypto_random, NULL);
#endif
  abx__crypto_unlock();
  if (rc != 0) out->bad = true;
  abx__buf_add(out, signature, signature_len);
}

void abx__key_free(mbedtls_pk_context *key) {
  abx__crypto_lock();
  mbedtls_pk_free(key);
  mbedtls_pk_init(key);
  abx__crypto_unlock();
}
