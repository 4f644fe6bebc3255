/* Declares what a policy's rules say about the ports of the host's loopback. */
#pragma once

#include "policy/policy.h"

/* Appends, each as a u16, up to `max` of the TCP ports that a rule for localhost has a `to` for.
 * False if there are more. */
bool abx__policy_host_ports(const abx__policy *policy, size_t max, abx__buf *out);
/* Whether some rule's `to` dials this port, on any machine. */
bool abx__policy_dials_port(const abx__policy *policy, uint16_t port);
