/* Runs a restricted libslirp on the loop. It is only a TCP state machine: each connection to its
 * one forwarded address goes to a socket that we give it, and it can open no other. libslirp has
 * globals, so all stacks of a process must be on one thread. */
#pragma once

#include "loop/loop.h"
#include "net/packet.h"

/* Segments go from the client address, with a port that names the connection, to the server's. */
#define ABX__STACK_CLIENT 0x0a00020fu
#define ABX__STACK_SERVER 0x0a000264u
enum { ABX__STACK_PORT = 1 };
#define ABX__STACK_PATH "/nonexistent/agentbox"

/* libslirp resizes a connection's buffers to a multiple of the segment size, which touches all of
 * their 256 KiB. With a power of two they stay as they are, and cost nothing until they are used.
 */
enum { ABX__STACK_MSS = 32768 };

typedef struct abx__stack abx__stack;

/* libslirp's end of one connection. Embed it, zeroed. */
typedef struct abx__stack_socket {
  abx__node node;
  int fd;
  uint32_t wanted, watched, ready; /* POLLIN and POLLOUT */
} abx__stack_socket;

typedef struct abx__stack_events {
  /* These two come from inside libslirp, and must not call the stack. */
  void (*segment)(void *user, const abx__packet *segment);
  void (*closed)(void *user, abx__stack_socket *socket);
  /* From the loop, after libslirp has run by itself: for each socket that it could write to again,
   * and then once. */
  void (*wrote)(void *user, abx__stack_socket *socket);
  void (*settle)(void *user);
} abx__stack_events;

/* libslirp cannot be handed a socket. It makes one, and connects that to ABX__STACK_PATH. So the
 * program must define its own socket(), which returns this, and a connect() that does nothing.
 * It is -1 outside abx__stack_connect(). */
int abx__stack_take_socket(void);

int abx__stack_new(abx_ctx *ctx, const abx__stack_events *events, void *user, abx__stack **out,
                   abx__error *error);
void abx__stack_free(abx__stack *stack);

void abx__stack_input(abx__stack *stack, const abx__packet *segment);
/* Input that ends a handshake. libslirp takes `*fd`, as a rule; then that becomes -1. */
bool abx__stack_connect(abx__stack *stack, const abx__packet *segment, int *fd,
                        abx__stack_socket *socket);
/* How many bytes the socket can still take, on top of libslirp's window. */
size_t abx__stack_room(const abx__stack_socket *socket);
/* Moves what libslirp holds for us into the socket, as far as it fits. */
void abx__stack_push(abx__stack *stack, abx__stack_socket *socket);
/* Moves all that libslirp holds for us into the socket, once the guest has finished sending.
 * Otherwise libslirp would discard it when the connection closes. False if some is left. */
bool abx__stack_flush(abx__stack *stack, abx__stack_socket *socket);
/* False once libslirp may have seen the end of what we send, and so have begun to close. */
bool abx__stack_is_established(const abx__stack_socket *socket);
/* Drops what the stack knows of a socket, before its memory goes. */
void abx__stack_forget(abx__stack *stack, abx__stack_socket *socket);
/* While paused it makes segments only in answer to input. */
void abx__stack_pause(abx__stack *stack, bool paused);
