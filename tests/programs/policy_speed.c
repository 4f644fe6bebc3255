/* policy_speed POLICY HOST_OR_ADDRESS PATH: prints the processor microseconds that loading takes,
 * and then those of a connection's verdict and a request's together. Both must allow. */
#include <stdio.h>
#include <time.h>

#include "policy/policy.h"

enum { ROUNDS = 100000 };

static double microseconds(void) { return (double)clock() * 1e6 / CLOCKS_PER_SEC; }

static bool allows(abx__policy *policy, abx__judgement *judgement, abx__hook hook) {
  judgement->question.hook = hook;
  return abx__judge(policy, judgement) && judgement->verdict.allowed;
}

int main(int argc, char **argv) {
  abx_ctx *ctx;
  abx_config *config;
  abx__policy *policy;
  abx__error error;
  if (argc != 4 || abx_ctx_new(NULL, NULL, &ctx) < 0 || abx_config_new(&config) < 0 ||
      abx_config_add_file(config, argv[1]) < 0)
    return 2;
  double start = microseconds();
  if (abx__policy_load(ctx, NULL, abx__config_document(config), &policy, &error) < 0)
    return fprintf(stderr, "%s\n", error.text), 1;
  printf("%f\n", microseconds() - start);

  abx__headers headers = {0};
  abx__judgement judgement = {{.port = 443, .method = "GET", .path = argv[3], .headers = &headers}};
  if (!abx__address_parse(argv[2], &judgement.question.address)) judgement.question.host = argv[2];
  abx__headers_set(&headers, "Host", argv[2]);
  abx__headers_set(&headers, "Accept", "*/*");
  bool allowed = true;
  start = microseconds();
  for (int i = 0; allowed && i < ROUNDS; i++)
    allowed =
        allows(policy, &judgement, ABX__ON_CONNECT) && allows(policy, &judgement, ABX__ON_REQUEST);
  printf("%f\n", (microseconds() - start) / ROUNDS);
  if (!allowed) fprintf(stderr, "%s\n", judgement.verdict.reason);
  abx__headers_free(&headers);
  abx__policy_free(policy);
  abx_config_free(config);
  return abx_ctx_free(ctx) < 0 || !allowed;
}
