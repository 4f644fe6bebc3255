/* Declares a box's certificate authority. One thread at a time. */
#pragma once

#include "core/json.h"
#include "tls/crypto.h"

typedef struct abx__ca abx__ca;

/* NULL when out of memory or entropy. */
abx__ca *abx__ca_new(void);
/* From abx__ca_save(). NULL if it is missing or damaged, or not valid from now for a year. */
abx__ca *abx__ca_load(const json_t *saved);
/* It holds the private key. NULL when out of memory. */
json_t *abx__ca_save(abx__ca *ca);
void abx__ca_write_pem(const abx__ca *ca, abx__buf *out);
/* A certificate for `host` in DER, borrowed until the next call; empty on failure. Its key, which
 * all hosts share and which is never stored, lives as long as the CA. */
abx__cur abx__ca_certify(abx__ca *ca, const char *host, mbedtls_pk_context **key);
void abx__ca_free(abx__ca *ca);
