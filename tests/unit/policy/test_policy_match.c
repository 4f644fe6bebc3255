/* Tests names, addresses, paths, globs, headers and the string form of a rule. */
#include <stdio.h>
#include <stdlib.h>

#include "policy/rules/rule.h"
#include "support/unit.h"

static void host_names_have_one_spelling(void **state) {
  (void)state;
  char out[ABX__HOST_SIZE], label[80] = "";
  assert_true(abx__host_normalize("_Srv.EXAMPLE.com.", 17, out));
  assert_string_equal(out, "_srv.example.com");
  static const char *const bad[] = {"",      ".",     "a..b",       ".a",         "a b",  "a/b",
                                    "127.1", "a.0x1", "0X7F000001", "2130706433", "é.fr", "a.."};
  for (size_t i = 0; i < ABX__COUNT(bad); i++)
    if (abx__host_normalize(bad[i], strlen(bad[i]), out)) fail_msg("accepted \"%s\"", bad[i]);
  assert_false(abx__host_normalize("a\0b", 3, out));
  memset(label, 'a', 64);
  assert_true(abx__host_normalize(label, 63, out));
  assert_false(abx__host_normalize(label, 64, out));
}

static void a_secrets_hosts_match_whole_labels(void **state) {
  (void)state;
  assert_true(abx__host_matches("a.test", "a.test", 8443));
  assert_false(abx__host_matches("a.test", "aa.test", 443));
  assert_false(abx__host_matches("a.test:443", "a.test", 8443));
  assert_true(abx__host_matches("*.a.test", "x.y.a.test", 443));
  assert_false(abx__host_matches("*.a.test", "a.test", 443));
  assert_false(abx__host_matches("*.a.test", "xa.test", 443));
  assert_true(abx__host_matches("[2001:db8::1]:443", "2001:db8::1", 443));
}

static void addresses_are_classified(void **state) {
  (void)state;
  static const char *const lists[] = {
      [ABX__ADDRESS_PUBLIC] = "203.0.113.1 172.32.0.1 100.128.0.1 2001:db8::1 64:ff9b::cb00:7101",
      [ABX__ADDRESS_PRIVATE] =
          "10.0.0.1 172.31.255.255 192.168.0.1 100.64.0.1 198.19.0.1 fd00::1 "
          "::ffff:10.0.0.1 2002:a00:1::",
      [ABX__ADDRESS_LOCAL] =
          "0.0.0.0 127.9.9.9 169.254.169.254 224.0.0.1 255.255.255.255 :: ::1 "
          "fe80::1 ff02::1 ::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::7f00:1 "
          "2002:a9fe:a9fe:: fd00:ec2::254 100.100.100.200",
  };
  for (size_t kind = 0; kind < ABX__COUNT(lists); kind++) {
    char *copy = strdup(lists[kind]), *rest = copy;
    for (const char *text; (text = strsep(&rest, " "));) {
      abx__address address;
      assert_true(abx__address_parse(text, &address));
      if (abx__address_classify(&address) != kind) fail_msg("%s is misjudged", text);
    }
    free(copy);
  }
  abx__address loopback = abx__address_v4(0x7f000001), other = abx__address_v4(0xcb00714d);
  assert_true(abx__address_is_own(&loopback));
  assert_false(abx__address_is_own(&other));
}

static void paths_are_normalised(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"/", "/"},
      {"/a/./b/../c", "/a/c"},
      {"/a/%2e%2E/b", "/b"},
      {"/../..", "/"},
      {"/a/b/..", "/a/"},
      {"/a//b/", "/a//b/"},
      {"/%61%7e", "/a~"},
      {"/@s%2fp%2F", "/@s%2fp%2F"},
      {"/100%", "/100%"},
      {"/a/...", "/a/..."},
      {"/%%32%65", NULL},
      {"/pub/%2e%2e/private/%%/..", NULL},
      {"/100%", "/100%"},
      {"*", "*"},
      {"a", NULL},
      {"/a b", NULL},
      {"/a#b", NULL},
  };
  for (size_t i = 0; i < ABX__COUNT(cases); i++) {
    abx__buf out = {0};
    assert_int_equal(abx__url_path_normalize(cases[i][0], strlen(cases[i][0]), &out),
                     !!cases[i][1]);
    if (cases[i][1]) assert_string_equal(out.data, cases[i][1]);
    abx__buf_free(&out);
  }
}

