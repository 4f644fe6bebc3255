/* Presents mux streams as sockets, and runs jobs that use them. */
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/fs.h"
#include "loop/loop.h"
#include "loop/sock.h"
#include "wire/link.h"

struct abx__bridge {
  abx__stream *stream; /* NULL once the guest has closed it */
  abx__sock *sock;     /* NULL once our side has gone away */
  abx__error error;
  bool guest_ended, host_ended;
  bool awaits_verdict; /* the guest's error is wanted even when our side has closed */
  void (*ended)(void *user, const abx__error *error);
  void *user;
};

void abx__bridge_cancel(abx__bridge *bridge) {
  if (bridge->stream) abx__stream_abort(bridge->stream);
  abx__sock_free(bridge->sock);
  free(bridge);
}

static void end_bridge(abx__bridge *bridge) {
  abx__bridge ended = *bridge;
  abx__bridge_cancel(bridge);
  ended.ended(ended.user, ended.error.code ? &ended.error : NULL);
}

static bool on_message(void *user, uint8_t kind, abx__cur body) {
  abx__bridge *bridge = user;
  if (bridge->guest_ended || (kind != ABX__PIPE_DATA && kind != ABX__PIPE_END)) return false;
  bridge->guest_ended = kind == ABX__PIPE_END;
  if (!bridge->sock) return true;
  abx__sock_write(bridge->sock, body.at, body.left);
  if (bridge->guest_ended) abx__sock_shutdown(bridge->sock);
  abx__stream_pause(bridge->stream, abx__sock_backlog(bridge->sock) > 0);
  return true;
}

static void on_stream_drain(void *user) {
  abx__bridge *bridge = user;
  if (bridge->sock) abx__sock_pause(bridge->sock, false);
}

static void on_stream_closed(void *user, const abx__error *error) {
  abx__bridge *bridge = user;
  bridge->stream = NULL;
  if (error) bridge->error = *error;
  if (error || !bridge->sock || !abx__sock_backlog(bridge->sock))
    end_bridge(bridge);
  else
    abx__sock_pause(bridge->sock, false);
}

static void on_data(void *user, const uint8_t *data, size_t len) {
  abx__bridge *bridge = user;
  if (!bridge->stream) return;
  abx__stream_send(bridge->stream, ABX__PIPE_DATA, data, len);
  abx__sock_pause(bridge->sock, abx__stream_congested(bridge->stream));
}

static void on_end(void *user) {
  abx__bridge *bridge = user;
  if (bridge->stream && !bridge->host_ended)
    abx__stream_send(bridge->stream, ABX__PIPE_END, NULL, 0);
  bridge->host_ended = true;
}

static void on_sock_drain(void *user) {
  abx__bridge *bridge = user;
  if (bridge->stream)
    abx__stream_pause(bridge->stream, false);
  else
    end_bridge(bridge);
}

static void on_sock_error(void *user, int number) {
  abx__bridge *bridge = user;
  if (bridge->awaits_verdict && bridge->stream) {
    on_end(bridge);
    abx__sock_free(bridge->sock);
    bridge->sock = NULL;
    abx__stream_pause(bridge->stream, true); /* nobody reads, so it may not send for ever */
    return;
  }
  errno = number;
  if (!bridge->awaits_verdict) abx__fail_errno(&bridge->error, "the connection broke");
  end_bridge(bridge);
}

int abx__bridge_open(abx__link *link, const char *service, const abx__buf *request, int fd,
                     void (*ended)(void *user, const abx__error *error), void *user,
                     abx__bridge **out, abx__error *error) {
  static const abx__stream_events stream_events = {on_message, on_stream_drain, on_stream_closed};
  static const abx__sock_events sock_events = {on_data, on_end, on_sock_drain, on_sock_error};
  abx__bridge *bridge = malloc(sizeof *bridge);
  if (!bridge) {
    close(fd);
    return abx__fail_memory(error);
  }
  *bridge = (abx__bridge){.ended = ended, .user = user};
  bridge->sock = abx__sock_new(abx__link_ctx(link), fd, &sock_events, bridge);
  int rc = bridge->sock ? abx__stream_open(abx__link_mux(link), service, request, &stream_events,
                                           bridge, &bridge->stream, error)
                        : abx__fail_memory(error);
  if (rc < 0)
    abx__bridge_cancel(bridge);
  else if (out)
    *out = bridge;
  return rc;
}

