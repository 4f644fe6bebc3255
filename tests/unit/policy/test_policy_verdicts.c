/* Tests rules and Lua hooks, through the questions that `check` puts. */
#include "policy/state.h"
#include "support/policy_fixture.h"

typedef const char *const expectation[2];

static void expect_all(abx__policy *policy, expectation *cases, size_t count) {
  for (size_t i = 0; i < count; i++) test_policy_expect(policy, cases[i][0], cases[i][1]);
  abx__policy_free(policy);
}

#define EXPECT(policy, ...) \
  expect_all((policy), (expectation[]){__VA_ARGS__}, ABX__COUNT(((expectation[]){__VA_ARGS__})))

static void rules_match_hosts_ports_and_protocols(void **state) {
  abx__policy *policy = TEST_POLICY(
      *state,
      "return { allow = { 'a.test', '*.w.test:8443', 'tcp://db.test:5432', 'udp://t.test:120-125',"
      " 'icmp://p.test', 'tcp://203.0.113.0/24:22', 'tcp://[2001:db8::]/32:*', '198.51.100.7' },"
      " deny = { 'bad.w.test', '203.0.113.128/25', 'tcp://a.test:80' } }");
  EXPECT(policy, {"https://A.test./x", "allow a.test:  inspected"},
         {"http://a.test", "deny tcp://a"},
         {"https://a.test:444", "deny default: no rule allows a.test:444"},
         {"udp://a.test:443", "deny"}, {"x.a.test", "deny"}, {"https://a.test@b.test/", "deny"},
         {"x.y.w.test:8443", "allow *.w.test:8443"}, {"w.test:8443", "deny"},
         {"xw.test:8443", "deny"}, {"bad.w.test:8443", "deny bad.w.test"},
         {"tcp://db.test:5432", "allow tcp://db.test:5432:  raw"}, {"udp://db.test:5432", "deny"},
         {"udp://t.test:125", "allow"}, {"udp://t.test:126", "deny"}, {"icmp://p.test", "allow"},
         {"icmp://a.test", "deny"}, {"tcp://203.0.113.127:22", "allow"},
         {"tcp://203.0.113.128:22", "deny 203.0.113.128/25"}, {"tcp://203.0.114.1:22", "deny"},
         {"tcp://[2001:db8::5]:1", "allow"}, {"http://198.51.100.7/", "~inspected"},
         {"tcp://a.test:443", "~only HTTP and HTTPS"});
}

static void the_most_specific_host_gives_the_attributes(void **state) {
  abx__policy *policy =
      TEST_POLICY(*state,
                  "return { allow = { { '*.test', inspect = false, to = '127.0.0.1:1' }, 'a.test',"
                  " 'b.test=127.0.0.1:2', '*.deep.test=localhost' } }",
                  "return { allow = { 'b.test:443=127.0.0.1:3', 'b.test' } }");
  EXPECT(policy, {"x.test", "~passed through 127.0.0.1:1"}, {"a.test", "~inspected -"},
         {"http://b.test", "~inspected 127.0.0.1:2"}, {"https://b.test", "~inspected 127.0.0.1:3"},
         {"x.deep.test", "~inspected localhost:443"});
}

static void requests_are_matched_after_normalising(void **state) {
  abx__policy *policy = TEST_POLICY(
      *state,
      "return { allow = { { 'a.test', methods = { 'get' }, paths = { '/ok/**' } },"
      " { 'a.test', methods = { 'POST' }, paths = { '/up/*' } }, 'd.test',"
      " { 'p.test', inspect = false } },"
      " deny = { { 'd.test', paths = { '/admin/**' } }, { 'p.test', methods = { 'PUT' } } } }");
  EXPECT(policy, {"a.test/ok", "allow"}, {"a.test/ok/@s%2fp?x=/../..", "allow"},
         {"a.test/no/../ok/x", "allow"}, {"a.test/okay", "deny"}, {"a.test/OK/x", "deny"},
         {"a.test/ok/../no", "deny"}, {"a.test/ok/%2e%2E/no", "deny"},
         {"a.test/ok/..%2fno", "deny"}, {"a.test/ok/..;/no", "deny"}, {"a.test/ok/..\\no", "deny"},
         {"a.test/ok/%252e%252e/no", "deny"}, {"POST a.test/up/x", "allow"},
         {"POST a.test/ok/x", "deny default: no rule for a.test allows POST /ok/x"},
         {"POST a.test/up/x/y", "deny"}, {"d.test/other", "allow"}, {"d.test/admin", "deny d.test"},
         {"d.test//admin/x", "deny"}, {"d.test/%41dmin;v=1/x", "deny"},
         {"d.test/admin%2fx", "deny"}, {"d.test/x/..%2fadmin", "deny"}, {"p.test", "~inspected"},
         {"PUT p.test", "deny p.test"});
}

