/* Implements what all kinds of image share. */
#include "image/image.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "core/embedded.h"
#include "core/hash.h"
#include "core/text.h"
#include "wire/git_ssh.h"
#include "workspace/git/setting.h"

enum { AGENT_ID = 1000, MAX_ID = 60000 };

const abx__image *abx__image_built_in(const char *name) {
  static const abx__image *const images[] = {&abx__host_image, &abx__busybox_image};
  for (size_t i = 0; name && i < ABX__COUNT(images); i++)
    if (strcasecmp(name, images[i]->name) == 0) return images[i];
  return NULL;
}

/* Reads up to a colon or the end. */
static bool read_id(const char **text, uint32_t *out) {
  size_t len = strcspn(*text, ":");
  const char *word = *text;
  *text += len;
  if (len == 4 && strncmp(word, "root", len) == 0) return *out = 0, true;
  if (len == 5 && strncmp(word, "agent", len) == 0) return *out = AGENT_ID, true;
  if (len == 0 || len > 5 || strspn(word, "0123456789") != len) return false;
  *out = (uint32_t)strtoul(word, NULL, 10);
  return *out <= MAX_ID;
}

int abx__account_find(const char *user, abx__account *out, abx__error *error) {
  if (!user) user = "agent";
  const char *rest = user;
  bool valid = read_id(&rest, &out->uid);
  out->gid = out->uid;
  if (valid && *rest) rest++, valid = read_id(&rest, &out->gid) && !*rest;
  if (!valid)
    return abx__fail(error, ABX_EINVAL,
                     "the image has no user \"%s\"; use agent, root or UID[:GID] up to %d",
                     ABX__SHOWN(user), MAX_ID);
  out->name = out->uid ? "agent" : "root";
  out->home = out->uid ? "/home/agent" : "/root";
  return 0;
}

static void add_folders(abx__vfs *tree) {
  /* /root is open, since the `tools` of a host's root user lie beneath it. */
  static const char *const plain[] = {"/dev",     "/proc",    "/sys",       "/run",
                                      "/mnt",     "/opt",     "/root",      "/srv",
                                      "/var/lib", "/var/log", "/var/cache", "/etc/profile.d"};
  for (size_t i = 0; i < ABX__COUNT(plain); i++) abx__vfs_folder(tree, plain[i], 0755);
  static const char *const empty[] = {"/etc/environment", "/etc/fstab", "/etc/subuid",
                                      "/etc/subgid"};
  for (size_t i = 0; i < ABX__COUNT(empty); i++) abx__vfs_text(tree, empty[i], "");
  abx__vfs_folder(tree, "/tmp", 01777);
  abx__vfs_folder(tree, "/var/tmp", 01777);
  abx__vfs_link(tree, "/var/run", "/run");
  abx__vfs_link(tree, "/var/lock", "/run/lock");
  abx__vfs_link(tree, "/etc/mtab", "../proc/self/mounts");
}

static void add_accounts(abx__vfs *tree, const abx__account *account, const char *shell) {
  uint32_t uid = account->uid ? account->uid : AGENT_ID;
  uint32_t gid = account->uid ? account->gid : AGENT_ID;
  abx__buf text = {0};
  abx__buf_printf(&text,
                  "root:x:0:%u:root:/root:%s\n"
                  "agent:x:%u:%u:agent:/home/agent:%s\n"
                  "nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n",
                  account->uid ? 0 : account->gid, shell, uid, gid, shell);
  abx__vfs_buf(tree, "/etc/passwd", &text);
  abx__buf_printf(&text, "root:x:0:\ntty:x:5:\nagent:x:%u:\nnogroup:x:65534:\n", gid);
  abx__vfs_buf(tree, "/etc/group", &text);
  abx__vfs_entry *shadow =
      abx__vfs_text(tree, "/etc/shadow", "root:*:::::::\nagent:*:::::::\nnobody:*:::::::\n");
  if (shadow) shadow->mode = 0600;
  abx__vfs_entry *home = abx__vfs_folder(tree, "/home/agent", 0755);
  if (home) home->uid = uid, home->gid = gid;
}

