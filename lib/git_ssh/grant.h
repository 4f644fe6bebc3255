/* Decides a guest's ssh request by the policy. */
#pragma once

#include "git_ssh/request.h"
#include "policy/policy.h"

/* The remote to run ssh for, or NULL with the reason in `verdict`. For a push, the limits of each
 * entry that names that remote are appended to `limits`. */
const abx__ssh_remote *abx__ssh_grant(const abx__policy *policy, const abx__ssh_request *request,
                                      json_t *limits, abx__verdict *verdict);
/* Whether a deny rule covers the request's host and port; if so, `verdict` says which. */
bool abx__ssh_is_denied(const abx__policy *policy, const abx__ssh_request *request,
                        abx__verdict *verdict);
/* Whether a rule lets the guest's own ssh connect there. */
bool abx__ssh_is_open(const abx__policy *policy, const abx__ssh_request *request);