static void uploads_are_capped_and_methods_cannot_be_disguised(void **state) {
  abx__policy *policy =
      TEST_POLICY(*state,
                  "return { allow = { { 'a.test', max_upload = '2K', methods = { 'POST' },"
                  " paths = { '/' } },"
                  " { 'a.test', max_upload = '1K', methods = { 'POST' } } } }");
  abx__headers headers = {0};
  abx__judgement j = {{ABX__ON_REQUEST, "a.test", .port = 443, .method = "POST", .path = "/",
                       .headers = &headers, .size = 2048}};
  assert_true(abx__judge(policy, &j) && j.verdict.allowed);
  assert_int_equal(j.verdict.max_upload, 2048);
  j.question.size++;
  assert_true(abx__judge(policy, &j) && !j.verdict.allowed);
  j.question.size = 2048;
  static const char *const overrides[][2] = {{"X-HTTP-Method-Override", "DELETE"},
                                             {"X_HTTP_Method_Override", "DELETE"},
                                             {"X-Original-URL", "/elsewhere"},
                                             {"X_Rewrite_URL", "/elsewhere"}};
  for (size_t i = 0; i < ABX__COUNT(overrides); i++) {
    assert_true(abx__judge(policy, &j) && j.verdict.allowed);
    assert_int_equal(abx__headers_set(&headers, overrides[i][0], overrides[i][1]), 0);
    assert_true(abx__judge(policy, &j) && !j.verdict.allowed);
    abx__headers_free(&headers);
  }
  abx__policy_free(policy);
}

static bool may_resolve_to(abx__policy *policy, const char *host, const char *text) {
  abx__judgement j = {{ABX__ON_CONNECT, host, .port = 443}};
  abx__address address;
  abx__verdict refusal;
  assert_true(abx__judge(policy, &j) && j.verdict.allowed && abx__address_parse(text, &address));
  return abx__policy_check_address(policy, &j.question, &j.verdict, &address, &refusal);
}

static void resolved_addresses_are_checked(void **state) {
  abx__policy *policy =
      TEST_POLICY(*state,
                  "return { allow = { 'a.test', '*.w.test', { '*.p.test', private = true }, "
                  "'tcp://0.0.0.0/0:22',"
                  " { 'n.test', private = false }, 'tcp://10.1.0.0/16:22', '127.0.0.1', "
                  "'192.0.2.1=127.0.0.1' },"
                  " deny = { '10.9.0.0/16' }, on_connect = function() return 'allow' end }");
  assert_true(may_resolve_to(policy, "a.test", "10.0.0.1"));
  assert_false(may_resolve_to(policy, "a.test", "10.9.0.1"));
  assert_false(may_resolve_to(policy, "a.test", "64:ff9b::a09:1"));
  assert_false(may_resolve_to(policy, "a.test", "127.0.0.1"));
  assert_false(may_resolve_to(policy, "n.test", "10.0.0.1"));
  assert_true(may_resolve_to(policy, "x.w.test", "203.0.113.1"));
  assert_false(may_resolve_to(policy, "x.w.test", "10.0.0.1"));
  assert_true(may_resolve_to(policy, "x.p.test", "10.0.0.1"));
  assert_false(may_resolve_to(policy, "x.p.test", "169.254.0.1"));
  assert_false(may_resolve_to(policy, "hooked.test", "10.0.0.1"));
  EXPECT(policy, {"tcp://10.1.0.1:22", "allow"}, {"tcp://10.2.0.1:22", "deny address"},
         {"tcp://10.2.0.1:23", "deny address"}, {"http://127.0.0.1", "deny address"},
         {"http://192.0.2.1", "allow"});
}

