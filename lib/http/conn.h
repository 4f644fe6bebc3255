/* Declares the HTTP proxy's internal types.
 *
 *   helper's channel <-> guest side <-> exchanges <-> upstream side <-> upstream's channel
 *
 * An exchange is one request and its response, in no version of HTTP. It has the policy, the
 * secrets and the audit record. The guest side (from_helper.c and to_helper.c) speaks protocol.h
 * with the network helper. An upstream side speaks one version of HTTP with a server.
 *
 * Nothing here calls back into another stage. An event only changes state and then runs the
 * connection's pump, which runs each stage until none has anything to do. A stage that did
 * something says so with abx__conn_again(), and takes no more while the next one is full. Only the
 * pump frees exchanges, upstreams and the connection. */
#pragma once

#include "http/channel.h"
#include "http/protocol.h"
#include "http/proxy.h"
#include "loop/loop.h"
#include "secrets/aws/request.h"
#include "secrets/filter.h"
#include "tls/roots.h"

/* For one box. */
enum {
  ABX__MAX_EXCHANGES = 8192,
  ABX__MAX_EXTRA_UPSTREAMS = 256, /* beyond one for each connection */
  ABX__MAX_BUFFERED = 256 << 20,  /* of bodies */
  ABX__MAX_BUFFERED_HEADS = 32 << 20,
};

struct abx__http {
  abx__http_spec spec;
  abx__roots *roots;
  abx__policy_watcher watcher;
  abx__list conns, mcp_processes;
  size_t exchanges, extra_upstreams, buffered, buffered_heads, answers_in_flight, model_bytes;
};

typedef struct abx__exchange abx__exchange;
typedef struct abx__upstream abx__upstream;

struct abx__http_conn {
  abx__node node;
  abx__http *http;
  abx__http_target target;
  char host[ABX__HOST_SIZE];
  const abx__http_events *events;
  void *user;

  enum {
    ABX__CONN_NEW,
    ABX__CONN_HANDSHAKING,
    ABX__CONN_SERVING,
    ABX__CONN_CHECKING, /* the ClientHello of a connection that is to be passed through */
    ABX__CONN_PASSING,
    ABX__CONN_CLOSING
  } state;
  abx__channel helper;
  bool tls, h2; /* what the guest speaks; a helper may lie, as a guest may choose */
  abx__list exchanges, upstreams;
  /* The guest's bytes, with TLS and framing, which only the helper can count. They are raised to
   * those of the bodies, so that a helper can hide nothing. Without them, messages are counted. */
  bool has_counts;
  uint64_t sent, received, bodies_sent, bodies_received;
  bool upstream_is_h1; /* the last one was, so each request needs one of its own */

  abx__task task;
  abx__timer *timer;
  bool again;
  char reason[320]; /* for closing; empty if that is orderly */
};

static inline void abx__conn_again(abx__http_conn *conn) { conn->again = true; }
/* Runs the pump; from the loop only, and last, since it may free the connection. */
void abx__conn_pump(void *conn);
void abx__conn_pump_soon(abx__http_conn *conn);
/* Sends what has been written, then closes. A NULL format is an orderly end. */
void abx__conn_finish(abx__http_conn *conn, const char *format, ...) ABX__PRINTF(2, 3);
/* Takes the body of a HELLO. False if it makes no sense. */
bool abx__conn_greet(abx__http_conn *conn, abx__cur hello);
void abx__conn_check_hello(abx__http_conn *conn);
/* The guest side. */
void abx__conn_read(abx__http_conn *conn);
void abx__conn_write(abx__http_conn *conn);

/* ---- Exchanges ------------------------------------------------------------------------------- */

