/* Joins each of the guest's TCP flows to the socket that the owner sends for it. libslirp uses the
 * socket of a raw connection itself. For one of an HTTP rule, a frontend stands between them. */
#include <stdlib.h>
#include <sys/socket.h>

#include "core/fs.h"
#include "helper/net/gate.h"
#include "os/helper_jail.h"

typedef struct abx__gate_connection {
  abx__gate *gate;
  uint32_t id;
  abx__flow *flow; /* NULL once the owner has been told that it has ended */
  abx__frontend *frontend;
  /* A copy, so that the owner hears of a reset from us, and does not first see the socket end. */
  int socket;
  bool is_http;
} connection;

static void end_flow(connection *self, bool reset) {
  if (!self->flow) return;
  abx__flow_free(self->flow);
  self->flow = NULL;
  abx__buf_u8(abx__net_link_send(self->gate->link, ABX__NET_ENDED, self->id), reset);
}

static void reset(connection *self) {
  end_flow(self, true);
  abx__frontend_free(self->frontend);
  self->frontend = NULL;
}

static void on_flow_ended(void *owner, bool was_reset) {
  connection *self = owner;
  if (was_reset) {
    reset(self);
    return;
  }
  if (!self->is_http) shutdown(self->socket, SHUT_WR);
  end_flow(self, false);
}

static void on_frontend_closed(void *user, bool was_cut) {
  connection *self = user;
  self->frontend = NULL;
  if (was_cut) end_flow(self, true);
}

void abx__gate_request(void *user, abx__flow *flow, const abx__packet *syn) {
  abx__gate *gate = user;
  uint32_t id = 0;
  while (id < gate->max_flows && gate->by_id[id]) id++;
  connection *self = flow && id < gate->max_flows ? malloc(sizeof *self) : NULL;
  abx__buf *out = abx__net_link_send(gate->link, ABX__NET_CONNECT, self ? id : ABX__MAX_FLOWS);
  abx__buf_u32(out, syn->destination);
  abx__buf_u16(out, syn->destination_port);
  abx__buf_u16(out, syn->source_port);
  if (self) {
    *self = (connection){.gate = gate, .id = id, .flow = flow, .socket = -1};
    gate->by_id[id] = self;
    abx__flow_own(flow, on_flow_ended, self);
  } else if (flow) {
    abx__flow_free(flow);
  }
}

/* Takes `owner`. Returns the socket for libslirp, or -1. */
static int start_frontend(connection *self, int owner) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0) {
    abx__close(&owner);
    return -1;
  }
  self->frontend =
      abx__frontend_new(&self->gate->frontends, ends[1], owner, on_frontend_closed, self);
  if (!self->frontend) abx__close(&ends[0]);
  return ends[0];
}

static void accept_flow(connection *self, bool is_http) {
  self->is_http = is_http;
  int fd = abx__net_link_take(self->gate->link);
  self->socket = abx__helper_copy(fd);
  if (!self->flow || self->socket < 0) abx__close(&fd);
  if (fd >= 0 && is_http) fd = start_frontend(self, fd);
  if (fd >= 0)
    abx__flow_accept(self->flow, fd);
  else
    reset(self);
}

static void pass_reset(connection *self, bool is_all) {
  if (self->flow) abx__flow_reset_at_end(self->flow);
  if (is_all) shutdown(self->socket, SHUT_RD);
}

static void close_connection(connection *self, bool unreachable) {
  if (unreachable && self->flow) abx__flow_tell_unreachable(self->flow);
  reset(self);
  abx__close(&self->socket);
  self->gate->by_id[self->id] = NULL;
  free(self);
}

bool abx__gate_obey(abx__gate *gate, abx__message message) {
  connection *self = message.id < ABX__MAX_FLOWS ? gate->by_id[message.id] : NULL;
  bool flag = abx__cur_u8(&message.body);
  if (!self || !abx__cur_done(&message.body)) return false;
  if (message.kind == ABX__NET_ACCEPT)
    accept_flow(self, flag);
  else if (message.kind == ABX__NET_RESET)
    pass_reset(self, flag);
  else if (message.kind == ABX__NET_CLOSE)
    close_connection(self, flag);
  else
    return false;
  return true;
}

void abx__gate_close_all(abx__gate *gate) {
  for (size_t id = 0; id < ABX__MAX_FLOWS; id++)
    if (gate->by_id[id]) close_connection(gate->by_id[id], false);
}