static void secrets_imply_a_rule_only_for_unnamed_hosts(void **state) {
  abx__policy *policy = TEST_POLICY(
      *state,
      "return { default = 'ask', allow = { { 'ro.test', methods = { 'GET' } },"
      " { 'ro.w.test', methods = { 'GET' } } },"
      " secrets = { S = { hosts = { 's.test', 'ro.test', '*.w.test', 'p.test:8443' } } } }");
  EXPECT(policy, {"POST s.test", "allow s.test:443"}, {"http://s.test", "deny"},
         {"POST ro.test", "deny"}, {"ro.test:8443", "deny"}, {"POST x.w.test", "allow"},
         {"POST ro.w.test", "deny"}, {"p.test:8443", "allow"}, {"other.test", "ask"},
         {"tcp://203.0.113.1:22", "ask"}, {"tcp://10.0.0.1:22", "deny"});
  static const char *const passed_through[] = {
      "return { allow = { { 's.test', inspect = false } } }",
      "return { allow = { { 's.test:8443', inspect = false } } }",
      "return { allow = { { '*', inspect = false } } }",
      "return { allow = { { 'x.w.test', inspect = false } } }",
      "return { allow = { 'tcp://s.test:443' } }",
  };
  const char *secret = "return {\n secrets = { S = { hosts = { 's.test', '*.w.test' } } } }";
  for (size_t i = 0; i < ABX__COUNT(passed_through); i++)
    test_policy_refused(*state, TEST_CONFIG(secret, passed_through[i]), ABX_EPOLICY,
                        "1.lua:2: secrets.S: a secret can only be put into inspected");
  abx__policy_free(TEST_POLICY(*state, secret,
                               "return { allow = { 'tcp://s.test:22', { '*', inspect = false },"
                               " 's.test', '*.w.test' } }"));
}

static void hooks_rank_between_deny_and_allow_rules(void **state) {
  abx__policy *policy = TEST_POLICY(
      *state,
      "return { allow = { '*.ruled' }, deny = { '*.banned' }, on_connect = function(c)"
      "  return c.host:match('^(%a+)%-'), 'first' end }",
      "return { on_connect = function(c) return c.host:match('%-(%a+)%.'), c.default end }");
  EXPECT(policy, {"allow-allow.banned", "deny *.banned"},
         {"deny-allow.ruled", "deny on_connect: first"},
         {"allow-deny.ruled", "deny on_connect: allow"}, {"ask-deny.x", "deny on_connect: deny"},
         {"allow-ask.ruled", "ask"}, {"POST https://allow-.x", "allow on_connect: first inspected"},
         {"tcp://allow-.x:22", "~raw"}, {"a.ruled", "allow *.ruled"}, {"a.x", "deny default"},
         {"alow-.ruled", "~1.lua:1: it returned \"alow\", not \"allow\""});
}

static void a_hook_cannot_widen_a_rule_by_allowing_the_connection(void **state) {
  EXPECT(TEST_POLICY(*state,
                     "return { allow = { { 'a.test', methods = { 'GET' } } },"
                     " on_connect = function() return 'allow' end }"),
         {"POST a.test", "deny"}, {"GET a.test", "allow"});
  EXPECT(TEST_POLICY(*state,
                     "return { on_dns = function() return 'allow' end,"
                     " on_request = function() return 'allow' end }"),
         {"a.test", "deny default"});
  EXPECT(TEST_POLICY(*state,
                     "return { offline = true, allow = { '*' }, default = 'ask',"
                     " on_connect = function() return 'allow' end }"),
         {"a.test", "deny offline"}, {"tcp://203.0.113.1:80", "deny offline"});
}

