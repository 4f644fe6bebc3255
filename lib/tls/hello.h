/* Reads a TLS ClientHello, before any TLS library sees it. No I/O. */
#pragma once

#include "policy/rules/match.h"

enum {
  ABX__MAX_HELLO = 16384,         /* the message, which must fit one record */
  ABX__MAX_HELLO_WIRE = 64 << 10, /* with the headers of the records that carry it */
  ABX__TLS_HANDSHAKE_RECORD = 22,
};

typedef struct abx__hello {
  char server_name[ABX__HOST_SIZE]; /* lower case, without a final dot; empty if there is none */
  bool offers_h2, offers_http1;     /* by ALPN */
  bool needs_tls13;                 /* it offers no older version */
  size_t wire_len;                  /* of the records that carry it */
  /* The same message in one record, since mbedtls 2.28 cannot join fragments. The handshake's hash
   * covers messages and not records, so neither side can tell. */
  abx__buf record;
} abx__hello;

/* 1 when it is complete, 0 when more is needed, or -1 with `why`. Free hello->record after a 1. */
int abx__hello_parse(const uint8_t *data, size_t len, abx__hello *hello, const char **why);
/* The same for what has come of a connection so far. It is -1 if the rest cannot come. */
int abx__hello_await(const abx__buf *in, bool ended, abx__hello *hello, const char **why);

enum {
  ABX__ALERT_DECODE_ERROR = 50,
  ABX__ALERT_PROTOCOL_VERSION = 70,
  ABX__ALERT_INTERNAL_ERROR = 80,
  ABX__ALERT_UNRECOGNIZED_NAME = 112,
};
#define ABX__NO_CERTIFICATE "no certificate could be made for it"

/* Appends the fatal alert that answers a ClientHello. */
void abx__hello_refuse(abx__buf *out, uint8_t alert);
