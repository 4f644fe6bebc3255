/* Declares images, the read-only file systems beneath a box's writable layer. The built-in ones are
 * trees for the mount server, so there is nothing to download, unpack or cache, and the guest pays
 * only for what it reads. */
#pragma once

#include "core/fs.h"
#include "core/json.h"
#include "mount/tree.h"

/* The text of /etc/hosts, for a host name. */
#define ABX__HOSTS_FORMAT \
  "127.0.0.1\tlocalhost\n127.0.1.1\t%s\n::1\tlocalhost ip6-localhost ip6-loopback\n"

/* Who commands run as. */
typedef struct abx__account {
  const char *name, *home; /* borrowed */
  uint32_t uid, gid;
} abx__account;

typedef struct abx__image {
  const char *name;
  /* Adds the image's own files, which must include /bin/sh unless it `is_resident` (wire/root.h).
   */
  int (*fill)(abx__vfs *tree, bool is_resident, abx__error *error);
  /* Runs once agentbox's own files are in the tree, and keeps them. It may be NULL. */
  int (*complete)(abx__vfs *tree, const char *cache, abx__error *error);
  const char *(*shell)(void);
  bool has_host_tools; /* so the host's PATH entries under /usr apply */
} abx__image;

extern const abx__image abx__host_image, abx__busybox_image;

typedef struct abx__busybox {
  abx__buf program, commands; /* paths, each with its NUL, and an empty one */
} abx__busybox;

bool abx__busybox_find(char out[PATH_MAX]);
/* Blocking. Free it even after a failure. */
int abx__busybox_load(const char *path, abx__busybox *out, abx__error *error);
void abx__busybox_free(abx__busybox *busybox);

/* NULL if `name` is NULL or names no built-in image. */
const abx__image *abx__image_built_in(const char *name);
/* A user of the built-in images; `user` may be NULL. */
int abx__account_find(const char *user, abx__account *out, abx__error *error);

/* What every built-in image has: the top folders, accounts, name look-up, a shell profile, sudo. */
void abx__image_add_system(abx__vfs *tree, const abx__account *account, const char *shell,
                           const char *hostname, const char *search_path);
/* `pairs` is [[key, value]]. */
int abx__image_add_git_config(abx__vfs *tree, const json_t *pairs, abx__error *error);
/* Those that the guest agent stands in for. */
void abx__image_add_programs(abx__vfs *tree);
/* Makes the guest trust the host's roots and those of `ca_pem`, unless that is NULL. Sets in `env`
 * the variables that it does not have yet. */
int abx__image_add_trust(abx__vfs *tree, const char *ca_pem, const abx__account *account,
                         json_t *env, abx__error *error);
