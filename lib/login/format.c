/* Parses the messages of a token endpoint (RFC 6749), and writes the versions that a guest is
 * shown. */
#include <stdlib.h>

#include "core/ascii.h"
#include "core/encode.h"
#include "core/text.h"
#include "login/login.h"
#include "secrets/credentials.h"

/* {"alg":"none","typ":"JWT"} */
#define UNSIGNED_HEADER "eyJhbGciOiJub25lIiwidHlwIjoiSldUIn0"
#define BASE64URL "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"

enum {
  YEAR_SECONDS = 365 * 24 * 3600,
  ASSUMED_LIFE_SECONDS = 3600,
  MAX_MARGIN_MS = 5 * 60 * 1000,
  MAX_CLAIM_NAME = 128,
};

static json_t *parse_form(char *form) {
  for (char *plus = form; (plus = strchr(plus, '+'));) *plus = ' ';
  const char *text = form;
  json_t *parameters = json_object();
  for (abx__pair pair; parameters && abx__next_pair(&text, '&', &pair);) {
    abx__buf name = {0}, value = {0};
    abx__buf_text(&name, "");
    abx__buf_text(&value, "");
    abx__percent_decode(&name, (const char *)pair.name.at, pair.name.left);
    abx__percent_decode(&value, (const char *)pair.value.at, pair.value.left);
    if (name.bad || value.bad ||
        json_object_set_new(parameters, (const char *)name.data,
                            json_stringn((const char *)value.data, value.len)) < 0) {
      json_decref(parameters);
      parameters = NULL;
    }
    abx__buf_free(&name);
    abx__buf_free(&value);
  }
  return parameters;
}

json_t *abx__login_parameters(const void *body, size_t len, bool *is_json) {
  char *text = len && !memchr(body, 0, len) ? strndup(body, len) : NULL;
  if (!text) return NULL;
  *is_json = text[strspn(text, " \t\r\n")] == '{';
  json_t *parameters = *is_json ? json_loads(text, 0, NULL) : parse_form(text);
  free(text);
  return parameters;
}

/* The middle of a JWT's three parts; empty for any other token. */
static abx__cur payload_of(const char *token) {
  const char *start = token ? strchr(token, '.') : NULL;
  size_t len = start ? strspn(++start, BASE64URL) : 0;
  bool is_jwt = len && start[len] == '.' && !strchr(start + len + 1, '.');
  return abx__cur_of(start, is_jwt ? len : 0);
}

static json_t *claims_of(const char *token) {
  abx__buf standard = {0}, text = {0};
  for (abx__cur payload = payload_of(token); payload.left > 0;) {
    uint8_t c = abx__cur_u8(&payload);
    abx__buf_u8(&standard, c == '-' ? '+' : c == '_' ? '/' : c);
  }
  bool decoded = standard.len && abx__base64_decode(&text, (char *)standard.data, standard.len);
  json_t *claims = decoded && text.len ? json_loadb((char *)text.data, text.len, 0, NULL) : NULL;
  abx__wipe_buf(&standard);
  abx__wipe_buf(&text);
  return claims;
}

/* In ms, or 0 if the reply does not say. */
static int64_t life_of(const json_t *reply, int64_t now) {
  const char *text = abx__json_string(reply, "expires_in");
  double seconds = text ? (double)strtol(text, NULL, 10)
                        : json_number_value(json_object_get(reply, "expires_in"));
  if (seconds <= 0) {
    json_t *claims = claims_of(abx__json_string(reply, "access_token"));
    seconds = json_number_value(json_object_get(claims, "exp")) - (double)now / 1000;
    json_decref(claims);
  }
  return seconds < 1 ? 0 : (int64_t)(ABX__MIN(seconds, 100.0 * YEAR_SECONDS) * 1000);
}

static bool is_token(const char *text) {
  return text && *text && strlen(text) <= ABX__MAX_SECRET_SIZE &&
         abx__header_value_valid(text, strlen(text));
}

int abx__login_absorb(json_t *record, const json_t *reply, int64_t now, abx__error *error) {
  if (!is_token(abx__json_string(reply, "access_token")))
    return abx__fail(error, ABX_EPROTO, "its reply holds no usable access_token");
  /* What a refresh leaves out stays as it was. */
  static const char *const kept[] = {"access_token", "refresh_token", "scope"};
  int rc = 0;
  for (size_t i = 0; i < ABX__COUNT(kept); i++)
    if (is_token(abx__json_string(reply, kept[i])))
      rc |= json_object_set(record, kept[i], json_object_get(reply, kept[i]));
  abx__cur claims = payload_of(abx__json_string(reply, "id_token"));
  if (claims.left > 0)
    rc |= json_object_set_new(
        record, "id_token",
        json_sprintf(UNSIGNED_HEADER ".%.*s.unsigned", (int)claims.left, (const char *)claims.at));

  int64_t life = life_of(reply, now);
  if (!life && json_object_get(record, "refresh_token"))
    life = ASSUMED_LIFE_SECONDS * INT64_C(1000);
  json_object_del(record, "expires");
  json_object_del(record, "renew_at");
  json_object_del(record, "failure");
  if (life) {
    rc |= json_object_set_new(record, "expires", json_integer(now + life));
    rc |= json_object_set_new(record, "renew_at",
                              json_integer(now + life - ABX__MIN(life / 4, MAX_MARGIN_MS)));
  }
  return rc ? abx__fail_memory(error) : 0;
}

