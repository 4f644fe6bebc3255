#include "files/credentials.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"

/* A pattern is a name, or a name with one * in it. All are in lower case. */
// clang-format off
static const char *const credential_names[] = {
    ".env", ".env.*", ".env-*", ".env_*", "*.env", ".dev.vars",
    ".npmrc", ".pypirc", ".netrc", "_netrc", ".git-credentials", ".pgpass", ".my.cnf",
    ".vault-token", ".dockercfg", ".s3cfg", ".boto", ".terraformrc", ".credentials.json",
    "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "id_ecdsa_sk", "id_ed25519_sk",
    "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.kdbx", "master.key",
    "kubeconfig", "*.kubeconfig", "kubeconfig.yaml", "kubeconfig.yml",
    "credentials.json", "credentials.tfrc.json", "application_default_credentials.json",
    "client_secret*.json", "*.tfstate", "*.tfstate.backup",
};
static const char *const doubtful_names[] = {
    "*.pem", "*.key", "*.p8", "*.asc", "*_key", "*-key", "id_*", "*_rsa", "*_dsa", "*_ecdsa",
    "*_ed25519", "*key.json", "*account.json", "service*.json", "*credentials.json",
};
static const char *const example_words[] = {"example", "sample", "template", "dist", "defaults"};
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

/* Whether a whole word of the name marks it, as in .env.example or sample.env. */
static bool is_example(const char *name) {
  while (*name) {
    size_t len = strcspn(name, "._-");
    for (size_t i = 0; i < ABX__COUNT(example_words); i++)
      if (strlen(example_words[i]) == len && memcmp(name, example_words[i], len) == 0) return true;
    name += len + (name[len] != '\0');
  }
  return false;
}

static bool in_credential_place(const char *path, size_t len) {
  if (!strstr(path, "/.")) return false;
  for (size_t i = 0; i < ABX__COUNT(credential_folders); i++)
    if (strstr(path, credential_folders[i])) return true;
  for (size_t i = 0; i < ABX__COUNT(credential_tails); i++) {
    size_t tail = strlen(credential_tails[i]);
    if (len >= tail && strcmp(path + len - tail, credential_tails[i]) == 0) return true;
  }
  return false;
}

abx__credential abx__credential_by_name(const char *path) {
  char lower[2 * PATH_MAX];
  size_t len = 0;
  lower[len++] = '/';
  for (; *path; path++) {
    if (len == sizeof lower - 1) return ABX__CREDENTIAL_YES;
    lower[len++] = (char)(*path >= 'A' && *path <= 'Z' ? *path - 'A' + 'a' : *path);
  }
  lower[len] = '\0';
  const char *name = strrchr(lower, '/') + 1;

  if (in_credential_place(lower, len)) return ABX__CREDENTIAL_YES;
  if (strcmp(name, "go.env") == 0) return ABX__CREDENTIAL_NO; /* part of the Go toolchain */
  if (any_matches(credential_names, ABX__COUNT(credential_names), name))
    return strstr(name, "env") && is_example(name) ? ABX__CREDENTIAL_NO : ABX__CREDENTIAL_YES;
  return any_matches(doubtful_names, ABX__COUNT(doubtful_names), name) ? ABX__CREDENTIAL_IF_KEY
                                                                       : ABX__CREDENTIAL_NO;
}

bool abx__holds_private_key(const void *data, size_t len) {
  static const char *const marks[] = {"PRIVATE KEY-----", "PRIVATE KEY BLOCK-----",
                                      "AGE-SECRET-KEY-1", "PuTTY-User-Key-File-"};
  for (size_t i = 0; len && i < ABX__COUNT(marks); i++)
    if (memmem(data, len, marks[i], strlen(marks[i]))) return true;
  return false;
}

bool abx__is_credential_file(int folder_fd, const char *name, const char *path) {
  abx__credential verdict = abx__credential_by_name(path);
  if (verdict != ABX__CREDENTIAL_IF_KEY) return verdict == ABX__CREDENTIAL_YES;

  struct stat status;
  if (fstatat(folder_fd, name, &status, AT_SYMLINK_NOFOLLOW) != 0) return true;
  if (!S_ISREG(status.st_mode)) return false;
  int fd = openat(folder_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  if (fd < 0) return true;
  uint8_t start[ABX__CREDENTIAL_SNIFF_SIZE];
  ssize_t len = abx__read_full(fd, start, sizeof start);
  close(fd);
  return len < 0 || abx__holds_private_key(start, (size_t)len);
}
