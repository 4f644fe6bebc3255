/* Parses and builds Ethernet frames, with no I/O. The gate never forwards a frame: it builds a new
 * one from these fields, so whatever they cannot express does not get through. */
#pragma once

#include "core/buf.h"
#include "wire/network.h"

/* Addresses are in host byte order throughout. */
enum {
  ABX__MAX_FRAME = ABX__MTU + 14,
  ABX__MAX_PACKET_HEADERS = 14 + 20 + 28,
  ABX__MAX_DATAGRAM = ABX__MTU - 28,
  ABX__QUOTE_SIZE = 28,
};

typedef enum abx__packet_kind {
  ABX__PACKET_OTHER, /* another ethertype, or IPv4 with another protocol */
  ABX__PACKET_ARP,
  ABX__PACKET_TCP,
  ABX__PACKET_UDP,
  ABX__PACKET_ICMP,
} abx__packet_kind;

/* URG and the congestion flags are left out on purpose. */
enum {
  ABX__TCP_FIN = 0x01,
  ABX__TCP_SYN = 0x02,
  ABX__TCP_RST = 0x04,
  ABX__TCP_PSH = 0x08,
  ABX__TCP_ACK = 0x10,
};
enum { ABX__ETHER_IPV4 = 0x0800, ABX__ETHER_ARP = 0x0806 };
enum { ABX__ARP_REQUEST = 1, ABX__ARP_REPLY = 2 };
enum { ABX__ICMP_ECHO_REPLY = 0, ABX__ICMP_UNREACHABLE = 3, ABX__ICMP_ECHO = 8 };
enum {
  ABX__UNREACHABLE_HOST = 1,
  ABX__UNREACHABLE_PROTOCOL = 2,
  ABX__UNREACHABLE_PORT = 3,
  ABX__UNREACHABLE_FORBIDDEN = 13,
};

typedef struct abx__packet {
  abx__packet_kind kind;
  uint16_t ethertype; /* only parsed, as is `protocol` */
  uint8_t protocol;
  uint32_t source, destination;
  uint16_t source_port, destination_port;
  uint32_t sequence; /* of TCP, or the second word of an ICMP header */
  uint32_t ack;
  uint16_t window, mss; /* `mss` is 0 for none, and is only on a SYN */
  bool scales;          /* likewise: it offers to scale windows, its own by `window_shift` */
  uint8_t window_shift;
  uint8_t flags;
  uint8_t type, code; /* of ICMP; `type` is also ARP's operation */
  /* Borrowed. Set all three with abx__packet_set_payload(). */
  const uint8_t *payload;
  size_t len;
  uint16_t payload_sum;
  uint8_t quote[ABX__QUOTE_SIZE]; /* how a parsed IPv4 packet began, for an ICMP error */
} abx__packet;

/* NULL, or why the frame is malformed. */
const char *abx__packet_parse(const uint8_t *frame, size_t len, abx__packet *out);
void abx__packet_set_payload(abx__packet *packet, const void *data, size_t len);
/* Appends a frame from the gateway's hardware address to the guest's. */
void abx__packet_build(abx__buf *out, const abx__packet *packet);

/* An empty packet of the same kind, going the other way. */
abx__packet abx__packet_reply(const abx__packet *packet);
/* The reset that answers a TCP segment which belongs to no connection. */
abx__packet abx__packet_reset(const abx__packet *segment);
/* The ICMP error that answers `packet`, whose quote it borrows. */
abx__packet abx__packet_unreachable(const abx__packet *packet, uint8_t code);
