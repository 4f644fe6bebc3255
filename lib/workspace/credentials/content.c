/* Finds private keys and tokens in a file's bytes, however it was saved. Does no I/O. */
#include <stdlib.h>

#include "core/ascii.h"
#include "workspace/credentials/credentials.h"

enum {
  MIN_KEY_LINE = 40,
  MAX_KEY_HEADERS = 400, /* bytes between a key's first line and its body */
  MAX_KEY = 16 * 1024,
};

typedef struct search {
  abx__cur file;
  int (*each)(void *user, const abx__token *found);
  void *user;
} search;

static const uint8_t *find(abx__cur text, const char *word) {
  return memmem(text.at, text.left, word, strlen(word));
}

/* For a whole file. memchr() is many times quicker than memmem(), given a letter that is rare. */
static const uint8_t *find_by(abx__cur text, const char *word, char rare) {
  size_t len = strlen(word), offset = (size_t)(strchr(word, rare) - word);
  for (size_t at = 0; at + len <= text.left; at++) {
    const uint8_t *letter = memchr(text.at + at + offset, rare, text.left - len - at + 1);
    if (!letter) break;
    at = (size_t)(letter - text.at) - offset;
    if (text.at[at] == (uint8_t)word[0] && memcmp(text.at + at, word, len) == 0)
      return text.at + at;
  }
  return NULL;
}

static abx__cur from(abx__cur text, const uint8_t *start, size_t max) {
  return abx__cur_of(start, ABX__MIN(max, text.left - (size_t)(start - text.at)));
}

static bool starts(abx__cur text, const char *word) {
  return text.left >= strlen(word) && memcmp(text.at, word, strlen(word)) == 0;
}

bool abx__holds_private_key(const void *data, size_t len) {
  static const char *const marks[] = {"PRIVATE KEY-----", "PRIVATE KEY BLOCK-----",
                                      "AGE-SECRET-KEY-1", "PuTTY-User-Key-File-"};
  for (size_t i = 0; i < ABX__COUNT(marks); i++)
    if (find(abx__cur_of(data, len), marks[i])) return true;
  return false;
}

bool abx__is_opaque(const void *start, size_t len) {
  static const char *const magics[] = {"\177ELF",      "!<arch>\n", "\xca\xfe\xba\xbe", "\x89PNG",
                                       "\xff\xd8\xff", "\x1f\x8b",  "\x28\xb5\x2f\xfd", "\3757zXZ"};
  for (size_t i = 0; i < ABX__COUNT(magics); i++)
    if (starts(abx__cur_of(start, len), magics[i])) return true;
  return false;
}

/* A backslash counts, since JSON may escape a slash or a plus sign. */
static bool is_base64(uint8_t c) { return abx__ascii_alnum(c) || (c && strchr("+/\\-_", c)); }

/* Whether a line of base64 starts within `reach` bytes. Source code that only names a header has
 * none, and documentation cuts its keys short. */
static bool has_key_body(abx__cur text, size_t reach) {
  for (size_t at = 0; at < ABX__MIN(text.left, reach); at++) {
    size_t start = at, digits = 0, capitals = 0;
    for (; at < text.left && is_base64(text.at[at]); at++) {
      digits += abx__ascii_digit(text.at[at]);
      capitals += text.at[at] >= 'A' && text.at[at] <= 'Z';
    }
    size_t len = at - start;
    if (len >= MIN_KEY_LINE && digits && capitals > len / 5 && capitals + digits < len)
      return !find(from(text, text.at + start, MAX_KEY), "...") &&
             !abx__is_stand_in(abx__cur_of(text.at + start, len));
  }
  return false;
}

/* A cloud account's key file is as good as a token of that cloud. */
static int report_key(const search *self, abx__cur key) {
  const uint8_t *near = key.at - ABX__MIN((size_t)(key.at - self->file.at), MAX_KEY_HEADERS);
  bool is_account = find(from(self->file, near, MAX_KEY), "\"service_account\"");
  return self->each(self->user, &(abx__token){key, is_account ? "Google" : NULL, true});
}

/* PEM, OpenSSH, OpenPGP and SSH2, also inside a string of JSON, YAML or a program. */
static int search_armour(const search *self) {
  static const char label[] = "PRIVATE KEY";
  abx__cur rest = self->file;
  for (const uint8_t *at; (at = find_by(rest, label, 'Y'));) {
    size_t before = ABX__MIN((size_t)(at - rest.at), strlen("BEGIN SSH2 ENCRYPTED "));
    const uint8_t *begin = find(abx__cur_of(at - before, before), "BEGIN ");
    rest = from(rest, at + strlen(label), SIZE_MAX);
    if (starts(rest, " BLOCK")) abx__cur_take(&rest, strlen(" BLOCK"));
    if (!begin || !(starts(rest, "-----") || starts(rest, " ----"))) continue;
    abx__cur_take(&rest, strlen("-----"));
    abx__cur body = from(rest, rest.at, MAX_KEY);
    const uint8_t *end = find(body, "----");
    if (end) body.left = (size_t)(end - body.at);
    bool opens_file = begin == self->file.at + strlen("-----") && starts(self->file, "-----");
    int rc = opens_file || has_key_body(body, MAX_KEY_HEADERS) ? report_key(self, body) : 0;
    if (rc) return rc;
    abx__cur_take(&rest, body.left);
  }
  return 0;
}

