/* Asks the host's name servers for SRV and TXT records, and reads their replies. */
#include "net/dial/records.h"

#include <netdb.h>
#include <resolv.h>

#include "core/text.h"
#include "net/dns.h"

enum { REPLY_SIZE = 8192, SRV_NUMBERS = 6, RCODE = 0xf };

/* `out` gets the name as text. */
static bool take_name(abx__cur reply, abx__cur *in, char out[NS_MAXDNAME]) {
  int len = in->bad ? -1 : dn_expand(reply.at, reply.at + reply.left, in->at, out, NS_MAXDNAME);
  return len > 0 && abx__cur_take(in, (size_t)len);
}

static bool add_service(abx__cur reply, abx__cur data, abx__buf *records) {
  char target[NS_MAXDNAME];
  uint8_t record[SRV_NUMBERS + NS_MAXCDNAME];
  const uint8_t *numbers = abx__cur_take(&data, SRV_NUMBERS);
  if (!take_name(reply, &data, target)) return false;
  memcpy(record, numbers, SRV_NUMBERS);
  int len = dn_comp(target, record + SRV_NUMBERS, NS_MAXCDNAME, NULL, NULL);
  if (len > 0) abx__buf_blob(records, record, SRV_NUMBERS + (size_t)len);
  return len > 0;
}

int abx__records_parse(abx__cur reply, uint16_t type, abx__buf *records) {
  char name[NS_MAXDNAME];
  abx__cur in = reply;
  abx__cur_u16(&in);
  if (abx__cur_u16(&in) & RCODE || abx__cur_u16(&in) != 1) return ABX__DNS_FAILED;
  uint16_t answers = abx__cur_u16(&in);
  abx__cur_take(&in, 4);
  if (!take_name(reply, &in, name) || !abx__cur_take(&in, 4)) return ABX__DNS_FAILED;
  for (; answers; answers--) {
    if (!take_name(reply, &in, name)) return ABX__DNS_FAILED;
    uint16_t its_type = abx__cur_u16(&in);
    abx__cur_take(&in, 6); /* the class and the time to live */
    abx__cur data = abx__cur_sub(&in, abx__cur_u16(&in));
    if (in.bad) return ABX__DNS_FAILED;
    if (its_type != type) continue;
    if (type == ABX__DNS_TXT)
      abx__buf_blob(records, data.at, data.left);
    else if (!add_service(reply, data, records))
      return ABX__DNS_FAILED;
  }
  return records->bad || records->len > ABX__MAX_RECORDS_SIZE ? ABX__DNS_FAILED : ABX__DNS_OK;
}

int abx__records_look_up(const char *name, uint16_t type, abx__buf *records) {
  uint8_t reply[REPLY_SIZE];
  int len = res_query(name, ns_c_in, type, reply, sizeof reply);
  if (len > REPLY_SIZE) return ABX__DNS_FAILED;
  if (len >= 0) return abx__records_parse(abx__cur_of(reply, (size_t)len), type, records);
  /* The name still has its stand-in address, so it is never said not to exist. */
  return h_errno == HOST_NOT_FOUND || h_errno == NO_DATA ? ABX__DNS_OK : ABX__DNS_FAILED;
}

/* A label of the guest's own choosing would carry data to the domain's name server. */
const char *abx__service_domain(const char *name) {
  static const char *const services[] = {
      "_mongodb._tcp.",     "_mysql._tcp.",       "_mysqlx._tcp.",      "_postgresql._tcp.",
      "_couchbase._tcp.",   "_couchbases._tcp.",  "_etcd-client._tcp.", "_etcd-client-ssl._tcp.",
      "_ldap._tcp.",        "_ldaps._tcp.",       "_kerberos._tcp.",    "_kerberos._udp.",
      "_xmpp-client._tcp.", "_xmpp-server._tcp.", "_sip._tcp.",         "_sip._udp.",
      "_sips._tcp.",        "_imaps._tcp.",       "_submission._tcp.",  "_matrix-fed._tcp.",
      "_minecraft._tcp.",   "_http._tcp.",        "_https._tcp.",       "_grpclb._tcp."};
  for (size_t i = 0; i < ABX__COUNT(services); i++)
    if (abx__starts_with(name, services[i])) return name + strlen(services[i]);
  return NULL;
}
