/* Reads AWS credentials into a secret's value, and takes that value apart again. No I/O. */
#pragma once

#include "secrets/mask.h"

typedef struct abx__aws_keys {
  int64_t expires;            /* in seconds since 1970, or 0 */
  abx__cur id, secret, token; /* the token may be empty, and ends in a NUL */
} abx__aws_keys;

/* `text` is what a credential_process prints, or with `section` a shared credentials file. `*out`
 * is for abx__wipe_text(). An error completes "the secret NAME ...", and quotes nothing. */
int abx__aws_keys_read(abx__cur text, const char *section, char **out, abx__error *error);
/* The parts point into `value`. */
abx__aws_keys abx__aws_keys_of(const char *value);
/* How long until they should be read again, in ms; or 0 if they do not expire. */
int64_t abx__aws_keys_lifetime(const char *value);
void abx__aws_keys_mask(const char *value, abx__masker *masker);
