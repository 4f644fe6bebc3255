/* Fuzzes what a guest sends towards a git remote: ssh's arguments, a push and a GraphQL document.
 * The first byte chooses among them. */
#include <stdlib.h>

#include "core/text.h"
#include "git_ssh/request.h"
#include "policy/body/graphql.h"
#include "policy/body/push.h"

/* The URL goes between quotes in a line of Lua, and onto a terminal. */
static void fuzz_request(abx__cur input) {
  abx__buf words = {0};
  for (size_t len; input.left; abx__cur_take(&input, ABX__MIN(len + 1, input.left))) {
    len = strnlen((const char *)input.at, input.left);
    char *word = strndup((const char *)input.at, len);
    abx__buf_string(&words, word);
    free(word);
  }
  abx__ssh_request request;
  if (abx__ssh_request_parse(abx__cur_of(words.data, words.len), &request, &(abx__error){0}) == 0) {
    const char *url = abx__ssh_request_url(&request, (char[ABX__SSH_URL_SIZE]){0});
    abx__ssh_remote same = {url, request.host, request.path, request.user, request.port};
    abx__ssh_remote other = {url, request.host, "/acme/app.git", request.user, request.port};
    if (strpbrk(url, "\"'\\\n\r\x1b") || *url == '-' || *request.path == '-' ||
        abx__ssh_request_names(&request, &same) != 2 ||
        (abx__ssh_request_names(&request, &other) && !strstr(request.path, "acme/app")))
      abort();
  }
  abx__buf_free(&words);
}

/* Read again in a simpler way, an allowed push has only refs that the limits name. */
static void check_allowed(const abx__push *push, abx__cur head) {
  static const char allowed[] = " refs/heads/agent/";
  size_t count = 0;
  for (char digits[5] = ""; head.left >= 4;) {
    size_t len = strtoul(memcpy(digits, head.at, 4), NULL, 16);
    if (!len) break;
    abx__cur line = abx__cur_sub(&head, len);
    if (line.bad) abort();
    if (memcmp(line.at + 4, "shallow ", 8) == 0) continue;
    const char *ref = memmem(line.at, line.left, " refs/", 6);
    if (!ref || ref != memmem(line.at, line.left, allowed, strlen(allowed))) abort();
    count++;
  }
  if (count != json_array_size(push->updates) || push->options) abort();
}

/* A push means the same whether it comes at once or byte by byte. */
static void fuzz_push(abx__cur input) {
  abx__push whole = {0}, slow = {0};
  abx__error error;
  int rc = abx__push_read(&whole, input, &error), again = ABX_EAGAIN;
  for (size_t len = 0; len <= input.left && again == ABX_EAGAIN; len++)
    again = abx__push_read(&slow, abx__cur_of(input.at, len), &error);
  if (rc != again || whole.len != slow.len || whole.len > input.left ||
      (whole.updates && !json_equal(whole.updates, slow.updates)))
    abort();
  json_t *limits = json_pack("[{s[s]}]", "refs", "refs/heads/agent/*");
  abx__buf report = {0};
  if (rc == 0 && abx__push_judge(&whole, limits, &error) == 0)
    check_allowed(&whole, abx__cur_of(input.at, whole.len));
  else if (rc == 0)
    abx__push_reject(&whole, error.text, &report);
  abx__buf_free(&report);
  json_decref(limits);
  abx__push_free(&whole);
  abx__push_free(&slow);
}

/* Nothing in a document that is accepted can hide a mutation after it. */
static void fuzz_graphql(abx__cur input) {
  json_t *before = json_array(), *after = json_array();
  abx__buf longer = {0};
  abx__error error;
  abx__buf_add(&longer, input.at, input.left);
  abx__buf_text(&longer, "\nmutation { last }");
  if (abx__graphql_mutations(input, before, &error) == 0) {
    int rc = abx__graphql_mutations(abx__cur_of(longer.data, longer.len), after, &error);
    json_array_append_new(before, json_string("last"));
    if (rc != ABX_ELIMIT && (rc < 0 || !json_equal(before, after))) abort();
  }
  abx__buf_free(&longer);
  json_decref(before);
  json_decref(after);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  static void (*const fuzzers[])(abx__cur) = {fuzz_request, fuzz_push, fuzz_graphql};
  if (len) fuzzers[data[0] % ABX__COUNT(fuzzers)](abx__cur_of(data + 1, len - 1));
  return 0;
}
