/* Sorts the messages of a box's network helper. They are as hostile as the guest's frames. */
#include <fcntl.h>
#include <netinet/in.h>
#include <stdlib.h>

#include "core/text.h"
#include "net/state.h"
#include "wire/loopback.h"

void abx__net_send_packet(abx__net *net, const abx__packet *packet) {
  abx__packet_encode(abx__net_link_send(net->link, ABX__NET_PACKET, 0), packet);
}

bool abx__net_question(abx__net *net, abx__protocol protocol, uint32_t address, uint16_t port,
                       abx__question *out) {
  *out = (abx__question){.hook = ABX__ON_CONNECT, .protocol = protocol, .port = port};
  out->host = abx__names_find(net->spec.names, address);
  if (address == ABX__LOCALHOST_ADDRESS && protocol == ABX__TCP) out->host = "localhost";
  if (!out->host) out->address = abx__address_v4(address);
  const char *reason = NULL;
  if (address == ABX__GATEWAY_ADDRESS)
    reason = "the gateway is not the host, which only a rule with `to` can reach";
  else if (!out->host && abx__is_stand_in(address))
    reason = "no name has this stand-in address";
  else if (IN_MULTICAST(address) || address == INADDR_BROADCAST)
    reason = "multicast and broadcast are not carried";
  else if (protocol != ABX__ICMP && port == 0)
    reason = "port 0 is not carried";
  if (!reason) return true;
  abx__verdict refusal = abx__gate_refusal(reason);
  abx__report_verdict(net->spec.report, out, &refusal);
  return false;
}

static bool on_dropped(abx__net *net, abx__cur body) {
  bool is_query = abx__cur_u8(&body);
  const char *reason = abx__cur_string(&body);
  if (!abx__cur_done(&body)) return false;
  abx__report_dropped(net->spec.report, is_query ? "dns" : "connect", ABX__SHOWN(reason));
  return true;
}

static void write_capture(void *user) {
  abx__net *net = user;
  abx__error error;
  if (abx__pcap_flush(net->spec.pcap, &error) < 0)
    abx__report_trouble(net->spec.report, error.text);
}

static bool on_capture(abx__net *net, abx__cur frame) {
  abx__pcap_add(net->spec.pcap, frame.at, frame.left);
  abx__defer(net->ctx, &net->write_capture, write_capture, net);
  return net->spec.pcap != NULL;
}

static bool on_nonsense(abx__net *net, abx__cur body) {
  abx__error error;
  abx__fail(&error, ABX_EGUEST, "the guest's network sent nonsense: a frame of %u bytes",
            abx__cur_u32(&body));
  if (!abx__cur_done(&body)) return false;
  net->spec.failed(net->spec.user, &error);
  return true;
}

/* While the network stops, only what belongs in its records is still heard. */
static bool on_message(void *user, abx__message message) {
  abx__net *net = user;
  switch (message.kind) {
    case ABX__NET_CONNECT:
      return net->stopping || abx__connection_request(net, message);
    case ABX__NET_ENDED:
      return abx__connection_ended(net, message) || net->stopping;
    case ABX__NET_LOOKUP:
      return net->stopping || abx__lookup_request(net, message);
    case ABX__NET_DATAGRAM:
      return abx__datagram_request(net, message);
    case ABX__NET_DROPPED:
      return on_dropped(net, message.body);
    case ABX__NET_CAPTURE:
      return on_capture(net, message.body);
    case ABX__NET_NONSENSE:
      return net->stopping || on_nonsense(net, message.body);
    case ABX__NET_PONG:
      net->answered = true;
      return message.body.left == 0;
    default:
      return false;
  }
}

static void on_link_ended(void *user, const char *fault) {
  abx__net *net = user;
  net->lost(net->lost_user, fault);
}

int abx__net_attach(abx__net *net, int link, void (*lost)(void *user, const char *fault),
                    void *user, abx__error *error) {
  static const abx__net_link_events events = {.message = on_message, .ended = on_link_ended};
  net->lost = lost;
  net->lost_user = user;
  net->link = abx__net_link_new(net->ctx, link, &events, net);
  return net->link ? 0 : abx__fail_memory(error);
}

static void detach(abx__net *net, const char *reason) {
  abx__lookups_close(net);
  abx__datagrams_close(net, reason);
  abx__connections_close(net, reason);
  abx__net_link_free(net->link);
  net->link = NULL;
}

void abx__net_detach(abx__net *net) { detach(net, "the network helper ended"); }

/* A guest acknowledges a SYN on an open connection (RFC 5961). That tells a new helper which
 * sequence number its reset needs. */
static void reset_orphans(abx__net *net) {
  abx__packet syn;
  for (size_t at = 0; at < net->orphans.len; at += sizeof syn) {
    memcpy(&syn, net->orphans.data + at, sizeof syn);
    abx__net_send_packet(net, &syn);
  }
  abx__buf_free(&net->orphans);
}

int abx__net_give_frames(abx__net *net, int frames, bool resumed, abx__error *error) {
  if (!net->link) return 0;
  int copy = fcntl(frames, F_DUPFD_CLOEXEC, 0);
  if (copy < 0) return abx__fail_errno(error, "cannot start the network");
  abx__buf_u8(abx__net_link_send(net->link, ABX__NET_FRAMES, 0),
              (net->spec.pcap ? ABX__FRAMES_CAPTURED : 0) | (resumed ? ABX__FRAMES_RESUMED : 0));
  abx__net_link_pass(net->link, copy);
  reset_orphans(net);
  return 0;
}

bool abx__net_ping(abx__net *net) {
  bool answered = net->answered;
  net->answered = false;
  if (net->link) abx__net_link_send(net->link, ABX__NET_PING, 0);
  return answered;
}

static void on_rules_changed(abx__policy_watcher *watcher) {
  abx__net *net = ABX__OWNER(watcher, abx__net, watcher);
  abx__connections_recheck(net);
  abx__datagrams_recheck(net);
}

int abx__net_new(abx_ctx *ctx, const abx__net_spec *spec, abx__net **out, abx__error *error) {
  abx__net *net = calloc(1, sizeof *net);
  if (!net) return abx__fail_memory(error);
  net->ctx = ctx;
  net->spec = *spec;
  net->dialler = (abx__dialler){spec->policy, .resolver = {ctx}};
  int rc = abx__policy_settings(spec->policy)->no_proxy
               ? 0
               : abx__upstream_proxies_load(&net->dialler.proxies, abx__policy_proxy(spec->policy),
                                            error);
  if (rc < 0) {
    abx__net_free(net);
    return rc;
  }
  net->watcher.changed = on_rules_changed;
  abx__policy_watch(spec->policy, &net->watcher);
  *out = net;
  return 0;
}

void abx__net_free(abx__net *net) {
  if (!net) return;
  net->stopping = true;
  if (net->link) abx__net_link_catch_up(net->link);
  abx__list_remove(&net->watcher.node);
  detach(net, "the box stopped");
  abx__task_cancel(&net->write_capture);
  write_capture(net);
  abx__resolver_close(&net->dialler.resolver);
  abx__upstream_proxies_free(&net->dialler.proxies);
  abx__buf_free(&net->orphans);
  free(net);
}
