/* Fuzzes the masking of secrets. Input: a piece size, a secret up to a newline, and a stream.
 * However the stream is split, it keeps its length, each secret is masked but for its first bytes
 * at most, and nothing else is. */
#include <stdlib.h>

#include "secrets/mask.h"

static void check(abx__cur secret, abx__cur text, const abx__buf *out) {
  if (out->len != text.left) abort();
  size_t covered_to = 0, shown = ABX__MIN(secret.left / 4, (size_t)ABX__MAX_SHOWN);
  for (size_t at = 0; at < text.left; at++) {
    if (text.left - at >= secret.left && memcmp(text.at + at, secret.at, secret.left) == 0) {
      covered_to = at + secret.left;
      for (size_t i = at + shown; i < covered_to; i++)
        if (out->data[i] != '*') abort();
    }
    if (out->data[at] != text.at[at] && (at >= covered_to || out->data[at] != '*')) abort();
  }
}

static void run(abx__cur secret, abx__cur text, size_t piece, bool as_frames, abx__buf *out) {
  abx__masker masker = {0};
  abx__frame_masker frames = {0};
  abx__masker_add(&masker, secret.at, secret.left);
  for (bool good = true; good && text.left > 0;) {
    size_t len = ABX__MIN(piece, text.left);
    const uint8_t *data = abx__cur_take(&text, len);
    if (as_frames)
      good = abx__frame_masker_feed(&frames, &masker, data, len, out);
    else
      abx__masker_feed(&masker, data, len, out);
    if (masker.held >= secret.left) abort();
  }
  if (!as_frames) abx__masker_finish(&masker, out);
  abx__frame_masker_free(&frames);
  abx__masker_free(&masker);
}

/* As one WebSocket message in fragments, the stream comes out in the same fragments. */
static void check_as_message(abx__cur secret, abx__cur text, size_t piece) {
  abx__buf wire = {0}, out = {0}, payload = {0};
  size_t fragment = piece % 125 + 1;
  for (size_t at = 0; at < text.left; at += fragment) {
    size_t len = ABX__MIN(fragment, text.left - at);
    abx__buf_u8(&wire, (at == 0 ? 0x02 : 0) | (at + len == text.left ? 0x80 : 0));
    abx__buf_u8(&wire, (uint8_t)len);
    abx__buf_add(&wire, text.at + at, len);
  }
  run(secret, abx__cur_of(wire.data, wire.len), piece, true, &out);
  if (out.len != wire.len) abort();
  for (size_t at = 0; at < wire.len; at += 2U + wire.data[at + 1]) {
    if (memcmp(out.data + at, wire.data + at, 2) != 0) abort();
    abx__buf_add(&payload, out.data + at + 2, wire.data[at + 1]);
  }
  check(secret, text, &payload);
  abx__buf_free(&wire);
  abx__buf_free(&out);
  abx__buf_free(&payload);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  if (!data) return 0;
  abx__cur text = abx__cur_of(data, len);
  size_t piece = abx__cur_u8(&text) + 1U;
  const uint8_t *newline = text.bad ? NULL : memchr(text.at, '\n', text.left);
  if (!newline || newline - text.at < ABX__MIN_MASKED) return 0;
  abx__cur secret = abx__cur_sub(&text, (size_t)(newline - text.at));
  abx__cur_take(&text, 1);

  abx__buf out = {0};
  run(secret, text, piece, false, &out);
  check(secret, text, &out);
  check_as_message(secret, text, piece);
  abx__buf_clear(&out);
  run(secret, text, piece, true, &out); /* as frames that may be malformed */
  if (out.len > text.left) abort();
  abx__buf_free(&out);
  return 0;
}
