/* Runs the owner's end of a call to a helper. */
#include "wire/call.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"

enum { CANCEL_POLL_MS = 100 };

int abx__call_open(abx__call *call, abx__job *job, const abx__helper_spec *spec,
                   uint64_t patience_ms, abx__error *error) {
  int ends[2], fds[ABX__MAX_CHILD_FDS];
  if (spec->fd_count >= ABX__COUNT(fds))
    return abx__fail(error, ABX_ELIMIT, "too many descriptors");
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
    return abx__fail_errno(error, "cannot make a socket");
  struct timeval limit = {(time_t)(patience_ms / 1000), (suseconds_t)(patience_ms % 1000 * 1000)};
  setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  fds[0] = ends[1];
  for (size_t i = 0; i < spec->fd_count; i++) fds[i + 1] = spec->fds[i];
  abx__helper_spec with_channel = {spec->role, spec->title, fds, spec->fd_count + 1};
  *call = (abx__call){.channel.fd = ends[0], .job = job, .patience_ms = patience_ms};
  int rc = abx__helper_spawn(&with_channel, &call->helper, error);
  close(ends[1]);
  if (rc < 0) close(ends[0]);
  call->is_open = rc == 0;
  return rc;
}

/* Says how the helper ended. */
static int end(abx__call *call, const char *why, abx__error *error) {
  if (!call->is_open) return abx__fail(error, ABX_ESYS, "a helper has ended");
  call->is_open = false;
  int rc = abx__helper_reap(&call->helper, why, error);
  abx__close(&call->channel.fd);
  return rc;
}

void abx__call_close(abx__call *call) {
  end(call, NULL, NULL);
  abx__transfer_free(&call->channel);
}

int abx__call_nonsense(abx__call *call, abx__error *error) {
  return end(call, "gave an answer that makes no sense", error);
}

static int read_more(abx__call *call, abx__error *error) {
  struct pollfd input = {.fd = call->channel.fd, .events = POLLIN};
  uint8_t *room = abx__buf_reserve(&call->channel.in, ABX__FILES_PIECE);
  if (!room) return abx__fail_memory(error);
  for (uint64_t waited = 0; waited < call->patience_ms; waited += CANCEL_POLL_MS) {
    if (abx__job_cancelled(call->job)) return abx__fail(error, ABX_ECANCELED, "cancelled");
    if (poll(&input, 1, CANCEL_POLL_MS) <= 0) continue;
    ssize_t got = read(input.fd, room, ABX__FILES_PIECE);
    if (got <= 0) return end(call, NULL, error);
    abx__buf_commit(&call->channel.in, (size_t)got);
    return 0;
  }
  return end(call, "stopped answering", error);
}

/* Codes such as ABX_EAGAIN steer callers, so a helper has the choice of only a few. */
static int take_failure(abx__cur body, abx__error *error) {
  char shown[sizeof error->text];
  int code = -abx__cur_u8(&body);
  const char *text = abx__cur_string(&body);
  if (code != ABX_ELIMIT && code != ABX_ENOMEM && code != ABX_EGUEST && code != ABX_EPROTO)
    code = ABX_ESYS;
  return abx__fail(error, code, "%s", abx__escape_into(shown, sizeof shown, text, strlen(text)));
}

int abx__call_receive(abx__call *call, abx__cur *body, abx__error *error) {
  if (!call->is_open) return end(call, NULL, error);
  /* If it has hung up, what it said before that is still to be read. */
  abx__transfer_flush(&call->channel, NULL);
  if (call->channel.send_errno == ENOMEM) return abx__fail_memory(error);
  if (call->channel.send_errno == EAGAIN) return end(call, "stopped answering", error);
  int kind;
  while ((kind = abx__transfer_next(&call->channel, body, NULL)) == ABX_EAGAIN)
    ABX__TRY(read_more(call, error));
  if (kind < 0) return abx__call_nonsense(call, error);
  return kind == ABX__CALL_FAILED ? take_failure(*body, error) : kind;
}

int abx__call_receive_whole(abx__call *call, abx__buf *out, abx__error *error) {
  size_t max = out->max ? out->max : ABX__BUF_DEFAULT_MAX;
  for (;;) {
    abx__cur body = {0};
    int kind = abx__call_receive(call, &body, error);
    if (kind <= ABX__FILES_END) return kind;
    if (kind != ABX__FILES_DATA || body.left > max - out->len)
      return abx__call_nonsense(call, error);
    abx__buf_add(out, body.at, body.left);
    if (out->bad) return abx__fail_memory(error);
  }
}
