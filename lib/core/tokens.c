/* Recognises API tokens in text. A token is a prefix and a body of enough characters. Neither a
 * checksum nor an exact length is asked for, since issuers change both, and a token that is missed
 * is worse than a false alarm. */
#include "core/tokens.h"

#include <pthread.h>

enum {
  DIGIT = 1,
  HEX_LETTER = 2,
  OTHER_LOWER = 4,
  UPPER = 8,
  DASH = 16, /* and the underscore */
  DOT = 32,
  BASE64_SIGN = 64,
  HEX = DIGIT | HEX_LETTER,
  CAPITALS = DIGIT | UPPER,
  ALNUM = HEX | OTHER_LOWER | UPPER,
  WORD = ALNUM | DASH,
  BASE64 = ALNUM | BASE64_SIGN,
};

/* No token is shorter, and each starts with this many characters of a word, dots or signs. */
enum { MIN_TOKEN = 20, MAX_BODY = 4096 };

typedef struct format {
  const char *prefix, *issuer;
  uint8_t alphabet;
  uint16_t min, max; /* of the body; with a `max` of 0 it may be of any length */
} format;

/* The first that fits names the issuer. */
// clang-format off
static const format formats[] = {
    {"ghp_", "GitHub", ALNUM, 36}, {"gho_", "GitHub", ALNUM, 36}, {"ghu_", "GitHub", ALNUM, 36},
    {"ghs_", "GitHub", WORD | DOT, 36}, {"ghr_", "GitHub", ALNUM, 36},
    {"github_pat_", "GitHub", WORD, 70},
    {"glpat-", "GitLab", WORD, 20}, {"gldt-", "GitLab", WORD, 20}, {"glrt-", "GitLab", WORD, 20},
    {"glptt-", "GitLab", WORD, 20}, {"glcbt-", "GitLab", WORD, 20}, {"gloas-", "GitLab", WORD, 64},
    {"glagent-", "GitLab", WORD, 50}, {"glsoat-", "GitLab", WORD, 20},
    {"ATATT3", "Atlassian", WORD, 100}, {"ATCTT3", "Atlassian", WORD, 100},
    {"npm_", "npm", ALNUM, 36}, {"pypi-", "PyPI", WORD, 70}, {"rubygems_", "RubyGems", HEX, 48},
    {"dckr_pat_", "Docker", WORD, 27}, {"dckr_oat_", "Docker", WORD, 27},
    {"AKCp", "Artifactory", ALNUM, 69, 69}, {"cmVmdGtu", "Artifactory", ALNUM, 56, 56},
    {"sk-ant-", "Anthropic", WORD, 40}, {"sk-or-v1-", "OpenRouter", HEX, 64},
    {"sk-proj-", "OpenAI", WORD, 40}, {"sk-svcacct-", "OpenAI", WORD, 40},
    {"sk-admin-", "OpenAI", WORD, 40}, {"sk-", "OpenAI", ALNUM, 32},
    {"hf_", "Hugging Face", ALNUM, 34, 40}, {"gsk_", "Groq", ALNUM, 48}, {"xai-", "xAI", ALNUM, 60},
    {"pplx-", "Perplexity", ALNUM, 48},
    {"AKIA", "AWS", CAPITALS, 16, 16}, {"ASIA", "AWS", CAPITALS, 16, 16},
    {"AIza", "Google", WORD, 35, 35}, {"GOCSPX-", "Google", WORD, 28}, {"ya29.", "Google", WORD | DOT, 50},
    {"dop_v1_", "DigitalOcean", HEX, 64}, {"doo_v1_", "DigitalOcean", HEX, 64},
    {"dor_v1_", "DigitalOcean", HEX, 64}, {"HRKU-", "Heroku", WORD, 36},
    {"dapi", "Databricks", HEX, 32, 32}, {"pul-", "Pulumi", HEX, 40},
    {"pscale_tkn_", "PlanetScale", WORD, 32}, {"hvs.", "Vault", WORD, 24}, {"hvb.", "Vault", WORD, 100},
    {"dp.pt.", "Doppler", ALNUM, 40}, {"ops_eyJ", "1Password", BASE64, 200},
    {"xoxb-", "Slack", WORD, 30}, {"xoxp-", "Slack", WORD, 30}, {"xoxe-", "Slack", WORD, 30},
    {"xapp-", "Slack", WORD, 30}, {"hooks.slack.com/services/", "Slack", BASE64, 42},
    {"sk_live_", "Stripe", ALNUM, 24}, {"rk_live_", "Stripe", ALNUM, 24},
    {"shpat_", "Shopify", HEX, 32}, {"shpss_", "Shopify", HEX, 32},
    {"SG.", "SendGrid", WORD | DOT, 66, 67}, {"lin_api_", "Linear", ALNUM, 40},
    {"ntn_", "Notion", ALNUM, 46}, {"PMAK-", "Postman", HEX | DASH, 59}, {"glsa_", "Grafana", WORD, 41},
    {"sntryu_", "Sentry", HEX, 64}, {"sntrys_", "Sentry", BASE64 | DASH, 60},
    {"AGE-SECRET-KEY-1", NULL, CAPITALS, 58},
    /* PEM in base64, as Kubernetes keeps it: PKCS #8, RSA, EC and OpenSSH. */
    {"LS0tLS1CRUdJTiBQUklW", NULL, BASE64, 100}, {"LS0tLS1CRUdJTiBSU0EgUFJJ", NULL, BASE64, 100},
    {"LS0tLS1CRUdJTiBFQyBQUklW", NULL, BASE64, 100}, {"LS0tLS1CRUdJTiBPUEVOU1NI", NULL, BASE64, 100},
};
// clang-format on

