/* Fuzzes the signing of requests for AWS. Input: a request's head and body, with $ for the
 * placeholder. Whatever it is, the secret key never comes out, and a grant that only reads from one
 * bucket signs for nothing else in S3. */
#include <stdlib.h>

#include "core/text.h"
#include "http/message/h1.h"
#include "policy/rules/match.h"
#include "secrets/aws/request.h"

#define PLACEHOLDER "agentbox_placeholder_00112233445566778899aabbccddeeff"
#define SECRET_KEY "Zq7-the-real-key"

static const char *const services[] = {"s3", "sts", "lambda"}, *const regions[] = {"eu-*"},
                         *const buckets[] = {"mine"};
static abx__aws_grant grant = {{services, 3}, {regions, 1}, {buckets, 1}};
static const abx__secret_setting setting = {.aws = {.items = &grant, .count = 1}};
static char value[] = "0 KEYID " SECRET_KEY " token";
static abx__secrets secrets = {
    .count = 1,
    .items = {{.name = "AWS", .placeholder = PLACEHOLDER, .value = value, .setting = &setting}}};

static void check_signed(const abx__aws_request *aws, abx__head *head, const char *path) {
  bool fetches = !strcmp(head->method, "GET") || !strcmp(head->method, "HEAD");
  if (aws->is_s3 && !(fetches && (!strcmp(path, "/mine") || abx__starts_with(path, "/mine/"))))
    abort();
  if (abx__aws_sign(aws, head->method, "a.test", path, &head->fields) < 0) return;
  if (abx__headers_count(&head->fields, "authorization") != 1) abort();
  for (size_t i = 0; i < head->fields.count; i++)
    if (strstr(head->fields.items[i].value, SECRET_KEY)) abort();
}

static void check_request(abx__head *head, abx__pipe *body) {
  abx__buf path = {0};
  abx__aws_request aws = {0};
  abx__error error;
  size_t len = strcspn(head->target, "?");
  if (*head->target == '/' && abx__url_path_normalize(head->target, len, &path)) {
    abx__credentials credentials = {&secrets, "a.test", 1, true};
    abx__question question = {.host = "a.test",
                              .method = head->method,
                              .path = (const char *)path.data,
                              .query = head->target[len] ? head->target + len + 1 : NULL,
                              .headers = &head->fields};
    if (abx__aws_claim(&aws, &credentials, &question, head->target, &error) == 0 && aws.secret &&
        abx__aws_hash_body(&aws, body, &error) == 0 &&
        abx__aws_check_grants(&aws, &question, head, abx__cur_of(body->data.data, body->data.len),
                              &error) == 0)
      check_signed(&aws, head, question.path);
  }
  abx__buf_free(&aws.query);
  abx__buf_free(&path);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  if (len == 0 || memmem(data, len, SECRET_KEY, strlen(SECRET_KEY))) return 0;
  abx__pipe in = {.ended = true};
  for (size_t i = 0; i < len; i++) {
    if (data[i] == '$')
      abx__buf_text(&in.data, PLACEHOLDER);
    else
      abx__buf_u8(&in.data, data[i]);
  }
  abx__head head = {0};
  if (abx__h1_read_head(&(abx__h1_parser){0}, ABX__H1_REQUEST, &in.data, &head) == 1)
    check_request(&head, &in);
  abx__head_free(&head);
  abx__pipe_free(&in);
  return 0;
}
