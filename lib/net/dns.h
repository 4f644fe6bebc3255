/* Parses DNS queries and builds our replies, with no I/O. */
#pragma once

#include "core/buf.h"

enum {
  ABX__DNS_A = 1,
  ABX__DNS_PTR = 12,
  ABX__DNS_TXT = 16,
  ABX__DNS_AAAA = 28,
  ABX__DNS_SRV = 33
};
enum {
  ABX__DNS_OK = 0,
  ABX__DNS_MALFORMED = 1,
  ABX__DNS_FAILED = 2,
  ABX__DNS_NO_SUCH_NAME = 3,
  ABX__DNS_UNSUPPORTED = 4,
};
enum { ABX__NAME_SIZE = 254, ABX__DNS_PORT = 53 };
#define ABX__NOT_A_HOST_NAME "not a host name"

typedef struct abx__dns_query {
  uint16_t id, flags, type;
  char name[ABX__NAME_SIZE]; /* in lower case, without the last dot */
  /* As it was asked, since clients compare the case. */
  uint8_t question[ABX__NAME_SIZE + 5];
  size_t question_len;
} abx__dns_query;

/* ABX__DNS_OK for a query about a host name. Otherwise the code to answer with, or -1 for what
 * must get no answer. */
int abx__dns_parse(const uint8_t *data, size_t len, abx__dns_query *out);
/* Whether abx__dns_parse() could have given this name. */
bool abx__dns_name_valid(const char *name);
/* The address that a name under in-addr.arpa stands for. */
bool abx__dns_reverse(const char *name, uint32_t *address);
/* "A", or "TYPE99". May return `scratch`. */
const char *abx__dns_type_name(uint16_t type, char scratch[16]);

void abx__dns_reply_empty(abx__buf *out, const abx__dns_query *query, int code);
void abx__dns_reply_address(abx__buf *out, const abx__dns_query *query, uint32_t address);
void abx__dns_reply_name(abx__buf *out, const abx__dns_query *query, const char *name);
/* `records` has the data of each, as a blob. */
void abx__dns_reply_records(abx__buf *out, const abx__dns_query *query, abx__cur records);
