/* Connects to the destination of an allowed connection. We dial the very addresses that the guard
 * saw: a second lookup would let a name's owner swap them after the check. */
#include "net/dial/dial.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/fs.h"
#include "net/descriptors.h"
#include "net/dial/happy_eyeballs.h"

enum { MAX_PARENT_REPLY = 16 * 1024 };

struct abx__dial {
  abx__dialler *dialler;
  const abx__question *question;
  const abx__verdict *verdict;
  abx__dial_done done;
  void *user;

  /* The next hop. */
  char host[ABX__HOST_SIZE];
  uint16_t port;
  const abx__upstream_proxy *proxy;
  bool plain, guarded;

  abx__task task;
  abx__timer *deadline;
  abx__resolution resolution;
  abx__happy_eyeballs *eyeballs;
  abx__address address;
  int fd;
  abx__watch *watch;
  abx__buf reply;
};

const char *abx__question_host(const abx__question *question,
                               char scratch[ABX__ADDRESS_TEXT_SIZE]) {
  return question->host ? question->host : abx__address_text(&question->address, scratch);
}

void abx__dial_cancel(abx__dial *dial) {
  if (!dial) return;
  abx__task_cancel(&dial->task);
  abx__timer_free(dial->deadline);
  abx__resolve_cancel(&dial->resolution);
  abx__happy_eyeballs_free(dial->eyeballs);
  abx__watch_free(dial->watch);
  abx__close(&dial->fd);
  abx__buf_free(&dial->reply);
  free(dial);
}

static void conclude(abx__dial *dial, abx__dialled result) {
  abx__dial_done done = dial->done;
  void *user = dial->user;
  abx__dial_cancel(dial);
  done(user, &result);
}

static void deny(abx__dial *dial, const abx__verdict *refusal) {
  conclude(dial,
           (abx__dialled){ABX__DIAL_DENIED, -1, .error = refusal->reason, .refusal = refusal});
}

static void fail(abx__dial *dial, abx__dial_outcome outcome, const char *cause) {
  char text[640];
  if (dial->proxy)
    snprintf(text, sizeof text, "the upstream proxy in %s failed: %s", dial->proxy->origin, cause);
  else if (dial->question->protocol == ABX__ICMP)
    snprintf(text, sizeof text, "cannot ping %s: %s", dial->host, cause);
  else
    snprintf(text, sizeof text, "cannot reach %s:%u: %s", dial->host, dial->port, cause);
  conclude(dial, (abx__dialled){outcome, -1, .error = text});
}

static void fail_with_errno(abx__dial *dial, int number) {
  char text[128];
  if (number == EMFILE)
    fail(dial, ABX__DIAL_MISCONFIGURED, ABX__NO_DESCRIPTORS);
  else if (number == EACCES && dial->question->protocol == ABX__ICMP)
    fail(dial, ABX__DIAL_MISCONFIGURED,
         "the host's sysctl net.ipv4.ping_group_range does not include your group");
  else
    fail(dial,
         dial->proxy              ? ABX__DIAL_MISCONFIGURED
         : number == ECONNREFUSED ? ABX__DIAL_REFUSED
                                  : ABX__DIAL_UNREACHABLE,
         strerror_r(number, text, sizeof text));
}

static void succeed(abx__dial *dial, bool was_reset) {
  abx__address address = dial->address;
  abx__verdict refusal;
  /* A rule may have changed while we waited. */
  if (abx__policy_revoked(dial->dialler->policy, dial->question, dial->guarded ? &address : NULL,
                          &refusal)) {
    deny(dial, &refusal);
    return;
  }
  abx__dialled result = {ABX__DIAL_CONNECTED,      dial->fd,
                         .was_reset = was_reset,   .address = &address,
                         .guarded = dial->guarded, .proxy = dial->plain ? dial->proxy : NULL};
  dial->fd = -1;
  conclude(dial, result);
}

static void on_tunnel_status(abx__dial *dial, int status) {
  char cause[ABX__HOST_SIZE + 64];
  snprintf(cause, sizeof cause, "it answered CONNECT %s:%u with status %d",
           ABX__HOST_OF(dial->question), dial->question->port, status);
  if (status / 100 == 2)
    succeed(dial, false);
  else if (status == 407)
    fail(dial, ABX__DIAL_MISCONFIGURED,
         dial->proxy->authorization ? "it refused the user name or password (407)"
                                    : "it wants a password (407); use http://USER:PASSWORD@HOST");
  else if (status == 0)
    fail(dial, ABX__DIAL_MISCONFIGURED, "its reply is not HTTP");
  else
    fail(dial, status >= 500 ? ABX__DIAL_REFUSED : ABX__DIAL_MISCONFIGURED, cause);
}

