/* Publishes the ports that the guest says it listens on. The guest may lie, so their number is
 * capped, and it never gets a port that one of its own rules dials. */
#include "net/loopback/auto_ports.h"

#include <stdlib.h>

#include "policy/host_ports.h"
#include "wire/loopback.h"

enum { FIRST_UNPRIVILEGED = 1024, MAX_TRIES = 1024 };

struct abx__auto_ports {
  abx__auto_ports_spec spec;
  abx__stream *stream;
  /* A port stays published while its server restarts, until its place is needed. */
  abx__port_setting known[ABX__MAX_LISTENERS]; /* `host_port` is 0 unless it was published here */
  size_t tries;
};

static bool lists(abx__cur list, uint16_t port) {
  while (list.left)
    if (abx__cur_u16(&list) == port) return true;
  return false;
}

static bool is_known(const abx__auto_ports *self, uint16_t port) {
  for (size_t i = 0; i < ABX__COUNT(self->known); i++)
    if (self->known[i].port == port) return true;
  return false;
}

static bool is_published(const abx__ports *ports, uint16_t port) {
  json_t *list = abx__ports_list(ports);
  bool found = false;
  for (size_t i = 0; i < json_array_size(list); i++)
    found |= abx__json_int(json_array_get(list, i), "port", 0) == port;
  json_decref(list);
  return found;
}

static abx__port_setting *make_room(abx__auto_ports *self, abx__cur listening) {
  for (size_t i = 0; i < ABX__COUNT(self->known); i++) {
    abx__port_setting *place = &self->known[(self->tries + i) % ABX__COUNT(self->known)];
    if (place->port && lists(listening, place->port)) continue;
    if (place->host_port &&
        abx__ports_remove(self->spec.ports, &place->host_port, &place->port, NULL) == 0)
      self->spec.changed(self->spec.user, false, place->host_port, place->port);
    return place;
  }
  return NULL;
}

static void publish(abx__auto_ports *self, abx__port_setting *place) {
  const abx__auto_ports_spec *spec = &self->spec;
  abx__error error;
  uint16_t port = place->port, host_port = port;
  if (port < FIRST_UNPRIVILEGED || abx__policy_dials_port(spec->policy, port) ||
      abx__ports_add(spec->ports, &host_port, port, &error) < 0) {
    host_port = 0;
    if (abx__ports_add(spec->ports, &host_port, port, &error) < 0) {
      abx__report_trouble(spec->report, error.text);
      return;
    }
    if (abx__policy_dials_port(spec->policy, host_port)) {
      abx__ports_remove(spec->ports, &host_port, &port, NULL);
      return;
    }
  }
  place->host_port = host_port;
  spec->changed(spec->user, true, host_port, port);
}

static bool on_listeners(void *user, uint8_t kind, abx__cur body) {
  abx__auto_ports *self = user;
  if (kind != ABX__PIPE_DATA || body.left % 2 || body.left / 2 > ABX__MAX_LISTENERS) return false;
  for (abx__cur rest = body; rest.left && self->tries < MAX_TRIES;) {
    uint16_t port = abx__cur_u16(&rest);
    abx__port_setting *place = port && !is_known(self, port) ? make_room(self, body) : NULL;
    if (!place) continue;
    *place = (abx__port_setting){.port = port};
    if (!is_published(self->spec.ports, port)) publish(self, place);
    if (++self->tries == MAX_TRIES)
      abx__report_trouble(self->spec.report,
                          "the box has listened on 1,024 ports, so no more "
                          "are published unasked; use agentbox port");
  }
  return true;
}

static void on_closed(void *user, const abx__error *error) {
  (void)error;
  ((abx__auto_ports *)user)->stream = NULL;
}

int abx__auto_ports_start(const abx__auto_ports_spec *spec, abx__auto_ports **out,
                          abx__error *error) {
  static const abx__stream_events events = {on_listeners, NULL, on_closed};
  abx__auto_ports *self = *out = calloc(1, sizeof *self);
  if (!self) return abx__fail_memory(error);
  self->spec = *spec;
  return abx__stream_open(abx__link_mux(spec->link), "listeners", NULL, &events, self,
                          &self->stream, error);
}

void abx__auto_ports_free(abx__auto_ports *self) {
  if (self && self->stream) abx__stream_abort(self->stream);
  free(self);
}
