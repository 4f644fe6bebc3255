/* Checks the credentials in a request to a host that a secret is bound to. An allowed API takes
 * anyone's key, and with an attacker's key it stores the user's files in the attacker's account. So
 * on a bound host each credential must be wholly accounted for: it is not enough that a placeholder
 * is somewhere in it. */
#include "secrets/credentials.h"

#include "core/ascii.h"
#include "core/encode.h"
#include "core/text.h"
#include "core/tokens.h"

enum {
  MAX_WORD = 24,            /* a scheme such as "Bearer", or the "token" of token="..." */
  MAX_FILLER_PASSWORD = 15, /* such as "x-oauth-basic"; too short for a token */
};

/* Servers that turn fields into variables, as CGI does, read "_" and "-" alike. */
static bool is_same_name(const char *a, const char *b) {
  for (; *a && *b; a++, b++)
    if (abx__ascii_lower(*a) != abx__ascii_lower(*b) && !(strchr("-_", *a) && strchr("-_", *b)))
      return false;
  return *a == *b;
}

static bool is_among(const char *name, const char *const *names) {
  for (; *names; names++)
    if (is_same_name(name, *names)) return true;
  return false;
}

bool abx__is_credential_field(const char *name) {
  static const char *const names[] = {"authorization", "x-api-key",      "api-key",
                                      "apikey",        "x-goog-api-key", "private-token",
                                      "job-token",     "deploy-token",   "x-access-token",
                                      "x-auth-token",  "cookie",         NULL};
  return is_among(name, names);
}

/* Google's servers take any header from $httpHeaders. */
static bool is_credential_parameter(const char *name) {
  static const char *const names[] = {"access_token", "private_token", "job_token",
                                      "api_key",      "apikey",        "oauth_token",
                                      "bearer_token", "$httpHeaders",  NULL};
  return is_among(name, names);
}

abx__secret_set abx__secrets_going_in(const abx__secrets *secrets, const char *name) {
  bool takes_any = abx__ascii_same(name, "authorization") || abx__ascii_same(name, "x-api-key");
  abx__secret_set found = 0;
  for (size_t i = 0; i < secrets->count; i++)
    if (takes_any || (secrets->items[i].header && abx__ascii_same(name, secrets->items[i].header)))
      found |= (abx__secret_set)1 << i;
  return found;
}

static abx__cur trimmed(const char *text, size_t len) {
  while (len > 0 && (*text == ' ' || *text == '\t')) text++, len--;
  while (len > 0 && (text[len - 1] == ' ' || text[len - 1] == '\t')) len--;
  return abx__cur_of(text, len);
}

bool abx__next_pair(const char **rest, char separator, abx__pair *pair) {
  const char *start = *rest;
  if (!start) return false;
  const char *end = strchrnul(start, separator);
  const char *equals = memchr(start, '=', (size_t)(end - start));
  pair->whole = abx__cur_of(start, (size_t)(end - start));
  pair->name = trimmed(start, (size_t)((equals ? equals : end) - start));
  pair->value = equals ? trimmed(equals + 1, (size_t)(end - equals - 1)) : abx__cur_of("", 0);
  *rest = *end ? end + 1 : NULL;
  return true;
}

bool abx__basic_decode(const char *value, abx__buf *out) {
  for (const char *scheme = "basic "; *scheme; scheme++)
    if (abx__ascii_lower(*value++) != *scheme) return false;
  value += strspn(value, " ");
  return abx__base64_decode(out, value, strlen(value));
}

static bool is_ours(const abx__credentials *request, abx__cur text) {
  for (size_t i = 0; i < request->secrets->count; i++)
    if (request->bound >> i & 1 && text.left == ABX__PLACEHOLDER_SIZE - 1 &&
        memcmp(text.at, request->secrets->items[i].placeholder, text.left) == 0)
      return true;
  return text.left > 0 && abx__was_issued(request, abx__cur_of("", 0), text);
}

