/* Declares the HTTP/2 code that the guest's side and the server's side share. nghttp2 checks frames
 * and messages, and does no I/O.
 *
 * A stream's window opens only as its bytes are passed on. The connection's opens at once, so that
 * a stalled stream does not stall the others. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "http/channel.h"

enum { ABX__H2_MAX_STREAMS = 100 };

typedef struct abx__h2_handlers {
  nghttp2_on_begin_headers_callback begin_headers; /* may be NULL */
  nghttp2_on_header_callback header;
  nghttp2_on_frame_recv_callback frame;
  nghttp2_on_data_chunk_recv_callback data;
  nghttp2_on_stream_close_callback stream_close;
  nghttp2_on_frame_send_callback frame_sent; /* may be NULL */
} abx__h2_handlers;

/* NULL when out of memory. */
nghttp2_session *abx__h2_new(bool is_server, const abx__h2_handlers *handlers, uint32_t window,
                             void *user);
/* Each gives 1 if it moved anything, 0 if not, or an error of nghttp2. */
int abx__h2_receive(nghttp2_session *session, abx__channel *channel);
int abx__h2_send(nghttp2_session *session, abx__channel *channel);

/* For a DATA frame's bytes. False when out of memory. */
bool abx__h2_take_data(nghttp2_session *session, abx__pipe *pipe, size_t *unacknowledged,
                       const uint8_t *data, size_t len);
/* Opens the stream's window for all but the `held` bytes that still wait. */
void abx__h2_acknowledge(nghttp2_session *session, int32_t stream, size_t *unacknowledged,
                         size_t held);
/* The work of a data source's callback, trailers included. */
ssize_t abx__h2_read_pipe(nghttp2_session *session, int32_t stream, abx__pipe *pipe, uint8_t *out,
                          size_t max, uint32_t *flags);

/* A header list for nghttp2, which borrows its strings. Zero it to start. */
typedef struct abx__h2_fields {
  abx__buf array;
  uint8_t flags; /* for those added from now on */
  char length[24];
} abx__h2_fields;

void abx__h2_add(abx__h2_fields *list, const char *name, const char *value);
/* All but Host and Content-Length; then `length`, unless that is unknown. */
void abx__h2_add_all(abx__h2_fields *list, const abx__headers *fields, int64_t length);
#define ABX__H2_LIST(list) \
  (const nghttp2_nv *)(void *)(list).array.data, (list).array.len / sizeof(nghttp2_nv)