/* The definition, by backtracking. */
static bool slow_glob(const char *start, const char *p, const char *text) {
  if (!*text && strcmp(p, "/**") == 0) return true;
  if (*p != '*') {
    if (!*p || !*text) return !*p && !*text;
    return (*p == '?' ? *text != '/' : *p == *text) && slow_glob(start, p + 1, text + 1);
  }
  size_t stars = strspn(p, "*");
  if (stars > 1 && p[stars] == '/' && (p == start || p[-1] == '/') &&
      slow_glob(start, p + stars + 1, text))
    return true;
  for (;; text++) {
    if (slow_glob(start, p + stars, text)) return true;
    if (!*text || (stars == 1 && *text == '/')) return false;
  }
}

static void random_text(char *out, size_t most, const char *alphabet, unsigned *seed) {
  size_t len = (size_t)rand_r(seed) % most;
  for (size_t i = 0; i < len; i++) out[i] = alphabet[(size_t)rand_r(seed) % strlen(alphabet)];
  out[len] = '\0';
}

static void globs_agree_with_their_definition(void **state) {
  (void)state;
  assert_true(abx__glob_match("a/**/b", "a/b", 3, ABX__GLOB_POLICY));
  assert_false(abx__glob_match("**/b", "ab", 2, ABX__GLOB_POLICY));
  assert_false(abx__glob_match("/a/**", "/ab", 3, ABX__GLOB_POLICY));
  assert_true(abx__glob_match("\\*.MD", "*.md", 4, ABX__GLOB_POLICY | ABX__GLOB_ANY_CASE));
  assert_false(abx__glob_match("\\*", "a", 1, ABX__GLOB_POLICY));
  unsigned seed = 1;
  for (int i = 0; i < 200000; i++) {
    char pattern[10], text[10];
    random_text(pattern, sizeof pattern, "ab/**?", &seed);
    random_text(text, sizeof text, "ab/", &seed);
    if (abx__glob_match(pattern, text, strlen(text), ABX__GLOB_POLICY) !=
        slow_glob(pattern, pattern, text))
      fail_msg("\"%s\" against \"%s\"", pattern, text);
  }
}

static void classes_and_letter_case_follow_the_dialect(void **state) {
  (void)state;
  enum { FOLD = ABX__GLOB_ANY_CASE, POLICY = ABX__GLOB_POLICY };
  static const struct {
    const char *pattern, *text;
    unsigned flags;
    bool matches;
  } cases[] = {
      {"/v[12]/**", "/v2", POLICY, true},
      {"/v[12]/**", "/v3", POLICY, false},
      {"a[!x]b", "a/b", POLICY, false},
      {"[A]", "a", POLICY | FOLD, true},
      {"[!a]", "A", POLICY | FOLD, true},
      {"[!a]", "a", POLICY | FOLD, false},
      {"*.O", "a.o", FOLD, true},
      {"*.O", "a.o", 0, false},
      {"[A-C]", "b", FOLD, true},
      {"[A]", "A", FOLD, false},
      {"[[:upper:]]", "a", FOLD, true},
      {"[![:none:]]", "a", 0, false},
      {"[]]", "]", 0, true},
      {"[\\]", "]", 0, false},
      {"[!a]", "b", 0, true},
      {"[!a]", "b", ABX__GLOB_DOCKER, false},
      {"a*", "ab/c", ABX__GLOB_BENEATH, true},
      {"a", "ab/c", ABX__GLOB_BENEATH, false},
  };
  for (size_t i = 0; i < ABX__COUNT(cases); i++)
    if (abx__glob_match(cases[i].pattern, cases[i].text, strlen(cases[i].text), cases[i].flags) !=
        cases[i].matches)
      fail_msg("\"%s\" against \"%s\"", cases[i].pattern, cases[i].text);
}

