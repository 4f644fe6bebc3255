/* Parses and builds Ethernet frames and the packets in them. */
#include "net/packet.h"

#include <netinet/in.h>

enum { IP_HEADER = 20, TCP_HEADER = 20, SHORT_HEADER = 8, DONT_FRAGMENT = 0x4000 };
enum { OPTION_END = 0, OPTION_PAD = 1, OPTION_MSS = 2, OPTION_SCALE = 3, MAX_SHIFT = 14 };
enum { KNOWN_FLAGS = ABX__TCP_FIN | ABX__TCP_SYN | ABX__TCP_RST | ABX__TCP_PSH | ABX__TCP_ACK };

static const uint8_t guest_mac[6] = ABX__GUEST_MAC;
static const uint8_t gateway_mac[6] = {0x52, 0x54, 0x00, 0xab, 0x00, 0x01};
static const uint8_t arp_prefix[7] = {0, 1, 8, 0, 6, 4, 0}; /* Ethernet, IPv4, and their sizes */

static uint16_t fold(uint64_t sum) {
  while (sum >> 16) sum = (sum & 0xffff) + (sum >> 16);
  return (uint16_t)sum;
}

/* The one's complement sum of RFC 1071, which may be taken in either byte order. */
static uint16_t sum_of(const uint8_t *data, size_t len) {
  /* No lane can overflow within a frame. */
  typedef uint32_t lanes __attribute__((vector_size(16)));
  lanes sums = {0}, block;
  for (; len >= sizeof block; data += sizeof block, len -= sizeof block) {
    memcpy(&block, data, sizeof block);
    sums += (block & 0xffff) + (block >> 16);
  }
  uint64_t low = 0, high = 0, word;
  for (size_t i = 0; i < sizeof sums / sizeof sums[0]; i++) low += sums[i];
  for (; len >= sizeof word; data += sizeof word, len -= sizeof word) {
    memcpy(&word, data, sizeof word);
    low += word & 0xffffffff;
    high += word >> 32;
  }
  word = 0;
  if (len) memcpy(&word, data, len);
  return ntohs(fold(low + high + (word & 0xffffffff) + (word >> 32)));
}

/* Of the transport's header, the payload and, but for ICMP, the pseudo-header. */
static uint16_t transport_sum(const abx__packet *packet, uint8_t protocol, const uint8_t *header,
                              size_t header_len) {
  uint64_t sum = (uint64_t)sum_of(header, header_len) + packet->payload_sum;
  if (protocol != IPPROTO_ICMP)
    sum += (uint64_t)packet->source + packet->destination + protocol + header_len + packet->len;
  return fold(sum);
}

void abx__packet_set_payload(abx__packet *packet, const void *data, size_t len) {
  packet->payload = data;
  packet->len = len;
  packet->payload_sum = sum_of(data, len);
}

static const char *parse_arp(abx__cur *in, abx__packet *out) {
  const uint8_t *prefix = abx__cur_take(in, sizeof arp_prefix);
  out->type = abx__cur_u8(in);
  abx__cur_take(in, 6);
  out->source = abx__cur_u32(in);
  abx__cur_take(in, 6);
  out->destination = abx__cur_u32(in);
  if (in->bad || memcmp(prefix, arp_prefix, sizeof arp_prefix) != 0) return "malformed ARP";
  out->kind = ABX__PACKET_ARP;
  return NULL;
}

static void parse_syn_options(abx__cur options, abx__packet *out) {
  while (options.left && !options.bad) {
    uint8_t option = abx__cur_u8(&options);
    if (option == OPTION_END) break;
    if (option == OPTION_PAD) continue;
    uint8_t len = abx__cur_u8(&options);
    if (len < 2) break;
    abx__cur value = abx__cur_sub(&options, len - 2u);
    if (option == OPTION_MSS && value.left == 2) out->mss = abx__cur_u16(&value);
    if (option == OPTION_SCALE && value.left == 1) {
      out->scales = true;
      out->window_shift = ABX__MIN(value.at[0], MAX_SHIFT);
    }
  }
}