static void a_built_in_profiles_hooks_only_restrict(void **state) {
  abx__policy *policy = TEST_POLICY(*state,
                                    "return { allow = { '*.ruled' },"
                                    " on_connect = function(c) return c.host:match('%a+') end }");
  for (abx__node *node = policy->layers.first; node; node = node->next)
    ABX__OWNER(node, abx__layer, node)->built_in = true;
  EXPECT(policy, {"allow.x", "deny default"}, {"ask.x", "deny default"}, {"ask.ruled", "ask"},
         {"deny.ruled", "deny on_connect"});
}

static void whatever_goes_wrong_in_a_hook_denies(void **state) {
  abx__policy *policy = TEST_POLICY(
      *state,
      "local calls = 0 local acts = {\n"
      " boom = function() error('boom') end,\n"
      " typo = function(r) return r.methd == 'PUT' and 'deny' or nil end,\n"
      " bare = function() return deny end, yes = function() return true end,\n"
      " no = function() return false end, nul = function() return 'allow\\0' end,\n"
      " dot = function(r) r.body(1) end, table = function() error({}) end,\n"
      " host = function(r) r:set_header('Host', 'x') end,\n"
      " split = function(r) r:set_header('A', 'x\\r\\nB: y') end,\n"
      " assign = function(r) r.headers.a = 'x' end,\n"
      " count = function() return 'deny', 'call ' .. calls end }\n"
      "return { allow = { 'a.test' }, on_request = function(r)\n"
      " calls = calls + 1 local act = acts[r.path:sub(2)] if act then return act(r) end end }");
  EXPECT(policy, {"a.test/boom", "deny on_request: on_request failed: 1.lua:2: boom"},
         {"a.test/typo", "~1.lua:3: unknown field \"methd\"; did you mean \"method\"?"},
         {"a.test/bare", "~write \"deny\" in quotes"}, {"a.test/yes", "~returned a boolean"},
         {"a.test/no", "deny"}, {"a.test/nul", "deny"}, {"a.test/dot", "~with a colon"},
         {"a.test/table", "deny"}, {"a.test/host", "~cannot set the header Host"},
         {"a.test/split", "~control character"}, {"a.test/assign", "~with set_header"},
         {"a.test/count", "deny on_request: call 12"}, {"a.test/", "allow"});
}

static void layers_cannot_change_what_another_sees(void **state) {
  EXPECT(TEST_POLICY(*state,
                     "string.find = nil shared = 1 return { allow = { '*' },"
                     " on_connect = function(c) c.host = 'good.test' end }",
                     "assert(shared == nil and getmetatable('') == nil)"
                     " return { on_connect = function(c)"
                     "  if string.find(c.host, 'bad') and match.host('*.test', c.host) then"
                     "  return 'deny', 'seen' end end }"),
         {"bad.test", "deny on_connect: seen"});
}

static void a_deny_rule_matches_as_its_writer_meant(void **state) {
  static const char *const cases[][3] = {
      /* a glob, a path that it denies, and one that it leaves */
      {"/v[12]/admin/**", "/v1/admin/x", "/v3/admin/x"},
      {"/a[0]", "/a%5B0%5D", "/a1"},
      {"/{one,t{wo,hree}}/x", "/three/x", "/t/x"},
      {"/admin/", "/admin/x", "/administer"},
      {"//a//./b", "/a/b", "/a"},
      {"/%61dmin", "/admin", "/dmin"},
      {"/a%2Fb", "/a/b", "/ab"},
      {"/a%3Bb", "/a%3bb", "/ab"},
      {"/a%2A", "/a*", "/ab"},
      {"/Admin", "/aDMIN", "/x"},
      {"/", "/", "/x"},
      {"/v?/x", "/v1/x", "/v/x"},
      {"/\\:id", "/:id", "/1"},
      {"**.git", "/a/b.git", "/a/b"},
  };
  for (size_t i = 0; i < ABX__COUNT(cases); i++) {
    char source[200], url[100];
    snprintf(source, sizeof source,
             "return { allow = { 'a.test' }, deny = { { 'a.test', methods = { 'get' }, paths = { "
             "[=[%s]=] } } } }",
             cases[i][0]);
    abx__policy *policy = TEST_POLICY(*state, source);
    for (size_t j = 1; j < 3; j++) {
      snprintf(url, sizeof url, "https://a.test%s", cases[i][j]);
      test_policy_expect(policy, url, j == 1 ? "deny" : "allow");
    }
    abx__policy_free(policy);
  }
}

