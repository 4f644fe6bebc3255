/* Declares a session with one repository of a registry, which handles TLS, the proxy, logging in
 * and retries. Blocking. */
#pragma once

#include "image/oci/import.h"

typedef struct abx__registry abx__registry;

/* Takes a reply's body. A retry may start anywhere up to `offset`, which the sink keeps current. */
typedef struct abx__sink {
  int (*write)(struct abx__sink *sink, const void *data, size_t len, abx__error *error);
  int (*restart)(struct abx__sink *sink, abx__error *error);
  uint64_t offset;
} abx__sink;

/* A sink that fills `text`, up to its cap. */
typedef struct abx__text_sink {
  abx__sink sink;
  abx__buf text;
} abx__text_sink;
abx__text_sink abx__text_sink_of(size_t max);

int abx__registry_open(abx__job *job, const abx__reference *reference,
                       const abx__pull_options *options, abx__registry **out, abx__error *error);
/* `kind` is "manifests" or "blobs". */
int abx__registry_get(abx__registry *registry, const char *kind, const char *name, abx__sink *sink,
                      abx__error *error);
void abx__registry_close(abx__registry *registry);

/* A parameter of a WWW-Authenticate challenge, such as "realm". */
bool abx__challenge_parameter(const char *challenge, const char *name, char *out, size_t size);