typedef enum abx__exchange_stage {
  ABX__READING, /* the guest side is filling in `request` */
  ABX__ASKED,
  ABX__JUDGING,
  ABX__JUDGED,
  ABX__FOR_LOGIN, /* it is for a token endpoint, and goes no further */
  ABX__FOR_MCP,   /* it is for an MCP server that the host runs */
  ABX__HASHING,   /* its body, for an AWS signature */
  ABX__NEEDS_SECRETS,
  ABX__QUEUED, /* for an upstream */
  ABX__SENT,   /* the upstream side is filling in `response` */
  ABX__RESPONDED,
  ABX__JUDGING_RESPONSE,
  ABX__RESPONSE_JUDGED,
  ABX__ANSWERED, /* the guest side may send `response` and `answer` */
} abx__exchange_stage;

struct abx__exchange {
  abx__node node;
  abx__http_conn *conn;
  abx__exchange_stage stage;
  abx__head request, response; /* the request never holds a secret */
  abx__pipe upload, download;
  abx__pipe *answer; /* the download, or what the filter makes of it */

  /* The guest side's. */
  uint32_t id;
  int64_t upload_left; /* of what the head promised, or ABX__UNKNOWN_LENGTH */
  size_t upload_unacknowledged, answer_in_flight;
  uint64_t bytes_sent, bytes_received; /* of the bodies, by the guest */
  bool head_delivered, answer_sent, delivered, release_owed;
  bool guest_done; /* it has let go */

  /* For the guest side. */
  size_t upload_wanted; /* by a hook, so it must not pause before */
  bool send_continue;
  bool bodiless;
  bool tunnel;     /* upgraded: both pipes carry frames */
  bool broken;     /* the answer will never end, so cut it off */
  bool unanswered; /* end it with no response, which tells a client that it may try again */

  /* The upstream side's. */
  abx__upstream *upstream;
  int32_t upstream_stream;
  size_t download_unacknowledged;
  bool upload_started;

  /* For the upstream side: the request as it goes out. */
  abx__buf target;
  const abx__headers *fields;
  bool has_proxy_password;

  /* Private. */
  abx__judgement judgement;
  abx__verdict verdict;
  abx__credentials credentials;
  abx__aws_request aws;
  abx__secret_set masked; /* the bound ones, and those that a value would bind */
  abx__headers guest_fields, secret_fields;
  abx__buf path;
  abx__filter filter;
  struct abx__model_reader *model; /* if the answer is a model's */
  struct abx__mcp_call *mcp;       /* or NULL */
  size_t charged, heads_charged, trailers_checked;
  uint64_t changes_masked;
  unsigned tries;
  bool expects_continue, hook_waits;
  char *error;
};

/* NULL past the cap, or when out of memory. */
abx__exchange *abx__exchange_new(abx__http_conn *conn);
void abx__exchange_advance(abx__exchange *exchange);
/* In HTTP/1.1 the guest lets go once both messages have passed, so the helper need not say so. */
void abx__exchange_settle(abx__exchange *exchange);
/* Whether the pump may free it. */
bool abx__exchange_is_over(const abx__exchange *exchange);
/* Writes its audit record too. */
void abx__exchange_free(abx__exchange *exchange);
void abx__exchange_check_revoked(abx__exchange *exchange);
/* "host" or "host:port", as the guest's connection was allowed. */
const char *abx__exchange_authority(const abx__exchange *exchange, char out[ABX__HOST_SIZE + 6]);
/* The body's length for the upstream: 0 if there is none, or ABX__UNKNOWN_LENGTH. */
int64_t abx__exchange_upload_length(const abx__exchange *exchange);
/* For the upstream side, when it adds this Proxy-Authorization to the request. */
void abx__exchange_hide_password(abx__exchange *exchange, const char *authorization);
/* For the upstream side, when `response` has a head, which may be an interim one. */
void abx__exchange_respond(abx__exchange *exchange);

/* Checks a request's target and Host, and fills in the question. False after refusing it. */
bool abx__exchange_examine(abx__exchange *exchange);

