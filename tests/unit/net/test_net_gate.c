/* Tests what the gate answers, refuses and reports, and how it dials. Every address is on
 * loopback. */
#include <errno.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "core/fs.h"
#include "net/dial/happy_eyeballs.h"
#include "net/dns.h"
#include "policy/owner.h"
#include "support/frame_guest.h"
#include "support/unit.h"

static test_guest guest;
static test_tcp tcp;
static int listener, datagrams;
static uint16_t tcp_port, udp_port;
static bool isolated;

/* The host's resolver, for this program: each name has the one address in `resolves_to`. */
static const char *resolves_to;
static atomic_int host_lookups;

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **out) {
  (void)name, (void)service, (void)hints;
  host_lookups++;
  abx__address address;
  if (!resolves_to || !abx__address_parse(resolves_to, &address)) return EAI_NONAME;
  struct sockaddr_in6 *mapped = calloc(1, sizeof *mapped);
  mapped->sin6_family = AF_INET6;
  memcpy(&mapped->sin6_addr, &address, sizeof address);
  *out = calloc(1, sizeof **out);
  **out = (struct addrinfo){.ai_family = AF_INET6, .ai_addr = (struct sockaddr *)mapped};
  return 0;
}

void freeaddrinfo(struct addrinfo *list) {
  free(list->ai_addr);
  free(list);
}

static int setup(void **state) {
  listener = test_loopback_socket(SOCK_STREAM, &tcp_port);
  datagrams = test_loopback_socket(SOCK_DGRAM, &udp_port);
  tcp = (test_tcp){0};
  resolves_to = NULL;
  host_lookups = 0;
  return test_env_setup(state);
}

static int teardown(void **state) {
  test_guest_stop(&guest);
  abx__close(&listener);
  abx__close(&datagrams);
  return test_env_teardown(state);
}

#define START(...) \
  test_guest_start(&guest, ((test_env *)*state)->ctx, ((test_env *)*state)->folder, __VA_ARGS__)
#define NOTICES ((char *)guest.notices.data)

static void add_rule(bool allows, const char *text) {
  json_t *rule;
  assert_int_equal(abx__rule_from_text(text, allows, &rule, NULL), 0);
  assert_int_equal(abx__policy_add_rule(guest.spec.policy, allows, rule, NULL), 0);
  json_decref(rule);
}

static void expect_reset(uint32_t address, uint16_t port) {
  abx__list_remove(&tcp.node);
  tcp = (test_tcp){0};
  test_tcp_connect(&guest, &tcp, address, port);
  test_guest_until(&guest, tcp.reset || tcp.open);
  assert_false(tcp.open);
}

static void expect_unreachable(abx__packet packet) {
  const abx__packet *reply = test_guest_ask(&guest, packet);
  assert_int_equal(reply->kind, ABX__PACKET_ICMP);
  assert_int_equal(reply->type, ABX__ICMP_UNREACHABLE);
}

static void expect_nothing_arrived(void) {
  assert_int_equal(accept(listener, NULL, NULL), -1);
  assert_int_equal(recv(datagrams, &(char){0}, 1, 0), -1);
}

static abx__packet ping(uint32_t address) {
  abx__packet echo = test_datagram(address, 0, "ping", 4);
  echo.kind = ABX__PACKET_ICMP;
  echo.type = ABX__ICMP_ECHO;
  echo.sequence = 0xabcd0007;
  return echo;
}

static void nothing_leaves_by_default(void **state) {
  START("{}");
  static const uint16_t types[] = {1, 2, 5, 15, 16, 28, 33, 65, 255};
  for (size_t i = 0; i < ABX__COUNT(types); i++)
    assert_int_equal(test_guest_query(&guest, "secret.test", types[i]), ABX__DNS_NO_SUCH_NAME);
  static const uint32_t addresses[] = {INADDR_LOOPBACK, ABX__GATEWAY_ADDRESS, 0xc6120101};
  for (size_t i = 0; i < ABX__COUNT(addresses); i++) {
    expect_reset(addresses[i], tcp_port);
    expect_unreachable(test_datagram(addresses[i], udp_port, "x", 1));
  }
  expect_unreachable(ping(INADDR_LOOPBACK));
  expect_nothing_arrived();
  assert_int_equal(host_lookups, 0);
  assert_null(test_guest_record(&guest, "verdict", "allow"));
}

