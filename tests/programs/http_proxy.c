/* usage: http_proxy POLICY_FILE AUDIT_FILE HOST:PORT[@LISTEN_PORT]...
 *
 * The HTTP proxy with no guest. It listens on 127.0.0.1 once for each destination, and treats what
 * connects there as a guest's connection to it. It prints one line of JSON with the CA, the
 * placeholders and the ports, and ends when its input does.
 *
 * As in a box, TLS and HTTP are parsed in a second, jailed process. That has no frames to read, so
 * it is sent each client's socket. */
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/fs.h"
#include "helper/helper.h"
#include "net/link.h"
#include "support/proxy_rig.h"
#include "tls/server.h"

enum { MAX_ROUTES = 32 };

typedef struct route {
  const char *host;
  uint16_t port;
  int fd;
  abx__watch *watch;
} route;

static proxy_rig rig;
static abx__net_link *to_other;

static bool start_frontend(void *frontends, abx__message message) {
  int client = abx__net_link_take(to_other), owner = abx__net_link_take(to_other);
  return message.kind == ABX__NET_ACCEPT && abx__frontend_new(frontends, client, owner, NULL, NULL);
}

static void on_parent_gone(void *user, const char *fault) {
  (void)user;
  abx__helper_exit(fault != NULL);
}

static _Noreturn void run_frontends(int link) {
  static const abx__net_link_events events = {start_frontend, NULL, on_parent_gone, true};
  abx__helper_confine(&(abx__helper_jail){.name = "agentbox-net",
                                          .memory = UINT64_C(3) << 30,
                                          .descriptors = 2 * ABX__MAX_FLOWS,
                                          .watchable = 2 * ABX__MAX_FLOWS});
  OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL);
  abx__frontends frontends = {abx__ctx_new_bare()};
  to_other = abx__net_link_new(frontends.ctx, link, &events, &frontends);
  for (;;) uv_run(frontends.ctx->loop, UV_RUN_DEFAULT);
}

/* Returns the link to it. */
static int fork_frontends(void) {
  int ends[2];
  pid_t child = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ? -1 : fork();
  if (child < 0) abort();
  close(ends[child == 0 ? 0 : 1]);
  if (child == 0) run_frontends(ends[1]);
  return ends[0];
}

static void on_child_gone(void *user, const char *fault) {
  (void)user, (void)fault;
  abort();
}

static void on_connection(void *user, int events) {
  (void)events;
  const route *way = user;
  int fd = accept4(way->fd, NULL, NULL, SOCK_CLOEXEC);
  int ends[2];
  if (fd < 0) return;
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) abort();
  abx__net_link_send(to_other, ABX__NET_ACCEPT, 0);
  abx__net_link_pass(to_other, fd);
  abx__net_link_pass(to_other, ends[0]);
  proxy_rig_accept(&rig, ends[1], way->host, way->port);
}

static void on_input(void *ended, int events) {
  (void)events;
  *(bool *)ended = true;
}

static bool open_route(route *way, char *text, json_t *ports) {
  char *colon = strchr(text, ':'), *end;
  if (!colon) return false;
  way->port = (uint16_t)strtoul(colon + 1, &end, 10);
  uint16_t listen_port = *end == '@' ? (uint16_t)strtoul(end + 1, NULL, 10) : 0;
  if ((way->fd = proxy_rig_listen(&listen_port)) < 0) return false;
  *end = 0;
  json_object_set_new(ports, text, json_integer(listen_port));
  *colon = 0;
  way->host = text;
  way->watch = abx__watch_new(rig.ctx, way->fd, on_connection, way);
  abx__watch_set(way->watch, UV_READABLE);
  return true;
}

static void announce(json_t *ports) {
  abx__buf pem = {0};
  abx__ca_write_pem(rig.ca, &pem);
  json_t *line = json_pack("{s:s,s:O,s:o,s:b}", "ca", pem.data, "placeholders", rig.placeholders,
                           "ports", ports, "tls13", abx__tls_has_13());
  json_dumpf(line, stdout, 0);
  puts("");
  fflush(stdout);
  json_decref(line);
  abx__buf_free(&pem);
}

int main(int argc, char **argv) {
  static route routes[MAX_ROUTES];
  static const abx__net_link_events events = {.ended = on_child_gone};
  int link = fork_frontends(), status = 1;
  abx_ctx *ctx;
  abx__buf source = {0};
  abx__error error = {.text = "usage: http_proxy POLICY_FILE AUDIT_FILE HOST:PORT..."};
  if (argc < 4 || argc - 3 > MAX_ROUTES || abx_ctx_new(NULL, NULL, &ctx) < 0 ||
      abx__read_file(argv[1], &source, &error) < 0 ||
      proxy_rig_open(&rig, ctx, (const char *)source.data, argv[2], &error) < 0) {
    fprintf(stderr, "%s\n", error.text);
    _exit(1);
  }
  abx__buf_free(&source);
  to_other = abx__net_link_new(ctx, link, &events, NULL);
  json_t *ports = json_object();
  for (int i = 3; i < argc; i++)
    if (!open_route(&routes[i - 3], argv[i], ports)) _exit(1);
  announce(ports);

  bool ended = false;
  abx__watch *input = abx__watch_new(ctx, STDIN_FILENO, on_input, &ended);
  abx__watch_set(input, UV_READABLE);
  while (!ended) abx_ctx_run(ctx, -1);

  abx__watch_free(input);
  for (int i = 3; i < argc; i++) abx__watch_free(routes[i - 3].watch);
  proxy_rig_close(&rig);
  abx__net_link_free(to_other);
  wait(&status);
  return abx_ctx_free(ctx) < 0 || status != 0;
}
