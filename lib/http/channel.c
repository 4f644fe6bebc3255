/* Moves bytes between a socket and its two buffers, through TLS if there is any. */
#include "http/channel.h"

#include <errno.h>

/* A peer that never reads must not make us queue TLS alerts without end. Bodies stop far below. */
enum { MAX_BACKLOG = 1 << 20 };

static void on_data(void *user, const uint8_t *data, size_t len) {
  abx__channel *channel = user;
  channel->bytes_in += len;
  if (!channel->ended) abx__buf_add(channel->tls ? &channel->from_peer : &channel->in, data, len);
  channel->wake(channel->user);
}

static void on_end(void *user) {
  abx__channel *channel = user;
  channel->peer_ended = true;
  channel->wake(channel->user);
}

static void on_drain(void *user) {
  abx__channel *channel = user;
  channel->wake(channel->user);
}

static void on_error(void *user, int number) {
  abx__channel *channel = user;
  if (!channel->failure)
    channel->failure =
        number == ECONNRESET || number == EPIPE ? "the connection was reset" : strerror(number);
  on_end(channel);
}

bool abx__channel_open(abx__channel *channel, abx_ctx *ctx, int fd, void (*wake)(void *user),
                       void *user) {
  static const abx__sock_events events = {on_data, on_end, on_drain, on_error};
  channel->wake = wake;
  channel->user = user;
  channel->ready = true;
  channel->sock = abx__sock_new(ctx, fd, &events, channel);
  return channel->sock != NULL;
}

void abx__channel_secure(abx__channel *channel, abx__tls *tls) {
  channel->tls = tls;
  channel->ready = channel->ended = false;
  channel->from_peer = channel->in;
  channel->in = (abx__buf){0};
}

static void break_off(abx__channel *channel, const char *why) {
  if (!channel->failure) channel->failure = why;
  channel->ended = true;
}

static void send_buffer(abx__channel *channel, abx__buf *buffer) {
  if (buffer->bad) {
    break_off(channel, "out of memory");
    return;
  }
  if (buffer->len == 0) return;
  abx__sock_write(channel->sock, buffer->data, buffer->len);
  channel->bytes_out += buffer->len;
  abx__buf_clear(buffer);
}

static void decrypt(abx__channel *channel) {
  abx__tls_state state = abx__tls_read(channel->tls, &channel->from_peer, &channel->to_peer,
                                       &channel->in, ABX__WINDOW);
  send_buffer(channel, &channel->to_peer);
  if (state == ABX__TLS_OPEN || state == ABX__TLS_CLOSED) channel->ready = true;
  if (state == ABX__TLS_FAILED) channel->failure = abx__tls_failure(channel->tls);
  channel->ended |= state == ABX__TLS_CLOSED || state == ABX__TLS_FAILED ||
                    (channel->peer_ended && channel->in.len < ABX__WINDOW);
}

void abx__channel_fill(abx__channel *channel) {
  if (!channel->tls)
    channel->ended |= channel->peer_ended;
  else if (!channel->ended)
    decrypt(channel);
  if (channel->in.bad || channel->from_peer.bad) break_off(channel, "out of memory");
  bool paused = !channel->ended && (channel->in.len >= ABX__WINDOW + channel->read_ahead ||
                                    abx__sock_backlog(channel->sock) > MAX_BACKLOG);
  if (paused != channel->paused) abx__sock_pause(channel->sock, channel->paused = paused);
}

void abx__channel_flush(abx__channel *channel) {
  if (channel->out.len == 0 && !channel->out.bad) return;
  if (channel->shut || channel->failure) {
    abx__buf_clear(&channel->out);
  } else if (!channel->tls || channel->out.bad) {
    send_buffer(channel, &channel->out);
  } else {
    abx__tls_write(channel->tls, channel->out.data, channel->out.len, &channel->to_peer);
    abx__buf_clear(&channel->out);
    send_buffer(channel, &channel->to_peer);
  }
}

size_t abx__channel_backlog(const abx__channel *channel) {
  return channel->out.len + abx__sock_backlog(channel->sock);
}

bool abx__channel_full(const abx__channel *channel) {
  return abx__channel_backlog(channel) >= ABX__WINDOW;
}

void abx__channel_shut(abx__channel *channel, bool orderly) {
  if (channel->shut) return;
  abx__channel_flush(channel);
  if (channel->tls && orderly) {
    abx__tls_write_close(channel->tls, &channel->to_peer);
    send_buffer(channel, &channel->to_peer);
  }
  abx__sock_shutdown(channel->sock);
  channel->shut = true;
}

bool abx__channel_relay(abx__channel *from, abx__channel *to) {
  bool copies = from->in.len > 0 && !abx__channel_full(to);
  if (copies) {
    abx__buf_add(&to->out, from->in.data, from->in.len);
    abx__buf_consume(&from->in, from->in.len);
    abx__channel_flush(to);
  }
  if (from->ended && from->in.len == 0) abx__channel_shut(to, true);
  return copies;
}

void abx__channel_discard(abx__channel *channel) {
  do {
    abx__buf_consume(&channel->in, channel->in.len);
    abx__channel_fill(channel);
  } while (channel->in.len > 0);
}

void abx__channel_rest(abx__channel *channel) {
  abx__buf *buffers[] = {&channel->in, &channel->out, &channel->from_peer, &channel->to_peer};
  for (size_t i = 0; i < ABX__COUNT(buffers); i++)
    if (buffers[i]->len == 0 && !buffers[i]->bad) abx__buf_free(buffers[i]);
}

void abx__channel_free(abx__channel *channel) {
  abx__sock_free(channel->sock);
  abx__tls_free(channel->tls);
  abx__buf_free(&channel->in);
  abx__buf_free(&channel->out);
  abx__buf_free(&channel->from_peer);
  abx__buf_free(&channel->to_peer);
  *channel = (abx__channel){0};
}
