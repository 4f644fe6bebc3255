/* Declares IP addresses of either family, and their classification. Any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

/* IPv4 is held in its mapped form, ::ffff:a.b.c.d, so each address has one spelling. */
typedef struct abx__address {
  uint8_t bytes[16];
} abx__address;

enum { ABX__ADDRESS_TEXT_SIZE = 46 };

typedef enum abx__address_kind {
  ABX__ADDRESS_PUBLIC,
  ABX__ADDRESS_PRIVATE, /* RFC 1918, shared (100.64/10), benchmarking, unique and site local */
  ABX__ADDRESS_LOCAL,   /* loopback, link-local, cloud metadata, unspecified, multicast, reserved */
} abx__address_kind;

abx__address abx__address_v4(uint32_t host_order);
bool abx__address_is_v4(const abx__address *address);
/* False for another family. */
bool abx__address_from_socket(const struct sockaddr *socket_address, abx__address *out);
socklen_t abx__address_to_socket(const abx__address *address, uint16_t port,
                                 struct sockaddr_storage *out);
/* A dotted quad, or IPv6 without brackets. */
bool abx__address_parse(const char *text, abx__address *out);
const char *abx__address_text(const abx__address *address, char out[ABX__ADDRESS_TEXT_SIZE]);

/* `bits` counts from the start of all 128. */
abx__address abx__address_masked(const abx__address *address, unsigned bits);
/* The IPv4 address that a NAT64 or 6to4 address leads to; any other address unchanged. */
abx__address abx__address_unwrapped(const abx__address *address);
abx__address_kind abx__address_classify(const abx__address *address);
/* Whether one of this host's interfaces has it now; also true when that cannot be found out. */
bool abx__address_is_own(const abx__address *address);
