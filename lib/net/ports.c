/* Listens on published ports, and passes their connections to the guest. */
#include "net/ports.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "net/descriptors.h"
#include "os/loopback_peer.h"

enum { FAMILIES = 2, RETRY_MS = 100, TRIES_FOR_A_FREE_PORT = 16 };

typedef struct listener {
  struct publication *owner;
  int fd;
  abx__watch *watch;
} listener;

typedef struct publication {
  abx__ports *ports;
  abx__node node;
  uint16_t host_port, port;
  listener listeners[FAMILIES];
  abx__timer *retry;
  abx__list visitors;
} publication;

typedef struct visitor {
  publication *owner;
  abx__node node;
  abx__bridge *bridge;
} visitor;

struct abx__ports {
  abx_ctx *ctx;
  abx__link *link;
  abx__report *report;
  bool shared;
  abx__list publications;
  size_t visitor_count;
};

static void visitor_free(visitor *self) {
  self->owner->ports->visitor_count--;
  abx__list_remove(&self->node);
  free(self);
}

static void on_visitor_ended(void *user, const abx__error *error) {
  (void)error; /* usually that nothing listens yet, which the client sees for itself */
  visitor_free(user);
}

static void admit(publication *owner, int fd) {
  abx__ports *ports = owner->ports;
  visitor *self = calloc(1, sizeof *self);
  abx__buf request = {0};
  abx__buf_u16(&request, owner->port);
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  if (!self) {
    abx__close(&fd);
  } else if (abx__bridge_open(ports->link, "port", &request, fd, on_visitor_ended, self,
                              &self->bridge, NULL) < 0) {
    free(self);
  } else {
    self->owner = owner;
    abx__list_append(&owner->visitors, &self->node);
    ports->visitor_count++;
    abx__report_inbound(ports->report, owner->host_port, owner->port);
  }
  abx__buf_free(&request);
}

static bool is_welcome(const publication *self, int fd) {
  if (self->ports->shared) return true;
  uid_t user;
  bool known = abx__peer_user(fd, &user);
  if (known && (user == geteuid() || user == 0)) return true;
  /* A client that closed without sending anything, such as a port probe, has lost no data. */
  ssize_t sent = known ? 1 : recv(fd, &(char){0}, 1, MSG_PEEK);
  if (sent == 0 || (sent < 0 && errno != EAGAIN)) return false;
  char text[160];
  snprintf(
      text, sizeof text,
      "refused a connection to port %u from %s; share_ports = true in the policy admits anyone",
      self->host_port, known ? "another user" : "a user who could not be identified");
  abx__report_trouble(self->ports->report, text);
  return false;
}

static void listen_again(void *user) {
  publication *self = user;
  for (int i = 0; i < FAMILIES; i++)
    if (self->listeners[i].watch) abx__watch_set(self->listeners[i].watch, UV_READABLE);
}

/* Without room, connections wait in the backlog. */
static void on_connection(void *user, int events) {
  (void)events;
  listener *self = user;
  while (self->owner->ports->visitor_count < ABX__MAX_PORT_CONNECTIONS &&
         abx__descriptors_to_spare(self->fd, 1)) {
    int fd = accept4(self->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0 && errno == EAGAIN) return;
    if (fd < 0) break;
    if (is_welcome(self->owner, fd))
      admit(self->owner, fd);
    else
      abx__close(&fd);
  }
  abx__watch_set(self->watch, 0);
  abx__timer_start(self->owner->retry, RETRY_MS);
}

