/* Speeds up downloads with early acknowledgements. libslirp sends at most 64 KiB past the last
 * acknowledgement, so in a download we acknowledge ahead of the guest. We keep a copy of the bytes
 * that libslirp may thus have dropped. The last byte is always left to the guest: if it misses any,
 * libslirp's timer still fires. No I/O. */
#pragma once

#include "core/buf.h"

/* Past that many in a box, further downloads go at libslirp's pace. */
enum { ABX__MAX_EARLY_ACK = 384 * 1024, ABX__MAX_EARLY_ACK_FLOWS = 16 };

/* Zero it to start. It holds memory only while it has bytes. */
typedef struct abx__early_ack {
  abx__buf bytes;
  uint32_t start; /* the sequence number of the first */
} abx__early_ack;

static inline bool abx__sequence_after(uint32_t a, uint32_t b) {
  return a != b && a - b < 0x80000000u;
}

/* Takes bytes on their first way to the guest. After a gap, it takes none until it is empty. */
void abx__early_ack_keep(abx__early_ack *early, uint32_t sequence, const uint8_t *data, size_t len);
/* Drops what the guest has acknowledged. */
void abx__early_ack_trim(abx__early_ack *early, uint32_t acked);
/* What libslirp may be told, when the guest has acknowledged `acked`. */
uint32_t abx__early_ack_ack(const abx__early_ack *early, uint32_t acked);
