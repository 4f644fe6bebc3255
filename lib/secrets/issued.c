/* Remembers the cookies that a bound host has issued, and the tokens that it gave in exchange for a
 * secret. */
#include "core/ascii.h"
#include "core/hash.h"
#include "http/message/message.h"
#include "secrets/credentials.h"

static void digest_of(const abx__secret *secret, abx__cur cookie, abx__cur value,
                      uint8_t out[ABX__HASH_SIZE]) {
  if (cookie.left > 0 && value.left >= 2 && value.at[0] == '"' && value.at[value.left - 1] == '"')
    value = abx__cur_of(value.at + 1, value.left - 2); /* some clients drop the quotes */
  abx__hash hash;
  abx__hash_start(&hash);
  abx__hash_add(&hash, secret->placeholder, sizeof secret->placeholder);
  abx__hash_add(&hash, cookie.at, cookie.left);
  abx__hash_add(&hash, "=", 1);
  abx__hash_add(&hash, value.at, value.left);
  abx__hash_finish(&hash, out);
}

/* Moves it to the end if it is there. */
static bool touch(abx__buf *issued, const uint8_t *digest) {
  for (size_t end = issued->len; end >= ABX__ISSUED_DIGEST; end -= ABX__ISSUED_DIGEST) {
    uint8_t *at = issued->data + end - ABX__ISSUED_DIGEST;
    if (memcmp(at, digest, ABX__ISSUED_DIGEST) != 0) continue;
    memmove(at, at + ABX__ISSUED_DIGEST, issued->len - end);
    memcpy(issued->data + issued->len - ABX__ISSUED_DIGEST, digest, ABX__ISSUED_DIGEST);
    return true;
  }
  return false;
}

bool abx__was_issued(const abx__credentials *request, abx__cur cookie, abx__cur value) {
  abx__secrets *secrets = request->secrets;
  for (size_t i = 0; i < secrets->count && secrets->issued.len > 0; i++) {
    if (!(request->bound >> i & 1)) continue;
    uint8_t digest[ABX__HASH_SIZE];
    digest_of(&secrets->items[i], cookie, value, digest);
    if (touch(&secrets->issued, digest)) return true;
  }
  return false;
}

static void note(const abx__credentials *request, abx__cur cookie, abx__cur value) {
  abx__secrets *secrets = request->secrets;
  for (size_t i = 0; i < secrets->count && value.left > 0; i++) {
    if (!(request->bound >> i & 1)) continue;
    uint8_t digest[ABX__HASH_SIZE];
    digest_of(&secrets->items[i], cookie, value, digest);
    if (touch(&secrets->issued, digest)) continue;
    if (secrets->issued.len >= (size_t)ABX__MAX_ISSUED * ABX__ISSUED_DIGEST)
      abx__buf_consume(&secrets->issued, ABX__ISSUED_DIGEST);
    abx__buf_add(&secrets->issued, digest, ABX__ISSUED_DIGEST);
  }
}

static void note_token(const abx__credentials *request, const char *token) {
  if (token) note(request, abx__cur_of("", 0), abx__cur_of(token, strlen(token)));
}

void abx__note_issued_fields(const abx__credentials *request, const abx__headers *fields) {
  /* Over plain HTTP the response may not have come from the real host. */
  for (size_t i = 0; i < fields->count && request->tls; i++) {
    const char *name = fields->items[i].name, *value = fields->items[i].value;
    abx__pair cookie;
    if (abx__ascii_same(name, "set-cookie") && abx__next_pair(&value, ';', &cookie) &&
        cookie.name.left > 0)
      note(request, cookie.name, cookie.value);
    else if (request->used && abx__is_credential_field(name))
      note_token(request, value);
  }
}

bool abx__may_issue_tokens(const abx__credentials *request, int status,
                           const abx__headers *fields) {
  const char *type = abx__headers_get(fields, "content-type");
  return request->used && (status == 200 || status == 201) &&
         (abx__list_has_word(type, "application/json") ||
          abx__list_has_word(type, "application/vnd.git-lfs+json"));
}

/* Git LFS names, for each object, the headers to fetch it with. */
static void note_lfs_headers(const abx__credentials *request, const json_t *objects) {
  for (size_t i = 0; i < json_array_size(objects); i++) {
    const char *name;
    json_t *action;
    json_object_foreach(json_object_get(json_array_get(objects, i), "actions"), name, action) {
      note_token(request, abx__json_string(json_object_get(action, "header"), "Authorization"));
    }
  }
}

bool abx__note_issued_tokens(const abx__credentials *request, const abx__buf *body) {
  /* Only at the top: deeper down is where an API returns what other people wrote. */
  static const char *const keys[] = {"token",    "access_token", "accessToken",
                                     "id_token", "jwt",          "session_token"};
  size_t len = body->len;
  while (len > 0 && body->data[len - 1] <= ' ') len--;
  if (len == 0 || body->data[len - 1] != '}') return false;
  json_t *document = json_loadb((const char *)body->data, len, 0, NULL);
  if (!document) return false;
  for (size_t i = 0; i < ABX__COUNT(keys); i++)
    note_token(request, abx__json_string(document, keys[i]));
  note_lfs_headers(request, json_object_get(document, "objects"));
  json_decref(document);
  return true;
}
