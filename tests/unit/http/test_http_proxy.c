/* Tests the proxy between two sockets of the test's own, with a clock that can jump. */
#include <errno.h>
#include <mbedtls/x509_crt.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "http/conn.h"
#include "loop/loop.h"
#include "support/proxy_rig.h"
#include "support/unit.h"

static time_t skipped_seconds;

/* Takes the place of the C library's, for libuv too. */
__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *now) {
  int rc = (int)syscall(SYS_clock_gettime, clock, now);
  if (rc == 0 && clock != CLOCK_REALTIME) now->tv_sec += skipped_seconds;
  return rc;
}

typedef struct scene {
  test_env *env;
  proxy_rig rig;
  abx__http_conn *conn;
  int guest, server;

  abx__task dialling;
  abx__http_dial_done done;
  void *done_user;
  abx__http_dialled result;
  int dials, cancels, blocks, closes;
  bool plain, never_connects;
  uint64_t sent;
  char reason[320];
} scene;

static int pair_with(int *ours) {
  int pair[2];
  assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
  *ours = pair[0];
  return pair[1];
}

static void connect_now(void *user) {
  scene *s = user;
  s->result.fd = s->result.error ? -1 : pair_with(&s->server);
  s->done(s->done_user, &s->result);
}

static void *dial(void *user, bool plain, abx__http_dial_done done, void *done_user) {
  scene *s = user;
  s->dials++;
  s->plain = plain;
  s->done = done;
  s->done_user = done_user;
  if (!s->never_connects) abx__defer(s->rig.ctx, &s->dialling, connect_now, s);
  return s;
}

static void cancel_dial(void *user, void *attempt) {
  (void)attempt;
  ((scene *)user)->cancels++;
  abx__task_cancel(&((scene *)user)->dialling);
}

static void blocked(void *user, const char *reason) {
  (void)reason;
  ((scene *)user)->blocks++;
}

static void closed(void *user, uint64_t sent, uint64_t received, const char *reason) {
  (void)received;
  scene *s = user;
  s->closes++;
  s->sent = sent;
  snprintf(s->reason, sizeof s->reason, "%s", reason ? reason : "");
}

static int set_up(void **state) {
  static const abx__http_events events = {dial, cancel_dial, blocked, closed};
  scene *s = calloc(1, sizeof *s);
  if (!s || test_env_setup(state) != 0) abort();
  s->env = *state;
  *state = s;
  s->server = -1;
  assert_int_equal(proxy_rig_open(&s->rig, s->env->ctx,
                                  "return { allow = { { 'a.test', paths = { '/pub/**' } },"
                                  "  { 'a.test', paths = { '/ro' }, max_upload = 0 } } }",
                                  NULL, &(abx__error){0}),
                   0);
  abx__http_target target = {.host = "a.test", .port = 80, .inspect = true};
  int helper = proxy_rig_frontend(&s->rig, pair_with(&s->guest));
  s->conn = abx__http_accept(s->rig.http, helper, &target, &events, s);
  return 0;
}

static int tear_down(void **state) {
  scene *s = *state;
  proxy_rig_close(&s->rig);
  assert_int_equal(s->closes, 1);
  close(s->guest);
  if (s->server >= 0) close(s->server);
  *state = s->env;
  free(s);
  return test_env_teardown(state);
}

/* Nothing here waits for a thread or a timer, so a few iterations bring it to rest. */
static void settle(scene *s) {
  for (int iteration = 0; iteration < 20; iteration++) abx_ctx_run(s->rig.ctx, 0);
}

static void say(scene *s, int fd, const char *text) {
  assert_int_equal(write(fd, text, strlen(text)), strlen(text));
  settle(s);
}

static const char *heard(int fd) {
  static char text[2048];
  ssize_t len = read(fd, text, sizeof text - 1);
  text[len < 0 ? 0 : len] = 0;
  return len == 0 ? "(closed)" : text;
}

static void skip_time(scene *s, time_t seconds) {
  uint64_t before = uv_now(s->rig.ctx->loop);
  skipped_seconds += seconds;
  settle(s);
  assert_true(uv_now(s->rig.ctx->loop) >= before + (uint64_t)seconds * 1000);
}

#define REQUEST "GET /pub/x HTTP/1.1\r\nHost: a.test\r\n\r\n"

