/* Fuzzes the owner's end of net/protocol.h. The input is what a hostile helper sends on its link,
 * with a pause at each "##". Only what the rules name may be allowed, the log and the notices must
 * be safe to print, and no descriptor may be left over. */
#include "fuzz.h"

#include <sys/socket.h>
#include <unistd.h>

#include "support/frame_guest.h"
#include "support/unit.h"

enum { MAX_BYTES = 32 << 10, ITERATIONS = 6, CHECKED_DESCRIPTORS = 256 };

static test_env *env;
static test_guest guest;
static int listener;

__attribute__((constructor)) static void isolate(void) { test_isolate_network(); }

static void clean_up(void) {
  test_guest_stop(&guest);
  test_env_teardown((void **)&env);
}

/* a.test gets the first stand-in address, 28.198.1.1. */
static void set_up(void) {
  uint16_t tcp, udp;
  test_env_setup((void **)&env);
  listener = test_loopback_socket(SOCK_STREAM, &tcp);
  test_loopback_socket(SOCK_DGRAM, &udp);
  test_guest_start(&guest, env->ctx, env->folder,
                   "{ allow = { { 'tcp://a.test:7', to = '127.0.0.1:%u' },"
                   "  { 'udp://a.test:7', to = '127.0.0.1:%u' } }, proxy = false }",
                   tcp, udp);
  require(test_guest_resolve(&guest, "a.test") == 0x1cc60101);
  abx__net_detach(guest.net);
  abx__gate_free(guest.gate);
  guest.gate = NULL;
  atexit(clean_up);
}

static void on_lost(void *lost, const char *fault) {
  (void)fault;
  abx__net_detach(guest.net);
  *(bool *)lost = true;
}

static void check_records(void) {
  for (size_t i = 0; i < json_array_size(guest.records); i++) {
    json_t *record = json_array_get(guest.records, i), *value;
    const char *verdict = abx__json_string(record, "verdict"), *key;
    const char *host = abx__json_string(record, "host");
    if (verdict && strcmp(verdict, "allow") == 0)
      require(host && strcmp(host, "a.test") == 0 && abx__json_int(record, "port", 7) == 7);
    json_object_foreach(record, key, value) {
      require(!json_is_string(value) || is_printable(json_string_value(value)));
    }
  }
  json_array_clear(guest.records);
  char *rest = (char *)guest.notices.data;
  for (char *line; guest.notices.len && (line = strsep(&rest, "\n"));) require(is_printable(line));
  abx__buf_clear(&guest.notices);
}

static int count_descriptors(void) {
  int count = 0;
  for (int fd = 0; fd < CHECKED_DESCRIPTORS; fd++)
    count += getsockopt(fd, SOL_SOCKET, SO_TYPE, &(int){0}, &(socklen_t){sizeof(int)}) == 0;
  return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  if (len > MAX_BYTES) return 0;
  if (!env) set_up();
  int before = count_descriptors(), ends[2];
  bool lost = false;
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
  require(abx__net_attach(guest.net, ends[0], on_lost, &lost, NULL) == 0);
  for (abx__cur input = abx__cur_of(data, len); input.left && !lost;) {
    abx__cur part = take_until(&input, "##");
    send(ends[1], part.at, part.left, MSG_NOSIGNAL);
    for (int i = 0; i < ITERATIONS; i++) abx_ctx_run(env->ctx, 0);
  }
  abx__net_detach(guest.net);
  close(ends[1]);
  for (int server; (server = accept(listener, NULL, NULL)) >= 0;) close(server);
  check_records();
  require(count_descriptors() == before);
  return 0;
}