static uint8_t classes[256];
static uint8_t first_pairs[256][256 / 8]; /* of the prefixes */
static pthread_once_t tables_once = PTHREAD_ONCE_INIT;

static void make_tables(void) {
  memset(classes + '0', DIGIT, 10);
  memset(classes + 'A', UPPER, 26);
  memset(classes + 'a', OTHER_LOWER, 26);
  memset(classes + 'a', HEX_LETTER, 6);
  classes['-'] = classes['_'] = DASH;
  classes['.'] = DOT;
  classes['+'] = classes['/'] = BASE64_SIGN;
  for (size_t i = 0; i < ABX__COUNT(formats); i++) {
    const uint8_t *prefix = (const uint8_t *)formats[i].prefix;
    first_pairs[prefix[0]][prefix[1] / 8] |= (uint8_t)(1 << prefix[1] % 8);
  }
}

static bool has_prefix(abx__cur text, const char *prefix) {
  size_t len = strlen(prefix);
  return text.left >= len && memcmp(text.at, prefix, len) == 0;
}

bool abx__has_token_prefix(abx__cur text) {
  for (size_t i = 0; i < ABX__COUNT(formats); i++)
    if (has_prefix(text, formats[i].prefix)) return true;
  return has_prefix(text, "sk_"); /* many issuers use it, each with a body of its own */
}

bool abx__is_stand_in(abx__cur text) {
  static const char *const words[] = {"example",  "placeholder", "redacted", "changeme",
                                      "xxxxxxxx", "your_",       "your-"};
  char lower[256];
  size_t len = ABX__MIN(text.left, sizeof lower), repeats = 0;
  for (size_t i = 0; i < len; i++) {
    lower[i] = (char)(text.at[i] >= 'A' && text.at[i] <= 'Z' ? text.at[i] | 0x20 : text.at[i]);
    repeats += i && text.at[i] == text.at[i - 1];
  }
  for (size_t i = 0; i < ABX__COUNT(words); i++)
    if (memmem(lower, len, words[i], strlen(words[i]))) return true;
  return repeats > len * 3 / 4;
}

/* Names such as glpat-rotation-reminder-banner fit the alphabets that have a dash. */
static bool reads_as_words(abx__cur body) {
  uint8_t seen = 0;
  for (size_t i = 0; i < body.left; i++) seen |= classes[body.at[i]];
  return seen & DASH && !(seen & DIGIT) && !(seen & UPPER && seen & OTHER_LOWER);
}

static bool fits(const format *kind, abx__cur text, abx__token *out) {
  if (text.at[0] != (uint8_t)kind->prefix[0] || !has_prefix(text, kind->prefix)) return false;
  size_t start = strlen(kind->prefix), end = start;
  size_t limit = ABX__MIN(text.left, start + (kind->max ? kind->max + 1U : MAX_BODY));
  while (end < limit && classes[text.at[end]] & kind->alphabet) end++;
  abx__cur body = abx__cur_of(text.at + start, end - start);
  if (body.left < kind->min || (kind->max && body.left > kind->max)) return false;
  if (kind->max && end < text.left && classes[text.at[end]] & ALNUM) return false;
  *out = (abx__token){abx__cur_of(text.at, end), kind->issuer, !kind->issuer};
  return !reads_as_words(body) && !abx__is_stand_in(body);
}

/* Also after an escape such as \n or %3A. */
static bool starts_word(const uint8_t *data, size_t at) {
  return at == 0 || !(classes[data[at - 1]] & ALNUM) || (at >= 2 && data[at - 2] == '\\') ||
         (at >= 3 && data[at - 3] == '%');
}

static bool starts_token(abx__cur text, size_t at, abx__token *out) {
  const uint8_t *here = text.at + at;
  if (!(first_pairs[here[0]][here[1] / 8] >> here[1] % 8 & 1) || !starts_word(text.at, at))
    return false;
  for (size_t i = 0; i < ABX__COUNT(formats); i++)
    if (fits(&formats[i], abx__cur_of(here, text.left - at), out)) return true;
  return false;
}

/* Each window is read from its end, so that most bytes of ordinary text are never looked at. */
bool abx__token_next(abx__cur *text, abx__token *out) {
  pthread_once(&tables_once, make_tables);
  const uint8_t *data = text->at;
  for (size_t at = 0; at + MIN_TOKEN <= text->left;) {
    size_t start = at + MIN_TOKEN;
    while (start > at && classes[data[start - 1]]) start--;
    if (start > at) {
      at = start;
      continue;
    }
    for (; at + MIN_TOKEN <= text->left && classes[data[at + MIN_TOKEN - 1]]; at++) {
      if (!starts_token(*text, at, out)) continue;
      abx__cur_take(text, at + out->text.left);
      return true;
    }
    at += MIN_TOKEN;
  }
  return false;
}
