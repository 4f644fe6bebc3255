/* Writes and reads the records that all calls to helpers have in common. */
#include "wire/call.h"

void abx__call_send_whole(abx__transfer *channel, const void *data, size_t len) {
  if (len) abx__transfer_send(channel, ABX__FILES_DATA, data, len);
  abx__transfer_send(channel, ABX__FILES_END, NULL, 0);
}

int abx__call_read_whole(abx__transfer *channel, abx__buf *out, abx__error *error) {
  abx__cur body;
  int kind;
  abx__buf_clear(out);
  while ((kind = abx__transfer_receive(channel, &body, error)) == ABX__FILES_DATA)
    abx__buf_add(out, body.at, body.left);
  if (kind > 0) return abx__fail(error, ABX_EPROTO, "its request is malformed");
  return kind == 0 && out->bad ? abx__fail_memory(error) : kind;
}

void abx__call_send_failure(abx__transfer *channel, const abx__error *error) {
  abx__buf *record = abx__transfer_begin(channel, ABX__CALL_FAILED);
  abx__buf_u8(record, (uint8_t)-error->code);
  abx__buf_string(record, error->text);
  abx__transfer_end(channel);
  abx__transfer_flush(channel, NULL);
}
