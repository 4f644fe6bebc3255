/* Declares the check of a message to an MCP server, and the filter of its answers. No I/O. */
#pragma once

#include "policy/body/body.h"

/* Checks a message against `check->limits`, which are each {tools, ask}, and fills in `tool` and
 * `question`. `headers` are those of its request. */
int abx__mcp_check(abx__body_check *check, const abx__headers *headers, json_t *message,
                   abx__error *error);
/* Whether the result of this method tells what the server offers. */
bool abx__mcp_is_listing(const char *method);
/* Takes out of a listing's response all that `limits` would refuse. */
void abx__mcp_hide(const json_t *limits, json_t *response);
