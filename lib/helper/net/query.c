/* Turns the guest's DNS queries into lookups for the owner, and its answers into replies. */
#include "helper/net/gate.h"
#include "net/dns.h"

/* What a reply needs. It goes to the owner and back, so that nothing waits here. */
typedef struct context {
  abx__packet reply;
  abx__dns_query query;
} context;

_Static_assert(sizeof(context) <= ABX__MAX_LOOKUP_CONTEXT, "the owner would refuse it");

static void reply(abx__gate *gate, context *asked, int code, uint32_t address, const char *name,
                  abx__cur records) {
  abx__buf message = {0};
  if (address)
    abx__dns_reply_address(&message, &asked->query, address);
  else if (*name)
    abx__dns_reply_name(&message, &asked->query, name);
  else if (records.left)
    abx__dns_reply_records(&message, &asked->query, records);
  else
    abx__dns_reply_empty(&message, &asked->query, code);
  abx__packet_set_payload(&asked->reply, message.data, message.len);
  if (!message.bad) abx__gate_send(gate, &asked->reply);
  abx__buf_free(&message);
}

void abx__gate_query(abx__gate *gate, const abx__packet *packet) {
  context asked = {.reply = abx__packet_reply(packet)};
  int code = abx__dns_parse(packet->payload, packet->len, &asked.query);
  if (code != ABX__DNS_OK) {
    if (code > 0) reply(gate, &asked, code, 0, "", (abx__cur){0});
    abx__gate_report_drop(gate, true,
                          code == ABX__DNS_NO_SUCH_NAME ? ABX__NOT_A_HOST_NAME : "malformed query");
    return;
  }
  abx__buf *out = abx__net_link_send(gate->link, ABX__NET_LOOKUP, 0);
  abx__buf_u16(out, asked.query.type);
  abx__buf_string(out, asked.query.name);
  abx__buf_blob(out, &asked, sizeof asked);
}

bool abx__gate_answer(abx__gate *gate, abx__cur body) {
  uint8_t code = abx__cur_u8(&body);
  uint32_t address = abx__cur_u32(&body);
  const char *name = abx__cur_string(&body);
  abx__cur records = abx__cur_blob(&body);
  abx__cur saved = abx__cur_blob(&body);
  context asked;
  if (!abx__cur_done(&body) || saved.left != sizeof asked) return false;
  memcpy(&asked, saved.at, sizeof asked);
  reply(gate, &asked, code, address, name, records);
  return true;
}
