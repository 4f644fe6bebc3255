/* Parses image names as Docker does, and digests. */
#pragma once

#include <stdbool.h>

#include "core/error.h"

#define ABX__DIGEST_PREFIX "sha256:"
#define ABX__DEFAULT_REGISTRY "docker.io"
enum { ABX__DIGEST_SIZE = sizeof ABX__DIGEST_PREFIX + 64 };

typedef struct abx__reference {
  char registry[256], repository[256], tag[129];
  char digest[ABX__DIGEST_SIZE]; /* empty unless given */
  char name[720];                /* the short form: "node:22", "a.example/a/b@sha256:..." */
} abx__reference;

int abx__reference_parse(const char *text, abx__reference *out, abx__error *error);
/* The hex digits of "sha256:HEX", or NULL if `digest` is anything else. */
const char *abx__digest_hex(const char *digest);
