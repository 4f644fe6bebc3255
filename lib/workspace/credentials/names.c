/* Recognises credential files, and copies of them, by their names. */
#include <limits.h>

#include "core/ascii.h"
#include "core/text.h"
#include "workspace/credentials/credentials.h"

/* A pattern is a name, or a name with one * in it. All are in lower case. */
// clang-format off
static const char *const credential_names[] = {
    ".env", ".env.*", ".env-*", ".env_*", "*.env", ".dev.vars",
    "env.dev", "env.development", "env.staging", "env.prod", "env.production",
    ".npmrc", ".pypirc", ".netrc", "_netrc", ".git-credentials", ".pgpass", ".my.cnf",
    ".vault-token", ".dockercfg", ".s3cfg", ".boto", ".terraformrc", ".credentials.json",
    "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "id_ecdsa_sk", "id_ed25519_sk",
    "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.kdbx", "master.key",
    "kubeconfig", "*.kubeconfig", "kubeconfig.yaml", "kubeconfig.yml",
    "credentials.json", "credentials.tfrc.json", "application_default_credentials.json",
    "client_secret*.json", "*.tfstate", "*.tfvars", "*.tfvars.json",
};
static const char *const doubtful_names[] = {
    "*.pem", "*.key", "*.p8", "*.asc", "*_key", "*-key", "id_*", "*_rsa", "*_dsa", "*_ecdsa",
    "*_ed25519", "*key.json", "*account.json", "service*.json", "*credentials.json",
    ".envrc", ".yarnrc", ".yarnrc.yml", ".gitconfig", ".mcp.json", "auth.json", "pip.conf",
    "nuget.config", "gradle.properties", "settings.xml", "credentials", "*credentials.yml",
    "*credentials.yaml", "*credentials.toml", "secrets", ".secrets", "*secrets.json", "*secrets.yml",
    "*secrets.yaml", "*secrets.toml", "*secret.yml", "*secret.yaml", "token", "*.token", "token.json",
};
/* What editors, merge tools, package managers and people add to the name of a copy. */
static const char *const copy_words[] = {
    "bak", "bk", "bkp", "bkup", "back", "backup", "orig", "original", "old", "new", "prev", "previous",
    "copy", "kopie", "copie", "copia", "save", "saved", "sav", "tmp", "temp", "un", "swx", "kate", "rej",
    "base", "local", "remote", "mine", "ours", "theirs", "disabled", "off", "dpkg", "rpmsave",
    "rpmorig", "pacsave", "r", "v", "t", "z", "",
};
static const char *const test_words[] = {"test", "spec", "fixture", "example", "sample", "demo", "mock",
                                         "dummy", "fake", "localhost", "snakeoil"};
static const char *const package_folders[] = {
    "node_modules/", "site-packages/", "dist-packages/", "pkg/mod/", "registry/src/", "nix/store/",
};
static const char *const example_words[] = {"example", "sample", "template", "dist", "defaults", "schema"};
/* What describes a credential file, and has none of its values. */
static const char *const description_names[] = {"*.d.ts", "*.d.mts", "*.d.cts", "*.pyi", "*.md"};
/* Everything beneath these counts. */
static const char *const credential_folders[] = {
    "/.ssh/", "/.gnupg/", "/.aws/", "/.azure/", "/.kube/", "/.oci/", "/.config/gcloud/",
    "/.password-store/",
};
static const char *const credential_tails[] = {
    "/.docker/config.json", "/.config/gh/hosts.yml", "/.config/git/credentials", "/.codex/auth.json",
    "/.cargo/credentials", "/.cargo/credentials.toml", "/.gem/credentials", "/.m2/settings.xml",
    "/.gemini/oauth_creds.json", "/.config/containers/auth.json", "/.composer/auth.json",
};
// clang-format on

