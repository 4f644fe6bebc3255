/* Tests judgements that wait: for a body, the embedder or the user; and rules that change
 * meanwhile. */
#include <stdlib.h>

#include "support/policy_fixture.h"

/* Both ends of a policy: its owner, and what puts questions to it. */
typedef struct bench {
  abx_ctx *ctx;
  abx__policy *policy;
  abx__judgement judgement;
  abx__headers headers;
  const char *body; /* NULL: it never comes */
  bool done, listening, everyone;
  uint64_t id, gone;
  json_t *question, *printed;
} bench;

static bool on_ask(void *user, uint64_t id, json_t *question, bool everyone) {
  bench *b = user;
  json_decref(b->question);
  b->question = json_incref(question);
  b->id = id;
  b->everyone = everyone;
  return b->listening;
}

static void on_gone(void *user, uint64_t id, bool everyone) {
  (void)everyone;
  ((bench *)user)->gone = id;
}

static void on_print(void *user, json_t *line) {
  json_array_append_new(((bench *)user)->printed, line);
}
static void on_done(abx__judgement *judgement) {
  ABX__OWNER(judgement, bench, judgement)->done = true;
}

static void on_need_body(abx__judgement *judgement, size_t max) {
  const char *body = ABX__OWNER(judgement, bench, judgement)->body;
  if (body) abx__judge_body(judgement, body, ABX__MIN(strlen(body), max), strlen(body) <= max);
}

static void listen_for(bench *b, uint64_t timeout_ms) {
  abx__policy_set_owner(b->policy,
                        &(abx__policy_owner){on_ask, on_gone, on_print, b, timeout_ms, timeout_ms});
}

static bench *open_bench(test_env *env, const char *source, const char *embedder_hook) {
  bench *b = calloc(1, sizeof *b);
  abx_config *config = TEST_CONFIG(source);
  if (embedder_hook) assert_int_equal(abx_config_add_hook(config, embedder_hook), 0);
  *b = (bench){env->ctx, test_policy_load(env, config), .listening = true, .printed = json_array()};
  listen_for(b, 600000);
  return b;
}

static void close_bench(bench *b) {
  abx__judge_end(&b->judgement);
  abx__policy_free(b->policy);
  abx__headers_free(&b->headers);
  json_decref(b->question);
  json_decref(b->printed);
  free(b);
}

/* Whether the verdict came at once. */
static bool put(bench *b, abx__hook hook, const char *host) {
  b->judgement.question = (abx__question){hook,
                                          host,
                                          .port = 443,
                                          .type = "A",
                                          .method = "POST",
                                          .path = "/p",
                                          .headers = &b->headers,
                                          .status = 200,
                                          .response_headers = &b->headers,
                                          .change = "added"};
  b->judgement.done = on_done;
  b->judgement.need_body = on_need_body;
  b->done = false;
  return abx__judge(b->policy, &b->judgement);
}

static bool allowed_in_the_end(bench *b) {
  assert_false(b->done);
  test_run_until(b->ctx, &b->done);
  return b->judgement.verdict.allowed;
}

static int decide(bench *b, uint32_t verdict, const char *options) {
  json_t *parsed = json_loads(options, 0, NULL);
  int rc = abx__policy_decide(b->policy, b->id, verdict, parsed, NULL);
  json_decref(parsed);
  return rc;
}

static int add_rule(bench *b, bool allows, const char *text) {
  json_t *rule;
  assert_int_equal(abx__rule_from_text(text, allows, &rule, NULL), 0);
  int rc = abx__policy_add_rule(b->policy, allows, rule, NULL);
  json_decref(rule);
  return rc;
}

static void a_hook_waits_for_as_much_body_as_it_asks(void **state) {
  bench *b = open_bench(
      *state,
      "local function read(get) local a, all = get(3) local _, b, whole = pcall(get, 6)"
      " return 'deny', ('%s %s %s %s'):format(a, all, b, whole) end "
      "return { on_request = function(r) return read(function(n) return r:body(n) end) end,"
      " on_export = function(f) return read(function(n) return f:content(n) end) end }",
      NULL);
  b->body = "abcdef";
  assert_false(put(b, ABX__ON_REQUEST, "a.test") || allowed_in_the_end(b));
  assert_string_equal(b->judgement.verdict.reason, "abc false abcdef true");
  b->body = "abcdefg";
  assert_false(put(b, ABX__ON_EXPORT, NULL) || allowed_in_the_end(b));
  assert_string_equal(b->judgement.verdict.reason, "abc false abcdef false");
  b->body = NULL;
  assert_false(put(b, ABX__ON_REQUEST, "a.test"));
  abx_ctx_run(b->ctx, 0);
  abx__judge_end(&b->judgement);
  abx__judge_body(&b->judgement, "late", 4, true);
  abx_ctx_run(b->ctx, 0);
  assert_false(b->done || b->judgement.verdict.allowed);
  close_bench(b);
}