static void resolving_grants_nothing_and_asks_nobody(void **state) {
  START("{ allow = { '*.docs.test' } }");
  uint32_t address = test_guest_resolve(&guest, "A.docs.test");
  assert_true(abx__is_stand_in(address));
  assert_int_equal(test_guest_resolve(&guest, "a.docs.test"), address);
  assert_int_not_equal(test_guest_resolve(&guest, "b.docs.test"), address);
  assert_int_equal(test_guest_query(&guest, "a.docs.test", ABX__DNS_AAAA), ABX__DNS_OK);
  assert_int_equal(guest.payload.data[7], 0); /* no answers */
  assert_int_equal(test_guest_query(&guest, "1.1.18.198.in-addr.arpa", ABX__DNS_PTR), ABX__DNS_OK);
  assert_non_null(memmem(guest.payload.data, guest.payload.len, "\1a\4docs\4test", 13));
  assert_int_equal(test_guest_resolve(&guest, "app.localhost"), INADDR_LOOPBACK);
  expect_reset(address, tcp_port);
  assert_int_equal(host_lookups, 0);
}

static void a_query_to_any_server_is_answered_here(void **state) {
  START("{ allow = { 'docs.test' } }");
  abx__buf query = {0};
  test_dns_query(&query, "docs.test", ABX__DNS_A);
  const abx__packet *reply = test_guest_ask(
      &guest, test_datagram(test_guest_resolve(&guest, "docs.test"), 53, query.data, query.len));
  assert_int_equal(reply->kind, ABX__PACKET_UDP);
  assert_int_equal(reply->payload[7], 1);
  abx__buf_free(&query);
}

static void tells_once_with_a_rule_that_works(void **state) {
  START("{ deny = { 'bad.test' } }");
  for (int i = 0; i < 3; i++) test_guest_resolve(&guest, "docs.test");
  test_guest_query(&guest, "six.test", ABX__DNS_AAAA);
  test_guest_query(&guest, "1.2.0.192.in-addr.arpa", ABX__DNS_PTR);
  assert_string_equal(NOTICES,
                      "blocked: blocked docs.test   allow with: agentbox allow demo docs.test\n");
  add_rule(true, "docs.test");
  abx__buf_clear(&guest.notices);
  uint32_t address = test_guest_resolve(&guest, "docs.test");
  for (int i = 0; i < 3; i++) expect_reset(address, 5432);
  assert_string_equal(
      NOTICES,
      "blocked: blocked docs.test:5432   allow with: agentbox allow demo tcp://docs.test:5432\n");
  add_rule(true, "tcp://docs.test:5432");
  expect_unreachable(test_tcp_segment(&tcp, ABX__TCP_SYN, NULL, 0));
  assert_int_equal(host_lookups, 1);

  abx__buf_clear(&guest.notices);
  test_guest_resolve(&guest, "bad.test");
  test_guest_resolve(&guest, "--save");
  assert_contains(NOTICES, "blocked bad.test");
  assert_null(strstr(NOTICES, "allow with"));
}

static void a_flood_is_bounded_and_hides_no_connection(void **state) {
  START("{ allow = { { 'tcp://db.test:7', to = '127.0.0.1:%u' } } }", tcp_port);
  for (int i = 0; i < 4000; i++) {
    char name[32];
    snprintf(name, sizeof name, "n%d.test", i);
    test_guest_resolve(&guest, name);
    test_guest_frame(&guest, "junk", 4);
  }
  assert_in_range(json_array_size(guest.records), 2000, 4000);
  size_t lines = 0;
  for (const char *at = NOTICES; *at; at++) lines += *at == '\n';
  assert_int_equal(lines, ABX__MAX_HINTS + 1);
  test_tcp_connect(&guest, &tcp, test_guest_resolve(&guest, "db.test"), 7);
  test_guest_until(&guest, tcp.open);
  assert_int_equal(abx__json_int(test_guest_record(&guest, "verdict", "allow"), "port", 0), 7);
}

static void a_guest_that_does_not_read_is_not_read(void **state) {
  START("{}");
  static uint8_t payload[30000];
  abx__packet echo = ping(ABX__GATEWAY_ADDRESS);
  abx__packet_set_payload(&echo, payload, sizeof payload);
  abx__buf frame = {0}, message = {0};
  abx__packet_build(&frame, &echo);
  abx__buf_blob(&message, frame.data, frame.len);
  size_t sent = 0;
  for (int quiet = 0; quiet < 50; abx_ctx_run(guest.ctx, 1)) {
    size_t at = sent % message.len;
    ssize_t len = write(guest.fd, message.data + at, message.len - at);
    quiet = len > 0 ? 0 : quiet + 1;
    sent += len > 0 ? (size_t)len : 0;
    assert_true(sent < 8 << 20);
  }
  test_guest_until(&guest, guest.packet_count == sent / message.len);
  abx__buf_free(&frame);
  abx__buf_free(&message);
}