/* In signing.c. This is abx__credentials_check(), after taking out an AWS signature. */
int abx__exchange_check_credentials(abx__exchange *exchange, abx__error *error);
/* 0, ABX_EAGAIN while it waits for the body, or an error. */
int abx__exchange_check_signing(abx__exchange *exchange, abx__error *error);
/* Signs `secret_fields`, which become the request's. */
int abx__exchange_sign(abx__exchange *exchange);
/* When the response's head has come. True if the response must be masked for the AWS keys. */
bool abx__exchange_mask_signing(abx__exchange *exchange);
/* Puts the text of our own answer into an XML error, since clients of S3 show no other. */
void abx__exchange_word_for_s3(abx__exchange *exchange);

/* Each of these answers the guest itself, or cuts the answer off if that has begun. */
void abx__exchange_refuse(abx__exchange *exchange, int status, const char *rule, const char *format,
                          ...) ABX__PRINTF(4, 5);
/* A 502, for a request that was allowed. */
void abx__exchange_fail(abx__exchange *exchange, const char *why);
/* With what a hook made up. */
void abx__exchange_reply(abx__exchange *exchange, abx__reply *reply);
void abx__exchange_note_error(abx__exchange *exchange, const char *why);
void abx__exchange_audit(const abx__exchange *exchange);

/* Around the answer, if `model_formats` says that it is a model's. The end writes its records. */
void abx__model_log_begin(abx__exchange *exchange);
void abx__model_log_end(abx__exchange *exchange);

typedef enum abx__loss {
  ABX__LOST,
  ABX__LOST_STALE,  /* a kept connection closed before any of the response */
  ABX__LOST_UNREAD, /* the server says that it did not act on the request */
} abx__loss;

/* For the upstream side, which has let go of it. Sends it again where that is safe. */
void abx__exchange_lose_upstream(abx__exchange *exchange, abx__loss loss, const char *why);

/* ---- Upstreams ------------------------------------------------------------------------------- */

typedef struct abx__upstream_side {
  bool (*start)(abx__upstream *upstream);
  bool (*has_room)(const abx__upstream *upstream);
  void (*send)(abx__upstream *upstream, abx__exchange *exchange);
  void (*pump)(abx__upstream *upstream);
  void (*abandon)(abx__upstream *upstream, abx__exchange *exchange);
  void (*free)(abx__upstream *upstream);
} abx__upstream_side;

extern const abx__upstream_side abx__upstream_h1, abx__upstream_h2;

struct abx__upstream {
  abx__node node;
  abx__http_conn *conn;
  enum {
    ABX__UPSTREAM_DIALLING,
    ABX__UPSTREAM_DIALLED,
    ABX__UPSTREAM_HANDSHAKING,
    ABX__UPSTREAM_READY,
    ABX__UPSTREAM_CLOSED
  } state;
  void *dial;
  abx__timer *timer;
  abx__channel channel;
  const abx__upstream_side *side; /* once it is ready; NULL when it passes bytes through */
  void *side_state;
  size_t active; /* exchanges that refer to it */
  bool h1_only, via_proxy, was_used;
  char *proxy_authorization;
};

/* Finds upstreams for queued exchanges, runs each, and frees those that have closed. */
void abx__upstreams_pump(abx__http_conn *conn);
/* The same for a connection that is passed through. */
void abx__upstreams_relay(abx__http_conn *conn);
void abx__upstreams_free(abx__http_conn *conn);
/* Its exchanges lose it for this reason. */
void abx__upstream_close(abx__upstream *upstream, abx__loss loss, const char *why);
/* The upstream side has finished with it. */
void abx__upstream_release(abx__exchange *exchange);
/* The exchange no longer wants its upstream, if it has one. */
void abx__upstream_abandon(abx__exchange *exchange);

/* `name` is each exchange of a connection in turn; it must not be freed meanwhile. */
#define ABX__EACH_EXCHANGE(name, conn)                                                    \
  for (abx__exchange * (name) = (abx__exchange *)(void *)(conn)->exchanges.first; (name); \
       (name) = (abx__exchange *)(void *)(name)->node.next)
