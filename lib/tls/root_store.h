/* Declares a source of trusted certificates for OpenSSL that decodes each only when a chain names
 * it. Decoding all of a system's roots takes longer than a connection does. */
#pragma once

#include <openssl/types.h>

#include "core/buf.h"

typedef struct abx__root_store abx__root_store;

/* Makes `store` find the certificates in `roots`, which has the DER of each as a blob and is
 * copied. The result must outlive `store`. NULL when out of memory. */
abx__root_store *abx__root_store_new(abx__cur roots, X509_STORE *store);
void abx__root_store_free(abx__root_store *roots);