static void bad_frames_are_dropped_and_a_bad_stream_fails(void **state) {
  START("{ allow = { { 'udp://time.test:123', to = '127.0.0.1:%u' } } }", udp_port);
  abx__packet forged = test_datagram(test_guest_resolve(&guest, "time.test"), 123, "x", 1);
  forged.source++;
  test_guest_send(&guest, forged);
  test_guest_frame(&guest, "aaaaaabbbbbb\x86\xdd", 14);
  test_guest_frame(&guest, "", 0);
  assert_int_equal(test_guest_ask(&guest, ping(ABX__GATEWAY_ADDRESS))->type, ABX__ICMP_ECHO_REPLY);
  test_guest_until(&guest, test_guest_record(&guest, "reason", "truncated frame"));
  assert_non_null(test_guest_record(&guest, "reason", "the source address is not the guest's"));
  assert_non_null(test_guest_record(&guest, "reason", "ethertype 0x86dd is not carried"));
  expect_nothing_arrived();
  test_guest_write(&guest, "GET / HTTP/1.1", 14);
  test_guest_until(&guest, guest.failure.code == ABX_EGUEST);
}

static void a_new_helper_skips_the_rest_of_a_frame(void **state) {
  START("{}");
  static const char rest[] = "the tail of a frame",
                    whole[] = "\0\0\0\16aaaaaa\x52\x54\0\xab\0\2\x86\xdd";
  int ends[2];
  assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
  assert_int_equal(abx__write_all(ends[0], rest, sizeof rest - 1), 0);
  assert_int_equal(abx__write_all(ends[0], whole, sizeof whole - 1), 0);
  assert_int_equal(abx__net_give_frames(guest.net, ends[1], true, NULL), 0);
  test_guest_until(&guest, guest.failure.code || json_array_size(guest.records));
  assert_int_equal(guest.failure.code, 0);
  assert_non_null(test_guest_record(&guest, "reason", "ethertype 0x86dd is not carried"));
  close(ends[0]);
  close(ends[1]);
}

static void a_name_cannot_lead_to_the_host(void **state) {
  START("{ allow = { { 'tcp://db.test:%u', private = true }, 'udp://db.test:%u' } }", tcp_port,
        udp_port);
  uint32_t address = test_guest_resolve(&guest, "db.test");
  static const char *const answers[] = {"127.0.0.1", "0.0.0.0", "::1"};
  for (size_t i = 0; i < ABX__COUNT(answers); i++) {
    resolves_to = answers[i];
    expect_reset(address, tcp_port);
    expect_unreachable(test_datagram(address, udp_port, "x", 1));
  }
  expect_nothing_arrived();
  assert_int_equal(host_lookups, 6);
  assert_string_equal(abx__json_string(test_guest_record(&guest, "kind", "connect"), "verdict"),
                      "deny");
}

static void a_name_cannot_lead_to_the_hosts_own_address(void **state) {
  START("{ allow = { 'tcp://own.test:7' } }");
  if (!isolated) skip();
  struct sockaddr_in own = {AF_INET, htons(7), {htonl(0xcb007109)}};
  struct ifreq alias = {.ifr_name = "lo:1"};
  memcpy(&alias.ifr_addr, &own, sizeof own);
  assert_int_equal(ioctl(listener, SIOCSIFADDR, &alias), 0);
  abx__close(&listener);
  listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
  assert_int_equal(bind(listener, (struct sockaddr *)&own, sizeof own), 0);
  assert_int_equal(listen(listener, 1), 0);
  resolves_to = "203.0.113.9";
  expect_reset(test_guest_resolve(&guest, "own.test"), 7);
  expect_nothing_arrived();
}

static uint64_t question_id;

static bool on_question(void *user, uint64_t id, json_t *question, bool everyone) {
  (void)user, (void)everyone;
  assert_string_equal(abx__json_string(question, "host"), "db.test");
  question_id = id;
  return true;
}

static void on_question_gone(void *user, uint64_t id, bool everyone) {
  (void)user, (void)everyone;
  if (id == question_id) question_id = 0;
}

