/* Declares subscription logins (OAuth). No request for a token endpoint is ever sent on by the
 * proxy:
 *
 *   - In a sign-in box, the host posts the authorization code itself, stores the tokens of the
 *     reply, and answers with placeholders.
 *   - In any box, a refresh is answered with placeholders at once. The real one happens when a
 *     request needs the access token and the store says that it is due, under the store's lock.
 *
 * A `login` below is the policy's description of one, and besides: name, store (the file's path),
 * route (see abx__policy_token_route), roots? (PEM), proxy? ("" for none), signs_in, and once it is
 * in use placeholder and shown (see abx__login_shown). */
#pragma once

#include "loop/job.h"

#define ABX__REFRESH_PLACEHOLDER "agentbox_refresh_placeholder"

enum { ABX__MAX_TOKEN_MESSAGE = 64 << 10 }; /* a request to a token endpoint, or its reply */

/* ---- login_format.c: no I/O ------------------------------------------------------------------ */

/* A request's parameters, from JSON or a form. NULL if it is neither. */
json_t *abx__login_parameters(const void *body, size_t len, bool *is_json);
/* Puts the tokens of an endpoint's reply into a stored record. `now` is in ms since 1970. */
int abx__login_absorb(json_t *record, const json_t *reply, int64_t now, abx__error *error);
/* What a guest may know of a record: scope?, and id_token? with its signature removed. */
json_t *abx__login_shown(const json_t *record);
/* A successful reply for the guest. The rest of `real`, which may be NULL, goes with it. */
void abx__login_write_reply(const json_t *login, const json_t *real, abx__buf *out);
/* Appends `text` with ${ACCESS_TOKEN}, ${REFRESH_TOKEN}, ${ID_TOKEN} and ${ID_TOKEN.claim}. */
void abx__login_expand(const json_t *login, const char *text, size_t len, abx__buf *out);

/* ---- login_post.c ---------------------------------------------------------------------------- */

/* Blocking, and not cancelled: a reply that is dropped may hold the only valid refresh token.
 * `headers` is a map. `*reply` is a JSON object, which is empty if the body was none. */
int abx__login_post(const json_t *login, json_t *headers, const abx__buf *body, long *status,
                    json_t **reply, abx__error *error);

/* ---- login_store.c: all of it blocks --------------------------------------------------------- */

int abx__login_load(const char *path, const char *name, json_t **record, abx__error *error);
/* The same, but only if the policy would send the tokens where it did at the sign-in. */
int abx__login_load_for(const json_t *login, json_t **record, abx__error *error);
/* Replaces what is stored. `client` is {parameters, headers, json}: how to ask for a refresh. */
int abx__login_create(abx__job *job, const json_t *login, json_t *client, const json_t *reply,
                      json_t **record, abx__error *error);
int abx__login_remove(abx__job *job, const char *path, const char *name, abx__error *error);
/* Appends the access token, after renewing it if that is due. */
int abx__login_access_token(abx__job *job, const json_t *login, abx__buf *out, abx__error *error);

/* ---- login_endpoint.c: the proxy's side ------------------------------------------------------ */

typedef struct abx__logins {
  json_t *all;                   /* a list of logins, or NULL */
  struct abx__sign_in *underway; /* at most one */
} abx__logins;

struct abx__exchange;

/* Whether a request that has been allowed is for a token endpoint. */
bool abx__logins_claim(const struct abx__exchange *exchange);
/* For the stage ABX__FOR_LOGIN. */
void abx__logins_serve(struct abx__exchange *exchange);
/* The exchange is about to be freed. */
void abx__logins_forget(const struct abx__exchange *exchange);
/* After the proxy. Leaves it ready for use. */
void abx__logins_free(abx__logins *logins);