static bool name_matches(const char *pattern, const char *name, size_t len) {
  if (pattern[0] != '*' && pattern[0] != name[0]) return false;
  const char *star = strchr(pattern, '*');
  if (!star) return strcmp(pattern, name) == 0;
  size_t head = (size_t)(star - pattern), tail = strlen(star + 1);
  return len >= head + tail && memcmp(name, pattern, head) == 0 &&
         memcmp(name + len - tail, star + 1, tail) == 0;
}

static bool any_matches(const char *const *patterns, size_t count, const char *name) {
  size_t len = strlen(name);
  for (size_t i = 0; i < count; i++)
    if (name_matches(patterns[i], name, len)) return true;
  return false;
}

static bool is_one_of(const char *const *words, size_t count, const char *word, size_t len) {
  for (size_t i = 0; i < count; i++)
    if ((!len || words[i][0] == word[0]) && strncmp(words[i], word, len) == 0 && !words[i][len])
      return true;
  return false;
}

/* Whether a whole word of the name marks it, as in .env.example or sample.env. */
static bool is_example(const char *name) {
  while (*name) {
    size_t len = strcspn(name, "._- ~#");
    if (is_one_of(example_words, ABX__COUNT(example_words), name, len)) return true;
    name += len + (name[len] != '\0');
  }
  return false;
}

static bool is_separator(char c) { return c == '.' || c == '_' || c == '-' || c == ' '; }

/* Such as "bak", "old2", "20240131t0900" or vim's "swp", "swo" and so on. */
static bool is_copy_word(const char *word, size_t len) {
  size_t letters = 0;
  while (letters < len && abx__ascii_letter(word[letters])) letters++;
  for (size_t i = letters; i < len; i++)
    if (!abx__ascii_digit(word[i]) && !strchr("tz:+", word[i])) return false;
  if (letters == 1 && len == 1) return false;
  return (len == 3 && word[0] == 's' && word[1] == 'w' && word[2] >= 'a' && word[2] <= 'p') ||
         is_one_of(copy_words, ABX__COUNT(copy_words), word, letters);
}

/* The length of the first `len` bytes of `name` without the last mark of a copy at their end. */
static size_t without_mark(const char *name, size_t len) {
  if (len == 0) return 0;
  const char *mark = memrchr(name, '~', len); /* also git's "name~HEAD" */
  if (!mark && name[len - 1] == ')') mark = memrchr(name, '(', len);
  if (!mark) mark = memmem(name, len, ".sync-conflict-", strlen(".sync-conflict-"));
  if (mark) return (size_t)(mark - name);
  if (name[len - 1] == '#') return len - 1;
  size_t start = len;
  while (start && !is_separator(name[start - 1])) start--;
  return start && is_copy_word(name + start, len - start) ? start - 1 : len;
}

static void cut(char *from, const char *to) { memmove(from, to, strlen(to) + 1); }

/* Takes one mark of a copy off `name`. False if it has none. */
static bool strip_mark(char *name) {
  size_t len = strlen(name), shorter = without_mark(name, len);
  char *extension = strrchr(name, '.'), *of = name[0] == 'c' ? strstr(name, " of ") : NULL;
  size_t stem = extension ? (size_t)(extension - name) : 0;
  if (name[0] == '#' || (name[0] == '.' && name[1] == '.'))
    cut(name, name + 1);
  else if (of && abx__starts_with(name, "copy "))
    cut(name, of + strlen(" of "));
  else if (without_mark(name, stem) < stem && (shorter == len || shorter < stem))
    cut(name + without_mark(name, stem), extension);
  else if (shorter && shorter < len)
    name[shorter] = '\0';
  else if (len > 1 && abx__ascii_digit(name[len - 1]))
    name[len - 1] = '\0';
  else
    return false;
  return true;
}

static bool in_credential_place(const char *path) {
  for (size_t i = 0; i < ABX__COUNT(credential_folders); i++)
    if (strstr(path, credential_folders[i])) return true;
  for (size_t i = 0; i < ABX__COUNT(credential_tails); i++)
    if (abx__ends_with(path, credential_tails[i])) return true;
  return false;
}

