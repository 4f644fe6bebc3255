/* Implements base64 and percent-encoding, and wipes secrets from memory. */
#include "core/encode.h"

#include <mbedtls/base64.h>
#include <stdlib.h>

#include "core/ascii.h"
#include "core/text.h"

void abx__base64_encode(abx__buf *out, const void *data, size_t len) {
  size_t room = (len + 2) / 3 * 4 + 1, written = 0;
  uint8_t *to = abx__buf_reserve(out, room);
  if (to && mbedtls_base64_encode(to, room, &written, data, len) != 0) out->bad = true;
  if (!out->bad) abx__buf_commit(out, written);
}

bool abx__base64_decode(abx__buf *out, const char *text, size_t len) {
  abx__buf padded = {0};
  abx__buf_add(&padded, text, len);
  abx__buf_add(&padded, "===", (4 - len % 4) % 4);
  size_t written = 0;
  uint8_t *to = abx__buf_reserve(out, len + 3);
  bool good = to && !padded.bad &&
              mbedtls_base64_decode(to, len + 3, &written, padded.data, padded.len) == 0;
  if (good) abx__buf_commit(out, written);
  abx__buf_free(&padded);
  return good && written > 0;
}

void abx__percent_encode(abx__buf *out, const char *text) {
  for (; *text; text++) {
    if (abx__ascii_alnum(*text) || strchr("-._~", *text))
      abx__buf_add(out, text, 1);
    else
      abx__buf_printf(out, "%%%02X", (unsigned)(uint8_t)*text);
  }
}

void abx__percent_decode(abx__buf *out, const char *text, size_t len) {
  for (size_t i = 0; i < len; i++) {
    uint8_t byte;
    if (text[i] == '%' && len - i > 2 && abx__unhex(&byte, text + i + 1, 1))
      i += 2;
    else
      byte = (uint8_t)text[i];
    abx__buf_u8(out, byte);
  }
}

void abx__wipe_text(char *text) {
  if (text) explicit_bzero(text, strlen(text));
  free(text);
}

void abx__wipe_buf(abx__buf *buf) {
  if (buf->data) explicit_bzero(buf->data, buf->len);
  abx__buf_free(buf);
}