static void a_restriction_that_cannot_match_is_refused(void **state) {
  static const char
      path[] = "return { deny = { { 'a.test', paths = { [=[%s]=] } } } }",
      method[] = "return { deny = { { 'a.test', methods = { '%s' } } } }",
      allow[] = "return { allow = { { 'a.test', paths = { [=[%s]=] } } } }",
      exclude[] = "return { workspace = { path = '/srv/a/p', exclude = { [=[%s]=] } } }",
      risk[] = "return { workspace = { path = '/srv/a/p' }, risks = { [ [=[%s]=] ] = 'x' } }";
  static const char *const cases[][3] = {
      {path, "/v[12", "a class is like"},
      {path, "/[z-a]", "lower end"},
      {path, "/[[:nope:]]", "a class is like"},
      {path, "/{a,b", "not closed"},
      {path, "/{a, b}", "blanks"},
      {path, "/v{1..3}", "no range"},
      {path, "/u/{id}", "write *"},
      {path, "/u/:id", "write *"},
      {path, "/(a|b)", "in braces"},
      {path, "/a?debug", "query"},
      {path, "/a?x=1", "query"},
      {path, "/a/.*", "regular"},
      {path, "/v[0-9]+/a", "regular"},
      {exclude, "\\.pem$", "regular"},
      {exclude, ".git/", "history = false"},
      {path, "/a#b", "fragment"},
      {path, "/a/../b", "where it leads"},
      {path, "/a/%2e%2e/b", "where it leads"},
      {path, "/a ", "blank"},
      {path, "/a\\b", "backslash"},
      {path, "!/a", "no exceptions"},
      {path, "https://a.test/a", "no host"},
      {path, "", "empty"},
      {path, "/{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}", "over 256"},
      {method, "delte", "\"DELETE\""},
      {method, "EVERYTHING", "leave methods out"},
      {allow, "/v[12]", "list each path"},
      {allow, "/{a,b}", "list each path"},
      {exclude, "../x", "where it leads"},
      {exclude, "/srv/a/other/x", "nothing within"},
      {exclude, "/srv/a/p/", "nothing within"},
      {exclude, "~/x", "nothing within"},
      {exclude, "$HOME/x", "not expanded"},
      {exclude, "./", "names no file"},
      {exclude, " a", "blank"},
      {exclude, "a\nb", "control"},
      {exclude, "a\\b", "backslash"},
      {exclude, "!src", "exception to nothing"},
      {exclude, "*.pem, *.key", "several"},
      {exclude, "[\xc3\xa9]", "ASCII"},
      {risk, "!a", "no exceptions"},
      {risk, "~/x", "nothing within"},
      {risk, "a/../b", "where it leads"},
  };
  for (size_t i = 0; i < ABX__COUNT(cases); i++) {
    char source[200];
    snprintf(source, sizeof source, cases[i][0], cases[i][1]);
    test_policy_refused(*state, TEST_CONFIG(source), ABX_EPOLICY, cases[i][2]);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      env_test(rules_match_hosts_ports_and_protocols),
      env_test(the_most_specific_host_gives_the_attributes),
      env_test(requests_are_matched_after_normalising),
      env_test(a_deny_rule_matches_as_its_writer_meant),
      env_test(a_restriction_that_cannot_match_is_refused),
      env_test(uploads_are_capped_and_methods_cannot_be_disguised),
      env_test(resolved_addresses_are_checked),
      env_test(secrets_imply_a_rule_only_for_unnamed_hosts),
      env_test(hooks_rank_between_deny_and_allow_rules),
      env_test(a_hook_cannot_widen_a_rule_by_allowing_the_connection),
      env_test(a_built_in_profiles_hooks_only_restrict),
      env_test(whatever_goes_wrong_in_a_hook_denies),
      env_test(layers_cannot_change_what_another_sees),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
