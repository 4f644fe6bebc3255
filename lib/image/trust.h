/* The formats of trust stores. Each appends to `out`, and sets its `bad` on failure. */
#pragma once

#include "core/buf.h"

/* The certificates in `pem`, and nothing else that it holds. */
void abx__trust_bundle(abx__buf *out, abx__cur pem);
void abx__trust_java_store(abx__buf *out, abx__cur pem);