static void a_syn_waits_for_a_late_answer(void **state) {
  START(
      "{ allow = { { 'tcp://db.test:7', to = '127.0.0.1:%u' } },"
      "  on_connect = function() return 'ask' end }",
      tcp_port);
  abx__policy_owner owner = {on_question, on_question_gone, .ask_timeout_ms = 600000};
  abx__policy_set_owner(guest.spec.policy, &owner);
  uint32_t address = test_guest_resolve(&guest, "db.test");
  static test_tcp abandoned;
  test_tcp_connect(&guest, &abandoned, address, 7);
  test_guest_until(&guest, question_id);
  test_tcp_signal(&guest, &abandoned, ABX__TCP_RST);
  test_guest_until(&guest, !question_id);

  test_tcp_connect(&guest, &tcp, address, 7);
  test_guest_until(&guest, question_id);
  uint64_t id = question_id;
  tcp.next--;
  test_tcp_signal(&guest, &tcp, ABX__TCP_SYN); /* as the guest's kernel would, after a second */
  for (int i = 0; i < 20; i++) test_guest_poll(&guest, 1);
  assert_true(!tcp.open && !tcp.reset && question_id == id);
  expect_nothing_arrived();
  assert_int_equal(abx__policy_decide(guest.spec.policy, id, ABX_ALLOW, NULL, NULL), 0);
  test_guest_until(&guest, tcp.open);
}

static void udp_passes_both_ways_until_revoked(void **state) {
  START("{ allow = { { 'udp://time.test:123', to = '127.0.0.1:%u' } } }", udp_port);
  uint32_t address = test_guest_resolve(&guest, "time.test");
  test_guest_send(&guest, test_datagram(address, 123, "one", 3));
  test_guest_send(&guest, test_datagram(address, 123, "", 0));
  struct sockaddr_in peer;
  socklen_t len = sizeof peer;
  char data[8];
  test_guest_until(&guest, recvfrom(datagrams, data, 8, 0, (struct sockaddr *)&peer, &len) == 3);
  test_guest_until(&guest, recv(datagrams, data, 8, 0) == 0);

  uint16_t unused;
  int stranger = test_loopback_socket(SOCK_DGRAM, &unused);
  size_t before = guest.packet_count;
  assert_int_equal(sendto(stranger, "evil", 4, 0, (struct sockaddr *)&peer, len), 4);
  assert_int_equal(sendto(datagrams, "noon", 4, 0, (struct sockaddr *)&peer, len), 4);
  close(stranger);
  test_guest_until(&guest, guest.packet_count > before);
  assert_int_equal(guest.packet_count, before + 1);
  assert_string_equal(guest.payload.data, "noon");
  assert_true(guest.packet.source == address && guest.packet.source_port == 123);

  add_rule(false, "time.test");
  expect_unreachable(test_datagram(address, 123, "two", 3));
  expect_nothing_arrived();
  assert_int_equal(abx__json_int(test_guest_record(&guest, "event", "close"), "received", 0), 4);
}

static void quic_is_refused_unless_a_rule_names_it(void **state) {
  START(
      "{ allow = { 'docs.test', { 'udp://game.test:443', to = '127.0.0.1:%u' } },"
      "  on_connect = function() return 'allow' end }",
      udp_port);
  expect_unreachable(test_datagram(test_guest_resolve(&guest, "docs.test"), 443, "x", 1));
  assert_int_equal(guest.packet.code, ABX__UNREACHABLE_PORT);
  assert_string_equal(NOTICES, "");
  assert_int_equal(host_lookups, 0);
  test_guest_send(&guest, test_datagram(test_guest_resolve(&guest, "game.test"), 443, "x", 1));
  test_guest_until(&guest, recv(datagrams, &(char){0}, 1, 0) == 1);
}

static void ping_passes_in_both_families(void **state) {
  START(
      "{ allow = { { 'icmp://four.test', to = '127.0.0.1' }, { 'icmp://six.test', to = '[::1]' } } "
      "}");
  if (!isolated) skip();
  for (int i = 0; i < 2; i++) {
    uint32_t address = test_guest_resolve(&guest, i ? "six.test" : "four.test");
    const abx__packet *reply = test_guest_ask(&guest, ping(address));
    assert_true(reply->type == ABX__ICMP_ECHO_REPLY && reply->source == address);
    assert_int_equal(reply->sequence, 0xabcd0007);
    assert_string_equal(guest.payload.data, "ping");
  }
}

