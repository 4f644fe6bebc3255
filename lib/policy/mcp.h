/* Declares a policy's MCP servers. Each becomes an allow rule whose `body` limits it to its tools.
 * One that the host runs has the address http://NAME.mcp.internal/mcp. */
#pragma once

#include "policy/load/values.h"
#include "policy/policy.h"

/* Checks the key `mcp`. */
abx__reader abx__read_mcp_servers;
/* Adds the rules, once the layers are merged. -1 when out of memory. */
int abx__policy_settle_mcp(abx__policy *policy);

/* The limits on a request if it is for an MCP server, for the caller to release; or NULL. */
json_t *abx__policy_mcp_limits(const abx__policy *policy, const abx__question *request);
/* The server that those limits are for, as {command, cwd, env}, if the host runs it. */
const json_t *abx__policy_mcp_command(const abx__policy *policy, const json_t *limits);