static void parse_tcp(abx__cur *in, abx__packet *out) {
  out->kind = ABX__PACKET_TCP;
  out->source_port = abx__cur_u16(in);
  out->destination_port = abx__cur_u16(in);
  out->sequence = abx__cur_u32(in);
  out->ack = abx__cur_u32(in);
  size_t header_len = (size_t)(abx__cur_u8(in) >> 4) * 4;
  out->flags = abx__cur_u8(in) & KNOWN_FLAGS;
  out->window = abx__cur_u16(in);
  abx__cur_take(in, 4); /* the checksum and the urgent pointer */
  if (header_len < TCP_HEADER) in->bad = true;
  abx__cur options = abx__cur_sub(in, header_len - TCP_HEADER);
  if (out->flags & ABX__TCP_SYN) parse_syn_options(options, out);
}

/* Returns whether it carries a checksum. */
static bool parse_udp(abx__cur *in, abx__packet *out) {
  size_t len = in->left;
  out->kind = ABX__PACKET_UDP;
  out->source_port = abx__cur_u16(in);
  out->destination_port = abx__cur_u16(in);
  if (abx__cur_u16(in) != len) in->bad = true;
  return abx__cur_u16(in) != 0;
}

static void parse_icmp(abx__cur *in, abx__packet *out) {
  out->kind = ABX__PACKET_ICMP;
  out->type = abx__cur_u8(in);
  out->code = abx__cur_u8(in);
  abx__cur_u16(in);
  out->sequence = abx__cur_u32(in);
}

static const char *parse_transport(abx__cur in, abx__packet *out) {
  const uint8_t *header = in.at;
  bool has_checksum = true;
  if (out->protocol == IPPROTO_TCP)
    parse_tcp(&in, out);
  else if (out->protocol == IPPROTO_UDP)
    has_checksum = parse_udp(&in, out);
  else if (out->protocol == IPPROTO_ICMP)
    parse_icmp(&in, out);
  else
    return NULL;
  if (in.bad) return "malformed transport header";
  abx__packet_set_payload(out, in.at, in.left);
  if (has_checksum && transport_sum(out, out->protocol, header, (size_t)(in.at - header)) != 0xffff)
    return "wrong transport checksum";
  return NULL;
}

static const char *parse_ipv4(abx__cur *in, abx__packet *out) {
  const uint8_t *header = in->at;
  uint8_t version_and_size = abx__cur_u8(in);
  abx__cur_u8(in);
  size_t total = abx__cur_u16(in);
  abx__cur_u16(in);
  uint16_t fragment = abx__cur_u16(in);
  abx__cur_u8(in);
  out->protocol = abx__cur_u8(in);
  abx__cur_u16(in);
  out->source = abx__cur_u32(in);
  out->destination = abx__cur_u32(in);
  if (in->bad || version_and_size >> 4 != 4 || version_and_size < 0x45 || total < IP_HEADER)
    return "malformed IP header";
  if (version_and_size != 0x45) return "IP options are not carried";
  if (sum_of(header, IP_HEADER) != 0xffff) return "wrong IP checksum";
  if (fragment & ~DONT_FRAGMENT) return "IP fragments are not carried";
  abx__cur body = abx__cur_sub(in, total - IP_HEADER); /* what follows is padding */
  if (body.bad) return "truncated IP packet";
  memcpy(out->quote, header, ABX__MIN(total, sizeof out->quote));
  return parse_transport(body, out);
}

const char *abx__packet_parse(const uint8_t *frame, size_t len, abx__packet *out) {
  *out = (abx__packet){0};
  if (len > ABX__MAX_FRAME) return "frame larger than the MTU";
  abx__cur in = abx__cur_of(frame, len);
  abx__cur_take(&in, 12);
  out->ethertype = abx__cur_u16(&in);
  if (in.bad) return "truncated frame";
  if (out->ethertype == ABX__ETHER_ARP) return parse_arp(&in, out);
  return out->ethertype == ABX__ETHER_IPV4 ? parse_ipv4(&in, out) : NULL;
}

static void put16(uint8_t *at, size_t number) {
  at[0] = (uint8_t)(number >> 8);
  at[1] = (uint8_t)number;
}

static void put32(uint8_t *at, uint32_t number) {
  put16(at, number >> 16);
  put16(at + 2, number);
}

