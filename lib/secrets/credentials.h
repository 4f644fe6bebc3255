/* Handles the credentials in a request: where a placeholder may be, which others a bound host may
 * get, and the substitution itself. No I/O. */
#pragma once

#include "secrets/mask.h"
#include "secrets/secrets.h"

typedef struct abx__credentials {
  abx__secrets *secrets;
  const char *host;
  abx__secret_set bound; /* to that host */
  bool tls;
  abx__secret_set used;     /* set by the check */
  abx__secret_set withheld; /* their placeholders came with a request that they do not serve */
  abx__secret_set plain;    /* those that may go to it without TLS */
} abx__credentials;

/* 0, or ABX_EPOLICY with a reason for the guest. `query` may be NULL. `from_guest`, unless NULL, is
 * `fields` before the hooks ran: a credential that a hook put in is the user's own. */
int abx__credentials_check(abx__credentials *request, const abx__headers *fields,
                           const abx__headers *from_guest, const char *query, abx__error *error);
/* After a check that passed. Settles which secrets go with this request: one in its path is used
 * too, and one that does not serve it is withheld. */
void abx__credentials_confine(abx__credentials *request, const abx__question *question);
/* After that, and when each used secret has a value. Edits `fields`, appends the
 * query to `new_query`, and teaches `masker` each spelling that only this request has. */
int abx__credentials_inject(const abx__credentials *request, abx__headers *fields,
                            const char *query, abx__buf *new_query, abx__masker *masker);

/* Before a request is judged. Where `path` has a secret's value, or the asterisks that a response
 * showed in its place, puts the secret's `segment` there. Updates the question. */
void abx__segments_restore(const abx__credentials *request, abx__question *question,
                           abx__buf *path);
/* The bound secrets whose `segment` is in the path. */
abx__secret_set abx__segments_in(const abx__credentials *request, const char *path);
/* Appends the path with the value of each used secret in place of its `segment`. */
void abx__segments_inject(const abx__credentials *request, const char *path, abx__buf *out);

/* Whether servers commonly take a credential from a field of this name. */
bool abx__is_credential_field(const char *name);
/* The secrets whose value may be put into a field of this name. */
abx__secret_set abx__secrets_going_in(const abx__secrets *secrets, const char *name);
/* False unless `value` is Basic authentication; then `out` has "user:password". */
bool abx__basic_decode(const char *value, abx__buf *out);

/* Splits text at a separator. `name` and `value` are those of a "name=value", without spaces. */
typedef struct abx__pair {
  abx__cur whole, name, value;
} abx__pair;
bool abx__next_pair(const char **rest, char separator, abx__pair *pair);

/* Credentials that a bound host gave out are welcome on each host that shares a secret with it.
 * secrets->issued holds a digest of each, least recently used first. */
enum { ABX__ISSUED_DIGEST = 16, ABX__MAX_ISSUED = 4096 };

/* `cookie` is a cookie's name, or empty for a token. */
bool abx__was_issued(const abx__credentials *request, abx__cur cookie, abx__cur value);
void abx__note_issued_fields(const abx__credentials *request, const abx__headers *fields);
/* Whether the body of a response with these fields might hand out a token. */
bool abx__may_issue_tokens(const abx__credentials *request, int status, const abx__headers *fields);
/* False if `body` is not, or not yet, a whole JSON document. */
bool abx__note_issued_tokens(const abx__credentials *request, const abx__buf *body);
