/* Parses, formats and classifies IP addresses. */
#include "policy/rules/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <string.h>

#include "core/error.h"

#define V4(a, b, c, d)                \
  {                                   \
    { [10] = 0xff, 0xff, a, b, c, d } \
  }

/* The first match wins, and any other IPv6 address is reserved. */
static const struct range {
  abx__address start;
  unsigned bits;
  abx__address_kind kind;
} ranges[] = {
    {V4(0, 0, 0, 0), 96 + 8, ABX__ADDRESS_LOCAL},
    {V4(127, 0, 0, 0), 96 + 8, ABX__ADDRESS_LOCAL},
    {V4(169, 254, 0, 0), 96 + 16, ABX__ADDRESS_LOCAL},
    {V4(224, 0, 0, 0), 96 + 3, ABX__ADDRESS_LOCAL},
    {V4(192, 0, 0, 0), 96 + 24, ABX__ADDRESS_LOCAL},
    {V4(100, 100, 100, 200), 128, ABX__ADDRESS_LOCAL}, /* Alibaba's metadata */
    {V4(168, 63, 129, 16), 128, ABX__ADDRESS_LOCAL},   /* Azure's host agent */
    {V4(10, 0, 0, 0), 96 + 8, ABX__ADDRESS_PRIVATE},
    {V4(172, 16, 0, 0), 96 + 12, ABX__ADDRESS_PRIVATE},
    {V4(192, 168, 0, 0), 96 + 16, ABX__ADDRESS_PRIVATE},
    {V4(100, 64, 0, 0), 96 + 10, ABX__ADDRESS_PRIVATE},
    {V4(198, 18, 0, 0), 96 + 15, ABX__ADDRESS_PRIVATE},
    {V4(0, 0, 0, 0), 96, ABX__ADDRESS_PUBLIC},
    {{{0xfd, 0x00, 0x0e, 0xc2}}, 32, ABX__ADDRESS_LOCAL}, /* EC2's metadata */
    {{{0xfd, 0x20, 0x00, 0xce}}, 32, ABX__ADDRESS_LOCAL}, /* Google's metadata */
    {{{0xfc}}, 7, ABX__ADDRESS_PRIVATE},
    {{{0xfe, 0xc0}}, 10, ABX__ADDRESS_PRIVATE},
    {{{0x00, 0x64, 0xff, 0x9b, 0x00, 0x01}}, 48, ABX__ADDRESS_PRIVATE}, /* a site's own NAT64 */
    {{{0x20, 0x01, 0x00, 0x00}}, 32, ABX__ADDRESS_LOCAL},               /* Teredo */
    {{{0x20}}, 3, ABX__ADDRESS_PUBLIC},
};

static abx__address from_v4_bytes(const void *bytes) {
  abx__address address = V4(0, 0, 0, 0);
  memcpy(address.bytes + 12, bytes, 4);
  return address;
}

static bool within(const abx__address *address, const abx__address *start, unsigned bits) {
  abx__address masked = abx__address_masked(address, bits);
  return memcmp(&masked, start, sizeof masked) == 0;
}

abx__address abx__address_v4(uint32_t host_order) {
  uint32_t network_order = htonl(host_order);
  return from_v4_bytes(&network_order);
}

bool abx__address_is_v4(const abx__address *address) {
  static const abx__address mapped = V4(0, 0, 0, 0);
  return memcmp(address, &mapped, 12) == 0;
}

bool abx__address_from_socket(const struct sockaddr *socket_address, abx__address *out) {
  const void *any = socket_address;
  if (socket_address->sa_family == AF_INET)
    *out = from_v4_bytes(&((const struct sockaddr_in *)any)->sin_addr);
  else if (socket_address->sa_family == AF_INET6)
    memcpy(out->bytes, &((const struct sockaddr_in6 *)any)->sin6_addr, sizeof out->bytes);
  else
    return false;
  return true;
}

socklen_t abx__address_to_socket(const abx__address *address, uint16_t port,
                                 struct sockaddr_storage *out) {
  memset(out, 0, sizeof *out);
  if (abx__address_is_v4(address)) {
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    memcpy(&v4.sin_addr, address->bytes + 12, 4);
    memcpy(out, &v4, sizeof v4);
    return sizeof v4;
  }
  struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
  memcpy(&v6.sin6_addr, address->bytes, sizeof address->bytes);
  memcpy(out, &v6, sizeof v6);
  return sizeof v6;
}

bool abx__address_parse(const char *text, abx__address *out) {
  uint8_t v4[4];
  if (inet_pton(AF_INET, text, v4) != 1) return inet_pton(AF_INET6, text, out->bytes) == 1;
  *out = from_v4_bytes(v4);
  return true;
}

const char *abx__address_text(const abx__address *address, char out[ABX__ADDRESS_TEXT_SIZE]) {
  bool v4 = abx__address_is_v4(address);
  inet_ntop(v4 ? AF_INET : AF_INET6, address->bytes + (v4 ? 12 : 0), out, ABX__ADDRESS_TEXT_SIZE);
  return out;
}

abx__address abx__address_masked(const abx__address *address, unsigned bits) {
  abx__address masked = {0};
  memcpy(masked.bytes, address->bytes, bits / 8);
  if (bits % 8) masked.bytes[bits / 8] = (uint8_t)(address->bytes[bits / 8] & 0xff00u >> bits % 8);
  return masked;
}

abx__address abx__address_unwrapped(const abx__address *address) {
  static const abx__address nat64 = {{0x00, 0x64, 0xff, 0x9b}}, six_to_four = {{0x20, 0x02}};
  if (within(address, &nat64, 96)) return from_v4_bytes(address->bytes + 12);
  if (within(address, &six_to_four, 16)) return from_v4_bytes(address->bytes + 2);
  return *address;
}

abx__address_kind abx__address_classify(const abx__address *address) {
  abx__address target = abx__address_unwrapped(address);
  for (size_t i = 0; i < ABX__COUNT(ranges); i++)
    if (within(&target, &ranges[i].start, ranges[i].bits)) return ranges[i].kind;
  return ABX__ADDRESS_LOCAL;
}

bool abx__address_is_own(const abx__address *address) {
  struct ifaddrs *interfaces;
  if (getifaddrs(&interfaces) != 0) return true;
  abx__address target = abx__address_unwrapped(address), own;
  bool found = false;
  for (const struct ifaddrs *each = interfaces; each && !found; each = each->ifa_next)
    found = each->ifa_addr && abx__address_from_socket(each->ifa_addr, &own) &&
            (memcmp(&own, address, sizeof own) == 0 || memcmp(&own, &target, sizeof own) == 0);
  freeifaddrs(interfaces);
  return found;
}
