/* Declares a frontend's internal types.
 *
 *   guest's channel <-> side (h1.c or h2.c) <-> streams <-> owner.c <-> owner's channel
 *
 * As in the owner's proxy, an event only changes state and runs the pump, and only the pump frees
 * streams and the frontend. */
#pragma once

#include "helper/http/frontend.h"
#include "http/channel.h"
#include "http/protocol.h"
#include "loop/loop.h"

typedef struct abx__guest_side {
  bool (*start)(abx__frontend *conn);
  void (*read)(abx__frontend *conn);
  void (*write)(abx__frontend *conn);
  void (*free)(abx__frontend *conn);
} abx__guest_side;

extern const abx__guest_side abx__guest_h1, abx__guest_h2;

struct abx__frontend {
  abx__node node;
  abx__frontends *shared;
  void (*closed)(void *user, bool was_cut);
  void *user;

  enum {
    ABX__FRONTEND_NEW,
    ABX__FRONTEND_GREETED, /* the owner has yet to answer the ClientHello */
    ABX__FRONTEND_HANDSHAKING,
    ABX__FRONTEND_SERVING,
    ABX__FRONTEND_PASSING,
    ABX__FRONTEND_CLOSING
  } state;
  abx__channel guest, owner;
  const abx__guest_side *side;
  void *side_state;
  abx__list streams;

  abx__task task;
  abx__timer *timer;
  bool again, was_passing, took_leave, was_cut;
  char reason[320]; /* for closing; empty if that is orderly */
};

/* The helper's half of an exchange. */
typedef struct abx__guest_stream {
  abx__node node;
  uint32_t id;
  abx__head request, response;
  abx__pipe upload, answer;

  /* The side's. */
  bool asked; /* `request` is whole, or there is a `fault` */
  char *fault;
  bool is_too_large;
  size_t upload_unacknowledged;
  bool head_delivered, delivered;
  bool guest_done; /* it has let go */
  char *error;

  /* For the side, from the owner. See http/protocol.h. */
  bool answered, send_continue, bodiless, tunnel, continue_owed, has_upstream, broken, unanswered;

  /* owner.c's. */
  bool request_sent, upload_sent, fault_sent;
  size_t upload_in_flight, answer_owed;
} abx__guest_stream;

static inline void abx__frontend_again(abx__frontend *conn) { conn->again = true; }
/* Sends what has been written, then closes. A NULL format is an orderly end. */
void abx__frontend_finish(abx__frontend *conn, const char *format, ...) ABX__PRINTF(2, 3);
void abx__frontend_serve(abx__frontend *conn, const abx__guest_side *side);

/* greet.c. Settles what a new connection is, once enough of it has come. */
void abx__frontend_greet(abx__frontend *conn);
/* Takes the body of a CERTIFICATE. */
bool abx__frontend_secure(abx__frontend *conn, abx__cur body);

/* owner.c. */
void abx__frontend_read_owner(abx__frontend *conn);
/* Also frees the streams that are over. */
void abx__frontend_write_owner(abx__frontend *conn);

/* stream.c. NULL past the cap, or when out of memory. */
abx__guest_stream *abx__guest_stream_new(abx__frontend *conn, uint32_t id);
/* NULL if there is none, or the guest has let go of it. */
abx__guest_stream *abx__guest_stream_find(abx__frontend *conn, uint32_t id);
/* The request is malformed. The owner logs that, and writes the answer. */
void abx__guest_stream_refuse(abx__frontend *conn, abx__guest_stream *stream, bool is_too_large,
                              const char *format, ...) ABX__PRINTF(4, 5);
void abx__guest_stream_free(abx__guest_stream *stream);

/* `name` is each stream of a frontend in turn; it must not be freed meanwhile. */
#define ABX__EACH_GUEST_STREAM(name, conn)                                                      \
  for (abx__guest_stream * (name) = (abx__guest_stream *)(void *)(conn)->streams.first; (name); \
       (name) = (abx__guest_stream *)(void *)(name)->node.next)
