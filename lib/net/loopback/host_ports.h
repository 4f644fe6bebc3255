/* Declares host ports, which answer on the guest's loopback. */
#pragma once

#include "net/report.h"
#include "wire/link.h"

typedef struct abx__host_ports abx__host_ports;

/* Keeps the guest listening on the ports that the policy maps. NULL when out of memory. */
abx__host_ports *abx__host_ports_new(abx__link *link, abx__policy *policy, abx__report *report);
/* Accepts NULL. */
void abx__host_ports_free(abx__host_ports *ports);
