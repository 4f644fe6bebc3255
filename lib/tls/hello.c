/* Parses a TLS ClientHello. */
#include "tls/hello.h"

#include "core/ascii.h"

enum { RECORD_HEADER = 5, MESSAGE_HEADER = 4, CLIENT_HELLO = 1, TLS_1_2 = 0x0303 };
enum { SERVER_NAME = 0, ALPN = 16, SUPPORTED_VERSIONS = 43 };

static abx__cur vector(abx__cur *cur, size_t width) {
  return abx__cur_sub(cur, (size_t)abx__cur_number(cur, width));
}

static bool equals(abx__cur cur, const char *text) {
  return !cur.bad && cur.left == strlen(text) && memcmp(cur.at, text, cur.left) == 0;
}

/* Exactly one name: with two, we and the server might each pick another. */
static bool read_server_name(abx__cur extension, abx__hello *hello) {
  abx__cur list = vector(&extension, 2);
  uint8_t type = abx__cur_u8(&list);
  abx__cur name = vector(&list, 2);
  if (!abx__cur_done(&extension) || !abx__cur_done(&list) || type != 0) return false;
  if (name.left > 0 && name.at[name.left - 1] == '.') name.left--;
  if (name.left == 0 || name.left >= sizeof hello->server_name) return false;
  for (size_t i = 0; i < name.left; i++) {
    char c = (char)name.at[i];
    if (!abx__ascii_alnum(c) && c != '-' && c != '_' && c != '.') return false;
    hello->server_name[i] = abx__ascii_lower(c);
  }
  return true;
}

static bool read_protocols(abx__cur extension, abx__hello *hello) {
  abx__cur list = vector(&extension, 2);
  while (list.left > 0 && !list.bad) {
    abx__cur name = vector(&list, 1);
    hello->offers_h2 |= equals(name, "h2");
    hello->offers_http1 |= equals(name, "http/1.1");
  }
  return abx__cur_done(&extension) && !list.bad;
}

static bool read_versions(abx__cur extension, abx__hello *hello) {
  abx__cur list = vector(&extension, 1);
  hello->needs_tls13 = true;
  while (list.left > 0 && !list.bad)
    if (abx__cur_u16(&list) == TLS_1_2) hello->needs_tls13 = false;
  return abx__cur_done(&extension) && !list.bad;
}

static bool read_message(abx__cur message, abx__hello *hello) {
  abx__cur_take(&message, MESSAGE_HEADER + 2 + 32); /* version and random */
  vector(&message, 1);                              /* session */
  vector(&message, 2);                              /* cipher suites */
  vector(&message, 1);                              /* compression */
  if (abx__cur_done(&message)) return true;
  abx__cur extensions = vector(&message, 2);
  bool good = abx__cur_done(&message);
  while (good && extensions.left > 0) {
    uint16_t type = abx__cur_u16(&extensions);
    abx__cur extension = vector(&extensions, 2);
    if (extensions.bad) return false;
    if (type == SERVER_NAME) good = !hello->server_name[0] && read_server_name(extension, hello);
    if (type == ALPN) good = read_protocols(extension, hello);
    if (type == SUPPORTED_VERSIONS) good = read_versions(extension, hello);
  }
  return good;
}

static int refuse(const char **why, const char *reason) {
  *why = reason;
  return -1;
}

static int join_records(abx__cur wire, abx__hello *hello, const char **why) {
  abx__buf *record = &hello->record;
  while (wire.left >= RECORD_HEADER) {
    const uint8_t *header = abx__cur_take(&wire, 3);
    size_t len = abx__cur_u16(&wire);
    if (header[0] != ABX__TLS_HANDSHAKE_RECORD || header[1] != 3 || len == 0)
      return refuse(why, "malformed TLS record");
    if (record->len == 0) abx__buf_add(record, header, RECORD_HEADER);
    hello->wire_len += RECORD_HEADER + len;
    if (record->len + len > RECORD_HEADER + ABX__MAX_HELLO || hello->wire_len > ABX__MAX_HELLO_WIRE)
      return refuse(why, "the TLS ClientHello is too large");
    if (len > wire.left) return 0;
    abx__buf_add(record, abx__cur_take(&wire, len), len);
    if (record->bad) return refuse(why, "out of memory");

    abx__cur message = abx__cur_of(record->data + RECORD_HEADER, record->len - RECORD_HEADER);
    if (abx__cur_u8(&message) != CLIENT_HELLO) return refuse(why, "expected a TLS ClientHello");
    uint64_t declared = abx__cur_number(&message, 3);
    if (message.bad) continue;
    if (declared > ABX__MAX_HELLO) return refuse(why, "the TLS ClientHello is too large");
    if (message.left > declared) return refuse(why, "data follows the TLS ClientHello");
    if (message.left == declared) return 1;
  }
  return 0;
}

int abx__hello_parse(const uint8_t *data, size_t len, abx__hello *hello, const char **why) {
  *hello = (abx__hello){0};
  int rc = join_records(abx__cur_of(data, len), hello, why);
  if (rc == 1) {
    size_t message_len = hello->record.len - RECORD_HEADER;
    hello->record.data[3] = (uint8_t)(message_len >> 8);
    hello->record.data[4] = (uint8_t)message_len;
    if (!read_message(abx__cur_of(hello->record.data + RECORD_HEADER, message_len), hello))
      rc = refuse(why, "malformed TLS ClientHello");
  }
  if (rc != 1) abx__buf_free(&hello->record);
  return rc;
}

int abx__hello_await(const abx__buf *in, bool ended, abx__hello *hello, const char **why) {
  int rc = abx__hello_parse(in->data, in->len, hello, why);
  if (rc != 0 || (!ended && in->len < ABX__MAX_HELLO_WIRE)) return rc;
  *why = "the TLS ClientHello was cut short";
  return -1;
}

void abx__hello_refuse(abx__buf *out, uint8_t alert) {
  const uint8_t fatal_alert[] = {21, 3, 3, 0, 2, 2, alert};
  abx__buf_add(out, fatal_alert, sizeof fatal_alert);
}