static void hooks_edit_headers_and_make_up_replies(void **state) {
  bench *b = open_bench(
      *state,
      "return { allow = { '*' }, on_request = function(r)"
      " r:set_header('X-Seen', r.headers.Accept) r:set_header('accept', nil)"
      " if r.host ~= 'a.test' then r:respond { status = 418, headers = { A = 'b' }, body = 'tea' } "
      "end"
      " if r.host == 'deny.test' then return 'deny' end end,"
      " on_response = function(r, s) s:set_header('X-Status', r.method .. s.status) end }",
      NULL);
  assert_int_equal(abx__headers_add(&b->headers, "Accept", 6, "1", 1), 0);
  assert_int_equal(abx__headers_add(&b->headers, "ACCEPT", 6, "2", 1), 0);
  assert_true(put(b, ABX__ON_REQUEST, "a.test") && b->judgement.verdict.allowed);
  assert_string_equal(abx__headers_get(&b->headers, "x-seen"), "1, 2");
  assert_int_equal(b->headers.count, 1);
  assert_true(put(b, ABX__ON_REQUEST, "mock.test") && !b->judgement.verdict.allowed);
  assert_int_equal(b->judgement.reply->status, 418);
  assert_string_equal(b->judgement.reply->body.data, "tea");
  assert_string_equal(abx__headers_get(&b->judgement.reply->headers, "a"), "b");
  assert_true(put(b, ABX__ON_REQUEST, "deny.test") && !b->judgement.reply);
  assert_true(put(b, ABX__ON_RESPONSE, "a.test") && b->judgement.verdict.allowed);
  assert_string_equal(abx__headers_get(&b->headers, "x-status"), "POST200");
  close_bench(b);
}

static void the_embedder_answers_later_and_silence_denies(void **state) {
  bench *b = open_bench(*state, "return { allow = { 'a.test' } }", "on_connect");
  assert_true(put(b, ABX__ON_DNS, "b.test") && b->judgement.verdict.allowed);
  assert_false(put(b, ABX__ON_CONNECT, "b.test") || b->everyone);
  assert_string_equal(abx__json_string(b->question, "hook"), "on_connect");
  assert_string_equal(abx__json_string(b->question, "default"), "deny");
  assert_int_equal(decide(b, ABX_ALLOW, "{}"), 0);
  assert_int_equal(decide(b, ABX_DENY, "{}"), ABX_ESTALE);
  assert_true(allowed_in_the_end(b) && b->judgement.verdict.granted);
  assert_false(put(b, ABX__ON_CONNECT, "a.test") || decide(b, ABX_PASS, "{}"));
  assert_true(allowed_in_the_end(b) && !b->judgement.verdict.granted);
  assert_false(put(b, ABX__ON_CONNECT, "a.test"));
  assert_int_equal(decide(b, 9, "{}"), ABX_EINVAL);
  assert_false(allowed_in_the_end(b));
  listen_for(b, 1);
  assert_false(put(b, ABX__ON_CONNECT, "a.test") || allowed_in_the_end(b));
  assert_int_equal(b->gone, b->id);
  b->listening = false;
  assert_true(put(b, ABX__ON_CONNECT, "a.test") && !b->judgement.verdict.allowed);
  close_bench(b);
}

static void an_export_goes_on_without_the_embedder(void **state) {
  bench *b = open_bench(*state, "return {}", "on_export");
  b->listening = false;
  assert_true(put(b, ABX__ON_EXPORT, NULL) && b->judgement.verdict.allowed);
  close_bench(b);
}

static void on_body(abx__body_reader *reader, const void *data, size_t len, bool whole) {
  assert_int_equal(len, 2);
  assert_memory_equal(data, "ab", 2);
  assert_false(whole);
  reader->max = 0;
}

