/* Tells the guest which ports of its loopback lead to the host. That grants nothing: each
 * connection is still judged. */
#include "net/loopback/host_ports.h"

#include <stdlib.h>

#include "policy/host_ports.h"
#include "wire/loopback.h"

struct abx__host_ports {
  abx__link *link;
  abx__policy *policy;
  abx__report *report;
  abx__policy_watcher watcher;
  abx__list requests;
};

typedef struct request {
  abx__node node;
  abx__report *report;
  abx__stream *stream;
} request;

static void on_answered(void *user, const abx__error *error) {
  request *self = user;
  if (error && error->code == ABX_EBUSY) abx__report_trouble(self->report, error->text);
  abx__list_remove(&self->node);
  free(self);
}

/* An empty list is sent too, since a resumed guest may listen for an earlier policy. */
static void tell_guest(abx__policy_watcher *watcher) {
  static const abx__stream_events events = {abx__stream_refuse, NULL, on_answered};
  abx__host_ports *self = ABX__OWNER(watcher, abx__host_ports, watcher);
  abx__buf ports = {0};
  if (!abx__policy_host_ports(self->policy, ABX__MAX_HOST_PORTS, &ports))
    abx__report_trouble(self->report,
                        "only 256 ports of localhost can lead to the host; name those you need");
  request *asked = calloc(1, sizeof *asked);
  if (asked && abx__stream_open(abx__link_mux(self->link), "host_ports", &ports, &events, asked,
                                &asked->stream, NULL) == 0) {
    asked->report = self->report;
    abx__list_append(&self->requests, &asked->node);
  } else {
    free(asked);
  }
  abx__buf_free(&ports);
}

abx__host_ports *abx__host_ports_new(abx__link *link, abx__policy *policy, abx__report *report) {
  abx__host_ports *self = malloc(sizeof *self);
  if (!self) return NULL;
  *self = (abx__host_ports){link, policy, report, .watcher = {.changed = tell_guest}};
  abx__policy_watch(policy, &self->watcher);
  tell_guest(&self->watcher);
  return self;
}

void abx__host_ports_free(abx__host_ports *self) {
  if (!self) return;
  for (abx__node *node; (node = abx__list_pop(&self->requests));) {
    abx__stream_abort(ABX__OWNER(node, request, node)->stream);
    free(ABX__OWNER(node, request, node));
  }
  abx__list_remove(&self->watcher.node);
  free(self);
}