/* Returns the socket and sets `*port`, or returns -1 with errno. */
static int listen_on(const char *loopback, uint16_t *port) {
  abx__address address;
  union {
    struct sockaddr_storage storage;
    struct sockaddr any;
    struct sockaddr_in v4; /* IPv6 has its port in the same place */
  } local;
  abx__address_parse(loopback, &address);
  socklen_t len = abx__address_to_socket(&address, *port, &local.storage);
  int fd = socket(local.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (fd < 0) return -1;
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
  if (bind(fd, &local.any, len) < 0 || listen(fd, SOMAXCONN) < 0 ||
      getsockname(fd, &local.any, &len) < 0)
    abx__close(&fd);
  else
    *port = ntohs(local.v4.sin_port);
  return fd;
}

static int open_listeners(publication *self, abx__error *error) {
  uint16_t wanted = self->host_port;
  int *v4 = &self->listeners[0].fd, *v6 = &self->listeners[1].fd;
  for (int i = 0; i < (wanted ? 1 : TRIES_FOR_A_FREE_PORT); i++) {
    self->host_port = wanted;
    if ((*v4 = listen_on("127.0.0.1", &self->host_port)) < 0) break;
    *v6 = listen_on("::1", &self->host_port);
    if (*v6 >= 0 || errno == EAFNOSUPPORT || errno == EADDRNOTAVAIL) return 0;
    abx__close(v4);
  }
  if (errno != EADDRINUSE && errno != EACCES)
    return abx__fail_errno(error, "cannot publish on port %u of the host", wanted);
  return abx__fail(error, errno == EACCES ? ABX_ESYS : ABX_EBUSY,
                   "port %u of the host %s; name another as HOST_PORT:%u, or 0:%u for any", wanted,
                   errno == EACCES ? "needs root" : "is in use", self->port, self->port);
}

static int publish(publication *self, abx__error *error) {
  abx_ctx *ctx = self->ports->ctx;
  ABX__TRY(open_listeners(self, error));
  if (!(self->retry = abx__timer_new(ctx, listen_again, self))) return abx__fail_memory(error);
  for (listener *each = self->listeners; each < self->listeners + FAMILIES; each++)
    if (each->fd >= 0 && !(each->watch = abx__watch_new(ctx, each->fd, on_connection, each)))
      return abx__fail_memory(error);
  listen_again(self);
  return 0;
}

static void withdraw(publication *self) {
  for (abx__node *node; (node = abx__list_pop(&self->visitors));) {
    abx__bridge_cancel(ABX__OWNER(node, visitor, node)->bridge);
    visitor_free(ABX__OWNER(node, visitor, node));
  }
  for (int i = 0; i < FAMILIES; i++) {
    abx__watch_free(self->listeners[i].watch);
    abx__close(&self->listeners[i].fd);
  }
  abx__timer_free(self->retry);
  abx__list_remove(&self->node);
  free(self);
}

/* A `host_port` or `port` of 0 matches any. */
static publication *find(const abx__ports *ports, uint16_t host_port, uint16_t port) {
  for (abx__node *node = ports->publications.first; node; node = node->next) {
    publication *each = ABX__OWNER(node, publication, node);
    if ((!host_port || each->host_port == host_port) && (!port || each->port == port)) return each;
  }
  return NULL;
}

int abx__ports_add(abx__ports *ports, uint16_t *host_port, uint16_t port, abx__error *error) {
  if (*host_port && find(ports, *host_port, port)) return 0;
  if (ports->publications.count >= ABX__MAX_PORTS)
    return abx__fail(error, ABX_ELIMIT, "a box can publish at most %d ports", ABX__MAX_PORTS);
  publication *self = malloc(sizeof *self);
  if (!self) return abx__fail_memory(error);
  *self = (publication){ports, .host_port = *host_port, .port = port,
                        .listeners = {{self, -1}, {self, -1}}};
  abx__list_append(&ports->publications, &self->node);
  int rc = publish(self, error);
  if (rc < 0)
    withdraw(self);
  else
    *host_port = self->host_port;
  return rc;
}

int abx__ports_remove(abx__ports *ports, uint16_t *host_port, uint16_t *port, abx__error *error) {
  publication *self = find(ports, *host_port, *port);
  if (!self && *host_port == *port) self = find(ports, *host_port, 0);
  if (!self && *host_port == *port) self = find(ports, 0, *port);
  if (!self) return abx__fail(error, ABX_ENOENT, "%u:%u is not published", *host_port, *port);
  *host_port = self->host_port;
  *port = self->port;
  withdraw(self);
  return 0;
}

json_t *abx__ports_list(const abx__ports *ports) {
  json_t *list = json_array();
  for (abx__node *node = ports ? ports->publications.first : NULL; node; node = node->next) {
    const publication *each = ABX__OWNER(node, publication, node);
    if (json_array_append_new(
            list, json_pack("{si si}", "host_port", each->host_port, "port", each->port)) < 0) {
      json_decref(list);
      return NULL;
    }
  }
  return list;
}

static bool parse_number(const char *text, size_t len, uint16_t *out) {
  if (!len || len > 5 || strspn(text, "0123456789") < len) return false;
  long number = strtol(text, NULL, 10);
  *out = (uint16_t)number;
  return number <= UINT16_MAX;
}

int abx__port_parse(const char *text, uint16_t *host_port, uint16_t *port, abx__error *error) {
  size_t first_len = strcspn(text, ":");
  const char *last = text[first_len] ? text + first_len + 1 : text;
  if (parse_number(text, first_len, host_port) && parse_number(last, strlen(last), port) && *port)
    return 0;
  return abx__fail(error, ABX_EINVAL, "\"%s\" is not a port; write PORT or HOST_PORT:PORT",
                   ABX__SHOWN(text));
}

abx__ports *abx__ports_new(abx__link *link, abx__report *report, bool shared) {
  abx__ports *ports = malloc(sizeof *ports);
  if (ports) *ports = (abx__ports){abx__link_ctx(link), link, report, shared};
  return ports;
}

void abx__ports_free(abx__ports *ports) {
  if (!ports) return;
  for (abx__node *node; (node = abx__list_pop(&ports->publications));)
    withdraw(ABX__OWNER(node, publication, node));
  free(ports);
}
