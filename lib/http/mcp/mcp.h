/* Declares the part of an exchange that is for an MCP server. The policy has checked its message.
 * Here the answer is filtered, and a server on stdio takes the place of an upstream. */
#pragma once

#include "http/conn.h"

enum { ABX__MAX_MCP_ANSWER = 16 << 20 };

typedef struct abx__mcp_call {
  abx__exchange *exchange;
  json_t *limits;
  json_t *message;      /* the guest's, or NULL; once claimed, its id, method and tool */
  abx__node node;       /* among those that a process has yet to answer */
  json_int_t id;        /* by which that process knows it */
  abx__buf text, event; /* of an HTTP server's listing */
  size_t scanned;
} abx__mcp_call;

/* Once a request has its verdict. True if it has been answered, or will be, from here. */
bool abx__mcp_claim(abx__exchange *exchange);
/* Once a response has its head. True until the body is fit for the guest. */
bool abx__mcp_holds_response(abx__exchange *exchange);
/* The tool that it calls, or NULL. */
const char *abx__mcp_tool(const abx__exchange *exchange);
void abx__mcp_forget(abx__exchange *exchange);

/* A server's message, or NULL. */
json_t *abx__mcp_parse(const void *text, size_t len);
bool abx__mcp_is_response(const json_t *message);
/* Filters `response`, which may be NULL for no body, and gives it to the guest. */
void abx__mcp_answer(abx__mcp_call *call, int status, json_t *response, const char *session);
/* Answers with an error that the agent shows. */
void abx__mcp_fail(abx__mcp_call *call, const char *why);

/* `server` is from abx__policy_mcp_command(). */
void abx__mcp_stdio_send(abx__mcp_call *call, const json_t *server);
/* The guest no longer waits for the answer. */
void abx__mcp_stdio_cancel(abx__mcp_call *call);
/* Ends the box's servers. */
void abx__mcp_stdio_close(abx__http *http);
