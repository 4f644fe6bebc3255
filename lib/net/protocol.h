/* Defines what a box's owner and its network helper say to each other on their link. The bytes of
 * each TCP connection cross on a socket of its own, which the owner makes.
 *
 * The helper only reports what the guest wants. The owner believes none of it. */
#pragma once

#include "net/packet.h"

enum {
  ABX__MAX_FLOWS = 2048, /* also the id of a connection that the helper had no room for */
  ABX__LONGEST_FRAME = 128 * 1024,
  ABX__MAX_NET_MESSAGE = ABX__LONGEST_FRAME,
  ABX__MAX_LOOKUP_CONTEXT = 1024,
};

/* From the helper. A connection's id is free again once its ENDED and its CLOSE have passed. */
enum {
  ABX__NET_CONNECT = 1, /* address u32, port u16, the guest's port u16 */
  ABX__NET_ENDED,       /* was reset u8 */
  ABX__NET_LOOKUP,      /* type u16, name string, context blob */
  ABX__NET_DATAGRAM,    /* a packet: UDP, or an ICMP echo */
  ABX__NET_DROPPED,     /* was a DNS query u8, reason string */
  ABX__NET_CAPTURE,     /* a frame */
  ABX__NET_NONSENSE,    /* the size that a frame claimed u32 */
  ABX__NET_PONG,
};

/* From the owner. */
enum {
  ABX__NET_FRAMES = 64, /* flags u8; comes with the socket of the guest's frames */
  ABX__NET_ACCEPT,      /* speaks http/protocol.h u8; comes with the connection's socket */
  ABX__NET_RESET,       /* the server has reset it; all of its bytes are in the socket u8 */
  ABX__NET_CLOSE,       /* the host is unreachable u8 */
  ABX__NET_ANSWER,      /* DNS code u8, address u32, name string, records blob, the context blob */
  ABX__NET_QUERY,       /* a datagram of the guest's, to be read as a DNS query */
  ABX__NET_PACKET,      /* a packet for the guest */
  ABX__NET_PING,
};

enum {
  ABX__FRAMES_CAPTURED = 1,
  ABX__FRAMES_RESUMED = 2, /* an earlier helper may have stopped in the middle of a frame */
};

/* The fields of a UDP or ICMP packet, or of a TCP segment that has only flags. */
void abx__packet_encode(abx__buf *out, const abx__packet *packet);
/* The payload is borrowed from `body`. */
bool abx__packet_decode(abx__cur body, abx__packet *out);