static int expect_connect_request(const char *expected) {
  int fd;
  char request[256] = "";
  test_guest_until(&guest, (fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0);
  test_guest_until(&guest, read(fd, request, sizeof request - 1) > 0);
  assert_string_equal(request, expected);
  return fd;
}

static void a_proxy_gets_the_name_and_the_password(void **state) {
  static const char request[] =
      "CONNECT db.test:22 HTTP/1.1\r\nHost: db.test:22\r\n"
      "Proxy-Authorization: Basic bWU6aHVzaA==\r\n\r\n";
  START("{ allow = { 'tcp://db.test:22' }, proxy = 'http://me:hush@127.0.0.1:%u' }", tcp_port);
  uint32_t address = test_guest_resolve(&guest, "db.test");
  test_tcp_connect(&guest, &tcp, address, 22);
  int fd = expect_connect_request(request);
  abx__write_all(fd, "HTTP/1.1 200 OK\r\n\r", 18);
  for (int i = 0; i < 10; i++) test_guest_poll(&guest, 1);
  assert_false(tcp.open);
  abx__write_all(fd, "\nbanner", 7);
  test_guest_until(&guest, tcp.received.len);
  assert_string_equal(tcp.received.data, "banner");
  close(fd);

  static test_tcp refused;
  test_tcp_connect(&guest, &refused, address, 22);
  fd = expect_connect_request(request);
  abx__write_all(fd, "HTTP/1.1 407 No\r\n\r\n", 19);
  test_guest_until(&guest, refused.reset);
  close(fd);
  assert_contains(NOTICES, "refused the user name or password");
  assert_int_equal(host_lookups, 0);
}

static void an_unusable_proxy_is_not_bypassed(void **state) {
  setenv("HTTPS_PROXY", "socks5://me:hush@127.0.0.1:1", 1);
  START("{ allow = { 'tcp://db.test:22' } }");
  unsetenv("HTTPS_PROXY");
  expect_reset(test_guest_resolve(&guest, "db.test"), 22);
  assert_contains(NOTICES, "HTTPS_PROXY");
  assert_null(strstr(NOTICES, "hush"));
  assert_int_equal(host_lookups, 0);
}

static void on_attempts_done(void *user, int fd, const abx__address *address, int number) {
  assert_true(fd >= 0 && number == 0 && abx__address_is_v4(address));
  close(fd);
  *(bool *)user = true;
}

static void a_silent_family_does_not_hold_up_the_other(void **state) {
  START("{}");
  abx__address addresses[] = {{{[15] = 1}}, abx__address_v4(INADDR_LOOPBACK)};
  struct sockaddr_storage six;
  socklen_t len = abx__address_to_socket(&addresses[0], tcp_port, &six);
  int silent = socket(AF_INET6, SOCK_STREAM, 0);
  if (bind(silent, (struct sockaddr *)&six, len) < 0) skip();
  listen(silent, 0); /* once its backlog is full, it ignores a SYN */
  int filler = abx__socket_to(&addresses[0], tcp_port, SOCK_STREAM, 0);
  bool won = false;
  abx__happy_eyeballs *eyeballs =
      abx__happy_eyeballs_start(guest.ctx, addresses, 2, tcp_port, on_attempts_done, &won);
  test_run_until(guest.ctx, &won);
  abx__happy_eyeballs_free(eyeballs);
  close(filler);
  close(silent);
}

#define gate_test(function) cmocka_unit_test_setup_teardown(function, setup, teardown)

int main(void) {
  clearenv();
  isolated = test_isolate_network();
  const struct CMUnitTest tests[] = {
      gate_test(nothing_leaves_by_default),
      gate_test(resolving_grants_nothing_and_asks_nobody),
      gate_test(a_query_to_any_server_is_answered_here),
      gate_test(tells_once_with_a_rule_that_works),
      gate_test(a_flood_is_bounded_and_hides_no_connection),
      gate_test(a_guest_that_does_not_read_is_not_read),
      gate_test(bad_frames_are_dropped_and_a_bad_stream_fails),
      gate_test(a_new_helper_skips_the_rest_of_a_frame),
      gate_test(a_name_cannot_lead_to_the_host),
      gate_test(a_name_cannot_lead_to_the_hosts_own_address),
      gate_test(a_syn_waits_for_a_late_answer),
      gate_test(udp_passes_both_ways_until_revoked),
      gate_test(quic_is_refused_unless_a_rule_names_it),
      gate_test(ping_passes_in_both_families),
      gate_test(a_proxy_gets_the_name_and_the_password),
      gate_test(an_unusable_proxy_is_not_bypassed),
      gate_test(a_silent_family_does_not_hold_up_the_other),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
