/* Fuzzes the gate together with libslirp. The input is a script for a guest that has one allowed
 * connection. However its segments overlap, skip or lie, each side reads an unbroken stream, every
 * frame for the guest is well formed, and nothing else is allowed out. */
#include <netinet/in.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"
#include "support/frame_guest.h"
#include "support/unit.h"

enum { SEGMENT, SEND, SERVER_WRITES, SERVER_CLOSES, DATAGRAM, RAW_FRAME, POLL, STEP_COUNT };
enum { PERIOD = 256 }; /* a byte's value is its sequence number's lowest byte */

static uint8_t pattern[65536 + PERIOD];
static test_env *env;
static int listener;
static size_t served;
static test_guest *started;

static void clean_up(void) {
  test_guest_stop(started);
  test_env_teardown((void **)&env);
}

__attribute__((constructor)) static void set_up(void) {
  test_isolate_network();
  for (size_t i = 0; i < sizeof pattern; i++) pattern[i] = (uint8_t)i;
}

static void send_segment(test_guest *guest, const test_tcp *tcp, abx__cur *script) {
  abx__packet segment = test_tcp_segment(tcp, 0, NULL, 0);
  segment.flags ^= abx__cur_u8(script) & 0x1f;
  segment.sequence += (uint32_t)(int8_t)abx__cur_u8(script) << abx__cur_u8(script) % 25;
  segment.ack += (uint32_t)(int8_t)abx__cur_u8(script) << abx__cur_u8(script) % 25;
  segment.window = abx__cur_u16(script);
  segment.mss = segment.flags & ABX__TCP_SYN ? segment.window : 0;
  abx__packet_set_payload(&segment, pattern + segment.sequence % PERIOD,
                          abx__cur_u16(script) % (ABX__MTU - 44));
  test_guest_send(guest, segment);
}

static void send_datagram(test_guest *guest, abx__cur *script) {
  uint32_t address = ABX__GATEWAY_ADDRESS + abx__cur_u16(script);
  uint8_t to = abx__cur_u8(script);
  abx__cur body = abx__cur_sub(script, abx__cur_u8(script));
  test_guest_send(guest, test_datagram(address, to, body.at, body.left));
}

static void check_stream(int server, uint32_t *next) {
  static uint8_t data[65536];
  for (ssize_t len; (len = recv(server, data, sizeof data, 0)) > 0; *next += (uint32_t)len)
    if (memcmp(data, pattern + *next % PERIOD, (size_t)len) != 0) abort();
}

static void step(test_guest *guest, test_tcp *tcp, int *server, abx__cur *script) {
  switch (abx__cur_u8(script) % STEP_COUNT) {
    case SEGMENT:
      send_segment(guest, tcp, script);
      break;
    case SEND:
      test_tcp_send(guest, tcp, pattern + tcp->next % PERIOD, abx__cur_u16(script));
      break;
    case SERVER_WRITES: {
      ssize_t len = send(*server, pattern + served % PERIOD, abx__cur_u16(script), MSG_NOSIGNAL);
      if (len > 0) served += (size_t)len;
      break;
    }
    case SERVER_CLOSES:
      if (abx__cur_u8(script) % 2)
        abx__close(server);
      else
        shutdown(*server, SHUT_WR);
      break;
    case DATAGRAM:
      send_datagram(guest, script);
      break;
    case RAW_FRAME: {
      abx__cur frame = abx__cur_sub(script, abx__cur_u8(script));
      test_guest_frame(guest, frame.at, frame.left);
      break;
    }
    default:
      test_guest_poll(guest, 0);
  }
}

static void check_log(const test_guest *guest) {
  for (size_t i = 0; i < json_array_size(guest->records); i++) {
    const json_t *record = json_array_get(guest->records, i);
    const char *verdict = abx__json_string(record, "verdict");
    const char *host = abx__json_string(record, "host");
    if (verdict && strcmp(verdict, "allow") == 0 &&
        (!host || strcmp(host, "a.test") != 0 || abx__json_int(record, "port", 7) != 7))
      abort();
  }
}

static void play(test_guest *guest, abx__cur script, bool wide) {
  test_tcp tcp = {.wide = wide};
  test_tcp_connect(guest, &tcp, test_guest_resolve(guest, "a.test"), 7);
  test_guest_until(guest, tcp.open);
  int server = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
  uint32_t next = tcp.first;
  served = 0;
  while (script.left && !script.bad) step(guest, &tcp, &server, &script);
  for (int i = 0; i < 8; i++) {
    test_guest_poll(guest, 0);
    check_stream(server, &next);
  }
  if (guest->failure.code || tcp.received.len > served) abort();
  for (size_t i = 0; i < tcp.received.len; i++)
    if (tcp.received.data[i] != pattern[i % PERIOD]) abort();
  check_log(guest);
  test_guest_unplug(guest);
  do abx__close(&server);
  while ((server = accept(listener, NULL, NULL)) >= 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  static test_guest guest;
  if (env) {
    test_guest_plug(&guest);
  } else {
    uint16_t port;
    test_env_setup((void **)&env);
    listener = test_loopback_socket(SOCK_STREAM, &port);
    test_guest_start(&guest, env->ctx, env->folder,
                     "{ allow = { { 'tcp://a.test:7', to = '127.0.0.1:%u' } }, proxy = false }",
                     port);
    started = &guest;
    atexit(clean_up);
  }
  play(&guest, abx__cur_of(data, len), false);
  test_guest_plug(&guest);
  play(&guest, abx__cur_of(data, len), true);
  return 0;
}
