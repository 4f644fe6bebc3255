/* Fuzzes the DNS parser. A name that parses is plain text and has one spelling, and a reply repeats
 * the question. */
#include <stdlib.h>

#include "net/dns.h"

static void check_name(const abx__dns_query *query, abx__buf *reply) {
  if (!abx__dns_name_valid(query->name)) abort();
  uint32_t address;
  abx__dns_reverse(query->name, &address);
  abx__buf_clear(reply);
  abx__dns_reply_name(reply, query, query->name);
  size_t name_len = query->question_len - 4;
  if (strlen(query->name) + 2 != name_len) abort();
  for (size_t i = 0; i < name_len; i++) {
    uint8_t asked = query->question[i], ours = reply->data[reply->len - name_len + i];
    if (ours != (asked >= 'A' && asked <= 'Z' ? asked - 'A' + 'a' : asked)) abort();
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  abx__dns_query query, again;
  int code = abx__dns_parse(data, len, &query);
  if (code < 0) return 0;
  abx__buf reply = {0};
  abx__dns_reply_empty(&reply, &query, code);
  if (reply.len > len || memcmp(reply.data, data, 2) != 0 ||
      memcmp(reply.data + 12, data + 12, reply.len - 12) != 0 ||
      abx__dns_parse(reply.data, reply.len, &again) >= 0)
    abort();
  if (code == ABX__DNS_OK) check_name(&query, &reply);
  abx__buf_free(&reply);
  return 0;
}
