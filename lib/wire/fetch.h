/* Makes the host's own HTTP requests through a helper, lib/helper/fetch.c. Blocking.
 *
 * The helper gets only the credentials of the requests that it makes. A request is one run of
 * bytes. The answer is STATUS and DATA..., if there is a body, and then RESULT. */
#pragma once

#include "wire/call.h"

enum {
  ABX__FETCH_STATUS = ABX__CALL_FIRST_KIND, /* u16 */
  ABX__FETCH_RESULT, /* u8 outcome, u16 status, string why, string challenge */
};

typedef struct abx__fetch_request {
  const char *url;
  /* Each may be NULL. */
  const char *proxy; /* NULL: as the environment says; "": none */
  const char *route; /* HOST:PORT:HOST:PORT, to connect to the second in place of the first */
  const char *user, *password, *token, *user_agent;
  abx__cur headers;         /* whole lines, as strings */
  abx__cur roots;           /* PEM; empty for the system's */
  abx__cur post;            /* the body; at NULL for a GET */
  uint64_t from;            /* the first byte that is wanted */
  uint32_t timeout_seconds; /* 0: for as long as it makes progress */
  bool allows_plain;
  bool follows; /* redirects, which get no credential if they lead elsewhere */

  /* Returns 0 for more, 1 to hang up, or an error. */
  int (*take)(void *context, int status, abx__cur data, abx__error *error);
  void *context;
} abx__fetch_request;

typedef enum abx__fetch_outcome {
  ABX__FETCH_DONE,
  ABX__FETCH_BROKEN, /* trying again might help */
  ABX__FETCH_NO_TLS,
  ABX__FETCH_UNTRUSTED,
  ABX__FETCH_HOPELESS,
} abx__fetch_outcome;

typedef struct abx__fetch_result {
  abx__fetch_outcome outcome;
  int status;           /* 0 if there was none */
  char why[1024];       /* unless it is done; safe to show */
  char challenge[2048]; /* WWW-Authenticate, from before any redirect */
} abx__fetch_result;

/* Zero `call` to start; it keeps the helper and its connections until it is closed. A helper that
 * ends is an outcome like a connection that broke. Errors are those of `take`, and cancelling. */
int abx__fetch(abx__call *call, abx__job *job, const abx__fetch_request *request,
               abx__fetch_result *result, abx__error *error);
