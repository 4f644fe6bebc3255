/* Takes a request that the guest signed with placeholder keys, checks it against what the secret
 * grants, and signs it again with the real ones. No I/O.
 *
 * The guest's signature proves nothing, and is not checked. Only its scope is read: AWS refuses a
 * request whose scope is not that of the service and region that got it. */
#pragma once

#include "core/hash.h"
#include "http/message/message.h"
#include "secrets/credentials.h"

enum { ABX__AWS_NAME_SIZE = 64, ABX__AWS_MAX_BODY = 32 << 20 };

/* Zero it to start. */
typedef struct abx__aws_request {
  abx__secret *secret; /* NULL unless it is to be signed */
  char region[ABX__AWS_NAME_SIZE], service[ABX__AWS_NAME_SIZE];
  bool is_s3;
  char payload_hash[ABX__HASH_HEX_SIZE]; /* empty until it is known */
  abx__buf query;                        /* as it will be sent */

  /* Private. */
  abx__hash hash;
  size_t hashed;
} abx__aws_request;

/* The secrets that sign requests. */
abx__secret_set abx__aws_secrets(const abx__secrets *secrets);

/* These give 0, or ABX_EPOLICY with a reason for the guest. */

/* If a secret that signs is bound to the host, takes the guest's signature out of the request. */
int abx__aws_claim(abx__aws_request *aws, const abx__credentials *credentials,
                   const abx__question *question, const char *raw_target, abx__error *error);
/* Gives ABX_EAGAIN while the signature needs more of the body. */
int abx__aws_hash_body(abx__aws_request *aws, abx__pipe *body, abx__error *error);
/* After that. In grants.c. */
int abx__aws_check_grants(const abx__aws_request *aws, const abx__question *question,
                          const abx__head *head, abx__cur body, abx__error *error);

/* Adds the date, the session's token and the signature to `fields`. The secret must have a value.
 */
int abx__aws_sign(const abx__aws_request *aws, const char *method, const char *authority,
                  const char *path, abx__headers *fields);
/* Teaches the masker the token as S3 quotes it when it refuses a signature, in spaced hex. */
void abx__aws_mask_quoted_token(const abx__headers *sent, abx__masker *masker);
