/* Declares published ports, which are listeners on the host's loopback whose connections go to the
 * guest agent, which connects from inside. So a server on the guest's own loopback is reached
 * too. */
#pragma once

#include "net/report.h"
#include "wire/link.h"

enum { ABX__MAX_PORTS = 256, ABX__MAX_PORT_CONNECTIONS = 1024 };

typedef struct abx__ports abx__ports;

/* Unless they are `shared`, only this user and root can connect. */
abx__ports *abx__ports_new(abx__link *link, abx__report *report, bool shared);
/* Accepts NULL. */
void abx__ports_free(abx__ports *ports);
/* A `host_port` of 0 becomes a free one. Publishing the same pair again is no error. */
int abx__ports_add(abx__ports *ports, uint16_t *host_port, uint16_t port, abx__error *error);
/* Closes its connections too. One number alone may be either end; both are set to what it was. */
int abx__ports_remove(abx__ports *ports, uint16_t *host_port, uint16_t *port, abx__error *error);
/* [{host_port, port}], for the caller to release. Accepts NULL. */
json_t *abx__ports_list(const abx__ports *ports);

/* "[HOST_PORT:]PORT". Without a host port, both are the same. */
int abx__port_parse(const char *text, uint16_t *host_port, uint16_t *port, abx__error *error);
