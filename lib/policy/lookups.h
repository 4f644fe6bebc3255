/* Declares which names the host may look up for a guest. */
#pragma once

#include "policy/policy.h"

/* Whether an allow rule already lets the guest have the host look this name up, by connecting. */
bool abx__policy_would_resolve(const abx__policy *policy, const char *name);
