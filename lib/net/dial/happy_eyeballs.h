/* Connects to the first of some addresses that answers, by Happy Eyeballs (RFC 8305): the address
 * families alternate, and a slow attempt does not hold up the next. */
#pragma once

#include "loop/loop.h"
#include "net/dial/resolver.h"

typedef struct abx__happy_eyeballs abx__happy_eyeballs;

/* Once, from the loop; then free it. Takes `fd`. If that is -1, `number` is an errno. */
typedef void (*abx__happy_eyeballs_done)(void *user, int fd, const abx__address *address,
                                         int number);

/* `count` is from 1 to ABX__MAX_ADDRESSES. NULL when out of memory. */
abx__happy_eyeballs *abx__happy_eyeballs_start(abx_ctx *ctx, const abx__address *addresses,
                                               size_t count, uint16_t port,
                                               abx__happy_eyeballs_done done, void *user);
/* Accepts NULL. */
void abx__happy_eyeballs_free(abx__happy_eyeballs *eyeballs);

/* A non-blocking socket that has begun to connect, or -1 with errno. */
int abx__socket_to(const abx__address *address, uint16_t port, int type, int protocol);