static void a_glob_does_not_backtrack(void **state) {
  (void)state;
  static char text[1 << 16];
  memset(text, 'a', sizeof text);
  assert_false(abx__glob_match("**a**a**a**a*a*a*a*a*a*a*b", text, sizeof text, ABX__GLOB_POLICY));
}

static void headers_stay_valid_and_bounded(void **state) {
  (void)state;
  abx__headers headers = {0};
  assert_int_equal(abx__headers_add(&headers, "A", 1, "1", 1), 0);
  assert_int_equal(abx__headers_add(&headers, "a", 1, "2", 1), 0);
  assert_int_equal(abx__headers_set(&headers, "b", "x\r\ny: z"), ABX_EINVAL);
  assert_int_equal(abx__headers_set(&headers, "b c", "x"), ABX_EINVAL);
  assert_int_equal(abx__headers_set(&headers, "a", "33"), 0);
  assert_int_equal(abx__headers_count(&headers, "a"), 1);
  assert_string_equal(abx__headers_get(&headers, "a"), "33");
  assert_int_equal(headers.bytes, 3);
  while (abx__headers_add(&headers, "a", 1, "", 0) == 0) continue;
  assert_int_equal(headers.count, ABX__MAX_HEADERS);
  assert_int_equal(abx__headers_set(&headers, "A", NULL), 0);
  assert_int_equal(headers.count + headers.bytes, 0);
  abx__headers_free(&headers);
}

static void rules_have_one_spelling(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {" Example.COM. ", "example.com"},
      {"HTTPS://a.test/", "a.test:443"},
      {"http://a.test:81", "a.test:81"},
      {"*.a.test:1-9", "*.a.test:1-9"},
      {"tcp://*:*", "tcp://*:*"},
      {"tcp://203.0.113.0/24:22", "tcp://203.0.113.0/24:22"},
      {"2001:DB8::/32", "[2001:db8::]/32"},
      {"udp://[2001:db8::]/32:53", "udp://[2001:db8::]/32:53"},
      {"[::ffff:1.2.3.4]:80", "1.2.3.4:80"},
      {"a.test:80 = [::1]:8000", "a.test:80=[::1]:8000"},
      {"a.test=localhost", "a.test=localhost"},
      {"a.test:0", "a port is"},
      {"a.test:65536", "a port is"},
      {"a.test:9-1", "a range"},
      {"a.test/path", "a path goes"},
      {"*a.test", "a wildcard is"},
      {".a.test", "for subdomains"},
      {"a.test,b.test", "a rule names one host"},
      {"10.0.0.1/8", "the address has bits beyond its prefix; the network is 10.0.0.0/8"},
      {"10.0.0.0/33", "a prefix length"},
      {"010.0.0.1", "that is neither"},
      {"ssh://a.test", "the scheme must"},
      {"icmp://a.test:1", "ICMP has no ports"},
      {"a.test=*.b", "what is dialled"},
      {"a.test=", "what is dialled"},
      {"bücher.test", "write an international name"},
  };
  for (size_t i = 0; i < ABX__COUNT(cases); i++) {
    abx__target target;
    abx__error error;
    if (abx__target_parse(cases[i][0], &target, &error) < 0) {
      assert_memory_equal(error.text, cases[i][1], strlen(cases[i][1]));
      continue;
    }
    json_t *source = abx__rule_source(&target);
    char *text = abx__rule_string(source);
    assert_string_equal(text, cases[i][1]);
    free(text);
    json_decref(source);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(host_names_have_one_spelling),
      cmocka_unit_test(a_secrets_hosts_match_whole_labels),
      cmocka_unit_test(addresses_are_classified),
      cmocka_unit_test(paths_are_normalised),
      cmocka_unit_test(globs_agree_with_their_definition),
      cmocka_unit_test(classes_and_letter_case_follow_the_dialect),
      cmocka_unit_test(a_glob_does_not_backtrack),
      cmocka_unit_test(headers_stay_valid_and_bounded),
      cmocka_unit_test(rules_have_one_spelling),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
