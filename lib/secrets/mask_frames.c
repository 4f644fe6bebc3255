/* Masks secrets in WebSocket frames. Payloads go through the masker as one stream for each message.
 * Since the masker keeps lengths, each header is put back at the position in that stream where it
 * was taken out. */
#include "secrets/mask.h"

enum { FINAL = 0x80, RESERVED = 0x70, CONTROL = 0x08, MASKED = 0x80, LENGTH = 0x7f };
enum { LENGTH_16 = 126, LENGTH_64 = 127, MAX_WAITING = 1 << 20 };

/* How long the header is, as far as its first bytes tell. */
static size_t header_size(const abx__buf *header) {
  if (header->len < 2) return 2;
  size_t length = header->data[1] & LENGTH;
  if (header->data[0] & CONTROL) return 2 + length;
  return length == LENGTH_16 ? 4 : length == LENGTH_64 ? 10 : 2;
}

static bool is_readable(const abx__buf *header) {
  if (header->len < 2) return true;
  if (header->data[0] & RESERVED || header->data[1] & MASKED) return false;
  return !(header->data[0] & CONTROL) || header->data[1] < LENGTH_16;
}

static void end_header(abx__frame_masker *frames, const abx__masker *masker) {
  abx__buf *header = &frames->header;
  if (header->data[0] & CONTROL) {
    abx__masker_apply(masker, header->data + 2, header->len - 2);
  } else {
    abx__cur extended = abx__cur_of(header->data + 2, header->len - 2);
    frames->left = extended.left ? abx__cur_number(&extended, extended.left) : header->data[1];
    frames->is_last = header->data[0] & FINAL;
  }
  abx__buf_u64(&frames->waiting, frames->taken);
  abx__buf_blob(&frames->waiting, header->data, header->len);
  abx__buf_clear(header);
}

static void give_out(abx__frame_masker *frames, abx__buf *out) {
  for (;;) {
    abx__cur waiting = abx__cur_of(frames->waiting.data, frames->waiting.len);
    uint64_t position = abx__cur_u64(&waiting);
    abx__cur header = abx__cur_blob(&waiting);
    size_t len = frames->payload.len;
    if (!waiting.bad && position - frames->given < len) len = (size_t)(position - frames->given);
    abx__buf_add(out, frames->payload.data, len);
    abx__buf_consume(&frames->payload, len);
    frames->given += len;
    if (waiting.bad || position != frames->given) return;
    abx__buf_add(out, header.at, header.left);
    abx__buf_consume(&frames->waiting, frames->waiting.len - waiting.left);
  }
}

bool abx__frame_masker_feed(abx__frame_masker *frames, abx__masker *masker, const void *data,
                            size_t len, abx__buf *out) {
  frames->waiting.max = MAX_WAITING;
  for (abx__cur in = abx__cur_of(data, len); in.left > 0;) {
    if (frames->left > 0) {
      size_t part = frames->left < in.left ? (size_t)frames->left : in.left;
      abx__masker_feed(masker, abx__cur_take(&in, part), part, &frames->payload);
      frames->left -= part;
      frames->taken += part;
    } else {
      size_t part = ABX__MIN(header_size(&frames->header) - frames->header.len, in.left);
      abx__buf_add(&frames->header, abx__cur_take(&in, part), part);
      if (frames->header.bad || !is_readable(&frames->header)) return false;
      if (frames->header.len == header_size(&frames->header)) end_header(frames, masker);
    }
    if (frames->left == 0 && frames->is_last) {
      abx__masker_finish(masker, &frames->payload);
      frames->is_last = false;
    }
    if (frames->waiting.bad || frames->payload.bad) return false;
    give_out(frames, out);
  }
  return true;
}

void abx__frame_masker_free(abx__frame_masker *frames) {
  abx__buf_free(&frames->header);
  abx__buf_free(&frames->waiting);
  abx__buf_free(&frames->payload);
}
