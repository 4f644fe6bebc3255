/* Carries many flow-controlled message streams over one byte stream, with no I/O of its own. It
 * joins the host to the guest agent, and a client to a box's owner. Only one side opens streams
 * (the host; the client), so the other can make it allocate nothing.
 *
 * A frame is: type u8, kind u8, magic u16, stream u32, length u32, payload. */
#pragma once

#include "core/buf.h"
#include "core/list.h"

enum {
  ABX__WIRE_MAX_MESSAGE = 256 * 1024,
  ABX__WIRE_MAX_REQUEST = 4 * 1024 * 1024,
  ABX__WIRE_WINDOW = 512 * 1024, /* what a paused stream may still deliver, plus one message */
  ABX__WIRE_MAX_STREAMS = 4096,
};

/* Message kinds of a stream that is a plain byte pipe. A service may define others. */
enum { ABX__PIPE_DATA = 0, ABX__PIPE_END = 1 };

typedef struct abx__mux abx__mux;
typedef struct abx__stream abx__stream;

/* Never called from inside an abx__stream_* call. Each may close the stream. */
typedef struct abx__stream_events {
  /* Return false if it is nonsense: that fails the whole mux. */
  bool (*message)(void *user, uint8_t kind, abx__cur body);
  /* No longer congested; may be NULL. */
  void (*drain)(void *user);
  /* The peer closed it (`error` is NULL or the peer's, escaped) or the mux ended. It is gone. */
  void (*closed)(void *user, const abx__error *error);
} abx__stream_events;

/* The `message` of a stream that should carry none. */
bool abx__stream_refuse(void *user, uint8_t kind, abx__cur body);

typedef struct abx__mux_events {
  /* There is output, or a failure, to collect. Do that later, not from here. */
  void (*wake)(void *user);
  /* NULL on the side that opens. Must listen to the stream or close it. */
  void (*accept)(void *user, abx__stream *stream, const char *service, abx__cur request);
  /* The peer is a guest: escape the text of its errors, and limit their codes. */
  bool distrust;
} abx__mux_events;

abx__mux *abx__mux_new(const abx__mux_events *events, void *user);
/* After a failure, end the mux. */
int abx__mux_feed(abx__mux *mux, const uint8_t *data, size_t len, abx__error *error);
/* Send from the front of this buffer; `bad` is a failure. */
const abx__buf *abx__mux_output(const abx__mux *mux);
void abx__mux_sent(abx__mux *mux, size_t len);
/* Closes each stream with `error`, and frees the mux. Not from one of its callbacks. */
void abx__mux_end(abx__mux *mux, const abx__error *error);

/* `request` may be NULL. */
int abx__stream_open(abx__mux *mux, const char *service, const abx__buf *request,
                     const abx__stream_events *events, void *user, abx__stream **out,
                     abx__error *error);
void abx__stream_listen(abx__stream *stream, const abx__stream_events *events, void *user);
/* Queues a message; more than ABX__WIRE_MAX_MESSAGE goes as several. Stop while congested. */
void abx__stream_send(abx__stream *stream, uint8_t kind, const void *data, size_t len);
/* A small message that overtakes the queue. Only from the side that opens. */
void abx__stream_send_urgent(abx__stream *stream, uint8_t kind, const void *data, size_t len);
bool abx__stream_congested(const abx__stream *stream);
/* Withholds credit from the peer. */
void abx__stream_pause(abx__stream *stream, bool paused);
/* Ends it after what is queued, or at once. `error` may be NULL. No event follows. */
void abx__stream_close(abx__stream *stream, const abx__error *error);
void abx__stream_abort(abx__stream *stream);
