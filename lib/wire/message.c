/* Writes and reads the header of a message. */
#include "wire/message.h"

#include <arpa/inet.h>

size_t abx__message_begin(abx__buf *out, uint8_t kind, uint32_t id) {
  abx__buf_u8(out, kind);
  abx__buf_u64(out, (uint64_t)id << 32);
  return out->len;
}

void abx__message_end(abx__buf *out, size_t start) {
  if (out->bad) return;
  uint32_t len = htonl((uint32_t)(out->len - start));
  memcpy(out->data + start - sizeof len, &len, sizeof len);
}

void abx__message_add(abx__buf *out, uint8_t kind, uint32_t id, const void *body, size_t len) {
  size_t start = abx__message_begin(out, kind, id);
  if (len) abx__buf_add(out, body, len);
  abx__message_end(out, start);
}

int abx__message_take(abx__cur *in, size_t max, abx__message *out) {
  abx__cur rest = *in;
  out->kind = abx__cur_u8(&rest);
  out->id = abx__cur_u32(&rest);
  size_t len = abx__cur_u32(&rest);
  if (len > max) return -1;
  out->body = abx__cur_sub(&rest, len);
  if (rest.bad) return 0;
  *in = rest;
  return 1;
}
