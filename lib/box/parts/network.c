/* Sets up a box's network and published ports. */
#include <stdlib.h>

#include "box/parts/parts.h"
#include "box/parts/proxy.h"
#include "box/snapshot/resume.h"
#include "box/summary.h"
#include "core/fs.h"
#include "net/loopback/auto_ports.h"
#include "net/loopback/host_ports.h"
#include "net/ports.h"
#include "net/supervisor.h"
#include "wire/network.h"

struct abx__network_state {
  json_t *kept_ports; /* those of the VM that a restore has replaced */
  abx__pcap *pcap;    /* one capture covers every start by this process */
  abx__names *names;
  abx__report *report;
  abx__net *net;
  abx__net_supervisor *supervisor;
  abx__ports *ports;
  abx__auto_ports *auto_ports;
  abx__host_ports *host_ports;
};

static int open_part(abx_box *box, abx__error *error) {
  box->network = calloc(1, sizeof *box->network);
  return box->network ? 0 : abx__fail_memory(error);
}

static int plan_resolver(abx__plan *plan, abx__error *error) {
  abx__address gateway = abx__address_v4(ABX__GATEWAY_ADDRESS);
  /* An answer may wait for the user, so the resolver is as patient as it can be made. */
  json_t *content = json_sprintf("nameserver %s\noptions timeout:30 attempts:4\n",
                                 abx__address_text(&gateway, (char[ABX__ADDRESS_TEXT_SIZE]){0}));
  json_t *file =
      json_pack("{ss so si}", "path", "/etc/resolv.conf", "content", content, "mode", 0644);
  return json_array_append_new(plan->files, file) < 0 ? abx__fail_memory(error) : 0;
}

static int prepare(abx_box *box, abx__job *job, abx__error *error) {
  (void)job;
  struct abx__network_state *part = box->network;
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/names", box->folder));
  ABX__TRY(abx__names_open(path, &part->names, error));
  const char *pcap = box->options.pcap;
  if (pcap && !part->pcap) ABX__TRY(abx__pcap_open(pcap, &part->pcap, error));
  return plan_resolver(&box->plan, error);
}

static void on_notice(void *user, const char *topic, const char *text) {
  abx__box_notice(user, topic, "%s", text);
}

static void on_failed(void *user, const abx__error *error) { abx__box_fail(user, error); }

static void on_helper_ended(void *user, const char *text) {
  abx_box *box = user;
  abx__audit_write(box->audit, "box",
                   json_pack("{ss so}", "event", "helper", "error", abx__json_text(text)));
  abx__box_notice(box, "network", "%s", text);
}

static void log_port(abx_box *box, bool published, uint16_t host_port, uint16_t port) {
  abx__audit_write(box->audit, "box",
                   json_pack("{ss si si}", "event", published ? "publish" : "unpublish",
                             "host_port", host_port, "port", port));
}

static void announce_port(abx_box *box, uint16_t host_port, uint16_t port) {
  abx__box_notice(box, "port", "port %u of the box is at localhost:%u", port, host_port);
}

static void on_auto_port(void *user, bool published, uint16_t host_port, uint16_t port) {
  abx_box *box = user;
  log_port(box, published, host_port, port);
  abx__summary_save_ports(box->folder, abx__ports_list(box->network->ports));
  if (published) announce_port(box, host_port, port);
}

static int publish_automatically(abx_box *box, abx__error *error) {
  struct abx__network_state *part = box->network;
  abx__auto_ports_spec spec = {box->link,    box->policy,  part->ports,
                               part->report, on_auto_port, box};
  return abx__auto_ports_start(&spec, &part->auto_ports, error);
}

static int publish(abx_box *box, uint16_t host_port, uint16_t port, abx__error *error) {
  bool any = host_port == 0;
  ABX__TRY(abx__ports_add(box->network->ports, &host_port, port, error));
  log_port(box, true, host_port, port);
  if (any) announce_port(box, host_port, port);
  return 0;
}

static int publish_setting(abx_box *box, abx__port_setting setting, abx__error *error) {
  int rc = publish(box, setting.host_port, setting.port, error);
  /* Its source has the host's port, as a rule. */
  if (rc < 0 && json_object_get(box->record, "forked_from"))
    rc = publish(box, 0, setting.port, error);
  return rc;
}

static int publish_settings(abx_box *box, abx__error *error) {
  const json_t *kept = box->network->kept_ports;
  for (size_t i = 0; i < json_array_size(kept); i++) {
    const json_t *each = json_array_get(kept, i);
    abx__port_setting setting = {(uint16_t)abx__json_int(each, "host_port", 0),
                                 (uint16_t)abx__json_int(each, "port", 0)};
    ABX__TRY(publish_setting(box, setting, error));
  }
  for (size_t i = 0; i < box->settings.ports.count; i++) {
    abx__port_setting setting = box->settings.ports.items[i];
    bool is_auto = setting.port == 0;
    if (is_auto && !box->network->auto_ports) ABX__TRY(publish_automatically(box, error));
    if (!is_auto && !kept) ABX__TRY(publish_setting(box, setting, error));
  }
  return 0;
}