struct abx__rpc {
  abx__rpc_spec spec;
  int fd;              /* the job's end */
  abx__bridge *bridge; /* each NULL once it has ended */
  abx__job *job;
  abx__timer *patience; /* for the guest to close the stream after the job */
  abx__error error;
};

static void conclude(abx__rpc *rpc) {
  if (rpc->bridge || rpc->job) return;
  abx__timer_free(rpc->patience);
  rpc->spec.done(rpc->spec.user, rpc->error.code ? &rpc->error : NULL);
  free(rpc);
}

static void on_bridge_ended(void *user, const abx__error *error) {
  abx__rpc *rpc = user;
  rpc->bridge = NULL;
  if (error) rpc->error = *error;
  conclude(rpc);
}

static void drop_bridge(abx__rpc *rpc) {
  if (rpc->bridge) abx__bridge_cancel(rpc->bridge);
  rpc->bridge = NULL;
}

static void on_patience_over(void *user) {
  abx__rpc *rpc = user;
  if (!rpc->error.code)
    abx__fail(&rpc->error, ABX_EGUEST, "the guest did not finish '%s' in time", rpc->spec.service);
  drop_bridge(rpc);
  conclude(rpc);
}

static int work(abx__job *job, void *user, abx__error *error) {
  abx__rpc *rpc = user;
  const abx__rpc_spec *spec = &rpc->spec;
  int rc = spec->work ? spec->work(job, rpc->fd, spec->user, error) : 0;
  abx__close(&rpc->fd);
  return rc;
}

static void report(void *user, uint32_t kind, json_t *value) {
  abx__rpc *rpc = user;
  if (rpc->spec.report) rpc->spec.report(rpc->spec.user, kind, value);
}

static void on_job_done(void *user, const abx__error *error) {
  abx__rpc *rpc = user;
  rpc->job = NULL;
  if (error && !rpc->error.code) rpc->error = *error;
  if (error || rpc->spec.ends_with_work)
    drop_bridge(rpc);
  else if (rpc->spec.idle_timeout_ms)
    abx__timer_start(rpc->patience, rpc->spec.idle_timeout_ms);
  conclude(rpc);
}

static int make_sockets(int ends[2], uint64_t timeout_ms, abx__error *error) {
  struct timeval limit = {(time_t)(timeout_ms / 1000), (suseconds_t)(timeout_ms % 1000 * 1000)};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
    return abx__fail_errno(error, "cannot make a socket");
  setsockopt(ends[1], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  setsockopt(ends[1], SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  return 0;
}

int abx__rpc_start(abx__link *link, const abx__rpc_spec *spec, abx__rpc **out, abx__error *error) {
  abx_ctx *ctx = abx__link_ctx(link);
  abx__rpc *rpc = calloc(1, sizeof *rpc);
  if (!rpc) return abx__fail_memory(error);
  int ends[2] = {-1, -1};
  rpc->spec = *spec;
  rpc->patience = abx__timer_new(ctx, on_patience_over, rpc);
  int rc =
      rpc->patience ? make_sockets(ends, spec->idle_timeout_ms, error) : abx__fail_memory(error);
  rpc->fd = ends[1];
  if (rc == 0)
    rc = abx__bridge_open(link, spec->service, spec->request, ends[0], on_bridge_ended, rpc,
                          &rpc->bridge, error);
  if (rc == 0)
    rc = abx__job_start(ctx, &(abx__job_spec){work, on_job_done, report, rpc}, &rpc->job, error);
  if (rc < 0) {
    drop_bridge(rpc);
    abx__close(&rpc->fd);
    abx__timer_free(rpc->patience);
    free(rpc);
    return rc;
  }
  rpc->bridge->awaits_verdict = true;
  if (out) *out = rpc;
  return 0;
}

void abx__rpc_cancel(abx__rpc *rpc) {
  if (!rpc->error.code) abx__fail(&rpc->error, ABX_ECANCELED, "cancelled");
  abx__job_cancel(rpc->job);
  drop_bridge(rpc);
  if (!rpc->job) abx__timer_start(rpc->patience, 0);
}