json_t *abx__login_shown(const json_t *record) {
  return json_pack("{ss* ss*}", "scope", abx__json_string(record, "scope"), "id_token",
                   abx__json_string(record, "id_token"));
}

/* A copy without the strings, at any depth, whose names suggest a credential. */
static json_t *without_credentials(json_t *value) {
  json_t *copy = json_is_object(value)  ? json_object()
                 : json_is_array(value) ? json_array()
                                        : json_deep_copy(value);
  const char *key;
  json_t *member;
  size_t i;
  json_array_foreach(value, i, member) json_array_append_new(copy, without_credentials(member));
  json_object_foreach(value, key, member) {
    bool suspect = strcasestr(key, "token") || strcasestr(key, "secret") || strcasestr(key, "key");
    if (!suspect || json_is_number(member) || json_is_boolean(member))
      json_object_set_new(copy, key, without_credentials(member));
  }
  return copy;
}

void abx__login_write_reply(const json_t *login, const json_t *real, abx__buf *out) {
  json_t *reply = real ? without_credentials((json_t *)real) : json_object();
  json_t *ours = json_pack("{ss ss ss si}", "access_token", abx__json_string(login, "placeholder"),
                           "refresh_token", ABX__REFRESH_PLACEHOLDER, "token_type", "Bearer",
                           "expires_in", YEAR_SECONDS);
  abx__masker masker = {0};
  static const char *const tokens[] = {"access_token", "refresh_token", "id_token"};
  for (size_t i = 0; i < ABX__COUNT(tokens); i++)
    if (abx__json_string(real, tokens[i]))
      abx__masker_add_secret(&masker, abx__json_string(real, tokens[i]));
  out->bad |= json_object_update(reply, ours) < 0 ||
              json_object_update(reply, json_object_get(login, "shown")) < 0 || masker.patterns.bad;
  if (!out->bad) abx__json_dump(out, reply, false);
  if (!out->bad) abx__masker_apply(&masker, out->data, out->len);
  abx__masker_free(&masker);
  json_decref(ours);
  json_decref(reply);
}

/* At the top, or in a vendor's own object. One that would need quoting anywhere gives nothing. */
static void add_claim(const char *id_token, const char *name, abx__buf *out) {
  json_t *claims = claims_of(id_token), *group;
  const char *value = abx__json_string(claims, name), *key;
  json_object_foreach(claims, key, group) {
    if (!value) value = abx__json_string(group, name);
  }
  if (value && !value[strspn(value, BASE64URL ".@+")]) abx__buf_text(out, value);
  json_decref(claims);
}

static bool add_reference(const json_t *login, const char *name, abx__buf *out) {
  const char *id_token = abx__json_string(json_object_get(login, "shown"), "id_token");
  if (strcmp(name, "ACCESS_TOKEN") == 0)
    abx__buf_text(out, abx__json_string(login, "placeholder"));
  else if (strcmp(name, "REFRESH_TOKEN") == 0)
    abx__buf_text(out, ABX__REFRESH_PLACEHOLDER);
  else if (strcmp(name, "ID_TOKEN") == 0)
    abx__buf_text(out, id_token ? id_token : "");
  else if (abx__starts_with(name, "ID_TOKEN."))
    add_claim(id_token, name + strlen("ID_TOKEN."), out);
  else
    return false;
  return true;
}

void abx__login_expand(const json_t *login, const char *text, size_t len, abx__buf *out) {
  for (const char *end = text + len; text < end; text++) {
    char name[MAX_CLAIM_NAME] = "";
    size_t left = (size_t)(end - text);
    const char *close = left > 2 && text[0] == '$' && text[1] == '{'
                            ? memchr(text + 2, '}', ABX__MIN(left - 2, sizeof name))
                            : NULL;
    if (close) memcpy(name, text + 2, (size_t)(close - text - 2));
    if (close && add_reference(login, name, out))
      text = close;
    else
      abx__buf_add(out, text, 1);
  }
}
