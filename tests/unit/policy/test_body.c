/* Tests the readers of git pushes and of GraphQL documents. */
#include "core/text.h"
#include "policy/body/graphql.h"
#include "policy/body/push.h"
#include "support/unit.h"

#define ZERO "0000000000000000000000000000000000000000"
#define SOME "1234567890123456789012345678901234567890"
#define CREATE ZERO " " SOME " "

/* "|" ends each packet, an empty one is a flush, and "~0" is a NUL. */
static void add_packets(abx__buf *out, const char *text) {
  for (size_t len; *text; text += len + 1) {
    len = strcspn(text, "|");
    const char *nul = memmem(text, len, "~0", 2);
    size_t head = nul ? (size_t)(nul - text) : len;
    abx__buf_printf(out, "%04zx%.*s", len ? len + 4 - (nul != NULL) : 0, (int)head, text);
    if (nul) abx__buf_printf(out, "%c%.*s", 0, (int)(len - head - 2), nul + 2);
  }
}

static void expect_push(const char *limits_text, const char *packets, const char *expected) {
  json_t *limits = json_loads(limits_text, 0, NULL);
  abx__buf stream = {0};
  abx__push push = {0};
  abx__error error;
  add_packets(&stream, packets);
  int rc = abx__push_read(&push, abx__cur_of(stream.data, stream.len), &error);
  if (rc == 0) rc = abx__push_judge(&push, limits, &error);
  assert_contains(rc == 0 ? "allowed" : rc == ABX_EAGAIN ? "waiting" : error.text, expected);
  abx__push_free(&push);
  abx__buf_free(&stream);
  json_decref(limits);
}

static void a_push_is_judged_by_each_update(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"|", "allowed"},
      {"shallow " SOME "\n||", "allowed"},
      {"shallow " SOME "|" CREATE "refs/heads/a/b~0 report-status||", "allowed"},
      {ZERO "000000000000000000000000 " SOME "123456789012345678901234 refs/heads/a/b\n||",
       "allowed"},
      {CREATE "refs/heads/a/b|", "waiting"},
      {CREATE "refs/heads/a/b~0 push-options||", "waiting"},
      {CREATE "refs/heads/a/b~0 push-options=1||x||", "`push_options`"},
      {CREATE "refs/heads/a/b|" CREATE "refs/heads/main||",
       "refs/heads/main: the policy's `branches`"},
      {CREATE "refs/heads/a/b/c||", "`branches`"},
      {CREATE "refs/heads/A/b||", "`branches`"},
      {CREATE "refs/for/a/b||", "`branches`"},
      {CREATE "refs/tags/a/b||", "`tags`"},
      {SOME " " ZERO " refs/heads/a/b||", "`delete`"},
      {ZERO " " ZERO " refs/heads/a/b||", "`delete`"},
      {CREATE "refs/heads/a/b|" CREATE "refs/heads/a/c~0 push-options||", "capabilities"},
      {CREATE "refs/heads/a/b|shallow " SOME "||", "shallow line"},
      {"shallow " SOME "~0 push-options||", "shallow line"},
      {"push-cert~0 report-status|", "signed push"},
      {"command=push\n|", "ref update"},
      {SOME " " ZERO "123456789012345678901234 refs/heads/a/b||", "ref update"},
      {CREATE "refs/heads/a/..||", "ref name"},
      {CREATE "refs/heads/a/b\n" CREATE "refs/heads/main||", "ref name"},
      {CREATE "refs/heads/a/b refs/heads/main||", "ref name"},
      {CREATE "refs/heads/a/||", "ref name"},
      {CREATE "HEAD||", "ref name"},
  };
  for (size_t i = 0; i < ABX__COUNT(cases); i++)
    expect_push("[{\"refs\": [\"refs/heads/a/*\"]}]", cases[i][0], cases[i][1]);
}

static void limits_add_up_and_outrank_no_limit(void **state) {
  (void)state;
  static const char two[] = CREATE "refs/heads/a|" CREATE "refs/heads/b||";
  expect_push("[{\"refs\": [\"refs/heads/a\"]}, {\"refs\": [\"refs/heads/b\"]}]", two, "allowed");
  expect_push("[true]", two, "allowed");
  expect_push("[true, {\"refs\": [\"refs/heads/a\"]}]", two, "refs/heads/b:");
  expect_push("[]", two, "refs/heads/a:");
}

static void a_push_of_too_many_refs_is_refused(void **state) {
  (void)state;
  abx__buf packets = {0};
  while (packets.len <= ABX__MAX_PUSH_HEAD) abx__buf_text(&packets, CREATE "refs/heads/a|");
  expect_push("[true]", (char *)packets.data, "push fewer at a time");
  abx__buf_free(&packets);
}

static void each_mutation_is_found_or_the_document_is_refused(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"{ a }", "[]"},
      {"query mutation($a: [B!] = [{c: -1.5e+3}]) @d(e: 1) { mutation { f } }", "[]"},
      {"fragment mutation on A { b } query { ...mutation }", "[]"},
      {"{ a(b: \"} mutation { \\\" c\", d: \"\"\"\n} mutation { e\"\"\") } # mutation { f }", "[]"},
      {"{ a } mutation { b }", "[\"b\"]"},
      {"mutation A($b: C = {d: 1}) { e: f(g: $b) @h { i }, j } mutation{k}", "[\"f\",\"j\",\"k\"]"},
      {"# a\r\nmutation { b }", "[\"b\"]"},
      {"{ a(b: \"\\\\\") } mutation { c(d: \"\") }", "[\"c\"]"},
      {"mutation { ...a } fragment a on Mutation { b }", "malformed"},
      {"mutation { a ... on Mutation { b } }", "malformed"},
      {"{ a } # b\rmutation { c }", "malformed"},
      {"{ a } # b\xe2\x80\xa8mutation { c }", "malformed"},
      {"{ a(b: \"\"\"\\\"\"\") } mutation { c(d: \"\"\") }", "malformed"},
      {"{ a(b: \"\n\") }", "malformed"},
      {"{ a(b: } mutation { c) }", "malformed"},
      {"{ a", "malformed"},
      {"Mutation { a }", "malformed"},
      {"subscription { a }", "subscription"},
  };
  for (size_t i = 0; i < ABX__COUNT(cases); i++) {
    json_t *fields = json_array();
    abx__buf found = {0};
    abx__error error;
    int rc = abx__graphql_mutations(abx__cur_of(cases[i][0], strlen(cases[i][0])), fields, &error);
    abx__json_dump(&found, fields, false);
    if (!strstr(rc < 0 ? error.text : (char *)found.data, cases[i][1])) fail_msg("%s", cases[i][0]);
    abx__buf_free(&found);
    json_decref(fields);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_push_is_judged_by_each_update),
      cmocka_unit_test(limits_add_up_and_outrank_no_limit),
      cmocka_unit_test(a_push_of_too_many_refs_is_refused),
      cmocka_unit_test(each_mutation_is_found_or_the_document_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
