/* Tests the network's parsers and stored files. */
#include <stdlib.h>

#include "core/fs.h"
#include "net/dial/upstream_proxy.h"
#include "net/dns.h"
#include "net/ports.h"
#include "support/frame_guest.h"
#include "support/unit.h"

/* A SYN with URG set and an MSS of 1460 among other options. Its checksums were made elsewhere. */
static const uint8_t foreign_syn[] = {
    0x52, 0x54, 0x00, 0xab, 0x00, 0x01, 0x52, 0x54, 0x00, 0xab, 0x00, 0x02, 0x08,
    0x00, 0x45, 0x00, 0x00, 0x33, 0x12, 0x34, 0x40, 0x00, 0x40, 0x06, 0x9b, 0x69,
    0xc6, 0x12, 0x00, 0x02, 0xc6, 0x12, 0x01, 0x01, 0x9c, 0x40, 0x01, 0xbb, 0x00,
    0x00, 0x00, 0x07, 0x00, 0x00, 0x00, 0x00, 0x70, 0x22, 0xff, 0xff, 0x94, 0x5f,
    0x00, 0x09, 0x01, 0x03, 0x03, 0x07, 0x02, 0x04, 0x05, 0xb4, 0x61, 0x62, 0x63};

static void parses_a_foreign_segment(void **state) {
  (void)state;
  abx__packet packet;
  assert_null(abx__packet_parse(foreign_syn, sizeof foreign_syn, &packet));
  assert_int_equal(packet.flags, ABX__TCP_SYN);
  assert_int_equal(packet.mss, 1460);
  assert_int_equal(packet.destination_port, 443);
  assert_int_equal(packet.len, 3);
  uint8_t padded[sizeof foreign_syn + 9] = {0};
  memcpy(padded, foreign_syn, sizeof foreign_syn);
  assert_null(abx__packet_parse(padded, sizeof padded, &packet));
  assert_int_equal(packet.len, 3);

  abx__buf rebuilt = {0};
  abx__packet_build(&rebuilt, &packet);
  assert_int_equal(rebuilt.data[47], ABX__TCP_SYN);
  assert_memory_equal(rebuilt.data + 52, "\0\0", 2); /* the urgent pointer */
  abx__buf_free(&rebuilt);
}

static void refuses_any_damage(void **state) {
  (void)state;
  abx__packet packet;
  uint8_t frame[sizeof foreign_syn];
  for (size_t len = 0; len < sizeof frame; len++)
    assert_non_null(abx__packet_parse(foreign_syn, len, &packet));
  for (size_t bit = 14 * 8; bit < sizeof frame * 8; bit++) {
    memcpy(frame, foreign_syn, sizeof frame);
    frame[bit / 8] ^= (uint8_t)(1 << bit % 8);
    assert_non_null(abx__packet_parse(frame, sizeof frame, &packet));
  }
  memcpy(frame, foreign_syn, sizeof frame);
  frame[20] = 0x20;  /* more fragments, in place of don't fragment */
  frame[18] += 0x20; /* which the identifier makes up for in the checksum */
  assert_contains(abx__packet_parse(frame, sizeof frame, &packet), "fragments");
}

static int parse_query(const char *name, abx__dns_query *query) {
  abx__buf message = {0};
  test_dns_query(&message, name, ABX__DNS_A);
  int code = abx__dns_parse(message.data, message.len, query);
  abx__buf_free(&message);
  return code;
}

static void reads_names(void **state) {
  (void)state;
  abx__dns_query query;
  assert_int_equal(parse_query("Docs.EXAMPLE.com", &query), ABX__DNS_OK);
  assert_string_equal(query.name, "docs.example.com");
  assert_memory_equal(query.question, "\4Docs\7EXAMPLE", 13);
  assert_int_equal(parse_query("a b.test", &query), ABX__DNS_NO_SUCH_NAME);
  assert_int_equal(parse_query("", &query), ABX__DNS_NO_SUCH_NAME);

  char name[256] = "";
  for (size_t i = 0; i < 253; i++) name[i] = i % 60 == 59 ? '.' : 'a';
  assert_int_equal(parse_query(name, &query), ABX__DNS_OK);
  name[253] = 'a';
  assert_int_equal(parse_query(name, &query), ABX__DNS_MALFORMED);

  static const uint8_t dotted[] = "\0\1\0\0\0\1\0\0\0\0\0\0\6a.test\0\0\1\0\1";
  static const uint8_t looped[] = "\0\1\0\0\0\1\0\0\0\0\0\0\xc0\x0c\0\1\0\1";
  static const uint8_t reply[] = "\0\1\x80\0\0\1\0\0\0\0\0\0\1a\0\0\1\0\1";
  assert_int_equal(abx__dns_parse(dotted, sizeof dotted - 1, &query), ABX__DNS_NO_SUCH_NAME);
  assert_int_equal(abx__dns_parse(looped, sizeof looped - 1, &query), ABX__DNS_MALFORMED);
  assert_int_equal(abx__dns_parse(reply, sizeof reply - 1, &query), -1);
}

static abx__names *open_names(const test_env *env, const char *content, int expected) {
  char path[PATH_MAX];
  abx__names *names = NULL;
  abx__path(path, NULL, "%s/names", env->folder);
  if (content) assert_int_equal(abx__write_file(path, content, strlen(content), false, NULL), 0);
  assert_int_equal(abx__names_open(path, &names, NULL), expected);
  return names;
}

static uint32_t assign(abx__names *names, const char *name) {
  uint32_t address;
  assert_int_equal(abx__names_assign(names, name, &address, NULL), 0);
  return address;
}