static void the_embedder_reads_edits_and_responds(void **state) {
  bench *b = open_bench(*state, "return { allow = { '*' } }", "on_request");
  abx__body_reader reader = {.max = 2, .ready = on_body};
  b->body = "abc";
  assert_false(put(b, ABX__ON_REQUEST, "a.test"));
  assert_int_equal(abx__policy_read_body(b->policy, b->id, &reader, NULL), 0);
  abx_ctx_run(b->ctx, 0);
  assert_int_equal(reader.max, 0);
  assert_int_equal(decide(b, ABX_PASS, "{\"set_headers\": {\"A\": \"b\"}}"), 0);
  assert_true(allowed_in_the_end(b));
  assert_string_equal(abx__headers_get(&b->headers, "a"), "b");
  assert_false(put(b, ABX__ON_REQUEST, "a.test"));
  assert_int_equal(decide(b, ABX_ALLOW, "{\"respond\": {\"status\": 204}}"), 0);
  assert_true(!allowed_in_the_end(b) && b->judgement.reply->status == 204);
  assert_false(put(b, ABX__ON_REQUEST, "a.test"));
  assert_int_equal(decide(b, ABX_ALLOW, "{\"set_headers\": {\"Host\": \"b\"}}"), ABX_EINVAL);
  assert_false(allowed_in_the_end(b));
  close_bench(b);
}

static void a_read_only_answer_lets_only_reading_through(void **state) {
  bench *b = open_bench(*state, "return { default = 'ask' }", NULL);
  assert_false(put(b, ABX__ON_REQUEST, "a.test"));
  assert_int_equal(decide(b, ABX_ALLOW, "{\"read_only\": true}"), ABX_EINVAL);
  assert_false(allowed_in_the_end(b));
  assert_false(put(b, ABX__ON_CONNECT, "a.test") || decide(b, ABX_ALLOW, "{\"read_only\": true}"));
  assert_true(allowed_in_the_end(b));
  abx__question *request = &b->judgement.question;
  const abx__verdict *verdict = &b->judgement.verdict;
  request->hook = ABX__ON_REQUEST;
  request->granted = verdict->granted;
  assert_true(abx__judge(b->policy, &b->judgement) && !verdict->allowed);
  request->method = "GET";
  assert_true(abx__judge(b->policy, &b->judgement) && verdict->allowed && !verdict->max_upload);
  request->size = 1;
  assert_true(abx__judge(b->policy, &b->judgement) && !verdict->allowed);
  request->size = 0;
  assert_int_equal(abx__headers_set(&b->headers, "X-Method-Override", "PUT"), 0);
  assert_true(abx__judge(b->policy, &b->judgement) && !verdict->allowed);
  close_bench(b);
}

static void add_read_only_rule(bench *b, const char *text) {
  json_t *rule;
  assert_int_equal(abx__read_only_rule(text, &rule, NULL), 0);
  assert_int_equal(abx__policy_add_rule(b->policy, true, rule, NULL), 0);
  json_decref(rule);
}

static void a_hooks_question_takes_a_read_only_answer_after_its_rule(void **state) {
  bench *b = open_bench(
      *state, "return { default = 'ask', on_connect = function() return 'ask' end }", NULL);
  assert_false(put(b, ABX__ON_CONNECT, "a.test"));
  add_read_only_rule(b, "a.test");
  assert_int_equal(decide(b, ABX_ALLOW, "{\"read_only\": true}"), 0);
  assert_true(allowed_in_the_end(b));
  assert_true(put(b, ABX__ON_REQUEST, "a.test") && !b->judgement.verdict.allowed);
  assert_false(put(b, ABX__ON_CONNECT, "b.test") || add_rule(b, true, "b.test"));
  assert_int_equal(decide(b, ABX_ALLOW, "{\"read_only\": true}"), ABX_EINVAL);
  assert_false(allowed_in_the_end(b));
  close_bench(b);
}

static void a_read_only_rule_narrows_an_added_one_and_names_any_other(void **state) {
  bench *b = open_bench(*state, "return { allow = { '*.wide.test', 'tcp://raw.test:81' } }", NULL);
  assert_int_equal(add_rule(b, true, "a.test=127.0.0.1:1"), 0);
  test_policy_expect(b->policy, "POST a.test", "allow");
  add_read_only_rule(b, "a.test");
  test_policy_expect(b->policy, "POST a.test", "deny");
  test_policy_expect(b->policy, "a.test", "~127.0.0.1:1");
  assert_null(abx__policy_wider_rule(b->policy, "a.test"));
  assert_int_equal(add_rule(b, true, "a.test"), 0);
  test_policy_expect(b->policy, "POST a.test", "allow");
  add_read_only_rule(b, "b.wide.test");
  assert_string_equal(abx__policy_wider_rule(b->policy, "b.wide.test"), "*.wide.test");
  assert_string_equal(abx__policy_wider_rule(b->policy, "raw.test:70-90"), "tcp://raw.test:81");
  assert_null(abx__policy_wider_rule(b->policy, "raw.test"));
  close_bench(b);
}