static abx__credential judge_name(const char *name) {
  if (any_matches(credential_names, ABX__COUNT(credential_names), name))
    return (strstr(name, "env") || strstr(name, "tfvars")) &&
                   (is_example(name) ||
                    any_matches(description_names, ABX__COUNT(description_names), name))
               ? ABX__CREDENTIAL_NO
               : ABX__CREDENTIAL_YES;
  return any_matches(doubtful_names, ABX__COUNT(doubtful_names), name) ? ABX__CREDENTIAL_IF_KEY
                                                                       : ABX__CREDENTIAL_NO;
}

/* People drop the dot to see a copy, as in env.bak. `name` is what is left without the mark. */
static bool lacks_only_dot(const char *name) {
  for (size_t i = 0; i < ABX__COUNT(credential_names); i++)
    if (credential_names[i][0] == '.' && strcmp(credential_names[i] + 1, name) == 0) return true;
  return false;
}

/* Such as env.1. */
static bool is_manual_page(const char *name) {
  const char *dot = strchr(name, '.');
  return dot && abx__ascii_digit(dot[1]) && !dot[2];
}

/* Puts a slash before it. False if it is too long. */
static bool to_lower(const char *path, char out[2 * PATH_MAX]) {
  size_t len = strlen(path);
  if (len + 2 > 2 * PATH_MAX) return false;
  out[0] = '/';
  for (size_t i = 0; i <= len; i++) out[i + 1] = abx__ascii_lower(path[i]);
  return true;
}

/* So that .ssh.bak/ counts as .ssh/. */
static void strip_folder_marks(char *path) {
  for (char *name = path, *end; (name = strstr(name, "/.")) && (end = strchr(++name, '/'));) {
    size_t len = (size_t)(end - name);
    for (size_t shorter; (shorter = without_mark(name, len)) && shorter < len;) len = shorter;
    cut(name + len, end);
  }
}

abx__credential abx__credential_by_name(const char *path) {
  char lower[2 * PATH_MAX];
  if (!to_lower(path, lower)) return ABX__CREDENTIAL_YES;
  bool is_dotted = strstr(lower, "/.");
  if (is_dotted) strip_folder_marks(lower);
  char *name = strrchr(lower, '/') + 1;
  /* An editor's swap or undo file has a dot before the name. */
  bool has_added_dot = name[0] == '.' && (strstr(name, ".sw") || abx__ends_with(name, ".un~"));
  bool is_copy = false, is_manual = is_manual_page(name);
  abx__credential verdict = ABX__CREDENTIAL_NO;
  do {
    if (is_copy && !is_manual && lacks_only_dot(name)) return ABX__CREDENTIAL_YES;
    if (is_dotted && in_credential_place(lower)) return ABX__CREDENTIAL_YES;
    if (strcmp(name, "go.env") == 0) return ABX__CREDENTIAL_NO; /* part of the Go toolchain */
    for (size_t skip = 0; skip <= (has_added_dot && name[0]); skip++) {
      abx__credential found = judge_name(name + skip);
      if (found == ABX__CREDENTIAL_YES) return found;
      if (found) verdict = found;
    }
  } while ((is_copy = strip_mark(name)));
  return verdict;
}

bool abx__is_test_path(const char *path) {
  char lower[2 * PATH_MAX];
  if (!to_lower(path, lower)) return false;
  for (size_t i = 0; i < ABX__COUNT(test_words); i++)
    for (const char *at = lower; (at = strstr(at, test_words[i])); at++)
      if (!abx__ascii_letter(at[-1])) return true;
  return false;
}

bool abx__is_installed_package(const char *path) {
  for (size_t i = 0; i < ABX__COUNT(package_folders); i++) {
    const char *at = strstr(path, package_folders[i]);
    if (at && (at == path || at[-1] == '/')) return true;
  }
  return false;
}
