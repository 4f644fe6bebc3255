/* Fuzzes the ClientHello parser. A ClientHello means the same however it is cut into records, and
 * none of its starts is whole. */
#include <stdlib.h>

#include "tls/hello.h"

static void check_cut(const abx__hello *hello, size_t piece) {
  abx__buf wire = {0};
  for (size_t at = 5; at < hello->record.len; at += piece) {
    size_t len = ABX__MIN(piece, hello->record.len - at);
    abx__buf_add(&wire, hello->record.data, 3);
    abx__buf_u16(&wire, (uint16_t)len);
    abx__buf_add(&wire, hello->record.data + at, len);
  }
  abx__hello again;
  const char *why;
  if (abx__hello_parse(wire.data, wire.len - 1, &again, &why) != 0 ||
      abx__hello_parse(wire.data, wire.len, &again, &why) != 1 || again.wire_len != wire.len ||
      strcmp(again.server_name, hello->server_name) != 0 || again.offers_h2 != hello->offers_h2 ||
      again.record.len != hello->record.len ||
      memcmp(again.record.data, hello->record.data, again.record.len) != 0)
    abort();
  abx__buf_free(&again.record);
  abx__buf_free(&wire);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  abx__hello hello;
  const char *why = NULL;
  int rc = abx__hello_parse(data, len, &hello, &why);
  if (rc < 0 && !why) abort();
  if (rc != 1) return 0;
  if (hello.wire_len > len ||
      hello.server_name[strspn(hello.server_name, "abcdefghijklmnopqrstuvwxyz0123456789-_.")])
    abort();
  check_cut(&hello, 3);
  check_cut(&hello, ABX__MAX_HELLO);
  abx__buf_free(&hello.record);
  return 0;
}