static void the_user_is_asked_and_a_new_rule_answers(void **state) {
  bench *b = open_bench(*state, "return { default = 'ask' }", NULL);
  assert_false(put(b, ABX__ON_CONNECT, "a.test") || decide(b, ABX_ALLOW, "{}"));
  assert_true(b->everyone && allowed_in_the_end(b));
  assert_false(put(b, ABX__ON_CONNECT, "a.test") || decide(b, ABX_PASS, "{}") ||
               allowed_in_the_end(b));
  assert_false(put(b, ABX__ON_CONNECT, "a.test") || add_rule(b, true, "a.test=127.0.0.1:1"));
  assert_true(allowed_in_the_end(b) && b->judgement.verdict.to_port == 1);
  /* A deny rule also overtakes an answer that has not been delivered. */
  assert_false(put(b, ABX__ON_CONNECT, "b.test") || decide(b, ABX_ALLOW, "{}"));
  assert_false(add_rule(b, false, "b.test") || allowed_in_the_end(b));

  abx__judgement *many = calloc(65, sizeof *many);
  for (size_t i = 0; i < 65; i++) {
    many[i].question = (abx__question){ABX__ON_CONNECT, "c.test", .port = (uint16_t)(443 + i)};
    assert_int_equal(abx__judge(b->policy, &many[i]), i == 64);
  }
  assert_contains(many[64].verdict.reason, "too many questions");
  close_bench(b);
  free(many);
}

static int changes;

static void on_changed(abx__policy_watcher *watcher) {
  (void)watcher;
  changes++;
}

static void rules_change_while_it_runs(void **state) {
  bench *b = open_bench(*state, "return { allow = { '*.test' }, deny = { 'never.test' } }", NULL);
  abx__policy_watcher watcher = {.changed = on_changed};
  abx__question open = {ABX__ON_CONNECT, "a.test", .port = 443};
  abx__address dialled = abx__address_v4(0xcb007101);
  abx__verdict why;
  abx__policy_watch(b->policy, &watcher);
  assert_false(abx__policy_revoked(b->policy, &open, &dialled, &why));
  assert_int_equal(add_rule(b, false, "a.test"), 0);
  assert_true(changes == 1 && abx__policy_revoked(b->policy, &open, NULL, &why));
  assert_true(put(b, ABX__ON_DNS, "a.test") && !b->judgement.verdict.allowed);
  assert_int_equal(add_rule(b, true, "a.test:443"), ABX_EPOLICY);
  assert_int_equal(add_rule(b, true, "a.test"), 0);
  test_policy_expect(b->policy, "a.test", "allow");
  assert_int_equal(add_rule(b, false, "203.0.113.0/24"), 0);
  assert_true(abx__policy_revoked(b->policy, &open, &dialled, &why));
  assert_int_equal(add_rule(b, true, "never.test"), ABX_EPOLICY);
  close_bench(b);
  b = open_bench(*state, "return { offline = true }", NULL);
  assert_int_equal(add_rule(b, true, "a.test"), ABX_EPOLICY);
  close_bench(b);
}

static void printing_is_kept_and_capped(void **state) {
  bench *b = open_bench(*state,
                        "print('loaded', 1) return { on_dns = function()"
                        " for _ = 1, 2000 do print(('x'):rep(2000)) end end }",
                        NULL);
  assert_true(put(b, ABX__ON_DNS, "a.test"));
  assert_string_equal(abx__json_string(json_array_get(b->printed, 0), "text"), "loaded\t1");
  assert_string_equal(abx__json_string(json_array_get(b->printed, 0), "source"), "1.lua:1");
  assert_int_equal(strlen(abx__json_string(json_array_get(b->printed, 1), "text")), 1024);
  assert_int_equal(json_array_size(b->printed), 1001);
  close_bench(b);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      env_test(a_hook_waits_for_as_much_body_as_it_asks),
      env_test(hooks_edit_headers_and_make_up_replies),
      env_test(the_embedder_answers_later_and_silence_denies),
      env_test(an_export_goes_on_without_the_embedder),
      env_test(the_embedder_reads_edits_and_responds),
      env_test(a_read_only_answer_lets_only_reading_through),
      env_test(a_hooks_question_takes_a_read_only_answer_after_its_rule),
      env_test(a_read_only_rule_narrows_an_added_one_and_names_any_other),
      env_test(the_user_is_asked_and_a_new_rule_answers),
      env_test(rules_change_while_it_runs),
      env_test(printing_is_kept_and_capped),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
