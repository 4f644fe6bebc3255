/* Declares the context, which holds an event loop and the folders for stored state. */
#pragma once

#include <uv.h>

#include "core/list.h"

/* None of them need exist yet. They never change, so any thread may read them. */
typedef struct abx__folders {
  char *config;    /* profiles/, trust records, saved rules */
  char *data;      /* boxes/, logs/, journals, volumes */
  char *cache;     /* kernels and templates; $AGENTBOX_CACHE overrides it */
  char *user_home; /* what ~ means on the host */
  const char *config_from, *data_from, *cache_from; /* the variable that chose each, or NULL */
} abx__folders;

/* For free(); NULL when out of memory. */
char *abx__user_home(void);

/* Trust records, profiles and kernels must not be a project's, and a variable is easily pointed at
 * one, as by direnv. `project` has its links resolved. */
int abx__folders_check_outside(const abx__folders *folders, const char *project, abx__error *error);

struct abx_ctx {
  uv_loop_t *loop;
  abx__folders folders;
  abx__error error;

  /* Private to core. */
  bool owns_loop, running;
  bool watches_changed; /* libuv hands them to the kernel only when it next runs */
  int closed_handles;
  size_t user_handles; /* boxes and operations that the embedder holds */
  size_t holds;        /* what must end before the context can */
  uv_idle_t idle;
  uv_async_t wake;
  uv_timer_t wait_limit;
  abx__list tasks;
  abx__list jobs;
  uint8_t *read_buffer; /* shared by all sockets */
};

/* For a helper: a private loop, and no folders. NULL on failure. */
abx_ctx *abx__ctx_new_bare(void);

/* Keeps the context alive, and abx_ctx_free() waiting. */
void abx__ctx_hold(abx_ctx *ctx);
void abx__ctx_release(abx_ctx *ctx);
/* Keeps a private loop from sleeping in this iteration: the embedder may have news. */
void abx__ctx_stay_awake(abx_ctx *ctx);
