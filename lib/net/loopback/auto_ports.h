/* Declares `-p auto`, which publishes each port that the guest says it listens on. */
#pragma once

#include "net/ports.h"

typedef struct abx__auto_ports abx__auto_ports;

/* Its pointers are borrowed. */
typedef struct abx__auto_ports_spec {
  abx__link *link;
  abx__policy *policy;
  abx__ports *ports;
  abx__report *report;
  void (*changed)(void *user, bool published, uint16_t host_port, uint16_t port);
  void *user;
} abx__auto_ports_spec;

int abx__auto_ports_start(const abx__auto_ports_spec *spec, abx__auto_ports **out,
                          abx__error *error);
/* The ports stay published. Accepts NULL. */
void abx__auto_ports_free(abx__auto_ports *ports);
