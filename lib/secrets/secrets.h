/* Declares a box's secrets: their placeholders, where their values come from, and where they may
 * go. */
#pragma once

#include "loop/job.h"
#include "policy/policy.h"
#include "policy/settings.h"
#include "secrets/aws/sigv4.h"
#include "secrets/mask.h"

enum { ABX__MAX_SECRETS = 64, ABX__MAX_SECRET_SIZE = 16 << 10, ABX__PLACEHOLDER_SIZE = 54 };

/* Bit i stands for secrets->items[i]. */
typedef uint64_t abx__secret_set;

typedef struct abx__secret {
  const char *name, *header, *query; /* the last two may be NULL */
  char placeholder[ABX__PLACEHOLDER_SIZE];
  char *value;         /* NULL until it has one */
  char *previous;      /* the value before it, which a server may still echo; or NULL */
  const char *segment; /* what stands for it in a path, or NULL */
  bool left_out;       /* it is optional and has no value, so it binds no host */

  const abx__secret_setting *setting;
  json_t *login; /* owned; as login.h describes it, if that is its source */

  /* Private. */
  struct abx__secrets *owner;
  abx__job *job;
  uint64_t due;      /* when the source is next read, in ms since boot */
  uint64_t retry_ms; /* the pause after the last failure, or 0 */
  bool failed, overtaken;
  abx__sigv4_cache signing_key;
  abx__masker aws_masks; /* a session's token is long, so its spellings are made once */
} abx__secret;

typedef struct abx__secrets {
  abx__secret items[ABX__MAX_SECRETS];
  size_t count;
  uint64_t changes; /* how often a value has been set */
  abx__buf issued;  /* see credentials.h */

  /* From the loop, when a source has been read again. `error` is NULL, or holds no value. */
  void (*refreshed)(void *user, const abx__error *error);
  void *user;

  /* Private. */
  abx_ctx *ctx;
  abx__settings settings;
  bool released;
} abx__secrets;

int abx__placeholder_make(char out[ABX__PLACEHOLDER_SIZE], abx__error *error);
bool abx__placeholder_valid(const char *text);
/* A copy of `text` for abx__wipe_text(), less a byte-order mark and the white space around it. A
 * client certificate's key gets its certificate beside it, and AWS keys take the form of
 * aws/keys.h. */
int abx__secret_clean(const abx__secret *secret, const char *text, size_t len, char **out,
                      abx__error *error);
/* Ends the error with its source's `hint`, if it has one. Returns `rc`. */
int abx__secret_add_hint(const abx__secret *secret, int rc, abx__error *error);
/* Blocking. Reads one secret's source. */
int abx__secret_read(abx__job *job, const abx__secret *secret, char **out, abx__error *error);

/* `placeholders` has one for each secret of `settings`. No values yet. */
int abx__secrets_new(abx_ctx *ctx, const abx__settings *settings, const json_t *placeholders,
                     abx__secrets **out, abx__error *error);
/* Blocking, before the loop uses them. Reads the source of each that has no value. */
int abx__secrets_load(abx__secrets *secrets, abx__job *job, abx__error *error);
abx__secret *abx__secrets_find(abx__secrets *secrets, const char *name);
/* Takes `value`, which is from abx__secret_clean(). */
void abx__secret_set_value(abx__secret *secret, char *value);
/* Those that name this host, with or without a value. */
abx__secret_set abx__secrets_naming(const abx__secrets *secrets, const char *host, uint16_t port);
/* The same, less those that are left out. */
abx__secret_set abx__secrets_bound_to(const abx__secrets *secrets, const char *host, uint16_t port);
/* The client certificate that this host gets, or NULL. Of several it is the first. */
const abx__secret *abx__secrets_certificate_for(const abx__secrets *secrets, const char *host,
                                                uint16_t port);
/* Whether a secret that is bound to `host` may go with this request. */
bool abx__secret_serves(const abx__secret *secret, const char *host, const abx__question *request);
/* 0 when each of `wanted` has a value that has not expired, ABX_EAGAIN until `refreshed`, or an
 * error that is fit for the guest to read. */
int abx__secrets_freshen(abx__secrets *secrets, abx__secret_set wanted, abx__error *error);
/* Appends `text` with each ${NAME} of a secret as its placeholder, and ${NAME:basic:USER} as the
 * Base64 of USER:PLACEHOLDER. The name of one that is left out or was dropped gives nothing,
 * and any other stays as it is. */
void abx__secrets_expand(abx__secrets *secrets, const char *text, size_t len, abx__buf *out);
void abx__secrets_free(abx__secrets *secrets);
