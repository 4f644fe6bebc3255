/* Provides what a box needs to run on a stored image: its user, and the few files that agentbox
 * adds. */
#pragma once

#include "image/disk.h"
#include "image/image.h"

typedef struct abx__stored_user {
  char name[256];                       /* as the guest agent takes it: USER or USER:GROUP */
  char home[PATH_MAX], shell[PATH_MAX]; /* `shell` is empty if the image has none */
  uint32_t uid, gid;
  bool is_added; /* it is `agent`, whom the image lacks */
} abx__stored_user;

/* As Docker reads USER. NULL or empty is root. */
int abx__stored_user_find(abx__image_disk *disk, const char *user, abx__stored_user *out,
                          abx__error *error);

typedef struct abx__additions {
  const abx__stored_user *user;
  const char *hostname, *resolver, *ca_pem; /* the last two may be NULL */
  const char *cwd;
  const json_t *git_config;
  json_t *env; /* gets the variables that name the CA */
} abx__additions;

/* Fills the folder that lies between the image and the layer. */
int abx__stored_add(abx__image_disk *disk, const abx__additions *spec, abx__vfs *tree,
                    abx__error *error);
