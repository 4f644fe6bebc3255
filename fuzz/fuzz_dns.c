/* Fuzzes the DNS parser. A name that parses is plain text and has one spelling, and a reply repeats
 * the question. */
#include <stdlib.h>

#include "net/dial/records.h"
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

/* As a name server's reply, it gives records that survive being written out and read again. */
static void check_records(abx__cur input, uint16_t type) {
  abx__dns_query query = {.type = type, .question = {0, 0, (uint8_t)type, 0, 1}, .question_len = 5};
  abx__buf records = {0}, reply = {0}, again = {0};
  if (abx__records_parse(input, type, &records) == ABX__DNS_OK && records.len) {
    abx__dns_reply_records(&reply, &query, abx__cur_of(records.data, records.len));
    if (abx__records_parse(abx__cur_of(reply.data, reply.len), type, &again) != ABX__DNS_OK ||
        again.len != records.len || memcmp(again.data, records.data, again.len) != 0)
      abort();
  }
  abx__buf_free(&records);
  abx__buf_free(&reply);
  abx__buf_free(&again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  check_records(abx__cur_of(data, len), ABX__DNS_SRV);
  check_records(abx__cur_of(data, len), ABX__DNS_TXT);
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
