/* Runs MCP servers on the host, and carries the guest's messages to their stdin. Each session has a
 * process of its own, and the clients that keep no session share one. A server gets only messages
 * that were written anew from what the policy checked. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "core/fs.h"
#include "core/text.h"
#include "http/mcp/mcp.h"
#include "loop/child.h"
#include "loop/environment.h"
#include "loop/sock.h"

enum { MAX_SESSIONS = 8, MAX_PROCESSES = 2 * MAX_SESSIONS, MAX_BACKLOG = 8 << 20 }; /* a server's */

/* It is freed when its child has exited. */
typedef struct process {
  abx__node node; /* the least recently used is first */
  const json_t *server;
  char session[33]; /* empty for the shared one */
  abx__child *child;
  abx__sock *sock; /* NULL once it is being ended */
  abx__buf line;
  abx__list calls;
  json_int_t last_id;
} process;

/* Takes `message`. */
static void send_message(process *self, json_t *message) {
  char *text = message && self->sock ? json_dumps(message, JSON_COMPACT) : NULL;
  if (text) {
    abx__sock_write(self->sock, text, strlen(text));
    abx__sock_write(self->sock, "\n", 1);
  }
  free(text);
  json_decref(message);
}

static void fail_calls(process *self, const char *why) {
  for (abx__node *node; (node = abx__list_pop(&self->calls));) {
    abx__mcp_call *call = ABX__OWNER(node, abx__mcp_call, node);
    if (call->exchange->stage == ABX__FOR_MCP) abx__mcp_fail(call, why);
    abx__conn_pump_soon(call->exchange->conn);
  }
}

static void end(process *self) {
  abx__sock_free(self->sock);
  self->sock = NULL;
  if (self->child) abx__child_kill(self->child);
}

static void answer_request(process *self, const json_t *request) {
  json_t *id = json_object_get(request, "id");
  if (strcmp(abx__json_string_or_empty(request, "method"), "ping") == 0)
    send_message(self, json_pack("{ss sO s{}}", "jsonrpc", "2.0", "id", id, "result"));
  else
    send_message(self, json_pack("{ss sO s{si ss}}", "jsonrpc", "2.0", "id", id, "error", "code",
                                 -32601, "message", "the client takes no requests"));
}

static void deliver(process *self, json_t *response) {
  double id = json_number_value(json_object_get(response, "id"));
  for (abx__node *node = self->calls.first; node; node = node->next) {
    abx__mcp_call *call = ABX__OWNER(node, abx__mcp_call, node);
    if ((double)call->id != id) continue;
    abx__list_remove(node);
    if (call->exchange->stage != ABX__FOR_MCP) return; /* a new deny rule has answered it */
    abx__mcp_answer(call, 200, response, *self->session ? self->session : NULL);
    abx__conn_pump_soon(call->exchange->conn);
    return;
  }
}

/* Notifications, and lines that are no message, are dropped. */
static void on_line(process *self) {
  json_t *message = abx__mcp_parse(self->line.data, self->line.len);
  if (abx__mcp_is_response(message))
    deliver(self, message);
  else if (json_object_get(message, "id"))
    answer_request(self, message);
  json_decref(message);
  abx__buf_free(&self->line);
}

static void on_data(void *user, const uint8_t *data, size_t len) {
  process *self = user;
  while (len && self->sock) {
    const uint8_t *newline = memchr(data, '\n', len);
    size_t part = newline ? (size_t)(newline + 1 - data) : len;
    self->line.max = ABX__MAX_MCP_ANSWER;
    abx__buf_add(&self->line, data, part);
    data += part;
    len -= part;
    if (self->line.bad) {
      fail_calls(self, "the MCP server wrote a message of over 16 MiB, and was ended");
      end(self);
    } else if (newline) {
      on_line(self);
    }
  }
}

/* It may be about to exit, and its own status says more than that of a kill. */
static void on_end(void *user) { abx__sock_shutdown(((process *)user)->sock); }

static void on_error(void *user, int number) {
  (void)number;
  end(user);
}

