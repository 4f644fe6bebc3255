/* Fuzzes the parser of Ethernet frames. What parses is rebuilt into a frame that parses the same,
 * with no urgent data. */
#include <stdlib.h>

#include "net/packet.h"

static bool same(const abx__packet *a, const abx__packet *b) {
  return a->kind == b->kind && a->source == b->source && a->destination == b->destination &&
         a->source_port == b->source_port && a->destination_port == b->destination_port &&
         a->sequence == b->sequence && a->ack == b->ack && a->window == b->window &&
         a->mss == b->mss && a->scales == b->scales && a->window_shift == b->window_shift &&
         a->flags == b->flags && a->type == b->type && a->code == b->code && a->len == b->len &&
         (!a->len || memcmp(a->payload, b->payload, a->len) == 0);
}

static void check(const uint8_t *frame, size_t len) {
  abx__packet first, second;
  if (abx__packet_parse(frame, len, &first) || first.kind == ABX__PACKET_OTHER) return;
  abx__buf rebuilt = {0};
  abx__packet_build(&rebuilt, &first);
  if (rebuilt.len > len || abx__packet_parse(rebuilt.data, rebuilt.len, &second) ||
      !same(&first, &second) || (first.kind == ABX__PACKET_TCP && rebuilt.data[47] & 0x20))
    abort();
  abx__buf_free(&rebuilt);
}

/* Sets the checksum at `at` so that the bytes from `start` to `end`, and `sum`, add up. */
static void mend(uint8_t *frame, size_t start, size_t end, size_t at, size_t sum) {
  if (at + 2 > end) return;
  frame[at] = frame[at + 1] = 0;
  for (size_t i = start; i < end; i++) sum += (size_t)frame[i] << (i % 2 ? 0 : 8);
  while (sum >> 16) sum = (sum & 0xffff) + (sum >> 16);
  frame[at] = (uint8_t)(~sum >> 8);
  frame[at + 1] = (uint8_t)~sum;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  check(data, len);
  if (len < 34) return 0;
  /* Again with right checksums, which a fuzzer seldom finds. */
  uint8_t *frame = malloc(len);
  if (!frame) return 0;
  memcpy(frame, data, len);
  mend(frame, 14, 34, 24, 0);
  if (frame[23] == 1)
    mend(frame, 34, len, 36, 0);
  else
    mend(frame, 26, len, frame[23] == 6 ? 50 : 40, frame[23] + len - 34);
  check(frame, len);
  free(frame);
  return 0;
}