static void keeps_stand_ins_through_damage(void **state) {
  abx__names *names = open_names(*state, "agentbox names 1\na.test\n?!\nc.test\ntorn.exam", 0);
  assert_string_equal(abx__names_find(names, 0x1cc60101), "a.test");
  assert_string_equal(abx__names_find(names, 0xc6120101), "a.test");
  assert_null(abx__names_find(names, 0x1cc60102));
  assert_int_equal(assign(names, "c.test"), 0x1cc60103);
  assert_int_equal(assign(names, "d"), 0x1cc60104);
  abx__names_free(names);
  names = open_names(*state, NULL, 0);
  assert_string_equal(abx__names_find(names, 0x1cc60104), "d");
  assert_null(abx__names_find(names, 0x1cc60105));
  abx__names_free(names);
  open_names(*state, "agentbox names 2\n", ABX_EPROTO);
}

static void never_reassigns_a_stand_in(void **state) {
  abx__names *names = open_names(*state, NULL, 0);
  uint32_t last = 0;
  for (int i = 0; i < ABX__MAX_NAMES; i++) {
    char name[32];
    snprintf(name, sizeof name, "n%d.test", i);
    uint32_t address = assign(names, name);
    assert_true(address > last && abx__is_stand_in(address));
    assert_in_range(address & 0xff, 1, 254);
    assert_string_equal(abx__names_find(names, address), name);
    last = address;
  }
  assert_int_equal(abx__names_assign(names, "more.test", &last, NULL), ABX_ELIMIT);
  assert_int_equal(assign(names, "n0.test"), 0x1cc60101);
  abx__names_free(names);
}

static void reads_proxy_urls(void **state) {
  (void)state;
  static const struct {
    const char *url, *host, *authorization;
    int port;
  } cases[] = {
      {"http://Proxy.Test:3128/", "proxy.test", NULL, 3128},
      {"proxy.test", "proxy.test", NULL, 80},
      {"HTTP://a%40b:p%3Aw@[::1]:8080", "::1", "Basic YUBiOnA6dw==", 8080},
      {"http://me:p@ss@127.0.0.1:1", "127.0.0.1", "Basic bWU6cEBzcw==", 1},
      {"socks5://proxy.test:1080"},
      {"https://proxy.test"},
      {"http://proxy.test:99999"},
      {"http://"},
  };
  for (size_t i = 0; i < ABX__COUNT(cases); i++) {
    abx__upstream_proxies proxies;
    assert_int_equal(abx__upstream_proxies_load(&proxies, cases[i].url, NULL), 0);
    const abx__upstream_proxy *proxy = &proxies.tunnel;
    assert_int_equal(proxy->unusable, !cases[i].host);
    if (cases[i].host) {
      assert_string_equal(proxy->host, cases[i].host);
      assert_int_equal(proxy->port, cases[i].port);
      assert_string_equal(proxy->authorization ? proxy->authorization : "",
                          cases[i].authorization ? cases[i].authorization : "");
    }
    abx__upstream_proxies_free(&proxies);
  }
}

static void follows_the_proxy_variables(void **state) {
  (void)state;
  setenv("HTTPS_PROXY", "http://upper.test:1", 1);
  setenv("https_proxy", "http://lower.test:1", 1);
  setenv("NO_PROXY", " .Corp.test, *.b.test,c.test:22,,10.0.0.0/8 192.0.2.7,::1", 1);
  abx__upstream_proxies proxies;
  assert_int_equal(abx__upstream_proxies_load(&proxies, NULL, NULL), 0);
  assert_null(abx__upstream_proxy_for(&proxies, "a.test", 80, true));
  assert_string_equal(abx__upstream_proxy_for(&proxies, "a.test", 443, false)->host, "lower.test");
  static const char *const direct[] = {"corp.test", "x.y.corp.test", "a.b.test", "10.1.2.3",
                                       "192.0.2.7"};
  static const char *const proxied[] = {"notcorp.test", "corp.test.x", "c.test", "11.0.0.1",
                                        "192.0.2.70"};
  for (size_t i = 0; i < ABX__COUNT(direct); i++) {
    assert_null(abx__upstream_proxy_for(&proxies, direct[i], 443, false));
    assert_non_null(abx__upstream_proxy_for(&proxies, proxied[i], 443, false));
  }
  assert_null(abx__upstream_proxy_for(&proxies, "c.test", 22, false));
  abx__upstream_proxies_free(&proxies);
  clearenv();
}

static void reads_port_specs(void **state) {
  (void)state;
  uint16_t host_port, port;
  assert_int_equal(abx__port_parse("3000", &host_port, &port, NULL), 0);
  assert_true(host_port == 3000 && port == 3000);
  assert_int_equal(abx__port_parse("0:80", &host_port, &port, NULL), 0);
  assert_true(host_port == 0 && port == 80);
  static const char *const wrong[] = {"", "0", "80:", ":80", "65536", "1:2:3", "-1", "0.0.0.0:80"};
  for (size_t i = 0; i < ABX__COUNT(wrong); i++)
    assert_int_equal(abx__port_parse(wrong[i], &host_port, &port, NULL), ABX_EINVAL);
}

int main(void) {
  clearenv();
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(parses_a_foreign_segment),
      cmocka_unit_test(refuses_any_damage),
      cmocka_unit_test(reads_names),
      cmocka_unit_test(reads_proxy_urls),
      cmocka_unit_test(follows_the_proxy_variables),
      cmocka_unit_test(reads_port_specs),
      env_test(keeps_stand_ins_through_damage),
      env_test(never_reassigns_a_stand_in),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
