/* Sets up the HTTP proxy for tests that have no guest. */
#include "support/proxy_rig.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"
#include "loop/loop.h"
#include "tls/roots.h"

typedef struct flow {
  proxy_rig *rig;
  uint16_t to_port;
} flow;

typedef struct dialling {
  abx__task task;
  uint16_t port;
  abx__http_dial_done done;
  void *user;
} dialling;

static struct sockaddr_in loopback(uint16_t port) {
  return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
}

/* Accepted sockets inherit the option. */
static int new_socket(void) {
  int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
  if (fd >= 0) setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return fd;
}

int proxy_rig_listen(uint16_t *port) {
  struct sockaddr_in address = loopback(*port);
  socklen_t len = sizeof address;
  int fd = new_socket();
  if (fd < 0 || bind(fd, (struct sockaddr *)&address, len) < 0 || listen(fd, SOMAXCONN) < 0 ||
      getsockname(fd, (struct sockaddr *)&address, &len) < 0)
    abx__close(&fd);
  *port = ntohs(address.sin_port);
  return fd;
}

static void connect_now(void *user) {
  dialling *attempt = user;
  struct sockaddr_in address = loopback(attempt->port);
  abx__http_dialled result = {.fd = new_socket(), .error = "the connection was refused"};
  if (result.fd >= 0 && connect(result.fd, (struct sockaddr *)&address, sizeof address) < 0)
    abx__close(&result.fd);
  attempt->done(attempt->user, &result);
  free(attempt);
}

static void *dial(void *user, bool plain, abx__http_dial_done done, void *done_user) {
  (void)plain;
  const flow *owner = user;
  dialling *attempt = malloc(sizeof *attempt);
  if (!attempt) return NULL;
  *attempt = (dialling){.port = owner->to_port, .done = done, .user = done_user};
  abx__defer(owner->rig->ctx, &attempt->task, connect_now, attempt);
  return attempt;
}

static void cancel_dial(void *user, void *attempt) {
  (void)user;
  abx__task_cancel(&((dialling *)attempt)->task);
  free(attempt);
}

static void closed(void *user, uint64_t sent, uint64_t received, const char *reason) {
  const flow *owner = user;
  abx__audit_write(owner->rig->audit, "connect",
                   json_pack("{s:I,s:I,s:o}", "sent", (json_int_t)sent, "received",
                             (json_int_t)received, "reason", abx__json_text(reason)));
  free(user);
}

int proxy_rig_frontend(proxy_rig *rig, int fd) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ||
      !abx__frontend_new(&rig->frontends, fd, ends[0], NULL, NULL))
    abort();
  return ends[1];
}

abx__http_conn *proxy_rig_accept(proxy_rig *rig, int fd, const char *host, uint16_t port) {
  static const abx__http_events events = {dial, cancel_dial, NULL, closed};
  abx__judgement judgement = {.question = {.hook = ABX__ON_CONNECT, .port = port}};
  bool is_address = abx__address_parse(host, &judgement.question.address);
  if (!is_address) judgement.question.host = host;
  flow *made = malloc(sizeof *made);
  if (!made || !abx__judge(rig->policy, &judgement) || !judgement.verdict.allowed) abort();
  *made = (flow){rig, judgement.verdict.to_port};
  abx__http_target target = {host, is_address, port, judgement.verdict.handling == ABX__INSPECT};
  abx__http_conn *conn = abx__http_accept(rig->http, fd, &target, &events, made);
  if (!conn) abort();
  return conn;
}

static int load_policy(proxy_rig *rig, const char *source, abx__error *error) {
  abx_config *config = NULL;
  int rc = abx_config_new(&config);
  if (rc == 0) rc = abx_config_add_lua(config, "test", source, strlen(source));
  if (rc == 0)
    rc = abx__policy_load(rig->ctx, NULL, abx__config_document(config), &rig->policy, error);
  abx_config_free(config);
  return rc;
}

static void on_refreshed(void *user, const abx__error *error) {
  (void)error;
  abx__http_wake(((proxy_rig *)user)->http);
}

static int load_secrets(proxy_rig *rig, abx__error *error) {
  const abx__settings *settings = abx__policy_settings(rig->policy);
  rig->placeholders = json_object();
  for (size_t i = 0; i < settings->secrets.count; i++) {
    char made[ABX__PLACEHOLDER_SIZE];
    ABX__TRY(abx__placeholder_make(made, error));
    json_object_set_new(rig->placeholders, settings->secrets.items[i].name, json_string(made));
  }
  ABX__TRY(abx__secrets_new(rig->ctx, settings, rig->placeholders, &rig->secrets, error));
  rig->secrets->refreshed = on_refreshed;
  rig->secrets->user = rig;
  return abx__secrets_load(rig->secrets, NULL, error);
}

int proxy_rig_open(proxy_rig *rig, abx_ctx *ctx, const char *source, const char *audit_path,
                   abx__error *error) {
  *rig = (proxy_rig){.ctx = ctx, .ca = abx__ca_new(), .frontends = {ctx}};
  ABX__TRY(load_policy(rig, source, error));
  ABX__TRY(load_secrets(rig, error));
  if (audit_path)
    ABX__TRY(abx__audit_open(audit_path, NULL, "rig", NULL, NULL, &rig->audit, error));
  abx__strings paths = abx__policy_settings(rig->policy)->ca;
  abx__buf roots = {0};
  int rc = 0;
  for (size_t i = 0; i < paths.count && rc == 0; i++)
    rc = abx__roots_read_file(paths.items[i], &roots, error);
  rig->http = abx__http_new(&(abx__http_spec){ctx, rig->policy, rig->audit, rig->ca, rig->secrets,
                                              (const char *)roots.data, NULL});
  abx__buf_free(&roots);
  return rig->http && rig->ca ? rc : abx__fail_memory(error);
}

void proxy_rig_close(proxy_rig *rig) {
  abx__http_free(rig->http);
  abx__frontends_close(&rig->frontends);
  abx__secrets_free(rig->secrets);
  abx__ca_free(rig->ca);
  if (rig->audit) abx__audit_close(rig->audit);
  abx__policy_free(rig->policy);
  json_decref(rig->placeholders);
}