/* Code hosts take a token in place of the user's name. */
static bool looks_like_token(abx__cur user) {
  return user.left > MAX_FILLER_PASSWORD && abx__has_token_prefix(user);
}

static bool is_our_login(const abx__credentials *request, abx__cur text) {
  const uint8_t *colon = memchr(text.at, ':', text.left);
  if (!colon) return is_ours(request, text);
  abx__cur user = abx__cur_sub(&text, (size_t)(colon - text.at));
  abx__cur_take(&text, 1);
  if (is_ours(request, text)) return !looks_like_token(user) || is_ours(request, user);
  return text.left <= MAX_FILLER_PASSWORD && is_ours(request, user);
}

/* Skips a short word if `follower` comes after it. */
static void skip_word(abx__cur *text, char follower) {
  size_t len = 0;
  while (len < text->left &&
         (abx__ascii_alnum(text->at[len]) || text->at[len] == '-' || text->at[len] == '_'))
    len++;
  if (len > MAX_WORD || len == text->left || text->at[len] != (uint8_t)follower) return;
  *text = trimmed((const char *)text->at + len + 1, text->left - len - 1);
}

/* [SCHEME] [NAME=] then a credential or a login, perhaps in quotes. */
static bool is_our_value(const abx__credentials *request, const abx__header *field) {
  abx__cur text = abx__cur_of(field->value, field->value_len);
  if (text.left == 0 || abx__ascii_same(field->value, "bearer") || is_ours(request, text))
    return true;
  skip_word(&text, ' ');
  if (is_ours(request, text)) return true;
  skip_word(&text, '=');
  if (text.left >= 2 && text.at[0] == '"' && text.at[text.left - 1] == '"')
    text = abx__cur_of(text.at + 1, text.left - 2);
  return is_our_login(request, text);
}

static bool are_our_cookies(const abx__credentials *request, const char *cookies) {
  for (abx__pair cookie; abx__next_pair(&cookies, ';', &cookie);)
    if (cookie.value.left > 0 && !abx__was_issued(request, cookie.name, cookie.value) &&
        !is_ours(request, cookie.value))
      return false;
  return true;
}

static int refuse_foreign(const abx__credentials *request, const char *kind, const char *name,
                          abx__error *error) {
  const abx__secret *secret = &request->secrets->items[__builtin_ctzll(request->bound)];
  return abx__fail(error, ABX_EPOLICY,
                   "the %s %s holds a credential that is not this box's. %s takes only the "
                   "placeholder in $%s, and what that host has issued itself",
                   ABX__SHOWN(name), kind, request->host, secret->name);
}

static int admit_placeholder(abx__credentials *request, size_t index, bool is_its_place,
                             const char *kind, const char *name, abx__error *error) {
  const char *secret = request->secrets->items[index].name;
  if (!(request->bound >> index & 1))
    return abx__fail(error, ABX_EPOLICY,
                     "the secret %s is not bound to %s; if it belongs there, add that host to it",
                     secret, request->host);
  if (!request->tls && !(request->plain >> index & 1))
    return abx__fail(error, ABX_EPOLICY, "the secret %s is sent to %s only over HTTPS", secret,
                     request->host);
  if (!is_its_place)
    return abx__fail(error, ABX_EPOLICY,
                     "the secret %s does not go in the %s %s; if it should, name that in the "
                     "secret's `header` or `query`",
                     secret, ABX__SHOWN(name), kind);
  request->used |= (abx__secret_set)1 << index;
  return 0;
}

static bool holds(abx__cur text, const abx__secret *secret) {
  return memmem(text.at, text.left, secret->placeholder, ABX__PLACEHOLDER_SIZE - 1) != NULL;
}

static bool came_from_guest(const abx__header *field, const abx__headers *from_guest) {
  for (size_t i = 0; from_guest && i < from_guest->count; i++)
    if (abx__ascii_same(from_guest->items[i].name, field->name) &&
        strcmp(from_guest->items[i].value, field->value) == 0)
      return true;
  return !from_guest;
}

