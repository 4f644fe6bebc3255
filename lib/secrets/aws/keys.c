/* Keeps AWS credentials as one line: the expiry, the key's id, the secret key and the token. */
#include "secrets/aws/keys.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "core/ascii.h"
#include "core/encode.h"
#include "core/json.h"
#include "core/text.h"

enum { RENEW_EARLY_MS = 5 * 60 * 1000 };

static abx__cur member(const json_t *json, const char *key) {
  const json_t *value = json_object_get(json, key);
  return abx__cur_of(json_string_value(value), json_string_length(value));
}

/* RFC 3339. Gives -1 if it is not. */
static int64_t parse_time(const char *text) {
  struct tm date = {0}, zone = {0};
  const char *rest = strptime(text, "%Y-%m-%d", &date);
  rest = rest && *rest ? strptime(rest + 1, "%H:%M:%S", &date) : NULL;
  if (rest && *rest == '.') rest += 1 + strspn(rest + 1, "0123456789");
  if (rest && *rest) rest = strptime(rest, "%z", &zone);
  if (!rest || *rest) return -1;
  int64_t seconds = timegm(&date) - zone.tm_gmtoff;
  return seconds > 0 ? seconds : 1;
}

static abx__cur trim(const uint8_t *start, const uint8_t *end) {
  while (start < end && *start <= ' ') start++;
  while (start < end && end[-1] <= ' ') end--;
  return abx__cur_of(start, (size_t)(end - start));
}

static bool is_word(abx__cur text, const char *word) {
  size_t i = 0;
  while (i < text.left && word[i] && abx__ascii_lower((char)text.at[i]) == word[i]) i++;
  return i == text.left && !word[i];
}

static abx__aws_keys read_section(abx__cur text, const char *section) {
  abx__aws_keys keys = {.token = abx__cur_of("", 0)};
  bool is_inside = false;
  for (const uint8_t *at = text.at, *last = at + text.left, *end; at < last; at = end + 1) {
    end = memchr(at, '\n', (size_t)(last - at));
    if (!end) end = last;
    abx__cur line = trim(at, end);
    bool is_heading = line.left > 0 && line.at[0] == '[';
    const uint8_t *mark = memchr(line.at, is_heading ? ']' : '=', line.left);
    if (!mark) continue;
    abx__cur name = trim(line.at + is_heading, mark);
    if (is_heading)
      is_inside = name.left == strlen(section) && !memcmp(name.at, section, name.left);
    if (is_heading || !is_inside) continue;
    if (is_word(name, "aws_access_key_id")) keys.id = trim(mark + 1, end);
    if (is_word(name, "aws_secret_access_key")) keys.secret = trim(mark + 1, end);
    if (is_word(name, "aws_session_token")) keys.token = trim(mark + 1, end);
  }
  return keys;
}

static bool is_printable(abx__cur text) {
  for (size_t i = 0; i < text.left; i++)
    if (text.at[i] <= ' ' || text.at[i] > '~') return false;
  return true;
}

static int join(const abx__aws_keys *keys, char **out, abx__error *error) {
  if (!is_printable(keys->id) || !is_printable(keys->secret) || !is_printable(keys->token))
    return abx__fail(error, ABX_EINVAL, "has a space or a control character in its AWS keys");
  if (keys->expires < 0)
    return abx__fail(error, ABX_EINVAL, "has an Expiration that is not like 2030-01-31T12:00:00Z");
  if (keys->expires && keys->expires <= time(NULL))
    return abx__fail(error, ABX_ESYS, "has AWS keys that have expired");
  *out =
      abx__format("%" PRId64 " %.*s %.*s %.*s", keys->expires, (int)keys->id.left, keys->id.at,
                  (int)keys->secret.left, keys->secret.at, (int)keys->token.left, keys->token.at);
  return *out ? 0 : abx__fail_memory(error);
}

int abx__aws_keys_read(abx__cur text, const char *section, char **out, abx__error *error) {
  if (text.left > 0 && text.at[0] == '{') section = NULL; /* as abx_box_set_secret() may give */
  json_t *json = section ? NULL : abx__json_parse(text.at, text.left, NULL);
  const char *expiration = abx__json_string(json, "Expiration");
  abx__aws_keys keys =
      section ? read_section(text, section)
              : (abx__aws_keys){expiration && *expiration ? parse_time(expiration) : 0,
                                member(json, "AccessKeyId"), member(json, "SecretAccessKey"),
                                member(json, "SessionToken")};
  int rc;
  if (keys.id.left && keys.secret.left)
    rc = join(&keys, out, error);
  else if (section)
    rc = abx__fail(error, ABX_ENOENT, "has no value: its source has no AWS keys under [%s]",
                   ABX__SHOWN(section));
  else
    rc = abx__fail(error, ABX_ENOENT,
                   "has no value: its source is not a JSON object with AccessKeyId and "
                   "SecretAccessKey");
  json_decref(json);
  return rc;
}

static abx__cur next_word(const char **rest) {
  const char *start = *rest + (**rest == ' ');
  *rest = strchrnul(start, ' ');
  return abx__cur_of(start, (size_t)(*rest - start));
}

abx__aws_keys abx__aws_keys_of(const char *value) {
  abx__aws_keys keys = {.expires = strtoll(value, NULL, 10)};
  next_word(&value);
  keys.id = next_word(&value);
  keys.secret = next_word(&value);
  keys.token = next_word(&value);
  return keys;
}

int64_t abx__aws_keys_lifetime(const char *value) {
  int64_t expires = abx__aws_keys_of(value).expires, left = expires - time(NULL);
  if (!expires) return 0;
  return left > 0 ? left * 1000 - ABX__MIN(left * 500, RENEW_EARLY_MS) : 1;
}

/* The secret key is never sent, so no server can echo it in another spelling. */
void abx__aws_keys_mask(const char *value, abx__masker *masker) {
  abx__aws_keys keys = abx__aws_keys_of(value);
  abx__masker_add(masker, keys.secret.at, keys.secret.left);
  if (keys.token.left) abx__masker_add_secret(masker, (const char *)keys.token.at);
}
