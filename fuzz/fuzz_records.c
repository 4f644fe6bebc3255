/* Fuzzes the TLS record layer from a client that has the keys. The input is a suite, and then
 * records: each a type, a flag byte and a short content, to be sealed here or sent as they are. */
#include <stdlib.h>

#include "tls/records.c"  // NOLINT(bugprone-suspicious-include): seal() can then write any record

enum { AS_IT_IS = 1, THEN_NEW_KEYS = 2, IN_PIECES = 4 };

static void start(abx__records *records, uint8_t suite) {
  static const uint8_t keys[ABX__TLS_KEY_BLOCK]; /* the same both ways, so one type serves both */
  abx__aead aead = (abx__aead)(suite / 2 % 3);
  if (!(suite % 2 ? abx__records_start_13(records, aead, keys, keys, 0)
                  : abx__records_start_12(records, aead, keys)))
    abort();
}

/* What the server should make of a record, if it takes it. In TLS 1.3 a type of 0 is padding. */
static void expect(abx__buf *data, bool is_13, uint8_t type, abx__cur content) {
  while (is_13 && type == 0 && content.left > 0) type = content.at[--content.left];
  if (type == APPLICATION_DATA) abx__buf_add(data, content.at, content.left);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  abx__cur input = abx__cur_of(data, len);
  abx__records client, server;
  uint8_t suite = abx__cur_u8(&input);
  start(&client, suite);
  start(&server, suite);
  abx__buf wire = {0}, up = {0}, down = {0}, plain = {0}, sent = {0};
  abx__tls_state state = ABX__TLS_OPEN;
  const char *why = NULL;
  while (state == ABX__TLS_OPEN && input.left > 0) {
    uint8_t type = abx__cur_u8(&input), flags = abx__cur_u8(&input);
    abx__cur content = abx__cur_sub(&input, abx__cur_u8(&input));
    if (input.bad) break;
    if (flags & AS_IT_IS) {
      abx__buf_add(&wire, content.at, content.left);
    } else {
      seal(&client, type, content.at, content.left, &wire);
      expect(&sent, client.is_13, type, content);
    }
    if (flags & THEN_NEW_KEYS && client.is_13) update_keys(&client, &client.out);
    while (state == ABX__TLS_OPEN && wire.len > 0) {
      size_t piece = flags & IN_PIECES ? 1 : wire.len;
      abx__buf_add(&up, wire.data, piece);
      abx__buf_consume(&wire, piece);
      state = abx__records_read(&server, &up, &down, &plain, SIZE_MAX, &why);
    }
  }
  /* The server gave only a start of what was sealed, and all that it sent can be read. */
  if ((state == ABX__TLS_FAILED) != (why != NULL) || plain.len > sent.len ||
      (plain.len && memcmp(plain.data, sent.data, plain.len) != 0))
    abort();
  if (abx__records_read(&client, &down, &wire, &plain, SIZE_MAX, &why) == ABX__TLS_FAILED &&
      strcmp(why, "the client sent a fatal alert") != 0)
    abort();
  abx__records_free(&client);
  abx__records_free(&server);
  abx__buf *buffers[] = {&wire, &up, &down, &plain, &sent};
  for (size_t i = 0; i < ABX__COUNT(buffers); i++) abx__buf_free(buffers[i]);
  return 0;
}
