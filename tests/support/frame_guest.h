/* Declares a scripted guest on the frame socket of a real network, with just enough TCP of its
 * own. */
#pragma once

#include "helper/net/gate.h"
#include "net/net.h"

/* The guest's end of a connection. Zero it and call test_tcp_connect(). */
typedef struct test_tcp {
  abx__node node;
  abx__packet route; /* addresses and ports */
  uint32_t first, next, acked, limit, expected;
  uint16_t window; /* what it offers */
  /* Set before connecting, it scales windows and sends full frames, as Linux does. */
  bool wide;
  uint8_t their_shift;
  bool mute;     /* it acknowledges nothing */
  size_t losses; /* it misses the next so many segments with data */
  abx__buf received;
  bool open, ended, reset;
} test_tcp;

typedef struct test_guest {
  abx_ctx *ctx;
  abx__net_spec spec;
  abx__net *net;
  abx__gate *gate; /* the helper's end, which runs in this process */
  abx__audit *audit;
  int fd;
  abx__buf input, notices; /* notices are lines of "topic: text" */
  json_t *records;
  abx__error failure;
  abx__list connections;
  uint16_t last_port;
  /* The latest packet that was for no connection, and how many there have been. */
  abx__packet packet;
  abx__buf payload;
  size_t packet_count;
} test_guest;

/* Moves this process, which must have one thread, where loopback is all there is, and lets it ping.
 * False if the host does not allow that. */
bool test_isolate_network(void);
/* A non-blocking socket on a free port of 127.0.0.1. A stream socket is listening. */
int test_loopback_socket(int type, uint16_t *port);

/* The policy is a Lua table's text, formatted. */
void test_guest_start(test_guest *guest, abx_ctx *ctx, const char *folder, const char *policy, ...)
    ABX__PRINTF(4, 5);
void test_guest_stop(test_guest *guest);
/* End the network, and start a fresh one under the same policy. */
void test_guest_unplug(test_guest *guest);
void test_guest_plug(test_guest *guest);
/* Runs the loop once, and takes the frames that have come. */
void test_guest_poll(test_guest *guest, int wait_ms);
#define test_guest_until(guest, condition)                       \
  for (int polls = 0; !(condition); test_guest_poll((guest), 1)) \
    if (++polls > 60000) fail_msg("%s never became true", #condition)

void test_guest_write(test_guest *guest, const void *bytes, size_t len);
void test_guest_frame(test_guest *guest, const void *frame, size_t len);
void test_guest_send(test_guest *guest, abx__packet packet);
/* Sends, and waits for guest->packet to change. */
const abx__packet *test_guest_ask(test_guest *guest, abx__packet packet);
abx__packet test_datagram(uint32_t address, uint16_t port, const void *data, size_t len);
/* Appends a query with the identifier 0x1234. */
void test_dns_query(abx__buf *out, const char *name, uint16_t type);
/* The reply's code; the reply is in guest->payload. */
int test_guest_query(test_guest *guest, const char *name, uint16_t type);
/* 0 if it does not resolve. */
uint32_t test_guest_resolve(test_guest *guest, const char *name);
/* The last audit record whose `key` is the text `value`, or NULL. */
json_t *test_guest_record(const test_guest *guest, const char *key, const char *value);

/* Sends the SYN. */
void test_tcp_connect(test_guest *guest, test_tcp *tcp, uint32_t address, uint16_t port);
/* The next segment, unsent. */
abx__packet test_tcp_segment(const test_tcp *tcp, uint8_t flags, const void *data, size_t len);
/* Sends what the window allows, and says how much that was. */
size_t test_tcp_send(test_guest *guest, test_tcp *tcp, const void *data, size_t len);
/* An empty segment, such as a FIN or a reset. */
void test_tcp_signal(test_guest *guest, test_tcp *tcp, uint8_t flags);
