/* Speaks HTTP/1.1 with a server, one exchange at a time. The connection is used again only when
 * both messages ended where they said that they would. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "http/conn.h"
#include "http/message/h1.h"

typedef struct server {
  abx__h1_parser parser;
  abx__exchange *exchange;
  uint64_t unsent; /* of a body with a length */
  bool chunked, request_done;
  bool is_last; /* we have asked the server to close after it */
  bool heard, has_head, upgraded, closes;
} server;

static bool start(abx__upstream *upstream) {
  return (upstream->side_state = calloc(1, sizeof(server)));
}

static void release(abx__upstream *upstream) { free(upstream->side_state); }

static bool has_room(const abx__upstream *upstream) {
  const abx__channel *channel = &upstream->channel;
  return upstream->active == 0 && !(upstream->was_used && (channel->ended || channel->in.len > 0));
}

static void abandon(abx__upstream *upstream, abx__exchange *exchange) {
  (void)exchange;
  ((server *)upstream->side_state)->exchange = NULL;
  abx__upstream_close(upstream, ABX__LOST, "it is not needed");
}

static bool expects_content(const char *method) {
  return !strcmp(method, "POST") || !strcmp(method, "PUT") || !strcmp(method, "PATCH");
}

static void send_request(abx__upstream *upstream, abx__exchange *exchange) {
  server *self = upstream->side_state;
  const abx__head *request = &exchange->request;
  int64_t length = abx__exchange_upload_length(exchange);
  /* Many servers leave the body of a GET unread, and would take it for the next request. */
  *self = (server){.exchange = exchange,
                   .is_last = length != 0 && !expects_content(request->method),
                   .chunked = length == ABX__UNKNOWN_LENGTH,
                   .unsent = length > 0 ? (uint64_t)length : 0,
                   .request_done = length == 0};

  abx__buf *out = &upstream->channel.out;
  char room[ABX__HOST_SIZE + 6];
  const char *authority = abx__exchange_authority(exchange, room);
  abx__buf_printf(out, "%s ", request->method);
  if (upstream->via_proxy) abx__buf_printf(out, "http://%s", authority);
  if (!upstream->via_proxy || exchange->target.data[0] == '/')
    abx__buf_add(out, exchange->target.data, exchange->target.len);
  abx__buf_printf(out, " HTTP/1.1\r\nHost: %s\r\n", authority);
  abx__h1_write_fields(out, exchange->fields);
  if (upstream->proxy_authorization) {
    abx__buf_printf(out, "Proxy-Authorization: %s\r\n", upstream->proxy_authorization);
    abx__exchange_hide_password(exchange, upstream->proxy_authorization);
  }
  if (request->websocket)
    abx__buf_text(out, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
  else if (self->is_last)
    abx__buf_text(out, "Connection: close\r\n");
  else if (request->takes_trailers)
    abx__buf_text(out, "Connection: TE\r\nTE: trailers\r\n");
  if (self->chunked)
    abx__buf_text(out, "Transfer-Encoding: chunked\r\n");
  else if (length > 0 || request->length == 0 || expects_content(request->method))
    abx__buf_printf(out, "Content-Length: %" PRId64 "\r\n", length);
  abx__buf_text(out, "\r\n");
}

static void write_body(abx__upstream *upstream, server *self) {
  abx__exchange *exchange = self->exchange;
  abx__pipe *upload = &exchange->upload;
  abx__channel *channel = &upstream->channel;
  if ((self->request_done && !exchange->tunnel) || abx__channel_full(channel)) return;
  size_t max = 2 * (size_t)ABX__WINDOW;
  bool counted = !self->chunked && !exchange->tunnel;
  if (counted && self->unsent < max) max = (size_t)self->unsent;
  size_t len = abx__h1_write_body(&channel->out, upload, max, self->chunked);
  if (len > 0) {
    exchange->upload_started = true;
    abx__conn_again(upstream->conn);
  }
  bool is_all = upload->ended && upload->data.len == 0;
  if (counted) {
    self->request_done = (self->unsent -= len) == 0;
  } else if (is_all && exchange->tunnel) {
    abx__channel_shut(channel, true);
  } else if (is_all) {
    abx__h1_write_last_chunk(&channel->out, &upload->trailers);
    self->request_done = true;
  }
}

static void close_malformed(abx__upstream *upstream, const server *self) {
  char why[160];
  snprintf(why, sizeof why, "its response is malformed: %s", self->parser.why);
  abx__upstream_close(upstream, ABX__LOST, why);
}

static void read_head(abx__upstream *upstream, server *self) {
  abx__exchange *exchange = self->exchange;
  abx__head *response = &exchange->response;
  abx__channel *channel = &upstream->channel;
  self->heard |= channel->in.len > 0;
  int rc = abx__h1_read_head(&self->parser, ABX__H1_RESPONSE, &channel->in, response);
  if (rc < 0) {
    close_malformed(upstream, self);
  } else if (rc == 0 && channel->ended) {
    abx__upstream_close(
        upstream, upstream->was_used && !self->heard ? ABX__LOST_STALE : ABX__LOST,
        channel->failure ? channel->failure : "it closed the connection without a response");
  } else if (rc > 0) {
    self->upgraded = response->status == 101;
    self->has_head = self->upgraded || response->status >= 200;
    self->closes = response->closes || self->is_last;
    if (!abx__response_is_bodiless(exchange->request.method, response->status))
      abx__h1_expect_body(&self->parser, response);
    else if (self->upgraded)
      abx__h1_expect_body(&self->parser, &(abx__head){.length = ABX__UNKNOWN_LENGTH});
    abx__exchange_respond(exchange);
  }
}

static void read_body(abx__upstream *upstream, server *self) {
  abx__pipe *download = &self->exchange->download;
  abx__channel *channel = &upstream->channel;
  if (download->ended || download->data.len >= ABX__WINDOW) return;
  size_t unread = channel->in.len;
  /* A reset does not end a body that only the close would have ended. */
  bool closed = channel->ended && (!channel->failure || self->upgraded);
  if (abx__h1_read_body(&self->parser, &channel->in, closed, download) < 0)
    close_malformed(upstream, self);
  else if (channel->ended && !download->ended)
    abx__upstream_close(upstream, ABX__LOST, channel->failure);
  if (channel->in.len < unread || download->ended) abx__conn_again(upstream->conn);
}

static void end_exchange(abx__upstream *upstream, server *self) {
  const abx__channel *channel = &upstream->channel;
  bool is_sent = self->request_done && abx__channel_backlog(channel) == 0;
  if (!is_sent && !channel->ended) return;
  abx__upstream_release(self->exchange);
  self->exchange = NULL;
  upstream->was_used = true;
  if (self->closes || !is_sent) abx__upstream_close(upstream, ABX__LOST, "it is not needed");
}

static void pump(abx__upstream *upstream) {
  server *self = upstream->side_state;
  const abx__channel *channel = &upstream->channel;
  if (self->exchange) write_body(upstream, self);
  abx__channel_flush(&upstream->channel);
  if (self->exchange && !self->has_head) read_head(upstream, self);
  if (upstream->state != ABX__UPSTREAM_READY) return;
  if (self->exchange && self->has_head) read_body(upstream, self);
  if (upstream->state != ABX__UPSTREAM_READY) return;
  if (self->exchange && self->exchange->download.ended) end_exchange(upstream, self);
  if (!self->exchange && (channel->ended || channel->in.len > 0))
    abx__upstream_close(upstream, ABX__LOST, "it is not needed");
}

const abx__upstream_side abx__upstream_h1 = {start, has_room, send_request, pump, abandon, release};