static void no_timeout_cuts_a_slow_server(void **state) {
  scene *s = *state;
  skip_time(s, 3600);
  say(s, s->guest, REQUEST);
  assert_string_equal(heard(s->server), REQUEST);
  skip_time(s, 900);
  say(s, s->server, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\no");
  skip_time(s, 3600);
  say(s, s->server, "k");
  assert_string_equal(heard(s->guest), "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok");
  skip_time(s, 3600);
  say(s, s->guest, REQUEST);
  assert_string_equal(heard(s->server), REQUEST);
  assert_int_equal(s->dials, 1);
}

static void a_refused_request_dials_nothing(void **state) {
  scene *s = *state;
  say(s, s->guest, "GET /private HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n");
  assert_contains(heard(s->guest), "HTTP/1.1 403 Forbidden");
  assert_string_equal(heard(s->guest), "(closed)");
  assert_true(s->dials == 0 && s->blocks == 1 && s->closes == 0);
  skip_time(s, 6); /* the guest never closes its side */
  assert_int_equal(s->closes, 1);
}

static void plain_http_goes_to_a_proxy_in_absolute_form(void **state) {
  scene *s = *state;
  s->result = (abx__http_dialled){.via_proxy = true, .proxy_authorization = "Basic b3Vycw=="};
  say(s, s->guest, "GET /pub/x?y HTTP/1.1\r\nHost: A.test\r\nProxy-Authorization: theirs\r\n\r\n");
  assert_true(s->plain);
  assert_string_equal(heard(s->server),
                      "GET http://a.test/pub/x?y HTTP/1.1\r\nHost: a.test\r\n"
                      "Proxy-Authorization: Basic b3Vycw==\r\n\r\n");
}

static void a_proxys_password_does_not_come_back(void **state) {
  scene *s = *state;
  s->result = (abx__http_dialled){.via_proxy = true, .proxy_authorization = "Basic bWU6cD8/Pw=="};
  say(s, s->guest, "TRACE /pub/x HTTP/1.1\r\nHost: a.test\r\nMax-Forwards: 0\r\n\r\n");
  say(s, s->server, "HTTP/1.1 200 OK\r\nContent-Length: 18\r\n\r\nBasic bWU6cD8/Pw==");
  assert_contains(heard(s->guest), "\r\n\r\nBasic **********==");
  say(s, s->guest, REQUEST);
  say(s, s->server, "HTTP/1.1 503 No\r\nContent-Length: 18\r\n\r\nbWU6cD8%2FPw%3D%3D");
  assert_contains(heard(s->guest), "\r\n\r\n************%3D%3D");
}

static void a_method_is_judged_and_sent_in_capitals(void **state) {
  scene *s = *state;
  say(s, s->guest, "get /pub/x HTTP/1.1\r\nHost: a.test\r\n\r\n");
  assert_string_equal(heard(s->server), REQUEST);
}

static void a_guarded_address_gives_a_403(void **state) {
  scene *s = *state;
  s->result = (abx__http_dialled){.error = "it is private", .denied = true};
  say(s, s->guest, REQUEST);
  const char *reply = heard(s->guest);
  assert_contains(reply, "HTTP/1.1 403");
  assert_contains(reply, "a.test:80: it is private\n");
}

static void closing_cancels_a_dial(void **state) {
  scene *s = *state;
  s->never_connects = true;
  say(s, s->guest, REQUEST);
  abx__http_close(s->conn, "revoked");
  assert_true(s->cancels == 1 && s->closes == 1 && s->sent >= strlen(REQUEST));
  settle(s);
  assert_string_equal(s->reason, "revoked");
  assert_string_equal(heard(s->guest), "(closed)");
}

static void what_follows_a_response_answers_no_later_request(void **state) {
  scene *s = *state;
  say(s, s->guest, REQUEST REQUEST);
  int first = s->server;
  say(s, first, "HTTP/1.1 204 No\r\n\r\nHTTP/1.1 200 Stray\r\nContent-Length: 0\r\n\r\n");
  assert_string_equal(heard(s->guest), "HTTP/1.1 204 No\r\n\r\n");
  assert_int_equal(s->dials, 2);
  close(first);
}

enum { H2_DATA, H2_HEADERS, H2_RESET = 3, H2_SETTINGS, END_STREAM = 1, END_HEADERS = 4 };
/* GET http://a.test/ro, in HPACK. */
#define H2_REQUEST "\x82\x86\x04\x03/ro\x01\x06\x61.test"
#define H2_FRAME(out, type, flags, text) add_frame(out, type, flags, text, sizeof(text) - 1)

static void add_frame(abx__buf *out, uint8_t type, uint8_t flags, const void *body, size_t len) {
  abx__buf_u32(out, (uint32_t)len << 8 | type);
  abx__buf_u8(out, flags);
  abx__buf_u32(out, type != H2_SETTINGS);
  abx__buf_add(out, body, len);
}

static void say_frames(scene *s, int fd, abx__buf *frames) {
  assert_int_equal(write(fd, frames->data, frames->len), frames->len);
  abx__buf_free(frames);
  settle(s);
}

static void ask_in_h2(scene *s, const abx__buf *fields) {
  abx__buf out = {0};
  abx__buf_text(&out, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
  H2_FRAME(&out, H2_SETTINGS, 0, "");
  add_frame(&out, H2_HEADERS, END_HEADERS, fields->data, fields->len);
  say_frames(s, s->guest, &out);
}

static void a_body_that_comes_with_a_reset_goes_nowhere(void **state) {
  scene *s = *state;
  abx__buf out = {0};
  char sent[2048];
  abx__buf_text(&out, H2_REQUEST);
  ask_in_h2(s, &out);
  abx__buf_free(&out);
  H2_FRAME(&out, H2_SETTINGS, 0, "");
  say_frames(s, s->server, &out);
  H2_FRAME(&out, H2_DATA, END_STREAM, "smuggled");
  H2_FRAME(&out, H2_RESET, 0, "\0\0\0\x08");
  say_frames(s, s->guest, &out);
  ssize_t len = read(s->server, sent, sizeof sent);
  assert_true(len > 0 && memmem(sent, (size_t)len, "/ro", 3));
  assert_null(memmem(sent, (size_t)len, "smuggled", 8));
}

static void ask_with_cookies(scene *s, size_t count) {
  abx__buf fields = {0};
  s->never_connects = true;
  abx__buf_text(&fields, H2_REQUEST);
  while (count--) abx__buf_text(&fields, "\x0f\x11\x01x");
  ask_in_h2(s, &fields);
  abx__buf_free(&fields);
}

static void split_cookies_are_joined(void **state) {
  scene *s = *state;
  ask_with_cookies(s, 3);
  const abx__exchange *exchange = ABX__OWNER(s->conn->exchanges.first, abx__exchange, node);
  const abx__headers *fields = &exchange->request.fields;
  assert_int_equal(abx__headers_count(fields, "cookie"), 1);
  assert_string_equal(abx__headers_get(fields, "cookie"), "x; x; x");
}

static void split_cookies_count_as_fields(void **state) {
  ask_with_cookies(*state, ABX__MAX_HEADERS);
  assert_int_equal(((scene *)*state)->dials, 0);
}

/* How many bytes the socket takes before the proxy stops reading it. */
static size_t flood(scene *s, int fd, const void *data, size_t len) {
  size_t total = 0;
  for (int refusals = 0; refusals < 2 && total < 64 << 20;) {
    ssize_t written = send(fd, (const char *)data + total % len, len - total % len, MSG_NOSIGNAL);
    assert_true(written > 0 || errno == EAGAIN);
    refusals = written > 0 ? 0 : refusals + 1;
    if (written > 0) total += (size_t)written;
    if (written < 0) settle(s);
  }
  return total;
}

static void a_server_that_does_not_read_holds_the_guest_back(void **state) {
  scene *s = *state;
  static const char block[1 << 16];
  say(s, s->guest, "PUT /pub/x HTTP/1.1\r\nHost: a.test\r\nContent-Length: 1000000000\r\n\r\n");
  assert_in_range(flood(s, s->guest, block, sizeof block), 1, 4 << 20);
}

static void a_guest_that_does_not_read_its_refusals_is_held_back(void **state) {
  scene *s = *state;
  static const char refused[] = "GET /private HTTP/1.1\r\nHost: a.test\r\n\r\n";
  assert_in_range(flood(s, s->guest, refused, strlen(refused)), 1, 4 << 20);
}

static void the_boxs_caps_fail_one_request(void **state) {
  scene *s = *state;
  static char large[60000];
  memset(large, 'x', sizeof large - 1);
  s->never_connects = true;
  s->rig.http->buffered = ABX__MAX_BUFFERED;
  say(s, s->guest, "PUT /pub/x HTTP/1.1\r\nHost: a.test\r\nContent-Length: 59999\r\n\r\n");
  say(s, s->guest, large);
  assert_contains(heard(s->guest), "256 MiB");
  s->rig.http->exchanges = ABX__MAX_EXCHANGES;
  say(s, s->guest, REQUEST);
  skip_time(s, 6);
  assert_contains(s->reason, "too many open requests");
}

static void heads_count_towards_a_cap(void **state) {
  scene *s = *state;
  s->never_connects = true;
  say(s, s->guest, REQUEST);
  assert_int_equal(s->rig.http->buffered_heads, strlen("/pub/x"
                                                       "Host"
                                                       "a.test"));
  s->rig.http->buffered_heads += ABX__MAX_BUFFERED_HEADS;
  assert_null(abx__exchange_new(s->conn));
  abx__http_close(s->conn, NULL);
  assert_int_equal(s->rig.http->buffered_heads, ABX__MAX_BUFFERED_HEADS);
}

static void a_body_that_waits_behind_the_mask_counts_too(void **state) {
  scene *s = *state;
  static char large[60000];
  memset(large, 'x', sizeof large - 1);
  s->result = (abx__http_dialled){.via_proxy = true, .proxy_authorization = "Basic b3Vycw=="};
  s->rig.http->buffered = ABX__MAX_BUFFERED;
  say(s, s->guest, REQUEST);
  say(s, s->server, "HTTP/1.1 503 No\r\nContent-Length: 59999\r\n\r\n");
  assert_contains(heard(s->guest), "503 No");
  /* As over HTTP/2, where a body arrives between two steps of its exchange. */
  abx__exchange *exchange = ABX__OWNER(s->conn->exchanges.first, abx__exchange, node);
  abx__buf_text(&exchange->download.data, large);
  abx__exchange_advance(exchange);
  assert_true(exchange->broken);
  assert_int_equal(exchange->download.data.len + exchange->answer->data.len, 0);
}

static void a_stored_ca_signs_as_before(void **state) {
  scene *s = *state;
  json_t *saved = abx__ca_save(s->rig.ca);
  abx__ca *loaded = abx__ca_load(saved);
  assert_non_null(loaded);
  abx__buf pem = {0};
  abx__ca_write_pem(s->rig.ca, &pem);
  mbedtls_x509_crt root, leaf;
  mbedtls_x509_crt_init(&root);
  mbedtls_x509_crt_init(&leaf);
  assert_int_equal(mbedtls_x509_crt_parse(&root, pem.data, pem.len + 1), 0);
  const char *host = "a-name-that-is-too-long-for-a-common-name.which-ends-at-64.bytes.a.test";
  abx__cur der = abx__ca_certify(loaded, host);
  assert_int_equal(mbedtls_x509_crt_parse_der(&leaf, der.at, der.left), 0);
  assert_int_equal(mbedtls_x509_crt_verify(&leaf, &root, NULL, host, &(uint32_t){0}, NULL, NULL),
                   0);

  json_object_set_new(saved, "not_after", json_integer(time(NULL) + 86400));
  assert_null(abx__ca_load(saved));
  mbedtls_x509_crt_free(&root);
  mbedtls_x509_crt_free(&leaf);
  abx__buf_free(&pem);
  abx__ca_free(loaded);
  json_decref(saved);
}

#define scene_test(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void) {
  const struct CMUnitTest tests[] = {
      scene_test(no_timeout_cuts_a_slow_server),
      scene_test(a_refused_request_dials_nothing),
      scene_test(plain_http_goes_to_a_proxy_in_absolute_form),
      scene_test(a_proxys_password_does_not_come_back),
      scene_test(a_method_is_judged_and_sent_in_capitals),
      scene_test(a_guarded_address_gives_a_403),
      scene_test(closing_cancels_a_dial),
      scene_test(what_follows_a_response_answers_no_later_request),
      scene_test(a_body_that_comes_with_a_reset_goes_nowhere),
      scene_test(split_cookies_are_joined),
      scene_test(split_cookies_count_as_fields),
      scene_test(a_server_that_does_not_read_holds_the_guest_back),
      scene_test(a_guest_that_does_not_read_its_refusals_is_held_back),
      scene_test(the_boxs_caps_fail_one_request),
      scene_test(heads_count_towards_a_cap),
      scene_test(a_body_that_waits_behind_the_mask_counts_too),
      scene_test(a_stored_ca_signs_as_before),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