static void add_names(abx__vfs *tree, const char *hostname) {
  abx__buf text = {0};
  abx__buf_printf(&text, "%s\n", hostname);
  abx__vfs_buf(tree, "/etc/hostname", &text);
  abx__buf_printf(&text, ABX__HOSTS_FORMAT, hostname);
  abx__vfs_buf(tree, "/etc/hosts", &text);
  /* It stays the same across a box's starts, and tells nothing of the host. */
  char id[ABX__HASH_HEX_SIZE];
  abx__hash_hex(hostname, strlen(hostname), id);
  abx__buf_printf(&text, "%.32s\n", id);
  abx__vfs_buf(tree, "/etc/machine-id", &text);
  abx__vfs_text(tree, "/etc/nsswitch.conf",
                "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\n"
                "networks: files\nprotocols: files\nservices: files\n");
}

static void add_profile(abx__vfs *tree, const char *shell, const char *search_path) {
  static const char prompt[] = "if [ -n \"${PS1-}\" ]; then PS1='\\u@\\h:\\w\\$ '; fi\n";
  abx__buf text = {0};
  abx__buf_text(&text, "export PATH='");
  for (const char *c = search_path; *c; c++)
    *c == '\'' ? abx__buf_text(&text, "'\\''") : abx__buf_u8(&text, (uint8_t)*c);
  abx__buf_printf(&text,
                  "'\n%sfor file in /etc/profile.d/*.sh; do\n"
                  "  if [ -r \"$file\" ]; then . \"$file\"; fi\ndone\nunset file\n",
                  prompt);
  abx__vfs_buf(tree, "/etc/profile", &text);
  abx__vfs_text(tree, "/etc/bash.bashrc", prompt);
  abx__buf_printf(&text, "/bin/sh\n%s\n", shell);
  abx__vfs_buf(tree, "/etc/shells", &text);
}

void abx__image_add_programs(abx__vfs *tree) {
  const abx__embedded *agent = abx__embedded_find("guest");
  size_t size = (size_t)(agent->end - agent->start);
  abx__vfs_borrowed(tree, "/usr/bin/sudo", agent->start, size, 04755);
  abx__vfs_borrowed(tree, ABX__GIT_SSH_PROGRAM, agent->start, size, 0755);
}

void abx__image_add_system(abx__vfs *tree, const abx__account *account, const char *shell,
                           const char *hostname, const char *search_path) {
  add_folders(tree);
  add_accounts(tree, account, shell);
  add_names(tree, hostname);
  add_profile(tree, shell, search_path);
  abx__image_add_programs(tree);
}

static bool is_git_word(const char *text, size_t len) {
  for (size_t i = 0; i < len; i++)
    if (!isalnum((unsigned char)text[i]) && text[i] != '-') return false;
  return len > 0;
}

/* A key is section.name or section.subsection.name. */
static bool add_git_setting(abx__buf *out, const char *key, const char *value) {
  const char *first = key ? strchr(key, '.') : NULL, *last = key ? strrchr(key, '.') : NULL;
  if (!first || !value || strchr(key, '\n') || !is_git_word(key, (size_t)(first - key)) ||
      !is_git_word(last + 1, strlen(last + 1)))
    return false;
  abx__git_add_setting(out, key, value);
  return true;
}

int abx__image_add_git_config(abx__vfs *tree, const json_t *pairs, abx__error *error) {
  abx__buf text = {0};
  /* Otherwise git refuses the user's repositories to root. */
  add_git_setting(&text, "safe.directory", "*");
  for (size_t i = 0; i < json_array_size(pairs); i++) {
    const json_t *pair = json_array_get(pairs, i);
    const char *key = json_string_value(json_array_get(pair, 0));
    if (add_git_setting(&text, key, json_string_value(json_array_get(pair, 1)))) continue;
    abx__buf_free(&text);
    return abx__fail(error, ABX_EINVAL, "\"%s\" is not a git setting", ABX__SHOWN(key ? key : ""));
  }
  return abx__vfs_buf(tree, "/etc/gitconfig", &text) ? 0 : abx__fail_memory(error);
}
