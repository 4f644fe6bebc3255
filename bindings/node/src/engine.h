/* Declares a thread that owns one context of the library. It takes orders from a queue and reports
 * events, so JavaScript's thread never waits for a guest, a policy or a lock that is held for long.
 * Nothing here knows Node. */
#pragma once

#include <stdbool.h>

#include "agentbox.h"

/* Besides ABX_EVENT_*: the operation has sent a window of output, and waits for "resume". */
enum { ENGINE_EVENT_PAUSED = 1000 };

typedef struct engine engine;

/* The JSON is a map. Its `call` names what to do; see calls.c. */
typedef struct order {
  struct order *next;
  int64_t handle; /* what it makes or acts on */
  size_t json_len, data_len;
  char bytes[]; /* the JSON, then the data */
} order;

/* `bytes` is output for ABX_EVENT_STDOUT and ABX_EVENT_STDERR, and otherwise JSON or empty. */
typedef struct report {
  int64_t handle, question;
  uint32_t kind;
  size_t len;
  char bytes[];
} report;

/* Both are called on the engine's thread. `send` takes the report; `ended` comes last. */
typedef struct engine_owner {
  void (*send)(void *user, report *news);
  void (*ended)(void *user);
  void *user;
} engine_owner;

int engine_new(const char *home, engine_owner owner, engine **out);
/* Takes the order. */
void engine_post(engine *self, order *next);
/* Makes it close all that is open and end. */
void engine_quit(engine *self);
/* Quits, and waits for the thread. It may be called again. */
void engine_join(engine *self);
void engine_free(engine *self);

/* ---- On the engine's thread ---- */

typedef struct handle handle;

typedef struct session {
  abx_ctx *ctx;
  engine_owner owner;
  handle *handles;
} session;

/* Takes the order. */
void session_obey(session *self, order *next);
void session_close(session *self);