/* The start does not wait for this: the guest answers it before any later request. */
static void on_guest_configured(void *user, const abx__error *error) {
  if (error) abx__box_fail(user, error);
}

static int start(abx_box *box, abx__error *error) {
  static const abx__stream_events events = {abx__stream_refuse, NULL, on_guest_configured};
  struct abx__network_state *part = box->network;
  part->report = abx__report_new(box->ctx, box->audit, box->name, on_notice, box);
  part->ports = abx__ports_new(box->link, part->report, box->settings.share_ports);
  if (!part->report || !part->ports) return abx__fail_memory(error);
  abx__net_spec spec = {.policy = box->policy,
                        .http = abx__box_http(box),
                        .names = part->names,
                        .report = part->report,
                        .pcap = part->pcap,
                        .failed = on_failed,
                        .user = box};
  ABX__TRY(abx__net_new(box->ctx, &spec, &part->net, error));
  int frames = box->frames;
  box->frames = -1;
  ABX__TRY(abx__net_supervise(box->ctx, part->net, frames, on_helper_ended, box, &part->supervisor,
                              error));
  ABX__TRY(publish_settings(box, error));
  abx__summary_save_ports(box->folder, abx__ports_list(part->ports));
  part->host_ports = abx__host_ports_new(box->link, box->policy, part->report);
  if (!part->host_ports) return abx__fail_memory(error);
  abx__stream *stream;
  return abx__stream_open(abx__link_mux(box->link), "network", NULL, &events, box, &stream, error);
}

static void attach(abx_box *box) {
  abx__error error;
  abx__box_step_done(box, start(box, &error) < 0 ? &error : NULL);
}

void abx__box_reconnect_network(abx_box *box, int frames) {
  abx__error error;
  if (abx__net_reconnect(box->network->supervisor, frames, &error) < 0) abx__box_fail(box, &error);
}

static void detach(abx_box *box) {
  struct abx__network_state *part = box->network;
  if (!part) return;
  json_decref(part->kept_ports);
  json_t *kept_ports = abx__box_restarts(box) ? abx__ports_list(part->ports) : NULL;
  abx__host_ports_free(part->host_ports);
  abx__auto_ports_free(part->auto_ports);
  abx__ports_free(part->ports);
  abx__net_free(part->net);
  abx__net_supervisor_free(part->supervisor);
  abx__report_free(part->report);
  abx__names_free(part->names);
  *part = (struct abx__network_state){.kept_ports = kept_ports, .pcap = part->pcap};
}

static void close_part(abx_box *box) {
  if (!box->network) return;
  json_decref(box->network->kept_ports);
  abx__pcap_close(box->network->pcap);
  free(box->network);
  box->network = NULL;
}

static int change_ports(abx_box *box, const char *add, const char *remove, abx__error *error) {
  uint16_t host_port, port;
  if (add && remove) return abx__fail(error, ABX_EINVAL, "give either add or remove, not both");
  ABX__TRY(abx__port_parse(add ? add : remove, &host_port, &port, error));
  if (box->state != ABX__BOX_RUNNING || !box->network || !box->network->ports)
    return abx__fail(error, ABX_EBUSY, "%s is not running; start it with: agentbox start %s",
                     box->name, box->name);
  if (add) return publish(box, host_port, port, error);
  ABX__TRY(abx__ports_remove(box->network->ports, &host_port, &port, error));
  log_port(box, false, host_port, port);
  return 0;
}

static void run_ports(abx_op *op) {
  abx_box *box = op->box;
  const char *add = abx__json_string(op->options, "add");
  const char *remove = abx__json_string(op->options, "remove");
  abx__error error;
  if ((add || remove) && change_ports(box, add, remove, &error) < 0) {
    abx__op_conclude(op, &error);
    return;
  }
  json_t *ports = abx__ports_list(box->network ? box->network->ports : NULL);
  if (add || remove) abx__summary_save_ports(box->folder, json_incref(ports));
  abx__op_finish(op, ports);
}

const abx__method abx__network_methods[] = {
    {"ports", "add:string remove:string", ABX__NEEDS_PARTS, run_ports},
    {0},
};

const abx__part abx__network_part = {.open = open_part,
                                     .close = close_part,
                                     .purposes = ABX__FOR_COMMANDS,
                                     .prepare = prepare,
                                     .attach = attach,
                                     .detach = detach};