static void build_arp(abx__buf *out, const abx__packet *packet) {
  abx__buf_u16(out, ABX__ETHER_ARP);
  abx__buf_add(out, arp_prefix, sizeof arp_prefix);
  abx__buf_u8(out, packet->type);
  abx__buf_add(out, gateway_mac, 6);
  abx__buf_u32(out, packet->source);
  abx__buf_add(out, guest_mac, 6);
  abx__buf_u32(out, packet->destination);
}

/* Fills the zeroed `header`, and returns its length. */
static size_t build_transport(uint8_t *header, uint8_t protocol, const abx__packet *packet) {
  size_t len = SHORT_HEADER, checksum_at = 2;
  put16(header, packet->source_port);
  put16(header + 2, packet->destination_port);
  put32(header + 4, packet->sequence);
  if (protocol == IPPROTO_TCP) {
    len = TCP_HEADER;
    checksum_at = 16;
    if (packet->mss) {
      put32(header + len, OPTION_MSS << 24 | 4 << 16 | packet->mss);
      len += 4;
    }
    if (packet->scales) {
      put32(header + len, OPTION_PAD << 24 | OPTION_SCALE << 16 | 3 << 8 | packet->window_shift);
      len += 4;
    }
    put32(header + 8, packet->ack);
    header[12] = (uint8_t)(len / 4 << 4);
    header[13] = packet->flags;
    put16(header + 14, packet->window);
  } else if (protocol == IPPROTO_UDP) {
    checksum_at = 6;
    put16(header + 4, len + packet->len);
  } else {
    header[0] = packet->type;
    header[1] = packet->code;
  }
  put16(header + checksum_at, 0);
  uint16_t checksum = (uint16_t)~transport_sum(packet, protocol, header, len);
  put16(header + checksum_at, checksum || protocol == IPPROTO_TCP ? checksum : 0xffff);
  return len;
}

static void build_ipv4(abx__buf *out, const abx__packet *packet) {
  uint8_t protocol = packet->kind == ABX__PACKET_TCP   ? IPPROTO_TCP
                     : packet->kind == ABX__PACKET_UDP ? IPPROTO_UDP
                                                       : IPPROTO_ICMP;
  uint8_t headers[ABX__MAX_PACKET_HEADERS] = {0x45, [8] = 64, [9] = protocol};
  size_t len = IP_HEADER + build_transport(headers + IP_HEADER, protocol, packet);
  put16(headers + 2, len + packet->len);
  put16(headers + 6, DONT_FRAGMENT);
  put32(headers + 12, packet->source);
  put32(headers + 16, packet->destination);
  put16(headers + 10, (uint16_t)~sum_of(headers, IP_HEADER));
  abx__buf_u16(out, ABX__ETHER_IPV4);
  abx__buf_add(out, headers, len);
  if (packet->len) abx__buf_add(out, packet->payload, packet->len);
}

void abx__packet_build(abx__buf *out, const abx__packet *packet) {
  abx__buf_add(out, guest_mac, 6);
  abx__buf_add(out, gateway_mac, 6);
  if (packet->kind == ABX__PACKET_ARP)
    build_arp(out, packet);
  else
    build_ipv4(out, packet);
}

abx__packet abx__packet_reply(const abx__packet *packet) {
  return (abx__packet){.kind = packet->kind,
                       .source = packet->destination,
                       .destination = packet->source,
                       .source_port = packet->destination_port,
                       .destination_port = packet->source_port};
}

abx__packet abx__packet_reset(const abx__packet *segment) {
  abx__packet reset = abx__packet_reply(segment);
  if (segment->flags & ABX__TCP_ACK) {
    reset.flags = ABX__TCP_RST;
    reset.sequence = segment->ack;
  } else {
    reset.flags = ABX__TCP_RST | ABX__TCP_ACK;
    reset.ack = segment->sequence + (uint32_t)segment->len + !!(segment->flags & ABX__TCP_SYN) +
                !!(segment->flags & ABX__TCP_FIN);
  }
  return reset;
}

abx__packet abx__packet_unreachable(const abx__packet *packet, uint8_t code) {
  abx__packet error = {.kind = ABX__PACKET_ICMP,
                       .source = ABX__GATEWAY_ADDRESS,
                       .destination = packet->source,
                       .type = ABX__ICMP_UNREACHABLE,
                       .code = code};
  abx__packet_set_payload(&error, packet->quote, sizeof packet->quote);
  return error;
}
