/* Writes and reads a packet's fields as the body of a message. */
#include "net/protocol.h"

void abx__packet_encode(abx__buf *out, const abx__packet *packet) {
  abx__buf_u8(out, (uint8_t)packet->kind);
  abx__buf_u32(out, packet->source);
  abx__buf_u32(out, packet->destination);
  abx__buf_u16(out, packet->source_port);
  abx__buf_u16(out, packet->destination_port);
  abx__buf_u32(out, packet->sequence);
  abx__buf_u8(out, packet->flags);
  abx__buf_u8(out, packet->type);
  abx__buf_u8(out, packet->code);
  abx__buf_add(out, packet->quote, sizeof packet->quote);
  if (packet->len) abx__buf_add(out, packet->payload, packet->len);
}

bool abx__packet_decode(abx__cur body, abx__packet *out) {
  uint8_t kind = abx__cur_u8(&body);
  if (kind != ABX__PACKET_UDP && kind != ABX__PACKET_ICMP && kind != ABX__PACKET_TCP) return false;
  *out = (abx__packet){.kind = kind};
  out->source = abx__cur_u32(&body);
  out->destination = abx__cur_u32(&body);
  out->source_port = abx__cur_u16(&body);
  out->destination_port = abx__cur_u16(&body);
  out->sequence = abx__cur_u32(&body);
  out->flags = abx__cur_u8(&body);
  out->type = abx__cur_u8(&body);
  out->code = abx__cur_u8(&body);
  const uint8_t *quote = abx__cur_take(&body, sizeof out->quote);
  if (!quote || body.left > ABX__MAX_DATAGRAM) return false;
  memcpy(out->quote, quote, sizeof out->quote);
  abx__packet_set_payload(out, body.at, body.left);
  return true;
}