/* Peeks, since what follows the head is already the server's. */
static void on_tunnel_readable(void *user, int events) {
  (void)events;
  abx__dial *dial = user;
  uint8_t chunk[1024];
  ssize_t len = recv(dial->fd, chunk, sizeof chunk, MSG_PEEK);
  if (len < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (len <= 0) {
    fail(dial, ABX__DIAL_MISCONFIGURED, "it closed the connection without a reply");
    return;
  }
  size_t before = dial->reply.len;
  int status;
  abx__buf_add(&dial->reply, chunk, (size_t)len);
  size_t head = abx__upstream_proxy_reply(dial->reply.data, dial->reply.len, &status);
  if (dial->reply.bad || recv(dial->fd, chunk, head ? head - before : (size_t)len, 0) < 0)
    on_tunnel_status(dial, 0);
  else if (head)
    on_tunnel_status(dial, status);
}

/* The request is far smaller than a fresh socket's buffer, so it goes in one write. */
static void ask_for_tunnel(abx__dial *dial) {
  abx__buf request = {0};
  abx__upstream_proxy_request(&request, dial->proxy, ABX__HOST_OF(dial->question),
                              dial->question->port);
  dial->watch = abx__watch_new(dial->dialler->resolver.ctx, dial->fd, on_tunnel_readable, dial);
  errno = ENOMEM;
  bool sent = dial->watch && !request.bad &&
              send(dial->fd, request.data, request.len, MSG_NOSIGNAL) == (ssize_t)request.len;
  int number = errno;
  abx__buf_free(&request);
  if (sent)
    abx__watch_set(dial->watch, UV_READABLE);
  else
    fail_with_errno(dial, number);
}

static void on_attempts_done(void *user, int fd, const abx__address *address, int number) {
  abx__dial *dial = user;
  abx__happy_eyeballs_free(dial->eyeballs);
  dial->eyeballs = NULL;
  if (fd < 0) {
    fail_with_errno(dial, number);
    return;
  }
  dial->fd = fd;
  dial->address = *address;
  if (dial->proxy && !dial->plain)
    ask_for_tunnel(dial);
  else
    succeed(dial, number != 0);
}

/* Datagrams have no handshake, so only one address can be tried. IPv4 goes first, as that is what
 * the guest believes it is using. */
static void open_datagrams(abx__dial *dial, const abx__address *addresses, size_t count) {
  int number = 0;
  for (size_t i = 0; i < 2 * count && dial->fd < 0; i++) {
    dial->address = addresses[i % count];
    bool v4 = abx__address_is_v4(&dial->address);
    if (v4 != (i < count)) continue;
    int ping = v4 ? IPPROTO_ICMP : IPPROTO_ICMPV6;
    dial->fd = abx__socket_to(&dial->address, dial->port, SOCK_DGRAM,
                              dial->question->protocol == ABX__ICMP ? ping : 0);
    if (!number) number = errno;
  }
  if (dial->fd < 0)
    fail_with_errno(dial, number);
  else
    succeed(dial, false);
}

static void connect_to(abx__dial *dial, const abx__address *addresses, size_t count) {
  abx__address passed[ABX__MAX_ADDRESSES];
  size_t passed_count = 0;
  abx__verdict refusal = {0};
  for (size_t i = 0; i < count; i++)
    if (!dial->guarded || abx__policy_check_address(dial->dialler->policy, dial->question,
                                                    dial->verdict, &addresses[i], &refusal))
      passed[passed_count++] = addresses[i];
  if (!passed_count) {
    deny(dial, &refusal);
  } else if (dial->question->protocol != ABX__TCP) {
    open_datagrams(dial, passed, passed_count);
  } else {
    dial->eyeballs = abx__happy_eyeballs_start(dial->dialler->resolver.ctx, passed, passed_count,
                                               dial->port, on_attempts_done, dial);
    if (!dial->eyeballs) fail_with_errno(dial, ENOMEM);
  }
}

static void on_resolved(abx__resolution *resolution, const abx__address *addresses, size_t count,
                        const char *error) {
  abx__dial *dial = ABX__OWNER(resolution, abx__dial, resolution);
  if (count)
    connect_to(dial, addresses, count);
  else
    fail(dial, dial->proxy ? ABX__DIAL_MISCONFIGURED : ABX__DIAL_UNREACHABLE, error);
}

static void begin(void *user) {
  abx__dial *dial = user;
  abx__address address;
  abx__error error;
  if (dial->proxy && dial->proxy->unusable)
    fail(dial, ABX__DIAL_MISCONFIGURED, "it is not of the form http://[USER:PASSWORD@]HOST[:PORT]");
  else if (abx__address_parse(dial->host, &address))
    connect_to(dial, &address, 1);
  else if (abx__resolve(&dial->dialler->resolver, dial->host, &dial->resolution, &error) < 0)
    fail(dial, ABX__DIAL_UNREACHABLE, error.text);
}

static void on_deadline(void *user) { fail_with_errno(user, ETIMEDOUT); }

static void choose_next_hop(abx__dial *dial) {
  const abx__verdict *verdict = dial->verdict;
  const char *host = ABX__HOST_OF(dial->question);
  dial->port = dial->question->port;
  /* A proxy would take localhost for its own machine, which is often this one. */
  if (!verdict->to_host && dial->question->protocol == ABX__TCP && strcmp(host, "localhost") != 0)
    dial->proxy = abx__upstream_proxy_for(&dial->dialler->proxies, host, dial->port, dial->plain);
  if (verdict->to_host) {
    host = verdict->to_host;
    if (verdict->to_port) dial->port = verdict->to_port;
  } else if (dial->proxy) {
    host = dial->proxy->host;
    dial->port = dial->proxy->port;
  } else {
    dial->guarded = true;
  }
  snprintf(dial->host, sizeof dial->host, "%s", host);
}

abx__dial *abx__dial_start(abx__dialler *dialler, const abx__judgement *judgement, bool plain,
                           abx__dial_done done, void *user) {
  abx__dial *dial = malloc(sizeof *dial);
  if (!dial) return NULL;
  *dial = (abx__dial){dialler,
                      &judgement->question,
                      &judgement->verdict,
                      done,
                      user,
                      .plain = plain,
                      .resolution = {on_resolved},
                      .fd = -1,
                      .reply = {.max = MAX_PARENT_REPLY}};
  dial->deadline = abx__timer_new(dialler->resolver.ctx, on_deadline, dial);
  if (!dial->deadline) {
    free(dial);
    return NULL;
  }
  choose_next_hop(dial);
  abx__timer_start(dial->deadline, ABX__DIAL_TIMEOUT_MS);
  abx__defer(dialler->resolver.ctx, &dial->task, begin, dial);
  return dial;
}
