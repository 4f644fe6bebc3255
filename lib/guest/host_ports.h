/* Declares what the guest's other services need to know of host ports. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether the agent listens on this port for the host. */
bool guest_is_host_port(uint16_t port);
