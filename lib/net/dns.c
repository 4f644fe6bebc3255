/* Parses DNS queries, and builds replies. */
#include "net/dns.h"

#include <arpa/inet.h>
#include <stdio.h>

enum {
  IS_REPLY = 0x8000,
  OPCODE = 0x7800,
  RECURSION_DESIRED = 0x0100,
  RECURSION_AVAILABLE = 0x0080,
  CLASS_INTERNET = 1,
  MAX_LABEL = 63,
  QUESTION_POINTER = 0xc00c,
  TTL_SECONDS = 60,
};

static bool is_name_character(int c) {
  return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-' || c == '_';
}

bool abx__dns_name_valid(const char *name) {
  size_t label = 0, len = 0;
  for (; name[len]; len++) {
    if (name[len] == '.' ? label == 0 : !is_name_character(name[len])) return false;
    label = name[len] == '.' ? 0 : label + 1;
    if (label > MAX_LABEL) return false;
  }
  return label > 0 && len < ABX__NAME_SIZE;
}

/* A question has nothing before it to point at, so a compressed name is malformed. */
static int parse_name(abx__cur *in, char name[ABX__NAME_SIZE]) {
  size_t len = 0;
  bool plain = true;
  for (size_t size; (size = abx__cur_u8(in)) != 0;) {
    const uint8_t *label = abx__cur_take(in, size);
    if (!label || size > MAX_LABEL || len + (len > 0) + size >= ABX__NAME_SIZE)
      return ABX__DNS_MALFORMED;
    if (len) name[len++] = '.';
    for (size_t i = 0; i < size; i++) {
      int c = label[i] >= 'A' && label[i] <= 'Z' ? label[i] - 'A' + 'a' : label[i];
      plain = plain && is_name_character(c);
      name[len++] = (char)(is_name_character(c) ? c : '?');
    }
  }
  return plain && len ? ABX__DNS_OK : ABX__DNS_NO_SUCH_NAME;
}

int abx__dns_parse(const uint8_t *data, size_t len, abx__dns_query *out) {
  *out = (abx__dns_query){0};
  abx__cur in = abx__cur_of(data, len);
  out->id = abx__cur_u16(&in);
  out->flags = abx__cur_u16(&in);
  uint16_t questions = abx__cur_u16(&in);
  abx__cur_take(&in, 6); /* other sections, such as EDNS, are ignored */
  if (in.bad || out->flags & IS_REPLY) return -1;
  if (out->flags & OPCODE) return ABX__DNS_UNSUPPORTED;
  if (questions != 1) return ABX__DNS_MALFORMED;

  const uint8_t *question = in.at;
  int code = parse_name(&in, out->name);
  out->type = abx__cur_u16(&in);
  uint16_t class = abx__cur_u16(&in);
  if (in.bad || code == ABX__DNS_MALFORMED) return ABX__DNS_MALFORMED;
  out->question_len = (size_t)(in.at - question);
  memcpy(out->question, question, out->question_len);
  return class == CLASS_INTERNET ? code : ABX__DNS_UNSUPPORTED;
}

bool abx__dns_reverse(const char *name, uint32_t *address) {
  static const char suffix[] = ".in-addr.arpa";
  char digits[INET_ADDRSTRLEN] = "";
  const char *end = strstr(name, suffix);
  if (!end || end[sizeof suffix - 1] || (size_t)(end - name) >= sizeof digits) return false;
  memcpy(digits, name, (size_t)(end - name));
  uint8_t bytes[4];
  if (inet_pton(AF_INET, digits, bytes) != 1) return false;
  *address = 0;
  for (int i = 3; i >= 0; i--) *address = *address << 8 | bytes[i];
  return true;
}

const char *abx__dns_type_name(uint16_t type, char scratch[16]) {
  static const struct {
    uint16_t type;
    const char *name;
  } known[] = {{1, "A"},     {2, "NS"},    {5, "CNAME"}, {6, "SOA"},  {12, "PTR"},
               {15, "MX"},   {16, "TXT"},  {28, "AAAA"}, {33, "SRV"}, {64, "SVCB"},
               {255, "ANY"}, {257, "CAA"}, {65, "HTTPS"}};
  for (size_t i = 0; i < ABX__COUNT(known); i++)
    if (known[i].type == type) return known[i].name;
  snprintf(scratch, 16, "TYPE%u", type);
  return scratch;
}

static void begin_reply(abx__buf *out, const abx__dns_query *query, int code, uint16_t answers) {
  int echoed = query->flags & (OPCODE | RECURSION_DESIRED);
  abx__buf_u16(out, query->id);
  abx__buf_u16(out, (uint16_t)(IS_REPLY | RECURSION_AVAILABLE | echoed | code));
  abx__buf_u16(out, query->question_len > 0);
  abx__buf_u16(out, answers);
  abx__buf_u32(out, 0);
  abx__buf_add(out, query->question, query->question_len);
}

static void begin_record(abx__buf *out, uint16_t type, size_t len) {
  abx__buf_u16(out, QUESTION_POINTER);
  abx__buf_u16(out, type);
  abx__buf_u16(out, CLASS_INTERNET);
  abx__buf_u32(out, TTL_SECONDS);
  abx__buf_u16(out, (uint16_t)len);
}

static void begin_answer(abx__buf *out, const abx__dns_query *query, uint16_t type, size_t len) {
  begin_reply(out, query, ABX__DNS_OK, 1);
  begin_record(out, type, len);
}

/* With no SOA record a refusal is not cached, so a new rule works at once. */
void abx__dns_reply_empty(abx__buf *out, const abx__dns_query *query, int code) {
  begin_reply(out, query, code, 0);
}

void abx__dns_reply_address(abx__buf *out, const abx__dns_query *query, uint32_t address) {
  begin_answer(out, query, ABX__DNS_A, 4);
  abx__buf_u32(out, address);
}

void abx__dns_reply_name(abx__buf *out, const abx__dns_query *query, const char *name) {
  begin_answer(out, query, ABX__DNS_PTR, strlen(name) + 2);
  while (*name) {
    size_t len = strcspn(name, ".");
    abx__buf_u8(out, (uint8_t)len);
    abx__buf_add(out, name, len);
    name += len + (name[len] == '.');
  }
  abx__buf_u8(out, 0);
}

void abx__dns_reply_records(abx__buf *out, const abx__dns_query *query, abx__cur records) {
  uint16_t count = 0;
  for (abx__cur rest = records; rest.left && !rest.bad; count++) abx__cur_blob(&rest);
  begin_reply(out, query, ABX__DNS_OK, count);
  for (; count; count--) {
    abx__cur data = abx__cur_blob(&records);
    begin_record(out, query->type, data.left);
    abx__buf_add(out, data.at, data.left);
  }
}