/* What it wrote to stderr is not kept, since a credential may be in it. */
static void on_exited(void *user, int status) {
  process *self = user;
  uint8_t rest[4096];
  self->child = NULL;
  if (self->sock) shutdown(abx__sock_fd(self->sock), SHUT_RD);
  for (ssize_t count;
       self->sock && (count = recv(abx__sock_fd(self->sock), rest, sizeof rest, MSG_DONTWAIT)) > 0;)
    on_data(self, rest, (size_t)count);
  char why[128];
  snprintf(why, sizeof why,
           "the MCP server ended with status %d; run its command on the host to see why", status);
  fail_calls(self, why);
  end(self);
  abx__list_remove(&self->node);
  abx__buf_free(&self->line);
  free(self);
}

/* The host's variables, less those that `own` sets, and then `own`. */
static json_t *variables_for(json_t *own, const abx__variables *host) {
  json_t *all = json_array(), *value;
  const char *name;
  for (const char **each = host->list; *each; each++) {
    char *key = strndup(*each, strcspn(*each, "="));
    if (key && !json_object_get(own, key)) json_array_append_new(all, json_string_nocheck(*each));
    free(key);
  }
  json_object_foreach(own, name, value) {
    json_array_append_new(all, json_sprintf("%s=%s", name, json_string_value(value)));
  }
  return all;
}

/* For free(). */
static const char **words_of(const json_t *list) {
  const char **words = calloc(json_array_size(list) + 1, sizeof *words);
  for (size_t i = 0; words && i < json_array_size(list); i++)
    words[i] = json_string_value(json_array_get(list, i));
  return words;
}

/* It does not start in the project, where the box may have put files for it to load. */
static int spawn(abx_ctx *ctx, process *self, int stdio, abx__error *error) {
  abx__variables host;
  int rc = abx__host_variables(&host, false, error);
  json_t *variables = rc == 0 ? variables_for(json_object_get(self->server, "env"), &host) : NULL;
  const char **env = words_of(variables);
  const char **argv = words_of(json_object_get(self->server, "command"));
  if (rc == 0 && (!variables || !env || !argv)) rc = abx__fail_memory(error);
  const int fds[] = {stdio, stdio};
  abx__child_spec spec = {argv, env, abx__json_string(self->server, "cwd"), fds, ABX__COUNT(fds)};
  if (rc == 0) rc = abx__child_start(ctx, &spec, on_exited, self, &self->child, error);
  free((void *)argv);
  free((void *)env);
  json_decref(variables);
  abx__variables_free(&host);
  return rc;
}

static int make_room(abx__http *http, const json_t *server, abx__error *error) {
  size_t count = 0, running = 0;
  process *oldest = NULL;
  for (abx__node *node = http->mcp_processes.first; node; node = node->next) {
    process *each = ABX__OWNER(node, process, node);
    if (each->server != server) continue;
    count++;
    running += each->sock != NULL;
    if (!oldest && each->sock && !each->calls.first) oldest = each;
  }
  if (count >= MAX_PROCESSES || (running >= MAX_SESSIONS && !oldest))
    return abx__fail(error, ABX_ELIMIT, "the MCP server has too many sessions at work");
  if (running >= MAX_SESSIONS) end(oldest);
  return 0;
}

static process *start(abx__http *http, const json_t *server, bool has_session, abx__error *error) {
  static const abx__sock_events events = {on_data, on_end, NULL, on_error};
  uint8_t random[16];
  int ends[2];
  if (make_room(http, server, error) < 0 || abx__random(random, sizeof random, error) < 0)
    return NULL;
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
    abx__fail_errno(error, "cannot start the MCP server");
    return NULL;
  }
  process *self = calloc(1, sizeof *self);
  if (self) {
    self->server = server;
    self->sock = abx__sock_new(http->spec.ctx, ends[0], &events, self);
    if (has_session) abx__hex(self->session, random, sizeof random);
  } else {
    abx__close(&ends[0]);
  }
  int rc =
      self && self->sock ? spawn(http->spec.ctx, self, ends[1], error) : abx__fail_memory(error);
  abx__close(&ends[1]);
  if (rc == 0) return self;
  if (self) abx__sock_free(self->sock);
  free(self);
  return NULL;
}

