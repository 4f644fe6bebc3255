/* Keeps the bytes that were acknowledged to libslirp before the guest acknowledged them. */
#include "helper/net/tcp/early_ack.h"

static uint32_t end_of(const abx__early_ack *early) {
  return early->start + (uint32_t)early->bytes.len;
}

void abx__early_ack_keep(abx__early_ack *early, uint32_t sequence, const uint8_t *data,
                         size_t len) {
  if (!early->bytes.len) early->start = sequence;
  if (sequence != end_of(early)) return;
  early->bytes.max = ABX__MAX_EARLY_ACK + UINT16_MAX;
  abx__buf_add(&early->bytes, data, len);
  if (!early->bytes.len) abx__buf_free(&early->bytes);
}

void abx__early_ack_trim(abx__early_ack *early, uint32_t acked) {
  if (!abx__sequence_after(acked, early->start)) return;
  abx__buf_consume(&early->bytes, acked - early->start);
  early->start = acked;
  if (!early->bytes.len) abx__buf_free(&early->bytes);
}

uint32_t abx__early_ack_ack(const abx__early_ack *early, uint32_t acked) {
  if (!early->bytes.len || early->start != acked) return acked;
  return acked + (uint32_t)ABX__MIN(early->bytes.len - 1, ABX__MAX_EARLY_ACK);
}
