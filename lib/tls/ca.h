/* Declares a box's certificate authority. One thread at a time. */
#pragma once

#include "core/buf.h"
#include "core/json.h"

typedef struct abx__ca abx__ca;

/* NULL when out of memory or entropy. */
abx__ca *abx__ca_new(void);
/* From abx__ca_save(). NULL if it is missing or damaged, or not valid from now for a year. */
abx__ca *abx__ca_load(const json_t *saved);
/* It holds the private key. NULL when out of memory. */
json_t *abx__ca_save(abx__ca *ca);
void abx__ca_write_pem(const abx__ca *ca, abx__buf *out);
/* The private key that all hosts' certificates share, in DER; empty on failure. It is not the CA's
 * key, is never stored, and lives as long as the CA. */
abx__cur abx__ca_host_key(abx__ca *ca);
/* A certificate for `host` in DER, borrowed until the next call; empty on failure. */
abx__cur abx__ca_certify(abx__ca *ca, const char *host);
void abx__ca_free(abx__ca *ca);
