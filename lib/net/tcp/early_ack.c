#include "net/tcp/early_ack.h"

static uint32_t end_of(const abx__early_ack *lead) {
  return lead->start + (uint32_t)lead->bytes.len;
}

void abx__early_ack_keep(abx__early_ack *lead, uint32_t sequence, const uint8_t *data, size_t len) {
  if (!lead->bytes.len) lead->start = sequence;
  if (sequence != end_of(lead)) return;
  lead->bytes.max = ABX__MAX_EARLY_ACK + UINT16_MAX;
  abx__buf_add(&lead->bytes, data, len);
  if (!lead->bytes.len) abx__buf_free(&lead->bytes);
}

void abx__early_ack_trim(abx__early_ack *lead, uint32_t acked) {
  if (!abx__sequence_after(acked, lead->start)) return;
  abx__buf_consume(&lead->bytes, acked - lead->start);
  lead->start = acked;
  if (!lead->bytes.len) abx__buf_free(&lead->bytes);
}

uint32_t abx__early_ack_ack(const abx__early_ack *lead, uint32_t acked) {
  if (!lead->bytes.len || lead->start != acked) return acked;
  return acked + (uint32_t)ABX__MIN(lead->bytes.len - 1, ABX__MAX_EARLY_ACK);
}