static int check_field(abx__credentials *request, const abx__header *field,
                       const abx__headers *from_guest, abx__error *error) {
  const abx__secrets *secrets = request->secrets;
  abx__secret_set places = abx__secrets_going_in(secrets, field->name);
  bool is_common = abx__is_credential_field(field->name);
  if (!is_common && !places) return 0;

  abx__buf login = {0};
  bool is_basic = abx__basic_decode(field->value, &login);
  abx__cur text =
      is_basic ? abx__cur_of(login.data, login.len) : abx__cur_of(field->value, field->value_len);
  int rc = 0;
  for (size_t i = 0; i < secrets->count && rc == 0; i++)
    if (holds(text, &secrets->items[i]))
      rc = admit_placeholder(request, i, places >> i & 1, "header", field->name, error);
  if (rc == 0 && request->bound && (is_common || places & request->bound) &&
      came_from_guest(field, from_guest)) {
    bool ours = abx__ascii_same(field->name, "cookie")
                    ? are_our_cookies(request, field->value)
                    : (is_basic && is_our_login(request, text)) || is_our_value(request, field);
    if (!ours) rc = refuse_foreign(request, "header", field->name, error);
  }
  abx__buf_free(&login);
  return rc;
}

/* A host that takes Google's header takes a key in the query too. */
static bool is_google_key(const abx__credentials *request, const char *name) {
  return strcmp(name + (*name == '$'), "key") == 0 &&
         abx__secrets_going_in(request->secrets, "x-goog-api-key") & request->bound;
}

static int check_parameter(abx__credentials *request, const char *name, abx__cur value,
                           abx__error *error) {
  const abx__secrets *secrets = request->secrets;
  abx__secret_set places = 0;
  for (size_t i = 0; i < secrets->count; i++)
    if (secrets->items[i].query && strcmp(secrets->items[i].query, name) == 0)
      places |= (abx__secret_set)1 << i;
  bool is_common = is_credential_parameter(name) || is_google_key(request, name);
  /* These two names also carry much that is no credential, such as a page's cursor. */
  if (!is_common && !places && strcmp(name, "key") != 0 && strcmp(name, "token") != 0) return 0;

  for (size_t i = 0; i < secrets->count; i++)
    if (holds(value, &secrets->items[i]))
      ABX__TRY(admit_placeholder(request, i, places >> i & 1, "parameter", name, error));
  if (request->bound && (is_common || places & request->bound) && value.left > 0 &&
      !is_ours(request, value))
    return refuse_foreign(request, "parameter", name, error);
  return 0;
}

static int check_query(abx__credentials *request, const char *query, char separator,
                       abx__error *error) {
  abx__buf name = {0}, value = {0};
  int rc = 0;
  for (abx__pair pair; rc == 0 && abx__next_pair(&query, separator, &pair);) {
    if (pair.name.left == 0 || pair.value.left == 0) continue;
    if (separator == ';') pair.value.left = strcspn((const char *)pair.value.at, "&;");
    abx__buf_clear(&name);
    abx__buf_clear(&value);
    abx__percent_decode(&name, (const char *)pair.name.at, pair.name.left);
    abx__percent_decode(&value, (const char *)pair.value.at, pair.value.left);
    rc = name.bad || value.bad ? abx__fail_memory(error)
                               : check_parameter(request, (const char *)name.data,
                                                 abx__cur_of(value.data, value.len), error);
  }
  abx__buf_free(&name);
  abx__buf_free(&value);
  return rc;
}

int abx__credentials_check(abx__credentials *request, const abx__headers *fields,
                           const abx__headers *from_guest, const char *query, abx__error *error) {
  request->used = 0;
  if (request->secrets->count == 0) return 0;
  for (size_t i = 0; i < fields->count; i++)
    ABX__TRY(check_field(request, &fields->items[i], from_guest, error));
  ABX__TRY(check_query(request, query, '&', error));
  /* Some servers split a query at semicolons too. */
  return check_query(request, query ? strchr(query, ';') : NULL, ';', error);
}