/* A format that has a mark of its own, and a field that only its private keys have. */
static int search_fields(const search *self, const char *mark, char rare, const char *field) {
  abx__cur rest = self->file;
  if (!find_by(rest, mark, rare)) return 0;
  for (const uint8_t *at; (at = find(rest, field));) {
    rest = from(rest, at + strlen(field), SIZE_MAX);
    abx__cur body = from(rest, rest.at, MAX_KEY_HEADERS);
    int rc = has_key_body(body, strlen(" 100\r\n    ")) ? report_key(self, body) : 0;
    if (rc) return rc;
  }
  return 0;
}

/* PKCS #1, PKCS #8 and SEC 1 are each one sequence that starts with a version of 0 or 1. */
static bool is_der_key(abx__cur file) {
  if (abx__cur_u8(&file) != 0x30) return false;
  uint64_t len = abx__cur_u8(&file);
  if (len == 0x81 || len == 0x82) len = abx__cur_number(&file, len & 3);
  return len == file.left && len >= MIN_KEY_LINE && abx__cur_number(&file, 3) >> 1 == 0x020100 >> 1;
}

static int search_text(const search *self) {
  abx__token token;
  int rc = search_armour(self);
  if (rc == 0) rc = search_fields(self, "PuTTY-User-Key-File-", 'Y', "Private-Lines:");
  if (rc == 0) rc = search_fields(self, "\"kty\"", 'k', "\"d\":");
  for (abx__cur rest = self->file; rc == 0 && abx__token_next(&rest, &token);)
    rc = self->each(self->user, &token);
  return rc;
}

/* The end counts too, since PowerShell appends UTF-16 to a file of any encoding. */
static bool may_be_wide(abx__cur file) {
  return file.left >= 4 &&
         (starts(file, "\xff\xfe") || starts(file, "\xfe\xff") || !file.at[0] != !file.at[1] ||
          !file.at[file.left - 1] != !file.at[file.left - 2]);
}

int abx__each_credential(const void *data, size_t len,
                         int (*each)(void *user, const abx__token *found), void *user) {
  search self = {abx__cur_of(data, len), each, user};
  if (abx__is_opaque(data, len)) return 0;
  if (is_der_key(self.file)) return report_key(&self, self.file);
  int rc = search_text(&self);
  if (rc || !may_be_wide(self.file)) return rc;
  /* ASCII in UTF-16 or UTF-32 is itself with zeros between. */
  uint8_t *narrow = malloc(len);
  if (!narrow) return ABX_ENOMEM;
  size_t kept = 0;
  for (size_t i = 0; i < len; i++)
    if (self.file.at[i] && self.file.at[i] < 0xfe) narrow[kept++] = self.file.at[i];
  self.file = abx__cur_of(narrow, kept);
  rc = search_text(&self);
  free(narrow);
  return rc;
}

static int is_unknown(void *known, const abx__token *found) {
  const abx__cur *text = known;
  return !text->left || !memmem(text->at, text->left, found->text.at, found->text.left);
}

bool abx__holds_new_credential(const void *data, size_t len, abx__cur known) {
  return abx__each_credential(data, len, is_unknown, &known) != 0;
}

bool abx__holds_credential(const void *data, size_t len) {
  return abx__holds_new_credential(data, len, abx__cur_of("", 0));
}

/* Such as `port = 80`, `always-auth=true` or `token=${TOKEN}`. */
static bool is_plain_setting(char *line) {
  static const char *const secret_words[] = {"auth", "cred",   "key",  "pass",
                                             "pwd",  "secret", "token"};
  line += strspn(line, " \t");
  char *value = strchr(line, '=');
  if (!value) return !*line || strchr("#;[", *line);
  *value++ = '\0';
  value += strspn(value, " \t\"'");
  if (!*value || strncmp(value, "${", 2) == 0 || !strcmp(value, "true") || !strcmp(value, "false"))
    return true;
  for (size_t i = 0; i < ABX__COUNT(secret_words); i++)
    if (strcasestr(line, secret_words[i])) return false;
  return !(strstr(value, "://") && strchr(value, '@'));
}

bool abx__holds_only_plain_settings(const void *data, size_t len) {
  char *text = len && memchr(data, '\0', len) ? NULL : strndup(len ? data : "", len), *rest = text;
  bool plain = text && !abx__holds_credential(data, len);
  for (char *line; plain && (line = strsep(&rest, "\r\n"));) plain = is_plain_setting(line);
  free(text);
  return plain;
}
