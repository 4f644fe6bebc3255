/* Tests TCP from a scripted guest, through the gate, libslirp and the relay, to a real socket. */
#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"
#include "helper/net/tcp/early_ack.h"
#include "helper/net/tcp/tcp.h"
#include "policy/owner.h"
#include "support/frame_guest.h"
#include "support/unit.h"

#define POLICY "{ allow = { { 'tcp://db.test:7', to = '127.0.0.1:%u' } } }"

static test_guest guest;
static test_tcp tcp;
static int listener, server;
static uint16_t listener_port;
static uint32_t db;
static bool wide;
static uint8_t pattern[65536 + 251];

static const uint8_t *pattern_at(size_t offset) { return pattern + offset % 251; }

static int accept_one(void) {
  int fd;
  test_guest_until(&guest, (fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0);
  return fd;
}

static void open_connection(void) {
  db = test_guest_resolve(&guest, "db.test");
  tcp = (test_tcp){.wide = wide};
  test_tcp_connect(&guest, &tcp, db, 7);
  server = accept_one();
}

static int setup(void **state) {
  test_env_setup(state);
  test_env *env = *state;
  listener = test_loopback_socket(SOCK_STREAM, &listener_port);
  test_guest_start(&guest, env->ctx, env->folder, POLICY, listener_port);
  open_connection();
  return 0;
}

static int setup_wide(void **state) {
  wide = true;
  return setup(state);
}

static int teardown(void **state) {
  wide = false;
  test_guest_stop(&guest);
  abx__close(&server);
  abx__close(&listener);
  return test_env_teardown(state);
}

/* What the server's next read gives: a count, 0 at the end, or minus an errno. */
static ssize_t server_read(void *data, size_t len) {
  ssize_t count;
  test_guest_until(&guest, (count = recv(server, data, len, 0)) >= 0 || errno != EAGAIN);
  return count < 0 ? -errno : count;
}

static void expect_at_server(const char *text) {
  char data[64] = "";
  assert_int_equal(server_read(data, sizeof data - 1), strlen(text));
  assert_string_equal(data, text);
}

static void guest_says(const char *text) {
  test_guest_until(&guest, tcp.open);
  assert_int_equal(test_tcp_send(&guest, &tcp, text, strlen(text)), strlen(text));
}

static void server_says(const char *text) {
  assert_int_equal(abx__write_all(server, text, strlen(text)), 0);
}

static void server_resets(void) {
  setsockopt(server, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
  abx__close(&server);
}

static json_t *closing_record(void) {
  test_guest_until(&guest, test_guest_record(&guest, "event", "close"));
  return test_guest_record(&guest, "event", "close");
}

static void server_speaks_first_and_last(void **state) {
  (void)state;
  server_says("hello");
  test_guest_until(&guest, tcp.received.len == 5);
  guest_says("bye");
  test_tcp_signal(&guest, &tcp, ABX__TCP_FIN);
  expect_at_server("bye");
  expect_at_server("");
  server_says(", later");
  abx__close(&server);
  test_guest_until(&guest, tcp.ended);
  assert_string_equal(tcp.received.data, "hello, later");
  json_t *record = closing_record();
  assert_int_equal(abx__json_int(record, "sent", 0), 3);
  assert_int_equal(abx__json_int(record, "received", 0), 12);
  assert_null(abx__json_string(record, "reason"));
  assert_false(tcp.reset);
}

static void guest_may_send_after_the_server_has_finished(void **state) {
  shutdown(server, SHUT_WR);
  test_guest_until(&guest, tcp.ended);
  guest_says("still here");
  test_tcp_signal(&guest, &tcp, ABX__TCP_FIN);
  expect_at_server("still here");
  expect_at_server("");
  assert_null(abx__json_string(closing_record(), "reason"));
  abx_ctx *ctx = ((test_env *)*state)->ctx;
  test_guest_until(&guest, abx_ctx_timeout(ctx) < 0); /* nothing is left to tick */
}

static void server_reset_follows_its_data(void **state) {
  (void)state;
  guest_says("request");
  expect_at_server("request");
  server_says("too large");
  server_resets();
  test_guest_until(&guest, tcp.reset);
  assert_string_equal(tcp.received.data, "too large");
  assert_false(tcp.ended);
  assert_string_equal(abx__json_string(closing_record(), "reason"), "reset by the server");
}

static void server_may_reset_before_the_handshake(void **state) {
  (void)state;
  server_says("go away");
  server_resets();
  test_guest_until(&guest, tcp.reset);
  assert_string_equal(tcp.received.data, "go away");
  assert_false(tcp.ended);
}

static void writing_to_a_closed_server_resets(void **state) {
  (void)state;
  abx__close(&server);
  test_guest_until(&guest, tcp.ended);
  test_guest_until(&guest, (test_tcp_send(&guest, &tcp, "x", 1), tcp.reset));
}

static void guest_reset_reaches_the_server(void **state) {
  (void)state;
  guest_says("last words");
  test_tcp_signal(&guest, &tcp, ABX__TCP_RST);
  expect_at_server("last words");
  assert_int_equal(server_read(&(char){0}, 1), -ECONNRESET);
}

static void stopping_resets_only_what_was_unfinished(void **state) {
  (void)state;
  static test_tcp unfinished;
  test_tcp_connect(&guest, &unfinished, db, 7);
  int second = accept_one();
  test_guest_until(&guest, unfinished.open);
  guest_says("all of it");
  test_tcp_signal(&guest, &tcp, ABX__TCP_FIN);
  test_guest_until(&guest, tcp.acked == tcp.next);
  test_guest_unplug(&guest);
  expect_at_server("all of it");
  expect_at_server("");
  assert_int_equal(send(server, "", 0, MSG_NOSIGNAL), 0);
  close(server);
  server = second;
  assert_int_equal(server_read(&(char){0}, 1), -ECONNRESET);
}

static void refusal_is_real(void **state) {
  (void)state;
  static test_tcp second;
  abx__close(&listener);
  test_tcp_connect(&guest, &second, db, 7);
  test_guest_until(&guest, second.reset);
  assert_false(second.open);
  assert_non_null(test_guest_record(&guest, "verdict", "allow"));
  assert_contains(abx__json_string(test_guest_record(&guest, "kind", "connect"), "error"),
                  "refused");
}

static size_t send_until_stalled(void) {
  size_t sent = 0;
  test_guest_until(&guest, tcp.open);
  for (int quiet = 0; quiet < 50; test_guest_poll(&guest, 1)) {
    size_t len = test_tcp_send(&guest, &tcp, pattern_at(sent), 65536);
    quiet = len ? 0 : quiet + 1;
    sent += len;
    assert_true(sent < 64 << 20);
  }
  return sent;
}

/* libslirp would drop what it still held when both sides had closed. */
static void slow_server_gets_everything_after_both_have_closed(void **state) {
  (void)state;
  size_t sent = send_until_stalled(), received = 0;
  test_tcp_signal(&guest, &tcp, ABX__TCP_FIN);
  shutdown(server, SHUT_WR);
  test_guest_until(&guest, tcp.ended);
  for (int i = 0; i < 20; i++) test_guest_poll(&guest, 1);
  static uint8_t data[65536];
  for (ssize_t len; (len = server_read(data, sizeof data)) != 0; received += (size_t)len) {
    assert_true(len > 0);
    assert_memory_equal(data, pattern_at(received), (size_t)len);
  }
  assert_int_equal(received, sent);
}

static void slow_guest_holds_the_server_back(void **state) {
  (void)state;
  test_guest_until(&guest, tcp.open);
  tcp.window = 0;
  test_tcp_signal(&guest, &tcp, 0);
  size_t sent = 0;
  for (int quiet = 0; quiet < 50; test_guest_poll(&guest, 1)) {
    ssize_t len = send(server, pattern_at(sent), 65536, 0);
    quiet = len > 0 ? 0 : quiet + 1;
    sent += len > 0 ? (size_t)len : 0;
    assert_true(sent < 64 << 20);
  }
  abx__close(&server);
  tcp.window = UINT16_MAX;
  test_tcp_signal(&guest, &tcp, 0);
  test_guest_until(&guest, tcp.ended);
  assert_int_equal(tcp.received.len, sent);
  for (size_t at = 0; at < sent; at += 65536)
    assert_memory_equal(tcp.received.data + at, pattern_at(at), ABX__MIN(65536, sent - at));
}

/* The guest never probes, so it moves on only if it is told that the window has opened. */
static void upload_goes_on_when_the_server_reads_again(void **state) {
  (void)state;
  static uint8_t data[65536];
  size_t sent = send_until_stalled(), total = sent + (1 << 20);
  for (size_t received = 0; received < total;) {
    ssize_t len;
    test_guest_until(&guest, (sent += test_tcp_send(&guest, &tcp, pattern_at(sent),
                                                    ABX__MIN(total - sent, 65536)),
                              (len = recv(server, data, sizeof data, 0)) > 0));
    assert_memory_equal(data, pattern_at(received), (size_t)len);
    received += (size_t)len;
  }
}

static void upload_gets_a_window_beyond_64_kib(void **state) {
  (void)state;
  test_guest_until(&guest, tcp.open);
  test_tcp_send(&guest, &tcp, pattern, 40000);
  test_guest_until(&guest, tcp.acked == tcp.next);
  assert_true(tcp.limit - tcp.acked > 128 * 1024);
}

static size_t served;

static void serve_some(size_t total) {
  ssize_t len = send(server, pattern_at(served), ABX__MIN(total - served, 65536), 0);
  if (len > 0) served += (size_t)len;
}

/* Runs the loop, while the server writes the pattern up to `total`. */
static void serve_until(const test_tcp *to, size_t total, size_t received) {
  test_guest_until(&guest, (serve_some(total), to->received.len >= received));
}

static void expect_pattern(const test_tcp *at, size_t len) {
  assert_int_equal(at->received.len, len);
  for (size_t i = 0; i < len; i += 65536)
    assert_memory_equal(at->received.data + i, pattern_at(i), ABX__MIN(65536, len - i));
}

/* Returns how much more a guest gets after its last ack. */
static size_t download_unacknowledged(test_tcp *to) {
  served = 0;
  test_guest_until(&guest, to->open);
  serve_until(to, 200000, 200000);
  to->mute = true;
  for (int quiet = 0; quiet < 20; test_guest_poll(&guest, 1)) {
    size_t before = served;
    serve_some(2 << 20);
    quiet = served == before ? quiet + 1 : 0;
  }
  return to->received.len - 200000;
}

static void download_runs_ahead_up_to_a_cap(void **state) {
  (void)state;
  assert_in_range(download_unacknowledged(&tcp), ABX__MAX_EARLY_ACK / 2,
                  ABX__MAX_EARLY_ACK + UINT16_MAX);
  tcp.mute = false;
  test_tcp_signal(&guest, &tcp, 0);
  serve_until(&tcp, 2 << 20, 2 << 20);
  expect_pattern(&tcp, 2 << 20);
}

static void download_stays_in_the_guests_window(void **state) {
  (void)state;
  tcp.window = 1000;
  assert_in_range(download_unacknowledged(&tcp), UINT16_MAX + 1, 1000 << 7);
}

static void few_downloads_run_ahead_at_once(void **state) {
  (void)state;
  static test_tcp many[ABX__MAX_EARLY_ACK_FLOWS + 1];
  int servers[ABX__COUNT(many)];
  for (size_t i = 0; i < ABX__COUNT(many); i++) {
    many[i] = (test_tcp){.wide = true};
    test_tcp_connect(&guest, &many[i], db, 7);
    servers[i] = server;
    server = accept_one();
    assert_int_equal(download_unacknowledged(&many[i]) > UINT16_MAX, i < ABX__MAX_EARLY_ACK_FLOWS);
  }
  for (size_t i = 0; i < ABX__COUNT(many); i++) close(servers[i]);
}

/* libslirp has dropped these bytes by then. The second loss is of all that was sent, so no
 * duplicate ack tells of it. */
static void lost_segments_are_sent_again(void **state) {
  (void)state;
  served = 0;
  test_guest_until(&guest, tcp.open);
  serve_until(&tcp, 1 << 20, 1 << 20);
  tcp.losses = 1;
  serve_until(&tcp, 2 << 20, 2 << 20);
  tcp.losses = SIZE_MAX;
  for (int i = 0; i < 50; i++, test_guest_poll(&guest, 1)) serve_some((2 << 20) + 200000);
  abx__close(&server);
  tcp.losses = 0;
  test_guest_until(&guest, tcp.ended);
  expect_pattern(&tcp, served);
}

static void nothing_is_queued_out_of_order(void **state) {
  (void)state;
  test_guest_until(&guest, tcp.open);
  abx__packet early = test_tcp_segment(&tcp, 0, "X", 1);
  early.sequence++;
  test_guest_send(&guest, early);
  guest_says("a");
  expect_at_server("a");
  guest_says("b");
  expect_at_server("b");
}

/* The scripted guest starts shortly before its sequence numbers wrap. */
static void send_up_to_number_zero(void) {
  test_guest_until(&guest, tcp.open);
  for (; tcp.next != 0; test_guest_poll(&guest, 0))
    test_tcp_send(&guest, &tcp, pattern, ABX__MIN(0 - tcp.next, 20000U));
}

static void sequence_numbers_may_wrap(void **state) {
  (void)state;
  static uint8_t data[65536];
  send_up_to_number_zero();
  for (size_t left = 0 - tcp.first; left;) left -= (size_t)server_read(data, left);
  guest_says("on");
  expect_at_server("on");
}

static void a_wrap_on_a_closing_connection_resets_it(void **state) {
  (void)state;
  shutdown(server, SHUT_WR);
  test_guest_until(&guest, tcp.ended);
  send_up_to_number_zero();
  test_guest_until(&guest, tcp.reset);
}

static void a_last_segment_at_the_wrap_resets_too(void **state) {
  (void)state;
  send_up_to_number_zero();
  shutdown(server, SHUT_WR);
  test_guest_until(&guest, tcp.ended);
  test_tcp_signal(&guest, &tcp, ABX__TCP_FIN);
  test_guest_until(&guest, tcp.reset);
}

static void one_guest_port_serves_two_destinations(void **state) {
  test_env *env = *state;
  test_guest_stop(&guest);
  test_guest_start(&guest, env->ctx, env->folder,
                   "{ allow = { { 'tcp://*.two.test:7', to = '127.0.0.1:%u' } } }", listener_port);
  static test_tcp both[2];
  for (int i = 0; i < 2; i++) {
    both[i].route.source_port = 4000;
    test_tcp_connect(&guest, &both[i], test_guest_resolve(&guest, i ? "b.two.test" : "a.two.test"),
                     7);
    abx__close(&server);
    server = accept_one();
    server_says(i ? "b" : "a");
    test_guest_until(&guest, both[i].received.len);
  }
  assert_string_equal(both[0].received.data, "a");
  assert_string_equal(both[1].received.data, "b");
  assert_false(both[0].reset);
}

static void a_new_deny_rule_closes_it(void **state) {
  (void)state;
  guest_says("before");
  expect_at_server("before");
  json_t *rule;
  assert_int_equal(abx__rule_from_text("db.test", false, &rule, NULL), 0);
  assert_int_equal(abx__policy_add_rule(guest.spec.policy, false, rule, NULL), 0);
  json_decref(rule);
  test_guest_until(&guest, tcp.reset);
  assert_int_equal(server_read(&(char){0}, 1), -ECONNRESET);
  assert_contains(abx__json_string(closing_record(), "reason"), "db.test");
}

static void works_beneath_a_long_path(void **state) {
  test_env *env = *state;
  char folder[PATH_MAX];
  abx__path(folder, NULL, "%s/%0200d", env->folder, 0);
  assert_int_equal(mkdir(folder, 0700), 0);
  test_guest_stop(&guest);
  abx__close(&server);
  test_guest_start(&guest, env->ctx, folder, POLICY, listener_port);
  open_connection();
  guest_says("deep");
  expect_at_server("deep");
}

/* Opens connections, which nobody accepts, until one is refused. Returns how many opened. */
static size_t open_until_refused(rlim_t descriptors) {
  static test_tcp many[ABX__MAX_FLOWS];
  struct rlimit before, limit;
  getrlimit(RLIMIT_NOFILE, &before);
  limit = (struct rlimit){descriptors, before.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &limit) < 0) skip();
  size_t count = 0;
  for (; count < ABX__COUNT(many); count++) {
    many[count] = (test_tcp){0};
    test_tcp_connect(&guest, &many[count], db, 7);
    test_guest_until(&guest, many[count].open || many[count].reset);
    if (many[count].reset) break;
  }
  int spare = dup(listener);
  assert_true(spare >= 0 && (rlim_t)spare < descriptors - 16);
  close(spare);
  setrlimit(RLIMIT_NOFILE, &before);
  guest_says("the first still works");
  expect_at_server("the first still works");
  return count;
}

static void connections_are_capped(void **state) {
  (void)state;
  assert_int_equal(open_until_refused(10240), ABX__MAX_FLOWS - 1);
  assert_contains((char *)guest.notices.data, "too many open connections");
}

static void descriptors_are_left_for_the_embedder(void **state) {
  (void)state;
  assert_in_range(open_until_refused(256), 40, 80);
  assert_contains((char *)guest.notices.data, "ulimit -n");
}

#define tcp_test(function) cmocka_unit_test_setup_teardown(function, setup, teardown)
#define wide_test(function) \
  { #function ", wide", function, setup_wide, teardown, NULL }

int main(void) {
  clearenv();
  for (size_t i = 0; i < sizeof pattern; i++) pattern[i] = (uint8_t)(i % 251);
  const struct CMUnitTest tests[] = {
      tcp_test(server_speaks_first_and_last),
      tcp_test(guest_may_send_after_the_server_has_finished),
      tcp_test(server_reset_follows_its_data),
      tcp_test(server_may_reset_before_the_handshake),
      tcp_test(writing_to_a_closed_server_resets),
      tcp_test(guest_reset_reaches_the_server),
      tcp_test(stopping_resets_only_what_was_unfinished),
      tcp_test(refusal_is_real),
      tcp_test(slow_server_gets_everything_after_both_have_closed),
      tcp_test(slow_guest_holds_the_server_back),
      tcp_test(upload_goes_on_when_the_server_reads_again),
      wide_test(upload_goes_on_when_the_server_reads_again),
      wide_test(server_speaks_first_and_last),
      wide_test(a_wrap_on_a_closing_connection_resets_it),
      wide_test(server_reset_follows_its_data),
      wide_test(slow_server_gets_everything_after_both_have_closed),
      wide_test(slow_guest_holds_the_server_back),
      wide_test(upload_gets_a_window_beyond_64_kib),
      wide_test(download_runs_ahead_up_to_a_cap),
      wide_test(download_stays_in_the_guests_window),
      wide_test(few_downloads_run_ahead_at_once),
      wide_test(lost_segments_are_sent_again),
      tcp_test(nothing_is_queued_out_of_order),
      tcp_test(sequence_numbers_may_wrap),
      tcp_test(a_wrap_on_a_closing_connection_resets_it),
      tcp_test(a_last_segment_at_the_wrap_resets_too),
      tcp_test(one_guest_port_serves_two_destinations),
      tcp_test(a_new_deny_rule_closes_it),
      tcp_test(works_beneath_a_long_path),
      tcp_test(connections_are_capped),
      tcp_test(descriptors_are_left_for_the_embedder),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
