/* Defines how the guest's loopback is joined to the host's.
 *
 * The request of the service "host_ports" is a list of ports, each a u16. The guest listens on just
 * those, and passes each connection on to the same port of ABX__LOCALHOST_ADDRESS. The service
 * "listeners" sends such a list, of the ports that the guest's programs listen on, whenever it
 * changes. */
#pragma once

#define ABX__LOCALHOST_ADDRESS 0xc6120005u /* 198.18.0.5, which stands for the name localhost */

enum { ABX__MAX_HOST_PORTS = 256, ABX__MAX_LISTENERS = 128 };
