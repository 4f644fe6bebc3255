/* Defines what a box's owner and its network helper say on the socket of one connection of an HTTP
 * rule. The helper speaks TLS and HTTP with the guest, and passes on requests in no version of
 * HTTP. A message's id names an exchange, and one for an exchange that is over is ignored. No I/O.
 *
 * Bodies have credit in both directions, so that a stalled exchange holds back no other. */
#pragma once

#include "http/message/message.h"
#include "wire/message.h"

enum {
  ABX__MAX_HTTP_MESSAGE = ABX__MAX_HEADER_BYTES + ABX__MAX_HEAD + 8 * ABX__MAX_HEADERS + 1024,
  ABX__MAX_DATA_MESSAGE = 128 << 10,
  ABX__BODY_WINDOW = 256 << 10, /* the most that may be sent and not yet credited */
  ABX__LEAST_CREDIT = 16 << 10,
  ABX__MAX_CONN_EXCHANGES = 400,
  ABX__MAX_METHOD = 32,
};

/* In both directions. */
enum {
  ABX__HTTP_DATA = 1, /* bytes of a body */
  ABX__HTTP_END,      /* its trailers */
  ABX__HTTP_CREDIT,   /* how many more of the other's bytes have been passed on u32 */
};

/* From the helper. */
enum {
  ABX__HTTP_HELLO = 16, /* insists on TLS 1.3 u8, the server name string; awaits an answer */
  ABX__HTTP_SERVE,      /* the guest speaks HTTP/2 u8; comes once, before any request */
  ABX__HTTP_REQUEST,    /* flags u8, method string, target string, fields */
  ABX__HTTP_MALFORMED,  /* is too large u8, method string, why string; may stand for a request */
  ABX__HTTP_DONE,       /* HTTP/2 only: the answer was delivered u8, error string */
  ABX__HTTP_FINISH,     /* bytes from the guest u64, to it u64, why string (empty if orderly) */
};

/* From the owner. */
enum {
  ABX__HTTP_CERTIFICATE = 32, /* certificate blob, its key blob, the guest is emulated u8 */
  ABX__HTTP_PASS,             /* no message follows either way, only the connection's own bytes */
  ABX__HTTP_CONTINUE,
  ABX__HTTP_RESPONSE,   /* flags u8, status u16, length u64, reason string, fields */
  ABX__HTTP_RELEASED,   /* no server reads the request any more */
  ABX__HTTP_BROKEN,     /* the answer will never end, so cut it off */
  ABX__HTTP_UNANSWERED, /* end it with no response, which tells a client that it may try again */
};

/* A head with this flag is the whole message. */
enum { ABX__HEAD_IS_ALL = 1 };

/* Those of a request say what its fields for one hop did. */
enum {
  ABX__REQUEST_CHUNKED = 2,
  ABX__REQUEST_OLD_VERSION = 4,
  ABX__REQUEST_WEBSOCKET = 8,
  ABX__REQUEST_TAKES_TRAILERS = 16,
};

enum {
  ABX__RESPONSE_HAS_REASON = 2,
  ABX__RESPONSE_BODILESS = 4,
  ABX__RESPONSE_TUNNEL = 8,
  ABX__RESPONSE_CONTINUE_OWED = 16, /* the client may still be waiting to send its body */
  ABX__RESPONSE_HAS_UPSTREAM = 32,  /* until RELEASED */
};

static inline bool abx__pipe_is_spent(const abx__pipe *pipe) {
  return pipe->ended && pipe->data.len == 0 && pipe->trailers.count == 0;
}

/* Fields run to the end of a message. They are checked as a parser of HTTP would check them. */
void abx__fields_encode(abx__buf *out, const abx__headers *fields);
bool abx__fields_decode(abx__cur *in, abx__headers *fields);

/* Moves up to `max` bytes of a body into one DATA message, and returns how many. */
size_t abx__body_encode(abx__buf *out, uint32_t id, abx__pipe *body, size_t max);
void abx__body_encode_end(abx__buf *out, uint32_t id, const abx__pipe *body);
bool abx__body_decode_end(abx__cur in, abx__pipe *body);
/* Credits all of `*owed` but the `held` bytes, unless that is too little for a message. */
void abx__credit_encode(abx__buf *out, uint32_t id, size_t *owed, size_t held);
/* False if it is for more than `*in_flight`. */
bool abx__credit_decode(abx__cur in, size_t *in_flight);