static process *find(const abx__http *http, const json_t *server, const char *session) {
  for (abx__node *node = http->mcp_processes.first; node; node = node->next) {
    process *each = ABX__OWNER(node, process, node);
    if (each->server == server && each->sock && strcmp(each->session, session) == 0) return each;
  }
  return NULL;
}

void abx__mcp_stdio_cancel(abx__mcp_call *call) {
  if (!call->node.list) return;
  process *self = ABX__OWNER(call->node.list, process, calls);
  abx__list_remove(&call->node);
  send_message(self, json_pack("{ss ss s{sI}}", "jsonrpc", "2.0", "method",
                               "notifications/cancelled", "params", "requestId", call->id));
}

/* The ids of clients that share a process may be alike, so those cancel by hanging up. */
static void cancel_by_id(process *self, const json_t *id) {
  for (abx__node *node = self->calls.first; node && *self->session; node = node->next) {
    abx__mcp_call *call = ABX__OWNER(node, abx__mcp_call, node);
    if (!json_equal(json_object_get(call->message, "id"), id)) continue;
    abx__mcp_stdio_cancel(call);
    if (call->exchange->stage == ABX__FOR_MCP) abx__mcp_fail(call, "the call was cancelled");
    abx__conn_pump_soon(call->exchange->conn);
    return;
  }
}

static void pass_on(process *self, abx__mcp_call *call, const char *method) {
  json_t *message = json_deep_copy(call->message), *parameters = json_object_get(message, "params");
  bool is_request = json_object_get(message, "id");
  /* No request of the server's reaches the guest, so it can do none of what it may claim. */
  if (strcmp(method, "initialize") == 0)
    json_object_set_new(parameters, "capabilities", json_object());
  if (is_request) {
    json_object_set_new(message, "id", json_integer(call->id = ++self->last_id));
    abx__list_append(&self->calls, &call->node);
  }
  if (!is_request && strcmp(method, "notifications/cancelled") == 0)
    cancel_by_id(self, json_object_get(parameters, "requestId"));
  else
    send_message(self, json_incref(message));
  if (!is_request) abx__mcp_answer(call, 202, NULL, NULL);
  json_decref(message);
}

void abx__mcp_stdio_send(abx__mcp_call *call, const json_t *server) {
  abx__http *http = call->exchange->conn->http;
  const abx__head *request = &call->exchange->request;
  const char *session = abx__headers_get(&request->fields, "mcp-session-id");
  const char *method = abx__json_string(call->message, "method");
  bool begins = method && strcmp(method, "initialize") == 0;
  process *self = begins ? NULL : find(http, server, session ? session : "");
  abx__error error;
  if (session && !begins && !self) {
    abx__mcp_answer(call, 404, NULL, NULL); /* on which a client starts a new session */
  } else if (session && self && strcmp(request->method, "DELETE") == 0) {
    end(self);
    abx__mcp_answer(call, 200, NULL, NULL);
  } else if (!method || strcmp(request->method, "POST") != 0) {
    abx__mcp_answer(call, strcmp(request->method, "POST") == 0 ? 400 : 405, NULL, NULL);
  } else if (!self && !(self = start(http, server, begins, &error))) {
    abx__mcp_fail(call, error.text);
  } else if (abx__sock_backlog(self->sock) > MAX_BACKLOG) {
    abx__mcp_fail(call, "the MCP server does not read its input");
  } else {
    abx__list_remove(&self->node);
    abx__list_append(&http->mcp_processes, &self->node);
    pass_on(self, call, method);
  }
}

void abx__mcp_stdio_close(abx__http *http) {
  for (abx__node *node; (node = abx__list_pop(&http->mcp_processes));)
    end(ABX__OWNER(node, process, node));
}
