/* Declares either end of the link between a box's owner and its network helper. The messages of one
 * iteration of the loop leave in one write. Descriptors go only from the owner to the helper. */
#pragma once

#include "loop/loop.h"
#include "net/protocol.h"
#include "wire/message.h"

typedef struct abx__net_link abx__net_link;

/* None may free the link, but for `ended`. */
typedef struct abx__net_link_events {
  /* Return false if it makes no sense. */
  bool (*message)(void *user, abx__message message);
  /* All that was queued has been sent. May be NULL. */
  void (*drain)(void *user);
  /* Nothing follows. `fault` says what the peer did, or is NULL if it hung up. */
  void (*ended)(void *user, const char *fault);
  /* The helper always reads, and takes descriptors. The owner does not read while congested. */
  bool is_helper;
} abx__net_link_events;

/* Takes `fd`, also when it fails. */
abx__net_link *abx__net_link_new(abx_ctx *ctx, int fd, const abx__net_link_events *events,
                                 void *user);
/* Accepts NULL. */
void abx__net_link_free(abx__net_link *link);
int abx__net_link_fd(const abx__net_link *link);

/* Starts a message. Append its body to the result before the next call. */
abx__buf *abx__net_link_send(abx__net_link *link, uint8_t kind, uint32_t id);
/* Takes `fd`. It arrives no later than the message that was started last. */
void abx__net_link_pass(abx__net_link *link, int fd);
/* The next descriptor that has arrived, or -1. */
int abx__net_link_take(abx__net_link *link);
bool abx__net_link_congested(const abx__net_link *link);
/* Delivers the messages that have already arrived. `ended` does not come. */
void abx__net_link_catch_up(abx__net_link *link);
